"""Each distribution, with each wrapper and each kind of group effect, against SciPy's densities.

Every cell has weights, an offset and a missing row.
"""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
N, GRID = 240, np.linspace(-6.5, 6.5, 131)


def beta(eta, v):
    return stats.beta(special.expit(eta) * v["phi"], special.expit(-eta) * v["phi"])


#: By name: SciPy's distribution, of the linear predictor and the named parameters.
LAWS = {
    "logit": lambda eta, v: stats.bernoulli(special.expit(eta)),
    "poisson": lambda eta, v: stats.poisson(np.exp(eta)),
    "negative-binomial": lambda eta, v: stats.nbinom(
        1 / v["alpha"], 1 / (1 + v["alpha"] * np.exp(eta))
    ),
    "gamma": lambda eta, v: stats.gamma(1 / v["dispersion"], scale=np.exp(eta) * v["dispersion"]),
    "beta": beta,
    "tobit": lambda eta, v: stats.norm(eta, v["sigma"]),
    "ordinal": lambda eta, v: stats.logistic(eta),
}
TRUTH = {"alpha": 0.5, "dispersion": 0.3, "phi": 8.0, "sigma": 1.0, "0/1": 0.0, "1/2": 1.5}
FORMS = [(name, None) for name in LAWS]
FORMS += [(name, ma.ZeroInflated) for name in ("poisson", "negative-binomial")]
FORMS += [(name, ma.Hurdle) for name in ("poisson", "negative-binomial", "gamma", "beta")]
#: The formula's random terms, and each effect's factor and column.
EFFECTS = {
    "none": ("", []),
    "intercept": (" + (1 | g)", [("g", "one")]),
    "slope alone": (" + (0 + a | g)", [("g", "a")]),
    "slope": (" + (a | g)", [("g", "one"), ("g", "a")]),
    "nested": (" + (1 | g) + (1 | outer)", [("g", "one"), ("outer", "one")]),
    "crossed": (" + (1 | g) + (1 | h)", [("g", "one"), ("h", "one")]),
}
# A gamma without effects is a GLM, which has tests of its own.
CELLS = [(*form, e) for form in FORMS for e in EFFECTS if (*form, e) != ("gamma", None, "none")]
cells = pytest.mark.parametrize(("name", "wrapper", "effects"), CELLS)


def log_density(name, wrapper, y, eta, v, zeta):
    law = LAWS[name](eta, v)
    if name == "ordinal":
        cuts = np.array([-np.inf, v["0/1"], v["1/2"], np.inf])
        return np.log(law.cdf(cuts[y.astype(int) + 1]) - law.cdf(cuts[y.astype(int)]))
    if name == "tobit":
        return np.where(y > 0, law.logpdf(y), law.logcdf(0))
    discrete = hasattr(law.dist, "pmf")
    density = law.logpmf(y) if discrete else law.logpdf(np.where(y > 0, y, 0.5))
    if wrapper is None:
        return density
    zero, drawn = special.log_expit(zeta), special.log_expit(-zeta) + density
    if wrapper is ma.ZeroInflated:
        return np.where(y == 0, np.logaddexp(zero, drawn), drawn)
    return np.where(y == 0, zero, drawn - (np.log1p(-law.pmf(0)) if discrete else 0))


@cache
def frame(name, wrapper):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(N, 2)), columns=["a", "b"])
    g = rng.permutation(np.arange(N) % 16)
    data = data.assign(g=g, outer=g // 2, h=rng.integers(6, size=N), one=1.0)
    data = data.assign(w=rng.uniform(0.6, 1.4, N), o=rng.normal(0, 0.2, N))
    effects = rng.normal(0, 0.5, (4, 16))
    eta = 0.7 + (0.5 + effects[0, g]) * data["a"] + 0.1 * data["b"] + data["o"]
    eta += effects[1, g] + effects[2, g // 2] + effects[3, data["h"]]
    y = LAWS[name](eta / (2 if name == "beta" else 1), TRUTH).rvs(random_state=rng)
    y = {"tobit": np.maximum(y, 0), "ordinal": np.digitize(y, [0, 1.5])}.get(name, y)
    return data.assign(y=y * (rng.random(N) > special.expit(data["b"] - 1)) if wrapper else y)


@cache
def model_of(name, wrapper, effects, keep="a"):
    data, family = frame(name, wrapper), name if wrapper is None else wrapper(name, inflation="b")
    if family == "gamma":
        from statsmodels.genmod import families

        family = families.Gamma(families.links.Log())
    return ma.ModelAverage.from_formula(
        "y ~ a + b" + EFFECTS[effects][0],
        pd.concat([data, data.head(1).assign(a=np.nan)], ignore_index=True),
        family=family,
        keep=[*keep, *["inflate_b"] * (wrapper is not None)],
        sample_weight="w",
        weight_type="precision",
        offset="o",
    )


def rows_density(name, wrapper, data, v):
    """A function of what the effects add, whose rows are on its last axis."""
    fixed = (v.get("Intercept", 0) + v["a"] * data["a"] + v["b"] * data["b"] + data["o"]).to_numpy()
    zeta = v.get("inflate_Intercept", 0) + v.get("inflate_b", 0) * data["b"].to_numpy()
    y, weight = data["y"].to_numpy(), data["w"].to_numpy()
    return lambda added: weight * log_density(name, wrapper, y, fixed + added, v, zeta)


def loadings(data, effects, v):
    """The design of standard normal effects."""
    pairs = EFFECTS[effects][1]
    cov = np.diag([v[f"{factor if column == 'one' else column} Var"] for factor, column in pairs])
    if effects == "slope":
        cov[0, 1] = cov[1, 0] = v["g x a Cov"]
    values, vectors = (
        np.linalg.eigh(cov) if effects == "slope" else (np.diag(cov), np.eye(len(cov)))
    )
    z = data[[column for _, column in pairs]].to_numpy() @ (vectors * np.sqrt(abs(values)))
    return np.hstack(
        [pd.get_dummies(data[f]).to_numpy() * z[:, [j]] for j, (f, _) in enumerate(pairs)]
    )


def loglike(name, wrapper, effects, v):
    """By direct integration over one effect a group, and otherwise by Laplace's formula."""
    data = frame(name, wrapper)
    density, count = rows_density(name, wrapper, data, v), len(EFFECTS[effects][1])
    if count == 0:
        return density(0.0).sum()
    z = loadings(data, effects, v)
    if count == 1:
        with np.errstate(all="ignore"):
            rows = np.nan_to_num(
                density(GRID[:, None] * z.sum(axis=1)), nan=-1e9, posinf=-1e9, neginf=-1e9
            )
        by_group = rows @ pd.get_dummies(data["g"]).to_numpy(float)
        return special.logsumexp(by_group, 0, 0.1 * stats.norm.pdf(GRID)[:, None]).sum()

    def derivatives(u, step=1e-3):
        behind, here, ahead = density(z @ u + step * np.c_[[-1, 0, 1]])
        curvature = (2 * here - ahead - behind) / step**2
        gradient = u - (ahead - behind) / (2 * step) @ z
        return u @ u / 2 - here.sum(), gradient, np.eye(len(u)) + z.T * curvature @ z

    u = optimize.minimize(
        lambda u: derivatives(u)[:2], np.zeros(z.shape[1]), jac=True, method="L-BFGS-B"
    ).x
    for _ in range(2):
        u = u - np.linalg.solve(*derivatives(u)[:0:-1])
    value, _, precision = derivatives(u)
    return -value - np.linalg.slogdet(precision)[1] / 2


@cells
def test_the_fit_is_the_maximum_of_the_likelihood(name, wrapper, effects):
    res = model_of(name, wrapper, effects, "ab").fit("aic")
    v, llf = pd.concat([res.family_params["coef"], res.params]), res.models["llf"].iloc[0]
    assert res.nobs == N
    assert_allclose(llf, loglike(name, wrapper, effects, v), atol=2e-4, rtol=0)
    # Along a column of the covariance the others follow, so the curvature is one over the variance.
    fitter, within = res._fitter, res._average.moments.within
    rows = np.vstack([fitter.family_coordinates(), res._average.rows])
    way = pd.DataFrame(rows @ within @ rows.T, v.index, v.index)["a"] / res.bse["a"] / 10
    here, ahead, behind = (loglike(name, wrapper, effects, v + t * way) for t in (0, 1, -1))
    assert abs(ahead - behind) / 0.2 < 3e-3
    assert_allclose((2 * here - ahead - behind) * 100, 1, rtol=0.01)
    for parameter, error in res.family_params["std_err"].items():
        moved = v + (v.index == parameter) * error / 20
        assert effects == "slope" or loglike(name, wrapper, effects, moved) <= here + 1e-6


@cells
def test_it_works_with_the_other_features(name, wrapper, effects):
    model, new = model_of(name, wrapper, effects), frame(name, wrapper).head(2)
    res = model.fit("bic")
    assert_allclose(model.fit("bma").inclusion, res.inclusion, atol=0.2)
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(new), res.predict(new))
    assert "Averaged" in str(res.summary())
    average = {"random_effects": "average"} if effects != "none" else {}
    rows = model.data
    moved = (res.predict(rows.assign(b=rows["b"] + h), **average) for h in (1e-4, -1e-4))
    ahead, behind = (np.average(means, 0, rows["w"]) for means in moved)
    effect = res.get_margeff().summary_frame()["coef"]["b"]
    assert_allclose(effect, (ahead - behind) / 2e-4, rtol=1e-4, atol=1e-8)
    prediction = res.get_prediction(new, **average)
    if name == "ordinal":
        assert_allclose(prediction.dist.pdf(1), prediction.predicted_mean[1])
    else:
        draws, dist = prediction.dist.rvs(2000), prediction.dist
        assert_allclose(draws.mean(axis=0), prediction.predicted_mean, rtol=0.2)
        assert_allclose(
            np.mean(draws <= (point := np.asarray(dist.ppf(0.8))), axis=0),
            dist.cdf(point),
            atol=0.04,
        )
        assert np.all(dist.cdf(point) >= 0.8 - 1e-9)
    assert np.isfinite(res.bootstrap(2, "pairs").draws["a"]).all()
    if effects == "crossed":
        with pytest.raises(ValueError, match="needs a loss for each row.*crossed groups"):
            model.fit(ma.CrossValidation(2))
    else:
        assert np.isfinite(model.fit(ma.CrossValidation(2)).criterion)
        clustered = model.fit("aic", cov_type="cluster", cov_kwds={"groups": "outer"})
        assert 0.2 < clustered.bse["a"] / res.bse["a"] < 8
