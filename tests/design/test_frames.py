"""polars, Arrow and masked arrays give what the same values give in pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modelavg as ma
from modelavg.design import from_arrays, from_formula

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")

#: From a dict of lists, in which `id` holds integers and None.
HOLDERS = {
    "polars": pl.DataFrame,
    "polars UInt64": lambda d: pl.DataFrame(d, schema_overrides={"id": pl.UInt64}),
    "polars Int128": lambda d: pl.DataFrame(d, schema_overrides={"id": pl.Int128}),
    "polars columns": lambda d: {name: pl.Series(values) for name, values in d.items()},
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow columns": lambda d: {name: pa.array(values) for name, values in d.items()},
    "arrow in pandas": lambda d: pa.table(d).to_pandas(types_mapper=pd.ArrowDtype),
    "UInt64": lambda d: pd.DataFrame(d | {"id": pd.array(d["id"], "UInt64")}),
    "lists": dict,
    "rows": lambda d: [dict(zip(d, row)) for row in zip(*d.values())],
    "masked": lambda d: d | {"id": np.ma.masked_equal([v or 0 for v in d["id"]], 0)},
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_integers_with_a_null_stay_integers(data, holder):
    small = np.arange(60) % 12 + 1
    columns = {"y": [None, *data.y[1:]], "x": list(data.x)}
    given = HOLDERS[holder](columns | {"id": [None, *(small[1:] + 2**60).tolist()]})
    errors = [
        ma.ModelAverage.from_formula("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": "id"})
        for d in (given, data.assign(id=small)[1:])
    ]
    assert_allclose(errors[0].bse, errors[1].bse)
    given = HOLDERS[holder](columns | {"id": [None, *data.k[1:].tolist()]})
    design = from_formula("y ~ C(id)", given)
    assert design.columns == ("Intercept", "C(id)[T.2]", "C(id)[T.3]")
    assert_array_equal(design.encoder.encode(given).exog[1:], design.sample.exog)


def test_the_top_of_uint64(data):
    ids = pd.array([None, *(2**64 - int(k) for k in data.k[1:])], "UInt64")
    design = from_formula("y ~ C(id)", data.assign(id=ids))
    assert design.columns[1:] == (f"C(id)[T.{2**64 - 2}]", f"C(id)[T.{2**64 - 1}]")


@pytest.mark.parametrize(
    "holder",
    [
        pa.Table.from_pandas,
        lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
        lambda d: pl.from_pandas(d).with_columns(pl.col("a").cast(str).cast(pl.Enum(list("rpq")))),
    ],
)
def test_an_ordered_dictionary_keeps_its_order(data, holder):
    data = data.assign(a=pd.Categorical(data.a, list("rpq"), ordered=True))
    formula = "y ~ a + I(a > 'p'):x"
    design, expected = from_formula(formula, holder(data)), from_formula(formula, data)
    assert design.columns == expected.columns and "a[T.p]" in design.columns
    assert_array_equal(design.sample.exog, expected.sample.exog)


@pytest.mark.parametrize("kind", ["Int128", "List", "Struct", "Object", "Binary", "Null"])
def test_an_unused_column_may_be_of_any_type(data, kind):
    unused = {
        "Int128": pl.Series([2**100] * 60, dtype=pl.Int128),
        "List": pl.Series([[1, 2]] * 60),
        "Struct": pl.Series([{"a": 2**100}] * 60, dtype=pl.Struct({"a": pl.Int128})),
        "Object": pl.Series([object()] * 60, dtype=pl.Object),
        "Binary": pl.Series([b"a"] * 60),
        "Null": pl.Series([None] * 60),
    }[kind]
    design = from_formula("y ~ x", pl.from_pandas(data).with_columns(unused=unused))
    assert_array_equal(design.sample.exog[:, 1], data.x)


def test_masked_values_are_missing(data):
    def masked(values, row):
        values = np.ma.array(values, mask=False, copy=True)
        values[row] = np.ma.masked
        return values

    exog, expected = masked(data[["x", "z"]], (1, 0)), data[3:]
    design = from_arrays(masked(data.y, 0), exog, sample_weight=masked(data.k, 2))
    assert_array_equal(design.sample.exog, expected[["x", "z"]])
    assert_array_equal(design.sample.weight, expected.k)
    assert_array_equal(np.isnan(design.encoder.encode(exog[:3]).exog[:, 1]), [False, True, False])
    records = np.ma.array(data[["y", "x"]].to_records(index=False), mask=False)
    records.mask["x"][:3] = True
    assert_array_equal(from_formula("y ~ x", records).endog, expected.y)


@pytest.mark.parametrize("name", ['size (")', "it's", "both '\"", "back\\slash", "a\nb", "1"])
def test_the_dot_takes_any_name(data, name):
    given = data[["y", "x"]].assign(**{name: data.z})
    res = ma.ModelAverage.from_formula("y ~ .", given, keep=name).fit()
    expected = ma.ModelAverage.from_formula("y ~ x + z", data, keep="z").fit()
    assert_allclose(res.predict(given), expected.predict(data))


@pytest.mark.parametrize("names", [[0, 1, 2], ["1", "a", "b"], ["a", "b", "a + b"]])
def test_no_two_models_share_a_label(data, names):
    exog = data[["x", "z", "k"]].set_axis(names, axis=1).assign(const=1)
    for candidates in ("all", "nested"):
        res = ma.ModelAverage(data.y, exog, candidates=candidates).fit("equal")
        assert res.weights.index.is_unique
        for label, terms in res.models["terms"].items():
            assert set(res.submodel(label).params.index) == {*terms, "const"}


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"y": 1e-200}, "'y' holds values too small"),
        ({"x": 1e-200}, "'x' holds values too small"),
        ({"y": 1e-100, "x": 1e100}, "too large or too small to square"),
    ],
)
def test_units_that_cannot_be_squared_are_refused(data, units, message):
    with pytest.raises(ValueError, match=message):
        from_formula("y ~ x", data.assign(**{name: data[name] * by for name, by in units.items()}))


def test_thousands_of_levels_on_many_rows_are_refused():
    rows = np.arange(200_000)
    with pytest.raises(ValueError, match=r"200,000 rows by 3,00\d columns.*C\(g\).*absorb="):
        from_formula("y ~ C(g)", {"y": np.sin(rows), "g": rows % 3000})
