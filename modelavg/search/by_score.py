"""Weights in proportion to exp(score) times a prior: by listing, enumerating or sampling."""

from __future__ import annotations

import numpy as np

from modelavg.candidates.base import Space
from modelavg.candidates.priors import log_prior_of
from modelavg.candidates.subsets import SubsetSpace
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasDesign, require
from modelavg.kernels.scoring import LogPrior
from modelavg.search import limits
from modelavg.search.enumeration import Enumeration, enumerate_subsets
from modelavg.search.sampling import sample_models
from modelavg.search.scores import RssScore, Score
from modelavg.search.screening import screen
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, explicit_weights, log_sum, no_weight, scored


def weigh_by_score(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights:
    if (subsets := space.subsets) is None:
        limits.refuse_sampling(settings, f"{space.title} candidates")
    elif _should_sample(fitter, subsets, settings):
        fitter = require(fitter, HasDesign, "Sampling", "search='auto'")
        return sample_models(fitter, subsets, score, prior, settings)
    elif isinstance(score, RssScore):
        passes = Enumeration(
            subsets, score.regression, score.rule, prior, settings.workers, score.averaged
        )
        return enumerate_subsets(passes, settings.retain, settings.seed)
    return _weigh_each(fitter, space, score, prior, settings.retain)


def _should_sample(fitter: Fitter, space: SubsetSpace, settings: FitSettings) -> bool:
    if settings.search == "enumerate":
        most = limits.affordable(fitter, space, limits.HARD_LIMIT)
        limits.check_size(space, most, "enumeration", "search='auto', ")
        return False
    if settings.search == "auto":
        return space.count > max(limits.affordable(fitter, space, limits.AUTO_BUDGET), 64)
    return space.count > 1


def _weigh_each(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, retain: int
) -> ModelWeights:
    models = space.all_models()
    fitted, notes = screen(fitter, space.units, models)
    models = models[fitted]
    marginal, log_prior = score(models), log_prior_of(prior, models)
    if not np.isfinite(marginal + log_prior).any():
        raise no_weight()
    log_prior = log_prior - log_sum(log_prior)
    every = scored(models, marginal, log_prior, log_sum(marginal + log_prior))
    every.weights[:] /= every.weights.sum()
    return explicit_weights(every, len(models), space.ordered, retain, notes)
