"""Candidates along the path of a penalised regression."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from modelavg._options import Option
from modelavg.candidates.base import Candidates, Space, TermRanker
from modelavg.candidates.listed import ListedSpace
from modelavg.candidates.term_groups import check_coding, make_term_groups
from modelavg.candidates.terms import TermLayout
from modelavg.exceptions import check_choice, check_count


@dataclass(frozen=True, repr=False)
class PenalizedPath(Option, Candidates):
    """The distinct supports along a penalty's path, each refitted without the penalty.

    With `Select` this is the post-Lasso. Kept terms are not penalised, a factor enters whole,
    and an interaction brings its lower-order terms. There may be more columns than rows. Under a
    family, what is penalised is a quadratic approximation of the log-likelihood (Wang and Leng
    2007).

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

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        term_groups, needs = make_term_groups(
            layout, layout.formula.groups(), layout.formula.parents()
        )
        check_coding(term_groups, needs)
        most = layout.max_width if self.max_size else min(layout.max_width, layout.nobs // 2)
        members = np.zeros((1, 0), dtype=bool)
        if len(term_groups):
            members = ranker.path(term_groups, self.penalty, most, self.max_size)
            members = members | (members.astype(np.float32) @ needs > 0)
            members = members[np.sort(np.unique(members, axis=0, return_index=True)[1])]
        models = term_groups.models(members)
        models = models[
            (models.widths <= most) & (models.sizes <= (self.max_size or len(term_groups)))
        ]
        return ListedSpace(
            term_groups, models, f"{self.penalty} path", adaptive=True, penalized=True
        )
