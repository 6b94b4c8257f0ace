"""Mixed models against statsmodels' MixedLM and against their likelihoods written out."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime

import modelavg as ma

FORMULA = "y ~ a + b + c"
LABELS = [" + ".join(s) or "1" for k in range(4) for s in itertools.combinations("abc", k)]
BY_SCHOOL = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}
GAUSSIAN = {
    "intercept": ma.Mixed("room"),
    "slope": ma.Mixed("room", slopes=["a"]),
    "nested": ma.Mixed(["school", "room"]),
    "outer slope": ma.Mixed(["school", "room"], slopes="a"),
    "crossed": ma.Mixed(["room", "rater"]),
}
#: The response, the family and further options.
GENERALIZED = {
    "logit": ("wins", "logit", {"trials": "tries"}),
    "cloglog": ("z", sm.families.Binomial(sm.families.links.CLogLog()), {"offset": "o"}),
    "poisson": ("k", sm.families.Poisson(), {"exposure": "w"}),
    "negative binomial": (
        "k",
        ma.NegativeBinomial(),
        {"sample_weight": "w", "weight_type": "precision"},
    ),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 160
    data = pd.DataFrame(rng.normal(size=(n, 3)) + [2, 0, 0], rng.permutation(n), list("abc"))
    room, rater = rng.permutation(np.arange(n) % 24), rng.integers(7, size=n)
    data = data.assign(room=[f"r{g}" for g in room], school=room // 2, rater=rater)
    data = data.assign(
        w=rng.uniform(0.5, 2, n), o=rng.normal(0, 0.2, n), tries=rng.integers(2, 7, n)
    )
    effects = rng.normal(size=24)[room] + rng.normal(size=12)[room // 2]
    slopes = (rng.normal(size=24)[room] + rng.normal(size=12)[room // 2]) / 2
    signal = 0.5 * (data["a"] - 2) + 0.2 * data["b"]
    data["y"] = signal + effects + slopes * (data["a"] - 2) + rng.normal(size=7)[rater]
    data["y"] += rng.normal(size=n)
    data["wins"] = rng.binomial(data["tries"], special.expit(signal + effects / 2))
    data["z"] = rng.binomial(1, special.expit(signal + effects))
    data["k"] = rng.poisson(np.exp(1 + signal + effects / 2) * rng.gamma(3, 1 / 3, n))
    return data


def model_of(data, family, formula=FORMULA, **options):
    return ma.ModelAverage.from_formula(formula, data, family=family, **options)


def generalized(data, kind, **more):
    response, family, options = GENERALIZED[kind]
    family = ma.Mixed("room", family=family)
    return model_of(data, family, f"{response} ~ a + b", **options, **more)


def random_covariance(data, variances):
    """ZDZ' over the rows, from the names and values in `family_params`."""
    a, cov = data["a"].to_numpy(), np.zeros((len(data), len(data)))
    for name, value in variances.drop("Residual Var").items():
        factor = variances.index[0].split()[0] if name == "a Var" else name.split()[0]
        same = np.equal.outer(*2 * [data[factor].to_numpy()])
        shape = np.outer(a, a) if name == "a Var" else np.add.outer(a, a) if "Cov" in name else 1
        cov += value * same * shape
    return cov


def linear_loglike(data, coefs, variances):
    cov = random_covariance(data, variances) + np.diag(variances["Residual Var"] / data["w"])
    mean = sm.add_constant(data[["a", "b", "c"]], has_constant="add") @ coefs.to_numpy() + data["o"]
    return stats.multivariate_normal(mean, cov).logpdf(data["y"])


def conditional(data, kind, params, u):
    """The distribution of each row's count (columns), given the standardised effects `u`."""
    eta = params["Intercept"] + (params["a"] * data["a"] + params["b"] * data["b"]).to_numpy()
    eta = eta + np.sqrt(params["room Var"]) * u[:, None]
    if kind == "logit":
        return stats.binom(data["tries"].to_numpy(), special.expit(eta))
    if kind == "cloglog":
        return stats.binom(1, stats.gumbel_l.cdf(eta + data["o"].to_numpy()))
    if kind == "poisson":
        return stats.poisson(np.exp(eta) * data["w"].to_numpy())
    return stats.nbinom(1 / params["alpha"], 1 / (1 + params["alpha"] * np.exp(eta)))


GRID = np.linspace(-6, 6, 81)
MASS = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])


def room_loglikes(data, kind, params):
    rows = conditional(data, kind, params, GRID).logpmf(data[GENERALIZED[kind][0]].to_numpy())
    rows = np.maximum(rows, -1e4) * (data["w"].to_numpy() if kind == "negative binomial" else 1)
    return np.log(MASS @ np.exp(rows @ pd.get_dummies(data["room"]).to_numpy(float)))


def every_param(fit):
    return pd.concat([fit.family_params["coef"], fit.params])


def every_error(fit):
    return pd.concat([fit.family_params["std_err"], fit.bse])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["intercept", "slope"])
def test_the_average_agrees_with_a_loop_over_mixedlm(data, kind):
    labels = [label for label in LABELS if kind == "intercept" or "a" in label]
    options = {"groups": "room", "re_formula": "~a" if kind == "slope" else None}
    loop = [smf.mixedlm(f"y ~ {s}", data, **options).fit(reml=False, gtol=1e-6) for s in labels]
    res, weights = (
        model_of(data, GAUSSIAN[kind]).fit("bic"),
        special.softmax([-f.bic / 2 for f in loop]),
    )
    assert_allclose(res.weights, np.sort(weights)[::-1], rtol=1e-4)
    assert_allclose(res.full_model.aic, loop[-1].aic, atol=1e-5)
    params = [fit.fe_params.reindex(res.params.index, fill_value=0) for fit in loop]
    assert_allclose(res.params, weights @ params, atol=1e-4)
    variances = [[*f.cov_re.to_numpy()[np.tril_indices(len(f.cov_re))], f.scale] for f in loop]
    assert_allclose(res.family_params["coef"], weights @ variances, rtol=2e-3)
    assert_allclose(res.sigma2, weights @ [fit.scale for fit in loop], rtol=1e-3)
    assert_allclose(res.fittedvalues, weights @ [fit.predict(data) for fit in loop], atol=1e-3)
    with_effects = weights @ [fit.fittedvalues for fit in loop]
    assert_allclose(res.predict(random_effects=True), with_effects, atol=1e-3)


@pytest.mark.parametrize("kind", GAUSSIAN)
def test_a_gaussian_fit_is_generalised_least_squares_at_its_variances(data, kind):
    res = model_of(
        data, GAUSSIAN[kind], sample_weight="w", offset="o", candidates=[list("abc")]
    ).fit()
    fit, variances = res.full_model, res.family_params["coef"]
    assert_allclose(fit.llf, linear_loglike(data, fit.params, variances))
    assert res.models["n_params"].item() == 4 + len(variances)
    between = random_covariance(data, variances)
    v, x = between + np.diag(variances["Residual Var"] / data["w"]), res.model.exog
    assert_allclose(res.cov_params(), np.linalg.inv(x.T @ np.linalg.solve(v, x)), atol=1e-10)
    effects = between @ np.linalg.solve(v, res.resid)
    assert_allclose(res.predict(data, random_effects=True), res.fittedvalues + effects, atol=1e-8)
    assert_allclose(fit.predict(random_effects=True), res.fittedvalues + effects, atol=1e-8)
    new = res.get_prediction(data)
    assert_allclose(new.se_obs**2, new.se_mean**2 + np.diag(v))
    assert_allclose(new.dist.cdf(data["y"]), stats.norm.cdf(res.resid / new.se_obs))


@pytest.mark.parametrize("kind", GENERALIZED)
def test_a_generalised_fit_maximises_the_integrated_likelihood(data, kind):
    with ma.exceptions.silenced():  # the Poisson is overdispersed
        res = generalized(data, kind, candidates=[["a", "b"]]).fit("bic")
    params, errors = every_param(res), every_error(res)

    def loglike(steps):
        return room_loglikes(data, kind, params + steps * errors).sum()

    assert_allclose(res.full_model.llf, loglike(0), atol=2e-4)
    assert_allclose(
        approx_fprime(np.zeros(len(params)), loglike, 1e-3, centered=True), 0, atol=0.01
    )

    # A new observation is from a new group, and allows for the error of the linear predictor.
    new, size = data.head(4), data["tries"].head(4).to_numpy() if kind == "logit" else 1
    given, found = conditional(new, kind, params, GRID), res.get_prediction(new)
    assert_allclose(found.predicted_mean, given.mean()[40] / size)
    variance = MASS @ (given.var() + given.mean() ** 2) - (MASS @ given.mean()) ** 2
    assert_allclose(found.variance_decomposition()["within_noise"], variance / size**2, rtol=1e-4)
    x = res.model.exog[0]
    wider = params + (params.index == "room Var") * (x @ res.cov_params() @ x)
    chance = MASS @ conditional(new, kind, wider, GRID).cdf(0)[:, 0]
    assert_allclose(np.asarray(found.dist.cdf(0.0))[0], chance, rtol=1e-5)


def test_random_effects_are_posterior_modes_and_zero_for_new_groups(data):
    res = generalized(data, "poisson", candidates=[["a", "b"]]).fit()
    own, u, params = data[data["room"] == "r5"], np.linspace(-3, 3, 6001), every_param(res)
    posterior = conditional(own, "poisson", params, u).logpmf(own["k"]).sum(axis=1) - u**2 / 2
    new = own.head(3).assign(room=["r5", "elsewhere", None])
    shift = res.predict(new, "linear", random_effects=True) - res.predict(new, "linear")
    assert_allclose(shift, [u[posterior.argmax()] * params["room Var"] ** 0.5, 0, 0], atol=1e-3)
    by_model = res.predict(new, by_model=True, random_effects=True).squeeze()
    assert_allclose(by_model, res.predict(new) * np.exp(shift))
    with pytest.raises(ValueError, match="needs the column 'room'"):
        res.predict(new.drop(columns="room"), random_effects=True)


@pytest.mark.parametrize("kind", ["slope", "nested", "outer slope", "logit", "negative binomial"])
def test_clustered_errors_are_the_sandwich_of_the_groups_scores(data, kind):
    if kind in GAUSSIAN:
        options = {"sample_weight": "w", "offset": "o", "candidates": [list("abc")]}
        model = model_of(data, GAUSSIAN[kind], **options)
    else:
        model = generalized(data, kind, candidates=[["a", "b"]])
    usual, robust = model.fit(), model.fit(**BY_SCHOOL)
    params, k, schools = every_param(usual), len(usual.family_params), list(data.groupby("school"))

    def loglikes(values):
        at = pd.Series(values, params.index)
        if kind in GAUSSIAN:
            return np.array([linear_loglike(rows, at[k:], at[:k]) for _, rows in schools])
        return np.array([room_loglikes(rows, kind, at).sum() for _, rows in schools])

    fitter, average = usual._fitter, usual._average
    rows = np.vstack([fitter.family_coordinates(), average.rows])
    steps = (
        approx_fprime(params.to_numpy(), loglikes, 1e-6) @ rows @ average.moments.within @ rows.T
    )
    factor = 12 / 11 * 159 / (160 - len(params))
    assert_allclose(every_error(robust), np.sqrt(factor * np.sum(steps**2, axis=0)), rtol=2e-3)


class BySchool:
    def __init__(self, data):
        self.odd = data["school"].to_numpy() % 2 == 1

    def split(self, exog):
        return [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (self.odd, ~self.odd)]


@pytest.mark.parametrize("kind", ["slope", "nested", "negative binomial"])
def test_cross_validation_scores_whole_groups_by_their_likelihood(data, kind):
    def build(rows):
        if kind in GENERALIZED:
            return generalized(rows, kind, candidates=[["a", "b"]])
        options = {"sample_weight": "w", "offset": "o", "candidates": [list("abc")]}
        return model_of(rows, GAUSSIAN[kind], **options)

    loglike = 0.0
    for train, test in BySchool(data).split(None):
        fit, test = build(data.iloc[train]).fit(), data.iloc[test]
        if kind in GENERALIZED:
            loglike += room_loglikes(test, kind, every_param(fit)).sum()
        else:
            loglike += linear_loglike(test, fit.params, fit.family_params["coef"])
    found = build(data).fit(ma.CrossValidation(BySchool(data))).criterion
    assert_allclose(found, -2 * loglike, rtol=1e-5)
    table = ma.evaluate(build(data), ["aic"], BySchool(data)).table
    assert_allclose(table["loss"] * data["w"].sum(), -2 * loglike, rtol=1e-5)


def test_folds_and_draws_take_the_outermost_groups_whole(data):
    model = model_of(data, GAUSSIAN["nested"])
    by_school = model.fit(ma.CrossValidation(3, clusters="school"))
    assert model.fit(ma.CrossValidation(3)).criterion == by_school.criterion
    drawn = np.random.default_rng([0, 0]).integers(12, size=12)
    copies = [
        data[data["school"] == school].assign(school=k, room=lambda d, k=k: d["room"] + f".{k}")
        for k, school in enumerate(drawn)
    ]
    expected = model_of(pd.concat(copies), GAUSSIAN["nested"]).fit().params
    assert_allclose(model.fit().bootstrap(2, "pairs").draws.iloc[0], expected, atol=1e-6)
    with pytest.warns(ma.InferenceWarning, match="hold the factors that cross it fixed"):
        model_of(data, GAUSSIAN["crossed"], "y ~ a").fit().bootstrap(2, "pairs")


@pytest.mark.parametrize("kind", ["slope", "poisson"])
def test_every_rule_and_space(data, kind):
    def build(**options):
        if kind in GAUSSIAN:
            return model_of(data, GAUSSIAN[kind], **options)
        return model_of(
            data, ma.Mixed("room", family="poisson"), "k ~ a + b + c", keep="a", **options
        )

    model = build()
    table = model.fit("aicc").models
    m, n = table["n_params"], len(data)
    assert_allclose(table["aicc"], -2 * table["llf"] + 2 * m + 2 * m * (m + 1) / (n - m - 1))
    for stepwise in (None, "both"):
        assert (
            model.fit(ma.Select("aic", stepwise=stepwise)).weights.index[0] == table["aic"].idxmin()
        )
    prior = model.fit(ma.InformationCriterion("aicc", model_prior=ma.Bernoulli(0.2))).weights
    expected = table["weight"] * 0.25 ** table["size"]
    assert_allclose(prior[table.index], expected / expected.sum())
    nested = build(candidates="nested").fit("aicc").models
    assert_allclose(nested["llf"], table["llf"][nested.index], atol=1e-5)
    assert_allclose(model.fit("bma").inclusion, model.fit("bic").inclusion, atol=0.05)
    res = pickle.loads(pickle.dumps(model.fit()))
    assert_allclose(res.predict(random_effects=True), model.fit().predict(random_effects=True))
    text = " ".join(str(res.summary()).split())
    assert "room (24)" in text and "room Var" in text and "set the random effects to 0" in text
    assert res.plot_coefficients().axes


def test_every_way_to_give_the_groups(data):
    expected = model_of(data, GAUSSIAN["nested"]).fit()
    y, x, labels = data["y"], sm.add_constant(data[list("abc")]), data[["school", "room"]]
    reused = data.assign(room=data["room"].str[1:].astype(int) % 2)
    lost = pd.concat([data, data.head(2).assign(room=None)])
    formulas = [f"y ~ {label}" for label in LABELS]
    models = [
        model_of(data.set_index(["school", "room"]), GAUSSIAN["nested"]),
        model_of(lost, GAUSSIAN["nested"]),
        model_of(reused, ma.Mixed(["school", ["school", "room"]])),
        ma.ModelAverage.from_formulas(formulas, data, family=GAUSSIAN["nested"]),
        ma.ModelAverage(y, x.join(labels), family=GAUSSIAN["nested"]),
        ma.ModelAverage(y.to_numpy(), x.to_numpy(), family=ma.Mixed(labels.to_numpy())),
    ]
    for model in models:
        assert_allclose(every_error(model.fit()), every_error(expected), rtol=1e-5)
    assert list(expected.family_params.index) == ["school Var", "room Var", "Residual Var"]
    assert repr(GAUSSIAN["slope"]) == "Mixed(groups='room', slopes=('a',))"
    assert "Mixed(groups=array" in repr(models[-1].family)


def test_units_and_origins_change_nothing(data):
    moved = data.assign(y=data["y"] * 1e8, a=data["a"] + 1e6, b=data["b"] * 1e-8, w=data["w"] * 10)
    ours, usual = (model_of(d, GAUSSIAN["slope"], sample_weight="w").fit() for d in (moved, data))
    assert_allclose(ours.weights, usual.weights, rtol=1e-6)
    for found in [lambda r: r.predict(random_effects=True), lambda r: r.get_prediction().se_obs]:
        assert_allclose(found(ours) / 1e8, found(usual), atol=1e-5)


@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_variance_of_zero_is_the_plain_regression(data, family):
    same = pd.concat([data.head(30).assign(room=room) for room in "uvw"])
    res = model_of(same, ma.Mixed("room", family=family), "k ~ a + b").fit("aic")
    assert_allclose(res.family_params.loc["room Var"], 0)
    with ma.exceptions.silenced():
        plain = model_of(same, family, "k ~ a + b").fit("aic")
    assert_allclose(res.params, plain.params, rtol=1e-6)
    assert "is 0 in" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_pairs_that_all_change_one_way_keep_the_limit_of_their_likelihood(link):
    counts = {(0, 0): 3, (0, 1): 5, (1, 1): 4}
    y = np.repeat(list(counts), list(counts.values()), axis=0).ravel()
    data = pd.DataFrame({"y": y, "a": np.arange(24) % 2, "g": np.arange(24) // 2})
    with pytest.warns(ma.ConvergenceWarning, match="no maximum"):
        res = model_of(data, ma.Mixed("g", family=link), "y ~ a", keep=["a"]).fit()
    # Two thresholds on the random effect give each kind of pair its share of the sample.
    assert_allclose(res.models["llf"], sum(n * np.log(n / 12) for n in counts.values()))
    assert res.params.isna().all() and res.family_params["coef"].isna().all()
    found, chances = res.get_prediction(data.head(2)), np.array([4, 9]) / 12
    assert_allclose(found.dist.pdf(1), chances, atol=0.01)
    assert_allclose(found.se_obs**2, chances * (1 - chances), atol=1e-5)
    assert_allclose(res.predict(random_effects=True), y, atol=0.01)


def test_a_candidate_that_separates_every_group_keeps_its_weight():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"a": rng.normal(size=40), "b": rng.normal(size=40), "g": np.arange(40) // 4}
    )
    data["y"] = data["a"] > rng.normal(size=10).repeat(4)
    model = model_of(data, ma.Mixed("g", family="logit"), "y ~ a + b", candidates=[["a"], ["b"]])
    with pytest.warns(ma.ConvergenceWarning, match="no maximum .* along 'a'"):
        res = model.fit()
    # In the limit a group's effect lies between its largest failure and its smallest success.
    low = data["a"].where(~data["y"], -np.inf).groupby(data["g"]).max()
    high = data["a"].where(data["y"], np.inf).groupby(data["g"]).min()

    def loss(line):
        return -np.log(np.diff(special.ndtr(line[0] + np.exp(line[1]) * np.c_[low, high]))).sum()

    assert_allclose(res.models.loc["a", "llf"], -optimize.minimize(loss, [0, 0]).fun)
    assert res.inclusion["a"] > 0.99


def test_the_smallest_exact_fit_wins(data):
    with pytest.warns(ma.InferenceWarning, match="'b' is an exact fit"):
        res = model_of(data.assign(y=1 + 2 * data["b"]), GAUSSIAN["intercept"]).fit()
    assert_allclose(res.params["b"], 2)


def test_overdispersion_is_judged_given_the_random_effects(data):
    with pytest.warns(ma.InferenceWarning, match="'k' is overdispersed"):
        res = model_of(data, ma.Mixed("room", family="poisson"), "k ~ a").fit("bic")
    mean = res.full_model.predict(random_effects=True)
    quasi = res.model.fit(ma.InformationCriterion("aic", dispersion="auto"))
    dispersion = np.sum((data["k"] - mean) ** 2 / mean) / (len(data) - 3)
    assert_allclose(quasi.full_model.bse, res.full_model.bse * np.sqrt(dispersion))


def test_a_level_with_no_events_keeps_its_limit(data):
    rare = data.assign(d=(data["k"] == 0) & (data["b"] > 0))
    with pytest.warns(ma.ConvergenceWarning, match="never occurs where d is True"):
        res = model_of(rare, ma.Mixed("room", family="poisson"), "k ~ a + d").fit()
    assert np.isnan(res.params["d[T.True]"]) and np.isfinite(res.params["a"])
    assert (res.predict(random_effects=True)[rare["d"]] < 1e-3).all()


@pytest.mark.parametrize(
    "family, formula, message",
    [
        (ma.Mixed("one"), FORMULA, "only one group of 'one'"),
        (ma.Mixed("row"), FORMULA, "Each group of 'row' has one row"),
        (ma.Mixed("row", family="logit"), "z ~ a", "outcomes of 0 or 1"),
        (ma.Mixed(["school", "twin"]), FORMULA, "form the same groups"),
        (ma.Mixed("rooms"), FORMULA, "Did you mean 'room'"),
        (ma.Mixed("room", ["w"]), FORMULA, "slopes names 'w', which is not a term"),
        (ma.Mixed("room", ["twin"]), "y ~ a + twin", "slope of 'twin' cannot vary"),
        (ma.Mixed("room", ["C(rater)"]), "y ~ C(rater)", "the limit is 4"),
        (ma.Mixed("room", family="poisson"), FORMULA, "must be a count"),
        (ma.Mixed("room", family="logit"), "k ~ a", "must be 0 or 1"),
    ],
)
def test_data_that_do_not_suit_are_refused(data, family, formula, message):
    more = data.assign(one="x", row=np.arange(len(data)), twin=data["school"] * 2)
    with pytest.raises(ValueError, match=message):
        model_of(more, family, formula)


def test_what_is_not_defined_is_refused(data):
    with pytest.raises(ValueError, match="groups is empty"):
        ma.Mixed([])
    with pytest.raises(ValueError, match="takes no random effects"):
        model_of(data, ma.Mixed("room", family=ma.Quantile(0.5)))
    nested, crossed = (model_of(data, GAUSSIAN[kind], "y ~ a") for kind in ("nested", "crossed"))
    for options in [{"cov_type": "HC0"}, {"cov_type": "cluster", "cov_kwds": {"groups": "room"}}]:
        with pytest.raises(ValueError, match="hold each group of 'school' whole"):
            nested.fit(**options)
    for options in [{"method": "cv"}, BY_SCHOOL]:
        with pytest.raises(ValueError, match="crossed groups"):
            crossed.fit(**options)
    with pytest.raises(ValueError, match="random_effects=True needs a mixed model"):
        model_of(data, None).fit().predict(random_effects=True)
