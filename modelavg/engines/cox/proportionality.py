"""Grambsch and Therneau's (1994) test that the hazards are proportional.

It is the score test of adding x g(t) to the model, where g is one less the Kaplan-Meier curve.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.cox.partial_likelihood import PartialLikelihood
from modelavg.engines.spells import Spells


def kaplan_meier_before(spells: Spells, times: Array) -> Array:
    """The curve of all the rows together, just before each of these times of events."""
    distinct, events = np.unique(spells.time[spells.event], return_counts=True)
    entered, left = (np.searchsorted(np.sort(t), distinct) for t in (spells.entry, spells.time))
    curve = np.append(1.0, np.cumprod(1 - events / (entered - left)))
    return curve[np.searchsorted(distinct, times)]


def score_tests(
    likelihood: PartialLikelihood,
    spells: Spells,
    index: Array,
    params: Array,
    terms: Mapping[str, Array],
    meat: Callable[[Array], Array] | None,
) -> pd.DataFrame:
    """The test for each of `terms`, which are masks of the columns of one model, (1, p).

    A robust test takes the variance of the score from the `meat` of the rows' scores, (1, p, n).
    """
    from scipy.special import chdtrc

    g = 1 - kaplan_meier_before(spells, spells.time[likelihood.risk_sets.rows])
    powers = [likelihood.with_events_times(g**power) for power in range(3)]
    plain, cross, added = (each.derivatives(index, params) for each in powers)
    # What the model's own coefficients can take up is removed from the score.
    projection = cross.hessian[0] @ np.linalg.pinv(plain.hessian[0], 1e-10, hermitian=True)
    score = cross.gradient[0] - projection @ plain.gradient[0]
    variance = projection @ cross.hessian[0] - added.hessian[0]
    if meat is not None:
        by_row = [each.score_residuals(index, params) for each in powers[:2]]
        variance = meat(by_row[1] - projection @ by_row[0])[0]
    table = pd.DataFrame(np.nan, pd.Index(list(terms)), ["chi2", "df", "pvalue"])
    for name, mask in terms.items():
        values, vectors = np.linalg.eigh(variance[np.ix_(mask, mask)])
        # A level with no events has no information, and nor has a single time of events.
        informative = values > 1e-9 * abs(plain.hessian).max()
        if df := informative.sum():
            chi2 = np.sum((score[mask] @ vectors)[informative] ** 2 / values[informative])
            table.loc[name] = chi2, df, chdtrc(df, chi2)
    return table
