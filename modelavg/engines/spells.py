"""The response of a survival model: when each row came under observation, and how it left."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.estimates import CandidateFits
from modelavg.numerics.ties import TimeGrid


class Spells(NamedTuple):
    """A row is at risk in its stratum over (entry, time]. Times within round-off are equal."""

    time: Array
    event: Array
    strata: Array
    #: Minus infinity if it was not given.
    entry: Array
    grid: TimeGrid

    @classmethod
    def of(cls, *designs: Design) -> Spells:
        """The rows of some designs, one after another."""

        def joined(role: str, default: float) -> Array:
            return np.concatenate(
                [d.sample.extra.get(role, np.full(len(d.endog), default)) for d in designs]
            )

        time, entry = np.concatenate([d.endog for d in designs]), joined("entry", -np.inf)
        given = np.isfinite(entry)
        grid = TimeGrid.of(time, entry[given])
        entry[given] = grid.merged(entry[given])
        return cls(grid.merged(time), joined("event", 1) == 1, joined("strata", 0), entry, grid)

    def take(self, positions: Array) -> Spells:
        time, event, strata, entry = (values[positions] for values in self[:4])
        return Spells(time, event, strata, entry, self.grid)

    @property
    def event_times(self) -> Array:
        return np.unique(self.time[self.event])


def checked_spells(design: Design, event: Any) -> Spells:
    """The sample's spells, if they make sense. `event` is the user's argument."""
    status, spells = design.sample.extra["event"], Spells.of(design)
    argument = f"event={event!r}" if isinstance(event, str) else "event"
    if (odd := ~np.isin(status, (0, 1))).any():
        example = f"{event if isinstance(event, str) else 'status'} == {status.max():g}"
        raise ValueError(
            f"{argument} must be 1 for an event and 0 for a censored time, but "
            f"{first_row(design, odd)} has {status[odd][0]:g}. Say which value is the event, as in "
            f"event={example!r}."
        )
    if not status.any():
        raise ValueError(f"There are no events: {argument} is 0 in all {len(status):,} rows.")
    negative = spells.time < -spells.grid.tolerance
    if "entry" not in design.sample.extra and negative.any():
        raise ValueError(
            f"{design.response!r} must be a time of 0 or more, but {first_row(design, negative)} "
            f"has {spells.time[negative][0]:g}."
        )
    if (late := spells.entry >= spells.time).any():
        raise ValueError(
            f"entry must come before {design.response!r}, but {first_row(design, late)} enters at "
            f"{spells.entry[late][0]:g} and leaves at {spells.time[late][0]:g}. Remove such rows."
        )
    return spells


def check_event(event: Any) -> None:
    if event is None:
        raise TypeError(
            "event must say which times are events. If none is censored, give a column of ones."
        )


def first_row(design: Design, mask: Array) -> str:
    return f"row {design.sample.index[mask][:1].tolist()[0]!r}"


def variance_by_row_and_time(fits: CandidateFits, gradient: Array) -> Array:
    """By the delta method, for a `gradient` by model, parameter, row and time."""
    flat = gradient.reshape(*fits.index.shape, np.prod(gradient.shape[2:], dtype=int))
    return np.sum(fits.cov @ flat * flat, axis=1).reshape(len(fits), *gradient.shape[2:])
