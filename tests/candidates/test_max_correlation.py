"""`AllSubsets(max_correlation=)`, against `exclusive` with pairs from pandas and statsmodels."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma

F = ma.ModelAverage.from_formula
LIMITED = ma.AllSubsets(max_correlation=0.7)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    a, d, *noise = rng.normal(size=(6, 150))
    columns = {"a": a + 5, "b": 0.6 * noise[0] - a, "c": a + 0.8 * noise[1], "d": d}
    g = pd.qcut(d + 0.4 * noise[2], 3, ["low", "mid", "high"])
    return pd.DataFrame(columns).assign(g=g, y=a + d + noise[3], k=rng.poisson(2, 150) * (d > -1))


def test_equals_the_pairs_barred_by_hand(data):
    correlations = data[list("abcd")].corr()
    pairs = [p for p in itertools.combinations("abcd", 2) if abs(correlations.loc[p]) > 0.7]
    of_factor = smf.ols("d ~ g", data).fit().rsquared ** 0.5
    assert len(pairs) == 2 and of_factor > 0.7
    by_hand = ma.AllSubsets(exclusive=[*pairs, ("d", "g")])
    models = [F("y ~ a + b + c + d + g", data, candidates=c) for c in (LIMITED, by_hand)]
    res, expected = (pickle.loads(pickle.dumps(model.fit("aicc"))) for model in models)
    pd.testing.assert_series_equal(res.weights, expected.weights)
    assert_allclose(res.conf_int(), expected.conf_int())
    text = " ".join(str(res.summary()).split())
    assert f"a and b ({correlations.loc['a', 'b']:.2f})" in text
    assert f"d and g ({of_factor:.2f})" in text
    # Every fold has the pairs of the whole sample.
    assert_allclose(*(ma.evaluate(model, ["aic"], 2).predictions for model in models))


@pytest.mark.parametrize(
    ("formula", "options", "count"),
    [
        ("y ~ a + I(a**2) + d + a:d", {}, 10),
        ("y ~ a + b", {"together": [["a", "b"]]}, 2),
        ("y ~ a + b", {"requires": {"b": ["a"]}}, 3),
        ("y ~ 1", {}, 1),
    ],
)
def test_terms_that_belong_together_may_meet(data, formula, options, count):
    res = F(formula, data, candidates=ma.AllSubsets(max_correlation=0.7, **options)).fit()
    assert res.n_models == count and "No pair of terms is barred" in str(res.summary())


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
def test_each_equation_has_its_own_pairs(data):
    family = ma.ZeroInflated(inflation="b + d + g")
    assert F("k ~ a", data, family=family, candidates=LIMITED).fit().n_models == 12
    assert F("g ~ a + b", data, family="multinomial", candidates=LIMITED).fit().n_models == 3


def test_a_term_that_could_never_enter_is_refused(data):
    with pytest.raises(ValueError, match="'b' could never enter.*kept term 'a'"):
        F("y ~ a + b + d", data, keep="a", candidates=LIMITED)
    assert F("y ~ a + b + d", data, keep=["a", "b"], candidates=LIMITED).fit().n_models == 2
    with pytest.raises(ValueError, match="between 0 and 1"):
        ma.AllSubsets(max_correlation=70)
