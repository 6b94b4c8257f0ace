"""Generalised linear models with a normal random intercept, by adaptive quadrature.

Group g's likelihood is the integral of Π f(y_i | x_i'β + σu) φ(u) over u. Gauss-Hermite nodes are
centred on the integrand's mode and scaled by its curvature there (Liu and Pierce 1994, Biometrika
81, 624-629). The same nodes give u's posterior, over which the score is the mean of the rows'
scores, and the Hessian is the mean of their Hessians plus the covariance of the scores (Louis 1982,
Journal of the Royal Statistical Society B 44, 226-233).

An exact integral would not change as the nodes shift or stretch. A model's nodes are doubled for as
long as its sums do. The likelihood is even in σ, so a variance of 0 is an ordinary maximum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.linear_indices import RowDerivatives
from modelavg.numerics.groups import indicators
from modelavg.numerics.newton import Derivatives, Maximum, maximize
from modelavg.numerics.products import ColumnProducts
from modelavg.numerics.qr import chunks

_FEWEST_NODES, _MOST_NODES = 9, 2304
_SENSITIVITY = 1e-3  # of a log-likelihood to its nodes; its error is a small part of that
_BLOCK = 2**15  # models times nodes times rows worked at once
_ZERO = 1e-5  # a σ below this is 0
_LARGEST_ETA = 100.0  # keeps far nodes, which have no weight, from overflowing


class _Integrand(NamedTuple):
    """B models at K nodes in each of G groups."""

    order: int  # K, before the nodes without weight are dropped
    loglike: Array  # (B, G)
    mode: Array  # (B, 1, G)
    nodes: Array  # (B, K, G)
    posterior: Array  # (B, K, G)
    rows: RowDerivatives  # (B, K, n)
    sensitivity: Array  # (B,): the slopes of `loglike` as the nodes shift and stretch, summed


class RandomIntercept:
    """Fits any subsets of the columns of `exog`, (n, P), which are of about unit size.

    `density` gives the rows' derivatives from eta, and from alpha if it is `overdispersed`. It must
    be concave in eta. `groups` holds codes from 0 with none unused, `weight` multiplies each row's
    log density, and `rough` is a rough value of each row's eta. A model's parameters are alpha, if
    there is one, the variance σ², and the coefficients.
    """

    def __init__(
        self,
        density: Callable[..., RowDerivatives],
        exog: Array,
        groups: Array,
        weight: Array,
        offset: Array,
        rough: Array,
        overdispersed: bool = False,
    ) -> None:
        self._density, self._groups, self._sigma = density, groups, int(overdispersed)
        self._columns, self._levels = ColumnProducts(exog, weight, offset), int(groups.max()) + 1
        self._members = indicators(groups, weight[:, None], self._levels).T
        self._columns_by_group = indicators(groups, exog * weight[:, None], self._levels).T
        self._gram, self._target = exog.T @ exog, exog.T @ (rough - offset)

    def fit(self, index: Array, warm_start: Array | None = None) -> Maximum:
        """Fit the models whose column positions are the rows of `index`, (B, p)."""
        gram = self._gram[index[:, :, None], index[:, None, :]]
        coefs = (np.linalg.pinv(gram, hermitian=True) @ self._target[index][..., None])[..., 0]
        start = np.hstack([np.full((len(index), self._sigma + 1), 0.5), coefs])
        warm = None if warm_start is None else self._with_deviation(warm_start, least=0.1)
        best = self._maximize(index, start, warm)
        # Large counts can give alpha a mode at 0 beside a higher one.
        if self._sigma and len(at_zero := np.flatnonzero(best.params[:, 0] == 0)):
            beside = np.column_stack([np.full(len(at_zero), 0.05), best.params[at_zero, 1:]])
            again = self._maximize(index[at_zero], start[at_zero], beside)
            higher = again.value > best.value[at_zero] + _SENSITIVITY
            for whole, part in zip(best, again):
                whole[at_zero[higher]] = part[higher]
        return self._with_variance(best)

    def random_effects(self, index: Array, params: Array) -> Array:
        """The posterior modes of the groups' intercepts, (B, G)."""
        params, effects = self._with_deviation(params), np.empty((len(index), self._levels))
        for part in chunks(len(index), len(self._groups), _BLOCK):
            eta, sigma, alpha = self._split(index[part], params[part])
            effects[part] = (sigma * self._modes(eta, sigma, alpha, 0.0)[0])[:, 0]
        return effects

    def loglike_by_group(self, index: Array, params: Array) -> Array:
        """Each group's log-likelihood, (B, G); NaN where the quadrature does not settle."""
        found = np.full((len(index), self._levels), np.nan)
        for models, at, good in self._integrands(index, self._with_deviation(params)):
            found[models[good]] = at.loglike[good]
        return found

    def scores(self, index: Array, params: Array) -> Array:
        """The gradient of each group's log-likelihood, (B, G, parameters); 0 for a σ² of 0."""
        params = self._with_deviation(params)
        found = np.full((len(index), self._levels, params.shape[1]), np.nan)
        for models, at, good in self._integrands(index, params):
            scores = np.einsum("bkg,bkgp->bgp", at.posterior, self._scores(index[models], at))
            found[models[good]] = scores[good]
        sigma = params[:, self._sigma, None]
        found[..., self._sigma] /= np.where(sigma > 0, 2 * sigma, np.inf)
        return found

    def _maximize(self, index: Array, start: Array, warm: Array | None) -> Maximum:
        lower = np.where(np.arange(start.shape[1]) < self._sigma, 0.0, -np.inf)
        # Each step begins with the last one's number of nodes, and with its modes.
        nodes, modes = np.full(len(index), _FEWEST_NODES), np.zeros((len(index), 1, self._levels))

        def objective(models: Array, params: Array) -> Derivatives:
            (count, p), own = params.shape, index[models]
            found = Derivatives(np.full(count, np.nan), *map(np.zeros, [(count, p), (count, p, p)]))
            for some, at, good in self._integrands(own, params, nodes[models], modes[models]):
                for whole, part in zip(found, self._louis(own[some], at)):
                    whole[some[good]] = part[good]
                nodes[models[some[good]]], modes[models[some[good]]] = at.order, at.mode[good]
            return found

        return maximize(objective, start, warm_start=warm, lower=lower)

    def _integrands(
        self,
        index: Array,
        params: Array,
        nodes: Array | int = _FEWEST_NODES,
        modes: Array | None = None,
    ) -> Iterator[tuple[Array, _Integrand, Array]]:
        """Blocks of models, with the mask of those that had nodes enough. The rest come again."""
        tried = np.full(len(index), nodes)
        while (size := tried.min()) <= _MOST_NODES:
            waiting = np.flatnonzero(tried == size)
            for part in chunks(len(waiting), size * len(self._groups), _BLOCK):
                models = waiting[part]
                near = 0.0 if modes is None else modes[models]
                at = self._integrate(index[models], params[models], size, near)
                good = at.sensitivity < _SENSITIVITY
                tried[models] = np.where(good, 2 * _MOST_NODES, 2 * size)
                if good.any():
                    yield models, at, good

    def _louis(self, index: Array, at: _Integrand) -> Derivatives:
        scores = self._scores(index, at)
        mean = np.einsum("bkg,bkgp->bgp", at.posterior, scores)
        centred = (scores - mean[:, None]) * np.sqrt(at.posterior)[..., None]
        centred = centred.reshape(len(index), -1, mean.shape[2])
        hessian = centred.swapaxes(1, 2) @ centred + self._mean_hessian(index, at)
        return Derivatives(at.loglike.sum(axis=1), mean.sum(axis=1), hessian)

    def _scores(self, index: Array, at: _Integrand) -> Array:
        """Each group's score given u, at each node: (B, K, G, parameters)."""
        by_eta, *by_alpha = at.rows.first
        by_column = _apply(self._columns_by_group, by_eta).reshape(*at.nodes.shape, -1)
        own = by_column[np.arange(len(index))[:, None], :, :, index].transpose(0, 2, 3, 1)
        others = [*map(self._sum_by_group, by_alpha), self._sum_by_group(by_eta) * at.nodes]
        return np.concatenate([np.stack(others, axis=3), own], axis=3)

    def _mean_hessian(self, index: Array, at: _Integrand) -> Array:
        """The posterior mean of the Hessian given u, in which σ is the coefficient of u."""
        posterior, u = at.posterior[..., self._groups], at.nodes[..., self._groups]
        sigma, second, weight = self._sigma, at.rows.second, self._columns.weight
        hessian = np.zeros((len(index), *2 * [sigma + 1 + index.shape[1]]))
        coefs, curvature = slice(sigma + 1, None), posterior * second[0, 0]
        hessian[:, coefs, coefs] = self._columns.gram(index, curvature.sum(axis=1))
        with_eta = {sigma: curvature * u}
        if sigma:
            with_eta[0] = posterior * second[0, 1]
            hessian[:, 0, 0] = (posterior * second[1, 1]).sum(axis=1) @ weight
        for j, mixed in with_eta.items():
            hessian[:, j, sigma] = hessian[:, sigma, j] = (mixed * u).sum(axis=1) @ weight
            cross = self._columns.cross(index, mixed.sum(axis=1))
            hessian[:, j, coefs] = hessian[:, coefs, j] = cross
        return hessian

    def _integrate(
        self, index: Array, params: Array, count: int, near: Array | float
    ) -> _Integrand:
        eta, sigma, alpha = self._split(index, params)
        mode, precision = self._modes(eta, sigma, alpha, near)
        points, log_weights = _gauss_hermite(count)
        nodes = mode + points / np.sqrt(precision)
        rows = self._rows(eta, sigma * nodes, alpha)
        terms = self._sum_by_group(rows.value) - nodes**2 / 2 + log_weights
        largest = terms.max(axis=1, keepdims=True)
        posterior = np.exp(terms - largest)
        total = posterior.sum(axis=1, keepdims=True)
        loglike = largest + np.log(total) - np.log(precision) / 2
        posterior /= total
        slope = posterior * (sigma * self._sum_by_group(rows.first[0]) - nodes) / np.sqrt(precision)
        sensitivity = abs(slope.sum(axis=1)) + abs((slope * points).sum(axis=1) + 1)
        return _Integrand(
            count, loglike[:, 0], mode, nodes, posterior, rows, sensitivity.sum(axis=1)
        )

    def _modes(
        self, eta: Array, sigma: Array, alpha: list[Array], near: Array | float
    ) -> tuple[Array, Array]:
        """Each group's posterior mode of u and the curvature there, by Newton's method.

        A step that would leave the bracket of the mode bisects it instead.
        """
        mode = np.full((len(eta), 1, self._levels), near)
        low, high, longest = mode - np.inf, mode + np.inf, 2 / np.maximum(abs(sigma), 1e-10)
        for _ in range(100):
            rows = self._rows(eta, sigma * mode, alpha)
            slope = sigma * self._sum_by_group(rows.first[0]) - mode
            precision = 1 - sigma**2 * self._sum_by_group(rows.second[0, 0])
            reach = np.maximum(longest, abs(mode) / 4)  # so that a far mode is reached too
            step = (slope / precision).clip(-reach, reach)
            moving = abs(slope) > 1e-4 * np.sqrt(precision)
            if not moving.any():
                break
            low, high = np.where(slope > 0, mode, low), np.where(slope > 0, high, mode)
            mode = mode + step * moving
            outside = moving & ((mode <= low) | (mode >= high))
            mode[outside] = (low[outside] + high[outside]) / 2
        return mode + step, precision

    def _rows(self, eta: Array, effects: Array, alpha: list[Array]) -> RowDerivatives:
        return self._density(np.minimum(eta + effects[..., self._groups], _LARGEST_ETA), *alpha)

    def _sum_by_group(self, values: Array) -> Array:
        return _apply(self._members, values)

    def _split(self, index: Array, params: Array) -> tuple[Array, Array, list[Array]]:
        """The fixed part of eta, (B, 1, n); σ; and alpha in a list, which may be empty."""
        *alpha, sigma = params.T[: self._sigma + 1, :, None, None]
        return self._columns.predictor(index, params[:, self._sigma + 1 :])[:, None], sigma, alpha

    def _with_deviation(self, params: Array, least: float = 0.0) -> Array:
        params = params.copy()
        params[:, self._sigma] = np.sqrt(np.maximum(params[:, self._sigma], least**2))
        return params

    def _with_variance(self, best: Maximum) -> Maximum:
        """The fits with σ² in place of σ, by the delta method."""
        sigma = best.params[:, self._sigma]
        sigma[abs(sigma) < _ZERO] = 0
        best.cov[:, self._sigma] *= 2 * sigma[:, None]
        best.cov[:, :, self._sigma] *= 2 * sigma[:, None]
        sigma **= 2
        return best


@cache
def _gauss_hermite(count: int) -> tuple[Array, Array]:
    """Nodes and log weights, (K, 1), for the integral of a function over the root of 2π."""
    from scipy.special import roots_hermitenorm

    points, weights = roots_hermitenorm(count)
    points, weights = points[weights > 1e-300, None], weights[weights > 1e-300, None]
    return points, np.log(weights / weights.sum()) + points**2 / 2


def _apply(matrix: Any, values: Array) -> Array:
    """A sparse matrix times the last axis of `values`."""
    return (matrix @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)
