"""Weighted-average least squares (Magnus, Powell and Prüfer 2010).

The optional coefficients are transformed so that their estimates are independent with variance 1.
Each is then a normal location problem, x ~ N(eta, 1), and is replaced by its posterior mean.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import independent


class LocationPrior(NamedTuple):
    """The density in proportion to |eta|^a exp(-c |eta|^q)."""

    a: float
    q: float
    c: float


#: Under each, |eta| is as likely to be under 1 as over it.
PRIORS = {
    "weibull": LocationPrior(0.887630085544086 - 1, 0.887630085544086, math.log(2)),
    "subbotin": LocationPrior(0.0, 0.799512530172489, 0.937673273794677),
    "laplace": LocationPrior(0.0, 1.0, math.log(2)),
}

_GRID = np.arange(0, 26, 1 / 5)
#: Beyond this t-ratio the shrinkage, which is under 1, is taken as constant.
_LARGE = 1e6
#: Singular values that differ by less than this share are equal but for rounding.
_TIED = 1e-8


def location_posterior(x: Array, prior: LocationPrior) -> tuple[Array, Array]:
    """The posterior mean and variance of eta, given each x ~ N(eta, 1).

    The prior has a cusp or a pole at 0. So |eta| = log(1 + exp(s - exp(-s))), which is s far from
    0 and nears 0 doubly exponentially, and the trapezoid rule in s converges geometrically.
    """
    size = np.minimum(abs(x), _LARGE)[:, None]
    s = np.maximum(size - 13, -4.0) + _GRID
    inner = s - np.exp(-s)
    eta = np.logaddexp(0, inner)
    log_slope = inner - eta + np.log1p(np.exp(-s))
    log_prior = np.tile(prior.a * np.log(eta) - prior.c * eta**prior.q + log_slope, 2)
    error = np.hstack([eta, -eta]) - size
    logs = log_prior - error**2 / 2
    mass = np.exp(logs - logs.max(axis=1, keepdims=True))
    mass /= mass.sum(axis=1, keepdims=True)
    shift = (mass * error).sum(axis=1)
    return x + np.sign(x) * shift, (mass * (error - shift[:, None]) ** 2).sum(axis=1)


def rotation(factor: Array, symmetric: bool) -> tuple[Array, bool]:
    """The orthogonal U for which U'R b are the t-ratios, and whether it had to be chosen.

    R'R is the information of the optional coefficients, with the kept ones partialled out. With
    R's columns scaled to unit length, its SVD is U L^(1/2) P', where P L P' is their cross-product.
    So U goes with the transformation P L^(-1/2), and U P' with the symmetric P L^(-1/2) P'.
    """
    left, values, right = np.linalg.svd(factor / np.linalg.norm(factor, axis=0))
    if symmetric:
        return left @ right, False
    chosen = False
    breaks = np.flatnonzero(values[1:] < values[:-1] * (1 - _TIED)) + 1
    for tied in np.split(np.arange(len(values)), breaks):
        if len(tied) > 1:
            # Rounding picked these eigenvectors. Take instead those that the columns give in turn.
            spanned = right[tied][:, independent(right[tied], 1e-6)]
            left[:, tied] = left[:, tied] @ np.linalg.qr(spanned)[0]
            chosen |= bool((np.linalg.norm(right[tied], axis=0) > 1e-6).sum() > len(tied))
    return left, chosen


def weighted_average(
    whitened: Array, factor: Array, turn: Array, prior: LocationPrior
) -> tuple[Array, Array]:
    """The WALS estimates and their covariance.

    The upper triangular `factor` R is the root of the full model's information, the kept
    parameters first. `whitened` is R times their estimates, and `turn` is the `rotation` of R's
    block for the optional ones.
    """
    kept, basis = len(factor) - len(turn), np.eye(len(factor))
    basis[kept:, kept:] = turn
    # These have variance 1. The first belong to the fit of the kept columns alone, and stay.
    mean, variance = basis.T @ whitened, np.ones(len(factor))
    mean[kept:], variance[kept:] = location_posterior(mean[kept:], prior)
    back = np.linalg.solve(factor, basis)
    return back @ mean, (back * variance) @ back.T


def one_step(params: Array, cov: Array, count: int, prior: LocationPrior) -> tuple[Array, Array]:
    """The same from a likelihood's maximum, whose last `count` parameters are optional.

    The kept ones follow by their regression on those, so their own information may be singular.
    """
    optional = slice(len(params) - count, None)
    auxiliary, auxiliary_cov = params[optional], cov[optional, optional]
    factor = np.linalg.inv(np.linalg.cholesky(auxiliary_cov[::-1, ::-1])[::-1, ::-1])
    axes = rotation(factor, True)[0]
    shrunk, shrunk_cov = weighted_average(factor @ auxiliary, factor, axes, prior)
    slopes = cov[:, optional] @ factor.T @ factor
    step, change = shrunk - auxiliary, shrunk_cov - auxiliary_cov
    return params + slopes @ step, cov + slopes @ change @ slopes.T
