"""New rows need what the predicting models read, and an absent weight is pointed out."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.exceptions import DataWarning, InferenceWarning

from_formula = ma.ModelAverage.from_formula


def test_a_submodel_needs_only_its_own_columns(sample):
    ours = from_formula("y ~ a + bs(a, df=4):b + g", sample).fit().submodel("a")
    new = sample[["a"]] * 10
    assert_allclose(ours.predict(new), smf.ols("y ~ a", sample).fit().predict(new))


def test_a_submodel_points_out_an_absent_weight(sample):
    ours = from_formula("y ~ a", sample, sample_weight="w").fit().submodel("a")
    ours.predict({"a": 0.5})
    with pytest.warns(DataWarning, match="no sample_weight='w'"):
        ours.get_prediction({"a": 0.5})


FITS = {
    "formula": lambda d: from_formula("y ~ a + log(w) + g + a:c", d).fit(),
    "arrays": lambda d: ma.ModelAverage(d.y, sm.add_constant(d[["a", "c"]])).fit(),
    "absorbed": lambda d: from_formula("y ~ a + c + g", d, absorb="id").fit(),
    "inflated": lambda d: from_formula(
        "I(k * (e < 1)) ~ a + g", d, family=ma.ZeroInflated("poisson", inflation="e + c")
    ).fit(),
    "elsewhere": lambda d: ma.average([smf.ols(f, d).fit() for f in ("y ~ a", "y ~ a + c + g")]),
}


@pytest.mark.parametrize("kind", FITS)
def test_after_restrict_the_other_columns_may_be_absent(sample, kind):
    res, rows = FITS[kind](sample).restrict(top=1), sample.assign(const=1)[:4]
    expected, new = res.get_prediction().summary_frame()[:4], rows[["const", "a", "e", "id"]]
    assert_allclose(res.get_prediction(rows).summary_frame(), expected)
    for given in (new, new.assign(c=np.nan, w=-1, g="unseen")):
        assert_allclose(res.predict(given), expected["mean"])
        assert_allclose(res.predict(given, by_model=True).iloc[:, 0], expected["mean"])
    with pytest.warns(InferenceWarning, match="full model's, and is NaN"):
        table = res.get_prediction(new).summary_frame()
    of_full = ["mean_ci_lower", "mean_ci_upper", "full_mean"]
    assert table[of_full].isna().all(axis=None)
    assert_allclose(table.drop(columns=of_full), expected.drop(columns=of_full))
    assert res.get_prediction(rows.assign(c=np.nan)).summary_frame()[of_full].isna().all(axis=None)
    with pytest.raises(ValueError, match="'a'"):
        res.predict(rows.drop(columns="a"))


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: from_formula("y ~ a", d, sample_weight="w").fit(),
        lambda d: from_formula("y ~ a", d, sample_weight=d.w).fit(),
        lambda d: from_formula("wins ~ a", d, family="logit", trials="tries").fit(),
        lambda d: ma.average([smf.wls(f, d, weights=d.w).fit() for f in ("y ~ 1", "y ~ a")]),
    ],
)
def test_an_absent_weight_is_pointed_out_where_it_matters(sample, fit):
    res = fit(sample)
    res.predict(sample[["a"]]), res.get_prediction()
    with pytest.warns(DataWarning, match="new rows have no .* to be 1"):
        res.get_prediction(sample[["a"]])
