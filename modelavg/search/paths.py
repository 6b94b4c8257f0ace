"""Candidates that are picked by looking at y: ranked terms, and the path of a penalty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.terms import TermLayout
from modelavg.candidates.units import Units
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasTriangularFactor, require
from modelavg.kernels.penalized import penalized_path
from modelavg.kernels.qr import explained_per_column, forward_order, span
from modelavg.kernels.subset_regression import SubsetRegression


@dataclass(frozen=True)
class RegressionRanker:
    """Meets `TermRanker`, on the fitter's regression."""

    fitter: Fitter

    @property
    def _regression(self) -> SubsetRegression:
        instead = "a list for the order, or Select(..., stepwise='forward') over all subsets"
        return require(self.fitter, HasTriangularFactor, "Ranking the terms", instead).regression

    def rank(self, units: Units, needs: Array, order: str) -> Sequence[int]:
        regression = self._regression
        if order == "forward":
            return forward_order(regression.matrix, units.columns, needs, regression.tolerance)
        gains = explained_per_column(regression.matrix, units.columns, regression.tolerance)
        return np.argsort(-gains, kind="stable").tolist()

    def path(self, units: Units, penalty: str, max_width: int, max_size: int | None) -> Array:
        regression = self._regression
        exog = orthonormal_terms(regression, units.layout)[:, units.order(range(len(units)))]
        endog, most = regression.matrix[:, -1], max_size or len(units)
        return penalized_path(exog, endog, units.widths, penalty, max_width, most).supports


def orthonormal_terms(regression: SubsetRegression, layout: TermLayout) -> Array:
    """The optional columns, free of the kept and lower-order terms, and orthonormal by term."""
    matrix, own = regression.matrix[:, :-1], layout.term_columns
    result = matrix / np.linalg.norm(matrix, axis=0)
    for term, columns in zip(layout.terms, own):
        parents = [column for parent in term.parents for column in own[parent]]
        if len(columns) > 1 or (parents and len(columns)):
            earlier = span(matrix[:, parents], regression.tolerance)
            basis = np.linalg.qr(np.hstack([earlier, matrix[:, columns]]))[0]
            result[:, columns] = basis[:, earlier.shape[1] :]
    return result
