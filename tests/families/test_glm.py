"""Generalised linear models, against the loop over `sm.GLM`."""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import pytest
from agreement import Problem, check_all, check_moments, close, folds, frame
from statsmodels.genmod import families
from statsmodels.genmod.families import links
from statsmodels.regression.linear_model import OLS

import modelavg as ma

TERMS = ["x0", "g", "x1", "x0:x1"]
#: IRLS stops at 1e-9 standard errors, and statsmodels' at 1e-11 in the coefficients.
TOLERANCE = 1e-7


def outcome(kind, data, rng):
    mean = np.exp(1 + 0.2 * data.signal)
    chance = 1 / (1 + np.exp(0.5 - 0.5 * data.signal))
    return {
        "binary": 1 * (rng.random(len(data)) < chance),
        "successes": rng.binomial(data.m, chance),
        "count": rng.poisson(mean * rng.gamma(8, 1 / 8, len(data)) * 2),
        "positive": mean * rng.gamma(20, 1 / 20, len(data)),
    }[kind]


CASES = {
    "logit": ("binary", families.Binomial, links.Logit, {"keep": ["g"]}),
    "probit": ("binary", families.Binomial, links.Probit, {"sample_weight": "w"}),
    "cloglog": ("successes", families.Binomial, links.CLogLog, {"trials": "m", "offset": "o"}),
    "loglog": ("successes", families.Binomial, links.LogLog, {"trials": "m", "sample_weight": "w"}),
    "cauchy": ("successes", families.Binomial, links.Cauchy, {"trials": "m"}),
    "poisson": ("count", families.Poisson, links.Log, {"offset": "o", "sample_weight": "w"}),
    "root": ("count", families.Poisson, links.Sqrt, {"keep": ["x0"]}),
    "negbin": ("count", lambda link: families.NegativeBinomial(link, 0.2), links.Log, {}),
    "gamma": ("positive", families.Gamma, links.InversePower, {}),
    "log gamma": ("positive", families.Gamma, links.Log, {"sample_weight": "w", "offset": "o"}),
    "wald": ("positive", families.InverseGaussian, links.Log, {"sample_weight": "w"}),
    "normal": ("positive", families.Gaussian, links.Identity, {"sample_weight": "w"}),
    "log normal": ("positive", families.Gaussian, links.Log, {"offset": "o"}),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:cov_type not fully supported", "ignore:.*does not respect the domain"
)
cases = pytest.mark.parametrize("name", CASES)


@cache
def case(name):
    kind, family, link, options = CASES[name]
    seed = list(CASES).index(name)
    data, rng = frame(seed, 120), np.random.default_rng(seed)
    data["m"] = rng.integers(1, 9, len(data))
    data["y"] = outcome(kind, data, rng)
    drawn = Problem(TERMS, data, family=family(link()), **options)
    return drawn.model, drawn.loop(), drawn


@cases
def test_information_criteria(name):
    model, loop, drawn = case(name)
    criterion = ["aic", "aicc", "bic"][len(name) % 3]
    res = model.fit(ma.InformationCriterion(criterion, model_prior=ma.BetaBinomial()))
    want = loop.smoothed(criterion, loop.beta_binomial(1, 1))
    check_all(res, want, drawn.data.iloc[:6], TOLERANCE)
    close(res.full_model.params, loop.full.params, TOLERANCE)
    close(res.full_model.predict(drawn.data), loop.full.fittedvalues, TOLERANCE)
    table = res.submodel(loop.labels[2]).get_prediction(drawn.data).summary_frame()
    close(table, loop.fits[2].get_prediction(offset=loop.offset).summary_frame(), TOLERANCE)


@cases
def test_robust_errors(name):
    model, _, drawn = case(name)
    cov_type, options = [
        ("HC0", {}),
        ("cluster", {"groups": drawn.data.c.to_numpy()}),
        ("HAC", {"maxlags": 2}),
        ("HC3", {}),
    ][list(CASES).index(name) % 4]
    res = model.fit("aic", cov_type=cov_type, cov_kwds=options)
    loop = drawn.loop(cov_type=cov_type, cov_kwds=options)
    check_all(res, loop.smoothed("aic"), drawn.data.iloc[:6], TOLERANCE)


@pytest.mark.parametrize("name", ["poisson", "cloglog"])
@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic"])
def test_dispersion(name, criterion):
    model, loop, _ = case(name)
    res = model.fit(ma.InformationCriterion(criterion, dispersion=2.5))
    want = loop.smoothed(criterion, dispersion=2.5)
    close(loop.aligned(res.weights), want.weights, TOLERANCE)
    check_moments(res, want, TOLERANCE)
    close(res.conf_int(), loop.fit(slice(None), scale=2.5).conf_int(), TOLERANCE)
    close(res.full_model.conf_int(), res.conf_int(), TOLERANCE)
    close(res.submodel("1").bse, loop.fit(loop.holds[0], scale=2.5).bse, TOLERANCE)


@pytest.mark.parametrize("name", ["logit", "loglog", "poisson", "negbin", "gamma", "log normal"])
def test_cross_validated_deviance(name):
    model, loop, drawn = case(name)
    res = model.fit(ma.CrossValidation(3, clusters="c"))
    rows, means = loop.out_of_fold(folds(drawn.data.c, 3))
    weights = loop.aligned(res.weights)
    mean = means @ weights
    value = loop.deviance(rows, mean)
    pull = loop.precision[rows] * (loop.outcome[rows] - mean) / loop.family.variance(mean)
    close(res.criterion, value, TOLERANCE)
    assert oracle.simplex_gap(weights, -2 * pull @ means) <= TOLERANCE * value
    check_all(res, loop.average(weights), drawn.data.iloc[:6], TOLERANCE)


@pytest.mark.parametrize("name", ["logit", "poisson", "log gamma"])
def test_select_and_equal(name):
    model, loop, _ = case(name)
    rows, means = loop.out_of_fold(folds(np.arange(loop.nobs), 10))
    values = {criterion: loop.information(criterion) for criterion in ("aic", "aicc", "bic")}
    values["cv"] = np.array([loop.deviance(rows, mean) for mean in means.T])
    for criterion, own in values.items():
        res = model.fit(ma.Select(criterion))
        assert res.weights.to_dict() == {loop.labels[np.argmin(own)]: 1}
        close(res.criterion, own.min(), TOLERANCE)
        for direction in ("forward", "backward", "both"):
            res = model.fit(ma.Select(criterion, stepwise=direction))
            assert list(res.weights.index) == [loop.labels[loop.steps(own, direction)]]
    check_moments(model.fit("equal"), loop.average(np.full(len(own), 1 / len(own))), TOLERANCE)


@pytest.mark.parametrize("method", ["aic", "aicc", "bic", "cv", ma.Select("cv")])
@pytest.mark.parametrize("options", [{}, {"sample_weight": "w", "offset": "o"}])
def test_gaussian_family_is_least_squares(method, options):
    glm, ols = (
        Problem(TERMS, frame(1), family=family, **options).model.fit(method)
        for family in (families.Gaussian(), None)
    )
    close(glm.weights[ols.weights.index], ols.weights, TOLERANCE)
    close(glm.params, ols.params, TOLERANCE)
    close(glm.bse, ols.bse, TOLERANCE)
    close(glm.models.aic[ols.weights.index], ols.models.aic, TOLERANCE)


@cases
@pytest.mark.parametrize("method", ["full-model", "mixture", "wald"])
def test_intervals_stay_in_range(name, method):
    model, loop, drawn = case(name)
    far = drawn.data.iloc[:20].assign(x1=np.linspace(-3, 3, 20) + drawn.data.x1.mean())
    table = model.fit("aic").get_prediction(far).summary_frame(1e-6, method)
    assert not table.isna().any(axis=None)
    assert (table.mean_ci_lower <= table.mean_ci_upper).all()
    assert table["mean"].between(table.obs_ci_lower, table.obs_ci_upper).all()
    if not isinstance(loop.family, families.Gaussian):
        high = 1 if isinstance(loop.family, families.Binomial) else np.inf
        assert table.filter(like="_ci_").stack().between(0, high).all()


@pytest.mark.parametrize(
    ("method", "advice"),
    [("mallows", "'cv'"), ("jma", "'cv'"), (ma.Select("loo"), "Select..cv")],
)
def test_what_is_not_defined_is_refused(method, advice):
    with pytest.raises(ValueError, match=f"needs least squares.*{advice}"):
        case("logit")[0].fit(method)


@pytest.mark.parametrize(
    ("family", "response", "message"),
    [
        (families.Binomial(), "c", "0 or 1"),
        (families.Poisson(), "x0", "zero or more"),
        (families.Gamma(), "c", "positive"),
        (families.Binomial, "c", "instance"),
        ("logistic", "c", "logit"),
    ],
)
def test_responses_and_families_that_do_not_suit(family, response, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ma.ModelAverage.from_formula(f"{response} ~ x1", frame(0), family=family)


def test_a_gamma_is_weighed_at_its_best_scale():
    rng = np.random.default_rng(15)
    data = {"x": rng.normal(size=30), "z": rng.normal(size=30)}
    data["y"] = rng.gamma(0.8, np.exp(data["x"]))
    family = families.Gamma(links.Log())
    res = ma.ModelAverage.from_formula("y ~ x + z", data, keep="x", family=family).fit("aic")
    assert res.inclusion["z"] == pytest.approx(0.341, abs=5e-4)


@pytest.mark.parametrize("name", ["log gamma", "wald", "log normal"])
@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_weights_ignore_the_units_of_the_response(name, unit):
    model, _, drawn = case(name)
    scaled = drawn.on(drawn.data.assign(y=drawn.data.y * unit))
    close(scaled.fit("aic").weights, model.fit("aic").weights, TOLERANCE)


def test_proportions_go_with_weights_and_not_with_trials():
    data = case("cauchy")[2].data.assign(share=lambda d: d.y / d.m)
    with pytest.raises(ValueError, match="proportions.*sample_weight"):
        ma.ModelAverage.from_formula("share ~ x0", data, family="logit", trials="m")
    shares = ma.ModelAverage.from_formula("share ~ x0", data, family="logit", sample_weight="m")
    counts = ma.ModelAverage.from_formula("y ~ x0", data, family="logit", trials="m")
    close(*(m.fit().get_prediction().summary_frame() for m in (shares, counts)))


@pytest.mark.parametrize("method", ["aic", "equal", ma.Select(), ma.Select(stepwise="forward")])
def test_weights_that_lost_the_full_or_the_best_model_are_refused(method):
    """Under a log link, probabilities that reach 1 put the optimum on the edge."""
    data = frame(0).assign(y=lambda d: 1 * (d.x0 > d.x0.quantile(0.6)))
    family = families.Binomial(links.Log())
    model = ma.ModelAverage.from_formula("y ~ x0 + h", data, family=family)
    named = pytest.warns(ma.ConvergenceWarning, match="Left out . candidates? for failure.*'x0'")
    with named, pytest.raises(ValueError, match="could not be fitted.*(full model|the best).*link"):
        model.fit(method)


@pytest.mark.parametrize("search", ["auto", ma.Guided(40)])
@pytest.mark.filterwarnings("ignore::modelavg.ConvergenceWarning")
def test_a_failure_is_refused_only_if_it_may_be_the_best(search):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 7)), columns=list("yabcdef"))
    data["y"] += data.a

    def model_failing_at(*columns):
        def fit(endog, exog):
            if tuple(exog)[1:] == columns:
                raise np.linalg.LinAlgError("singular")
            return OLS(endog, exog).fit()

        return ma.ModelAverage.from_formula("y ~ .", data, family=ma.Custom(fit))

    assert model_failing_at("b").fit(search=search).weights.index[0] == "a"
    with pytest.raises(ValueError, match="among them 'a', which may be the best"):
        model_failing_at("a").fit(search=search)


def test_a_failure_on_the_way_of_stepwise_selection_is_named():
    def fit(endog, exog):
        if list(exog) == ["Intercept", "x1", "x2"]:
            raise np.linalg.LinAlgError("singular")
        return OLS(endog, exog).fit()

    data = frame(0).assign(y=lambda d: d.x0 + d.o)
    model = ma.ModelAverage.from_formula("y ~ x0 + x1 + x2", data, family=ma.Custom(fit))
    with pytest.warns(ma.ConvergenceWarning, match="1 candidate for .*'x1 \\+ x2'"):
        assert list(model.fit(ma.Select(stepwise="backward")).weights.index) == ["x0"]
