"""Fits of pyfixest, lifelines and linearmodels in `compare`, against their own tables."""

import linearmodels as lm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import modelavg as ma
from modelavg.engines.external.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def test_pyfixest(sample):
    pf = pytest.importorskip("pyfixest")
    fits = {
        "within": pf.feols("y ~ a + g | id + tries", sample, vcov={"CRV1": "id + tries"}),
        "IV": pf.feols("y ~ b | a ~ wins", sample, vcov="hetero"),
        "PPML": pf.fepois("k ~ a | id", sample, vcov={"CRV1": "id"}),
        "logit": pf.feglm("z ~ a", sample, family="logit"),
    }
    comparison = ma.compare(fits)
    for name, fit in fits.items():
        assert_allclose(comparison.params[name][fit.coef().index], fit.coef())
        assert_allclose(comparison.bse[name][fit.coef().index], fit.se())
        pvalues = 2 * stats.t.sf(abs(fit.tstat()), read(fit).interval_df)
        assert_allclose(pvalues, fit.pvalue(), atol=1e-12)
    assert "id (20), tries (6)" in str(comparison) and "20 and 6" in str(comparison)
    with pytest.raises(TypeError, match="to_list"):
        ma.compare({"several": pf.feols("y ~ csw(a, b)", sample)})
    with pytest.raises(TypeError, match="Estimates"):
        ma.average([fits["IV"]])


def test_lifelines_bic_counts_events_as_ours_does(sample):
    lifelines = pytest.importorskip("lifelines")
    theirs = lifelines.WeibullAFTFitter().fit(sample[["p", "z", "a"]], "p", "z")
    ours = ma.ModelAverage.from_formula("p ~ a", sample, family=ma.AFT("z")).fit("bic").full_model
    text = str(ma.compare({"theirs": theirs, "ours": ours}).summary(criteria=True))
    expected = np.log(sample["z"].sum()) * 3 - 2 * theirs.log_likelihood_
    assert_allclose(list(map(float, text.split("BIC")[1].split()[:2])), expected, atol=1e-3)


def test_lifelines(sample):
    lifelines = pytest.importorskip("lifelines")
    data = sample[["p", "z", "a", "b", "id"]]
    fits = {
        "Cox": lifelines.CoxPHFitter().fit(data, "p", "z", cluster_col="id"),
        "Weibull": lifelines.WeibullAFTFitter().fit(data, "p", "z", formula="a + b"),
    }
    model = ma.ModelAverage.from_formula("p ~ a + b", data, family=ma.Cox("z"))
    ours = model.fit("aic").full_model.get_robustcov_results("cluster", groups=data["id"])
    comparison = ma.compare({**fits, "ours": ours})
    assert_allclose(comparison.params["Cox"].dropna(), ours.params, rtol=1e-4)
    assert_allclose(comparison.bse["Cox"].dropna(), fits["Cox"].standard_errors_)
    assert comparison.bse["Weibull"]["a"] == fits["Weibull"].standard_errors_["lambda_", "a"]
    assert str(comparison).split("No. Clusters")[1].split()[:2] == ["20", "20"]
    with pytest.raises(TypeError, match="not fitted"):
        ma.compare({"Cox": lifelines.CoxPHFitter()})

    weibull = fits["Weibull"]
    estimates = ma.Estimates(weibull.params_, weibull.variance_matrix_.iloc[::-1, ::-1])
    results = ma.average([estimates], "equal")
    assert_allclose(results.bse["lambda_: b"], weibull.standard_errors_["lambda_", "b"])
    assert list(results.inclusion.index) == ["lambda_: a", "lambda_: b"]


def test_linearmodels_clusters_are_counted(sample):
    panel = sample.assign(t=np.arange(120) // 20).set_index(["id", "t"])
    both = {"cluster_entity": True, "cluster_time": True}
    fits = {
        "20 and 6": lm.PanelOLS.from_formula("y ~ a", panel).fit(cov_type="clustered", **both),
        "20": lm.RandomEffects.from_formula("y ~ a", panel).fit(
            cov_type="clustered", cluster_entity=True
        ),
        "3": lm.IVGMM.from_formula("y ~ [a ~ wins]", sample).fit(
            cov_type="clustered", clusters=sample["g"].factorize()[0]
        ),
        "6": lm.AbsorbingLS(sample["y"], sample["a"], absorb=sample[["id"]].astype("category")).fit(
            cov_type="clustered", clusters=sample["tries"]
        ),
    }
    for count, fit in fits.items():
        line = str(ma.compare({"fit": fit})).split("No. Clusters")[1].splitlines()[0]
        assert line.strip() == count
    alone = lm.PanelOLS.from_formula("y ~ a", panel).fit(cov_type="clustered")
    assert_allclose(ma.average([alone], "equal").bse, alone.std_errors)
