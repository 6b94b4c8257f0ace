"""Quick climbs on r'Py, which prices a model under Mallows' criterion and its kin.

Since r'Py = (‖P(y + r)‖² − ‖P(y − r)‖²)/4, two swept regressions give every neighbour's price at
once. Cross-products lose digits, so the summits are only suggestions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.sweep import CrossProducts, Moves, Swept
from modelavg.search.sampler import distinct_masks

#: Steps between restarts from the cross-products, and the most restarts.
_STEPS, _ROUNDS = 12, 16


def climb_products(
    price: InnerProducts, groups: Sequence[Array], moves: Moves, starts: Array
) -> Array:
    """The models at which the best flips from `starts` end, highest first."""
    signed = []
    for matrix, r in price.pairs:
        ratio = np.sqrt(np.linalg.norm(matrix[:, -1]) / (np.linalg.norm(r) + 1e-300)) or 1.0
        for sign in (1, -1):
            response = matrix[:, -1] / ratio + sign * ratio * r
            regression = SubsetRegression(np.column_stack([matrix[:, :-1], response]), 0.0)
            signed.append((sign * response @ response / 4, CrossProducts.of(regression, groups)))
    ends, values = [starts[:0]], [np.empty(0)]
    each = len(signed) * (moves.widths.sum() + _STEPS * moves.widths.max()) * moves.widths.sum()
    for _ in range(_ROUNDS):
        starts, unfinished = starts[distinct_masks(starts)[0]], [starts[:0]]
        for part in chunks(len(starts), each, 2**21):
            members, value, moving = _ascend(signed, price.cost, moves, starts[part].copy())
            ends.append(members)
            values.append(np.where(moving, -np.inf, value))
            unfinished.append(members[moving])
        if not len(starts := np.vstack(unfinished)):
            break
    return np.vstack(ends)[distinct_levels(np.concatenate(values))]


def distinct_levels(values: Array) -> Array:
    """Positions of the finite values, highest first, and of those that are equal only the first.

    Many models can have one price, as when none has the focus of a plug-in average. Such a plateau
    would crowd out every other summit.
    """
    order = np.argsort(-values, kind="stable")[: np.sum(values > -np.inf)]
    falls = -np.diff(values[order], prepend=np.inf)
    return order[falls > 1e-11 * abs(values[order])]


def _ascend(
    signed: list[tuple[float, CrossProducts]], cost: float, moves: Moves, members: Array
) -> tuple[Array, Array, Array]:
    """The models after some steps, their values, and a mask of those that are still rising."""
    rows, room = np.arange(len(members)), _STEPS * moves.widths.max()
    sweeps = [(scale, Swept(products, members, room)) for scale, products in signed]
    rounding = 1e-11 * sum(abs(scale) for scale, _ in sweeps)
    for _ in range(_STEPS):
        sizes, signs = members.sum(axis=1), 1 - 2 * members.astype(np.intp)
        gains = sum(scale * swept.changes(False) for scale, swept in sweeps)
        allowed = moves.flips(*moves.allowed(members, sizes), sizes)
        gains = np.where(allowed, gains - cost * signs * moves.widths, -np.inf)
        units, moving = gains.argmax(axis=1), gains.max(axis=1) > rounding
        if not moving.any():
            break
        members[rows, units] ^= moving
        for _, swept in sweeps:
            swept.flip(units, signs[rows, units] * moving)
    explained = sum(scale * (1 - swept.response[:, -1]) for scale, swept in sweeps)
    return members, explained - cost * (members @ moves.widths), np.asarray(moving)
