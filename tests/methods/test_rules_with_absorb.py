"""Absorbing a factor gives what its kept dummies give, for rules that count no rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore:The kept terms have .* dummies")


@pytest.mark.parametrize(
    ("method", "cov_type"),
    [
        ("wals", "nonrobust"),
        (ma.PlugIn("a"), "nonrobust"),
        (ma.PlugIn("a"), "HC3"),
        (ma.Select("fic", focus="a"), "HC1"),
        (ma.WaldCriterion("aic"), "HC2"),
    ],
    ids=str,
)
def test_it_equals_dummies(sample, method, cov_type):
    def fit(formula, **options):
        model = ma.ModelAverage.from_formula(formula, sample, sample_weight="w", **options)
        return model.fit(method, cov_type=cov_type)

    absorbed = fit("y ~ a + b + c + e", absorb="id", keep="a")
    dummies, names = fit("y ~ a + b + c + e + C(id)", keep=["a", "C(id)"]), list("abce")
    assert_allclose(absorbed.params, dummies.params[names], atol=1e-9)
    assert_allclose(absorbed.bse, dummies.bse[names], atol=1e-9)
    assert_allclose(absorbed.fittedvalues, dummies.fittedvalues)
    if cov_type == "nonrobust":
        assert_allclose(*(res.get_prediction().se_obs for res in (absorbed, dummies)))


@pytest.mark.parametrize("method", [ma.BMA("robust"), ma.WaldCriterion("bic"), "wals"], ids=str)
def test_two_periods_equal_first_differences(sample, method):
    data = sample.assign(unit=np.arange(120) // 2, late=np.arange(120) % 2)
    changes = data[list("yabc")].diff().iloc[1::2]
    absorbed = ma.ModelAverage.from_formula(
        "y ~ late + a + b + c", data, absorb="unit", keep="late"
    )
    ours, theirs = absorbed.fit(method), ma.ModelAverage.from_formula("y ~ .", changes).fit(method)
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse])
