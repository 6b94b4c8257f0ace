"""`compare` shows each fit's own numbers, in the right row and column."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma


@pytest.fixture(scope="module")
def model(sample):
    return ma.ModelAverage.from_formula("y ~ a + b + g + e", sample)


@pytest.fixture(scope="module")
def fits(sample, model):
    return {
        "OLS": smf.ols("y ~ c + a", sample).fit(cov_type="HC1"),
        "pick": model.fit(ma.Select("bic")),
        "BMA": model.fit("bma"),
        "full": model.fit().full_model,
    }


def line(summary, start):
    return next(row for row in str(summary).splitlines() if row.startswith(start)).split()


def test_frames_hold_each_fits_numbers(fits):
    found = ma.compare(fits)
    for name, fit in fits.items():
        assert found.params[name].dropna().to_dict() == fit.params.to_dict()
        assert found.bse[name].dropna().to_dict() == fit.bse.to_dict()
    assert list(found.inclusion) == list(found.weights) == ["pick", "BMA"]
    assert found.inclusion["BMA"].to_dict() == fits["BMA"].inclusion.to_dict()
    assert found.weights["BMA"].to_dict() == fits["BMA"].weights.to_dict()
    assert sorted(found.weights["pick"]) == [0] * 15 + [1]


def test_a_weight_that_was_not_retained_is_unknown(model):
    weights = ma.compare({"all": model.fit("aic"), "few": model.fit("aic", retain=3)}).weights
    assert weights.count().tolist() == [16, 3]


def test_what_a_fit_leaves_out_is_blank_in_the_table_and_the_plot(fits):
    found = ma.compare(fits)
    assert fits["pick"].inclusion["e"] == 0
    assert line(found, "a ")[1:] == [f"{fit.params['a']:.4f}" for fit in fits.values()]
    assert line(found, "c ")[1:] == [f"{fits['OLS'].params['c']:.4f}"]
    assert len(line(found, "e ")[1:]) == 2
    assert f"({fits['OLS'].bse['c']:.4f})" in str(found)
    drawn = found.plot().axes[0].lines[1].get_xdata()
    assert_allclose(drawn[np.isfinite(drawn)], fits["pick"].params.iloc[1:].loc[lambda b: b != 0])


def test_labels_order_and_weights(fits):
    summary = ma.compare(fits).summary(2, {"g": "Group", "y": "Wage"}, ["g"], top=2)
    text = str(summary)
    assert text.index("Wage") < text.index("Group[T.v]") < text.index("Intercept")
    assert line(summary, "Intercept")[1] == f"{fits['OLS'].params['Intercept']:.2f}"
    assert len(summary.tables) == len(ma.compare(fits).summary(inclusion=False).tables) + 2
    with pytest.raises(ValueError, match="order names 'h'"):
        ma.compare(fits).summary(order=["h"])


def test_other_kinds_of_fit(sample, fits):
    exog = sm.add_constant(sample[["a"]])
    others = {
        "frame": sm.OLS(sample["y"], exog).fit(),
        "logit": smf.logit("z ~ a", sample).fit(disp=0),
        "mixed": smf.mixedlm("y ~ a", sample, groups="id").fit(),
        "average": ma.average([smf.ols("y ~ a", sample).fit()]),
    }
    found = ma.compare(others)
    assert list(found.params.index) == ["Intercept", "a"]
    assert_allclose(found.params, np.transpose([fit.params.iloc[:2] for fit in others.values()]))
    assert line(found, "Dep. Variable")[2:] == ["y", "z", "y", "y"]


def test_many_fixed_effects_fold_into_one_row(sample):
    data = sample.assign(firm=np.arange(len(sample)) % 40)
    effects = ma.ModelAverage.from_formula("y ~ a + C(firm)", data, keep=["C(firm)"]).fit()
    found = ma.compare({"pooled": smf.ols("y ~ a", data).fit(), "effects": effects})
    assert line(found, "C(firm)") == ["C(firm)", "no", "yes"]
    assert len(found.params) == 41


def test_names_stay_text_and_survive_pickling(fits):
    found = pickle.loads(pickle.dumps(ma.compare({"<b>R&D_1": fits["BMA"]})))
    assert "&lt;b&gt;R&amp;D_1" in found._repr_html_()
    assert r"R\&D\_1" in found.as_latex()


def test_refusals(model, fits):
    with pytest.raises(TypeError, match="dict from name"):
        ma.compare(list(fits.values()))
    with pytest.raises(TypeError, match="is a ModelAverage"):
        ma.compare({"model": model})
    with pytest.raises(ValueError, match="empty"):
        ma.compare({})
