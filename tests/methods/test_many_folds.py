"""With many folds the errors come from the hat matrix. They are those of a fit for each fold."""

import numpy as np
import oracle
import pytest
from agreement import Problem, close, frame
from sklearn.model_selection import GroupKFold, KFold

import modelavg as ma
from modelavg.methods import leave_out


@pytest.fixture
def no_fit_for_each_fold(monkeypatch):
    monkeypatch.setattr(leave_out, "FoldCriterion", None)


@pytest.mark.parametrize("n", [70, 150, 600])
def test_the_errors_are_those_of_refits(no_fit_for_each_fold, n):
    data, splitter = frame(n, n), KFold(70, shuffle=True, random_state=0)
    options = {"keep": ["x0"], "sample_weight": "w", "offset": "o"}
    problem = Problem(["x0", "x1", "g"], data, **options)
    res, loop = problem.model.fit(ma.CrossValidation(splitter)), problem.loop()
    errors, weights = loop.fold_errors(list(splitter.split(data))), loop.aligned(res.weights)
    close(res.criterion, np.sum((errors @ weights) ** 2))
    assert oracle.simplex_gap(weights, 2 * errors.T @ errors @ weights) < 1e-8 * res.criterion


def test_as_many_folds_as_rows_is_the_jackknife(no_fit_for_each_fold):
    data = frame(0, 80, numbers=9).drop(columns=["signal", "c", "w", "o", "g", "h"])
    model = ma.ModelAverage.from_formula("y ~ .", data)
    folds, jackknife = model.fit(ma.CrossValidation(80)), model.fit("jackknife")
    close(folds.criterion, jackknife.criterion, 1e-10)
    close(folds.fittedvalues, jackknife.fittedvalues, 1e-6)


def test_a_level_in_one_fold_is_still_named():
    data = frame(0, 160).assign(id=np.arange(160) // 2)
    data.loc[data["id"] == 3, "g"] = "rare"
    model = ma.ModelAverage.from_formula("y ~ x0 + g", data)
    with pytest.raises(ValueError, match="holds 'g' cannot be fitted"):
        model.fit(ma.CrossValidation(GroupKFold(80), clusters="id"))
