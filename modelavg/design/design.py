"""The checked design that every fit starts from."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.coding import Term
from modelavg.design.encoder import Encoder, Rows
from modelavg.design.lags import crosses_groups
from modelavg.design.precision import Precision
from modelavg.design.source import SourceColumns
from modelavg.design.timeline import Places, check_serial_order, index_keys, index_places


@dataclass(frozen=True)
class Listing:
    """The models of `from_formulas`: a label, a mask of terms and a mask of columns each."""

    labels: tuple[str, ...]
    terms: Array
    columns: Array


@dataclass(frozen=True)
class Design:
    """The response and the full design on one sample, all finite."""

    response: str
    endog: Array
    sample: Rows
    #: Column names, in patsy's order.
    columns: tuple[str, ...]
    #: Terms in the order typed. The intercept is not among them.
    terms: tuple[Term, ...]
    #: Position of the constant column, whose value need not be 1.
    intercept: int | None
    encoder: Encoder
    #: Mask over the rows that the user gave: those in the sample.
    used: Array
    #: The raw columns in use, on all the rows given, and the sample's positions among those rows.
    source: SourceColumns
    positions: Array
    #: Whatever changed the sample or the columns, in sentences for the summary.
    notes: tuple[str, ...] = ()
    listing: Listing | None = None
    #: The formula as typed; a tuple or dict of them if they were listed; None for arrays.
    formula: str | tuple[str, ...] | dict[Any, str] | None = None
    #: By role in `ExtraInputs`: the labels that the sample has, in order. `take` keeps them all.
    levels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    #: By role: the labels that occur only in rows that were dropped.
    dropped_levels: Mapping[str, frozenset[Any]] = field(default_factory=dict)
    #: The roles of the labels whose fixed effects every model has, with a name for each.
    absorbed: Mapping[str, str] = field(default_factory=dict)
    #: By role: each side formula as a design on the same rows, with the same response and weights.
    equations: Mapping[str, Design] = field(default_factory=dict)
    #: For a categorical response, the levels in which `endog` gives positions, and whether their
    #: order is the user's or that of numbers, and not merely alphabetical.
    response_levels: tuple[Any, ...] | None = None
    response_ordered: bool = False
    #: The unit and period of each of the rows given, if there are lags.
    places: Places | None = None
    #: What the sample weights are: "precision", "sampling" or "frequency"; None if not said.
    weight_type: str | None = None
    #: Under frequency weights, how often each of the user's rows was repeated. The copies then
    #: count as the rows given, and have no weights.
    frequency: Array | None = None
    #: A lag that takes all the rows for one series, though nothing says that they are.
    ungrouped_lag: str | None = None
    #: Whether a term reads the rows in their order, as `x.shift(1)` does.
    reads_in_order: bool = False
    #: By column, the error that it has from data in single precision. Empty if none has any.
    rounding: tuple[Precision, ...] = ()

    @property
    def data(self) -> pd.DataFrame:
        """The raw columns in use, on the sample's rows."""
        return self.source.frame().take(self.positions)

    def rounding_errors(self) -> Array:
        """For each column, the weighted norm of its error from data in single precision."""
        errors = np.zeros(len(self.columns))
        for j, rounding in enumerate(self.rounding):
            errors[j] = rounding.error * self.sample.norm(self.sample.exog[:, j])
        return errors

    @property
    def is_timed(self) -> bool:
        """Whether lags or a dated index show that the rows are observed over time."""
        time = index_keys(self.source.index)[1]
        return self.places is not None or self.reads_in_order or bool(time and time.is_dated)

    def periods(self) -> Array:
        """Each row's period: by the lags, or else by the index, or else by the rows' order."""
        places = self.places or index_places(self.source.index)
        if places is None:
            return self.positions
        return np.nan_to_num(places.periods[self.positions], nan=-1).astype(int)

    def check_ungrouped(self, argument: str) -> None:
        """Refuse clusters if a lag runs across them unasked."""
        if self.ungrouped_lag is not None:
            raise crosses_groups(self.ungrouped_lag, f"the argument {argument!r}")

    def check_hac_order(self) -> None:
        """Refuse HAC errors if lags or the index show that the rows are not in order of time."""
        if self.is_timed or index_keys(self.source.index)[1] is not None:
            check_serial_order(self.neighbours(1)[:, 0], "cov_type='HAC'")

    def neighbours(self, reach: int) -> Array:
        """For each row, its unit's others within `reach` periods, or −1 where there is none.

        Without lags or an index of distinct times, a period is a row of the first sample.
        """
        index = self.source.index
        given = self.places or (index_places(index) if index.is_unique else None)
        given = given or Places(np.zeros(len(self.used)), np.cumsum(self.used))
        places = Places(given.entities[self.positions], given.periods[self.positions])
        steps = [step for step in range(-reach, reach + 1) if step]
        return np.column_stack([places.find(places, step) for step in steps])

    def encode(self, data: Any, unused: Collection[str] = ()) -> Rows:
        """New rows, which need not have what only the terms named in `unused` read."""
        others = {term.name for term in self.terms}.difference(unused)
        skipped = self.encoder.factors(unused) - self.encoder.factors(others)
        return self.as_outcomes(self.encoder.encode(data, skipped))

    def as_outcomes(self, rows: Rows) -> Rows:
        """Rows to predict at. A sampling weight says nothing of how an outcome varies."""
        if self.weight_type != "sampling":
            return rows
        others = tuple(text for text in rows.assumptions if "no sample_weight" not in text)
        return replace(rows, weight=None, assumptions=others)

    def with_sampling_weights(self) -> Design:
        """The same design, its weights taken as sampling weights and scaled to a mean of 1."""
        assert self.sample.weight is not None
        return replace(
            self,
            sample=replace(self.sample, weight=self.sample.weight / self.sample.weight.mean()),
            equations={role: side.with_sampling_weights() for role, side in self.equations.items()},
            weight_type="sampling",
        )

    def take(self, positions: Array) -> Design:
        """The same columns on some of the sample's rows, for folds and resampling."""
        return replace(
            self,
            endog=self.endog[positions],
            sample=self.sample.take(positions),
            positions=self.positions[positions],
            equations={role: design.take(positions) for role, design in self.equations.items()},
        )
