"""Harrell's concordance, which for a binary outcome is the area under the ROC curve."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array


class Outcomes(NamedTuple):
    """A row is at risk in its stratum over (entry, time]. Any ordered outcome serves as a time."""

    time: Array
    event: Array
    strata: Array
    entry: Array
    weight: Array


def concordance(outcomes: Outcomes, score: Array) -> tuple[float, Array]:
    """The share of comparable pairs in which the later row has the higher score; ties count half.

    A pair is comparable if one row's event came while the other was at risk and had none. Also
    gives each row's influence, its weight times the derivative in that weight, whose squares sum
    to the variance (the infinitesimal jackknife). NaN if no pair is comparable.
    """
    time, event, strata, entry, weight = outcomes
    steps = 2 * np.unique(np.r_[time, entry], return_inverse=True)[1]
    # A row that is censored at the time of an event outlives it, and one that enters then is late.
    leaves, enters = steps[: len(time)] + ~event, steps[len(time) :] + 1
    rows = np.c_[strata.astype(int), np.unique(score, return_inverse=True)[1]]
    ends, twice = np.r_[leaves, enters], np.tile(rows, (2, 1))
    # By row: the pairs in which it is the later, and those in which it is the earlier.
    later = np.subtract(*np.split(_sums_before(ends, twice, leaves, rows, weight * event), 2))
    earlier = _sums_before(-leaves, rows, -ends, twice, np.r_[weight, -weight]) * event[:, None]
    pairs, agreement = later[:, 0] + earlier[:, 0], later[:, 1] - earlier[:, 1]
    if (total := weight @ pairs) <= 1e-12 * weight.sum() ** 2:
        return np.nan, np.full(len(time), np.nan)
    somers = weight @ agreement / total
    return (somers + 1) / 2, weight * (agreement - somers * pairs) / total


def _sums_before(at: Array, rows: Array, times: Array, points: Array, weight: Array) -> Array:
    """For each row, Σ w and Σ w sign(its rank − the point's) over its stratum's earlier points.

    `rows` and `points` hold a stratum and a rank each. Two ranks are told apart at the highest bit
    in which they differ, so a running sum for each bit takes the place of a loop over the pairs.
    """
    order = np.argsort(np.r_[at, times], kind="stable")
    (strata, ranks), weight = np.r_[rows, points][order].T, np.r_[np.zeros(len(at)), weight][order]
    bits, sums = int(ranks.max()).bit_length(), np.zeros((len(order), 2))
    sums[:, 0] = pd.Series(weight).groupby(strata, sort=False).cumsum()
    for bit in range(bits):
        is_high, group = (ranks >> bit & 1) == 1, (strata << bits) + (ranks >> bit + 1)
        sides = pd.DataFrame({"low": weight * ~is_high, "high": weight * is_high})
        before = sides.groupby(group, sort=False).cumsum()
        sums[:, 1] += np.where(is_high, before["low"], -before["high"])
    return sums[np.argsort(order)[: len(at)]]
