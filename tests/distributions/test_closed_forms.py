"""What a distribution gives in closed form, for speed, against the general way."""

import numpy as np
import pytest
from scipy import stats

from modelavg.distributions.derivatives import slopes_by_differences
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.wrappers import Censored, Truncated


@pytest.mark.parametrize(
    "distribution",
    [
        Censored(NormalDistribution(), left=0.5),
        Censored(NormalDistribution(), right=1.0),
        Censored(NormalDistribution(), -1.0, 2.0),
        Truncated(PoissonDistribution(), 0.0),
        Truncated(NegativeBinomialDistribution(), 0.0),
    ],
)
def test_a_mean_in_closed_form_has_the_slopes_of_the_general_one(distribution):
    grid = np.meshgrid(np.linspace(-6, 5, 12), [0.005, 0.3, 2.0])
    indices = np.array(grid[: len(distribution.parameters)])

    def mean(*indices):
        return distribution.mean(**distribution.values_at(indices), **distribution.known)

    general = slopes_by_differences(mean, indices, [1.0, 1.0][: len(indices)])
    for closed, differenced in zip(distribution.mean_function(indices), general):
        np.testing.assert_allclose(closed, differenced, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("alpha", [0.0, 1e-4, 0.5, 300.0])
def test_a_counts_cdf_is_scipys_on_both_sides_of_the_sum(alpha):
    y, mu = np.meshgrid([0.0, 1, 7, 64, 65, 300], [1e-12, 0.3, 9, 200])
    oracle = stats.nbinom(1 / alpha, 1 / (1 + alpha * mu)) if alpha else stats.poisson(mu)
    for some in (slice(4), slice(None)):
        logcdf = NegativeBinomialDistribution().logcdf(y[:, some], mu[:, some], np.array(alpha))
        np.testing.assert_allclose(logcdf, oracle.logcdf(y)[:, some], rtol=1e-10, atol=1e-11)
