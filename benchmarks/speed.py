"""Speed as ratios to statsmodels in the same run, from formula to `bse`, and peak memory.

    python benchmarks/speed.py [words]

runs the cases whose names hold one of the words, or all. Each has a new process and one core,
but for those named "cores".
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import multiprocessing
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from yardstick import all_subsets, best, frame, loop, yardstick

import modelavg as ma

DATA = Path(__file__).resolve().parents[2] / "shared" / "reference" / "data"


def fit(formula, data, method, n_jobs=1, search="auto", rng=0, **model):
    built = ma.ModelAverage.from_formula(formula, data, **model)
    results = built.fit(method, search=search, rng=rng, n_jobs=n_jobs, progress=False)
    assert np.isfinite(results.bse).all()
    return results


def subsets(method, terms, target, factors=0, **model):
    """Times the loop, with a few real effects and on pure noise."""
    figures, unit = [], yardstick()
    for effects in (4, 0):
        job = partial(fit, *frame(terms, effects=effects, factors=factors), method, **model)
        results = job()
        assert results.diagnostics["search"] == "enumerate"
        seconds, unit = best(job, 2 if terms > 22 else 4), min(unit, yardstick())
        figures.append((results.n_models / seconds, seconds))
    (real, seconds), (noise, longest) = figures
    return (
        f"{real * unit:,.0f} times the loop (target {target:,}) in {seconds:.2f} s; "
        f"on noise {noise * unit:,.0f} in {longest:.2f} s"
    )


def nested_jackknife():
    formula, data = frame(50, 100_000)
    y, x = data["y"].to_numpy(), sm.add_constant(data.drop(columns="y").to_numpy())
    plain = best(lambda: loop(y, x, [slice(k + 1) for k in range(51)]), 2)
    ours = best(partial(fit, formula, data, "jackknife", candidates="nested"))
    return f"{plain / ours:.1f} times the loop over its 51 fits (target 10)"


def traced(function):
    """The peak of the bytes that a call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def many_rows(method, **model):
    formula, data = frame(15, 10**6)
    job = partial(fit, formula, data, method, **model)
    memory = traced(job) / (8 * 16 * len(data))
    y, x = data["y"].to_numpy(), sm.add_constant(data.drop(columns="y").to_numpy())
    ratio = best(job) / best(lambda: loop(y, x, [slice(None)]))
    return (
        f"{ratio:.2f} fits of the full model (at most 2); "
        f"{memory:.1f} times the design's memory (at most 4)"
    )


def small():
    formula, data = frame(5)
    ratios = []
    for method in ("bic", "bma", "mallows", "jackknife"):
        jobs = partial(fit, formula, data, method), lambda: smf.ols(formula, data).fit().bse
        ours, theirs = np.min([[best(job, 20) for job in jobs] for _ in range(5)], axis=0)
        ratios.append(f"{method} {ours / theirs:.2f}")
    return ", ".join(ratios) + " times smf.ols (at most 2)"


def growth(what):
    """From a usual size to ten times that, against one QR of the design."""
    figures = []
    for times in (1, 10):
        rows, terms = (100_000 * times, 15) if what == "rows" else (20_000, 10)
        formula, data = frame(50 * times if what == "terms" else terms, rows)
        model = {"candidates": "nested"}
        if what == "levels":
            data["g"] = pd.Categorical(np.arange(rows) % (50 * times))
            formula, model = formula + " + g", {"keep": ["g"]}
        job = partial(fit, formula, data, "jackknife" if what == "terms" else "bic", **model)
        design = np.random.default_rng(0).normal(size=(rows, len(job().params) + 1))
        qr = partial(np.linalg.qr, design, mode="r")
        figures.append([best(job), best(qr), traced(job), design.nbytes])
    seconds, qr_seconds, memory, size = np.divide(figures[1], figures[0])
    return f"time x{seconds:.1f} (QR x{qr_seconds:.1f}); memory x{memory:.1f} (design x{size:.1f})"


def bootstrap():
    results = fit(*frame(20, 500), "mallows", candidates="nested")
    seconds = best(lambda: results.bootstrap(999, progress=False).bse)
    return f"{seconds / yardstick():,.0f} yardstick fits (at most 1,000)"


def logits():
    formula, data = frame(12, 500)
    data["y"] = (data["y"] > 0).astype(int)
    y, x = data["y"].to_numpy(), sm.add_constant(data.drop(columns="y").to_numpy())
    family = sm.families.Binomial()

    def plain():
        for columns in all_subsets(12):
            one = sm.GLM(y, x[:, columns], family).fit()
            _ = one.bic_llf, one.params, one.bse

    ratio = best(plain, 2) / best(partial(fit, formula, data, "bic", family=family), 5)
    return f"{ratio:.1f} times the loop over sm.GLM (target 25)"


def growth_regressions():
    """Error is against one run of 4 million moves, and is over 20 seeds."""
    if not (DATA / "fls.csv").exists():
        return "skipped: needs fls.csv"
    job = partial(fit, "y ~ .", pd.read_csv(DATA / "fls.csv"), ma.BMA("bric"))
    truth = job(search=ma.MCMC(4_000_000), rng=99).inclusion
    lines = []
    for search in ("auto", ma.MCMC(44_000, chains=128)):
        errors = [job(search=search, rng=seed).inclusion - truth for seed in range(20)]
        cost = np.mean([best(partial(job, search=search, rng=seed)) for seed in range(3)])
        rms = np.sqrt(np.mean(np.square(errors)))
        lines.append(f"{search}: error {rms:.4f} in {cost / yardstick():,.0f} yardstick fits")
    return "; ".join(lines) + " (0.005 in at most 2,900)"


def thousand_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 1000))).add_prefix("x")
    real = ["x3", "x141", "x592", "x653", "x897"]
    data = data.assign(y=data[real] @ [1, -0.9, 0.8, -0.7, 0.6] + rng.normal(size=200))
    job = partial(fit, "y ~ .", data, ma.BMA(model_prior=ma.BetaBinomial()))
    found = job().median_model == real
    return f"found the 5: {found}, in {best(job, 1) / yardstick():,.0f} yardstick fits (100,000)"


def meta_analysis():
    if not (DATA / "hedge_alphas_meta.csv").exists():
        return "skipped: needs hedge_alphas_meta.csv"
    data = pd.read_csv(DATA / "hedge_alphas_meta.csv")
    method, found = ma.BMA(model_prior=ma.BetaBinomial()), []
    start = time.process_time()
    for seed in (0, 1):
        results = fit("alpha_w ~ . - study_id", data, method, rng=seed)
        found.append(results.restrict(top=5000).inclusion)
    seconds, apart = (time.process_time() - start) / 2, abs(found[0] - found[1]).max()
    return f"two seeds differ by {apart:.2g} (at most 0.005), in {seconds:.1f} s each"


def cores(job):
    """The gain from a second core, and the most that this machine allows: two virtual cores may
    share a real one, so two separate copies of the job are timed as well."""

    def alone():
        job(n_jobs=1)

    job(n_jobs=2)  # starts the workers, which a program does once
    runs = alone, partial(job, n_jobs=2), lambda: Parallel(2)([delayed(alone)()] * 2)
    one, two, pair = np.min([[best(f, 1, time.perf_counter) for f in runs] for _ in range(3)], 0)
    return (
        f"two cores are {one / two:.2f} times one (target 1.7), which takes {one:.1f} s; "
        f"two separate copies reach {2 * one / pair:.2f}"
    )


def cores_fit(terms, search):
    model = ma.ModelAverage.from_formula(*frame(terms))
    return cores(partial(model.fit, "bma", search=search, progress=False))


def cores_bootstrap():
    return cores(partial(fit(*frame(10), "jackknife").bootstrap, 200, "pairs", progress=False))


def cores_billion():
    job = partial(fit, *frame(30), "bma", n_jobs=2, search="enumerate")
    seconds = best(job, 1, time.perf_counter)
    return f"{seconds / yardstick():,.0f} yardstick fits (at most 220,000), {seconds:.0f} s"


CASES = {
    "BMA, 2^20": partial(subsets, "bma", 20, 1000),
    "BIC, 2^20": partial(subsets, "bic", 20, 1000),
    "BMA, 2^20, five factors": partial(subsets, "bma", 20, 700, factors=5),
    "BIC, 2^20, five factors": partial(subsets, "bic", 20, 700, factors=5),
    "Mallows, 2^20": partial(subsets, "mallows", 20, 700),
    "BMA, 2^25": partial(subsets, "bma", 25, 3000),
    "BIC, 2^25": partial(subsets, "bic", 25, 3000),
    "Hyper-g, 2^22": partial(subsets, ma.BMA("hyper-g"), 22, 1200),
    "Mallows, 2^22": partial(subsets, "mallows", 22, 6000),
    "Jackknife, 2^18": partial(subsets, "jackknife", 18, 100),
    "BMA, 3 of 200": partial(subsets, "bma", 200, 500, candidates=ma.AllSubsets(max_size=3)),
    "Nested jackknife, n = 100,000": nested_jackknife,
    "Million rows, BMA": partial(many_rows, "bma"),
    "Million rows, Mallows": partial(many_rows, "mallows"),
    "Million rows, nested jackknife": partial(many_rows, "jackknife", candidates="nested"),
    "Small fits": small,
    **{f"Ten times the {what}": partial(growth, what) for what in ("rows", "terms", "levels")},
    "999 wild draws": bootstrap,
    "Logits, 2^12": logits,
    "Sampling, 41 growth regressors": growth_regressions,
    "Sampling, 1,000 terms": thousand_terms,
    "Sampling, meta-analysis": meta_analysis,
    "Two cores, 2^26": partial(cores_fit, 26, "enumerate"),
    "Two cores, chains": partial(cores_fit, 60, ma.MCMC(600_000, chains=512)),
    "Two cores, pairs draws": cores_bootstrap,
    "Two cores, 2^30": cores_billion,
}


def measure(case):
    line, peak = case(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    get_reusable_executor().shutdown()  # idle workers would hold this process for minutes
    return f"{line}; peak {peak / (1e6 if sys.platform == 'darwin' else 1e3):,.0f} MB"


def run(cases):
    """The cases that the command line names, or all, each in a new process."""
    print(f"One yardstick fit takes {1e6 * yardstick():.0f} microseconds.")
    for name, case in cases.items():
        if not sys.argv[1:] or any(word.lower() in name.lower() for word in sys.argv[1:]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"{name}: {pool.submit(measure, case).result()}", flush=True)


if __name__ == "__main__":
    run(CASES)
