"""The cost of Bayes for a likelihood and of WALS, and how often clustering fools the weights.

    python benchmarks/rules.py [words]

runs the cases whose names hold one of the words, or all.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from speed import DATA, fit, run
from yardstick import best, frame, yardstick

import modelavg as ma


def logits(g):
    formula, data = frame(12, 1000)
    data["y"] = (data["y"] > 0).astype(int)
    jobs = [partial(fit, formula, data, method, family="logit") for method in (ma.BMA(g), "bic")]
    assert jobs[0]().diagnostics["search"] == "enumerate"
    bayes, bic = np.min([[best(job, 1) for job in jobs] for _ in range(4)], axis=0)
    return f"{bayes / bic:.2f} times BIC (at most 1.5) in {bayes:.2f} s"


def wals():
    formula, data = frame(41)
    y, x = data["y"].to_numpy(), sm.add_constant(data.drop(columns="y").to_numpy())
    model = ma.ModelAverage.from_formula(formula, data)
    jobs = (
        lambda: model.fit("wals").bse,
        lambda: ma.ModelAverage(y, x).fit("wals").bse,
        partial(fit, formula, data, "wals"),
    )
    alone, arrays, whole = np.array([best(job, 30) for job in jobs]) / yardstick()
    return (
        f"{alone:.0f} yardstick fits (under 30); with building the model, {arrays:.0f} from arrays "
        f"and {whole:.0f} from a formula"
    )


def noise_regressor(draws=200):
    """A normal draw for each study of a meta-analysis, beside the 34 regressors that it has."""
    if not (DATA / "hedge_alphas_meta.csv").exists():
        return "skipped, for want of the data"
    data, rng = pd.read_csv(DATA / "hedge_alphas_meta.csv"), np.random.default_rng(0)
    study = pd.factorize(data.pop("study_id"))[0]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": study}, "retain": 1}
    passed = np.zeros(2)
    for _ in range(draws):
        noisy = data.assign(noise=rng.normal(size=study.max() + 1)[study])
        model = ma.ModelAverage.from_formula("alpha_w ~ .", noisy)
        for k, method in enumerate((ma.WaldCriterion("bic"), "bic")):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ma.ConvergenceWarning)  # the chains are short
                res = model.fit(method, search=ma.MCMC(2000, chains=32), **options)
            passed[k] += res.inclusion["noise"] > 0.5
    wald, bic = 100 * passed / draws
    return f"inclusion above 1/2 in {wald:.1f}% of {draws} draws (at most 15%); by BIC, {bic:.1f}%"


CASES = {
    "BMA, 2^12 logits": partial(logits, "uip"),
    "BMA with hyper-g, 2^12 logits": partial(logits, "hyper-g"),
    "WALS, 41 terms": wals,
    "WaldCriterion, noise by cluster": noise_regressor,
}

if __name__ == "__main__":
    run(CASES)
