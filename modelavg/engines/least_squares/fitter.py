"""Least squares, whose every candidate follows from one triangular factor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, DesignFitter
from modelavg.engines.estimates import Estimator
from modelavg.engines.least_squares.estimators import (
    LinearEstimator,
    NoShrinkage,
    OrthonormalFit,
    SandwichEstimator,
    Shrinkage,
)
from modelavg.engines.least_squares.leave_out import ReducedFold, fold_reducer
from modelavg.engines.least_squares.resampling import ResidualBootstrap
from modelavg.engines.parts import Deviance
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction
from modelavg.exceptions import InferenceWarning, listing, warn
from modelavg.numerics.qr import FULL_LEVERAGE
from modelavg.numerics.subset_regression import NestedFits, SubsetRegression


@dataclass(frozen=True)
class GaussianLoglike:
    """The log-likelihood as a function of the RSS, with the error variance concentrated out."""

    nobs: int
    log_weights: float = 0.0

    def __call__(self, rss: Array) -> Array:
        llf = np.log(rss)
        llf *= -self.nobs / 2
        llf += (self.log_weights - self.nobs * (np.log(2 * np.pi / self.nobs) + 1)) / 2
        return llf


def squared_error(endog: Array, mean: Array) -> Array:
    return (endog - mean) ** 2


class LinearFitter(DesignFitter):
    """`regression` is the model itself. Opens Mallows, the jackknife and exact BMA."""

    description = "least squares on one design"
    is_linear = has_linear_effects = has_linear_estimates = True
    n_scale_params = 1
    predictor_scale, has_free_scale = PredictorScale.RESPONSE, True

    def __init__(self, family: Binder, reduction: Reduction) -> None:
        super().__init__(family, reduction)
        self.title = "OLS" if self.weight is None else "WLS"
        rows = self.criterion_nobs
        #: The residual degrees of freedom of the kept columns alone.
        self.df_kept = rows - self.n_kept
        log_weights = 0.0 if self.weight is None else np.log(self.weight).sum() * (rows / self.nobs)
        self.loglike_of_rss = GaussianLoglike(rows, log_weights)

    def with_covariance(self, covariance: Covariance) -> LinearFitter:
        other = super().with_covariance(covariance)
        if covariance.kind in ("HC2", "HC3") and self.has_full:
            other.notes += self._leverage_notes(covariance.kind)
        return other

    def _leverage_notes(self, cov_type: str) -> tuple[str, ...]:
        leverage, rest = self.given_kept(slice(None))
        basis = np.flatnonzero(self.regression.basis)
        full = NestedFits(self.regression, basis, self.full_candidate.widths)
        leverage += full.project(rest[:, :-1])[1][0]
        rows = self.design.sample.index[leverage >= 1 - FULL_LEVERAGE].tolist()
        if not rows:
            return ()
        message = (
            f"The full model fits the rows {listing(rows)} exactly (leverage 1), where {cov_type} "
            "is 0/0 and is taken as 0. A coefficient that rests on such a row alone has too small "
            "an error."
        )
        return (warn(message, InferenceWarning),)

    def rss(self, models: Models) -> Array:
        """Each model's residual sum of squares; NaN if it cannot be fitted."""
        return self.regression.rss(models.columns, models.nesting)

    def loglike(self, models: Models) -> Array:
        return self.loglike_of_rss(self.rss(models))

    def exact_fits(self, models: Models) -> Array:
        if not self.regression.may_be_exact:
            return super().exact_fits(models)
        return self.rss(models) <= self.regression.floor

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        return self.regression, self.loglike_of_rss

    @property
    def row_loss(self) -> Deviance:
        return Deviance("squared error", squared_error, np.ones_like)

    @property
    def tss(self) -> float:
        return float(self._tss_of(self.full_candidate)[0])

    def _tss_of(self, models: Models) -> Array:
        """R²'s denominator: about the mean where a model spans a constant, as in statsmodels."""
        reduction = self.reduction
        y, ones = reduction.factor[:, -2:].T
        centred = np.full(len(models), reduction.has_constant)
        if not reduction.has_constant:
            matrix = np.delete(reduction.factor[self.n_kept :, self.n_kept :], -2, axis=1)
            of_ones = SubsetRegression(matrix, reduction.tolerance, 0.0, self.layout.max_width)
            centred = of_ones.rss(models.columns, models.nesting) < 1e-18 * (ones @ ones)
        return np.where(centred, np.sum((y - ones * (ones @ y) / (ones @ ones)) ** 2), y @ y)

    def statistics(self, models: Models) -> dict[str, Array]:
        ssr = self.rss(models)
        return {"ssr": ssr, "rsquared": 1 - ssr / self._tss_of(models)}

    def estimator(self) -> Estimator:
        covariance = self.covariance
        usual = LinearEstimator(self.reduction, NoShrinkage(self.df_kept), covariance.dispersion)
        return SandwichEstimator(usual, covariance) if covariance.robust else usual

    def shrunk_estimator(self, shrinkage: Shrinkage) -> Estimator:
        return LinearEstimator(self.reduction, shrinkage)

    def weighted_data(self) -> Array:
        """The sample's kept columns, optional columns and y, times the roots of the weights."""
        return self.reduction.data()

    def given_kept(self, rows: slice) -> tuple[Array, Array]:
        """For some rows of the sample: the kept columns' leverage, and what those columns leave
        of the optional ones and y."""
        kept, rest = self.reduction.partial(self.reduction.data(rows))
        return np.einsum("ij,ij->i", kept, kept) + self.reduction.absorption.leverage(rows), rest

    def kept_hat(self, first: Array, second: Array) -> Array:
        """The kept columns' hat matrix between pairs of rows, whose diagonal is that leverage."""
        bases = (self.reduction.partial(self.reduction.data(rows))[0] for rows in (first, second))
        return np.einsum("ij,ij->i", *bases) + self.absorption.hat(first, second)

    def fold_reducer(self) -> Callable[[Array, Array], ReducedFold]:
        """A function that reduces one fold, given the positions of its training and test rows."""
        return fold_reducer(self.reduction)

    def null_model(self, intercept_only: bool) -> tuple[float, int]:
        """The RSS and the number of columns of the kept terms, or of the intercept alone."""
        reduction = self.reduction
        width = int(not reduction.absorption.df) if intercept_only else self.n_kept
        if not reduction.has_constant:
            raise ValueError(
                "BMA needs a constant among the kept columns, since the g-prior shrinks towards "
                "the mean. Give every candidate an intercept (for arrays, sm.add_constant), or "
                "use 'bic'."
            )
        if 0 < width < self.n_kept and reduction.estimable_columns[0] != self.design.intercept:
            raise ValueError("kept='g' needs an intercept column. Add one, or use kept='flat'.")
        return max(float(np.sum(reduction.factor[width:, -2] ** 2)), reduction.floor), width

    def full_fit(self) -> OrthonormalFit:
        full = self.full_candidate
        return OrthonormalFit(self, float(self.rss(full)[0] / (self.df_kept - full.widths[0])))

    def residual_bootstrap(self) -> ResidualBootstrap:
        return ResidualBootstrap(self)

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import fit_ols  # imports statsmodels

        return fit_ols(self, *self.checked_candidate(model))
