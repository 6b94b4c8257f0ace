"""WALS against its recipe, followed step by step on the raw columns."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.methods.wals_posterior import PRIORS, location_posterior


def recipe(y, x, kept, s, prior, symmetric):
    x1, x2 = x[:, kept], x[:, ~kept]
    slopes = np.linalg.lstsq(x1, x2, rcond=None)[0]
    scales = 1 / np.linalg.norm(x2 - x1 @ slopes, axis=0)
    scaled = (x2 - x1 @ slopes) * scales
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    rotate = vectors / np.sqrt(values) @ (vectors.T if symmetric else np.eye(len(values)))
    mean, variance = location_posterior((scaled @ rotate).T @ y / s, PRIORS[prior])
    back = np.zeros((len(kept), len(values)))
    back[~kept] = s * scales[:, None] * rotate
    back[kept] = -slopes @ back[~kept]
    params, cov = back @ mean, back * variance @ back.T
    params[kept] += np.linalg.lstsq(x1, y, rcond=None)[0]
    cov[np.ix_(kept, kept)] += s**2 * np.linalg.inv(x1.T @ x1)
    return params, cov


def averaged(sample, response="y", **options):
    return ma.ModelAverage.from_formula(f"{response} ~ a + b + c + g", sample, **options)


@pytest.mark.parametrize("prior", PRIORS)
def test_least_squares(sample, prior):
    full = smf.wls("I(y - e) ~ a + b + c + g", sample, weights=sample["w"]).fit()
    kept, x = full.params.index.isin(["Intercept", "b"]), full.model.exog
    params, cov = recipe(full.model.wendog, full.model.wexog, kept, full.scale**0.5, prior, False)
    res = averaged(sample, keep=["b"], sample_weight="w", offset="e").fit(ma.WALS(prior))
    assert_allclose(res.params, params)
    assert_allclose(res.cov_params(), cov)
    assert_allclose(res.conf_int(alpha=0.1), full.conf_int(0.1))
    frame = res.get_prediction(sample).summary_frame()
    assert_allclose(frame["mean"], x @ params + sample["e"])
    assert_allclose(frame["obs_se"] ** 2, np.diag(x @ cov @ x.T) + full.scale / sample["w"])


@pytest.mark.parametrize(("response", "family"), [("z", "Binomial"), ("k", "Poisson")])
def test_one_step_from_a_glms_full_model(sample, response, family):
    family = getattr(sm.families, family)()
    full = smf.glm(f"{response} ~ a + b + c + g", sample, family=family).fit(tol=1e-13)
    root, x = np.sqrt(family.weights(full.mu)), full.model.exog
    working, kept = x @ full.params + full.resid_working, full.params.index.isin(["Intercept", "b"])
    params, cov = recipe(root * working, root[:, None] * x, kept, 1.0, "weibull", True)
    res = averaged(sample, response, keep=["b"], family=family).fit("wals")
    assert_allclose(res.params, params, rtol=1e-6)
    assert_allclose(res.cov_params(), cov, rtol=1e-6)
    assert_allclose(res.predict(sample), family.link.inverse(x @ params), rtol=1e-6)


def test_with_nothing_optional_it_is_the_full_model(sample):
    res = averaged(sample, keep=["a", "b", "c", "g"]).fit("wals")
    assert_allclose([res.params, res.bse], [res.full_model.params, res.full_model.bse])


def test_units_and_the_order_of_terms_do_not_matter(sample):
    data = sample.assign(y=1e8 * sample["y"], a=1e-7 * sample["a"], b=sample["b"] + 1e5)
    other = ma.ModelAverage.from_formula("y ~ c + g + b + a", data).fit("wals")
    assert_allclose(other.fittedvalues, 1e8 * averaged(sample).fit("wals").fittedvalues, rtol=1e-8)


def test_a_balanced_factor_leaves_a_choice_and_says_so(sample):
    model = ma.ModelAverage.from_formula("y ~ C(id % 4)", sample)
    with pytest.warns(ma.InferenceWarning, match="repeated eigenvalue"):
        model.fit("wals")


def test_an_exact_fit_warns(sample):
    with pytest.warns(ma.InferenceWarning, match="exact fit"):
        res = averaged(sample.eval("y = 2 * a + 1")).fit("wals")
    assert_allclose(res.params[["Intercept", "a", "b"]], [1, 2, 0], atol=1e-9)


def test_reports_and_resampling(sample):
    model = averaged(sample, keep=["a"])
    res = model.fit("wals")
    text = str(res.summary())
    assert "Weibull" in text and "inclusion" not in text.lower() and "No. Models" not in text
    assert str(pickle.loads(pickle.dumps(res)).summary()) == text
    assert "WALS" in repr(res)
    both = ma.compare({"WALS": res, "BMA": model.fit("bma")})
    assert_allclose(both.params["WALS"], res.params)
    assert list(both.inclusion) == ["BMA"]
    assert res.plot_coefficients().axes
    assert_allclose(res.bootstrap(60).bse["a"], res.bse["a"], rtol=0.3)
    table = ma.evaluate(model, ["wals", "bma"], cv=3).table
    assert table["mean_size"].isna().tolist() == [True, False]
    assert_allclose(*table["loss"], rtol=0.1)


MEMBERS = """
    weights models n_models inclusion inclusion_se median_model conditional_params conditional_bse
    bse_buckland prob_positive joint_inclusion() size_distribution() variance_decomposition()
    cov_params("between") posterior("a") restrict(top=1) submodel("a") predict(by_model=True)
    summary(conditional=True) plot_weights() plot_inclusion() plot_models() plot_variance()
    plot_size() plot_posterior("a")
"""


def test_members_about_models_say_why_they_are_absent(sample):
    res = averaged(sample).fit("wals")
    for member in MEMBERS.split():
        with pytest.raises(AttributeError, match="WALS .* has no weights on the candidates"):
            eval(f"res.{member}", {"res": res})


@pytest.mark.parametrize(
    ("change", "model", "fit", "message"),
    [
        (None, {"candidates": "nested"}, {}, "candidates='all'"),
        (None, {"candidates": ma.AllSubsets(max_size=2)}, {}, "candidates='all'"),
        (None, {}, {"cov_type": "HC1"}, "does not apply"),
        (None, {}, {"search": "mcmc"}, "searches nothing"),
        ("c = a + b", {}, {}, "'a', 'b', 'c' are linearly dependent"),
        ("y = 1 * (a > 0)", {"family": "logit"}, {}, "diverge"),
    ],
)
def test_refusals(sample, change, model, fit, message):
    with pytest.raises(ValueError, match=message):
        averaged(sample.eval(change) if change else sample, **model).fit("wals", **fit)
