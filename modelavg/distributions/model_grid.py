"""A small grid of distributions that stands in for a mixture over many models.

At one row, the models that have weight differ by a few standard errors at most. Over so short a
range a cdf is nearly a polynomial in the linear predictor and the other parameters, so its mean
over the models follows from its values on a grid and from the models' moments. The predictor has
Gauss-Hermite nodes about its mean, and a parameter has Chebyshev nodes on its range. Some weights
may be negative. The polynomial's last terms measure the error.

A random effect makes the range long, but the mixture of predictors nearly normal. Then the moments
die out, if the polynomial's terms do not, and only the nodes need be many.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.normal import gauss_hermite
from modelavg.numerics.chebyshev import chebyshev_polynomials, chebyshev_rule

#: The share of a parameter's last term but one that counts in the error.
_LAST_BUT_ONE = 0.1
_NEGLIGIBLE_MOMENT = 1e-6


class ModelGrid(NamedTuple):
    """What the nodes and weights at m rows are made from."""

    #: (m, degrees of the predictor, degrees of each parameter): the polynomials' means over models.
    moments: Array
    #: (m, 1 + parameters): the predictor's mean and standard deviation, and then the middle and the
    #: half-width of each parameter's range.
    centre: Array
    radius: Array

    @classmethod
    def of(cls, weights: Array, components: Sequence[Array], counts: Sequence[int]) -> ModelGrid:
        """The `components` are the predictor, its standard deviation and the parameters, each
        (m, K). The predictor and each parameter get `counts` polynomials."""
        linear, model_sd, *parameters = components
        mean = linear @ weights
        deviation, variance = linear - mean[:, None], model_sd**2
        sd = np.sqrt((deviation**2 + variance) @ weights)
        scale = 1 / np.maximum(sd, 1e-100)[:, None]
        hermite = _hermite_moments(deviation * scale, variance * scale**2, counts[0])
        centre, radius, products = [mean], [sd], weights[None, None]
        for values, count in zip(parameters, counts[1:]):
            low, high = values.min(axis=1), values.max(axis=1)
            centre.append((high + low) / 2)
            radius.append((high - low) / 2)
            if count > 1:
                scaled = (values - centre[-1][:, None]) / np.maximum(radius[-1], 1e-300)[:, None]
                products = products[:, :, None] * chebyshev_polynomials(scaled, count)[:, None]
                products = products.reshape(len(mean), -1, len(weights))
        moments = (hermite @ products.swapaxes(1, 2)).reshape(len(mean), *counts)
        return cls(moments, np.column_stack(centre), np.column_stack(radius))

    @classmethod
    def concatenate(cls, grids: Iterable[ModelGrid]) -> ModelGrid:
        return cls(*map(np.concatenate, zip(*grids)))

    @property
    def has_converged(self) -> Array:
        """By row: whether the predictor's moments alone leave nothing to the later degrees."""
        last = self.moments.reshape(*self.moments.shape[:2], -1)[:, -2:, 0]
        return abs(last).max(axis=1) < _NEGLIGIBLE_MOMENT

    def nodes(self, rows: Array, n_linear: int) -> tuple[Array, list[Array], Array]:
        """The weights of N nodes, (m, N), and each argument there; and weights, (m, N, E), whose
        sums in absolute value add up to the likely error. The predictor has `n_linear` nodes."""
        moments, (points, weights) = self.moments[rows], gauss_hermite(n_linear, least=1e-40)
        hermite = _hermite_moments(points[None], np.zeros(()), moments.shape[1])[0]
        rules = [chebyshev_rule(count) for count in moments.shape[2:]]
        transform = reduce(np.kron, (rule.transform for rule in rules), hermite * weights)
        series = np.reshape([moments, *_last_terms(moments)], (-1, len(rows), len(transform)))
        weight, *errors = series @ transform
        axes = np.meshgrid(points, *(rule.nodes for rule in rules), indexing="ij")
        ranges = zip(self.centre[rows].T, self.radius[rows].T, axes)
        arguments = [centre[:, None] + np.outer(radius, axis) for centre, radius, axis in ranges]
        return weight, arguments, np.stack(errors, axis=2)


def _last_terms(moments: Array) -> list[Array]:
    """The moments of each axis's two highest degrees, with zeros for the rest. One term alone may
    vanish by chance. A parameter's moments do not fall with the degree, so its lowest stands in."""
    terms = []
    for axis in np.flatnonzero(np.array(moments.shape[1:]) > 1) + 1:
        for degree, share in ((-1, 1.0), (-2, _LAST_BUT_ONE)):
            terms.append(np.zeros(moments.shape))
            last = moments[:, degree] if axis == 1 else share * moments.take(0, axis)
            np.moveaxis(terms[-1], axis, 0)[degree] = last
    return terms


def _hermite_moments(mean: Array, variance: Array, count: int) -> Array:
    """E He_j(X) / √j! for j below `count`, (m, count, K), where X is normal."""
    table, excess = np.empty((count, *mean.shape)), variance - 1
    table[0], table[1] = 1.0, mean
    for j in range(1, count - 1):
        np.multiply(excess, table[j - 1], out=table[j + 1])
        table[j + 1] *= np.sqrt(j)
        table[j + 1] += mean * table[j]
        table[j + 1] *= 1 / np.sqrt(j + 1)
    return table.swapaxes(0, 1)
