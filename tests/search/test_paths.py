"""Candidates that are picked by looking at y, under families other than least squares."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import lars_path

import modelavg as ma

TERMS = [*(f"x{j}" for j in range(5)), "g"]


def sample(rows=200, terms=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + 0.8 * rng.normal(size=(rows, 1))
    eta, groups = x[:, 3] - 0.8 * x[:, 1], np.arange(rows) % 10
    return pd.DataFrame(x).add_prefix("x"), pd.DataFrame(
        {
            "g": rng.choice(list("abc"), rows),
            "site": groups,
            "binary": 1 * (1.5 * eta + rng.logistic(size=rows) > 0),
            "count": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, rows)),
            "zeros": rng.poisson(np.exp(1 + eta / 2)) * (rng.random(rows) > 0.3),
            "level": np.digitize(1.5 * eta + rng.logistic(size=rows), [-1, 1]),
            "time": rng.exponential(np.exp(-eta)),
            "event": rng.random(rows) < 0.8,
            "number": eta + rng.normal(size=10)[groups] + rng.normal(size=rows),
        }
    )


def fit_probit(endog, exog):
    return sm.Probit(endog, exog).fit(disp=False)


FAMILIES = {
    "logit": ("binary", "logit"),
    "negative binomial": ("count", "negative-binomial"),
    "zero-inflated": ("zeros", ma.ZeroInflated(inflation="x0")),
    "ordinal": ("level", "ordinal"),
    "multinomial": ("level", "multinomial"),
    "Cox": ("time", ma.Cox("event")),
    "mixed": ("number", ma.Mixed("site")),
    "quantile": ("number", ma.Quantile(0.5)),
    "custom": ("binary", ma.Custom(fit_probit)),
}


def model_of(name, candidates, rows=200, terms=5):
    (left, family), (x, others) = FAMILIES[name], sample(rows, terms)
    formula = f"{left} ~ {' + '.join(x)} + g"
    return ma.ModelAverage.from_formula(
        formula, x.join(others), family=family, candidates=candidates
    )


@pytest.mark.parametrize("order", ["correlation", "forward"])
@pytest.mark.parametrize(("name", "plain"), [("logit", smf.logit), ("multinomial", smf.mnlogit)])
def test_terms_are_ranked_by_their_likelihood_ratios(name, plain, order):
    data, ranked = pd.concat(sample(), axis=1), []

    @cache
    def fit(right):
        return plain(f"{FAMILIES[name][0]} ~ {right}", data).fit(disp=False)

    def gain(term):
        given = ["1", *ranked] if order == "forward" else ["1"]
        before, after = fit(" + ".join(given)), fit(" + ".join([*given, term]))
        return (after.llf - before.llf) / (after.df_model - before.df_model)

    while waiting := [term for term in TERMS if term not in ranked]:
        ranked.append(max(waiting, key=gain))
    res = model_of(name, ma.Nested(order)).fit()
    assert [set(terms) for terms in res.models.terms] == [set(ranked[:k]) for k in range(7)]
    assert res.n_fitted == 7


def test_the_lasso_is_that_of_the_least_squares_approximation():
    x, others = sample(terms=8)
    full = sm.Logit(others.binary, sm.add_constant(x)).fit(disp=False)
    root = np.linalg.inv(np.linalg.cholesky(full.cov_params().to_numpy()[1:, 1:]))
    coefs = lars_path(root / np.linalg.norm(root, axis=0), root @ full.params[1:], method="lasso")[
        2
    ]
    between_knots = abs(coefs[:, 1:] + coefs[:, :-1]).T > 1e-12
    want = {(), *(tuple(x.columns[mask]) for mask in between_knots)}
    for family in ("logit", "ordinal"):  # the same model, by the two kinds of surrogate
        data, path = x.assign(y=others.binary), ma.PenalizedPath()
        res = ma.ModelAverage.from_formula("y ~ .", data, family=family, candidates=path).fit()
        assert set(res.models.terms) == want


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_finds_the_best_of_all_subsets(name):
    def best(candidates):
        return model_of(name, candidates).fit("bic").weights.idxmax()

    assert best(ma.Nested("forward")) == best(ma.PenalizedPath("mcp")) == best("all")


@pytest.mark.parametrize("name", ["logit", "Cox"])
@pytest.mark.filterwarnings("ignore:The likelihood has no maximum")
def test_more_terms_than_rows(name):
    method = ma.InformationCriterion("bic", model_prior=ma.BetaBinomial())
    res = model_of(name, ma.PenalizedPath(max_size=8), rows=150, terms=160).fit(method)
    assert res.median_model == ["x1", "x3"]
