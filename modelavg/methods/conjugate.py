"""Zellner's g-prior for least squares, where Bayes factors and posterior moments are exact."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.exceptions import InferenceWarning, warn
from modelavg.methods.evidence import Evidence, Posterior
from modelavg.methods.g_integrals import ShrinkageTable
from modelavg.methods.g_priors import PriorOnG, shrinkage_table
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.search.scores import RssScore
from modelavg.search.weights import ModelWeights


@dataclass(frozen=True)
class NullModel:
    """The model that Bayes factors are against: the columns with a flat prior."""

    rss: float
    nu: int
    #: The kept columns that are under the g-prior.
    shrunk: int


def log_bayes_factor(g: Array | float, unexplained: Array, j: Array, nu: int) -> Array:
    """(ν − j)/2 · log(1 + g) − ν/2 · log(1 + g(1 − R²))."""
    logs = unexplained * g
    logs += 1
    np.log(logs, out=logs)
    logs *= -nu / 2
    logs += (nu - j) * (np.log1p(g) / 2)
    return logs


def local_g(unexplained: Array, j: Array, nu: int) -> Array:
    """max(F − 1, 0), which maximises a model's own Bayes factor."""
    f = (1 - unexplained) * (nu - j) / (unexplained * np.maximum(j, 1))
    return np.maximum(f - 1, 0.0) * (j > 0)


@dataclass(frozen=True)
class GPrior:
    """Both a rule that scores models, and the shrinkage of their estimates."""

    null: NullModel
    shrinkage_varies: ClassVar[bool] = True

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return self.evaluate(rss, width)[0]

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        raise NotImplementedError

    def moments(self, rss: Array, width: Array) -> ShrinkageMoments:
        return self.evaluate(rss, width)[1]

    @property
    def shrinks_kept(self) -> bool:
        return self.null.shrunk > 0

    @property
    def t_scale_factor(self) -> float:
        return (self.null.nu - 2) / self.null.nu

    def df(self, width: Array) -> Array:
        return np.full(len(width), float(self.null.nu))

    def _j(self, width: Array) -> Array:
        return width + self.null.shrunk if self.null.shrunk else width

    def _moments(self, rss: Array, u: Array | float, var_t: Array | None) -> ShrinkageMoments:
        """E[σ²] = S(1 − E[t]R²)/(ν − 2), and the scale S(E[t] − E[t²]R²)/(ν − 2).

        Both are written in u = 1 − t and the RSS, which keeps their digits as R² nears 1.
        """
        total, spare, t = self.null.rss, self.null.nu - 2, 1 - u
        noise = rss * (t / spare)
        noise += u * (total / spare)
        scale = noise * t
        if var_t is not None:
            scale -= var_t * ((total - rss) / spare)
            np.maximum(scale, 0.0, out=scale)
        return ShrinkageMoments(t, var_t, scale, noise)


@dataclass(frozen=True)
class FixedG(GPrior):
    g: float
    shrinkage_varies: ClassVar[bool] = False

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return log_bayes_factor(self.g, rss / self.null.rss, self._j(width), self.null.nu)

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        return self.log_marginal(rss, width), self._moments(rss, 1 / (1 + self.g), None)


@dataclass(frozen=True)
class LocalG(GPrior):
    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        unexplained, j, nu = rss / self.null.rss, self._j(width), self.null.nu
        g = local_g(unexplained, j, nu)
        shrinkage = self._moments(rss, 1 / (1 + g), np.zeros(len(g)))
        return log_bayes_factor(g, unexplained, j, nu), shrinkage


@dataclass(frozen=True)
class MixedG(GPrior):
    """g has a prior, and is integrated out."""

    table: ShrinkageTable

    def _x(self, rss: Array) -> Array:
        """−log(1 − R²)."""
        x = self.null.rss / rss
        return np.maximum(np.log(x, out=x), 0.0, out=x)

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return self.table.log_bf(self._x(rss), self._j(width))

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        logs, u, var_t = self.table(self._x(rss), self._j(width))
        return logs, self._moments(rss, u, var_t)


class ConjugateEvidence(Evidence):
    """log Bayes factor = (ν − j)/2 · log(1 + g) − ν/2 · log(1 + g(1 − R²))."""

    def __init__(self, fitter: LinearFitter, kept: str) -> None:
        rss, self.n_flat = fitter.null_model(intercept_only=kept == "g")
        self.fitter, self.n_shrunk = fitter, fitter.n_kept - self.n_flat
        self.null = NullModel(rss, fitter.df_kept + self.n_shrunk, self.n_shrunk)
        if self.null.nu <= 2:
            raise ValueError(
                "BMA needs at least 3 more rows than kept columns for a finite variance, but there "
                f"are {fitter.criterion_nobs} and {self.n_flat}. Keep fewer terms or supply more "
                "rows."
            )
        self.explanation = "Weights are posterior model probabilities under Zellner's g-prior."
        if self.n_shrunk:
            self.explanation += " Kept terms are under the g-prior too."

    def fixed(self, g: float) -> Posterior:
        return self._posterior(FixedG(self.null, g))

    def local(self) -> Posterior:
        return self._posterior(LocalG(self.null))

    def mixed(self, prior: PriorOnG) -> Posterior:
        return self._posterior(MixedG(self.null, shrinkage_table(prior, self.null.nu)))

    def _posterior(self, rule: GPrior) -> Posterior:
        score = RssScore(self.fitter.regression, rule)
        estimator = self.fitter.shrunk_estimator(rule)
        return Posterior(score, estimator, partial(self._shrinkage, rule))

    def _shrinkage(self, rule: GPrior, weights: ModelWeights) -> float:
        if rule.shrinkage_varies and weights.exact_moments is not None:
            return float(weights.exact_moments.mean[-1])  # the tree carries t as a last column
        models, shares = weights.support
        return float(np.sum(shares * rule.moments(self.fitter.rss(models), models.widths).t))

    def profile(self, models: Models) -> tuple[Callable[[Array | float], Array], Array]:
        unexplained, j = self.fitter.rss(models) / self.null.rss, models.widths + self.n_shrunk
        of_g = partial(log_bayes_factor, unexplained=unexplained, j=j, nu=self.null.nu)
        return of_g, local_g(unexplained, j, self.null.nu)

    def notes(self, weights: ModelWeights, fixed_g: float | None) -> tuple[str, ...]:
        """Warn where 1 − tR² > 2(1 − R²)."""
        least_rss = np.sum(self.fitter.regression.matrix[self.fitter.regression.width :, -1] ** 2)
        if fixed_g is None or self.null.rss <= (2 + fixed_g) * least_rss:  # no model is so close
            return ()
        ratio = (fixed_g + self.null.rss / self.fitter.rss(weights.best)[0]) / (1 + fixed_g)
        if ratio <= 2:
            return ()
        message = (
            f"The fit is so close that the fixed g={fixed_g:.6g} multiplies the best model's error "
            f"variance by {ratio:.3g}, which widens every interval. Use BMA(g='hyper-g')."
        )
        return (warn(message, InferenceWarning),)
