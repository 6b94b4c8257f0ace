"""The one g that maximises Σ prior · Bayes factor (George and Foster 2000)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from modelavg.candidates.base import Space
from modelavg.exceptions import silenced
from modelavg.families.capabilities import HasTriangularFactor
from modelavg.kernels.scoring import LogPrior
from modelavg.methods.g_priors import FixedG, GPrior, LocalG, NullModel, local_g
from modelavg.search.by_score import weigh_by_score
from modelavg.search.enumeration import Enumeration
from modelavg.search.scores import RssScore
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, log_sum


def global_g(
    fitter: HasTriangularFactor,
    space: Space,
    null: NullModel,
    prior: LogPrior,
    settings: FitSettings,
) -> float:
    """Each model's own best g bounds its Bayes factor under any g. So the models that have
    weight under the local rule stand well for the sum, wherever its maximum lies."""
    settings, regression = replace(settings, retain=5000), fitter.regression

    def weigh(rule: GPrior) -> ModelWeights:
        with silenced():
            return weigh_by_score(fitter, space, RssScore(regression, rule), prior, settings)

    found = weigh(LocalG(null))
    level = _reweighted(fitter, found, LocalG(null))
    if found.monte_carlo is not None:
        near = FixedG(null, np.expm1(level))
        level = _reweighted(fitter, weigh(near), near)
    elif found.approximate and (subsets := space.subsets) is not None:

        def log_total(level: float) -> float:
            rule = FixedG(null, np.expm1(level))
            return (
                Enumeration(subsets, regression, rule, prior, settings.workers).totals().log_total
            )

        level = _maximise(log_total, max(level - 0.5, 0.0), level + 0.5, 1e-7)
    return float(np.expm1(level))


def _reweighted(fitter: HasTriangularFactor, found: ModelWeights, rule: GPrior) -> float:
    """The best log(1 + g), judged from the models that have weight under `rule`."""
    (models, weights), null = found.support, rule.null
    rss, widths = fitter.rss(models), models.widths
    base = np.log(weights) - rule.log_marginal(rss, widths)

    def log_total(level: float) -> float:
        return log_sum(base + FixedG(null, np.expm1(level)).log_marginal(rss, widths))

    # The sum may have several peaks, but none beyond the largest local g.
    largest = local_g(rss / null.rss, widths + null.shrunk, null.nu).max()
    grid = np.arange(0.0, np.log1p(largest) + 0.2, 0.1)
    peak = grid[np.argmax([log_total(level) for level in grid])]
    return _maximise(log_total, max(peak - 0.1, 0.0), peak + 0.1, 1e-10) if largest else 0.0


def _maximise(function: Callable[[float], float], low: float, high: float, within: float) -> float:
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(lambda x: -function(x), bounds=(low, high), options={"xatol": within})
    return 0.0 if best.x < 10 * within else best.x
