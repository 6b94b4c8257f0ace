"""Skipping the regressions that lack a strong term, against the pass over them all."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import modelavg as ma

FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(12)) + " + g + x0:x1"


def sample(seed, rows=600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 12)) + 0.5 * rng.normal(size=(rows, 1))
    x[:, 11] = x[:, 10] + 1e-3 * rng.normal(size=rows)  # strong together, and neither alone
    data = pd.DataFrame(x).add_prefix("x").assign(g=rng.choice(list("abcd"), rows))
    mean = x[:, [2, 5, 7, 8, 10]] @ [0.9, -0.6, 0.35, 0.1, 1.0] + 1.5 * (data.g == "b")
    return data.assign(y=mean + rng.normal(size=rows))


def both(model, method, **options):
    return [model.fit(method, search=search, **options) for search in ("auto", "enumerate")]


@pytest.mark.parametrize(
    "seed, method, candidates, options",
    [
        (0, "bma", "all", {}),
        (1, "aicc", "all", {"retain": 50}),
        (2, ma.BMA("hyper-g", model_prior=ma.BetaBinomial()), ma.AllSubsets(max_size=13), {}),
        (3, ma.BMA("eb-local"), ma.AllSubsets(min_size=3, exclusive=[["x3", "x4"]]), {}),
        (4, "bic", ma.AllSubsets(together=[["x2", "x3"]], heredity=False), {}),
        (5, ma.WaldCriterion(), "all", {"cov_type": "HC1", "retain": 20}),
    ],
)
def test_the_averages_are_those_of_every_subset(seed, method, candidates, options):
    model = ma.ModelAverage.from_formula(FORMULA, sample(seed), candidates=candidates)
    auto, exact = both(model, method, **options)
    assert auto.n_fitted < exact.n_fitted / 3 and auto.n_models == exact.n_models
    for name in "params", "inclusion":
        assert_allclose(getattr(auto, name), getattr(exact, name), rtol=1e-9, atol=1e-13)
    if "cov_type" not in options:  # a sandwich is over a sample of the light models
        assert_allclose(auto.bse, exact.bse, rtol=1e-10)
    assert_series_equal(auto.weights, exact.weights, rtol=1e-8)


def test_the_list_is_completed_when_it_is_read():
    model = ma.ModelAverage.from_formula(FORMULA, sample(0))
    auto, exact = both(model, "bma")
    assert auto.n_fitted < 5000 == len(exact.weights)
    assert "the best 5,000 models" in " ".join(str(auto.summary()).split())
    assert_frame_equal(pickle.loads(pickle.dumps(auto)).models, exact.models)
    assert_series_equal(auto.restrict(top=4000).params, exact.restrict(top=4000).params)
    assert_frame_equal(auto.jointness(), exact.jointness())


def test_a_strong_term_that_the_best_models_may_not_have_is_not_certain():
    data = sample(0).assign(y=lambda d: d.y + 3 * d.x3 + 2 * d.x4)
    candidates = ma.AllSubsets(exclusive=[["x3", "x4"]])
    auto, exact = both(ma.ModelAverage.from_formula(FORMULA, data, candidates=candidates), "bic")
    assert auto.inclusion["x4"] < 1e-10
    assert_allclose(auto.params, exact.params, rtol=1e-9)


@pytest.mark.parametrize(
    ("method", "candidates"),
    [
        ("bic", ma.AllSubsets(exclusive=[["x2", "x9"]])),
        (ma.InformationCriterion("aicc", nobs=7), "all"),
    ],
)
def test_a_term_that_enters_only_in_place_of_a_strong_one_keeps_its_estimates(method, candidates):
    data = sample(0).assign(y=lambda d: d.y + 2 * (d.x2 + d.x3 + d.x4))
    auto, exact = both(ma.ModelAverage.from_formula(FORMULA, data, candidates=candidates), method)
    assert 0 < auto.inclusion["x9"] < 1e-20
    assert_allclose(auto.conditional_params, exact.conditional_params, rtol=1e-8)


def test_noise_skips_nothing():
    data = sample(0).assign(y=np.random.default_rng(1).normal(size=600))
    res = ma.ModelAverage.from_formula(FORMULA, data).fit("bic")
    assert res.n_fitted == res.n_models
