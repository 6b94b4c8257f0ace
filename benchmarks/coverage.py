"""How often each kind of 95% interval covers the true coefficient.

    python benchmarks/coverage.py [--samples 700] [--default-samples 20000] [--only-clusters]
    python benchmarks/coverage.py --mixed [--cluster-samples 2000]

The design is set out in docs/intervals.md. Exits with an error if the default interval covers less
than 93% in any cell.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import time

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import modelavg as ma

METHODS = {
    "Mallows": "mallows",
    "jackknife": "jackknife",
    "BIC": "bic",
    "selection": ma.Select("bic"),
}
COV_TYPES = {"equal": "nonrobust", "unequal": "HC3"}
#: Each optional coefficient, times the root of n.
SIGNALS = (0, 1, 2, 4, 8)
#: The coefficients whose intervals are judged, by position.
TARGETS = {"kept": 1, "optional": 2}
ROWS, REGRESSORS, DRAWS, LEAST = 100, 4, 999, 0.93


def draw(seed: int, variances: str, signal: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The response, the regressors and the true coefficients."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(ROWS, REGRESSORS)) + rng.normal(size=(ROWS, 1))) / np.sqrt(2)
    exog = np.column_stack([np.ones(ROWS), x])
    truth = np.append([1.0, 1.0], np.full(REGRESSORS - 1, signal / np.sqrt(ROWS)))
    spread = 1.0 if variances == "equal" else np.sqrt((1 + x[:, 0] ** 2) / 2)
    return exog @ truth + spread * rng.normal(size=ROWS), exog, truth


def nested(endog: np.ndarray, exog: np.ndarray) -> ma.ModelAverage:
    return ma.ModelAverage(endog, exog, candidates="nested", keep=["x1"])


def simplex(gram: np.ndarray) -> np.ndarray:
    """Minimise w'Gw for a stack of small G, by trying every support."""
    count, width = gram.shape[:2]
    best, weights = np.full(count, np.inf), np.zeros((count, width))
    for support in map(np.array, itertools.product((False, True), repeat=width)):
        if support.any():
            own, block = np.zeros((count, width)), gram[:, support][:, :, support]
            own[:, support] = np.linalg.solve(block, np.ones((count, support.sum(), 1)))[..., 0]
            value = 1 / own.sum(axis=1)
            better = (own >= 0).all(axis=1) & (value < best)
            best[better], weights[better] = value[better], (own * value[:, None])[better]
    return weights


def wild_draws(endog: np.ndarray, exog: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """`bootstrap().draws` for the methods that it refits one draw at a time, which would take
    hours here. In the first samples of each cell, some draws are checked against `fit`."""
    basis, factor = np.linalg.qr(exog)
    fitted, rng = basis @ (endog @ basis), np.random.default_rng([seed, 1])
    endogs = fitted + rng.choice([-1.0, 1.0], (DRAWS, ROWS)) * (endog - fitted)
    held = np.tri(REGRESSORS + 1)[1:]
    parts = (endogs @ basis)[:, None] * held
    resid = endogs[:, None] - (parts.reshape(-1, len(factor)) @ basis.T).reshape(DRAWS, -1, ROWS)
    bic = ROWS * np.log(np.einsum("dki,dki->dk", resid, resid)) + np.log(ROWS) * held.sum(axis=1)
    left_out = resid / (1 - held @ basis.T**2)
    weights = {
        "jackknife": simplex(left_out @ left_out.swapaxes(1, 2)),
        "BIC": softmax(-bic / 2, axis=1),
        "selection": np.eye(len(held))[bic.argmin(axis=1)],
    }
    inverse = np.linalg.inv(factor).T
    draws = {name: np.einsum("dk,dkj->dj", w, parts) @ inverse for name, w in weights.items()}
    for name, k in itertools.product(draws, range(10 if seed < 5 else 0)):
        expected = nested(endogs[k], exog).fit(METHODS[name]).params
        np.testing.assert_allclose(draws[name][k], expected, atol=1e-7)
    return draws


def intervals(seed: int, variances: str, signal: float) -> dict[tuple[str, str], np.ndarray]:
    """By kind and method: each coefficient's interval, less its true value."""
    endog, exog, truth = draw(seed, variances, signal)
    model, draws, found = nested(endog, exog), wild_draws(endog, exog, seed), {}
    for name, method in METHODS.items():
        results = model.fit(method, cov_type=COV_TYPES[variances])
        found["default", name] = results.conf_int()
        found["mixture", name] = results.conf_int(method="mixture")
        found["Wald", name] = results.conf_int(method="wald")
        if name in draws:
            found["bootstrap", name] = np.quantile(draws[name], [0.025, 0.975], axis=0).T
        else:
            found["bootstrap", name] = results.bootstrap(DRAWS, rng=seed, progress=False).conf_int()
    return {key: np.asarray(ends) - truth[:, None] for key, ends in found.items()}


def default_interval(seed: int, variances: str) -> np.ndarray:
    endog, exog, truth = draw(seed, variances, 0)
    results = nested(endog, exog).fit("bic", cov_type=COV_TYPES[variances])
    return results.conf_int().to_numpy() - truth[:, None]


def judged(ends: np.ndarray, *keys: object) -> list[tuple]:
    """For each target: its coverage, that figure's simulation error, and the mean width."""
    covers = ((ends[..., 0] <= 0) & (ends[..., 1] >= 0)).mean(axis=0)
    error, width = np.sqrt(covers * (1 - covers) / len(ends)), np.diff(ends).mean(axis=0)[:, 0]
    return [(target, *keys, covers[j], error[j], width[j]) for target, j in TARGETS.items()]


def study(variances: str, samples: int, default_samples: int) -> list[tuple]:
    default = np.array([default_interval(seed, variances) for seed in range(default_samples)])
    rows = []
    for signal in SIGNALS:
        found = [intervals(seed, variances, signal) for seed in range(samples)]
        for kind, name in found[0]:
            ends = np.array([sample[kind, name] for sample in found])
            if kind == "default":
                # It is the same in every cell, so one long run serves them all.
                np.testing.assert_allclose(ends, default[:samples], atol=1e-10)
                ends = default
            rows += judged(ends, variances, kind, name, signal)
    return rows


def clustered_sample(seed: int, sites: int) -> pd.DataFrame:
    """Sites of 20 rows, half of them treated to no effect, with a response for each family."""
    rng, site = np.random.default_rng([seed, sites]), np.repeat(np.arange(sites), 20)
    effect, (x, noise) = rng.normal(size=sites)[site], rng.normal(size=(2, len(site)))
    columns = {"site": site, "treated": site % 2, "x": x, "gaussian": effect + noise}
    columns["logit"] = 1 * (effect / 2 + rng.logistic(size=len(site)) > 0)
    return pd.DataFrame({**columns, "poisson": rng.poisson(np.exp(1 + effect / 2))})


def clustered_coverage(family: str, sites: int, samples: int) -> dict[str, float]:
    """Of the default interval for the treatment, and of the normal one with the same error."""
    covered = np.zeros(2)
    for seed in range(samples):
        model = ma.ModelAverage.from_formula(
            f"{family} ~ treated + x",
            clustered_sample(seed, sites),
            keep=["treated", "x"],
            family=None if family == "gaussian" else family,
        )
        results = model.fit("equal", cov_type="cluster", cov_kwds={"groups": "site"})
        lower, upper = results.conf_int().loc["treated"]
        estimate, error = results.params["treated"], results.bse["treated"]
        covered += lower <= 0 <= upper, abs(estimate) <= stats.norm.ppf(0.975) * error
    return dict(zip(("default", "normal"), 100 * covered / samples))


def report_clusters(samples: int) -> None:
    cells = [(family, sites) for family in ("gaussian", "logit", "poisson") for sites in (6, 12)]
    table = pd.DataFrame({cell: clustered_coverage(*cell, samples) for cell in cells}).T
    print("Coverage with few clusters, %", table.round(1).to_string(), sep="\n")
    if table.loc["gaussian", "default"].min() < 100 * LEAST:
        sys.exit(f"With few clusters, the default interval covers less than {LEAST:.0%}.")


def mixed_intervals(seed: int, terms: str, share: float) -> np.ndarray:
    """Six sites of 20 rows. `share` of the variance is between them, and so is any slope's."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(6), 20)
    data = pd.DataFrame({"site": site, "treated": site % 2, "x": rng.normal(size=len(site))})
    intercepts, slopes = rng.normal(0, np.sqrt(share), (2, 6))[:, site]
    data["y"] = intercepts + rng.normal(0, np.sqrt(1 - share), len(site))
    data["y"] += slopes * data["x"] * ("x" in terms)
    model = ma.ModelAverage.from_formula(f"y ~ treated + x + {terms}", data, keep=["treated", "x"])
    return model.fit().conf_int(method="full-model").loc[["treated", "x"]].to_numpy()


def glmm_coverage(family: str, samples: int) -> float:
    formula, covered = f"{family} ~ treated + x + (1 | site)", 0
    for seed in range(samples):
        data = clustered_sample(seed, 6)
        model = ma.ModelAverage.from_formula(formula, data, keep=["treated", "x"], family=family)
        lower, upper = model.fit("aic").conf_int().loc["treated"]
        covered += lower <= 0 <= upper
    return covered / samples


def report_mixed(samples: int) -> None:
    """Correlated slopes are shown but not held to the level: six groups cannot fix a correlation,
    and Satterthwaite's interval leaves out what that error adds to the variance."""
    cells = {}
    for cell in itertools.product(("(1 | site)", "(x || site)", "(x | site)"), (0, 0.1, 0.3, 0.6)):
        ends = np.array([mixed_intervals(seed, *cell) for seed in range(samples)])
        cells[cell] = ((ends[..., 0] <= 0) & (ends[..., 1] >= 0)).mean(axis=0)
    covers = pd.DataFrame(cells, ["treated", "x"]).T
    print("Coverage in mixed models, %", (100 * covers).round(1).to_string(), sep="\n")
    for family in ("logit", "poisson"):
        print(f"(1 | site), {family}: {100 * glmm_coverage(family, samples):.1f}")
    if (covers.drop("(x | site)", level=0) < LEAST).any(axis=None):
        sys.exit(f"In a mixed model, the default interval covers less than {LEAST:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=700)
    parser.add_argument("--default-samples", type=int, default=20000, help="at least --samples")
    parser.add_argument("--cluster-samples", type=int, default=2000)
    parser.add_argument("--only-clusters", action="store_true")
    parser.add_argument("--mixed", action="store_true", help="only mixed models with six groups")
    options = parser.parse_args()
    if options.mixed:
        report_mixed(options.cluster_samples)
        return
    report_clusters(options.cluster_samples)
    if options.only_clusters:
        return
    counts = options.samples, max(options.samples, options.default_samples)
    rows = [row for variances in COV_TYPES for row in study(variances, *counts)]
    keys = ["target", "variances", "interval", "method", "signal"]
    cells = pd.DataFrame(rows, columns=[*keys, "covers", "se", "width"]).set_index(keys)
    print("Coverage, %", (100 * cells["covers"]).unstack().round(1).to_string(), sep="\n")
    print("\nMean width", cells["width"].unstack().round(2).to_string(), sep="\n")
    bad = cells[cells["covers"] < LEAST].sort_values("covers")
    print(f"\nCells under {LEAST:.0%}", bad[["covers", "se"]].round(3).to_string(), sep="\n")
    print(f"\n{time.process_time():.0f} s of CPU")
    if "default" in bad.index.get_level_values("interval"):
        sys.exit(f"The default interval covers less than {LEAST:.0%} in some cell.")


if __name__ == "__main__":
    main()
