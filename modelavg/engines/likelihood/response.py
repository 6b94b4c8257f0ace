"""What a distribution's fits predict: the mean, its error, and a new observation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Frozen
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import Log
from modelavg.engines.estimates import CandidateFits, LinearIndices, PredictionRows
from modelavg.engines.likelihood.threshold_limit import FAR_DEVIATION
from modelavg.engines.random_part import RandomPart
from modelavg.numerics.qr import chunks


@dataclass(frozen=True)
class ResponseModel:
    """A distribution whose parameters are linear functions of the parameter vector.

    Such a function gives an equation's linear predictor, and a scalar as it is reported.
    """

    distribution: Distribution
    #: By name, the mask of the parameters that it has. A scale that is concentrated out has none.
    masks: dict[str, Array]
    random: RandomPart | None
    #: The variances' place in the parameter vector.
    variances: slice

    def linear_indices(self, rows: PredictionRows, names: Sequence[str] = ()) -> LinearIndices:
        """By default those of the mean. For a mean over the random effects, their variance too."""
        distribution, is_for_mean = self.distribution, not names
        names = names or distribution.mean_parameters
        if len(distribution.equations) == len(names) == 1:
            exog = [rows.exog]
        else:
            ones, equations = np.ones((len(rows), 1)), distribution.equations
            exog = [(rows.exog if n in equations else ones) * self.masks[n] for n in names]
        if is_for_mean and self.random is not None and rows.random_effects == "average":
            assert rows.coded is not None
            exog.append(np.zeros(rows.exog.shape))
            exog[-1][:, self.variances] = self.random.variance_columns(rows.coded)
        offset = np.zeros((len(exog), len(rows)))
        offset[0] = rows.offset
        return LinearIndices(np.array(exog) if len(exog) > 1 else exog[0][None], offset)

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        """From the values of `linear_indices`, (K, B, m): the mean, and its slope in each."""
        distribution, names = self.distribution, self.distribution.mean_parameters
        if len(indices) > len(names):
            return self._marginal_mean(indices[:-1], np.maximum(indices[-1], 0.0))
        links = {
            k: distribution.parameters[n] for k, n in enumerate(names) if n in distribution.scalars
        }
        links = {k: link for k, link in links.items() if link.name != "identity"}
        if not links:
            return distribution.mean_function(indices)
        on_link = [links[k](index) if k in links else index for k, index in enumerate(indices)]
        mean, slopes = distribution.mean_function(np.array(on_link))
        for k, link in links.items():
            slopes[k] *= link.deriv(indices[k])
        return mean, slopes

    def _marginal_mean(self, indices: Array, variance: Array) -> tuple[Array, Array]:
        """The mean over a normal effect on the first index. Its variance has the last slope."""
        if self.distribution.has_plain_mean and self.distribution.link == Log():
            mean = np.exp(indices[0] + variance / 2)
            return mean, np.array([mean, mean / 2])
        deviation = np.sqrt(np.maximum(variance, 1e-12 * variance.max(initial=0) + 1e-20))

        def at(eta: Array, point: Array | float) -> list[Array]:
            mean, slopes = self.mean_function(np.concatenate([eta[None], indices[1:]]))
            return [mean, slopes, (slopes[0].T * (point / (2 * deviation)).T).T]

        mean, slopes, by_variance = self._over_effects(at, indices[0], deviation)
        return mean, np.concatenate([slopes, by_variance[None]])

    def _over_effects(
        self, function: Callable[..., list[Array]], eta: Array, deviation: Array
    ) -> list[Array]:
        """The means of `function(eta + deviation × u, u)` over a standard normal u."""
        from scipy.special import ndtr

        has_units = self.distribution.link.has_units
        is_step = (deviation == FAR_DEVIATION) & (not has_units)
        largest = np.nanmax(np.where(is_step, 0.0, deviation), initial=0)
        count = 64 if has_units else min(8 * int(2 + 1.5 * min(largest, 9) ** 2), 400)
        totals: list = []
        for point, weight in zip(*_normal_rule(count if largest else 1)):
            parts = function(eta + deviation * point, point)
            totals = [weight * x + total for x, total in zip(parts, totals or [0.0] * len(parts))]
        if is_step.any():  # under an infinite variance, which nodes do not resolve
            chance = ndtr(eta / deviation)
            ends = (function(np.full(eta.shape, end), 0.0) for end in (-1e3, 1e3))
            for total, low, high in zip(totals, *ends):
                total[..., is_step] = (low + chance * (high - low))[..., is_step]
        return totals

    def values(self, fits: CandidateFits, rows: PredictionRows) -> dict[str, Array]:
        """The parameters but the first, by model and row."""
        params, values = fits.padded(rows.exog.shape[1]), {}
        for name, mask in list(self.masks.items())[1:]:
            link = self.distribution.parameters[name]
            if name in self.distribution.equations:
                values[name] = link.inverse(params * mask @ rows.exog.T)
            else:
                values[name] = np.maximum(params[:, mask], link.inverse(np.array(link.lower)))
        return values

    def effect_variance(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        """That of a new group's random part, by model and row. Effects that are added are known."""
        if self.random is None or rows.random_effects is True:
            return np.zeros((len(fits), len(rows)))
        assert rows.coded is not None
        return self.random.variance_at(fits.params[:, self.variances], rows.coded)

    def noise(self, fits: CandidateFits, rows: PredictionRows, eta: Array) -> tuple[Array, Array]:
        """A new observation's variance given its group's effects, and its mean's over them."""
        distribution, values = self.distribution, self.values(fits, rows)

        def moments(linear: Array, _: float) -> list[Array]:
            at = distribution.at(
                **{distribution.equations[0]: distribution.link.inverse(linear)}, **values
            )
            return [at.variance, at.mean, at.mean**2]

        deviation = np.sqrt(self.effect_variance(fits, rows))
        given, mean, square = self._over_effects(moments, eta, deviation)
        return given, np.where(deviation > 0, np.maximum(square - mean**2, 0.0), 0.0)

    def observation(self, linear: Array, dispersion: Array, size: Array, *others: Array) -> Frozen:
        """From the first index, the dispersion, `count_sizes`, and the `values`."""
        return observation(
            self.distribution, linear, dispersion, size, dict(zip(list(self.masks)[1:], others))
        )

    def means(self, fits: CandidateFits, rows: PredictionRows, shift: Array | None) -> Array:
        """`shift` is added to the first index, by model and row."""
        parts = [self._at(fits, indices, moved)[1] for indices, moved in self._pieces(rows, shift)]
        return np.concatenate(parts, axis=1)

    def estimates(
        self, fits: CandidateFits, rows: PredictionRows, shift: Array | None
    ) -> list[Array]:
        """The indices of the mean and their variances, (B, m, K); the mean and its variance."""
        parts = []
        for indices, moved in self._pieces(rows, shift):
            linear, mean, slopes = self._at(fits, indices, moved)
            with np.errstate(all="ignore"):
                linear_var, var = _delta_variance(fits, indices.exog, slopes)
            if fits.n_divergent:
                infinite = np.array([fits.diverges(exog) for exog in indices.exog])
                linear[infinite], linear_var[infinite] = (
                    np.copysign(np.inf, linear[infinite]),
                    np.inf,
                )
            parts.append((np.moveaxis(linear, 0, -1), np.moveaxis(linear_var, 0, -1), mean, var))
        return [np.concatenate(arrays, axis=1) for arrays in zip(*parts)]

    def _pieces(
        self, rows: PredictionRows, shift: Array | None
    ) -> Iterator[tuple[LinearIndices, Array | float]]:
        """Every index has a whole row of parameters, so few rows are taken at a time."""
        for part in chunks(max(len(rows), 1), len(self.masks) * rows.exog.shape[1], 2**18):
            yield self.linear_indices(rows[part]), 0.0 if shift is None else shift[:, part]

    def _at(
        self, fits: CandidateFits, indices: LinearIndices, shift: Array | float
    ) -> tuple[Array, Array, Array]:
        """The indices' values, the mean and its slopes. A separated fit is far enough out to give
        its limit."""
        exog, offset = indices
        linear = fits.padded(exog.shape[2]) @ exog.swapaxes(1, 2) + offset[:, None]
        linear[0] += shift
        with np.errstate(all="ignore"):
            return linear, *self.mean_function(linear)


@cache
def _normal_rule(count: int) -> tuple[Array, Array]:
    from scipy.special import roots_hermitenorm

    points, weights = roots_hermitenorm(count)
    return points[weights > 1e-100], weights[weights > 1e-100] / weights.sum()


def _delta_variance(fits: CandidateFits, exog: Array, slopes: Array) -> tuple[Array, Array]:
    """Each index's variance, and the mean's: Σ_jk s_j s_k Cov(index j, index k), for slopes s."""
    linear_var, var = np.empty(slopes.shape[:3]), np.empty(slopes.shape[1:])
    columns = np.ascontiguousarray(exog.transpose(0, 2, 1))
    for part in chunks(len(fits), len(exog) * fits.index.shape[1] * exog.shape[1]):
        present = columns[:, fits.index[part]]
        cov = np.einsum("jbpm,kbpm->jkbm", fits.cov[part] @ present, present)
        linear_var[:, part] = np.einsum("jjbm->jbm", cov)
        s = np.ascontiguousarray(np.moveaxis(slopes[:, part], (1, 2), (-2, -1)))
        total = np.einsum("j...bm,j...bm->...bm", np.einsum("jkbm,k...bm->j...bm", cov, s), s)
        var[part] = np.moveaxis(total, (-2, -1), (0, 1))
    return np.maximum(linear_var, 0.0), np.maximum(var, 0.0)


def count_sizes(distribution: Distribution, rows: PredictionRows, is_count: bool) -> Array:
    """The trials or exposure behind each row, by which a count is divided to give the response.

    A response that `is_count` stays one whatever its weight. Otherwise the weight is the size.
    """
    if not (isinstance(distribution, ExponentialFamily) and distribution.size):
        return np.ones(len(rows))
    sizes = 1 / rows.variance_multiplier
    if is_count:
        trials = None if rows.coded is None else rows.coded.trials
        sizes = np.ones(len(rows)) if trials is None else np.where(trials > 0, trials, np.nan)
    return np.maximum(np.round(sizes), 1) if distribution.size == "trials" else sizes


def observation(
    distribution: Distribution, linear: Array, dispersion: Array, size: Array, others: dict
) -> Frozen:
    """A new observation's distribution, given its first index and its `others` by name."""
    first = distribution.link.bounded_inverse(linear, distribution.bounds_of_first)
    if distribution.bounds_of_first == (0, np.inf):
        first = np.clip(first, TINY, 1 / TINY)
    known = dict(distribution.known)
    if isinstance(distribution, ExponentialFamily) and distribution.size:
        known[distribution.size] = size
    return distribution.dispersed(
        dispersion, **{distribution.equations[0]: first}, **others, **known
    )
