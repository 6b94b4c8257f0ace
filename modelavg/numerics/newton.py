"""Newton's method for many log-likelihoods of one width at once.

The models advance together and leave as they converge. A step is halved until the value does not
fall. Where the Hessian is not negative definite its eigenvalues are replaced by their sizes, so
that every step climbs. A parameter that reaches its lower bound stays while the gradient holds it
there.

A likelihood may have no maximum, only a limit that it nears as parameters grow without end. A model
that does not settle, or ends with a large variance, is shown to a `Judge`. If that finds a limit,
the parameters are moved far along the way, and the climb goes on in the other directions.

Parameters should be on a scale where 1 is a large change, as the coefficients of standardised
columns are.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.separation import Limit

_FIRST_EVALUATIONS, _LAST_EVALUATIONS = 25, 300
_FIRST_RADIUS = 2.0  # the most that the first step changes a parameter
_FLAT = 1e-10  # a Newton decrement below which nothing is left to gain
_NEARLY_FLAT = 1e-6  # one that will do, if rounding stops it from falling further
_NEAR_LIMIT = 1e-2  # one below which steps may be repeating themselves
_NO_CURVATURE = 1e-14
_LARGE_VARIANCE = 100.0  # below this a parameter is surely finite
#: A predictor at which the usual links have reached their limit to the last bit.
FAR = 1000.0


class Derivatives(NamedTuple):
    """Values (B,), gradients (B, p) and Hessians (B, p, p) of B log-likelihoods."""

    value: Array
    gradient: Array
    hessian: Array

    def plus(self, other: Derivatives) -> Derivatives:
        """Those of the same models, over the rows of both."""
        return Derivatives(*map(np.add, self, other))


#: Takes the positions in the batch of the models still running, (b,), and their parameters, (b, p).
#: Parameters outside the likelihood's domain should get a value of NaN or minus infinity.
Objective = Callable[[Array, Array], Derivatives]
#: Takes one model's position and parameters, and gives the limit of its likelihood if it has one.
Judge = Callable[[int, Array], Limit | None]


class Outcome(IntEnum):
    """How the search for one model's maximum ended."""

    CONVERGED = 0
    ON_BOUND = 1
    DIVERGED = 2
    FAILED = 3


class Maximum(NamedTuple):
    """The maxima of B log-likelihoods in p parameters.

    Attributes
    ----------
    params : (B, p)
        Finite even where the outcome is ``DIVERGED``, and then far enough out to predict the limit.
    value : (B,)
        The maximum or the limit. NaN where the outcome is ``FAILED``.
    cov : (B, p, p)
        The inverse observed information, with the parameters that are on their bounds held fixed
        and the divergent directions left out.
    outcome : (B,)
        An `Outcome` for each model.
    divergent : (B, p, p)
        Each model's non-zero columns are unit vectors that span its divergent directions.
    """

    params: Array
    value: Array
    cov: Array
    outcome: Array
    divergent: Array


def maximize(
    objective: Objective,
    start: Array | Callable[[Array], Array],
    *,
    warm_start: Array | None = None,
    lower: Array | float = -np.inf,
    tolerance: float = 1e-5,
    judge: Judge | None = None,
) -> Maximum:
    """Maximise a batch of log-likelihoods.

    Parameters
    ----------
    objective : callable
        See `Objective`.
    start : (B, p), or a function of the positions of the models that need it
        The default start: moderate values, at which every parameter has information. It may be a
        function only beside a `warm_start`.
    warm_start : (B, p), optional
        Tried first. A model that it does not bring to a plainly finite maximum begins again from
        `start`, so it may come from a fit that diverged or failed. The higher climb goes on.
    lower : float, (p,) or (B, p)
        Lower bounds, at which the objective must be defined.
    tolerance : float
        The length of the last step, in standard errors. That step is taken, so the parameters and
        the value are far closer than this. The covariance is the one from before the step.
    judge : callable, optional
        See `Judge`. Without one, no model is found to diverge.
    """
    first = np.asarray(start if warm_start is None else warm_start, dtype=float)
    (count, width), lower = first.shape, np.broadcast_to(lower, first.shape)
    held, every = np.zeros((count, width, width)), np.arange(count)

    def climb(models: Array, params: Array, evaluations: int = _FIRST_EVALUATIONS) -> _Climb:
        function = _holding(objective, held) if held[models].any() else objective
        end = _climb(function, models, params, lower[models], tolerance, evaluations)
        return end._replace(cov=_without(end.cov, held[models]))

    def to_limits(models: Array) -> Array:
        if judge is None or not len(models):
            return models[:0]
        return _to_limits(objective, judge, models, best, held)

    # A trial step may overflow or leave the domain; its value then rejects it.
    with np.errstate(all="ignore"):
        best = climb(every, first)
        doubtful = every[best.is_doubtful]
        if len(doubtful) and warm_start is not None:
            cold = np.setdiff1d(doubtful, to_limits(doubtful[best.converged[doubtful]]))
            if len(cold):
                again = climb(cold, start(cold) if callable(start) else start[cold])
                best.put(cold, again, ~is_higher(best.value[cold], again.value))
            doubtful = doubtful[best.is_doubtful[doubtful]]
        to_limits(doubtful[~held[doubtful].any(axis=(1, 2))])
        # One limit can hide another, and some show only when the climb has come near them.
        while len(doubtful):
            best.put(doubtful, climb(doubtful, best.params[doubtful], _LAST_EVALUATIONS))
            doubtful = to_limits(doubtful[best.is_doubtful[doubtful]])
    outcome = np.full(count, Outcome.CONVERGED)
    outcome[(best.params <= lower).any(axis=1)] = Outcome.ON_BOUND
    outcome[held.any(axis=(1, 2))] = Outcome.DIVERGED
    outcome[~best.converged] = Outcome.FAILED
    value = np.where(best.converged, best.value, np.nan)
    return Maximum(best.params, value, best.cov, outcome, held)


class _Climb(NamedTuple):
    """Where some models stopped. `value` is the highest that each reached."""

    params: Array
    value: Array
    cov: Array
    converged: Array

    @property
    def is_doubtful(self) -> Array:
        return ~(self.converged & (np.einsum("bii->bi", self.cov) < _LARGE_VARIANCE).all(axis=1))

    def put(self, models: Array, other: _Climb, which: Array | slice = slice(None)) -> None:
        for whole, part in zip(self, other):
            whole[models[which]] = part[which]


def _to_limits(
    objective: Objective, judge: Judge, models: Array, best: _Climb, held: Array
) -> Array:
    """Move the models far out that have divergent directions not yet `held`, and say which."""
    moves = {}
    for model in models[np.isfinite(best.value[models])]:
        limit, params = judge(model, best.params[model]), best.params[model]
        if limit is not None and limit.divergent.shape[1] > held[model].any(axis=0).sum():
            finite = params - limit.divergent @ (params @ limit.divergent)
            moves[model] = finite + FAR * limit.direction, limit.divergent
    moved = np.array(list(moves), dtype=int)
    if len(moved):
        there = objective(moved, np.array([far for far, _ in moves.values()]))
        moved = moved[~is_higher(best.value[moved], there.value)]
    for model in moved:
        best.params[model], divergent = moves[model]
        held[model, :, : divergent.shape[1]] = divergent
    return moved


def _holding(objective: Objective, held: Array) -> Objective:
    """The objective with no slope along the directions `held`, and a curvature of 1."""

    def holding(models: Array, params: Array) -> Derivatives:
        (value, gradient, hessian), along = objective(models, params), held[models]
        gradient = gradient - (along @ (along.swapaxes(1, 2) @ gradient[..., None]))[..., 0]
        return Derivatives(value, gradient, _without(hessian, along) - along @ along.swapaxes(1, 2))

    return holding


def _without(matrices: Array, directions: Array) -> Array:
    """Symmetric matrices less their parts along some orthonormal directions."""
    if not directions.any():
        return matrices
    across = np.eye(matrices.shape[1]) - directions @ directions.swapaxes(1, 2)
    return across @ matrices @ across


def is_higher(value: Array, other: Array) -> Array:
    """Which log-likelihoods beat the `other` by more than rounding. NaN is the lowest."""
    return value > np.nan_to_num(other, nan=-np.inf) + _NEARLY_FLAT


def _climb(
    objective: Objective,
    models: Array,
    start: Array,
    lower: Array,
    tolerance: float,
    evaluations: int,
) -> _Climb:
    """Small fits spend their time on the number of calls here, so the usual step skips several."""
    count, width = start.shape
    params, (step, last_newton) = np.maximum(start, lower), np.zeros((2, count, width))
    value, decrement = np.full(count, -np.inf), np.full(count, np.inf)
    information = np.eye(width)[None].repeat(count, axis=0)
    radius, converged = np.full(count, _FIRST_RADIUS), np.zeros(count, dtype=bool)
    running, is_bounded = np.asarray(np.isfinite(params).all(axis=1)), (lower > -np.inf).any()
    for _ in range(evaluations):
        if not (left := np.count_nonzero(running)):
            break
        on: Any = slice(None) if left == count else np.flatnonzero(running)
        trial = np.maximum(params[on] + step[on], lower[on])
        at = objective(models[on], trial)
        finite = np.isfinite(at.value + at.gradient.sum(axis=1) + at.hessian.sum(axis=(1, 2)))
        loss = np.where(finite, value[on] - at.value - 1e-12 * abs(at.value), np.inf)
        if not loss.max() <= 0:
            better = loss <= _rounding(step[on], last_newton[on], decrement[on])
            back, on = (np.flatnonzero(running)[mask] for mask in (~better, better))
            step[back] /= 2
            radius[back] = _length(step[back])
            stuck = back[radius[back] < 1e-12]
            converged[stuck], running[stuck] = decrement[stuck] < _NEARLY_FLAT, False
            trial, at = trial[better], Derivatives(*(part[better] for part in at))

        gradient, curvature = at.gradient, -at.hessian
        if is_bounded:
            free = (trial > lower[on]) | (gradient >= 0)
            gradient, curvature = gradient * free, hold_fixed(curvature, free)
        newton, at_saddle = _newton_step(curvature, gradient)
        now, previous = np.einsum("bi,bi->b", newton, gradient), decrement[on]
        # Towards a limit the decrement falls by a steady factor, and far faster near a maximum.
        is_quick, done = now < 1e-3 * previous, now < max(tolerance**2, 100 * _FLAT)
        if done.any():
            close = (now < tolerance**2) & ((now < _FLAT) | is_quick & (previous < np.inf))
            done = ~at_saddle & (close | (now < 100 * _FLAT) & (now >= previous))
            converged[on], running[on] = done, ~done
        if (is_quick | (now >= _NEAR_LIMIT)).all():
            last_newton[on] = newton
        else:
            stride = _stride(newton, last_newton[on], now)
            last_newton[on], newton = newton * (stride == 1), stride * newton
        length = _length(newton)
        share = np.minimum(radius[on] / length, 1)
        if is_bounded:
            share = np.minimum(share, _share_to_bound(newton, trial - lower[on]))
        step[on], radius[on] = newton * share[:, None], np.maximum(radius[on], 3 * share * length)
        params[on], value[on], decrement[on], information[on] = trial, at.value, now, curvature
    # The last step is not checked, so it is taken only where it is too short to do harm.
    last = converged & (_length(step) < 1e-2)
    params = np.where(last[:, None], np.maximum(params + step, lower), params)
    value += np.where(converged, decrement / 2, 0.0)
    return _Climb(params, value, _covariance(information, params > lower), converged)


def _length(step: Array) -> Array:
    return abs(step).max(axis=1, initial=0)


def _rounding(step: Array, last_newton: Array, decrement: Array) -> Array:
    """What a step may seem to lose. The last ones gain less than the value's rounding error."""
    # Huge counts make that error far larger, but a whole Newton step this short is safe.
    is_whole = ((step == last_newton) & (abs(step) < 1e-3)).all(axis=1)
    return 1e-6 * (decrement < _NEARLY_FLAT) + 1e-2 * (is_whole & (decrement < 1e-3))


def _newton_step(information: Array, gradient: Array) -> tuple[Array, Array]:
    """An ascent direction for each model, and which models are at a saddle point."""
    # At a limit a column has only rounding error left, which must not be followed without end.
    scaled, root = _unit_diagonal(information + _NO_CURVATURE * np.eye(gradient.shape[1]))
    at_saddle = np.zeros(len(gradient), dtype=bool)
    try:
        np.linalg.cholesky(scaled)
        return np.linalg.solve(scaled, (gradient / root)[..., None])[..., 0] / root, at_saddle
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
    vectors /= root[:, :, None]
    slopes = np.einsum("bij,bi->bj", vectors, gradient)
    lengths = slopes / np.maximum(np.abs(values), 1e-14)
    step = np.einsum("bij,bj->bi", vectors, lengths)
    # With no gradient to follow, leave along the direction that curves upwards most.
    size = np.linalg.norm(vectors[:, :, 0], axis=1)
    upwards = (values[:, 0] < -1e-8) & (values[:, 0] / size**2 < -1e-4)
    at_saddle = upwards & (np.sum(slopes * lengths, axis=1) < _NEARLY_FLAT)
    way = vectors[:, :, 0] / size[:, None]
    sign = np.where(np.where(slopes[:, 0] == 0, way.sum(axis=1), slopes[:, 0]) < 0, -1.0, 1.0)
    return np.where(at_saddle[:, None], sign[:, None] * way, step), at_saddle


def _stride(newton: Array, before: Array, decrement: Array) -> Array:
    """Close to a limit every Newton step is the same, so several are taken at once.

    That overshoots in the other directions, so the caller lets two plain steps follow.
    """
    steady = np.sum((newton - before) ** 2, axis=1) < 1e-4 * np.sum(newton**2, axis=1)
    return np.where(steady & (decrement < _NEAR_LIMIT), 8.0, 1.0)[:, None]


def _share_to_bound(step: Array, room: Array) -> Array:
    """How much of each step reaches the first bound that it would cross."""
    shares = np.where((room > 0) & (step < 0), room / -step * (1 + 1e-12), np.inf)
    return shares.min(axis=1, initial=np.inf)


def hold_fixed(information: Array, free: Array) -> Array:
    """Put the identity's rows and columns in place of those of the parameters that are not free."""
    if free.all():
        return information
    return np.where(free[..., None] & free[..., None, :], information, np.eye(free.shape[-1]))


def _unit_diagonal(information: Array) -> tuple[Array, Array]:
    """The matrices scaled to a unit diagonal, with a ridge the size of rounding, and the scales."""
    root = np.sqrt(np.maximum(abs(information.diagonal(0, 1, 2)), 1e-100))
    scaled = np.divide(information, root[:, :, None] * root[:, None, :], order="C")
    scaled.reshape(len(root), root.shape[1] ** 2)[:, :: root.shape[1] + 1] += 1e-14
    return scaled, root


def _inverse_root(information: Array) -> Array:
    """W such that WW' inverts the information, with its eigenvalues replaced by their sizes."""
    scaled, root = _unit_diagonal(information)
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(scaled)).transpose(0, 2, 1)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        inverse = vectors / np.sqrt(np.maximum(np.abs(values), 1e-14))[:, None, :]
    return inverse / root[:, :, None]


def _covariance(information: Array, free: Array) -> Array:
    root = _inverse_root(hold_fixed(information, free)) * free[:, :, None]
    return root @ root.transpose(0, 2, 1)
