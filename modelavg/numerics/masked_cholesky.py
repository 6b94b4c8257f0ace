"""Newton's equations for many submodels at once, each among its own `free` parameters.

The models may share one Hessian. Their own are solved soonest if the models are last in memory.
A result holds NaN unless the Hessian leads to a maximum.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.newton import hold_fixed

#: From so many models on, a loop over the parameters is quicker than LAPACK's over the models.
_MANY = 24


def inverse_root(hessian: Array, free: Array) -> Array:
    """Lower triangles V, (P, P, B), with V'V the inverse information, and 0 for the rest."""
    count, width = free.shape
    if count < _MANY:
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.inv(np.linalg.cholesky(hold_fixed(-hessian, free))) * free[:, None]
            return root.astype(hessian.dtype, copy=False).transpose(1, 2, 0)
    return _eliminate(hessian, np.eye(width), free)[0][:, width:]


def newton_step(hessian: Array, gradient: Array, free: Array) -> Array:
    """The steps, (B, P), from one Hessian and gradient."""
    if len(free) < _MANY:
        root = inverse_root(hessian, free)
        return np.einsum("ijb,ikb,k->bj", root, root, gradient)
    factor, scales = _eliminate(hessian, gradient[:, None], free)
    for j in reversed(range(len(factor))):
        known = np.einsum("kb,kb->b", factor[j, j + 1 : -1], factor[j + 1 :, -1])
        factor[j, -1] = (factor[j, -1] - known) * scales[j]
    return factor[:, -1].T


@np.errstate(all="ignore")
def _eliminate(hessian: Array, right: Array, free: Array) -> tuple[Array, Array]:
    """Cholesky's R of the information, beside R'⁻¹ times a lower triangle; and 1 over R's diagonal.

    A parameter that is not free gets a row of zeros. Below its diagonal, R holds nothing.
    """
    count, width = free.shape
    factor = np.empty((width, width + right.shape[1], count), hessian.dtype)
    factor[:, :width] = hessian.reshape(-1, width, width).transpose(1, 2, 0)
    factor[:, width:] = -right[..., None]
    scales = np.zeros((width, count), hessian.dtype)
    for j, is_free in enumerate(free.T):
        row = factor[j, (filled := slice(j, width + j + 1))]
        row += np.einsum("kb,kjb->jb", factor[:j, j], factor[:j, filled])
        np.divide(1, np.sqrt(-row[0]), out=scales[j], where=is_free)
        row *= -scales[j]
    return factor, scales
