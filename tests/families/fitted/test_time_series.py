"""`average` over ARIMA models, against sums by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore:Non-(stationary|invertible) starting")

MACRO = sm.datasets.macrodata.load_pandas().data
MACRO.index = pd.period_range("1959Q1", periods=len(MACRO), freq="Q")
PAST, FUTURE = MACRO.iloc[:80], MACRO.iloc[80:83]


def arima(order, exog=None, y=PAST["infl"], **options):
    return sm.tsa.ARIMA(y, PAST[exog] if exog else None, order=order, **options).fit()


@pytest.fixture(scope="module", params=[0, 1])
def fits(request):
    return [arima((p, request.param, q)) for p, q in [(1, 0), (2, 0), (1, 1)]]


@pytest.mark.parametrize("method", ["aic", "aicc", "bic"])
def test_criteria_are_statsmodels(fits, method):
    results, scores = ma.average(fits, method), np.array([getattr(fit, method) for fit in fits])
    assert_allclose(results.models[method], scores)
    assert_allclose(results.weights, softmax(-scores / 2))
    assert_allclose(results.params["ma.L1"], results.weights.iloc[2] * fits[2].params["ma.L1"])


def test_forecasts_are_the_mixture_of_the_models(fits):
    weights = np.array([0.2, 0.3, 0.5])
    results = pickle.loads(pickle.dumps(ma.average(fits, ma.Fixed(weights))))
    means = np.array([fit.forecast(3) for fit in fits])
    errors = np.array([fit.get_forecast(3).se_mean for fit in fits])
    assert results.forecast(3).index.equals(FUTURE.index)
    assert_allclose(results.forecast(3), weights @ means)
    frame = results.get_forecast(3).summary_frame(alpha=0.2)
    assert_allclose(frame["mean_se"] ** 2, weights @ (errors**2 + (means - weights @ means) ** 2))
    for column, level in [("mean_ci_lower", 0.1), ("obs_ci_lower", 0.1), ("mean_ci_upper", 0.9)]:
        assert_allclose(weights @ norm.cdf(frame[column].to_numpy(), means, errors), level)


def test_fitted_values_leave_out_what_differencing_loses(fits):
    results, lost = ma.average(fits, "equal"), fits[0].model.order[1]
    expected = sum(fit.resid for fit in fits).iloc[lost:] / 3
    pd.testing.assert_series_equal(results.resid, expected, check_names=False)
    assert results.nobs == len(PAST) - lost
    with pytest.raises(TypeError, match="forecast"):
        results.predict(FUTURE)


def test_reports(fits):
    results = ma.average(fits)
    with pytest.warns(ma.InferenceWarning):
        assert f"ARIMA(2,{fits[0].model.order[1]},0)" in results.summary().as_text()
    for figure in (results.plot_weights(), results.plot_models(), results.plot_posterior("ar.L2")):
        assert figure.axes[0].has_data()


def test_each_model_gets_its_own_regressors_and_trend():
    columns = [None, ["unemp"], ["tbilrate", "unemp"]]
    fits = [arima((1, 0, 0), own, trend="ct" if own else "c") for own in columns]
    results = ma.average(fits, "equal")
    each = [fit.forecast(3, exog=FUTURE[own] if own else None) for fit, own in zip(fits, columns)]
    assert_allclose(results.forecast(3, exog=FUTURE), sum(each) / 3)
    with pytest.raises(ValueError, match="next 3 values of 'unemp'"):
        results.forecast(3)
    with pytest.raises(ValueError, match="2 finite values"):
        results.forecast(2, exog=FUTURE)


def test_an_array_with_a_gap_a_season_and_sarimax():
    y = PAST["infl"].to_numpy().copy()
    y[10] = np.nan
    seasonal = sm.tsa.SARIMAX(y, order=(0, 1, 1), seasonal_order=(1, 0, 0, 4)).fit(disp=0)
    fits = [arima((0, 1, 1), y=y), seasonal]
    results = ma.average(fits, "aic")
    assert list(results.weights.index) == ["ARIMA(0,1,1)", "SARIMAX(0,1,1)(1,0,0,4)"]
    assert_allclose(results.models["aic"], [fit.aic for fit in fits])
    assert_allclose(results.forecast(2), results.weights @ [fit.forecast(2) for fit in fits])
    assert list(results.forecast(2).index) == [80, 81]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: arima((1, 1, 0)), "d=0 and d=1"),
        (lambda: arima((1, 0, 0), seasonal_order=(0, 1, 0, 4)), "D=1 at lag 4"),
        (lambda: arima((2, 0, 0), enforce_stationarity=False), "first periods"),
        (lambda: arima((1, 0, 0), y=PAST["infl"].iloc[1:]), "80 and 79 rows"),
        (lambda: sm.OLS(PAST["infl"], PAST["unemp"]).fit(), "time-series model and one is not"),
    ],
)
def test_refuses_likelihoods_of_different_series(other, reason):
    fits = [arima((1, 0, 0)), other()]
    with pytest.raises(ValueError, match=reason):
        ma.average(fits)
