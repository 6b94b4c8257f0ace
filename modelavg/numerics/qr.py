"""QR factors: of tall data a block of rows at a time, and of chosen columns of a factor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from modelavg._typing import Array

#: Elements in a working array. Larger ones fall out of the cache.
CHUNK = 2**17
#: The error that a few operations leave in a number, as a share of it.
ROUNDING = 8 * np.finfo(float).eps
#: A row whose leverage is within this of 1 cannot be left out.
FULL_LEVERAGE = 1e-9


def chunks(count: int, each: int, budget: int = CHUNK, least: int = 1) -> Iterator[slice]:
    """Slices over `count` items of `each` elements, about `budget` elements to a slice."""
    step = max(budget // max(each, 1), least)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def consecutive_slices(sizes: Iterable[int]) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=0))]


def row_chunks(rows: int, columns: int) -> Iterator[slice]:
    """Slices over rows, tall enough that restacking a factor on each costs little."""
    return chunks(rows, columns, least=8 * columns)


def r_factor(matrix: Array) -> Array:
    """R of the QR of a matrix, or of each in a stack."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def stacked_factor(blocks: Iterable[Array]) -> Array:
    """R of the QR of `blocks` stacked, without holding them all."""
    factors: list[Array] = []
    for block in blocks:
        factors.append(r_factor(block))
        if len(factors) == 8:
            factors = [r_factor(np.vstack(factors))]
    return factors[0] if len(factors) == 1 else r_factor(np.vstack(factors))


def square_factor(matrix: Array) -> Array:
    """R of a matrix or a stack of them, padded with zero rows to be square."""
    factor = r_factor(matrix)
    *stack, rows, columns = factor.shape
    if rows == columns:
        return factor
    return np.concatenate([factor, np.zeros((*stack, columns - rows, columns))], axis=-2)


def reduce_onto(basis: Array, values: Array) -> Array:
    """Coordinates in an orthonormal basis, and last the length of what it leaves."""
    inside = basis.T @ values
    return np.concatenate([inside, np.linalg.norm(values - basis @ inside, axis=0)[None]])


def independent(matrix: Array, tolerance: float) -> Array:
    """Mask of the columns that the earlier ones do not explain."""
    rows, columns = matrix.shape
    free = abs(square_factor(matrix).diagonal()) > tolerance
    if free.all():
        return free
    # After the first dependent column, a QR's diagonal no longer tells.
    basis, rank = np.empty((min(rows, columns), rows)), 0
    for column in range(columns):
        left = matrix[:, column]
        for _ in range(2):
            left = left - (basis[:rank] @ left) @ basis[:rank]
        length = np.linalg.norm(left)
        free[column] = length > tolerance and rank < rows
        if free[column]:
            basis[rank] = left / length
            rank += 1
    return free


def span(matrix: Array, tolerance: float) -> Array:
    """An orthonormal basis of the columns."""
    return np.linalg.qr(matrix[:, independent(matrix, tolerance)])[0]


def explained_per_column(block: Array, groups: Sequence[Array], tolerance: float) -> Array:
    """How much of y, the last column, each group of columns explains, per column."""
    first = np.array([group[0] for group in groups], dtype=int)
    lengths = np.einsum("ij,ij->j", block, block)[first]
    gains = (block[:, -1] @ block)[first] ** 2 / np.maximum(lengths, tolerance**2)
    gains[lengths <= tolerance**2] = -1.0
    for position, group in enumerate(groups):
        if len(group) > 1:
            basis = span(block[:, group], tolerance)
            whole = basis.shape[1] == len(group)
            gains[position] = np.mean((block[:, -1] @ basis) ** 2) if whole else -1.0
    return gains


def forward_order(
    block: Array,
    groups: Sequence[Array],
    needs: Array,
    tolerance: float,
    choose: Callable[[list[int], Array], int] | None = None,
) -> list[int]:
    """The groups in greedy order: next is the one that lowers the RSS most per column.

    A group waits for those that it `needs`; one that would make the model singular comes last.
    `choose` may overrule each step: it gets the order so far, and the ready groups, best first.
    """
    block = block.copy()
    waiting = np.ones(len(groups), dtype=bool)
    unmet = needs.sum(axis=1)
    order: list[int] = []
    while waiting.any():
        ready = np.flatnonzero(waiting & (unmet == 0))
        gains = explained_per_column(block, [groups[group] for group in ready.tolist()], tolerance)
        ranked = ready[np.argsort(-gains, kind="stable")]
        chosen = int(ranked[0]) if choose is None else choose(order, ranked)
        order.append(chosen)
        waiting[chosen] = False
        unmet = unmet - needs[:, chosen]
        if gains.max() >= 0:
            basis = np.linalg.qr(block[:, groups[chosen]])[0]
            block -= basis @ (basis.T @ block)
    return order
