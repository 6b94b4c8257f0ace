"""The likelihood of a normal response with covariance σ²H, on many column subsets of one design.

For a given H, the Cholesky factor of [X y]'H⁻¹[X y] holds the coefficients and the residual sum of
squares (Bates, Mächler, Bolker and Walker 2015, Journal of Statistical Software 67(1)), so only
the parameters of H are searched for.

The search is over θ. For the random effects, sinh(θ) holds the Cholesky factor of each relative
covariance, times the root of the mean group size. That is linear near 0, so a variance of 0 is an
ordinary maximum, and logarithmic beyond. The errors' parameters follow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design, Rows
from modelavg.engines.gaussian.errors import GRID, Errors
from modelavg.engines.gaussian.marginal import WhitenedProducts
from modelavg.engines.random_part import RandomFactor, RandomPart
from modelavg.numerics.newton import Derivatives, maximize
from modelavg.numerics.qr import CHUNK, chunks

#: Of θ: for random effects, where a row's own variance is lost in rounding; and for errors, where
#: overflow nears. A nugget of 1 is a limit that the search must be free to approach.
_LARGEST = 14.0, 100.0
#: Of differences in θ. The relative error of a derivative is about its square over 6.
_STEP = 1e-3
_ZERO = 1e-4  # a θ below this is 0
_COSTLY = 10_000  # multiplications for one θ, beside which a sort is cheap
_PEAKS = 3  # the most peaks of the grid that one model climbs


class GaussianFits(NamedTuple):
    """B fits: the variance parameters and then the coefficients. A failure's `llf` is NaN."""

    params: Array
    cov: Array
    llf: Array


class SmallSampleFit(NamedTuple):
    """One model's coefficients, with a covariance that allows for their own estimation."""

    params: Array
    #: R, with covariance RR', at the estimate of θ and then a step to each side in each direction.
    roots: Array
    theta_cov: Array
    df_resid: int

    def variances(self, rows: Array) -> tuple[Array, Array]:
        """The variance v of each linear function, and Satterthwaite's 2 / Var(log v)."""
        values = np.array([np.sum((rows @ root) ** 2, axis=1) for root in self.roots])
        ahead, behind = np.split(values[1:], 2)
        slopes = (ahead - behind) / (2 * _STEP * np.where(values[0] > 0, values[0], 1.0))
        spread = np.sum(self.theta_cov @ slopes * slopes, axis=0) + 2 / self.df_resid
        return values[0], np.maximum(2 / spread, 1.0)


class _Models(NamedTuple):
    """Each model's columns and y are W·`basis`·`triangle`, where W and `basis` are orthonormal.

    So collinearity is never squared.
    """

    basis: Array
    triangle: Array


class ProfileLikelihood:
    """Fits any subsets of the P columns in `data`, (P + 1, n), which ends in y and is overwritten.

    The variance parameters are those of `random`, those of `errors`, and σ² if it is estimated. A
    residual sum of squares below `floor` is rounding error, in which no likelihood is gained.
    """

    def __init__(
        self,
        data: Array,
        errors: Errors,
        random: RandomPart | None,
        design: Design,
        floor: float,
    ) -> None:
        from scipy.linalg import qr

        self._errors, self._nobs, self._floor = errors, data.shape[1], floor
        self._constant = np.log(errors.weight / (2 * np.pi)).sum() / 2
        self._factors = [] if random is None else random.factors
        self._n_variances = 0 if random is None else len(random)
        data = errors.prepare(data).T
        columns, self._coordinates = qr(data, overwrite_a=True, mode="economic", check_finite=False)
        self._columns, self._products = columns, WhitenedProducts(errors, random, design, columns.T)
        self._to_z = [_from_orthogonal(factor, errors.weight) for factor in self._factors]
        axes = [starts[:, None] for starts in errors.starts]
        if self._factors:
            on_diagonal = np.concatenate([np.equal(*factor.lower) for factor in self._factors])
            axes.insert(0, (GRID[1:-2:2] if len(axes) > 1 else GRID)[:, None] * on_diagonal)
        self._grid_shape = tuple(map(len, axes))
        self._starts = np.array([np.concatenate(point) for point in product(*axes)])
        k = self._starts.shape[1]
        #: A step of the search takes so many points. `cost` is in leaves of the tree of subsets.
        self._stencil = k * k + k + 1
        self.cost = self._stencil * (800 + self._products.cost / 4)
        self._around = _STEP * np.vstack([np.zeros(k), np.eye(k), -np.eye(k)])

    def fit(self, index: Array) -> GaussianFits:
        """By maximum likelihood, the models whose columns are at the rows of `index`, (B, p)."""
        each = self._products.held * self._stencil
        parts = (self._fit(index[part]) for part in chunks(len(index), each, 4 * CHUNK))
        return GaussianFits(*map(np.concatenate, zip(*parts)))

    def small_sample_fit(self, index: Array, restricted: bool) -> SmallSampleFit | None:
        """One model, with σ² over n − p even if it is known, as Knapp and Hartung (2003) have it.

        θ is by REML if `restricted`. None if that has no maximum.
        """
        models, p = self._models(index[None]), len(index)
        theta, value, theta_cov = self._maximize(models, restricted)
        if np.isnan(value[0]):
            return None
        gls = self._gls(models, theta[:, None] + self._around)[0]
        roots, deviation = np.linalg.inv(gls[:, :p, :p]), abs(gls[:, p:, p:])
        params = roots[0] @ gls[0, :p, p]
        roots *= deviation / np.sqrt(self._nobs - p)
        return SmallSampleFit(params, roots, theta_cov[0] * restricted, self._nobs - p)

    def modes(self, relative: Array, coefs: Array) -> list[Array]:
        """The best linear unbiased predictions, (B, groups, effects), for each factor.

        `coefs`, (B, P), is zero for the columns that a model leaves out.
        """
        residual = np.column_stack([-coefs, np.ones(len(coefs))]) @ self._coordinates.T
        parts = chunks(len(coefs), self._products.held + self._nobs // 4, 8 * CHUNK)
        modes = (self._products.modes(relative[part], residual[part]) for part in parts)
        return list(map(np.concatenate, zip(*modes)))

    def prediction_errors(self, relative: Array, rows: Rows) -> tuple[Array, Array]:
        """The variance of Σ z'u in some rows over σ², given the data and the coefficients, (B, r);
        and how its estimate falls as each coefficient rises, (B, r, P)."""
        each = self._products.held + (self._nobs + len(rows.index)) * len(self._coordinates)
        parts = chunks(len(relative), each, 4 * CHUNK)
        errors = (self._products.prediction_errors(relative[part], rows) for part in parts)
        variance, slopes = map(np.concatenate, zip(*errors))
        return variance, slopes @ self._coordinates[:, :-1]

    def typical_variance(self, index: Array) -> Array:
        """Higgins and Thompson's (n − p) / Σ w(1 − h), with h the leverage under the weights w."""
        basis, (total, gram) = self._models(index).basis[..., :-1], self._weighted_products
        return (self._nobs - index.shape[1]) / (total - np.sum(gram @ basis * basis, axis=(1, 2)))

    @cached_property
    def _weighted_products(self) -> tuple[float, Array]:
        weight = self._errors.weight
        return weight.sum(), self._columns.T * weight @ self._columns

    def _models(self, index: Array) -> _Models:
        with_endog = np.column_stack([index, np.full(len(index), -1)])
        return _Models(*np.linalg.qr(self._coordinates.T[with_endog].swapaxes(1, 2)))

    def _fit(self, index: Array) -> GaussianFits:
        (count, p), n, models = index.shape, self._nobs, self._models(index)
        theta, value, theta_cov = self._maximize(models, False, self._guess)
        around = theta[:, None] + self._around
        gls, variances = self._gls(models, around), self._relative(around)
        of_errors = variances[..., self._n_variances :]
        of_errors[:] = self._errors.reported(of_errors)
        scale = np.ones((count, 1, 1))
        # The mask of the parameters that are in proportion to σ², whose log has variance 2 / n.
        scaled = np.arange(variances.shape[2]) < self._n_variances * self._errors.has_scale
        if self._errors.has_scale:
            scale, scaled = gls[:, :, p, p:] ** 2 / n, np.append(scaled, True)
            variances = np.concatenate([variances, np.ones_like(scale)], axis=2)
            variances *= np.where(scaled, scale, 1.0)
            rss = np.maximum(models.triangle[:, p, p] ** 2, self._floor)
            value = np.where(rss > self._floor, value, 0.0) - n * (np.log(rss / n) + 1) / 2
        (ahead, behind), k = np.split(variances[:, 1:], 2, axis=1), variances.shape[2]
        slopes, along = (ahead - behind) / (2 * _STEP), variances[:, :1] * scaled
        root, cov = np.linalg.inv(gls[:, 0, :p, :p]), np.zeros((count, k + p, k + p))
        cov[:, :k, :k] = slopes.swapaxes(1, 2) @ theta_cov @ slopes
        cov[:, :k, :k] += 2 / n * along.swapaxes(1, 2) @ along
        cov[:, k:, k:] = scale[:, :1] * root @ root.swapaxes(1, 2)
        params = np.hstack([variances[:, 0], (root @ gls[:, 0, :p, p:])[..., 0]])
        return GaussianFits(params, cov, value + self._constant)

    def _maximize(
        self, models: _Models, restricted: bool, guess: tuple[Array, Array, Array] | None = None
    ) -> tuple[Array, Array, Array]:
        """θ, the maximum and θ's covariance. There can be several modes, so each of the highest
        peaks in a grid of starts is climbed. A lone peak gives way to a `guess` that is higher."""
        count = len(models.basis)
        grid = self._value(models, restricted, *self._grid_products)
        owner, peak = _peaks(grid.reshape(count, *self._grid_shape))

        starts, warm = self._starts[peak], None
        if guess is not None:
            is_higher = self._value(models, restricted, *guess[1:])[:, 0] > grid.max(axis=1)
            warm = np.where((is_higher & (np.bincount(owner) == 1))[owner, None], guess[0], starts)
        largest = np.where(np.arange(self._starts.shape[1]) < self._n_variances, *_LARGEST)

        def profile(climbs: Array, theta: Array) -> Array:
            inside = np.asarray((abs(theta) <= largest).all(axis=-1))
            climbing = _Models(*(part[owner[climbs]] for part in models))
            products = self._products_at(np.where(inside[..., None], theta, 0.0), count)
            return np.where(inside, self._value(climbing, restricted, *products), -np.inf)

        def objective(climbs: Array, theta: Array) -> Derivatives:
            return _central_differences(partial(profile, climbs), theta)

        ends = maximize(objective, starts, warm_start=warm)
        best = np.lexsort([-ends.value, owner])[np.searchsorted(owner, range(count))]
        theta = np.where(abs(ends.params[best]) < _ZERO, 0.0, ends.params[best])
        # If the climb from the highest peak failed, a lower maximum is no answer.
        value = np.where(ends.value[best] > grid.max(axis=1) - 1e-3, ends.value[best], np.nan)
        return theta, value, ends.cov[best]

    def _value(self, models: _Models, restricted: bool, products: Array, log_det: Array) -> Array:
        """The log-likelihood at its maximum over β and σ², less what does not depend on θ."""
        pivots = _factorize(models.basis, products).diagonal(axis1=2, axis2=3)
        df = self._nobs - restricted * (pivots.shape[2] - 1)
        value = -log_det / 2 - (np.log(pivots[..., :-1]).sum(axis=2) if restricted else 0.0)
        if self._errors.has_scale:
            return value - df * np.log(pivots[..., -1])
        return value - (pivots[..., -1] * models.triangle[:, -1:, -1]) ** 2 / 2

    def _gls(self, models: _Models, theta: Array) -> Array:
        """The triangular factor of the whitened [X y], by model and θ."""
        factors = _factorize(models.basis, self._products_at(theta, len(theta))[0])
        return factors.swapaxes(2, 3) @ models.triangle[:, None]

    @cached_property
    def _guess(self) -> tuple[Array, Array, Array] | None:
        """θ with every column, and its products. A grid in several parameters is far coarser."""
        m = len(self._coordinates)
        if self._starts.shape[1] == 1 or self._nobs < 3 * m:
            return None
        theta, value, _ = self._maximize(_Models(np.eye(m)[None], self._coordinates[None]), False)
        theta = np.where(abs(theta) < GRID[0], GRID[0], theta)  # 0 may be another model's saddle
        return None if np.isnan(value[0]) else (theta[0], *self._products_at(theta[None]))

    @cached_property
    def _grid_products(self) -> tuple[Array, Array]:
        return self._products_at(self._starts[None])

    def _products_at(self, theta: Array, n_models: int = 1) -> tuple[Array, Array]:
        """W'H⁻¹W and log det H for each θ, (B, S, k), in the search of a batch of so many."""
        points, shape = theta.reshape(-1, theta.shape[2]), theta.shape[:2]
        if self._products.cost > _COSTLY:  # models that start from one point share its products
            points, where = np.unique(points, axis=0, return_inverse=True)
            products, log_det = self._products(self._relative(points), n_models)
            return products[where.reshape(shape)], log_det[where.reshape(shape)]
        products, log_det = self._products(self._relative(points), n_models)
        return products.reshape(*shape, *products.shape[1:]), log_det.reshape(shape)

    def _relative(self, theta: Array) -> Array:
        """The entries of each D over σ², and the errors' parameters."""
        parts, rest = [], theta.reshape(-1, theta.shape[-1])
        for factor, to_z in zip(self._factors, self._to_z):
            (rows, columns), root = factor.lower, np.zeros((len(rest), *to_z.shape))
            root[:, rows, columns], rest = np.sinh(rest[:, : len(rows)]), rest[:, len(rows) :]
            root = to_z @ root
            parts.append((root @ root.swapaxes(1, 2))[:, rows, columns])
        return np.hstack([*parts, self._errors.natural(rest)]).reshape(theta.shape)


def _factorize(basis: Array, products: Array) -> Array:
    """The Cholesky factor of each model's part of the products, (B or 1, S, m, m)."""
    return np.linalg.cholesky(basis.swapaxes(1, 2)[:, None] @ products @ basis[:, None])


def _from_orthogonal(factor: RandomFactor, weight: Array) -> Array:
    """From effects on orthogonal columns, of length 1 in a mean group, to the factor's own."""
    correlated = factor.covariance(np.ones(factor.n_variances))
    gram = correlated * (factor.z.T * weight @ factor.z) / factor.n_groups
    return np.linalg.inv(np.linalg.cholesky(gram)).T


def _peaks(grid: Array) -> tuple[Array, Array]:
    """The model and flat position of the highest local maxima in each model's grid."""
    is_peak = np.ones(grid.shape, dtype=bool)
    for axis in range(1, grid.ndim):
        rises, inner = np.diff(grid, axis=axis).swapaxes(0, axis) > 0, is_peak.swapaxes(0, axis)
        inner[1:] &= rises
        inner[:-1] &= ~rises
    heights = np.where(is_peak, grid, -np.inf).reshape(len(grid), -1)
    highest = np.argsort(-heights, axis=1)[:, :_PEAKS]
    owner, rank = np.nonzero(np.take_along_axis(heights, highest, axis=1) > -np.inf)
    return owner, highest[owner, rank]


def _central_differences(function: Callable[[Array], Array], at: Array) -> Derivatives:
    """The value, gradient and Hessian at each row of `at`, (B, k), from one call of `function`.

    The function takes points (B, S, k) and returns values (B, S).
    """
    count, k = at.shape
    first, second = np.triu_indices(k, 1)
    directions = np.vstack([np.eye(k), np.eye(k)[first] + np.eye(k)[second]])
    values = function(at[:, None] + _STEP * np.vstack([np.zeros(k), directions, -directions]))
    value, (ahead, behind) = values[:, :1], np.split(values[:, 1:], 2, axis=1)
    curvature = (ahead - 2 * value + behind) / _STEP**2
    hessian = np.zeros((count, k, k))
    hessian[:, range(k), range(k)] = curvature[:, :k]
    mixed = (curvature[:, k:] - curvature[:, first] - curvature[:, second]) / 2
    hessian[:, first, second] = hessian[:, second, first] = mixed
    return Derivatives(value[:, 0], (ahead - behind)[:, :k] / (2 * _STEP), hessian)
