"""Candidates that are picked by looking at y: ranked terms, and the path of a penalty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import TermRanker
from modelavg.candidates.term_groups import TermGroups
from modelavg.candidates.terms import TermLayout
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.quadratic import guiding_columns
from modelavg.numerics.qr import explained_per_column, forward_order, span
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.penalized import penalized_path

#: Forward selection by likelihood makes so many steps, and fits so many terms at each.
_MOST_TRIED = 40


def ranker_of(fitter: Fitter) -> TermRanker:
    """By the RSS for least squares, and by the likelihood for any other family that has one."""
    by_rss = isinstance(fitter, LinearFitter) or bool(fitter.no_likelihood)
    if by_rss or not isinstance(fitter, DesignFitter):
        return RegressionRanker(fitter)
    # A copy, so that the fits made for the ranking do not count as those of an average.
    return LikelihoodRanker(fitter.with_covariance(fitter.covariance))


@dataclass(frozen=True)
class RegressionRanker:
    """Meets `TermRanker`, on the fitter's regression."""

    fitter: Fitter

    @property
    def _regression(self) -> SubsetRegression:
        what, instead = "Without a likelihood, ranking the terms", "a list for the order"
        return require(self.fitter, LinearFitter, what, instead).regression

    def rank(self, term_groups: TermGroups, needs: Array, order: str) -> Sequence[int]:
        regression = self._regression
        if order == "forward":
            return forward_order(
                regression.matrix, term_groups.columns, needs, regression.tolerance
            )
        gains = explained_per_column(regression.matrix, term_groups.columns, regression.tolerance)
        return np.argsort(-gains, kind="stable").tolist()

    def path(
        self, term_groups: TermGroups, penalty: str, max_width: int, max_size: int | None
    ) -> Array:
        return _supports(self._regression, term_groups, penalty, max_width, max_size)


@dataclass(frozen=True)
class LikelihoodRanker:
    """Meets `TermRanker`: ranks by likelihood ratios, and penalises a quadratic approximation."""

    fitter: DesignFitter

    @cached_property
    def _regression(self) -> SubsetRegression:
        """The surrogate about the full model, where that is a good guide (Wang and Leng 2007)."""
        return self.fitter.surrogate(guiding_columns(self.fitter))[0]

    def rank(self, term_groups: TermGroups, needs: Array, order: str) -> Sequence[int]:
        if order == "correlation":
            gains = self._gains(term_groups, [], np.arange(len(term_groups)))
            return np.argsort(-gains, kind="stable").tolist()

        def choose(earlier: list[int], ready: Array) -> int:
            if len(earlier) >= _MOST_TRIED or len(ready) == 1:
                return int(ready[0])
            return int(ready[np.argmax(self._gains(term_groups, earlier, ready[:_MOST_TRIED]))])

        regression = self._regression
        return forward_order(
            regression.matrix, term_groups.columns, needs, regression.tolerance, choose
        )

    def _gains(self, term_groups: TermGroups, earlier: list[int], added: Array) -> Array:
        """The log-likelihood per column that each of `added` gains; −inf where there is no fit."""
        members = np.zeros((len(added) + 1, len(term_groups)), dtype=bool)
        members[:, earlier], members[np.arange(len(added)), added] = True, True
        llf = self.fitter.loglike(term_groups.models(members))
        return np.nan_to_num((llf[:-1] - llf[-1]) / term_groups.widths[added], nan=-np.inf)

    def path(
        self, term_groups: TermGroups, penalty: str, max_width: int, max_size: int | None
    ) -> Array:
        return _supports(self._regression, term_groups, penalty, max_width, max_size)


def _supports(
    regression: SubsetRegression,
    term_groups: TermGroups,
    penalty: str,
    max_width: int,
    max_size: int | None,
) -> Array:
    order = term_groups.order(range(len(term_groups)))
    exog = orthonormal_terms(regression, term_groups.layout)[:, order]
    endog, most = regression.matrix[:, -1], max_size or len(term_groups)
    return penalized_path(exog, endog, term_groups.widths, penalty, max_width, most).supports


def orthonormal_terms(regression: SubsetRegression, layout: TermLayout) -> Array:
    """The optional columns, free of the kept and lower-order terms, and orthonormal by term."""
    matrix, term_columns = regression.matrix[:, :-1], layout.term_columns
    result = matrix / np.linalg.norm(matrix, axis=0)
    for term, columns in zip(layout.terms, term_columns):
        parents = [column for parent in term.parents for column in term_columns[parent]]
        if len(columns) > 1 or (parents and len(columns)):
            earlier = span(matrix[:, parents], regression.tolerance)
            basis = np.linalg.qr(np.hstack([earlier, matrix[:, columns]]))[0]
            result[:, columns] = basis[:, earlier.shape[1] :]
    return result
