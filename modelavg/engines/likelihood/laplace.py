"""Any normal random effects, under any distribution, by Laplace's approximation.

The effects are Λu for standard normal u, where Λ is the Cholesky factor of their covariance. With
û the mode of the integrand and H its observed precision there,

    log L = Σ log f(y_i | x_i'β + z_i'Λû) − û'û/2 − ½ log det H.

Its gradient is exact, given the third derivatives of the rows' densities, which are differenced.
Its Hessian is differenced from the gradient at the start, near the end, and if steps slow down.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.derivatives import RowDerivatives
from modelavg.engines.likelihood.effect_precision import EffectLayout, EffectPrecision
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.engines.random_part import RandomPart
from modelavg.numerics.groups import by_level, indicators
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.qr import chunks

_BLOCK = 2**16  # numbers that are worked at once
#: Steps of the differences, over the size of a large change: in a row's index, and in a parameter.
_ROW_STEP, _STEP = 5e-3, 5e-4
#: A Newton decrement that is near the end, and a fall in it that shows a Hessian to be out of date.
_NEAR, _SLOW = 1e-4, 0.25


class _Approximation(NamedTuple):
    """B models at their modes."""

    #: (B, clusters), and (B, effects).
    loglike: Array
    mode: Array
    #: Each row's part in the gradient: by index before its weight, and by entry of Λ, (B, k, n).
    by_index: list[Array]
    by_factor: Array


class Laplace(GroupEffects):
    """For the `rows` of a `design`, which has their groups."""

    notes = ("The likelihood is Laplace's approximation to the integral over the random effects.",)
    tolerance = 1e-3

    def __init__(
        self, rows: RowModel, random: RandomPart, design: Design, scale: ParameterScale
    ) -> None:
        self._rows, self._units, self._groups = rows, scale.units, random.groups_in(design)
        self._lower_bounds = scale.lower
        self._entries, self._index_unit = scale.variances, scale.index_unit
        sizes = [factor.n_effects for factor in random.factors]
        self._firsts = np.cumsum([0, *sizes])
        self._lower = np.hstack([np.add(f.lower, k) for f, k in zip(random.factors, self._firsts)])
        self._z = np.hstack([factor.columns_at(design.sample) for factor in random.factors]).T
        clusters = self._groups[-1] if random.is_nested else np.zeros_like(self._groups[-1])
        self._layout = EffectLayout(self._groups, sizes, clusters)
        self._by_cluster = indicators(clusters, np.ones((len(rows), 1)), self._layout.shape[0])

    def objective(self, subsets: Subsets) -> Objective:
        count, _, p = subsets.selection.shape
        modes, hessians = np.zeros((count, self._layout.length)), np.zeros((count, p, p))
        # Where each model was last, with its gradient and Newton decrement there.
        (last, last_gradient), last_decrement = np.zeros((2, count, p)), np.full(count, -1.0)
        is_final, units = np.zeros(count, dtype=bool), self._units_of(subsets)

        def derivatives(models: Array, params: Array) -> Derivatives:
            value, gradient, mode = self._gradients(subsets.take(models), params, modes[models])
            valid = np.isfinite(value + gradient.sum(axis=1))
            at, x, slope, mode = (a[valid] for a in (models, params, gradient, mode))
            updated = _bfgs(hessians[at], x - last[at], slope - last_gradient[at])
            hessians[at] = np.where(is_final[at, None, None], hessians[at], updated)
            decrement = _decrement(hessians[at], slope, units[at])
            is_near, is_slow = decrement < _NEAR, decrement > _SLOW * last_decrement[at]
            if (fresh := is_slow | is_near & ~is_final[at]).any():
                base = x[fresh], slope[fresh], mode[fresh], units[at[fresh]]
                hessians[at[fresh]] = self._hessians(subsets.take(at[fresh]), *base)
                decrement = _decrement(hessians[at], slope, units[at])
            is_final[at] = (decrement < _NEAR) & (is_final[at] | fresh)
            last[at], last_gradient[at], last_decrement[at], modes[at] = x, slope, decrement, mode
            return Derivatives(value, gradient, hessians[models])

        return derivatives

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        return np.vstack([at.loglike for _, at in self._approximations(subsets, params)])

    def scores(self, subsets: Subsets, params: Array) -> Array:
        scores = []
        for some, at in self._approximations(subsets, params):
            by_row = self._rows.row_scores(some, at.by_index)
            by_row[..., self._entries] = at.by_factor.swapaxes(1, 2)
            scores += [self._by_cluster.T @ model for model in by_row]
        return np.array(scores)

    def modes(self, subsets: Subsets, params: Array) -> list[Array]:
        mode = np.vstack([at.mode for _, at in self._approximations(subsets, params)])
        factor, effects = self._factor(params), []
        for codes, first, end in zip(self._groups, self._firsts, self._firsts[1:]):
            positions = self._layout.positions[first:end, by_level(codes, np.arange(len(codes)))]
            effects.append((factor[:, first:end, first:end] @ mode[:, positions]).swapaxes(1, 2))
        return effects

    def _units_of(self, subsets: Subsets) -> Array:
        pairs = zip(self._rows.predictors, subsets.columns)
        by_column = np.hstack([self._units[each.positions[columns]] for each, columns in pairs])
        units = (by_column[..., None] * subsets.selection).max(axis=1, initial=0)
        units[:, self._entries] = self._index_unit
        return units

    def _factor(self, params: Array) -> Array:
        factor = np.zeros((len(params), len(self._z), len(self._z)))
        factor[:, self._lower[0], self._lower[1]] = params[:, self._entries]
        return factor

    def _hessians(
        self, subsets: Subsets, params: Array, gradient: Array, mode: Array, units: Array
    ) -> Array:
        (count, p), steps = params.shape, _STEP * units
        # Near its bound a dispersion counts in proportion to the response, however large that is.
        for j in np.flatnonzero(np.isfinite(self._lower_bounds)):
            room = params[:, j] - self._lower_bounds[j] + 1 / max(self._rows.y.mean(), 1)
            steps[:, j] = np.minimum(steps[:, j], _STEP * room)
        hessians = np.empty((count, p, p))
        for part in chunks(count, p * mode.shape[1], 2**22):
            each = np.repeat(np.arange(count)[part], p)
            moved = (params[part, None] + steps[part, None] * np.eye(p)).reshape(-1, p)
            ahead = self._gradients(subsets.take(each), moved, mode[each], 1e-6)[1]
            hessians[part] = (ahead.reshape(-1, p, p) - gradient[part, None]) / steps[part, :, None]
        return (hessians + hessians.swapaxes(1, 2)) / 2

    def _gradients(
        self, subsets: Subsets, params: Array, modes: Array, tolerance: float = 1e-8
    ) -> list[Array]:
        """The values, the gradients and the modes."""
        parts = []
        for some, at in self._approximations(subsets, params, modes, tolerance):
            gradient = self._rows.gradient(some, at.by_index)
            gradient[:, self._entries] = at.by_factor.sum(axis=2)
            parts.append((at.loglike.sum(axis=1), gradient, at.mode))
        return [np.concatenate(arrays) for arrays in zip(*parts)]

    def _approximations(
        self, subsets: Subsets, params: Array, modes: Array | None = None, tolerance: float = 1e-8
    ) -> Iterator[tuple[Subsets, _Approximation]]:
        modes = np.zeros((len(params), self._layout.length)) if modes is None else modes
        for part in chunks(len(params), max(self._layout.cells.size, self._layout.n_cells), _BLOCK):
            some = subsets.take(part)
            yield some, self._approximate(some, params[part], modes[part], tolerance)

    def _approximate(
        self, subsets: Subsets, params: Array, mode: Array, tolerance: float
    ) -> _Approximation:
        layout, weight, density = self._layout, self._rows.weight, self._rows.density
        fixed, *others = self._rows.indices(subsets, params)
        loadings = self._factor(params).swapaxes(1, 2) @ self._z
        mode, eta, rows, precision = self._modes(fixed, others, loadings, mode, tolerance)
        penalty = np.sum(mode.reshape(*precision.log_det.shape, -1) ** 2, axis=2)
        loglike = (rows.value * weight) @ self._by_cluster - (penalty + precision.log_det) / 2

        # log det H moves with each row's curvature, both directly and through the mode.
        spread = np.einsum("bijn,bjn->bin", precision.inverse_by_row(), loadings)
        step, count = _ROW_STEP * self._index_unit, len(rows.first)
        ahead, behind = (density(eta + sign * step, *others).second for sign in (1, -1))
        half_variance = np.einsum("bin,bin->bn", spread, loadings) / (4 * step)
        direct = [
            half_variance * (ahead.get((0, k), 0) - behind.get((0, k), 0)) for k in range(count)
        ]
        # With the score, the same solve takes out what error is left in the mode.
        by_effect = layout.sums(loadings * (weight * (direct[0] + rows.first[0]))[:, None]) - mode
        pull = precision.solve(by_effect)[:, layout.positions]
        shift = np.einsum("bin,bin->bn", pull, loadings)
        by_index = [
            rows.first[k] + direct[k] + shift * rows.second.get((0, k), 0) for k in range(count)
        ]
        by_loading = by_index[0][:, None] * mode[:, layout.positions]
        by_loading += rows.second[0, 0][:, None] * spread + rows.first[0][:, None] * pull
        by_factor = by_loading[:, self._lower[1]] * (self._z[self._lower[0]] * weight)
        return _Approximation(loglike, mode, by_index, by_factor)

    def _modes(
        self, fixed: Array, others: list[Array], loadings: Array, mode: Array, tolerance: float
    ) -> tuple[Array, Array, RowDerivatives, EffectPrecision]:
        """Newton's method, with its steps halved until they climb. It also gives the index, the
        rows' derivatives and H at the mode. A model whose mode is not found has NaN in `rows`."""
        layout, weight = self._layout, self._rows.weight
        value, step = np.full(len(mode), -np.inf), np.zeros(mode.shape)
        for attempt in range(80):
            trial = mode + step
            eta = fixed + np.einsum("bin,bin->bn", loadings, trial[:, layout.positions])
            rows = self._rows.density(eta, *others)
            reached = rows.value @ weight - np.sum(trial**2, axis=1) / 2
            climbs = reached >= value - 1e-9 * abs(reached) - 1e-6
            curvature = np.where(climbs[:, None], -weight * rows.second[0, 0], 0.0)
            precision = EffectPrecision(layout, loadings, curvature)
            ascent = precision
            if (upwards := np.isnan(precision.log_det).any(axis=1)).any():
                curvature[upwards] = np.maximum(curvature[upwards], 0.0)
                ascent = EffectPrecision(layout, loadings, curvature)
            newton = ascent.solve(layout.sums(loadings * (weight * rows.first[0])[:, None]) - trial)
            newton /= np.maximum(abs(newton).max(axis=1, keepdims=True) / 3, 1.0)
            mode, value = np.where(climbs[:, None], trial, mode), np.where(climbs, reached, value)
            step = np.where(climbs[:, None], newton, step / 2 if attempt else -mode)
            if not (moving := abs(step).max(axis=1) > tolerance).any():
                break
        rows.value[moving | ~climbs] = np.nan
        return mode, eta, rows, precision


def _decrement(hessian: Array, gradient: Array, units: Array) -> Array:
    scaled, slope = hessian * units[:, None] * units[..., None], gradient * units
    step = np.linalg.solve(1e-8 * np.eye(slope.shape[1]) - scaled, slope[..., None])[..., 0]
    return abs(np.sum(step * slope, axis=1))


def _bfgs(hessian: Array, move: Array, change: Array) -> Array:
    """The Hessians after a `move` that changed the gradients by `change`, if both are concave."""
    expected = (hessian @ move[..., None])[..., 0]
    before, after = (np.sum(move * x, axis=1)[:, None, None] for x in (expected, change))
    update = change[:, None] * change[..., None] / after
    update -= expected[:, None] * expected[..., None] / before
    return np.where((before < 0) & (after < 0), hessian + update, hessian)
