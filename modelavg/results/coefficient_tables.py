"""The summary's tables that have a row for each coefficient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report import Table, build_table
from modelavg.report.columns import estimate_headings
from modelavg.results import intervals, naming, tables
from modelavg.results.coefficient_scale import CoefficientScale
from modelavg.results.estimates import AveragedEstimates

#: The columns that a table may have: the average's, its mixture's, and the full model's.
AVERAGE = ("coef", "std_err", "within", "between", "inclusion")
MIXTURE = ("lower", "upper", "prob_positive")
FULL = ("full_coef", "full_std_err", "full_lower", "full_upper")
#: Those that need weights on the candidates.
ON_MODELS = ("within", "between", "inclusion", "prob_positive")


def ordered_rows(
    average: AveragedEstimates, labels: Mapping[str, str], order: Any, scale: CoefficientScale
) -> list[tuple[int, str]]:
    """Each row's coefficient, or −1 for a folded term, and its label."""
    fitter, folds = average.fitter, tables.folds(average)
    every = np.flatnonzero(scale.multiplier).tolist()
    first = [
        j
        for name in naming.read_order(order, naming.known_names(average))
        for j in every
        if name in (fitter.names[j], fitter.coefficient_terms[j], folds[j])
    ]
    if isinstance(order, str):
        inclusion = average.inclusion.round(12)
        every.sort(key=lambda j: (fitter.coefficient_terms[j] != "", -inclusion[j]))
    for j in first:  # what is asked for by name is shown
        folds[j] = ""
    counts = Counter(folds)
    rows: dict[Any, tuple[int, str]] = {}
    for j in first + every:
        if fold := folds[j]:
            rows[fold] = -1, f"{labels.get(fold, fold)} ({counts[fold]:,} columns)"
        else:
            rows[j] = j, naming.coefficient_label(average, j, labels)
    return list(rows.values())


class CoefficientTables:
    """Tables with the same rows. A column is computed only if a table has it."""

    def __init__(
        self,
        average: AveragedEstimates,
        rows: Sequence[tuple[int, str]],
        scale: CoefficientScale,
        alpha: float,
        conditional: bool,
    ) -> None:
        self.average, self.scale, self.alpha, self.conditional = average, scale, alpha, conditional
        self.labels = np.array([label for _, label in rows], dtype=object)
        positions = np.array([position for position, _ in rows], dtype=int)
        self.is_shown, self.shown = positions >= 0, positions[positions >= 0]

    @cached_property
    def _averaged(self) -> dict[str, Array]:
        average, shown = self.average, self.shown
        estimate = average.conditional if self.conditional else average.coefficients
        slope = self.scale.slope(estimate.mean[shown], shown)
        return {
            "coef": self.scale.estimate(estimate.mean[shown], shown),
            "std_err": slope * estimate.se[shown],
            "within": slope**2 * estimate.within[shown],
            "between": slope**2 * estimate.between[shown],
            "inclusion": average.inclusion[shown],
        }

    @cached_property
    def _mixture(self) -> dict[str, Array]:
        average, shown = self.average, self.shown
        ends = intervals.coefficient_quantiles(average, shown, self.alpha, self.conditional)
        return dict(zip(MIXTURE, [*self.scale.estimate(ends.T, shown), average.positive(shown)]))

    @cached_property
    def _full(self) -> dict[str, Array]:
        average, shown = self.average, self.shown
        method = intervals.choose(average, self.alpha, "full-model")
        ends = intervals.of_coefficients(average, shown, self.alpha, method)
        full = average.fitter.full_estimates(average.rows[shown])
        coef = np.where(np.isfinite(full.loc[0]), full.loc[0], np.nan)
        se = np.where(np.isnan(coef), np.nan, self.scale.slope(coef, shown) * np.sqrt(full.var[0]))
        columns = [self.scale.estimate(coef, shown), se, *self.scale.estimate(ends.T, shown)]
        return dict(zip(FULL, columns))

    def column(self, name: str) -> Array:
        if name in AVERAGE:
            return self._averaged[name]
        return self._mixture[name] if name in MIXTURE else self._full[name]

    def _errors(self, columns: Sequence[str]) -> Array:
        """The sizes that must stay legible. A term with next to no weight may print as 0, so the
        average's are its errors given that the term is in."""
        given, shown = self.average.conditional, self.shown
        errors = self.scale.slope(given.mean[shown], shown) * given.se[shown]
        if set(columns) <= set(FULL):
            errors = self.column("full_std_err")
        terms = np.array(self.average.fitter.coefficient_terms)[shown]
        return errors[terms != ""] if self.scale.ratio else errors

    def headings(self, full: str = "full ") -> dict[str, str]:
        """Those of the full model's columns begin with `full`."""
        usual = estimate_headings(self.alpha, self.scale.heading, self.average.error_heading, full)
        return usual | {"prob_positive": f"P(>{self.scale.no_effect} if in)"}

    def table(self, title: str, columns: Sequence[str], full: str = "full ") -> Table:
        frame = pd.DataFrame({name: self.column(name) for name in columns})
        if "inclusion" in columns and not self.is_shown.all():  # folded terms are in every model
            cells = np.full((len(self.labels), len(columns)), None, dtype=object)
            cells[self.is_shown] = frame.to_numpy()
            cells[~self.is_shown, columns.index("inclusion")] = 1.0
            frame = pd.DataFrame(cells, self.labels, frame.columns)
        else:
            frame.index = pd.Index(self.labels[self.is_shown])
        return build_table(
            frame, title, legible=self._errors(columns), headings=self.headings(full)
        )
