"""Any normal random effects, under any distribution, by Laplace's approximation.

The effects are Λu for standard normal u, where Λ is the Cholesky factor of their covariance. With
f(θ, u) = Σ log f(y_i | x_i'β + z_i'Λu) − u'u/2, û its mode and H its observed precision there,

    log L = f(θ, û) − ½ log det H.

Let v = H⁻¹ ∂(−½ log det H)/∂u. The Lagrangian f − ½ log det H + v'∂f/∂u is then stationary in u. So
its slope in θ is the gradient of log L, and its curvature along the tangents of û(θ) is the
Hessian. They need the rows' third and fourth derivatives, which are differenced from the second.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.derivatives import RowDerivatives
from modelavg.engines.likelihood.effect_precision import EffectLayout, EffectPrecision
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.engines.random_part import RandomPart
from modelavg.numerics.groups import along_last, indicators
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.qr import chunks

_BLOCK = 2**15  # numbers in an array that is worked at once
_STEP = 3e-3  # of the differences, over the size of a large change in a row's index
_MODE_TOLERANCE = 1e-8

#: By pair of indices, as in `RowDerivatives.second`.
Pairs = Mapping[tuple[int, int], Array]


class Laplace(GroupEffects):
    """For the `rows` of a `design`, which has their groups."""

    notes = ("The likelihood is Laplace's approximation to the integral over the random effects.",)
    tolerance = 1e-3

    def __init__(
        self, rows: RowModel, random: RandomPart, design: Design, scale: ParameterScale
    ) -> None:
        self.rows, self.variances, self.step = rows, scale.variances, _STEP * scale.index_unit
        groups, factors = random.groups_in(design), random.factors
        self._clusters = groups[-1] if random.is_nested else np.zeros_like(groups[-1])
        z = [factor.columns_at(design.sample) for factor in factors]
        self.layout = EffectLayout(groups, z, self._clusters)
        firsts = np.cumsum([0, *(factor.n_effects for factor in factors)])
        lower = np.hstack([np.add(factor.lower, first) for factor, first in zip(factors, firsts)])
        #: The slope of Λ in each of its k free entries, (k, 1, Q, Q).
        self.factor_slopes = np.zeros((len(random), 1, firsts[-1], firsts[-1]))
        self.factor_slopes[range(len(random)), 0, lower[0], lower[1]] = 1.0
        #: About the size of one model's arrays.
        self.size = max(len(rows), self.layout.n_cells)

    def objective(self, subsets: Subsets) -> Objective:
        modes = np.zeros((len(subsets.selection), self.layout.length))

        def derivatives(models: Array, params: Array) -> Derivatives:
            parts = []
            for part, at in self._approximations(subsets.take(models), params, modes[models]):
                valid = np.isfinite(at.value + at.gradient.sum(axis=1))
                modes[models[part][valid]] = at.mode[valid]
                parts.append((at.value, at.gradient, at.hessian()))
            return Derivatives(*map(np.concatenate, zip(*parts)))

        return derivatives

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        loglikes, sums = [], self._cluster_sums()
        for _, at in self._approximations(subsets, params):
            loglikes.append(along_last(sums, at.density.value * self.rows.weight) - at.penalty)
        return np.vstack(loglikes)

    def scores(self, subsets: Subsets, params: Array) -> Array:
        scores, sums = [], self._cluster_sums()
        for _, at in self._approximations(subsets, params):
            by_row = self.rows.row_scores(at.subsets, at.by_index)
            by_row[..., self.variances] = (at.by_factor() * self.rows.weight).transpose(1, 2, 0)
            scores += [sums @ model for model in by_row]
        return np.array(scores)

    def modes(self, subsets: Subsets, params: Array) -> list[Array]:
        each = self._approximations(subsets, params)
        effects = np.vstack([self.layout.scaled(at.factor, at.mode) for _, at in each])
        return [effects[:, positions] for positions in self.layout.positions]

    def _cluster_sums(self) -> Array:
        return indicators(self._clusters, np.ones((len(self.rows), 1)), self.layout.shape[0]).T

    def _approximations(
        self, subsets: Subsets, params: Array, modes: Array | None = None
    ) -> Iterator[tuple[slice, _Approximation]]:
        modes = np.zeros((len(params), self.layout.length)) if modes is None else modes
        for part in chunks(len(params), self.size, _BLOCK):
            yield part, _Approximation(self, subsets.take(part), params[part], modes[part])


class _Approximation:
    """B models at their modes, which are sought from `start`. A leading axis is for parameters."""

    def __init__(self, laplace: Laplace, subsets: Subsets, params: Array, start: Array) -> None:
        self._laplace, self._layout, self._rows = laplace, laplace.layout, laplace.rows
        self.subsets, self._slopes = subsets, laplace.factor_slopes
        self.factor = np.tensordot(params[:, laplace.variances], self._slopes[:, 0], 1)
        self._kronecker = _kronecker(self.factor, self.factor)
        self._fixed, *self._others = self._rows.indices(subsets, params)
        self.mode, self._eta, self.density, self._gram, self._precision = self._modes(start)
        log_det = self._precision.log_det
        #: By model and cluster.
        self.penalty = (np.sum(self.mode.reshape(*log_det.shape, -1) ** 2, axis=2) + log_det) / 2
        self.value = self.density.value @ self._rows.weight - self.penalty.sum(axis=1)

    def _at_rows(self, factor: Array, effects: Array) -> Array:
        """ZΛu."""
        return along_last(self._layout.z, self._layout.scaled(factor, effects))

    def _by_effect(self, factor: Array, values: Array) -> Array:
        """Λ'Z' times the rows' weighted values."""
        sums = self._layout.sums(values * self._rows.weight)
        return self._layout.scaled(factor.swapaxes(-1, -2), sums)

    def _modes(self, mode: Array) -> tuple[Array, Array, RowDerivatives, Array, EffectPrecision]:
        """Newton's method, with its steps halved until they climb. It also gives the index, the
        rows' derivatives, Z'WZ and H at the mode. A model whose mode is not found has NaN rows."""
        layout, weight = self._layout, self._rows.weight
        value, step = np.full(len(mode), -np.inf), np.zeros(mode.shape)
        for attempt in range(80):
            trial = mode + step
            eta = self._fixed + self._at_rows(self.factor, trial)
            rows = self._rows.density(eta, *self._others)
            reached = rows.value @ weight - np.sum(trial**2, axis=1) / 2
            climbs = reached >= value - 1e-9 * abs(reached) - 1e-6
            curvature = -weight * rows.second[0, 0]
            curvature[~climbs] = 0.0
            gram = layout.gram(curvature)
            ascent = precision = EffectPrecision(layout, layout.transformed(self._kronecker, gram))
            if (upwards := np.isnan(precision.log_det).any(axis=1)).any():
                curvature[upwards] = np.maximum(curvature[upwards], 0.0)
                entries = layout.transformed(self._kronecker, layout.gram(curvature))
                ascent = EffectPrecision(layout, entries)
            newton = ascent.solve(self._by_effect(self.factor, rows.first[0]) - trial)
            newton /= np.maximum(abs(newton).max(axis=1, keepdims=True) / 3, 1.0)
            mode, value = np.where(climbs[:, None], trial, mode), np.where(climbs, reached, value)
            step = np.where(climbs[:, None], newton, step / 2 if attempt else -mode)
            if not (moving := abs(step).max(axis=1) > _MODE_TOLERANCE).any():
                break
        rows.value[moving | ~climbs] = np.nan
        return mode, eta, rows, gram, precision

    # The gradient

    @cached_property
    def _higher(self) -> tuple[Pairs, Pairs]:
        """The first and second derivatives, in the first index, of the rows' second ones."""
        step, second = self._laplace.step, self.density.second
        ahead, behind = (
            self._rows.density(self._eta + sign * step, *self._others).second for sign in (1, -1)
        )
        third = {pair: (ahead[pair] - behind[pair]) / (2 * step) for pair in second}
        return third, {p: (ahead[p] + behind[p] - 2 * second[p]) / step**2 for p in second}

    @cached_property
    def _inverse(self) -> Array:
        return self._precision.inverse()

    def _half_variance(self, kronecker: Array) -> Array:
        """Half of each row's z'ΛH⁻¹Λ'z, given Λ ⊗ Λ."""
        transposed = kronecker.swapaxes(-1, -3).swapaxes(-2, -4) / 2
        return along_last(
            self._layout.products, self._layout.transformed(transposed, self._inverse)
        )

    @cached_property
    def _adjoint(self) -> tuple[Array, Array, Array]:
        """The rows' half variances; v; and ZΛv."""
        half = self._half_variance(self._kronecker)
        # With the score, the same solve takes out what error is left in the mode.
        slope = half * self._higher[0][0, 0] + self.density.first[0]
        adjoint = self._precision.solve(self._by_effect(self.factor, slope) - self.mode)
        return half, adjoint, self._at_rows(self.factor, adjoint)

    @cached_property
    def by_index(self) -> list[Array]:
        """The Lagrangian's slope in each row's indices, before the row's weight."""
        (half, _, shift), (_, first, second), third = self._adjoint, self.density, self._higher[0]
        return [
            slope + shift * second[0, k] + half * third[0, k] if (0, k) in second else slope
            for k, slope in enumerate(first)
        ]

    @cached_property
    def _kronecker_slopes(self) -> Array:
        return _kronecker(self._slopes, self.factor) + _kronecker(self.factor, self._slopes)

    @cached_property
    def _factor_changes(self) -> tuple[Array, Array, Array]:
        """The slopes of ZΛu, ZΛv and the half variances in the entries of Λ, each (k, B, n)."""
        return (
            self._at_rows(self._slopes, self.mode),
            self._at_rows(self._slopes, self._adjoint[1]),
            self._half_variance(self._kronecker_slopes),
        )

    def by_factor(self) -> Array:
        """Each row's part of the slope in the entries of Λ, before its weight."""
        (of_index, of_shift, of_half), (_, first, second) = self._factor_changes, self.density
        return of_index * self.by_index[0] + of_shift * first[0] + of_half * second[0, 0]

    @cached_property
    def gradient(self) -> Array:
        gradient = self._rows.gradient(self.subsets, self.by_index)
        gradient[:, self._laplace.variances] = (self.by_factor() @ self._rows.weight).T
        return gradient

    # The Hessian

    def hessian(self) -> Array:
        (half, _, shift), (third, fourth) = self._adjoint, self._higher
        second, weight, variances = self.density.second, self._rows.weight, self._laplace.variances
        changes, tangents, of_log_det = self._tangents()
        hessian = of_log_det - _dots(tangents, tangents)
        for k, m in second:
            bend = weight * (second[k, m] + shift * third[k, m] + half * fourth[k, m])
            dots = _dots(changes[k], changes[m], bend)
            hessian += dots if k == m else dots + dots.swapaxes(1, 2)

        # Λ also multiplies the changes in u, and enters ZΛv and the variances directly.
        (_, of_shift, of_half), slopes = self._factor_changes, self._slopes
        cross = _dots(self._by_effect(slopes, self.by_index[0]), tangents)
        for k in (k for k in range(len(changes)) if (0, k) in second):
            cross += _dots(
                of_shift * second[0, k] + of_half * third[0, k], changes[k], weight[None]
            )
        hessian[:, variances] += cross
        hessian[:, :, variances] += cross.swapaxes(1, 2)
        twice = _kronecker(slopes[:, None], slopes)
        traces = self._layout.trace(twice + twice.swapaxes(0, 1), self._gram, self._inverse)
        hessian[:, variances, variances] -= traces.transpose(2, 0, 1) / 2
        return hessian

    def _tangents(self) -> tuple[list[Array], Array, Array]:
        """As each parameter moves and û follows: the change in each index, (p, B, n), and in û.
        Last, from the changes in H, ½ tr(H⁻¹H_a H⁻¹H_b)."""
        layout, variances, (_, first, second) = self._layout, self._laplace.variances, self.density
        changes = self._direct_changes()
        changes[0][variances] = self._factor_changes[0]
        p, count, _ = changes[0].shape
        tangents = np.zeros((p, count, layout.length))
        tangents[variances] = self._by_effect(self._slopes, first[0])
        entries, sandwiches = np.zeros((2, p, *self._gram.shape))
        entries[variances] = layout.transformed(self._kronecker_slopes, self._gram)
        for part in chunks(p, count * self._laplace.size, 2 * _BLOCK):
            moved = [change[part] for change in changes]
            pull = self._by_effect(self.factor, _with_first(second, moved))
            tangents[part] = self._precision.solve(tangents[part] + pull)
            moved[0] += self._at_rows(self.factor, tangents[part])
            gram = layout.gram(_with_first(self._higher[0], moved) * self._rows.weight)
            entries[part] -= layout.transformed(self._kronecker, gram)
            sandwiches[part] = self._precision.sandwich(entries[part])
        return changes, tangents, _dots(entries, sandwiches) / 2

    def _direct_changes(self) -> list[Array]:
        """Each index's column for each parameter, or zeros, (p, B, n)."""
        (all_columns, selection, slices), changes = self.subsets, []
        for products, columns, at in zip(self._rows.products, all_columns, slices):
            models, places, parameters = np.nonzero(selection[:, at])
            changes.append(np.zeros((selection.shape[2], *self._eta.shape)))
            for part in chunks(len(models), len(self._rows)):
                column = columns[models[part], places[part]]
                changes[-1][parameters[part], models[part]] = products.columns[column]
        return changes


def _kronecker(left: Array, right: Array) -> Array:
    """With axes i, j, k, l for left[i, k] · right[j, l]."""
    return left[..., :, None, :, None] * right[..., None, :, None, :]


def _with_first(derivatives: Pairs, changes: Sequence[Array]) -> Array:
    """Σ_k derivatives[0, k] · changes[k]."""
    others = (derivatives[0, k] * changes[k] for j, k in derivatives if k and not j)
    return sum(others, derivatives[0, 0] * changes[0])


def _dots(left: Array, right: Array, weight: Array | None = None) -> Array:
    """By model, the weighted dot products of vectors (p, B, n) and (q, B, n), as (B, p, q)."""
    left, right = left.swapaxes(0, 1), right.transpose(1, 2, 0)
    if weight is None:
        return left @ right
    parts = chunks(left.shape[2], left[..., 0].size, least=256)
    return np.sum([left[..., at] * weight[:, None, at] @ right[:, at] for at in parts], axis=0)
