"""What must not change a fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from agreement import close, frame

import modelavg as ma

TERMS = ["x0", "x1", "x2", "g", "x1:g", "k"]
METHODS = ["aicc", "bic", "bma", ma.BMA("hyper-g", model_prior=ma.Dilution()), "mallows"]
METHODS += ["jackknife", ma.Select("cp")]
pytestmark = pytest.mark.parametrize(("seed", "method"), list(enumerate(METHODS)), ids=str)


def sample(seed):
    data = frame(seed, 80)
    return data.assign(k=(10 * data.x3).round().astype(int))


def fit(data, method, terms=TERMS):
    formula = "y ~ " + " + ".join(terms)
    return ma.ModelAverage.from_formula(formula, data, keep=["x0"], sample_weight="w").fit(method)


def check_same(res, base, data, original, unit=1.0):
    """Inclusion and predictions, and the coefficient of x0, which no test changes."""
    close(res.inclusion.sort_index(), base.inclusion.sort_index(), 1e-7)
    close(
        [res.params["x0"], res.bse["x0"]], [unit * base.params["x0"], unit * base.bse["x0"]], 1e-7
    )
    got, want = res.get_prediction(data.iloc[:5]), base.get_prediction(original.iloc[:5])
    close(got.summary_frame(), unit * want.summary_frame(), 1e-7)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units(seed, method, unit):
    data = sample(seed)
    scaled = data.assign(y=data.y * unit, x1=data.x1 / unit, x2=data.x2 + 1e6, w=10 * data.w)
    check_same(fit(scaled, method), fit(data, method), scaled, data, unit)


def test_row_order_and_index(seed, method):
    data = sample(seed)
    shuffled = data.sample(frac=1, random_state=seed)
    res, base = fit(shuffled.set_axis(["same"] * len(data)), method), fit(data, method)
    check_same(res, base, data, data)
    close(res.resid, base.resid[shuffled.index], 1e-7)
    assert (res.resid.index == "same").all()


def test_term_order(seed, method):
    data, terms = sample(seed), list(np.random.default_rng(seed).permutation(TERMS))
    check_same(fit(data, method, terms), fit(data, method), data, data)


def test_reference_level(seed, method):
    data = sample(seed)
    recoded = data.assign(g=pd.Categorical(data.g, ["c", "a", "b"]))
    res = fit(recoded, method)
    assert "g[T.a]" in res.params
    check_same(res, fit(data, method), data, data)


def test_dtypes(seed, method):
    data = sample(seed)
    base = fit(data, method)
    for other in (
        data.convert_dtypes(),
        data.convert_dtypes(dtype_backend="pyarrow"),
        data.astype(object),
        data.astype({"k": "int8"}),
    ):
        check_same(fit(other, method), base, other, data)


def test_pickling(seed, method):
    data = sample(seed)
    base = fit(data, method)
    copy = pickle.loads(pickle.dumps(base))
    check_same(copy, base, data, data)
    assert copy.summary().as_text() == base.summary().as_text()
