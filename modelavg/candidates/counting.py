"""Listing, counting and drawing the subsets that meet constraints."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import chunks

#: Patterns of interlocking groups that are listed before the count is estimated instead.
_PATTERNS = 2**17
_DRAWS = 2**14
WHOLE = slice(None)


@dataclass(frozen=True)
class Constraints:
    """`needs[u, v]`: u enters only with v, which comes earlier. `clashes[u, v]`: never both."""

    needs: Array
    clashes: Array
    min_size: int
    max_size: int

    @cached_property
    def bound(self) -> Array:
        """The groups under some constraint."""
        return np.flatnonzero(self.needs.any(axis=0) | (self.needs | self.clashes).any(axis=1))

    def admits(self, members: Array) -> Array:
        """Which of many masks of groups meet the constraints."""
        sizes, inside = members.sum(axis=1), members.astype(np.float32)
        broken = (1 - inside) @ self.needs.T + inside @ self.clashes > 0
        return ~(members & broken).any(axis=1) & (self.min_size <= sizes) & (sizes <= self.max_size)

    def batches(self, part: slice = WHOLE) -> Iterator[Array]:
        """Every subset as a rising row of groups, in batches of one size.

        A `part` holds the subsets whose first group is in it. The empty one goes with group 0.
        """
        return self._grow(np.empty((1, 0), dtype=np.intp), part)

    def _grow(self, index: Array, first: slice = WHOLE) -> Iterator[Array]:
        n_groups, size = len(self.needs), index.shape[1]
        if size >= self.min_size and not first.start:
            yield index
        if size >= self.max_size:
            return
        room = np.arange(n_groups - max(self.min_size - size - 1, 0))
        for part in chunks(len(index), n_groups, 2**19):
            stems = index[part]
            fits = room > stems[:, -1:] if size else np.isin(room, room[first])[None]
            if len(self.bound):
                met = self.needs.T[stems].sum(axis=1) == self.needs.sum(axis=1)
                fits &= (met & ~self.clashes[stems].any(axis=1))[:, : len(room)]
            rows, added = np.nonzero(fits)
            if len(rows):
                yield from self._grow(np.column_stack([stems[rows], added]))

    def draw(self) -> tuple[Array, Array]:
        """Subsets, and log weights that make sums over them unbiased for sums over all subsets.

        Groups are decided in order by Pólya urns, one for each depth of needs, so that every size
        is drawn about as often. The seed is fixed: what is estimated belongs to the space.
        """
        n_groups, rng = len(self.needs), np.random.default_rng(0)
        members = np.zeros((_DRAWS, n_groups), dtype=bool, order="F")
        logs, sizes = np.zeros(_DRAWS), np.zeros(_DRAWS, dtype=int)
        depths = np.unique(self.needs.sum(axis=1), return_inverse=True)[1]
        taken, offered = np.zeros((2, depths.max(initial=0) + 1, _DRAWS))
        misses = max(1.0, 2 * n_groups / max(self.max_size, 1) - 1)
        for term_group, urn in enumerate(depths):
            free = members[:, self.needs[term_group]].all(axis=1) & (sizes < self.max_size)
            free &= ~members[:, self.clashes[term_group]].any(axis=1)
            chance = free * (taken[urn] + 1) / (offered[urn] + 1 + misses)
            members[:, term_group] = chosen = rng.random(_DRAWS) < chance
            logs -= np.log(np.where(chosen, chance, 1 - chance))
            taken[urn] += chosen
            offered[urn] += free
            sizes += chosen
        enough = sizes >= self.min_size
        return members[enough], logs[enough] - math.log(_DRAWS)


def log_sums(logs: Array, groups: Array, count: int) -> Array:
    """The logarithm of the sum of exp(`logs`) in each of `count` groups."""
    sums = np.full(count, -np.inf)
    np.logaddexp.at(sums, groups, logs)
    return sums


class SizeCounts(NamedTuple):
    """The number of subsets of each size, and whether it is exact or had to be estimated."""

    counts: list[int]
    exact: bool


def count_by_size(rules: Constraints) -> SizeCounts:
    n_groups = len(rules.needs)
    counts = _binomials(n_groups - len(rules.bound), rules.max_size)
    for component in _components(rules):
        of_component = _count_component(rules, component)
        if of_component is None:
            members, logs = rules.draw()
            sums = log_sums(logs, members.sum(axis=1), n_groups + 1)
            return SizeCounts([whole_number(value) for value in sums], False)
        counts = np.convolve(counts, of_component)[: rules.max_size + 1]
    counts[: rules.min_size] = 0
    return SizeCounts([*counts, *[0] * (n_groups + 1 - len(counts))], True)


def whole_number(log: float) -> int:
    """exp(`log`), however large."""
    if log == -np.inf:
        return 0
    bits, fraction = divmod(log / math.log(2), 1)
    return round(Fraction(2**fraction) * Fraction(2) ** int(bits))


def _binomials(count: int, most: int) -> Array:
    row = [1]
    for size in range(min(count, most)):
        row.append(row[-1] * (count - size) // (size + 1))
    return np.array(row, dtype=object)


def _components(rules: Constraints) -> Iterator[Array]:
    """Sets of groups that no constraint links to the others."""
    if not len(rules.bound):
        return
    linked, left = rules.needs | rules.needs.T | rules.clashes, set(rules.bound.tolist())
    while left:
        component = [left.pop()]
        for term_group in component:
            reached = left.intersection(np.flatnonzero(linked[term_group]).tolist())
            left -= reached
            component.extend(reached)
        yield np.sort(component)


def _count_component(rules: Constraints, component: Array) -> Array | None:
    """List the patterns of the groups that others depend on. Given one, the rest are free."""
    is_hub = (rules.needs[:, component] | rules.clashes[:, component]).any(axis=0)
    hubs, ends = component[is_hub], component[~is_hub]
    pairs = np.ix_(hubs, hubs)
    among = Constraints(rules.needs[pairs], rules.clashes[pairs], 0, rules.max_size)
    wanted = rules.needs[np.ix_(ends, hubs)]
    counts, seen = np.zeros(min(len(component), rules.max_size) + 1, dtype=object), 0
    for batch in among.batches():
        if (seen := seen + len(batch)) > _PATTERNS:
            return None
        size = batch.shape[1]
        met = (
            sum(wanted.T[term_groups] for term_groups in batch.T)
            if size
            else np.zeros((1, len(ends)))
        )
        free, times = np.unique((met == wanted.sum(axis=1)).sum(axis=1), return_counts=True)
        for number, repeats in zip(free.tolist(), times.tolist()):
            row = _binomials(number, rules.max_size - size)
            counts[size : size + len(row)] += repeats * row
    return counts
