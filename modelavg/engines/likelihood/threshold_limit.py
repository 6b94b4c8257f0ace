"""The limit of a binary random-intercept likelihood whose variance grows without end.

As σ grows with β = σγ, a row is a success just if x'γ + u > 0, whatever the link. A group's
outcomes then confine its standard normal u to an interval, and the log-likelihood tends to

    Σ_g log(Φ(b_g) − Φ(a_g)),   a_g = max of −x'γ over successes,  b_g = min of −x'γ over failures.

That is finite if x'γ puts each group's successes above its failures. It is concave, but has
corners, so Newton's method is run on soft maxima that grow sharper.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from modelavg._typing import Array
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.numerics.newton import Derivatives, maximize

_SOFTNESS = 10.0 ** -np.arange(1, 9)
#: The standard deviation that stands for an infinite one.
FAR_DEVIATION = 300.0
_LARGE_VARIANCE = 10.0


class BinaryInterceptLikelihood(RowLikelihood):
    """A binomial with one random intercept, whose variance leads the parameters."""

    def __init__(
        self, rows: RowModel, effects: GroupEffects, scale: ParameterScale, groups: Array
    ) -> None:
        super().__init__(rows, effects, scale)
        self._groups = groups

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        fits = super().fit(index, start)
        # Newton's method stops on the way there: its steps gain nothing, or the nodes run out.
        doubtful = np.isnan(fits.llf) | (fits.params[:, 0] > _LARGE_VARIANCE)
        if not doubtful.any():
            return fits
        each = (fits[k : k + 1] for k in range(len(fits)))
        return CandidateFits.concatenate(
            [self._or_limit(fit) if doubt else fit for fit, doubt in zip(each, doubtful)]
        )

    def _or_limit(self, fit: CandidateFits) -> CandidateFits:
        """One fit, or the limit of an infinite variance if that is as high."""
        rows, columns, last = self.rows, fit.index[0, 1:], fit.params[0]
        units = self.scale.units[columns]
        exog = rows.matrix(0, len(self.scale.units))[:, columns] * units
        limit = ThresholdLimit(exog, rows.y > 0, rows.y < rows.known["trials"], self._groups)
        gamma, llf = limit.fit(last[1:] / units / np.sqrt(max(last[0], 1.0)))
        if np.isnan(llf) or llf < fit.llf[0] - 1e-4:
            return fit
        params, every = FAR_DEVIATION * np.append(FAR_DEVIATION, gamma * units), np.eye(len(last))
        return CandidateFits(fit.index, params[None], 0 * every[None], llf, divergent=every[None])


def far_along(fits: CandidateFits) -> CandidateFits:
    """The fits with any infinite variance taken as large, for sums in which infinities cancel."""
    is_limit = fits.params[:, :1, None] == FAR_DEVIATION**2
    return replace(fits, divergent=fits.divergent * ~is_limit) if is_limit.any() else fits


class ThresholdLimit:
    """`success` and `failure` mark the rows that have any. `groups` holds codes from 0."""

    def __init__(self, exog: Array, success: Array, failure: Array, groups: Array) -> None:
        self._levels = int(groups.max()) + 1
        # a and −b are each the largest of some linear functions of γ.
        self._ends = [(-exog[success], groups[success]), (exog[failure], groups[failure])]

    def fit(self, start: Array) -> tuple[Array, float]:
        """γ and the log-likelihood. That is NaN unless `start` orders every group's outcomes."""
        gamma, value = start, np.nan
        for softness in _SOFTNESS:
            maximum = maximize(partial(self._derivatives, softness), gamma[None])
            gamma, value = maximum.params[0], np.fmax(value, maximum.value[0])
        return gamma, float(value)

    def _derivatives(self, softness: float, _: Array, params: Array) -> Derivatives:
        from scipy.special import ndtr

        ends = [self._soft_maximum(*end, params[0], softness) for end in self._ends]
        a, b = ends[0][0], -ends[1][0]
        chance = np.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a))
        scores, hessian = np.zeros(ends[0][1].shape), np.zeros(2 * [params.shape[1]])
        for (end, slope, deviations), (_, groups) in zip(ends, self._ends):
            ratio = np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) / chance
            scores -= ratio[:, None] * slope
            hessian += (slope.T * (ratio * np.nan_to_num(end, neginf=0.0))) @ slope
            hessian -= (deviations.T * ratio[groups]) @ deviations
        hessian -= scores.T @ scores
        return Derivatives(np.log(chance).sum()[None], scores.sum(axis=0)[None], hessian[None])

    def _soft_maximum(
        self, exog: Array, groups: Array, gamma: Array, softness: float
    ) -> tuple[Array, Array, Array]:
        """By group, s log Σ exp(x'γ / s) and its gradient; and by row, a root of its Hessian."""
        scaled, largest = exog @ gamma / softness, np.full(self._levels, -np.inf)
        np.maximum.at(largest, groups, scaled)
        shares = np.exp(scaled - largest[groups])
        totals = np.bincount(groups, shares, self._levels)
        shares, slope = shares / totals[groups], np.zeros((self._levels, len(gamma)))
        np.add.at(slope, groups, shares[:, None] * exog)
        deviations = np.sqrt(shares / softness)[:, None] * (exog - slope[groups])
        return softness * (largest + np.log(totals)), slope, deviations
