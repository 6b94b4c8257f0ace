"""The default family."""

from __future__ import annotations

from dataclasses import dataclass

from modelavg.design import Design
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.reduction import reduce_design
from modelavg.families.base import Family


@dataclass(frozen=True)
class LeastSquares(Family):
    """OLS, or WLS with sample weights. It is what `family=None` stands for."""

    _absorbs = True

    def _bind(self, design: Design, kept: frozenset[int]) -> LinearFitter:
        return LinearFitter(self, reduce_design(design, kept))
