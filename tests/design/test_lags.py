"""`lag`, `diff` and `lags`, against columns made with pandas and statsmodels' AutoReg."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import grunfeld, macrodata
from statsmodels.tsa.ar_model import AutoReg

import modelavg as ma
from modelavg.design import capture, from_formula
from modelavg.exceptions import DataWarning

from_ = ma.ModelAverage.from_formula


@pytest.fixture
def panel():
    """Unbalanced, with gaps, in no order."""
    rng = np.random.default_rng(1)
    cells = pd.MultiIndex.from_product([list("abcdef"), range(2000, 2012)], names=["firm", "year"])
    frame = pd.DataFrame(rng.normal(size=(72, 2)), cells, ["y", "x"]).reset_index()
    return frame.sample(frac=0.85, random_state=0)


def merged(panel, k):
    earlier = panel[["firm", "year", "x"]].assign(year=panel.year + k)
    return panel[["firm", "year"]].merge(earlier, how="left").x.set_axis(panel.index)


def column(design):
    return pd.Series(design.sample.exog[:, -1], design.sample.index)


def assert_column(design, expected):
    pd.testing.assert_series_equal(column(design), expected.dropna(), check_names=False)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("lag(x)", lambda d: d.x.shift(1)),
        ("lag(x, k=3)", lambda d: d.x.shift(3)),
        ("lag(x, -1)", lambda d: d.x.shift(-1)),
        ("lag(y)", lambda d: d.y.shift(1)),
        ("diff(x)", lambda d: d.x.diff()),
        ("diff(log(z), 4)", lambda d: np.log(d.z).diff(4)),
        ("lag(diff(x), 2)", lambda d: d.x.diff().shift(2)),
        ("diff(diff(x))", lambda d: d.x.diff().diff()),
        ("I(x * lag(k)**2)", lambda d: d.x * d.k.shift(1) ** 2),
        ("lag(b)", lambda d: (d.b == "v").astype(float).shift(1)),
        ("lag(x, unit=a)", lambda d: d.x.groupby(d.a).shift(1)),
        ("diff(x, unit='a')", lambda d: d.x.groupby(d.a).diff()),
    ],
)
def test_in_the_order_of_the_rows(data, term, expected):
    design = from_formula(f"y ~ {term}", data, missing="raise")
    assert_column(design, expected(data))
    assert "without an earlier period" in design.notes[0]
    for rows in (data.index, design.sample.index[7:8], data.index[[30, 9, 20]]):
        assert_allclose(design.encoder.encode(data.loc[rows]).exog[:, -1], expected(data)[rows])


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("indexed", [False, True])
def test_in_a_panel_they_follow_the_dates(panel, k, indexed):
    given = panel.set_index(["firm", "year"]) if indexed else panel
    for term, expected in (("lag", merged(panel, k)), ("diff", panel.x - merged(panel, k))):
        design = from_formula(f"y ~ {term}(x, {k}, unit=firm, time=year)", given)
        assert_column(design, expected.set_axis(given.index))
        assert_allclose(design.encoder.encode(given[::-3]).exog[:, 1], expected[::-3])


TIMES = {
    "five years": 1950 + 5 * np.arange(60),
    "fractions": np.round(2000 + np.arange(60) / 12, 3),
    "month ends": pd.date_range("2000-01-31", periods=60, freq="ME"),
    "quarters": pd.period_range("2000Q1", periods=60, freq="Q"),
    "years": pd.date_range("1950-01-01", periods=60, freq="YS"),
    "weeks": pd.date_range("2000-01-02", periods=60, freq="W"),
    "working days": pd.bdate_range("2000-01-03", periods=60),
    "local days": pd.date_range("2021-03-01", periods=60, tz="Europe/Paris"),
    "local hours": pd.date_range("2021-03-27", periods=60, freq="h", tz="Europe/Paris"),
    "text": pd.date_range("2000-01-01", periods=60, freq="MS").strftime("%Y-%m-%d"),
    "dates": pd.date_range("2000-01-01", periods=60).date,
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_gap_gives_a_missing_value(data, kind):
    given = data.assign(t=TIMES[kind]).drop(120).sample(frac=1, random_state=0)
    expected = data.x.mask(data.index == 120).shift(1)[given.index]
    assert_column(from_formula("y ~ lag(x, time=t)", given), expected)


@pytest.mark.parametrize("code", ["%Y%m", "%Y.%m", "%Y%q", "%Y.%q", "%Y%m%d"])
def test_dates_packed_into_numbers_are_refused(data, code):
    periods = pd.period_range("2000", periods=60, freq="Q" if "q" in code else "M")
    with pytest.raises(ValueError, match="dates written as one number"):
        from_formula("y ~ lag(x, time=t)", data.assign(t=periods.strftime(code).astype(float)))


def test_a_row_outside_the_sample_still_serves_as_a_lag(data):
    data.loc[110, "y"], data.loc[120, "x"] = np.nan, np.nan
    assert_column(from_formula("y ~ lag(x)", data), data.x.shift(1).drop(110))


def test_candidates_share_one_sample_and_forecast_as_autoreg_does(data):
    y = data.y.reset_index(drop=True)
    res = from_("y ~ lags(y, 4)", y.to_frame(), candidates="nested").fit("aic")
    assert res.model.term_names == [f"lag(y, {k})" for k in (1, 2, 3, 4)]
    fits = [AutoReg(y, p, hold_back=4).fit() for p in range(5)]
    assert_allclose(res.models["llf"], [fit.llf for fit in fits])
    expected = res.weights @ [fit.forecast(1).iloc[0] for fit in fits]
    res = pickle.loads(pickle.dumps(res))
    assert_allclose(res.predict(pd.DataFrame(index=[60])), expected)
    assert_allclose(res.predict({"y": np.nan}), expected)
    assert_allclose(res.predict(y.reindex(range(61)).to_frame())[4:], [*res.fittedvalues, expected])
    with pytest.raises(ValueError, match="one step at a time"):
        res.predict(pd.DataFrame(index=[60, 61]))


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("options", ["", ", unit=a", ", unit=a, time=t"])
def test_new_rows_continue_from_the_last(data, options, fresh):
    data = data.assign(t=data.groupby("a").cumcount()).reset_index(drop=True)
    formula = f"y ~ lags(y, 2{options}) + diff(x{options})"
    new = data[40:].reset_index(drop=True) if fresh else data[40:]
    rows = from_formula(formula, data[:40]).encoder.encode(new)
    assert_allclose(rows.exog, from_formula(formula, data).sample.exog[-20:])


def test_a_row_that_resembles_the_first_is_still_a_later_one(data):
    data = data.reset_index(drop=True)
    encoder = from_formula("y ~ lag(y) + k", data).encoder
    assert encoder.encode({"k": data.k[0]}).exog[0, 1] == data.y.iloc[-1]
    assert_array_equal(encoder.encode(data[:3]).exog[:, 1], data.y.shift(1)[:3])


def test_a_new_unit_and_a_later_date_have_no_lag(panel):
    encoder = from_formula("y ~ lag(x, unit=firm, time=year)", panel).encoder
    new = {"firm": ["new", "new", "a"], "year": [2005, 2006, 2020], "x": [7.0, 8.0, 9.0]}
    assert_array_equal(encoder.encode(new).exog[:, 1], [np.nan, 7.0, np.nan])


def test_a_unit_with_a_stray_space_is_pointed_out(panel):
    panel.loc[panel.index[0], "firm"] += " "
    with pytest.warns(DataWarning, match="'firm' has levels that differ only in case or spaces"):
        from_formula("y ~ lag(x, unit=firm)", panel)


def test_every_spelling_is_one_term(data):
    model = ma.ModelAverage.from_formulas(["y ~ lag(y)", "y ~ lags(y, 2) + lag(y, k=1)"], data)
    assert model.exog_names == ["Intercept", "lag(y)", "lag(y, 2)"]
    assert from_("y ~ lags(x, [1, 2, 12]) - lag(x)", data).term_names == ["lag(x, 2)", "lag(x, 12)"]
    model = from_("y ~ lags(x, 3, unit=a) + lag(z, 1, unit=a)", data, keep=["lags(x, 2)", "lag(z)"])
    assert set(model.fit().weights.index) == {"1", "lag(x, 3, unit=a)"}
    assert from_("y ~ lags(x, 2):b", data).term_names == ["lag(x, 1):b", "lag(x, 2):b"]


def test_the_callers_own_function_wins(data):
    def lag(values, k=1):
        return values * k

    p = 2  # noqa: F841
    assert_column(from_formula("y ~ lag(x, 3)", data, environment=capture()), data.x * 3)
    assert_column(from_formula("y ~ diff(x, p)", data, environment=capture()), data.x.diff(2))
    assert_column(from_formula("y ~ lag(lag)", data.assign(lag=data.x)), data.x.shift(1))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x, time=year)", "twice.*unit=firm"),
        ("lag(x, unit=frim)", "Did you mean 'firm'"),
        ("lag(x, time=firm)", "numbers or dates"),
        ("lag(x, time=y)", "evenly spaced"),
        ("lag(x, 1.5)", "whole number"),
        ("lag(x, [1, 2])", r"use lags\(\)"),
        ("lags(x)", "a count or a list"),
        ("lags(x, 10**9)", "limit"),
        ("log(lags(x, 2))", "several terms"),
        ("lag(x, by=firm)", "not understood"),
        ("lag(x, 100)", "No rows are left"),
        ("diff(firm)", "Only numbers"),
        ("L(x, 1)", r"lag\(x, 1\)"),
        ("x + EntityEffects", "linearmodels.*absorb="),
        ("1 + [x ~ year]", "linearmodels.*IV"),
        ("x | firm + year", "fixest.*absorb="),
        ("1 | firm | x ~ year", "fixest.*absorb=.*IV"),
    ],
)
def test_faults(panel, term, message):
    with pytest.raises(ValueError, match=message):
        from_formula(f"y ~ {term}", panel)


@pytest.mark.parametrize("names", [["firm", "year"], [None, None]])
@pytest.mark.parametrize("layout", ["years", "dates", "dates first"])
def test_a_panels_index_gives_the_unit_and_the_time(panel, names, layout):
    years = panel.year if layout == "years" else pd.to_datetime(panel.year.map("{:.0f}".format))
    index = pd.MultiIndex.from_arrays([panel.firm, years], names=names)
    given = panel[["y", "x"]].set_axis(index.swaplevel() if layout == "dates first" else index)
    design, expected = from_formula("y ~ lag(x)", given), merged(panel, 1).set_axis(given.index)
    assert_column(design, expected)
    assert "Lags take the unit from" in design.notes[0]
    assert_allclose(design.encode(given[::-3]).exog[:, 1], expected[::-3])


def test_grunfelds_lags_stay_within_firms():
    firms = grunfeld.load_pandas().data
    model = from_("invest ~ lag(value)", firms.set_index(["firm", "year"]), absorb="firm")
    firms["before"] = firms.groupby("firm")["value"].shift()
    expected = smf.ols("invest ~ before + firm", firms).fit()
    res = pickle.loads(pickle.dumps(model.fit("equal")))
    assert model.nobs == 209
    assert_allclose(res.full_model.params.iloc[-1], expected.params["before"])
    assert_allclose(res.predict({"firm": "IBM"}), res.predict({"firm": "IBM", "year": 1955}))
    with pytest.raises(ValueError, match="the new rows need 'firm'"):
        res.predict({"year": 1955})


@pytest.mark.parametrize("kind", list(TIMES)[2:])
def test_a_dated_index_gives_the_time(data, kind):
    dated = data.set_axis(pd.Index(TIMES[kind]))
    newest_first = dated.drop(dated.index[10])[::-1]
    expected = dated.x.mask(dated.index == dated.index[10]).shift(1)[newest_first.index]
    design = from_formula("y ~ lag(x)", newest_first)
    assert_column(design, expected)
    assert design.encode({"x": None}).exog[0, 1] == dated.x.iloc[-1]
    assert from_formula("y ~ lag(x)", dated[:-1]).encode(dated[-1:]).exog[0, 1] == dated.x.iloc[-2]
    assert_column(from_formula("y ~ lag(x, time=None)", newest_first), newest_first.x.shift(1))


def test_uneven_dates_count_rows_if_they_are_in_order(data):
    dated = data.set_axis(pd.to_datetime((data.z.cumsum() * 1e5).round(), unit="s"))
    design = from_formula("y ~ lag(x)", dated)
    assert_column(design, dated.x.shift(1))
    assert "uneven" in design.notes[0]
    with pytest.raises(ValueError, match="sort_index"):
        from_formula("y ~ lag(x)", dated[::-1])


@pytest.mark.parametrize("term", ["lag(diff(x), {})", "lags(I(1 * diff(x)), 1, {})"])
def test_nested_calls_share_the_outer_ones_unit_and_time(panel, term):
    design = from_formula(f"y ~ {term.format('unit=firm, time=year')}", panel)
    assert_column(design, merged(panel, 1) - merged(panel, 2))


@pytest.mark.parametrize(
    "fit",
    [
        lambda f, d: from_(f, d, absorb="firm"),
        lambda f, d: from_(f, d, family=ma.Mixed("firm")),
        lambda f, d: from_(f, d.set_index("firm")),
        lambda f, d: from_(f + " + C(firm)", d.sort_index()),
        lambda f, d: from_(f, d.set_index(["year", "firm"])),
        lambda f, d: from_(f + " + lag(y, unit=firm)", d),
        lambda f, d: from_(f, d).fit(cov_type="cluster", cov_kwds={"groups": "firm"}),
        lambda f, d: ma.evaluate(from_(f, d), ["aic"], 3, "firm"),
    ],
)
@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
def test_where_rows_are_grouped_a_lag_needs_its_unit(panel, fit):
    with pytest.raises(ValueError, match="rows are in groups.*unit=firm"):
        fit("y ~ lag(x)", panel)
    fit("y ~ lag(x, unit=None)", panel)


@pytest.mark.filterwarnings("ignore::modelavg.DataWarning")
def test_beside_autoregressive_errors_a_lag_needs_their_time(panel):
    series = panel[panel["firm"] == panel["firm"].iloc[0]].reset_index(drop=True)
    with pytest.raises(ValueError, match=r"errors go by 'year'.*lag\(x, time=year\)"):
        from_("y ~ lag(x)", series, correlation=ma.AR1("year"))
    from_("y ~ lag(x, time=year)", series, correlation=ma.AR1("year"))
    with pytest.raises(ValueError, match="'firm' shows that the rows are in groups"):
        from_("y ~ lag(x)", panel, correlation=ma.AR1("year", "firm"))


def test_seasons_do_not_make_a_dated_series_a_panel(data):
    dated = data.set_axis(TIMES["quarters"]).assign(season=TIMES["quarters"].quarter)
    assert from_("y ~ lag(y)", dated, absorb="season").nobs == 59


def test_dummies_for_seasons_and_eras_do_not_make_a_panel():
    assert from_("infl ~ lag(infl) + C(quarter) + C(year // 10)", macrodata.load().data).nobs == 202


def test_rows_that_are_seen_to_be_out_of_order_are_refused(data):
    newest_first = data.assign(t=np.arange(60))[::-1]
    for term, frame in [("lag(z, time=t)", newest_first), ("z", newest_first.set_index("t"))]:
        with pytest.raises(ValueError, match="Give it time=t"):
            from_formula(f"y ~ lag(x) + {term}", frame)


def test_a_unit_keeps_its_type(panel):
    numbered = panel.assign(firm=panel.firm.map(ord))
    design = from_formula("y ~ lag(x, unit=firm, time=year)", numbered)
    with pytest.raises(ValueError, match="held numbers.*holds text"):
        design.encode(numbered.astype({"firm": str}))
