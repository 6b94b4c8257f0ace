"""With data drawn from the prior, credible and predictive intervals cover what they say."""

import numpy as np
import pytest

import modelavg as ma


@pytest.mark.filterwarnings("ignore:The fit is so close")
def test_ninety_percent_intervals_cover_ninety_percent():
    rng, rows, g, samples = np.random.default_rng(0), 20, 8.0, 400
    x = rng.normal(size=(rows + 1, 4)) + rng.normal(size=(rows + 1, 1))
    x -= x[:rows].mean(axis=0)
    exog, covered = np.column_stack([np.ones(rows + 1), x]), []
    for _ in range(samples):
        held = np.append(True, rng.random(3) < 0.5)
        root = np.linalg.cholesky(g * np.linalg.inv(x[:rows, held].T @ x[:rows, held]))
        # The flat priors are invariant, so any intercept and error scale will do.
        mean = 3 + 2 * x[:, held] @ (slopes := root @ rng.normal(size=held.sum()))
        y = mean + 2 * rng.normal(size=rows + 1)
        res = ma.ModelAverage(y[:rows], exog[:rows], keep=["x1"]).fit(ma.BMA(g, kept="g"))
        table = res.get_prediction(exog[rows:]).summary_frame(0.1).iloc[0]
        lower, upper = res.conf_int(0.1).loc["x1"]
        covered.append(
            [
                lower < 2 * slopes[0] < upper,
                table.mean_ci_lower < mean[-1] < table.mean_ci_upper,
                table.obs_ci_lower < y[-1] < table.obs_ci_upper,
            ]
        )
    assert (abs(np.mean(covered, axis=0) - 0.9) < 2.5 * np.sqrt(0.09 / samples)).all()
