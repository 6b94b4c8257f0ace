"""Linear combinations, written in each of the accepted ways."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from modelavg.design import parse_combinations

COLUMNS = ["x1", "x10", "I(x ** 2)", "C(g, Sum)[S.a, b]", 'Q("a b")']


@pytest.mark.parametrize(
    ("spec", "matrix", "constants"),
    [
        ("x1 + 2*x10", [[1, 2, 0, 0, 0]], [0]),
        ("-(x1 - I(x**2)) / 2 + 1e1", [[-0.5, 0, 0.5, 0, 0]], [10]),
        ("C(g,Sum)[S.a, b]*3, x1 = x10 + 1", [[0, 0, 0, 3, 0], [1, -1, 0, 0, 0]], [0, -1]),
        (["Q('a b')", {"a b": 2, "x1": -1}], [[0, 0, 0, 0, 1], [-1, 0, 0, 0, 2]], [0, 0]),
        (pd.DataFrame({"x10": [1, 2], "x1": [3, 4]}), [[3, 1, 0, 0, 0], [4, 2, 0, 0, 0]], [0, 0]),
        ("(x1 == 2.), 0*x10 - 1", [[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]], [-2, -1]),
        ([1, 2, 3, 4, 5], [[1, 2, 3, 4, 5]], [0]),
        (np.eye(5), np.eye(5), np.zeros(5)),
    ],
)
def test_values(spec, matrix, constants):
    labels, found, shifts = parse_combinations(spec, COLUMNS)
    assert len(labels) == len(matrix)
    assert_array_equal(found, matrix)
    assert_array_equal(shifts, constants)


def test_labels():
    assert parse_combinations("x1+x10, x1", COLUMNS)[0] == ["x1+x10", "x1"]
    assert parse_combinations({"x1": -1, "x10": 2}, COLUMNS)[0] == ["-x1 + 2*x10"]


def test_numbers_beside_columns_named_by_numbers():
    assert_array_equal(parse_combinations("0.5*a + 1", ["0", "1", "a"])[1], [[0, 1, 0.5]])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("x1 + x100", "no coefficient 'x100'"),
        ({"x2": 1}, "no coefficient 'x2'"),
        ("x1 * x10", "not a linear"),
        ("x1**2", "not a linear"),
        ("x1 / 0", "not a linear"),
        ("x1 +", "not a linear"),
        ([1, 2], "5 columns"),
        ([], "No linear combination"),
        ({"x1": np.nan}, "finite"),
    ],
)
def test_faults(spec, message):
    with pytest.raises(ValueError, match=message):
        parse_combinations(spec, COLUMNS)
