"""Finding the one best model: among them all, or by steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.priors import log_prior_of
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models
from modelavg.exceptions import ConvergenceWarning, warn
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasTriangularFactor
from modelavg.kernels.scoring import LogPrior
from modelavg.kernels.simplex import Solution
from modelavg.kernels.workers import Workers
from modelavg.search.enumeration import Enumeration, count_is_known
from modelavg.search.limits import unlisted_subsets
from modelavg.search.scores import PenalizedRule, Score, penalized_loglike
from modelavg.search.screening import screen, subset_notes
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, RankedModels, explicit_weights, no_weight


def select_best(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings, column: str
) -> ModelWeights:
    """All the weight on the highest score and prior. The criterion, `column`, is −2·score."""
    models, count, notes = fitted_candidates(fitter, space, settings.workers)
    exact = smallest_exact(fitter, space, settings.workers)
    if models is None:
        models = highest(fitter, space, score, prior, settings.workers) if exact is None else exact
    values, log_prior = -2 * score(models), log_prior_of(prior, models)
    best = _argmax(log_prior - values / 2)
    if exact is not None and np.isfinite(log_prior[models.position(exact)]):
        best = models.position(exact)
    solution, notes = one_hot(values, best), notes + score.notes
    return minimum(space, models, {column: values}, solution, count, settings, notes)


def select_stepwise(
    fitter: Fitter,
    space: SubsetSpace,
    score: Score,
    prior: LogPrior,
    settings: FitSettings,
    column: str,
    direction: str,
) -> ModelWeights:
    """Move by one term at a time while the score rises, or the size is out of bounds."""

    def scores_of(models: Models) -> Array:
        scores, fitted = np.full(len(models), -np.inf), np.isfinite(fitter.loglike(models))
        if fitted.any():
            scores[fitted] = score(models[fitted]) + log_prior_of(prior, models[fitted])
        return np.where(np.isnan(scores), -np.inf, scores)

    rules, units = space.constraints, space.units
    now = units.models(np.full((1, len(units)), direction == "backward"))
    level = scores_of(now)[0]
    if direction == "backward" and (rules.clashes.any() or not np.isfinite(level)):
        raise ValueError(
            "stepwise='backward' starts from the model with every term, which is not a candidate "
            "here or has no finite criterion. Use stepwise='forward' or 'both'."
        )
    while True:
        in_bounds = rules.min_size <= now.sizes[0] <= rules.max_size
        adding, dropping = direction != "backward", direction != "forward"
        near = units.models(space.neighbours(now.members, adding, dropping))
        offers = scores_of(near)
        if not offers.max(initial=-np.inf) > (level if in_bounds else -np.inf):
            break
        now, level = near[np.argmax(offers, keepdims=True)], offers.max()
    if not (in_bounds and np.isfinite(level)):
        raise ValueError(
            "The steps reached no candidate with a finite criterion and a size within min_size "
            "and max_size. Relax the constraints on the candidates."
        )
    barred = units.models(np.vstack([now.members, near.members[np.isinf(offers)]]))
    values, notes = -2 * score(now), screen(fitter, units, barred)[1] + score.notes
    solution = one_hot(values, 0)._replace(gap=np.nan)
    return minimum(space, now, {column: values}, solution, space.count, settings, notes)


def highest(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, workers: Workers
) -> Models:
    """The candidate with the highest score and prior."""
    if (subsets := unlisted_subsets(fitter, space)) is not None:
        return score.highest(subsets, prior, workers)
    models = space.all_models()
    models = models[np.isfinite(fitter.loglike(models))]
    return models[np.array([_argmax(score(models) + log_prior_of(prior, models))])]


def _argmax(scores: Array) -> int:
    if not np.isfinite(scores).any():
        raise no_weight()
    return int(np.nanargmax(scores))


def smallest_exact(fitter: Fitter, space: Space, workers: Workers) -> Models | None:
    """The smallest candidate that fits exactly, if any. Among such, a criterion sees only noise."""
    if not (isinstance(fitter, HasTriangularFactor) and fitter.regression.may_be_exact):
        return None
    bic = penalized_loglike(fitter, lambda n_params: np.log(fitter.nobs) * n_params / 2)
    best = highest(fitter, space, bic, LogPrior(), workers)
    return best if fitter.exact_fits(best)[0] else None


def fitted_candidates(
    fitter: Fitter, space: Space, workers: Workers
) -> tuple[Models | None, int, tuple[str, ...]]:
    """The candidates that can be fitted, unless they are too many to hold; their number; and
    notes on the others."""
    if (subsets := unlisted_subsets(fitter, space)) is None:
        models = space.all_models()
        fitted, notes = screen(fitter, space.units, models)
        return models[fitted], int(fitted.sum()), notes
    assert isinstance(fitter, HasTriangularFactor)
    regression, count = fitter.regression, space.count
    if not count_is_known(subsets, regression):
        equal = PenalizedRule.on(fitter, np.zeros_like, np.zeros_like)
        count = Enumeration(subsets, regression, equal, LogPrior(), workers).totals().count
    return None, count, subset_notes(subsets, regression, count)


def one_hot(values: Array, position: int) -> Solution:
    """All the weight on one model."""
    return Solution((np.arange(len(values)) == position).astype(float), values[position], 0.0)


def minimum(
    space: Space,
    models: Models,
    columns: dict[str, Array],
    solution: Solution,
    count: int,
    settings: FitSettings,
    notes: tuple[str, ...],
) -> ModelWeights:
    """The record of weights that minimise a criterion over `count` candidates."""
    if solution.gap > 1e-6 * abs(solution.criterion):
        message = (
            f"The criterion, {solution.criterion:.8g}, is proven to be within only "
            f"{solution.gap:.2g} of its minimum. The columns may be nearly dependent."
        )
        notes += (warn(message, ConvergenceWarning),)
    ranked = RankedModels(models, solution.weights, columns)
    ranked = ranked if space.ordered else ranked[ranked.weights > 0]
    weights = explicit_weights(ranked, count, space.ordered, settings.retain, notes)
    return replace(weights, criterion=float(solution.criterion), gap=float(solution.gap))
