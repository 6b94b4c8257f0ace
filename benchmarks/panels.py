"""The time and memory of absorbed effects, as ratios to linearmodels and pyfixest in the same run.

python benchmarks/panels.py [words]

runs the cases whose names hold one of the words, or all. Each has a new process and one core.
The peak that ends each line is that of the process, which PanelOLS sets.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

from functools import partial

import numpy as np
from linearmodels import PanelOLS
from speed import fit, run, traced
from yardstick import best, frame

YEARS, TERMS = 10, 15


def panel(share):
    """About 10^6 rows, which are a random `share` of each unit's years."""
    rng, units = np.random.default_rng(1), round(100_000 / share)
    formula, data = frame(TERMS, units * YEARS)
    unit, year = np.divmod(np.arange(len(data)), YEARS)
    effects = rng.normal(size=units)[unit] + rng.normal(size=YEARS)[year]
    data = data.add(effects, axis=0).assign(unit=unit, year=year)
    return formula, data[rng.random(len(data)) < share]


def against_panelols(share):
    formula, data = panel(share)
    ours = partial(fit, formula, data, "bma", absorb=["unit", "year"])
    peak = traced(ours) / (8 * len(data) * TERMS)
    indexed = data.set_index(["unit", "year"])

    def theirs():
        model = PanelOLS(indexed["y"], indexed.iloc[:, :-1], entity_effects=True, time_effects=True)
        return model.fit().std_errors

    seconds, plain = best(ours, 1), best(theirs, 1)
    return (
        f"{seconds / plain:.2f} times one PanelOLS fit (at most 1.5) in {seconds:.1f} s; "
        f"allocates {peak:.1f} times the design (at most 4)"
    )


def against_fepois(absorb, rows=100_000):
    from pyfixest import fepois

    rng, (formula, data) = np.random.default_rng(1), frame(10, rows)
    unit, year = rng.integers(rows // 10, size=rows), rng.integers(20, size=rows)
    effects = rng.normal(size=rows // 10)[unit] / 2 + rng.normal(size=20)[year] / 3
    linear = data.drop(columns="y").to_numpy()[:, :6] @ [0.3, -0.2, 0.1, 0.008, 0.008, 0.008]
    data = data.assign(y=rng.poisson(np.exp(0.5 + linear + effects)), unit=unit, year=year)
    ours = partial(fit, formula, data, None, family="poisson", absorb=absorb)
    seconds, plain = (
        best(ours, 2),
        best(partial(fepois, f"{formula} | {'+'.join(absorb)}", data), 2),
    )
    return (
        f"{seconds / plain:.1f} times one fepois fit (at most 20) in {seconds:.1f} s; "
        f"allocates {traced(ours) / (8 * rows * 11):.1f} times the design (at most 5)"
    )


CASES = {
    "BMA, 10^6 rows, 10^5 units, 10 years, 15 terms": partial(against_panelols, 1),
    "The same rows from 125,000 units, with gaps": partial(against_panelols, 0.8),
    "Poisson, 10^5 rows, 10^4 units, 10 terms": partial(against_fepois, ["unit"]),
    "Poisson, the same with 20 years": partial(against_fepois, ["unit", "year"]),
    "Poisson, ten times the rows and units": partial(against_fepois, ["unit", "year"], 10**6),
}

if __name__ == "__main__":
    run(CASES)
