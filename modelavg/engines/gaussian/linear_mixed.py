"""Linear mixed models on many column subsets of one design, by maximum likelihood.

The errors have covariance σ²H. The first grouping factor has correlated random effects, and
each further factor has a random intercept. For given relative variances, the Cholesky factor of
[X y]'H⁻¹[X y] holds the coefficients and the residual sum of squares (Bates, Mächler, Bolker and
Walker 2015, Journal of Statistical Software 67(1)), so only the variances are searched for.

The search is over θ, where sinh(θ) holds the Cholesky factor of the first factor's relative
covariance and then the others' relative standard deviations, each times the root of its mean group
size. That is linear near 0, so a variance of 0 is an ordinary maximum, and logarithmic beyond.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.gaussian.further_factors import CrossedFactors, NestedFactors, is_hierarchy
from modelavg.engines.gaussian.nested_groups import symmetric
from modelavg.numerics.differences import STEP, central_differences
from modelavg.numerics.newton import Derivatives, Maximum, maximize
from modelavg.numerics.qr import CHUNK, chunks, r_factor

_LARGEST = 14.0  # of θ: beyond it the errors' variance is lost in rounding beside the groups'
_ZERO = 1e-4  # a θ below this is 0
_GRID = np.array([0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 9.0])


class MixedFits(NamedTuple):
    """B fits: the variance parameters and then the coefficients. A failure's `llf` is NaN."""

    params: Array
    cov: Array
    llf: Array


class LinearMixed:
    """Fits any subsets of the columns of `exog`, (n, P).

    `groups` holds each factor's codes, from 0 with none unused. `z`, (n, q), holds the columns
    with random effects in the first factor, a constant first. The variance parameters are the lower
    triangle of those effects' covariance by rows, the other factors' variances, and σ². A residual
    sum of squares below `floor` is rounding error, in which no likelihood is gained.
    """

    def __init__(
        self,
        exog: Array,
        endog: Array,
        groups: Sequence[Array],
        z: Array,
        weight: Array,
        floor: float = 0.0,
    ) -> None:
        n, root = len(endog), np.sqrt(weight)[:, None]
        self._nobs, self._log_weights, self._floor = n, np.log(weight).sum(), floor
        levels = np.array([codes.max() + 1 for codes in groups])
        self._lower = np.tril_indices(z.shape[1])
        # The effects are estimated for orthogonal columns, and turned back by these.
        self._to_z = np.linalg.inv(r_factor(root * z)) * np.sqrt(levels[0])
        self._to_level = np.sqrt(levels[1:] / weight.sum())
        orthonormal, self._coordinates = np.linalg.qr(root * np.column_stack([exog, endog]))
        kind = NestedFactors if is_hierarchy(groups) else CrossedFactors
        self._reduced = kind(groups, root * z @ self._to_z, root[:, 0], orthonormal)
        on_diagonal = np.append(np.equal(*self._lower), np.ones(len(groups) - 1))
        self._starts = _GRID[:, None] * on_diagonal

    @property
    def cost(self) -> float:
        """About what one fit costs, in leaves of the tree of least-squares subsets."""
        k = self._starts.shape[1]
        return (k * k + k + 1) * (800 + self._reduced.cost / 4)

    def fit(self, index: Array) -> MixedFits:
        """Fit the models whose column positions are the rows of `index`, (B, p)."""
        k = self._starts.shape[1]
        parts = chunks(len(index), self._reduced.size * (k * k + k + 1), 4 * CHUNK)
        return MixedFits(*map(np.concatenate, zip(*(self._fit(index[part]) for part in parts))))

    def random_effects(self, variances: Array, coefs: Array) -> list[Array]:
        """The best linear unbiased predictions, (B, levels, effects), for each factor.

        `coefs`, (B, P), is zero for the columns that a model leaves out.
        """
        relative, from_z = variances[:, :-1] / variances[:, -1:], np.linalg.inv(self._to_z)
        covariance = from_z @ symmetric(relative, len(from_z)) @ from_z.T
        others = relative[:, len(self._lower[0]) :].clip(min=0)
        residual = np.column_stack([-coefs, np.ones(len(coefs))]) @ self._coordinates.T
        parts = [
            self._reduced.effects(covariance[part], others[part], residual[part])
            for part in chunks(len(coefs), self._reduced.size)
        ]
        first, *rest = map(np.concatenate, zip(*parts))
        return [first @ self._to_z.T, *rest]

    def _fit(self, index: Array) -> MixedFits:
        (count, p), k = index.shape, self._starts.shape[1]
        # Each model's columns are made orthonormal first, so that collinearity is never squared.
        with_endog = np.column_stack([index, np.full(count, -1)])
        basis, triangle = np.linalg.qr(self._coordinates.T[with_endog].swapaxes(1, 2))
        best = self._maximize(basis)
        theta = np.where(abs(best.params) < _ZERO, 0.0, best.params)
        around = theta[:, None] + STEP * np.vstack([np.zeros(k), np.eye(k), -np.eye(k)])
        factors = self._factorize(basis, around)[0]
        scale = (factors[:, :, p, p] * triangle[:, None, p, p]) ** 2 / self._nobs
        variances = self._relative_variances(around) * scale[:, :, None]

        gls = factors[:, 0].swapaxes(1, 2) @ triangle
        root = np.linalg.inv(gls[:, :p, :p])
        cov = np.zeros((count, k + 1 + p, k + 1 + p))
        cov[:, k + 1 :, k + 1 :] = scale[:, :1, None] * root @ root.swapaxes(1, 2)
        cov[:, : k + 1, : k + 1] = _delta_method(variances, best.cov, self._nobs)
        params = np.hstack([variances[:, 0], (root @ gls[:, :p, p:])[..., 0]])
        rss = np.maximum(triangle[:, p, p] ** 2, self._floor)
        plain = (self._log_weights - self._nobs * (np.log(2 * np.pi * rss / self._nobs) + 1)) / 2
        return MixedFits(params, cov, plain + np.where(rss > self._floor, best.value, 0.0))

    def _maximize(self, basis: Array) -> Maximum:
        """The likelihood can have two modes, so each peak along a grid of starts is climbed."""
        grid = self._profile(basis, self._starts[None])
        padded = np.pad(grid, [(0, 0), (1, 1)], constant_values=-np.inf)
        owner, peak = np.nonzero((grid > padded[:, :-2]) & (grid >= padded[:, 2:]))

        def objective(climbs: Array, theta: Array) -> Derivatives:
            return central_differences(partial(self._profile, basis[owner[climbs]]), theta)

        ends = maximize(objective, self._starts[peak])
        highest = np.lexsort([-ends.value, owner])[np.searchsorted(owner, range(len(basis)))]
        return Maximum(*(part[highest] for part in ends))

    def _profile(self, basis: Array, theta: Array) -> Array:
        """The log-likelihood at its maximum over β and σ², less that of least squares."""
        factors, log_det = self._factorize(basis, theta.clip(-_LARGEST, _LARGEST))
        value = -self._nobs * np.log(factors[..., -1, -1]) - log_det / 2
        return np.where(abs(theta).max(axis=-1) <= _LARGEST, value, -np.inf)

    def _factorize(self, basis: Array, theta: Array) -> tuple[Array, Array]:
        """The Cholesky factor of [X y]'H⁻¹[X y], and log det H, for each model and each θ.

        `basis`, (B, m, p + 1), spans the models' columns. `theta` is (B, S, k) or (1, S, k).
        """
        points, basis = theta.shape[:2], basis[:, None]
        products, log_det = self._reduced.products(*self._unpack(theta.reshape(-1, theta.shape[2])))
        gram = basis.swapaxes(2, 3) @ products.reshape(*points, *products.shape[1:]) @ basis
        return np.linalg.cholesky(gram), log_det.reshape(points)

    def _unpack(self, theta: Array) -> tuple[Array, Array]:
        """The first factor's relative covariance, and the others' relative variances."""
        (rows, columns), values = self._lower, np.sinh(theta)
        factor = np.zeros((*theta.shape[:-1], *self._to_z.shape))
        factor[..., rows, columns] = values[..., : len(rows)]
        return factor @ factor.swapaxes(-1, -2), (values[..., len(rows) :] * self._to_level) ** 2

    def _relative_variances(self, theta: Array) -> Array:
        """The variance parameters over σ², in the units of `z`."""
        (covariance, others), (rows, columns) = self._unpack(theta), self._lower
        first = (self._to_z @ covariance @ self._to_z.T)[..., rows, columns]
        return np.concatenate([first, others, np.ones((*theta.shape[:-1], 1))], axis=-1)


def _delta_method(variances: Array, cov: Array, nobs: int) -> Array:
    """The covariance of the variance parameters, from their values at θ and a step to each side.

    Given θ, they are all proportional to σ², whose logarithm has variance 2 / n.
    """
    value, (ahead, behind) = variances[:, :1], np.split(variances[:, 1:], 2, axis=1)
    slopes = (ahead - behind) / (2 * STEP)
    return slopes.swapaxes(1, 2) @ cov @ slopes + 2 / nobs * value.swapaxes(1, 2) @ value
