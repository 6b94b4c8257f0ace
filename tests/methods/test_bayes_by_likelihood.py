"""BMA outside least squares: against its definition, and against numerical integration."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import modelavg as ma

LABELS = [" + ".join(s) or "1" for k in range(4) for s in itertools.combinations("bcg", k)]
LOG_G, STEP = np.linspace(-22, 50, 181, retstep=True)
DENSITIES = {
    "hyper-g": lambda g, n: 0.5 * (1 + g) ** -1.5,
    ma.HyperGN(4): lambda g, n: (1 + g / n) ** -2.0 / n,
    "zellner-siow": lambda g, n: stats.invgamma.pdf(g, 0.5, scale=n / 2),
}


def by_definition(fit, flat, g):
    """A model's log marginal, posterior mean and covariance for each g, as the manual has them."""
    b, information = fit.params.to_numpy(), -fit.model.hessian(fit.params, fit.scale, observed=True)
    z, t = fit.params.index.isin(flat), g / (1 + g)
    v_oo, j_zz = np.linalg.inv(information)[np.ix_(~z, ~z)], information[np.ix_(z, z)]
    wald = b[~z] @ np.linalg.solve(v_oo, b[~z])
    log_marginal = fit.llf - np.linalg.slogdet(j_zz)[1] / 2
    log_marginal -= (~z).sum() / 2 * np.log1p(g) + wald / (2 * (1 + g))
    slopes = np.eye(len(b))[:, ~z]
    slopes[z] = -np.linalg.solve(j_zz, information[np.ix_(z, ~z)])
    given = np.zeros_like(information)
    given[np.ix_(z, z)] = np.linalg.inv(j_zz)
    cov = given + np.multiply.outer(t, slopes @ v_oo @ slopes.T)
    return log_marginal, b + np.multiply.outer(t - 1, slopes @ b[~z]), cov


def check(res, fits, flat, priors):
    """`priors` gives each model's values of g, and their probabilities."""
    names, rows = res.params.index, []
    for k, (fit, (values, chances)) in enumerate(zip(fits, priors)):
        embed = np.eye(len(names))[:, names.get_indexer(fit.params.index)]
        g, (logs, mean, cov) = np.array(values), by_definition(fit, flat, np.array(values))
        logs += np.log(np.add(chances, 1e-300))
        rows.append((np.full(len(g), k), g, logs, mean @ embed.T, embed @ cov @ embed.T))
    which, g, logs, means, covs = map(np.concatenate, zip(*rows))
    weights = special.softmax(logs)
    apart = means - weights @ means
    by_model = np.bincount(which, weights)
    assert_allclose(res.weights[LABELS], by_model, rtol=1e-5)
    assert_allclose(res.models["log_marginal"][LABELS], np.log(by_model / by_model[0]), atol=1e-5)
    assert_allclose(res.params, weights @ means, rtol=1e-5)
    total = np.tensordot(weights, covs, 1) + apart.T * weights @ apart
    assert_allclose(res.cov_params(), total, rtol=1e-5, atol=1e-9)
    assert_allclose(res.shrinkage, weights @ (g / (1 + g)), rtol=1e-6)


@pytest.fixture(scope="module")
def probit(sample):
    """Its observed information is not the expected one."""
    family = sm.families.Binomial(sm.families.links.Probit())
    fits = [smf.glm(f"z ~ a + {label}", sample, family=family).fit(tol=1e-13) for label in LABELS]
    model = ma.ModelAverage.from_formula("z ~ a + b + c + g", sample, keep=["a"], family=family)
    return model, fits


@pytest.mark.parametrize(
    ("kept", "flat", "g"), [("flat", ["Intercept", "a"], 16), ("g", ["Intercept"], 25)]
)
def test_a_fixed_g(probit, kept, flat, g):
    model, fits = probit
    check(model.fit(ma.BMA("ric", kept=kept)), fits, flat, [([g], [1.0])] * 8)


@pytest.mark.parametrize("g", DENSITIES, ids=str)
def test_a_prior_on_g(probit, g):
    (model, fits), grid = probit, np.exp(LOG_G)
    prior = grid, DENSITIES[g](grid, 120) * grid * STEP
    check(model.fit(ma.BMA(g)), fits, ["Intercept", "a"], [prior] * 8)


def test_the_robust_prior(probit):
    (model, fits), priors = probit, []
    for fit in fits:
        f = 121 / len(fit.params)
        g = f - 1 + np.exp(LOG_G)
        priors.append((g, 0.5 * np.sqrt(f) * (1 + g) ** -1.5 * np.exp(LOG_G) * STEP))
    check(model.fit(ma.BMA("robust")), fits, ["Intercept", "a"], priors)


def test_empirical_bayes(probit):
    (model, fits), flat = probit, ["Intercept"]

    def best_g(some):
        def loss(t):
            return -special.logsumexp([by_definition(fit, flat, t / (1 - t))[0] for fit in some])

        t = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-12}).x
        return [t / (1 - t)], [1.0]

    check(model.fit(ma.BMA("eb-local", kept="g")), fits, flat, [best_g([fit]) for fit in fits])
    check(model.fit(ma.BMA("eb-global", kept="g")), fits, flat, [best_g(fits)] * 8)


def integrated(loglike, columns, flat, g):
    """The log marginal, mean and variance under the exact likelihood, by Gauss-Hermite rules."""
    width = len(columns)
    if not width:
        return loglike(np.zeros((1, 0)), columns)[0], np.zeros(0), np.zeros(0)
    best = optimize.minimize(lambda b: -loglike(b[None], columns)[0], np.zeros(width), tol=1e-9).x
    cov = np.linalg.inv(-sm.tools.numdiff.approx_hess(best, lambda b: loglike(b[None], columns)[0]))
    nodes, masses = np.polynomial.hermite_e.hermegauss(14)
    grid = np.array(list(itertools.product(range(14), repeat=width)))
    points = best + nodes[grid] @ np.linalg.cholesky(cov).T
    logs = loglike(points, columns) + (np.log(masses) + nodes**2 / 2)[grid].sum(axis=1)
    logs += np.linalg.slogdet(cov)[1] / 2
    if width > flat:
        logs += stats.multivariate_normal.logpdf(points[:, flat:], cov=g * cov[flat:, flat:])
    weights = special.softmax(logs)
    mean = weights @ points
    return special.logsumexp(logs), mean, weights @ (points - mean) ** 2


def laplace_errors(res, loglike, flat, g):
    """The largest error of a weight; and of a mean and a standard deviation, in the latter."""
    subsets = {"1": [], "u": [0], "v": [1], "u + v": [0, 1]}
    logs, (means, variances) = np.empty(4), np.zeros((2, 4, flat + 2))
    for k, own in enumerate(subsets.values()):
        columns = [*range(flat), *(flat + j for j in own)]
        logs[k], means[k, columns], variances[k, columns] = integrated(loglike, columns, flat, g)
    weights = special.softmax(logs)
    assert weights.max() < 0.9
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    gaps = res.weights[list(subsets)] - weights, (res.params - mean) / sd, res.bse / sd - 1
    return np.array([abs(gap).max() for gap in gaps])


def logit_errors(copies):
    """Copies of one sample, with the signal scaled to keep the weights apart from 0 and 1."""
    rng, n = np.random.default_rng(3), 60 * copies
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"])
    data["y"] = (rng.logistic(size=n) < 0.4 + data @ [5, 3] / np.sqrt(n)).astype(int)
    exog, sign = sm.add_constant(data[["u", "v"]]).to_numpy(), 1 - 2 * data["y"].to_numpy()

    def loglike(points, columns):
        return -np.logaddexp(0, sign * (points @ exog[:, columns].T)).sum(axis=1)

    res = ma.ModelAverage.from_formula("y ~ u + v", data, family="logit").fit("bma")
    return laplace_errors(res, loglike, 1, n)


@pytest.mark.parametrize("copies", [1, 16])
def test_a_logit_errs_no_more_than_laplaces_method_does(copies):
    """That is by the order of 1/n in a weight or a variance, and of 1/√n errors in a mean."""
    n = 60 * copies
    assert (logit_errors(copies) < [3 / n, 2 / np.sqrt(n), 5 / n]).all()


@pytest.mark.parametrize("n", [60, 960])
def test_so_does_a_cox_model(n):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"])
    data["time"] = rng.exponential(np.exp(-data @ [2, 2] / np.sqrt(n)))
    data = data.assign(died=rng.random(n) < 0.8).sort_values("time", ascending=False)
    exog, died = data[["u", "v"]].to_numpy(), data["died"].to_numpy()

    def loglike(points, columns):
        linear = points @ exog[:, columns].T
        return (linear - np.logaddexp.accumulate(linear, axis=1)) @ died

    res = ma.ModelAverage.from_formula("time ~ u + v", data, family=ma.Cox("died")).fit("bma")
    errors, events = laplace_errors(res, loglike, 0, died.sum()), died.sum()
    assert (errors < [3 / events, 2 / np.sqrt(events), 5 / events]).all()


@pytest.mark.parametrize("method", [ma.BMA(100), ma.BMA("hyper-g"), "wals"], ids=str)
def test_a_kept_level_with_no_events_changes_little(sample, method):
    data = sample.assign(k=sample["k"] * (sample["g"] != "w"))

    def fit(rows):
        model = ma.ModelAverage.from_formula("k ~ g + a + b + c", rows, keep="g", family="poisson")
        return model.fit(method)

    with pytest.warns(ma.ConvergenceWarning, match="separation"):
        res = fit(data)
    wanted = fit(data[data["g"] != "w"])
    names, tolerance = wanted.params.index, 1e-6 if method == "wals" else 0.01
    assert np.isnan(res.params["g[T.w]"])
    assert_allclose((res.params[names] - wanted.params) / wanted.bse, 0, atol=tolerance)
    assert_allclose(res.bse[names], wanted.bse, rtol=tolerance)


@pytest.mark.parametrize("g", ["uip", "hyper-g", "eb-local"])
def test_a_separated_model_has_the_bayes_factor_of_its_likelihood_ratio(g):
    data = pd.DataFrame({"y": [0] * 10 + [3, 5, 4, 6, 2, 7, 5, 4, 3, 6], "x": np.sin(range(20))})
    data["habitat"] = np.repeat(["dry", "wet"], 10)
    model = ma.ModelAverage.from_formula("y ~ habitat + x", data, family="poisson")
    with pytest.warns(ma.ConvergenceWarning, match="separation"):
        res = model.fit(ma.BMA(g))
    ratio, grid = 2 * 45 * np.log(2), np.exp(LOG_G)
    values, chances = {
        "uip": (np.array([20.0]), 1.0),
        "eb-local": (np.array([ratio - 1]), 1.0),
        "hyper-g": (grid, DENSITIES["hyper-g"](grid, 20) * grid * STEP),
    }[g]
    factor = np.sum(chances * (1 + values) ** -0.5 * np.exp(values / (1 + values) * ratio / 2))
    assert_allclose(res.models["log_marginal"]["habitat"], np.log(factor), rtol=1e-7)
    assert res.params.isna().tolist() == [True, True, False]
    assert_allclose(res.fittedvalues, np.repeat([0, 4.5], 10), atol=0.25)
    assert "likelihood ratio" in " ".join(str(res.summary()).split())


def test_units_pickling_and_restriction(sample):
    family = sm.families.Gamma(sm.families.links.Log())

    def fit(data):
        model = ma.ModelAverage.from_formula("p ~ a + b + g", data, family=family)
        return model.fit(ma.BMA("hyper-g", model_prior=ma.Dilution()))

    res, other = fit(sample), fit(sample.assign(a=1e6 * sample["a"] + 3, p=1e-5 * sample["p"]))
    assert_allclose(other.weights, res.weights, rtol=1e-6)
    assert_allclose(other.fittedvalues, 1e-5 * res.fittedvalues, rtol=1e-6)
    assert str(pickle.loads(pickle.dumps(res)).summary()) == str(res.summary())
    assert_allclose(res.conf_int(), res.conf_int(method="mixture"))
    best = res.restrict(top=1)
    own = res.submodel(best.weights.index[0]).params["a"]
    assert_allclose(best.params["a"], best.shrinkage * own, rtol=1e-6)


@pytest.mark.parametrize("noise", [0.05, 1e-3])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ a + b + c", "tobit"),
        ("np.exp(y) ~ a + b + c", sm.families.Gamma(sm.families.links.Log())),
        ("grouped ~ site + b + c + (1 | g)", None),
    ],
)
def test_a_close_fit_keeps_its_true_terms(formula, family, noise):
    rng, g = np.random.default_rng(0), np.arange(50) // 5
    data = pd.DataFrame(rng.normal(size=(50, 4)), columns=list("abce"))
    data = data.assign(g=g, site=rng.normal(size=10)[g], y=10 + data["a"] + 0.3 * data["b"])
    data["y"] += noise * data["e"]
    data["grouped"] = data["site"] + 0.3 * data["b"] + noise * (data["e"] + rng.normal(size=10)[g])
    model = ma.ModelAverage.from_formula(formula, data, family=family)
    res = model.fit("bma")
    assert res.inclusion.iloc[:2].min() > 0.999 and res.inclusion["c"] < 0.5
    assert "takes the likelihood ratio" in " ".join(str(res.summary()).split())
