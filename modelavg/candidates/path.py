"""Candidates along the path of a penalised regression."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from modelavg._options import Option
from modelavg.candidates import terms
from modelavg.candidates.space import Listed
from modelavg.design import Design
from modelavg.design.reduction import Reduction
from modelavg.exceptions import check_choice, check_count
from modelavg.kernels.penalized import penalized_path


@dataclass(frozen=True, repr=False)
class PenalizedPath(Option):
    """The distinct supports along a penalty's path, each refitted by least squares.

    With `Select` this is the post-Lasso. Kept terms are not penalised, a factor enters whole,
    and an interaction brings its lower-order terms. There may be more columns than rows.

    Parameters
    ----------
    penalty : {"lasso", "scad", "mcp"}
        SCAD has γ = 3.7 and MCP γ = 3 (Breheny and Huang 2015).
    max_size : int
        The most optional terms. By default the path stops at n/2 columns.
    """

    penalty: Literal["lasso", "scad", "mcp"] = "lasso"
    _: KW_ONLY
    max_size: int | None = None

    def __post_init__(self) -> None:
        check_choice("penalty", self.penalty, ("lasso", "scad", "mcp"))
        if self.max_size is not None:
            check_count("max_size", self.max_size)

    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        return terms.closure(keep, terms.parents_of(design))

    def _space(self, reduction: Reduction) -> Listed:
        design = reduction.design
        singles = [[term] for term in range(len(design.terms))]
        units, needs = terms.make_units(reduction, singles, terms.parents_of(design))
        terms.check_coding(units, needs)
        most = reduction.max_width
        if self.max_size is None:
            most = min(most, reduction.nobs // 2)
        members = np.zeros((1, 0), dtype=bool)
        if len(units):
            members = penalized_path(
                units.orthonormal()[:, units.order(range(len(units)))],
                reduction.block.matrix[:, -1],
                units.widths,
                self.penalty,
                max_columns=most,
                max_groups=self.max_size,
            ).supports
            members = members | (members.astype(np.float32) @ needs > 0)
            members = members[np.sort(np.unique(members, axis=0, return_index=True)[1])]
        models = units.models(members)
        models = models[(models.widths <= most) & (models.sizes <= (self.max_size or len(units)))]
        return Listed(units, models, f"{self.penalty} path", adaptive=True, path=True)
