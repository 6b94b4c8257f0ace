"""Paths of the group lasso, SCAD and MCP.

For groups of orthonormal columns, minimise

    ||y - X b||^2 / 2 + sum_g pen(||b_g||; lambda * sqrt(width_g)).

With the other groups held, the best b_g is the partial residual's projection with its length
thresholded (Breheny and Huang 2015). Those updates decide which groups enter. They converge slowly
when columns are correlated, and cost a Python call each, so the groups that are in are settled by
Newton's method, with a step cut short where it takes a group through zero. Neither move raises the
objective, and a solution is returned only when no group's own update would change it. For SCAD and
MCP that is a local minimum: the one reached from the solution at the previous lambda.

Lambda falls along a geometric grid, which is bisected wherever more than one group changes between
neighbours. SCAD and MCP paths have true jumps, at which several groups do change at once. The lasso
on single columns is piecewise linear, so there each next knot is computed and visited as well, and
no support is missed, however briefly it holds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array

#: Points of the grid over its first three decades, before refinement. After those it halves.
_GRID = 50
_LEAST_LAMBDA = 1e-10  # for y of length 1
_EXACT_FIT = 1e-8  # the residual's length, for y of length 1
_MAX_ROUNDS = 2000


@dataclass(frozen=True)
class PenaltyPath:
    """Falling ``lambdas`` (L,), their ``coefs`` (L, P), and the distinct ``supports`` (S, G)."""

    lambdas: Array
    coefs: Array
    supports: Array


def penalized_path(
    x: Array,
    y: Array,
    widths: Array,
    penalty: str,
    max_columns: float = np.inf,
    max_groups: float = np.inf,
) -> PenaltyPath:
    """Follow ``"lasso"``, ``"scad"`` or ``"mcp"`` down from the lambda at which nothing is in.

    Group g is the next ``widths[g]`` columns of ``x``, which must be orthonormal. The path ends
    before the first support with more than ``max_columns`` columns or ``max_groups`` groups, or
    when the fit is exact or all groups are in. Supports are listed as they first appear.
    """
    widths = np.asarray(widths, dtype=np.intp)
    y_length = float(np.hypot.reduce(y, initial=0)) or 1.0
    problem = _Problem(
        np.ascontiguousarray(x.T), y / y_length, _ColumnGroups(widths), _PENALTIES[penalty]
    )
    lambdas, coefs, supports = [], [], {}
    for lam, b in _follow(problem):
        support = problem.support(b)
        if widths[support].sum() > max_columns or support.sum() > max_groups:
            break
        lambdas.append(lam)
        coefs.append(b)
        supports[support.tobytes()] = support
        if support.all() or np.linalg.norm(problem.residual(b)) < _EXACT_FIT:
            break
    return PenaltyPath(
        y_length * np.array(lambdas), y_length * np.array(coefs), np.array(list(supports.values()))
    )


@dataclass(frozen=True)
class _Penalty:
    """A slope of lambda up to ``knee * lambda``, falling from there to 0 at ``gamma * lambda``."""

    knee: float
    gamma: float

    @property
    def concavity(self) -> float:
        return 1 / (self.gamma - self.knee)

    def _past_knee(self, t: Array, lam: Array) -> Array:
        return np.maximum(np.minimum(t, self.gamma * lam) - self.knee * lam, 0)

    def value(self, t: Array, lam: Array) -> Array:
        bend = self.concavity / 2 * self._past_knee(t, lam) ** 2
        return lam * np.minimum(t, self.gamma * lam) - bend

    def slope(self, t: Array, lam: Array) -> Array:
        return lam - self.concavity * self._past_knee(t, lam)

    def curvature(self, t: Array, lam: Array) -> Array:
        return -self.concavity * ((t > self.knee * lam) & (t < self.gamma * lam))

    def threshold(self, z: float, lam: float) -> float:
        """The t >= 0 that minimises (t - z)^2 / 2 + pen(t)."""
        firm = (z - lam - self.concavity * self.knee * lam) / (1 - self.concavity)
        return min(z, max(0.0, z - lam, firm))


_PENALTIES = {"lasso": _Penalty(0, np.inf), "scad": _Penalty(1, 3.7), "mcp": _Penalty(0, 3.0)}


class _ColumnGroups:
    """Runs of consecutive columns."""

    def __init__(self, widths: Array) -> None:
        self.widths, self.starts, self.root_widths = widths, widths.cumsum() - widths, widths**0.5
        self.single = len(widths) == widths.sum()

    def sum(self, values: Array) -> Array:
        return values if self.single else np.add.reduceat(values, self.starts)

    def norms(self, values: Array) -> Array:
        return np.abs(values) if self.single else np.sqrt(self.sum(values * values))

    def by_column(self, by_group: Array) -> Array:
        return by_group if self.single else by_group.repeat(self.widths)


class _ActiveSet:
    """The objective over the groups that are in, where it is smooth."""

    def __init__(self, problem: _Problem, support: Array) -> None:
        self.support, self.penalty = support, problem.penalty
        self.columns = np.flatnonzero(problem.groups.by_column(support))
        self.groups = _ColumnGroups(problem.groups.widths[support])
        self.xt = problem.xt[self.columns]
        self.gram, self.xty = self.xt @ self.xt.T, self.xt @ problem.y

    def newton(self, b: Array, lam: float, tolerance: float) -> Array | None:
        """A better b; b itself if it is stationary; None if the step does not help."""
        groups, lams = self.groups, lam * self.groups.root_widths
        t = groups.norms(b)
        slope, direction = self.penalty.slope(t, lams), b / groups.by_column(t)
        loss_gradient = self.gram @ b - self.xty
        gradient = loss_gradient + groups.by_column(slope) * direction
        if np.abs(gradient).max() <= tolerance:
            return b
        step = _solve(
            self._hessian(direction, self.penalty.curvature(t, lams), slope / t), -gradient
        )
        convex = step is not None
        if step is None:
            # The penalty's tangent lies above it, so without its curvature the step still descends.
            step = _solve(self._hessian(direction, 0 * t, slope / t), -gradient)
        if step is None:
            return None
        return self._line_search(b, step, lams, loss_gradient, extend=not convex)

    def _hessian(self, direction: Array, along: Array, across: Array) -> Array:
        """X'X plus the penalty's curvature along each b_g and across it."""
        groups = self.groups
        if groups.single:
            return self.gram + np.diag(along)
        label = groups.by_column(np.arange(len(along)))
        radial = np.outer(direction * groups.by_column(along - across), direction) * (
            label[:, None] == label
        )
        return self.gram + radial + np.diag(groups.by_column(across))

    def _line_search(
        self, b: Array, step: Array, lams: Array, loss_gradient: Array, extend: bool
    ) -> Array | None:
        groups = self.groups
        t = groups.norms(b)
        before = self.penalty.value(t, lams)
        # A group passes zero, along its own direction, at a step length of 1 / closing.
        closing = -groups.sum(b * step) / t**2
        first = closing.argmax()
        limit = 1 / closing[first] if closing[first] > 1e-12 else 1e12

        def attempt(length: float) -> tuple[float, Array]:
            trial = b + length * step
            if length == limit and closing[first] > 1e-12:
                trial[groups.starts[first] :][: groups.widths[first]] = 0
            move = trial - b
            penalty = (self.penalty.value(groups.norms(trial), lams) - before).sum()
            return move @ (loss_gradient + self.gram @ move / 2) + penalty, trial

        length = min(1.0, limit)
        change, best = attempt(length)
        while extend and length < limit:
            length = min(2 * length, limit)
            further, trial = attempt(length)
            if further >= change:
                break
            change, best = further, trial
        rounding = 1e-15 * (lams @ t)
        for _ in range(10):
            if change <= rounding:
                return best
            length /= 2
            change, best = attempt(length)
        return None


class _Problem:
    """The whole objective. ``xt`` is X transposed and y has length 1."""

    def __init__(self, xt: Array, y: Array, groups: _ColumnGroups, penalty: _Penalty) -> None:
        self.xt, self.y, self.groups, self.penalty = xt, y, groups, penalty
        self._last = _ActiveSet(self, np.zeros(len(groups.widths), dtype=bool))

    def support(self, b: Array) -> Array:
        return self.groups.norms(b) > 0

    def active(self, b: Array) -> _ActiveSet:
        support = self.support(b)
        if (support != self._last.support).any():
            self._last = _ActiveSet(self, support)
        return self._last

    def residual(self, b: Array) -> Array:
        active = self.active(b)
        return self.y - b[active.columns] @ active.xt

    def solve(self, b: Array, lam: float) -> Array:
        """The solution reached from ``b``."""
        b, lams = b.copy(), lam * self.groups.root_widths
        for _ in range(_MAX_ROUNDS):
            settled = self._settle(b, lam)
            residual, support = self.residual(b), self.support(b)
            excess = self.groups.norms(self.xt @ residual) - lams
            # The margin keeps out the copy of a column that is in.
            margin = 4 * _tolerance(b, lam)
            entering = np.flatnonzero((excess > margin) & ~support)
            if settled and not len(entering):
                return b
            if settled:
                # Rounded, so that of two copies it is the first that enters, in any units.
                order = np.argsort(-np.round(excess[entering] / lam, 7), kind="stable")
                self._descend(b, residual, entering[order], lams, margin)
            else:
                self._descend(b, residual, np.flatnonzero(support), lams, 0.0)
        raise ValueError(
            "The penalised path did not converge; the columns may be too nearly collinear."
        )

    def _settle(self, b: Array, lam: float) -> bool:
        """Newton steps on the groups that are in, in place. Whether they became stationary."""
        for _ in range(12):
            active = self.active(b)
            if not len(active.columns):
                return True
            old = b[active.columns]
            new = active.newton(old, lam, _tolerance(old, lam))
            if new is old or new is None:
                return new is old
            b[active.columns] = new
        return False

    def _descend(self, b: Array, residual: Array, order: Array, lams: Array, margin: float) -> None:
        """One cycle of group coordinate descent, in place."""
        for g in order:
            part = slice(self.groups.starts[g], self.groups.starts[g] + self.groups.widths[g])
            z = b[part] + self.xt[part] @ residual
            length = float(z @ z) ** 0.5
            enters = length > lams[g] + margin
            z *= self.penalty.threshold(length, lams[g]) / length if enters else 0
            residual -= (z - b[part]) @ self.xt[part]
            b[part] = z

    def next_knot(self, b: Array, lam: float) -> float:
        """For the lasso on single columns, a lambda just past the next change of support."""
        active = self.active(b)
        inside = b[active.columns]
        # As lambda falls by d, b gains d * velocity and X'r loses d * drift.
        velocity = _solve(active.gram.copy(), np.sign(inside)) if len(inside) else inside
        if velocity is None:
            return 0.0
        pull, drift = self.xt @ self.residual(b), self.xt @ (velocity @ active.xt)
        bound, out = lam + 16 * _tolerance(b, lam), ~active.support
        gaps = np.concatenate([bound - pull[out], bound + pull[out], np.abs(inside)])
        rates = np.concatenate([1 - drift[out], 1 + drift[out], -velocity * np.sign(inside)])
        closing = rates > 1e-12
        return (lam - (gaps[closing] / rates[closing]).min(initial=lam)) * (1 - 1e-8)


def _tolerance(b: Array, lam: float) -> float:
    """Of the optimality conditions: relative to lambda, but no finer than rounding."""
    return 1e-10 * lam + 2e-15 * (1 + np.abs(b).sum())


def _solve(matrix: Array, vector: Array) -> Array | None:
    """Solve by Cholesky, or None if ``matrix``, which is overwritten, is indefinite.

    With the ridge, a singular system gives a long step along its null space, which the line search
    ends where a redundant group reaches zero.
    """
    from scipy.linalg.lapack import dposv

    matrix.flat[:: len(matrix) + 1] *= 1 + 1e-14
    _, solution, failed = dposv(matrix.T, vector, lower=True, overwrite_a=True)
    return None if failed else solution


def _grid(top: float) -> Array:
    grid = top * np.r_[np.geomspace(1, 1e-3, _GRID)[1:], 1e-3 * 0.5 ** np.arange(1, 25)]
    return grid[grid > _LEAST_LAMBDA]


def _follow(problem: _Problem) -> Iterator[tuple[float, Array]]:
    """Solutions at falling lambdas, each started from the one before."""
    groups, convex = problem.groups, problem.penalty.concavity == 0
    lam = float((groups.norms(problem.xt @ problem.y) / groups.root_widths).max(initial=0))
    b = np.zeros(len(problem.xt))
    yield lam, b
    # No bisection splits a jump, and only a concave penalty has them.
    resolution = 1e-8 if convex else 1e-4
    # The lambdas to come, last first, each with its support if a trial has shown it.
    pending: list[tuple[float, Array | None]] = [(v, None) for v in _grid(lam)[::-1]]
    knot = problem.next_knot(b, lam) if convex and groups.single else 0.0
    while pending:
        if knot > pending[-1][0]:
            pending.append((knot, None))
        (target, seen), support = pending.pop(), problem.support(b)
        divisible = target < lam * (1 - resolution)
        if seen is None or not divisible or np.count_nonzero(seen != support) <= 1:
            trial = problem.solve(b, target)
            seen = problem.support(trial)
        if divisible and np.count_nonzero(seen != support) > 1:
            pending += [(target, seen), ((lam * target) ** 0.5, None)]
            knot = 0.0
            continue
        lam, b = target, trial
        yield lam, b
        if convex and groups.single:
            knot = problem.next_knot(b, lam)
