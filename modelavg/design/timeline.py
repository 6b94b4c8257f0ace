"""Where each row stands in its unit's series, for the rows of the fit and for new ones.

What formulas call a unit, such as a firm, is an `entity` here.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import Variables, plain
from modelavg.design.labels import check_label_types
from modelavg.design.periods import Calendar
from modelavg.design.values import agree, read, read_groups
from modelavg.exceptions import listing

_ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-\d\d([T ].+)?)?")


@dataclass(frozen=True)
class Places:
    """The unit and the period of each of some rows. The period is NaN if either is missing."""

    entities: Array
    periods: Array

    @cached_property
    def _table(self) -> tuple[pd.Index, Array]:
        """The distinct places, and the first row at each. Last comes -1, for any other place."""
        known = np.flatnonzero(~np.isnan(self.periods))
        # A complex number is a pair that pandas can look up quickly.
        here = pd.Index((self.entities + 1j * self.periods)[known])
        first = ~here.duplicated()
        return here[first], np.append(known[first], -1)

    def find(self, rows: Places, back: int) -> Array:
        """The position here of the row `back` periods before each of `rows`, or else -1."""
        places, positions = self._table
        return positions[places.get_indexer(rows.entities + 1j * (rows.periods - back))]


@dataclass(frozen=True)
class IndexLevel:
    """A level of the data's index, which says what a lag was not told."""

    position: int
    #: The names of all the levels.
    names: tuple[Hashable, ...]
    is_dated: bool

    def __str__(self) -> str:
        unnamed = f"index level {self.position}" if len(self.names) > 1 else "index"
        return unnamed if self.names[self.position] is None else str(self.names[self.position])

    def find(self, data: Variables) -> pd.Series | None:
        """Its values in some rows, which may have it as a column; None if they lack it."""
        name, index = self.names[self.position], data.index
        if name is not None and name in data and name not in index.names:
            return data[name]
        if name is not None and name in index.names:
            return plain(index.get_level_values(name).to_series())
        if index.nlevels != len(self.names):
            return None
        level = index.get_level_values(self.position)
        return plain(level.to_series()) if index.nlevels > 1 or _is_dated(level) else None


#: What gives each row's unit or time: a column's name, a level of the index, or None.
Key = Hashable | IndexLevel | None


def index_keys(index: pd.Index) -> tuple[IndexLevel | None, IndexLevel | None]:
    """The unit and the time that an index gives. A panel's has the unit first, unless dates are."""
    if index.nlevels > 2:
        return None, None
    values = index.levels if isinstance(index, pd.MultiIndex) else [index]
    levels = [IndexLevel(k, tuple(index.names), _is_dated(v)) for k, v in enumerate(values)]
    first, last = levels[0], levels[-1]
    if len(levels) == 1:
        return None, first if first.is_dated else None
    if first.is_dated and not last.is_dated:
        return last, first
    return (first, last) if last.is_dated or values[1].dtype.kind in "iuf" else (None, None)


def _is_dated(labels: pd.Index) -> bool:
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        return True
    if labels.dtype.kind != "O" or not len(labels):
        return False
    return all(
        isinstance(label, date | pd.Period) or _ISO_DATE.fullmatch(str(label))
        for label in labels[[0, -1]]
    )


def index_places(index: pd.Index) -> Places | None:
    """The places that an index gives, with its distinct times numbered; None if it has none."""
    entity, time = index_keys(index)
    if time is None:
        return None
    periods = pd.factorize(index.get_level_values(time.position), sort=True)[0]
    entities = np.zeros(len(index)) if entity is None else index.codes[entity.position]
    return Places(np.asarray(entities), periods.astype(float))


def check_serial_order(before: Array, subject: str) -> None:
    """HAC errors go by the order of the rows. `before` is the position of the row that comes one
    period before each, or else -1."""
    if (abs(before - np.arange(len(before)))[before >= 0] != 1).any():
        raise ValueError(
            f"{subject} takes the rows to be in order of time, and these are not. Sort them by "
            "time, within each unit if it is a panel; or cluster by unit."
        )


def restarting_column(frame: pd.DataFrame, codes: Array) -> Hashable | None:
    """If each level's rows lie together: a column that runs through the same times in each."""
    within = codes[1:] == codes[:-1]
    if not 1 < (~within).sum() + 1 == len(np.unique(codes)) or not within.any():
        return None
    for name, column in frame.items():
        if column.dtype.kind in "iufM" or _is_dated(pd.Index(column)):
            steps = np.diff(_ranks(column))[within]
            if column.duplicated().any() and ((steps > 0).all() or (steps < 0).all()):
                return name
    return None


def _column(data: Variables, key: Key) -> pd.Series:
    if not isinstance(key, IndexLevel):
        return data[key]
    if (column := key.find(data)) is None:
        raise ValueError(
            f"Lags follow the data's index, so the new rows need {str(key)!r}. Give them an "
            "index like it, or a column of that name."
        )
    return column


@dataclass(frozen=True)
class Timeline:
    """The places of the rows that the model was given, whether or not they are in the sample."""

    entity: Key
    time: Key
    levels: tuple[Hashable, ...]
    #: None if the order of the rows stands for time.
    calendar: Calendar | None
    places: Places
    #: The index's times, if they are too uneven for a calendar.
    uneven: str | None = None

    @classmethod
    def of(cls, data: Variables, entity: Key, time: Key) -> Timeline:
        """Place the rows by their unit and time, where those are given."""
        entities, levels = _entities(data, entity, ())
        if time is None:
            return cls(entity, None, levels, None, _placed(entities, _count_within(entities)))
        times = _column(data, time)
        if isinstance(time, IndexLevel) and not _is_regular(times, entities):
            by_rows = cls.of(data, entity, None)
            _check_distinct(_placed(entities, _ranks(times)), times, str(time), data, entity)
            if not by_rows.follows(_ranks(times)):
                raise ValueError(
                    f"The times in {str(time)!r} are uneven, so a lag is the row before, but the "
                    "rows are not oldest first. Use data.sort_index()."
                )
            return replace(by_rows, uneven=str(time))
        calendar = Calendar.of(times, str(time))
        places = _placed(entities, calendar.periods(times))
        _check_distinct(places, times, str(time), data, entity)
        return cls(entity, time, levels, calendar, places)

    @property
    def variables(self) -> set[Hashable]:
        """The columns that place a row."""
        return {key for key in (self.entity, self.time) if not isinstance(key, IndexLevel | None)}

    @property
    def notes(self) -> list[str]:
        """What was taken from the index, and what a period is."""
        keys = {"unit": self.entity, "time": self.time}.items()
        taken = [f"the {role} from {str(k)!r}" for role, k in keys if isinstance(k, IndexLevel)]
        notes = [f"Lags take {' and '.join(taken)}."] if taken else []
        if self.uneven:
            notes.append(f"The times in {self.uneven!r} are uneven, so a lag counts rows.")
        return notes + (self.calendar.notes if self.calendar else [])

    @property
    def is_one_series(self) -> bool:
        """Whether the times show that the rows are one series: most have the period before."""
        if self.calendar is None or self.entity is not None:
            return False
        return bool((self.places.find(self.places, 1) >= 0).mean() > 0.5)

    def follows(self, periods: Array) -> bool:
        """Whether each unit's rows come in the order of `periods`."""
        before = self.places.find(self.places, 1)
        return not (periods[before] > periods)[before >= 0].any()

    def of_sample(self, used: Array) -> Places:
        """The same places, but that without a calendar only the rows in `used` are counted."""
        if self.calendar is not None:
            return self.places
        return Places(self.places.entities, _count_within(np.where(used, self.places.entities, -1)))

    def place(self, new: Variables, same: Array) -> Places:
        """The places of new rows. `same` is from `GivenRows.find`.

        Other rows that have no time follow their unit's last.
        """
        entities, levels = _entities(new, self.entity, self.levels)
        undated = isinstance(self.time, IndexLevel) and self.time.find(new) is None
        if self.calendar is not None and not undated:
            return _placed(entities, self.calendar.periods(_column(new, self.time)))
        if ((self.places.entities[same] != entities) & (same >= 0)).any():  # labels used again
            same = np.full(len(new), -1)
        last = pd.Series(self.places.periods).groupby(self.places.entities).max()
        start = last.reindex(entities).fillna(-1).to_numpy() + 1
        later = start + _count_within(np.where(same < 0, entities, -1))
        return _placed(entities, np.where(same < 0, later, self.places.periods[same]))


def _placed(entities: Array, periods: Array) -> Places:
    return Places(entities, np.where(entities < 0, np.nan, periods))


def _ranks(times: pd.Series) -> Array:
    codes = pd.factorize(times, sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def _is_regular(times: pd.Series, entities: Array) -> bool:
    """Whether a calendar holds the times, in which many rows have the period before."""
    try:
        places = _placed(entities, Calendar.of(times, "").periods(times))
    except ValueError:
        return False
    return 4 * (places.find(places, 1) >= 0).sum() > len(entities) - len(np.unique(entities))


def _check_distinct(
    places: Places, times: pd.Series, name: str, data: Variables, entity: Key
) -> None:
    twice = ~np.isnan(places.periods) & (places.find(places, 0) != np.arange(len(data)))
    if twice.any():
        whose, remedy = f" for one {str(entity)!r}", "Remove or combine such rows."
        if entity is None:
            whose, remedy = "", "For a panel, name its units: lag(x, unit=firm, time=year)."
        remedy += " To go by the order of the rows, write time=None."
        raise ValueError(
            f"The time {name!r} has the value {times.iloc[twice.argmax()]} twice{whose}, the "
            f"second time in {data.first_row(twice)}. {remedy}"
        )


def _entities(
    data: Variables, entity: Key, known: tuple[Hashable, ...]
) -> tuple[Array, tuple[Hashable, ...]]:
    """Codes for the units and their labels, which begin with those in `known`."""
    if entity is None:
        return np.zeros(len(data), dtype=np.intp), ()
    values = read_groups(_column(data, entity), str(entity))
    if unseen := values.outside(known):
        check_label_types(str(entity), values.seen(), known)
    levels = (*known, *unseen)
    return values.relabel(levels).data, levels


def _count_within(entities: Array) -> Array:
    return np.asarray(pd.Series(entities).groupby(entities).cumcount(), dtype=float)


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


def check_time_order(index: pd.Index, needed_by: str) -> None:
    """Refuse periods out of order, since an earlier row would then not be an earlier period."""
    entity, time = index_keys(index)
    if entity is not None and time is not None:
        units, times = (index.get_level_values(key.position) for key in (entity, time))
        # Small numbers within numbers are one series, such as years and their quarters.
        if time.is_dated or units.dtype.kind not in "iuf" or times.max() > 1000:
            if units.nunique() > 1:
                raise ValueError(
                    f"{needed_by} is for one series, but the index has a series for each "
                    f"{str(entity)!r}. Take them one at a time, or use reset_index(drop=True) if "
                    "the rows are one series in order of time."
                )
            index = times
    timed = _is_dated(index) or isinstance(index, pd.TimedeltaIndex)
    sortable = timed or index.inferred_type in ("integer", "floating", "date", "datetime")
    if index.has_duplicates:
        problem = (
            f"repeats {listing(index[index.duplicated()].unique().to_flat_index().astype(str), 3)}"
        )
    elif sortable and not index.is_monotonic_increasing:
        problem = "is not increasing"
    else:
        return
    raise ValueError(
        f"{needed_by} needs one row for each period, oldest first, but the index {problem}. Use "
        "sort_index(), or reset_index(drop=True) if the rows are already in order of time."
    )
