"""`Jackknife(h=)` against a fit for every window."""

import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.exceptions import DataWarning

from_formula = ma.ModelAverage.from_formula


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(48, 9))).add_prefix("x")
    noise = np.convolve(rng.normal(size=50), np.ones(3), "valid")
    firm, year = np.divmod(np.arange(48), 12)
    return data.assign(
        y=data.x0 + 0.5 * data.x1 + noise, w=rng.uniform(1, 3, 48), firm=firm, year=year
    )


def errors(data, terms, h, period=None, unit=None, weight=None):
    """Each row's weighted error from the fit without its window."""
    period = np.arange(len(data)) if period is None else np.asarray(period)
    unit = np.zeros(len(data)) if unit is None else np.asarray(unit)
    root = np.ones(len(data)) if weight is None else np.sqrt(np.asarray(weight))
    x, y = patsy.dmatrix(terms, data) * root[:, None], data.y.to_numpy() * root
    rests = (abs(period - period[:, None]) >= h) | (unit != unit[:, None])
    return np.array([y[i] - x[i] @ np.linalg.lstsq(x[r], y[r])[0] for i, r in enumerate(rests)])


def check(res, by_model):
    """The criterion is as defined, and no candidate could lower it."""
    table = pd.DataFrame(by_model)
    assert_allclose(res.models["loo"], (table**2).sum()[res.models.index])
    resid = table[res.weights.index] @ res.weights
    assert_allclose(res.criterion, resid @ resid)
    assert (resid @ table).min() >= res.criterion * (1 - 1e-8)


def labels(terms):
    return [
        " + ".join(s) or "1"
        for k in range(len(terms) + 1)
        for s in itertools.combinations(terms, k)
    ]


@pytest.mark.parametrize("h", [1, 2, 4])
@pytest.mark.parametrize("weight", [None, "w"])
def test_nested(series, h, weight):
    model = from_formula("y ~ x0 + x1 + x2 + x3", series, candidates="nested", sample_weight=weight)
    res, weights = model.fit(ma.Jackknife(h=h)), weight and series.w
    check(res, {label: errors(series, label, h, weight=weights) for label in res.weights.index})


def test_all_subsets_by_column_generation(series):
    terms = [f"x{j}" for j in range(9)]
    searched = from_formula("y ~ " + " + ".join(terms), series).fit(ma.Jackknife(3))
    every = [label.split(" + ") for label in labels(terms)]
    listed = from_formula(searched.model.formula, series, candidates=every).fit(ma.Jackknife(3))
    assert_allclose(searched.criterion, listed.criterion)
    check(searched, {label: errors(series, label, 3) for label in searched.weights.index})


@pytest.mark.parametrize("absorb", [None, ["firm"], ["firm", "year"]])
def test_a_panel_follows_its_lags(series, absorb):
    data = series.drop(17).sample(frac=1, random_state=0)
    lagged = "lag(x2, unit=firm, time=year)"
    model = from_formula(
        f"y ~ x0 + x1 + {lagged}", data, keep=lagged, absorb=absorb, sample_weight="w"
    )
    used = model.data.assign(earlier=model.exog[:, -1])
    kept = "earlier" + "".join(f" + C({name})" for name in absorb or ())
    by_model = {
        label: errors(used, f"{kept} + {label}", 3, used.year, used.firm, used.w)
        for label in labels(["x0", "x1"])
    }
    check(model.fit(ma.Jackknife(h=3)), by_model)


def test_a_dummy_for_one_period(series):
    data = series.assign(strike=1.0 * (series.index == 20))
    with pytest.warns(DataWarning, match="Left 1 of the rows out.*20"):
        res = from_formula("y ~ strike + x0 + x1", data, keep="strike").fit(ma.Jackknife(h=3))
    check(res, {t: np.delete(errors(data, f"strike + {t}", 3), 20) for t in labels(["x0", "x1"])})
    with pytest.raises(ValueError, match="row 20 cannot be predicted.*'strike'"):
        from_formula("y ~ strike + x0 + x1", data).fit(ma.Jackknife(h=3))


def test_a_resample_keeps_the_periods_and_leaves_copies_out_together(series):
    boot = from_formula("y ~ x1", series).fit(ma.Jackknife(h=2)).bootstrap(2, "pairs")
    data = series.iloc[np.sort(np.random.default_rng([0, 0]).integers(48, size=48))]
    small, large = (errors(data, terms, 2, data.index) for terms in ("1", "x1"))
    weight = np.clip(small @ (small - large) / np.sum((small - large) ** 2), 0, 1)
    assert 0 < weight < 1
    assert_allclose(boot.draws["x1"][0], weight * np.polyfit(data.x1, data.y, 1)[0])


@pytest.mark.parametrize(("h", "message"), [(0, "at least 1"), (1.5, "whole"), (25, "Lower h")])
def test_faults(series, h, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_formula("y ~ x0", series).fit(ma.Jackknife(h=h))
