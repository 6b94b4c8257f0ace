"""What a family asks of the data besides the formula, and offsets given in other ways."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelavg.design import ExtraInputs, capture, from_arrays, from_formula, from_formulas
from modelavg.exceptions import DataWarning

EXTRA = ExtraInputs(
    numbers={"event": "flag", "entry": None},
    labels={"strata": "a"},
    formulas={"inflation": "center(z) + b", "instruments": "0 + C(k)"},
    fit_only={"instruments"},
)
BUILDERS = {
    "formula": lambda d, **options: from_formula("y ~ x", d, **options),
    "formulas": lambda d, **options: from_formulas(["y ~ x", "y ~ 1"], d, **options),
}


def labels(design, rows, role):
    return [design.levels[role][code] for code in rows.extra[role]]


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("name", ["x", "flag", "a", "z", "k"])
def test_all_inputs_share_one_sample(data, builder, name):
    given = data.convert_dtypes().assign(unused=np.nan)
    given.loc[104, name] = pd.NA
    design, rest = BUILDERS[builder](given, extra=EXTRA), data.drop(104)
    assert design.notes == (f"Dropped 1 row with missing values in {name!r}.",)
    assert list(design.data) == list(data) and design.data.index.equals(rest.index)
    assert_array_equal(design.sample.extra["event"], rest.flag.astype(float))
    assert labels(design, design.sample, "strata") == list(rest.a)
    for role, text in EXTRA.formulas.items():
        expected, equation = patsy.dmatrix(text, rest), design.equations[role]
        assert list(equation.columns) == expected.design_info.column_names
        assert_allclose(equation.sample.exog, expected, atol=1e-12)
        assert_array_equal(design.sample.equations[role], equation.sample.exog)
    with pytest.raises(ValueError, match=f"missing values in {name!r}"):
        BUILDERS[builder](given, extra=EXTRA, missing="raise")


def test_take_slices_them_all(data):
    design, chosen = from_formula("y ~ x", data, extra=EXTRA), np.array([7, 7, 2])
    part = design.take(chosen)
    assert_array_equal(part.sample.extra["event"], data.flag.iloc[chosen])
    assert labels(part, part.sample, "strata") == list(data.a.iloc[chosen])
    expected = design.sample.equations["inflation"][chosen]
    assert_array_equal(part.sample.equations["inflation"], expected)
    assert_array_equal(part.equations["inflation"].sample.exog, expected)


def test_what_is_not_a_regressor_is_left_out_of_the_dot_and_of_exog(data):
    assert [term.name for term in from_formula("y ~ .", data, extra=EXTRA).terms] == ["x", "z", "b"]
    extra = EXTRA | ExtraInputs(formulas={"inflation": "~ . - x"}, labels={"groups": "b"})
    design = from_arrays(data.y, data.drop(columns="y"), extra=extra)
    assert design.columns == ("x", "z")
    assert design.equations["inflation"].columns == ("Intercept", "z")
    assert_array_equal(design.encoder.encode([[3.0, 4.0]]).equations["inflation"], [[1, 4]])


def test_a_side_formula_knows_unnamed_columns_by_the_names_that_users_see(data):
    exog = np.column_stack([np.ones(60), data.x, data.z])
    design = from_arrays(data.y, exog, extra=ExtraInputs(formulas={"inflation": "x1"}))
    assert_array_equal(design.sample.equations["inflation"], exog[:, :2])


def test_new_rows(data):
    design = pickle.loads(pickle.dumps(from_formula("y ~ x", data, extra=EXTRA)))
    rows = design.encoder.encode(data[["x", "z", "b"]][:1])
    assert rows.extra == {} and list(rows.equations) == ["inflation"]
    assert_allclose(rows.equations["inflation"], design.sample.equations["inflation"][:1])
    rows = design.encoder.encode(data[:3].assign(a=["r", "new", None], z=[1, np.nan, 2]))
    assert_array_equal(rows.extra["strata"], [2, -1, -1])
    assert rows.unseen == {"strata": ["new"]}
    assert_array_equal(rows.extra["event"], data.flag[:3])
    assert_array_equal(np.isnan(rows.exog).all(axis=1), [False, True, False])
    with pytest.raises(ValueError, match="no column 'z' in the new data"):
        design.encoder.encode(data[["x", "b"]])


def test_arrays_index_levels_and_crossed_labels(data):
    data.loc[100, "b"] = None
    panel = data.set_index(["a", "k"])
    extra = ExtraInputs(
        numbers={"x": data.z.to_numpy(), "entry": "k"},
        labels={"cell": ["a", "b"], "groups": list(data.a)},
    )
    design, rest = from_formula("y ~ x + C(k)", panel, extra=extra), data[1:]
    assert_array_equal(design.sample.exog, from_formula("y ~ x + C(k)", rest).sample.exog)
    assert_array_equal(design.sample.extra["x"], rest.z)
    assert_array_equal(design.sample.extra["entry"], rest.k)
    assert labels(design, design.sample, "cell") == list(zip(rest.a, rest.b))
    assert labels(design, design.sample, "groups") == list(rest.a)
    rows = design.encoder.encode(panel[5:7])
    assert set(rows.extra) == {"entry", "cell"}
    assert_array_equal(rows.extra["cell"], design.sample.extra["cell"][4:6])
    assert from_formula("y ~ .", panel[["y", "x"]]).columns == ("Intercept", "x")


def test_a_family_may_exclude_rows_by_their_labels(data):
    def alone(codes, response):
        return np.bincount(codes[:, 0])[codes[:, 0]] == 1

    data = data.assign(g=np.arange(60) // 2, x=data.x.mask(data.index == 100))
    exclusions = {"with no other in the group": alone}
    extra = ExtraInputs(labels={"g": "g"}, exclusions=exclusions, absorbed={"g": "g"})
    design = from_formula("y ~ center(x)", data, extra=extra)
    assert design.notes[1] == "Dropped 1 row with no other in the group."
    assert design.levels["g"] == tuple(range(1, 30))
    assert_allclose(design.sample.exog[:, 1], data.x[2:] - data.x[2:].mean())


def test_labels_have_only_the_samples_levels(data):
    ids = pd.array(2**60 + data.k.to_numpy(), "Int64")
    data = data.assign(g=pd.Categorical(data.a, list("zrqp")), y=data.y.mask(data.a == "q"), id=ids)
    data.loc[100, "id"] = pd.NA
    design = from_formula("y ~ x", data, extra=ExtraInputs(labels={"g": "g", "id": "id"}))
    assert design.levels == {"g": ("r", "p"), "id": (2**60 + 1, 2**60 + 2, 2**60 + 3)}
    with pytest.warns(DataWarning, match="'north '"):
        from_formula("y ~ x", data, extra=ExtraInputs(labels={"g": ["North", "north "] * 30}))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"numbers": {"event": "Flag"}}, "event='Flag' must name a column.*Did you mean 'flag'"),
        ({"numbers": {"event": "a"}}, "must hold numbers.*given as event"),
        ({"numbers": {"entry": ["1,5", "2"] * 30}}, "decimal=','"),
        ({"numbers": {"entry": np.full(60, np.inf)}}, "entry must be finite"),
        ({"labels": {"strata": ["a", "B"]}}, "strata='B' must name a column"),
        ({"labels": {"strata": np.ones(59)}}, "strata has 59 values"),
        ({"formulas": {"inflation": "zz"}}, "In inflation='zz': There is no column"),
        ({"formulas": {"inflation": "y ~ z"}}, "only the right-hand side"),
        ({"formulas": {"inflation": "y"}}, "also on the right"),
        ({"formulas": {"inflation": "z^2"}}, r"I\(z\*\*2\)"),
        ({"categorical_response": True, "response_levels": [0, 1]}, "not among the levels"),
    ],
)
def test_faults(data, extra, message):
    with pytest.raises(ValueError, match=message):
        from_formula("y ~ x", data, extra=ExtraInputs(**extra))


@pytest.mark.parametrize(
    ("column", "given", "levels", "ordered"),
    [
        ([10.0, 2.0, np.nan], None, (2, 10), True),
        ([True, False, None], None, (False, True), True),
        (["low", "high", None], None, ("high", "low"), False),
        (["low", "high", None], ["low", "mid", "high"], ("low", "mid", "high"), True),
        (pd.Categorical(["b", "a", None], ["b", "c", "a"]), None, ("b", "c", "a"), False),
        (pd.Categorical(["b", "a", None], ["b", "a"], ordered=True), None, ("b", "a"), True),
    ],
)
def test_categorical_response(data, column, given, levels, ordered):
    data["y"] = pd.Series(column).take(np.arange(60) % 3).array
    extra = ExtraInputs(categorical_response=True, response_levels=given)
    for design in (
        from_formula("y ~ x", data, extra=extra),
        from_arrays(data.y, data[["x"]], extra=extra),
    ):
        assert repr(design.response_levels) == repr(levels) and design.response_ordered == ordered
        assert [levels[code] for code in design.endog] == list(data.y.dropna())
    with pytest.raises(ValueError, match="constant"):
        from_formula("y ~ x", data[::3], extra=extra)


@pytest.mark.parametrize(
    "options",
    [
        {"offset": "log(z) + x"},
        {"offset": "x", "exposure": "z"},
        {"exposure": "z * exp(x)"},
        {"offset": "f(z) + x"},
    ],
)
def test_offsets_as_expressions_and_exposures(data, options):
    options = {**options, "environment": capture({"f": lambda v: np.log(v)})}
    data = data.assign(z=data.z.mask(data.index == 100))[["y", "k", "x", "z"]]
    for design in (
        from_formula("y ~ . - 1", data, **options),
        from_formulas(["y ~ 0 + k"], data, **options),
        from_arrays(data.y, data[["k", "x", "z"]], **options),
    ):
        assert design.columns == ("k",) and set(design.data) == set(data)
        assert_allclose(design.sample.offset, (np.log(data.z) + data.x)[1:])
        rows = pickle.loads(pickle.dumps(design)).encoder.encode(data[:3])
        assert_allclose(rows.offset, (np.log(data.z) + data.x)[:3])
        assert np.isnan(rows.exog[0]).all()
        with pytest.raises(ValueError, match="is needed. There is no column 'z'"):
            design.encoder.encode(data[["k", "x"]])


def test_faulty_offsets(data):
    with pytest.warns(
        DataWarning, match=f"'log.x.' is not defined .NaN. in {sum(data.x < 0)} rows"
    ):
        from_formula("y ~ z", data, offset="log(x)")
    for options, message in [
        ({"offset": "log(k - 1)"}, "must be finite, but is -inf"),
        ({"exposure": "k - 1"}, "must be finite and positive, but is 0"),
        ({"offset": "log(zz)"}, "offset='log.zz.'.*Did you mean 'z'"),
        ({"offset": "bs(z, df=4)"}, "4 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_formula("y ~ x", data, **options)
    with pytest.raises(ValueError, match="name its column"):
        from_formula("y ~ x", data, exposure=data.z).encoder.encode(data)
