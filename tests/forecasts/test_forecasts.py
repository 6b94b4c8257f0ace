"""Forecast combination against the textbook formulas, and against awkward input."""

import itertools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from agreement import shared_file
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from modelavg.exceptions import DataWarning, InferenceWarning
from modelavg.forecasts.combination import ForecastCombination

ESTIMATED = ["inverse-mse", "min-variance", "granger-ramanathan", "simplex"]
METHODS = ["equal", "median", "trimmed", *ESTIMATED]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    index = pd.period_range("2000-01", periods=60, freq="M")
    y = pd.Series(50 + rng.normal(size=60).cumsum(), index, name="sales")
    errors = rng.normal(size=(60, 5)) * [1, 1.2, 1.5, 0.7, 2] + rng.normal(size=(60, 1)) * [
        1,
        1,
        1,
        3,
        0,
    ]
    return y, pd.DataFrame(y.to_numpy()[:, None] + errors, index, list("abcde"))


def errors_of(y, f):
    return y.to_numpy()[:, None] - f.to_numpy()


def min_variance(errors):
    weights = np.linalg.solve(errors.T @ errors, np.ones(errors.shape[1]))
    return weights / weights.sum()


def test_mean_median_and_trimmed_mean(data):
    y, f = data
    f = f.round()  # makes ties
    model = ForecastCombination(y, f)
    assert_allclose(model.fit("equal").predict(), f.mean(axis=1))
    assert_allclose(model.fit("median").predict(), f.median(axis=1))
    even = f.iloc[:, :4]
    assert_allclose(ForecastCombination(y, even).fit("median").predict(), even.median(axis=1))
    for trim in (0, 0.1, 0.2, 0.45):
        assert_allclose(model.fit("trimmed", trim=trim).predict(), stats.trim_mean(f, trim, axis=1))


def test_the_medians_weights_count_how_often_a_forecast_is_in_the_middle(data):
    y, f = data
    expected = f.eq(f.median(axis=1), axis=0).mean()
    assert_allclose(ForecastCombination(y, f).fit("median").weights, expected)


@pytest.mark.parametrize("name", ["inverse-mse", "bates-granger"])
def test_inverse_mse(data, name):
    precision = 1 / (errors_of(*data) ** 2).sum(axis=0)
    assert_allclose(ForecastCombination(*data).fit(name).weights, precision / precision.sum())


def test_min_variance(data):
    weights = ForecastCombination(*data).fit("min-variance").weights
    assert_allclose(weights, min_variance(errors_of(*data)))
    assert weights.min() < 0


def test_min_variance_recovers_bates_and_grangers_weight():
    s1, s2, rho = 1.0, 1.5, 0.4
    cov = [[s1**2, rho * s1 * s2], [rho * s1 * s2, s2**2]]
    rng = np.random.default_rng(1)
    y = rng.normal(size=100_000)
    f = y[:, None] + rng.multivariate_normal([0, 0], cov, size=len(y))
    optimal = (s2**2 - rho * s1 * s2) / (s1**2 + s2**2 - 2 * rho * s1 * s2)
    weights = ForecastCombination(y, f).fit("min-variance").weights
    assert_allclose(weights, [optimal, 1 - optimal], atol=0.006)


def test_granger_ramanathan_is_ols(data):
    y, f = data
    res, ols = (
        ForecastCombination(y, f).fit("granger-ramanathan"),
        sm.OLS(y, sm.add_constant(f)).fit(),
    )
    assert_allclose([res.intercept, *res.weights], ols.params)
    assert_allclose(res.resid, ols.resid, atol=1e-9)


def test_simplex_is_the_best_feasible_solution_over_all_supports(data):
    errors, feasible = errors_of(*data), []
    for mask in list(itertools.product([False, True], repeat=5))[1:]:
        weights = np.zeros(5)
        weights[list(mask)] = min_variance(errors[:, list(mask)])
        feasible += [weights] if weights.min() >= 0 else []
    best = min(feasible, key=lambda w: np.sum((errors @ w) ** 2))
    assert_allclose(ForecastCombination(*data).fit("simplex").weights, best, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e6)])
def test_units_and_order_do_not_matter(data, method, scale, shift):
    y, f = data
    other = ForecastCombination(y[::-1] * scale + shift, f.iloc[:, ::-1] * scale + shift).fit(
        method
    )
    assert_allclose(other.weights[::-1], ForecastCombination(y, f).fit(method).weights, atol=1e-7)


def test_accuracy_in_and_out_of_sample(data):
    y, f = data
    res = ForecastCombination(y, f[:40]).fit("inverse-mse")
    for table, part in ((res.accuracy(), f[:40]), (res.accuracy(y, f[40:]), f[40:])):
        e = y[part.index] - part @ res.weights
        mse = (e**2).mean()
        expected = [e.mean(), e.abs().mean(), mse, mse**0.5, 100 * (e / y).abs().mean(), len(e)]
        assert_allclose(table.loc["combined"], expected)
        assert_allclose(table.loc["a", "me"], (y - part["a"]).mean())
    with pytest.raises(ValueError, match="forecasts is missing"):
        res.accuracy(y)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_later_outcome_changes_no_earlier_rolling_weight(data, method, horizon):
    y, f = data
    changed = y.copy()
    changed.iloc[40:] += 9
    before, after = (
        ForecastCombination(v, f).rolling(method, horizon=horizon) for v in (y, changed)
    )
    first = 40 + horizon
    assert_array_equal(before.weights[:first], after.weights[:first])
    assert_array_equal(before.predict()[:first], after.predict()[:first])
    assert (before.predict().iloc[first] != after.predict().iloc[first]) == (method in ESTIMATED)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("window", [None, 20])
def test_rolling_is_a_fit_to_the_past(data, method, window):
    y, f = data
    res = ForecastCombination(y, f).rolling(method, window, min_periods=15)
    assert res.predict()[:15].isna().all()
    assert res.nobs == 45 == res.accuracy()["nobs"].max()
    for t in (15, 37, 59):
        past = ForecastCombination(y, f[max(t - (window or t), 0) : t]).fit(method)
        assert_allclose(res.predict().iloc[t], past.predict(f.iloc[t]).item())
    assert_allclose((res.weights * f).sum(axis=1) + res.intercept, res.predict())


def test_rolling_refuses_rows_that_are_not_in_order_of_time(data):
    y, f = data
    with pytest.raises(ValueError, match="sort_index"):
        ForecastCombination(y, f[::-1]).rolling("simplex")
    with pytest.raises(ValueError, match="repeats '2000-01'"):
        ForecastCombination(y.iloc[[0, 0, 1]], f.iloc[[0, 0, 1]]).rolling("simplex")


@pytest.mark.parametrize("method", METHODS)
def test_every_rule_beats_the_typical_electricity_forecast_out_of_sample(method):
    f = pd.read_csv(shared_file("data/electricity_forecasts.csv"))
    y = f.pop("Actual")
    held_out = ForecastCombination(y, f[:84]).fit(method).accuracy(y, f[84:])
    rolling = ForecastCombination(y, f).rolling(method, min_periods=84).accuracy()
    for table in (held_out, rolling):
        assert table.loc["combined", "rmse"] < table["rmse"][:-1].mean()


def test_every_form_of_input_gives_the_same_weights(data):
    y, f = data
    expected = min_variance(errors_of(y, f))
    for actual, forecasts in [
        (y.sample(frac=1, random_state=0), f),
        (y.to_frame(), f.astype("Float64")),
        (y.astype(object), dict(f.items())),
        (y, [f[name] for name in f]),
        (y, f.to_numpy()),
        (y.tolist(), f.to_dict("list")),
        (y.set_axis([0] * 60), f.set_axis([0] * 60)),
    ]:
        res = ForecastCombination(actual, forecasts).fit("min-variance")
        assert_allclose(res.weights, expected)
        assert res.nobs == 60


def test_predict_matches_columns_by_name_and_keeps_gaps_in_place(data):
    y, f = data
    res = pickle.loads(pickle.dumps(ForecastCombination(y, f).fit("simplex")))
    expected = f @ res.weights
    assert_allclose(res.predict(f.iloc[:, ::-1].assign(note="text")), expected)
    for row in (f.iloc[3], f.iloc[3].to_dict(), f.to_numpy()[3]):
        assert_allclose(res.predict(row), expected.iloc[3])
    assert res.weights["d"] == 0
    new = f[:3].copy()
    new.iloc[0, 0] = new.iloc[1, 3] = np.nan
    assert_allclose(res.predict(new), [np.nan, *expected[1:3]])
    assert ForecastCombination(y, f).fit("median").predict(new).isna().tolist() == [
        True,
        True,
        False,
    ]
    with pytest.raises(ValueError, match="lacks 'b'"):
        res.predict(f.drop(columns="b"))


def test_missing_forecasts_and_outcomes(data):
    y, f = data
    gappy = f.copy()
    gappy.iloc[:4, 1] = np.nan
    with pytest.warns(DataWarning, match="4 of 58 periods.*'b'"):
        model = ForecastCombination(y[:-2], gappy)
    res = model.fit("min-variance")
    assert_allclose(res.weights, min_variance(errors_of(y[4:-2], f[4:-2])))
    assert res.nobs == 54
    assert "4 of 58" in str(res.summary())
    assert_allclose(model.rolling("min-variance").predict()[-2:], f[-2:] @ res.weights)
    with pytest.raises(ValueError, match="from 'b'"):
        ForecastCombination(y, gappy, missing="raise")
    with pytest.raises(ValueError, match="60 of 60.*from 'z'"):
        ForecastCombination(y, f.assign(z=np.nan))


@pytest.mark.parametrize("method", [m for m in METHODS if m != "granger-ramanathan"])
def test_one_forecast_is_its_own_combination(data, method):
    y, f = data
    res = ForecastCombination(y, f["a"]).fit(method)
    assert res.weights.to_dict() == {"a": pytest.approx(1)}
    assert_allclose(res.predict(f["b"]), f["b"])


@pytest.mark.parametrize("method", ESTIMATED[1:])
def test_copies_share_their_weight(data, method):
    y, f = data
    alone = ForecastCombination(y, f).fit(method)
    model = ForecastCombination(y, f.assign(copy=f["a"]))
    if method == "simplex":
        res = model.fit(method)
    else:
        with pytest.warns(InferenceWarning, match="copies"):
            res = model.fit(method)
    assert_allclose(res.weights[["a", "copy"]], alone.weights["a"] / 2)
    assert_allclose(res.predict(), alone.predict())


@pytest.mark.parametrize("method", ESTIMATED)
def test_a_perfect_forecast_takes_all_the_weight(data, method):
    y, f = data
    weights = ForecastCombination(y, f.assign(oracle=y)).fit(method).weights
    assert_allclose(weights, [0, 0, 0, 0, 0, 1], atol=1e-10)


def test_more_forecasts_than_periods(data):
    y, f = data
    model = ForecastCombination(y, f[:3])
    for method in ("min-variance", "granger-ramanathan"):
        with pytest.raises(ValueError, match="periods for 5 forecasts, but only 3.*'simplex'"):
            model.fit(method)
    rmse = model.fit("simplex").accuracy()["rmse"]
    assert rmse["combined"] <= rmse.min() + 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, f: ForecastCombination(y, f).fit("simplx"), "Did you mean 'simplex'"),
        (lambda y, f: ForecastCombination(y, f).fit("equal", trim=0.1), "trim=0.1 has no use"),
        (lambda y, f: ForecastCombination(y, f).fit("trimmed", trim=0.5), "between 0 and 0.5"),
        (lambda y, f: ForecastCombination(y, f).rolling("min-variance", 3), "window=3"),
        (lambda y, f: ForecastCombination(y, f).rolling("simplex", 60), "only 59 before"),
        (lambda y, f: ForecastCombination(y, f).rolling("equal", horizon=0), "horizon must"),
        (lambda y, f: ForecastCombination(y, f).rolling("equal", 5, min_periods=6), "exceeds"),
        (lambda y, f: ForecastCombination(y, f).fit("median", discount=0.9), "has no use"),
        (lambda y, f: ForecastCombination(y, f).fit("simplex", discount=1.1), "between 0 and 1"),
        (lambda y, f: ForecastCombination(y, f[::-1]).fit("simplex", discount=0.9), "oldest"),
        (lambda y, f: ForecastCombination(y, f).fit().accuracy(benchmark="z"), "'z' is not one"),
        (lambda y, f: ForecastCombination(y, f).fit().accuracy(benchmark=f["a"]), "is not one"),
        (lambda y, f: ForecastCombination(y, f).fit().accuracy(horizon=2), "Give benchmark"),
        (lambda y, f: ForecastCombination(y, f[:1]).fit().accuracy(benchmark="a"), "there are 1"),
        (lambda y, f: ForecastCombination(f, y), "one series of outcomes"),
        (lambda y, f: ForecastCombination(y, f.to_numpy().T), "60 periods.*5 rows"),
        (lambda y, f: ForecastCombination(y.reset_index(drop=True), f), "share no period"),
        (lambda y, f: ForecastCombination(y, f.assign(z="1,5")), "'z' holds '1,5'"),
        (lambda y, f: ForecastCombination(y, f.assign(z=np.inf)), "'z' is infinite"),
        (lambda y, f: ForecastCombination(y, f.assign(z=f.index)), "'z' has dtype period"),
        (lambda y, f: ForecastCombination(y, f[["a", "a"]]), "more than one column"),
        (lambda y, f: ForecastCombination(y, f[[]]), "empty"),
        (lambda y, f: ForecastCombination(y * np.nan, f), "missing in every period"),
    ],
)
def test_bad_input_is_named(data, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*data)


def test_later_changes_to_the_data_or_the_output_change_nothing(data):
    y, f = data
    res = ForecastCombination(y, f).fit("simplex")
    before = str(res.summary())
    weights = res.weights
    y.iloc[:] = f.iloc[:, :] = weights.iloc[:] = 0.0
    assert str(res.summary()) == before


@pytest.mark.parametrize("method", ["median", "granger-ramanathan"])
def test_summary_and_plot(data, method):
    model = ForecastCombination(*data)
    for res, kind in ((model.fit(method), "fit"), (model.rolling(method, 24), "rolling")):
        text = str(res.summary())
        assert f"{res.accuracy().loc['combined', 'rmse']:.4f}" in text
        assert ("out of sample" in text) == (kind == "rolling")
        figure = res.plot_weights()
        figure.canvas.draw()
        plt.close(figure)


@pytest.mark.parametrize("method", ESTIMATED)
def test_halving_the_past_is_doubling_each_later_period(data, method):
    y, f = data[0][:10].copy(), data[1].iloc[:10, :3]
    y.iloc[4] = np.nan  # a gap still ages the periods before it
    rows = np.repeat(np.arange(10), 2 ** np.arange(10))
    repeated = ForecastCombination(y.to_numpy()[rows], f.to_numpy()[rows]).fit(method)
    discounted = ForecastCombination(y, f).fit(method, discount=0.5)
    assert_allclose(discounted.weights, repeated.weights, atol=1e-9)
    assert_allclose(discounted.intercept, repeated.intercept, atol=1e-8)
    assert "Discount: 0.5" in " ".join(str(discounted.summary()).split())


@pytest.mark.parametrize("method", ESTIMATED)
def test_a_rolling_discount_is_a_discounted_fit_to_the_past(data, method):
    y, f = data
    rolled = ForecastCombination(y, f).rolling(method, 30, horizon=2, discount=0.9)
    past = ForecastCombination(y, f[19:49]).fit(method, discount=0.9)
    assert_allclose(rolled.weights.iloc[50], past.weights, atol=1e-10)


def test_diebold_mariano_agrees_with_r():
    f = pd.read_csv(shared_file("data/electricity_forecasts.csv"))
    table = ForecastCombination(f.pop("Actual"), f).fit().accuracy(benchmark="dotm")
    assert_allclose(table.loc["arima", ["dm", "dm_pvalue"]], [2.518098, 0.013094], atol=5e-7)
    assert_allclose(table["relative_mse"], table["mse"] / table.loc["dotm", "mse"])
    assert table["dm"].isna().tolist() == list(table.index == "dotm")


def test_at_horizon_one_the_test_is_the_paired_t_test(data):
    y, f = data
    res = ForecastCombination(y, f[:30]).fit("simplex")
    row = res.accuracy(y, f[30:], benchmark="combined").loc["b"]
    paired = stats.ttest_rel((y - f["b"])[30:] ** 2, (y[30:] - res.predict(f[30:])) ** 2)
    assert_allclose(row[["dm", "dm_pvalue"]], paired[:2])


@pytest.mark.parametrize("gaps", [[], [20, 21, 40]])
def test_longer_horizons_use_the_covariances_of_nearby_periods(data, gaps):
    y, f = data
    y.iloc[gaps] = np.nan
    rolled = ForecastCombination(y, f).rolling("inverse-mse", horizon=3)
    d = (rolled.resid**2 - (y - f["a"]) ** 2).reset_index(drop=True).dropna()
    n, near = len(d), abs(np.subtract.outer(d.index.to_numpy(), d.index.to_numpy())) < 3
    variance = (d - d.mean()) @ near @ (d - d.mean()) / n**2
    expected = d.mean() / np.sqrt(variance) * np.sqrt((n - 5 + 6 / n) / n)
    row = rolled.accuracy(benchmark="a").loc["combined"]
    assert_allclose(row[["dm", "dm_pvalue"]], [expected, 2 * stats.t.sf(abs(expected), n - 1)])


def test_a_test_that_is_undefined_or_in_sample_says_so(data):
    swinging = ForecastCombination(np.zeros(8), {"a": np.ones(8), "b": [0, 2] * 4}).fit()
    with pytest.warns(InferenceWarning, match="'b', 'combined' is NaN"):
        assert swinging.accuracy(benchmark="a", horizon=2)["dm"].isna().all()
    with pytest.warns(InferenceWarning, match="favours the combination"):
        ForecastCombination(*data).fit("simplex").accuracy(benchmark="a")
    copies = ForecastCombination(data[0], dict.fromkeys("abc", data[1]["a"])).fit()
    assert copies.accuracy(benchmark="a")["dm"].isna().all()  # and no test of rounding errors


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (pd.MultiIndex.from_product([["A", "B"], range(12)]), "one series"),
        (pd.MultiIndex.from_product([[1, 2], range(2000, 2012)]), "one series"),
        (pd.MultiIndex.from_product([pd.date_range("2000", periods=12), [1, 2]]), "one series"),
        (pd.date_range("2000", periods=24).astype(str)[::-1], "not increasing"),
    ],
)
def test_rolling_weights_never_come_from_later_periods(index, message):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 3)), index, ["y", "a", "b"])

    def rolled(frame):
        return ForecastCombination(frame["y"], frame[["a", "b"]]).rolling("inverse-mse").weights

    with pytest.raises(ValueError, match=message):
        rolled(values)
    quarters = pd.MultiIndex.from_product([range(2000, 2006), [1, 2, 3, 4]])
    assert_allclose(rolled(values.set_axis(quarters)), rolled(values.reset_index(drop=True)))
