"""The score of every one-group change to each of many models, by the sweep operator.

Sweeping a column in or out of the cross-products is a rank-one update (Goodnight 1979). Each model
keeps only the vectors of its updates, and the entries that scores need: y's column and the groups'
diagonal blocks. So a step costs (updates × columns), not columns².

Cross-products lose digits, and a small ridge keeps them finite. These scores guide the search;
every model that is reported is scored again exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.priors import LogPrior
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression

_RIDGE = 1e-12
#: Flips between restarts from the cross-products, which also clear the rounding drift.
_FLIPS = 48


@dataclass(frozen=True)
class CrossProducts:
    """Cross-products of unit-length columns, one group after another. y comes last."""

    gram: Array
    widths: Array
    #: Each group's first column.
    starts: Array
    #: The groups of several columns, grouped by width, and the pairs of columns within each.
    wide: list[Array]
    pairs: Array

    @classmethod
    def of(cls, regression: SubsetRegression, groups: Sequence[Array]) -> CrossProducts:
        order = np.concatenate([*groups, [-1]])
        gram = regression.gram[np.ix_(order, order)]
        lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        gram /= np.outer(lengths, lengths)
        np.fill_diagonal(gram, 1 + _RIDGE)
        widths = np.array([len(group) for group in groups])
        starts = np.cumsum(widths) - widths
        wide = [np.flatnonzero(widths == width) for width in np.unique(widths[widths > 1])]
        pairs = [
            (starts[term_groups] + np.array(np.triu_indices(widths[term_groups[0]], 1))[:, :, None])
            for term_groups in wide
        ]
        joined = np.hstack([np.empty((2, 0), dtype=int), *(p.reshape(2, -1) for p in pairs)])
        return cls(gram, widths, starts, wide, joined)


class Swept:
    """The cross-products swept on each model's columns, with room for `room` more pivots."""

    def __init__(self, products: CrossProducts, members: Array, room: int) -> None:
        gram, count = products.gram, len(members)
        columns = np.repeat(members, products.widths, axis=1)
        widths = columns.sum(axis=1)
        self.products, self.rows, self.used = products, np.arange(count), 0
        self.updates = np.empty((count, widths.max() + room, len(gram)))
        self.inverses = np.empty(self.updates.shape[:2])
        self.diagonal = np.tile(gram.diagonal(), (count, 1))
        self.response = np.tile(gram[-1], (count, 1))
        self.within_groups = np.tile(gram[tuple(products.pairs)], (count, 1))
        order = np.argsort(~columns, axis=1, kind="stable")
        for step in range(widths.max()):
            self._pivot(order[:, step], (step < widths).astype(float))

    @property
    def log_det(self) -> Array:
        """The log determinant of each model's cross-products: the product of its pivots."""
        inverses = self.inverses[:, : self.used]
        return -np.log(np.where(inverses, abs(inverses), 1.0)).sum(axis=1)

    def flip(self, term_groups: Array, signs: Array) -> None:
        """Sweep each model's group in (sign 1) or out (−1), or leave the model alone (0)."""
        if not self.products.wide:
            return self._pivot(term_groups, signs)
        starts, widths = self.products.starts[term_groups], self.products.widths[term_groups]
        for step in range(widths.max()):
            self._pivot(starts + np.minimum(step, widths - 1), signs * (step < widths))

    def _pivot(self, columns: Array, signs: Array) -> None:
        rows, used, pairs = self.rows, self.used, self.products.pairs
        update = self.products.gram[columns]
        if used:
            loads = self.updates[rows, :used, columns] * self.inverses[:, :used]
            update -= (loads[:, None] @ self.updates[:, :used])[:, 0]
        before = self.diagonal[rows, columns]
        pivot = np.maximum(abs(before), _RIDGE)
        inverse = signs / pivot
        update[rows, columns] = signs * (pivot - 1)
        scaled = update * inverse[:, None]
        self.diagonal -= update * scaled
        self.diagonal[rows, columns] = np.where(signs, -inverse, before)
        self.response -= scaled * update[:, -1:]
        if pairs.size:
            self.within_groups -= update[:, pairs[0]] * scaled[:, pairs[1]]
        self.updates[:, used], self.inverses[:, used] = update, inverse
        self.used += 1

    def changes(self, determinants: bool) -> Array:
        """For a flip of each group: the fall in the RSS, or the rise in the log determinant."""
        products = self.products
        first = products.starts if products.wide else slice(-1)
        change = _pivot_effect(self.diagonal[:, first], self.response[:, first], determinants)
        done = 0
        for term_groups in products.wide:
            width = products.widths[term_groups[0]]
            steps, upper = np.arange(width), np.triu_indices(width, 1)
            columns = products.starts[term_groups] + steps[:, None]
            block = np.zeros((len(self.rows), width, width, len(term_groups)))
            block[:, steps, steps], side = self.diagonal[:, columns], self.response[:, columns]
            start, done = done, done + len(upper[0]) * len(term_groups)
            entries = self.within_groups[:, start:done]
            block[:, upper[0], upper[1]] = entries.reshape(len(block), -1, len(term_groups))
            for k in range(1, width):
                row = block[:, k - 1, k:]
                ratio = row / _away_from_zero(block[:, k - 1, k - 1, None])
                block[:, k:, k:] -= ratio[:, :, None] * row[:, None]
                side[:, k:] -= ratio * side[:, k - 1, None]
            effects = _pivot_effect(block[:, steps, steps], side, determinants)
            change[:, term_groups] = effects.sum(axis=1)
        return change


def _away_from_zero(pivots: Array) -> Array:
    return pivots + 1e-100


def _pivot_effect(pivots: Array, side: Array, determinants: bool) -> Array:
    pivots = _away_from_zero(pivots)
    return np.log(abs(pivots)) if determinants else side * side / pivots


@dataclass(frozen=True)
class SweepScorer:
    """Log weights of subsets of the groups: a function of the RSS and the width, plus a prior."""

    products: CrossProducts
    dilution: CrossProducts | None
    #: The RSS of the empty model, and the least that rounding error can tell from zero.
    null_rss: float
    least_rss: float
    max_width: int
    log_marginal: Callable[[Array, Array], Array]
    prior: LogPrior

    @classmethod
    def of(
        cls,
        regression: SubsetRegression,
        groups: Sequence[Array],
        max_width: int,
        log_marginal: Callable[[Array, Array], Array],
        prior: LogPrior,
    ) -> SweepScorer:
        """`groups` holds each group's columns of `regression`."""
        null_rss = max(regression.gram[-1, -1], 1e-300)
        dilution = None if prior.dilution is None else CrossProducts.of(prior.dilution, groups)
        products = CrossProducts.of(regression, groups)
        ridge = _RIDGE * null_rss
        least_rss = max(regression.floor, ridge)
        if not regression.basis.all():
            # A dependent column lowers the ridge's part of the RSS, which must not pass for a gain.
            once, twice = log_marginal(np.array([ridge, 2 * ridge]), np.zeros(2, dtype=np.intp))
            least_rss = max(least_rss, 4 * ridge * (once - twice))
        return cls(products, dilution, null_rss, least_rss, max_width, log_marginal, prior)

    def batches(self, members: Array, flips: int = 0) -> Iterator[tuple[Array, Neighbourhood]]:
        """Many models, a batch at a time: their positions, and their neighbourhood."""
        widths = members @ self.products.widths
        order = np.argsort(widths, kind="stable")
        each = (widths.max(initial=0) + flips + 8) * len(self.products.gram)
        for part in chunks(len(order), each, 2**21 if flips else 2**19):
            yield order[part], Neighbourhood(self, members[order[part]], flips)

    def log_weights(self, members: Array) -> Array:
        """The log weights of many models."""
        scores = np.empty(len(members))
        for positions, batch in self.batches(members):
            scores[positions] = batch.log_weights()
        return scores

    def score_fit(self, unexplained: Array, widths: Array) -> Array:
        """The log marginal of models that leave these shares of the empty model's RSS."""
        rss = unexplained.ravel() * self.null_rss
        np.clip(rss, self.least_rss, max(self.null_rss, self.least_rss), out=rss)
        if self.max_width < len(self.products.gram) - 1:
            widths = np.minimum(widths, self.max_width)
        return self.log_marginal(rss, widths.ravel()).reshape(unexplained.shape)


class Neighbourhood:
    """A batch of models that move one group at a time, and the scores of their neighbours."""

    def __init__(self, scorer: SweepScorer, members: Array, flips: int = _FLIPS) -> None:
        widths = scorer.products.widths
        self.scorer, self.members = scorer, members.copy()
        self.sizes, self.widths = members.sum(axis=1), members @ widths
        #: 1 where a flip adds the group and −1 where it drops it.
        self.signs = 1 - 2 * members.astype(np.intp)
        # Wide models restart less often, since a restart costs a pivot a column.
        room = flips and max(flips, self.widths.max() // 2) + 8 * (widths.max() - 1) + 1
        self._swept = [
            Swept(products, members, room)
            for products in (scorer.products, scorer.dilution)
            if products is not None
        ]

    def flip(self, term_groups: Array, moving: Array) -> Neighbourhood:
        """Flip a group in each model that is `moving`. Use what is returned in place of this."""
        fit, widths = self._swept[0], self.scorer.products.widths
        signs = self.signs[fit.rows, term_groups] * moving
        self.members[fit.rows, term_groups] ^= moving
        if fit.used + widths.max() > fit.updates.shape[1]:
            return Neighbourhood(self.scorer, self.members)
        self.signs[fit.rows, term_groups] -= 2 * signs
        self.sizes += signs
        self.widths += signs * widths[term_groups]
        for swept in self._swept:
            swept.flip(term_groups, signs)
        return self

    def log_weights(self) -> Array:
        """Each model's own log weight."""
        prior = self.scorer.prior
        scores = self.scorer.score_fit(self._swept[0].response[:, -1], self.widths)
        bonus = np.zeros(len(scores)) if prior.by_group is None else self.members @ prior.by_group
        for dilution in self._swept[1:]:
            bonus += prior.power * dilution.log_det
        return scores + prior.total(self.sizes, bonus)

    def log_ratios(self) -> Array:
        """The log weight after each flip, less the log weight now."""
        fit, prior = self._swept[0], self.scorer.prior
        # The model itself goes last, so that one call scores it with its neighbours.
        unexplained = np.empty((len(self.members), self.members.shape[1] + 1))
        np.subtract(fit.response[:, -1:], fit.changes(False), out=unexplained[:, :-1])
        unexplained[:, -1] = fit.response[:, -1]
        widths = np.zeros(unexplained.shape, dtype=np.intp)
        np.multiply(self.signs, fit.products.widths, out=widths[:, :-1])
        widths += self.widths[:, None]
        scores = self.scorer.score_fit(unexplained, widths)
        ratios = scores[:, :-1] - scores[:, -1:]
        if prior.by_size is not None:
            sizes = self.sizes[:, None]
            ratios += prior.by_size.take(sizes + self.signs) - prior.by_size.take(sizes)
        if prior.by_group is not None:
            ratios += self.signs * prior.by_group
        for dilution in self._swept[1:]:
            ratios += prior.power * dilution.changes(True)
        return ratios
