"""What must not change a fit, as properties of random problems. The draws are the same each run."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from agreement import close, frame
from hypothesis import example, given, settings
from hypothesis import strategies as st

import modelavg as ma

TERMS = ["x0", "x1", "x2", "g", "x1:g", "k"]
METHODS = ["aicc", "bic", "bma", ma.BMA("hyper-g", model_prior=ma.Dilution()), "mallows"]
METHODS += ["jackknife", ma.Select("cp")]
DTYPES = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda data: data.astype(object),
    "int8": lambda data: data.astype({"k": "int8"}),
}
quick = settings(derandomize=True, database=None, deadline=None, max_examples=12)


class Case(NamedTuple):
    seed: int
    rows: int
    method: Any
    family: str | None = None

    @property
    def data(self):
        data = frame(self.seed, self.rows)
        y = data.y if self.family is None else np.exp(data.y / 2).round()
        return data.assign(y=y, k=(10 * data.x3).round().astype(int))

    def fit(self, data=None, terms=TERMS):
        formula, data = "y ~ " + " + ".join(terms), self.data if data is None else data
        options = {"keep": ["x0"], "sample_weight": "w", "family": self.family}
        options["weight_type"] = "precision"
        return ma.ModelAverage.from_formula(formula, data, **options).fit(self.method)


seeds, rows = st.integers(0, 10**6), st.integers(50, 120)
least_squares = st.builds(Case, seeds, rows, st.sampled_from(METHODS), st.none())
counts = st.builds(Case, seeds, rows, st.sampled_from(["aic", "bma"]), st.just("negative-binomial"))
cases = st.one_of(least_squares, least_squares, counts)


def check_same(res, case, data, unit=1.0):
    """Inclusion and predictions, and the coefficient of x0, which no test changes."""
    base = case.fit()
    close(res.inclusion.sort_index(), base.inclusion.sort_index(), 1e-7)
    close([res.params["x0"], res.bse["x0"]], unit * np.r_[base.params["x0"], base.bse["x0"]], 1e-7)
    got, want = res.get_prediction(data.iloc[:5]), base.get_prediction(case.data.iloc[:5])
    close(got.summary_frame(), unit * want.summary_frame(), 1e-7)


@quick
@given(least_squares, st.floats(-8, 8), st.floats(-1e6, 1e6), st.floats(0.1, 10))
@example(Case(0, 80, "mallows"), -8, 1e6, 10)
@example(Case(1, 80, "bma"), 8, 1e6, 10)
def test_units(case, exponent, shift, weight):
    data, unit = case.data, 10.0**exponent
    scaled = data.assign(y=data.y * unit, x1=data.x1 / unit, x2=data.x2 + shift, w=weight * data.w)
    check_same(case.fit(scaled), case, scaled, unit)


@quick
@given(cases, seeds)
def test_row_order_and_index(case, seed):
    shuffled = case.data.sample(frac=1, random_state=seed)
    res = case.fit(shuffled.set_axis(["same"] * len(shuffled)))
    check_same(res, case, case.data)
    close(res.resid, case.fit().resid[shuffled.index], 1e-7)
    assert (res.resid.index == "same").all()


@quick
@given(cases, st.permutations(TERMS))
def test_term_order(case, terms):
    check_same(case.fit(terms=terms), case, case.data)


@quick
@given(cases, st.permutations("abc"))
def test_reference_level(case, levels):
    res = case.fit(case.data.assign(g=pd.Categorical(case.data.g, levels)))
    assert f"g[T.{levels[0]}]" not in res.params
    check_same(res, case, case.data)


@quick
@given(cases, st.sampled_from(list(DTYPES)))
def test_dtypes(case, dtype):
    other = DTYPES[dtype](case.data)
    check_same(case.fit(other), case, other)


@quick
@given(cases)
def test_pickling(case):
    base = case.fit()
    copy = pickle.loads(pickle.dumps(base))
    check_same(copy, case, case.data)
    assert copy.summary().as_text() == base.summary().as_text()


@pytest.mark.parametrize(
    ("response", "family", "cov_type"),
    [
        ("event", "probit", "HC0"),
        ("count", "negative-binomial", "HC0"),
        ("time", ma.Cox("event"), "HC0"),
        ("time", ma.Quantile(0.7), "HC0"),
        ("time", ma.Quantile(0.7), "nonrobust"),
    ],
)
def test_a_cubic_in_the_year_has_the_errors_of_a_centred_one(response, family, cov_type):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=500), "year": rng.integers(1990, 2021, 500)})
    data["time"] = rng.gamma(3, np.exp(0.3 * data.x))
    data = data.assign(count=rng.poisson(data.time), event=1 * (rng.logistic(data.x) > -1))

    def errors(data):
        cubic = ["year", "I(year**2)", "I(year**3)"]
        formula = " + ".join([f"{response} ~ x", *cubic])
        model = ma.ModelAverage.from_formula(formula, data, keep=cubic, family=family)
        return model.fit("aic", cov_type=cov_type).get_prediction(data[:20]).se_mean

    np.testing.assert_allclose(errors(data), errors(data.assign(year=data.year - 2005)), rtol=5e-3)
