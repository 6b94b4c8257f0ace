"""The cost of effects and predictions, as ratios to the fit in the same run.

    python benchmarks/effects.py [words]

runs the cases whose names hold one of the words, or all. Each has a new process and one core.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import tracemalloc
from functools import partial

import numpy as np
from speed import run
from yardstick import best, frame

import modelavg as ma


def logits(terms, rows):
    formula, data = frame(terms, rows)
    data["y"] = 1 * (data.y > 0)
    return ma.ModelAverage.from_formula(formula, data, family="logit"), data


def timed_fit(model, method):
    fits = []
    return best(lambda: fits.append(model.fit(method)), 1), fits[0]


def marginal_effects(method):
    """Equal weights are the worst case, since no model is light enough to pass over."""
    fit, res = timed_fit(logits(10, 100_000)[0], method)
    seconds = best(lambda: res.get_margeff().summary_frame(), 1)
    return f"{seconds:.1f} s, {seconds / fit:.2f} of the fit's {fit:.1f} s (target: at most 1)"


def effect_memory():
    """What the effects allocate beyond the fit, which should not grow with the models."""
    peaks = {}
    for terms, rows in ((7, 25_000), (10, 25_000), (7, 100_000)):
        res = logits(terms, rows)[0].fit("aic")
        tracemalloc.start()
        res.get_margeff().summary_frame()
        peaks[terms, rows] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    sizes = [f"{mb:.0f} MB for 2^{terms} on {rows:,} rows" for (terms, rows), mb in peaks.items()]
    return f"{'; '.join(sizes)} (target: flat)"


def prediction():
    fit, res = timed_fit(logits(12, 1000)[0], "equal")
    new = frame(12, 100_000)[1]
    seconds = best(partial(res.predict, new), 2)
    return f"{seconds:.2f} s, {seconds / fit:.1f} times the fit on 1,000 rows (target: a few times)"


def prediction_intervals():
    formula, data = frame(13, 1000)
    res = ma.ModelAverage.from_formula(formula, data.assign(y=data.y + 8 * np.sin(data.index))).fit(
        "bma"
    )
    seconds = best(lambda: res.get_prediction(data).summary_frame())
    each = best(partial(res.predict, data, by_model=True))
    return (
        f"{seconds:.2f} s, {seconds / each:.1f} times predict(by_model=True) (target: a few times)"
    )


CASES = {
    "Marginal effects of 2^10 logits on 100,000 rows, by BIC": partial(marginal_effects, "bic"),
    "The same with equal weights": partial(marginal_effects, "equal"),
    "Their memory": effect_memory,
    "predict of 100,000 rows from 2^12 logits, equal weights": prediction,
    "summary_frame of 1,000 rows under BMA, 13 terms": prediction_intervals,
}

if __name__ == "__main__":
    run(CASES)
