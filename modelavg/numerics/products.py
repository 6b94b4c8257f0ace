"""Linear predictors, gradients and Hessians for a batch of column subsets of one design.

The pairwise products of the columns are formed once, so that a batch's Hessians are one matrix
product. A model is a row of ``index``, (B, p), which holds its columns' positions.

Sums over rows go through ``dot``. With a small result, ``@`` would keep other threads waiting.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import chunks

BLOCK = 2**16  # models times rows worked at once
_MAX_PRODUCTS = 2**23  # numbers in the tables of pairwise products: 64 MB


@lru_cache(64)
def upper_triangle(size: int) -> tuple[tuple[Array, Array], Array]:
    """The rows and columns of an upper triangle, and each entry's position in it or its mirror."""
    (rows, columns), position = np.triu_indices(size), np.empty((size, size), dtype=np.intp)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return (rows, columns), position


def row_products(first: Array, second: Array) -> Array:
    """The inner products of long rows, (B, p, n) and (B, q, n), for each of B models."""
    if first.shape[0] * first.shape[1] * second.shape[1] > 500:  # NumPy's limit, in `@`
        return first @ second.swapaxes(1, 2)
    return np.array([a.dot(b.T) for a, b in zip(first, second)])


class ColumnProducts:
    """Products with column subsets of ``exog``, (n, P), the rows' weights included."""

    def __init__(self, exog: Array, weight: Array) -> None:
        is_by_column = exog.strides[0] == exog.itemsize  # BLAS then takes a block of rows as it is
        self.columns, self.weight = exog.T if is_by_column else np.ascontiguousarray(exog.T), weight
        self.weighted = self.columns if np.all(weight == 1) else self.columns * weight
        self._tables: dict[ColumnProducts | None, tuple[Array, Array]] = {}

    def times(self, index: Array, params: Array) -> Array:
        """X params for each model."""
        padded = np.zeros((len(index), len(self.columns)))
        padded[np.arange(len(index))[:, None], index] = params
        return padded @ self.columns

    def cross(self, index: Array, values: Array) -> Array:
        """X' diag(weight) values for each model."""
        return values.dot(self.weighted.T)[np.arange(len(index))[:, None], index]

    def gram(self, index: Array, values: Array) -> Array:
        """X' diag(weight * values) X for each model."""
        return self.cross_gram(index, values, self, index)

    def cross_gram(
        self, index: Array, values: Array, other: ColumnProducts, other_index: Array
    ) -> Array:
        """X' diag(weight * values) Z for each model, where Z is its columns of ``other``."""
        n, (models, p), q = len(self.weight), index.shape, other_index.shape[1]
        pairs = self._pairs(other)
        # All pairs cost less than gathering a model's own columns, unless it has few of them.
        if pairs <= 2 * p * q + 20 * (p + q) + 60 and self._takes_table(models, other):
            products, position = self._products(other)
            where = position[index[:, :, None], other_index[:, None, :]]
            return values.dot(products.T).take(where + pairs * np.arange(models)[:, None, None])
        gram = np.empty((models, p, q))
        for part in chunks(models, max(p, q) * n, BLOCK):
            x = self.columns[index[part]]
            z = x if other is self and other_index is index else other.columns[other_index[part]]
            gram[part] = row_products(x * (values[part] * self.weight)[:, None], z)
        return gram

    def whole_gram(self, values: Array, other: ColumnProducts) -> Array:
        """As `cross_gram`, for models that have every column. The models' axis is last."""
        if self._takes_table(len(values), other):
            products, position = self._products(other)
            return products.dot(values.T)[position]
        return np.dstack([(self.weighted * row).dot(other.columns.T) for row in values])

    def _pairs(self, other: ColumnProducts) -> int:
        width = len(self.columns)
        return width * (width + 1) // 2 if other is self else width * len(other.columns)

    def _takes_table(self, models: int, other: ColumnProducts) -> bool:
        return models > 3 and self._pairs(other) * len(self.weight) <= _MAX_PRODUCTS

    def release(self) -> None:
        """Free the tables, which are made again when they are needed."""
        self._tables.clear()

    def _products(self, other: ColumnProducts) -> tuple[Array, Array]:
        """Each distinct pair of columns multiplied, and the (P, Q) positions of the pairs."""
        key = None if other is self else other  # a reference to itself would delay its release
        if (table := self._tables.get(key)) is None:
            width, n = other.columns.shape
            products, end = np.empty((self._pairs(other), n), self.columns.dtype), 0
            for j, column in enumerate(self.weighted):
                others = other.columns[j:] if other is self else other.columns
                np.multiply(others, column, out=products[end : (end := end + len(others))])
            position = (
                upper_triangle(width)[1]
                if other is self
                else np.arange(end).reshape(len(self.columns), width)
            )
            table = self._tables[key] = products, position
        return table
