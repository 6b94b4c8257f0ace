"""Least squares on given subsets of the columns of one small matrix.

`BatchFits` holds models of one width, with the batch axis last. `NestedFits` holds nested models,
whose fits are running sums over one QR. Both have the same members.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import row_counts
from modelavg.numerics.moments import Moments, ShrinkageMoments, sparse_moments
from modelavg.numerics.qr import (
    CHUNK,
    chunks,
    explained_per_column,
    independent,
    r_factor,
    square_factor,
)

#: A Cholesky pivot below this share of its diagonal has lost too many digits: use QR.
_DOUBTFUL = 1e-4
#: With fewer models than this, QR is as quick.
_FEW = 32


class SubsetRegression:
    """The regression of the last column of `matrix` on any subset of the other columns.

    A pivot up to `tolerance` makes a model singular, and an RSS below `floor` is rounding error.
    A model of more than `max_width` columns has no residual degrees of freedom.
    """

    def __init__(
        self, matrix: Array, tolerance: float, floor: float = 0.0, max_width: int | None = None
    ) -> None:
        self.matrix, self.tolerance, self.floor = matrix, tolerance, floor
        self.width = matrix.shape[1] - 1
        self.max_width = self.width if max_width is None else max_width

    @cached_property
    def gram(self) -> Array:
        return self.matrix.T @ self.matrix

    def solve(
        self, columns: Array, nesting: Array | None = None
    ) -> Iterator[tuple[Array, BatchFits | NestedFits]]:
        """Fit the models in the mask `columns`; yield their positions and fits, in pieces.

        `nesting`, if given, is an order of the columns of which every model is a prefix.
        """
        if nesting is not None:
            yield np.arange(len(columns)), NestedFits(self, nesting, row_counts(columns))
            return
        for positions, index in by_width(columns):
            yield positions, BatchFits(self, index)

    def rss(self, columns: Array, nesting: Array | None = None) -> Array:
        """Each model's RSS; NaN if it is singular or has no residual degrees of freedom."""
        rss = np.full(len(columns), np.nan)
        narrow = np.flatnonzero(row_counts(columns) <= self.max_width)
        for positions, fitted in self.solve(columns[narrow], nesting):
            rss[narrow[positions]] = np.where(fitted.singular, np.nan, fitted.rss)
        return rss

    def rss_of_neighbours(self, columns: Array, near: Array) -> Array:
        """`rss` of the models `near`, each of which has either more or fewer of the columns than
        the model `columns`, from one factor of that model. It must have full rank."""
        adding, k = (near > columns).any(axis=1), int(columns.sum())
        others = near[adding].any(axis=0) & ~columns
        order = np.concatenate([np.flatnonzero(columns), np.flatnonzero(others), [-1]])
        factor, rss = r_factor(self.matrix[:, order]), np.empty(len(near))
        given = SubsetRegression(factor[k:, k:], self.tolerance, self.floor, self.max_width - k)
        rss[adding] = given.rss(near[adding][:, others])
        if not adding.all():
            dropped = [np.flatnonzero(mask) for mask in ~near[~adding][:, columns]]
            rss[~adding] = np.maximum(_rss_without(factor, k, dropped), self.floor)
        return rss

    def rss_without(self, dropped: Sequence[Array]) -> Array:
        """That of all the columns less each of these sets. They must be independent."""
        return np.maximum(_rss_without(r_factor(self.matrix), self.width, dropped), self.floor)

    def residuals(self, columns: Array, nesting: Array | None, rows: Array) -> Array:
        """y − x'b at `rows` (first axis) for each model; NaN for a singular one."""
        residuals = np.empty((len(columns), len(rows)))
        for positions, fitted in self.solve(columns, nesting):
            residuals[positions] = rows[:, -1] - fitted.project(rows[:, :-1], quadratic=False)[0]
            residuals[positions[fitted.singular]] = np.nan
        return residuals.T

    @cached_property
    def may_be_exact(self) -> bool:
        """Whether all the columns leave only rounding error of y. `matrix` must be triangular."""
        return bool(np.sum(self.matrix[self.width :, -1] ** 2) <= self.floor)

    @cached_property
    def basis(self) -> Array:
        """Mask of columns that span them all."""
        return independent(self.matrix[:, :-1], self.tolerance)

    @cached_property
    def aliases(self) -> Array:
        """The columns outside `basis`, as combinations of those in it."""
        matrix, rank = self.matrix[:, :-1], int(self.basis.sum())
        factor = r_factor(np.hstack([matrix[:, self.basis], matrix[:, ~self.basis]]))
        return np.linalg.solve(factor[:rank, :rank], factor[:rank, rank:])

    @cached_property
    def dependent(self) -> Array:
        """Mask of the columns that take part in some exact linear dependence."""
        dependent = ~self.basis
        dependent[self.basis] = abs(self.aliases).max(axis=1, initial=0) > 1e-6
        return dependent

    def full_rank(self, columns: Array) -> Array:
        """Mask of the models with independent columns and a residual degree of freedom."""
        narrow = row_counts(columns) <= self.max_width
        if self.basis.all():
            return narrow
        if (count := int(self.dependent.sum())) > 32:
            return np.isfinite(self.rss(columns))
        # Only the dependent columns matter, and models share their few patterns.
        patterns = columns[:, self.dependent]
        _, first, where = np.unique(patterns @ (1 << np.arange(count)), True, True)
        among = SubsetRegression(self.matrix[:, np.append(self.dependent, True)], self.tolerance)
        return narrow & np.isfinite(among.rss(patterns[first]))[where]


def _rss_without(factor: Array, width: int, dropped: Sequence[Array]) -> Array:
    """To drop some of the first `width` columns costs the fit in the span of their rows of R⁻¹."""
    dual = np.column_stack([np.linalg.inv(factor[:width, :width]).T, factor[:width, -1]])
    losses = explained_per_column(dual, dropped, 0.0) * list(map(len, dropped))
    return factor[width:, -1] @ factor[width:, -1] + losses


def by_width(columns: Array, rows: int = 0, kept: int = 0) -> Iterator[tuple[Array, Array]]:
    """Split a mask of models into positions and (width, batch) indices, bounded in bytes.

    The bound allows for `rows` rows of each model's columns, and for `kept` more columns.
    """
    widths = row_counts(columns)
    for width in np.flatnonzero(np.bincount(widths)).tolist():
        same = np.flatnonzero(widths == width)
        for part in chunks(len(same), (kept + width + 1) * (kept + width + 1 + rows), 4 * CHUNK):
            positions = same[part]
            index = np.nonzero(columns[positions])[1].reshape(len(positions), width)
            yield positions, np.ascontiguousarray(index.T)


def with_kept(index: Array, kept: int) -> Array:
    """From a (width, batch) index of optional columns, all of each model's columns, a row each."""
    whole = np.empty((index.shape[1], kept + len(index)), dtype=np.intp)
    whole[:, :kept], whole[:, kept:] = np.arange(kept), index.T + kept
    return whole


class BatchFits:
    """The fits of the models `index[:, b]`."""

    def __init__(self, regression: SubsetRegression, index: Array) -> None:
        self.regression, self.index = regression, index
        width, count = index.shape
        self.widths = np.full(count, width)
        self.factor = _factors(regression, np.vstack([index, np.full(count, regression.width)]))
        diagonal = np.arange(width)
        pivots = abs(self.factor[diagonal, diagonal])
        self.singular = (pivots <= regression.tolerance).any(axis=0)
        if self.singular.any():
            self.factor[:, :, self.singular] = np.eye(width + 1)[:, :, None]
        self.rss = np.maximum(self.factor[width, width] ** 2, regression.floor)

    @property
    def log_det(self) -> Array:
        diagonal = np.arange(len(self.index))
        return 2 * np.log(abs(self.factor[diagonal, diagonal])).sum(axis=0)

    @cached_property
    def root(self) -> Array:
        """R⁻¹, so that (X'X)⁻¹ = root·root'."""
        width, count = self.index.shape
        root = np.zeros((width, width, count))
        for row in reversed(range(width)):
            later = slice(row + 1, width)
            root[row, row] = 1 / self.factor[row, row]
            solved = np.einsum("kb,kjb->jb", self.factor[row, later], root[later, later])
            np.multiply(solved, -root[row, row], out=root[row, later])
        return root

    @cached_property
    def coefs(self) -> Array:
        coefs = np.empty(self.index.shape)
        for row in reversed(range(len(coefs))):
            known = np.einsum("kb,kb->b", self.factor[row, row + 1 : -1], coefs[row + 1 :])
            coefs[row] = (self.factor[row, -1] - known) / self.factor[row, row]
        return coefs

    def project(self, rows: Array, quadratic: bool = True) -> tuple[Array, Array]:
        """x'b and, if asked, x'(X'X)⁻¹x, for each model (first axis) and each of `rows`."""
        mean = np.empty((len(self.rss), len(rows)))
        quad = np.empty_like(mean)
        maps = self.coefs.T[:, None]
        if quadratic:
            maps = np.concatenate([maps, self.root.T], axis=1)
        maps, columns = np.ascontiguousarray(maps), np.ascontiguousarray(rows.T)
        for part in chunks(len(mean), (len(self.index) + 1) * len(rows)):
            images = maps[part] @ columns[self.index.T[part]]
            mean[part] = images[:, 0]
            quad[part] = np.einsum("bjm,bjm->bm", images[:, 1:], images[:, 1:])
        return mean, quad

    def moments(self, weights: Array, shrinkage: ShrinkageMoments, shift: float = 0.0) -> Moments:
        """Moments of t·b, and last of t if it varies, under `weights` times exp(`shift`)."""
        mass = weights.sum()
        weights = weights / mass
        index, values, length = self.index, self.coefs, self.regression.width
        cov = np.einsum("ikb,jkb->ijb", self.root, self.root * shrinkage.scale)
        if shrinkage.var_t is not None:
            index = np.vstack([index, np.full(len(weights), length)])
            values, length = np.vstack([values, np.ones(len(weights))]), length + 1
            cov, sampling = shrinkage.var_t * values * values[:, None], cov
            cov[:-1, :-1] += sampling
        parts = sparse_moments(index, shrinkage.t * values, cov, weights, length)
        return Moments(
            np.log(mass) + shift, *parts, weights @ shrinkage.scale, weights @ shrinkage.noise
        )


def _factors(regression: SubsetRegression, index: Array) -> Array:
    """The triangular factor of each model's columns and y."""
    size, count = index.shape
    if count < _FEW:
        factor, redo = np.empty((size, size, count)), np.arange(count)
    else:
        factor, redo = _cholesky(regression.gram, index)
    for part in chunks(len(redo), size * len(regression.matrix)):
        gathered = regression.matrix.T[index.T[redo[part]]].transpose(0, 2, 1)
        factor[:, :, redo[part]] = square_factor(gathered).transpose(1, 2, 0)
    return factor


def _cholesky(gram: Array, index: Array) -> tuple[Array, Array]:
    """Factors from cross-products, and the models for which they cannot be trusted."""
    size, count = index.shape
    factor, doubtful = np.zeros((size, size, count)), np.zeros(count, dtype=bool)
    for row in range(size):
        left = gram.take(index[row] * len(gram) + index[row:])
        least = _DOUBTFUL * left[0]
        if row:
            left -= np.einsum("kb,kjb->jb", factor[:row, row], factor[:row, row:])
        doubtful |= left[0] <= least
        np.divide(left, np.sqrt(np.where(doubtful, np.inf, left[0])), out=factor[row, row:])
    return factor, np.flatnonzero(doubtful)


class NestedFits:
    """The fits of the models that hold the first `widths[k]` columns of `order`."""

    def __init__(self, regression: SubsetRegression, order: Array, widths: Array) -> None:
        self.regression, self.widths = regression, widths
        order = order[: min(widths.max(initial=0), len(regression.matrix))]
        factor = square_factor(regression.matrix[:, np.append(order, regression.width)])
        pivots = abs(factor.diagonal()[:-1])
        rank = int(np.argmax(np.append(pivots <= regression.tolerance, True)))
        self.singular = widths > rank
        self.cuts = np.minimum(widths, rank)
        self.order, self.factor, self.z = order[:rank], factor[:rank, :rank], factor[:rank, -1]
        self.rss = np.maximum(np.cumsum(factor[::-1, -1] ** 2)[::-1][self.cuts], regression.floor)

    @property
    def log_det(self) -> Array:
        return self._running(2 * np.log(abs(self.factor.diagonal())))

    @cached_property
    def root(self) -> Array:
        return np.linalg.inv(self.factor)

    def _running(self, steps: Array) -> Array:
        """Sums of `steps` over the first axis, up to each model's cut."""
        sums = np.zeros((len(steps) + 1, *steps.shape[1:]))
        if steps.ndim == 1 or steps.shape[1] < 64:
            np.cumsum(steps, axis=0, out=sums[1:])
        else:  # cumsum down a wide array's rows is several times slower
            for row, step in enumerate(steps):
                np.add(sums[row], step, out=sums[row + 1])
        return sums[self.cuts]

    def project(self, rows: Array, quadratic: bool = True) -> tuple[Array, Array]:
        """x'b and x'(X'X)⁻¹x, for each model (first axis) and each of `rows`."""
        images = self.root.T @ rows.T[self.order]
        mean = self._running(images * self.z[:, None])
        return mean, self._running(images * images) if quadratic else mean[:0]

    def moments(self, weights: Array, shrinkage: ShrinkageMoments, shift: float = 0.0) -> Moments:
        """Moments of t·b, and last of t if it varies, under `weights` times exp(`shift`)."""
        mass = weights.sum()
        weights = weights / mass
        length = self.regression.width + (shrinkage.var_t is not None)
        values = np.zeros((len(weights), length))
        values[:, self.order] = self._running(self.root.T * self.z[:, None])
        within, inclusion = np.zeros((length, length)), np.zeros(length)
        inclusion[self.order] = self._beyond(weights)
        scaled = self.root * self._beyond(weights * shrinkage.scale)
        within[np.ix_(self.order, self.order)] = scaled @ self.root.T
        if shrinkage.var_t is not None:
            values[:, -1] = inclusion[-1] = 1.0
            within += (values.T * (weights * shrinkage.var_t)) @ values
        values = (values.T * shrinkage.t).T
        mean = weights @ values
        between = ((values - mean).T * weights) @ (values - mean)
        means = weights @ shrinkage.scale, weights @ shrinkage.noise
        return Moments(np.log(mass) + shift, mean, within, between, inclusion, *means)

    def _beyond(self, weights: Array) -> Array:
        """For each column of the order, the weight of the models that hold it."""
        at_cut = np.bincount(self.cuts, weights, len(self.order) + 1)
        return np.cumsum(at_cut[::-1])[::-1][1:]
