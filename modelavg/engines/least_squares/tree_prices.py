"""Pricing all subsets against a residual, for weights that minimise a criterion.

Both walks shortlist the models of highest score, which is minus the model's price.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.least_squares.tally import Shortlist
from modelavg.engines.least_squares.tree import Nodes, TreePlan, Walk, fold, root_factor
from modelavg.numerics.qr import FULL_LEVERAGE, r_factor
from modelavg.numerics.workers import Workers


class InnerProducts(NamedTuple):
    """A model's score as `empty` + Σ r'Py − `cost`·width, where P projects on its columns."""

    #: For each term of the sum: the columns with y last, and r.
    pairs: Sequence[tuple[Array, Array]]
    cost: float
    empty: float


class _PriceWalk(Walk):
    def __init__(self, plan: TreePlan, best: Shortlist) -> None:
        super().__init__(plan)
        self.best = best
        self._start = best.threshold

    def _empty(self) -> Shortlist:
        return Shortlist(self.best.capacity, self._start)

    def gather(self, jobs: Iterable[tuple[_PriceWalk, None]]) -> None:
        for walk, _ in jobs:
            self.best.absorb(walk.best)


class GainWalk(_PriceWalk):
    """Scores r'Py − cost·width, summed over folds.

    Nodes carry factors shaped (rows, columns, folds, N) with y and r as right-hand columns, and
    the score so far. Taking a column adds its row's z_y·z_r. No subtree can add more than
    (‖z_y‖‖z_r‖ + z_y'z_r)/2, which rules out most of the tree.
    """

    job_leaves = 2**27

    def __init__(self, plan: TreePlan, cost: float, best: Shortlist, folds: int) -> None:
        super().__init__(plan, best)
        self.cost, self.folds = cost, folds

    def fresh(self, job: int) -> GainWalk:
        return GainWalk(self.plan, self.cost, self._empty(), self.folds)

    def start(self, price: InnerProducts, order: Array, workers: Workers) -> None:
        """Walk from the empty model. `order` puts the columns in the order of the levels."""
        factors = [
            root_factor(np.column_stack([matrix[:, [*order, -1]], r]), len(order))[0]
            for matrix, r in price.pairs
        ]
        root = np.stack(factors, axis=-1)[..., None], np.array([price.empty])
        self.run(root, workers, "Pricing")

    def batch(self, level: int) -> int:
        return super().batch(level) // self.folds

    def useful(self, level: int, nodes: Nodes) -> tuple[Array, Array] | None:
        if self.left[level] < 2:
            return None
        y, r = nodes[1][:, -2], nodes[1][:, -1]
        yy, rr, yr = (np.einsum("ifn,ifn->fn", *pair) for pair in ((y, y), (r, r), (y, r)))
        reach = nodes[2] + (np.sqrt(yy) * np.sqrt(rr) + yr).sum(axis=0) / 2 - self.best.threshold
        hope = reach > self.cost
        return reach > self.cost * self.plan.widths[level], hope | (nodes[2] > self.best.threshold)

    def take(self, level: int, nodes: Nodes) -> Nodes:
        width, factor = self.plan.widths[level], nodes[1]
        gain = np.einsum("ifn,ifn->n", factor[:width, -2], factor[:width, -1])
        return factor[width:, width:], nodes[2] + gain - self.cost * width

    def drop(self, level: int, nodes: Nodes) -> Nodes:
        return fold(nodes[1], self.plan.widths[level])[0], nodes[2]

    def leaves(self, nodes: Nodes) -> None:
        self.best.offer(nodes[0][0], nodes[2])


class LeaveOneOutWalk(_PriceWalk):
    """Scores −r'ẽ, or without r, −ẽ'ẽ, where ẽ = e/(1 − h).

    A node carries the undecided columns and y, residualised, shaped (N, columns + 1, rows), and
    1 − h. Taking a column is a Gram–Schmidt step, and dropping one is free. A model with a
    leverage of 1 scores infinity, so that the caller meets it and can name the cause.
    """

    axis = 0
    job_leaves = 2**18

    def __init__(
        self, plan: TreePlan, best: Shortlist, residual: Array | None, copies: Array | None
    ) -> None:
        super().__init__(plan, best)
        self.residual, self.copies = residual, copies
        self.rows = 1

    def fresh(self, job: int) -> LeaveOneOutWalk:
        return LeaveOneOutWalk(self.plan, self._empty(), self.residual, self.copies)

    def visit(self, level: int, nodes: Nodes) -> Any:
        self.rows = nodes[2].shape[1]
        return super().visit(level, nodes)

    def batch(self, level: int) -> int:
        return min(2**16, 2**19 // (self.left[level] + 2)) // self.rows

    def pivots(self, level: int, nodes: Nodes) -> Array:
        columns = nodes[1][:, : self.plan.widths[level]].transpose(0, 2, 1)
        if columns.shape[2] == 1:
            return np.sqrt(np.einsum("nrj,nrj->n", columns, columns))
        return abs(r_factor(columns).diagonal(axis1=1, axis2=2)).min(axis=1)

    def take(self, level: int, nodes: Nodes) -> Nodes:
        _, columns, slack = nodes
        for _ in range(self.plan.widths[level]):
            # einsum scales rows faster than broadcasting does.
            first = columns[:, 0]
            products = (columns @ first[:, :, None])[..., 0]
            inverse = 1 / products[:, 0]
            explained = np.einsum("nj,nr->njr", products[:, 1:] * inverse[:, None], first)
            columns = np.subtract(columns[:, 1:], explained, out=explained)
            leverage = np.einsum("n,nr->nr", inverse, first)
            leverage *= first
            if self.copies is not None:
                leverage *= self.copies
            slack = np.subtract(slack, leverage, out=leverage)
        return columns, slack

    def drop(self, level: int, nodes: Nodes) -> Nodes:
        return nodes[1][:, self.plan.widths[level] :], nodes[2]

    def leaves(self, nodes: Nodes) -> None:
        (bits, _, _), columns, slack = nodes
        broken = None
        if slack.min() <= FULL_LEVERAGE:
            broken = slack.min(axis=1) <= FULL_LEVERAGE
            slack = np.maximum(slack, FULL_LEVERAGE)
        errors = columns[:, 0] / slack
        if self.residual is None:
            scores = -np.einsum("nr,nr->n", errors, errors)
        else:
            scores = -(errors @ self.residual)
        if broken is not None:
            scores[broken] = np.inf
        self.best.offer(bits, scores)
