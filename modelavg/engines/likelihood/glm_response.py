"""The predictive distribution of models that each have a family of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Frozen, Support, is_whole
from modelavg.distributions.from_statsmodels import from_statsmodels
from modelavg.distributions.predictive import PredictiveMixture
from modelavg.engines.estimates import PredictionRows, Predictions
from modelavg.engines.likelihood.response import count_sizes, observation


@dataclass(frozen=True)
class GLMResponse:
    name: str
    distribution: Any
    is_count: bool

    @classmethod
    def of(cls, name: str, family: Any, endog: Array) -> GLMResponse:
        return cls(name, from_statsmodels(family), is_whole(endog))


@dataclass(frozen=True)
class SideBySide:
    """Several `Frozen` distributions as one: part i holds those at which `kind` is i."""

    kind: Array
    parts: Sequence[Frozen]

    @property
    def support(self) -> Support:
        return min(part.support for part in self.parts)

    @property
    def high(self) -> Array:
        return self._joined(lambda part, _: part.high)

    @property
    def centre_and_spread(self) -> tuple[Array, Array]:
        mean = self._joined(lambda part, _: part.mean)
        return mean, np.sqrt(self._joined(lambda part, _: part.variance))

    def logpdf(self, y: Array) -> Array:
        return self._joined(lambda p, at: np.where(y[at] < p.support.low, -np.inf, p.logpdf(y[at])))

    def cdf(self, y: Array) -> Array:
        return self._joined(lambda p, at: np.where(y[at] < p.support.low, 0.0, p.cdf(y[at])))

    def rvs(self, rng: np.random.Generator) -> Array:
        return self._joined(lambda part, _: part.rvs(rng))

    def _joined(self, compute: Callable[[Frozen, Array], Array | float]) -> Array:
        values = np.empty(self.kind.shape)
        for number, part in enumerate(self.parts):
            at = self.kind == number
            values[at] = compute(part, at)
        return values


def mixture_of_glms(
    responses: Sequence[GLMResponse],
    weights: Array,
    scales: Array,
    found: Predictions,
    rows: PredictionRows,
    inverse_link: Callable[[Array], Array],
) -> PredictiveMixture:
    each = [response.distribution for response in responses]
    numbers = [each.index(distribution) for distribution in each]
    distinct = sorted(set(numbers))

    def conditional(linear: Array, kind: Array, *parameters: Array) -> Any:
        parts = [
            observation(each[k], *(v[kind == j] for v in (linear, *parameters)), {})  # type: ignore
            for j, k in enumerate(distinct)
        ]
        return SideBySide(kind, parts)

    kinds = np.array([[distinct.index(number)] for number in numbers])
    linear, first = np.where(rows.missing, np.nan, found.linear), responses[0]
    sizes = count_sizes(first.distribution, rows, first.is_count)
    dispersion = scales[:, None] * (rows.variance_multiplier if first.distribution.scale else 1.0)
    parameters = kinds, dispersion, sizes
    return PredictiveMixture(weights, linear, found.linear_var, conditional, parameters, sizes)
