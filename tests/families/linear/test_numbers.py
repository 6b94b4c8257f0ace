"""Designs at the edge of what can be computed."""

import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import pytest
from agreement import check_moments, close, frame

import modelavg as ma

methods = pytest.mark.parametrize("method", ["aic", "bic", "bma", "mallows", "jackknife", "cv"])


def fit(formula, data, method, **options):
    return ma.ModelAverage.from_formula(formula, data, **options).fit(method)


def wide(rows, terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, terms))).add_prefix("x")
    return data.assign(y=2 * data.x1 + rng.normal(size=rows))


@methods
@pytest.mark.parametrize(("third", "culprits"), [("x1 + x2", {"x1", "x2"}), ("x1", {"x1"})])
def test_dependent_columns_leave_candidates_out(method, third, culprits):
    data, terms = frame(0).eval(f"x3 = {third}"), ["x0", "x1", "x2", "x3"]
    sound = [model for model in oracle.subsets(terms) if not culprits | {"x3"} <= set(model)]
    with pytest.warns(ma.CandidateWarning, match=f"{16 - len(sound)} candidates.*'x1'.*'x3'"):
        res = fit("y ~ x0 + x1 + x2 + x3", data, method)
    assert res.n_models == len(sound) and "rank-deficient" in res.summary().as_text()
    listed = fit("y ~ x0 + x1 + x2 + x3", data, method, candidates=[list(m) for m in sound])
    close(res.fittedvalues, listed.fittedvalues)


@methods
@pytest.mark.parametrize(("column", "keep"), [("5.0", []), ("2 * x0 - 1", ["x0"])])
def test_a_column_that_adds_nothing_is_dropped(method, column, keep):
    data = frame(1).eval(f"z = {column}")
    with pytest.warns(ma.ModelAverageWarning, match="'z'"):
        res = fit("y ~ x0 + z + x1", data, method, keep=keep)
    want = fit("y ~ x0 + x1", data, method, keep=keep)
    close(res.params[want.params.index], want.params)


def test_an_empty_cell_of_an_interaction_is_dropped():
    data = frame(2).query("g != 'c' or h != 'v'")
    with pytest.warns(ma.ModelAverageWarning, match=r"g\[T.c\]:h\[T.v\]"):
        res = fit("y ~ g*h", data, "aic")
    assert res.n_models == 5 and res.models.n_params.max() == 5


@pytest.mark.parametrize("method", ["aic", "bic", "mallows"])
def test_more_columns_than_rows_needs_a_largest_size(method):
    with pytest.raises(ValueError, match="max_size"):
        fit("y ~ .", wide(10, 12), method)


def test_candidates_without_residual_degrees_of_freedom_are_left_out():
    res = fit("y ~ .", wide(10, 12), "aicc", candidates="nested")
    with pytest.warns(ma.InferenceWarning, match="full model cannot be fitted"):
        report = " ".join(res.summary().as_text().split())
    assert res.n_models == 9 and "degrees of freedom" in report


def test_a_level_seen_once_under_the_jackknife():
    data = frame(3)
    data.loc[107, "g"] = "rare"
    with pytest.raises(ValueError, match="Row 107 has leverage 1.*'g'"):
        fit("y ~ x0 + x1 + g", data, "jackknife")
    with pytest.warns(ma.ModelAverageWarning, match="107"):
        res = fit("y ~ x0 + x1 + g", data, "jackknife", keep=["g"])
    close(
        res.params["x0"],
        fit("y ~ x0 + x1 + g", data.drop(107), "jackknife", keep=["g"]).params["x0"],
    )


def test_a_nearly_exact_fit():
    data = frame(4)
    data["y"] = data.x0 - data.x1 + 1e-6 * data.y
    res, loop = fit("y ~ x0 + x1 + x2 + x3", data, "bic"), oracle.Loop("y", list(data)[:4], data)
    assert 1 - res.rsquared < 1e-11
    close(loop.aligned(res.weights), loop.smoothed("bic").weights, 1e-7)
    check_moments(res, loop.smoothed("bic"))


@pytest.mark.parametrize("method", ["aic", "bic", "mallows", ma.BMA("hyper-g"), ma.Select("aic")])
def test_in_an_exact_fit_the_smallest_exact_model_wins(method):
    with pytest.warns(ma.ModelAverageWarning, match="exact fit"):
        res = fit("y ~ x0 + x1 + x2 + x3", frame(5).eval("y = 1 + x0 - 3 * x2"), method)
    assert res.weights.idxmax() == "x0 + x2" and (res.variance_decomposition().total >= 0).all()
    close(res.params, [1, 1, 0, -3, 0])


@pytest.mark.parametrize("method", ["bic", "bma"])
def test_criteria_thousands_apart(method):
    res = fit("y ~ .", wide(10**6, 3), method)
    assert res.weights.idxmax() == "x1" and np.isfinite(res.bse).all()
    close(res.weights.sum(), 1)
    close(res.bse["x1"], 1e-3, 0.01)


@pytest.mark.parametrize("terms", [41, 65, 1000])
def test_many_terms_nested_listed_or_bounded(terms):
    data, last = wide(1100, terms), f"x{terms - 1}"
    data["y"] += data[last]
    assert fit("y ~ .", data, "mallows", candidates="nested").inclusion[last] > 0.3
    for candidates in ([["x1"], ["x1", last]], ma.AllSubsets(max_size=2)):
        assert fit("y ~ .", data, "bic", candidates=candidates).median_model == ["x1", last]


REFUSALS = """
import resource
import numpy as np, pandas as pd, pytest, statsmodels.api as sm
import modelavg as ma

rng = np.random.default_rng(0)
wide = pd.DataFrame(rng.normal(size=(1100, 1001))).add_prefix("x")
tall = pd.DataFrame({"y": rng.normal(size=10**6), "g": np.arange(10**6) % 5000})
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)

for terms in (41, 65, 1000):
    model = ma.ModelAverage.from_formula("x0 ~ .", wide.iloc[:, : terms + 1])
    search = "auto" if terms == 1000 else "enumerate"  # fewer can be searched locally
    for method, search in [("jackknife", search), ("equal", "auto"), ("bma", "enumerate")]:
        with pytest.raises(ValueError, match=f"{terms:,} optional terms|{terms} optional terms"):
            model.fit(method, search=search)
with pytest.raises(ValueError, match="1000 optional terms"):
    model.fit("mallows")
for formula, data in [("y ~ C(g)", tall), ("x0 ~ (.)**3", wide)]:
    with pytest.raises(ValueError, match="limit"):
        ma.ModelAverage.from_formula(formula, data)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_past_a_limit_the_refusal_comes_before_the_allocation():
    run = subprocess.run([sys.executable, "-c", REFUSALS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
