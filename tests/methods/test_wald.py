"""Weights by Wald statistics, against statsmodels' tests and refits without each cluster."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import softmax

import modelavg as ma

LABELS = [" + ".join(s) or "1" for k in range(4) for s in itertools.combinations("bcg", k)]
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def wald(full, cov, fits):
    outside = (~full.params.index.isin(fit.params.index) for fit in fits)
    b, cov = full.params.to_numpy(), np.asarray(cov)
    return np.array([b[out] @ np.linalg.solve(cov[np.ix_(out, out)], b[out]) for out in outside])


def jackknifed(fit, data, labels):
    params = fit(data).params
    changes = np.array([fit(data[labels != label]).params - params for label in labels.unique()])
    return (1 - 1 / len(changes)) * changes.T @ changes


def check(res, fits, statistics, cost):
    weights = softmax(-(statistics + cost * np.array([len(fit.params) for fit in fits])) / 2)
    assert_allclose(res.models["wald"][LABELS], statistics, rtol=1e-6, atol=1e-12)
    assert_allclose(res.weights[LABELS], weights, rtol=1e-6)
    params = np.array([fit.params.reindex(res.params.index, fill_value=0) for fit in fits])
    errors = np.array([fit.bse.reindex(res.params.index, fill_value=0) for fit in fits])
    assert_allclose(res.params, weights @ params, rtol=1e-6)
    assert_allclose(res.bse**2, weights @ (errors**2 + (params - weights @ params) ** 2), rtol=1e-6)


def averaged(sample, response="y", **options):
    return ma.ModelAverage.from_formula(f"{response} ~ a + b + c + g", sample, keep="a", **options)


@pytest.mark.parametrize(
    ("kind", "options"), [("nonrobust", {}), ("HC1", {}), ("HC3", {}), ("HAC", {"maxlags": 2})]
)
def test_the_statistic_follows_cov_type(sample, kind, options):
    models = (smf.wls(f"y ~ a + {label}", sample, weights=sample["w"]) for label in LABELS)
    fits = [model.fit(cov_type=kind, cov_kwds=options) for model in models]
    for name, cost in (("aic", 2), ("bic", np.log(120))):
        method = ma.WaldCriterion(name)
        res = averaged(sample, sample_weight="w").fit(method, cov_type=kind, cov_kwds=options)
        check(res, fits, wald(fits[-1], fits[-1].cov_params(), fits), cost)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("k", sm.families.Poisson())])
def test_clusters_are_left_out_and_counted(sample, response, family):
    def fit(data, label=LABELS[-1], **options):
        formula = f"{response} ~ a + {label}"
        model = smf.glm(formula, data, family=family) if family else smf.ols(formula, data)
        return model.fit(tol=1e-12, **options) if family else model.fit(**options)

    options = {"cov_type": "cluster", "cov_kwds": {"groups": sample["id"]}}
    fits = [fit(sample, label, **options) for label in LABELS]
    res = averaged(sample, response, family=family).fit(ma.WaldCriterion(), **CLUSTERED)
    check(res, fits, wald(fits[-1], jackknifed(fit, sample, sample["id"]), fits), np.log(20))
    text = " ".join(str(res.summary()).split())
    assert "covariance of 20 clusters" in text and "rows as independent" not in text


def test_two_ways_of_clustering(sample):
    data = sample.assign(period=np.arange(120) // 10)

    def fit(rows):
        return sm.OLS(rows["y"], rows[["w", "a", "b"]]).fit()

    ways = data["id"], data["period"], data["id"] + 20 * data["period"]
    first, second, both = (jackknifed(fit, data, labels) for labels in ways)
    model = ma.ModelAverage(data["y"], data[["w", "a", "b"]], keep=["w", "a"])
    groups = {"groups": data[["id", "period"]]}
    res = model.fit(ma.WaldCriterion(), cov_type="cluster", cov_kwds=groups)
    statistic = fit(data).params["b"] ** 2 / (first + second - both)[2, 2]
    assert_allclose(res.inclusion["b"], 1 / (1 + np.exp((np.log(12) - statistic) / 2)))


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 13)) + rng.normal(size=(300, 1))).add_prefix("x")
    data["y"] = data @ (0.5 ** np.arange(13)) + data["x1"] * rng.normal(size=300)
    return data.assign(z=(data["y"] > 0).astype(int), id=np.arange(300) % 60)


@pytest.mark.parametrize("candidates", ["all", ma.AllSubsets(max_size=2)], ids=["tree", "batches"])
def test_means_are_exact_beyond_the_retained_models(wide, candidates):
    formula = "y ~ . - z - id" + " - x9 - x10 - x11 - x12" * (candidates == "all")
    model = ma.ModelAverage.from_formula(formula, wide, candidates=candidates)
    method = ma.WaldCriterion("aic", model_prior=ma.Dilution(power=0.1))
    few, every = (model.fit(method, retain=retain, **CLUSTERED) for retain in (3, 5000))
    listed = every.restrict(mass=1)
    assert_allclose(few.params, listed.params, atol=1e-12)
    assert_allclose(few.cov_params("between"), listed.cov_params("between"), atol=1e-12)
    assert_allclose(few.sigma2, listed.sigma2)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("z", "logit")])
def test_sampling(wide, response, family):
    formula = f"{response} ~ " + " + ".join(wide.columns[:8])
    model = ma.ModelAverage.from_formula(formula, wide, family=family)
    exact, sampled = (
        model.fit(ma.WaldCriterion(), cov_type="HC0", search=search)
        for search in ("enumerate", ma.MCMC(8000, chains=64))
    )
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)
    assert_allclose((sampled.params - exact.params) / exact.bse, 0, atol=0.05)


@pytest.mark.parametrize(("response", "family"), [("y", None), ("k", "poisson")])
def test_a_total_beside_its_parts(sample, response, family):
    data = sample.assign(c=sample["a"] + sample["b"])
    model = ma.ModelAverage.from_formula(f"{response} ~ a + b + c", data, family=family)
    with pytest.warns(ma.CandidateWarning, match="rank-deficient"):
        statistics = model.fit(ma.WaldCriterion(), **CLUSTERED).models["wald"]
    other = ma.ModelAverage.from_formula(f"{response} ~ c + b", data, family=family)
    wanted = other.fit(ma.WaldCriterion(), **CLUSTERED).models["wald"]
    assert_allclose(statistics[["1", "b", "c"]], wanted[["1", "b", "c"]], rtol=1e-6)
    assert_allclose(statistics[["a + b", "a + c", "b + c"]], 0, atol=1e-9)


def test_units_and_collinearity_do_not_matter(sample):
    def fit(data):
        formula = "y ~ " + " + ".join(f"I(w**{power})" for power in range(1, 7))
        model = ma.ModelAverage.from_formula(formula, data, candidates="nested")
        return model.fit(ma.WaldCriterion("aic"), **CLUSTERED).weights

    assert_allclose(
        fit(sample.assign(y=1e9 * sample["y"], w=sample["w"] + 10)), fit(sample), rtol=1e-4
    )


def test_too_few_clusters(sample):
    def fit(count):
        groups = {"groups": np.arange(120) % count}
        return averaged(sample).fit(ma.WaldCriterion(), cov_type="cluster", cov_kwds=groups)

    with pytest.raises(ValueError, match="4 clusters for 4 optional columns"):
        fit(4)
    with pytest.warns(ma.InferenceWarning, match="5 clusters for 4 optional columns"):
        fit(5)


def test_a_term_that_rests_on_one_row_warns(sample):
    model = averaged(sample.assign(c=1.0 * (np.arange(120) == 3)))
    with pytest.warns(ma.InferenceWarning, match=f"fit the rows {sample.index[3]} exactly"):
        assert model.fit(ma.WaldCriterion(), cov_type="HC1").inclusion["c"] < 0.1
    assert model.fit(ma.WaldCriterion(), **CLUSTERED).inclusion["c"] < 0.3


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_an_evaluation_by_cluster_weighs_by_cluster(sample):
    from sklearn.model_selection import PredefinedSplit

    test = sample["id"] < 5
    folds, methods = PredefinedSplit(np.where(test, 0, -1)), {"Wald": ma.WaldCriterion()}
    found = ma.evaluate(averaged(sample), methods, cv=folds, clusters="id").predictions["Wald"]
    wanted = averaged(sample[~test]).fit(methods["Wald"], **CLUSTERED).predict(sample[test])
    assert_allclose(found, wanted)


def test_other_methods_point_here(sample):
    model, advice = averaged(sample), r"WaldCriterion\(\).*CrossValidation\(clusters="
    for method, noted in [
        ("bic", True),
        ("jackknife", True),
        ("cv", True),
        (ma.Select("aic"), True),
        (ma.CrossValidation(clusters="id"), False),
        (ma.PlugIn("a"), False),
    ]:
        text = " ".join(str(model.fit(method, **CLUSTERED).summary()).split())
        assert ("treat rows as independent" in text) == ("WaldCriterion" in text) == noted
    assert "independent" not in str(model.fit(cov_type="HC1").summary())
    with pytest.raises(ValueError, match=advice):
        model.fit("bma", **CLUSTERED)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("absorb", [["id"], ["id", "g"], ["g"]], ids="+".join)
def test_absorbed_effects_are_estimated_again_without_each_cluster(sample, absorb):
    dummies = pd.get_dummies(sample[absorb].astype(str), dtype=float)

    def fit(rows):
        exog = rows[["a", "b"]].join(dummies)
        return sm.WLS(rows["y"], exog, rows["w"]).fit()

    model = ma.ModelAverage.from_formula("y ~ a + b", sample, absorb=absorb, sample_weight="w")
    b, cov = fit(sample).params.to_numpy()[:2], jackknifed(fit, sample, sample["id"])[:2, :2]
    found = model.fit(ma.WaldCriterion(), **CLUSTERED).models["wald"]
    assert_allclose(found[["b", "a", "1"]], [*b**2 / cov.diagonal(), b @ np.linalg.solve(cov, b)])
