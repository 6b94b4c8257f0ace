"""What sets a generalised linear model apart from other likelihoods, as statsmodels has it.

A free scale is concentrated out and is no parameter. The covariance is that of the expected
information, times Pearson's estimate of such a scale.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.distributions.base import Distribution, Start
from modelavg.distributions.derivatives import RowDensity
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import Link
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.least_squares.fitter import GaussianLoglike
from modelavg.engines.likelihood.group_effects import NoEffects
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.quadratic import with_rank_of
from modelavg.numerics.newton import Derivatives, Maximum, Objective
from modelavg.numerics.qr import chunks, r_factor
from modelavg.numerics.separation import generalized_inverse
from modelavg.numerics.subset_regression import SubsetRegression


@dataclass(frozen=True)
class QuasiLikelihood(Distribution):
    """A family's mean alone, with minus half the deviance for its log density."""

    family: ExponentialFamily

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {"mu": self.family.link}

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        return self.family.quasi_density(y)

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        return self.family.start(y, weight, offset, **self.family.known)


class GLMLikelihood(RowLikelihood):
    """`rows` have the family's distribution."""

    def __init__(self, rows: RowModel, scale: ParameterScale, is_quasi: bool) -> None:
        assert isinstance(family := rows.distribution, ExponentialFamily)
        size = rows.known[family.size] if family.size else 1.0
        #: The response as a proportion or a rate, and its precision.
        self._family, self._y, self._precision = family, rows.y, rows.weight
        if np.any(size != 1):
            self._y, self._precision = rows.y / size, rows.weight * size
        if family.scale:
            rows = replace(rows, distribution=QuasiLikelihood(family))
        super().__init__(rows, NoEffects(rows), scale)
        self.tolerance = 1e-7
        if family.is_canonical:  # and so concave
            self.reweightings = []
        if family.scale:
            self.size, self._floor = 1.0, family.least_deviance(self._y, self._precision)
        elif is_quasi:
            self.size *= np.mean(rows.y)

    def _objective(self, subsets: Subsets) -> Objective:
        objective, nobs = super()._objective(subsets), len(self.rows)
        if not self._family.scale:
            return objective

        def concentrated(models: Array, params: Array) -> Derivatives:
            """As if the errors were normal, which puts the steps in standard errors."""
            value, gradient, hessian = objective(models, params)
            scale = np.maximum(-2 * value, 1e10 * self._floor)[:, None] / nobs
            return Derivatives(
                -nobs / 2 * np.log(scale[:, 0]), gradient / scale, hessian / scale[..., None]
            )

        return concentrated

    def derivatives(self, params: Array) -> Derivatives:
        """With a free scale, those of the profile likelihood, to first order in the deviance."""
        value, gradient, hessian = super().derivatives(params)
        if not self._family.scale:
            return Derivatives(value, gradient, hessian)
        deviance = np.maximum(-2 * value, self._floor)
        llf, beside = self._profile_loglike(deviance), self._profile_loglike(1.0001 * deviance)
        slope = (llf - beside) / (0.00005 * deviance)
        return Derivatives(llf, gradient * slope[:, None], hessian * slope[:, None, None])

    def _profile_loglike(self, deviance: Array) -> Array:
        ones = np.ones(len(self.rows))
        return self._family.profile_loglike(self._y, self._precision, deviance, ones)

    def _maximize(self, index: Array, warm: Array | None) -> Maximum:
        """Where a link reaches an end of the mean's range, a start may lie beyond it, and steps may
        stall against it. A model that fails starts again from a constant mean, with the responses
        shrunk towards their own, less at each stage, which acts as a logarithmic barrier."""
        best = self._climb(index, warm)
        failed = np.flatnonzero(np.isnan(best.value))
        if not len(failed):
            return best
        centre, params = np.average(self._y, weights=self._precision), None
        quasi = replace(self.rows, distribution=QuasiLikelihood(self._family), known={})
        reaches_bound = np.isin(self._y, self._family.bounds).any()
        for shrinkage in np.logspace(0, -9, 10) if reaches_bound else [1]:
            shrunk = self._y + shrinkage * (centre - self._y)
            rows = replace(quasi, y=shrunk, weight=self._precision)
            stage = RowLikelihood(rows, NoEffects(rows), self.scale)
            params = stage._climb(index[failed], params).params
        self._keep_higher(best, failed, self._climb(index[failed], params))
        return best

    def reported(self, fits: CandidateFits) -> CandidateFits:
        family, df = self._family, len(self.rows) - fits.index.shape[1]
        if self._is_plain or (not family.scale and np.isnan(fits.cov).all()):
            deviance = 2 * np.maximum(self._saturated - fits.llf, 0)
            return replace(fits, statistics={"deviance": deviance})
        cov, (deviance, pearson) = fits.cov, np.full((2, len(fits)), np.nan)
        fitted = np.flatnonzero(np.isfinite(fits.llf))
        for part in chunks(len(fitted), len(self.rows), 2**15):
            at = fitted[part]
            cov[at], deviance[at], pearson[at] = self._expected(fits[at])
        fits = replace(fits, cov=cov, statistics={"deviance": deviance})
        if not family.scale:
            return fits
        llf = self._profile_loglike(np.maximum(deviance, self._floor))
        scale = np.nan_to_num(pearson / df, nan=1.0)
        return replace(fits, cov=cov * scale[:, None, None], llf=llf, scale=scale)

    @cached_property
    def _saturated(self) -> float:
        rows = self.rows
        with np.errstate(all="ignore"):
            return float(self._family.logpdf(rows.y, mu=self._y, **rows.known) @ rows.weight)

    def _expected(self, fits: CandidateFits) -> tuple[Array, Array, Array]:
        """The inverse of the expected information, the deviance, and Pearson's statistic."""
        family, subsets = self._family, self._subsets(fits.index)
        with np.errstate(all="ignore"):
            mu, slope = family.link.inverse_and_deriv(self.rows.indices(subsets, fits.params)[0])
            variance = family.variance_function(mu)
            inverse = np.where(variance > TINY, self._precision / variance, 0.0)
            information = self.rows.hessian(
                subsets, {(0, 0): slope**2 * inverse / self.rows.weight}
            )
            deviance = np.maximum(family.unit_deviance(self._y, mu) @ self._precision, 0)
            pearson = np.sum((self._y - mu) ** 2 * inverse, axis=1)
        return generalized_inverse(information, fits.divergent), deviance, pearson

    def _bread(self, fits: CandidateFits) -> Array:
        """The inverse of the observed information, at a dispersion of 1."""
        with np.errstate(all="ignore"):
            objective = self.effects.objective(self._subsets(fits.index))
            return generalized_inverse(
                -objective(np.arange(len(fits)), fits.params).hessian, fits.divergent
            )

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        cov, scores = super().sandwich_parts(fits)
        return cov if self._is_plain else self._bread(fits), scores

    def inverse_information(self, fits: CandidateFits) -> Array:
        if self._family.is_canonical:
            return fits.cov
        return fits.scale[:, None, None] * self._bread(fits)

    @property
    def _is_plain(self) -> bool:
        return self._family.is_canonical and not self._family.scale


def working_regression(
    fitter: LikelihoodFitter, family: ExponentialFamily, around: Array | None
) -> tuple[SubsetRegression, Callable[[Array], Array]]:
    """A `surrogate`: the weighted regression of one scoring step from the model `around`. Unlike
    the Wald statistic it needs no fit of the full model."""
    kept, link, endog = fitter.n_kept, family.link, fitter.endog
    mu, none = np.full(fitter.nobs, endog.mean()), np.zeros(fitter.layout.n_optional, dtype=bool)
    for columns in (none,) if around is None else (none, around):
        model = Models.of_columns(columns[None])
        if np.isfinite(fitter.loglike(model)[0]):
            fitted = fitter.means(fitter.fit_of(model), fitter.prediction_rows())[0]
            # A mean at a limit is moved back about as far as half an event would.
            at_limit = np.isin(fitted, family.bounds) | (fitted == 0)
            mu = np.where(at_limit, fitted + (mu - fitted) / (at_limit.sum() + 1), fitted)
    slope = link.deriv(mu)
    working = link(mu) - fitter.offset + (endog - mu) * slope
    root = np.sqrt(fitter.weight / family.variance_function(mu)) / abs(slope)
    factor = r_factor(np.column_stack([fitter.exog, working]) * root[:, None])
    loglike = GaussianLoglike(fitter.nobs) if family.scale else partial(np.multiply, -0.5)
    return with_rank_of(fitter.regression, factor[kept:, kept:]), loglike
