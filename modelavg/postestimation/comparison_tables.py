"""The tables of a comparison: several fits' figures, matched by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modelavg.exceptions import check_between, check_flag, listing
from modelavg.postestimation.compared_fit import ComparedFit
from modelavg.report import Table
from modelavg.report.columns import COLUMNS
from modelavg.results import naming
from modelavg.results.notes import SPREAD
from modelavg.results.tables import FIT_MEASURES, FOLDED

COMPARED = ("coef", "std_err", "inclusion", "pvalue")

#: The facts about a fit. The first four go above the tables where all fits agree.
_FACTS = ["Dep. Variable", "Model", "Covariance", "No. Observations", "No. Clusters"]
_FACTS += ["Absorbed", "Groups", "No. Strata", "No. Events", "Weights", "Imputations"]
_FACTS += ["No. Models", "Mean model size", "R-squared", *FIT_MEASURES.values()]


def side_by_side(columns: Mapping[str, pd.Series | None], index: str | None = None) -> pd.DataFrame:
    """Series as columns, with the rows in order of first appearance."""
    given = {name: values for name, values in columns.items() if values is not None}
    rows = list(dict.fromkeys(label for values in given.values() for label in values.index))
    return pd.DataFrame({name: v.reindex(rows) for name, v in given.items()}).rename_axis(index)


def _blanked(frame: pd.DataFrame, shown: Any) -> pd.DataFrame:
    return frame.astype(object).where(shown, None)


def _read_names(argument: str, names: Any, known: list[str]) -> list[str]:
    names = [] if names is None else [names] if isinstance(names, str) else names
    if not pd.api.types.is_list_like(names, allow_sets=False):
        raise TypeError(f"{argument} must be a list of coefficients or terms, not {names!r:.60}.")
    return naming.resolve_names(argument, names, known)


def _read_stars(stars: Any) -> list[float]:
    """The p-values under which a coefficient earns one more star, falling."""
    if not pd.api.types.is_list_like(stars):
        if not isinstance(stars, bool | np.bool_):
            raise TypeError(f"stars must be True, False or a list of p-values, not {stars!r:.60}.")
        return [0.1, 0.05, 0.01] if stars else []
    for level in stars:
        check_between("A level in stars", level, 0, 1)
    return sorted(set(stars), reverse=True)


class ComparisonTables:
    """The fits under the user's options, which are those of `Comparison.summary`."""

    def __init__(
        self,
        fits: Mapping[str, ComparedFit],
        labels: Any = None,
        order: Any = None,
        *,
        keep: Any = None,
        drop: Any = None,
        stars: Any = False,
        criteria: bool = False,
    ):
        check_flag("criteria", criteria)
        self.fits, self.levels, self.criteria = fits, _read_stars(stars), criteria
        pairs = [pair for fit in fits.values() for pair in fit.rows["term"].items()]
        # A fit without a formula takes each column for a term. Another fit may know better.
        self.terms = dict(pairs) | {name: term for name, term in pairs if term != name}
        known = [*self.terms, *self.terms.values()]
        responses = [fit.facts["Dep. Variable"] for fit in fits.values()]
        self.labels = naming.read_labels(labels, [*known, *responses], self.terms.values())
        self.first, self.by_inclusion = naming.read_order(order, known), isinstance(order, str)
        kept, dropped = _read_names("keep", keep, known), _read_names("drop", drop, known)
        self.first += [] if self.by_inclusion else kept
        #: The coefficients that the user left out.
        self.omitted = {
            name
            for name, term in self.terms.items()
            if {name, term} & {*dropped} or (keep is not None and not {name, term} & {*kept})
        }
        if self.terms and self.omitted == set(self.terms):
            raise ValueError("keep and drop leave no row to show. Keep more, or drop less.")

    def by_coefficient(self, column: str) -> pd.DataFrame:
        """A column for each fit that has this figure, with the intercepts first."""
        frame = side_by_side({name: fit.rows.get(column) for name, fit in self.fits.items()})
        return frame.reindex(sorted(self.terms, key=lambda name: self.terms[name] != ""))

    @property
    def present(self) -> pd.DataFrame:
        """Whether a model with weight holds the coefficient."""
        return self.by_coefficient("present").eq(True)

    @property
    def inclusion(self) -> pd.DataFrame:
        return side_by_side({name: fit.inclusion for name, fit in self.fits.items()}, "term")

    @property
    def weights(self) -> pd.DataFrame:
        frame = side_by_side({name: fit.weights for name, fit in self.fits.items()}, "model")
        return frame.fillna({name: 0.0 for name in frame if frame[name].sum() > 1 - 1e-12})

    @property
    def folded(self) -> set[str]:
        """Terms too wide to show, unless some fit averages over them or `order` names them."""
        wide, shown = set(), {self.terms.get(name, name) for name in self.first}
        for fit in self.fits.values():
            counts = fit.rows["term"].value_counts()
            wide.update(counts.index[counts > FOLDED])
            shown.update(fit.rows["term"][~fit.rows["kept"]])
        return wide - shown - {""}

    def _ordered(self, inclusion: pd.DataFrame) -> list[str]:
        """The rows of `inclusion` in the user's order. The first average decides, then the next."""
        names = list(inclusion.index)
        if self.by_inclusion and inclusion.shape[1]:
            names = list(inclusion.round(12).sort_values(list(inclusion), ascending=False).index)
            names.sort(key=lambda name: self.terms.get(name) != "")
        ahead = [n for wanted in self.first for n in names if wanted in (n, self.terms.get(n))]
        return list(dict.fromkeys([*ahead, *names]))

    def coefficient_rows(self, frame: pd.DataFrame, intercept: bool = True) -> pd.DataFrame:
        """Figures by coefficient, in order and labelled, without the folded terms."""
        hidden, names = self.folded, self._ordered(self.by_coefficient("inclusion"))
        names = [
            name for name in names if self.terms[name] not in hidden and name not in self.omitted
        ]
        names = names if intercept else [name for name in names if self.terms[name]] or names
        labels = [naming.label_of(name, self.terms[name], self.labels) for name in names]
        return frame.loc[names].set_axis(labels)

    def term_rows(self) -> pd.DataFrame:
        """The inclusion of each term, in order and labelled."""
        shown = {term for name, term in self.terms.items() if name not in self.omitted}
        inclusion = self.inclusion.drop(list({*self.terms.values()} - shown), errors="ignore")
        return inclusion.loc[self._ordered(inclusion)].rename(self.labels).rename_axis(None)

    def facts(self) -> tuple[list[tuple[str, Any]], pd.DataFrame]:
        """The facts on which all the fits agree, and a row for each of the others."""
        columns = {name: list(map(fit.facts.get, _FACTS)) for name, fit in self.fits.items()}
        facts = pd.DataFrame(columns, _FACTS, dtype=object)
        facts.iloc[0] = [self.labels.get(response, response) for response in facts.iloc[0]]
        facts.loc["Estimates"] = [fit.scale.ratio or None for fit in self.fits.values()]
        facts = _blanked(facts, facts.notna()).dropna(how="all")
        shared = [
            name
            for name, row in facts.iterrows()
            if name in (*_FACTS[:4], "Estimates") and row.nunique(dropna=False) == 1
        ]
        return [(name, facts.loc[name].iloc[0]) for name in shared], facts.drop(shared)

    @property
    def controls(self) -> list[str]:
        """The omitted coefficients, but for intercepts and the terms that have a line anyway."""
        apart = self.folded | {""}
        return [n for n, term in self.terms.items() if n in self.omitted and term not in apart]

    def _footer(self, facts: pd.DataFrame) -> pd.DataFrame:
        """Whether each fit has controls and each folded term; the facts; and any criteria."""
        lines = dict.fromkeys(self.controls, "Controls")
        folded = self.folded
        lines |= {n: self.labels.get(t, t) for n, t in self.terms.items() if t in folded}
        present = self.present.loc[list(lines)].groupby(lines, sort=False).any()
        parts = [present.map(lambda there: "yes" if there else "no").astype(object), facts]
        if self.criteria:
            values = {name: pd.Series(f.criteria(), dtype=float) for name, f in self.fits.items()}
            criteria = side_by_side(values).dropna(how="all")
            parts.append(_blanked(criteria, criteria.notna()))
        return pd.concat(parts)

    def _stars(self) -> pd.DataFrame:
        """By row and fit, the number of stars. An average has no p-values, and so gets none."""
        pvalues = self.by_coefficient("pvalue").reindex(columns=list(self.fits))
        counts = (pvalues.to_numpy(float)[..., None] < self.levels).sum(axis=-1)
        return self.coefficient_rows(pd.DataFrame(counts, pvalues.index, pvalues.columns))

    def _cells(self, column: str) -> pd.DataFrame:
        """Blank where the fit lacks the coefficient. An inclusion of 0 is a figure, though."""
        frame = self.by_coefficient(column)
        shown = frame.notna() if column == "inclusion" else self.present[frame.columns]
        return self.coefficient_rows(_blanked(frame, shown))

    def _scales(self, columns: Mapping[str, list[Any]]) -> dict[Any, Any]:
        """Fits of one response share the number format of their `columns`."""
        has_ratios = any(fit.scale.ratio for fit in self.fits.values())
        sizes = self.coefficient_rows(self.by_coefficient("size"), intercept=not has_ratios)
        groups: dict[Any, list[str]] = {}
        for name, fit in self.fits.items():
            groups.setdefault(fit.facts["Dep. Variable"], []).append(name)
        return {
            tuple(key for name in names for key in columns[name]): sizes[names].to_numpy().ravel()
            for names in groups.values()
        }

    def stacked(self, facts: pd.DataFrame) -> Table:
        """A column for each fit, with the errors in parentheses."""
        return Table(
            self._cells("coef"),
            errors=self._cells("std_err"),
            footer=self._footer(facts),
            scales=self._scales({name: [name] for name in self.fits}),
            error_headings={name: fit.error_heading for name, fit in self.fits.items()},
            stars=self._stars(),
        )

    def grouped(self, columns: Sequence[str], facts: pd.DataFrame) -> Table:
        """A group of `columns` for each fit, of those that it has."""
        parts = {column: self._cells(column) for column in columns}
        counts, stars = self._stars(), {}
        cells, estimates = {}, {name: list[Any]() for name in self.fits}
        for name, fit in self.fits.items():
            headings = {"coef": fit.scale.heading, "std_err": fit.error_heading}
            for column in (column for column in columns if name in parts[column]):
                key = (
                    name
                    if len(columns) == 1
                    else (name, headings.get(column, COLUMNS[column].heading))
                )
                cells[key] = parts[column][name].to_numpy()
                stars[key] = counts[name].to_numpy() * (column == "coef")
                if column in ("coef", "std_err"):
                    estimates[name].append(key)
        frame = pd.DataFrame(cells, parts[columns[0]].index, dtype=object)
        owners = frame.columns.get_level_values(0)
        footer = self._footer(facts)[owners].set_axis(frame.columns, axis=1)
        footer.loc[:, owners.duplicated()] = None
        shares = [key for key in cells if not any(key in keys for keys in estimates.values())]
        return Table(
            frame,
            footer=footer,
            shares=shares,
            scales=self._scales(estimates),
            stars=pd.DataFrame(stars, frame.index),
        )

    def inclusion_table(self, facts: pd.DataFrame | None = None) -> Table:
        shares = self.term_rows()
        footer = None if facts is None else self._footer(facts)[shares.columns]
        return Table(_blanked(shares, shares.notna()), "Inclusion", None, footer, list(shares))

    def weight_table(self, top: int) -> Table:
        """The models that are heaviest in any fit."""
        weights = self.weights.rename_axis(None)
        best = np.argsort(-weights.max(axis=1).to_numpy(), kind="stable")[:top]
        weights = weights.iloc[np.sort(best)]
        return Table(_blanked(weights, weights.notna()), "Weights", shares=list(weights))

    @property
    def with_spread(self) -> list[str]:
        """The fits whose `std_err` is no standard error."""
        return [name for name, fit in self.fits.items() if fit.error_heading != "std err"]

    @property
    def error_name(self) -> str:
        """What `std_err` is in these fits, as a noun."""
        if len(self.with_spread) == len(self.fits):
            return "spread"
        if self.with_spread:
            return f"standard error (for {listing(self.with_spread)}, spread)"
        return "standard error"

    def notes(self, columns: Sequence[str]) -> list[str]:
        """How to read these columns."""
        rules = [fit.facts.get("Weights", "") for fit in self.fits.values()]
        sentences = []
        if "coef" in columns and any(fit.weights is not None for fit in self.fits.values()):
            sentences.append(
                "An average takes a coefficient as 0 in a model without it, and its error covers "
                "the variance within and between models."
            )
        if "std_err" in columns and self.with_spread:
            sentences.append(SPREAD)
        if "std_err" in columns and any(rules):
            sentences.append("An average over its error is no t statistic.")
        if "std_err" in columns and any(rule.startswith("best") for rule in rules):
            sentences.append("A selected model's errors ignore the choice.")
        if self.levels and "coef" in columns:
            key = ", ".join(f"{'*' * n} p < {level:g}" for n, level in enumerate(self.levels, 1))
            sentences.append(f"Stars are for single models only: {key}.")
        if controls := self.controls:
            terms = dict.fromkeys(self.labels.get(self.terms[n], self.terms[n]) for n in controls)
            sentences.append(f"Controls: {listing(terms, 20)}.")
        if self.criteria and any(fit.weights is not None for fit in self.fits.values()):
            sentences.append("An average's likelihood and criteria are its heaviest model's.")
        if "inclusion" in columns:
            sentences.append("Inclusion is the weight of the models that hold the term.")
        if sampled := [name for name, fit in self.fits.items() if fit.sampled]:
            whose = "" if len(sampled) == len(self.fits) else f" of {listing(sampled)}"
            sentences.append(f"The models{whose} were sampled, so the figures are approximate.")
        if local := [name for name, fit in self.fits.items() if fit.local]:
            sentences.append(
                f"The weights of {listing(local)} come from a local search, and are not proven "
                "optimal."
            )
        return sentences + list(dict.fromkeys(n for f in self.fits.values() for n in f.scale.notes))
