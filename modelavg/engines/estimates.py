"""What each model estimates and predicts, and the estimators that compute it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Rows
from modelavg.distributions.categorical import CategoricalDistributions
from modelavg.distributions.student_mixture import RowDistributions, StudentMixture
from modelavg.engines.covariance import not_negative
from modelavg.numerics.moments import Moments, scattered_moments
from modelavg.numerics.qr import chunks
from modelavg.numerics.separation import diverges

#: The most elements of covariance matrices that are kept for later.
MAX_STORED = 2**24

RandomEffectsChoice = Literal[False, True, "average"]


class Status(IntEnum):
    """How a fit ended. One that reached the limit of a likelihood with no maximum converged."""

    CONVERGED = 0
    NOT_CONVERGED = 1


@dataclass(frozen=True)
class CandidateFits:
    """B fitted models of p parameters each. What is by model may be given as one number."""

    #: (B, p): the positions of each model's parameters in the parameter vector, rising.
    index: Array
    params: Array
    cov: Array
    llf: Any
    status: Any = Status.CONVERGED
    #: The error variance or a GLM's scale, and the degrees of freedom of a t interval.
    scale: Any = 1.0
    df: Any = np.inf
    #: Columns for the table of models that come cheaply with the fit. With `ssr`, if any.
    statistics: Mapping[str, Array] = field(default_factory=dict)
    #: (B, p, q). Where a likelihood has only a limit, as under separation, the non-zero columns are
    #: unit vectors that span the directions in which the estimates run off. `params` is then far
    #: along the way, and `cov` holds for the linear functions that are orthogonal to them.
    divergent: Any = None

    def __post_init__(self) -> None:
        values, count = vars(self), len(self.index)
        if self.divergent is None:
            values["divergent"] = np.zeros((*self.index.shape, 0))
        elif self.n_divergent:
            values["divergent"] = self.divergent[..., self.divergent.any(axis=(0, 1))]
        for name in ("llf", "status", "scale", "df"):
            given = values[name]
            if getattr(given, "shape", ()) != (count,):
                values[name] = np.full(count, given)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Array | slice) -> CandidateFits:
        if self.n_divergent:
            return self._combine([self], lambda parts: parts[0][which])
        part = copy.copy(self)  # which is far quicker than checking every field again
        arrays = {
            name: values[which] for name, values in vars(self).items() if name != "statistics"
        }
        vars(part).update(arrays, statistics={k: v[which] for k, v in self.statistics.items()})
        return part

    @classmethod
    def concatenate(cls, batches: Sequence[CandidateFits]) -> CandidateFits:
        return batches[0] if len(batches) == 1 else cls._combine(batches, np.concatenate)

    @classmethod
    def _combine(cls, batches: Sequence[CandidateFits], join: Callable[..., Any]) -> CandidateFits:
        names = [each.name for each in fields(cls) if each.name not in ("statistics", "divergent")]
        arrays = {name: join([getattr(fits, name) for fits in batches]) for name in names}
        columns = {
            name: join([fits.statistics[name] for fits in batches])
            for name in batches[0].statistics
        }
        spans, most = [fits.divergent for fits in batches], max(f.n_divergent for f in batches)
        if any(fits.n_divergent < most for fits in batches):
            spans = [np.pad(span, ((0, 0), (0, 0), (0, most - span.shape[2]))) for span in spans]
        return cls(**arrays, statistics=columns, divergent=join(spans))

    @property
    def n_divergent(self) -> int:
        """Zero unless some model is separated."""
        return int(self.divergent.shape[2])

    @property
    def separated(self) -> Array:
        return self.divergent.any(axis=(1, 2))

    @property
    def finite_params(self) -> Array:
        """`params` less their divergent part, which leaves every finite estimate as it is."""
        if not self.n_divergent:
            return self.params
        along = np.linalg.pinv(self.divergent, 1e-10) @ self.params[..., None]
        return self.params - (self.divergent @ along)[..., 0]

    def padded(self, length: int) -> Array:
        """`params` in the whole parameter vector, (B, `length`)."""
        whole = np.zeros((len(self), length))
        np.put_along_axis(whole, self.index, self.params, axis=1)
        return whole

    def linear(self, exog: Array, offset: Array) -> Array:
        """Each model's linear predictor at rows over the whole parameter vector."""
        return self.padded(exog.shape[1]) @ exog.T + offset

    def diverges(self, rows: Array) -> Array:
        """By model, the mask of the linear functions `rows` that have no finite estimate."""
        mask, separated = np.zeros((len(self), len(rows)), bool), np.flatnonzero(self.separated)
        for part in chunks(len(separated), self.index.shape[1] * len(rows)):
            some = separated[part]
            mask[some] = diverges(rows.T[self.index[some]].transpose(0, 2, 1), self.divergent[some])
        return mask

    def project(self, rows: Array) -> LinearEstimates:
        """The linear functions `rows` of the parameter vector, under each model.

        One that diverges is at its limit of ±inf, with an infinite variance.
        """
        loc, var = np.empty((2, len(self), len(rows)))
        columns = np.ascontiguousarray(rows.T)
        for part in chunks(len(self), self.index.shape[1] * len(rows)):
            exog, cov = columns[self.index[part]], self.cov[part]
            loc[part] = (self.params[part, None] @ exog)[:, 0]
            bound = (abs(cov.diagonal(axis1=1, axis2=2)[:, None]) ** 0.5 @ abs(exog))[:, 0] ** 2
            var[part] = not_negative(np.einsum("bjm,bjm->bm", cov @ exog, exog), bound)
        if self.n_divergent:
            infinite = self.diverges(rows)
            loc[infinite], var[infinite] = np.copysign(np.inf, loc[infinite]), np.inf
        return LinearEstimates(loc, var, self.scale, self.df)


class LinearEstimates(NamedTuple):
    """Linear functions of the parameters, and their variances, by model (first axis)."""

    loc: Array
    var: Array
    #: By model: the error variance or a GLM's scale, and the degrees of freedom. The full model's
    #: degrees of freedom may be by function too.
    scale: Array
    df: Array


class Predictions(NamedTuple):
    """Predictions by model (first axis) and row; and last by level, if the response has levels."""

    #: The linear predictor and its variance.
    linear: Array
    linear_var: Array
    #: The mean and its variance, and the variance of a new observation about it.
    mean: Array
    var: Array
    noise: Array
    #: By model.
    df: Array


@dataclass(frozen=True)
class PredictionRows:
    """Rows to predict at. Those that are `missing` hold zeros."""

    #: The linear predictor as a function of the parameter vector, and what is added to it.
    exog: Array
    offset: Array
    #: A row's error variance over the model's: one over its weight.
    variance_multiplier: Array
    missing: Array
    index: pd.Index
    #: The rows as the design coded them, with whatever else a family reads.
    coded: Rows | None = None
    #: The variance of the absorbed effects that are in `offset`, over the error variance.
    effect_variance: Array | None = None
    #: Whether to add the random effects of the rows' groups, or to average the mean over them.
    random_effects: RandomEffectsChoice = False
    #: Whether the variances are of new outcomes, and not of residuals. They then include the error
    #: of effects that are added, and a count's is that of its distribution whatever its weight.
    are_outcomes: bool = False
    #: Whether they stand for the sample's mean, so that absorbed levels enter by their shares.
    at_mean: bool = False

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, part: Any) -> PredictionRows:
        return replace(
            self,
            exog=self.exog[part],
            offset=self.offset[part],
            variance_multiplier=self.variance_multiplier[part],
            missing=self.missing[part],
            index=self.index[part],
            coded=None if self.coded is None else self.coded.take(part),
            effect_variance=None if self.effect_variance is None else self.effect_variance[part],
        )

    def added_to(self, total: PredictionRows | None, weights: Array) -> PredictionRows:
        """The one row that is `at_mean`: their weighted sum, plus the `total` of earlier rows."""
        exog, offset = weights[None] @ self.exog, weights[None] @ self.offset
        if total is not None:
            exog, offset = exog + total.exog, offset + total.offset
        return replace(self[:1], exog=exog, offset=offset, at_mean=True)

    def labelled(self, values: Array, levels: pd.Index | None) -> Any:
        """A Series, or a frame with a column a level; NaN in the rows that are `missing`."""
        values = np.where(self.missing, np.nan, values.T).T
        if values.ndim == 1:
            return pd.Series(values, self.index)
        return pd.DataFrame(values, self.index, levels)


class LinearIndices(NamedTuple):
    """The K linear functions of the parameter vector on which the mean at each row depends."""

    #: (K, m, P) and (K, m).
    exog: Array
    offset: Array


def on_link_scale(
    link: Any, mean: Array, var: Array, bounds: tuple[float, float]
) -> tuple[Array, Array]:
    """Means and their variances by the delta method. A limit's variance there is infinite."""
    with np.errstate(all="ignore"):
        at_limit = np.isin(mean, bounds) & (var == 0)
        return link(mean), np.where(at_limit, np.inf, var * link.deriv(mean) ** 2)


def linear_predictions(estimates: LinearEstimates, rows: PredictionRows) -> Predictions:
    """Predictions of a model whose mean is its linear predictor."""
    mean, noise = estimates.loc + rows.offset, estimates.scale[:, None] * rows.variance_multiplier
    var = estimates.var
    if rows.effect_variance is not None:
        var = var + estimates.scale[:, None] * rows.effect_variance
    return Predictions(mean, var, mean, var, noise, estimates.df)


def delta_method(linear: Predictions, link: Any) -> Predictions:
    """Linear predictions with their `mean` and `var` on the response scale."""
    with np.errstate(all="ignore"):
        mean, slope = link.inverse(linear.mean), link.inverse_deriv(linear.mean)
        # At a limit the slope vanishes faster than the variance grows.
        var = np.where(np.isinf(linear.mean) & np.isfinite(mean), 0.0, linear.var * slope**2)
        return linear._replace(mean=mean, var=var)


def weighted_in_pieces(
    by_model: Callable[[PredictionRows], Array], weights: Array, rows: PredictionRows
) -> Array:
    """The weighted sum of the models' values, which are held for only a few rows at a time."""
    pieces = chunks(max(len(rows), 1), len(weights), 2**19)
    with np.errstate(invalid="ignore"):  # limits of both signs
        return np.concatenate([np.tensordot(weights, by_model(rows[some]), 1) for some in pieces])


def in_order(count: int, batches: Iterable[tuple[Array, Sequence[Array]]]) -> list[Array]:
    """Arrays over `count` models, from each batch's positions or mask and its parts of them."""
    joined: list[Array] = []
    for positions, parts in batches:
        joined = joined or [np.empty((count, *part.shape[1:])) for part in parts]
        for whole, part in zip(joined, parts):
            whole[positions] = part
    return joined


def level_distributions(weights: Array, rows: PredictionRows, mean: Array) -> RowDistributions:
    """Those of a categorical response, from each model's probabilities."""
    chances = np.tensordot(weights, mean, 1)
    return CategoricalDistributions(np.where(rows.missing[:, None], np.nan, chances))


class Estimator(ABC):
    """Each model's estimate of the parameter vector, and its covariance."""

    #: The squared scale of each model's t distribution over its variance.
    t_scale_factor = 1.0
    #: Whether a new observation has a distribution.
    has_predictive = True
    #: Whether the variance within models needs each model, so that the tree cannot give it.
    errors_by_model = False

    @abstractmethod
    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        """The weighted mean, and the covariances within and between models.

        `exact` holds the least-squares moments of the optional columns, where the tree found them
        over more models than these.
        """

    @abstractmethod
    def project(self, models: Models, rows: Array) -> LinearEstimates: ...

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        return linear_predictions(self.project(models, rows.exog), rows)

    def means(self, models: Models, rows: PredictionRows) -> Array:
        """The `mean` of `predict`, which can be far quicker to find without its variance."""
        return self.predict(models, rows).mean

    def weighted_mean(self, models: Models, weights: Array, rows: PredictionRows) -> Array:
        """`means`, averaged over the models."""
        return weighted_in_pieces(partial(self.means, models), weights, rows)

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, predictions: Predictions
    ) -> RowDistributions:
        """The distribution of a new observation at each row, given the models' predictions."""
        scale = np.sqrt(self.t_scale_factor * (predictions.var + predictions.noise))
        return StudentMixture(
            weights, np.where(rows.missing, np.nan, predictions.mean).T, scale.T, predictions.df
        )

    def separated(self, models: Models) -> Array:
        """Mask of the models in which some function of the parameters has no finite estimate."""
        return np.zeros(len(models), dtype=bool)


class BatchEstimator(Estimator):
    """An estimator that forms each model's parameters and covariance matrix, in batches."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._last: tuple[Models, list[tuple[Array, CandidateFits]]] | None = None

    @abstractmethod
    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        """Batches of the models: their positions among `models`, and their estimates."""

    def batches(self, models: Models) -> Iterable[tuple[Array, CandidateFits]]:
        """`estimates`, kept for the next call if they are small, since a sandwich is slow."""
        if self._last is not None and self._last[0] is models:
            return self._last[1]
        widths = models.widths + self.length - models.columns.shape[1]
        if (widths**2).sum() > MAX_STORED:
            return self.estimates(models)
        self._last = models, list(self.estimates(models))
        return self._last[1]

    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        mass, length = weights.sum(), self.length
        weights, within, scale = weights / mass, np.zeros(length**2), 0.0
        # Each model's estimates and their positions, with a spare position for padding.
        most = length - models.columns.shape[1] + models.widths.max()
        index, params = np.full((len(models), most), length), np.zeros((len(models), most))
        for positions, fits in self.batches(models):
            if (shares := weights[positions]).any():
                places = positions, slice(fits.index.shape[1])
                index[places], params[places] = fits.index, fits.finite_params
                pairs = length * fits.index[:, :, None] + fits.index[:, None]
                weighted = fits.cov * shares[:, None, None]
                within += np.bincount(pairs.ravel(), weighted.ravel(), length**2)
                scale += shares @ fits.scale
        mean, between, inclusion = scattered_moments(index, params, weights, length)
        square = within.reshape(length, length)
        return Moments(
            np.log(mass), mean, (square + square.T) / 2, between, inclusion, scale, scale
        )

    def gather(self, models: Models, compute: Callable[[CandidateFits], Any]) -> list[Array]:
        """The arrays that `compute` gives for each batch, joined in the order of `models`."""
        return in_order(len(models), ((at, compute(fits)) for at, fits in self.batches(models)))

    def project(self, models: Models, rows: Array) -> LinearEstimates:
        return LinearEstimates(*self.gather(models, lambda fits: fits.project(rows)))
