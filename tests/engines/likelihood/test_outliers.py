"""Likelihoods with several maxima, against SciPy's climbs from many starts."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import modelavg as ma

CAUCHIT = sm.families.Binomial(sm.families.links.Cauchy())


def sample(family, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 3)) + 0.5 * rng.normal(size=(60, 1))
    mean = special.expit(x @ [1.2, -0.8, 0.0])
    y = rng.beta(20 * mean, 20 * (1 - mean)) if family == "beta" else 1.0 * (rng.random(60) < mean)
    x[0, 0] *= 30
    x[1, 2] = 25
    return pd.DataFrame(x, columns=list("abc")).assign(y=y)


def highest(family, y, x):
    def loss(params):
        linear = x @ params[1:]
        if family != "beta":
            return params[0] ** 2 - np.log(0.5 + np.arctan((2 * y - 1) * linear) / np.pi).sum()
        a, b = np.exp(params[0]) * special.expit([linear, -linear])
        return -np.sum((a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b))

    starts = itertools.product([2.0], [0.0], *[[-1.0, 0.0, 1.0]] * (x.shape[1] - 1))
    with np.errstate(all="ignore"):
        return -np.nanmin([optimize.minimize(loss, start).fun for start in starts])


@pytest.mark.parametrize(
    ("family", "seed"), [("beta", 6), ("beta", 13), ("beta", 23), (CAUCHIT, 5)]
)
def test_each_model_reaches_the_highest_maximum(family, seed):
    data = sample(family, seed)
    res = ma.ModelAverage.from_formula("y ~ a + b + c", data, family=family).fit("aic")
    for terms, llf in res.models[["terms", "llf"]].itertuples(index=False):
        x = np.column_stack([np.ones(60), data[list(terms)]])
        assert llf == pytest.approx(highest(family, data["y"].to_numpy(), x), abs=1e-5)


def test_skewed_regressors_alone_need_no_other_start():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.lognormal(size=(200, 14))).add_prefix("x")
    mean = special.expit(0.1 * data["x0"] - 1)
    data["y"] = rng.beta(20 * mean, 20 * (1 - mean))
    model = ma.ModelAverage.from_formula("y ~ .", data, family="beta")
    assert not model._fitter.likelihood.reweightings


@pytest.mark.parametrize("family", ["logit", "probit", "negative-binomial"])
def test_a_concave_likelihood_needs_no_other_start(family):
    model = ma.ModelAverage.from_formula("y ~ a + b + c", sample(family, 0), family=family)
    assert not model._fitter.likelihood.reweightings
