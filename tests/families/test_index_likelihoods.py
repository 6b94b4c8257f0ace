"""NegativeBinomial, ZeroInflated, Ordinal and Multinomial, against a loop over statsmodels."""

import itertools
import pickle
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.model_selection import KFold
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

N, GRADES = 240, ["low", "mid", "high"]
rng = np.random.default_rng(3)
DATA = pd.DataFrame(rng.normal(size=(N, 2)) + [2, 0], rng.permutation(N) + 500, ["a", "b"])
DATA["g"], DATA["id"] = rng.choice(list("uvw"), N), np.arange(N) % 30
DATA["time"], DATA["copies"] = rng.uniform(0.5, 2, N), rng.integers(1, 4, N)
signal = 0.25 * DATA["a"] + 0.3 * (DATA["g"] == "v")
DATA["k"] = rng.poisson(3 * DATA["time"] * np.exp(signal) * rng.gamma(4, 1 / 4, N))
DATA["k"] *= rng.logistic(size=N) > 0.3 * DATA["b"] - 1
DATA["grade"] = np.array(GRADES)[np.digitize(signal + rng.logistic(size=N), [0, 1.5])]


class Case(NamedTuple):
    family: object
    response: str
    options: dict
    terms: tuple = ("a", "g")


INFLATED = ("k", {"exposure": "time"}, ("a", "g", "inflate_b"))
CASES = {
    "negbin": Case(ma.NegativeBinomial(), "k", {"exposure": "time"}),
    "zip": Case(ma.ZeroInflated(inflation="b"), *INFLATED),
    "zinb": Case(ma.ZeroInflated("negative-binomial", inflation="b"), *INFLATED),
    "logit": Case(ma.Ordinal(levels=GRADES), "grade", {"offset": "log(time)"}),
    "probit": Case(ma.Ordinal("probit", levels=GRADES), "grade", {}),
    "multinomial": Case(ma.Multinomial(), "grade", {}),
}
every_case = pytest.mark.parametrize("name", CASES)
every_family = pytest.mark.parametrize("name", ["negbin", "zinb", "logit", "multinomial"])


def build(name, data=DATA, side="a + g", **options):
    family, response, own, _ = CASES[name]
    return ma.ModelAverage.from_formula(
        f"{response} ~ {side}", data, family=family, **own | options
    )


def statsmodels_model(name, terms, data):
    """The model, and the names of its parameters as we give them."""
    x = patsy.dmatrix("+".join(["1", *(t for t in terms if t != "inflate_b")]), data)
    names, time = x.design_info.column_names, data["time"].to_numpy()
    if name == "negbin":
        return sm.NegativeBinomialP(data["k"].values, x, exposure=time), [*names, "alpha"]
    if name in ("zip", "zinb"):
        z = patsy.dmatrix("b" if "inflate_b" in terms else "1", data)
        kind = sm.ZeroInflatedPoisson if name == "zip" else sm.ZeroInflatedNegativeBinomialP
        names = ["inflate_" + n for n in z.design_info.column_names] + names
        return kind(data["k"].values, x, z, exposure=time), names + ["alpha"] * (name == "zinb")
    if name == "multinomial":
        return sm.MNLogit(data["grade"], x), [f"{v}: {n}" for v in ("low", "mid") for n in names]
    codes, offset = data["grade"].map(GRADES.index).values, np.log(time) * (name == "logit")
    model = OrderedModel(codes, x[:, 1:] if terms else None, offset=offset, distr=name)
    return model, [*names[1:], "low/mid", "mid/high"]


class Plain:
    """One candidate: statsmodels' likelihood at its maximum, with numerical derivatives."""

    def __init__(self, name, terms, data=DATA):
        self.name, self.terms = name, terms
        self.model, names = statsmodels_model(name, terms, data)
        params = np.ravel(self.model.fit(method="bfgs", maxiter=500, disp=0).params, "F")
        if isinstance(self.model, OrderedModel):
            params[-2:] = self.model.transform_threshold_params(params)[1:-1]
        cov = np.linalg.inv(-approx_hess(params, lambda b: self.by_row(b).sum()))
        self.scores = approx_fprime(params, self.by_row, centered=True)
        self.params = pd.Series(params + cov @ self.scores.sum(axis=0), names)
        self.cov, self.llf = pd.DataFrame(cov, names, names), self.by_row(self.params.values).sum()

    def _own(self, params):
        if isinstance(self.model, OrderedModel):
            return np.append(params[:-1], np.log(params[-1] - params[-2]))
        return params.reshape(2, -1).T if self.name == "multinomial" else params

    def by_row(self, params, model=None):
        values = (model or self.model).loglikeobs(self._own(params))
        return values.sum(axis=1) if values.ndim == 2 else values

    def mean(self, params):
        return self.model.predict(self._own(params))[:4]

    def mean_var(self):
        slopes = approx_fprime(self.params.values, lambda b: self.mean(b).ravel(), centered=True)
        return np.einsum("ij,jk,ik->i", slopes, self.cov, slopes)

    def clustered(self):
        sums, k = pd.DataFrame(self.scores).groupby(DATA["id"].values).sum().values, len(self.cov)
        factor = 30 / 29 * (N - 1) / (N - k)
        return factor * np.diag(self.cov.values @ sums.T @ sums @ self.cov.values)


def subsets(name):
    terms = CASES[name].terms
    return [s for size in range(len(terms) + 1) for s in itertools.combinations(terms, size)]


@cache
def loop(name):
    return {" + ".join(terms) or "1": Plain(name, terms) for terms in subsets(name)}


@cache
def fitted(name):
    return build(name).fit("aic")


def check_average(res, name, variances):
    fits, weights = loop(name).values(), res.weights[list(loop(name))].to_numpy()
    table = pd.concat([pd.DataFrame({"coef": res.params, "std_err": res.bse}), res.family_params])
    params = pd.DataFrame([fit.params for fit in fits]).fillna(0)
    within = pd.DataFrame([pd.Series(variances(f), f.params.index) for f in fits]).fillna(0)
    assert sorted(table.index) == sorted(params.columns)
    assert_allclose(table["coef"][params.columns], weights @ params, atol=1e-6)
    total = weights @ (within + (params - weights @ params) ** 2)
    assert_allclose(table["std_err"][params.columns], np.sqrt(total), rtol=2e-4)


@every_case
@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic"])
def test_the_criteria_count_every_parameter(name, criterion):
    llf, k = np.array([(fit.llf, len(fit.params)) for fit in loop(name).values()]).T
    penalty = {"aic": 2 * k, "aicc": 2 * k * N / (N - k - 1), "bic": np.log(N) * k}[criterion]
    res = build(name).fit(criterion)
    assert_allclose(res.models[criterion][list(loop(name))], penalty - 2 * llf, rtol=1e-10)
    assert_allclose(res.weights[list(loop(name))], softmax(llf - penalty / 2), rtol=1e-6)


@every_case
def test_coefficients_and_family_parameters(name):
    check_average(fitted(name), name, lambda fit: np.diag(fit.cov))


@every_case
def test_clustered_errors(name):
    res = build(name).fit("aic", cov_type="cluster", cov_kwds={"groups": "id"})
    check_average(res, name, Plain.clustered)


def test_clustered_errors_are_statsmodels_own():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["id"]}}
    theirs = loop("negbin")["a + g"].model.fit(method="bfgs", gtol=1e-9, disp=0, **options)
    ours = build("negbin").fit(**options).full_model
    assert_allclose(ours.bse, theirs.bse[:-1], rtol=1e-5)


@every_case
def test_predictions_and_their_errors(name):
    res, fits = fitted(name), loop(name).values()
    weights, found = res.weights[list(loop(name))], res.get_prediction(DATA.head(4))
    means = np.array([fit.mean(fit.params.values).ravel() for fit in fits])
    variance = weights @ ([fit.mean_var() for fit in fits] + (means - weights @ means) ** 2)
    assert_allclose(np.ravel(res.predict(DATA.head(4))), weights @ means, rtol=1e-6)
    assert_allclose(np.ravel(found.se_mean), np.sqrt(variance), rtol=2e-4)
    table = found.summary_frame(method="mixture")
    assert table["mean"].between(table["mean_ci_lower"], table["mean_ci_upper"]).all()


@every_case
def test_a_submodel_is_that_candidate(name):
    ours, theirs = fitted(name).submodel("g"), loop(name)["g"]
    assert_allclose(ours.params, theirs.params[ours.params.index], atol=1e-6)
    assert_allclose(ours.predict(DATA.head(4)), theirs.mean(theirs.params.values), rtol=1e-6)
    assert_allclose(ours.aic, 2 * len(theirs.params) - 2 * theirs.llf)
    assert all(own in str(ours.summary()) for own in theirs.params.index)


@pytest.mark.parametrize("name", ["negbin", "zip", "logit", "multinomial"])
def test_cross_validated_likelihood(name):
    terms, folds, total = CASES[name].terms, KFold(2, shuffle=True, random_state=0), 0
    for train, test in folds.split(DATA):
        fit = Plain(name, terms, DATA.iloc[train])
        total += fit.by_row(
            fit.params.values, statsmodels_model(name, terms, DATA.iloc[test])[0]
        ).sum()
    one = build(name, keep=terms)
    assert_allclose(one.fit(ma.CrossValidation(folds)).criterion, -2 * total, rtol=1e-7)
    assert_allclose(ma.evaluate(one, ["aic"], folds).table["loss"], -2 * total / N, rtol=1e-7)
    score = ma.evaluate(one, ["aic"], folds, loss="log-score").table["loss"]
    assert_allclose(score, -total / N, rtol=0.02)
    stacked = build(name).fit(ma.CrossValidation(folds))
    assert stacked.criterion <= stacked.models["cv"].min() + 1e-9
    assert stacked.optimality_gap < 1e-6


@every_family
def test_whole_weights_repeat_rows(name):
    weighted = build(name, sample_weight="copies", weight_type="precision").fit("aic")
    repeated = build(name, DATA.loc[DATA.index.repeat(DATA["copies"])]).fit("aic")
    for member in ("inclusion", "params", "bse", "family_params"):
        assert_allclose(getattr(weighted, member), getattr(repeated, member), rtol=1e-5)


@every_family
def test_units_order_and_reference_level_do_not_matter(name):
    other = DATA.assign(a=DATA["a"] * 1e8 + 1e12, b=DATA["b"] * 1e-8).iloc[::-1]
    res = build(name, other, "C(g, Treatment('w')) + a").fit("aic")
    assert_allclose(res.weights, fitted(name).weights, rtol=1e-6)
    assert_allclose(res.fittedvalues.iloc[::-1], fitted(name).fittedvalues, rtol=1e-6)


@every_family
def test_listed_formulas_and_arrays(name):
    family, response, options, terms = CASES[name]
    formulas = [f"{response} ~ a", f"{response} ~ g"]
    listed = ma.ModelAverage.from_formulas(formulas, DATA, family=family, **options).fit()
    labels = [" + ".join([term, *terms[2:]]) for term in "ag"]
    assert_allclose(listed.models["llf"], [loop(name)[label].llf for label in labels])
    exog = (
        DATA[["a", "b", "time"]] if name == "logit" else sm.add_constant(DATA[["a", "b", "time"]])
    )
    exog = exog if options else exog.drop(columns="time")
    arrays = ma.ModelAverage(DATA[response], exog, family=family, **options).fit()
    expected = build(name, side="a + b").fit()
    assert_allclose(arrays.weights, expected.weights, rtol=1e-6)
    assert_allclose(arrays.predict(exog.head()), expected.predict(DATA.head()), rtol=1e-6)


@every_family
def test_candidate_spaces_priors_and_selection(name):
    bic = pd.Series({k: np.log(N) * len(f.params) - 2 * f.llf for k, f in loop(name).items()})
    for candidates in ("nested", [["a"], ["g"]], ma.AllSubsets(exclusive=["a", "g"])):
        weights = build(name, candidates=candidates).fit().weights
        assert_allclose(weights, softmax(-bic[weights.index] / 2), rtol=1e-6)
    model = build(name)
    assert model.fit(ma.Select()).weights.index[0] == bic.idxmin()
    assert model.fit(ma.Select(stepwise="both")).weights.index[0] == bic.idxmin()
    assert len(model.fit(ma.Select("cv")).weights) == 1
    res = model.fit(ma.InformationCriterion("bic", model_prior=ma.Bernoulli(0.2)))
    expected = softmax(res.models["size"] * np.log(0.25) - bic[res.weights.index] / 2)
    assert_allclose(res.weights, expected, rtol=1e-6)


@every_family
def test_dependent_and_constant_columns(name):
    data = DATA.assign(twice=2 * DATA["a"], flat=1.0)
    with pytest.warns(ma.DataWarning, match="flat"):
        model = build(name, data, "a + g + twice + flat")
    with pytest.warns(ma.CandidateWarning, match="rank-deficient"):
        res = model.fit()
    assert res.n_models == 3 * len(loop(name)) // 2
    assert_allclose(res.models["llf"][list(loop(name))], [f.llf for f in loop(name).values()])


@every_family
def test_a_bootstrap_draw_is_a_fit_to_resampled_rows(name):
    found = fitted(name).bootstrap(2, "pairs", rng=1).draws.iloc[0]
    rows = np.random.default_rng([1, 0]).integers(N, size=N)
    assert_allclose(found, build(name, DATA.iloc[rows]).fit("aic").params, atol=1e-6)


@every_family
def test_reports_and_pickles(name):
    res, new = fitted(name), DATA.head(3).assign(a=[1.0, np.nan, 2.0])
    again = pickle.loads(pickle.dumps(res))
    assert str(again.summary()) == str(res.summary())
    assert all(own in str(res.summary()) for own in [*res.params.index, *res.family_params.index])
    assert again.predict(new).equals(res.predict(new))
    assert list(np.isnan(pd.DataFrame(res.predict(new))).all(axis=1)) == [False, True, False]
    assert eval(repr(CASES[name].family), vars(ma)) == CASES[name].family
