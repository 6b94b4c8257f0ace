"""Weights over subsets that each cost a fit, from a limited number of fits.

A least-squares surrogate scores every subset. A pilot of a quarter of the fits corrects it. The
other fits go to the best models and to a sample of the rest, from which the difference estimator
removes the error that the surrogate still has.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models
from modelavg.engines.design_fitter import DesignFitter
from modelavg.numerics.qr import chunks
from modelavg.numerics.workers import one_blas_thread
from modelavg.search import limits
from modelavg.search.difference import (
    Population,
    SampledFits,
    estimate_by_difference,
    pareto_sample,
    sampling_probabilities,
)
from modelavg.search.modes import find_modes, with_each_group
from modelavg.search.sampled_weights import sampled_weights
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights, distinct_masks, is_among
from modelavg.search.scores import Score
from modelavg.search.screening import failure_notes, refuse_lost_best, require_some
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.surrogate import Surrogate, relative_error
from modelavg.search.weights import ModelWeights, no_weight

#: The sample's probabilities are in proportion to this power of the weight, times the error that
#: is expected of the surrogate. Without that factor, rare light models made most of the error.
_POWER = 0.8
#: Modes are tried even if the uncorrected surrogate puts them this far below the best.
_MODE_RANGE = 40.0
#: Predicted scores that usually miss by more than this get so many more turns.
_LARGE_MISS, _TURNS = 0.3, 4
#: The work up to which the surrogate is enumerated and not sampled: in the pilot, and after it.
_PILOT_WORK, _FINAL_WORK = 2**19, 2**23
#: Fits between updates of the progress bar.
_BATCH = 256


@dataclass
class ExactScores:
    """The models that have been fitted so far, and the cap on their number."""

    fitter: DesignFitter
    space: SubsetSpace
    score: Score
    prior: LogPrior
    fits: int
    #: Tells a progress bar of the fits as they are made.
    tick: Callable[[int], object]

    def __post_init__(self) -> None:
        self.fitter.keep_fits()
        self._cap = self.fits + (self.fitter.n_fitted or 0)
        self.fitted = ScoredSubsets(
            np.zeros((0, len(self.space.term_groups)), dtype=bool), np.zeros(0)
        )

    @property
    def left(self) -> int:
        """The fitter's own count includes the fits that a surrogate took."""
        made = self.fitter.n_fitted
        return self._cap - (len(self.fitted.scores) if made is None else made)

    @property
    def best(self) -> Array:
        """The mask of the best model so far, as one row."""
        return self.fitted.best(1).members

    def fit(self, members: Array, most: int) -> int:
        """Fit the first `most` of the models that are new, and return how many those were."""
        members = members[np.sort(distinct_masks(members)[0])]
        members = members[~is_among(members, self.fitted.members)][: max(min(most, self.left), 0)]
        scores, by_size = np.empty(len(members)), np.argsort(members.sum(axis=1), kind="stable")
        for part in chunks(len(members), 1, _BATCH):
            scores[by_size[part]] = self._scores(
                self.space.term_groups.models(members[by_size[part]])
            )
            self.tick(len(by_size[part]))
        self.fitted = self.fitted.joined(ScoredSubsets(members, scores))
        return len(members)

    def _scores(self, models: Models) -> Array:
        scores = np.full(len(models), -np.inf)
        if (fitted := self.fitter.is_fitted(models)).any():
            scores[fitted] = self.score(models[fitted]) + log_prior_of(self.prior, models[fitted])
        return np.where(np.isnan(scores), -np.inf, scores)

    def failure_notes(self) -> tuple[str, ...]:
        term_groups = self.space.term_groups
        models = term_groups.models(self.fitted.members)
        if len(self.best):
            refuse_lost_best(self.fitter, term_groups, models)
        return failure_notes(self.fitter, term_groups, models)[0]


def guided_weights(
    fitter: DesignFitter, space: SubsetSpace, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights:
    budget, rng = limits.fit_budget(fitter, space, settings), np.random.default_rng(settings.seed)
    with one_blas_thread(), settings.workers.bar(budget.fits, "Fitting") as bar:
        exact = ExactScores(fitter, space, score, prior, budget.fits, bar.update)
        population = _explore(exact, budget, settings, rng)
        sample = _final_sample(exact, population, rng)
        estimate = estimate_by_difference(population, sample, exact.fitted, settings.retain, rng)
        estimate = estimate._replace(notes=estimate.notes + exact.failure_notes())
        search = "mcmc" if isinstance(settings.search, MCMC) else "guided"
        return sampled_weights(estimate, space, fitter.regression, prior, search)


def guided_best(
    fitter: DesignFitter, space: SubsetSpace, score: Score, prior: LogPrior, settings: FitSettings
) -> tuple[Models, tuple[str, ...]]:
    """The best model that the search fits, and notes. It needs no sample, so it stops sooner."""
    budget, rng = limits.fit_budget(fitter, space, settings), np.random.default_rng(settings.seed)
    with one_blas_thread(), settings.workers.bar(budget.fits, "Fitting") as bar:
        exact = ExactScores(fitter, space, score, prior, budget.fits, bar.update)
        _explore(exact, budget, settings, rng)
        _climb(exact, exact.left)
    note = (
        f"The model is the best of {len(exact.fitted.scores):,} that a guided search fitted, and "
        "is not proven to be the best of all."
    )
    return space.term_groups.models(exact.best), (note, *exact.failure_notes())


def _explore(
    exact: ExactScores, budget: limits.FitBudget, settings: FitSettings, rng: np.random.Generator
) -> Population:
    """Fit the pilot and the best models, and cover the space by the corrected surrogate."""
    exact.fitter.loglike(exact.fitter.full_candidate)  # the default intervals will need it
    surrogate = _pilot(exact, budget.fits - budget.best, settings, rng)
    mcmc = settings.search if isinstance(settings.search, MCMC) else None
    if mcmc is None and exact.space.count * limits.rss_cost(exact.space) > _FINAL_WORK:
        mcmc = MCMC()
    retain = budget.fits if mcmc else max(4 * budget.fits, 2**14)
    cover = surrogate.cover(mcmc, retain, settings.workers, rng)
    best = min(budget.best, max(exact.left // 3, exact.left - 1000))  # some must stay to sample
    _fit_best(exact, Population.of(cover, surrogate, exact.fitted), best)
    return Population.of(cover, surrogate, exact.fitted)


def _pilot(
    exact: ExactScores, fits: int, settings: FitSettings, rng: np.random.Generator
) -> Surrogate:
    """The surrogate, corrected by about a quarter of the `fits`."""
    space, step, left = exact.space, fits // 10, exact.left
    surrogate = _anchored_surrogate(exact, fits, rng)
    # The best model's neighbours show each term's own error, and give each term an estimate.
    exact.fit(_neighbours(exact), len(space.term_groups))
    enumerable = space.count * limits.rss_cost(space) <= _PILOT_WORK
    for _ in range(2):
        surrogate = surrogate.corrected(exact.fitted)
        mcmc = None if enumerable else MCMC(4000, chains=64)
        models, weights = surrogate.cover(mcmc, step + 1, settings.workers, rng).support
        new = ~is_among(models.members, exact.fitted.members)
        drawn = pareto_sample(sampling_probabilities(weights[new] ** 0.5, step), rng)
        exact.fit(models.members[new][drawn], min(step, exact.left // 4))
        _climb(exact, fits // 3 - (left - exact.left))
    return surrogate.corrected(exact.fitted)


def _anchored_surrogate(exact: ExactScores, fits: int, rng: np.random.Generator) -> Surrogate:
    """The surrogate about the best model that it leads to. Its modes are fitted on the way."""
    space, term_groups, around = exact.space, exact.space.term_groups, None
    for _ in range(3):
        base = SubsetWeights(space, exact.score.surrogate(around), exact.prior)
        modes = find_modes(base.fast, space.moves, exact.best, rng, _MODE_RANGE)
        exact.fit(modes.members, 1 + fits // 40)
        if not len(exact.best):
            _find_any(exact, modes.members[0])
        best = term_groups.models(exact.best).columns[0]
        settled = around is not None and (best == around).all()
        if settled or exact.left - limits.surrogate_fits(space) < fits // 2:
            break
        around = best
    return Surrogate(base, np.zeros(len(term_groups)))


def _find_any(exact: ExactScores, mode: Array) -> None:
    """Where no mode can be fitted, drop terms until a model can."""
    here = mode[None]
    while not len(exact.best) and exact.left > len(mode):
        if not len(here := exact.space.neighbours(here, adding=False)[:1]):
            break
        exact.fit(here, 1)
    if not len(exact.best):
        notes = exact.failure_notes()
        require_some(not notes, notes)
        raise no_weight()


def _neighbours(exact: ExactScores) -> Array:
    """The best model with each term dropped, or put in along with what that takes."""
    space, best = exact.space, exact.best
    absent, order = np.flatnonzero(~best[0]), np.arange(best.shape[1])[::-1]
    added = with_each_group(space.moves, best[0], absent, order)
    return np.vstack([added, space.neighbours(best, adding=False)])


def _climb(exact: ExactScores, most: int) -> None:
    """Fit the best model's neighbours until none is better, which needs no surrogate."""
    while made := exact.fit(exact.space.neighbours(exact.best), most):
        most -= made


def _fit_best(exact: ExactScores, population: Population, most: int) -> None:
    """Fit the `most` models that are predicted best.

    Where predictions miss by much, as near separation, they overlook heavy models. Half the fits
    that are left then go by turns to the best models' neighbours and to new predictions.
    """
    predicted, error_sd = population.predicted(exact.fitted)
    exact.fit(population.members[np.argsort(-predicted, kind="stable")], most)
    step = exact.left // (4 * _TURNS)
    for _ in range(_TURNS if error_sd > _LARGE_MISS else 0):
        exact.fit(exact.space.neighbours(exact.fitted.best(step + 1).members), step)
        predicted = population.predicted(exact.fitted)[0]
        exact.fit(population.members[np.argsort(-predicted, kind="stable")], step)


def _final_sample(
    exact: ExactScores, population: Population, rng: np.random.Generator
) -> SampledFits:
    """Spend the fits that are left on a random sample. The earlier fits join it, as certain."""
    unfitted = np.arange(population.n_fitted, len(population.members))
    scores = population.predicted(exact.fitted)[0][unfitted]
    logs = scores + population.log_counts[unfitted]
    sizes = np.exp(np.maximum(_POWER * (logs - logs.max(initial=-np.inf)), -600))
    sizes *= relative_error(exact.fitted.scores.max() - scores)
    probabilities = sampling_probabilities(sizes, exact.left)
    drawn = pareto_sample(probabilities, rng)
    exact.fit(population.members[unfitted[drawn]], len(drawn))
    certain = np.arange(population.n_fitted)
    every = np.append(np.ones(len(certain)), probabilities)
    return SampledFits(np.append(certain, unfitted[drawn]), every)
