"""Newton's method for many log-likelihoods of one width at once.

The models advance together and leave as they converge. A step is halved until the value does not
fall. Where the Hessian is not negative definite its eigenvalues are replaced by their sizes, so
that every step climbs. A parameter that reaches its lower bound stays while the gradient holds it
there.

A likelihood may have no maximum, only a limit that it nears as parameters grow without end. The
steps then go on until the value has reached that limit. By then the information has vanished in
some directions, and a linear combination of the parameters is estimable only if it is orthogonal
to them (Geyer 2009, Electronic Journal of Statistics 3, 259-289).

Parameters should be on a scale where 1 is a large change, as the coefficients of standardised
columns are.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array

_WARM_EVALUATIONS, _COLD_EVALUATIONS = 25, 300
_FIRST_RADIUS = 2.0  # the most that the first step changes a parameter
_FLAT = 1e-10  # a Newton decrement below which nothing is left to gain
_NEARLY_FLAT = 1e-6  # one that will do, if rounding stops it from falling further
_LARGE_VARIANCE = 100.0  # below this a parameter is surely finite
_VANISHED = 1e-7  # information, as a share of that at the default start


class Derivatives(NamedTuple):
    """Values (B,), gradients (B, p) and Hessians (B, p, p) of B log-likelihoods."""

    value: Array
    gradient: Array
    hessian: Array


#: Takes the positions in the batch of the models still running, (b,), and their parameters, (b, p).
#: Parameters outside the likelihood's domain should get a value of NaN or minus infinity.
Objective = Callable[[Array, Array], Derivatives]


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
    start: Array,
    *,
    warm_start: Array | None = None,
    lower: Array | float = -np.inf,
    tolerance: float = 1e-5,
) -> Maximum:
    """Maximise a batch of log-likelihoods.

    Parameters
    ----------
    objective : callable
        See `Objective`.
    start : (B, p)
        The default start: moderate values, at which every parameter has information.
    warm_start : (B, p), optional
        Tried first. A model that it does not bring to a plainly finite maximum begins again from
        `start`, so it may come from a fit that diverged or failed. If that ends lower, at another
        maximum, the first climb goes on instead.
    lower : float, (p,) or (B, p)
        Lower bounds, at which the objective must be defined.
    tolerance : float
        The length of the last step, in standard errors. That step is taken, so the parameters and
        the value are far closer than this. The covariance is the one from before the step.
    """
    start = np.asarray(start, dtype=float)
    (count, width), lower = start.shape, np.broadcast_to(lower, start.shape)
    params, value = start.copy(), np.full(count, np.nan)
    cov, divergent = np.zeros((2, count, width, width))
    cold = np.arange(count)
    # A trial step may overflow or leave the domain; its value then rejects it.
    with np.errstate(all="ignore"):
        if warm_start is not None:
            params, value, information = _climb(
                objective, cold, warm_start, lower, tolerance, _WARM_EVALUATIONS
            )
            cov = _covariance(information, params > lower)
            cold = np.flatnonzero(np.isnan(value) | _has_large_variance(cov))
        if len(cold):
            reached = None if warm_start is None else params[cold]
            params[cold], value[cold], information = _climb_again(
                objective, cold, start[cold], reached, lower[cold]
            )
            free = params[cold] > lower[cold]
            cov[cold] = _covariance(information, free)
            doubtful = np.isfinite(value[cold]) & _has_large_variance(cov[cold])
            if doubtful.any():
                models, free = cold[doubtful], free[doubtful]
                reference = -objective(models, start[models]).hessian
                cov[models], divergent[models] = _split_off_divergent(
                    information[doubtful], _hold_fixed(reference, free), free
                )
    outcome = np.select(
        [np.isnan(value), divergent.any(axis=(1, 2)), (params <= lower).any(axis=1)],
        [Outcome.FAILED, Outcome.DIVERGED, Outcome.ON_BOUND],
        Outcome.CONVERGED,
    )
    return Maximum(params, value, cov, outcome, divergent)


def _climb_again(
    objective: Objective, models: Array, start: Array, reached: Array | None, lower: Array
) -> tuple[Array, Array, Array]:
    """`_climb` to the end from `start`, or from the point already `reached` if that is higher."""
    found = _climb(objective, models, start, lower, 0.0, _COLD_EVALUATIONS)
    if reached is not None:
        some = np.flatnonzero(is_higher(objective(models, reached).value, found[1]))
        other = _climb(objective, models[some], reached[some], lower[some], 0.0, _COLD_EVALUATIONS)
        higher = is_higher(other[1], found[1][some])
        for whole, part in zip(found, other):
            whole[some[higher]] = part[higher]
    return found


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
) -> tuple[Array, Array, Array]:
    """The last parameters, the maxima (NaN where none was reached) and the information there."""
    count, width = start.shape
    params, (step, last_newton) = np.maximum(start, lower), np.zeros((2, count, width))
    value, decrement = np.full(count, -np.inf), np.full(count, np.inf)
    information = np.tile(np.eye(width), (count, 1, 1))
    radius, converged = np.full(count, _FIRST_RADIUS), np.zeros(count, dtype=bool)
    running = np.flatnonzero(np.isfinite(params).all(axis=1))
    for _ in range(evaluations):
        if not len(running):
            break
        trial = np.maximum(params[running] + step[running], lower[running])
        at = objective(models[running], trial)
        finite = np.isfinite(at.value + at.gradient.sum(axis=1) + at.hessian.sum(axis=(1, 2)))
        # The last steps gain less than the value's rounding error.
        allowance = 1e-12 * np.abs(at.value) + np.where(decrement[running] < _NEARLY_FLAT, 1e-6, 0)
        # Huge counts make that error far larger, but a whole Newton step this short is safe.
        whole = (step[running] == last_newton[running]) & (np.abs(step[running]) < 1e-3)
        allowance[whole.all(axis=1) & (decrement[running] < 1e-3)] += 1e-2
        better = finite & (at.value >= value[running] - allowance)

        back = running[~better]
        step[back] /= 2
        radius[back] = np.abs(step[back]).max(axis=1, initial=0)
        stuck = radius[back] < 1e-12
        converged[back[stuck]] = decrement[back[stuck]] < _NEARLY_FLAT

        on, previous = running[better], decrement[running[better]]
        params[on], value[on] = trial[better], at.value[better]
        free = (params[on] > lower[on]) | (at.gradient[better] >= 0)
        gradient = at.gradient[better] * free
        information[on] = _hold_fixed(-at.hessian[better], free)
        newton, at_saddle = _newton_step(information[on], gradient)
        decrement[on] = now = np.sum(newton * gradient, axis=1)
        # Towards a limit the decrement falls by a steady factor, and far faster near a maximum.
        close = (now < _FLAT) | (now < tolerance**2) & (now < 1e-3 * previous) & (previous < np.inf)
        done = ~at_saddle & (close | (now < 100 * _FLAT) & (now >= previous))
        stride = _stride(newton, last_newton[on], now)
        last_newton[on] = newton * (stride == 1)
        step[on] = _shorten(stride * newton, radius[on], params[on] - lower[on])
        radius[on] = np.maximum(radius[on], 3 * np.abs(step[on]).max(axis=1, initial=0))
        converged[on[done]] = True
        running = np.sort(np.concatenate([back[~stuck], on[~done]]))
    # The last step is not checked, so it is taken only where it is too short to do harm.
    last = converged & (np.abs(step).max(axis=1, initial=0) < 1e-2)
    params[last] = np.maximum(params[last] + step[last], lower[last])
    return params, np.where(converged, value + decrement / 2, np.nan), information


def _newton_step(information: Array, gradient: Array) -> tuple[Array, Array]:
    """An ascent direction for each model, and which models are at a saddle point."""
    scaled, root = _unit_diagonal(information)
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
    return np.where(steady & (decrement < 1e-2), 8.0, 1.0)[:, None]


def _shorten(step: Array, radius: Array, room: Array) -> Array:
    """Scale each step down to its radius, and to the first bound that it would cross."""
    to_bound = np.where((room > 0) & (step < 0), room / -step * (1 + 1e-12), np.inf)
    to_radius = radius / np.abs(step).max(axis=1, initial=0)
    return (
        step * np.minimum(np.minimum(to_radius, to_bound.min(axis=1, initial=np.inf)), 1)[:, None]
    )


def _hold_fixed(information: Array, free: Array) -> Array:
    """Put the identity's rows and columns in place of those of the parameters that are not free."""
    if free.all():
        return information
    return np.where(free[:, :, None] & free[:, None, :], information, np.eye(free.shape[1]))


def _unit_diagonal(information: Array) -> tuple[Array, Array]:
    """The matrices scaled to a unit diagonal, with a ridge the size of rounding, and the scales."""
    root = np.sqrt(np.maximum(np.abs(np.einsum("bii->bi", information)), 1e-100))
    return information / root[:, :, None] / root[:, None, :] + 1e-14 * np.eye(root.shape[1]), root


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
    root = _inverse_root(_hold_fixed(information, free)) * free[:, :, None]
    return root @ root.transpose(0, 2, 1)


def _has_large_variance(cov: Array) -> Array:
    return ~(np.einsum("bii->bi", cov) < _LARGE_VARIANCE).all(axis=1)


def _split_off_divergent(information: Array, reference: Array, free: Array) -> tuple[Array, Array]:
    """The covariance of what is estimable, and the directions in which the information vanished.

    Collinear columns give large variances too, but they do so at the `reference` as well.
    """
    whiten = _inverse_root(reference)
    shares, vectors = np.linalg.eigh(
        whiten.transpose(0, 2, 1) @ _hold_fixed(information, free) @ whiten
    )
    directions = whiten @ vectors * free[:, :, None]
    vanished = (shares < _VANISHED)[:, None, :]
    root = np.where(vanished, 0.0, directions / np.sqrt(np.abs(shares))[:, None, :])
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return root @ root.transpose(0, 2, 1), np.where(vanished, unit, 0.0)
