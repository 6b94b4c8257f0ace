"""Weighted means and covariances of models' coefficients, within and between models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.products import upper_triangle
from modelavg.numerics.qr import chunks


class ShrinkageMoments(NamedTuple):
    """How least-squares fits become estimates, an entry a model.

    Coefficients are t·b, with covariance scale·(X'X)⁻¹ + var_t·bb'. `noise` is the error
    variance. When `var_t` is None, t is one number for all models.
    """

    t: Array | float
    var_t: Array | None
    scale: Array
    noise: Array


class Moments(NamedTuple):
    """Moments of a set of models, normalised by its total weight `exp(log_mass)`."""

    log_mass: float
    mean: Array
    within: Array
    between: Array
    #: The weight of the models that hold each column.
    inclusion: Array
    scale: float
    noise: float

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets together, by the pairwise update of a variance."""
        total = np.logaddexp(self.log_mass, other.log_mass)
        odds = np.exp(-abs(self.log_mass - other.log_mass))
        light, heavy = odds / (1 + odds), 1 / (1 + odds)
        f, g = (heavy, light) if self.log_mass > other.log_mass else (light, heavy)
        gap = self.mean - other.mean
        return Moments(
            total,
            f * self.mean + g * other.mean,
            f * self.within + g * other.within,
            f * self.between + g * other.between + np.outer(f * g * gap, gap),
            f * self.inclusion + g * other.inclusion,
            f * self.scale + g * other.scale,
            f * self.noise + g * other.noise,
        )


def sparse_moments(
    index: Array, values: Array, cov: Array, weights: Array, length: int
) -> tuple[Array, Array, Array, Array]:
    """Mean, within, between and inclusion of models that each fill a few of `length` columns.

    The batch axis is last, `index` rises down each model, and `weights` sum to 1.
    """
    flat = index.ravel()
    weighted = weights * values
    mean = _add_up(flat, weighted, length)
    inclusion = _add_up(flat, np.broadcast_to(weights, index.shape), length)
    first, second = upper_triangle(len(index))[0]
    pairs = ((index * length)[first] + index[second]).ravel()
    within = _add_up(pairs, weights * cov[first, second], length * length)
    between = _add_up(pairs, weighted[first] * values[second], length * length)
    within, between = _symmetric(within, length), _symmetric(between, length) - np.outer(mean, mean)
    # That subtraction is safe for a column held by at most half the weight, where the
    # variance is of the order of the second moment. The few others are centred first.
    common = np.flatnonzero(inclusion > 0.5)
    slot = np.full(length, len(common))
    slot[common] = np.arange(len(common))
    centred = np.zeros((len(common) + 1, len(weights)))
    centred.ravel()[slot[index] * len(weights) + np.arange(len(weights))] = values
    centred = centred[:-1] - mean[common, None]
    if len(common) < np.count_nonzero(inclusion):
        for column, deviation in zip(common, centred):
            between[column] = between[:, column] = _add_up(flat, weighted * deviation, length)
    between[np.ix_(common, common)] = (centred * weights) @ centred.T
    return mean, within, between, inclusion


def scattered_moments(
    index: Array, values: Array, weights: Array, length: int
) -> tuple[Array, Array, Array]:
    """Mean, between and inclusion, where each row of `values` goes to the columns at that of
    `index`, or to none at `length`. The `weights` sum to 1."""
    flat, between = index.ravel(), np.zeros((length, length))
    mean = _add_up(flat, weights[:, None] * values, length + 1)[:-1]
    for part in chunks(len(index), length, least=256):
        whole = np.zeros((len(index[part]), length + 1))
        np.put_along_axis(whole, index[part], values[part], axis=1)
        deviations = (whole[:, :-1] - mean) * np.sqrt(weights[part, None])
        between += deviations.T @ deviations
    return mean, between, _add_up(flat, weights.repeat(index.shape[1]), length + 1)[:-1]


def _add_up(positions: Array, values: Array, length: int) -> Array:
    return np.bincount(positions, values.ravel(), length).astype(float, copy=False)


def _symmetric(flat_upper: Array, length: int) -> Array:
    upper = flat_upper.reshape(length, length)
    full = upper + upper.T
    np.fill_diagonal(full, upper.diagonal())
    return full
