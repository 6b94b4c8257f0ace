"""The g-prior for any likelihood, by Laplace's method (Li and Clyde 2018).

A batch of models has estimates b, shaped (models, p), and inverse information V = J^-1, shaped
(models, p, p). The first `flat` coefficients (z) have a flat prior, and the others (o) have the
prior N(0, g V_oo).
"""

from __future__ import annotations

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


def posterior_moments(
    params: Array, cov: Array, flat: int, mean_u: Array, var_t: Array
) -> tuple[Array, Array]:
    """The posterior mean and covariance, given each model's E[u] and Var(t), where u = 1 - t.

    Setting b_o to 0 moves the estimates by d = V_.o V_oo^-1 b_o, and takes C = V_.o V_oo^-1 V_o.
    off their covariance. Given g, the posterior goes the share u of that way: N(b - u d, V - u C).
    """
    slopes = np.linalg.solve(cov[:, flat:, flat:], cov[:, flat:, :flat]).transpose(0, 2, 1)
    move, explained = params.copy(), cov.copy()
    move[:, :flat] = (slopes @ params[:, flat:, None])[..., 0]
    explained[:, :flat, :flat] = slopes @ cov[:, flat:, :flat]
    spread_of_t = var_t[:, None, None] * move[:, :, None] * move[:, None, :]
    return params - mean_u[:, None] * move, cov - mean_u[:, None, None] * explained + spread_of_t
