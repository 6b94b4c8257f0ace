"""What is reported of a mixed model that is not normal: degrees of freedom, R² and the errors of
its groups' predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.categorical import CumulativeLinkDistribution
from modelavg.distributions.links import Log
from modelavg.distributions.wrappers import Censored
from modelavg.engines.estimates import CandidateFits, PredictionRows
from modelavg.engines.gaussian.errors import Errors
from modelavg.engines.gaussian.marginal import WhitenedProducts
from modelavg.engines.likelihood.predictors import RowModel
from modelavg.engines.likelihood.response import ResponseModel
from modelavg.engines.random_part import RandomPart

#: The variance of the latent error behind a probability, by its link.
_LATENT_VARIANCE = {"logit": np.pi**2 / 3, "probit": 1.0}
_LATENT_VARIANCE |= dict.fromkeys(("cloglog", "loglog"), np.pi**2 / 6)


@dataclass(frozen=True)
class MixedInference:
    """The effects enter the first equation of `model`. `sample` holds the rows of `design`."""

    random: RandomPart
    model: ResponseModel
    design: Design
    sample: PredictionRows

    # Degrees of freedom

    def df(self, parameters: Array, rows: Array) -> Array:
        """For linear functions of the `parameters` (a mask) of one model. Cut points stand for an
        intercept. The coefficients of another equation have no random effects, and get infinity."""
        columns = parameters & self.model.first
        exog, involved = self.sample.exog[:, columns], rows[:, columns]
        if not self.model.distribution.has_intercept:
            has_cuts = rows[:, : self.model.variances.start].any(axis=1)
            exog = np.column_stack([exog, np.ones(len(exog))])
            involved = np.column_stack([involved, has_cuts])
        return self.random.between_within_df(exog, involved)

    # R²

    def rsquared(self, fits: CandidateFits) -> dict[str, Array]:
        """Nakagawa, Johnson and Schielzeth's (2017), on the scale of the link."""
        coefs = fits.padded(len(self.model.first)) * self.model.first
        variances, (mean_row, cov) = fits.params[:, self.model.variances], self._moments
        fixed = np.sum(coefs @ cov * coefs, axis=1)
        spread = fixed + variances @ self.random.mean_variance_columns + self.sample.offset.var()
        with np.errstate(all="ignore"):
            linear = coefs @ mean_row.exog.T + mean_row.offset
            residual = self._link_variance(fits, linear, spread[:, None])
            return self.random.rsquared(fixed, variances, np.ravel(residual))

    @cached_property
    def _moments(self) -> tuple[PredictionRows, Array]:
        """The mean row, and the columns' covariance."""
        exog, offset = self.sample.exog, self.sample.offset
        mean = exog.mean(axis=0, keepdims=True)
        cov = (exog.T @ exog - len(exog) * mean.T @ mean) / (len(exog) - 1)
        return replace(self.sample[:1], exog=mean, offset=offset.mean(keepdims=True)), cov

    def _link_variance(self, fits: CandidateFits, linear: Array, spread: Array) -> Array | float:
        """That of one observation, given the mean and the variance of the linear predictor.

        It is the latent error's for outcomes, levels and censored values. Under a log link it is
        a lognormal's at the sample's mean, and otherwise it is by the delta method.
        """
        distribution = self.model.distribution
        if isinstance(distribution, CumulativeLinkDistribution):
            return _LATENT_VARIANCE.get(distribution.error.name, np.nan)
        link, others = distribution.link, self.model.values(fits, self._moments[0])
        if distribution.support.discrete and link.name in _LATENT_VARIANCE:
            return _LATENT_VARIANCE[link.name]
        if isinstance(distribution, Censored) and link.name == "identity":
            distribution = distribution.inner
        first = link.inverse(linear + spread / 2 if link == Log() else linear)
        typical = distribution.at(**{distribution.equations[0]: first}, **others)
        if link == Log():
            return np.log1p(typical.variance / typical.mean**2)
        indices = [linear] + [
            distribution.parameters[name](others[name]) for name in distribution.mean_parameters[1:]
        ]
        slope = distribution.mean_function(np.array(np.broadcast_arrays(*indices)))[1][0]
        return typical.variance / slope**2

    # Predictions with the groups' effects

    def prediction_variances(
        self, fitted: RowModel, fits: CandidateFits, modes: list[Array], rows: PredictionRows
    ) -> tuple[Array, Array]:
        """The variances of the first index and of the mean, by model and row.

        About the modes the model is nearly a weighted linear one. So this is Henderson's prediction
        error, with the rows' curvatures as their weights (Booth and Hobert 1998).
        """
        assert rows.coded is not None
        length, indices = len(self.model.first), self.model.linear_indices(rows)
        exog, params = indices.exog, fits.padded(length)
        values = params @ exog.swapaxes(1, 2) + indices.offset[:, None]
        values[0] += self.random.effects_at(modes, rows.coded)
        in_sample = self.random.effects_at(modes, self.design.sample)
        linear_var, var = [], []
        for b, (index, cov) in enumerate(zip(fits.index, fits.cov)):
            weight, columns = self._working_model(fitted, fits[b : b + 1], in_sample[b])
            errors = Errors(self.design, weight)
            products = WhitenedProducts(errors, self.random, self.design, errors.prepare(columns))
            of_effects, shifts = products.prediction_errors(
                fits.params[b : b + 1, self.model.variances], rows.coded
            )
            gradients = exog[:, :, index]
            gradients[0] -= shifts[0]
            with np.errstate(over="ignore"):  # in a separated fit
                slopes = self.model.mean_function(values[:, b : b + 1])[1][:, 0]
            total = np.einsum("km...,kmp->m...p", slopes, gradients)
            linear_var.append(of_effects[0] + np.sum(gradients[0] @ cov * gradients[0], axis=1))
            var.append((of_effects[0] * slopes[0].T ** 2).T + np.sum(total @ cov * total, axis=-1))
        return np.array(linear_var), np.array(var)

    def _working_model(
        self, fitted: RowModel, fit: CandidateFits, effects: Array
    ) -> tuple[Array, Array]:
        """Each row's curvature in its first index; and for each parameter, the change in that
        index which would move the row's score as much, (p, n)."""
        length, scalars = len(self.model.first), self.model.distribution.scalars
        params, slopes = fit.params.copy(), np.ones(fit.params.shape[1])
        for j, name in enumerate(scalars):
            link = self.model.distribution.parameters[name]
            params[:, j], slopes[j] = link(fit.params[:, j]), link.deriv(fit.params[0, j])
        indices = fitted.indices(fitted.subsets(fit.index, length), params)
        second = fitted.density(indices[0] + effects, *indices[1:]).second
        curvature = np.maximum(-second[0, 0][0], 1e-10 * abs(second[0, 0]).max())
        # An extra zero can curve the wrong way. It is taken from the others in its finest group.
        codes = self.random.factors[0].codes
        net, gross = (np.bincount(codes, fitted.weight * c) for c in (-second[0, 0][0], curvature))
        curvature *= np.maximum(net / gross, 1e-6)[codes]
        cross = sum(
            -second[0, k][0] * fitted.matrix(k, length)[:, fit.index[0]].T
            for k in range(len(indices))
            if (0, k) in second
        )
        return fitted.weight * curvature, np.nan_to_num(slopes[:, None] * cross / curvature)
