"""The distribution of a new observation under a GLM, with its weight and any overdispersion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.observation import (
    BinomialDistribution,
    CompositeDistribution,
    CountDistribution,
    GammaDistribution,
    InverseGaussianDistribution,
    NormalDistribution,
    ResponseDistribution,
)
from modelavg.distributions.predictive import PredictiveMixture
from modelavg.engines.estimates import PredictionRows, Predictions

_CONTINUOUS: dict[str, Callable[[Array, Array], ResponseDistribution]] = {
    "Gaussian": NormalDistribution,
    "Gamma": GammaDistribution,
    "InverseGaussian": InverseGaussianDistribution,
}


def is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=1e-12, atol=1e-9))


@dataclass(frozen=True)
class GLMResponse:
    """A count stays a count whatever its weight. A rate or a proportion is a count over its weight.

    A dispersion above 1 turns the Poisson into a negative binomial, and the binomial into a
    beta-binomial, with that many times the variance.
    """

    name: str
    alpha: float
    #: Whether the sample's response is whole numbers.
    is_count: bool

    @classmethod
    def of(cls, name: str, family: Any, endog: Array) -> GLMResponse:
        return cls(name, family.alpha if name == "NegativeBinomial" else 0.0, is_whole(endog))

    def divisor(self, rows: PredictionRows) -> Array | float:
        """The trials or the exposure behind each row."""
        if self.name in _CONTINUOUS:
            return 1.0
        if self.is_count:
            trials = None if rows.coded is None else rows.coded.trials
            size = np.ones(len(rows)) if trials is None else np.where(trials > 0, trials, np.nan)
        else:
            size = 1 / rows.variance_multiplier
        return np.maximum(np.round(size), 1) if self.name == "Binomial" else size

    def parameters(self, scale: Array, rows: PredictionRows) -> tuple[Array, Array]:
        """The `dispersion` and `size` of `distribution`, from each model's scale."""
        multiplier = rows.variance_multiplier if self.name in _CONTINUOUS else 1.0
        return scale[:, None] * multiplier, np.asarray(self.divisor(rows))

    def distribution(self, mean: Array, dispersion: Array, size: Array) -> ResponseDistribution:
        if self.name == "Binomial":
            return BinomialDistribution(mean, size, dispersion)
        if self.name != "Gaussian":
            mean = np.clip(mean, 1e-300, 1e300)
        if self.name in _CONTINUOUS:
            return _CONTINUOUS[self.name](mean, dispersion)
        alpha = ((dispersion - 1) / mean + dispersion * self.alpha) / size
        return CountDistribution(mean * size, np.maximum(alpha, 0))


def mixture_of_glms(
    responses: Sequence[GLMResponse],
    weights: Array,
    scales: Array,
    found: Predictions,
    rows: PredictionRows,
    inverse_link: Callable[[Array], Array],
) -> PredictiveMixture:
    """The predictive distribution of models that each have a family of their own."""
    distinct = list(dict.fromkeys(responses))

    def conditional(linear: Array, kind: Array, *parameters: Array) -> ResponseDistribution:
        arguments = inverse_link(linear), *parameters
        parts = [
            response.distribution(*(values[kind == number] for values in arguments))
            for number, response in enumerate(distinct)
        ]
        return CompositeDistribution(kind, parts)

    kinds = np.array([[distinct.index(response)] for response in responses])
    linear, first = np.where(rows.missing, np.nan, found.linear), responses[0]
    parameters = kinds, *first.parameters(scales, rows)
    return PredictiveMixture(
        weights, linear, found.linear_var, conditional, parameters, first.divisor(rows)
    )
