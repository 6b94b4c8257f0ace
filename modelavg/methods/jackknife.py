"""Jackknife model averaging."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.base import Fitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tally import Shortlist
from modelavg.engines.least_squares.tree import TreePlan
from modelavg.engines.least_squares.tree_prices import LeaveOneOutWalk
from modelavg.exceptions import check_count
from modelavg.methods.base import Method, Weighting
from modelavg.methods.checks import require_least_squares
from modelavg.methods.leave_out import leave_h_out_criterion
from modelavg.numerics.qr import FULL_LEVERAGE, row_chunks
from modelavg.numerics.subset_regression import BatchFits, NestedFits
from modelavg.numerics.workers import Workers
from modelavg.search.column_generation import minimize_on_simplex
from modelavg.search.limits import choose_search
from modelavg.search.quadratic_criterion import QuadraticCriterion, culprits, left_out_rows
from modelavg.search.settings import FitSettings

Solved = list[tuple[Array, BatchFits | NestedFits]]


@dataclass(frozen=True, repr=False)
class Jackknife(Method):
    r"""The weights that minimise the sum of squared leave-one-out errors.

    .. math::

        \min_w \Big\| \sum_k w_k \tilde e_k \Big\|^2, \qquad
        \tilde e_{ki} = \frac{e_{ki}}{1 - h_{ki}},

    where :math:`h_{ki}` is the leverage of row i in model k. The error variances may differ between
    rows.

    Parameters
    ----------
    h : int
        For forecasts h steps ahead, whose errors overlap. Each row is predicted without the 2h − 1
        rows around it: itself, and h − 1 on either side. Neighbours go by the order of the rows,
        or by the `unit` and `time` of the formula's lags if those name any.

    References
    ----------
    Hansen and Racine (2012), Jackknife model averaging, *Journal of Econometrics* 167. Hansen
    (2010), Multi-step forecast model selection, working paper, University of Wisconsin.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import macrodata
    >>> data = macrodata.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("infl ~ lags(infl, [4, 5]) + lag(unemp, 4)", data)
    >>> model.fit(ma.Jackknife(h=4)).inclusion.round(2).to_dict()
    {'lag(infl, 4)': 0.79, 'lag(infl, 5)': 0.77, 'lag(unemp, 4)': 0.0}
    """

    h: int = 1

    def __post_init__(self) -> None:
        check_count("h", self.h)

    @property
    def _uses_likelihood(self) -> bool:
        return False

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        fitter = require_least_squares(fitter, "The jackknife")
        choose_search(fitter, space, settings, "jackknife weights", "local", fitter.nobs / 3)
        criterion: QuadraticCriterion
        if self.h == 1:
            criterion = JackknifeCriterion(fitter, space.term_groups, settings.origin)
            title, errors = "jackknife", "leave-one-out errors"
        else:
            criterion = leave_h_out_criterion(fitter, space.term_groups, self.h)
            title = f"leave-{self.h}-out"
            errors = f"errors, each row predicted without the {2 * self.h - 1} rows around it"
        return Weighting(
            title,
            f"Weights minimise the sum of squared {errors}.",
            fitter,
            minimize_on_simplex(criterion, space, settings, "jackknife weights", "loo"),
            columns=("size", "rsquared", "loo"),
            has_standard_errors=False,
        )


class JackknifeCriterion(QuadraticCriterion):
    """‖Σ w_k ẽ_k‖², where ẽ = e/(1 − h).

    In a resample the c copies of a row are left out together, which gives e/(1 − c·h).
    """

    def __init__(self, fitter: LinearFitter, term_groups: TermGroups, origin: Array | None) -> None:
        super().__init__(fitter, term_groups)
        self.length = fitter.nobs
        self.copies = None if origin is None else np.bincount(origin)[origin].astype(float)
        #: The optional columns and y, a row each, and 1 − h, given the kept columns.
        self.columns = np.empty((fitter.layout.n_optional + 1, self.length))
        self.slack = np.empty(self.length)
        for rows in row_chunks(self.length, len(fitter.names) + 1):
            leverage, rest = fitter.given_kept(rows)
            self.columns[:, rows], self.slack[rows] = rest.T, 1 - self._together(leverage, rows)
        lost = np.flatnonzero(self.slack <= FULL_LEVERAGE)
        self.columns[:, lost], self.slack[lost] = 0.0, 1.0
        self.notes = left_out_rows(fitter, lost)
        self.response_norm = float(np.linalg.norm(self.columns[-1]))

    def _together(self, leverage: Array, rows: slice) -> Array:
        return leverage if self.copies is None else leverage * self.copies[rows]

    def _solve(self, models: Models) -> Solved:
        return list(self.fitter.regression.solve(models.columns, models.nesting))

    def _fit(self, solved: Solved, rows: slice) -> tuple[Array, Array]:
        """Residuals and 1 − h at `rows`, a model in each row of the two."""
        parts = [fitted.project(self.columns[:-1, rows].T) for _, fitted in solved]
        mean, leverage = parts[0]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([positions for positions, _ in solved]))
            mean, leverage = (np.vstack(blocks)[order] for blocks in zip(*parts))
        np.subtract(self.columns[-1, rows], mean, out=mean)
        return mean, np.subtract(self.slack[rows], self._together(leverage, rows), out=leverage)

    def errors(self, models: Models) -> Iterator[Array]:
        solved = self._solve(models)
        for rows in row_chunks(self.length, len(models)):
            resid, slack = self._fit(solved, rows)
            if slack.min() <= FULL_LEVERAGE:
                row = int(np.argmin(slack.min(axis=0)))
                raise self._unfit(models[slack[:, row] <= FULL_LEVERAGE], rows.start + row)
            resid /= slack
            yield resid.T

    def _unfit(self, models: Models, row: int) -> ValueError:
        def is_broken(some: Models) -> Array:
            return self._fit(self._solve(some), slice(row, row + 1))[1][:, 0] <= FULL_LEVERAGE

        label = self.fitter.design.sample.index[[row]].tolist()[0]
        return ValueError(
            f"Row {label!r} has leverage 1 in a candidate that holds "
            f"{culprits(self.term_groups, models, is_broken)}, as when a level is seen only once, "
            "so it has no leave-one-out error. Merge that level or drop the row, put the term in "
            "`keep`, or use 'mallows'."
        )

    def relative_cost(self, space: SubsetSpace, pricing: bool = False) -> float:
        return self.length / (3 if pricing else 8)

    def walk(
        self, plan: TreePlan, residual: Array | None, best: Shortlist, workers: Workers
    ) -> bool:
        root = self.columns[[*self.term_groups.order(plan.term_groups), -1]][None], self.slack[None]
        LeaveOneOutWalk(plan, best, residual, self.copies).run(root, workers, "Pricing")
        return True
