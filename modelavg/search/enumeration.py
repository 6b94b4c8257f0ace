"""Exact weights over all subsets of a regression: by the tree, or for a sparse space in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models
from modelavg.engines.least_squares.tally import Shortlist, Tally, WeightedSample
from modelavg.engines.least_squares.tree import Nodes, TreePlan, plan_tree, suits_tree
from modelavg.engines.least_squares.tree_scores import (
    InclusionWalk,
    MomentWalk,
    PairedWalk,
    RssRule,
    ScoreWalk,
    scoring_root,
)
from modelavg.numerics.moments import Moments
from modelavg.numerics.subset_regression import BatchFits, SubsetRegression
from modelavg.numerics.workers import Workers
from modelavg.search.certain_terms import CertainTerm, certain_terms, still_certain
from modelavg.search.screening import subset_notes
from modelavg.search.weights import (
    ModelWeights,
    WeightedModels,
    log_sum,
    no_weight,
    normalised,
    prior_inclusion,
    scored,
)

#: With fewer models than this, to halve them saves less than the bounds cost.
_FEWEST_BOUNDED = 2**12


def is_exchangeable(space: SubsetSpace, regression: SubsetRegression, prior: LogPrior) -> bool:
    """Whether the prior, over the subsets that can be fitted, treats every group alike."""
    return bool(not len(space.constraints.bound) and regression.basis.all() and not prior.has_bonus)


def count_is_known(space: SubsetSpace, regression: SubsetRegression) -> bool:
    """Whether `space.count` is exact, and every subset can be fitted."""
    roomy = regression.width <= regression.max_width
    return bool(space.size_counts.exact and roomy and regression.basis.all())


def _top_bonus(space: SubsetSpace, prior: LogPrior) -> float:
    """About the highest bonus of any subset. Terms that are certain may have hundreds each."""
    if prior.by_group is None:
        return 0.0
    return float(np.sort(np.maximum(prior.by_group, 0.0))[::-1][: space.constraints.max_size].sum())


def _tally(
    n_groups: int,
    retain: int,
    seed: int | None,
    members: Callable[[Array], Array] | None,
    top_bonus: float | None,
    job: int,
) -> Tally:
    rest = None if seed is None else WeightedSample(np.random.default_rng([seed, job]))
    return Tally(n_groups, Shortlist(retain, rest=rest), members, top_bonus)


@dataclass(frozen=True)
class Enumeration:
    """Passes over every subset under one score."""

    space: SubsetSpace
    regression: SubsetRegression
    rule: RssRule
    prior: LogPrior
    workers: Workers
    #: The regression whose coefficients are averaged, if it is not the one that is scored.
    averaged: SubsetRegression | None = None
    #: False if of the moments only the inclusion is wanted.
    averages: bool = True
    #: The passes skip the models that lack one of these.
    certain: tuple[CertainTerm, ...] = ()

    def with_bounds(self, retain: int) -> Enumeration:
        """With the certain terms, unless every model is to be listed or counted."""
        space, regression, prior = self.space, self.regression, self.prior
        pays = space.count > max(retain, _FEWEST_BOUNDED) and suits_tree(space)
        if not pays or prior.has_bonus or not count_is_known(space, regression):
            return self
        return replace(self, certain=certain_terms(space, regression, self.rule, prior))

    @cached_property
    def _plan(self) -> TreePlan | None:
        if not suits_tree(self.space):
            return None
        return plan_tree(self.space, self.regression, [term.term_group for term in self.certain])

    @property
    def _members(self) -> Callable[[Array], Array]:
        return self.space.members if self._plan is None else self._plan.members

    def models(self, keys: Array) -> Models:
        """The models that a tally's keys stand for."""
        return self.space.term_groups.models(self._members(keys))

    def totals(self, members: Callable[[Array], Array] | None = None) -> Tally:
        """A pass for the totals and the best model alone."""
        tallies = partial(_tally, len(self.space.term_groups), 1, None, members, None)
        return self._run(tallies, moments=False)[0]

    def best(self) -> Models:
        keys = self.totals().best.drain()[0]
        if not len(keys):
            raise no_weight()
        return self.models(keys)

    def joint_inclusion(self) -> Array:
        tally = self.totals(self._members)
        return tally.pairs / tally.sizes.sum()

    def moments(self, retain: int, seed: int) -> tuple[Tally, Moments | None]:
        """A pass for the totals, the moments, the best models and a sample of the rest."""
        by_size = self.prior.has_bonus or not count_is_known(self.space, self.regression)
        top = _top_bonus(self.space, self.prior) if by_size else None
        tallies = partial(_tally, len(self.space.term_groups), retain, seed, None, top)
        return self._run(tallies, moments=True)

    def _run(self, tallies: Callable[[int], Tally], moments: bool) -> tuple[Tally, Moments | None]:
        plan, regression = self._plan, self.regression
        if plan is None:
            return self._by_parts(tallies, moments)
        order = self.space.term_groups.order(plan.term_groups)
        kind = (MomentWalk if self.averages else InclusionWalk) if moments else ScoreWalk
        more: Nodes = ()
        if kind is MomentWalk and self.averaged is not None:
            kind, more, regression = PairedWalk, scoring_root(regression, order), self.averaged
        floor = regression.floor if regression.may_be_exact else 0.0
        walk = kind(plan, self.rule, self.prior, floor, tallies)
        root = walk.start(regression, self.prior, order, self.workers, more)
        if isinstance(walk, MomentWalk) and np.isfinite(walk.tally.log_total):
            return walk.tally, walk.moments(root, order, regression.width)
        return walk.tally, None

    def _by_parts(
        self, tallies: Callable[[int], Tally], wanted: bool
    ) -> tuple[Tally, Moments | None]:
        """The pass without the tree."""
        parts, tally, moments = self.space.parts(), tallies(0), None
        jobs = ((tallies(job + 1), part, wanted) for job, part in enumerate(parts))
        finished = self.workers.map(self._in_batches, jobs, len(parts), "Enumerating")
        for job_tally, job_moments in finished:
            tally.absorb(job_tally)
            if job_moments is not None:
                moments = job_moments if moments is None else moments.merge(job_moments)
        return tally, moments

    def _batches(self, part: slice) -> Iterator[tuple[Array, BatchFits]]:
        """The groups and fits of the subsets that can be fitted."""
        for term_groups, index in self.space.indexed(part):
            batch = BatchFits(self.regression, index)
            if (singular := batch.singular).any():
                term_groups = term_groups[~singular]
                batch = BatchFits(self.regression, index[:, ~singular])
            if len(term_groups):
                yield term_groups, batch

    def _in_batches(self, tally: Tally, part: slice, wanted: bool) -> tuple[Tally, Moments | None]:
        space, prior, moments = self.space, self.prior, None
        for term_groups, batch in self._batches(part):
            scores, shrinkage = self.rule.evaluate(batch.rss, batch.widths)
            sizes = np.full(len(term_groups), term_groups.shape[1])
            bonus = np.zeros(len(term_groups)) if prior.has_bonus else None
            if prior.by_group is not None:
                bonus = prior.by_group[term_groups].sum(axis=1)
            if prior.dilution is not None and bonus is not None:
                bonus += prior.power * BatchFits(prior.dilution, batch.index).log_det
            scores += prior.total(sizes, bonus)
            keys = np.full(
                (len(term_groups), space.constraints.max_size), len(space.term_groups), np.int16
            )
            keys[:, : term_groups.shape[1]] = term_groups
            weights = tally.add(keys, scores, sizes, bonus)
            if wanted and weights.sum() > 1e-290:
                if self.averaged is not None:
                    batch = BatchFits(self.averaged, batch.index)
                    shrinkage = self.rule.evaluate(batch.rss, batch.widths)[1]
                new = batch.moments(weights, shrinkage, tally.shift)
                moments = new if moments is None else moments.merge(new)
        return tally, moments


def enumerate_subsets(passes: Enumeration, retain: int, seed: int) -> ModelWeights:
    """Exact totals over all subsets, the `retain` best models, and a sample of the rest."""
    space, prior, (tally, moments) = passes.space, passes.prior, passes.moments(retain, seed)
    skips = bool(passes.certain)
    count = space.count if skips else tally.count
    notes = subset_notes(space, passes.regression, count)
    if moments is None:
        raise no_weight()
    certain = still_certain(passes.certain, moments.inclusion.min(initial=1.0))
    if certain != passes.certain:
        return enumerate_subsets(replace(passes, certain=certain), retain, seed)
    assert tally.best.rest is not None
    (keys, scores), rest = tally.best.drain(), tally.best.rest.drain()
    complete = count <= retain or (len(scores) < retain and not skips)
    # The list ends where a skipped model might come next.
    ceiling = max((term.ceiling for term in certain), default=-np.inf)
    listed = slice(np.count_nonzero(scores > ceiling))
    if len(rest[1]):
        keys, scores = np.concatenate([keys, rest[0]]), np.append(scores, rest[1])

    counts = tally.prior_by_size if len(tally.prior_by_size) else space.size_counts.counts
    with np.errstate(divide="ignore"):
        log_counts = np.log(np.array(counts, dtype=float)) + (tally.top_bonus or 0.0)
    log_prior_sizes = np.asarray(prior.total(np.arange(len(counts)), log_counts))
    models, normaliser = passes.models(keys), log_sum(log_prior_sizes)
    best, total = models[listed], log_sum(scores) if complete else tally.log_total
    log_prior = log_prior_of(prior, best)
    retained = scored(best, scores[listed] - log_prior, log_prior - normaliser, total - normaliser)

    weights, prior_sizes = normalised(scores), normalised(log_prior_sizes)
    has_weight = slice(None) if weights.all() else weights > 0
    exchangeable = is_exchangeable(space, passes.regression, prior)
    return ModelWeights(
        count,
        retained,
        complete,
        WeightedModels(models[has_weight], weights[has_weight]),
        bool(log_sum(rest[1]) - tally.log_total > np.log(1e-9)),
        np.minimum(moments.inclusion[[columns[0] for columns in space.term_groups.columns]], 1.0),
        tally.sizes / tally.sizes.sum(),
        prior_inclusion(retained, count, prior_sizes, exchangeable),
        prior_sizes,
        exact_moments=moments if passes.averages else None,
        exact_joint=None if complete else passes.joint_inclusion,
        notes=notes,
        n_scored=tally.count if skips else None,
        n_listed=retain if skips and len(best) < retain else None,
    )
