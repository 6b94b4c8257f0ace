"""The speed of the likelihood families, as ratios to statsmodels in the same run.

    python benchmarks/families.py [words]

runs the cases whose names hold one of the words, or all. Each has a new process and one core.
The loop's time is that of a seeded sample of its fits, scaled to them all.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from speed import fit, run
from statsmodels.miscmodels.ordinal_model import OrderedModel
from yardstick import best, yardstick

import modelavg as ma

ROWS = 1000


def regressors(terms):
    """Columns that correlate at 0.2, a linear predictor in four of them, and a generator."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, terms)) + 0.5 * rng.normal(size=(ROWS, 1))
    eta = x[:, rng.choice(terms, 4, replace=False)] @ [0.4, -0.3, 0.2, 0.1]
    return pd.DataFrame(x).add_prefix("x"), eta, rng


# Each of these gives the data, our family, and statsmodels' fit of some of the regressors.


def negative_binomial(terms):
    x, eta, rng = regressors(terms)
    y = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, ROWS))
    return x.assign(y=y), ma.NegativeBinomial(), partial(with_constant, sm.NegativeBinomial, y)


def zero_inflated(terms):
    x, eta, rng = regressors(terms)
    y = rng.poisson(np.exp(1 + eta)) * (rng.random(ROWS) > 0.25)
    return x.assign(y=y), ma.ZeroInflated(), partial(with_constant, sm.ZeroInflatedPoisson, y)


def ordinal(terms):
    x, eta, rng = regressors(terms)
    y = np.digitize(eta + rng.logistic(size=ROWS), [-1, 0, 1])

    def plain(exog):
        return OrderedModel(y, exog, distr="logit").fit(method="bfgs", disp=False)

    return x.assign(y=y), ma.Ordinal(), plain


def multinomial(terms):
    x, eta, rng = regressors(terms)
    y = np.argmax(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3)), axis=1)
    return x.assign(y=y), ma.Multinomial(), partial(with_constant, sm.MNLogit, y)


def linear_mixed(terms):
    x, eta, rng = regressors(terms)
    groups = rng.integers(50, size=ROWS)
    y = eta + rng.normal(size=50)[groups] + rng.normal(size=ROWS)

    def plain(exog):
        return sm.MixedLM(y, sm.add_constant(exog), groups).fit(reml=False)

    return x.assign(y=y, g=groups), ma.Mixed("g"), plain


def cox(terms):
    x, eta, rng = regressors(terms)
    time, censoring = rng.exponential(np.exp(-eta)), rng.exponential(2.5, ROWS)
    y, event = np.minimum(time, censoring), time < censoring

    def plain(exog):
        return sm.PHReg(y, exog, event, ties="efron").fit()

    return x.assign(y=y, event=event), ma.Cox("event"), plain


def quantile(terms):
    x, eta, rng = regressors(terms)
    y = eta + rng.standard_t(4, ROWS)
    return x.assign(y=y), ma.Quantile(0.75), lambda x: sm.QuantReg(y, sm.add_constant(x)).fit(0.75)


def with_constant(model, y, exog):
    return model(y, sm.add_constant(exog)).fit(disp=False)


def average(data, family):
    formula = "y ~ " + " + ".join(data.filter(regex=r"^x\d+$"))
    return fit(formula, data, "aic", family=family)


def subsets(problem, target, sampled=24):
    """All 2^10 subsets, against the loop's time for a random sample of them."""
    data, family, plain = problem(10)
    x, rng = data.filter(regex=r"^x\d+$").to_numpy(), np.random.default_rng(1)
    masks = [mask for mask in rng.random((sampled, 10)) < 0.5 if mask.any()]

    def loop():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for mask in masks:
                fitted = plain(x[:, mask])
                _ = fitted.llf, fitted.params, fitted.bse

    job = partial(average, data, family)
    assert job().diagnostics["search"] == "enumerate"
    one, ours = np.min([[best(loop, 1) / len(masks), best(job, 2)] for _ in range(2)], axis=0)
    return (
        f"{1024 * one / ours:,.0f} times the loop (target {target}) in {ours:.2f} s; "
        f"one fit of the loop takes {1e3 * one:.0f} ms"
    )


def thirty_terms(problem):
    seconds = best(partial(average, *problem(30)[:2]), 2)
    units = seconds / yardstick()
    return f"{units:,.0f} yardstick fits (at most 20,000, and 400 MB) in {seconds:.1f} s"


CASES = {
    "Negative binomial, 2^10": partial(subsets, negative_binomial, 12),
    "Zero-inflated Poisson, 2^10": partial(subsets, zero_inflated, 12),
    "Ordinal, 2^10": partial(subsets, ordinal, 100),
    "Multinomial, 2^10": partial(subsets, multinomial, 5),
    "Linear mixed, 2^10": partial(subsets, linear_mixed, 200),
    "Cox, 2^10": partial(subsets, cox, 400),
    "Quantile, 2^10": partial(subsets, quantile, 2),
    "Cox, 30 terms": partial(thirty_terms, cox),
    "Negative binomial, 30 terms": partial(thirty_terms, negative_binomial),
}

if __name__ == "__main__":
    run(CASES)
