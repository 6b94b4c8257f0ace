"""What each model estimates and predicts, and the estimators that compute it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Rows
from modelavg.families.covariance import not_negative
from modelavg.kernels.moments import Moments, sparse_moments
from modelavg.kernels.qr import chunks

#: The most elements of covariance matrices that are kept for later.
MAX_STORED = 2**24


class Status(IntEnum):
    """How a fit ended."""

    CONVERGED = 0
    NOT_CONVERGED = 1
    SEPARATED = 2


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

    def __post_init__(self) -> None:
        for name in ("llf", "status", "scale", "df"):
            object.__setattr__(self, name, np.full(len(self.index), getattr(self, name)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Array | slice) -> CandidateFits:
        return self._combine([self], lambda parts: parts[0][which])

    @classmethod
    def concatenate(cls, batches: Sequence[CandidateFits]) -> CandidateFits:
        return batches[0] if len(batches) == 1 else cls._combine(batches, np.concatenate)

    @classmethod
    def _combine(cls, batches: Sequence[CandidateFits], join: Callable[..., Any]) -> CandidateFits:
        names = [each.name for each in fields(cls) if each.name != "statistics"]
        arrays = {name: join([getattr(fits, name) for fits in batches]) for name in names}
        columns = {
            name: join([fits.statistics[name] for fits in batches])
            for name in batches[0].statistics
        }
        return cls(**arrays, statistics=columns)

    def project(self, rows: Array) -> LinearEstimates:
        """The linear functions `rows` of the parameter vector, under each model."""
        loc, var = np.empty((2, len(self), len(rows)))
        columns = np.ascontiguousarray(rows.T)
        for part in chunks(len(self), self.index.shape[1] * len(rows)):
            own, cov = columns[self.index[part]], self.cov[part]
            loc[part] = (self.params[part, None] @ own)[:, 0]
            bound = (abs(cov.diagonal(axis1=1, axis2=2)[:, None]) ** 0.5 @ abs(own))[:, 0] ** 2
            var[part] = not_negative(np.einsum("bjm,bjm->bm", cov @ own, own), bound)
        return LinearEstimates(loc, var, self.scale, self.df)


class LinearEstimates(NamedTuple):
    """Linear functions of the parameters, and their variances, by model (first axis)."""

    loc: Array
    var: Array
    #: By model: the error variance or a GLM's scale, and the degrees of freedom.
    scale: Array
    df: Array


class Predictions(NamedTuple):
    """Predictions by model (first axis) and row."""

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

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, part: Any) -> PredictionRows:
        by_row = self.exog[part], self.offset[part], self.variance_multiplier[part]
        coded = None if self.coded is None else self.coded.take(part)
        return PredictionRows(*by_row, self.missing[part], self.index[part], coded)


def linear_predictions(estimates: LinearEstimates, rows: PredictionRows) -> Predictions:
    """Predictions of a model whose mean is its linear predictor."""
    mean, noise = estimates.loc + rows.offset, estimates.scale[:, None] * rows.variance_multiplier
    return Predictions(mean, estimates.var, mean, estimates.var, noise, estimates.df)


def delta_method(linear: Predictions, link: Any, variance: Callable[[Array], Array]) -> Predictions:
    """Linear predictions on the response scale, given a statsmodels link and V(mean)."""
    with np.errstate(all="ignore"):
        mean, slope = link.inverse(linear.mean), link.inverse_deriv(linear.mean)
        noise = linear.noise * variance(mean)
        return linear._replace(mean=mean, var=linear.var * slope**2, noise=noise)


class Estimator(ABC):
    """Each model's estimate of the parameter vector, and its covariance."""

    #: The squared scale of each model's t distribution over its variance.
    t_scale_factor = 1.0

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
        parts = (
            self._moments(fits, weights[positions])
            for positions, fits in self.batches(models)
            if weights[positions].any()
        )
        return reduce(Moments.merge, parts)

    def _moments(self, fits: CandidateFits, weights: Array) -> Moments:
        mass, cov = weights.sum(), fits.cov.transpose(1, 2, 0)
        parts = sparse_moments(fits.index.T, fits.params.T, cov, weights / mass, self.length)
        scale = weights @ fits.scale / mass
        return Moments(np.log(mass), *parts, scale, scale)

    def gather(self, models: Models, compute: Callable[[CandidateFits], Any]) -> list[Array]:
        """The arrays that `compute` gives for each batch, joined in the order of `models`."""
        joined: list[Array] = []
        for positions, fits in self.batches(models):
            parts = compute(fits)
            joined = joined or [np.empty((len(models), *part.shape[1:])) for part in parts]
            for whole, part in zip(joined, parts):
                whole[positions] = part
        return joined

    def project(self, models: Models, rows: Array) -> LinearEstimates:
        return LinearEstimates(*self.gather(models, lambda fits: fits.project(rows)))
