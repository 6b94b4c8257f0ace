"""Newton's steps with no safeguards, for many submodels of one regular likelihood at once.

Every model has the whole parameter vector, and holds those that it lacks at 0. So models of all
widths take their steps together, and small fits make few calls. A model whose steps do not shrink
quickly is given up, and is left to `maximize`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.newton import Derivatives, hold_fixed

#: At whole parameter vectors, (B, P). Hessians are solved soonest if the models are last in memory.
WholeObjective = Callable[[Array], Derivatives]

_MOST_STEPS, _LONGEST_STEP = 8, 2.0
#: The last step of an exact fit; of one that single precision began, which gets no nearer; and of
#: one whose covariance is not needed.
EXACT_STEP, SINGLE_STEP, LOOSE_STEP = 1e-9, 1e-7, 5e-4
#: The most that a last step may gain, as a share of the value. With huge counts or little noise, a
#: short step can still be many standard errors.
_LAST_GAIN = 1e-8
#: From so many models on, a loop over the parameters is quicker than LAPACK's over the models.
_MANY = 64


class PlainMaxima(NamedTuple):
    """The `value` of a model that was given up is NaN. Its `hessian` holds among the parameters
    that it has, and is from before the last step."""

    params: Array
    value: Array
    hessian: Array | None = None

    def among(self, models: Array, index: Array) -> tuple[Array, Array, Array]:
        """The estimates, covariances and maxima of some models, whose parameters are at `index`.

        Without Hessians, the covariances are NaN.
        """
        each = models[:, None]
        if self.hessian is None:
            cov = np.full((*index.shape, index.shape[1]), np.nan)
        else:
            cov = np.linalg.inv(-self.hessian[each[..., None], index[:, :, None], index[:, None]])
        return self.params[each, index], cov, self.value[models]


@dataclass(frozen=True)
class PlainNewton:
    """Each method takes a start and masks of the parameters that are `present`, both (B, P)."""

    objective: WholeObjective
    #: The size of a large change in each parameter. Steps are measured in these.
    units: Array | float
    #: A model that reaches this is given up.
    lower: Array | float = -np.inf

    @np.errstate(all="ignore")
    def maximize(
        self, start: Array, present: Array, last_step: float, single: WholeObjective | None = None
    ) -> PlainMaxima:
        """Until a step is under `last_step`. A `single`-precision objective may begin.

        The last step is taken, and leaves an error of about its square. The Hessian is out by about
        its length, as a share.
        """
        if single is not None:
            start = self._steps(single, start, present, last_step**0.5)[0].params
        return self._steps(self.objective, start, present, last_step)[0]

    @np.errstate(all="ignore")
    def locate(
        self, start: Array, present: Array, single: WholeObjective, slopes: WholeObjective
    ) -> PlainMaxima:
        """As near as a `LOOSE_STEP` leads, with no Hessians. The last step takes the one in
        `single` precision, and exact `slopes`. It errs by its own length times that of the step
        before."""
        (params, _, hessian), before = self._steps(single, start, present, LOOSE_STEP ** (2 / 3))
        value, gradient, _ = slopes(params)
        step = newton_step(cast(Array, hessian), gradient, present)
        length, decrement = self._length(step), np.einsum("bi,bi->b", step, gradient)
        near = length * np.maximum(before, length) < LOOSE_STEP**2
        near &= decrement < _LAST_GAIN * abs(value)
        value = value + decrement / 2
        params[near] += step[near]
        if not near.all():
            rest = self.maximize(params[~near], present[~near], LOOSE_STEP)
            params[~near], value[~near] = rest.params, rest.value
        return PlainMaxima(params, value)

    def _length(self, step: Array) -> Array:
        return (abs(step) / self.units).max(axis=1)

    def _steps(
        self, objective: WholeObjective, start: Array, present: Array, last_step: float
    ) -> tuple[PlainMaxima, Array]:
        """Also the length of each model's last step."""
        params, count = start.copy(), len(start)
        running, limit = np.arange(count), np.full(count, np.inf)
        (value, last), hessian = np.full((2, count), np.nan), None
        for _ in range(_MOST_STEPS):
            before = params[running]
            at = objective(before)
            step = newton_step(at.hessian, at.gradient, present[running])
            decrement, length = np.einsum("bi,bi->b", step, at.gradient), self._length(step)
            sound = (decrement < limit) & (length < _LONGEST_STEP)
            sound &= ((after := before + step) > self.lower).all(axis=1)
            params[running[sound]] = after[sound]
            if hessian is None or len(running) == count:
                hessian = at.hessian
            else:
                hessian[running] = at.hessian
            done = sound & (length < last_step)
            if objective is self.objective:
                done &= decrement < _LAST_GAIN * abs(at.value)
            if done.any():
                value[running[done]] = (at.value + decrement / 2)[done]
                last[running[done]] = length[done]
            running, limit = running[going := sound & ~done], decrement[going] / 4
            if not len(running):
                break
        return PlainMaxima(params, value, hessian), last


@np.errstate(all="ignore")
def newton_step(hessian: Array, gradient: Array, free: Array) -> Array:
    """The step of each model in its `free` parameters; NaN unless it leads to a maximum.

    The models may share one Hessian and gradient.
    """
    count, width = free.shape
    if count < _MANY:
        information = hold_fixed(-hessian, free)
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(information)
            return np.linalg.solve(information, (gradient * free)[..., None])[..., 0]
    # Cholesky's R of the information, a row at a time. The last column becomes R'^-1 times the
    # gradient, and then the step. A parameter that is not free gets a row of zeros.
    factor = np.empty((width, width + 1, count), hessian.dtype)
    factor[:, :-1] = hessian.reshape(-1, width, width).transpose(1, 2, 0)
    factor[:, -1] = -gradient.reshape(-1, width).T
    scales = np.zeros((width, count), hessian.dtype)
    for j, is_free in enumerate(free.T):
        row = factor[j, j:]
        row += np.einsum("kb,kjb->jb", factor[:j, j], factor[:j, j:])
        np.divide(1, np.sqrt(-row[0]), out=scales[j], where=is_free)
        row *= -scales[j]
    for j in reversed(range(width)):
        known = np.einsum("kb,kb->b", factor[j, j + 1 : -1], factor[j + 1 :, -1])
        factor[j, -1] = (factor[j, -1] - known) * scales[j]
    return factor[:, -1].T
