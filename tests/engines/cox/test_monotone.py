"""The limit from a few contrasts for each row, against that from all of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modelavg.engines.cox.monotone import monotone_limit
from modelavg.engines.cox.risk_sets import RiskSets, latest_first
from modelavg.numerics.separation import find_limit


@pytest.mark.parametrize("late", [False, True])
def test_a_few_contrasts_give_the_limit_of_them_all(late):
    rng, n, limits = np.random.default_rng(0), 16, 0
    for _ in range(150):
        time, strata = rng.integers(1, 12, n).astype(float), rng.integers(0, 2, n)
        event = (rng.random(n) < 0.4) | (np.arange(n) == 0)
        time, event, strata = (a[latest_first(time, event, strata)] for a in (time, event, strata))
        entry = time - rng.integers(1, 8, n) if late else np.full(n, -np.inf)
        x = np.column_stack([rng.random((n, 3)) < 0.25, rng.normal(size=n)])
        meets = (strata[:, None] == strata) & (entry < time[:, None]) & (time[:, None] <= time)
        contrasts = (x[:, None] - x)[meets & event[:, None]]
        if np.linalg.matrix_rank(contrasts) < 4:
            continue
        ours = monotone_limit(RiskSets(time, event, strata, entry), x)
        whole = find_limit(contrasts, np.ones(len(contrasts)))
        assert (ours is None) == (whole is None)
        if whole is not None:
            limits += 1
            assert_allclose(
                *(each.divergent @ each.divergent.T for each in (ours, whole)), atol=1e-6
            )
            assert np.array_equal(contrasts @ ours.direction > 1e-6, whole.separated)
    assert limits > 30
