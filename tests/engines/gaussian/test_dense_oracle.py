"""Each kind of errors with each kind of random effects, against an n by n covariance."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import modelavg as ma
from modelavg.engines.gaussian import group_products, marginal

N, SPECIES = 144, [f"s{k}" for k in range(160)]
#: Species share a branch with those in their clade, and their tips differ in length.
TREE = sum(np.equal.outer(*2 * [np.arange(160) // size]) for size in (40, 8, 2)) + np.diag(
    np.linspace(0.5, 2, 160)
)
ERRORS = {
    "independent": {"sample_weight": "w"},
    "ar1": {"correlation": ma.AR1("t", "room"), "sample_weight": "w"},
    "uneven": {"correlation": ma.AR1("when", "school")},
    "spatial": {"correlation": ma.Spatial(["east", "north"]), "sample_weight": "w"},
    "pagel": {"correlation": ma.Pagel(pd.DataFrame(TREE, SPECIES, SPECIES), "species")},
    "meta": {"family": ma.MetaRegression("v")},
}
RANDOM = [
    "(1 | room)",
    "(a | room)",
    "(a || room)",
    "(0 + a | room)",
    "(1 | school) + (1 | room)",
    "(a | school) + (a | room)",
    "(1 | school) + (0 + a | room)",
    "(1 | room) + (1 | rater)",
    "(1 | room) + (a | rater)",
]
CASES = [("independent", terms) for terms in RANDOM]
CASES += [(errors, terms) for errors in list(ERRORS)[1:] for terms in ("", RANDOM[0])]
CASES += [(errors, terms) for errors in ("ar1", "meta") for terms in (RANDOM[5], RANDOM[8])]
#: Those whose schools are independent and can be whitened one at a time.
BY_SCHOOL = [("independent", RANDOM[5]), ("ar1", ""), ("ar1", RANDOM[1]), ("uneven", "")]
BY_SCHOOL += [("meta", ""), ("meta", RANDOM[4])]


def random_covariance(data, terms, params):
    """ZDZ' over the rows, from the names and values in `family_params`."""
    a, cov = data["a"].to_numpy(), np.zeros((len(data), len(data)))
    sloped = re.findall(r"a \|+ (\w+)", terms)
    for name, value in params.filter(regex="^(?!Residual).*(Var|Cov)").items():
        is_slope = name.startswith("a Var")
        factor = (name[7:-1] or sloped[0]) if is_slope else name.split()[0]
        shape = np.outer(a, a) if is_slope else np.add.outer(a, a) if "Cov" in name else 1
        cov += value * shape * np.equal.outer(*2 * [data[factor].to_numpy()])
    return cov


def error_covariance(data, errors, params):
    def gaps(column):
        return abs(np.subtract.outer(*2 * [data[column].to_numpy()]))

    if errors == "meta":
        return np.diag(data["v"] + params["tau2"])
    cov = np.eye(len(data))
    if errors in ("ar1", "uneven"):
        time, series = ("t", "room") if errors == "ar1" else ("when", "school")
        cov = params["rho"] ** gaps(time) * (gaps(series) == 0)
    elif errors == "spatial":
        decay = np.exp(-np.hypot(gaps("east"), gaps("north")) / params["range"])
        cov = (1 - params["nugget"]) * decay + params["nugget"] * cov
    elif errors == "pagel":
        at = [SPECIES.index(name) for name in data["species"]]
        cov = TREE[np.ix_(at, at)] * np.where(cov, 1, params["lambda"])
    root = np.sqrt(data["w"].to_numpy()) if "sample_weight" in ERRORS[errors] else 1.0
    return params["Residual Var"] * cov / np.outer(root, root)


def covariance(data, errors, terms, params):
    return random_covariance(data, terms, params) + error_covariance(data, errors, params)


def sample(errors, terms):
    """Data from the model itself, with no parameter near a boundary."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(N, 5)), columns=["a", "b", "o", "east", "north"])
    room = np.arange(N) // 6
    data = data.assign(room=room, school=room // 2, rater=rng.integers(9, size=N))
    data = data.assign(t=rng.integers(1, 3, N).cumsum(), when=rng.uniform(0.1, 1, N).cumsum())
    data = data.assign(w=rng.uniform(0.5, 2, N), v=rng.uniform(0.1, 0.6, N))
    data["species"] = rng.permutation(SPECIES)[:N]
    data.loc[1, ["east", "north", "species"]] = data.loc[0, ["east", "north", "species"]]
    truth = {"rho": 0.6 if errors == "uneven" else -0.5, "range": 0.8, "nugget": 0.3}
    truth = pd.Series(truth | {"lambda": 0.7, "tau2": 0.6, "Residual Var": 1.0})
    y = np.linalg.cholesky(error_covariance(data, errors, truth)) @ rng.normal(size=N)
    for effects, factor in re.findall(r"\((.*?) \|+ (\w+)\)", terms):
        y += 1.3 * rng.normal(size=24)[data[factor]] * ("0" not in effects)
        y += 1.3 * rng.normal(size=24)[data[factor]] * data["a"].to_numpy() * ("a" in effects)
    data["y"] = y + 1 + data["a"] + 0.3 * data["b"] + data["o"]
    return data.sample(frac=1, random_state=0)


def build(data, errors, terms, **options):
    options = {"candidates": [["a", "b"]], "offset": "o", **ERRORS[errors], **options}
    return ma.ModelAverage.from_formula(f"y ~ a + b + {terms or 1}", data, **options)


def exog_of(data):
    return np.column_stack([np.ones(len(data)), data[["a", "b"]]])


def loglike(data, cov, coefs):
    return stats.multivariate_normal(exog_of(data) @ coefs + data["o"], cov).logpdf(data["y"])


def gls(data, cov):
    """The profile log-likelihood, the coefficients and their covariance."""
    x, y = exog_of(data), (data["y"] - data["o"]).to_numpy()
    solved = np.linalg.solve(cov, np.column_stack([x, y]))
    inverse = np.linalg.inv(x.T @ solved[:, :-1])
    coefs = inverse @ x.T @ solved[:, -1]
    squares = (y - x @ coefs) @ solved @ np.append(-coefs, 1)
    return -(np.linalg.slogdet(2 * np.pi * cov)[1] + squares) / 2, coefs, inverse


def family_cov(res):
    rows = res._fitter.family_coordinates()
    return rows @ res._average.moments.within @ rows.T


@pytest.mark.parametrize("errors, terms", CASES)
def test_a_fit_is_the_maximum_of_the_likelihood_written_out(errors, terms):
    data = sample(errors, terms)
    res = build(data, errors, terms).fit("aic")
    params = res.family_params["coef"]
    cov = covariance(data, errors, terms, params)
    llf, coefs, coefs_cov = gls(data, cov)
    assert_allclose(res.models["llf"], llf, atol=1e-7)
    assert_allclose(res.params, coefs, atol=1e-8)
    assert_allclose(res.cov_params(), coefs_cov, atol=1e-9)
    assert res.models["n_params"].item() == 3 + len(params)
    assert_allclose(res.get_prediction(data).variance_decomposition()["within_noise"], np.diag(cov))

    root = np.linalg.cholesky(family_cov(res))

    def profile(steps):
        return gls(data, covariance(data, errors, terms, params + root @ steps))[0]

    origin = np.zeros(len(params))
    assert_allclose(approx_fprime(origin, profile, 1e-3, centered=True), 0, atol=2e-4)
    if len(params) < 5:
        assert_allclose(approx_hess3(origin, profile, 1e-3), -np.eye(len(params)), atol=2e-3)


@pytest.mark.parametrize("errors, terms", [case for case in CASES if case[1]])
def test_predictions_with_effects_are_hendersons(errors, terms):
    data = sample(errors, terms)
    res = pickle.loads(pickle.dumps(build(data, errors, terms).fit("aic")))
    new = data.head(5).assign(a=np.linspace(-1, 2, 5))
    new.iloc[1:3, new.columns.get_indexer(["room", "rater"])] = 99
    new.iloc[2, new.columns.get_loc("school")] = 99
    params = res.family_params["coef"]
    joint = random_covariance(pd.concat([data, new]), terms, params)
    solved = np.linalg.solve(covariance(data, errors, terms, params), joint[:N, N:])
    loading = exog_of(new) - solved.T @ exog_of(data)
    variance = (
        joint[N:, N:] - joint[N:, :N] @ solved + loading @ res.cov_params().values @ loading.T
    )
    predicted = res.get_prediction(new, random_effects=True)
    assert_allclose(predicted.predicted_mean, res.predict(new) + res.resid.to_numpy() @ solved)
    assert_allclose(predicted.se_mean**2, np.diag(variance))
    assert_allclose(res.predict(new, random_effects="average"), res.predict(new))

    table, shift = res.random_effects.reindex(columns=["Intercept", "a"]).fillna(0), np.zeros(N)
    for factor in table.index.unique("factor"):
        shift += np.sum(table.loc[factor].loc[data[factor]].to_numpy() * exog_of(data)[:, :2], 1)
    assert_allclose(res.predict(random_effects=True), res.fittedvalues + shift)


@pytest.mark.parametrize("errors, terms", BY_SCHOOL)
def test_clustered_errors_and_folds_use_each_schools_likelihood(errors, terms):
    data = sample(errors, terms)
    model = build(data, errors, terms)
    usual = model.fit("aic")
    robust = model.fit("aic", cov_type="cluster", cov_kwds={"groups": "school"})
    params, schools = usual.family_params["coef"], [rows for _, rows in data.groupby("school")]

    def loglikes(values):
        at = pd.Series(values[3:], params.index)
        return np.array([loglike(s, covariance(s, errors, terms, at), values[:3]) for s in schools])

    scores = approx_fprime(np.append(usual.params, params), loglikes, 1e-6, centered=True)
    steps = np.hstack([scores[:, :3] @ usual.cov_params(), scores[:, 3:] @ family_cov(usual)])
    factor = 12 / 11 * (N - 1) / (N - 3 - len(params))
    errors_found = np.append(robust.bse, robust.family_params["std_err"])
    assert_allclose(errors_found, np.sqrt(factor * np.sum(steps**2, axis=0)), rtol=1e-4)

    class Halves:
        def split(self, exog):
            odd = data["school"].to_numpy() % 2 == 1
            return [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (odd, ~odd)]

    total = 0.0
    for train, test in Halves().split(None):
        fit, rows = build(data.iloc[train], errors, terms).fit("aic"), data.iloc[test]
        cov = covariance(rows, errors, terms, fit.family_params["coef"])
        total += loglike(rows, cov, fit.params.to_numpy())
    assert_allclose(model.fit(ma.CrossValidation(Halves())).criterion, -2 * total, rtol=1e-5)
    assert usual.bootstrap(2).draws.notna().all(axis=None)


@pytest.mark.parametrize("errors", ["spatial", "pagel"])
def test_rows_that_all_depend_on_each_other_are_never_split(errors):
    model = build(sample(errors, ""), errors, "", candidates="all")
    assert_allclose(model.fit("bma").inclusion, model.fit("bic").inclusion, atol=0.05)
    for options in [{"method": "cv"}, {"cov_type": "HC0"}]:
        with pytest.raises(ValueError, match="does not go with these models"):
            model.fit(**options)
    with pytest.raises(ValueError, match="no independent groups"):
        model.fit().bootstrap(5)


@pytest.mark.parametrize("terms", [RANDOM[1], RANDOM[5], RANDOM[8]])
def test_the_tables_only_save_time(terms, monkeypatch):
    data = sample("independent", terms)
    tabulated = build(data, "independent", terms).fit()
    monkeypatch.setattr(group_products, "_MAX_TABLE", 0)
    monkeypatch.setattr(marginal, "_FEW_EFFECTS", 0)
    plain = build(data, "independent", terms).fit()
    assert_allclose(plain.family_params, tabulated.family_params, rtol=1e-5)


@pytest.mark.parametrize("errors, terms", [CASES[1], CASES[4], CASES[7], *CASES[9:19:2]])
def test_collinear_columns_and_a_close_fit_lose_no_precision(errors, terms):
    data = sample(errors, terms)
    moved = data.assign(b=data["a"] + 1e-7 * data["b"], y=data["y"] + 1e6 * data["a"])
    before, after = (build(rows, errors, terms).fit() for rows in (data, moved))
    assert_allclose(after.models["llf"], before.models["llf"], atol=1e-6)
    assert_allclose(after.family_params["coef"], before.family_params["coef"], rtol=1e-5)


def test_the_higher_of_two_modes_is_found():
    # Two large groups alike and a few single rows far apart: modes at 0 and at a large variance.
    groups = np.append(np.repeat([0, 1], 30), [2, 3])
    for gap, at_zero in [(2.9, True), (3.0, False)]:
        y = np.append(np.tile([-1.0, 1.0], 30), [-gap, gap])
        res = ma.ModelAverage.from_formula("y ~ (1 | g)", {"y": y, "g": groups}).fit()
        profile = []
        for ratio in np.append(0, np.geomspace(1e-3, 100, 300)):
            h = np.eye(62) + ratio * (groups[:, None] == groups)
            scale = y @ np.linalg.solve(h, y) / 62
            profile.append(-(np.linalg.slogdet(2 * np.pi * scale * h)[1] + 62) / 2)
        rises = np.diff(profile) > 0
        assert not rises[0] and rises.any()
        assert_allclose(res.models["llf"], max(profile), atol=1e-3)
        assert (res.family_params.loc["g Var", "coef"] == 0) == at_zero


def test_groups_may_differ_far_more_than_their_rows_until_nothing_is_left_within():
    groups, rng = np.repeat(np.arange(10), 4), np.random.default_rng(0)
    means = rng.normal(size=10)[groups]
    y = (means + 1e-4 * rng.normal(size=40)).reshape(10, 4)
    res = ma.ModelAverage.from_formula("y ~ (1 | g)", {"y": y.ravel(), "g": groups}).fit()
    within = y.var(axis=1, ddof=1).mean()
    expected = [y.mean(axis=1).var() - within / 4, within]
    assert_allclose(res.family_params["coef"], expected, rtol=1e-5)
    with pytest.warns(ma.ConvergenceWarning, match="no maximum"), pytest.raises(ValueError):
        ma.ModelAverage.from_formula("y ~ (1 | g)", {"y": means, "g": groups}).fit()
