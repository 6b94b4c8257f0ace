"""Where each row stands in its unit's series, for the rows of the fit and for new ones."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import Variables
from modelavg.design.periods import Calendar
from modelavg.design.values import agree, read, read_labels


@dataclass(frozen=True)
class Places:
    """The unit and the period of each of some rows. The period is NaN if either is missing."""

    units: Array
    periods: Array

    @cached_property
    def _table(self) -> tuple[pd.Index, Array]:
        """The distinct places, and the first row at each. Last comes -1, for any other place."""
        known = np.flatnonzero(~np.isnan(self.periods))
        # A complex number is a pair that pandas can look up quickly.
        here = pd.Index((self.units + 1j * self.periods)[known])
        first = ~here.duplicated()
        return here[first], np.append(known[first], -1)

    def find(self, rows: Places, back: int) -> Array:
        """The position here of the row `back` periods before each of `rows`, or else -1."""
        places, positions = self._table
        return positions[places.get_indexer(rows.units + 1j * (rows.periods - back))]


@dataclass(frozen=True)
class Timeline:
    """The places of the rows that the model was given, whether or not they are in the sample."""

    unit: Hashable | None
    levels: tuple[Hashable, ...]
    #: None if the order of the rows stands for time.
    calendar: Calendar | None
    places: Places

    @classmethod
    def of(cls, data: Variables, unit: Hashable | None, time: str | None) -> Timeline:
        """Place the rows by the columns `unit` and `time`, if they are given."""
        units, levels = _units(data, unit, ())
        calendar = None if time is None else Calendar.of(data[time], time)
        periods = _count_within(units) if calendar is None else calendar.periods(data[time])
        places = Places(units, np.where(units < 0, np.nan, periods))
        twice = ~np.isnan(places.periods) & (places.find(places, 0) != np.arange(len(data)))
        if twice.any():
            whose, remedy = " for one unit", "Remove or combine such rows."
            if unit is None:
                whose, remedy = "", "For a panel, name its units: lag(x, unit=firm, time=year)."
            raise ValueError(
                f"time={time} has the value {str(data[time].iloc[twice.argmax()])} twice{whose}, "
                f"the second time in {data.first_row(twice)}. {remedy}"
            )
        return cls(unit, levels, calendar, places)

    @property
    def variables(self) -> set[Hashable]:
        """The columns that place a row."""
        return {self.unit, self.calendar and self.calendar.name} - {None}

    def of_sample(self, used: Array) -> Places:
        """The same places, but that without a calendar only the rows in `used` are counted."""
        if self.calendar is not None:
            return self.places
        return Places(self.places.units, _count_within(np.where(used, self.places.units, -1)))

    def place(self, new: Variables, same: Array) -> Places:
        """The places of new rows. `same` is from `GivenRows.find`; the others follow the last."""
        units, levels = _units(new, self.unit, self.levels)
        if self.calendar is not None:
            periods = self.calendar.periods(new[self.calendar.name])
        else:
            if ((self.places.units[same] != units) & (same >= 0)).any():  # labels used again
                same = np.full(len(new), -1)
            counts = np.bincount(self.places.units + 1, minlength=len(levels) + 2)[units + 1]
            later = counts + _count_within(np.where(same < 0, units, -1))
            periods = np.where(same < 0, later, self.places.periods[same])
        return Places(units, np.where(units < 0, np.nan, periods))


def _units(
    data: Variables, unit: Hashable | None, known: tuple[Hashable, ...]
) -> tuple[Array, tuple[Hashable, ...]]:
    """Codes for the units and their labels, which begin with those in `known`."""
    if unit is None:
        return np.zeros(len(data), dtype=np.intp), ()
    values = read_labels(data[unit], str(unit))
    levels = (*known, *values.outside(known))
    return values.relabel(levels).data, levels


def _count_within(units: Array) -> Array:
    return np.asarray(pd.Series(units).groupby(units).cumcount(), dtype=float)


@dataclass(frozen=True)
class GivenRows:
    """The rows that the model was given, for lags that go by their order."""

    frame: pd.DataFrame
    #: The columns that those lags read.
    lagged: frozenset[Hashable]

    def find(self, new: Variables) -> Array:
        """For each new row, the position of the given row that it is; else -1.

        A row is known by its index label. A fresh frame's labels 0, 1, 2, ... say nothing, so
        they count only if it has the lagged columns, and the same values.
        """
        index, none = self.frame.index, np.full(len(new), -1)
        if new.index.equals(index):
            return np.arange(len(new))
        is_fresh = new.index.equals(pd.RangeIndex(len(new)))
        if not index.is_unique:
            if is_fresh or not new.index.isin(index).any():
                return none
            raise ValueError(
                "The index of the data repeats, so lag() cannot tell where these rows belong. "
                "Give it time=, or give the data a unique index."
            )
        same = index.get_indexer(new.index)
        return same if not is_fresh or self._has_same_values(new, same) else none

    def _has_same_values(self, new: Variables, same: Array) -> bool:
        if not all(name in new for name in self.lagged):
            return False
        old, known = Variables(self.frame), same >= 0
        for name in (name for name in self.frame if name in new):
            before, now = (read(data[name], str(name)).decoded() for data in (old, new))
            if not agree(before[same[known]], now[known]).all():
                return False
        return True
