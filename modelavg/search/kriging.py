"""Predicting a function of subsets from its values at some of them, by a Gaussian process.

The correlation of two subsets falls geometrically with the number of units in which they differ.
So the predictor has effects of single units, of pairs and of every higher order, each smaller
than the last.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import chunks

#: The log correlation that is lost over the mean distance between two of the subsets.
_DECAY = 0.5


class Kriging(NamedTuple):
    """A fitted process, and its prediction of each given value from all the others."""

    members: Array
    decay: float
    coefficients: Array
    mean: float
    left_out: Array

    def predict(self, members: Array) -> Array:
        predicted = np.empty(len(members))
        for part in chunks(len(members), len(self.members), 2**19):
            correlations = _correlations(members[part], self.members, self.decay)
            predicted[part] = correlations @ self.coefficients
        return predicted + self.mean


def krige(members: Array, values: Array, nuggets: Array) -> Kriging:
    """Fit `values`, whose errors have the variances `nuggets` as shares of the process's own."""
    shares = members.mean(axis=0)
    decay = _DECAY / max(2 * shares @ (1 - shares), 1.0)
    mean = float(np.average(values, weights=1 / nuggets))
    precision = np.linalg.inv(_correlations(members, members, decay) + np.diag(nuggets))
    coefficients = precision @ (values - mean)
    return Kriging(members, decay, coefficients, mean, values - coefficients / precision.diagonal())


def _correlations(members: Array, others: Array, decay: float) -> Array:
    exponents = (decay * (members - 0.5)) @ (2.0 * others - 1).T
    exponents -= decay * members.shape[1] / 2  # now −decay times the units that differ
    return np.exp(exponents, out=exponents)
