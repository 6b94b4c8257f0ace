"""All 2^6 subsets under random effects, correlated errors or known variances, beside a loop in R.

    python benchmarks/covariances.py

It needs Rscript, with nlme, metafor, lme4 and glmmTMB.
"""

from __future__ import annotations

import subprocess
import time
import warnings

import numpy as np
import pandas as pd

import modelavg as ma

TERMS = [f"x{k}" for k in range(6)]
BOTH = {"glmmTMB": "glmmTMB(%s, d, poisson)", "lme4": "glmer(%s, d, poisson)"}
INFLATED = {"glmmTMB": "glmmTMB(%s, d, poisson, ziformula=~1)"}
#: The rows, our random terms and options, and the fit of one formula `f` in R.
CASES = {
    "AR1": (
        300,
        "",
        {"correlation": ma.AR1("t", "g")},
        "gls(f, d, corAR1(form=~t|g), method='ML')",
    ),
    "Spatial": (
        150,
        "",
        {"correlation": ma.Spatial(["east", "north"])},
        "gls(f, d, corExp(form=~east+north, nugget=TRUE), method='ML')",
    ),
    "MetaRegression": (
        50,
        "",
        {"family": ma.MetaRegression("v")},
        "rma(f, v, data=d, method='ML')",
    ),
    "MetaRegression, (1 | g)": (
        50,
        "+ (1 | g)",
        {"family": ma.MetaRegression("v")},
        "rma.mv(f, v, random=~1|g/t, data=d, method='ML')",
    ),
    **{
        f"{name}, {package}": (600, terms, {"family": family}, fit % f"update(f, ~ . {terms})")
        for name, terms, family, fits in [
            ("Nested Poisson", "+ (1 | g/h)", "poisson", BOTH),
            ("Crossed Poisson", "+ (1 | g) + (1 | h)", "poisson", BOTH),
            ("Zero-inflated", "+ (1 | g) + (1 | h)", ma.ZeroInflated(), INFLATED),
        ]
        for package, fit in fits.items()
    },
}
LOOP = """
suppressMessages({library(nlme); library(metafor); library(lme4); library(glmmTMB)})
d <- read.csv(file("stdin"))
fs <- lapply(0:63, function(i) reformulate(c("1", paste0("x", 0:5)[bitwAnd(i, 2^(0:5)) > 0]), "y"))
fit <- function(f) %s; invisible(fit(fs[[2]])); cat(system.time(for (f in fs) fit(f))[[1]])
"""


def sample(rows: int, counts: bool) -> pd.DataFrame:
    """Ten groups along a line, with errors that are correlated along it."""
    rng, t = np.random.default_rng(0), np.arange(rows)
    data = pd.DataFrame(rng.normal(size=(rows, 7)), columns=[*TERMS, "north"])
    data = data.assign(t=t, g=10 * t // rows, east=t / 10, v=rng.uniform(0.1, 0.5, rows))
    if counts:  # with twelve more groups across them, and a few extra zeros
        effects = rng.normal(size=10)[data["g"]] + rng.normal(size=12)[t % 12]
        y = rng.poisson(np.exp(1 + (data["x0"] + 0.2 * data["x1"] + effects) / 2))
        return data.assign(h=t % 12, y=y * (rng.random(rows) > 0.1))
    distance = np.hypot(*(np.subtract.outer(x, x) for x in data[["east", "north"]].to_numpy().T))
    errors = np.linalg.cholesky(np.exp(-distance / 2) + np.diag(data["v"])) @ rng.normal(size=rows)
    return data.assign(y=data["x0"] + 0.2 * data["x1"] + errors)


def seconds(formula: str, data: pd.DataFrame, options: dict) -> float:
    start = time.process_time()
    ma.ModelAverage.from_formula(formula, data, **options).fit("aic").bse  # noqa: B018
    return time.process_time() - start


def main() -> None:
    warnings.simplefilter("ignore", ma.InferenceWarning)
    table = {}
    for name, (rows, random, options, fit) in CASES.items():
        data, formula = sample(rows, "glm" in fit), f"y ~ {' + '.join(TERMS)} {random}"
        ours = min(seconds(formula, data, options) for _ in range(4))
        command = ["Rscript", "-e", LOOP % fit]
        theirs = float(subprocess.check_output(command, input=data.to_csv(), text=True))
        table[name] = {"rows": rows, "modelavg": ours, "R": theirs, "ratio": theirs / ours}
    print(pd.DataFrame(table).T.round(3))


if __name__ == "__main__":
    main()
