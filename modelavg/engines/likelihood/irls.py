"""Generalised linear models on many column subsets of one design, by batched IRLS.

Models of equal size advance together and leave as they converge. The pairwise products of the
design's columns are formed once, so that a batch's information matrices are one matrix product.
Steps are Fisher scoring, halved until the mean is valid and the deviance does not rise. Scoring is
only linear under a non-canonical link, so near the optimum the observed information takes over.

Small fitted probabilities do not prove separation, but convergence with moderate standard errors
disproves it: the residuals then have the right signs and are orthogonal to the columns (Stiemke's
lemma). Any other model goes to `find_limit`, and if it is separated, is fitted to the other rows.

Some links reach the edge of the mean's range at a finite predictor, as a binomial's log does. Step
halving can stall there, short of the optimum. Such a model is fitted again with the responses
shrunk towards their mean, less at each stage, which acts as a logarithmic barrier.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.likelihoods import (
    EPS,
    TINY,
    DevianceTerms,
    Likelihood,
    is_a,
    likelihood_of,
)
from modelavg.numerics.products import BLOCK, ColumnProducts
from modelavg.numerics.separation import Limit, find_limit

_TOLERANCE = 1e-9  # distance from the optimum, in standard errors
_FAR = 1000.0  # a predictor at which the usual links have reached their limit to the last bit
_WARM_STEPS, _COLD_STEPS, _HALVINGS = 20, 100, 40


@dataclass(frozen=True)
class GLMFits:
    """B models of p columns on n rows.

    ``inverse_information`` is that of the expected information at ``params``, with unit scale.

    A separated model has the ``mu`` and ``deviance`` of its limit, and ``params`` far along the
    way there. The non-zero columns of ``divergent``, (B, p, p), span its divergent directions, and
    ``inverse_information`` holds only for the linear functions that are orthogonal to them.

    A model whose optimum is on the edge of the mean's range, as can happen under a binomial's log
    link, has the deviance of that optimum but is not ``converged``, for its standard errors mean
    nothing. If no parameters with a valid mean were found, ``deviance`` and ``pearson`` are
    infinite.
    """

    params: Array
    inverse_information: Array
    mu: Array
    deviance: Array
    pearson: Array
    converged: Array
    divergent: Array

    @classmethod
    def zeros(cls, models: int, p: int, n: int) -> GLMFits:
        shapes = (p,), (p, p), (n,), (), (), (), (p, p)
        fits = cls(*(np.zeros((models, *shape)) for shape in shapes))
        return replace(fits, converged=np.zeros(models, dtype=bool))

    @property
    def separated(self) -> Array:
        return np.asarray(self.divergent.any(axis=(1, 2)))

    def _put(self, rows: Array | slice, part: GLMFits) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(part, field.name)


class SubsetFitter:
    """Fits one family to any subsets of the columns of ``exog``, (n, P), centred and scaled.

    ``family`` is a statsmodels family and ``weight`` holds variance weights. For a binomial,
    ``endog`` holds proportions and ``weight`` includes the trials.
    """

    def __init__(
        self,
        exog: Array,
        endog: Array,
        family: Any,
        weight: Array | None = None,
        offset: Array | None = None,
    ) -> None:
        exog, y = np.asarray(exog, dtype=float), np.asarray(endog, dtype=float)
        weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
        offset = np.zeros(len(y)) if offset is None else np.asarray(offset, dtype=float)
        self._family, self._used = family, weight > 0
        self._unused = exog[~self._used], offset[~self._used]
        if not self._used.all():
            exog, y, weight, offset = (a[self._used] for a in (exog, y, weight, offset))
        self._design, self._likelihood = (
            ColumnProducts(exog, weight, offset),
            likelihood_of(family, y, weight),
        )
        self._unit_scale = is_a(family, "Binomial", "Poisson", "NegativeBinomial")
        with np.errstate(all="ignore"):
            self._limit_signs = self._likelihood.limit_signs()
            # A response that is all zero would start at the edge of the range.
            mu = family.starting_mu(y) if y.any() else np.full(len(y), 0.25)
            # The size of the terms that cancel in a deviance, and so of its rounding error.
            self._magnitude = np.nansum(weight * mu**2 / self._likelihood.variance(mu))
            self._starts = _starting_regressions(self._likelihood, mu, offset)

    def fit(self, index: Array, start: Array | None = None) -> GLMFits:
        """Fit the models whose column positions are the rows of ``index``, (B, p).

        ``start``, (B, p), only saves time: a model that it fails is fitted afresh.
        """
        index = np.asarray(index, dtype=np.intp)
        n = len(self._design.weight)
        fitted, regular = (
            GLMFits.zeros(len(index), index.shape[1], n),
            np.zeros(len(index), dtype=bool),
        )
        # A trial step may overflow or leave the range; its deviance then rejects it.
        with np.errstate(all="ignore"):
            if start is not None:
                fitted.params[:] = start
            # The child of a separated model is separated too, and no step would converge.
            reach = np.sum(np.abs(fitted.params) * self._design.extent[index], axis=1)
            for rows in self._blocks(~(reach > _FAR / 2) | ~self._limit_signs.any()):
                first = self._default_start(index[rows]) if start is None else fitted.params[rows]
                result, regular[rows] = self._fit_from(index[rows], first, _WARM_STEPS)
                fitted._put(rows, result)
            for rows, limits in self._separated_groups(index, np.flatnonzero(~regular)):
                fitted._put(rows, self._fit_limit(index[rows], fitted.params[rows], limits))
            for rows in self._blocks(~regular & ~fitted.separated):
                fitted._put(rows, self._fit_from_default(index[rows]))
            return fitted if self._used.all() else self._with_unused_rows(index, fitted)

    def _blocks(self, mask: Array) -> Iterator[Array]:
        models, size = np.flatnonzero(mask), max(1, BLOCK // len(self._design.weight))
        return (models[first : first + size] for first in range(0, len(models), size))

    @cached_property
    def _separating_columns(self) -> Array:
        """Mask of the columns that diverge in the full model, as no others can in any model."""
        limit = find_limit(self._design.columns.T, self._limit_signs)
        if limit is None:
            return np.zeros(len(self._design.columns), dtype=bool)
        return np.linalg.norm(limit.divergent, axis=1) > 1e-10

    def _separated_groups(self, index: Array, models: Array) -> list[tuple[Array, list[Limit]]]:
        """Those of `models` that are separated, by their separated rows, each with its limit."""
        if not len(models) or not self._limit_signs.any():
            return []
        found: dict[bytes, Limit | None] = {}
        groups: dict[tuple[bytes, int], dict[int, Limit]] = {}
        for k in models:
            own = self._separating_columns[index[k]]
            if (key := index[k, own].tobytes()) not in found:
                found[key] = find_limit(self._design.columns[index[k, own]].T, self._limit_signs)
            if (limit := found[key]) is not None:
                embed, count = np.eye(len(own))[:, own], limit.divergent.shape[1]
                limit = Limit(limit.separated, embed @ limit.divergent, embed @ limit.direction)
                groups.setdefault((limit.separated.tobytes(), count), {})[k] = limit
        return [(np.array(list(group)), list(group.values())) for group in groups.values()]

    def _fit_limit(self, index: Array, start: Array, limits: list[Limit]) -> GLMFits:
        """Models that separate the same rows, in the same number of directions."""
        from scipy.linalg import qr

        design, y, separated = self._design, self._likelihood.y, limits[0].separated
        divergent = np.array([limit.divergent for limit in limits])
        (models, p, q), each = divergent.shape, np.arange(len(index))[:, None]
        fitted = GLMFits.zeros(models, p, len(y))
        fitted.divergent[..., :q], fitted.converged[:] = divergent, True
        if not separated.all():
            # The other rows make q of each model's columns redundant.
            order = np.array([qr(own.T, mode="r", pivoting=True)[1] for own in divergent])
            dropped, left = order[:, :q], order[:, q:]
            along = np.linalg.solve(divergent[each, dropped], start[each, dropped, None])
            start = start - (divergent @ along)[..., 0]
            rest = self._on_rows(~separated).fit(index[each, left], start[each, left])
            fitted.params[each, left], fitted.mu[:, ~separated] = rest.params, rest.mu
            block = each[:, None], left[:, :, None], left[:, None, :]
            fitted.inverse_information[block] = rest.inverse_information
            fitted.deviance[:], fitted.pearson[:] = rest.deviance, rest.pearson
            fitted.converged[:] = rest.converged & ~rest.separated
        # Only a Gaussian response can lie beyond the limit of the mean, below 0.
        fitted.mu[:, separated] = np.maximum(y[separated], 0)
        beyond = np.minimum(y[separated], 0) ** 2 @ design.weight[separated]
        fitted.deviance[:] += beyond
        fitted.pearson[:] += beyond
        for k, limit in enumerate(limits):
            # Starting from the least predictors, so that the choice of `dropped` leaves no trace.
            x = design.columns[index[k]][:, separated].T
            along = np.linalg.lstsq(x @ limit.divergent, x @ fitted.params[k], rcond=None)[0]
            fitted.params[k] += _FAR * limit.direction - limit.divergent @ along
        return fitted

    def _on_rows(self, rows: Array) -> SubsetFitter:
        design = self._design
        offset = None if design.offset is None else design.offset[rows]
        data = design.columns.T[rows], self._likelihood.y[rows]
        return SubsetFitter(*data, self._family, design.weight[rows], offset)

    def _with_unused_rows(self, index: Array, fitted: GLMFits) -> GLMFits:
        exog, offset = self._unused
        padded = np.zeros((len(index), exog.shape[1]))
        np.put_along_axis(padded, index, fitted.params, axis=1)
        mu = np.empty((len(index), len(self._used)))
        mu[:, self._used] = fitted.mu
        mu[:, ~self._used] = self._family.link.inverse(padded @ exog.T + offset)
        return replace(fitted, mu=mu)

    def _at(self, index: Array, params: Array) -> DevianceTerms:
        return self._likelihood.at(self._design.predictor(index, params))

    def _dispersion(self, deviance: Array) -> Array:
        """A rough estimate of the scale, which puts the tolerances in standard errors."""
        if self._unit_scale:
            return np.full(len(deviance), min(1.0, self._design.weight.mean()))
        return np.maximum(deviance, EPS * self._magnitude) / len(self._design.weight)

    def _default_start(self, index: Array) -> Array:
        best, least = np.zeros(index.shape), np.full(len(index), np.inf)
        for weight, response in self._starts:
            gram = self._design.gram(index, np.broadcast_to(weight, (len(index), len(weight))))
            params = _solve(gram, (self._design.weighted @ (weight * response))[index])
            deviance = self._at(index, params).deviance
            better = deviance < least
            best[better], least[better] = params[better], deviance[better]
        return best

    def _fit_from_default(self, index: Array) -> GLMFits:
        fitted, regular = self._fit_from(index, self._default_start(index), _COLD_STEPS)
        stalled = np.flatnonzero(~regular & np.isfinite(fitted.deviance))
        if len(stalled) and self._can_reach_boundary():
            start = self._barrier_path(index[stalled])
            again, regular = self._fit_from(index[stalled], start, _WARM_STEPS)
            fitted._put(stalled, replace(again, converged=regular))
        return fitted

    def _can_reach_boundary(self) -> bool:
        """Whether some response is at an end of the mean's range that a finite eta reaches."""
        y = self._likelihood.y
        at_end = (y == 0) | (y == 1) & is_a(self._family, "Binomial")
        return not is_a(self._family, "Gaussian") and bool(
            np.any(at_end & (self._limit_signs == 0))
        )

    def _barrier_path(self, index: Array) -> Array:
        y, params, inner = self._likelihood.y, self._default_start(index), copy(self)
        centre = self._family.starting_mu(y).mean()
        for shrinkage in np.logspace(-1, -9, 9):
            shrunk = y + shrinkage * (centre - y)
            inner._likelihood = likelihood_of(self._family, shrunk, self._design.weight)
            params = inner._iterate(index, params, _WARM_STEPS)[0]
        return params

    def _fit_from(self, index: Array, start: Array, steps: int) -> tuple[GLMFits, Array]:
        """The fits, and which of them are sure to be at a maximum inside the range."""
        params, converged = self._iterate(index, start, steps)
        terms = self._at(index, params)
        valid = np.isfinite(terms.deviance)
        inverse, inflation = _invert(self._design.gram(index, terms.information))
        pearson = ((self._likelihood.y - terms.mu) ** 2 / terms.variance) @ self._design.weight
        deviance = np.where(valid, np.maximum(terms.deviance, 0), np.inf)
        # A direction whose information is lost to rounding only looks converged.
        converged &= valid & (inflation < 1e13)
        regular = converged & (inflation < 1e8)
        if self._limit_signs.any():
            variances = np.einsum("bii->bi", inverse) * self._dispersion(deviance)[:, None]
            regular &= np.sum(np.sqrt(variances) * self._design.extent[index], axis=1) < 1e4
        pearson[~valid] = np.inf
        divergent = np.zeros_like(inverse)
        return GLMFits(params, inverse, terms.mu, deviance, pearson, converged, divergent), regular

    def _iterate(self, index: Array, params: Array, steps: int) -> tuple[Array, Array]:
        """The final parameters, and which models converged."""
        final, converged = np.array(params), np.zeros(len(index), dtype=bool)
        rows: Array = np.arange(len(index))
        previous: Array = np.full(len(index), np.inf)
        terms, moved = self._at(index, params), np.ones(len(index), dtype=bool)
        for _ in range(steps):
            dispersion = self._dispersion(terms.deviance)
            step, decrement = self._step(index, params, terms, dispersion)
            finite = np.isfinite(terms.deviance) & np.isfinite(decrement)
            done = finite & self._has_converged(index, step, decrement / dispersion, previous)
            converged[rows] = done
            if self._likelihood.canonical:
                final[rows[done]] += step[done]
            running = finite & moved & ~done
            if not running.any():
                break
            # The allowance is for the deviance's rounding, which the last steps fall below.
            ceiling = terms.deviance * (1 + 1e-13) + 1e-13 * self._magnitude + 1e-8 * dispersion
            rows, index, previous = rows[running], index[running], (decrement / dispersion)[running]
            params, step, ceiling = params[running], step[running], ceiling[running]
            params, terms, moved = self._halve(index, params, step, ceiling)
            final[rows] = params
        return final, converged

    def _step(
        self, index: Array, params: Array, terms: DevianceTerms, dispersion: Array
    ) -> tuple[Array, Array]:
        """The step, and the fall in deviance that scoring predicts."""
        score = self._design.cross(index, terms.score)
        step = _solve(self._design.gram(index, terms.information), score)
        decrement = np.abs(np.sum(step * score, axis=1))
        if self._likelihood.canonical:
            return step, decrement
        near = np.flatnonzero((decrement < dispersion) & (decrement > 0))
        if len(near):
            eta = self._design.predictor(index[near], params[near])
            observed = self._likelihood.observed_information(eta, terms.score[near])
            hessian = self._design.gram(index[near], observed)
            hessian[~np.isfinite(hessian).all(axis=(1, 2))] = 0
            concave = np.linalg.eigvalsh(hessian)[:, 0] > 0
            step[near[concave]] = _solve(hessian[concave], score[near[concave]])
        return step, decrement

    def _has_converged(self, index: Array, step: Array, decrement: Array, previous: Array) -> Array:
        at_rounding = (decrement < 1e-12) & (decrement >= previous)
        if self._likelihood.canonical:
            # A row's information changes by a factor of at most exp|change in eta|, which bounds
            # the distance that is left after this step.
            shift = np.sum(np.abs(step) * self._design.extent[index], axis=1)
            decrement = decrement * np.minimum(np.expm1(shift) / 2, 1) ** 2
            return (at_rounding | (decrement <= _TOLERANCE**2)) & (shift < 0.1)
        return at_rounding | (decrement <= _TOLERANCE**2)

    def _halve(
        self, index: Array, params: Array, step: Array, ceiling: Array
    ) -> tuple[Array, DevianceTerms, Array]:
        """Step halving: where it ends, and which models moved."""
        trial = params + step
        terms = self._at(index, trial)
        moved = np.ones(len(index), dtype=bool)
        rows = np.flatnonzero(~(terms.deviance <= ceiling))
        for halvings in range(1, _HALVINGS + 1):
            if not len(rows):
                break
            moved[rows] = halvings < _HALVINGS
            trial[rows] = params[rows] + step[rows] * (moved[rows, None] * 0.5**halvings)
            shorter = self._at(index[rows], trial[rows])
            for whole, part in zip(terms, shorter):
                whole[rows] = part
            rows = rows[~(shorter.deviance <= ceiling[rows])]
        return trial, terms, moved


def _starting_regressions(
    likelihood: Likelihood, mu: Array, offset: Array
) -> list[tuple[Array, Array]]:
    """Weights and responses whose least-squares fits are tried as starts.

    The first is the usual first step of IRLS. It can leave the range, so the others fit a constant
    predictor, which is valid if the model has an intercept.
    """
    link, ones = likelihood.family.link, np.ones(len(mu))
    eta = likelihood.link(mu)
    slope = link.inverse_deriv(eta)
    weight, response = (
        slope**2 / likelihood.variance(mu),
        eta - offset + (likelihood.y - mu) / slope,
    )
    usable = np.isfinite(weight * response)
    level = likelihood.link(np.array([mu.mean()]))[0]
    constants = [
        (ones, (level - shift) * ones) for shift in np.unique([offset.min(), offset.max()])
    ]
    return [(np.where(usable, weight, 0), np.where(usable, response, 0)), *constants]


def _solve(matrix: Array, vector: Array) -> Array:
    """Solve positive semidefinite systems. Adds a ridge the size of rounding, in place."""
    diagonal = np.einsum("bii->bi", matrix)
    diagonal += 8 * EPS * diagonal + TINY
    try:
        return np.linalg.solve(matrix, vector[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return (_floored_inverse(matrix) @ vector[..., None])[..., 0]


def _invert(matrix: Array) -> tuple[Array, Array]:
    """Positive definite inverses, and the largest variance inflation factor of each."""
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        inverse = _floored_inverse(matrix)
    inflation = np.einsum("bii,bii->bi", matrix, inverse)
    poor = ~np.all((inflation > 0.5) & (inflation < 1e13), axis=1)
    if poor.any():
        inverse[poor] = _floored_inverse(matrix[poor])
    worst = np.where(poor, np.inf, inflation.max(axis=1, initial=1))
    return (inverse + inverse.transpose(0, 2, 1)) / 2, worst


def _floored_inverse(matrix: Array) -> Array:
    """The inverse, with a direction that has no information given a huge but finite variance."""
    matrix = np.where(np.isfinite(matrix), matrix, 0)
    root = np.sqrt(np.maximum(np.einsum("bii->bi", matrix), 1e-100))
    values, vectors = np.linalg.eigh(matrix / root[:, :, None] / root[:, None, :])
    vectors /= root[:, :, None] * np.sqrt(np.maximum(values, 1e-15))[:, None, :]
    return vectors @ vectors.transpose(0, 2, 1)
