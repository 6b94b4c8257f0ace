"""Weights on the simplex from climbs, against the exact pass."""

import numpy as np
import pandas as pd
import pytest
from agreement import close, frame, shared_file

import modelavg as ma

METHODS = ["mallows", "jackknife", ma.CrossValidation(4), ma.PlugIn("x0")]
METHODS += [ma.Select("loo"), ma.Select("fic", focus="x0"), ma.Select("bic")]
CANDIDATES = [
    "all",
    ma.AllSubsets(4, max_size=4),
    ma.AllSubsets(exclusive=[["x1", "x2"]], requires={"x3": ["x4"]}),
]


def model_of(seed, numbers=9, **options):
    data = frame(seed, 70, numbers).drop(columns=["signal", "c", "o"])
    return ma.ModelAverage.from_formula("y ~ . + x1:g", data, sample_weight="w", **options)


@pytest.mark.parametrize("seed", range(11))
def test_it_reaches_the_exact_criterion_and_claims_no_proof(seed):
    model, method = model_of(seed, candidates=CANDIDATES[seed % 3]), METHODS[seed % 7]
    local, exact = model.fit(method, search="local"), model.fit(method)
    close(local.criterion, exact.criterion, 1e-9)
    assert local.diagnostics["search"] == "local"
    assert np.isnan(local.optimality_gap)
    assert "not proven" in " ".join(local.summary().as_text().split())
    assert "not proven" not in " ".join(exact.summary().as_text().split())


def test_mallows_weights_on_the_growth_data():
    data = pd.read_csv(shared_file("data/fls.csv"))
    res = ma.ModelAverage.from_formula("y ~ .", data).fit("mallows")
    assert (res.diagnostics["search"], res.n_models) == ("local", 2**41)
    close(res.criterion, 0.00225671952, 1e-8)
    close(res.criterion, res.ssr + 2 * res.sigma2 * res.weights @ res.models["n_params"], 1e-10)


@pytest.mark.parametrize(
    ("method", "options"),
    [("bma", {}), ("equal", {}), ("mallows", {"candidates": "nested"})],
)
def test_what_it_does_not_serve_is_refused(method, options):
    with pytest.raises(ValueError, match="search='local' serves Mallows"):
        model_of(0, 5, **options).fit(method, search="local")


def test_too_many_terms_even_for_climbs():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 301))).add_prefix("x")
    with pytest.raises(ValueError, match="300 optional terms.*search='local' if you can wait"):
        ma.ModelAverage.from_formula("x0 ~ .", data).fit("mallows")
    bounded = ma.AllSubsets(max_size=8)
    with pytest.raises(ValueError, match="Pass sigma2"):
        ma.ModelAverage.from_formula("x0 ~ .", data[:100], candidates=bounded).fit("mallows")


@pytest.mark.parametrize("direction", ["backward", "both"])
def test_steps_from_one_factor_are_those_of_separate_fits(direction):
    """Near-copies and a factor, where cross-products would lose the digits."""
    data = frame(0, 70, 6).drop(columns=["signal", "c", "o", "w"])
    data["x5"] = data.x0 + 1e-8 * data.x5
    model = ma.ModelAverage.from_formula("y ~ .", data)
    res, table = model.fit(ma.Select("aic", stepwise=direction)), model.fit("aic").models
    chosen = set(res.models["terms"].item())
    steps = np.array([len(chosen ^ set(terms)) == 1 for terms in table["terms"]])
    if direction == "backward":
        steps &= table["size"] < len(chosen)
    assert res.criterion <= table["aic"][steps].min()
    close(res.criterion, table["aic"][res.weights.index[0]])


@pytest.mark.parametrize("method", ["mallows", ma.CrossValidation(5), ma.PlugIn("x0")])
@pytest.mark.parametrize("unit", [2.0**-330, 2.0**330])
def test_prices_never_take_the_fourth_power_of_the_units(method, unit):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, 10)) + rng.normal(size=(50, 1))
    data = pd.DataFrame(x).add_prefix("x")
    y = 0.3 * x @ rng.normal(size=10) + rng.normal(size=50)
    base, scaled = (
        ma.ModelAverage.from_formula("y ~ .", data.assign(y=c * y)).fit(method) for c in (1, unit)
    )
    close(scaled.criterion / unit**2, base.criterion, 1e-9)


@pytest.mark.filterwarnings("ignore:The candidate .* is an exact fit")  # which keeps it quick
def test_selection_by_folds_is_not_refused_where_it_cannot_enumerate():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 41))).add_prefix("x")
    model = ma.ModelAverage.from_formula("y ~ .", data.assign(y=data.x0 + data.x1))
    assert model.fit(ma.Select("cv")).weights.index[0] == "x0 + x1"
