"""Log densities of counts by row, with their first two derivatives.

Each is built on the counts ``y``, and called with indices that broadcast against them: ``eta``,
the log of the mean; ``alpha``, the negative binomial's dispersion; ``zeta``, the logit of the
chance of an extra zero. The derivatives are in the order of the arguments.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.linear_indices import (
    IndexLikelihood,
    LinearIndex,
    Restart,
    RowDerivatives,
)

_SUMMED = 64  # terms of a rising factorial that are summed one by one


def count_likelihood(
    exog: Array,
    y: Array,
    weight: Array,
    offset: Array,
    *,
    overdispersed: bool,
    inflates: Array | None = None,
) -> IndexLikelihood:
    """A Poisson or, if `overdispersed`, a negative binomial regression.

    The parameters are alpha, if there is one, and then the coefficients of `exog`. `inflates` marks
    the columns that belong to the logit of extra zeros, if there is one.
    """
    positions = overdispersed + np.arange(exog.shape[1])
    counted = np.ones(len(positions), dtype=bool) if inflates is None else ~inflates
    expected = np.exp(offset - offset.max())
    expected *= (weight @ y) / (weight @ expected)
    rough = np.log((y + expected) / 2 + 1e-300)
    indices = [LinearIndex(exog[:, counted], positions[counted], rough, offset)]
    counts = NegativeBinomialDensity(y) if overdispersed else PoissonDensity(y)
    if overdispersed:
        moment = weight @ ((y - expected) ** 2 - y) / (weight @ expected**2)
        indices.append(LinearIndex(None, np.array([0]), np.clip(moment / 2, 0.01, 2)))
    lower = {0: 0.0} if overdispersed else {}
    # A few huge counts can make a second maximum near the Poisson, where they are fitted closely.
    restart = Restart(0, 0.05, 1.0) if overdispersed and y.max() > 10 * (np.median(y) + 1) else None
    if inflates is None:
        return IndexLikelihood(counts, indices, weight, lower, restart)
    # A zero whose mean starts high looks like an extra one, and then has no gradient. So the
    # positive counts decide the start, and a level that has none starts low.
    rough, trust = np.log(np.maximum(y, 0.1)), np.where(y > 0, 1.0, 0.01)
    indices[0] = indices[0]._replace(start=rough, trust=trust)
    share = np.clip(np.average(y == 0, weights=weight) / 2, 0.01, 0.5)
    logit = LinearIndex(exog[:, inflates], positions[inflates], np.log(share / (1 - share)))
    return IndexLikelihood(ZeroInflatedDensity(counts), [logit, *indices], weight, lower, restart)


class PoissonDensity:
    """y eta - mu - log y!."""

    def __init__(self, y: Array) -> None:
        self.y, self._log_factorial = y, _log_factorial(y)

    def __call__(self, eta: Array) -> RowDerivatives:
        mu = np.exp(eta)
        return RowDerivatives(self.y * eta - mu - self._log_factorial, [self.y - mu], {(0, 0): -mu})


class NegativeBinomialDensity:
    """NB2, whose variance is mu + alpha mu^2. ``alpha`` is one number a model, (B, 1, ...).

    The log density is written as

        sum_{j < y} log(1 + alpha j) - log y! + y eta - (y + 1 / alpha) log(1 + alpha mu)

    (Lawless 1987), which keeps its precision down to the Poisson at alpha = 0, as differences of
    gamma functions do not.
    """

    def __init__(self, y: Array) -> None:
        self.y = y
        self._distinct, where = np.unique(y, return_inverse=True)
        self._where, self._log_factorial = where.reshape(y.shape), _log_factorial(self._distinct)

    def __call__(self, eta: Array, alpha: Array) -> RowDerivatives:
        y, mu = self.y, np.exp(eta)
        rising = _log_rising_factorial(self._distinct, alpha.reshape(-1, 1))
        rising[0] -= self._log_factorial
        shape = (3, len(alpha), *(1,) * (eta.ndim - 1 - y.ndim), *y.shape)
        value, by_alpha, by_alpha2 = rising.take(self._where, axis=2).reshape(shape)

        z = alpha * mu
        log1p, q, remainder, remainder_slope = _log1p_parts(z)
        shrunk, by_eta, mu2 = mu * q, (y - mu) * q, mu * mu
        y_shrunk, mu2_remainder = y * shrunk, mu2 * remainder
        cross = -by_eta * shrunk
        return RowDerivatives(
            value + y * (eta - log1p) - shrunk - alpha * mu2_remainder,
            [by_eta, by_alpha - y_shrunk + mu2_remainder],
            {
                (0, 0): alpha * cross - shrunk,
                (0, 1): cross,
                (1, 1): by_alpha2 + y_shrunk * shrunk + mu2 * mu * remainder_slope,
            },
        )


class ZeroInflatedDensity:
    """A zero with probability pi = expit(zeta), and otherwise a draw from ``counts``.

    It is called with zeta and then the indices of ``counts``.
    """

    def __init__(self, counts: PoissonDensity | NegativeBinomialDensity) -> None:
        self._counts, self._zero = counts, np.flatnonzero(counts.y == 0)

    def __call__(self, zeta: Array, eta: Array, *alpha: Array) -> RowDerivatives:
        # Nothing restrains the mean of a row that is surely an extra zero.
        base, zero = self._counts(np.minimum(eta, 200.0), *alpha), self._zero
        softplus, pi, not_pi = logistic_parts(zeta)
        value, by_zeta, by_zeta2 = base.value - softplus, -pi, -pi * not_pi
        # Given a zero, the chances that it is an extra one and that it is a count.
        as_extra, as_count = zeta[:, zero], base.value[:, zero]
        _, extra, counted = logistic_parts(as_extra - as_count)
        doubt, slopes = extra * counted, [slope[:, zero] for slope in base.first]
        either = np.maximum(as_extra, as_count) - np.log(np.maximum(extra, counted))
        value[:, zero] = either - softplus[:, zero]
        by_zeta[:, zero] += extra
        by_zeta2[:, zero] += doubt
        second = {(0, 0): by_zeta2}
        for (k, m), curvature in base.second.items():
            curvature[:, zero] = counted * curvature[:, zero] + doubt * slopes[k] * slopes[m]
            second[k + 1, m + 1] = curvature
        for k, slope in enumerate(slopes):
            base.first[k][:, zero] = counted * slope
            second[0, k + 1] = np.zeros(value.shape)
            second[0, k + 1][:, zero] = -doubt * slope
        return RowDerivatives(value, [by_zeta, *base.first], second)


def _log_factorial(y: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(y + 1)


def logistic_parts(x: Array) -> tuple[Array, Array, Array]:
    """log(1 + exp(x)), expit(x) and expit(-x), each precise in both tails."""
    odds = np.exp(np.minimum(x, 700.0))
    complement = 1 / (1 + odds)
    return np.maximum(np.log1p(odds), x), odds * complement, complement


def _log1p_parts(z: Array) -> tuple[Array, Array, Array, Array]:
    """log(1 + z), q = 1 / (1 + z), r = (log(1 + z) - z q) / z^2, and the derivative of r."""
    log1p, q, inverse = np.log1p(z), 1 / (1 + z), 1 / np.maximum(z, 1e-3)
    remainder = (log1p * inverse - q) * inverse
    slope = (q * q - 2 * remainder) * inverse
    small = z < 1e-3
    if small.any():  # the differences cancel there, and Taylor's series takes over
        s = z[small]
        remainder[small] = 1 / 2 - s * (2 / 3 - s * (3 / 4 - s * (4 / 5 - s * 5 / 6)))
        slope[small] = -2 / 3 + s * (3 / 2 - s * (12 / 5 - s * 10 / 3))
    return log1p, q, remainder, slope


def _log_rising_factorial(y: Array, alpha: Array) -> Array:
    """The sum over j < y of log(1 + alpha j), and its two derivatives in alpha: (3, B, len(y))."""
    j = np.arange(min(y.max(initial=0), _SUMMED))
    ratio = j / (1 + alpha * j)
    sums = np.zeros((3, len(alpha), len(j) + 1))
    np.cumsum([np.log1p(alpha * j), ratio, -ratio * ratio], axis=2, out=sums[:, :, 1:])
    total, large = sums[:, :, np.minimum(y, _SUMMED).astype(np.intp)], y > _SUMMED
    if large.any():
        ends = _euler_maclaurin(np.append(_SUMMED, y[large]) - 0.5, alpha)
        total[:, :, large] += ends[:, :, 1:] - ends[:, :, :1]
    return total


def _euler_maclaurin(x: Array, alpha: Array) -> Array:
    """F - f'/24 + 7 f'''/5760, where F' = f = log(1 + alpha x), and its derivatives in alpha.

    Its change from a - 1/2 to b - 1/2 is the sum of f over a <= j < b, to 1e-12 for a >= 64.
    """
    z = alpha * x
    _, q, remainder, slope = _log1p_parts(z)
    c = 7 / 2880
    return np.array(
        [
            x * z * (1 + z) * remainder - alpha * q / 24 + c * (alpha * q) ** 3,
            x**2 * (q - remainder) - q**2 / 24 + 3 * c * alpha**2 * q**4,
            -(x**3) * (q**2 + slope) + x * q**3 / 12 + 6 * c * alpha * q**5 * (1 - z),
        ]
    )
