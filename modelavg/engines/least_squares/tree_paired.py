"""The moments of one regression's subsets, under weights that come from another's."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.engines.least_squares.tree import Nodes, fold, root_factor
from modelavg.engines.least_squares.tree_scores import MomentWalk
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.numerics.subset_regression import SubsetRegression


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
