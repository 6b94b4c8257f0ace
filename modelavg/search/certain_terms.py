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
from modelavg.search.weights import NEGLIGIBLE, RARE


class CertainTerm(NamedTuple):
    term_group: int
    #: Of the models without it: the highest log weight, and the greatest share together.
    ceiling: float
    share: float


def certain_terms(
    space: SubsetSpace, regression: SubsetRegression, rule: RssRule, prior: LogPrior
) -> tuple[CertainTerm, ...]:
    """For a regression of full rank, and a prior by size alone."""
    term_groups, counts = space.term_groups, np.array(space.size_counts.counts, dtype=float)
    rss_without, sizes = regression.rss_without(term_groups.columns), np.flatnonzero(counts)
    order, log_prior = np.argsort(-rss_without, kind="stable"), prior.total(sizes, None)

    # The models of the strongest few groups give a weight that the total is sure to reach.
    rss = np.maximum(nested_rss(term_groups, regression, order)[sizes], regression.floor)
    scores = rule.log_marginal(rss, np.append(0, term_groups.widths[order].cumsum())[sizes])
    is_candidate = space.constraints.admits(np.argsort(order) < sizes[:, None])
    if (level := np.max(scores + log_prior, initial=-np.inf, where=is_candidate)) == -np.inf:
        return ()

    # A model has at least a column for each group, and more columns only lower its score.
    ceilings = rule.log_marginal(rss_without.repeat(len(sizes)), np.tile(sizes, len(order)))
    ceilings = ceilings.reshape(len(order), len(sizes)) + log_prior
    shares = np.exp(np.minimum(ceilings - level, 0)) @ counts[sizes]
    certain = np.flatnonzero(shares < NEGLIGIBLE / len(order)).tolist()
    return tuple(CertainTerm(j, ceilings[j].max(), shares[j]) for j in certain)


def still_certain(terms: tuple[CertainTerm, ...], inclusion: float) -> tuple[CertainTerm, ...]:
    """Those that leave a term of this `inclusion` its estimates, given that it is in."""
    return tuple(term for term in terms if term.share < NEGLIGIBLE / RARE * inclusion)
