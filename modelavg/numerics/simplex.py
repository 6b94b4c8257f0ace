"""Least squares on the simplex: minimise ||A w||^2 + c'w over w >= 0 with sum(w) = 1.

A'A is usually singular, which quadprog refuses, and a ridge alone would bias the answer. So the
ridge goes on the *step*: each round solves for a step over the support and the columns whose
gradient is lowest, from a gradient computed afresh from A. The rounds stop when the duality gap,
g'w - min(g), is at rounding level. By convexity that gap bounds the distance to the minimum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import quadprog

from modelavg._typing import Array

_RIDGE = 1e-10
_ROUNDING = 64 * np.finfo(float).eps
#: A column that is this close to another, for its length, differs from it by rounding alone.
_COPY = 1e-9
_ENTERING = 40
_PATIENCE = 4
_NEWTON_STEPS = 100


class Solution(NamedTuple):
    weights: Array
    criterion: float
    gap: float


def solve_simplex(
    vectors: Array, costs: Array | None = None, start: Array | None = None
) -> Solution:
    """Minimise ||vectors @ w||^2 + costs @ w on the simplex, from `start` or the best vertex."""
    costs = np.zeros(vectors.shape[1]) if costs is None else costs
    lengths = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
    if start is None:
        start = np.zeros(len(costs))
        start[np.argmin(lengths**2 + costs)] = 1.0
    weights, stalled = start, 0
    best, lowest = Solution(start, np.inf, np.inf), np.inf
    while stalled < _PATIENCE:
        residual = vectors @ weights
        gradient = 2 * (residual @ vectors) + costs
        excess = gradient - gradient @ weights
        criterion = float(residual @ residual + costs @ weights)
        now = Solution(weights, criterion, max(0.0, -excess.min()))
        typical = lengths @ weights
        noise = _ROUNDING * ((lengths + typical) * typical + abs(costs))
        entering = np.flatnonzero(excess < -noise)
        if not entering.size:
            return now
        fell = now.criterion < lowest - noise @ weights
        stalled = 0 if fell or now.gap < best.gap / 2 else stalled + 1
        lowest = min(lowest, now.criterion)
        if fell or now.gap < best.gap:
            best = now
        working = weights > 0
        working[entering[np.argsort(excess[entering], kind="stable")[:_ENTERING]]] = True
        weights = _step(vectors, gradient, weights, working)
    return best


def solve_convex_simplex(
    predictions: Array,
    loss: Callable[[Array], float],
    derivatives: Callable[[Array], tuple[Array, Array]],
    start: int,
) -> Solution:
    """Minimise loss(predictions @ w) on the simplex, for a convex loss that is a sum over rows.

    `derivatives` gives each row's first and (positive) second derivative. Each Newton step is a
    weighted least-squares problem on the simplex, among the columns with weight and those of the
    lowest gradient. The first is from the column `start`.
    """
    weights, value = 1.0 * (np.arange(predictions.shape[1]) == start), loss(predictions[:, start])
    for step in range(_NEWTON_STEPS + 1):
        average = predictions[:, weights > 0] @ weights[weights > 0]
        slope, curvature = derivatives(average)
        gradient = slope @ predictions
        gap = max(gradient @ weights - gradient.min(), 0.0)
        if gap <= 1e-10 * abs(value) or step == _NEWTON_STEPS:
            break
        working = weights > 0
        working[np.argsort(gradient, kind="stable")[: 2 * _ENTERING]] = True
        columns, shares, target = (
            predictions[:, working],
            weights[working],
            average - slope / curvature,
        )
        vectors = (target[:, None] - columns) * np.sqrt(curvature / 2)[:, None]
        direction = solve_simplex(vectors, None, shares).weights - shares
        for length in 0.5 ** np.arange(40):
            trial = shares + length * direction
            if (lower := loss(columns @ trial)) <= value + 1e-14 * abs(value):
                weights[working], value = trial, lower
                break
        else:
            break
    return Solution(weights / weights.sum(), value, gap)


def _step(vectors: Array, gradient: Array, weights: Array, working: Array) -> Array:
    """One proximal Newton step over the `working` columns, with the heaviest eliminated."""
    pivot = int(np.argmax(weights))
    working[pivot] = False
    others = np.flatnonzero(working)
    count = len(others)
    slope = gradient[others] - gradient[pivot]
    edges = vectors[:, others] - vectors[:, pivot, None]
    hessian = 2 * (edges.T @ edges)
    # Unit curvature and unit steps, whatever the units of y. Copies have no curvature.
    scale = np.sqrt(np.maximum(hessian.diagonal(), 1e-6 * abs(slope)))
    if not scale.any():
        return weights
    scale[scale <= _COPY * np.linalg.norm(vectors[:, pivot])] = scale.max()
    unit = scale.min()
    hessian /= scale * scale[:, None]
    hessian.flat[:: count + 1] += _RIDGE
    constraints = np.eye(count, count + 1)
    constraints[:, count] = -unit / scale
    bounds = -np.append(weights[others] * scale / unit, weights[pivot])
    step, *_, active = quadprog.solve_qp(hessian, -slope / (scale * unit), constraints, bounds)
    moved = np.append(weights[others] + step * unit / scale, 0.0)
    moved[count] = 1 - moved.sum()
    moved[active[active > 0] - 1] = 0.0
    result = np.zeros(len(weights))
    result[np.append(others, pivot)] = np.maximum(moved, 0.0)
    return result / result.sum()
