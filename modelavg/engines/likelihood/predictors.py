"""The linear predictors of a batch of models, and sums of rows' derivatives in their parameters.

With indices eta_k = X_k theta, the gradient is the sum of X_k' dl/deta_k, and the Hessian is the
sum of X_k' diag(d2l/deta_k deta_m) X_m.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Start
from modelavg.distributions.derivatives import RowDensity, RowDerivatives, RowScore
from modelavg.numerics.newton import Derivatives
from modelavg.numerics.products import ColumnProducts
from modelavg.numerics.qr import consecutive_slices


class Predictor(NamedTuple):
    """One index, ``exog @ theta[positions] + offset``. Two may share a parameter.

    ``exog=None`` makes it a single parameter, which the density gets as (B, 1).
    """

    exog: Array | None
    positions: Array
    offset: Array | None = None


class Subsets(NamedTuple):
    """Which columns of each predictor a batch's models have, padded to one number for the batch."""

    #: (B, m_k) for each predictor.
    columns: list[Array]
    #: (B, sum of m_k, p): 1 where a column meets its parameter, and 0 for padding.
    selection: Array
    #: Where each predictor's columns lie among them all.
    slices: list[slice]

    def take(self, models: Array | slice) -> Subsets:
        return Subsets([each[models] for each in self.columns], self.selection[models], self.slices)


@dataclass(frozen=True, eq=False)
class RowModel:
    """Some rows, with their distribution and a predictor for each index of its density."""

    distribution: Distribution
    y: Array
    known: Mapping[str, Any]
    #: Multiplies each row's log density.
    weight: Array
    predictors: Sequence[Predictor]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> RowModel:
        return self._mapped(lambda values: values[rows])

    def _mapped(self, change: Callable[[Array], Array]) -> RowModel:
        """With this `change` to every array by row."""
        # Predictors on one design, as a multinomial's are, still share it and its products.
        designs = {id(x): change(x) for x, *_ in self.predictors if x is not None}
        predictors = [
            Predictor(designs.get(id(x)), positions, None if offset is None else change(offset))
            for x, positions, offset in self.predictors
        ]
        known = {name: change(v) if np.ndim(v) else v for name, v in self.known.items()}
        return RowModel(self.distribution, change(self.y), known, change(self.weight), predictors)

    def without_copies(self) -> RowModel:
        """Each run of equal rows as one, with their weights added, if that saves a tenth of them.

        Pairs draws and frequency weights make such runs.
        """
        offsets = [offset for *_, offset in self.predictors if offset is not None]
        columns = [column for x, *_ in self.predictors if x is not None for column in x.T]
        is_copy = np.ones(len(self) - 1, dtype=bool)
        for values in self.y, *filter(np.ndim, self.known.values()), *offsets, *columns:
            is_copy &= values[1:] == values[:-1]
            if np.count_nonzero(is_copy) <= len(self) // 10:
                return self
        first = np.flatnonzero(np.append(True, ~is_copy))
        return replace(self.take(first), weight=np.add.reduceat(self.weight, first))

    @cached_property
    def density(self) -> RowDensity:
        with np.errstate(all="ignore"):
            return self.distribution.log_density(self.y, **self.known)

    @cached_property
    def score(self) -> RowScore | None:
        with np.errstate(all="ignore"):
            return self.distribution.score(self.y, **self.known)

    @cached_property
    def offset(self) -> Array:
        """That of the first index."""
        offset = self.predictors[0].offset
        return np.zeros(len(self)) if offset is None else offset

    @cached_property
    def start(self) -> Start:
        """The distribution's rough values, on their links' scales."""
        with np.errstate(all="ignore"):
            values, trust = self.distribution.start(self.y, self.weight, self.offset, **self.known)
            links = self.distribution.parameters.items()
            return Start({name: link(values[name]) for name, link in links}, trust)

    @cached_property
    def products(self) -> list[ColumnProducts]:
        ones, designs = (
            np.ones((len(self), 1), self.weight.dtype),
            {id(x): x for x, *_ in self.predictors},
        )
        products = {
            key: ColumnProducts(ones if x is None else x, self.weight) for key, x in designs.items()
        }
        return [products[id(x)] for x, *_ in self.predictors]

    def subsets(self, index: Array, length: int) -> Subsets:
        """For the models whose positions in a vector of this `length` are the rows of `index`."""
        has = np.zeros((len(index), length), dtype=bool)
        has[np.arange(len(index))[:, None], index] = True
        columns, selections = [], []
        for _, positions, _ in self.predictors:
            present = has[:, positions]
            # A model with fewer columns than the most is padded with ones that it does not have.
            order = np.argsort(~present, axis=1, kind="stable")
            columns.append(order[:, : present.sum(axis=1).max(initial=0)])
            selections.append(positions[columns[-1]][:, :, None] == index[:, None, :])
        slices = consecutive_slices(each.shape[1] for each in columns)
        return Subsets(columns, np.concatenate(selections, axis=1).astype(float), slices)

    def indices(self, subsets: Subsets, params: Array) -> list[Array]:
        """Each predictor's values, (B, n) or (B, 1)."""
        coefficients, indices = (subsets.selection @ params[..., None])[..., 0], []
        for k, ((exog, _, offset), at) in enumerate(zip(self.predictors, subsets.slices)):
            values = coefficients[:, at]
            if exog is not None:
                values = self.products[k].times(subsets.columns[k], values)
            indices.append(values if offset is None else np.add(values, offset, out=values))
        return indices

    def gradient(self, subsets: Subsets, first: Sequence[Array]) -> Array:
        """From the rows' slopes in each index, (B, p)."""
        parts = map(ColumnProducts.cross, self.products, subsets.columns, first)
        return (np.concatenate(list(parts), axis=1)[:, None] @ subsets.selection)[:, 0]

    def hessian(self, subsets: Subsets, second: Mapping[tuple[int, int], Array]) -> Array:
        (count, size, _), at = subsets.selection.shape, subsets.slices
        hessian = np.zeros((count, size, size))
        for (k, m), curvature in second.items():
            gram = self.products[k].cross_gram(
                subsets.columns[k], curvature, self.products[m], subsets.columns[m]
            )
            hessian[:, at[m], at[k]] = gram.swapaxes(1, 2)
            hessian[:, at[k], at[m]] = gram
        return subsets.selection.swapaxes(1, 2) @ hessian @ subsets.selection

    def totals(self, subsets: Subsets, rows: RowDerivatives) -> Derivatives:
        """The weighted sum over the rows, with its derivatives in each model's parameters."""
        value = rows.value @ self.weight
        return Derivatives(
            value, self.gradient(subsets, rows.first), self.hessian(subsets, rows.second)
        )

    # At whole parameter vectors, (B, P), no columns need be picked.

    def whole_indices(self, params: Array) -> list[Array]:
        indices = []
        for (exog, at, offset), products in zip(self.predictors, self.products):
            values = params[:, at] if exog is None else params[:, at] @ products.columns
            indices.append(values if offset is None else np.add(values, offset, out=values))
        return indices

    def _whole_slopes(self, params: Array, value: Array, first: Sequence[Array]) -> Derivatives:
        gradient = np.zeros_like(params)
        for (_, at, _), products, slope in zip(self.predictors, self.products, first):
            gradient[:, at] += np.asarray(slope, params.dtype).dot(products.weighted.T)
        return Derivatives(value, gradient, np.empty((len(params), 0, 0)))

    def whole_gradient(self, params: Array) -> Derivatives:
        """By the `score`, with values of 0 and empty Hessians."""
        assert self.score is not None
        first = self.score(*self.whole_indices(params))
        return self._whole_slopes(params, np.zeros(len(params)), first)

    def whole_slopes(self, params: Array) -> Derivatives:
        """With empty Hessians."""
        rows = self.density(*self.whole_indices(params))
        return self._whole_slopes(params, rows.value @ self.weight, rows.first)

    def whole_derivatives(self, params: Array) -> Derivatives:
        """As `totals`."""
        rows, (count, width) = self.density(*self.whole_indices(params)), params.shape
        value, gradient, _ = self._whole_slopes(params, rows.value @ self.weight, rows.first)
        grams = {
            (k, m): self.products[k].whole_gram(curvature, self.products[m])
            for (k, m), curvature in rows.second.items()
        }
        if len(self.predictors) == 1:
            return Derivatives(value, gradient, grams[0, 0].transpose(2, 0, 1))
        hessian = np.zeros((width, width, count), params.dtype)
        for (k, m), gram in grams.items():
            of_k, of_m = self.predictors[k].positions[:, None], self.predictors[m].positions
            hessian[of_k, of_m] += gram
            if k != m:
                hessian[of_m, of_k] += gram
        return Derivatives(value, gradient, hessian.transpose(2, 0, 1))

    def in_single_precision(self) -> RowModel:
        return self._mapped(partial(np.asarray, dtype=np.float32))

    def row_scores(self, subsets: Subsets, first: Sequence[Array]) -> Array:
        """Each row's part of `gradient`, (B, n, p)."""
        parts = [
            products.weighted[columns] * slope[:, None]
            for products, columns, slope in zip(self.products, subsets.columns, first)
        ]
        return np.concatenate(parts, axis=1).swapaxes(1, 2) @ subsets.selection

    def matrix(self, k: int, length: int) -> Array:
        """Predictor k as rows over the whole parameter vector."""
        exog, positions, _ = self.predictors[k]
        matrix = np.zeros((len(self), length))
        matrix[:, positions] = 1.0 if exog is None else exog
        return matrix
