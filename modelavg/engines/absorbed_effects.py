"""The fixed effects of a design: the within data, and the same for rows outside the sample."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.design import SINGLE, Design, Rows, is_single
from modelavg.engines.absorption import Absorption
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.numerics.fixed_effects import MAX_CROSSED_LEVELS, FixedEffects
from modelavg.numerics.groups import by_level, distinct_copies, lookup, renumbered
from modelavg.numerics.qr import ROUNDING

#: The role in `Rows.extra` that marks rows as within data. It holds the sum of y's effects.
_WITHIN = "absorbed effects"
#: The most dummies of absorbed effects that are ever formed, and their cells: 270 MB.
_MAX_DUMMIES, _MAX_CELLS = 1_000, 2**25


def absorb(design: Design) -> Absorption:
    """The effects of the design's `absorb` argument."""
    return AbsorbedEffects(design) if design.absorbed else Absorption()


def clear_rounding(columns: Array, total_weight: float) -> None:
    """In centred columns of weighted norm 1, put 0 where only rounding is left. That much would
    send a row to a separated fit's limit."""
    columns[abs(columns) < 1e-9 / np.sqrt(total_weight)] = 0.0


class AbsorbedEffects(Absorption):
    """The effects of one or more factors."""

    def __init__(self, design: Design) -> None:
        self._design, self._roles, sample = design, list(design.absorbed), design.sample
        labels = [sample.extra[role] for role in self._roles]
        self._effects = FixedEffects(np.column_stack([*map(renumbered, labels)]), sample.weight)
        codes = self._effects.codes
        self._counted = self._effects
        # Each copy of a resampled level stands for another level, with an effect of its own.
        if np.bincount(design.positions).max() > 1:
            copies = [distinct_copies(factor, design.positions) for factor in codes.T]
            self._counted = FixedEffects(np.column_stack(copies), sample.weight)
        largest = codes[:, self._effects.needed[0]]
        self.df, self.clusters = self._counted.df, largest if largest.any() else None
        of_endog = SINGLE * sample.norm(design.endog) if is_single(design.endog) else 0.0
        #: What single precision may leave of each regressor that the effects explain, and of y.
        self._errors = np.append(design.rounding_errors(), of_endog)
        self._within, self._sizes, self._explained = self._demean()
        counts = zip(design.absorbed.values(), self._effects.levels)
        self.facts = (("Absorbed", ", ".join(f"{name} ({count:,})" for name, count in counts)),)
        self.notes = self._report()

    def _columns(self, design: Design) -> list[Array]:
        """The regressors, and last y less its offset."""
        offset = design.sample.offset
        return [*design.sample.exog.T, design.endog if offset is None else design.endog - offset]

    def _demean(self) -> tuple[Design, Array, Array]:
        design, effects = self._design, self._effects
        columns, norm = self._columns(design), design.sample.norm
        within, sizes = effects.residuals(columns), np.empty(len(columns))
        for j, column in enumerate(columns):
            sizes[j] = norm(column) + effects.precision / ROUNDING * norm(column - column.mean())
        explained = np.array([*map(norm, within.T)]) <= 16 * ROUNDING * sizes + self._errors
        within[:, explained] = 0.0
        extra = {**design.sample.extra, _WITHIN: columns[-1] - within[:, -1]}
        sample = replace(design.sample, exog=within[:, :-1], offset=None, extra=extra)
        demeaned = replace(design, endog=within[:, -1], sample=sample, intercept=None, absorbed={})
        return demeaned, sizes, explained

    def _report(self) -> tuple[str, ...]:
        design, factors = self._design, listing(self._design.absorbed.values())
        if self._explained[-1]:
            raise ValueError(
                f"The effects of {factors} explain {design.response!r} completely, so there is "
                "nothing left to explain. Absorb fewer factors, or coarser ones."
            )
        if self._explained[:-1].all():
            raise ValueError(
                f"The effects of {factors} explain every regressor, so there is no coefficient to "
                "estimate. Use regressors that vary within their levels, or absorb fewer factors."
            )
        dropped = [j for j in np.flatnonzero(self._explained) if j != design.intercept]
        if not dropped:
            return self._df_notes()
        names = listing(design.columns[column] for column in dropped)
        message = f"Dropped {names}: explained by the absorbed effects of {factors}."
        return *self._df_notes(), warn(message, DataWarning)

    def _df_notes(self) -> tuple[str, ...]:
        bound = " at most" if len(self._effects.needed) > 2 else ""
        rows = len(self._design.endog)
        return (
            f"The absorbed effects include the intercept and take{bound} {self.df:,} degrees of "
            f"freedom, so the likelihood and the criteria count {rows - self.df:,} rows. R-squared "
            "is within: the share explained of what the effects leave.",
        )

    def within(self, design: Design) -> Design:
        return self._within

    def source(self, within: Design) -> Design:
        if within.endog is self._within.endog:
            return self._design
        return replace(self._design, endog=self._design.endog + within.endog - self._within.endog)

    def sizes(self, design: Design) -> Array:
        return self._sizes

    def residuals(self, matrix: Array) -> Array:
        return self._effects.residuals(matrix.T)

    def df_given(self, clusters: Array | None) -> int:
        return self.df if clusters is None else self._counted.df_given(list(clusters))

    def crossing(self, clusters: Array) -> tuple[Array, tuple[str, ...]]:
        factors, none = self._counted.not_nested([clusters]), super().crossing(clusters)
        levels = int(self._counted.levels[factors].sum())
        if levels * len(clusters) <= _MAX_CELLS and levels <= _MAX_DUMMIES:
            return (self._counted.basis_of(factors), ()) if factors else none
        note = (
            "The leave-one-cluster-out covariance is approximate: absorbed effects that cut across "
            "the clusters have too many levels to be estimated again without each cluster."
        )
        return none[0], (note,)

    def leverage(self, rows: slice) -> Array:
        return self._leverage[rows]

    def hat(self, first: Array, second: Array) -> Array:
        self._check_crossed()
        codes, weight = self._effects.codes, self._design.sample.weight
        covariance = self._effects.variance(codes[first], codes[second])
        return (
            covariance if weight is None else covariance * np.sqrt(weight[first] * weight[second])
        )

    @cached_property
    def _leverage(self) -> Array:
        weight = self._design.sample.weight
        return self.variance(self._design.sample) * (1.0 if weight is None else weight)

    def _check_crossed(self) -> None:
        if self._effects.crossed_levels > MAX_CROSSED_LEVELS:
            raise ValueError(
                "The jackknife, HC2, HC3 and the errors of predictions need the leverage of the "
                f"absorbed effects. Beyond the largest factor they have "
                f"{self._effects.crossed_levels:,} levels, and the limit is "
                f"{MAX_CROSSED_LEVELS:,}. Use 'cv', clustered errors and predict()."
            )

    def variance(self, rows: Rows | None) -> Array:
        assert rows is not None
        self._check_crossed()
        codes = self._codes(rows)
        known, variance = (codes >= 0).all(axis=1), np.zeros(len(codes))
        variance[known] = self._effects.variance(codes[known])
        return variance

    # Rows outside the sample

    def _codes(self, rows: Rows) -> Array:
        """Each row's level of each factor among those of the sample, or else -1."""
        return np.column_stack([lookup(*self._levels[r], rows.extra[r]) for r in self._roles])

    @cached_property
    def _levels(self) -> dict[str, tuple[Array, Array]]:
        """By role: the design's code of each level, and its code here."""
        labels, pairs = self._design.sample.extra, zip(self._roles, self._effects.codes.T)
        return {r: (by_level(codes, labels[r]), np.arange(codes.max() + 1)) for r, codes in pairs}

    @cached_property
    def _estimates(self) -> Array:
        """By level: the effects of each regressor and of y, and last the null vector."""
        effects = self._effects
        return np.hstack([effects.effects(self._columns(self._design)), effects.null_vector])

    def within_rows(self, rows: Rows) -> Rows:
        if _WITHIN in rows.extra:
            return rows
        if rows is self._design.sample and self._within.sample.exog.size:
            within = self._within.sample
            return self._as_within(rows, within.exog, within.extra[_WITHIN])
        self._check_levels(rows)
        codes = self._codes(rows)
        *of_exog, of_endog, null = self._effects.at(codes, self._estimates).T
        known = (codes >= 0).all(axis=1)
        if count := int((known & (abs(null) > 1e-6)).sum()):
            message = (
                f"In {count:,} of the new rows, no chain of the sample's rows links the levels of "
                "the absorbed factors. The sum of their effects is unknown, so they get NaN."
            )
            warn(message, DataWarning)
        exog = self._cleaned(rows.exog - np.transpose(of_exog), known & (abs(null) <= 1e-6))
        return self._as_within(rows, exog, of_endog)

    def held_out(self, design: Design) -> Design:
        """A factor whose levels are all new, as units are in folds of whole units, has its effects
        from the held-out rows themselves. What remains to be predicted is the variation within."""
        rows, codes, columns = design.sample, self._codes(design.sample), self._columns(design)
        new = (codes < 0).all(axis=0)
        known = np.asarray((codes[:, ~new] >= 0).all(axis=1))
        within = np.column_stack([*columns, np.zeros(len(codes))])
        if not new.all():
            within -= self._effects.at(codes, self._estimates)
        weight = np.ones(len(codes)) if rows.weight is None else rows.weight.copy()
        if new.any() and known.any():
            labels = [rows.extra[role][known] for role in np.array(self._roles)[new]]
            among_rows = FixedEffects(np.column_stack([*map(renumbered, labels)]), weight[known])
            within[known] = among_rows.residuals(within[known].T)
            # A row's own effect takes a share of its error: all of it, if the row is alone.
            slack = 1 - weight[known] * among_rows.variance(among_rows.codes)
            weight[known] /= np.maximum(slack, 1e-10)
            known[known] = slack > 1e-10
        exog = self._cleaned(within[:, :-2], known & (abs(within[:, -1]) <= 1e-6))
        sample = self._as_within(replace(rows, weight=weight), exog, columns[-1] - within[:, -2])
        return replace(design, sample=sample)

    def _as_within(self, rows: Rows, exog: Array, effects: Array) -> Rows:
        offset = effects if rows.offset is None else effects + rows.offset
        return replace(rows, exog=exog, offset=offset, extra={**rows.extra, _WITHIN: effects})

    def _cleaned(self, exog: Array, known: Array) -> Array:
        """Zero for the rounding left in explained columns, and NaN where effects are unknown."""
        weight = self._design.sample.weight
        total = len(self._design.endog) if weight is None else weight.sum()
        largest = (1e4 * ROUNDING * self._sizes + 10 * self._errors)[:-1] / np.sqrt(total)
        exog[self._explained[:-1] & (abs(exog) <= largest)] = 0.0
        exog[~known] = np.nan
        return exog

    def _check_levels(self, rows: Rows) -> None:
        for role, name in self._design.absorbed.items():
            if role not in rows.extra:
                raise ValueError(
                    f"A prediction adds the absorbed effect of {name!r}, so the new rows need that "
                    "column, and absorb must name it and not give an array."
                )
            unseen, given = rows.unseen.get(role, []), self._design.dropped_levels.get(role, ())
            if strangers := [label for label in unseen if label not in given]:
                raise ValueError(
                    f"The absorbed factor {name!r} has levels in the new rows that were not in the "
                    f"sample: {listing(strangers)}. Their effects are unknown. Remove those rows, "
                    "or use family=Mixed(...), which predicts for new groups."
                )
            if unseen:
                message = (
                    f"The levels {listing(unseen)} of {name!r} occur only in dropped rows, such "
                    "as singletons. They have no effects, so their rows get NaN."
                )
                warn(message, DataWarning)


class AbsorbedInPredictor(AbsorbedEffects):
    """Effects in a likelihood's linear predictor. The columns are taken within the levels as for
    least squares, which settles their rank, but the effects of y are the fitter's to find."""

    def _df_notes(self) -> tuple[str, ...]:
        return ()

    def _as_within(self, rows: Rows, exog: Array, effects: Array) -> Rows:
        return replace(super()._as_within(rows, exog, effects), offset=rows.offset)

    def held_out(self, design: Design) -> Design:
        sample = super().held_out(design).sample
        return replace(design, sample=replace(sample, weight=design.sample.weight))

    def release_columns(self) -> Design:
        """Free the columns within the levels, which are then found as new rows' are."""
        none = replace(self._design.sample, exog=np.empty((len(self._design.endog), 0)))
        self._within = replace(self._within, endog=self._design.endog, sample=none)
        return self._within

    def taken_from(self, rows: Rows) -> Array:
        """What `within_rows` takes from the columns of rows outside the sample."""
        return self._effects.at(self._codes(rows), self._estimates[:, :-2])

    def needed_codes(self, rows: Rows) -> Array:
        """Each row's level, or -1, of the factors that add something. The largest comes first."""
        return self._codes(rows)[:, self._effects.needed]

    def needed_labels(self, rows: Rows) -> Array:
        """The same as the design coded them, which tells levels outside the sample apart."""
        return np.column_stack([rows.extra[self._roles[f]] for f in self._effects.needed])
