"""Mallows model averaging."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.priors import LogPrior
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.base import Fitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.exceptions import check_between
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting
from modelavg.search.column_generation import minimize_on_simplex
from modelavg.search.limits import choose_search, is_exhaustive
from modelavg.search.quadratic_criterion import QuadraticCriterion
from modelavg.search.scores import penalized_loglike
from modelavg.search.selection import highest
from modelavg.search.settings import FitSettings


@dataclass(frozen=True, repr=False)
class Mallows(Method):
    r"""The weights that minimise Mallows' estimate of the squared error of the fit.

    With :math:`e_k` the residuals of candidate k and :math:`p_k` its number of columns, that is

    .. math::

        \Bigl\| \sum_k w_k e_k \Bigr\|^2 + 2 s^2 \sum_k w_k p_k.

    The criterion assumes equal error variances; `Jackknife` does not.

    Parameters
    ----------
    sigma2 : float, optional
        s². By default RSS/(n − p) of the candidate with the most columns, or for all subsets, of
        the full design.

    References
    ----------
    Hansen, B. E. (2007). Least squares model averaging. *Econometrica* 75, 1175-1189.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> model.fit(ma.Mallows()).weights.round(2).to_dict()
    {'poverty + single': 0.54, 'single': 0.42, 'poverty': 0.05}
    """

    sigma2: float | None = None

    def __post_init__(self) -> None:
        if self.sigma2 is not None:
            check_between("sigma2", self.sigma2)

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        fitter = checks.require_least_squares(fitter, "The Mallows criterion")
        checks.check_bounded(fitter, space, "the Mallows criterion")
        choose_search(fitter, space, settings, "Mallows weights", "local", 0.25)
        sigma2 = self.sigma2 or error_variance(fitter, space, settings)
        criterion = MallowsCriterion(fitter, space.term_groups, sigma2)
        weights = minimize_on_simplex(criterion, space, settings, "Mallows weights", "cp")
        solver, nesting = None, weights.best.nesting
        if nesting is not None and not space.adaptive and not fitter.regression.may_be_exact:
            widths = space.all_models().widths[: weights.n_models]
            df_resid = fitter.df_kept - widths[-1]
            solver = NestedMallows(nesting[: widths[-1]], widths, df_resid, self.sigma2)
        return Weighting(
            "Mallows",
            "Weights minimise the Mallows criterion.",
            fitter,
            weights,
            columns=("size", "rsquared", "cp"),
            has_standard_errors=False,
            sigma2=float(sigma2),
            batch_solver=solver,
        )


class MallowsCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖² + 2 s² Σ w_k p_k, where e_k holds the residuals of model k."""

    def __init__(self, fitter: LinearFitter, term_groups: TermGroups, sigma2: float) -> None:
        super().__init__(fitter, term_groups)
        self.cost, self._data = 2 * sigma2, fitter.regression.matrix
        self.length, self.response_norm = len(self._data), float(np.linalg.norm(self._data[:, -1]))

    def errors(self, models: Models) -> Iterator[Array]:
        yield self.fitter.regression.residuals(models.columns, models.nesting, self._data)

    def products(self, models: Models, residual: Array) -> Array:
        row = (residual @ self._data)[None]
        return self.fitter.regression.residuals(models.columns, models.nesting, row)[0]

    def inner_products(self, residual: Array) -> InnerProducts:
        empty = -residual @ self._data[:, -1] - self.cost / 2 * self.fitter.n_kept
        return InnerProducts([(self._data, residual)], self.cost / 2, empty)


def error_variance(fitter: LinearFitter, space: Space, settings: FitSettings) -> float:
    """Mallows' s²: RSS/(n − p) of the largest candidate, or for all subsets of the full design."""
    if space.penalized and checks.saturated(fitter):
        raise ValueError(
            "With more columns than rows, the models along a path fit the noise, so none gives an "
            "error variance. Pass sigma2=..., or use a criterion with model_prior=BetaBinomial()."
        )
    largest = fitter.full_candidate
    if space.ordered or not fitter.has_full:
        exact = replace(settings, search="enumerate")
        limit = FitSettings() if settings.search == "local" else settings
        if space.subsets is not None and not is_exhaustive(fitter, space.subsets, limit):
            raise ValueError("The full design gives no error variance here. Pass sigma2=....")
        # A column more outweighs any ratio of two RSS, which the floor bounds.
        width_first = penalized_loglike(fitter, lambda n_params: -100.0 * fitter.nobs * n_params)
        largest = highest(fitter, space, width_first, LogPrior(), exact).model
    return float(fitter.rss(largest)[0] / (fitter.df_kept - largest.widths[0]))


@dataclass(frozen=True)
class NestedMallows:
    """Nested Mallows fits of many responses, each an isotonic regression.

    Let step j add d_j columns and lower the RSS by G_j, and let u_j be the weight of the models
    without it. The criterion is Σ G_j (u_j − s²d_j/G_j)² plus a constant, with u rising to 1.
    """

    order: Array
    widths: Array
    df_resid: int
    sigma2: float | None

    def __call__(self, columns: Array, responses: Array) -> tuple[Array, Array]:
        from scipy.optimize import isotonic_regression

        coefs, inclusion = np.zeros((2, columns.shape[1], responses.shape[1]))
        if not len(steps := np.diff(self.widths)):
            return coefs, inclusion
        q, r = np.linalg.qr(columns[:, self.order])
        z = q.T @ responses
        sigma2 = self.sigma2 or ((responses - q @ z) ** 2).sum(axis=0) / self.df_resid
        gains = np.add.reduceat(z * z, self.widths[:-1])
        gains += 1e-30 * gains.sum(axis=0) + 1e-300
        targets = sigma2 * steps[:, None] / gains
        without = [isotonic_regression(t, weights=g).x for t, g in zip(targets.T, gains.T)]
        inclusion[self.order] = np.repeat(1 - np.minimum(without, 1.0).T, steps, axis=0)
        coefs[self.order] = np.linalg.solve(r, inclusion[self.order] * z)
        return coefs, inclusion
