"""Derivatives by central differences, for functions of a few parameters that are cheap in bulk."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.newton import Derivatives

#: For parameters on a scale of 1. The relative error of a derivative is about STEP² / 6.
STEP = 1e-3


def central_differences(function: Callable[[Array], Array], at: Array) -> Derivatives:
    """The value, gradient and Hessian at each row of `at`, (B, k), from one call of `function`.

    The function takes points (B, S, k) and returns values (B, S).
    """
    count, k = at.shape
    first, second = np.triu_indices(k, 1)
    directions = np.vstack([np.eye(k), np.eye(k)[first] + np.eye(k)[second]])
    values = function(at[:, None] + STEP * np.vstack([np.zeros(k), directions, -directions]))
    value, (ahead, behind) = values[:, :1], np.split(values[:, 1:], 2, axis=1)
    curvature = (ahead - 2 * value + behind) / STEP**2
    hessian = np.zeros((count, k, k))
    hessian[:, range(k), range(k)] = curvature[:, :k]
    mixed = (curvature[:, k:] - curvature[:, first] - curvature[:, second]) / 2
    hessian[:, first, second] = hessian[:, second, first] = mixed
    return Derivatives(value[:, 0], (ahead - behind)[:, :k] / (2 * STEP), hessian)
