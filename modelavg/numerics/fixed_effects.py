"""Regression on the dummies of some factors, without forming them.

pyhdfe finds the singletons, counts the degrees of freedom and takes the residuals. Its count leaves
out singletons even where their rows stay, and is 0, not 1 for the constant, when every factor is
nested in the clusters; both are put right here. It gives neither the effects nor the leverages.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import indicators, is_nested
from modelavg.numerics.qr import chunks, span

#: The most levels, outside the largest factor, for which leverages are computed.
MAX_CROSSED_LEVELS = 2_000
_TOLERANCE = 1e-12  # the change in a column of unit size at which the iterations stop
_PROJECTIONS, _LSMR_STEPS = 500, 50_000


def singletons(codes: Array) -> Array:
    """Mask of the rows that are alone in a level, or become so when such rows are dropped.

    `codes` is (n, factors).
    """
    import pyhdfe

    if not any((np.bincount(column) == 1).any() for column in codes.T):
        return np.zeros(len(codes), dtype=bool)
    varying = codes[:, np.ptp(codes, axis=0) > 0]  # pyhdfe refuses a factor with one level
    if not 0 < varying.shape[1] <= len(codes):
        return np.ones(len(codes), dtype=bool)
    return pyhdfe.create(varying, compute_degrees=False, residualize_method="map").singleton_indices


class FixedEffects:
    """The factors in `codes`, (n, factors), each coded from 0 with no level unused."""

    def __init__(self, codes: Array, weight: Array | None) -> None:
        self.codes, self.weight, self.levels = codes, weight, codes.max(axis=0) + 1
        #: The factors that add something, largest first. A union of another's levels does not.
        self.needed: list[int] = []
        for factor in np.argsort(-self.levels, kind="stable").tolist():
            if not any(is_nested(codes[:, finer], codes[:, factor]) for finer in self.needed):
                self.needed.append(factor)

    @cached_property
    def df(self) -> int:
        """The rank of the dummies: exact for two factors, and at most this for more."""
        return _rank(self.codes[:, self.needed])

    def df_given(self, clusterings: Sequence[Array]) -> int:
        """The degrees of freedom of the constant and of the factors not nested in clusters."""
        free = self.not_nested(clusterings)
        return self.df if free == self.needed else _rank(self.codes[:, free])

    def not_nested(self, clusterings: Sequence[Array]) -> list[int]:
        """The needed factors that have a level in two clusters, in each way of clustering."""
        columns = self.codes.T
        return [f for f in self.needed if not any(is_nested(columns[f], c) for c in clusterings)]

    def basis_of(self, factors: list[int]) -> Array:
        """An orthonormal basis, on the weighted rows, of what these factors add to the others."""
        dummies = dummy_matrix(self.codes[:, factors], self.levels[factors]).toarray()
        root = np.ones((len(dummies), 1)) if self.weight is None else np.sqrt(self.weight)[:, None]
        dummies /= np.linalg.norm(root * dummies, axis=0)
        if others := [factor for factor in self.needed if factor not in factors]:
            dummies = FixedEffects(self.codes[:, others], self.weight).residuals(dummies.T)
        return span(root * dummies, 1e-7)

    @property
    def precision(self) -> float:
        """About the most that a residual errs by, as a share of its column's spread."""
        return 0.0 if len(self.needed) == 1 else 100 * _TOLERANCE

    def residuals(self, columns: Sequence[Array] | Array) -> Array:
        """What the effects leave of some columns, each of length n, as an (n, m) matrix."""
        algorithm, left = self._algorithm(), np.empty((len(self.codes), len(columns)), order="F")
        weights = None if self.weight is None else self.weight[:, None]
        # One column at a time, since pyhdfe holds several copies and its tolerance is absolute.
        for column, out in zip(columns, left.T):
            np.subtract(column, column.mean(), out=out)
            out /= (spread := out.std() or 1.0)
            try:
                out[:] = algorithm.residualize(out[:, None], weights)[:, 0]
            except RuntimeError:  # where few rows link the levels, projections can take millions
                out -= self.at(self.codes, self.effects([out]))[:, 0]
            out *= spread
        return left

    def effects(self, columns: Sequence[Array] | Array) -> Array:
        """Each column's least-squares effects, with a row for each level of each factor.

        They are one solution of many: see `null_vector`.
        """
        from scipy.sparse.linalg import lsmr

        root = np.ones(len(self.codes)) if self.weight is None else np.sqrt(self.weight)
        dummies = dummy_matrix(self.codes, self.levels).multiply(root[:, None])
        scale = 1 / np.sqrt(dummies.power(2).sum(axis=0))
        dummies, effects = dummies.multiply(scale).tocsr(), np.empty((len(scale), len(columns)))
        for column, out in zip(columns, effects.T):
            mean = column.mean()
            target = root * (column - mean)
            solved, _, steps, *_ = lsmr(dummies, target, 0, 1e-15, 1e-15, 0, _LSMR_STEPS)
            if steps >= _LSMR_STEPS:
                raise ValueError(
                    f"The absorbed effects did not settle in {_LSMR_STEPS:,} iterations: few rows "
                    "link the levels of one factor to those of another. Absorb fewer factors."
                )
            out[:] = scale * solved
            out[: self.levels[0]] += mean
        return effects

    def at(self, codes: Array, effects: Array) -> Array:
        """The sum of the `effects` of each row's levels. A negative code adds nothing."""
        return dummy_matrix(codes, self.levels) @ effects

    @cached_property
    def null_vector(self) -> Array:
        """Effects, (levels, 1), that sum to 0 in each row of the sample and are otherwise random.

        Where they do not sum to 0, the sample does not determine the sum of any effects: so for a
        worker and a firm that no chain of moves connects.
        """
        drawn = np.random.default_rng(0).normal(size=(self.levels.sum(), 1))
        return drawn - self.effects(self.at(self.codes, drawn).T)

    @property
    def crossed_levels(self) -> int:
        """The levels outside the largest factor, whose cube is the cost of `variance`."""
        return int(self.levels[self.needed[1:]].sum())

    def variance(self, codes: Array, partners: Array | None = None) -> Array:
        """d'(D'WD)⁻d, the variance over σ² of the sum of each row's effects.

        Times its weight, it is the leverage of a row of the sample. With `partners`, the codes of
        another row for each, it is the covariance of the two sums.
        """
        first, *others = self.needed
        variance = 1 / np.bincount(self.codes[:, first], self.weight)[codes[:, first]]
        if partners is not None:
            variance *= codes[:, first] == partners[:, first]
        if others:
            for rows in chunks(len(codes), len(self._crossed[1]), 2**20):
                whitened = self._whitened(codes[rows])
                other = whitened if partners is None else self._whitened(partners[rows])
                variance[rows] += np.sum(whitened * other, axis=1)
        return variance

    def _whitened(self, codes: Array) -> Array:
        """The other factors' dummies given the largest, in orthonormal coordinates."""
        (first, *others), (means, root) = self.needed, self._crossed
        return (dummy_matrix(codes[:, others], self.levels[others]) - means[codes[:, first]]) @ root

    @cached_property
    def _crossed(self) -> tuple[Any, Array]:
        """The means of the other factors' dummies in each level of the largest, and a root of the
        pseudo-inverse of their cross-products about those means."""
        first, *others = self.needed
        weight = np.ones(len(self.codes)) if self.weight is None else self.weight
        dummies = dummy_matrix(self.codes[:, others], self.levels[others])
        sums = indicators(self.codes[:, first], weight[:, None], self.levels[first]).T @ dummies
        means = sums.multiply(1 / np.bincount(self.codes[:, first], weight)[:, None]).tocsr()
        whole = (dummies.T @ dummies.multiply(weight[:, None])).toarray()
        scale = 1 / np.sqrt(whole.diagonal()[:, None])
        values, vectors = np.linalg.eigh(scale * (whole - (sums.T @ means).toarray()) * scale.T)
        positive = values > 1e-11
        return means, scale * vectors[:, positive] / np.sqrt(values[positive])

    def _algorithm(self) -> Any:
        import pyhdfe

        options: dict[str, Any] = {"tol": _TOLERANCE, "iteration_limit": _PROJECTIONS}
        if self.weight is None:  # pyhdfe's accelerations take no weights
            floor = len(self.codes) * (_TOLERANCE / 100) ** 2
            options.update(transform="symmetric", acceleration="cg", acceleration_tol=floor)
        return pyhdfe.create(
            self.codes[:, self.needed],
            drop_singletons=False,
            compute_degrees=False,
            options=options if len(self.needed) > 1 else None,
        )


def dummy_matrix(codes: Array, levels: Array) -> Any:
    """The factors' dummies side by side, as a sparse matrix. A negative code has none."""
    from scipy.sparse import csr_array

    columns = (np.maximum(codes, 0) + (np.cumsum(levels) - levels)).astype(np.int32).ravel()
    starts = codes.shape[1] * np.arange(len(codes) + 1, dtype=np.int32)
    return csr_array((1.0 * (codes >= 0).ravel(), columns, starts), (len(codes), levels.sum()))


def _rank(codes: Array) -> int:
    """The degrees of freedom of a constant and some factors. Each singleton takes one."""
    import pyhdfe

    alone = singletons(codes)
    if alone.all():
        return len(codes)
    codes = codes[~alone]
    varying = codes[:, np.ptp(codes, axis=0) > 0]
    return int(alone.sum() + (pyhdfe.create(varying).degrees if varying.size else 1))
