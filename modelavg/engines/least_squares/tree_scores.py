"""Scores of all subsets, and the weighted moments of their coefficients.

A node holds the triangular factor of the undecided columns and y, and the RSS that no choice
among them can remove. Taking a column removes the factor's first row and column; dropping it
folds that row into the rest. So the work per model is constant.

On the way up, a node returns the mean and covariances of the undecided columns' coefficients over
its subtree. The row that a take removed makes that column's coefficient one linear function of
the later ones throughout the subtree, so the moments gain a row; then the two children merge as
in a pairwise variance update. No model's coefficients are formed and no cross-product is taken.
Where the shrinkage t varies, it is carried as a last coordinate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.priors import LogPrior
from modelavg.engines.least_squares.tally import LOG_ZERO, Tally
from modelavg.engines.least_squares.tree import Nodes, TreePlan, Walk, fold, root_factor
from modelavg.numerics.moments import Moments, ShrinkageMoments
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import Workers


class RssRule(Protocol):
    """A model's log marginal likelihood, from its RSS and its number of optional columns."""

    @property
    def shrinkage_varies(self) -> bool:
        """Whether the shrinkage t differs between models."""

    def log_marginal(self, rss: Array, width: Array) -> Array: ...

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        """The log marginal and the shrinkage together, which may share their work."""


class ScoreWalk(Walk):
    """Tallies every model's score. Nodes carry factor, RSS, and the prior's bonus and factor."""

    def __init__(
        self,
        plan: TreePlan,
        rule: RssRule,
        prior: LogPrior,
        floor: float,
        tallies: Callable[[int], Tally],
    ) -> None:
        super().__init__(plan)
        self.rule, self.floor, self.tallies = rule, floor, tallies
        # Jobs carry the prior, and have no use for its matrix.
        self.prior = LogPrior(prior.by_size, prior.by_group, None, prior.power)
        self.tally = tallies(0)

    def start(
        self,
        regression: SubsetRegression,
        prior: LogPrior,
        order: Array,
        workers: Workers,
        more: Nodes = (),
    ) -> Any:
        """Walk the tree of `regression`, whose columns `order` puts in the order of the levels.

        `more` is whatever else the root of a subclass carries.
        """
        factor, rss = root_factor(regression.matrix[:, np.append(order, -1)], len(order))
        root = [factor[..., None], rss]
        if prior.has_bonus:
            root.append(np.zeros(1))
        if prior.dilution is not None:
            root.append(root_factor(prior.dilution.matrix[:, order], len(order))[0][..., None])
        return self.run((*root, *more), workers, "Enumerating")

    def take(self, level: int, nodes: Nodes) -> Nodes:
        width = self.plan.widths[level]
        child = [nodes[1][width:, width:], *nodes[2:]]
        if self.prior.by_group is not None:
            child[2] = child[2] + self.prior.by_group[self.plan.term_groups[level]]
        if len(child) == 4:
            diagonal = np.arange(width)
            log_det = 2 * np.log(abs(child[3][diagonal, diagonal])).sum(axis=0)
            child[2:] = child[2] + self.prior.power * log_det, child[3][width:, width:]
        return tuple(child)

    def drop(self, level: int, nodes: Nodes) -> Nodes:
        width = self.plan.widths[level]
        factor, tails = fold(nodes[1], width)
        rss = nodes[2]
        for tail in tails:
            rss = tail[0] * tail[0] + rss
        return (factor, rss, *nodes[3:4], *(fold(other, width)[0] for other in nodes[4:]))

    def leaves(self, nodes: Nodes) -> Any:
        self._count(nodes, self.rule.log_marginal(self._rss(nodes), nodes[0][2]))

    def _rss(self, nodes: Nodes) -> Array:
        return np.maximum(nodes[2], self.floor) if self.floor else nodes[2]

    def _count(self, nodes: Nodes, scores: Array) -> Array:
        bits, sizes, _ = nodes[0]
        bonus = nodes[3] if len(nodes) > 3 else None
        if bonus is not None or self.prior.by_size is not None:
            scores += self.prior.total(sizes, bonus)
        return self.tally.add(bits, scores, sizes, bonus)

    def fresh(self, job: int) -> ScoreWalk:
        walk = type(self)(self.plan, self.rule, self.prior, self.floor, self.tallies)
        walk.tally = self.tallies(job + 1)
        return walk

    def gather(self, jobs: Iterable[tuple[ScoreWalk, Any]]) -> Any:
        results = []
        for walk, result in jobs:
            self.tally.absorb(walk.tally)
            results.append(result)
        return results


class Subtrees(NamedTuple):
    """For each node: its weight over exp(`shift`), and its mean.

    `scale` and `cov`, which is (within, between), come times that weight, so that they add.
    """

    shift: float
    mass: Array
    scale: Array
    mean: Array
    cov: Array


Child = tuple[Subtrees, "Array | None"]


class MomentWalk(ScoreWalk):
    """Also brings the coefficients' moments up the tree."""

    def moments(self, root: Subtrees, order: Array, width: int) -> Moments:
        """The root's moments, over the `width` columns of the regression."""
        where = np.append(order, width) if self.rule.shrinkage_varies else order
        length = width + self.rule.shrinkage_varies
        mean, inclusion, cov = np.zeros(length), np.ones(length), np.zeros((2, length, length))
        mean[where] = root.mean[:, 0]
        cov[:, where[:, None], where] = root.cov[..., 0] / root.mass
        if not self.rule.shrinkage_varies:
            t = self.rule.evaluate(np.ones(1), np.zeros(1, dtype=int))[1].t
            mean, cov[1] = t * mean, t * t * cov[1]
        with_it, without = self.tally.sides[:, self.plan.term_groups]
        inclusion[order] = np.repeat(with_it / (with_it + without), self.plan.widths)
        noise = self.tally.noise[0] / self.tally.sizes.sum()
        scale = root.scale[0] / root.mass[0]
        return Moments(self.tally.log_total, mean, cov[0], cov[1], inclusion, scale, noise)

    def _evaluate(self, nodes: Nodes) -> tuple[Array, ShrinkageMoments]:
        return self.rule.evaluate(self._rss(nodes), nodes[0][2])

    def leaves(self, nodes: Nodes) -> Subtrees:
        scores, shrinkage = self._evaluate(nodes)
        weights = self._count(nodes, scores)
        self.tally.noise += weights @ shrinkage.noise
        count = len(weights)
        if shrinkage.var_t is None:
            mean, cov = np.empty((0, count)), np.empty((2, 0, 0, count))
        else:
            mean, cov = np.reshape(shrinkage.t, (1, count)), np.zeros((2, 1, 1, count))
            np.multiply(shrinkage.var_t, weights, out=cov[0, 0, 0])
        return Subtrees(self.tally.shift, weights, shrinkage.scale * weights, mean, cov)

    def nothing(self, level: int) -> Subtrees:
        size = self.left[level] + self.rule.shrinkage_varies
        none = np.empty(0)
        return Subtrees(LOG_ZERO, none, none, np.empty((size, 0)), np.empty((2, size, size, 0)))

    def halves(self, result: Subtrees, cut: int) -> tuple[Subtrees, Subtrees]:
        shift, mass, scale, mean, cov = result
        return (
            Subtrees(shift, mass[:cut], scale[:cut], mean[:, :cut], cov[..., :cut]),
            Subtrees(shift, mass[cut:], scale[cut:], mean[:, cut:], cov[..., cut:]),
        )

    def gather(self, jobs: Iterable[tuple[ScoreWalk, Any]]) -> Subtrees:
        results = [self._current(result) for result in super().gather(jobs)]
        parts = zip(*(result[1:] for result in results))
        return Subtrees(self.tally.shift, *(np.concatenate(part, axis=-1) for part in parts))

    def _current(self, result: Subtrees) -> Subtrees:
        """The same subtrees, weighed against the best score so far."""
        if result.shift == self.tally.shift:
            return result
        shift, mass, scale, mean, cov = result
        ratio = np.exp(shift - self.tally.shift)
        return Subtrees(self.tally.shift, mass * ratio, scale * ratio, mean, cov * ratio)

    def merge(self, level: int, takers: Nodes, taken: Child, dropped: Child) -> Subtrees:
        (first, can_take), (second, can_drop) = taken, dropped
        first, second = self._current(first), self._current(second)
        sides, width = self.tally.sides[:, self.plan.term_groups[level]], self.plan.widths[level]
        sides[0] += first.mass.sum()
        _, with_it, scale, mean, cov = _scattered(_lift(takers[1], width, first), can_take)
        if not len(second.mass):
            return Subtrees(self.tally.shift, with_it, scale, mean, cov)
        sides[1] += second.mass.sum()
        _, without, other_scale, other_mean, other_cov = _scattered(second, can_drop)
        mass = with_it + without
        per_mass = 1 / (mass + 1e-300)
        share, gap = with_it * per_mass, mean.copy()
        gap[width:] -= other_mean
        cov[:, width:, width:] += other_cov
        cov[1] += (share * without * gap)[:, None] * gap
        # Not as a step from one mean to the other, which would drown a rare term's in rounding.
        mean *= share
        mean[width:] += (per_mass * without) * other_mean
        return Subtrees(self.tally.shift, mass, scale + other_scale, mean, cov)


class InclusionWalk(MomentWalk):
    """Brings only the weights up the tree, in under half the time. Its moments are all 0."""

    def moments(self, root: Subtrees, order: Array, width: int) -> Moments:
        return super().moments(
            self._of_mass(root.mass, self.left[0] + self.rule.shrinkage_varies), order, width
        )

    def _of_mass(self, mass: Array, size: int = 0) -> Subtrees:
        mean, cov = np.zeros((size, len(mass))), np.zeros((2, size, size, len(mass)))
        return Subtrees(self.tally.shift, mass, mass, mean, cov)

    def leaves(self, nodes: Nodes) -> Subtrees:
        return self._of_mass(
            self._count(nodes, self.rule.log_marginal(self._rss(nodes), nodes[0][2]))
        )

    def nothing(self, level: int) -> Subtrees:
        return self._of_mass(np.empty(0))

    def merge(self, level: int, takers: Nodes, taken: Child, dropped: Child) -> Subtrees:
        sides = [_scatter(self._current(child).mass, mask) for child, mask in (taken, dropped)]
        self.tally.sides[:, self.plan.term_groups[level]] += sides[0].sum(), sides[1].sum()
        return self._of_mass(sides[0] + sides[1])


def scoring_root(scored: SubsetRegression, order: Array) -> Nodes:
    """What the root of a `PairedWalk` carries beyond that of a `MomentWalk`."""
    factor, rss = root_factor(scored.matrix[:, np.append(order, -1)], len(order))
    return factor[..., None], rss


class PairedWalk(MomentWalk):
    """Nodes also carry, last, the factor and the RSS of the regression that is scored."""

    def take(self, level: int, nodes: Nodes) -> Nodes:
        width = self.plan.widths[level]
        return (*super().take(level, nodes[:-2]), nodes[-2][width:, width:], nodes[-1])

    def drop(self, level: int, nodes: Nodes) -> Nodes:
        factor, tails = fold(nodes[-2], self.plan.widths[level])
        rss = nodes[-1] + sum(tail[0] * tail[0] for tail in tails)
        return (*super().drop(level, nodes[:-2]), factor, rss)

    def _evaluate(self, nodes: Nodes) -> tuple[Array, ShrinkageMoments]:
        return self.rule.log_marginal(nodes[-1], nodes[0][2]), super()._evaluate(nodes)[1]

    def _count(self, nodes: Nodes, scores: Array) -> Array:
        return super()._count(nodes[:-2], scores)


def _lift(factor: Array, width: int, child: Subtrees) -> Subtrees:
    """A child's moments, with the taken columns added.

    With a fixed t the means are those of b, and are multiplied by t at the root.
    """
    size, count = len(child.mean) + width, len(child.mass)
    varies = size > len(factor)
    mean, cov = np.empty((size, count)), np.empty((2, size, size, count))
    mean[width:], cov[:, width:, width:] = child.mean, child.cov
    for row in reversed(range(width)):
        later, inverse = slice(row + 1, size), -1.0 / factor[row, row]
        # b_row = slopes · (later coefficients, −t)
        slopes = factor[row, row + 1 :] * inverse
        if varies:
            slopes[-1] *= -1.0
        np.einsum("in,in->n", slopes[: size - row - 1], mean[later], out=mean[row])
        if not varies:
            mean[row] -= slopes[-1]
            slopes = slopes[:-1]
        cov[:, row, later] = cov[:, later, row] = cross = np.einsum(
            "in,kjin->kjn", slopes, cov[:, later, later]
        )
        np.einsum("in,kin->kn", slopes, cross, out=cov[:, row, row])
        cov[0, row, row] += inverse * inverse * child.scale
    return Subtrees(child.shift, child.mass, child.scale, mean, cov)


def _scattered(subtrees: Subtrees, mask: Array | None) -> Subtrees:
    if mask is None:
        return subtrees
    return Subtrees(subtrees.shift, *(_scatter(values, mask) for values in subtrees[1:]))


def _scatter(values: Array, mask: Array | None) -> Array:
    """Values of the nodes in `mask`, with zeros for the others."""
    if mask is None:
        return values
    scattered = np.zeros((*values.shape[:-1], len(mask)))
    scattered[..., mask] = values
    return scattered
