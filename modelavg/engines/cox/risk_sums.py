"""Sums over risk sets, and their transpose: sums over the events at which a row is at risk.

Neither kind takes rows back out of a running total, so both stay exact however far apart the
hazards are.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.products import row_products

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TRIANGLE = np.triu(np.ones((16, 16)))


class RiskSums(Protocol):
    """The share of each row in the risk set of each event, as a linear operator."""

    def over_rows(self, values: Array) -> Array:
        """For each event, the sum over its risk set: (..., n) to (..., events)."""

    def over_events(self, values: Array) -> Array:
        """For each row, the sum over the events at which it is at risk."""

    def squares(self, values: Array, weights: Array) -> Array:
        """Σ w s s' over the events, where s is `over_rows` of (B, p, n), and w is (B, events)."""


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

    def squares(self, values: Array, weights: Array) -> Array:
        return _squares(self.over_rows(values), weights)

    def largest(self, values: Array) -> Array:
        """For each event, the largest of `values`, (n,), in its risk set."""
        return _largest(self.blocks, _largest(self.members, values))

    @cached_property
    def _transposed(self) -> tuple[csr_array, csr_array]:
        return self.members.T.tocsr(), self.blocks.T.tocsr()

    def tilted(self, eta: Array) -> tuple[BlockSums, Array]:
        """The shares times exp(`eta`), over the largest in each risk set; and the logs of those."""
        members, by_block = _tilted(self.members, eta)
        blocks, by_event = _tilted(self.blocks, by_block)
        return BlockSums(members, blocks), by_event


class RunningSums:
    """Nested risk sets, as those of a stratum with no late entry are. This is the quicker kind.

    The rows must go from the last stratum to the first, and from the last to leave to the first,
    with the events last among those that leave together. An event's sum then lies between the
    running totals before and after its tie.
    """

    def __init__(self, start: Array, stop: Array, rows: Array, tie: Array, share: Array) -> None:
        n, n_events, sizes = len(stop), len(rows), np.bincount(tie)
        self._tie, self._first = tie, np.cumsum(sizes) - sizes
        #: The ties of several events; their events, and how much of its tie each leaves out.
        self._several, self._tied = np.flatnonzero(sizes > 1), np.flatnonzero(sizes[tie] > 1)
        self._left_out = 1 - share[self._tied]
        self._tied_sizes = sizes[self._several]
        self._tied_first = np.cumsum(self._tied_sizes) - self._tied_sizes

        # Where ties are heavy, the rows between their ends are added up first.
        strata, before = np.flatnonzero(np.diff(start, prepend=-1)), rows[self._first]
        is_cut = np.zeros(n + 1, dtype=bool)
        is_cut[np.concatenate([strata, before, before + sizes])] = True
        self._cuts = np.flatnonzero(is_cut[:n]) if 4 * is_cut.sum() < n else None
        place = np.arange(n) if self._cuts is None else np.cumsum(is_cut[:n]) - 1
        self._row_strata = _slices(place[strata], place[-1] + 1)
        self._after, self._before = place[before + sizes - 1], place[before[self._several]] - 1
        self._has_before = ~np.isin(before[self._several], strata)

        # Each row reads a table: the running totals over the events, a 0, and the tied rows' sums.
        self._event_strata = _slices(start[strata][::-1], n_events)
        self._entry = np.where(start < stop, stop - 1, n_events)
        self._entry[rows[self._tied]] = n_events + 1 + self._by_tied(np.arange(len(self._several)))

    def _by_tied(self, values: Array) -> Array:
        return values.repeat(self._tied_sizes, axis=-1)

    def _sum_of_tied(self, values: Array) -> Array:
        return np.add.reduceat(values, self._tied_first, axis=-1)

    def _by_tie(self, values: Array) -> tuple[Array, Array]:
        """The sums over all who are at risk at each tie; and over its events, if it has several."""
        if self._cuts is not None:
            values = np.add.reduceat(values, self._cuts, axis=-1)
        totals = np.empty(values.shape)
        for stratum in self._row_strata:
            _cumsum(values[..., stratum], totals[..., stratum])
        at_risk = totals.take(self._after, axis=-1)
        others = totals.take(self._before, axis=-1) * self._has_before
        return at_risk, at_risk.take(self._several, axis=-1) - others

    def over_rows(self, values: Array) -> Array:
        sums, tied = self._by_tie(values)
        if len(self._tied):
            sums = sums.take(self._tie, axis=-1)
            sums[..., self._tied] -= self._by_tied(tied) * self._left_out
        return sums

    def over_events(self, values: Array) -> Array:
        n_events = values.shape[-1]
        table = np.empty((*values.shape[:-1], n_events + 1 + len(self._several)))
        for stratum in self._event_strata:
            _cumsum(values[..., stratum], table[..., stratum])
        table[..., n_events] = 0
        if len(self._tied):
            left_out = self._sum_of_tied(values.take(self._tied, axis=-1) * self._left_out)
            last = self._first[self._several] + self._tied_sizes - 1
            table[..., n_events + 1 :] = table.take(last, axis=-1) - left_out
        return table.take(self._entry, axis=-1)

    def squares(self, values: Array, weights: Array) -> Array:
        """A tie's sums lie on a line, so their mean and variance along it stand for them all."""
        sums, tied = self._by_tie(values)
        if not len(self._tied):
            return _squares(sums, weights)
        total, weights = np.add.reduceat(weights, self._first, axis=-1), weights[:, self._tied]
        moment = self._sum_of_tied(weights * self._left_out)
        mean = moment / np.maximum(total[:, self._several], np.finfo(float).tiny)
        spread = self._sum_of_tied(weights * self._left_out**2) - mean * moment
        sums[..., self._several] -= mean[:, None] * tied
        return _squares(sums, total) + _squares(tied, np.maximum(spread, 0))


def _cumsum(values: Array, out: Array) -> None:
    """Along the last axis. NumPy waits for each sum in turn; a triangular product need not."""
    n, size = values.shape[-1], len(_TRIANGLE)
    if n < 8 * size or values.size < 4096:
        values.cumsum(axis=-1, out=out)
        return
    whole = n - n % size
    blocks = values[..., :whole].copy().reshape(*values.shape[:-1], -1, size)
    totals = (blocks @ np.ones(size)).cumsum(axis=-1)
    blocks[..., 1:, 0] += totals[..., :-1]
    np.matmul(blocks, _TRIANGLE, out=out[..., :whole].reshape(blocks.shape))
    out[..., whole:] = values[..., whole:].cumsum(axis=-1) + totals[..., -1:]


def _slices(starts: Array, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*starts, length])]


def _squares(vectors: Array, weights: Array) -> Array:
    vectors *= np.sqrt(weights)[:, None]
    return row_products(vectors, vectors)


def ones(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _product(outer: csr_array, inner: csr_array, values: Array) -> Array:
    """Apply two matrices in turn to the last axis."""
    sums = outer @ (inner @ values.reshape(-1, values.shape[-1]).T)
    return np.ascontiguousarray(sums.T).reshape(*values.shape[:-1], len(sums))


def _largest(matrix: csr_array, values: Array) -> Array:
    return np.maximum.reduceat(values[matrix.indices], matrix.indptr[:-1])


def _tilted(matrix: csr_array, logs: Array) -> tuple[csr_array, Array]:
    tilted, largest = matrix.copy(), _largest(matrix, logs)
    tilted.data *= np.exp(logs[matrix.indices] - largest.repeat(np.diff(matrix.indptr)))
    return tilted, largest
