"""Whether a generalised linear model has a maximum.

The likelihood has no maximum when the data are *separated*: some direction in the parameters moves
rows' means towards responses that the link reaches only at infinity, and moves no other row. Small
fitted probabilities prove nothing either way, so each verdict rests on a certificate:

- If a scoring step changes each row's predictor by less than its working residual, the residuals
  that are left keep their signs and are orthogonal to the columns, so that by Stiemke's lemma no
  such direction exists. Convergence with moderate standard errors implies this.
- A step, or the parameters themselves, may be such a direction. The model stops there, once its
  deviance has reached its limit.
- A linear programme decides the rare model that has neither certificate.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.kernels.likelihoods import (
    link_name,
)


def limit_signs(family: Any, y: Array) -> Array:
    """+1 or -1 for a row whose fit improves without end as eta goes that way; else 0."""
    signs = np.zeros(len(y))
    for sign in (-1.0, 1.0):
        near, limit = family.link.inverse(sign * np.array([1.0, np.inf]))
        if near > 0:
            signs[y <= limit if link_name(family) == "log" and sign < 0 else y == limit] = sign
    return signs


def separates(change: Array, signs: Array) -> Array:
    """Whether each change in eta takes some rows towards their limits, and moves no other."""
    gain = np.where(signs == 0, -np.abs(change), change * signs)
    return gain.min(axis=1) > -1e-8 * gain.max(axis=1)


def is_separated(x: Array, signs: Array) -> bool:
    """Search for a separating direction by linear programming (Konis 2007)."""
    from scipy.optimize import linprog

    if not x.shape[1]:
        return False
    # An orthonormal basis keeps collinear columns from passing under the solver's tolerance.
    basis = np.linalg.qr(x)[0] * np.sqrt(len(x))
    free, pinned = basis[signs != 0] * signs[signs != 0, None], basis[signs == 0]
    zeros = np.zeros(len(free)), np.zeros(len(pinned))
    best = linprog(-free.sum(axis=0), -free, zeros[0], pinned, zeros[1], bounds=(-1, 1))
    return bool(best.success and -best.fun > 0.5 and separates((basis @ best.x)[None], signs)[0])
