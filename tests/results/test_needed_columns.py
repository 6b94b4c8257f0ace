"""New rows need what the predicting models read, and an absent weight is pointed out."""

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.exceptions import DataWarning

from_formula = ma.ModelAverage.from_formula


def test_a_submodel_needs_only_its_own_columns(sample):
    ours = from_formula("y ~ a + bs(a, df=4):b + g", sample).fit().submodel("a")
    new = {"a": [0.5, 100.0]}
    assert_allclose(ours.predict(new), smf.ols("y ~ a", sample).fit().predict(new))


def test_a_submodel_points_out_an_absent_weight(sample):
    ours = from_formula("y ~ a", sample, sample_weight="w").fit().submodel("a")
    ours.predict({"a": 0.5})
    with pytest.warns(DataWarning, match="no sample_weight='w'"):
        ours.get_prediction({"a": 0.5})
