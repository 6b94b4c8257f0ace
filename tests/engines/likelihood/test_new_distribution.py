"""A distribution defined here, with no derivatives, gets all that the built-in ones have."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import modelavg as ma
from modelavg.distributions.base import COUNTS, POSITIVE, Distribution
from modelavg.distributions.links import Identity, Log, Logit
from modelavg.distributions.wrappers import Censored


class Geometric(Distribution):
    """The failures before the first success, with mean mu."""

    parameters = {"mu": Log()}
    support = COUNTS

    def logpdf(self, y, mu):
        return y * np.log(mu) - (y + 1) * np.log1p(mu)

    def logcdf(self, y, mu):
        return np.log1p(-((mu / (1 + mu)) ** (y + 1)))

    def variance(self, mu):
        return mu * (1 + mu)


SUBSETS = [list(s) for k in range(3) for s in itertools.combinations("ab", k)]
LABELS = [" + ".join(terms) or "1" for terms in SUBSETS]
GRID = np.linspace(-7, 7, 141)
NORMAL = stats.norm.pdf(GRID) * 0.1


def law(eta):
    return stats.geom(special.expit(-eta), loc=-1)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).assign(g=np.arange(n) % 20)
    eta = 1.5 + 0.4 * data["a"] + 0.1 * data["b"]
    data["y"] = law(eta).rvs(random_state=rng)
    data["zeros"] = data["y"] * (rng.random(n) > 0.3)
    data["grouped"] = law(eta + 0.8 * rng.normal(size=20)[data["g"]]).rvs(random_state=rng)
    return data


def exog(data, terms):
    return np.column_stack([np.ones(len(data)), data[terms]])


def maximum(loglike, size):
    """The estimates, the log-likelihood and the covariance."""
    best = optimize.minimize(lambda b: -loglike(b), np.full(size, 0.5), jac="3-point", tol=1e-7)
    return best.x, -best.fun, np.linalg.inv(-approx_hess(best.x, loglike))


def plain(data, terms):
    x = exog(data, terms)
    return maximum(lambda b: law(x @ b).logpmf(data["y"]).sum(), x.shape[1])


def model_of(data, formula="y ~ a + b", family=None):
    return ma.ModelAverage.from_formula(formula, data, family=family or Geometric())


def check_aic(res, fits):
    """The last parameters of each fit are the coefficients."""
    weights = special.softmax([llf - len(params) for params, llf, _ in fits])
    assert_allclose(res.models["llf"][LABELS], [llf for _, llf, _ in fits], atol=1e-5, rtol=0)
    assert_allclose(res.weights[LABELS], weights, atol=1e-5)
    slopes, variances = np.zeros((2, 4))
    for k in (1, 3):
        at = -len(SUBSETS[k])
        slopes[k], variances[k] = fits[k][0][at], fits[k][2][at, at]
    assert_allclose(res.params["a"], weights @ slopes, rtol=1e-5)
    total = weights @ (variances + (slopes - weights @ slopes) ** 2)
    assert_allclose(res.bse["a"], np.sqrt(total), rtol=1e-4)


def test_it_is_fitted_and_averaged(data):
    check_aic(model_of(data).fit("aic"), [plain(data, terms) for terms in SUBSETS])


def test_bma_follows_from_its_information(data):
    log_marginals, g = [], len(data)
    for terms in SUBSETS:
        params, llf, cov = plain(data, terms)
        wald = params[1:] @ np.linalg.solve(cov[1:, 1:], params[1:])
        occam = len(terms) * np.log1p(g) + wald / (1 + g)
        log_marginals.append(llf - (np.log(np.linalg.inv(cov)[0, 0]) + occam) / 2)
    weights = model_of(data).fit("bma").weights[LABELS]
    assert_allclose(weights, special.softmax(log_marginals), atol=1e-5)


def test_folds_score_the_mixture_of_its_densities(data):
    odd = data["g"].to_numpy() % 2 == 1

    class Halves:
        def split(self, exog):
            return [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (odd, ~odd)]

    def densities(terms):
        for train, test in ((data[odd], data[~odd]), (data[~odd], data[odd])):
            yield law(exog(test, terms) @ plain(train, terms)[0]).pmf(test["y"])

    table = np.array([np.concatenate(list(densities(terms))) for terms in SUBSETS])
    weights = np.full(4, 0.25)
    for _ in range(20_000):  # the EM algorithm for a mixture's weights
        weights *= (table / (weights @ table)).mean(axis=1)
    res = model_of(data).fit(ma.CrossValidation(Halves()))
    assert_allclose(res.criterion, -2 * np.log(weights @ table).sum(), rtol=1e-7)
    assert_allclose(res.weights.reindex(LABELS, fill_value=0), weights, atol=1e-3)


def test_it_is_zero_inflated(data):
    def fit(terms):
        def loglike(params):
            extra, y = special.expit(params[0]), data["zeros"]
            counts = law(exog(data, terms) @ params[1:]).pmf(y)
            return np.log(extra * (y == 0) + (1 - extra) * counts).sum()

        return maximum(loglike, 2 + len(terms))

    res = model_of(data, "zeros ~ a + b", ma.ZeroInflated(Geometric())).fit("aic")
    check_aic(res, [fit(terms) for terms in SUBSETS])


def test_it_takes_a_random_intercept(data):
    def fit(terms):
        def loglike(params):
            eta = (exog(data, terms) @ params[1:])[:, None] + params[0] * GRID
            rows = data[["grouped"]].to_numpy() * special.log_expit(eta) + special.log_expit(-eta)
            return special.logsumexp(rows.reshape(12, 20, -1).sum(axis=0), 1, NORMAL).sum()

        return maximum(loglike, 2 + len(terms))

    check_aic(model_of(data, "grouped ~ a + b + (1 | g)").fit("aic"), [*map(fit, SUBSETS)])


def test_it_predicts_with_intervals(data):
    res, new, counts = model_of(data).fit("aic"), data.head(1), np.arange(200)
    mean, cdf = 0.0, 0.0
    for terms, weight in zip(SUBSETS, res.weights[LABELS]):
        (params, _, cov), x = plain(data, terms), exog(new, terms)[0]
        error = np.sqrt(x @ cov @ x)
        mean += weight * np.exp(x @ params)
        cdf += weight * law(x @ params + error * GRID).cdf(counts[:, None]) @ NORMAL
    prediction = res.get_prediction(new)
    table = prediction.summary_frame().iloc[0]
    assert_allclose(table["mean"], mean, rtol=1e-6)
    assert_allclose(table["mean_ci_upper"], np.exp(x @ params + 1.959964 * error), rtol=1e-5)
    assert_allclose(prediction.dist.cdf(counts[:, None])[:, 0], cdf, atol=1e-6)
    assert prediction.dist.ppf(0.975)[0] == np.searchsorted(cdf, 0.975)
    assert_allclose(np.mean(prediction.dist.rvs(4000) <= 3), cdf[3], atol=0.025)


class Student(Distribution):
    parameters = {"mu": Identity(), "sigma": Log(), "df": Log()}

    def logpdf(self, y, mu, sigma, df):
        return stats.t.logpdf(y, df, mu, sigma)

    def logcdf(self, y, mu, sigma, df):
        return np.log(special.stdtr(df, (y - mu) / sigma))

    def variance(self, mu, sigma, df):
        return np.where(df > 2, sigma**2 * df / (df - 2), np.inf)


class Lognormal(Distribution):
    """Its first parameter has an identity link, but is not in the units of the response."""

    parameters, support = {"m": Identity(), "s": Log()}, POSITIVE

    def logpdf(self, y, m, s):
        return -(((np.log(y) - m) / s) ** 2) / 2 - np.log(s * y * np.sqrt(2 * np.pi))

    def logcdf(self, y, m, s):
        return special.log_ndtr((np.log(y) - m) / s)

    def mean(self, m, s):
        return np.exp(m + s**2 / 2)

    def variance(self, m, s):
        return np.expm1(s**2) * self.mean(m, s) ** 2


class BetaBinomial(Distribution):
    """Its limit, the binomial, is at a bound: theta is the reciprocal of the precision."""

    parameters = {"p": Logit(), "theta": Identity(lower=1e-3)}
    support, known = COUNTS, {"trials": 1.0}

    def logpdf(self, y, p, theta, trials):
        return stats.betabinom.logpmf(y, trials, p / theta, (1 - p) / theta)

    def logcdf(self, y, p, theta, trials):
        terms = (np.exp(self.logpdf(k, p, theta, trials)) * (k <= y) for k in range(12))
        return np.log(sum(terms))

    def variance(self, p, theta, trials):
        return trials * p * (1 - p) * (1 + trials * theta) / (1 + theta)


def full_fit(data, y, family, formula="y ~ a", keep="a", **options):
    frame = data.assign(y=y)
    model = ma.ModelAverage.from_formula(formula, frame, family=family, keep=keep, **options)
    return model.fit("aic")


@pytest.mark.parametrize(("scale", "df"), [(1e6, 4), (1e-6, 4), (1, 1.5)])
def test_a_location_needs_no_start_and_no_variance(data, scale, df):
    x = exog(data, ["a"])
    y = x @ [0.5, 0.5] + np.random.default_rng(1).standard_t(df, len(x))
    params, llf, cov = maximum(
        lambda b: stats.t.logpdf(y, np.exp(b[1]), x @ b[2:], np.exp(b[0])).sum(), 4
    )
    res = full_fit(data, y * scale, Student())
    assert_allclose(res.models["llf"] + len(y) * np.log(scale), llf, atol=1e-5, rtol=0)
    assert_allclose(res.params / scale, params[2:], rtol=1e-5)
    assert_allclose(res.bse / scale, np.sqrt(np.diag(cov))[2:], rtol=1e-4)
    dist = res.get_prediction(data.head(1)).dist
    assert_allclose(np.mean(np.asarray(dist.rvs(2000)) < dist.ppf(0.8).item()), 0.8, atol=0.04)


@pytest.mark.parametrize(("scale", "df"), [(1e6, 4.0), (1e-6, 4.0), (1.0, 1.5)])
def test_a_censored_mean_needs_no_lower_end_and_no_variance(scale, df):
    censored = Censored(Student(), right=np.float64(scale))
    mean = censored.at(mu=np.array([0.5 * scale]), sigma=np.array([scale]), df=np.array([df])).mean
    exact = 0.5 - integrate.quad(stats.t(df, 0.5).sf, 1, np.inf)[0]
    assert_allclose(mean / scale, exact, rtol=1e-6)
    assert str(censored.support) == f"at most {scale:g}"


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_mean_need_not_be_the_first_parameter(data, scale):
    x, y = exog(data, ["a"]), scale * (data["y"] + 0.5)
    params, (ssr,), *_ = np.linalg.lstsq(x, np.log(y))
    res = full_fit(data, y, Lognormal())
    assert_allclose(res.params, params, rtol=1e-6)
    assert_allclose(res.bse**2, np.diag(np.linalg.inv(x.T @ x)) * ssr / len(y), rtol=1e-4)
    assert_allclose(res.predict(), np.exp(x @ params + ssr / len(y) / 2), rtol=1e-6)


@pytest.mark.parametrize("family", [Student(), Lognormal()])
def test_a_mixed_r_squared_has_the_residual_variance_on_the_links_scale(data, family):
    rng = np.random.default_rng(2)
    y = data["a"] + rng.normal(size=20)[data["g"]] + rng.standard_t(4, len(data)) / 2
    is_student = isinstance(family, Student)
    res = full_fit(data, y if is_student else np.exp(y), family, "y ~ a + (1 | g)")
    *scalars, between = res.family_params["coef"]
    residual = family.variance(0, *scalars) if is_student else np.expm1(scalars[0] ** 2)
    fixed = res.params["a"] ** 2 * data["a"].var()
    assert_allclose(res.models["rsquared_marginal"], fixed / (fixed + between + residual), 1e-6)


@pytest.mark.parametrize("extra", [0.0, 0.25])
def test_trials_reach_the_fit_and_a_new_observation(data, extra):
    rng, x, trials = np.random.default_rng(3), exog(data, ["a"]), 4 + data["g"].to_numpy() % 8

    def pmf(y, b):
        p, theta, pi = special.expit(x @ b[1:3]), np.exp(b[0]), special.expit(b[3:]).sum()
        return pi * (y == 0) + (1 - pi) * stats.betabinom.pmf(y, trials, p / theta, (1 - p) / theta)

    p = special.expit(x @ [0.5, 0.5])
    y = rng.binomial(trials, rng.beta(5 * p, 5 * (1 - p))) * (rng.random(len(x)) >= extra)
    params, llf, _ = maximum(lambda b: np.log(pmf(y, b)).sum(), 3 + bool(extra))
    family = ma.ZeroInflated(BetaBinomial()) if extra else BetaBinomial()
    res = full_fit(data, y, family, trials=trials)
    assert_allclose(res.models["llf"], llf, atol=1e-5, rtol=0)

    counts = np.arange(12)[:, None]
    chances, shares = pmf(counts, params), counts / trials
    mean, prediction = (chances * shares).sum(axis=0), res.get_prediction()
    table = prediction.summary_frame()
    assert_allclose(table["mean"], mean, rtol=1e-5)
    noise = table["obs_se"] ** 2 - table["mean_se"] ** 2
    assert_allclose(noise, (chances * (shares - mean) ** 2).sum(axis=0), rtol=1e-4)
    assert_allclose(prediction.dist.cdf(2 / trials), chances[:3].sum(axis=0), atol=0.01)


def test_a_parameter_rests_on_its_bound(data):
    y = np.random.default_rng(0).integers(4, 7, len(data))  # narrower than a binomial
    res = full_fit(data, y, BetaBinomial(), trials=np.full(len(data), 10))
    assert_allclose(res.family_params.loc["theta", "coef"], 1e-3)


def test_what_cannot_work_is_refused_with_the_reason(data):
    class Unfinished(Distribution):
        parameters, support, logpdf = Geometric.parameters, COUNTS, Geometric.logpdf

    with pytest.raises(NotImplementedError, match="Unfinished needs a `variance` method"):
        full_fit(data, data["y"], Unfinished()).get_prediction()
    with pytest.raises(TypeError, match="with the brackets"):
        model_of(data, family=Geometric)
    with pytest.raises(ValueError, match="no negative values"):
        model_of(data, family=ma.ZeroInflated(Student()))
    with pytest.raises(ValueError, match="would depend on the trials"):
        model_of(data, family=ma.Hurdle(BetaBinomial()))
    with pytest.raises(ValueError, match="would depend on the trials"):
        model_of(data, family=Censored(BetaBinomial(), right=3))


@pytest.mark.parametrize(("family", "end"), [(Geometric(), 0), (BetaBinomial(), 10)])
def test_separation_is_found_though_the_density_is_nan_at_the_limit(data, family, end):
    apart = data["g"] == 0
    frame = data.assign(apart=1.0 * apart, n=10)
    y, options = data["y"].clip(upper=10).mask(apart, end), {"trials": "n"} if end else {}
    rest = full_fit(frame[~apart], y[~apart], family, **options)
    with pytest.warns(Warning, match="[Ss]eparat"):
        res = full_fit(frame, y, family, "y ~ a + apart", ["a", "apart"], **options)
    assert_allclose(res.models["llf"], rest.models["llf"], atol=1e-5, rtol=0)
    assert not np.isfinite(res.bse["apart"])
    table = res.get_prediction(frame.head(1)).summary_frame()
    assert_allclose(table[["mean", "obs_ci_lower", "obs_ci_upper"]], end / 10, atol=1e-8)
