"""Errors and Wald statistics for fits made elsewhere, where the likelihood would mislead."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import ZeroPart, is_whole
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.engines.absorption import many_dummies
from modelavg.engines.external.record import FittedModel
from modelavg.engines.full_fit import FullFit

#: Among more clusters than this, each moves the fit so little that one step finds where to.
_MANY_CLUSTERS, _FURTHER_STEPS = 200, 10


def with_sandwich(fit: FittedModel) -> FittedModel:
    """The statsmodels fit with the default sandwich, unless it has robust errors already."""
    if fit.cov_type != "nonrobust":
        return fit
    assert fit.sample is not None and fit.nobs is not None
    params, copies = np.asarray(fit.results.params), fit.sample.frequency
    influence = np.linalg.solve(fit.model.hessian(params), fit.model.score_obs(params).T)
    # A row's score is the sum over its copies. A sampling weight stands for no copies.
    cov = influence / (1.0 if fit.sample.is_weighted_sample else copies) @ influence.T
    if many_dummies([column.values for column in fit.regressors.values()]):
        return replace(fit, cov=cov * fit.nobs / (fit.nobs - len(params)), cov_type="HC1")
    return replace(fit, cov=cov, cov_type="HC0")


def judged(fit: FittedModel) -> FittedModel:
    """The statsmodels fit, marked and given the sandwich if it has only a pseudo-likelihood.

    Weights are sampling weights if they are frequencies that are not whole, or precisions where
    there is no scale to divide and no proportion or rate that they turn into counts.
    """
    sample, reason = fit.sample, ""
    if sample is None or fit.levels is not None:
        return fit
    is_discrete = fit.conditions.get("likelihoods") == "a probability"
    counts, weight = sample.endog * sample.trials, sample.precision
    is_rate = not is_whole(counts) and is_whole(counts * weight)
    is_precision = not is_discrete or is_rate or (weight == 1).all()
    if is_discrete and not (is_whole(counts) or is_rate):
        reason = f"{sample.response!r} is not whole counts."
    if is_discrete and is_rate:  # statsmodels' constants are those of other counts
        fit = replace(fit, conditions={"likelihoods": "a weighted probability"})
    if not (is_precision and is_whole(sample.frequency)):
        reason = "The weights are sampling weights, since they count neither rows nor trials."
        moved = np.ones(len(weight)) if is_precision else weight
        sample = replace(
            sample,
            precision=weight / moved,
            frequency=sample.frequency * moved,
            is_weighted_sample=True,
        )
        fit = replace(fit, sample=sample, nobs=len(weight))
    if reason and fit.zero_part is ZeroPart.HURDLE:  # statsmodels gives it no scores
        raise ValueError(f"has no true likelihood. {reason}")
    return replace(with_sandwich(fit), pseudo_likelihood=reason) if reason else fit


class PrefittedFullFit(FullFit):
    """`order` puts the fit's parameters in the order of the parameter vector."""

    def __init__(self, fit: FittedModel, order: Array, n_kept: int, cov: Array) -> None:
        self._fit, self._order, self.n_kept, self._cov = fit, order, n_kept, cov
        self.params, self.factor = fit.params[order], np.eye(len(order))

    def cov(self) -> Array:
        return self._cov

    def jackknife_cov(self, ways: Array) -> tuple[Array, tuple[str, ...]]:
        if self._fit.is_glm:
            return super().jackknife_cov(ways)
        note = (
            "These fits cannot be made again without a cluster, so the full model's own covariance "
            "stands in for the leave-one-cluster-out one. With few clusters it keeps too much."
        )
        return self.cov(), (note,)

    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        """Fisher scoring without each cluster, with the information held at the full fit's."""
        fit, sample = self._fit, self._fit.sample
        assert sample is not None and isinstance(fit.distribution, ExponentialFamily)
        link, variance = fit.distribution.link, fit.distribution.variance_function
        exog = np.column_stack([fit.regressors[name].values for name in fit.names])
        linear = exog @ fit.params + sum(fit.offsets.values())

        def scores(linear: Array) -> Array:
            mean, slope = link.inverse_and_deriv(linear)
            return sample.weight * (sample.endog - mean) * slope / variance(mean)

        mean, slope = link.inverse_and_deriv(linear)
        root_weights = np.sqrt(sample.weight / variance(mean)) * slope
        basis, factor = np.linalg.qr(exog * root_weights[:, None])
        whitened, fitted_scores = np.linalg.solve(factor.T, exog.T), scores(linear)
        clusters = np.split(np.argsort(groups), np.cumsum(np.bincount(groups))[:-1])
        changes = np.empty((len(clusters), len(factor)))
        steps = _FURTHER_STEPS if len(clusters) <= _MANY_CLUSTERS else 0
        for change, rows in zip(changes, clusters):
            inverse = np.linalg.pinv(np.eye(len(factor)) - basis[rows].T @ basis[rows], 1e-10)
            change[:] = -inverse @ whitened[:, rows] @ fitted_scores[rows]
            for _ in range(steps):
                remaining = scores(linear + change @ whitened)
                remaining[rows] = 0.0
                change += inverse @ whitened @ remaining
        return np.linalg.solve(factor, changes.T).T[:, self._order], ()
