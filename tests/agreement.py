"""Compares every member of a fit's results with the oracle's, and draws problems to fit."""

import copy
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import modelavg as ma

ALPHA = 0.1


def close(got, want, tol=1e-8, scale=None):
    """Equal relative to `scale`, by default the largest of the values wanted."""
    got, want = np.asarray(got, dtype=float), np.asarray(want, dtype=float)
    assert got.shape == want.shape
    if scale is None:
        scale = abs(want[np.isfinite(want)]).max(initial=0)
    scale = np.where(np.asarray(scale) > 0, scale, 1.0)
    np.testing.assert_allclose(got / scale, want / scale, rtol=tol, atol=tol)


def frame(seed, n=60, numbers=4):
    """Correlated numbers x0, x1, ..., factors g and h, weights w, an offset o and clusters c."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, numbers)) + 0.7 * rng.normal(size=(n, 1))
    data = pd.DataFrame(x + rng.normal(size=numbers), columns=[f"x{j}" for j in range(numbers)])
    data["g"] = rng.permutation(np.resize(["a", "b", "c"], n))
    data["h"] = rng.permutation(np.resize(["u", "v"], n))
    data["w"], data["o"] = rng.uniform(0.3, 3, n), 0.3 * rng.normal(size=n)
    data["c"] = rng.permutation(np.arange(n) % 12)
    signal = x @ (rng.normal(size=numbers) / (1 + np.arange(numbers))) + 0.6 * (data.g == "b")
    data["signal"] = signal / signal.std()
    data["y"] = 2 + 0.7 * data.signal + rng.normal(size=n)
    return data.set_axis(rng.permutation(n) + 100)


class Problem:
    """One problem, as a `ModelAverage` and as the oracle's `Loop`."""

    def __init__(self, terms, data, candidates="all", models=None, together=(), **options):
        self.terms, self.data, self.candidates, self.options = terms, data, candidates, options
        self.models, self.together = models, together
        self.formula = "y ~ " + " + ".join(terms)
        self.model = self.on(data)

    def on(self, data):
        kind = "precision" if "sample_weight" in self.options else None
        return ma.ModelAverage.from_formula(
            self.formula, data, candidates=self.candidates, weight_type=kind, **self.options
        )

    def loop(self, data=None, **covariance):
        data = self.data if data is None else data
        options = {**self.options, "together": self.together, **covariance}
        return oracle.Loop("y", self.terms, data, self.models, **options)


def problem(seed, n=60):
    """A small random problem. Successive seeds go through every kind of candidates."""
    rng, data = np.random.default_rng([seed, 1]), frame(seed, n)
    terms = [str(term) for term in rng.permutation(["x0", "x1", "x2", "x3", "g"])]
    terms += [["x0:x1"], ["x1:g"], ["I(x2 ** 2)"], []][rng.integers(4)]
    keep = [[], ["x3"], ["x3", "g"]][rng.integers(3)]
    options = {"keep": keep}
    options |= {"sample_weight": "w"} if rng.random() < 0.5 else {}
    options |= {"offset": "o"} if rng.random() < 0.4 else {}
    optional = [term for term in terms if term not in keep]
    rules = [
        {},
        {"min_size": 1, "max_size": 3},
        {"together": [["x0", "x2"]], "max_size": 3},
        {"exclusive": [["x0", "x2"]], "requires": {"x1": ["x0"]}},
    ]
    if (kind := seed % 7) < len(rules):
        models, together = oracle.subsets(terms, keep, **rules[kind]), rules[kind].get("together")
        return Problem(terms, data, ma.AllSubsets(**rules[kind]), models, together or (), **options)
    if kind == 4:
        return Problem(terms, data, "nested", oracle.nested(optional, terms), **options)
    if kind == 5:
        order = sorted(optional, key=lambda term: ":" not in term)[::-1]
        return Problem(terms, data, ma.Nested(order), oracle.nested(order, terms), **options)
    every = oracle.subsets(terms, keep)
    models = [every[k] for k in rng.permutation(len(every))[:6]]
    return Problem(terms, data, [list(model) for model in models], models, **options)


def folds(labels, count, seed=0):
    """The folds that `rng=seed` draws: the distinct labels are shuffled and dealt out."""
    codes = np.unique(labels, return_inverse=True)[1]
    fold = np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % count
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def check_minimum(res, loop, errors, costs=0.0):
    """The weights are on the simplex, and no others give a lower ‖Ew‖² + c'w. Returns them."""
    weights, costs = loop.aligned(res.weights), costs + np.zeros(len(loop.models))
    assert weights.min() >= 0
    close(weights.sum(), 1, 1e-12)
    residual = errors @ weights
    value = residual @ residual + costs @ weights
    close(res.criterion, value)
    assert oracle.simplex_gap(weights, 2 * residual @ errors + costs) <= 1e-8 * value
    assert 0 <= res.optimality_gap <= 1e-8 * value
    return weights


def check_all(res, want, new, tol=1e-8):
    check_models(res, want, tol)
    check_terms(res, want, tol)
    check_moments(res, want, tol)
    check_mixtures(res, want, tol)
    check_intervals(res, want, tol)
    check_predictions(res, want, new, tol)


def check_models(res, want, tol=1e-8, complete=True):
    loop, table = want.loop, res.models
    assert res.n_models == len(loop.models) and res.nobs == loop.nobs
    at = [loop.labels.index(label) for label in table.index]
    assert list(table.index) == list(res.weights.index)
    assert list(table.terms) == [loop.models[k] for k in at]
    if complete:
        close(loop.aligned(res.weights), want.weights, tol)
    close(res.weights, want.weights[at], tol)
    close(table.weight, want.weights[at], tol)
    heaviest = table.sort_values("weight", ascending=False, kind="stable")
    close(heaviest.cum_weight, np.sort(want.weights[at])[::-1].cumsum(), tol)
    close(table["size"], loop.sizes[at])
    close(table.n_params, loop.n_params[at])
    for name in ("aic", "aicc", "bic"):
        close(table[name], loop.information(name)[at], tol)
    close(table.llf, loop.llf[at], tol, 1 + abs(loop.llf).max())
    for name in ("deviance",) if loop.family else ("ssr", "rsquared"):
        close(table[name], loop.each(name)[at], tol, 1 + abs(loop.each(name)).max())
    if "delta" in table and want.weights[at].min() > 1e-300:
        close(table.delta, -2 * np.log(want.weights[at] / want.weights.max()), tol, loop.nobs)


def check_terms(res, want, tol=1e-8):
    members, loop = want.members(), want.loop
    inclusion = want.weights @ members
    assert list(res.inclusion.index) == loop.terms
    close(res.inclusion, inclusion, tol, 1)
    assert not res.inclusion_se.any()
    close(res.joint_inclusion(), (members.T * want.weights) @ members, tol, 1)
    close(
        res.size_distribution().weight, np.bincount(loop.sizes, want.weights, loop.n_units + 1), tol
    )
    assert res.median_model == list(inclusion.index[inclusion >= 0.5 - 1e-12])


def _coefficients(want):
    """By model, the coefficients and their variances; conditional weights; a scale for each."""
    loc, var = want.project(np.eye(len(want.loop.names)))
    inside = want.weights[:, None] * want.loop.holds
    with np.errstate(invalid="ignore"):
        return loc, var, inside / inside.sum(axis=0), np.sqrt(loc**2 + var).max(axis=0)


def check_moments(res, want, tol=1e-8):
    loc, var, given, scale = _coefficients(want)
    mean, within, between = want.split(loc, var)
    assert list(res.params.index) == want.loop.names
    close(res.params, mean, tol, scale)
    close(res.bse, np.sqrt(within + between), tol, scale)
    parts = {
        "within": np.tensordot(want.weights, want.cov, 1),
        "between": ((loc - mean).T * want.weights) @ (loc - mean),
    }
    parts["total"] = parts["within"] + parts["between"]
    table = res.variance_decomposition()
    for name, matrix in parts.items():
        close(res.cov_params(name), matrix, tol, np.outer(scale, scale))
        close(table[name], matrix.diagonal(), tol, scale**2)
    seen = within > 0
    close(table.between_share[seen], between[seen] / (within + between)[seen], tol, 1)
    mean, within, between = want.split(loc, var, given)
    close(res.conditional_params, mean, tol, scale)
    close(res.conditional_bse, np.sqrt(within + between), tol, scale)


def check_mixtures(res, want, tol=1e-8):
    loc, var, given, scale = _coefficients(want)
    mean = want.weights @ loc
    close(res.bse_buckland, want.weights @ np.sqrt(var + (loc - mean) ** 2), tol, scale)
    close(res.prob_positive, 1 - want.cdf(0.0, loc, var, given), tol, 1)
    j = len(mean) - 1
    posterior, x = res.posterior(want.loop.names[j]), scale[j] * np.array([-0.5, 0.0, 0.3])
    close(posterior.cdf(x), want.cdf(x, loc[:, [j]], var[:, [j]]), tol, 1)
    close(posterior.pdf(x), want.pdf(x, loc[:, [j]], var[:, [j]]), tol)
    close(posterior.mass_at_zero, want.weights @ ~want.loop.holds[:, j], tol, 1)


def check_quantiles(ends, want, loc, var, tol):
    """The mixture's cdf passes each tail's probability at that end."""
    step = tol * np.sqrt(loc**2 + var).max(axis=0) + 1e-300
    for end, q in zip(np.asarray(ends).T, (ALPHA / 2, 1 - ALPHA / 2)):
        below, above = want.cdf(end - step, loc, var), want.cdf(end + step, loc, var)
        assert np.all((below <= q + tol) & (above >= q - tol)), (q, below, above)


def check_intervals(res, want, tol=1e-8):
    loop, z = want.loop, stats.norm.ppf([ALPHA / 2, 1 - ALPHA / 2])
    loc, var, _, scale = _coefficients(want)
    mean, within, between = want.split(loc, var)
    wald = mean[:, None] + np.outer(np.sqrt(within + between), z)
    close(res.conf_int(ALPHA, "wald"), wald, tol, scale[:, None])
    check_quantiles(res.conf_int(ALPHA, "mixture"), want, loc, var, tol)
    close(res.conf_int(ALPHA, "full-model"), loop.full.conf_int(ALPHA), tol)
    barred = getattr(res._procedure.candidates, "exclusive", ())
    default = "full-model" if want.log_bayes_factors is None and not barred else "mixture"
    assert res.conf_int(ALPHA).equals(res.conf_int(ALPHA, default))

    rows = np.random.default_rng(0).normal(size=(2, len(mean)))
    table, (loc, var) = res.linear_combination(rows, ALPHA, "mixture"), want.project(rows)
    mean, within, between = want.split(loc, var)
    figures = np.column_stack([mean, np.sqrt(within + between), within, between])
    close(table[["coef", "std_err", "within", "between"]], figures, tol)
    check_quantiles(table[["lower", "upper"]], want, loc, var, tol)
    table = res.linear_combination(rows, ALPHA, "full-model")
    close(table[["lower", "upper"]], loop.full.t_test(rows).conf_int(ALPHA), tol)


def check_predictions(res, want, new, tol=1e-8, mixtures=True):
    loop = want.loop
    rows, linear, (loc, var), noise = want.predictions(new)
    mean, within, between = want.split(loc, var)
    assert res.predict(new).index.equals(new.index)
    close(res.predict(new), mean, tol)
    close(res.predict(new, "linear"), want.weights @ linear[0], tol)
    by_model = res.predict(new, by_model=True)
    close(by_model, loc[[loop.labels.index(label) for label in by_model]].T, tol)
    prediction, error = res.get_prediction(new), want.weights @ noise
    total = within + error + between
    close(prediction.variance_decomposition(), np.c_[within, error, between, total], tol)
    table = prediction.summary_frame(ALPHA, "full-model")
    figures = np.c_[mean, np.sqrt(within + between), np.sqrt(total)]
    close(table[["mean", "mean_se", "obs_se"]], figures, tol)
    close(
        table.full_mean, loop.inverse_link(rows @ loop.full.params + loop.extra("offset", new)), tol
    )
    ends = loop.full.t_test(rows).conf_int(ALPHA) + loop.extra("offset", new)[:, None]
    close(table[["mean_ci_lower", "mean_ci_upper"]], np.sort(loop.inverse_link(ends)), tol)

    fitted = want.weights @ want.predictions(loop.data)[2][0]
    ssr = loop.precision @ (loop.outcome - fitted) ** 2
    assert res.resid.index.equals(loop.data.index)
    close(res.fittedvalues, fitted, tol)
    close(res.resid, loop.outcome - fitted, tol)
    close(res.ssr, ssr, tol)
    y = loop.outcome - (loop.offset if loop.family is None else 0)
    close(res.rsquared, 1 - ssr / sm.WLS(y, np.ones(len(y)), loop.precision).fit().ssr, tol, 1)
    if not mixtures:
        return
    ends = table[["obs_ci_lower", "obs_ci_upper"]].to_numpy()
    if loop.family is None:
        # Clusters set the degrees of freedom of an estimate, but not those of a new outcome.
        outcome = copy.copy(want)
        if loop.covariance.get("use_t"):
            outcome.df = loop.nobs - loop.n_params
        check_quantiles(ends, outcome, loc, var + noise, tol)
        close(prediction.dist.pdf(mean + 0.1), outcome.pdf(mean + 0.1, loc, var + noise), tol)
    else:
        for end, q in zip(ends.T, (ALPHA / 2, 1 - ALPHA / 2)):
            assert (want.outcome_at("cdf", end - 1e-6, new) <= q + tol).all()
            assert (want.outcome_at("cdf", end + 1e-6, new) >= q - tol).all()
            close(prediction.dist.pdf(end), want.outcome_at("pdf", end, new), 1e-6)
    ends = prediction.summary_frame(ALPHA, "mixture")[["mean_ci_lower", "mean_ci_upper"]].to_numpy()
    ends = ends if loop.family is None else np.sort(loop.family.link(ends))
    check_quantiles(ends, want, *linear, tol)


def shared_file(name):
    """A file of reference data that belongs to others, or else a skipped test."""
    path = Path(__file__).resolve().parents[2] / "shared" / "reference" / name
    if not path.exists():
        pytest.skip(f"needs {name}, which is not distributed with modelavg")
    return path
