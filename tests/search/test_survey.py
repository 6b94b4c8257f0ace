"""Unequal-probability sampling, against what defines them."""

import numpy as np
from numpy.testing import assert_allclose

from modelavg.search.difference import difference_estimates, pareto_sample, sampling_probabilities


def test_a_sample_has_its_probabilities_and_the_estimator_no_bias():
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 2, 200)
    chances, truth = sampling_probabilities(sizes, 60), sizes * rng.uniform(1, 2, 200)
    ratios = (chances / sizes)[chances < 1]
    assert_allclose(chances.sum(), 60)
    assert_allclose(ratios, ratios[0])
    assert sizes[chances == 1].min() * ratios[0] >= 1
    samples = np.array([pareto_sample(chances, rng) for _ in range(4000)])
    assert_allclose(np.bincount(samples.ravel(), minlength=200) / 4000, chances, atol=0.03)
    totals = [difference_estimates(sizes, own, truth[own], chances[own]).sum() for own in samples]
    assert abs(np.mean(totals) - truth.sum()) < 4 * np.std(totals) / np.sqrt(4000)
