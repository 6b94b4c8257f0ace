"""The mean response as a curve over one variable."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg.exceptions import check_between, check_count
from modelavg.report import plots
from modelavg.report.plots.effects import Curve
from modelavg.results import intervals, naming
from modelavg.results.effects import (
    Effects,
    average_effects,
    has_curves,
    not_negligible,
    shifted_means,
)
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.naming import Labels
from modelavg.results.scenarios import Scenarios

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = 50
#: `by` takes every value of a number that has no more than this many, and else these quantiles.
_FEW_VALUES, _QUANTILES = 5, (0.1, 0.5, 0.9)
#: The most points on all the curves together. Each may take a pass over the sample.
MAX_POINTS = 5000


class EffectCurve:
    """The grid of a variable, and of the one that it is drawn `by`, with the means on it."""

    def __init__(self, average: AveragedEstimates, variable: Any, at: Any, by: Any) -> None:
        self.average, self.scenarios = average, Scenarios(average.fitter)
        self.name = self.scenarios.find(variable, "variable")
        self.by = None if by is None else self.scenarios.find(by, "by")
        if self.by == self.name:
            raise ValueError(f"by must name another variable than {self.name!r}.")
        varied = [self.name] if self.by is None else [self.by, self.name]
        given = {}
        if isinstance(at, Mapping | pd.Series):
            at = self.scenarios.by_variable(at)
            given = {name: at.pop(name) for name in varied if name in at}
        self.scenarios = Scenarios(average.fitter, "overall" if at is None else at)
        self.grid = {name: self._values(name, given) for name in varied}
        if (count := np.prod([len(values) for values in self.grid.values()])) > MAX_POINTS:
            raise ValueError(
                f"The curves would have {count:,} points, and the limit is {MAX_POINTS:,}. List "
                f"the values that you want, as in at={{{varied[0]!r}: [...]}}."
            )

    def _values(self, name: Hashable, given: Mapping[Hashable, Any]) -> pd.Index:
        if name in given:
            listed = given[name] if pd.api.types.is_list_like(given[name]) else [given[name]]
            if not len(values := [self.scenarios.checked(name, value) for value in listed]):
                raise ValueError(f"at lists no value of {name!r}.")
            return pd.Index(values, name=name).unique()
        if (levels := self.scenarios.variables.levels(name)) is not None:
            return levels
        sample = self.scenarios.variables.frame[name].dropna()
        if name == self.name:
            return pd.Index(
                np.linspace(float(sample.min()), float(sample.max()), _POINTS), name=name
            )
        if sample.nunique() > _FEW_VALUES:
            sample = sample.quantile(_QUANTILES, interpolation="nearest")
        return pd.Index(sample.unique(), name=name).sort_values()

    def _means(self) -> Effects:
        settings = [dict(zip(self.grid, point)) for point in product(*self.grid.values())]
        means, points = map(self.scenarios.mean, settings), pd.DataFrame(settings)
        if (moved := self.scenarios.first_row(points)) is not None:
            sample = list(self.scenarios.mean(settings[0]))
            if (curve := shifted_means(self.average, sample, moved)) is not None:
                return curve
        count = len(self.grid[self.name])
        if not (basis := has_curves(self.average) and self.scenarios.basis(points, count)):
            return average_effects(self.average, means, are_means=True)
        chosen, shares = basis
        curves = (
            self.scenarios.curve([settings[first + k] for k in chosen], shares)
            for first in range(0, len(settings), count)
        )
        return average_effects(self.average, curves, True, shares)

    @property
    def _index(self) -> pd.Index:
        parts = list(self.grid.values())
        return parts[0] if self.by is None else pd.MultiIndex.from_product(parts)

    def frame(self, alpha: float) -> pd.DataFrame:
        check_between("alpha", alpha, 0, 1)
        return self._means().frame(alpha, self._index)

    def plot(self, ax: Axes | None, alpha: float, top: int, labels: Labels | None) -> Figure:
        check_between("alpha", alpha, 0, 1)
        check_count("top", top, 0)
        average, fitter, variables = self.average, self.scenarios.fitter, self.scenarios.variables
        known = naming.read_labels(labels, [*map(str, variables.frame), fitter.response])
        if top:
            average.weights.require_models()
        means, levels = self._means(), [None] if fitter.levels is None else fitter.levels.tolist()
        table, x = means.frame(alpha, self._index), self.grid[self.name]
        models = np.empty((0, len(table)))
        if top:
            weights = average.weights.support.weights
            heavy = not_negligible(weights)
            models = means.by_model.loc[heavy[np.argsort(-weights[heavy])[:top]]]

        def label(name: Hashable) -> str:
            return known.get(str(name), str(name))

        groups = [None] if self.by is None else self.grid[self.by].tolist()
        rows = np.arange(len(table)).reshape(len(groups), len(x), len(levels))
        curves = []
        for (g, group), (k, level) in product(enumerate(groups), enumerate(levels)):
            text = f"{group:.4g}" if isinstance(group, float) else str(group)
            parts = [] if level is None else [str(level)]
            if group is not None:
                parts.append(f"{label(self.by)} = {text}")
            points = rows[g, :, k]
            curves.append(
                Curve(", ".join(parts), table.iloc[points].set_axis(x), models[:, points])
            )
        rug = variables.numbers(self.name) if variables.levels(self.name) is None else None
        marks = "Lines" if rug is None else "Bands"
        whose = f"{marks}: {100 * (1 - alpha):g}% {intervals.mixture_name(average)} intervals."
        if intervals.default(average) == "full-model":
            whose = intervals.both_note(alpha, marks)
        mean = fitter.mean_name(label(fitter.response))
        note = f"Other variables: {self.scenarios.description(self.grid)}. {whose}"
        return plots.plot_effect(
            curves, label(self.name), mean[0].upper() + mean[1:], rug, note, ax
        )
