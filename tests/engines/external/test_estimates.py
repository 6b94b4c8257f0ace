"""`Estimates` stand in for the fits that they were copied from."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma


@pytest.fixture(scope="module")
def fits(sample):
    return {
        side: smf.logit(f"z ~ {side}", sample).fit(disp=0) for side in ("a", "a + b", "a + b + g")
    }


def copied(fit, **options):
    cov = fit.cov_params().iloc[::-1, ::-1]
    return ma.Estimates(fit.params, cov, **{"llf": fit.llf, "nobs": fit.nobs, **options})


@pytest.mark.parametrize("method", ["aicc", "bic", "equal", ma.Select("aic")], ids=repr)
def test_agree_with_the_fits(fits, method):
    ours = ma.average({label: copied(fit) for label, fit in fits.items()}, method)
    theirs = ma.average(fits, method)
    for read in ("cov_params", "conf_int", "joint_inclusion"):
        pd.testing.assert_frame_equal(getattr(ours, read)(), getattr(theirs, read)())
    assert_allclose(ours.models["aicc"], theirs.models["aicc"])
    assert "R-squared" not in str(ours.summary()) and ours.plot_models().axes
    with pytest.raises(TypeError, match="no predictions"):
        ours.predict()


def test_two_studies_of_one_coefficient():
    results = ma.average([ma.Estimates({"dose": b}, [[0.25]]) for b in (1, 2)], "equal")
    assert_allclose(results.variance_decomposition().loc["dose"], [0.25, 0.25, 0.5, 0.5])
    with pytest.warns(ma.InferenceWarning, match="mixture"):
        assert_allclose(results.conf_int().mean(axis=1), 1.5)
        assert "No. Observations" not in str(results.summary())


def test_beside_least_squares_they_are_counted_as_statsmodels_counts(sample):
    fits = [smf.ols(f"y ~ {side}", sample).fit() for side in ("a", "a + b")]
    results = ma.average([fits[0], copied(fits[1])], "aicc")
    assert_allclose(results.weights, ma.average(fits, "aicc").weights)
    counted = ma.average([copied(fit, n_params=fit.params.size + 1) for fit in fits], "aicc")
    assert_allclose(counted.weights, results.weights)


def test_what_was_not_given_is_asked_for(fits):
    no_n = [copied(fit, nobs=None) for fit in fits.values()]
    assert_allclose(ma.average(no_n, "aic").weights, ma.average(fits, "aic").weights)
    assert "bic" not in ma.average(no_n, "aic").models
    assert_allclose(ma.average(no_n, nobs=120).weights, ma.average(fits).weights)
    with pytest.raises(ValueError, match="BIC needs the number of observations"):
        ma.average(no_n)
    with pytest.raises(ValueError, match="'a' was given no llf"):
        ma.average([copied(fits["a"], llf=None)])
    with pytest.raises(ValueError, match="120 and 119 observations"):
        ma.average([fits["a"], copied(fits["a + b"], nobs=119)])


def test_arrays_are_copied_and_the_repr_rebuilds():
    params = np.array([1.0, 2.0])
    estimates = ma.Estimates(params, np.eye(2), llf=-3, n_params=3)
    params[0] = 9
    again = eval(repr(estimates), vars(ma).copy())
    assert again.params.to_dict() == {"x1": 1, "x2": 2} and (again.llf, again.n_params) == (-3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0.1, 0.2]), r"np.diag\(errors\*\*2\)"),
        (([1, np.nan], np.eye(2)), "missing or infinite"),
        ((["a"], [[1]]), "must hold numbers"),
        (([1, 2], [[1, 2], [2, 1]]), "not a covariance"),
        (([1, 2], [[1, 0.5], [0, 1]]), "not a covariance"),
        (({"a": 1}, pd.DataFrame([[1]], ["b"], ["b"])), "no column for 'a'"),
        (([1], [[1]], np.nan), "llf must be"),
        (([1], [[1]], 0.0, 2.5), "nobs must be a whole"),
    ],
)
def test_bad_figures_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ma.Estimates(*arguments)
