"""The focused criterion and plug-in weights, against their definitions over statsmodels fits."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import modelavg as ma

TERMS, FOCUS = ("b", "c", "g"), {"a": 1, "b": 2, "g[T.v]": -1}
LABELS = [" + ".join(s) or "1" for k in range(4) for s in itertools.combinations(TERMS, k)]
COVARIANCES = [
    ("nonrobust", {}),
    ("HC1", {}),
    ("HC3", {}),
    ("cluster", {"groups": np.arange(120) % 20}),
    ("HAC", {"maxlags": 3}),
]


def row_of(fit, focus=FOCUS):
    return pd.Series(focus).reindex(fit.params.index, fill_value=0).to_numpy(float)


def fic_of(fits):
    estimates = np.array([row_of(f) @ f.params for f in fits])
    variances = np.array([row_of(f) @ f.cov_params() @ row_of(f) for f in fits])
    return fits[0].nobs * ((estimates - estimates[-1]) ** 2 + 2 * variances)


def listed(sample, response="y", **options):
    candidates = [[] if label == "1" else label.split(" + ") for label in LABELS]
    formula = f"{response} ~ a + b + c + g"
    return ma.ModelAverage.from_formula(
        formula, sample, keep=["a"], candidates=candidates, **options
    )


@pytest.mark.parametrize(("kind", "options"), COVARIANCES)
def test_fic_of_least_squares(sample, kind, options):
    models = (smf.wls(f"y ~ a + {label}", sample, weights=sample["w"]) for label in LABELS)
    wanted = fic_of([model.fit(cov_type=kind, cov_kwds=options) for model in models])
    method = ma.Select("fic", focus=FOCUS)
    res = listed(sample, sample_weight="w").fit(method, cov_type=kind, cov_kwds=options)
    assert_allclose(res.models["fic"], wanted)
    assert res.weights.idxmax() == LABELS[wanted.argmin()]
    assert "FIC" in str(res.summary())


def test_fic_of_a_logit_and_of_fitted_models(sample):
    fits = [smf.logit(f"z ~ a + {label}", sample).fit(disp=0, cov_type="HC0") for label in LABELS]
    method, family = ma.Select("fic", focus=FOCUS), sm.families.Binomial()
    ours = listed(sample, "z", family=family).fit(method, cov_type="HC0")
    for res in (ours, ma.average(fits, method)):
        assert_allclose(res.models["fic"], fic_of(fits), rtol=1e-6)


def simplex_minimum(quadratic):
    """By non-negative least squares, which the package does not use for this."""
    values, vectors = np.linalg.eigh(quadratic / quadratic.max())
    root = (vectors * np.sqrt(np.maximum(values, 0))).T
    weights = nnls(np.vstack([root, np.ones(len(root))]), np.append(0 * values, 1), maxiter=9999)[0]
    return weights / weights.sum()


@pytest.mark.parametrize(("kind", "options"), COVARIANCES)
def test_plug_in_minimises_its_definition(sample, kind, options):
    fits = [smf.wls(f"y ~ a + {label}", sample, weights=sample["w"]).fit() for label in LABELS]
    full = fits[-1].model.fit(cov_type=kind, cov_kwds=options)
    # Every candidate's estimate is a linear function of the full model's coefficients.
    maps = np.array([row_of(f) @ np.linalg.pinv(f.model.wexog) @ full.model.wexog for f in fits])
    bias = (maps - maps[-1]) @ full.params
    quadratic = np.outer(bias, bias) + maps @ full.cov_params().to_numpy() @ maps.T
    weights = simplex_minimum(quadratic)
    res = listed(sample, sample_weight="w").fit(ma.PlugIn(FOCUS), cov_type=kind, cov_kwds=options)
    assert_allclose(res.models["focus_mse"], quadratic.diagonal())
    assert_allclose(res.criterion, weights @ quadratic @ weights)
    assert_allclose(res.linear_combination(FOCUS)["coef"], weights @ maps @ full.params, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::modelavg.CandidateWarning")
@pytest.mark.parametrize("total", [False, True])
def test_a_pass_over_all_subsets_equals_their_list(total):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(60, 10)) + rng.normal(size=(60, 1))).add_prefix("x")
    data["y"] = data @ (0.6 ** np.arange(10)) + data["x1"] * rng.normal(size=60)
    if total:
        data["x9"] = data["x7"] + data["x8"]
    names = list(data)[1:10]
    every = [list(s) for size in range(10) for s in itertools.combinations(names, size)]
    passed, held = (
        ma.ModelAverage.from_formula("y ~ .", data, keep=["x0"], candidates=candidates)
        for candidates in ("all", every)
    )
    for method in (ma.PlugIn("x0"), ma.Select("fic", focus="x0")):
        ours, wanted = (model.fit(method, cov_type="HC1") for model in (passed, held))
        assert_allclose(ours.criterion, wanted.criterion, rtol=1e-9)
        assert_allclose(ours.params["x0"], wanted.params["x0"], rtol=1e-6)


def test_every_form_of_a_focus_and_its_units(sample):
    model = listed(sample)
    row = pd.Series(FOCUS).reindex(model.exog_names, fill_value=0)
    wanted = model.fit(ma.PlugIn(FOCUS)).linear_combination(FOCUS)["coef"]
    text = "a + 2*b - g[T.v]"
    for focus in (text + " + 5", [text], row, row.to_frame().T, row.to_numpy()[None], 1e9 * row):
        method = ma.PlugIn(focus)
        assert eval(repr(method), vars(ma)) == method == pickle.loads(pickle.dumps(method))
        assert_allclose(model.fit(method).linear_combination(FOCUS)["coef"], wanted)


def test_a_pairs_draw_keeps_the_clustered_criterion(sample):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}
    draw = listed(sample).fit(ma.PlugIn("a"), **options).bootstrap(2, "pairs").draws.iloc[0]
    drawn = np.random.default_rng([0, 0]).integers(20, size=20)
    again = pd.concat(sample[sample["id"] == old].assign(id=new) for new, old in enumerate(drawn))
    assert_allclose(draw["a"], listed(again).fit(ma.PlugIn("a"), **options).params["a"])


def test_refusals(sample):
    for make, message in [
        (lambda: ma.Select("fic"), "needs a focus"),
        (lambda: ma.Select("aic", focus="a"), "only with 'fic'"),
        (lambda: listed(sample).fit(ma.PlugIn("a, b")), "one combination"),
        (lambda: listed(sample).fit(ma.PlugIn("aa")), "Did you mean 'a'"),
        (lambda: listed(sample).fit(ma.PlugIn({"a": 0})), "same in every model"),
        (
            lambda: ma.ModelAverage(sample["y"][:3], sample[["a", "b", "c"]][:3]).fit(
                ma.PlugIn("a")
            ),
            "no fit of that model",
        ),
        (lambda: listed(sample.assign(c=sample["b"])).fit(ma.PlugIn("b")), "no finite estimate"),
        (lambda: listed(sample, "k", family=sm.families.Poisson()).fit(ma.PlugIn("a")), "'fic'"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    with pytest.raises(TypeError, match="focus must be"):
        ma.PlugIn(3)
