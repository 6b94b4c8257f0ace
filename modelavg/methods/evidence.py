"""What Bayesian averaging asks of a family, and the one g that suits all the models best."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.priors import LogPrior
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter
from modelavg.engines.estimates import Estimator
from modelavg.exceptions import silenced
from modelavg.methods.g_priors import PriorOnG
from modelavg.search.by_score import weigh_by_score
from modelavg.search.enumeration import Enumeration
from modelavg.search.scores import RssScore, Score
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, log_sum


class Posterior(NamedTuple):
    #: Each model's log Bayes factor, and its posterior mean and covariance.
    score: Score
    estimator: Estimator
    #: The posterior mean of t = g/(1 + g), given the weights.
    shrinkage: Callable[[ModelWeights], float]


class Evidence(ABC):
    """The marginal likelihoods of one family's models under the g-prior."""

    #: The number of coefficients with a flat prior, and of kept ones under the g-prior.
    n_flat: int
    n_shrunk: int
    #: A sentence for the summary.
    explanation: str

    @abstractmethod
    def fixed(self, g: float) -> Posterior: ...

    def given(self, g: float) -> Posterior:
        """As `fixed`, for a g that does not grow with the models' fit."""
        return self.fixed(g)

    @abstractmethod
    def local(self) -> Posterior:
        """Each model takes the g that maximises its own marginal likelihood."""

    @abstractmethod
    def mixed(self, prior: PriorOnG) -> Posterior:
        """g is integrated out."""

    @abstractmethod
    def profile(self, models: Models) -> tuple[Callable[[Array | float], Array], Array]:
        """The models' log marginals as a function of g, each up to a constant; and its maxima."""

    def notes(self, weights: ModelWeights, fixed_g: float | None) -> tuple[str, ...]:
        """Warn of whatever makes these weights doubtful."""
        return ()


def global_g(
    fitter: Fitter, space: Space, evidence: Evidence, prior: LogPrior, settings: FitSettings
) -> float:
    """Each model's own best g bounds its Bayes factor under any g. So the models that have
    weight under the local rule stand well for the sum, wherever its maximum lies."""
    settings = replace(settings, retain=5000, share=0.2)  # most fits are for the final weights

    def weigh(g: float | None) -> ModelWeights:
        posterior = evidence.local() if g is None else evidence.fixed(g)
        with silenced():
            return weigh_by_score(fitter, space, posterior.score, prior, settings)

    def log_total(level: float) -> float:
        score, subsets = evidence.fixed(np.expm1(level)).score, space.subsets
        assert isinstance(score, RssScore) and subsets is not None
        passes = Enumeration(subsets, score.regression, score.rule, prior, settings.workers)
        return passes.totals().log_total

    covered = weigh(None)
    level = _reweighted(evidence, covered, None)
    if covered.monte_carlo is not None:
        level = _reweighted(evidence, weigh(np.expm1(level)), np.expm1(level))
    elif covered.approximate and covered.population is None:
        # The tree covered more models than it kept.
        level = _maximise(log_total, max(level - 0.5, 0.0), level + 0.5, 1e-7)
    return float(np.expm1(level))


def _reweighted(evidence: Evidence, covered: ModelWeights, g: float | None) -> float:
    """The best log(1 + g), judged from the models that have weight under `g`, or the local one."""
    models, weights = covered.population or covered.support
    log_marginal, local = evidence.profile(models)
    base = np.log(weights) - log_marginal(local if g is None else g)

    def log_total(level: float) -> float:
        return log_sum(base + log_marginal(np.expm1(level)))

    # The sum may have several peaks, but none beyond the largest local g.
    grid = np.arange(0.0, np.log1p(local.max()) + 0.2, 0.1)
    peak = grid[np.argmax([log_total(level) for level in grid])]
    return _maximise(log_total, max(peak - 0.1, 0.0), peak + 0.1, 1e-10) if local.any() else 0.0


def _maximise(function: Callable[[float], float], low: float, high: float, within: float) -> float:
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(lambda x: -function(x), bounds=(low, high), options={"xatol": within})
    return 0.0 if best.x < 10 * within else best.x
