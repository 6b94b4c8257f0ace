"""A design's response as a distribution's observations, and the check that it can be."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.design.precision import SINGLE, is_single
from modelavg.distributions.base import Distribution, is_whole
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.wrappers import Censored, Truncated, Wrapper
from modelavg.engines.spells import first_row


class Observations(NamedTuple):
    y: Array
    #: By name, what the distribution knows of each row.
    known: dict[str, Any]
    #: Multiplies each row's log density.
    weight: Array


def has_weighted_counts(design: Design, distribution: Distribution) -> bool:
    """Whether the response is a proportion or a rate that its weight turns into whole counts."""
    sample = design.sample
    if not (isinstance(distribution, ExponentialFamily) and distribution.size):
        return False
    if sample.weight is None or sample.trials is not None or is_whole(design.endog):
        return False
    if design.weight_type not in (None, "precision"):
        return False
    counts = design.endog * sample.weight
    if is_single(design.endog) or is_single(sample.weight):
        return bool((abs(counts - counts.round()) <= np.minimum(SINGLE * counts, 0.01)).all())
    return is_whole(counts)


def observations(design: Design, distribution: Distribution, weighted_counts: bool) -> Observations:
    """A role of the family's inputs, such as an `entry`, is known to the distribution too."""
    sample, y = design.sample, design.endog
    weight = np.ones(len(y)) if sample.weight is None else sample.weight
    known: dict[str, Any] = dict(distribution.known)
    if sample.trials is not None:
        known["trials"] = sample.trials
    if "event" in sample.extra:
        known["end"] = np.where(sample.extra["event"] == 1, np.inf, y)
    if "entry" in sample.extra:
        known["entry"] = sample.extra["entry"]
    if weighted_counts:
        assert isinstance(distribution, ExponentialFamily) and distribution.size
        return Observations(np.round(y * weight), {distribution.size: weight}, np.ones(len(y)))
    is_count = distribution.support.discrete and is_whole(y)
    return Observations(np.round(y) if is_count else y, known, weight)


def _is_cut(distribution: Distribution) -> bool:
    if isinstance(distribution, Censored | Truncated):
        return True
    return isinstance(distribution, Wrapper) and _is_cut(distribution.inner)


def check_response(design: Design, distribution: Distribution, may_be_quasi: bool) -> None:
    """Refuse a response outside the support. Fractions pass for counts if it `may_be_quasi`."""
    if distribution.size == "trials" and _is_cut(distribution):
        raise ValueError(
            "A distribution with trials cannot be censored, truncated or given a hurdle: its mean "
            "proportion would depend on the trials. For extra zeros, use ZeroInflated."
        )
    y, trials, support = design.endog, design.sample.trials, distribution.support
    outside, wanted, remedy = ~support.contains(y), str(support), ""
    if "trials" in distribution.known:
        outside |= y > (1.0 if trials is None else trials)
        wanted = "0 or 1, or a count of successes no greater than `trials`"
    elif support.discrete and may_be_quasi:
        wanted = "zero or more"
    elif support.discrete:
        remedy = " For a rate, give the count and pass its base as exposure=."
    if support.discrete and not (may_be_quasi or has_weighted_counts(design, distribution)):
        outside |= abs(y - np.round(y)) > 1e-9 * np.maximum(y, 1)
    if outside.any():
        row, name = first_row(design, outside), distribution.title.split(",")[0]
        raise ValueError(
            f"Under a {name} family {design.response!r} must be {wanted}, but {row} has "
            f"{y[outside][0]:g}.{remedy}"
        )
    if trials is not None and y.max() <= 1 and not is_whole(y):
        raise ValueError(
            f"With `trials`, {design.response!r} must count the successes, but it holds "
            "proportions. Give the number of trials as sample_weight instead."
        )
    if support.discrete and not may_be_quasi and not y.any():
        raise ValueError(f"There are no events: {design.response!r} is 0 in all {len(y):,} rows.")
