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
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.derivatives import RowDerivatives
from modelavg.distributions.links import Log
from modelavg.distributions.normal import gauss_hermite
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.numerics.groups import along_last, indicators
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.products import row_products
from modelavg.numerics.qr import chunks
from modelavg.numerics.workers import in_threads

_FEWEST_NODES, _MOST_NODES = 9, 2304
_SENSITIVITY = 1e-3  # of a block's log-likelihood to its nodes; its error is a small part of that
_BLOCK = 2**18  # models times nodes times rows worked at once
_ROWS = 2**14  # about so many rows, in whole groups, make a block
_MAX_KEPT = 2**24  # numbers in the tables of all the blocks: 128 MB
_LARGEST_LOG = 100.0  # keeps far nodes, which have no weight, from overflowing


class Quadrature(GroupEffects):
    """`groups` holds codes from 0 with none unused, and σ is the parameter at `position`."""

    uses_threads = True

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
        return map(self._block, range(len(self._positions)))

    def _block(self, number: int) -> _Groups:
        """A block's tables are ten times its rows, so those of a large sample are made afresh."""
        if number < len(self._kept):
            return self._kept[number]
        groups = self._groups[some := self._positions[number]]
        return _Groups(self._rows.take(some), groups - groups[0], self._z[some], self._position)

    def objective(self, subsets: Subsets) -> Objective:
        # Each step begins with the last one's number of nodes, and with its modes.
        count = len(subsets.selection)
        nodes = np.full((len(self._positions), count), _FEWEST_NODES)
        modes = [np.zeros((count, 1, np.ptp(self._groups[some]) + 1)) for some in self._positions]

        def derivatives(models: Array, params: Array) -> Derivatives:
            running = subsets.take(models)

            def of_block(k: int) -> Derivatives:
                return self._block(k).derivatives(running, params, models, nodes[k], modes[k])

            parts = in_threads(of_block, range(len(modes)), len(models) * _FEWEST_NODES * _ROWS)
            return reduce(Derivatives.plus, parts)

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


class _Bends(NamedTuple):
    """By row, the posterior means of its second derivatives, (B, n)."""

    by_pair: dict[tuple[int, int], Array]
    #: Those in the first index and each index, times u; and that in the first twice, times u².
    times_node: list[Array]
    times_square: Array


class _Groups:
    """Some whole groups, few enough to be worked at once. The rows are in order of their groups."""

    def __init__(self, rows: RowModel, groups: Array, z: Array, position: int) -> None:
        self._rows, self._sizes, self._z, self._position = rows, np.bincount(groups), z, position
        self._count, self._is_intercept = len(self._sizes), bool(np.all(z == 1))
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
        # A wild trial step leaves modes from which no later search would find its way back.
        modes[models[np.isnan(total.value)]] = 0.0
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
            by_node = self._node_scores(subsets.take(models), at, self._bends(at))[0]
            scores[models[good]] = np.einsum("bkg,bpgk->bgp", at.posterior, by_node)[good]
        return scores

    def effects(self, subsets: Subsets, params: Array) -> Array:
        effects = np.empty((len(params), self._count))
        for part in chunks(len(params), len(self._rows), _BLOCK):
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
        for part in chunks(len(params), len(self._rows), _BLOCK):
            indices, sigma = self._split(subsets.take(part), params[part])
            centres = sigma, *self._modes(indices, sigma, 0.0 if modes is None else modes[part])
            while (size := tried[part].min()) <= _MOST_NODES:
                waiting = np.flatnonzero(tried[part] == size)
                for some in chunks(len(waiting), size * len(self._rows), _BLOCK):
                    among, models = waiting[some], part.start + waiting[some]
                    at = self._integrate(
                        [x[among] for x in indices], size, *(x[among] for x in centres)
                    )
                    good = at.sensitivity < _SENSITIVITY
                    is_over = good | ~np.isfinite(at.loglike).all(axis=1)
                    tried[models] = np.where(is_over, 2 * _MOST_NODES, 2 * size)
                    if good.any():
                        yield models, at, good

    def _louis(self, subsets: Subsets, at: _Integrand) -> Derivatives:
        scores, cross, precision = self._node_scores(subsets, at, bends := self._bends(at))
        posterior = np.ascontiguousarray(at.posterior.swapaxes(1, 2))
        mean = np.einsum("bgk,bpgk->bpg", posterior, scores)
        scores -= mean[..., None]
        scores *= np.sqrt(posterior)[:, None]
        centred = scores.reshape(*scores.shape[:2], -1)
        hessian = row_products(centred, centred) + self._mean_hessian(subsets, bends)
        hessian += cross / precision @ cross.swapaxes(1, 2)
        return Derivatives(at.loglike.sum(axis=1), mean.sum(axis=2), hessian)

    def _bends(self, at: _Integrand) -> _Bends:
        second, mean = at.rows.second, partial(np.einsum, "bkn,bkn->bn")
        plain, times_node, times_square = (
            weights.repeat(self._sizes, axis=-1)
            for weights in accumulate([at.posterior, at.nodes, at.nodes], np.multiply)
        )
        zeros, indices = np.zeros(plain[:, 0].shape), range(len(at.rows.first))
        return _Bends(
            {pair: mean(plain, bend) for pair, bend in second.items()},
            [mean(times_node, second[0, k]) if (0, k) in second else zeros for k in indices],
            mean(times_square, second[0, 0]),
        )

    def _node_scores(
        self, subsets: Subsets, at: _Integrand, bends: _Bends
    ) -> tuple[Array, Array, Array]:
        """Each group's score at each node, (B, p, G, K), as u follows the parameters. Then what
        decides how it follows: the posterior means of d²/dθdu, (B, p, G), and of −d²/du²."""
        first, sigma, zeros = at.rows.first, at.sigma, np.zeros(bends.times_square.shape)
        with_eta = [
            (self._z * bends.by_pair.get((0, k), zeros))[:, None] for k in range(len(first))
        ]
        cross = sigma * self._by_parameter(subsets, with_eta)[..., 0]
        by_sigma = sigma[:, 0] * along_last(self._sums[2], bends.times_node[0])
        cross[:, self._position] = by_sigma + np.sum(at.posterior * at.by_effect, axis=1)
        precision = 1 - sigma**2 * along_last(self._sums[2], bends.by_pair[0, 0][:, None])
        scores = self._by_parameter(subsets, first)
        scores[:, self._position] = (at.by_effect * at.nodes).swapaxes(1, 2)
        by_node = np.ascontiguousarray((sigma * at.by_effect - at.nodes).swapaxes(1, 2))
        for score, follows in zip(scores.swapaxes(0, 1), (cross / precision).swapaxes(0, 1)):
            score += by_node * follows[..., None]
        return scores, cross, precision

    def _by_parameter(self, subsets: Subsets, by_index: Sequence[Array]) -> Array:
        """From something's slopes in the indices, (B, K, n), to its groups', (B, p, G, K)."""
        count, nodes, n = by_index[0].shape
        total = np.zeros((count, subsets.selection.shape[2], self._count, nodes))
        for k, (sums, slopes) in enumerate(zip(self._column_sums, by_index)):
            every = (sums @ slopes.reshape(-1, n).T).reshape(self._count, -1, count, nodes)
            models, places, parameters = np.nonzero(subsets.selection[:, subsets.slices[k]])
            chosen = every.transpose(2, 1, 0, 3)[models, subsets.columns[k][models, places]]
            total[models, parameters] = total[models, parameters] + chosen if k else chosen
        return total

    def _mean_hessian(self, subsets: Subsets, bends: _Bends) -> Array:
        """The posterior mean of the Hessian given u, in which σ is the coefficient of zu."""
        hessian = self._rows.hessian(subsets, bends.by_pair)
        by_sigma = self._rows.gradient(subsets, [self._z * bend for bend in bends.times_node])
        by_sigma[:, self._position] = bends.times_square @ (self._rows.weight * self._z**2)
        hessian[:, self._position] = hessian[:, :, self._position] = by_sigma
        return hessian

    def _integrate(
        self, indices: list[Array], count: int, sigma: Array, mode: Array, precision: Array
    ) -> _Integrand:
        points, weights = (values[:, None] for values in gauss_hermite(count, least=1e-300))
        log_weights = np.log(weights) + points**2 / 2  # for an integral over the root of 2π
        nodes = mode + points / np.sqrt(precision)
        rows = self._density(indices, sigma * nodes)
        # A far node may be outside the distribution's domain, where it has no weight.
        if not np.isfinite(rows.value.sum() + rows.second[0, 0].sum()):
            possible = np.isfinite(rows.value + rows.second[0, 0])
            rows = rows.mapped(lambda values: np.where(possible, values, 0.0))
            rows.value[~possible] = -np.inf
        terms = along_last(self._sums[0], rows.value) - nodes**2 / 2 + log_weights
        largest = terms.max(axis=1, keepdims=True)
        posterior = np.exp(terms - largest)
        total = posterior.sum(axis=1, keepdims=True)
        loglike = (largest + np.log(total) - np.log(precision) / 2)[:, 0]
        posterior /= total
        by_effect = along_last(self._sums[1], rows.first[0])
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
            slope = sigma * along_last(self._sums[1], rows.first[0]) - mode
            # A density that is not concave may curve upwards, as it does at an extra zero.
            precision = np.maximum(
                1 - sigma**2 * along_last(self._sums[2], rows.second[0, 0]), 0.25
            )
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
        eta = effects.repeat(self._sizes, axis=-1)
        if not self._is_intercept:
            eta *= self._z
        eta += indices[0]
        if self._rows.distribution.link == Log():
            np.minimum(eta, _LARGEST_LOG, out=eta)
        return self._rows.density(eta, *indices[1:])

    def _split(self, subsets: Subsets, params: Array) -> tuple[list[Array], Array]:
        """The indices without the effects, and σ, each with an axis for the nodes."""
        indices = [index[:, None] for index in self._rows.indices(subsets, params)]
        return indices, params[:, self._position, None, None]
