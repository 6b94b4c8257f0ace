"""The g-prior for any likelihood with an information matrix (Li and Clyde 2018).

Where coefficients diverge, a model's information is singular: det J_zz may fall to 0, which would
give it any weight at all, and so may its Wald statistic. Such a model takes the J_zz of the kept
terms. If shrunk coefficients diverge, it also takes the likelihood-ratio statistic for Q. That is
the test-based Bayes factor of Held, Sabanés Bové and Gravestock (2015).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines import normal_approximation as laplace
from modelavg.engines.base import Fitter
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.information import Information, NormalLikelihood
from modelavg.engines.least_squares.estimators import NoShrinkage
from modelavg.engines.likelihood_fitter import LikelihoodEstimator, LikelihoodFitter
from modelavg.methods.evidence import Evidence, Posterior
from modelavg.methods.g_integrals import MAX_WALD
from modelavg.methods.g_priors import PriorOnG, wald_table
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.search.scores import LikelihoodScore, RssScore
from modelavg.search.weights import ModelWeights

#: From Q and j: the log Occam factor, the posterior mean of u = 1 − t, and the variance of t.
OccamFactor = Callable[[Array, Array], tuple[Array, Array, Array]]
#: The share of a term's evidence that the prior may cancel, through a variance that is held.
_MOST_CONFLICT = 0.25


def at_fixed_g(g: Array | float, wald: Array, j: Array) -> tuple[Array, Array, Array]:
    zeros = np.zeros(np.shape(wald))
    return laplace.log_occam_factor(g, wald, j), zeros + 1 / (1 + g), zeros


def at_local_g(wald: Array, j: Array) -> tuple[Array, Array, Array]:
    return at_fixed_g(laplace.local_g(wald, j), wald, j)


class FitStatistics(NamedTuple):
    """All that a model's marginal likelihood depends on, but for g."""

    #: llf − ½ log det J_zz, less the same of the kept terms alone.
    log_ratio: Array
    wald: Array
    j: Array


class LaplaceEvidence(Evidence):
    """log marginal = llf − ½ log det J_zz − (j/2) log(1 + g) − Q/(2(1 + g))."""

    def __init__(self, fitter: Fitter, information: Information, kept: str) -> None:
        assert isinstance(fitter, LikelihoodFitter)
        self.information, self._uses_ratio = information, False
        self.fitter, shrunk = fitter, np.zeros(fitter.n_kept, dtype=bool)
        if kept == "g":
            is_slope = np.array(fitter.coefficient_terms, dtype=object) != ""
            shrunk[fitter.positions[fitter.kept_mask & is_slope]] = True
        self._shrunk, self.n_shrunk = shrunk, int(shrunk.sum())
        self.n_flat = fitter.n_kept - len(information.variance_params) - self.n_shrunk
        self._empty = Models.of_columns(np.zeros((1, fitter.layout.n_optional), bool))
        self.null_llf = fitter.loglike(self._empty)[0]
        if not np.isfinite(self.null_llf):
            raise ValueError(
                "BMA compares each model with the kept terms alone, and that model cannot be "
                "fitted. Keep fewer terms, or use 'bic'."
            )
        null = fitter.fit_of(self._empty)
        self._null = self._normal(null)
        if not self._null.shrinkable[0]:
            raise ValueError("Some kept coefficients diverge, so kept='g' cannot shrink them.")
        self._null_wald, self._null_log_det = self._wald_and_log_det(self._null)
        # Models that are treated alike compare best, so a doubtful J_zz at either end serves none.
        ends = [null, fitter.fit_of(fitter.full_candidate)] if fitter.has_full else [null]
        clear = all(information.boundary_distance(fits)[0] > 2 for fits in ends)
        self._uses_log_det = bool(self._null.regular[0]) and clear
        self.explanation = (
            "Weights are posterior model probabilities under Li and Clyde's g-prior, by Laplace's "
            "approximation."
        )
        if information.variance_params:
            self.explanation += " Variance parameters are held at their estimates."
        if self.n_shrunk:
            self.explanation += (
                " Kept terms are under the g-prior too, and log BF is against them alone."
            )

    def fixed(self, g: float) -> Posterior:
        return self._posterior(partial(at_fixed_g, g))

    def given(self, g: float) -> Posterior:
        """Over an estimated variance, Q grows exponentially with the log-likelihood. With that
        variance held, it would outweigh a close fit's likelihood, and drop true terms."""
        fitter = self.fitter
        if self.information.variance_params or fitter.has_free_scale:
            groups = [factor.n_groups for factor in fitter.random.factors] if fitter.random else []
            wald = self.statistics(fitter.full_candidate).wald[0] if fitter.has_full else np.inf
            self._uses_ratio = wald > _MOST_CONFLICT * min([fitter.nobs, *groups]) * (1 + g)
        if self._uses_ratio:
            self.explanation += " So close a fit takes the likelihood ratio for the Wald statistic."
        return self.fixed(g)

    def local(self) -> Posterior:
        return self._posterior(at_local_g)

    def mixed(self, prior: PriorOnG) -> Posterior:
        return self._posterior(wald_table(prior))

    def _posterior(self, occam: OccamFactor) -> Posterior:
        null = occam(self._null_wald, np.array([self.n_shrunk]))[0][0]
        score = LaplaceScore(self, occam, null)
        return Posterior(score, PosteriorEstimator(self, occam), score.shrinkage)

    def profile(self, models: Models) -> tuple[Callable[[Array | float], Array], Array]:
        _, wald, j = self.statistics(models)
        return partial(laplace.log_occam_factor, wald=wald, j=j), laplace.local_g(wald, j)

    def notes(self, weights: ModelWeights, fixed_g: float | None) -> tuple[str, ...]:
        (models, shares), no_log_det, no_wald = weights.support, 0.0, 0.0
        for positions, fits in self.fitter.fits_of(models):
            normal = self._normal(fits)
            no_log_det += shares[positions] @ ~self._has_log_det(fits, normal)
            no_wald += shares[positions] @ ~normal.shrinkable
        note = (
            f"In models with {100 * no_log_det:.3g}% of the weight some coefficients diverge, or "
            "nearly do, so the Bayes factor leaves out the kept coefficients' information."
        )
        if no_wald > 1e-6:
            note += f" In {100 * no_wald:.3g}% the likelihood ratio replaces the Wald statistic."
        return (note,) if no_log_det > 1e-6 else ()

    def statistics(self, models: Models) -> FitStatistics:
        statistics = np.empty((2, len(models)))
        for positions, fits in self.fitter.fits_of(models):
            statistics[:, positions] = self._statistics(fits, self._normal(fits))[:2]
        return FitStatistics(statistics[0], statistics[1], models.widths + self.n_shrunk)

    def _normal(self, fits: CandidateFits) -> NormalLikelihood:
        return self.information.normal_likelihood(fits, self._shrunk)

    def _has_log_det(self, fits: CandidateFits, normal: NormalLikelihood) -> Array:
        return normal.regular & (self.information.boundary_distance(fits) > 1) & self._uses_log_det

    def _wald_and_log_det(self, normal: NormalLikelihood) -> tuple[Array, Array]:
        """Each is 0 for a model that has none."""
        (_, params, cov, regular, shrinkable), flat = normal, self.n_flat
        wald, log_det = np.zeros((2, len(params)))
        wald[regular], log_det[regular] = laplace.wald_and_log_det(
            params[regular], cov[regular], flat
        )
        if (rest := shrinkable & ~regular).any():
            shrunk = params[rest, flat:], cov[rest, flat:, flat:]
            wald[rest] = laplace.wald_and_log_det(*shrunk, 0)[0]
        return wald, log_det

    def _statistics(self, fits: CandidateFits, normal: NormalLikelihood) -> FitStatistics:
        gain, (wald, log_det) = fits.llf - self.null_llf, self._wald_and_log_det(normal)
        has_wald = normal.shrinkable & (not self._uses_ratio)
        wald = np.where(has_wald, wald, self._null_wald + 2 * np.maximum(gain, 0.0))
        log_det = np.where(self._has_log_det(fits, normal), log_det - self._null_log_det, 0.0)
        j = np.full(len(fits), len(normal.free) - self.n_flat)
        return FitStatistics(gain - log_det / 2, np.minimum(wald, MAX_WALD), j)

    def shrunk(self, fits: CandidateFits, occam: OccamFactor) -> CandidateFits:
        """The fits with their posterior means and covariances."""
        normal = self._normal(fits)
        _, mean_u, var_t = occam(*self._statistics(fits, normal)[1:])
        moments = laplace.posterior_moments(*normal[1:3], *self._restricted(normal), mean_u, var_t)
        return normal.updated(fits, *moments)

    def _restricted(self, normal: NormalLikelihood) -> tuple[Array, Array]:
        """The estimates and covariance of the coefficients with a flat prior, if the others are 0.

        Where a model's information cannot tell, they are those of the kept terms.
        """
        flat, sound, null = self.n_flat, normal.shrinkable, self._null
        mean, cov = laplace.restricted(*null[1:3], flat) if self.n_shrunk else null[1:3]
        mean, cov = (np.repeat(part, len(sound), axis=0) for part in (mean, cov))
        mean[sound], cov[sound] = laplace.restricted(normal.params[sound], normal.cov[sound], flat)
        return mean, cov


@dataclass(frozen=True)
class LaplaceScore(LikelihoodScore):
    """The log Bayes factor against the kept terms, whose log Occam factor is `null`."""

    evidence: LaplaceEvidence
    occam: OccamFactor
    null: float

    def __call__(self, models: Models) -> Array:
        log_ratio, wald, j = self.evidence.statistics(models)
        return log_ratio + self.occam(wald, j)[0] - self.null

    @property
    def reads_rows(self) -> bool:
        """The observed information does, where the fit's covariance is another."""
        fitter = self.evidence.fitter
        full = fitter.fit_of(fitter.full_candidate)
        return self.evidence.information.inverse(full) is not full.cov

    def given_loglike(self, llf: Array, models: Models) -> Array:
        """With the likelihood ratio in the place of Q."""
        gain = llf - self.evidence.null_llf
        wald, j = np.clip(2 * gain, 0.0, MAX_WALD), models.widths + self.evidence.n_shrunk
        return gain + self.occam(wald, j)[0]

    def shrinkage(self, weights: ModelWeights) -> float:
        models, shares = weights.population or weights.support
        return float(1 - shares @ self.occam(*self.evidence.statistics(models)[1:])[1])

    def surrogate(self, around: Array | None) -> RssScore:
        fitter = self.evidence.fitter
        regression, loglike = fitter.surrogate(around)
        null = loglike(np.sum(regression.matrix[:, -1:] ** 2, axis=0))[0]
        usual = NoShrinkage(fitter.layout.max_width + 1)
        rule = LikelihoodRatioRule(loglike, null, self.occam, self.evidence.n_shrunk, usual)
        return RssScore(regression, rule)


@dataclass(frozen=True)
class LikelihoodRatioRule:
    """The Bayes factor from a stand-in for the likelihood, with its ratio in the place of Q."""

    loglike: Callable[[Array], Array]
    null_loglike: float
    occam: OccamFactor
    n_shrunk: int
    no_shrinkage: NoShrinkage
    shrinkage_varies = False

    def log_marginal(self, rss: Array, width: Array) -> Array:
        gain = self.loglike(rss) - self.null_loglike
        return gain + self.occam(np.clip(2 * gain, 0.0, MAX_WALD), width + self.n_shrunk)[0]

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        return self.log_marginal(rss, width), self.no_shrinkage.moments(rss, width)


class PosteriorEstimator(LikelihoodEstimator):
    """Each model's posterior mean and covariance."""

    def __init__(self, evidence: LaplaceEvidence, occam: OccamFactor) -> None:
        super().__init__(evidence.fitter)
        self.evidence, self.occam = evidence, occam

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        for positions, fits in self.fitter.fits_of(models):
            yield positions, self.evidence.shrunk(fits, self.occam)
