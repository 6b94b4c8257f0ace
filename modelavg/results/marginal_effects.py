"""Each variable's effect on the mean response, as one number."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.separation_notes import NEGLIGIBLE
from modelavg.exceptions import InferenceWarning, listing, warn
from modelavg.report import Summary, build_table
from modelavg.report.columns import estimate_headings
from modelavg.results import intervals, naming, notes
from modelavg.results.effects import average_effects
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.scenarios import Contrast, Scenarios

#: A factor with more levels than this, such as an identifier, gets no rows.
MAX_LEVELS = 50

_AVERAGE = ["coef", "std_err", "within", "between", "lower", "upper"]


class MarginalEffects:
    """The averaged marginal effects, from `ModelAverageResults.get_margeff`."""

    def __init__(
        self, average: AveragedEstimates, at: Any, only: Collection[Hashable] = ()
    ) -> None:
        scenarios = Scenarios(average.fitter, at)
        scenarios.names = [name for name in scenarios.names if name in only or not only]
        self._average = average
        self._fitter = scenarios.fitter
        self._separated = average.estimator.separated(average.weights.support.models)
        self._where = scenarios.description()
        #: By row: the variable, and for a factor the level.
        self._rows: list[tuple[Hashable, Any]] = []
        self._notes: list[str] = []
        self._effects = average_effects(average, self._contrasts(scenarios))

    def _contrasts(self, scenarios: Scenarios) -> Iterator[Iterator[Contrast]]:
        wide, bases = [], []
        for name in scenarios.names:
            levels = scenarios.variables.levels(name)
            if levels is None:
                self._rows.append((name, None))
                if scenarios.has_constant_slope(name) and not self._separated.any():
                    yield self._checked(name, scenarios.slope(name))
                else:
                    yield self._checked_slope(scenarios, name)
            elif len(levels) > MAX_LEVELS:
                wide.append(name)
            else:
                is_dummy = levels.tolist() == [0, 1]
                for level, change in zip(levels[1:], scenarios.changes(name, levels)):
                    self._rows.append((name, None if is_dummy else level))
                    yield self._checked(name, change)
                bases += [] if is_dummy else [f"{name} = {levels[0]}"]
        if bases:
            self._notes.append(f"First levels: {', '.join(bases)}.")
        if wide:
            self._notes.append(
                f"Left out for having over {MAX_LEVELS} levels: {listing(wide)}. Use effect()."
            )
        if not self._rows:
            raise ValueError(" ".join(["The model has no variable to change.", *self._notes]))

    def _checked(self, name: Hashable, contrasts: Iterator[Contrast]) -> Iterator[Contrast]:
        """The contrasts, and last one with a weight of NaN if they moved no column."""
        moved = False
        for contrast in contrasts:
            moved |= bool(contrast.changed.any())
            yield contrast
        if not moved:
            yield self._blank(name, "the fit had to drop its columns", contrast)

    def _checked_slope(self, scenarios: Scenarios, name: Hashable) -> Iterator[Contrast]:
        """The same for a derivative, which a step in a column or in a separated fit can lack."""
        (probes, sloped), is_smooth = scenarios.across(name), True
        moved = np.any([Contrast(np.ones(1), rows, probes[0]).changed for rows in probes], axis=0)
        for contrast in scenarios.slope(name):
            sloped |= contrast.changed
            is_smooth &= not np.isnan(contrast.weights).any()
            yield contrast
        steps = [term for term in self._terms(moved) if term not in self._terms(sloped)]
        if not (moved | sloped).any():
            yield self._blank(name, "the fit had to drop its columns", contrast)
        elif not is_smooth:
            yield self._blank(name, "a term has no finite slope in some rows", contrast)
        elif not sloped.any():
            yield self._blank(name, "it enters only by steps, which effect() shows", contrast)
        elif self._separates(probes):
            yield self._blank(name, "it separates the outcomes, so the fit is a step", contrast)
        elif steps:
            message = (
                f"The derivative in {str(name)!r} leaves out the steps of {listing(steps)}. Use "
                f"effect({name!r}) for its whole curve."
            )
            self._notes.append(warn(message, InferenceWarning))

    def _blank(self, name: Hashable, reason: str, like: Contrast) -> Contrast:
        message = f"The effect of {str(name)!r} is NaN, since {reason}."
        self._notes.append(warn(message, InferenceWarning))
        return Contrast(np.full(1, np.nan), like.high[:1])

    def _terms(self, changed: Array) -> list[str]:
        fitter = self._average.fitter
        return list(
            dict.fromkeys(np.array(fitter.coefficient_terms)[changed[fitter.positions]].tolist())
        )

    def _separates(self, probes: list[Any]) -> bool:
        """Whether moving the variable takes a row from one limit of a separated fit to another."""
        (models, weights), estimator = self._average.weights.support, self._average.estimator
        if not (separated := self._separated).any():
            return False
        flips = np.zeros(separated.sum(), dtype=bool)
        for piece in self._average.pieces(len(probes[0])):
            linear = np.array(
                [estimator.predict(models[separated], p[piece]).linear for p in probes]
            )
            limits = np.where(np.isinf(linear), np.sign(linear), 0)
            flips |= np.ptp(limits, axis=0).reshape(len(flips), -1).any(axis=1)
        return bool(weights[separated] @ flips > NEGLIGIBLE)

    @property
    def _names(self) -> list[str]:
        return [str(name) if level is None else f"{name}[T.{level}]" for name, level in self._rows]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects as a table.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            A row for each variable, or for each level of a factor but its first; and within that
            for each level of a categorical response. `coef`, `std_err`, `within` and `between` are
            the average's, and `lower` and `upper` are quantiles of its mixture. Outside BMA,
            `full_coef`, `full_lower` and `full_upper` follow, and only those have guaranteed
            coverage.
        """
        return self._effects.frame(alpha, pd.Index(self._names, name="variable"))

    def summary(
        self, alpha: float = 0.05, digits: int = 4, labels: Mapping[str, str] | None = None
    ) -> Summary:
        """A report that prints as text, shows as HTML, and exports to LaTeX, Markdown and CSV.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        digits : int
            Decimals.
        labels : dict, optional
            What to print for a variable, a row of `summary_frame` or the response.

        Returns
        -------
        Summary
        """
        average, fitter, table = self._average, self._fitter, self.summary_frame(alpha)
        variables, rows = [str(name) for name, _ in self._rows], self._names
        known = naming.read_labels(labels, [*variables, *rows, fitter.response])
        names = [naming.label_of(*pair, known) for pair in zip(rows, variables)]
        parts, errors = {"Averaged effects": _AVERAGE}, table["std_err"].to_numpy()
        if intervals.default(average) == "full-model":
            title = f"Full model, with {100 * (1 - alpha):g}% confidence intervals"
            parts[title] = ["full_coef", "full_lower", "full_upper"]
            # An effect with next to no weight may print as 0, but the full model's may not.
            errors = np.fmax(errors, (table["full_upper"] - table["full_lower"]).to_numpy() / 4)
        outcomes = [""] if fitter.levels is None else [f": {level}" for level in fitter.levels]
        body = [
            build_table(
                table[columns].iloc[k :: len(outcomes)].set_axis(names),
                title + outcome,
                legible=errors[k :: len(outcomes)],
                headings=estimate_headings(alpha, "dy/dx", average.error_heading),
            )
            for title, columns in parts.items()
            for k, outcome in enumerate(outcomes)
        ]
        response = known.get(fitter.response, fitter.response)
        facts: list[tuple[str, Any]] = [
            ("Dep. Variable", response),
            ("Model", fitter.title),
            ("Weights", average.weighting.title),
            ("No. Observations", fitter.nobs),
            *fitter.covariance.facts,
        ]
        under = [
            f"dy/dx is the derivative of the {fitter.mean_name(response)}. For a factor or a 0/1 "
            "variable it is the change from the first level. It is computed in every model, and "
            f"then averaged. Variables: {self._where}.",
            "" if average.weighting.has_standard_errors else notes.SPREAD,
            self._effects.note,
            " ".join(self._notes),
            notes.on_search(average),
            *fitter.notes,
            *average.weighting.notes,
        ]
        return Summary("Marginal Effects", facts, body, under, digits)

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def __repr__(self) -> str:
        return f"<MarginalEffects of {len(self._rows):,} variables and levels: see summary()>"
