"""Intervals, R² and the groups' predictions in mixed models that are not normal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import modelavg as ma

FAMILIES = {
    "logit": ("z", "logit"),
    "poisson": ("k", "poisson"),
    "negative binomial": ("k", "negative-binomial"),
    "inflated": ("holed", ma.ZeroInflated()),
    "ordinal": ("grade", "ordinal"),
    "tobit": ("cut", "tobit"),
    "beta": ("share", "beta"),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 240
    site, rater = np.arange(n) // 30, rng.integers(12, size=n)
    data = pd.DataFrame(
        {"site": site, "rater": rater, "treated": site % 2, "x": rng.normal(size=n)}
    )
    eta = 0.5 * data["x"] + rng.normal(size=8)[site] + 0.5 * rng.normal(size=12)[rater]
    latent, chance = eta + rng.logistic(size=n), special.expit(eta)
    data = data.assign(z=1 * (latent > 0), grade=np.digitize(latent, [-1, 1]), cut=latent.clip(0))
    data["k"] = rng.poisson(np.exp(1 + eta) * rng.gamma(4, 1 / 4, n))
    data["holed"] = data["k"] * (rng.random(n) > 0.3)
    return data.assign(share=rng.beta(8 * chance, 8 * (1 - chance)).clip(1e-6, 1 - 1e-6))


def fit(data, kind, terms="(1 | site)", fixed=("x", "treated")):
    response, family = FAMILIES[kind]
    formula = f"{response} ~ {' + '.join([*fixed, terms])}"
    model = ma.ModelAverage.from_formula(formula, data, family=family, keep=fixed)
    with ma.exceptions.silenced():
        return model.fit("aic")


def margin(groups, columns):
    """Of a regression on the groups' means, in maximum likelihood's standard errors."""
    return stats.t.isf(0.025, groups - columns) * np.sqrt(groups / (groups - columns))


@pytest.mark.parametrize("kind", FAMILIES)
def test_degrees_of_freedom_count_the_groups(data, kind):
    res = fit(data, kind)
    margins = (res.conf_int()[1] - res.params) / res.bse
    assert_allclose(margins[["treated", "x"]], [margin(8, 2), stats.t.isf(0.025, 240 - 3)])
    assert_allclose(res.full_model.conf_int(), res.conf_int())
    effects = res.get_margeff().summary_frame()
    assert_allclose(effects.eval("(full_upper - coef) / std_err"), margin(8, 2))


def test_a_random_slope_has_the_groups_degrees_of_freedom(data):
    res = fit(data, "poisson", "(1 | site) + (x | rater)")
    margins = (res.conf_int()[1] - res.params) / res.bse
    assert_allclose(margins[["treated", "x"]], [margin(8, 2), margin(12, 1)])


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_marginal_effect_averages_over_a_random_slope(data, kind):
    """It is the slope of the mean over all groups, whose variance changes with x."""
    tilted = data.assign(x=50 + data["x"] * (1 + data["site"]))
    res = fit(tilted, kind, "(x | site)")
    tolerance = {"rtol": 1e-5, "atol": 1e-9}

    def slope(rows):
        moved = (rows.assign(x=rows["x"] + step) for step in (1e-4, -1e-4))
        high, low = (res.predict(each, random_effects="average") for each in moved)
        return np.mean(np.asarray(high - low), axis=0) / 2e-4

    assert res.family_params["coef"]["x Var"] > 0
    for results in (res, ma.average({"only": res}, "aic")):
        effects = results.get_margeff().summary_frame()
        assert_allclose(effects["coef"]["x"], slope(tilted), **tolerance)
    at_fifty = res.get_margeff({"x": 50}).summary_frame()
    assert_allclose(at_fifty["coef"]["x"], slope(tilted.assign(x=50.0)), **tolerance)


def test_a_factors_random_slope_stands_at_its_mean_too(data):
    rows = data.assign(high=data["rater"] % 2)
    res = fit(rows, "poisson", "(high | site)", ("x", "high"))
    centre = rows[["x", "high"]].mean().to_frame().T
    expected = res.params["x"] * res.predict(centre, random_effects="average")
    assert_allclose(res.get_margeff("mean").summary_frame()["coef"]["x"], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", FAMILIES)
def test_rsquared_shares_out_the_variance_on_the_links_scale(data, kind):
    res = fit(data, kind)
    family, linear = res.family_params["coef"], res.predict(which="linear")
    fixed, between = linear.var(), family["site Var"]
    mean, pi = np.exp(linear.mean() + (fixed + between) / 2), res.params.get("inflate_Intercept")
    share = special.expit(linear.mean())
    residual = {
        "poisson": lambda: np.log1p(1 / mean),
        "negative binomial": lambda: np.log1p(1 / mean + family["alpha"]),
        "inflated": lambda: np.log1p((1 + special.expit(pi) * mean) / (special.expit(-pi) * mean)),
        "tobit": lambda: family["sigma"] ** 2,
        "beta": lambda: 1 / (share * (1 - share) * (1 + family["phi"])),
    }.get(kind, lambda: np.pi**2 / 3)()
    expected = np.array([fixed, fixed + between]) / (fixed + between + residual)
    assert_allclose([res.rsquared_marginal, res.rsquared_conditional], expected)
    assert fit(data, kind, fixed=()).rsquared_marginal == pytest.approx(0, abs=1e-12)


def test_a_poissons_prediction_error_is_hendersons(data):
    res = fit(data, "poisson", "(1 | site) + (1 | rater)")
    z = np.hstack([pd.get_dummies(data[name]).to_numpy(float) for name in ("site", "rater")])
    x, mean = res.model.exog, res.predict(random_effects=True).to_numpy()
    precision = z.T * mean @ z + np.diag(1 / res.family_params["coef"].to_numpy().repeat([8, 12]))
    solved = np.linalg.solve(precision, z.T).T
    loading = x - solved @ z.T * mean @ x
    variance = np.sum(solved * z, 1) + np.sum(loading @ res.cov_params().to_numpy() * loading, 1)
    predicted = res.get_prediction(random_effects=True)
    assert_allclose(predicted.se_mean, mean * np.sqrt(variance), rtol=1e-5)
    ends = predicted.summary_frame()[["mean_ci_lower", "mean_ci_upper"]]
    assert_allclose(np.log(ends).diff(axis=1).iloc[:, 1], 2 * margin(8, 2) * variance**0.5, 1e-5)


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_modes_move_with_every_parameter(data, kind):
    fitter = fit(data, kind)._fitter
    ((_, fits),) = fitter.fits_of(fitter.full_candidate)
    rows = replace(fitter.prediction_rows(data.iloc[::60]), random_effects=True)
    held = np.append([name == "site Var" for name in fitter.family_names], [False] * 9)
    free = ~held[: fits.params.shape[1]]

    def means(params):
        return fitter.means(replace(fits, params=params[None]), rows).ravel()

    gradient = approx_fprime(fits.params[0], means, 1e-5, centered=True) * free
    whole, given = (
        fitter.predict(each, fitter.with_effect_variance(rows)).var.ravel()
        for each in (fits, replace(fits, cov=0 * fits.cov))
    )
    assert_allclose(whole - given, np.sum(gradient @ fits.cov[0] * gradient, axis=1), rtol=1e-3)
    assert (given > 0).all()
