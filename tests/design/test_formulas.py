"""What a formula may say, and what it is told when it may not."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from modelavg.design import capture, from_formula, from_formulas, limits


def names(design):
    return [term.name for term in design.terms]


def test_typed_order_and_parents(data):
    design = from_formula("y ~ x:z + x + a + z + z:x + x:z:a", data)
    assert names(design) == ["x:z", "x", "a", "z", "x:z:a"]
    assert [set(t.parents) for t in design.terms] == [{1, 3}, set(), set(), set(), {0, 1, 2, 3}]


def test_dot(data):
    data = data[["y", "x", "z", "k"]].assign(**{"a b": data.a, "class": data.b})
    rest = ['Q("a b")', 'Q("class")']
    assert names(from_formula("log(z) ~ .", data, sample_weight="k")) == ["y", "x", *rest]
    assert names(from_formula("y ~ . - Q('x') - Q('a b') - class", data)) == ["z", "k"]
    assert names(from_formula("y ~ .**2", data[["y", "x", "z"]])) == ["x", "z", "x:z"]


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x^2", "I(x**2)"),
        ("y ~ I(z ^ 3)", "I(z**3)"),
        ("y ~ x + x**2", "I(x**2)"),
        ("y ~ log(z)**0.5", "I(log(z)**0.5)"),
        ("y ~ (x + z)^2", "(a + b)**2"),
        ("y ~ factor(k)", "C(x)"),
        ("y ~ as.factor(k)", "C(x)"),
        ("y ~ poly(x, 2)", "I(x**2)"),
        ("y ~ x + offset(z)", "offset="),
        ("cbind(k, z) ~ x", "trials="),
        ("Surv(z, k) ~ x", "family=Cox"),
        ("y ~ x + strata(a)", "strata="),
        ("y ~ x * (1|a)", "y ~ x + (1 | g)"),
        ("y ~ x - (x || a)", "y ~ x + (1 | g)"),
        ("y ~ `a b`", "Q('a b')"),
        ("y ~ . - xx", "Did you mean 'x'"),
        ("y ~ id", "no column 'id'"),
        ("y ~ log(id)", "no column 'id'"),
        ("y ~ 2 * x", "I(2 * x)"),
        ("y ~ x + y", "also on the right"),
        ("y + z ~ x", "one response"),
        ("x + z", "no response"),
        ("y ~ 0", "no terms"),
        ("y ~ x ~ z", "~ once"),
        ("y ~ (x + z", "cannot be read"),
        ("y ~ x +", "cannot be read"),
        ("y ~ x z", "not valid Python"),
        ("y ~ x.mean()", "value for each"),
        ("y ~ bs(x, df=10**9)", "10,000"),
        ("y ~ bs(x)", "df or knots"),
        ("y ~ C(a, Treatment('none'))", "'none'"),
        ("y ~ C(a, levels=['p', 'q'])", "'r'"),
        ("y ~ np.log(a)", "holds labels"),
    ],
)
def test_faults(data, formula, advice):
    with pytest.raises(ValueError) as error:
        from_formula(formula, data)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(x**2)", "I(x ** 2)"),
        (" b : x ", "x:b"),
        ("Q('GDP: real')", 'Q("GDP: real")'),
        ("GDP: real", 'Q("GDP: real")'),
        ("a", "C(a, Treatment('q'))"),
        ('C(a,Treatment("q"))', "C(a, Treatment('q'))"),
        ("k", "k"),
        ("x:k", "C(k):x"),
        ("C(a, Sum)", "C(a, Sum)"),
        ("not (a term", "not (a term"),
    ],
)
def test_term_names(data, typed, name):
    formula = """y ~ I(x**2) + x:b + Q("GDP: real") + C(a, Treatment('q')) + k + C(k) + C(k):x"""
    design = from_formula(formula, data.rename(columns={"z": "GDP: real"}))
    assert design.encoder.term_name(typed) == name


def test_the_callers_names_do_not_hide_functions(data):
    C, log, power = np.eye(2), math.log, 3  # noqa: F841

    def method():
        return capture(0, reference=1)

    design = from_formula("y ~ 0 + log(z) + I(z**power) + C(b):x", data, environment=method())
    assert_allclose(design.sample.exog[:, :2], np.column_stack([np.log(data.z), data.z**3]))


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["y ~ x*z", "y ~ z:x + z + x"], "listed twice"),
        (["y ~ x", "z ~ x"], "different responses"),
        ([], "empty"),
    ],
)
def test_faulty_lists(data, formulas, message):
    with pytest.raises(ValueError, match=message):
        from_formulas(formulas, data)


@pytest.fixture(scope="module")
def wide():
    values = np.random.default_rng(0).normal(size=(5, 2001))
    return pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(2000))])


def test_two_thousand_terms(wide):
    design = from_formula("y ~ " + " + ".join(wide.columns[1:]), wide)
    assert_allclose(design.sample.exog[:, 1:], wide.iloc[:, 1:])


@pytest.mark.parametrize("right", [".**2", ".:.:.", "*".join(f"x{i}" for i in range(60))])
def test_exploding_formulas(wide, right):
    with pytest.raises(ValueError, match="5,000"):
        from_formula(f"y ~ {right}", wide)


def test_too_many_columns_or_cells():
    rows = np.arange(200_000)
    data = pd.DataFrame({"y": rows, "g": rows % 6000, "h": rows % 7})
    with pytest.raises(ValueError, match=f"{limits.MAX_COLUMNS:,}"):
        from_formula("y ~ C(g):C(h)", data)
    with pytest.raises(ValueError, match=f"{limits.MAX_CELLS:,}"):
        from_formula("y ~ C(g)", data)
