"""A model's score: the log of its weight, before the prior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.estimators import NoShrinkage
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree_scores import RssRule
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import Workers
from modelavg.search.enumeration import Enumeration

#: What is taken off a log-likelihood, as a function of the number of parameters.
Penalty = Callable[[Array], Array]


class Score(ABC):
    notes: tuple[str, ...] = ()
    #: What a candidate costs in a local search, if a pass over them all costs far more.
    climb_cost: float | None = None

    @abstractmethod
    def __call__(self, models: Models) -> Array:
        """The score of each model. The caller has seen that they can be fitted."""

    def surrogate(self, around: Array | None) -> RssScore:
        """A fast score for the sampler, near this one about the mask of columns `around`."""
        raise ValueError("These weights cannot be sampled. Use search='enumerate'.")

    def relative_cost(self, space: SubsetSpace) -> float:
        """What one candidate costs in a pass over them all, against its likelihood alone."""
        return 1.0

    def criterion(self, models: Models) -> Array:
        """The score as the criterion that users know, of which lower is better."""
        return -2 * self(models)

    def of_neighbours(self, fitter: Fitter, model: Models, near: Models) -> Array:
        """The scores of models that differ from `model` by one group; −∞ without a fit."""
        scores, fitted = np.full(len(near), -np.inf), fitter.is_fitted(near)
        if fitted.any():
            scores[fitted] = self(near[fitted])
        return scores

    def highest(self, space: SubsetSpace, prior: LogPrior, workers: Workers) -> Models:
        """The subset with the highest score and prior, among too many to hold at once."""
        raise NotImplementedError


@dataclass(frozen=True)
class RssScore(Score):
    """A function of the RSS and the width, so that the tree can score every subset."""

    regression: SubsetRegression
    rule: RssRule
    #: The regression whose coefficients are averaged, if it is not the one that is scored.
    averaged: SubsetRegression | None = None

    def __call__(self, models: Models) -> Array:
        rss = self.regression.rss(models.columns, models.nesting)
        return self.rule.log_marginal(rss, models.widths)

    def surrogate(self, around: Array | None) -> RssScore:
        return self

    def of_neighbours(self, fitter: Fitter, model: Models, near: Models) -> Array:
        rss = self.regression.rss_of_neighbours(model.columns[0], near.columns)
        return self.given_rss(rss, near)

    def given_rss(self, rss: Array, models: Models) -> Array:
        """The scores; −∞ for a model that has no RSS."""
        scores, fitted = np.full(len(models), -np.inf), np.isfinite(rss)
        scores[fitted] = self.rule.log_marginal(rss[fitted], models.widths[fitted])
        return scores

    def highest(self, space: SubsetSpace, prior: LogPrior, workers: Workers) -> Models:
        return Enumeration(space, self.regression, self.rule, prior, workers).best()


@dataclass(frozen=True)
class PenalizedRule:
    """A function of the RSS over `scale`, less a penalty by width. The estimates are not shrunk."""

    of_rss: Callable[[Array], Array]
    scale: float
    penalties: Array
    no_shrinkage: NoShrinkage
    shrinkage_varies = False

    @classmethod
    def on(
        cls, fitter: Fitter, of_rss: Callable[[Array], Array], penalty: Penalty, scale: float = 1.0
    ) -> PenalizedRule:
        n_params = fitter.n_kept + np.arange(fitter.layout.n_optional + 1.0)
        return cls(of_rss, scale, penalty(n_params), NoShrinkage(fitter.layout.max_width + 1))

    def log_marginal(self, rss: Array, width: Array) -> Array:
        scores = self.of_rss(rss)
        if self.scale != 1:
            scores /= self.scale
        scores -= self.penalties.take(width)
        return scores

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        return self.log_marginal(rss, width), self.no_shrinkage.moments(rss, width)


class LikelihoodScore(Score):
    """A score that rises with a model's log-likelihood, so that a bound on that bounds it."""

    @property
    def reads_rows(self) -> bool:
        """Whether a model's score takes a pass over the rows, beside its fit."""
        return False

    @abstractmethod
    def given_loglike(self, llf: Array, models: Models) -> Array:
        """The scores, or nearly, that models would have with these log-likelihoods."""


@dataclass(frozen=True)
class LoglikeScore(LikelihoodScore):
    """The log-likelihood over `dispersion`, less a penalty. Each model must be fitted."""

    fitter: Fitter
    penalty: Penalty
    dispersion: float

    def __call__(self, models: Models) -> Array:
        return self.given_loglike(self.fitter.loglike(models), models)

    def given_loglike(self, llf: Array, models: Models) -> Array:
        return llf / self.dispersion - self.penalty(self.fitter.n_params(models))

    def surrogate(self, around: Array | None) -> RssScore:
        fitter = require(self.fitter, DesignFitter, "Sampling", "search='auto'")
        regression, loglike = fitter.surrogate(around)
        rule = PenalizedRule.on(fitter, loglike, self.penalty, self.dispersion)
        return RssScore(regression, rule)


class EqualScore(Score):
    """Needs no likelihood."""

    def __call__(self, models: Models) -> Array:
        return np.zeros(len(models))


def penalized_loglike(fitter: Fitter, penalty: Penalty, dispersion: float = 1.0) -> Score:
    """llf/`dispersion` − `penalty`(number of parameters), in the fastest form the fitter has."""
    if not isinstance(fitter, LinearFitter):
        return LoglikeScore(fitter, penalty, dispersion)
    rule = PenalizedRule.on(fitter, fitter.loglike_of_rss, penalty, dispersion)
    return RssScore(fitter.regression, rule)


def equal_score(fitter: Fitter) -> Score:
    """The same score for every model that can be fitted."""
    if not isinstance(fitter, LinearFitter):
        return EqualScore()
    return RssScore(fitter.regression, PenalizedRule.on(fitter, np.zeros_like, np.zeros_like))
