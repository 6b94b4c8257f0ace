"""The subsets of highest score, by branch and bound.

A node has some groups in, some out, and the rest free. Its *largest model* holds the free ones too,
and no model below it has a smaller RSS. The node keeps that model's RSS, its coefficients b of the
free columns and their block V of (X'X)⁻¹, as the matrix [[−RSS, b'], [b, V]]. To take a group is to
delete its rows and columns. To drop it is to take their Schur complement, which adds the group's
*loss*, b'V⁻¹b, to the RSS.

Dropping several groups costs at least the greatest of their losses. So a model that keeps r free
groups has at least the node's RSS plus the (r + 1)th greatest loss. That bounds any score which
rises with the fit, and which for a given fit is highest at the fewest or the most columns.

Cross-products lose digits. So nearly dependent groups are decided first, with a QR for each choice,
and the bound leaves a margin for what rounding remains. It only rules models out: those that are
left are scored by the caller.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.priors import LogPrior
from modelavg.engines.least_squares.tree_scores import RssRule
from modelavg.numerics.qr import independent, square_factor
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import one_blas_thread
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights

#: Elements in the matrices of one batch.
_BATCH = 2**18
#: What a QR counts for, in nodes.
_QR_COST = 100
#: The greatest condition number of V, scaled to a unit diagonal, with which a search starts.
_CONDITION = 1e8
#: The nodes of each level from which the size of a search is estimated.
_SAMPLED = 96
_ROUNDING = 64 * np.finfo(float).eps
#: With more columns than this, the nodes that wait would not fit in memory.
_MAX_COLUMNS = 300


class BestSubsets(NamedTuple):
    """The best models so far, and whether no other can be among them."""

    subsets: ScoredSubsets
    proven: bool
    #: The models that were scored: one for each node that was split, and the starts.
    n_scored: int


def best_subsets(
    target: SubsetWeights, known: ScoredSubsets, budget: int, top: int = 1, delta: float = np.inf
) -> BestSubsets:
    """The `top` best models, as far as `delta` from the best, given some that are `known`.

    The search splits at most `budget` nodes, and does not start if it would clearly need more.
    As many models as were known stay in the answer.
    """
    space, regression, rules = target.space, target.score.regression, target.space.constraints
    # Without a fit of the largest model there is no bound.
    if regression.basis.sum() > regression.max_width or regression.width > _MAX_COLUMNS:
        return BestSubsets(known, False, len(known.scores))
    most = max(top, len(known.scores))

    def offer(members: Array) -> float:
        nonlocal known
        known = known.joined(target.scored(members)).best(most)
        last = known.scores[top - 1] if len(known.scores) >= top else -np.inf
        return max(last, known.scores.max(initial=-np.inf) - delta / 2)

    limits = rules.needs, rules.clashes, rules.min_size, rules.max_size
    tree = BranchAndBound(
        regression, space.term_groups.columns, *limits, target.score.rule, target.prior
    )
    with one_blas_thread():
        threshold = offer(known.members[:0])
        # With fewer models known than wanted, the threshold has yet to rise.
        if threshold > -np.inf and tree.expected_splits(threshold, 2 * budget) > 2 * budget:
            return BestSubsets(known, False, len(known.scores))
        splits = tree.search(offer, threshold, budget)
    return BestSubsets(known, splits <= budget, splits + len(known.scores))


class Nodes(NamedTuple):
    """A batch of nodes, on the first axis. Their free groups have the same widths, widest first."""

    free: Array
    #: Masks over all the groups: those that are in, and those that are in or free.
    inside: Array
    largest: Array
    #: The part of the log prior that the groups which are in have by themselves.
    bonus: Array
    matrix: Array
    #: Under a dilution prior, the free columns' cross-products given those that are in.
    dilution: Array

    def select(self, which: Array | slice) -> Nodes:
        return Nodes(*(part[which] for part in self))


class Rounding(NamedTuple):
    """Bounds on the error of an RSS: as a share of it, and in its root."""

    relative: float
    absolute: float

    def least(self, rss: Array) -> Array:
        return np.maximum(np.sqrt(rss * (1 - self.relative)) - self.absolute, 0.0) ** 2


class Root(NamedTuple):
    """A node from a QR of its own, and the rounding below it."""

    node: Nodes
    rounding: Rounding


@dataclass(frozen=True)
class BranchAndBound:
    """The subsets of `term_groups`, each some columns of `regression`, under a rule and a prior."""

    regression: SubsetRegression
    term_groups: Sequence[Array]
    #: `needs[u, v]`: u enters only with v. `clashes[u, v]`: never both.
    needs: Array
    clashes: Array
    min_size: int
    max_size: int
    rule: RssRule
    prior: LogPrior

    @cached_property
    def widths(self) -> Array:
        return np.array([len(term_group) for term_group in self.term_groups])

    def search(self, offer: Callable[[Array], float], threshold: float, budget: int) -> int:
        """Pass to `offer` the masks of all models that may beat the threshold, which it may raise.

        Returns the number of nodes that were split. If it exceeds `budget`, the search gave up.
        """
        splits = 0
        for root in self._roots():
            if (splits := splits + _QR_COST) > budget:
                break
            if root is None:
                continue
            waiting = _Waiting(self.widths)
            waiting.add(self._hopeful(root.node, root.rounding, threshold))
            while waiting.counts and splits <= budget:
                if not (nodes := waiting.next_batch()).free.size:
                    threshold = offer(nodes.inside)
                    continue
                splits += len(nodes.free)
                for children in self._children(nodes):
                    waiting.add(self._hopeful(children, root.rounding, threshold))
        return splits

    def expected_splits(self, threshold: float, most: float) -> float:
        """About how many nodes a search would split, from a sample of each level (Knuth 1975).

        The count stops once it passes `most`.
        """
        rng, splits = np.random.default_rng(0), 0.0
        for root in self._roots():
            if (splits := splits + _QR_COST) > most:
                break
            if root is None:
                continue
            nodes, stands_for = self._hopeful(root.node, root.rounding, threshold), 1.0
            while nodes.free.size and (splits := splits + stands_for * len(nodes.free)) <= most:
                hopeful = (
                    self._hopeful(c, root.rounding, threshold) for c in self._children(nodes)
                )
                nodes = Nodes(*map(np.concatenate, zip(*hopeful)))
                stands_for *= max(len(nodes.free) / _SAMPLED, 1)
                nodes = nodes.select(rng.permutation(len(nodes.free))[:_SAMPLED])
        return splits

    def _roots(self) -> Iterator[Root | None]:
        """Nodes that cover the subsets between them, and None for each other QR on the way."""
        choices = [
            (
                np.zeros(len(self.term_groups), dtype=bool),
                np.ones(len(self.term_groups), dtype=bool),
            )
        ]
        while choices:
            root = self._root(*choices.pop())
            choices += [] if isinstance(root, Root) else root
            yield root if isinstance(root, Root) else None

    def _columns(self, term_groups: Array) -> Array:
        return np.concatenate(
            [
                np.empty(0, dtype=np.intp),
                *(self.term_groups[term_group] for term_group in term_groups),
            ]
        )

    def _root(self, inside: Array, largest: Array) -> Root | list[tuple[Array, Array]]:
        """The node with these masks; or if its free columns are too dependent, its children's."""
        free = np.flatnonzero(largest & ~inside)
        free = free[np.argsort(-self.widths[free], kind="stable")]
        fixed, columns = self._columns(np.flatnonzero(inside)), self._columns(free)
        order, k = np.concatenate([fixed, columns]), len(fixed)
        data, owners = self.regression.matrix[:, order], np.repeat(free, self.widths[free])
        basis = independent(data, self.regression.tolerance)
        if not basis[:k].all():
            return []
        if not basis.all():
            return self._decide(inside, largest, owners[np.argmin(basis) - k])
        factor = square_factor(np.column_stack([data, self.regression.matrix[:, -1]]))
        inverse = np.linalg.inv(factor[:-1, :-1])
        root, condition = inverse[k:, k:], 1.0
        if len(root):
            directions, lengths, _ = np.linalg.svd(root / np.linalg.norm(root, axis=1)[:, None])
            if (condition := (lengths[0] / lengths[-1]) ** 2) > _CONDITION:
                return self._decide(inside, largest, owners[np.argmax(abs(directions[:, -1]))])
        b = inverse[k:] @ factor[:-1, -1]
        matrix = np.block([[-(factor[-1:, -1:] ** 2), b], [b[:, None], root @ root.T]])
        bonus = 0.0 if self.prior.by_group is None else self.prior.by_group[inside].sum()
        dilution = np.empty((0, 0))
        if self.prior.dilution is not None:
            diluted = square_factor(self.prior.dilution.matrix[:, order])
            bonus += self.prior.power * np.log(diluted.diagonal()[:k] ** 2 + 1e-300).sum()
            dilution = np.pad(diluted[k:, k:].T @ diluted[k:, k:], (1, 0))
        of_qr = np.linalg.norm(data) * np.linalg.norm(inverse) * np.linalg.norm(factor[:, -1])
        node = (np.asarray(part)[None] for part in (free, inside, largest, bonus, matrix, dilution))
        return Root(Nodes(*node), Rounding(_ROUNDING * condition, _ROUNDING * of_qr))

    def _decide(self, inside: Array, largest: Array, term_group: int) -> list[tuple[Array, Array]]:
        chosen = np.arange(len(inside)) == term_group
        children = (inside | chosen, largest), (inside, largest & ~chosen)
        allowed = self._allowed(inside[None], largest[None])
        return [child for child, may in zip(children, allowed) if may[0, term_group]]

    def _allowed(self, inside: Array, largest: Array) -> tuple[Array, Array]:
        """By node and group: whether it may be taken, and whether it may be dropped."""
        inside, outside = inside.astype(np.float32), (~largest).astype(np.float32)
        return outside @ self.needs.T + inside @ self.clashes == 0, inside @ self.needs == 0

    def _losses(self, nodes: Nodes) -> Array:
        """By node and free group, b'V⁻¹b."""
        steps = _pivots(nodes.matrix, self.widths[nodes.free[0]])
        return np.hstack(
            [nodes.free[:, :0], *(sum(b * b / v for b, v in term_group) for term_group in steps)]
        )

    def _bonuses(self, nodes: Nodes) -> Array:
        """By node and free group, its log prior if it is taken next. Later it can only be less."""
        by_group = self.prior.by_group
        bonuses = np.zeros(nodes.free.shape) if by_group is None else by_group[nodes.free]
        if nodes.dilution.shape[1] > 1:
            steps = _pivots(nodes.dilution, self.widths[nodes.free[0]])
            logs = [
                sum(np.log(abs(pivot) + 1e-7) for _, pivot in term_group) for term_group in steps
            ]
            bonuses += self.prior.power * np.hstack(logs)
        return bonuses

    def _hopeful(self, nodes: Nodes, rounding: Rounding, threshold: float) -> Nodes:
        """The nodes below which a model may beat the threshold. Row r is for r more groups."""
        if not len(nodes.free):
            return nodes
        rss = np.zeros((nodes.free.shape[1] + 1, len(nodes.free)))
        rss[:-1] = np.sort(self._losses(nodes)).T[::-1]
        rss = np.maximum(rounding.least(rss - nodes.matrix[:, 0, 0]), self.regression.floor)
        free, most = self.widths[nodes.free[0]], self.regression.max_width
        narrowest, widest = (
            nodes.inside @ self.widths + np.append(0, np.cumsum(order))[:, None]
            for order in (free[::-1], free)
        )
        sizes, bonus = nodes.inside.sum(axis=1) + np.arange(len(rss))[:, None], None
        if self.prior.has_bonus:
            best = np.cumsum(np.sort(self._bonuses(nodes)).T[::-1], axis=0)
            bonus = nodes.bonus + np.pad(best, ((1, 0), (0, 0)))
        scores = self._scores(rss, narrowest)
        if len(set(free)) > 1:  # near saturation, the robust prior on g favours more columns
            scores = np.maximum(scores, self._scores(rss, widest))
        # The margin is for the rounding of the rule itself.
        reaches = scores + self.prior.total(sizes, bonus) > threshold - 1e-6
        reaches &= (self.min_size <= sizes) & (sizes <= self.max_size) & (narrowest <= most)
        return nodes.select(np.flatnonzero(reaches.any(axis=0)))

    def _scores(self, rss: Array, widths: Array) -> Array:
        widths = np.minimum(widths, self.regression.max_width)
        return self.rule.log_marginal(rss.ravel(), widths.ravel()).reshape(rss.shape)

    def _children(self, nodes: Nodes) -> Iterator[Nodes]:
        """The nodes with one group taken, and with it dropped. Their matrices are overwritten.

        A node decides a group that the constraints have decided, or else the one whose loss costs
        most. So that the children stay a batch, all decide a group of the same width.
        """
        widths, each = self.widths[nodes.free[0]], np.arange(len(nodes.free))
        urgency, allowed = self._losses(nodes) / widths, None
        if self.needs.any() or self.clashes.any():
            allowed = np.array(self._allowed(nodes.inside, nodes.largest))
            urgency[~(allowed[0] & allowed[1])[each[:, None], nodes.free]] = np.inf
        width = int(np.bincount(widths[urgency.argmax(axis=1)]).argmax())
        chosen = np.where(widths == width, urgency, -1.0).argmax(axis=1)
        term_groups, last = nodes.free[each, chosen], np.flatnonzero(widths == width)[-1]
        bonus = self._bonuses(nodes)[each, chosen] if self.prior.has_bonus else 0.0
        nodes.free[each, chosen] = nodes.free[:, last]
        free = np.delete(nodes.free, last, 1)
        mask = np.arange(len(self.term_groups)) == term_groups[:, None]
        starts = 1 + np.cumsum(widths) - widths
        with_it, without = _eliminate(nodes.matrix, starts[chosen], starts[last], width)
        before = given = nodes.dilution
        if nodes.dilution.size:
            before, given = _eliminate(nodes.dilution, starts[chosen], starts[last], width)
        taken = Nodes(free, nodes.inside | mask, nodes.largest, nodes.bonus + bonus, with_it, given)
        dropped = Nodes(free, nodes.inside, nodes.largest & ~mask, nodes.bonus, without, before)
        for side, children in enumerate((taken, dropped)):
            yield children if allowed is None else children.select(allowed[side, each, term_groups])


class _Waiting:
    """The nodes that wait to be split, by the widths of their free groups."""

    def __init__(self, widths: Array) -> None:
        self.widths = widths
        self.nodes: dict[bytes, list[Nodes]] = defaultdict(list)
        self.counts: Counter[bytes] = Counter()

    def add(self, nodes: Nodes) -> None:
        if len(nodes.free):
            key = self.widths[nodes.free[0]].tobytes()
            self.nodes[key].append(nodes)
            self.counts[key] += nodes.matrix.size

    def next_batch(self) -> Nodes:
        """The deepest nodes that fill a batch, which bounds the memory; else the highest."""
        full = [key for key, count in self.counts.items() if count >= _BATCH or not key]
        if sum(self.counts.values()) > 32 * _BATCH:
            full = list(self.counts)
        key = min(full, key=len) if full else max(self.counts, key=len)
        batch, size = [], 0
        while self.nodes[key] and size < _BATCH:
            batch.append(self.nodes[key].pop())
            size += batch[-1].matrix.size
        self.counts -= Counter({key: size})
        return Nodes(*map(np.concatenate, zip(*batch)))


def _pivots(matrix: Array, widths: Array) -> Iterator[list[tuple[Array, Array]]]:
    """For the groups of each width: each of their columns' entry in row 0 and its pivot, given the
    group's earlier columns. Both are by node and group."""
    start = 1
    for width, count in zip(*(a[::-1] for a in np.unique(widths, return_counts=True))):
        its_columns = slice(start, start := start + width * count)
        if width == 1:
            yield [(matrix[:, 0, its_columns], matrix.diagonal(axis1=1, axis2=2)[:, its_columns])]
            continue
        index = np.pad(
            np.arange(its_columns.start, its_columns.stop).reshape(count, width), ((0, 0), (1, 0))
        )
        blocks, steps = matrix[:, index[:, :, None], index[:, None]], []
        for _ in range(width):
            steps.append((blocks[..., 0, -1], blocks[..., -1, -1]))
            blocks = _schur(blocks[..., :-1, :-1], blocks[..., -1, :-1], blocks[..., -1, -1])
        yield steps


def _eliminate(matrix: Array, starts: Array, last: int, width: int) -> tuple[Array, Array]:
    """The matrices without the `width` columns at `starts`, and those columns' Schur complements.

    The columns at `last` take their place, which overwrites `matrix`.
    """
    each, its_columns = np.arange(len(matrix))[:, None], starts[:, None] + np.arange(width)
    gone, rows = slice(last, last + width), matrix[each, its_columns]
    block = rows[each, :, its_columns]
    rows[each, :, its_columns] = rows[:, :, gone].transpose(0, 2, 1)
    matrix[each, its_columns] = matrix[:, gone]
    matrix[each, :, its_columns] = matrix[:, :, gone].transpose(0, 2, 1)
    if gone.stop == matrix.shape[1]:  # the usual case needs no copy
        rest, rows = matrix[:, :last, :last], rows[:, :, :last]
    else:
        rest, rows = np.delete(np.delete(matrix, gone, 1), gone, 2), np.delete(rows, gone, 2)
    complement = rest
    for j in reversed(range(width)):
        pivot, row = block[:, j, j], rows[:, j]
        complement = _schur(complement, row, pivot)
        rows = rows[:, :j] - (block[:, :j, j] / pivot[:, None])[..., None] * row[:, None]
        block = _schur(block[:, :j, :j], block[:, j, :j], pivot)
    return rest, complement


def _schur(rest: Array, row: Array, pivot: Array) -> Array:
    """rest − row·row'/pivot."""
    update = np.einsum("...i,...j->...ij", row / np.maximum(pivot, 1e-300)[..., None], row)
    return np.subtract(rest, update, out=update)
