"""Branch and bound, the local search, and some work that is easily made slow.

    python benchmarks/large_spaces.py [words]

runs the cases whose names hold one of the words, or all. Each has a new process.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

from functools import partial

import numpy as np
import pandas as pd
from speed import DATA, cores, fit, run
from yardstick import best, frame, yardstick

import modelavg as ma

FORMULAS = {"fls": "y ~ .", "hedge_alphas_meta": "alpha_w ~ . - study_id"}


def real_data(file, method, target=None):
    if not (DATA / f"{file}.csv").exists():
        return f"skipped: needs {file}.csv"
    job = partial(fit, FORMULAS[file], pd.read_csv(DATA / f"{file}.csv"), method)
    results, seconds = job(), best(job, 1)
    limit = f" (at most {target:,})" if target else ""
    return (
        f"{results.diagnostics['search']} gives {results.criterion:.10g} in {seconds:.2f} s, "
        f"{seconds / yardstick():,.0f} yardstick fits{limit}"
    )


def proven_window():
    if not (DATA / "fls.csv").exists():
        return "skipped: needs fls.csv"
    results = fit("y ~ .", pd.read_csv(DATA / "fls.csv"), "bic")
    window = results.restrict(delta=6)
    proven = "not proven" not in " ".join(window.summary().as_text().split())
    seconds = best(partial(results.restrict, delta=6), 1)
    return f"{window.n_models} models, proven: {proven}, in {seconds:.2f} s"


def correlated_problem(seed):
    """From 14 to 20 terms, with correlations up to 0.9, effects of all sizes, and few rows."""
    rng = np.random.default_rng(seed)
    terms, rows, rho = rng.integers(14, 21), rng.integers(40, 120), rng.uniform(0, 0.9)
    lags = abs(np.subtract.outer(np.arange(terms), np.arange(terms)))
    x = rng.multivariate_normal(np.zeros(terms), rho**lags, rows)
    y = x @ (rng.normal(size=terms) * rng.random(terms) ** 2 / 2) + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def local_against_exact():
    methods = ["mallows", "jackknife", ma.CrossValidation(5), ma.PlugIn("x0")]
    excess = []
    for seed in range(1000, 1100):
        job = partial(fit, "y ~ .", correlated_problem(seed), methods[seed % 4])
        excess.append(job(search="local").criterion / job(search="enumerate").criterion - 1)
    return (
        f"{np.sum(np.array(excess) < 1e-4)} of 100 within 1e-4 of the exact criterion (target 95); "
        f"the worst is {max(excess):.1g} above it"
    )


def against(method, other, terms, rows, **model):
    """One method's time, and its ratio to that of a like method on the same data."""
    job = partial(fit, *frame(terms, rows))
    seconds = best(partial(job, method), 2)
    return f"{seconds:.2f} s, {seconds / best(partial(job, other, **model)):.1f} times {other!r}"


def sparse_cores():
    model = ma.ModelAverage.from_formula(*frame(120), candidates=ma.AllSubsets(max_size=4))
    return cores(partial(model.fit, "bma", search="enumerate", progress=False))


CASES = {
    "Growth, Select": partial(real_data, "fls", ma.Select("bic"), 20_000),
    "Growth, Mallows": partial(real_data, "fls", "mallows", 20_000),
    "Growth, jackknife": partial(real_data, "fls", "jackknife", 100_000),
    "Growth, all within 6 of the best BIC": proven_window,
    "Meta-analysis, Select": partial(real_data, "hedge_alphas_meta", ma.Select("bic")),
    "Meta-analysis, Mallows": partial(real_data, "hedge_alphas_meta", "mallows"),
    "Local against exact": local_against_exact,
    "Backward steps from 200 terms": partial(
        against, ma.Select(stepwise="backward"), "bic", 200, 1000, candidates="nested"
    ),
    **{
        f"3,000 folds of {rows:,} rows": partial(
            against, ma.CrossValidation(3000), "jackknife", 10, rows
        )
        for rows in (3000, 6000, 30_000)
    },
    "Two cores, 4 of 120 terms": sparse_cores,
}

if __name__ == "__main__":
    run(CASES)
