"""Maximum likelihood for any distribution and any group effects, on subsets of the parameters."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.engines.batches import Batch, narrowed
from modelavg.engines.estimates import CandidateFits, Status
from modelavg.engines.likelihood.group_effects import GroupEffects, NoEffects
from modelavg.engines.likelihood.limits import RowLimits
from modelavg.engines.likelihood.outliers import reweighted
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.numerics.newton import Derivatives, Maximum, Objective, is_higher, maximize
from modelavg.numerics.plain_newton import PlainNewton
from modelavg.numerics.qr import chunks

_BATCH = 512  # models that take their Newton steps together
#: A scalar this near its bound may be at a lesser maximum.
_NEAR_BOUND = 0.05


class RowLikelihood:
    """Its callers' parameters are as they are reported. A model is a row of `index`, (B, p)."""

    def __init__(self, rows: RowModel, effects: GroupEffects, scale: ParameterScale) -> None:
        self.rows, self.effects, self.scale = rows, effects, scale
        self.limits, self.tolerance = RowLimits(rows, scale), effects.tolerance
        #: What Newton's method divides the likelihood by, so that the weights' units do not count.
        self.size = 1.0 if scale.random else float(rows.weight.mean())

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        units, size = self.scale.units[index], min(_BATCH * index.shape[1] ** 2, 2**19)
        warm = None if start is None else self.scale.fitted(start, least=0.1) / units
        parts = [
            self._highest(index[at], None if warm is None else warm[at])
            for at in chunks(len(index), max(index.shape[1] ** 2, 1), max(size, 1))
        ]
        best = Maximum(*map(np.concatenate, zip(*parts)))
        return self.reported(fits_of_maximum(best, index, units, self.size))

    def fit_together(self, present: Array, start: Array | None, with_cov: bool) -> list[Batch]:
        scale, exact = self.scale, self.effects.whole_objective
        assert exact is not None
        newton = PlainNewton(exact, scale.units, scale.lower + _NEAR_BOUND)
        if start is None:
            maxima = newton.maximize(self._full_start(), present)
        else:
            fit = newton.maximize if with_cov else newton.locate
            maxima = fit(scale.fitted(start), present, self.effects.shortcut(len(start)))

        def batch(models: Array, index: Array) -> CandidateFits:
            return self.reported(CandidateFits(index, *maxima.among(models, index)))

        return narrowed(present, ~np.isnan(maxima.value), batch)

    def reported(self, fits: CandidateFits) -> CandidateFits:
        """Fits whose parameters and covariances were on the scale on which they are fitted."""
        fits.params[:], jacobian = self.scale.reported(fits.params)
        if count := jacobian.shape[1]:
            fits.cov[:, :count] = jacobian @ fits.cov[:, :count]
            fits.cov[:, :, :count] = fits.cov[:, :, :count] @ jacobian.swapaxes(1, 2)
        return fits

    def derivatives(self, params: Array) -> Derivatives:
        """At whole parameter vectors, (B, P), on the scale on which they are fitted."""
        if (objective := self.effects.whole_objective) is None:
            index = np.tile(np.arange(params.shape[1]), (len(params), 1))
            objective = self.effects.objective(self._subsets(index))
        with np.errstate(all="ignore"):
            return objective(np.arange(len(params)), params)

    def loglikes(self, fits: CandidateFits) -> Array:
        """The log density of each row or cluster, (B, units)."""
        return self.effects.loglikes(*self._arguments(fits))

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        """The inverse observed information, and the score of each row or cluster."""
        subsets, params = self._arguments(fits)
        with np.errstate(all="ignore"):
            scores = self.effects.scores(subsets, params)
        if count := self.scale.variances.stop:
            _, jacobian = self.scale.reported(params)
            scores[..., :count] = scores[..., :count] @ np.linalg.pinv(jacobian)
        return fits.cov, scores

    def inverse_information(self, fits: CandidateFits) -> Array:
        return fits.cov

    def modes(self, fits: CandidateFits) -> list[Array]:
        with np.errstate(all="ignore"):
            return self.effects.modes(*self._arguments(fits))

    def _subsets(self, index: Array) -> Subsets:
        return self.rows.subsets(index, len(self.scale.units))

    def _arguments(self, fits: CandidateFits) -> tuple[Subsets, Array]:
        return self._subsets(fits.index), self.scale.fitted(fits.params)

    def _objective(self, subsets: Subsets) -> Objective:
        return self.effects.objective(subsets)

    def _climb(self, index: Array, warm: Array | None) -> Maximum:
        """Newton's method, on parameters in their units."""
        subsets, units = self._subsets(index), self.scale.units[index]
        objective, factor = self._objective(subsets), units / np.sqrt(self.size)

        def in_units(models: Array, params: Array) -> Derivatives:
            value, gradient, hessian = objective(models, params * units[models])
            by = factor[models]
            slope = gradient * by / np.sqrt(self.size)
            return Derivatives(value / self.size, slope, hessian * by[:, None] * by[..., None])

        return maximize(
            in_units,
            self._start(index) if warm is None else lambda models: self._start(index[models]),
            warm_start=warm,
            lower=self.scale.lower[index],
            tolerance=self.tolerance,
            judge=lambda model, params: self.limits.limit(index[model], params * units[model]),
        )

    def _highest(self, index: Array, warm: Array | None) -> Maximum:
        best, every = self._maximize(index, warm), np.arange(len(index))
        for other in self.reweightings:
            self._keep_higher(best, every, self._climb(index, other._climb(index, None).params))
        return best

    @cached_property
    def reweightings(self) -> list[RowLikelihood]:
        """Likelihoods whose maxima may lead to a higher one of this."""
        if self.effects.whole_objective is None:
            return []
        units = self.scale.units

        def of(rows: RowModel) -> RowLikelihood:
            return RowLikelihood(rows, NoEffects(rows), self.scale)

        def full_fit(rows: RowModel) -> tuple[Array, Array]:
            best = (likelihood := of(rows))._climb(np.arange(len(units))[None], None)
            return best.params * units, best.cov[0] * np.outer(units, units) / likelihood.size

        return [*map(of, reweighted(self.rows, self._full_start, full_fit, self.scale.index_unit))]

    def _maximize(self, index: Array, warm: Array | None) -> Maximum:
        """A model that ends near a bound is tried again from away from it, if it may gain."""
        best, distribution = self._climb(index, warm), self.rows.distribution
        for j, name in enumerate(distribution.scalars):
            bound, away = distribution.parameters[name].lower, self._second_start.get(name)
            near = best.params[:, j] < bound + _NEAR_BOUND
            if away is None and self.scale.random is not None:
                near, away = best.params[:, j] == bound, bound + _NEAR_BOUND
            if away is not None and len(some := np.flatnonzero(near)):
                beside = best.params[some]
                beside[:, j] = away
                self._keep_higher(best, some, self._climb(index[some], beside))
        return best

    @staticmethod
    def _keep_higher(best: Maximum, some: Array, again: Maximum) -> None:
        higher = is_higher(again.value, best.value[some])
        for whole, part in zip(best, again):
            whole[some[higher]] = part[higher]

    @cached_property
    def _second_start(self) -> dict[str, float]:
        return self.rows.distribution.second_start(self.rows.y)

    @cached_property
    def _normal_equations(self) -> tuple[Array, Array]:
        """Those of a least-squares fit of the indices to the distribution's rough values."""
        rows, length = self.rows, len(self.scale.units)
        distribution, offset, (guess, trust) = rows.distribution, rows.offset, rows.start
        gram, target = np.zeros((length, length)), np.zeros(length)
        count = len(distribution.scalars)
        gram[range(count), range(count)] = 1.0
        target[:count] = [guess[name] for name in distribution.scalars]
        for name, (exog, positions, _) in zip(distribution.parameters, rows.predictors):
            if name in distribution.equations and exog is not None:
                is_first = name == distribution.equations[0]
                weight = rows.weight * (trust / np.mean(trust) if is_first else 1.0)
                blocks = chunks(len(exog), len(positions))
                gram[np.ix_(positions, positions)] = sum(
                    exog[part].T @ (exog[part] * weight[part, None]) for part in blocks
                )
                target[positions] = (weight * (guess[name] - offset * is_first)) @ exog
        if (random := self.scale.random) is not None:
            at = np.arange(length)[self.scale.variances]
            is_variance = np.concatenate([np.equal(*factor.lower) for factor in random.factors])
            gram[at, at], target[at] = 1.0, is_variance * self.scale.index_unit / 2
        return gram, target

    def _full_start(self) -> Array:
        return self._start(np.arange(len(self.scale.units))[None]) * self.scale.units

    def _start(self, index: Array) -> Array:
        gram, target = self._normal_equations
        gram = gram[index[:, :, None], index[:, None]] + 1e-12 * np.eye(index.shape[1])
        return np.linalg.solve(gram, target[index][..., None])[..., 0] / self.scale.units[index]


def fits_of_maximum(best: Maximum, index: Array, units: Array, size: float = 1.0) -> CandidateFits:
    """The maxima as fits, if their parameters were in `units` and their values over `size`."""
    divergent = None
    if best.divergent.any():
        divergent = best.divergent * units[:, :, None]
        divergent /= np.maximum(np.linalg.norm(divergent, axis=1), 1e-300)[:, None]
    return CandidateFits(
        index,
        best.params * units,
        best.cov * (units[:, :, None] * units[:, None, :] / size),
        best.value * size,
        np.where(np.isnan(best.value), Status.NOT_CONVERGED.value, Status.CONVERGED.value),
        divergent=divergent,
    )
