"""Whether two terms enter the models together, or in place of each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.exceptions import check_choice, check_count
from modelavg.report import plots
from modelavg.results import naming
from modelavg.results.coverage import Coverage
from modelavg.results.estimates import AveragedEstimates
from modelavg.search.weights import ModelWeights, RankedModels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Measure = Literal["doppelhofer-weeks", "ley-steel", "yule"]

#: After sampling, a log ratio is reported if neither its Monte Carlo error, nor the change from a
#: few more sampled models in any one cell, is above this.
_MAX_ERROR, _FEW_MODELS = 0.1, 2
#: A cell that is found by subtraction has no digits below this.
_ROUNDING = 1e-11
#: Weights whose logs span less than this can be added up without underflow.
_LOG_RANGE = 600


class PairWeights(NamedTuple):
    """The two-by-two table of each pair of groups: the logs of the weight in its cells."""

    both: Array
    first: Array
    second: Array
    neither: Array

    @classmethod
    def of(cls, members: Array, weights: Array) -> PairWeights:
        inside, outside = members.astype(float), (~members).astype(float)
        both, first = ((inside.T * weights) @ other for other in (inside, outside))
        with np.errstate(divide="ignore"):
            return cls(*np.log([both, first, first.T, (outside.T * weights) @ outside]))


def log_odds_ratio(cells: PairWeights) -> Array:
    """Doppelhofer and Weeks' log(p₁₁ p₀₀ / p₁₀ p₀₁)."""
    return cells.both + cells.neither - cells.first - cells.second


def log_ley_steel(cells: PairWeights) -> Array:
    """The log of Ley and Steel's p₁₁ / (p₁₀ + p₀₁)."""
    return cells.both - np.logaddexp(cells.first, cells.second)


def yules_q(log_ratio: Array) -> Array:
    """(p₁₁ p₀₀ − p₁₀ p₀₁) / (p₁₁ p₀₀ + p₁₀ p₀₁), from the log odds ratio."""
    return np.tanh(log_ratio / 2)


LogRatio = Callable[[PairWeights], Array]
#: Each measure's title, and the measure as a function of a log ratio.
_MEASURES: dict[str, tuple[str, LogRatio, Callable[[Array], Array]]] = {
    "doppelhofer-weeks": ("Doppelhofer-Weeks jointness", log_odds_ratio, np.positive),
    "ley-steel": ("Ley-Steel jointness", log_ley_steel, np.exp),
    "yule": ("Yule's Q", log_odds_ratio, yules_q),
}


def jointness(coverage: Coverage, measure: Measure) -> pd.DataFrame:
    """The measure for each pair of optional terms."""
    check_choice("measure", measure, _MEASURES)
    (_, log_ratio, transform), model_weights = _MEASURES[measure], coverage.weighting.weights
    model_weights.require_models()
    with np.errstate(invalid="ignore", over="ignore"):  # 0/0 is NaN
        if model_weights.monte_carlo is not None:
            values = _where_resolved(log_ratio, model_weights, _impossible(coverage.space))
        elif model_weights.complete or coverage.feasible:
            values = log_ratio(_summed(coverage.weighted))
        else:
            values = log_ratio(_by_subtraction(model_weights, _impossible(coverage.space)))
        values = transform(values)
    where = {
        term: term_group
        for term, term_group in coverage.space.term_groups.by_term().items()
        if term_group >= 0
    }
    term_groups = np.array(list(where.values()), dtype=int)
    upper = np.triu(values[np.ix_(term_groups, term_groups)], 1)
    return pd.DataFrame(
        upper + upper.T + np.diag([np.nan] * len(term_groups)), list(where), list(where)
    )


def _summed(ranked: RankedModels) -> PairWeights:
    """From every model. A term beyond doubt leaves cells too small for a float, hence the logs."""
    ranked = ranked[np.isfinite(ranked.delta)]
    tiers, rest = np.divmod(ranked.delta / 2, _LOG_RANGE)
    order, width = np.argsort(tiers, kind="stable"), ranked.models.members.shape[1]
    starts = np.union1d(
        np.unique(tiers[order], return_index=True)[1], np.arange(0, len(order), 2**15)
    )
    cells = np.full((4, width, width), -np.inf)
    for some in np.split(order, starts[1:]):
        part = PairWeights.of(ranked.models.members[some], np.exp(-rest[some]))
        cells = np.logaddexp(cells, np.array(part) - _LOG_RANGE * tiers[some[0]])
    return PairWeights(*cells)


def _by_subtraction(model_weights: ModelWeights, impossible: Array) -> PairWeights:
    """From the joint inclusion, where the models are too many to hold."""
    both = model_weights.joint_inclusion()
    first = both.diagonal()[:, None] - both
    cells = np.array([both, first, first.T, 1 - both - first - first.T])
    return PairWeights(
        *np.where(impossible, -np.inf, np.log(np.where(cells > _ROUNDING, cells, np.nan)))
    )


def _where_resolved(log_ratio: LogRatio, model_weights: ModelWeights, impossible: Array) -> Array:
    """From a sample of the models; NaN where another sample could well give another value."""
    assert model_weights.monte_carlo is not None
    models, weights = model_weights.support
    cells = PairWeights.of(models.members, weights)
    groups = [
        log_ratio(PairWeights.of(models.members, replicate))
        for replicate in model_weights.replicates()
    ]
    error = np.std(groups, axis=0, ddof=1) / np.sqrt(len(groups))
    # The groups agree about a cell that none of them reached, so see what a few models would do.
    value, unseen = log_ratio(cells), np.log(_FEW_MODELS * model_weights.monte_carlo.resolution)
    for cell, empty in enumerate(impossible):
        more = np.array(cells)
        more[cell] = np.where(empty, -np.inf, np.logaddexp(more[cell], unseen))
        error = np.maximum(error, abs(log_ratio(PairWeights(*more)) - value))
    certain = np.isinf(log_ratio(PairWeights(*np.where(impossible, -np.inf, 0.0))))
    return np.where((error <= _MAX_ERROR) | certain, value, np.nan)


def _impossible(space: Space) -> Array:
    """By cell of `PairWeights`, the pairs for which the constraints leave it empty."""
    assert space.subsets is not None
    rules = space.subsets.constraints
    needs = rules.needs | np.eye(len(rules.needs), dtype=bool)
    clashes = needs @ rules.clashes @ needs.T
    return np.array([clashes, needs, needs.T, np.zeros_like(needs)])


def plot_jointness(
    average: AveragedEstimates,
    coverage: Coverage,
    measure: Measure,
    top: int,
    labels: naming.Labels | None,
    ax: Axes | None,
) -> Figure:
    check_count("top", top, 2)
    table, where = jointness(coverage, measure), coverage.space.term_groups.by_term()
    inclusion = average.weights.inclusion[[where[term] for term in table.index]]
    shown = np.argsort(-inclusion.round(12), kind="stable")[:top]
    known = naming.checked_labels(labels, average)
    cut = f"Shown: the {top} of {len(table):,} terms with the highest inclusion."
    return plots.plot_jointness(
        table.iloc[shown, shown].rename(index=known, columns=known),
        _MEASURES[measure][0],
        measure == "ley-steel",
        "not defined" if average.weights.monte_carlo is None else "not resolved by the sample",
        cut if top < len(table) else "",
        ax,
    )
