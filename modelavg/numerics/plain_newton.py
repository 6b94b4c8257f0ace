"""Steps with no safeguards, for many submodels of one regular likelihood at once.

Every model has the whole parameter vector, and holds those that it lacks at 0. So models of all
widths take their steps together, and small fits make few calls. A model whose steps do not shrink
quickly is given up, and is left to `maximize`.

A model's information is held as a root V, with V'V its inverse. Inside, the models' axis is last.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import renumbered
from modelavg.numerics.masked_cholesky import inverse_root
from modelavg.numerics.newton import Derivatives, Objective

_MOST_STEPS, _LONGEST_STEP = 8, 2.0
#: The error that may be left: in exact estimates, and in those that single precision began.
_EXACT, _NEARLY_EXACT = 1e-18, 1e-13
#: About the least that single precision leaves; and what one quasi-Newton step takes to that.
_NEAR, _ROUGH = 1e-7, 1e-5
#: A quasi-Newton step is taken to leave an error of at least this share of its length.
_LEAST_RATE = 0.01
#: The most that a last step may gain, as a share of the value; and the most that it may leave to
#: gain. With huge counts or little noise, a short step can still be many standard errors.
_LAST_GAIN, _LEFT_TO_GAIN = 1e-8, 1e-10
#: About so many models share a quadratic, and are split by at most so many parameters.
_GROUP_SIZE, _MOST_SPLITS = 16, 6


class PlainMaxima(NamedTuple):
    """The `value` of a model that was given up is NaN. Its `root` is from before the last step."""

    params: Array
    value: Array
    root: Array | None = None

    def among(self, models: Array, index: Array) -> tuple[Array, Array, Array]:
        """The estimates, covariances and maxima of some models, whose parameters are at `index`.

        Without roots, the covariances are NaN.
        """
        if self.root is None:
            cov = np.full((*index.shape, index.shape[1]), np.nan)
        else:
            root = self.root[(at := np.ascontiguousarray(index.T))[:, None], at, models]
            cov = np.einsum("kib,kjb->ijb", root, root).transpose(2, 0, 1).copy()
        return self.params[models[:, None], index], cov, self.value[models]


class Shortcut(NamedTuple):
    """Objectives that are quicker than the exact one. Where one gives empty Hessians, the last are
    updated by BFGS."""

    #: The exact values and gradients.
    slopes: Objective
    #: Of these two, the values are not read. The first is for steps, and the second has Hessians.
    rough: Objective
    curvature: Objective


@dataclass(frozen=True)
class PlainNewton:
    """Each method takes a start and masks of the parameters that are `present`, both (B, P)."""

    objective: Objective
    #: The size of a large change in each parameter. Steps are measured in these.
    units: Array | float = 1.0
    #: A model that reaches this is given up.
    lower: Array | float = -np.inf

    def maximize(self, start: Array, present: Array, by: Shortcut | None = None) -> PlainMaxima:
        """Exact to rounding. By a shortcut, the covariances have seven digits."""
        if by is None:
            return self._steps(start, present, [(self.objective, _EXACT)])
        stages = [(by.rough, _NEAR), (self.objective, _NEARLY_EXACT)]
        return self._steps(start, present, stages, self._guide(start, present, by.curvature))

    def locate(self, start: Array, present: Array, by: Shortcut | None = None) -> PlainMaxima:
        """Estimates to seven digits, with no covariances."""
        if by is None:
            return self._steps(start, present, [(self.objective, _NEAR)])._replace(root=None)
        stages = [(by.slopes, _NEAR)]
        if by.rough is not by.slopes:
            stages.insert(0, (by.rough, _ROUGH))
        guide = self._guide(start, present, by.curvature)
        params, value, _ = self._steps(start, present, stages, guide)
        if len(left := np.flatnonzero(np.isnan(value))):
            rest = replace(self, objective=lambda models, at: self.objective(left[models], at))
            params[left], value[left], _ = rest.locate(params[left], present[left])
        return PlainMaxima(params, value)

    def approach(self, start: Array, hessian: Array) -> Array:
        """A start for Newton's method, by BFGS from these Hessians, with every parameter."""
        guide = Derivatives(np.zeros(len(start)), np.zeros_like(start), hessian)
        present = np.ones(start.shape, dtype=bool)
        return self._steps(start, present, [(self.objective, _NEAR)], guide).params

    @np.errstate(all="ignore")
    def _guide(self, start: Array, present: Array, curvature: Objective) -> Derivatives:
        """The derivatives at the starts, by a quadratic about the mean of each group of models.

        A group has the same few strongest parameters, so its models lie close together. With too
        few models for groups, the gradients are 0.
        """
        spread = np.where(present.all(axis=0), -1, (start / self.units).var(axis=0))
        depth = np.clip((len(start) // _GROUP_SIZE).bit_length() - 1, 0, _MOST_SPLITS)
        strongest = present[:, np.argsort(-spread, kind="stable")[:depth]]
        groups = renumbered(strongest @ 2 ** np.arange(strongest.shape[1]))
        members = np.eye(groups.max() + 1)[:, groups]
        centres = members @ np.nan_to_num(start) / members.sum(axis=1, keepdims=True)
        _, gradient, hessian = curvature(np.arange(len(centres)), centres)
        hessian = hessian.transpose(1, 2, 0).take(groups, axis=2)
        gradient = gradient[groups] + _product("ijb,jb->bi", hessian, (start - centres[groups]).T)
        return Derivatives(np.zeros(len(start)), gradient * (depth > 0), hessian.transpose(2, 0, 1))

    @np.errstate(all="ignore")
    def _steps(
        self,
        start: Array,
        present: Array,
        stages: list[tuple[Objective, float]],
        guide: Derivatives | None = None,
    ) -> PlainMaxima:
        """One step by the `guide`. Then steps on each objective in turn, until one should leave an
        error under its tolerance."""
        ascent, count = _Ascent(start, present, self.units, self.lower), len(start)
        if guide is not None:
            ascent.advance(guide, np.ones(count, dtype=bool), np.inf)
        for stage, (objective, tolerance) in enumerate(stages, 1):
            running = np.ones(count, dtype=bool)
            maxima, limit = np.full(count, np.nan), np.full(count, np.inf)
            for _ in range(_MOST_STEPS):
                models = np.flatnonzero(running)
                running = ascent.advance(objective(models, ascent.params.T[models]), running, limit)
                done = running & (ascent.length * ascent.rate < tolerance)
                if stage == len(stages):
                    done &= ascent.decrement < _LAST_GAIN * abs(ascent.value)
                    done &= ascent.decrement * ascent.rate**2 < _LEFT_TO_GAIN
                    np.copyto(maxima, ascent.value + ascent.decrement / 2, where=done)
                running, limit, ascent.has_secant = running & ~done, ascent.decrement / 4, True
                if not running.any():
                    break
        return PlainMaxima(ascent.params.T, maxima, ascent.root)


class _Ascent:
    """Where every model stands, and what is known of its last step."""

    def __init__(self, start: Array, present: Array, units: Any, lower: Any) -> None:
        self.params, self._present = start.T.copy(), present
        self._units, self._lower = np.reshape(units, (-1, 1)), np.reshape(lower, (-1, 1))
        self._gradient, self._whitened, self._step = np.zeros((3, *self.params.shape))
        #: The `rate` is about the error that the step leaves, over its `length`.
        self.value, self.decrement, self.length, self.rate = np.zeros((4, len(start)))
        self.root = np.empty(0)
        #: Whether the last gradient was the likelihood's own, as BFGS needs.
        self.has_secant = False

    def advance(self, at: Derivatives, running: Array, limit: Array | float) -> Array:
        """Step by the derivatives of the models that are `running`. Returns the mask of those whose
        steps were sound, with a decrement under the `limit`. The others stay where they were."""
        is_all, has_hessian = len(at.value) == len(running), at.hessian.size > 0
        models: Any = slice(None) if is_all else np.flatnonzero(running)
        self.value[models], self._gradient.T[models] = at.value, at.gradient
        if has_hessian and is_all:
            self.root = inverse_root(at.hessian, self._present)
        elif has_hessian:
            self.root[..., models] = inverse_root(at.hessian, self._present[models])
        whitened = _product("ijb,jb->ib", self.root, self._gradient)
        if self.has_secant and not has_hessian:
            _bfgs_update(self.root, whitened, self._whitened, self._step)
        self._whitened, self._step = whitened, _product("ijb,ib->jb", self.root, whitened)

        length, after = abs(self._step / self._units).max(axis=0), self.params + self._step
        self.decrement = _inner(whitened, whitened)
        self.rate = length
        if not has_hessian:
            self.rate = np.fmin(np.fmax(length / self.length, _LEAST_RATE), 1)
        sound = running & (self.decrement < limit) & (length < _LONGEST_STEP)
        sound &= (after > self._lower).all(axis=0)
        np.copyto(self.params, after, where=sound)
        np.copyto(self.length, length, where=sound)
        return sound


def _bfgs_update(root: Array, whitened: Array, before: Array, step: Array) -> None:
    """Make the root, and the gradient that it has `whitened`, agree with the fall in that gradient
    over the last step. A fall far from what was expected is rounding, and changes nothing."""
    fall, expected = before - whitened, _inner(before, before)
    curvature = _inner(before, fall)
    change = before / (np.sqrt(curvature) * np.sqrt(expected)) - fall / curvature
    change = np.where(abs(curvature - expected) < 0.8 * expected, change, 0)
    whitened += change * _inner(before, whitened)
    root += change[:, None] * step


def _inner(first: Array, second: Array) -> Array:
    return np.einsum("ib,ib->b", first, second)


def _product(subscripts: str, root: Array, vectors: Array) -> Array:
    return np.einsum(subscripts, root, vectors.astype(root.dtype, copy=False))
