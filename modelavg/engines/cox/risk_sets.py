"""The risk sets of a Cox model, with Efron's ties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.cox.risk_sums import BlockSums, RiskSums, RunningSums, ones

#: Log hazards further apart than this cannot share one unit.
_WIDEST = 500.0


class Hazards(NamedTuple):
    """The relative hazards of B models, in a unit that may differ by event."""

    #: (B, n): the logs, and what `sums` takes: the weighted hazards.
    eta: Array
    risk: Array
    sums: RiskSums
    #: (B, events): the sum of `risk` over each risk set, and the log of its unit.
    total: Array
    log_unit: Array


class RiskSets:
    """A row is at risk in its stratum over (entry, time]. ``strata`` holds integers from 0.

    Of d tied events, the one in place l counts each of the d rows by 1 - l/d (Efron 1977).
    """

    def __init__(self, time: Array, event: Array, strata: Array, entry: Array) -> None:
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
        wholly = self._stop.copy()
        wholly[rows] = self._first[self._tie]
        share = 1 - (np.arange(len(rows)) - wholly[rows]) / self._ties[self._tie]
        self._blocks = BlockSums.of(self._start, wholly, rows, self._tie, share)
        self._sums: RiskSums = self._blocks
        if not self._start.any():
            self._sums = RunningSums(self._blocks, self._stop, rows, self._tie, share)

    def _place(self, strata: Array | int, time: Array) -> Array:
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
        _, first, chain = np.unique(np.cumsum(links == 0)[start], True, True)
        shifted = exog[at_risk] - exog[at_risk[first]][chain]
        members = ones(chain, np.arange(len(chain)), (len(first), len(chain)))
        centred = np.zeros(exog.shape)
        centred[at_risk] = shifted - (members @ shifted / np.bincount(chain)[:, None])[chain]
        return centred

    def evaluate(
        self, eta: Array, weight: Array, compute: Callable[[Hazards, slice], Sequence[Array]]
    ) -> Sequence[Array]:
        """The arrays by model that `compute` draws from the hazards of some of the models.

        Near the limit of a monotone likelihood the hazards span more than a float does. The models
        then go one by one, with a unit for each event.
        """
        largest = eta.max(axis=1, keepdims=True)
        is_wide = largest[:, 0] - eta.min(axis=1) > _WIDEST
        if not is_wide.any():
            risk = np.exp(eta - largest)
            risk *= weight
            total = self._sums.over_rows(risk)
            return compute(Hazards(eta, risk, self._sums, total, largest), slice(None))
        parts = []
        for k, own in enumerate(eta[:, None]):
            sums, log_unit = self._blocks.tilted(own[0])
            hazards = Hazards(own, weight[None], sums, sums.over_rows(weight[None]), log_unit[None])
            parts.append(compute(hazards, slice(k, k + 1)))
        return [np.concatenate(each) for each in zip(*parts)]

    def log_totals(self, eta: Array, weight: Array) -> Array:
        """For each event, the log of its risk set's total hazard: (B, n) to (B, events)."""
        return self.evaluate(eta, weight, lambda at, _: [np.log(at.total) + at.log_unit])[0]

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
