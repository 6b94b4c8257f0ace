"""Plug-in averaging: the weights that suit one combination of the coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.base import Fitter, require
from modelavg.engines.covariance import covariance_root
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.methods.base import Method, Weighting
from modelavg.methods.focus import Focus, check_focus, read_focus
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.column_generation import minimize_on_simplex
from modelavg.search.quadratic_criterion import QuadraticCriterion
from modelavg.search.settings import FitSettings


@dataclass(frozen=True, repr=False)
class PlugIn(Method):
    r"""The weights that minimise the estimated mean squared error of one quantity, the focus.

    With :math:`\theta_k` its estimate in candidate k and :math:`\theta` the full model's, they
    minimise

    .. math::

        \Bigl(\sum_k w_k \theta_k - \theta\Bigr)^2
        + \operatorname{Var}\Bigl(\sum_k w_k \theta_k\Bigr).

    The variance uses the full model's residuals, under the fit's `cov_type`. The estimate of the
    focus is unique, but the weights need not be, and they are not meant for any other coefficient.
    It is for least squares; ``Select("fic", focus=...)`` serves every family.

    Parameters
    ----------
    focus : str, dict or array
        One combination of the coefficients, as `ModelAverageResults.linear_combination` takes it:
        ``"educ"``, ``"a + 2*b"``, a dict by name, or a number for each coefficient.

    References
    ----------
    Liu, C.-A. (2015). Distribution theory of the least squares averaging estimator. *Journal of
    Econometrics* 186, 142-159.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> formula = "murder ~ single + urban + white + hs_grad"
    >>> model = ma.ModelAverage.from_formula(formula, data, keep=["single"])
    >>> res = model.fit(ma.PlugIn("single"), cov_type="HC1")
    >>> print(f"{res.params['single']:.3f}, {res.full_model.params['single']:.3f}")
    0.792, 0.831
    """

    focus: Any = field(hash=False)

    def __post_init__(self) -> None:
        self._set("focus", check_focus(self.focus))

    def _uses_covariance(self, fitter: Fitter) -> bool:
        return True

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        fitter = require(fitter, LinearFitter, "PlugIn", "Select('fic', focus=...)")
        focus = read_focus(self.focus, fitter, "PlugIn")
        criterion = PlugInCriterion(fitter, space.term_groups, focus)
        return Weighting(
            "plug-in",
            "Weights minimise the estimated mean squared error of the focus, and are not meant "
            "for the other coefficients.",
            fitter,
            minimize_on_simplex(criterion, space, settings, "plug-in weights", "focus_mse"),
            columns=("size", "rsquared", "focus_mse"),
            has_standard_errors=False,
            facts=(("Focus", focus.label),),
        )


class PlugInCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖², where e_k holds θ_k − θ and then a root of θ_k's variance.

    On an orthonormal basis the full model's estimates z have covariance LL', and θ = a'z. Model k
    gives θ_k = (a − ρ_k)'z, where ρ_k is the residual of a on that model's columns. So
    e_k = (−z'ρ_k, L'a − L'ρ_k), and every e_k comes from regressions with a as their response.
    """

    def __init__(self, fitter: LinearFitter, term_groups: TermGroups, focus: Focus) -> None:
        super().__init__(fitter, term_groups)
        full, optional = fitter.full_fit(), slice(fitter.n_kept, None)
        loadings, root = full.loadings(focus.row[0]), covariance_root(full.cov())
        slopes = np.vstack([full.params, root.T])[:, optional]
        # ρ_k takes the units of y from the slopes, or the searches would meet their fourth power.
        scale = abs(slopes).max(initial=0.0) or 1.0
        matrix = np.column_stack([full.factor[optional, optional], scale * loadings[optional]])
        self._regression = SubsetRegression(matrix, fitter.regression.tolerance)
        #: e_k is `_full_errors` − `_slopes` @ ρ_k.
        self._full_errors = np.append(0.0, loadings @ root)
        self._slopes = slopes / scale
        self.length = len(self._full_errors)
        self.response_norm = float(np.linalg.norm(self._full_errors))

    def _residuals(self, models: Models, functions: Array) -> Array:
        """Linear `functions` of each ρ_k, a row each."""
        rows = functions @ self._regression.matrix
        return self._regression.residuals(models.columns, models.nesting, rows)

    def errors(self, models: Models) -> Iterator[Array]:
        yield self._full_errors[:, None] - self._residuals(models, self._slopes)

    def products(self, models: Models, residual: Array) -> Array:
        slopes = residual[None] @ self._slopes
        return residual @ self._full_errors - self._residuals(models, slopes)[0]

    def inner_products(self, residual: Array) -> InnerProducts:
        matrix, slopes = self._regression.matrix, residual @ self._slopes
        empty = slopes @ matrix[:, -1] - residual @ self._full_errors
        return InnerProducts([(matrix, -slopes)], 0.0, empty)
