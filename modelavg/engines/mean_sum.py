"""Weighted sums of a model's mean over rows. Every effect is one, or the difference of two."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    LinearEstimates,
    LinearIndices,
    PredictionRows,
)
from modelavg.numerics.qr import chunks

#: From the indices, (K, B, m): the mean, (B, m[, L]), and its slope in each index.
MeanFunction = Callable[[Array], tuple[Array, Array]]

_BLOCK, _ROWS = 2**15, 512  # models times rows that fit in the cache, and the rows among them


def index_blocks(params: Array, indices: LinearIndices) -> Iterator[tuple[slice, slice, Array]]:
    """The indices of the models with these whole parameter vectors, a block at a time."""
    (exog, offset), has_offset = indices, indices.offset.any()
    for rows in chunks(exog.shape[1], len(params), _BLOCK, _ROWS):
        columns = np.ascontiguousarray(exog[:, rows].transpose(0, 2, 1))
        for models in chunks(len(params), len(exog) * columns.shape[2], _BLOCK):
            values = params[models] @ columns
            if has_offset:
                values += offset[:, None, rows]
            yield models, rows, values


class MeanSum(ABC):
    """Σ w_i μ(x_i) in each of some models, added up a piece of the rows at a time."""

    @abstractmethod
    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        """Add these rows to the sums of the models at the positions `which`."""

    @abstractmethod
    def estimate(self) -> LinearEstimates:
        """The sums and their variances by the delta method, by model and level."""


class IndexMeanSum(MeanSum):
    """For a mean that is a known function of linear indices, which gives the sum's gradient."""

    def __init__(
        self,
        estimator: BatchEstimator,
        models: Models,
        linear_indices: Callable[[PredictionRows], LinearIndices],
        mean_function: MeanFunction,
        n_levels: int,
    ) -> None:
        self.estimator, self.models = estimator, models
        self.linear_indices, self.mean_function = linear_indices, mean_function
        self.params = estimator.gather(models, lambda fits: [fits.padded(estimator.length)])[0]
        self.value = np.zeros((len(models), n_levels))
        self.gradient = np.zeros((*self.value.shape, estimator.length))

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        indices = self.linear_indices(rows)
        weighted = np.ascontiguousarray(indices.exog * weights[:, None])
        value, gradient = np.zeros_like(self.value[which]), np.zeros_like(self.gradient[which])
        with np.errstate(all="ignore"):
            for models, some, values in index_blocks(self.params[which], indices):
                mean, slopes = self.mean_function(values)
                by_level = np.moveaxis(slopes, 2, -1).reshape(len(values), -1, values.shape[2])
                sums = (by_level @ weighted[:, some]).sum(axis=0)
                value[models] += (np.moveaxis(mean, 1, -1) @ weights[some]).reshape(len(mean), -1)
                gradient[models] += sums.reshape(gradient[models].shape)
            self.value[which] += value
            self.gradient[which] += gradient

    def estimate(self) -> LinearEstimates:
        var, (scale, df) = np.empty_like(self.value), np.empty((2, len(self.value)))
        for positions, fits in self.estimator.batches(self.models):
            var[positions] = _quadratic_form(fits, self.gradient[positions])
            scale[positions], df[positions] = fits.scale, fits.df
        return LinearEstimates(self.value, var, scale, df)


def by_origin(origins: Array, rows: PredictionRows) -> Iterator[tuple[Array, PredictionRows]]:
    """The positions of the models that share an origin, and the rows as measured from it."""
    distinct, which = np.unique(origins, axis=0, return_inverse=True)
    for number, origin in enumerate(distinct):
        yield np.flatnonzero(which.ravel() == number), replace(rows, exog=rows.exog - origin)


class CentredMeanSum(MeanSum):
    """For models that each measure the rows from an origin of their own."""

    def __init__(self, total: MeanSum, origins: Array) -> None:
        self.total, self.origins = total, origins

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        for some, centred in by_origin(self.origins[which], rows):
            self.total.add(centred, weights, which[some])

    def estimate(self) -> LinearEstimates:
        return self.total.estimate()


def _quadratic_form(fits: CandidateFits, gradient: Array) -> Array:
    """g'Vg for gradients over the whole parameter vector, (B, L, P)."""
    own = np.take_along_axis(gradient, fits.index[:, None], axis=2)
    with np.errstate(all="ignore"):
        return np.maximum(np.sum(own @ fits.cov * own, axis=2), 0.0)
