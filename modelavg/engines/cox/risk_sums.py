"""Sums over risk sets, and their transpose: sums over the events at which a row is at risk.

Neither kind here ever subtracts, so both stay exact however far apart the hazards are.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from modelavg._typing import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class RiskSums(Protocol):
    """The share of each row in the risk set of each event, as a linear operator."""

    def over_rows(self, values: Array) -> Array:
        """For each event, the sum over its risk set: (..., n) to (..., events)."""

    def over_events(self, values: Array) -> Array:
        """For each row, the sum over the events at which it is at risk."""


@dataclass(frozen=True)
class BlockSums:
    """Any risk sets, as two sparse products.

    With the events in order of stratum and time, a row is at risk over one run of them. Each run is
    cut into a few aligned blocks of 1, 2, 4, ... events, as in a segment tree.
    """

    #: Blocks by rows, and events by blocks. Neither has an empty row.
    members: csr_array
    blocks: csr_array

    @classmethod
    def of(cls, start: Array, stop: Array, rows: Array, tie: Array, share: Array) -> BlockSums:
        """Each row is wholly at risk over the events from `start` up to `stop`. The events are in
        `rows`, and each counts those of its `tie` by its `share`."""
        from scipy import sparse

        events = np.arange(len(rows))
        members = [ones(tie, rows, (tie[-1] + 1, len(start)))]
        blocks = [sparse.csr_array((share, (events, tie)))]
        for level in range(len(rows).bit_length()):
            left = np.flatnonzero((start < stop) & (start % 2 == 1))
            right = np.flatnonzero((start < stop) & (stop % 2 == 1))
            used, block = np.unique(np.append(start[left], stop[right] - 1), return_inverse=True)
            members.append(ones(block, np.append(left, right), (len(used), len(start))))
            inside = events[np.isin(events >> level, used)]
            blocks.append(
                ones(inside, np.searchsorted(used, inside >> level), (len(rows), len(used)))
            )
            start, stop = (start + 1) // 2, stop // 2
        return cls(sparse.vstack(members, "csr"), sparse.hstack(blocks, "csr"))

    def over_rows(self, values: Array) -> Array:
        return _product(self.blocks, self.members, values)

    def over_events(self, values: Array) -> Array:
        return _product(*self._transposed, values)

    @cached_property
    def _transposed(self) -> tuple[csr_array, csr_array]:
        return self.members.T.tocsr(), self.blocks.T.tocsr()

    def tilted(self, eta: Array) -> tuple[BlockSums, Array]:
        """The shares times exp(`eta`), over the largest in each risk set; and the logs of those."""
        members, by_block = _tilted(self.members, eta)
        blocks, by_event = _tilted(self.blocks, by_block)
        return BlockSums(members, blocks), by_event


class RunningSums:
    """Nested risk sets, as those of one stratum with no late entry are. This is the quicker kind.

    The rows go from the last to leave to the first. Among those that leave together the events
    come last, so that an event's sum lies between the running totals before and after its tie.
    """

    def __init__(
        self, blocks: BlockSums, stop: Array, rows: Array, tie: Array, share: Array
    ) -> None:
        self._blocks, self._order = blocks, np.lexsort((np.isin(np.arange(len(stop)), rows), -stop))
        self._after = np.searchsorted(-stop[self._order], -stop[rows], side="right") - 1
        before = self._after - np.bincount(tie)[tie]
        self._share, self._rest = share, (1 - share) * (before >= 0)
        self._before = np.maximum(before, 0) if share.min() < 1 else None

    def over_rows(self, values: Array) -> Array:
        totals = values.take(self._order, axis=-1)
        sums = np.cumsum(totals, axis=-1, out=totals).take(self._after, axis=-1)
        if self._before is not None:
            sums *= self._share
            sums += totals.take(self._before, axis=-1) * self._rest
        return sums

    def over_events(self, values: Array) -> Array:
        return self._blocks.over_events(values)


def ones(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _product(outer: csr_array, inner: csr_array, values: Array) -> Array:
    """Apply two matrices in turn to the last axis."""
    sums = outer @ (inner @ values.reshape(-1, values.shape[-1]).T)
    return np.ascontiguousarray(sums.T).reshape(*values.shape[:-1], len(sums))


def _tilted(matrix: csr_array, logs: Array) -> tuple[csr_array, Array]:
    tilted, logs = matrix.copy(), logs[matrix.indices]
    largest = np.maximum.reduceat(logs, matrix.indptr[:-1])
    tilted.data *= np.exp(logs - largest.repeat(np.diff(matrix.indptr)))
    return tilted, largest
