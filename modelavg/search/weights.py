"""The record that every search returns: weights over models, and what follows from them alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.numerics.moments import Moments
from modelavg.search.monte_carlo import rake

#: How many of the best sampled models are proven without being asked for: those of the summary.
FIRST_PROVEN = 5
#: The most weight that all the models which a bound skips may have together.
NEGLIGIBLE = 1e-13
#: For a term with less weight than this they must have less, so that it keeps its estimates.
RARE = 1e-4


class WeightedModels(NamedTuple):
    """Models, and positive weights that sum to 1."""

    models: Models
    weights: Array


@dataclass(frozen=True)
class RankedModels:
    """Models with their true weights, and more columns for the table of models."""

    models: Models
    weights: Array
    columns: dict[str, Array] = field(default_factory=dict)

    def __getitem__(self, which: Array) -> RankedModels:
        columns = {name: values[which] for name, values in self.columns.items()}
        return RankedModels(self.models[which], self.weights[which], columns)

    @property
    def delta(self) -> Array:
        """−2 log(w / max w), from the scores where there are any, since weights underflow."""
        if "delta" in self.columns:
            return self.columns["delta"]
        with np.errstate(divide="ignore"):
            return -2 * np.log(self.weights / self.weights.max())


class MonteCarloError(NamedTuple):
    """How far sampled weights can be trusted."""

    inclusion_se: Array
    #: As each of a few independent groups of the sample has them, a row a group: inclusion, and
    #: the weights of the support before they are raked to it.
    group_inclusion: Array
    group_weights: Array
    #: The weight that one sampled model stands for. Less than a few of these is not resolved.
    resolution: float
    diagnostics: dict[str, Any]
    #: How the sample was drawn, to start a sentence of the summary.
    description: str


class ExpansionError(NamedTuple):
    """How many models an expansion stood in for or left out, and the error that this may cause."""

    n_approximated: int
    n_skipped: int
    #: In any inclusion; in any of `params`, over its `bse`; and in any `bse`, as a share.
    inclusion_error: float
    params_error: float
    bse_error: float


@dataclass(frozen=True)
class ModelWeights:
    n_models: int
    #: The models that the results list, and whether every model with any weight is among them.
    retained: RankedModels
    complete: bool
    #: The models to average over, and whether some are a sample that stands for others.
    support: WeightedModels
    approximate: bool
    #: The weight by group and by size; and the same of the prior, where it has one that is known.
    inclusion: Array
    sizes: Array
    prior_inclusion: Array | None = None
    prior_sizes: Array | None = None
    #: Whether `retained` is in the candidates' own order.
    ordered: bool = False
    #: Where the tree covered more models than `support`: their least-squares moments, and a
    #: further pass for their joint inclusion.
    exact_moments: Moments | None = None
    exact_joint: Callable[[], Array] | None = None
    #: Where an expansion did: all those models, of which `support` is a sample.
    population: WeightedModels | None = None
    #: For weights that minimise a criterion: its value, and a bound on its excess.
    criterion: float = np.nan
    gap: float = np.nan
    search: str = "enumerate"
    monte_carlo: MonteCarloError | None = None
    expansion: ExpansionError | None = None
    notes: tuple[str, ...] = ()
    #: How many models were scored exactly, if not all `n_models`.
    n_scored: int | None = None
    #: After sampling: how many of `retained` are proven to be the best, and a way to prove them as
    #: far as a number of models and a delta.
    n_proven: int | None = None
    prove: Callable[[ModelWeights, int, float], ModelWeights] | None = None
    #: If bounds kept out models of no weight that may belong in the list: its length with them,
    #: and a way to fit them.
    n_listed: int | None = None
    enumerate: Callable[[], ModelWeights] | None = None

    @cached_property
    def listed(self) -> ModelWeights:
        """The same weights, for when their whole list is read."""
        return self.proven if self.enumerate is None else self.enumerate()

    @cached_property
    def proven(self) -> ModelWeights:
        """The same weights, once the first of `retained` are proven, or that has been tried."""
        if self.prove is None or self.n_proven:
            return self
        return self.prove(self, min(FIRST_PROVEN, len(self.retained.weights)), np.inf)

    @property
    def best(self) -> Models:
        return self.retained.models[np.argmax(self.retained.weights, keepdims=True)]

    @property
    def mean_size(self) -> float:
        return float(self.sizes @ np.arange(len(self.sizes)))

    def require_models(self) -> None:
        """Refuse what means nothing without weights on the candidates."""

    def joint_inclusion(self) -> Array:
        if self.exact_joint is not None:
            return self.exact_joint()
        models, weights = self.population or self.support
        return (models.members.T * weights) @ models.members.astype(float)

    def replicates(self) -> Array:
        """The support's weights by G independent groups of the sample; one row if they are exact.

        The Monte Carlo error of a statistic is its standard deviation over the rows, over √G.
        """
        (models, weights), error = self.support, self.monte_carlo
        if error is None:
            return weights[None]
        groups = zip(error.group_weights, error.group_inclusion)
        return np.array([rake(models.members, shares, inclusion) for shares, inclusion in groups])


class NoModelWeights(ModelWeights):
    """For a rule that shrinks the full model and has no weights on the candidates.

    The support is that one model. Any member about models raises an error that gives the `reason`.
    """

    reason: str

    def __init__(self, full: Models, reason: str) -> None:
        support = WeightedModels(full, np.ones(1))
        vars(self).update(support=support, complete=True, approximate=False)
        vars(self).update(n_scored=1, reason=reason)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(vars(self).get("reason", name))

    @property
    def mean_size(self) -> float:
        return np.nan

    def require_models(self) -> None:
        raise AttributeError(self.reason)

    def joint_inclusion(self) -> Array:
        raise AttributeError(self.reason)


def explicit_weights(
    every: RankedModels, n_models: int, ordered: bool, retain: int, notes: tuple[str, ...] = ()
) -> ModelWeights:
    """The record of weights whose every model is at hand."""
    best, positive = np.argsort(every.delta, kind="stable")[:retain], every.weights > 0
    prior: tuple[Array | None, Array | None] = None, None
    if "log_prior" in every.columns:
        prior = margins(every.models, np.exp(every.columns["log_prior"]))
    return ModelWeights(
        n_models,
        every[np.sort(best) if ordered else best],
        len(every.weights) <= retain,
        WeightedModels(every.models[positive], every.weights[positive]),
        False,
        *margins(every.models, every.weights),
        *prior,
        ordered=ordered,
        notes=notes,
    )


def margins(models: Models, weights: Array) -> tuple[Array, Array]:
    """The weight by group, and by size."""
    sizes = np.bincount(models.sizes, weights, models.members.shape[1] + 1)
    return np.minimum(np.einsum("k,kj->j", weights, models.members), 1.0), sizes


def prior_inclusion(
    retained: RankedModels, n_models: int, prior_sizes: Array, exchangeable: bool
) -> Array | None:
    """The prior by group, if it treats all groups alike or every model is retained."""
    if exchangeable:
        count = len(prior_sizes) - 1
        return np.full(count, prior_sizes @ np.arange(count + 1) / max(count, 1))
    if len(retained.weights) < n_models:
        return None
    return np.exp(retained.columns["log_prior"]) @ retained.models.members


def log_sum(logs: Array) -> float:
    top = logs.max(initial=-np.inf)
    return float(top + np.log(np.exp(logs - top).sum())) if np.isfinite(top) else float(top)


def normalised(logs: Array) -> Array:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def scored(models: Models, marginal: Array, log_prior: Array, log_total: float) -> RankedModels:
    """Models weighed by marginal times prior, given the log of that product's sum over all."""
    scores = marginal + log_prior
    delta = 2 * (scores.max() - scores)
    columns = {"delta": delta, "log_prior": log_prior, "log_marginal": marginal}
    return RankedModels(models, np.exp(scores - log_total), columns)


def no_weight() -> ValueError:
    return ValueError(
        "Every candidate has zero weight: its prior is zero, or there are too few rows for its "
        "AICc. Use fewer terms or another criterion."
    )
