"""What a distribution's fits predict: the mean, its error, and a new observation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Frozen
from modelavg.distributions.categorical import LevelsDistribution
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import Identity, Link, Log, Logit
from modelavg.distributions.normal import gauss_hermite
from modelavg.engines.estimates import (
    CandidateFits,
    LinearIndices,
    PredictionRows,
    Predictions,
    delta_method,
    linear_predictions,
)
from modelavg.engines.likelihood.threshold_limit import FAR_DEVIATION, far_along
from modelavg.engines.random_part import RandomPart
from modelavg.numerics.qr import chunks


def glm_of(distribution: Distribution, random: RandomPart | None) -> ExponentialFamily | None:
    """The distribution, if the model is a GLM and so follows statsmodels' conventions."""
    return distribution if isinstance(distribution, ExponentialFamily) and not random else None


@dataclass(frozen=True)
class ResponseModel:
    """A distribution whose parameters are linear functions of the parameter vector.

    Such a function gives an equation's linear predictor, and a scalar as it is reported.
    """

    distribution: Distribution
    #: By name, the mask of the parameters that it has. A scale that is concentrated out has none.
    masks: dict[str, Array]
    random: RandomPart | None = None
    #: The variances' place in the parameter vector.
    variances: slice = field(default_factory=lambda: slice(0, 0))
    #: What centring took from x'β, as a row over the parameters, if no intercept makes up for it.
    centre: Array | float = 0.0
    #: Whether the sample's response is whole numbers.
    is_count: bool = True

    @property
    def glm(self) -> ExponentialFamily | None:
        return glm_of(self.distribution, self.random)

    @property
    def first(self) -> Array:
        """The mask of the first equation's coefficients."""
        return next(iter(self.masks.values()))

    @property
    def link(self) -> Link:
        """The scale on which the mean's intervals are symmetric."""
        if self.distribution.has_plain_mean:
            return self.distribution.link
        return {(0.0, 1.0): Logit(), (0.0, np.inf): Log()}.get(self.distribution.bounds, Identity())

    def is_plain(self, rows: PredictionRows) -> bool:
        """Whether the mean is the inverse link of one linear predictor."""
        return self.distribution.has_plain_mean and rows.random_effects != "average"

    # The mean as a function of linear indices

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        """Those of the mean. For a mean over the random effects, their variance too."""
        distribution, names = self.distribution, self.distribution.mean_parameters
        random = self.random if rows.random_effects == "average" else None
        offset = np.zeros((len(names) + (random is not None), len(rows)))
        offset[0] = rows.offset
        if len(distribution.equations) == len(offset) == 1:
            return LinearIndices(rows.exog[None], offset)
        columns = np.zeros((len(offset), *rows.exog.T.shape))
        for out, name in zip(columns, names):
            mask = self.masks[name]
            out[mask] = rows.exog.T[mask] if name in distribution.equations else 1.0
        if random is not None:
            assert rows.coded is not None
            columns[-1, self.variances] = random.variance_columns(rows.coded).T
        return LinearIndices(columns.swapaxes(1, 2), offset)

    @cached_property
    def _scalar_links(self) -> dict[int, Link]:
        """By place among the mean's indices: the links of the scalars that have one."""
        distribution = self.distribution
        names = enumerate(distribution.mean_parameters)
        links = {
            k: distribution.parameters[name] for k, name in names if name in distribution.scalars
        }
        return {k: link for k, link in links.items() if link.name != "identity"}

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        """From the values of `linear_indices`, (K, B, m): the mean, and its slope in each."""
        distribution, names = self.distribution, self.distribution.mean_parameters
        if len(indices) > len(names):
            return self._marginal_mean(indices[:-1], np.maximum(indices[-1], 0.0))
        if not (links := self._scalar_links):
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
            moved = np.concatenate([eta[None], indices[1:]]) if len(indices) > 1 else eta[None]
            mean, slopes = self.mean_function(moved)
            return [mean, slopes, point * slopes[0]]

        mean, slopes, by_deviation = self._over_effects(at, indices[0], deviation)
        by_variance = (by_deviation.T / (2 * deviation.T)).T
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
        for point, weight in zip(*gauss_hermite(count if largest else 1, least=1e-100)):
            parts = function(eta + deviation * point, point)
            totals = totals or [np.zeros(part.shape) for part in parts]
            for total, part in zip(totals, parts):
                total += weight * part
        if is_step.any():  # under an infinite variance, which nodes do not resolve
            chance = ndtr(eta / deviation)
            ends = (function(np.full(eta.shape, end), 0.0) for end in (-1e3, 1e3))
            for total, low, high in zip(totals, *ends):
                total[..., is_step] = (low + chance * (high - low))[..., is_step]
        return totals

    # Predictions. `shift` is what the rows' own groups add to the first index, by model and row.

    def first_index(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return fits.padded(len(self.first)) * self.first @ rows.exog.T + rows.offset

    def means(self, fits: CandidateFits, rows: PredictionRows, shift: Array | None = None) -> Array:
        if fits.n_divergent and self.is_plain(rows):
            return self.predict(fits, rows, shift).mean
        parts = [self._at(fits, indices, moved)[1] for indices, moved in self._pieces(rows, shift)]
        return np.concatenate(parts, axis=1)

    def predict(
        self, fits: CandidateFits, rows: PredictionRows, shift: Array | None = None
    ) -> Predictions:
        """The variances are by the delta method."""
        finite, added = self._finite(fits), 0.0 if shift is None else shift
        fits = finite if rows.random_effects else fits
        if self.is_plain(rows):
            index = linear_predictions(
                fits.project(self.linear_indices(rows).exog[0]),
                replace(rows, offset=rows.offset + added),
            )
            linear, linear_var, mean, var = delta_method(index, self.link)[:4]
        else:
            linear, linear_var, mean, var = self._estimates(fits, rows, shift)
            # ``which="linear"`` shows the first index; or each level's, the base level too.
            if not self.distribution.has_intercept:
                linear, linear_var, *_ = fits.project(rows.exog + self.centre)
                linear = linear + rows.offset + added
            elif isinstance(self.distribution, LevelsDistribution):
                linear, linear_var = (np.insert(x, 0, 0.0, axis=2) for x in (linear, linear_var))
            else:
                linear, linear_var = linear[..., 0], linear_var[..., 0]
        with np.errstate(all="ignore"):
            noise = self._noise(finite, rows, added, mean)
        return Predictions(linear, linear_var, mean, var, noise, fits.df)

    def _finite(self, fits: CandidateFits) -> CandidateFits:
        return far_along(fits) if self.random else fits

    def _estimates(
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
                linear[infinite] = np.copysign(np.inf, linear[infinite])
                linear_var[infinite] = np.inf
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

    # A new observation, which is from a new group unless the rows' effects are added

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

    def _noise(
        self, fits: CandidateFits, rows: PredictionRows, added: Array | float, mean: Array
    ) -> Array:
        """An observation's variance given its group's effects, plus that of its mean over them."""
        distribution, scale = self.distribution, fits.scale[:, None]
        if isinstance(distribution, LevelsDistribution):
            return mean * (1 - mean)
        if self.glm:
            return self.glm_noise(fits, rows, mean)
        values, deviation = self.values(fits, rows), np.sqrt(self.effect_variance(fits, rows))

        sizes = self.sizes(rows)
        if distribution.size:
            values[distribution.size] = sizes

        def moments(linear: Array, _: float) -> list[Array]:
            first = {distribution.equations[0]: distribution.link.inverse(linear)}
            at = distribution.at(**first, **values)
            given = at.mean / sizes
            return [at.variance / sizes**2, given, given**2]

        linear = self.first_index(fits, rows) + added
        given, mean, square = self._over_effects(moments, linear, deviation)
        between = np.where(deviation > 0, np.maximum(square - mean**2, 0.0), 0.0)
        return given * scale + between

    def glm_noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        """The variance of a new observation; or of a residual, which its weight always divides."""
        assert self.glm is not None
        if rows.are_outcomes and self.is_count and self.glm.size:
            factor = self._dispersion(fits, rows) / self.sizes(rows)
        else:
            factor = fits.scale[:, None] * rows.variance_multiplier
        return self.glm.variance_function(mean) * factor

    def _dispersion(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        """A new observation's. A precision weight divides one that was estimated.

        But no count varies less than its family says, or more than if its trials all went one way.
        """
        scale = fits.scale[:, None]
        if self.glm and self.glm.scale:
            return scale * rows.variance_multiplier
        if not (self.glm and self.is_count):
            return scale
        sizes = self.sizes(rows)
        most = sizes if self.glm.size == "trials" else np.inf
        return np.where(
            scale > 1, np.clip(scale * rows.variance_multiplier * sizes, 1, most), scale
        )

    def sizes(self, rows: PredictionRows) -> Array:
        """The trials or exposure behind each row, by which a count is divided to give the response.

        A response that `is_count` stays one whatever its weight. Otherwise the weight is the size.
        """
        if not (size := self.distribution.size):
            return np.ones(len(rows))
        sizes = 1 / rows.variance_multiplier
        if self.is_count:
            trials = None if rows.coded is None else rows.coded.trials
            sizes = np.ones(len(rows)) if trials is None else np.where(trials > 0, trials, np.nan)
        return np.maximum(np.round(sizes), 1) if size == "trials" else sizes

    def observation_parameters(
        self, fits: CandidateFits, rows: PredictionRows, predict: Callable[..., Predictions]
    ) -> tuple[Array, ...]:
        """The first index and its variance, and the further arguments of `observation`."""
        fits, rows = self._finite(fits), replace(rows, random_effects=rows.random_effects is True)
        linear, linear_var, _, var = predict(fits, rows)[:4]
        with np.errstate(all="ignore"):
            if len(self.distribution.equations) > 1:
                # The mean's whole error is put on the first index. The others are far from normal.
                exog = self.linear_indices(rows).exog
                indices = fits.padded(len(self.first)) @ exog.swapaxes(1, 2)
                indices[0] = linear
                slope = self.mean_function(indices)[1][0]
                linear_var = np.where(slope**2 > 0, var / slope**2, 0.0)
            others = self.values(fits, rows).values()
        linear_var = linear_var + self.effect_variance(fits, rows)
        return linear, linear_var, self._dispersion(fits, rows), self.sizes(rows), *others

    def observation(self, linear: Array, dispersion: Array, size: Array, *others: Array) -> Frozen:
        """Its distribution, from the first index, the dispersion, `sizes` and the `values`."""
        distribution, bounds = self.distribution, self.distribution.bounds_of_first
        first = distribution.link.bounded_inverse(linear, bounds)
        first = np.clip(first, *distribution.link.interior)
        if bounds == (0, np.inf):
            first = np.clip(first, TINY, 1 / TINY)
        values = {**distribution.known, **dict(zip(self.masks, (first, *others)))}
        if distribution.size:
            values[distribution.size] = size
        return distribution.dispersed(dispersion, **values)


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
