"""Whether a partial likelihood is monotone, which is Cox's form of separation.

It is if some direction puts every event at the top of its risk set, and some row below that. So
the rows that `find_limit` judges are the contrasts of the events with those at risk. There are up
to n² of them. It is given a few for each row, and then any that its answer turns out to neglect.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.engines.cox.risk_sets import RiskSets
from modelavg.numerics.separation import Limit, diverges, find_limit

#: Log hazards that differ by less than this, where those that part differ by 1, are level.
_LEVEL = 1e-6
#: The share of `newton.FAR` at which a hazard is surely nothing beside another.
_REACH = 0.1


class MonotoneLimits:
    """The limits of subsets of the columns of `x`, (n, P). Many subsets share one."""

    def __init__(self, risk_sets: RiskSets, x: Array) -> None:
        self._risk_sets, self._x, self._limits = risk_sets, x, dict[bytes, Limit | None]()
        # No column can diverge in a model unless it does in the one with every column.
        full = monotone_limit(risk_sets, x)
        divergent = np.zeros((x.shape[1], 0)) if full is None else full.divergent
        self._involved = np.linalg.norm(divergent, axis=1) > 1e-10

    def limit(self, index: Array) -> Limit | None:
        if not (involved := self._involved[index]).any():
            return None
        if (key := index[involved].tobytes()) not in self._limits:
            self._limits[key] = monotone_limit(self._risk_sets, self._x[:, index[involved]])
        if (limit := self._limits[key]) is None:
            return None
        embed = np.eye(len(index))[:, involved]
        return Limit(limit.separated, embed @ limit.divergent, embed @ limit.direction)


def monotone_limit(risk_sets: RiskSets, x: Array) -> Limit | None:
    """The limit for the columns `x`, (n, p). Its `separated` is by contrast, not by row."""
    pairs = np.array(risk_sets.links())
    while True:
        contrasts = np.unique(x[pairs[0]] - x[pairs[1]], axis=0)
        if (limit := find_limit(contrasts, np.ones(len(contrasts)))) is None:
            return None
        linear = x @ limit.direction
        more = np.array([risk_sets.rows, risk_sets.riskiest(linear)])
        neglected = linear[more[1]] > linear[more[0]] + _LEVEL
        if not neglected.any():
            # In the limit an event meets only the rows that are level with it, as in a stratum.
            more = np.array(risk_sets.split(_levels(linear)).links())
            neglected = diverges(x[more[0]] - x[more[1]], limit.divergent)
        known = np.isin(more[0] * len(x) + more[1], pairs[0] * len(x) + pairs[1])
        if not (neglected := neglected & ~known).any():
            # Hazards that are needlessly far apart cannot share a scale, and are slow to sum.
            gaps = np.diff(np.unique(linear))
            reach = min(_REACH / gaps[gaps > _LEVEL].min(), 1.0)
            return limit._replace(direction=reach * limit.direction)
        pairs = np.hstack([pairs, more[:, neglected]])


def _levels(values: Array) -> Array:
    distinct, which = np.unique(values, return_inverse=True)
    return np.cumsum(np.diff(distinct, prepend=distinct[0]) > _LEVEL)[which]
