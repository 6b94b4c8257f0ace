"""The density of the errors at their quantile, on which a quantile's standard errors rest."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from modelavg._typing import Array


def hall_sheather(n: int, q: float) -> float:
    """Hall and Sheather's (1988) bandwidth, halved until q less and plus it are probabilities."""
    z = ndtri(q)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    width = (ndtri(0.975) ** 2 * 1.5 * density**2 / (2 * z**2 + 1) / n) ** (1 / 3)
    while width >= min(q, 1 - q):
        width /= 2
    return float(width)


def _quantile_range(resid: Array, low: float, high: float) -> Array:
    """For each row of `resid`. A sort takes a fraction of the time of `np.quantile`."""
    places = np.array([low, high]) * (resid.shape[1] - 1)
    below, share, ordered = places.astype(int), places % 1, np.sort(resid, axis=1)
    ends = ordered[:, below] * (1 - share) + ordered[:, np.ceil(places).astype(int)] * share
    return ends[:, 1] - ends[:, 0]


def sparsity(resid: Array, q: float) -> Array:
    """One over the density at the q quantile, by Siddiqui's difference quotient."""
    width = hall_sheather(resid.shape[1], q)
    return _quantile_range(resid, q - width, q + width) / (2 * width)


def kernel_weights(resid: Array, q: float, endog_std: float, round_off: float) -> Array:
    """Epanechnikov's kernel at each residual, as in QuantReg. Their mean is the density at 0."""
    width, iqr = hall_sheather(resid.shape[1], q), _quantile_range(resid, 0.25, 0.75)[:, None]
    # With half of the rows on the fit, QuantReg's bandwidth would be 0, or their round-off.
    scale = np.where(iqr > round_off, np.minimum(endog_std, iqr / 1.34), endog_std)
    bandwidth = scale * (ndtri(q + width) - ndtri(q - width))
    kernel = np.square(resid / bandwidth)
    np.maximum(np.subtract(1, kernel, out=kernel), 0, out=kernel)
    return np.multiply(kernel, 0.75 / bandwidth, out=kernel)
