"""The candidates are the models that their options describe."""

import re

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from agreement import Problem, check_all, check_minimum, close, frame
from sklearn.linear_model import lars_path

import modelavg as ma

NEW = frame(99, numbers=6).iloc[:5]
NUMBERS = [f"x{j}" for j in range(6)]


def test_without_heredity():
    terms = ["x0", "x1", "x0:x1", "g"]
    models = oracle.subsets(terms, heredity=False)
    drawn = Problem(terms, frame(0), ma.AllSubsets(heredity=False), models)
    assert len(models) == 16
    check_all(drawn.model.fit("aic"), drawn.loop().smoothed("aic"), NEW)


@pytest.mark.parametrize("order", ["correlation", "forward"])
@pytest.mark.parametrize("seed", range(4))
def test_orders_that_look_at_y(order, seed):
    terms, data = [*NUMBERS, "g"], frame(seed, numbers=6)
    options = {"keep": ["x3"], "sample_weight": "w", "offset": "o"}
    loop, ranked = oracle.Loop("y", terms, data, **options), []

    def gain(term):
        given = loop.always | loop.mask(ranked if order == "forward" else [])
        own = loop.mask([term])
        return (loop.fit(given).ssr - loop.fit(given | own).ssr) / own.sum()

    while rest := [term for term in terms if term not in [*ranked, "x3"]]:
        ranked.append(max(rest, key=gain))
    drawn = Problem(terms, data, ma.Nested(order), oracle.nested(ranked, terms), **options)
    res, loop = drawn.model.fit("jma"), drawn.loop()
    assert list(res.weights.index) == loop.labels
    check_all(res, loop.average(check_minimum(res, loop, loop.leave_one_out())), NEW)


def test_nested_sets_enter_together():
    res = ma.ModelAverage.from_formula(
        "y ~ x0 + x1 + x2 + x3", frame(0), candidates=ma.Nested(together=[["x1", "x3"]])
    ).fit()
    assert list(res.weights.index) == ["1", "x0", "x0 + x1 + x3", "x0 + x1 + x2 + x3"]
    assert list(res.models["size"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(4))
def test_lasso_supports_are_scikit_learns(seed):
    data = frame(seed, numbers=6)
    options = {"keep": ["g"], "sample_weight": "w", "offset": "o"}
    res = Problem([*NUMBERS, "g"], data, ma.PenalizedPath(), **options).model.fit()
    kept = pd.get_dummies(data.g, dtype=float)
    x = np.column_stack([sm.WLS(data[name], kept, data.w).fit().wresid for name in NUMBERS])
    y = sm.WLS(data.y - data.o, kept, data.w).fit().wresid.to_numpy()
    coefs = lars_path(x / np.linalg.norm(x, axis=0), y, method="lasso")[2].T
    between_knots = abs(coefs[1:] + coefs[:-1]) > 1e-12
    supports = [(), *(tuple(np.array(NUMBERS)[mask]) for mask in between_knots)]
    assert list(res.models.terms) == list(dict.fromkeys(supports))


@pytest.mark.parametrize("penalty", ["lasso", "scad", "mcp"])
def test_models_along_a_path_are_refitted(penalty):
    terms, data = [*NUMBERS, "g", "x0:g"], frame(3, numbers=6)
    drawn = Problem(terms, data, ma.PenalizedPath(penalty, max_size=5), keep=["x1"])
    drawn.models = list(drawn.model.fit().models.terms)
    loop = drawn.loop()
    assert len(loop.models) > 3 and set(loop.models) <= set(oracle.subsets(terms, ["x1"], 0, 5))
    check_all(drawn.model.fit("aicc"), loop.smoothed("aicc"), NEW)
    res, costs = drawn.model.fit("mallows"), 2 * loop.largest_scale() * loop.n_params
    check_minimum(res, loop, loop.residuals(), costs)
    best = drawn.model.fit(ma.Select("bic")).weights.idxmax()
    assert best == loop.labels[np.argmin(loop.information("bic"))]


def wide_model(candidates):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 200))
    y = 2 * x[:, :3].sum(axis=1) + rng.normal(size=60)
    return ma.ModelAverage(y, sm.add_constant(x), candidates=candidates), x, y


@pytest.mark.parametrize(
    "path", [ma.PenalizedPath(), ma.PenalizedPath("scad"), ma.PenalizedPath("mcp", max_size=10)]
)
def test_a_path_with_more_columns_than_rows(path):
    model, x, y = wide_model(path)
    res = model.fit(ma.Select("bic", model_prior=ma.BetaBinomial()))
    assert res.median_model == ["x1", "x2", "x3"] and res.models.n_params.max() <= 31
    close(res.params[:4], sm.OLS(y, sm.add_constant(x[:, :3])).fit().params)
    with pytest.warns(ma.InferenceWarning) as caught:
        model.fit("bic")
    assert "BetaBinomial" in str(caught[0].message)
    for method in ("mallows", ma.Select("cp")):
        with pytest.raises(ValueError, match="sigma2"):
            model.fit(method)


@pytest.mark.parametrize("candidates", [ma.PenalizedPath("mcp"), ma.Nested("forward")])
@pytest.mark.parametrize("method", [ma.Select(model_prior=ma.BetaBinomial()), "aicc", "cv"])
def test_a_winner_that_fits_noise_is_told(candidates, method):
    if method == "cv" and isinstance(candidates, ma.Nested):
        method = ma.InformationCriterion("bic", model_prior=ma.BetaBinomial())
    with pytest.warns(ma.InferenceWarning) as caught:
        wide_model(candidates)[0].fit(method)
    assert any(re.search("fit noise|exact fit", str(warning.message)) for warning in caught)


@pytest.mark.parametrize(
    "rights",
    [
        ["x0 + g", "np.log(w) + g + x1", "g * x0", "g + bs(x1, df=4)"],
        ["x0", "0 + x0", "0 + x1 + x0", "1"],
        ["g + h", "0 + g", "g:x0", "g:h"],
    ],
)
@pytest.mark.parametrize("method", ["aic", "mallows", "jackknife"])
def test_listed_formulas_are_fitted_as_written(rights, method):
    data, formulas = frame(1), [f"y ~ {right}" for right in rights]
    res = ma.ModelAverage.from_formulas(formulas, data, sample_weight="w").fit(method)
    fits = [smf.wls(formula, data, weights=data.w).fit() for formula in formulas]
    assert list(res.weights.index) == formulas
    for name in ("aic", "ssr", "rsquared"):
        close(res.models[name], [getattr(fit, name) for fit in fits])
    predictions = [fit.get_prediction(data.iloc[:3]) for fit in fits]
    means, errors = np.array([[p.predicted_mean, p.se_mean] for p in predictions]).swapaxes(0, 1)
    mean, found = res.weights @ means, res.get_prediction(data.iloc[:3])
    close(found.predicted_mean, mean)
    close(found.se_mean**2, res.weights @ (errors**2 + (means - mean) ** 2))
    params = pd.DataFrame([fit.params for fit in fits]).fillna(0)
    close(res.params[params.columns], res.weights.to_numpy() @ params)
    for formula, fit in zip(formulas, fits):
        close(res.submodel(formula).bse[fit.bse.index], fit.bse)


@pytest.mark.parametrize("method", ["bic", "bma", "mallows", "jackknife", "cv", ma.Select("loo")])
def test_the_three_constructors_agree(method):
    data, terms = frame(2), ["x0", "x1", "x2"]
    options = {"sample_weight": data.w, "offset": data.o}
    want = ma.ModelAverage.from_formula("y ~ x0 + x1 + x2", data, keep="x1", **options).fit(method)
    formulas = [f"y ~ x1 + {oracle.label(model)}" for model in oracle.subsets(terms, ["x1"])]
    for model in (
        ma.ModelAverage.from_formulas(formulas, data, **options),
        ma.ModelAverage(data.y, data[terms].assign(Intercept=1.0), keep="x1", **options),
    ):
        res = model.fit(method)
        close(res.params[want.params.index], want.params)
        close(res.conf_int().loc[want.params.index], want.conf_int())
        close(res.inclusion[terms], want.inclusion)
        close(res.fittedvalues, want.fittedvalues)


@pytest.mark.parametrize("method", ["aic", "mallows", "jackknife", "cv"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_without_a_constant_the_empty_model_predicts_zero(method, cov_type):
    data = frame(0).assign(y=lambda d: d.y - d.y.mean())
    res = ma.ModelAverage(data.y, data[["x2"]], candidates="nested").fit(method, cov_type=cov_type)
    fit, weight = sm.OLS(data.y, data[["x2"]]).fit(cov_type=cov_type), res.weights["x2"]
    close(res.models.ssr, [data.y @ data.y, fit.ssr])
    close(res.params, weight * fit.params)
    close(res.bse**2, weight * fit.bse**2 + weight * (1 - weight) * fit.params**2)
    close(res.rsquared, 1 - res.ssr / (data.y @ data.y))
    assert np.isfinite(res.get_prediction().summary_frame(method="mixture")).all(axis=None)
    with pytest.raises(ValueError, match="constant.*add_constant"):
        ma.ModelAverage(data.y, data[["x2"]]).fit("bma")
