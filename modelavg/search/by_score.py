"""Weights in proportion to exp(score) times a prior: by listing, enumerating or sampling."""

from __future__ import annotations

import numpy as np

from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.search import limits
from modelavg.search.enumeration import Enumeration, enumerate_subsets
from modelavg.search.expansion import weigh_from_full_fit
from modelavg.search.guided import guided_weights
from modelavg.search.sampling import sample_and_prove
from modelavg.search.scored_subsets import SubsetWeights
from modelavg.search.scores import RssScore, Score
from modelavg.search.screening import screen
from modelavg.search.settings import MCMC, FitSettings, Guided
from modelavg.search.weights import ModelWeights, explicit_weights, log_sum, no_weight, scored


def weigh_by_score(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights:
    cover = limits.choose_search(
        fitter, space, settings, "BMA or the information criteria", "sample"
    )
    if weights := weigh_from_full_fit(fitter, space, score, prior, settings):
        return weights
    if (subsets := space.subsets) is not None and cover == "sample":
        return _sample(fitter, subsets, score, prior, settings)
    if subsets is not None and isinstance(score, RssScore):
        limits.check_retain(subsets, settings.retain, sampled=False)
        passes = Enumeration(
            subsets,
            score.regression,
            score.rule,
            prior,
            settings.workers,
            score.averaged,
            settings.averages,
        )
        if settings.search == "auto":
            passes = passes.with_bounds(settings.retain)
        return enumerate_subsets(passes, settings.retain, settings.seed)
    return _weigh_each(fitter, space, score, prior, settings.retain)


def _sample(
    fitter: Fitter, space: SubsetSpace, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights:
    """Chains alone serve a score of the RSS. Any other costs a fit, so a surrogate guides."""
    search = settings.search
    if isinstance(search, Guided) or not isinstance(score, RssScore):
        fitter = require(fitter, DesignFitter, "Sampling", "search='auto'")
        return guided_weights(fitter, space, score, prior, settings)
    limits.check_retain(space, settings.retain, sampled=True)
    mcmc = search if isinstance(search, MCMC) else MCMC()
    return sample_and_prove(SubsetWeights(space, score, prior), mcmc, settings)


def _weigh_each(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, retain: int
) -> ModelWeights:
    models = space.all_models()
    fitted, notes = screen(fitter, space.term_groups, models)
    models = models[fitted]
    marginal, log_prior = score(models), log_prior_of(prior, models)
    if not np.isfinite(marginal + log_prior).any():
        raise no_weight()
    log_prior = log_prior - log_sum(log_prior)
    every = scored(models, marginal, log_prior, log_sum(marginal + log_prior))
    every.weights[:] /= every.weights.sum()
    return explicit_weights(every, len(models), space.ordered, retain, notes)
