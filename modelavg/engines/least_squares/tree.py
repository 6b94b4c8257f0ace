"""The walk over all subsets of groups (terms that enter whole), in batches of nodes.

Level l of the tree decides group l: one child takes it and the other drops it. A batch doubles at
each level until it reaches a bound in bytes, and from there its halves are visited one after the
other, so memory is flat. Subclasses say what a node holds and what happens at the leaves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.term_groups import TermGroups
from modelavg.numerics.qr import forward_order, square_factor
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import Workers, one_blas_thread

#: A node's decisions are the bits of one integer.
MAX_GROUPS = 62
_MAX_SPLIT = 12
#: Up to this many nodes, the time goes on the calls.
_FEW_NODES = 128
#: Below this many models, the order of the tree's levels makes no difference.
_SMALL = 2**15

#: Each node's bits, size and width as a (3, N) array, then whatever the subclass carries.
Nodes = tuple[Array, ...]


@dataclass(frozen=True)
class TreePlan:
    """The levels of a tree and the constraints on its leaves."""

    #: The group that each level decides, and its number of columns.
    term_groups: Array
    widths: tuple[int, ...]
    #: For each level, as bits of earlier levels: what it needs, what needs it, what excludes it.
    needs: tuple[int, ...]
    needed_by: tuple[int, ...]
    clashes: tuple[int, ...]
    min_size: int
    max_size: int
    max_width: int
    #: Pivots up to this make a model singular. Zero if the design has full rank.
    tolerance: float
    #: About how many leaves there are, to cut the tree into jobs.
    leaves: int
    #: The levels whose group explains little. Dropping it is tried first: the sooner the best
    #: models are met, the fewer others are kept on the way.
    weak: frozenset[int] = frozenset()
    #: So many of the first levels are only taken.
    n_certain: int = 0

    def members(self, bits: Array) -> Array:
        """Masks over the groups, from leaves' bits."""
        levels = np.argsort(self.term_groups)
        octets = np.ascontiguousarray(bits, dtype="<i8").view(np.uint8).reshape(-1, 8)
        return (
            np.unpackbits(octets, axis=1, count=len(levels), bitorder="little")
            .take(levels, 1)
            .view(bool)
        )


def suits_tree(space: SubsetSpace) -> bool:
    """Whether the tree beats fitting models one by one, as it does unless the space is sparse."""
    n_groups = len(space.term_groups)
    if n_groups > MAX_GROUPS:
        return False
    return n_groups < 12 or (
        space.count >= 1.25**n_groups and space.constraints.max_size >= n_groups / 5
    )


def plan_tree(
    space: SubsetSpace, regression: SubsetRegression, certain: Sequence[int] = ()
) -> TreePlan:
    """The tree's levels: the `certain` groups, then the widest, and then the strongest."""
    term_groups, rules, tolerance = space.term_groups, space.constraints, regression.tolerance
    order, leaves = np.arange(len(term_groups)), space.count >> len(certain)
    if leaves > _SMALL:
        order = np.array(
            forward_order(regression.matrix, term_groups.columns, rules.needs, tolerance)
        )
    keys = -term_groups.widths
    keys[list(certain)] = keys.min(initial=0) - 1
    order = order[np.argsort(keys[order], kind="stable")]
    bits = 1 << np.arange(len(order), dtype=np.int64)

    def earlier(relation: Array) -> tuple[int, ...]:
        return tuple(((relation[order][:, order] @ bits) & (bits - 1)).tolist())

    return TreePlan(
        order,
        tuple(term_groups.widths[order].tolist()),
        earlier(rules.needs),
        earlier(rules.needs.T),
        earlier(rules.clashes),
        rules.min_size,
        rules.max_size,
        term_groups.layout.max_width,
        0.0 if regression.basis.all() else tolerance,
        leaves,
        _weak(term_groups, regression, order) if leaves > _SMALL else frozenset(),
        len(certain),
    )


def nested_rss(term_groups: TermGroups, regression: SubsetRegression, order: Array) -> Array:
    """That of no group, of the first in `order`, of the first two, and so on."""
    columns = np.append(term_groups.order(order), -1)
    squares = square_factor(regression.matrix[:, columns])[:, -1] ** 2
    return squares[::-1].cumsum()[::-1][np.append(0, term_groups.widths[order].cumsum())]


def _weak(term_groups: TermGroups, regression: SubsetRegression, order: Array) -> frozenset[int]:
    """The positions in `order` of the groups with an F below about 4, given the earlier ones."""
    rss = nested_rss(term_groups, regression, order)
    weak = -np.diff(rss) * term_groups.layout.nobs < 4 * term_groups.widths[order] * rss[1:]
    return frozenset(np.flatnonzero(weak).tolist())


def root_factor(matrix: Array, width: int) -> tuple[Array, Array]:
    """The first `width` rows of the matrix's factor, and the squares left in the last columns."""
    factor = square_factor(matrix)
    diagonal = np.arange(width)
    # Pivots only grow down the tree, so this rules out 0/0 in every rotation.
    factor[diagonal, diagonal] += np.where(abs(factor[diagonal, diagonal]) < 1e-100, 1e-99, 0.0)
    return factor[:width], (factor[width:, width:] ** 2).sum(axis=0)


def fold(factor: Array, width: int) -> tuple[Array, list[Array]]:
    """Drop the first `width` columns of factors shaped (rows, columns, ...batch).

    Their rows are folded into the rest by Givens rotations. Returns the smaller factors, and
    what each row leaves in the right-hand columns. Entries below the diagonal are never read.
    """
    source = factor[width:, width:]
    if source[:1, :1].size <= _FEW_NODES:
        return _fold_few(source, factor[:width, width:])
    folded = np.empty(source.shape)
    tails = []
    for extra in factor[:width, width:]:
        for row in range(len(source)):
            a, b, kept = source[row, row], extra[0], source[row, row + 1 :]
            length = a * a
            length += b * b
            np.sqrt(length, out=length)
            cos, sin = a / length, b / length
            folded[row, row] = length
            following = cos * extra[1:]
            following -= sin * kept
            np.multiply(cos, kept, out=folded[row, row + 1 :])
            folded[row, row + 1 :] += sin * extra[1:]
            extra = following
        source = folded
        tails.append(extra)
    return folded, tails


def _fold_few(source: Array, extras: Array) -> tuple[Array, list[Array]]:
    """In a third of the calls: two rows are one of complex numbers, which a product rotates."""
    pairs, tails = source.astype(complex), []
    for extra in extras:
        for row in range(len(pairs)):
            pair = pairs[row, row:]
            pair.imag = extra
            pair *= abs(first := pair[0]) / first
            extra = pair.imag[1:]
        tails.append(extra.copy())
    return pairs.real, tails


class Walk:
    """One pass over the tree."""

    #: The batch axis of what nodes carry.
    axis: ClassVar[int] = -1
    #: Leaves in one job.
    job_leaves: ClassVar[int] = 2**23

    def __init__(self, plan: TreePlan) -> None:
        self.plan = plan
        self.depth = len(plan.widths)
        #: Columns still undecided at each level.
        self.left = [sum(plan.widths[level:]) for level in range(self.depth + 1)]
        self._split, self._workers, self._title = 0, Workers(), ""

    def run(self, root: Nodes, workers: Workers, title: str) -> Any:
        """Visit every leaf below `root`, which holds what one node carries."""
        jobs = max(self.plan.leaves // self.job_leaves, 1)
        split = self.plan.n_certain + min(int(math.log2(jobs)), _MAX_SPLIT)
        self._split = min(split, self.depth - 1) if jobs > 1 else 0
        self._workers, self._title = workers, title
        with one_blas_thread():
            return self.visit(0, (np.zeros((3, 1), dtype=np.int64), *root))

    def visit(self, level: int, nodes: Nodes) -> Any:
        count = nodes[0].shape[1]
        if not count:
            return self.nothing(level)
        if level == self.depth:
            return self.leaves(nodes)
        if level and level == self._split:
            jobs = ((self.fresh(k), level, self.select(nodes, [k])) for k in range(count))
            with closing(self._workers.map(_visit, jobs, count, self._title)) as results:
                return self.gather(results)
        can_take, can_drop = self.allowed(level, nodes)
        takers, droppers = self.select(nodes, can_take), self.select(nodes, can_drop)
        step = np.array([[1 << level], [1], [self.plan.widths[level]]])
        taken = (takers[0] + step, *self.take(level, takers))
        cut = taken[0].shape[1]
        if not droppers[0].shape[1]:
            with_it, without = self.visit(level + 1, taken), self.nothing(level + 1)
        elif level < self._split or cut + droppers[0].shape[1] <= self.batch(level + 1):
            dropped = (droppers[0], *self.drop(level, droppers))
            with_it, without = self.halves(self.visit(level + 1, self.join(taken, dropped)), cut)
        elif level in self.plan.weak:
            without = self.visit(level + 1, (droppers[0], *self.drop(level, droppers)))
            with_it = self.visit(level + 1, taken)
        else:
            with_it = self.visit(level + 1, taken)
            without = self.visit(level + 1, (droppers[0], *self.drop(level, droppers)))
        return self.merge(level, takers, (with_it, can_take), (without, can_drop))

    def allowed(self, level: int, nodes: Nodes) -> tuple[Array | None, Array | None]:
        """Masks of the nodes that may take the group and that may drop it; None for all."""
        plan, (bits, size, width) = self.plan, nodes[0]
        take, drop = [], []
        if plan.needs[level] or plan.clashes[level]:
            take.append(bits & (plan.needs[level] | plan.clashes[level]) == plan.needs[level])
        if plan.needs[level] & plan.clashes[level]:
            take.append(np.zeros(len(bits), dtype=bool))
        if level >= plan.max_size:
            take.append(size < plan.max_size)
        if self.left[0] - self.left[level + 1] > plan.max_width:
            take.append(width + plan.widths[level] <= plan.max_width)
        if plan.tolerance:
            take.append(self.pivots(level, nodes) > plan.tolerance)
        if level < plan.n_certain:
            drop.append(np.zeros(len(bits), dtype=bool))
        if plan.needed_by[level]:
            drop.append(bits & plan.needed_by[level] == 0)
        if self.depth - level <= plan.min_size:
            drop.append(size + self.depth - level > plan.min_size)
        if (useful := self.useful(level, nodes)) is not None:
            take.append(useful[0])
            drop.append(useful[1])
        return _all_of(take), _all_of(drop)

    def select(self, nodes: Nodes, which: Any) -> Nodes:
        if which is None:
            return nodes
        index = which if isinstance(which, list) else np.flatnonzero(which)
        return (nodes[0].take(index, axis=1), *(a.take(index, axis=self.axis) for a in nodes[1:]))

    def join(self, first: Nodes, second: Nodes) -> Nodes:
        carried = (np.concatenate(pair, axis=self.axis) for pair in zip(first[1:], second[1:]))
        return (np.concatenate([first[0], second[0]], axis=1), *carried)

    def batch(self, level: int) -> int:
        """The most nodes to hold at once at a level."""
        return min(2**15, max(2**19 // (self.left[level] + 1) ** 2, 2))

    def pivots(self, level: int, nodes: Nodes) -> Array:
        """The smallest pivot that taking the group would meet, for each node."""
        diagonal = np.arange(self.plan.widths[level])
        pivots = abs(nodes[1][diagonal, diagonal])
        return pivots.reshape(-1, pivots.shape[-1]).min(axis=0)

    def useful(self, level: int, nodes: Nodes) -> tuple[Array, Array] | None:
        """Masks of the nodes whose two children are worth a visit, if some are not."""
        return None

    def take(self, level: int, nodes: Nodes) -> Nodes:
        raise NotImplementedError

    def drop(self, level: int, nodes: Nodes) -> Nodes:
        raise NotImplementedError

    def leaves(self, nodes: Nodes) -> Any:
        raise NotImplementedError

    def fresh(self, job: int) -> Walk:
        """The same walk with nothing counted yet, for one job."""
        raise NotImplementedError

    def gather(self, jobs: Any) -> Any:
        """Absorb the (walk, result) of each job, and join the results."""
        raise NotImplementedError

    # A walk that returns something up the tree overrides these three.

    def nothing(self, level: int) -> Any:
        return None

    def halves(self, result: Any, cut: int) -> tuple[Any, Any]:
        return None, None

    def merge(self, level: int, takers: Nodes, taken: Any, dropped: Any) -> Any:
        return None


def _all_of(masks: list[Array]) -> Array | None:
    if not masks:
        return None
    mask = np.logical_and.reduce(masks)
    return None if mask.all() else mask


def _visit(walk: Walk, level: int, nodes: Nodes) -> tuple[Walk, Any]:
    return walk, walk.visit(level, nodes)
