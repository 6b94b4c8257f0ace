"""New rows for models that were fitted elsewhere: their offsets, and terms that read other rows."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma


@pytest.fixture(scope="module")
def visits(sample):
    return sample[["k", "y", "a", "b", "g"]].assign(
        days=sample["w"], log_days=np.log(sample["w"]), area=sample["p"]
    )


@pytest.fixture(params=["GLM", "Poisson"])
def poisson(request, visits):
    def fit(formula, data=visits, **options):
        if request.param == "GLM":
            return smf.glm(formula, data, family=sm.families.Poisson(), **options).fit()
        return smf.poisson(formula, data, **options).fit(disp=0)

    return fit


@pytest.mark.parametrize(("argument", "column"), [("offset", "log_days"), ("exposure", "days")])
def test_a_column_beside_its_log_is_told_apart(poisson, visits, argument, column):
    fit = poisson("k ~ a", **{argument: visits[column]})
    results, new = ma.average([fit]), visits.iloc[:3].assign(**{column: 2.5})
    expected = fit.predict(new, **{argument: np.full(3, 2.5)})
    assert_allclose(results.predict(new[["a", column]]), expected)
    with pytest.warns(ma.DataWarning, match="'days'.*'log_days'|'log_days'.*'days'"):
        assert_allclose(results.predict(new), expected)


def test_copies_of_an_offset_that_part_ways_are_refused(poisson, visits):
    data = visits.assign(planned=visits["days"])
    results = ma.average([poisson("k ~ a", data, exposure=data["days"])])
    assert_allclose(results.predict(data), results.fittedvalues)
    with pytest.raises(ValueError, match="'days', 'planned'"):
        results.predict(data.assign(planned=1.0))


def test_each_model_has_its_own_offset_and_exposure(poisson, visits):
    def options(data):
        offset, exposure = {"offset": data["b"]}, {"exposure": data["area"]}
        return [{}, offset, exposure, offset | exposure]

    fits = [poisson("k ~ a", **own) for own in options(visits)]
    results = ma.average(fits, ma.Fixed([0.1, 0.2, 0.3, 0.4]))
    new = visits.iloc[:4].assign(b=[0.0, 1, 2, 3], area=[4.0, 3, 2, 1])
    expected = np.array([fit.predict(new, **own) for fit, own in zip(fits, options(new))])
    assert_allclose(results.predict(new, by_model=True), expected.T)
    assert_allclose(results.fittedvalues, results.weights @ [fit.predict() for fit in fits])
    assert_allclose(results.models["aic"], [fit.aic for fit in fits])


def test_an_exposure_that_was_constant_is_read_from_new_rows(poisson, visits):
    data = visits.assign(hours=1.0)
    results = ma.average([poisson("k ~ a", data, exposure=data["hours"])])
    assert_allclose(results.predict(data.assign(hours=3.0)), 3 * results.fittedvalues)


@pytest.mark.parametrize(
    "term",
    ["I(a - a.mean())", "I(a - a.iloc[0])", "I(a / a.size)", "g.astype('category').cat.codes"],
)
def test_a_term_that_reads_other_rows_is_named(visits, term):
    results = ma.average([smf.ols(f"y ~ b + {side}", visits).fit() for side in ("1", term)])
    with pytest.warns(ma.DataWarning, match="other rows") as caught:
        results.predict(visits.iloc[5:6])
    assert str(caught[0].message).startswith(repr(results.params.index[-1]) + " depends")


@pytest.mark.parametrize("term", ["center(a)", "bs(a, df=4)", "np.log(days):g"])
def test_a_row_predicted_alone_gets_its_fitted_value(visits, term):
    results = ma.average([smf.ols(f"y ~ {term}", visits).fit()])
    assert_allclose(results.predict(visits.iloc[5:6]), results.fittedvalues.iloc[5:6])


def test_regressors_named_by_integers(visits):
    exog = sm.add_constant(visits[["a", "b"]].set_axis([0, 1], axis=1))
    fits = [sm.OLS(visits["y"], exog[own]).fit() for own in (["const", 1], ["const", 0, 1])]
    results = ma.average(fits, "equal")
    assert_allclose(results.predict(exog[[1, 0]]), (fits[0].predict() + fits[1].predict()) / 2)
    row = exog.iloc[0].rename(0)  # a row's label may be a column's too
    assert_allclose(results.predict(row), results.fittedvalues.iloc[0])
    assert results.inclusion.to_dict() == {"1": 1.0, "0": 0.5}
