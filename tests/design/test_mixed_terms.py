"""Random effects in the formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modelavg as ma

F = ma.ModelAverage.from_formula


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 180
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("xzy"))
    room = np.arange(n) // 10
    data = data.assign(a=room // 3, b=room % 3, f=rng.choice(list("uv"), n), room=room)
    effects = rng.normal(size=(4, 18))
    data["y"] += effects[0, room] + effects[1, room // 3] + effects[2, room] * data["x"]
    data["y"] += effects[3, room] * (data["f"] == "v")
    return data.assign(**{"the | room": room})


@pytest.mark.parametrize(
    "terms, family",
    [
        ("x + z + (1|room)", ma.Mixed("room")),
        ("(1 | room) + x + z", ma.Mixed("room")),
        ("x +\n(1 | Q('the | room')) + z", ma.Mixed("the | room")),
        ("x + z + (1 | C(room))", ma.Mixed("room")),
        ("x + z + (x | room)", ma.Mixed("room", ["x"])),
        ("x + z + (1 + x | room)", ma.Mixed("room", ["x"])),
        ("x + z + (x || room)", ma.Mixed("room", ["x"], correlated=False)),
        ("x + z + (1 | room) + (0 + x | room)", ma.Mixed("room", ["x"], correlated=False)),
        ("x + z + (1 | room) + (x - 1 | room)", ma.Mixed("room", ["x"], correlated=False)),
        ("x + z + (1 | a/b)", ma.Mixed(["a", ["a", "b"]])),
        ("x + z + (1 | a:b)", ma.Mixed([["a", "b"]])),
        ("x + z + (x | a) + (1 | b)", ma.Mixed(["a", "b"], ["x"])),
    ],
)
def test_each_spelling_builds_what_mixed_does(data, terms, family):
    typed, given = F(f"y ~ {terms}", data).fit(), F("y ~ x + z", data, family=family).fit()
    assert typed.model.formula == f"y ~ {terms}"
    pd.testing.assert_frame_equal(typed.models, given.models)
    pd.testing.assert_frame_equal(typed.family_params, given.family_params)
    pd.testing.assert_frame_equal(typed.random_effects, given.random_effects)


def test_the_fixed_part_is_what_is_left(data):
    columns = data[["y", "x", "z", "room"]]
    for formula, names in [
        ("y ~ (1 | room)", ["Intercept"]),
        ("y ~ . + (1 | room)", ["Intercept", "x", "z"]),
        ("y ~ x + (1 | room) - 1", ["x"]),
        ("y ~ (1 | room) - 1 + x", ["x"]),
        ("y ~ I((x > 0) | (z > 0)) + (1 | room)", ["Intercept", "I((x > 0) | (z > 0))[T.True]"]),
    ]:
        assert F(formula, columns).exog_names == names


def test_an_effect_for_each_level_is_an_intercept_and_contrasts(data):
    each, contrasts = (F(f"y ~ f + ({s} | room)", data).fit() for s in ("0 + f", "f"))
    assert_allclose(each.models["llf"], contrasts.models["llf"])


def test_listed_formulas_share_their_random_effects(data):
    formulas = ["y ~ x + (x | room)", "y ~ (1 + x | room) + x + z"]
    listed = ma.ModelAverage.from_formulas(iter(formulas), data).fit()
    assert sorted(listed.weights.index) == sorted(formulas)
    assert_allclose(listed.weights, F(formulas[1], data).fit().weights)
    for other in ["y ~ x + z", "y ~ x + z + (1 | room)"]:
        with pytest.raises(ValueError, match="same random effects"):
            ma.ModelAverage.from_formulas({"first": formulas[0], "second": other}, data)


@pytest.mark.parametrize(
    "terms, options, message",
    [
        ("x + (1 | rooms)", {}, "Did you mean 'room'"),
        ("x + (z | room)", {}, "random slopes names 'z', which is not a term"),
        ("x + (0 | room)", {}, "incomplete"),
        ("x + (1 | )", {}, "cannot be read"),
        ("x + (1 | np.floor(z))", {}, "must be a column"),
        ("x + (1 | room) + (x | room)", {}, "same random effect twice"),
        ("x + (1 | room) + (1 | a:b)", {}, "form the same groups"),
        ("x * f + (0 + x:f | room)", {}, "coded as a contrast"),
        ("x + (1 | room)", {"family": ma.Mixed("a")}, "given twice"),
        ("x + (1 | room)", {"absorb": "a"}, "absorb does not go with"),
        ("x + (1 | room)", {"family": ma.Quantile(0.5)}, "takes no random effects"),
    ],
)
def test_what_cannot_be_meant_is_refused(data, terms, options, message):
    with pytest.raises(ValueError, match=message):
        F(f"y ~ {terms}", data, **options)
