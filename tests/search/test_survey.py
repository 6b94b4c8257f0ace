"""Unequal-probability sampling and kriging, against what defines them."""

import numpy as np
from numpy.testing import assert_allclose

from modelavg.search.difference import difference_estimates, pareto_sample, sampling_probabilities
from modelavg.search.kriging import krige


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


def test_kriging_learns_an_interaction_and_leaves_each_value_out():
    rng = np.random.default_rng(0)
    members = rng.permutation((np.arange(256)[:, None] >> np.arange(8)) % 2 == 1)
    values = 1.0 * (members[:, 0] & members[:, 1]) - members[:, 2]
    process = krige(members[:120], values[:120], np.full(120, 1e-6))
    assert_allclose(process.predict(members[120:]), values[120:], atol=0.1)
    changed = values[:120] + 100 * (np.arange(120) == 7)
    moved = krige(members[:120], changed, np.full(120, 1e-6))
    assert abs(moved.left_out[7] - process.left_out[7]) < 0.05
