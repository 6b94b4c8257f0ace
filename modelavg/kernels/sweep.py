"""The score of every one-unit change to each of many models, from swept cross-products.

Sweeping a column in or out is a rank-one update. Each model keeps only the vectors of its
updates, and the entries that scores need: y's column and the units' diagonal blocks. So a step
costs (updates × columns), not columns², and thousands of columns are no trouble.

Cross-products lose digits, and a small ridge keeps them finite. These scores guide the search;
every model that is reported is scored again exactly.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.kernels.qr import chunks
from modelavg.kernels.scoring import LogPrior, RssRule
from modelavg.kernels.subset_regression import SubsetRegression

_RIDGE = 1e-12
#: Updates between restarts from the cross-products, which also clear the rounding drift.
_UPDATES = 48


@dataclass(frozen=True)
class Moves:
    """Which one-unit changes stay within the candidates."""

    widths: Array
    min_size: int
    max_size: int
    max_width: int
    #: The units under some constraint, and among them, who needs and who excludes whom.
    bound: Array
    needs: Array
    clashes: Array

    def allowed(self, members: Array, sizes: Array) -> tuple[Array, Array]:
        """Masks of the units that may be added, and dropped if the least size is ignored."""
        add, drop = ~members, members
        if self.max_size < len(self.widths):
            add &= (sizes < self.max_size)[:, None]
        if self.max_width < self.widths.sum():
            add &= self.widths <= (self.max_width - members @ self.widths)[:, None]
        if len(self.bound):
            inside, drop = members[:, self.bound].astype(np.float32), members.copy()
            add[:, self.bound] &= (1 - inside) @ self.needs.T + inside @ self.clashes == 0
            drop[:, self.bound] &= inside @ self.needs == 0
        return add, drop


class _Swept:
    """One matrix of cross-products, swept on each model's columns. y comes last."""

    def __init__(self, gram: Array, widths: Array) -> None:
        self.gram, self.widths = gram, widths
        self.starts = np.cumsum(widths) - widths
        self.wide = [np.flatnonzero(widths == width) for width in np.unique(widths[widths > 1])]
        pairs = [
            self.starts[units] + np.array(np.triu_indices(widths[units[0]], 1))[:, :, None]
            for units in self.wide
        ]
        self.pairs = np.hstack([np.empty((2, 0), dtype=int), *(p.reshape(2, -1) for p in pairs)])

    def reset(self, members: Array, room: int) -> None:
        columns = np.repeat(members, self.widths, axis=1)
        counts = columns.sum(axis=1)
        self.rows = np.arange(len(members))
        self.updates = np.empty((len(members), counts.max() + room, len(self.gram)))
        self.inverses = np.empty(self.updates.shape[:2])
        self.used = 0
        self.diagonal = np.tile(self.gram.diagonal(), (len(members), 1))
        self.last = np.tile(self.gram[-1], (len(members), 1))
        self.inner = np.tile(self.gram[tuple(self.pairs)], (len(members), 1))
        order = np.argsort(~columns, axis=1, kind="stable")
        for step in range(counts.max()):
            self._pivot(order[:, step], (step < counts).astype(float))

    def flip(self, units: Array, signs: Array) -> None:
        """Sweep each model's unit in (sign 1) or out (−1), or leave the model alone (0)."""
        if not self.wide:
            return self._pivot(units, signs)
        widths = self.widths[units]
        for step in range(widths.max()):
            self._pivot(self.starts[units] + np.minimum(step, widths - 1), signs * (step < widths))

    def _pivot(self, columns: Array, signs: Array) -> None:
        rows, used = self.rows, self.used
        update = self.gram[columns]
        if used:
            loads = self.updates[rows, :used, columns] * self.inverses[:, :used]
            update -= (loads[:, None] @ self.updates[:, :used])[:, 0]
        before = self.diagonal[rows, columns]
        size = np.maximum(abs(before), _RIDGE)
        inverse = signs / size
        update[rows, columns] = signs * (size - 1)
        scaled = update * inverse[:, None]
        self.diagonal -= update * scaled
        self.diagonal[rows, columns] = np.where(signs, -inverse, before)
        self.last -= scaled * update[:, -1:]
        if self.wide:
            self.inner -= update[:, self.pairs[0]] * scaled[:, self.pairs[1]]
        self.updates[:, used], self.inverses[:, used] = update, inverse
        self.used += 1

    def changes(self, determinants: bool) -> Array:
        """For a flip of each unit: the fall in the RSS, or the rise in the log determinant."""
        first = self.starts if self.wide else slice(-1)
        change = _single(self.diagonal[:, first], self.last[:, first], determinants)
        done = 0
        for units in self.wide:
            width = self.widths[units[0]]
            own, upper = np.arange(width), np.triu_indices(width, 1)
            columns = self.starts[units] + own[:, None]
            block = np.zeros((len(self.rows), width, width, len(units)))
            block[:, own, own], side = self.diagonal[:, columns], self.last[:, columns]
            entries = self.inner[:, done : (done := done + len(upper[0]) * len(units))]
            block[:, upper[0], upper[1]] = entries.reshape(len(block), -1, len(units))
            for k in range(1, width):
                row = block[:, k - 1, k:]
                ratio = row / _away_from_zero(block[:, k - 1, k - 1, None])
                block[:, k:, k:] -= ratio[:, :, None] * row[:, None]
                side[:, k:] -= ratio * side[:, k - 1, None]
            change[:, units] = _single(block[:, own, own], side, determinants).sum(axis=1)
        return change


def _away_from_zero(pivots: Array) -> Array:
    return pivots + 1e-100


def _single(pivots: Array, side: Array, determinants: bool) -> Array:
    pivots = _away_from_zero(pivots)
    return np.log(abs(pivots)) if determinants else side * side / pivots


def _cross_products(block: SubsetRegression, order: Array) -> tuple[Array, Array]:
    """Cross-products of unit-length columns in `order`, and the lengths squared."""
    order = np.append(order, block.width)
    gram = block.gram[np.ix_(order, order)]
    squares = np.maximum(gram.diagonal(), 1e-300)
    gram /= np.outer(np.sqrt(squares), np.sqrt(squares))
    np.fill_diagonal(gram, 1 + _RIDGE)
    return gram, squares


class Neighbourhood:
    """A batch of models, and the log weights of their neighbours relative to their own."""

    def __init__(
        self, block: SubsetRegression, groups: Sequence[Array], rule: RssRule, prior: LogPrior
    ) -> None:
        order, self.widths = np.concatenate(groups), np.array([len(group) for group in groups])
        gram, squares = _cross_products(block, order)
        self.total, self.floor = squares[-1], max(block.floor, _RIDGE * squares[-1])
        self.swept = [_Swept(gram, self.widths)]
        if prior.dilution is not None:
            self.swept.append(_Swept(_cross_products(prior.dilution, order)[0], self.widths))
        self.rule, self.power, self.by_unit = rule, prior.power, prior.by_unit
        self.by_size = None if prior.by_size is None else np.pad(prior.by_size, 1, mode="edge")

    def fresh(self) -> Neighbourhood:
        """A copy to move about, which shares the cross-products."""
        other = copy.copy(self)
        other.swept = [copy.copy(swept) for swept in self.swept]
        return other

    def batches(self, members: Array) -> Iterator[Array]:
        """Stand at each of many models in turn, a batch at a time, and yield their positions."""
        widths = members @ self.widths
        order = np.argsort(widths, kind="stable")
        for part in chunks(len(order), (widths.max(initial=0) + 8) * self.widths.sum(), 2**19):
            self.reset(members[order[part]], room=0)
            yield order[part]

    def scores(self, members: Array) -> Array:
        """The log marginals of given models."""
        scores = np.empty(len(members))
        for batch in self.batches(members):
            rss = self._rss(self.swept[0].last[:, -1].copy())
            scores[batch] = self.rule.log_marginal(rss, self.width)
        return scores

    def _rss(self, shares: Array) -> Array:
        shares *= self.total
        return np.clip(shares, self.floor, max(self.total, self.floor), out=shares)

    def reset(self, members: Array, room: int = _UPDATES) -> None:
        self.members, self.sizes, self.width = members, members.sum(axis=1), members @ self.widths
        #: 1 where a flip adds the unit and −1 where it drops it.
        self.signs = 1 - 2 * members.astype(np.intp)
        for swept in self.swept:
            swept.reset(members, room * self.widths.max())

    def flip(self, units: Array, moving: Array) -> None:
        rows, first = self.swept[0].rows, self.swept[0]
        signs = self.signs[rows, units] * moving
        self.members[rows, units] ^= moving
        if first.used + self.widths.max() > first.updates.shape[1] or (
            first.used > self.width.max() + 2 * _UPDATES
        ):
            return self.reset(self.members)
        self.signs[rows, units] -= 2 * signs
        self.sizes += signs
        self.width += signs * self.widths[units]
        for swept in self.swept:
            swept.flip(units, signs)

    def log_ratios(self, max_width: int) -> Array:
        """The log weight after each flip, less the log weight now."""
        first = self.swept[0]
        rss = np.empty(first.last.shape[:1] + (len(self.widths) + 1,))
        np.subtract(first.last[:, -1:], first.changes(False), out=rss[:, :-1])
        rss[:, -1] = first.last[:, -1]
        width = np.zeros(rss.shape, dtype=np.intp)
        np.multiply(self.signs, self.widths, out=width[:, :-1])
        width += self.width[:, None]
        if max_width < len(first.gram) - 1:
            np.minimum(width, max_width, out=width)
        scores = self.rule.log_marginal(self._rss(rss.ravel()), width.ravel()).reshape(rss.shape)
        ratios = scores[:, :-1] - scores[:, -1:]
        if self.by_size is not None:
            now = self.sizes[:, None] + 1
            ratios += self.by_size.take(now + self.signs) - self.by_size.take(now)
        if self.by_unit is not None:
            ratios += self.signs * self.by_unit
        for dilution in self.swept[1:]:
            ratios += self.power * dilution.changes(True)
        return ratios
