"""Sampling a finite population with unequal probabilities, and estimating from the sample.

The population is a weighted set of models, and a model is observed by fitting it. The terms are
those of Särndal, Swensson and Wretman (1992), *Model Assisted Survey Sampling*.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array


def sampling_probabilities(sizes: Array, count: int) -> Array:
    """Probabilities that add up to `count`, in proportion to the positive `sizes` up to 1."""
    if count >= len(sizes) or count <= 0:
        return np.full(len(sizes), float(count > 0))
    rising = np.sort(sizes)
    # If the k largest are certain, the others share what is left of the count.
    scales = (count - np.arange(count)) / np.cumsum(rising)[::-1][:count]
    scale = scales[np.argmax(scales * rising[::-1][:count] <= 1)]
    return np.minimum(scale * sizes, 1.0)


def pareto_sample(probabilities: Array, rng: np.random.Generator) -> Array:
    """Positions of a sample of fixed size with very nearly these probabilities (Rosén 1997)."""
    uniform = rng.random(len(probabilities))
    with np.errstate(divide="ignore", over="ignore"):
        ranks = uniform * (1 - probabilities) / ((1 - uniform) * probabilities)
    return np.sort(np.argsort(ranks, kind="stable")[: round(probabilities.sum())])


def difference_estimates(
    predicted: Array, sample: Array, observed: Array, probabilities: Array
) -> Array:
    """A value for each member of the population, whose sums are unbiased for the true sums.

    It is the prediction, plus in the `sample` its error over the probability of being there.
    """
    estimates = predicted.copy()
    estimates[sample] += (observed - predicted[sample]) / probabilities
    return estimates
