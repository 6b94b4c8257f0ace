"""Whether the tree of subsets pays, and the order of its levels."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Units
from modelavg.engines.least_squares.tree import MAX_UNITS, TreePlan
from modelavg.numerics.qr import forward_order, square_factor
from modelavg.numerics.subset_regression import SubsetRegression

#: Below this many models, the order of the tree's levels makes no difference.
_SMALL = 2**12


def suits_tree(space: SubsetSpace) -> bool:
    """Whether the tree beats fitting models one by one, as it does unless the space is sparse."""
    units = len(space.units)
    if units > MAX_UNITS:
        return False
    return units < 12 or (space.count >= 1.25**units and space.constraints.max_size >= units / 5)


def plan_tree(space: SubsetSpace, regression: SubsetRegression) -> TreePlan:
    """The tree's levels: the widest units at the root, and then the strongest."""
    units, rules, tolerance = space.units, space.constraints, regression.tolerance
    order = np.arange(len(units))
    if space.count > _SMALL:
        order = np.array(forward_order(regression.matrix, units.columns, rules.needs, tolerance))
    order = order[np.argsort(-units.widths[order], kind="stable")]
    needs, clashes = rules.needs[np.ix_(order, order)], rules.clashes[np.ix_(order, order)]
    bits = 1 << np.arange(len(order), dtype=np.int64)

    def earlier(relation: Array) -> tuple[int, ...]:
        return tuple((np.tril(relation, -1) @ bits).tolist())

    return TreePlan(
        order,
        tuple(units.widths[order].tolist()),
        earlier(needs),
        earlier(needs.T),
        earlier(clashes),
        rules.min_size,
        rules.max_size,
        units.layout.max_width,
        0.0 if regression.basis.all() else tolerance,
        space.count,
        _weak(units, regression, order) if space.count > _SMALL else frozenset(),
    )


def _weak(units: Units, regression: SubsetRegression, order: Array) -> frozenset[int]:
    """The positions in `order` of the units with an F below about 4, given the earlier ones."""
    squares = square_factor(regression.matrix[:, [*units.order(order), -1]])[:, -1] ** 2
    rss = np.cumsum(squares[::-1])[::-1][np.append(0, np.cumsum(units.widths[order]))]
    weak = -np.diff(rss) * units.layout.nobs < 4 * units.widths[order] * rss[1:]
    return frozenset(np.flatnonzero(weak).tolist())
