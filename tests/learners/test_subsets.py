"""The package's own averages as estimators, against loops over statsmodels and sklearn's checks."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

pytest.importorskip("sklearn")

from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import modelavg as ma
from modelavg import ModelAverageClassifier, ModelAverageRegressor

X, Y = load_diabetes(return_X_y=True, as_frame=True)
X = X[["age", "sex", "bmi", "s4"]]


def by_bic(fit):
    """Every subset's weight, fit and padded coefficients."""
    exog = sm.add_constant(X)
    subsets = [c for k in range(5) for c in itertools.combinations(X, k)]
    fits = [fit(exog[["const", *subset]]) for subset in subsets]
    weights = softmax([each.llf - len(each.params) * np.log(len(X)) / 2 for each in fits])
    params = np.array([each.params.reindex(exog.columns, fill_value=0) for each in fits])
    means = np.array([each.fittedvalues for each in fits])
    within = np.array([each.get_prediction().se_mean ** 2 for each in fits])
    variance = weights @ (within + (means - weights @ means) ** 2)
    return weights @ params, weights @ means, variance, weights @ [each.scale for each in fits]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [ModelAverageRegressor(), ModelAverageClassifier()])
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


def test_the_regressor_is_the_average_of_statsmodels_fits():
    params, mean, variance, noise = by_bic(lambda exog: sm.OLS(Y, exog).fit())
    fit = ModelAverageRegressor().fit(X, Y)
    assert_allclose([fit.intercept_, *fit.coef_], params)
    assert_allclose(fit.predict(X, return_std=True), [mean, np.sqrt(variance + noise)])
    assert list(fit.results_.inclusion.index) == list(X)


def test_the_classifier_averages_statsmodels_probabilities():
    labels = np.where(Y > 140, "severe", "mild")
    family = sm.families.Binomial()
    params, mean, variance, _ = by_bic(lambda exog: sm.GLM(Y > 140, exog, family).fit(tol=1e-12))
    fit = ModelAverageClassifier().fit(X, labels)
    assert_allclose([*fit.intercept_, *fit.coef_[0]], params, rtol=1e-5)
    assert_allclose(fit.predict_proba(X), np.column_stack([1 - mean, mean]), rtol=1e-5)
    predicted, std = fit.predict(X, return_std=True)
    assert_array_equal(predicted, np.where(mean > 0.5, "severe", "mild"))
    assert_allclose(std**2, variance, rtol=1e-4)


def test_a_grid_search_over_methods_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), ModelAverageRegressor(keep=["x0"]))
    grid = {
        "modelaverageregressor__method": ["mallows", ma.BMA("hyper-g")],
        "modelaverageregressor__candidates": [ma.AllSubsets(max_size=0), "nested"],
    }
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y).best_estimator_
    assert best[-1].candidates == "nested"
    assert best[-1].results_.inclusion["x0"] == pytest.approx(1)
    mean, std = best.predict(X, return_std=True)
    assert np.mean(abs(Y - mean) < 2 * std) == pytest.approx(0.95, abs=0.03)


def test_a_constant_column_gets_no_coefficient_and_any_name_serves():
    wider = pd.concat([X[[]].assign(Intercept=3.0), X.rename(columns={"bmi": "body mass"})], axis=1)
    with pytest.warns(ma.DataWarning, match="Intercept"):
        fit = ModelAverageRegressor().fit(wider, Y)
    plain = ModelAverageRegressor().fit(X, Y)
    assert_allclose([fit.intercept_, *fit.coef_], [plain.intercept_, 0, *plain.coef_])
    assert_allclose(fit.predict(wider), plain.predict(X))


def test_three_classes_average_statsmodels_multinomial_fits():
    labels = pd.cut(Y, [0, 100, 200, 400], labels=["a", "b", "c"]).astype(str)
    exog = sm.add_constant(X[["age", "sex"]])
    subsets = [["const", *c] for k in range(3) for c in itertools.combinations(["age", "sex"], k)]
    fits = [sm.MNLogit(labels, exog[subset]).fit(disp=0) for subset in subsets]
    weights = softmax([-each.aic / 2 for each in fits])
    params = sum(w * f.params.reindex(exog.columns, fill_value=0) for w, f in zip(weights, fits))
    chances = sum(w * each.predict() for w, each in zip(weights, fits))
    fit = ModelAverageClassifier("aic").fit(X[["age", "sex"]], labels)
    assert_allclose(np.column_stack([fit.intercept_, fit.coef_]), [[0, 0, 0], *params.T.to_numpy()])
    assert_allclose(fit.predict_proba(X[["age", "sex"]]), chances)
    # With the intercepts alone, the error is that of a proportion.
    alone = ModelAverageClassifier(candidates=ma.AllSubsets(max_size=0)).fit(X, labels)
    predicted, std = alone.predict(X[:2], return_std=True)
    share = np.mean(labels == predicted[0])
    assert_allclose(std, np.sqrt(share * (1 - share) / len(X)))


@pytest.mark.parametrize("family", [None, "logit", "multinomial"])
def test_a_dated_index_gives_folds_of_time(family):
    rng = np.random.default_rng(0)
    dates = pd.period_range("1990Q1", periods=90, freq="Q")
    X = pd.DataFrame(rng.normal(size=(90, 2)).cumsum(axis=0), dates, ["a", "b"])
    y = 0.2 * X["a"] + rng.normal(size=90)
    y = y if family is None else pd.qcut(y, 2 if family == "logit" else 3, labels=False)
    expected = ma.ModelAverage(y, sm.add_constant(X), family=family).fit("cv").inclusion
    kind, order = ModelAverageClassifier if family else ModelAverageRegressor, rng.permutation(90)
    fitted = kind("cv").fit(X.iloc[order], y.iloc[order])
    assert_allclose(fitted.results_.inclusion, expected, atol=1e-5)
