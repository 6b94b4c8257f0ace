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
        (lambda: sm.OLS(PAST["infl"], PAST["unemp"]).fit(), "ARIMA and a regression"),
    ],
)
def test_refuses_likelihoods_of_different_series(other, reason):
    fits = [arima((1, 0, 0)), other()]
    with pytest.raises(ValueError, match=reason):
        ma.average(fits)


def test_a_trend_has_one_name_with_or_without_regressors():
    fits = [arima((1, 0, 0), own, trend="ct") for own in (None, ["unemp"])]
    results = ma.average(fits, "equal")
    assert results.inclusion.to_dict() == {"drift": 1, "ar.L1": 1, "unemp": 0.5}
    assert_allclose(results.params["drift"], (fits[0].params["x1"] + fits[1].params["drift"]) / 2)
    y, x = PAST["infl"].to_numpy(), PAST["unemp"].to_numpy()
    arrays = [sm.tsa.ARIMA(y, x, (1, 0, 0), trend=trend).fit() for trend in ("c", "ct")]
    results = ma.average(arrays, "equal")
    assert_allclose(results.params["x1"], (arrays[0].params[1] + arrays[1].params[2]) / 2)
    future = FUTURE["unemp"].to_numpy()
    assert_allclose(
        results.forecast(3, exog=future), sum(f.forecast(3, exog=future) for f in arrays) / 2
    )


def test_the_drift_of_a_sarimax_is_another_quantity():
    level = arima((1, 0, 0), ["unemp"], trend="ct")
    other = sm.tsa.SARIMAX(PAST["infl"], order=(2, 0, 0), trend="ct").fit(disp=0)
    given = ma.average([level, other], "equal").conditional_params
    assert_allclose(
        given[["drift", "drift (SARIMAX)"]], [level.params["drift"], other.params["drift"]]
    )


def test_low_memory_loses_nothing():
    model = sm.tsa.ARIMA(PAST["infl"], order=(1, 1, 1))
    lean, usual = (ma.average([model.fit(low_memory=flag)]) for flag in (True, False))
    assert_allclose(*(r.get_forecast(3).summary_frame() for r in (lean, usual)), equal_nan=False)
    assert_allclose(*(r.get_prediction().se_mean for r in (lean, usual)), equal_nan=False)


def test_a_coefficient_fixed_at_zero_is_not_in_the_model():
    model = sm.tsa.ARIMA(PAST["infl"], PAST[["unemp", "tbilrate"]], (1, 0, 0))
    fixed = model.fit_constrained({"unemp": 0})
    results = ma.average([fixed, arima((1, 0, 0), ["unemp"])], "aic")
    assert results.forecast(3, exog=FUTURE).notna().all()
    assert_allclose(results.inclusion["unemp"], results.weights.iloc[1])
    assert_allclose(results.models["aic"].iloc[0], fixed.aic)


def assert_forecasts_are(results, forecasts, exog=None):
    means = np.array([f.predicted_mean for f in forecasts])
    variances = np.array([f.var_pred_mean for f in forecasts])
    ours, weights = results.get_forecast(3, exog=exog), results.weights
    assert ours.predicted_mean.index.equals(FUTURE.index)
    assert_allclose(ours.predicted_mean, weights @ means)
    assert_allclose(
        ours.se_mean**2, weights @ (variances + (means - ours.predicted_mean.to_numpy()) ** 2)
    )


def test_autoregressions_and_distributed_lags():
    y, x, z = PAST["infl"], ["unemp"], ["tbilrate"]
    fits = [
        sm.tsa.AutoReg(y, 1, hold_back=3).fit(),
        sm.tsa.AutoReg(y, 3, exog=PAST[x], seasonal=True).fit(),
        sm.tsa.ARDL(y, 2, PAST[x], 1, fixed=PAST[z], hold_back=3).fit(),
    ]
    results = ma.average(fits, "aicc")
    for name in ("aic", "aicc", "bic"):
        assert_allclose(results.models[name], [getattr(fit, name) for fit in fits])
    weights = results.weights.to_numpy()
    both = weights[1:] @ [fits[1].params["unemp"], fits[2].params["unemp.L0"]]
    assert_allclose(results.params["unemp"], both)
    assert_allclose(results.fittedvalues, weights @ [fit.fittedvalues for fit in fits])
    future = [{}, {"exog_oos": FUTURE[x]}, {"exog_oos": FUTURE[x], "fixed_oos": FUTURE[z]}]
    assert_forecasts_are(
        results, [f.get_prediction(80, 82, **own) for f, own in zip(fits, future)], FUTURE
    )


def test_autoregressions_on_other_periods_take_only_given_weights():
    fits = [sm.tsa.AutoReg(PAST["infl"].to_numpy(), lags).fit() for lags in (1, 3)]
    with pytest.raises(ValueError, match="hold_back"):
        ma.average(fits)
    assert_allclose(ma.average(fits, "equal").forecast(2), sum(fit.forecast(2) for fit in fits) / 2)


def test_exponential_smoothing_and_structural_models():
    y = PAST["unemp"]
    smooth = [sm.tsa.ETSModel(y, trend=trend).fit(disp=0) for trend in (None, "add")]
    structural = [
        sm.tsa.UnobservedComponents(y, level).fit(disp=0) for level in ("llevel", "rwalk")
    ]
    for fits in (smooth, structural):
        results = ma.average(fits, "aic")
        assert_allclose(results.models["aic"], [fit.aic for fit in fits])
        assert_forecasts_are(results, [fit.get_prediction(80, 82) for fit in fits])


def test_a_fit_without_standard_errors_still_forecasts():
    fits = [arima((1, 0, 0)), sm.tsa.ARIMA(PAST["infl"], order=(2, 0, 0)).fit(cov_type="none")]
    with pytest.warns(ma.ConvergenceWarning, match=r"no standard errors for 'ARIMA\(2,0,0\)'"):
        results = ma.average(fits, "equal")
    assert_allclose(results.forecast(2), sum(fit.forecast(2) for fit in fits) / 2)
    assert results.bse.isna().all() and results.params.notna().all()
    assert results.get_forecast(2).se_mean.notna().all() and "nan" in str(results.summary())


def test_markov_switching_regressors_are_matched_by_their_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    y = 4 * (np.arange(60) // 15 % 2) + x[:, 0] + rng.normal(size=60)
    first, second, both = (
        sm.tsa.MarkovRegression(y, 2, exog=x[:, own], switching_exog=False).fit()
        for own in ([0], [1], [0, 1])
    )
    results, weights = ma.average([first, both], "aic"), softmax([-first.aic / 2, -both.aic / 2])
    assert_allclose(results.inclusion["x2"], weights[1])
    assert_allclose(results.params["sigma2"], weights @ [first.params[-1], both.params[-1]])
    swapped = both.model.fit(np.r_[1 - both.params[[1, 0]], both.params[[3, 2]], both.params[4:]])
    assert_allclose(swapped.params[[2, 3]], both.params[[3, 2]], atol=1e-3)
    again = ma.average([first, swapped], "aic")
    assert_allclose(again.variance_decomposition(), results.variance_decomposition(), atol=1e-3)
    assert_allclose(again.params, results.params, atol=1e-3)
    with pytest.raises(ValueError, match="regressors in the place of x1 differ"):
        ma.average([second, both])
