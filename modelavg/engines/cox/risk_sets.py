"""The risk sets of a Cox model, with Efron's ties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.cox.risk_sums import BlockSums, RiskSums, RunningSums, ones

#: Log hazards further apart than this cannot share one scale.
_WIDEST = 250.0


class Hazards(NamedTuple):
    """The relative hazards of B models, on a scale that may differ by event."""

    #: (B, n): the logs, and what `sums` takes: the weighted hazards.
    eta: Array
    risk: Array
    sums: RiskSums
    #: (B, events): the sum of `risk` over each risk set, and the log of its scale.
    total: Array
    log_scale: Array


def latest_first(time: Array, event: Array, strata: Array) -> Array:
    """The order in which each risk set without late entry is a run of rows."""
    order = np.argsort(-time)
    ranks = np.cumsum(np.diff(time[order], prepend=np.inf) != 0)
    keys = 2 * (ranks - strata[order] * (len(time) + 1)) + event[order]
    return order[np.argsort(keys, kind="stable")]


class RiskSets:
    """A row is at risk in its stratum over (entry, time]. ``strata`` holds integers from 0.

    Of d tied events, the one in place l counts each of the d rows by 1 - l/d (Efron 1977).
    The sums are quickest if the rows are in the order of `latest_first`.
    """

    def __init__(self, time: Array, event: Array, strata: Array, entry: Array) -> None:
        self._spells = time, event, strata, entry
        self._times = np.unique(time[event])
        enters, leaves = self._place(strata, entry), self._place(strata, time)
        rows = np.flatnonzero(event)
        #: The row of each event, in order of stratum and time.
        self.rows = rows = rows[np.argsort(leaves[rows], kind="stable")]
        self._places = leaves[rows]
        _, self._first, self._tie, self._ties = np.unique(
            self._places, return_index=True, return_inverse=True, return_counts=True
        )
        #: The run of events over which each row is at risk.
        self._start, self._stop = np.searchsorted(self._places, [enters, leaves], side="right")
        self._share = 1 - (np.arange(len(rows)) - self._first[self._tie]) / self._ties[self._tie]
        keys = 2 * self._stop - (event == 1)
        #: Whether running totals serve. They take a call for each stratum.
        self._is_nested = bool(
            (self._start == np.searchsorted(self._places, self._place(strata, -np.inf))).all()
            and (np.diff(keys) <= 0).all()
            and (np.diff(self._start) <= 0).all()
            and np.count_nonzero(np.diff(self._start)) <= 4 + len(time) / 200
        )

    @cached_property
    def _blocks(self) -> BlockSums:
        wholly = self._stop.copy()
        wholly[self.rows] = self._first[self._tie]
        return BlockSums.of(self._start, wholly, self.rows, self._tie, self._share)

    @cached_property
    def _sums(self) -> RiskSums:
        if not self._is_nested:
            return self._blocks
        return RunningSums(self._start, self._stop, self.rows, self._tie, self._share)

    def _place(self, strata: Array, time: Array | float) -> Array:
        """An integer that sorts by stratum, and then by the number of event times so far."""
        passed = np.searchsorted(self._times, time, side="right")
        return np.asarray(strata, np.int64) * (len(self._times) + 1) + passed

    def events_up_to(self, strata: Array, times: Array) -> Array:
        """How many events are in earlier strata, or in this one up to and at each time."""
        return np.searchsorted(self._places, self._place(strata, times), side="right")

    def tie_means(self, values: Array) -> Array:
        """For each event, the mean of ``values``, (..., events), over those tied with it."""
        return (np.add.reduceat(values, self._first, axis=-1) / self._ties)[..., self._tie]

    def within(self, exog: Array) -> Array:
        """The columns, centred within each chain of overlapping risk sets.

        That changes no partial likelihood. A row that is never at risk becomes 0, and so does,
        exactly, a column that is constant in every risk set.
        """
        at_risk = np.flatnonzero(self._start < self._stop)
        start, stop, size = self._start[at_risk], self._stop[at_risk], len(self.rows) + 1
        # How many rows are at risk both at an event and at the one before it.
        links = np.cumsum(np.bincount(start + 1, None, size) - np.bincount(stop, None, size))
        labels = np.cumsum(links == 0)[start]
        _, first, chain = np.unique(labels, return_index=True, return_inverse=True)
        centred = exog.take(at_risk, axis=0)
        centred -= centred[first].take(chain, axis=0)
        members = ones(chain, np.arange(len(chain)), (len(first), len(chain)))
        centred -= (members @ centred / np.bincount(chain)[:, None]).take(chain, axis=0)
        return ones(at_risk, np.arange(len(chain)), (len(exog), len(chain))) @ centred

    def split(self, groups: Array) -> RiskSets:
        """The risk sets with each stratum split by `groups`, which are integers from 0."""
        time, event, strata, entry = self._spells
        return RiskSets(time, event, strata * (groups.max() + 1) + groups, entry)

    def links(self) -> tuple[Array, Array]:
        """Pairs of an event's row and a row in its risk set, which join all who meet in risk sets.

        There are a few for each row. In nested risk sets, if each of these events has the higher
        hazard, then every event has the highest in its risk set.
        """
        rows, start, stop, events = self.rows, self._start, self._stop, np.arange(len(self.rows))
        by_start = np.lexsort((stop, start))
        by_start = by_start[stop[by_start] == np.maximum.accumulate(stop[by_start])]
        longest = by_start[np.searchsorted(start[by_start], events, side="right") - 1]
        pairs = [
            (stop - 1, np.arange(len(stop))),  # each row, and the last event that it sees
            (events, rows[stop[rows] - 1]),  # tied events, the other way round
            (self._first[self._tie] - 1, rows),  # each event, and the one before
        ]
        if not self._is_nested:  # neighbouring events, through the row that stays longest
            pairs += [(events, longest), (events + 1, longest)]
        event, row = np.concatenate(pairs, axis=1)
        at_risk = (start[row] <= event) & (event < stop[row])
        return rows[event[at_risk]], row[at_risk]

    def riskiest(self, eta: Array) -> Array:
        """For each event, the row in its risk set with the highest `eta`."""
        order = np.argsort(eta)
        return order[self._blocks.largest(np.argsort(order))]

    def evaluate(
        self, eta: Array, weight: Array, compute: Callable[[Hazards, slice], Sequence[Array]]
    ) -> Sequence[Array]:
        """The arrays by model that `compute` draws from the hazards of some of the models.

        Near the limit of a monotone likelihood the hazards span more than a float does. The models
        then go one by one, with a scale for each event.
        """
        largest = eta.max(axis=1, keepdims=True)
        is_wide = largest[:, 0] - eta.min(axis=1) > _WIDEST
        if not is_wide.any():
            risk = eta - largest
            np.exp(risk, out=risk)
            risk *= weight
            total = self._sums.over_rows(risk)
            return compute(Hazards(eta, risk, self._sums, total, largest), slice(None))
        parts = []
        for k, linear in enumerate(eta[:, None]):
            sums, log_scale = self._blocks.tilted(linear[0])
            hazards = Hazards(
                linear, weight[None], sums, sums.over_rows(weight[None]), log_scale[None]
            )
            parts.append(compute(hazards, slice(k, k + 1)))
        return [np.concatenate(each) for each in zip(*parts)]

    def log_totals(self, eta: Array, weight: Array) -> Array:
        """For each event, the log of its risk set's total hazard: (B, n) to (B, events)."""
        return self.evaluate(eta, weight, lambda at, _: [np.log(at.total) + at.log_scale])[0]

    def log_chances(self, eta: Array, weight: Array) -> Array:
        """For each row, the log of its hazard's share in its risk set; 0 if it is censored."""
        chances = np.zeros(eta.shape)
        chances[:, self.rows] = eta[:, self.rows] - self.tie_means(self.log_totals(eta, weight))
        return chances

    def means(self, eta: Array, weight: Array, columns: Array) -> Array:
        """The mean of `columns`, (B, p, n), over each event's risk set, weighted by hazard."""

        def compute(at: Hazards, models: slice) -> list[Array]:
            return [at.sums.over_rows(columns[models] * at.risk[:, None]) / at.total[:, None]]

        return self.evaluate(eta, weight, compute)[0]
