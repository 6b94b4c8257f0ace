"""Likelihoods that are sums over rows of a function of a few linear indices.

With indices eta_k = X_k theta, the gradient is the sum of X_k' dl/deta_k, and the Hessian is the
sum of X_k' diag(d2l/deta_k deta_m) X_m. A likelihood gives only those derivatives by row, and
`IndexLikelihood` fits it on any subsets of the parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.newton import Derivatives, Maximum, Objective, is_higher, maximize
from modelavg.numerics.products import ColumnProducts

_BATCH = 512  # models that take their Newton steps together
_BLOCK = 2**13  # models times rows worked at once: a few dozen such arrays fit in the cache


class RowDerivatives(NamedTuple):
    """Each row's log density, and its derivatives in the indices. All are (B, n).

    ``second[k, m]`` is given for k <= m.
    """

    value: Array
    first: Sequence[Array]
    second: dict[tuple[int, int], Array]


class LinearIndex(NamedTuple):
    """One index, ``exog @ theta[positions] + offset``.

    ``positions`` are those of the columns' coefficients among all the parameters; two indices may
    share a parameter. ``start`` is a rough value of the index for each row, and ``trust`` how much
    that counts. ``exog=None`` makes the index a single parameter, which the likelihood gets as
    (B, 1).
    """

    exog: Array | None
    positions: Array
    start: Array | float
    offset: Array | float = 0.0
    trust: Array | float = 1.0


class Restart(NamedTuple):
    """A fit that ends with one parameter `below` a value is tried again with it at `start`.

    That parameter must have the same `position` in every model.
    """

    position: int
    below: float
    start: float


class _Subsets(NamedTuple):
    """Which columns of each index a batch's models have, padded to one number for the batch."""

    columns: list[Array]  # (B, m_k) for each index
    selection: Array  # (B, sum of m_k, p): 1 where a column meets its parameter, 0 for padding

    def take(self, models: Array | slice) -> _Subsets:
        return _Subsets([own[models] for own in self.columns], self.selection[models])

    def coefficients(self, params: Array) -> list[Array]:
        ends = np.cumsum([own.shape[1] for own in self.columns])
        return np.split((self.selection @ params[..., None])[..., 0], ends[:-1], axis=1)


class IndexLikelihood:
    """A likelihood on one sample, to be fitted on subsets of its parameters.

    Parameters
    ----------
    by_row : callable
        Takes the indices, each (B, n), and returns their `RowDerivatives`.
    indices : list of LinearIndex
        With columns of about unit size.
    weight : (n,)
        Multiplies each row's log density.
    lower : dict, optional
        Lower bounds, by the parameter's position.
    restart : Restart, optional
        For a likelihood that may have two maxima. The higher is kept.
    """

    def __init__(
        self,
        by_row: Callable[..., RowDerivatives],
        indices: Sequence[LinearIndex],
        weight: Array,
        lower: dict[int, float] | None = None,
        restart: Restart | None = None,
    ) -> None:
        self._restart = restart
        self._by_row, self._indices, self._weight = by_row, indices, weight
        self._lower = np.full(1 + max(each.positions.max(initial=-1) for each in indices), -np.inf)
        for position, bound in (lower or {}).items():
            self._lower[position] = bound
        # Indices on one design, as a multinomial's are, share its table of products.
        n, designs = len(weight), {id(each.exog): each.exog for each in indices}
        products = {
            key: ColumnProducts(np.ones((n, 1)) if exog is None else exog, weight, np.zeros(n))
            for key, exog in designs.items()
        }
        self._products = [products[id(each.exog)] for each in indices]

    @cached_property
    def _normal_equations(self) -> list[tuple[Array, Array]]:
        equations = []
        for each, x in zip(self._indices, self._products):
            weighted = x.weighted * each.trust
            target = np.broadcast_to(each.start - each.offset, len(self._weight))
            equations.append((weighted @ x.columns.T, weighted @ target))
        return equations

    def fit(self, index: Array, warm_start: Array | None = None) -> Maximum:
        """Fit the models whose parameters' positions are the rows of `index`, (B, p)."""
        size = max(1, min(_BATCH, 2**19 // max(1, index.shape[1]) ** 2))
        parts = [slice(first, first + size) for first in range(0, max(len(index), 1), size)]
        fits = [
            self._fit(index[at], None if warm_start is None else warm_start[at]) for at in parts
        ]
        return Maximum(*map(np.concatenate, zip(*fits)))

    def derivatives(self, index: Array, params: Array) -> Derivatives:
        """The log-likelihoods at `params`, (B, p), with their gradients and Hessians."""
        return self._derivatives(self._subsets(index), params)

    def log_densities(self, index: Array, params: Array) -> Array:
        """Each row's log density before its weight, (B, n)."""
        return self._rows(self._subsets(index), params).value

    def scores(self, index: Array, params: Array) -> Array:
        """The gradient of each row's weighted log density, (B, n, p)."""
        subsets = self._subsets(index)
        first = self._rows(subsets, params).first
        parts = [
            products.weighted[own] * slope[:, None, :]
            for products, own, slope in zip(self._products, subsets.columns, first)
        ]
        return np.concatenate(parts, axis=1).transpose(0, 2, 1) @ subsets.selection

    def _fit(self, index: Array, warm_start: Array | None) -> Maximum:
        subsets, lower, restart = self._subsets(index), self._lower[index], self._restart
        start = self._default_start(subsets)
        found = maximize(self._objective(subsets), start, warm_start=warm_start, lower=lower)
        if restart is not None:
            some = np.flatnonzero(found.params[:, restart.position] < restart.below)
            start[:, restart.position] = restart.start
            again = maximize(self._objective(subsets.take(some)), start[some], lower=lower[some])
            higher = is_higher(again.value, found.value[some])
            for whole, part in zip(found, again):
                whole[some[higher]] = part[higher]
        return found

    def _objective(self, subsets: _Subsets) -> Objective:
        return lambda models, params: self._derivatives(subsets.take(models), params)

    def _subsets(self, index: Array) -> _Subsets:
        columns, selections = [], []
        for each in self._indices:
            has = np.zeros((len(index), len(self._lower)), dtype=bool)
            np.put_along_axis(has, index, True, axis=1)
            has = has[:, each.positions]
            # A model with fewer columns than the most is padded with ones that it does not have.
            own = np.argsort(~has, axis=1, kind="stable")[:, : has.sum(axis=1).max(initial=0)]
            columns.append(own)
            selections.append(each.positions[own][:, :, None] == index[:, None, :])
        return _Subsets(columns, np.concatenate(selections, axis=1).astype(float))

    def _default_start(self, subsets: _Subsets) -> Array:
        """The least-squares fit of the indices to their rough values."""
        count, size, width = subsets.selection.shape
        gram, cross, first = np.zeros((count, size, size)), np.zeros((count, size)), 0
        for (whole, target), own in zip(self._normal_equations, subsets.columns):
            at, first = slice(first, first + own.shape[1]), first + own.shape[1]
            gram[:, at, at] = whole[own[:, :, None], own[:, None, :]]
            cross[:, at] = target[own]
        selection = subsets.selection.transpose(0, 2, 1)
        gram = selection @ gram @ subsets.selection + 1e-10 * self._weight.sum() * np.eye(width)
        return np.linalg.solve(gram, selection @ cross[..., None])[..., 0]

    def _rows(self, subsets: _Subsets, params: Array) -> RowDerivatives:
        parts = zip(self._indices, self._products, subsets.columns, subsets.coefficients(params))
        return self._by_row(
            *(
                coefficients
                if each.exog is None
                else products.times(own, coefficients) + each.offset
                for each, products, own, coefficients in parts
            )
        )

    def _derivatives(self, subsets: _Subsets, params: Array) -> Derivatives:
        count, size, _ = subsets.selection.shape
        value, gradient = np.empty(count), np.empty((count, size))
        hessian = np.zeros((count, size, size))
        ends = np.cumsum([0, *(own.shape[1] for own in subsets.columns)])
        at = [slice(*pair) for pair in zip(ends, ends[1:])]
        block = max(1, _BLOCK // len(self._weight))
        for first in range(0, count, block):
            models = slice(first, first + block)
            part = subsets.take(models)
            rows = self._rows(part, params[models])
            value[models] = rows.value @ self._weight
            for k, slope in enumerate(rows.first):
                gradient[models, at[k]] = self._products[k].cross(part.columns[k], slope)
            for (k, m), curvature in rows.second.items():
                gram = self._products[k].cross_gram(
                    part.columns[k], curvature, self._products[m], part.columns[m]
                )
                hessian[models, at[m], at[k]] = gram.transpose(0, 2, 1)
                hessian[models, at[k], at[m]] = gram
        selection = subsets.selection.transpose(0, 2, 1)
        return Derivatives(
            value,
            (selection @ gradient[..., None])[..., 0],
            selection @ hessian @ subsets.selection,
        )
