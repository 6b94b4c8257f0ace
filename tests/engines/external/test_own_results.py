"""`average` over our own results and submodels, against each family's own figures."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import softmax

import modelavg as ma

GAMMA = sm.families.Gamma(sm.families.links.Log())


@pytest.fixture(scope="module")
def data(sample):
    zeros = (2 * sample["k"] + 1).mask(np.arange(len(sample)) % 4 == 0, 0)
    return sample.assign(k0=zeros, grade=pd.qcut(sample["y"], 3, ["low", "mid", "high"]))


def fit(data, formula, method="aicc", **options):
    return ma.ModelAverage.from_formula(formula, data, **options).fit(method)


FAMILIES = {
    "OLS": ("y", {"sample_weight": "w", "offset": "c"}),
    "absorbed": ("y", {"absorb": "id"}),
    "trials": ("wins", {"family": "logit", "trials": "tries"}),
    "gamma": ("p", {"family": GAMMA}),
    "NB": ("k", {"family": "negative-binomial", "exposure": "w"}),
    "ZIP": ("k0", {"family": ma.ZeroInflated("poisson", inflation="c")}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "mixed": ("y", {"family": ma.Mixed("id")}),
    "mixed Poisson": ("wins", {"family": ma.Mixed("id", family="poisson")}),
    "Cox": ("p", {"family": ma.Cox("z")}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_results_and_their_submodels_average_as_they_did_at_home(data, family):
    response, options = FAMILIES[family]
    home, new = fit(data, f"{response} ~ a + b", **options), data.iloc[:5]
    submodels = {f"it: {label}": home.submodel(label) for label in home.weights.index}
    for given in ({"it": home}, submodels):
        again = pickle.loads(pickle.dumps(ma.average(given, "aicc")))
        assert_allclose(again.weights[list(submodels)], home.weights)
        for read in (
            lambda r: r.variance_decomposition(),
            lambda r: r.family_params,
            lambda r: r.conf_int(),
            lambda r: r.conf_int(method="mixture"),
            lambda r: r.get_prediction(new).summary_frame(),
            lambda r: r.get_margeff().summary_frame().filter(["coef", "std_err", "upper"]),
        ):
            expected = read(home)
            assert_allclose(read(again).reindex_like(expected), expected, rtol=1e-5, atol=1e-9)
        assert_allclose(again.submodel("it: a").params, home.submodel("a").params)


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning", "ignore:The likelihood has no max")
def test_families_share_the_weight_and_keep_their_own_predictions(data):
    families = {
        "Poisson": "poisson",
        "NB": "negative-binomial",
        "ZINB": ma.ZeroInflated("negative-binomial"),
    }
    homes = {name: fit(data, "k ~ a + b + g", family=each) for name, each in families.items()}
    results, new = ma.average(homes, "aicc"), data.iloc[:5]
    aicc = pd.concat({name: home.models["aicc"] for name, home in homes.items()})
    weights = pd.Series(softmax(-aicc / 2), aicc.index)
    assert_allclose(results.weights[[": ".join(pair) for pair in aicc.index]], weights)
    shares = weights.groupby(level=0).sum()[list(homes)].to_numpy()
    assert_allclose(results.models.groupby("family")["weight"].sum()[list(homes)], shares)
    totals = str(results.summary()).split("Weight of each family")[1]
    assert f"NB 8 {shares[1]:.4f}" in " ".join(totals.split())
    for read in (
        lambda r: r.params[["Intercept", "a", "b"]],
        lambda r: r.inclusion[["a", "b", "g"]],
        lambda r: r.predict(new),
        lambda r: r.get_prediction(new).dist.cdf(3),
        lambda r: r.get_margeff().summary_frame()["coef"],
    ):
        assert_allclose(read(results), shares @ [read(home) for home in homes.values()], rtol=1e-6)
    dist = results.get_prediction(new).dist
    upper = dist.ppf(0.975)
    assert (dist.cdf(upper) >= 0.975).all() and (dist.cdf(upper - 1) < 0.975).all()


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
def test_ours_beside_statsmodels_count_their_parameters_alike(data):
    theirs = {"mixed": smf.mixedlm("y ~ a + b", data, groups="id").fit(reml=False)}
    sides = ("1", "a")
    ours = ma.average({"OLS": fit(data, "y ~ a"), **theirs}, "aicc")
    theirs = {f"OLS: {side}": smf.ols(f"y ~ {side}", data).fit() for side in sides} | theirs
    expected, new = ma.average(theirs, "aicc"), data.iloc[:5]
    assert_allclose(ours.models["aicc"][expected.weights.index], expected.models["aicc"])
    assert_allclose(ours.bse, expected.bse)
    for read in (lambda r: r.get_prediction(new), lambda r: r.get_margeff()):
        assert_allclose(read(ours).summary_frame(), read(expected).summary_frame(), rtol=1e-6)


def test_a_hurdles_zeros_are_not_averaged_with_extra_zeros(data):
    families = {"ZIP": ma.ZeroInflated("poisson"), "hurdle": ma.Hurdle("poisson")}
    homes = {name: fit(data, "k0 ~ a", family=each, keep=["a"]) for name, each in families.items()}
    results = ma.average(homes, "equal")
    assert_allclose(
        results.conditional_params[["inflate_Intercept", "hurdle_Intercept"]],
        [home.params["inflate_Intercept"] for home in homes.values()],
    )
    assert_allclose(results.predict(), sum(home.predict() for home in homes.values()) / 2)


def test_a_restricted_average_brings_only_the_models_that_are_left(data):
    home = fit(data, "y ~ a + b + c + e").restrict(top=3)
    assert_allclose(ma.average([home], "aicc").bse[home.params.index[:2]], home.bse.iloc[:2])
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 16))).add_prefix("x")
    with pytest.raises(ValueError, match=r"32,768 candidates.*restrict"):
        ma.average([fit(wide, "x0 ~ .")])


UNLIKE = {
    "a density and a probability": [("tries", {"family": GAMMA}), ("tries", {"family": "poisson"})],
    "links differ": [("z", {"family": "logit"}), ("z", {"family": "probit"})],
    "different values": [("p", {}), ("log(p)", {})],
    "absorbed effects differ": [("y", {}), ("y", {"absorb": "id"})],
    "quantile 0.5": [("y", {}), ("y", {"family": ma.Quantile(0.5)})],
    "kinds differ": [("p", {"family": GAMMA}), ("p", {"family": ma.Cox("z")})],
    "strata differ": [("p", {"family": ma.Cox("z")}), ("p", {"family": ma.Cox("z", strata="g")})],
    "weight the rows": [("y", {}), ("y", {"sample_weight": "w"})],
    "censored rows and a density": [("k", {"family": ma.Tobit(left=0)}), ("k", {})],
    "Quasi-Poisson.* has no likelihood": [
        ("k", {"family": "quasipoisson"}),
        ("k", {"family": "negative-binomial"}),
    ],
    "same model": [("y", {}), ("y", {})],
    "differ in their family or offset": [
        ("p", {"family": "poisson"}),
        ("p", {"family": "poisson", "offset": "c"}),
    ],
}


@pytest.mark.parametrize("reason", UNLIKE)
def test_likelihoods_that_cannot_be_compared_are_refused(data, reason):
    each = [fit(data, f"{response} ~ a", **options) for response, options in UNLIKE[reason]]
    with pytest.raises(ValueError, match=reason):
        ma.average(dict(zip("AB", each)), "aicc")


def test_a_blank_coefficient_is_explained_however_little_weight_it_has():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "g": np.arange(200) // 10})
    data["k"] = rng.binomial(3, 0.4 + 0.5 * (data["g"] % 2))  # fewer zeros than a Poisson's
    with ma.exceptions.silenced():
        inflated = fit(data, "k ~ x", family=ma.ZeroInflated())
        better = fit(data, "k ~ I(g % 2)", family="poisson")
        both = ma.average({"inflated": inflated, "better": better}, "aicc")
        text = " ".join(str(both.summary()).split())
    assert np.isnan(both.params["inflate_Intercept"])
    assert "The chance of an extra zero is 0" in text


def test_a_tobit_with_two_limits_has_a_density_however_much_is_censored(data):
    low, high = data["y"].quantile([0.4, 0.6])
    cut, tobit = data.assign(y=data["y"].clip(low, high)), ma.Tobit(low, high)
    homes = {"a": fit(cut, "y ~ a", family=tobit), "OLS": fit(cut, "y ~ a")}
    censored = cut["y"].isin([low, high]).sum()
    with pytest.raises(ValueError, match=f"a density with {censored} censored rows and a density"):
        ma.average(homes, "aic")


@pytest.mark.parametrize("choice", [True, "average"])
@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
def test_mixed_results_predict_with_their_random_effects(data, choice):
    rows = data.assign(k=np.round(data["k"] * (1 + data["id"] % 3) / 2))
    mixed, new = fit(rows, "k ~ a + b + (1 | id)", family="poisson"), rows.iloc[::30]
    at_home = mixed.get_prediction(new, random_effects=choice)
    assert not np.allclose(at_home.predicted_mean, mixed.predict(new))
    again = ma.average({"mixed": mixed}, "aicc").get_prediction(new, random_effects=choice)
    assert_allclose(again.summary_frame(), at_home.summary_frame(), rtol=1e-5)

    plain = fit(rows, "k ~ a + b", family="negative-binomial")
    both = ma.average({"mixed": mixed.full_model, "NB": plain.full_model}, "equal")
    each = mixed.full_model.predict(new, random_effects=choice), plain.full_model.predict(new)
    assert_allclose(both.predict(new, random_effects=choice), sum(each) / 2)
    foreign = {"mixed": mixed, "theirs": smf.poisson("k ~ a", rows).fit(disp=0)}
    with pytest.raises(ValueError, match="fitted by this package"):
        ma.average(foreign, "aic").predict(new, random_effects=choice)


def test_a_slope_is_its_marginal_effect_among_mixed_and_plain_models(data):
    data = data.assign(y=data["y"] + data["id"] % 3)
    results = ma.average({"mixed": fit(data, "y ~ a + (1 | id)"), "plain": fit(data, "y ~ a")})
    effect = results.get_margeff().summary_frame().loc["a", ["lower", "upper"]]
    assert_allclose(effect, results.conf_int(method="mixture").loc["a"], rtol=1e-6)
