"""The terms without which a regression can have no weight. Each halves the tree of its subsets.

No subset without a term fits better than the full model without it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior
from modelavg.engines.least_squares.tree import nested_rss
from modelavg.engines.least_squares.tree_scores import RssRule
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.weights import NEGLIGIBLE


class CertainTerms(NamedTuple):
    term_groups: tuple[int, ...] = ()
    #: No model without one of them has a higher log weight.
    ceiling: float = -np.inf


def certain_terms(
    space: SubsetSpace, regression: SubsetRegression, rule: RssRule, prior: LogPrior
) -> CertainTerms:
    """For a regression of full rank, and a prior by size alone."""
    term_groups, counts = space.term_groups, np.array(space.size_counts.counts, dtype=float)
    rss_without, sizes = regression.rss_without(term_groups.columns), np.flatnonzero(counts)
    # The models of the strongest few groups give a weight that the total is sure to reach.
    order = np.argsort(-rss_without, kind="stable")
    rss = np.maximum(nested_rss(term_groups, regression, order)[sizes], regression.floor)
    widths = np.append(0, term_groups.widths[order].cumsum())[sizes]
    is_candidate = space.constraints.admits(np.argsort(order) < sizes[:, None])
    # A model has at least a column for each group, and more columns only lower its score.
    scores = rule.log_marginal(
        np.append(rss, rss_without.repeat(len(sizes))),
        np.append(widths, np.tile(sizes, len(order))),
    )
    scores = scores.reshape(-1, len(sizes)) + prior.total(sizes, None)
    level = scores[0].max(initial=-np.inf, where=is_candidate)
    shares = np.exp(np.minimum(scores[1:] - level, 0)) @ counts[sizes] if level > -np.inf else 1.0
    certain = np.flatnonzero(shares < NEGLIGIBLE / len(order))
    return CertainTerms(tuple(certain.tolist()), scores[1:][certain].max(initial=-np.inf))
