"""Criteria of the form ‖Σ w_k e_k‖² + Σ w_k c_k, and the prices of models under them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tally import Shortlist
from modelavg.engines.least_squares.tree import TreePlan, plan_tree, suits_tree
from modelavg.engines.least_squares.tree_prices import GainWalk, InnerProducts
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.numerics.qr import chunks
from modelavg.numerics.workers import Workers
from modelavg.search.scores import Score


class QuadraticCriterion(Score):
    """A subclass says what a model's errors e_k are. As a score it is minus half the criterion."""

    #: The length of an error vector, and about the norm of y in the same space.
    length: int
    response_norm: float
    #: What each column of a model adds to its c_k.
    cost = 0.0

    def __init__(self, fitter: LinearFitter, term_groups: TermGroups) -> None:
        self.fitter, self.term_groups = fitter, term_groups

    @abstractmethod
    def errors(self, models: Models) -> Iterator[Array]:
        """The error vectors as columns, a block of their entries at a time."""

    def relative_cost(self, space: SubsetSpace, pricing: bool = False) -> float:
        """What one candidate costs in a pass, against scoring it from its RSS."""
        return 0.25 if suits_tree(space) else 8

    def inner_products(self, residual: Array) -> InnerProducts | None:
        """`gains` in that form, which opens the quickest searches, if the criterion has it."""
        return None

    def walk(
        self, plan: TreePlan, residual: Array | None, best: Shortlist, workers: Workers
    ) -> bool:
        """Offer every subset's `gains` to `best` through the tree, or say that it cannot."""
        if residual is None or (price := self.inner_products(residual)) is None:
            return False
        walk = GainWalk(plan, price.cost, best, len(price.pairs))
        walk.start(price, self.term_groups.order(plan.term_groups), workers)
        return True

    def __call__(self, models: Models) -> Array:
        return -self.values(models) / 2

    def highest(self, space: SubsetSpace, prior: LogPrior, workers: Workers) -> Models:
        return self.term_groups.models(self.shortlist(space, None, Shortlist(1), workers))

    def costs(self, models: Models) -> Array:
        return self.cost * self.fitter.n_params(models)

    def values(self, models: Models) -> Array:
        """The criterion with all the weight on each model in turn."""
        values = self.costs(models)
        for part in chunks(len(models), self.length, 2**21, least=16):
            values[part] += sum(np.einsum("ik,ik->k", e, e) for e in self.errors(models[part]))
        return values

    def products(self, models: Models, residual: Array) -> Array:
        """r'e_k for each model."""
        products = np.empty(len(models))
        for part in chunks(len(models), self.length, 2**21):
            products[part] = residual @ np.vstack(list(self.errors(models[part])))
        return products

    def gains(self, models: Models, residual: Array | None) -> Array:
        """Minus half the gradient at the weights that leave `residual`; else minus `values`."""
        if residual is None:
            return -self.values(models)
        return -self.products(models, residual) - self.costs(models) / 2

    def shortlist(
        self, space: SubsetSpace, residual: Array | None, best: Shortlist, workers: Workers
    ) -> Array:
        """Masks of the subsets whose `gains` make the shortlist `best`, highest first."""
        regression = self.fitter.regression
        plan = plan_tree(space, regression) if suits_tree(space) else None
        if plan is not None and self.walk(plan, residual, best, workers):
            return plan.members(best.drain()[0])
        parts = space.parts()
        jobs = ((space, part, residual, Shortlist(best.capacity, best.threshold)) for part in parts)
        for shortlist in workers.map(self._price, list(jobs), len(parts), "Pricing"):
            best.absorb(shortlist)
        return best.drain()[0].reshape(-1, len(space.term_groups)).astype(bool)

    def _price(
        self, space: SubsetSpace, part: slice, residual: Array | None, best: Shortlist
    ) -> Shortlist:
        for models in space.batches(part):
            models = models[self.fitter.regression.full_rank(models.columns)]
            best.offer(models.members, self.gains(models, residual))
        return best


def culprits(term_groups: TermGroups, broken: Models, is_broken: Callable[[Models], Array]) -> str:
    """The terms without which the smallest of the `broken` models would be sound."""
    model = broken[np.argmin(broken.widths, keepdims=True)]
    included = np.flatnonzero(model.members[0])
    without = term_groups.models(np.eye(len(term_groups), dtype=bool)[included])
    smaller = Models(model.members & ~without.members, model.columns & ~without.columns)
    cures = included[~is_broken(smaller)]
    return listing(
        term_groups.names[term_group] for term_group in (cures if len(cures) else included)
    )


def left_out_rows(fitter: DesignFitter, rows: Array) -> tuple[str, ...]:
    if not len(rows):
        return ()
    message = (
        f"Left {len(rows):,} of the rows out of the criterion, since the kept terms cannot predict "
        "them from the other rows (leverage 1, as for a level seen once): "
        f"{listing(fitter.design.sample.index[rows].tolist())}."
    )
    return (warn(message, DataWarning),)
