"""The risk of Bayes, WALS and the focused rules, for the whole fit and for one quantity.

    python benchmarks/risk_of_rules.py [--samples 200] [--variances equal unequal]

The designs are those of risk.py, and are set out in docs/risk.md.
"""

from __future__ import annotations

import argparse
import itertools
import time
import warnings

import numpy as np
import pandas as pd
from risk import DESIGNS, VARIANCES, coefficients, draw

import modelavg as ma

RSQUARED = (0.2, 0.5, 0.8)


def estimates(endog: np.ndarray, exog: np.ndarray) -> dict[str, np.ndarray]:
    """Each rule's coefficients. The focus is their sum."""
    nested, focus = ma.ModelAverage(endog, exog, candidates="nested"), np.ones(exog.shape[1])
    fits = {
        "Jackknife": nested.fit("jackknife"),
        "BMA, robust prior": nested.fit(ma.BMA("robust")),
        "Wald BIC": nested.fit(ma.WaldCriterion("bic"), cov_type="HC3"),
        "WALS": ma.ModelAverage(endog, exog).fit("wals"),
        "FIC selection": nested.fit(ma.Select("fic", focus=focus), cov_type="HC3"),
        "Plug-in": nested.fit(ma.PlugIn(focus), cov_type="HC3"),
    }
    return {name: res.params.to_numpy() for name, res in fits.items()}


def cell(samples: int, variance: str, n: int, alpha: float, rsquared: float) -> pd.DataFrame:
    """By rule: both risks, over those of the best single candidate, and their simulation errors."""
    rng, losses = np.random.default_rng(0), []
    for _ in range(samples):
        endog, exog, mean = draw(rng, variance, n, alpha, rsquared)
        found, (basis, factor) = estimates(endog, exog), np.linalg.qr(exog)
        nested = np.cumsum(np.linalg.inv(factor) * (endog @ basis), axis=1).T
        params, true = np.vstack([*found.values(), nested]), coefficients(n, alpha, rsquared)
        of_fit = np.mean((params @ exog.T - mean) ** 2, axis=1)
        losses.append([of_fit, (params - true).sum(axis=1) ** 2])
    columns = {}
    for name, every in zip(("fit", "focus"), np.swapaxes(losses, 0, 1)):
        own, candidates = np.hsplit(every, [len(found)])
        best = candidates[:, [np.argmin(candidates.mean(axis=0))]]
        columns[name] = ratio = own.mean(axis=0) / best.mean()
        columns[f"{name} se"] = (own - ratio * best).std(axis=0) / best.mean() / np.sqrt(samples)
    return pd.DataFrame(columns, pd.Index(found, name="rule"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--variances", nargs="+", choices=VARIANCES, default=VARIANCES)
    options = parser.parse_args()
    samples, variances = options.samples, options.variances
    warnings.simplefilter("error", ma.ModelAverageWarning)
    cells = [(v, *d, r) for v, d, r in itertools.product(variances, DESIGNS, RSQUARED)]
    names = ["variances", "n", "alpha", "R2"]
    table = pd.concat({design: cell(samples, *design) for design in cells}, names=names)
    for risk in ("fit", "focus"):
        wide = table[risk].unstack(sort=False)
        print(f"Risk of the {risk}", wide.round(2).to_string(), sep="\n")
        print(wide.groupby("variances").agg(["mean", "max"]).T.unstack().round(2))
        errors = table[f"{risk} se"]
        print(f"Simulation error: median {errors.median():.2f}, largest {errors.max():.2f}\n")
    print(f"{samples} samples a cell; {time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
