"""BMA, WALS and the Wald and focused criteria on each family, from its own candidates' fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.methods.wals_posterior import PRIORS, location_posterior

FAMILIES = {
    "negative binomial": ("count", ma.NegativeBinomial()),
    "zero-inflated": ("inflated", ma.ZeroInflated("negative-binomial")),
    "ordinal": ("level", ma.Ordinal()),
    "multinomial": ("level", ma.Multinomial()),
    "Cox": ("time", ma.Cox("died")),
    "linear mixed": ("y", ma.Mixed("id")),
    "mixed logit": ("binary", ma.Mixed("id", family=sm.families.Binomial())),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 300
    data = pd.DataFrame(rng.normal(size=(n, 8)) + 0.5 * rng.normal(size=(n, 1))).add_prefix("x")
    linear, groups = data @ (0.5 * 0.55 ** np.arange(8)), np.arange(n) % 30
    effects = 0.6 * rng.normal(size=30)[groups]
    count = rng.poisson(np.exp(1.2 + linear) * rng.gamma(2, 0.5, n))
    return data.assign(
        id=groups,
        count=count,
        inflated=count * (rng.random(n) > 0.3),
        level=np.digitize(1.5 * linear + rng.logistic(size=n), [-1, 1]),
        time=rng.exponential(np.exp(-linear)),
        died=rng.random(n) < 0.7,
        y=linear + effects + rng.normal(size=n),
        binary=(1.5 * linear + effects + rng.logistic(size=n) > 0).astype(int),
    )


def averaged(data, name, terms):
    response, family = FAMILIES[name]
    return ma.ModelAverage.from_formula(f"{response} ~ {' + '.join(terms)}", data, family=family)


@pytest.mark.parametrize("name", FAMILIES)
def test_bayes_is_near_bic_and_the_guided_search_near_both(data, name):
    model = averaged(data, name, data.columns[:8])
    exact = model.fit("bma")
    assert_allclose(exact.inclusion, model.fit("bic").inclusion, atol=0.03)
    guided = model.fit("bma", search=ma.Guided(100))
    assert guided.n_fitted <= 100
    assert_allclose(guided.inclusion, exact.inclusion, atol=0.005)
    assert_allclose(guided.predict(data.head()), exact.predict(data.head()), rtol=0.005)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_focused_and_wald_criteria(data, name):
    model = averaged(data, name, ["x2", "x3"])
    res = model.fit(ma.WaldCriterion())
    full, small = res.full_model, res.submodel("x2")
    out = full.params.index.difference(small.params.index)
    b, cov = full.params[out], full.cov_params().loc[out, out]
    assert_allclose(res.models["wald"]["x2"], b @ np.linalg.solve(cov, b), rtol=1e-6)
    focus = next(own for own in full.params.index if own.endswith("x2"))
    n = data["died"].sum() if name == "Cox" else len(data)
    fic = n * ((small.params[focus] - full.params[focus]) ** 2 + 2 * small.bse[focus] ** 2)
    response, family = FAMILIES[name]
    listed = ma.ModelAverage.from_formula(
        f"{response} ~ x2 + x3", data, family=family, candidates=[["x2"]]
    )
    assert_allclose(listed.fit(ma.Select("fic", focus={focus: 1})).criterion, fic, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "multinomial"])
def test_wals_shrinks_a_single_t_ratio(data, name):
    res = averaged(data, name, ["x3"]).fit("wals")
    b, se = res.full_model.params["x3"], res.full_model.bse["x3"]
    mean, variance = location_posterior(np.array([b / se]), PRIORS["weibull"])
    # Holding a variance parameter at its estimate lowers the error a little.
    tolerance = 0.02 if name in ("negative binomial", "zero-inflated", "mixed logit") else 1e-6
    found = res.params["x3"], res.bse["x3"]
    assert_allclose(found, se * np.append(mean, variance**0.5), rtol=tolerance)


def test_alpha_is_held_at_its_estimate(data):
    exog = sm.add_constant(data[["x0", "x1"]])
    fit = sm.NegativeBinomial(data["count"], exog).fit(method="newton", disp=False, tol=1e-12)
    information = -fit.model.hessian(fit.params.to_numpy())[:3, :3]
    model = averaged(data, "negative binomial", ["x0", "x1"])
    res = model.fit(ma.BMA(3)).restrict(top=1)
    assert_allclose(res.cov_params().iloc[1:, 1:], 0.75 * np.linalg.inv(information)[1:, 1:], 1e-5)
    assert_allclose(res.family_params.loc["alpha"], [fit.params["alpha"], fit.bse["alpha"]], 1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_vanishing_inflation_gives_no_model_the_weight(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(300, 5))).add_prefix("x")
    data["y"] = rng.poisson(np.exp(0.5 + 0.5 * data["x0"] + 0.1 * data["x1"]))
    inflated, plain = (
        ma.ModelAverage.from_formula("y ~ .", data, family=family)
        for family in (ma.ZeroInflated("poisson"), "poisson")
    )
    assert_allclose(inflated.fit("bma").inclusion, inflated.fit("bic").inclusion, atol=0.02)
    ours, wanted = inflated.fit("wals"), plain.fit("wals")
    assert_allclose(((ours.params - wanted.params) / wanted.bse).filter(like="x"), 0, atol=0.5)


def test_a_family_without_an_information_matrix_is_refused(data):
    model = ma.ModelAverage.from_formula("y ~ x0", data, family=ma.Quantile(0.5))
    for method in ("bma", "wals"):
        with pytest.raises(ValueError, match="information matrix.*Use 'bic'"):
            model.fit(method)
