"""Spaces that are not held at once: column generation, sparse spaces and a small `retain`."""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import pytest
from agreement import (
    Problem,
    check_all,
    check_minimum,
    check_models,
    check_moments,
    check_predictions,
    check_terms,
    close,
    folds,
    frame,
)

import modelavg as ma
from modelavg.candidates.priors import LogPrior
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import penalized_loglike
from modelavg.search.settings import FitSettings


def numbers(count):
    return [f"x{j}" for j in range(count)]


SPACES = {
    "plain": (numbers(9), {}, {}),
    "factors": (
        [*numbers(7), "g", "h", "x0:g", "x1:x2"],
        {},
        {"keep": ["h"], "sample_weight": "w", "offset": "o"},
    ),
    "constrained": (
        [*numbers(12), "g"],
        {
            "min_size": 2,
            "max_size": 4,
            "together": [["x3", "g"]],
            "exclusive": [["x0", "x1", "x5"]],
            "requires": {"x2": ["x7"]},
        },
        {},
    ),
    "sparse": (
        [*numbers(24), "g", "x0:x1"],
        {"max_size": 2},
        {"keep": ["x5"], "sample_weight": "w"},
    ),
}
spaces = pytest.mark.parametrize("name", SPACES)
NEW = frame(99, numbers=24).iloc[:4]


@cache
def case(name):
    terms, rules, options = SPACES[name]
    models = oracle.subsets(terms, options.get("keep", ()), **rules)
    assert len(models) > 256
    data, together = frame(len(name), 70, 24), rules.get("together", ())
    drawn = Problem(terms, data, ma.AllSubsets(**rules), models, together, **options)
    return drawn.model, drawn.loop(), drawn


@spaces
def test_scores(name):
    model, loop, _ = case(name)
    logs = loop.beta_binomial(1, 2)
    prior = {"model_prior": ma.BetaBinomial(1, 2)}
    check_all(model.fit(ma.InformationCriterion("aicc", **prior)), loop.smoothed("aicc", logs), NEW)
    check_all(model.fit(ma.BMA(kept="g", **prior)), loop.bayes(loop.nobs, "g", logs), NEW)


@spaces
def test_weights_on_the_simplex(name):
    model, loop, _ = case(name)
    criteria = {
        "mallows": (loop.residuals(), 2 * loop.full.scale * loop.n_params),
        "jackknife": (loop.leave_one_out(),),
        ma.CrossValidation(3): (loop.fold_errors(folds(np.arange(loop.nobs), 3)),),
    }
    for method, criterion in criteria.items():
        res = model.fit(method)
        check_all(res, loop.average(check_minimum(res, loop, *criterion)), NEW)
        assert res.weights.is_monotonic_decreasing and res.weights.equals(model.fit(method).weights)


@spaces
def test_select(name):
    model, loop, drawn = case(name)
    values = {
        "bic": loop.information("bic"),
        "cp": loop.each("ssr") + 2 * loop.full.scale * loop.n_params,
        "loo": (loop.leave_one_out() ** 2).sum(axis=0),
    }
    if name == "sparse":
        values["cv"] = (loop.fold_errors(folds(np.arange(loop.nobs), 10)) ** 2).sum(axis=0)
    for criterion, own in values.items():
        res = model.fit(ma.Select(criterion))
        assert res.weights.to_dict() == {loop.labels[np.argmin(own)]: 1}
        assert res.n_models == len(own)
        close(res.criterion, own.min())
        for direction in () if drawn.together else ("forward", "both"):
            res = model.fit(ma.Select(criterion, stepwise=direction))
            assert list(res.weights.index) == [loop.labels[loop.steps(own, direction)]]


@spaces
@pytest.mark.parametrize("method", ["aic", "bma", "equal", "jackknife"])
def test_a_small_retain_changes_only_what_is_listed(name, method):
    model, loop, _ = case(name)
    res, whole = model.fit(method, retain=2), model.fit(method)
    want = loop.bayes(loop.nobs) if method == "bma" else loop.average(loop.aligned(whole.weights))
    close(res.weights, whole.weights[:2])
    check_models(res, want, complete=False)
    check_terms(res, want)
    check_moments(res, want)
    check_predictions(res, want, NEW, mixtures=False)
    assert f"{100 * res.weights.sum():.4g}% of the weight" in " ".join(str(res.summary()).split())
    with pytest.raises(ValueError, match="not defined" if method == "jackknife" else "retain="):
        res.restrict(top=3)


@pytest.mark.parametrize("method", ["aic", "equal"])
def test_a_sample_stands_for_the_models_that_are_not_retained(method):
    model = ma.ModelAverage.from_formula("y ~ " + " + ".join(numbers(14)), frame(3, 70, 14))
    res, whole = (model.fit(method, retain=count, cov_type="HC1") for count in (10, 2**14))
    assert res.weights.sum() < 0.2 and "approximate" in str(res.summary())
    close(res.params, whole.params)
    # The bounds allow for the Monte Carlo error of a few thousand models.
    close(res.bse, whole.bse, 0.02, whole.bse)
    close(res.bse_buckland, whole.bse_buckland, 0.02, whole.bse)
    ends = (fit.conf_int(method="mixture") for fit in (res, whole))
    close(*ends, 0.1, whole.bse.to_numpy()[:, None])


@pytest.mark.parametrize("terms", [13, 16])
def test_the_sample_behind_equal_weights_does_not_fall_in_step_with_the_subsets(terms):
    model = ma.ModelAverage.from_formula("y ~ " + " + ".join(numbers(terms)), frame(3, 70, terms))
    for seed in range(3):
        models, weights = model.fit("equal", retain=1, rng=seed)._average.weights.support
        joint = (models.members.T * weights) @ models.members
        close(joint, 0.25 + 0.25 * np.eye(terms), 0.03, 1)


def test_stepwise_needs_no_enumeration():
    data = frame(0, 400, 100)
    res = ma.ModelAverage.from_formula("y ~ " + " + ".join(numbers(100)), data).fit(
        ma.Select("bic", stepwise="both")
    )
    (chosen,) = res.models.terms
    near = [tuple(t for t in numbers(100) if (t in chosen) != (t == flip)) for flip in numbers(100)]
    values = oracle.Loop("y", numbers(100), data, [chosen, *near]).information("bic")
    assert res.n_models == 2**100 and np.argmin(values) == 0
    close(res.criterion, values[0])


@pytest.mark.parametrize("method", ["bma", "mallows"])
def test_a_sparse_space_is_the_same_in_parts(monkeypatch, method):
    data = frame(0, 60, numbers=24).drop(columns=["signal", "c", "w", "o"])
    candidates = ma.AllSubsets(max_size=3, requires={"x2": ["x9"]}, exclusive=[["x0", "g"]])
    model = ma.ModelAverage.from_formula("y ~ .", data, candidates=candidates)
    whole = model.fit(method)
    monkeypatch.setattr("modelavg.candidates.base._JOB_MODELS", 300)
    parts, parallel = model.fit(method), model.fit(method, n_jobs=2)
    assert len(model._space.parts()) > 4
    assert parts.n_models == whole.n_models
    close(parts.cov_params(), whole.cov_params(), 1e-9)
    close(parts.weights, whole.weights, 1e-9)
    assert parts.params.equals(parallel.params)


def test_terms_that_are_certain_do_not_overflow_the_prior():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 7)), columns=list("yabcdef"))
    model = ma.ModelAverage.from_formula("y ~ .", data)
    fitter, prior = model._fitter, LogPrior(by_group=np.array([400.0, 400, 400, 0, 0, 0]))
    score = penalized_loglike(fitter, np.positive)
    weights = weigh_by_score(fitter, model._space, score, prior, FitSettings())
    kept = ma.ModelAverage.from_formula("y ~ .", data, keep=["a", "b", "c"]).fit("aic")
    np.testing.assert_allclose(weights.inclusion, kept.inclusion)
    np.testing.assert_allclose(weights.prior_sizes, np.array([0, 0, 0, 1, 3, 3, 1]) / 8, atol=1e-12)
