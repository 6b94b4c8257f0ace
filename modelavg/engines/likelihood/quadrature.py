"""One normal random effect a group, under any distribution, by adaptive quadrature.

Group g's likelihood is the integral of Π f(y_i | x_i'β + z_i σu) φ(u) over u. Gauss-Hermite nodes
are centred on the integrand's mode and scaled by its curvature there (Liu and Pierce 1994,
Biometrika 81, 624-629). The same nodes give u's posterior, over which the score is the mean of the
rows' scores, and the Hessian is the mean of their Hessians plus the covariance of the scores (Louis
1982, Journal of the Royal Statistical Society B 44, 226-233). Those two nearly cancel where a group
pins its effect down, as large counts do, so u is first made to follow the parameters as its mode
does.

An exact integral would not change as the nodes shift or stretch. A model's nodes are doubled for as
long as its sums do. The likelihood is even in σ, so a variance of 0 is an ordinary maximum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.derivatives import RowDerivatives
from modelavg.distributions.links import Log
from modelavg.distributions.normal import gauss_hermite
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.numerics.groups import indicators
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.qr import chunks

_FEWEST_NODES, _MOST_NODES = 9, 2304
_SENSITIVITY = 1e-3  # of a block's log-likelihood to its nodes; its error is a small part of that
_BLOCK = 2**15  # models times nodes times rows worked at once
_ROWS = 2**12  # about so many rows, in whole groups, make a block
_MAX_KEPT = 2**24  # numbers in the tables of all the blocks: 128 MB
_LARGEST_LOG = 100.0  # keeps far nodes, which have no weight, from overflowing


class Quadrature(GroupEffects):
    """`groups` holds codes from 0 with none unused, and σ is the parameter at `position`."""

    def __init__(self, rows: RowModel, groups: Array, z: Array, position: int) -> None:
        sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
        starts = np.cumsum(sizes) - sizes
        edges = starts[np.flatnonzero(np.diff(starts // _ROWS)) + 1]
        self._rows, self._groups, self._z, self._position = rows, groups, z, position
        self._positions, self._kept = np.split(order, edges), list[_Groups]()
        width = sum(len(predictor.positions) for predictor in rows.predictors)
        if len(rows) * width * (width + 8) < 2 * _MAX_KEPT:
            self._kept = list(self._blocks())

    def _blocks(self) -> Iterator[_Groups]:
        """A block's tables are ten times its rows, so those of a large sample are made afresh."""
        yield from self._kept
        for some in self._positions[len(self._kept) :]:
            groups = self._groups[some] - self._groups[some[0]]
            yield _Groups(self._rows.take(some), groups, self._z[some], self._position)

    def objective(self, subsets: Subsets) -> Objective:
        # Each step begins with the last one's number of nodes, and with its modes.
        count = len(subsets.selection)
        nodes = np.full((len(self._positions), count), _FEWEST_NODES)
        modes = [np.zeros((count, 1, np.ptp(self._groups[some]) + 1)) for some in self._positions]

        def derivatives(models: Array, params: Array) -> Derivatives:
            running, states = subsets.take(models), zip(self._blocks(), nodes, modes)
            parts = (block.derivatives(running, params, models, *last) for block, *last in states)
            return reduce(lambda total, part: Derivatives(*map(np.add, total, part)), parts)

        return derivatives

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        return np.hstack([block.loglikes(subsets, params) for block in self._blocks()])

    def scores(self, subsets: Subsets, params: Array) -> Array:
        return np.hstack([block.scores(subsets, params) for block in self._blocks()])

    def modes(self, subsets: Subsets, params: Array) -> list[Array]:
        return [np.hstack([block.effects(subsets, params) for block in self._blocks()])[..., None]]


class _Integrand(NamedTuple):
    """B models at K nodes in each of G groups."""

    order: int  # K, before the nodes without weight are dropped
    loglike: Array  # (B, G)
    sigma: Array  # (B, 1, 1)
    mode: Array  # (B, 1, G)
    nodes: Array  # (B, K, G)
    posterior: Array  # (B, K, G)
    rows: RowDerivatives  # (B, K, n)
    by_effect: Array  # (B, K, G): the slope of the rows' log density in σu
    sensitivity: Array  # (B,): the slopes of `loglike` as the nodes shift and stretch, summed


class _Groups:
    """Some whole groups, few enough to be worked at once."""

    def __init__(self, rows: RowModel, groups: Array, z: Array, position: int) -> None:
        self._rows, self._groups, self._z, self._position = rows, groups, z, position
        self._count, self._is_intercept = int(groups.max()) + 1, bool(np.all(z == 1))
        self._sums = [
            indicators(groups, (rows.weight * z**power)[:, None], self._count).T
            for power in range(3)
        ]
        self._column_sums = [
            indicators(groups, products.weighted.T, self._count).T for products in rows.products
        ]

    def derivatives(
        self, subsets: Subsets, params: Array, models: Array, nodes: Array, modes: Array
    ) -> Derivatives:
        """It starts from the `nodes` and `modes` at the positions `models`, and updates them."""
        count, p = params.shape
        total = Derivatives(np.full(count, np.nan), *map(np.zeros, [(count, p), (count, p, p)]))
        for some, at, good in self._integrands(subsets, params, nodes[models], modes[models]):
            for whole, part in zip(total, self._louis(subsets.take(some), at)):
                whole[some[good]] = part[good]
            nodes[models[some[good]]], modes[models[some[good]]] = at.order, at.mode[good]
        return total

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        """NaN where the quadrature does not settle."""
        loglikes = np.full((len(params), self._count), np.nan)
        for models, at, good in self._integrands(subsets, params):
            loglikes[models[good]] = at.loglike[good]
        return loglikes

    def scores(self, subsets: Subsets, params: Array) -> Array:
        scores = np.full((len(params), self._count, params.shape[1]), np.nan)
        for models, at, good in self._integrands(subsets, params):
            by_node = self._node_scores(subsets.take(models), at)[0]
            scores[models[good]] = np.einsum("bkg,bkgp->bgp", at.posterior, by_node)[good]
        return scores

    def effects(self, subsets: Subsets, params: Array) -> Array:
        effects = np.empty((len(params), self._count))
        for part in chunks(len(params), len(self._groups), _BLOCK):
            indices, sigma = self._split(subsets.take(part), params[part])
            effects[part] = (sigma * self._modes(indices, sigma, 0.0)[0])[:, 0]
        return effects

    def _integrands(
        self,
        subsets: Subsets,
        params: Array,
        nodes: Array | int = _FEWEST_NODES,
        modes: Array | None = None,
    ) -> Iterator[tuple[Array, _Integrand, Array]]:
        """Blocks of models, with the mask of those that had nodes enough. The rest come again."""
        tried = np.full(len(params), nodes)
        while (size := tried.min()) <= _MOST_NODES:
            waiting = np.flatnonzero(tried == size)
            for part in chunks(len(waiting), size * len(self._groups), _BLOCK):
                models = waiting[part]
                near = 0.0 if modes is None else modes[models]
                at = self._integrate(subsets.take(models), params[models], size, near)
                good = at.sensitivity < _SENSITIVITY
                is_over = good | ~np.isfinite(at.loglike).all(axis=1)
                tried[models] = np.where(is_over, 2 * _MOST_NODES, 2 * size)
                if good.any():
                    yield models, at, good

    def _louis(self, subsets: Subsets, at: _Integrand) -> Derivatives:
        scores, cross, precision = self._node_scores(subsets, at)
        mean = np.einsum("bkg,bkgp->bgp", at.posterior, scores)
        centred = (scores - mean[:, None]) * np.sqrt(at.posterior)[..., None]
        centred = centred.reshape(len(mean), -1, mean.shape[2])
        hessian = centred.swapaxes(1, 2) @ centred + self._mean_hessian(subsets, at)
        hessian += cross.swapaxes(1, 2) @ (cross / precision)
        return Derivatives(at.loglike.sum(axis=1), mean.sum(axis=1), hessian)

    def _node_scores(self, subsets: Subsets, at: _Integrand) -> tuple[Array, Array, Array]:
        """Each group's score at each node, (B, K, G, p), as u follows the parameters. Then what
        decides how it follows: the posterior means of d²/dθdu, (B, G, p), and of −d²/du²."""
        posterior, rows, sigma = at.posterior[..., self._groups], at.rows, at.sigma
        with_eta = [
            self._z * np.sum(posterior * rows.second.get((0, k), 0.0), axis=1, keepdims=True)
            for k in range(len(rows.first))
        ]
        cross = (sigma[..., None] * self._by_parameter(subsets, with_eta))[:, 0]
        bend = _apply(self._sums[2], rows.second[0, 0]) * at.posterior
        by_sigma = sigma * bend * at.nodes + at.posterior * at.by_effect
        cross[..., self._position] = by_sigma.sum(axis=1)
        precision = (1 - sigma[:, 0] ** 2 * bend.sum(axis=1))[..., None]
        scores = self._by_parameter(subsets, rows.first)
        scores[..., self._position] = at.by_effect * at.nodes
        scores += (sigma * at.by_effect - at.nodes)[..., None] * (cross / precision)[:, None]
        return scores, cross, precision

    def _by_parameter(self, subsets: Subsets, by_index: Sequence[Array]) -> Array:
        """From something's slopes in the indices, (B, K, n), to its groups', (B, K, G, p)."""
        (count, nodes, _), parts = by_index[0].shape, []
        for sums, columns, slopes in zip(self._column_sums, subsets.columns, by_index):
            every = _apply(sums, slopes).reshape(count, nodes * self._count, -1)
            parts.append(every[np.arange(count)[:, None], :, columns])
        by_column = np.concatenate(parts, axis=1).swapaxes(1, 2)
        return (by_column @ subsets.selection).reshape(count, nodes, self._count, -1)

    def _mean_hessian(self, subsets: Subsets, at: _Integrand) -> Array:
        """The posterior mean of the Hessian given u, in which σ is the coefficient of zu."""
        posterior, zu = at.posterior[..., self._groups], at.nodes[..., self._groups] * self._z
        second = {pair: posterior * bend for pair, bend in at.rows.second.items()}
        hessian = self._rows.hessian(subsets, {pair: x.sum(axis=1) for pair, x in second.items()})
        mixed = [second.get((0, k), 0.0) * zu for k in range(len(at.rows.first))]
        by_sigma = self._rows.gradient(subsets, [x.sum(axis=1) for x in mixed])
        by_sigma[:, self._position] = (mixed[0] * zu).sum(axis=1) @ self._rows.weight
        hessian[:, self._position] = hessian[:, :, self._position] = by_sigma
        return hessian

    def _integrate(
        self, subsets: Subsets, params: Array, count: int, near: Array | float
    ) -> _Integrand:
        indices, sigma = self._split(subsets, params)
        mode, precision = self._modes(indices, sigma, near)
        points, weights = (values[:, None] for values in gauss_hermite(count, least=1e-300))
        log_weights = np.log(weights) + points**2 / 2  # for an integral over the root of 2π
        nodes = mode + points / np.sqrt(precision)
        rows = self._density(indices, sigma * nodes)
        # A far node may be outside the distribution's domain, where it has no weight.
        if not np.isfinite(rows.value.sum() + rows.second[0, 0].sum()):
            possible = np.isfinite(rows.value + rows.second[0, 0])
            rows = rows.mapped(lambda values: np.where(possible, values, 0.0))
            rows.value[~possible] = -np.inf
        terms = _apply(self._sums[0], rows.value) - nodes**2 / 2 + log_weights
        largest = terms.max(axis=1, keepdims=True)
        posterior = np.exp(terms - largest)
        total = posterior.sum(axis=1, keepdims=True)
        loglike = (largest + np.log(total) - np.log(precision) / 2)[:, 0]
        posterior /= total
        by_effect = _apply(self._sums[1], rows.first[0])
        slope = posterior * (sigma * by_effect - nodes) / np.sqrt(precision)
        sensitivity = abs(slope.sum(axis=1)) + abs((slope * points).sum(axis=1) + 1)
        return _Integrand(
            count, loglike, sigma, mode, nodes, posterior, rows, by_effect, sensitivity.sum(axis=1)
        )

    def _modes(
        self, indices: list[Array], sigma: Array, near: Array | float
    ) -> tuple[Array, Array]:
        """Each group's posterior mode of u and the curvature there, by Newton's method.

        A step that would leave the bracket of the mode bisects it instead.
        """
        mode = np.full((len(sigma), 1, self._count), near)
        low, high = mode - np.inf, mode + np.inf
        has_units = self._rows.distribution.link.has_units
        longest = 2.0 if has_units else 2 / np.maximum(abs(sigma), 1e-10)
        for _ in range(100):
            rows = self._density(indices, sigma * mode)
            slope = sigma * _apply(self._sums[1], rows.first[0]) - mode
            # A density that is not concave may curve upwards, as it does at an extra zero.
            precision = np.maximum(1 - sigma**2 * _apply(self._sums[2], rows.second[0, 0]), 0.25)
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

    def _density(self, indices: list[Array], effects: Array) -> RowDerivatives:
        effects = effects[..., self._groups]
        eta = indices[0] + (effects if self._is_intercept else effects * self._z)
        if self._rows.distribution.link == Log():
            np.minimum(eta, _LARGEST_LOG, out=eta)
        return self._rows.density(eta, *indices[1:])

    def _split(self, subsets: Subsets, params: Array) -> tuple[list[Array], Array]:
        """The indices without the effects, and σ, each with an axis for the nodes."""
        indices = [index[:, None] for index in self._rows.indices(subsets, params)]
        return indices, params[:, self._position, None, None]


def _apply(matrix: Any, values: Array) -> Array:
    """A sparse matrix times the last axis of `values`."""
    return (matrix @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)
