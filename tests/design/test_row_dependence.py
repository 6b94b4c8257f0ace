"""A row of the sample, coded alone, gets its fitted value, or the term is named."""

import re
import warnings

import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose

from modelavg.design import capture, from_formula, reads_other_rows
from modelavg.exceptions import DataWarning


def winsorised(values):
    return values.clip(*values.quantile([0.02, 0.98]))


@pytest.mark.parametrize(
    "term",
    [
        "I(z - z.iloc[0])",
        "I(z / z.size)",
        "I(x - sum(x) / len(x))",
        "I(x / x.shape[0])",
        "I(x * np.ones(len(x)))",
        "I(x - x.describe()['mean'])",
        "C(k > k.median())",
        "np.where(x > 0, x, 0)",
    ],
)
def test_a_summary_keeps_its_fitted_value(data, term):
    design = from_formula(f"y ~ {term}", data)
    assert_allclose(design.sample.exog, patsy.dmatrix(term, data))
    for row in range(0, 60, 7):
        assert_allclose(design.encoder.encode(data.iloc[[row]]).exog[0], design.sample.exog[row])


@pytest.mark.parametrize(
    "term",
    [
        "a.astype('category').cat.codes",
        "pd.factorize(a)[0]",
        "a.map(a.value_counts())",
        "I(x - x.groupby(a).transform('mean'))",
        "winsorised(x)",
        "x.cumsum()",
        "np.arange(len(x))",
        "pd.cut(x, 3)",
        "center(x.rank())",
        "gap.ffill()",
        "x.mask(z.duplicated(), 0)",
        "x.apply(lambda v: v - x.min())",
    ],
)
def test_any_other_use_of_the_rows_is_named(data, term):
    data = data.assign(gap=data.x.mask(data.index == 134))
    data.loc[140, "z"] = data.z[120]
    design = from_formula(f"y ~ {term}", data, environment=capture())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises((DataWarning, ValueError), match=re.escape(design.terms[0].name)):
            design.encoder.encode(data.loc[[140]])


def test_an_offset_is_held_to_it_too(data):
    with pytest.warns(DataWarning, match="z.rank"):
        from_formula("y ~ x", data, offset="z.rank()").encoder.encode(data[:1])


def test_the_columns_of_another_formula_engine(data):
    fitted = patsy.dmatrix("center(x) + I(x - x.mean()) + log(z)", data, capture({"log": np.log}))

    def compute(rows):
        return patsy.dmatrix(fitted.design_info, rows)

    assert list(reads_other_rows(compute, data, fitted)) == [False, False, True, False]
