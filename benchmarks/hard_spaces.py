"""The sampler against enumeration, on seeded spaces whose weight lies in distant modes.

    python benchmarks/hard_spaces.py [seeds] [words]

prints the worst error in inclusion for each kind of space whose name holds one of the words, or
for all. In every space some terms explain y only together, so that no single step leads to them.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import modelavg as ma

ROWS = 200


def noise_terms(rng, count):
    return pd.DataFrame(rng.normal(size=(ROWS, count))).add_prefix("x")


def hide(rng, data, first, count):
    """Make a column the total of the `count` − 1 before it plus a hidden signal; return that."""
    signal, parts = rng.normal(size=ROWS), data.iloc[:, first : first + count - 1]
    data.iloc[:, first + count - 1] = parts.sum(axis=1) + 0.02 * signal
    return signal


def response(rng, data, signals, counts, margin):
    """y, to which each signal adds about `margin` more log likelihood than BIC charges for it."""
    others = np.linalg.qr(np.column_stack([np.ones(ROWS), *signals]))[0]
    y = rng.normal(size=ROWS)
    y -= others @ (others.T @ y)
    y /= y.std()
    for signal, count in zip(signals, counts):
        gain = count * np.log(ROWS) / 2 + margin
        y = y + np.sqrt(np.expm1(2 * gain / ROWS)) * signal / signal.std()
    return data.assign(y=y)


def totals(rng, counts, margin, terms=20, **rules):
    """Totals beside their parts. A margin near 0 splits the weight between the modes."""
    data = noise_terms(rng, terms)
    signals = [hide(rng, data, sum(counts[:k]), count) for k, count in enumerate(counts)]
    data = response(rng, data, signals, counts, margin)
    return ma.ModelAverage.from_formula("y ~ .", data, candidates=ma.AllSubsets(**rules))


def budget_shares(rng):
    """Eight shares that add up to nearly 1. What they leave over explains y."""
    data, rest = noise_terms(rng, 18), rng.normal(size=ROWS)
    data.iloc[:, :8] = rng.dirichlet(np.ones(8), ROWS) * (1 - 0.002 * rest[:, None])
    return ma.ModelAverage.from_formula("y ~ .", response(rng, data, [rest], [8], 1))


def three_way(rng, margin):
    """A pure three-way interaction, which needs six terms that explain nothing."""
    data = noise_terms(rng, 12)
    data = response(rng, data, [(data.x0 * data.x1 * data.x2).to_numpy()], [7], margin)
    return ma.ModelAverage.from_formula("y ~ . + x0*x1*x2", data)


def rivals(rng, groups, count, terms=18, **rules):
    """Several groups of terms, each of which holds the same signal."""
    data, signal = noise_terms(rng, terms), rng.normal(size=ROWS)
    for last in range(count - 1, groups * count, count):
        parts = data.iloc[:, last - count + 1 : last].sum(axis=1)
        data.iloc[:, last] = parts + 0.02 * (signal + 0.05 * rng.normal(size=ROWS))
    data["y"] = signal + rng.normal(size=ROWS)
    return ma.ModelAverage.from_formula("y ~ .", data, candidates=ma.AllSubsets(**rules))


def exclusive_with_a_proxy(rng):
    """A proxy for the signal, which excludes each of the four terms that hold it exactly."""
    data = noise_terms(rng, 18)
    signal = hide(rng, data, 0, 4)
    data["x4"] = signal + 0.3 * rng.normal(size=ROWS)
    data["y"] = signal + rng.normal(size=ROWS)
    rules = ma.AllSubsets(exclusive=[[f"x{j}", "x4"] for j in range(4)])
    return ma.ModelAverage.from_formula("y ~ .", data, candidates=rules)


def near_copies(rng):
    """A total beside its parts, among five pairs of near-copies that make many modes."""
    data = noise_terms(rng, 20)
    signals = [hide(rng, data, 0, 6), *(data[f"x{j}"].to_numpy() for j in range(10, 20, 2))]
    for j in range(10, 20, 2):
        data[f"x{j + 1}"] = data[f"x{j}"] + 0.02 * rng.normal(size=ROWS)
    return ma.ModelAverage.from_formula("y ~ .", response(rng, data, signals, [6] + [4] * 5, 0))


def factors(rng):
    """A factor that nearly determines a number. What it leaves of the number explains y."""
    data, signal = noise_terms(rng, 14), rng.normal(size=ROWS)
    g, h = rng.integers(4, size=(2, ROWS))
    data = data.assign(x0=g + h + 0.02 * signal, g=pd.Categorical(g), h=pd.Categorical(h))
    return ma.ModelAverage.from_formula("y ~ .", response(rng, data, [signal], [7], 0))


def pairs(count):
    return [[f"x{j}", f"x{j + count}"] for j in range(count)]


SPACES = {
    "total of 8, dominant": lambda rng: totals(rng, [8], 30),
    "total of 8, even": lambda rng: totals(rng, [8], 0),
    "total of 12, dominant": lambda rng: totals(rng, [12], 20),
    "total of 12, even": lambda rng: totals(rng, [12], 0),
    "total of 12, faint": lambda rng: totals(rng, [12], -3),
    "three totals": lambda rng: totals(rng, [4, 5, 6], 0),
    "five totals": lambda rng: totals(rng, [3, 4, 4, 4, 5], 0),
    "total of 4, at most 4 of 60": lambda rng: totals(rng, [4], 3, 60, max_size=4),
    "total of 5, exactly 5": lambda rng: totals(rng, [5], -5, min_size=5, max_size=5),
    "total of 6, each part exclusive": lambda rng: totals(rng, [6], 2, exclusive=pairs(6)),
    "budget shares": budget_shares,
    "three-way, dominant": lambda rng: three_way(rng, 10),
    "three-way, even": lambda rng: three_way(rng, 1),
    "two rival groups": lambda rng: rivals(rng, 2, 5),
    "six rival groups": lambda rng: rivals(rng, 6, 3),
    "rival groups, exclusive": lambda rng: rivals(rng, 2, 4, exclusive=pairs(4)),
    "rival pairs, at most 2": lambda rng: rivals(rng, 8, 2, max_size=2),
    "exclusive with a proxy": exclusive_with_a_proxy,
    "near-copies": near_copies,
    "factors": factors,
}
METHODS = ["bic", "bma", ma.BMA("hyper-g", model_prior=ma.BetaBinomial())]


def compare(name, seed):
    """The sampler's errors in inclusion, their standard errors, and whether it converged."""
    model, method = SPACES[name](np.random.default_rng(seed)), METHODS[seed % len(METHODS)]
    exact = model.fit(method, search="enumerate", retain=1, progress=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ma.ConvergenceWarning)
        sampled = model.fit(method, search="mcmc", retain=200, rng=seed, progress=False)
    errors = abs(sampled.inclusion - exact.inclusion).round(9)  # less rounding error
    return errors, sampled.inclusion_se, sampled.diagnostics["converged"]


if __name__ == "__main__":
    seeds, words, worst = int(sys.argv[1]) if sys.argv[1:] else 4, sys.argv[2:], 0.0
    for name in SPACES:
        if not words or any(word in name for word in words):
            start = time.process_time()
            errors, ses, converged = zip(*(compare(name, seed) for seed in range(seeds)))
            errors, ses = np.concatenate(errors), np.concatenate(ses)
            worst = max(worst, errors.max())
            print(
                f"{name}: worst error {errors.max():.4f}, {np.mean(errors <= 2 * ses):.0%} within "
                f"two standard errors; {sum(converged)} of {seeds} converged, in "
                f"{(time.process_time() - start) / seeds:.1f} s each",
                flush=True,
            )
    print(f"The worst error is {worst:.4f} (at most 0.02).")
