"""The g-prior for any likelihood, by Laplace's method (Li and Clyde 2018).

A batch of models has estimates b, shaped (models, p), and inverse information V = J^-1, shaped
(models, p, p). The first `flat` coefficients (z) have a flat prior, and the others (o) have the
prior N(0, g V_oo).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array


def wald_and_log_det(params: Array, cov: Array, flat: int) -> tuple[Array, Array]:
    """Q = b_o' V_oo^-1 b_o, and log det J_zz."""
    # In the Cholesky factor of [[V, b], [b', inf]] with o before z, the last row is L^-1 b, and
    # the block for z is the factor of V_zz - V_zo V_oo^-1 V_oz, which is the inverse of J_zz.
    count, p = params.shape
    bordered = np.empty((count, p + 1, p + 1))
    bordered[:, :p, :p] = cov[:, ::-1, ::-1]
    bordered[:, p, :p] = bordered[:, :p, p] = params[:, ::-1]
    bordered[:, p, p] = np.finfo(float).max
    factor = np.linalg.cholesky(bordered)
    pivots = factor.diagonal(axis1=1, axis2=2)[:, p - flat : p]
    return (factor[:, p, : p - flat] ** 2).sum(axis=1), -2 * np.log(pivots).sum(axis=1)


def log_occam_factor(g: Array | float, wald: Array, j: Array) -> Array:
    """-j/2 log(1 + g) - Q/(2(1 + g)): what the g-prior takes off the maximised log-likelihood."""
    return -j / 2 * np.log1p(g) - wald / (2 * (1 + g))


def local_g(wald: Array, j: Array) -> Array:
    """max(Q/j - 1, 0), which maximises a model's own marginal likelihood."""
    return np.maximum(wald / np.maximum(j, 1) - 1, 0.0)


def restricted(params: Array, cov: Array, flat: int) -> tuple[Array, Array]:
    """The estimates of z where b_o is 0, b_z - V_zo V_oo^-1 b_o, and their covariance J_zz^-1."""
    slopes = np.linalg.solve(cov[:, flat:, flat:], cov[:, flat:, :flat]).transpose(0, 2, 1)
    mean = params[:, :flat] - (slopes @ params[:, flat:, None])[..., 0]
    return mean, cov[:, :flat, :flat] - slopes @ cov[:, flat:, :flat]


def posterior_moments(
    params: Array, cov: Array, null_params: Array, null_cov: Array, mean_u: Array, var_t: Array
) -> tuple[Array, Array]:
    """The posterior mean and covariance, given each model's E[u] and Var(t), where u = 1 - t.

    Given g, both go the share u of the way from the model's own to the `restricted` ones.
    """
    flat, move = null_params.shape[1], params.copy()
    move[:, :flat] -= null_params
    cov = (1 - mean_u)[:, None, None] * cov + (var_t[:, None] * move)[:, :, None] * move[:, None]
    cov[:, :flat, :flat] += mean_u[:, None, None] * null_cov
    return params - mean_u[:, None] * move, cov


def held_fixed(cov: Array, positions: Sequence[int]) -> Array:
    """The inverse information of the other parameters, when those at `positions` are known.

    One that has no positive, finite variance is on a boundary, and was held there already.
    """
    for position in positions:
        row, variance = cov[:, position], cov[:, position, position, None]
        inside = np.isfinite(variance) & (variance > 0)
        row = np.where(inside & np.isfinite(row), row, 0.0) / np.sqrt(np.where(inside, variance, 1))
        cov = cov - row[:, :, None] * row[:, None]
    return cov


def positive_definite(cov: Array) -> Array:
    """Mask of the matrices that can be inverted to a few digits at least."""
    variances = cov.diagonal(axis1=1, axis2=2)
    sound = np.asarray(np.isfinite(cov).all(axis=(1, 2)) & (variances > 0).all(axis=1))
    errors = np.sqrt(variances[sound])
    shifted = cov[sound] / (errors[:, :, None] * errors[:, None]) - 1e-13 * np.eye(cov.shape[1])
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        sound[sound] = np.linalg.eigvalsh(shifted)[:, 0] > 0
    return sound
