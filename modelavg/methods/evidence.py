"""What Bayesian averaging asks of a family: a posterior for each way of choosing g."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.engines.estimates import Estimator
from modelavg.methods.g_priors import PriorOnG
from modelavg.search.scores import Score
from modelavg.search.weights import ModelWeights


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
