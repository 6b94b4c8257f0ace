"""Frames as people bring them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelavg.design import as_frame, capture, from_formula, from_formulas, group_codes
from modelavg.exceptions import DataWarning

FORMULA = "y ~ x + np.log(z) + k + C(k):x + a + flag + I(flag & (k > 1)) + I(b == 'u')"


def assert_same(design, expected):
    assert design.columns == expected.columns
    assert_allclose(design.sample.exog, expected.sample.exog, atol=1e-12)
    assert_allclose(design.endog, expected.endog)


def with_gap(data, name, row=3):
    return data.assign(**{name: data[name].mask(np.arange(len(data)) == row)})


KINDS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(x=d.x.map(Decimal)),
    "categories": lambda d: d.astype({"a": "category", "b": "category"}),
    "small": lambda d: d.astype({"k": "uint8"}),
    "sparse": lambda d: d.astype({"x": "Sparse[float]"}),
    "dict": lambda d: {name: d[name].to_numpy() for name in d},
    "records": lambda d: d.to_records(),
    "polars": lambda d: pytest.importorskip("polars").from_pandas(d.astype({"a": "category"})),
    "table": lambda d: pytest.importorskip("pyarrow").Table.from_pandas(d),
    "duplicate index": lambda d: d.set_axis([0, 1] * 30),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_frame(data, kind):
    expected = from_formula(FORMULA, data)
    assert_same(from_formula(FORMULA, KINDS[kind](data)), expected)
    assert_allclose(expected.encoder.encode(KINDS[kind](data)).exog, expected.sample.exog)


@pytest.mark.parametrize("kind", ["nullable", "arrow", "objects"])
@pytest.mark.parametrize("name", ["y", "x", "k", "a", "b", "flag"])
def test_gaps_in_every_type(data, kind, name):
    design = from_formula(FORMULA, with_gap(KINDS[kind](data), name))
    assert_same(design, from_formula(FORMULA, data.drop(data.index[3])))
    assert design.notes == (f"Dropped 1 row with missing values in {name!r}.",)


def high(v):
    return v > 0


def filled(v):
    return v.fillna(0)


@pytest.mark.parametrize(
    "term",
    ["center(x)", "bs(x, df=4)", "I(x > 1)", "np.where(x > 0, 1, 0)", "C(x > 0)", "high(x)"]
    + ["I(x - np.median(x))", "x + bs(z, df=5)", "I(z.fillna(0) * (x > 0))", "scale(Q('x'))"],
)
def test_a_gap_drops_its_own_row(data, term):
    design = from_formula(f"y ~ {term}", with_gap(data, "x"), environment=capture())
    rest = data.drop(data.index[3])
    assert_same(design, from_formula(f"y ~ {term}", rest, environment=capture()))
    assert design.sample.index.equals(rest.index)


@pytest.mark.parametrize(
    "term",
    ["x.fillna(0)", "x.isna()", "np.where(np.isnan(x), 0, x > 1)", "filled(x)", "z"]
    + ["center(x.fillna(x.mean()))", "x.replace(np.nan, 0)", "x.apply(lambda v: pd.isna(v))"],
)
def test_a_term_that_deals_with_the_gap_keeps_it(data, term):
    assert from_formula(f"y ~ {term}", with_gap(data, "x"), environment=capture()).used.all()


def unreachable(v):
    return v.diff().fillna(0) if v is None else v > 0


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (unreachable, False),
        (lambda v: np.where(v.to_numpy() > 0, v, 0), False),
        (lambda v: v.apply(lambda u: "low" if u < 2 else "high" if u > 2 else "mid"), False),
        (lambda v: v.isin([1, 2]), False),
        (lambda v: np.digitize(v, [1.5, 2.5]), False),
        (lambda v: v > v.median(), False),
        (lambda v: np.where(v != v, 2, v), True),
        (lambda v: np.log(v.where(v == v, 1)), True),
        (lambda v: getattr(v, "fill" + "na")(0).astype(int), True),
        (lambda v: v.bfill(), True),
        (pd.isna, True),
    ],
)
def test_a_function_is_judged_by_its_results(data, function, kept):
    design = from_formula("y ~ f(k)", with_gap(data, "k"), environment=capture({"f": function}))
    assert design.used.sum() == 59 + kept


def test_a_function_that_reads_rows_in_order_sees_them_all(data):
    def previous(v, unit):
        return v.groupby(unit).shift()

    data = with_gap(data, "x").assign(unit=np.arange(60) % 20)
    with pytest.warns(DataWarning, match="first in row 100"):
        design = from_formula("y ~ previous(x, unit)", data, environment=capture())
    assert_array_equal(design.sample.exog[:, 1], data.x[:40].dropna())


def test_missing_raise_names_the_columns(data):
    with pytest.raises(ValueError, match="'x', 'a'"):
        from_formula("y ~ I(x > 0) + a", with_gap(with_gap(data, "x"), "a", 5), missing="raise")
    with pytest.raises(ValueError, match="'drop', 'raise'"):
        from_formula("y ~ x", data, missing="none")


def test_listed_formulas_share_a_sample(data):
    assert len(from_formulas(["y ~ x", "y ~ z"], with_gap(data, "x")).endog) == 59


def test_vectors_stay_aligned(data):
    weight, offset = np.arange(60.0), np.arange(60.0) * 10
    weight[7], offset[9] = np.nan, np.nan
    design = from_formula("y ~ x", with_gap(data, "x"), sample_weight=weight, offset=offset)
    kept = np.setdiff1d(np.arange(60), [0, 3, 7, 9])
    assert_array_equal(design.sample.weight, kept)
    assert_array_equal(design.sample.offset, kept * 10)
    assert design.notes[1] == "Dropped 1 row with zero weight."


@pytest.mark.parametrize(
    "term", ["np.log(x)", "center(sqrt(x))", "I(log(x) > 0)", "bs(log(x), df=3)"]
)
def test_undefined_values_warn(data, term):
    with pytest.warns(DataWarning, match=f"{(data.x < 0).sum()} rows") as caught:
        design = from_formula(f"y ~ {term} + center(z)", data)
    assert caught[0].filename == __file__
    assert_same(design, from_formula(f"y ~ {term} + center(z)", data[data.x > 0]))


def test_a_lag_sees_the_rows_that_are_dropped(data):
    with pytest.warns(DataWarning, match="2 rows"):
        design = from_formula("y ~ x.shift(1)", with_gap(data, "x"))
    assert_array_equal(design.sample.exog[:, 1], with_gap(data, "x").x.shift(1).dropna())


@pytest.mark.parametrize("term", ["np.log(k - 1)", "big", "center(big)", "huge:I(huge)"])
def test_infinity_names_the_term(data, term):
    data = data.assign(big=np.where(data.k > 1, 1, np.inf), huge=1e200)
    with pytest.raises(ValueError, match="infinite") as error:
        from_formula(f"y ~ {term}", data)
    assert term in str(error.value)


@pytest.mark.parametrize("formula", ["y ~ t", "t ~ x", "y ~ np.log(t)", "y ~ I(t * 2)"])
@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (["1,5", "2", "3,25"], "decimal=','"),
        (["1,234.5", "12.5", "3"], "thousands=','"),
        (["1.234,5", "12,5", "3"], "thousands='.'"),
        (["12%", "3%", "4.5%"], "12%"),
        (["$3", "$4", "$1,000"], "to_numeric"),
        (["1.5", ".", "2"], r"na_values=\['\.'\]"),
        (["1", "-", "2"], "na_values"),
        (["1", "n/a", "2"], "n/a"),
        (["1.5", "refused", "2.5"], "refused"),
        (["−0.07", "0.5", "(0.07)"], "plain number, such as -1234.5"),
        (["1,234", "5,678", "9"], "decimal=',', or with thousands=','"),
        (["1,5", "2.5", "3"], "plain number"),
        (["1.5", "2.5", "3.5"], "to_numeric"),
    ],
)
def test_numbers_read_as_text(data, formula, values, advice):
    data = data.assign(t=values * 20)
    with pytest.raises(ValueError, match=advice):
        from_formula(formula, data)
    assert len(from_formula("y ~ C(t)", data).columns) == 3


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["1", "2", "3+"], "3+"),
        (["North", "north ", "South"], "north "),
        (["East", "East.", "West"], "East."),
    ],
)
def test_doubtful_labels_warn(data, values, named):
    with pytest.warns(DataWarning) as caught:
        design = from_formula("y ~ t", data.assign(t=values * 20))
    assert named in str(caught[0].message) and named in design.notes[0]
    assert len(design.columns) == 3


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2020-01-01", periods=60),
        pd.date_range("2020-01-01", periods=60).astype(str),
        pd.period_range("2020-01", periods=60, freq="M"),
        pd.Categorical([f"id{i}" for i in range(60)]),
    ],
)
def test_dates_and_identifiers(data, column):
    with pytest.raises(ValueError, match=r"C\(t\)"):
        from_formula("y ~ t", data.assign(t=column))
    assert len(from_formula("y ~ C(t)", data.assign(t=column)).columns) == 60


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y;x\n1;2\n3;4", "sep=';'"),
        ("y;x\n1,5;2,5\n3,5;4,5", "sep=';'"),
        ("y\tx\n1\t2\n3\t4", r"sep='\\t'"),
        ("Survey,,\ny,x,z\n1,2,3", "skiprows="),
        ("Survey of 2020\ny,x,z\n1,2,3", "skiprows="),
        ("Survey, 2020\ny,x,z\n1,2,3", "skiprows="),
        ("Y,X\n1,2\n3,4", "Did you mean 'Y'"),
        ("y, x\n1,2\n3,4", "strip"),
        ("ï»¿y,x\n1,2\n3,4", "Did you mean 'ï»¿y'"),
        ("1,2\n3,4\n5,6", "The columns are: '1', '2'"),
    ],
)
def test_misread_files(text, advice):
    with pytest.raises(ValueError, match=advice):
        from_formula("y ~ x", pd.read_csv(io.StringIO(text)))


def test_levels_outside_the_sample_have_no_column(data):
    data["a"] = pd.Categorical(data.a, ["none", "r", "q", "p"])
    data["y"] = data.y.mask(data.a == "q")
    assert from_formula("y ~ a", data).columns == ("Intercept", "a[T.p]")
    assert from_formula("y ~ x + a", data[data.a == "p"]).terms[1].columns == ()


def test_bool_response(data):
    assert_array_equal(from_formula("flag ~ x", data).endog, data.flag.astype(float))
    assert_array_equal(from_formula("I(b == 'v') ~ x", data).endog, data.b == "v")


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "Int8", "uint8", "float16"])
def test_no_overflow(data, dtype):
    data["m"] = (data.k * 40).astype(dtype)
    design = from_formula("y ~ 0 + I(m**12) + np.power(m, 11) + I(-m) + m:I(m)", data)
    m = data.k.to_numpy() * 40.0
    assert_allclose(design.sample.exog, np.column_stack([m**12, m**11, -m, m * m]))


def test_integers_as_bits_and_positions(data):
    data, table = data.assign(p=data.k // 2, q=data.k % 2), np.array([0, 5, 7, 9])
    design = from_formula("y ~ 0 + I(p & q) + table[k]", data, environment=capture())
    assert_array_equal(design.sample.exog, np.column_stack([data.k == 3, table[data.k]]))


def test_a_column_named_like_a_number(data):
    assert from_formula("nan ~ inf", data.assign(nan=data.y, inf=data.x)).columns[1] == "inf"


def test_odd_names(data):
    names = {"x": "收入", "z": "GDP per head", "k": "C", "a": "I", "b": "np", "flag": "µ"}
    odd = data.rename(columns=names)
    design = from_formula('y ~ 收入 + np.log(Q("GDP per head")) + C(C) + I + np + I(µ * C)', odd)
    expected = from_formula("y ~ x + np.log(z) + C(k) + a + b + I(flag * k)", data)
    assert_array_equal(design.sample.exog, expected.sample.exog)


@pytest.mark.parametrize("name", ["GDP per head", "a.b", "GDP-growth", "2020", "x (%)", "R&D"])
def test_names_that_need_quoting(data, name):
    with pytest.raises(ValueError) as error:
        from_formula(f"y ~ x + {name}", data.rename(columns={"z": name}))
    assert f'Q("{name}")' in str(error.value)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d[:0], {}, "no rows"),
        (lambda d: d.assign(x=np.nan), {}, "No rows are left"),
        (lambda d: d.assign(y=2), {}, "constant"),
        (lambda d: d.assign(y=d.b), {}, r"I\(y == 'v'\)"),
        (lambda d: d.assign(x=d.x * 1j), {}, "complex"),
        (lambda d: d.assign(x=[[1]] * 60), {}, "neither"),
        (lambda d: d.rename(columns={"z": "x"}), {}, "duplicate column names: 'x'"),
        (lambda d: d, {"sample_weight": "x"}, "sample_weight='x' must be finite and not negative"),
        (lambda d: d, {"sample_weight": np.zeros(60)}, "zero in all"),
        (lambda d: d, {"sample_weight": "Z"}, "Did you mean 'z'"),
        (lambda d: d, {"offset": np.ones(59)}, "offset has 59 values"),
        (lambda d: d, {"offset": "a"}, "must hold numbers"),
        (lambda d: d, {"trials": np.full(60, -1)}, "trials must be"),
        (lambda d: d.reset_index()[::-1], {"offset": pd.Series(np.arange(60))}, "index of offset"),
        (lambda d: {"y": [1, 2], "x": [1]}, {}, "one length"),
    ],
)
def test_unusable_data(data, change, options, message):
    with pytest.raises(ValueError, match=message):
        from_formula("y ~ x", change(data), **options)


def test_the_callers_frame_is_left_alone(data):
    def spoil(v):
        v[:] = 0
        return v

    before = data.copy()
    from_formula("y ~ spoil(x) + a", data, environment=capture())
    pd.testing.assert_frame_equal(data, before)
    assert np.shares_memory(as_frame(data).x.to_numpy(), data.x.to_numpy())
    with pytest.raises(TypeError, match="data frame"):
        as_frame("survey.csv")


def test_group_codes(data):
    used = np.arange(60) != 3
    expected = np.unique(data.a[used], return_inverse=True)[1]
    for value in ("a", data.a, data.a[used], list(data.a), with_gap(data, "a").a):
        assert_array_equal(group_codes(value, "groups", used, data), expected)
    for value, frame, message in [
        ("a", with_gap(data, "a", 4), "missing labels"),
        ("a", None, "not built from a frame"),
        ("A", data, "Did you mean 'a'"),
        ([1, 2], data, "has 2 labels"),
        (data[["a", "b"]], data, "one column"),
    ]:
        with pytest.raises(ValueError, match=message):
            group_codes(value, "groups", used, frame)


def test_the_design_keeps_its_formula_and_the_raw_columns_in_use(data):
    gappy, used = with_gap(data, "x"), ["y", "x", "k", "a"]
    design = from_formula("y ~ center(x) + a", gappy, sample_weight="k")
    assert design.formula == "y ~ center(x) + a"
    expected = gappy[used].dropna()
    gappy.loc[:, "y"] = 0.0
    pd.testing.assert_frame_equal(design.data, expected)
    pd.testing.assert_frame_equal(design.take([5, 5, 3]).take([2, 0]).data, expected.iloc[[3, 5]])
    assert from_formulas(["y ~ x", "y ~ z"], data).formula == ("y ~ x", "y ~ z")
    assert from_formulas({"one": "y ~ x"}, data).formula == {"one": "y ~ x"}


@pytest.mark.parametrize("name", ["y", "z"])
def test_a_stray_cell_is_named_though_its_row_is_dropped(data, name):
    data = with_gap(data, "x").astype({name: str})
    data.loc[data.index[3], name] = "#DIV/0!"
    with pytest.raises(ValueError, match="#DIV/0!"):
        from_formula("y ~ x + z", data)


def test_clusters_that_differ_only_in_spaces_are_pointed_out(data):
    with pytest.warns(DataWarning, match="'p', 'p '"):
        group_codes(["p ", *data.a[1:]], "groups", np.ones(60, dtype=bool), data)
