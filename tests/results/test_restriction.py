"""Occam's window, with the models that have a better submodel dropped."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modelavg as ma


def test_a_strict_window_against_a_search_of_every_pair():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 10)) + rng.normal(size=(60, 1))).add_prefix("x")
    data["y"] = 0.2 * data.sum(axis=1) + rng.normal(size=60)
    res = ma.ModelAverage.from_formula("y ~ .", data).fit("aic")
    window = res.restrict(top=700).models
    pairs = list(zip(window["terms"].map(set), window["weight"]))
    stays = [not any(t < terms and w > weight for t, w in pairs) for terms, weight in pairs]
    wanted, strict = window["weight"][stays], res.restrict(top=700, strict=True)
    assert 10 < strict.n_models == len(wanted) < 700
    assert list(strict.weights.index) == list(wanted.index)
    assert_allclose(strict.weights, wanted / wanted.sum())
    with pytest.raises(TypeError, match="strict must be True or False"):
        res.restrict(top=5, strict="yes")
