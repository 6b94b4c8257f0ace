"""Guided search against enumeration: 1,000 fits of 2^14 subsets, in every family.

    python benchmarks/guided.py [seeds] [words]

prints, for each family whose name holds one of the words or for all, the worst error in inclusion
over the seeds, and how often two standard errors cover the exact value. The samples are small and
the effects taper, so that the surrogate is poor and AIC spreads its weight.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import modelavg as ma

ROWS, TERMS, FITS = 150, 14, 1000
GROUPS = np.arange(ROWS) % 15
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(TERMS))


def regressors(rng):
    """Columns that correlate at 0.33, and a linear predictor in eight of them."""
    x = rng.normal(size=(ROWS, TERMS)) + 0.7 * rng.normal(size=(ROWS, 1))
    eta = x[:, :8] @ (0.8 * (-0.7) ** np.arange(8))
    return pd.DataFrame(x).add_prefix("x").assign(g=GROUPS), eta


# Each of these gives the columns that it adds to the data, and the family.


def logit(eta, rng):
    return {"y": 1.5 * eta + rng.logistic(size=ROWS) > 0}, "logit"


def poisson(eta, rng):
    return {"y": rng.poisson(np.exp(eta / 2))}, "poisson"


def gamma(eta, rng):
    return {"y": rng.gamma(1.5, np.exp(eta))}, sm.families.Gamma(sm.families.links.Log())


def negative_binomial(eta, rng):
    return {"y": rng.poisson(np.exp(1 + eta) * rng.gamma(1, 1, ROWS))}, ma.NegativeBinomial()


def zero_inflated(eta, rng):
    return {"y": rng.poisson(np.exp(0.5 + eta / 2)) * (rng.random(ROWS) > 0.3)}, ma.ZeroInflated()


def ordinal(eta, rng):
    return {"y": np.digitize(1.5 * eta + rng.logistic(size=ROWS), [-1, 0, 1])}, ma.Ordinal()


def multinomial(eta, rng):
    utilities = np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3))
    return {"y": utilities.argmax(axis=1)}, ma.Multinomial()


def cox(eta, rng):
    times, ends = rng.exponential(np.exp(-eta)), rng.exponential(2, ROWS)
    return {"y": np.minimum(times, ends), "died": times < ends}, ma.Cox("died")


def linear_mixed(eta, rng):
    return {"y": eta + rng.normal(size=15)[GROUPS] + rng.normal(size=ROWS)}, ma.Mixed("g")


def mixed_poisson(eta, rng):
    counts = rng.poisson(np.exp((eta + rng.normal(size=15)[GROUPS]) / 2))
    return {"y": counts}, ma.Mixed("g", family=sm.families.Poisson())


def quantile(eta, rng):
    return {"y": eta + rng.standard_t(4, ROWS)}, ma.Quantile(0.5)


def custom(eta, rng):
    return {"y": eta + rng.normal(size=ROWS) > 0}, ma.Custom(fit_probit)


def fit_probit(endog, exog):
    return sm.Probit(endog, exog).fit(disp=False)


FAMILIES = [
    *(logit, poisson, gamma, negative_binomial, zero_inflated, ordinal, multinomial),
    *(cox, linear_mixed, mixed_poisson, quantile, custom),
]


def model_of(problem, seed=0):
    rng = np.random.default_rng(seed)
    data, eta = regressors(rng)
    columns, family = problem(eta, rng)
    return ma.ModelAverage.from_formula(FORMULA, data.assign(**columns), family=family)


def compare(model, seeds, method="aic"):
    """The errors in inclusion, a row a seed, and their standard errors."""
    exact = model.fit(method, search="enumerate", retain=1, progress=False).inclusion
    fits = [
        model.fit(method, search=ma.Guided(FITS), rng=seed, progress=False) for seed in range(seeds)
    ]
    assert all(res.n_fitted <= FITS and res.diagnostics["converged"] for res in fits)
    errors = np.array([abs(res.inclusion - exact) for res in fits])
    # Where inclusion is 0 or 1 to six places, the error is rounding.
    doubtful = exact.between(1e-6, 1 - 1e-6).to_numpy()
    return errors[:, doubtful], np.array([res.inclusion_se for res in fits])[:, doubtful]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ma.ModelAverageWarning)
    seeds, words, covered = int(sys.argv[1]) if sys.argv[1:] else 4, sys.argv[2:], []
    for problem in FAMILIES:
        if not words or any(word in problem.__name__ for word in words):
            errors, standard_errors = compare(model_of(problem), seeds)
            covered.append((errors <= 2 * standard_errors).ravel())
            print(
                f"{problem.__name__}: worst error {errors.max():.5f} (under 0.01); "
                f"{covered[-1].mean():.0%} of {errors.size} within two standard errors",
                flush=True,
            )
    print(f"Two standard errors cover {np.concatenate(covered).mean():.1%} in all (about 95%).")
