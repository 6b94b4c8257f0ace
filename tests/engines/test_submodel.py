"""Every public member of a submodel equals that of an independent fit, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.datasets import grunfeld

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SIDE, POISSON = "g + a + b", sm.families.Poisson()
GAMMA = sm.families.Gamma(sm.families.links.Log())
TIGHT = {"tol": 1e-13}


def ours(data, response, method="aic", fit=None, **options):
    model = ma.ModelAverage.from_formula(f"{response} ~ {SIDE}", data, **options)
    return model.fit(method, **(fit or {})).full_model


def with_dummies(data, weights=1.0, **options):
    return smf.wls(f"y ~ {SIDE} + C(id)", data, weights=weights).fit(**options)


CASES = {
    "OLS": lambda d: (ours(d, "y"), smf.ols(f"y ~ {SIDE}", d).fit()),
    "WLS, HC3": lambda d: (
        ours(d, "y", sample_weight="w", fit={"cov_type": "HC3"}),
        smf.wls(f"y ~ {SIDE}", d, weights=d["w"]).fit(cov_type="HC3"),
    ),
    "absorbed": lambda d: (ours(d, "y", absorb="id"), with_dummies(d)),
    "absorbed, weighted, HC3": lambda d: (
        ours(d, "y", absorb="id", sample_weight="w", fit={"cov_type": "HC3"}),
        with_dummies(d, d["w"], cov_type="HC3"),
    ),
    "Poisson, exposure": lambda d: (
        ours(d, "wins", family="poisson", exposure="tries"),
        smf.glm(f"wins ~ {SIDE}", d, family=POISSON, exposure=d["tries"]).fit(**TIGHT),
    ),
    "quasi-Poisson": lambda d: (
        ours(d, "k", ma.InformationCriterion("aic", dispersion=2.5), family="poisson"),
        smf.glm(f"k ~ {SIDE}", d, family=POISSON).fit(scale=2.5, **TIGHT),
    ),
    "gamma, weighted": lambda d: (
        ours(d, "p", family=GAMMA, sample_weight="w"),
        smf.glm(f"p ~ {SIDE}", d, family=GAMMA, var_weights=d["w"]).fit(**TIGHT),
    ),
    "trials": lambda d: (
        ours(d, "wins", family="logit", trials="tries"),
        smf.glm(f"wins + I(tries - wins) ~ {SIDE}", d, family=sm.families.Binomial()).fit(**TIGHT),
    ),
    "negative binomial": lambda d: (
        ours(d, "k", family="negative-binomial"),
        smf.negativebinomial(f"k ~ {SIDE}", d).fit(method="newton", disp=0),
    ),
}
#: Members that the reference defines otherwise. Beside absorbed effects they count the rows that
#: the effects leave, and are within; a discrete model's `fittedvalues` are its linear predictor.
#: statsmodels' `get_prediction` drops the sample's exposure, and fails under a fixed scale.
OTHERWISE = {
    "absorbed": {"llf", "aic", "bic", "rsquared"},
    "absorbed, weighted, HC3": {"llf", "aic", "bic", "rsquared", "get_prediction"},
    "negative binomial": {"fittedvalues", "get_prediction"},
    "Poisson, exposure": {"get_prediction"},
    "quasi-Poisson": {"get_prediction"},
}
CALLS = {
    "conf_int": lambda fit: fit.conf_int(0.1),
    "cov_params": lambda fit: fit.cov_params(),
    "t_test": lambda fit: fit.t_test("a = b").summary_frame(),
    "f_test": lambda fit: fit.f_test("a = 0.5, b").pvalue,
    "wald_test": lambda fit: fit.wald_test("a = 0.5, b", scalar=True).pvalue,
    "wald_test_terms": lambda fit: fit.wald_test_terms(scalar=True).table.astype(float),
    "predict": lambda fit: np.asarray(fit.predict()),
    "get_prediction": lambda fit: fit.get_prediction().summary_frame().to_numpy()[:, :4],
    "get_influence": lambda fit: fit.get_influence().cooks_distance[0],
    "get_hat_matrix_diag": lambda fit: fit.get_hat_matrix_diag(),
    "outlier_test": lambda fit: fit.outlier_test(),
    "info_criteria": lambda fit: fit.info_criteria("bic"),
    "pseudo_rsquared": lambda fit: fit.pseudo_rsquared(),
}


def assert_same(value, expected, name):
    if isinstance(value, pd.Series | pd.DataFrame) and hasattr(expected, "reindex_like"):
        expected = expected.reindex_like(value)
    assert_allclose(value, expected, rtol=2e-5, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_every_member_is_the_references_or_is_refused(sample, case):
    submodel, reference = CASES[case](sample)
    submodel, compared = pickle.loads(pickle.dumps(submodel)), set()
    skipped = OTHERWISE.get(case, set())
    for name in sorted({name for name in dir(reference) if name[0] != "_"} - skipped):
        try:
            value = getattr(submodel, name)
        except AttributeError as error:
            assert "statsmodels does not fit it" in str(error) or not hasattr(reference, name)
            continue
        if name in CALLS:
            assert_same(CALLS[name](submodel), CALLS[name](reference), name)
        elif isinstance(value, float | int | np.number | np.ndarray | pd.Series | pd.DataFrame):
            assert_same(value, getattr(reference, name), name)
        else:
            continue
        compared.add(name)
    assert {"params", "bse", "pvalues", "conf_int", "t_test", "predict"} <= compared
    assert "g[T.v]" in submodel.summary().as_text()


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_another_covariance_knows_of_absorbed_effects(sample, cov_type):
    robust = ours(sample, "y", absorb="id").get_robustcov_results(cov_type)
    reference = with_dummies(sample, cov_type=cov_type, use_t=True)
    assert_same(robust.conf_int(), reference.conf_int(), cov_type)
    with pytest.raises(AttributeError, match="get_robustcov_results"):
        _ = robust.HC3_se
    with pytest.raises(ValueError, match="absorbed effects"):
        robust.get_prediction()


def test_an_offset_is_in_the_fitted_values_under_any_covariance(sample):
    submodel = ours(sample, "y", offset="c")
    reference = smf.ols(f"I(y - c) ~ {SIDE}", sample).fit(cov_type="HC1", use_t=True)
    robust = submodel.get_robustcov_results()
    for values in (submodel.fittedvalues, robust.predict(sample), sample["y"] - robust.resid):
        assert_allclose(values, reference.fittedvalues + sample["c"])
    assert_allclose(robust.pvalues, reference.pvalues)


def test_a_glms_prediction_has_its_exposure_and_dispersion(sample):
    submodel, reference = CASES["Poisson, exposure"](sample)
    method = ma.InformationCriterion("aic", dispersion=4)
    quasi = ours(sample, "wins", method, family="poisson", exposure="tries")
    expected = reference.get_prediction(sample, exposure=sample["tries"])
    assert_allclose(submodel.get_prediction().conf_int(), expected.conf_int(), rtol=1e-6)
    assert_allclose(quasi.get_prediction().se_mean, 2 * expected.se_mean, rtol=1e-6)


def test_a_glms_distribution_takes_raw_rows(sample):
    submodel, new = ours(sample, "wins", family="logit", trials="tries"), sample.head(3)
    assert_allclose(submodel.get_distribution(new).mean(), submodel.predict(new) * new["tries"])


@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_full_model_of_dependent_columns_gives_only_what_it_identifies(sample, family):
    data = sample.assign(total=sample["a"] + sample["b"])
    with pytest.warns(ma.CandidateWarning):
        model = ma.ModelAverage.from_formula("wins ~ a + b + total + c", data, family=family)
        full = model.fit("aic").full_model
    reference = smf.glm("wins ~ a + b + c", data, family=family and POISSON).fit(**TIGHT)
    assert full.params[["a", "b", "total"]].isna().all()
    assert_allclose([full.params["c"], full.bse["c"]], [reference.params["c"], reference.bse["c"]])


def test_a_clustered_submodel_has_the_interval_of_its_average():
    data, cov = grunfeld.load_pandas().data, {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    for options in ({}, {"absorb": "firm"}, {"family": GAMMA}):
        res = ma.ModelAverage.from_formula("invest ~ value", data, keep=["value"], **options).fit(
            "equal", **cov
        )
        assert_allclose(res.full_model.conf_int(), res.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("member", ["remove_data()", "t_test_pairwise('g')"])
def test_what_statsmodels_cannot_do_without_the_formula_is_refused(sample, member):
    with pytest.raises(TypeError, match="cannot be removed|Use t_test"):
        eval(f"fit.{member}", {"fit": ours(sample, "y")})


def test_a_mixed_models_wald_tests_are_those_of_its_intervals(sample):
    data = sample.assign(site=sample["id"] % 6, treated=sample["id"] % 2)

    def full_model(side):
        model = ma.ModelAverage.from_formula(f"y ~ {side}", data, family=ma.Mixed("site"))
        return model.fit().full_model

    full, recoded = full_model("treated + a"), full_model("treated + I(a - treated)")
    assert_allclose(full.t_test("treated + a").tvalue, recoded.tvalues["treated"], rtol=1e-5)
    assert_allclose(full.t_test("treated + a").pvalue, recoded.pvalues["treated"], rtol=1e-3)
    each = full.t_test(np.eye(3))
    assert_allclose(each.summary_frame()["P>|t|"], full.pvalues)
    assert_allclose(each.conf_int(), full.conf_int())
    assert "c2" in str(each)
    for pair in ("treated = 0, a", {"treated": 0, "a": 0}, (np.eye(3)[1:], [0, 0])):
        assert_allclose(full.t_test(pair).pvalue, full.pvalues[1:])
    for name in ("treated", "a"):
        assert_allclose(full.t_test(name).pvalue, full.pvalues[name])
        assert_allclose(full.f_test(name).pvalue, full.pvalues[name])


@pytest.mark.parametrize(("response", "family"), [("y", None), ("k", "negative-binomial")])
@pytest.mark.parametrize("weights", [{}, {"sample_weight": "tries", "weight_type": "frequency"}])
def test_other_errors_may_name_any_column_of_the_data(sample, response, family, weights):
    options = {"family": family, **weights}
    want = ours(
        sample, response, fit={"cov_type": "cluster", "cov_kwds": {"groups": "id"}}, **options
    )
    again = ours(sample, response, **options).get_robustcov_results("HC0")
    assert_allclose(again.get_robustcov_results("cluster", groups="id").bse, want.bse, rtol=1e-7)


def test_other_errors_need_the_order_that_a_fit_does(sample):
    shuffled = sample.set_axis(pd.date_range("2001", periods=len(sample))).sample(
        frac=1, random_state=0
    )
    with pytest.raises(ValueError, match="in order of time"):
        ours(shuffled, "y").get_robustcov_results("HAC", maxlags=2)
