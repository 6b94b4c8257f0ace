"""Guesses of a model's estimates from the fits of other models. NaN stands for no guess."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.terms import TermLayout
from modelavg.engines.estimates import CandidateFits
from modelavg.numerics.masked_cholesky import newton_step
from modelavg.numerics.newton import hold_fixed

#: The terms of each model from whose submodels its start is made.
_ORDER = 3


class Quadratic(NamedTuple):
    """The log-likelihood if it were normal about the full fit."""

    params: Array
    hessian: Array

    @classmethod
    def about(cls, full: CandidateFits) -> Quadratic | None:
        if full.n_divergent or np.isnan(full.llf[0]):
            return None
        try:
            information = np.linalg.inv(hold_fixed(full.cov[0], full.cov[0].diagonal() > 0))
        except np.linalg.LinAlgError:
            return None
        return cls(full.params[0], -information)

    def maxima(self, present: Array) -> Array:
        """Over these masks of the parameter vector."""
        return newton_step(self.hessian, -self.hessian @ self.params, present)


def submodels(layout: TermLayout, n_kept: int, index: Array) -> tuple[Array, Array]:
    """Each model less each subset of its last few terms, in binary order from the empty one.

    Returns the masks of their optional columns, one after another, and of the model's parameters
    that they have, (subsets, B, p).
    """
    term_of, optional = np.zeros(layout.n_optional, int), index[:, n_kept:].T - n_kept
    for number, term in enumerate(layout.term_columns):
        term_of[term] = number
    terms, inside = term_of[optional], np.ones((1, *optional.shape), bool)
    for _ in range(min(_ORDER, len(optional))):
        last = np.where(inside[-1], terms, -1).max(axis=0)
        inside = np.concatenate([inside, inside & (terms != last)])
    smaller = np.zeros((len(inside), len(index), layout.n_optional), bool)
    smaller[:, np.arange(len(index)), optional] = inside
    kept = np.ones((len(inside), len(index), n_kept), bool)
    return np.concatenate(smaller), np.dstack([kept, inside.swapaxes(1, 2)])


def extrapolated(known: Array) -> Array:
    """From the estimates of the `submodels`: each model as if its last few terms had no effect
    together beyond that of any fewer.

    For two, that is its parent plus the change that its last term made to the grandparent.
    """
    start, total = np.full(known.shape[1:], np.nan), np.zeros(known.shape[1:])
    for out in range(1, len(known)):
        total += known[out] if out.bit_count() % 2 else -known[out]
        if out.bit_count() == out.bit_length():  # all the subsets of some terms are in
            start = filled(total, start)
    return start


def filled(values: Array, others: Array) -> Array:
    return np.where(np.isnan(values), others, values)
