"""What spares time or memory on many rows leaves the results as they were."""

import numpy as np
import pandas as pd
import pytest
from agreement import close

import modelavg as ma
from modelavg.engines.gaussian import errors
from modelavg.engines.likelihood import quadrature


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(3), 5000
    data = pd.DataFrame(rng.normal(size=(rows, 6)), columns=list("abcdef"))
    data["g"], data["v"] = rng.integers(500, size=rows), np.exp(rng.normal(0, 3, rows))
    index = 0.5 * data.a - 0.4 * data.b + 0.04 * data.c + rng.normal(size=500)[data.g]
    return data.assign(
        y=index + rng.normal(0, np.sqrt(data.v)), event=index + rng.logistic(size=rows) > 0
    )


def test_a_table_of_known_variances_gives_the_fits_from_the_rows(data, monkeypatch):
    def fit():
        model = ma.ModelAverage.from_formula("y ~ a + c", data, family=ma.MetaRegression("v"))
        return model.fit("aic")

    tabulated = fit()
    monkeypatch.setattr(errors.KnownVariances, "tabulate", errors.Errors.tabulate)
    from_rows = fit()
    close(tabulated.models[["llf", "tau2"]], from_rows.models[["llf", "tau2"]], 1e-9)
    close(tabulated.conf_int(), from_rows.conf_int(), 1e-8)


@pytest.mark.parametrize(
    ("effects", "time"),
    [
        ("", "instant"),
        (" + (a | g)", "day"),
        (" + (1 | g) + (1 | h)", "day"),
        (" + (1 | h)", "day"),
    ],
)
def test_a_table_of_ar1_errors_gives_the_fits_from_the_rows(data, monkeypatch, effects, time):
    """Some groups have one row, and so too few for a slope."""
    rows = data[:400].assign(g=data.g // 5, h=np.arange(400) % 6)
    rows["day"] = (1 + rows.h % 2).groupby(rows.g).cumsum()
    rows["instant"] = rows.day + np.tanh(rows.f) / 2
    rows["y"] = rows.a * np.sin(rows.g) + np.cos(rows.h) + rows.e.groupby(rows.g).cumsum() + rows.d
    assert rows.groupby("g").size().min() == 1

    def fit():
        formula, correlation = f"y ~ a + b{effects}", ma.AR1(time, "g")
        return ma.ModelAverage.from_formula(formula, rows, correlation=correlation).fit("aic")

    tabulated = fit()
    assert tabulated._fitter._likelihood._products._error_table is not None
    monkeypatch.setattr(errors.AutoregressiveErrors, "tabulate", errors.Errors.tabulate)
    from_rows = fit()
    close(tabulated.models["llf"], from_rows.models["llf"], 1e-11)
    close(tabulated.family_params, from_rows.family_params, 1e-5)
    close(tabulated.conf_int(), from_rows.conf_int(), 1e-7)


def test_blocks_of_groups_that_are_made_afresh_give_the_same_fit(data, monkeypatch):
    def fit():
        return ma.ModelAverage.from_formula("event ~ a + (1 | g)", data, family="logit").fit()

    kept = fit()
    monkeypatch.setattr(quadrature, "_MAX_KEPT", 0)
    afresh = fit()
    assert afresh.bse.equals(kept.bse) and afresh.random_effects.equals(kept.random_effects)


@pytest.mark.parametrize(
    ("formula", "options", "tolerance"),
    [
        ("y ~ . - g - v - event + (1 | g)", {"sample_weight": "1 / v"}, 1e-8),
        ("event ~ . - g - v - y", {"family": "logit", "absorb": "g"}, 1e-3),
    ],
)
@pytest.mark.filterwarnings("ignore::modelavg.DataWarning")
def test_fewer_fits_agree_with_enumeration(data, formula, options, tolerance, monkeypatch):
    monkeypatch.setattr("modelavg.search.limits._BOUNDS_WORK", 0)
    model = ma.ModelAverage.from_formula(formula, data, **options)
    quick, exact = model.fit("aic"), model.fit("aic", search="enumerate")
    assert quick.n_fitted < exact.n_fitted / 2
    assert abs(quick.inclusion - exact.inclusion).max() < tolerance
    assert (abs(quick.params - exact.params) / exact.bse).max() < tolerance
