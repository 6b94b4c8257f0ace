"""The one linear function of the coefficients that a focused rule is for, and its criterion."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior
from modelavg.candidates.term_groups import Models
from modelavg.design import parse_combinations
from modelavg.engines.base import Fitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.numerics.workers import Workers
from modelavg.search.scores import Score
from modelavg.search.weights import no_weight


class Focus(NamedTuple):
    label: str
    #: The focus as a function of the parameter vector, shaped (1, parameters).
    row: Array
    #: The full model's estimate of it, θ.
    full_estimate: float


def check_focus(value: Any) -> Any:
    """A copy of the `focus` argument in plain Python, whose `repr` rebuilds it."""
    if isinstance(value, pd.DataFrame):
        value = [row for _, row in value.iterrows()]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping | pd.Series):
        return {name: np.asarray(number).tolist() for name, number in value.items()}
    if isinstance(value, list | tuple):
        return tuple(
            float(item) if pd.api.types.is_number(item) else check_focus(item) for item in value
        )
    if not isinstance(value, str):
        raise TypeError(
            "focus must be a coefficient's name, a combination such as 'a + 2*b', a dict by name "
            f"or a number for each coefficient, not {value!r:.60}."
        )
    return value


def read_focus(focus: Any, fitter: Fitter, what: str) -> Focus:
    """The user's focus on these coefficients. Its constant changes no weight, and is left out."""
    if fitter.no_likelihood:
        raise ValueError(f"{what} is for models with a likelihood. {fitter.no_likelihood}")
    labels, matrix, _ = parse_combinations(focus, fitter.names)
    if len(labels) != 1:
        raise ValueError(
            f"focus must be one combination of the coefficients, but has {len(labels)}. Each has "
            "weights of its own, so fit once for each."
        )
    if not matrix.any():
        raise ValueError(f"The focus {labels[0]!r} is the same in every model. Name a coefficient.")
    if not fitter.has_full:
        raise ValueError(
            f"{what} measures bias from the model with every term, and there is no fit of that "
            "model. Use fewer terms, or 'aic'."
        )
    row = fitter.coordinates(matrix)
    # The likelihood's own estimate: a mixed model's `full_estimates` are by REML.
    full = fitter.estimator().project(fitter.full_candidate, row)
    estimate = float((full.loc + fitter.unidentified(row))[0, 0])
    if not np.isfinite(estimate):
        raise ValueError(
            f"{what} measures bias from the model with every term, which has no finite estimate "
            f"of {labels[0]!r}. Take out the terms that are dependent or that separate the rows."
        )
    return Focus(labels[0], row, estimate)


def fic(estimate: Array, variance: Array, full_estimate: float, nobs: int) -> Array:
    """n(θ_k − θ)² + 2n·se_k²."""
    return nobs * ((estimate - full_estimate) ** 2 + 2 * variance)


@dataclass(frozen=True)
class FocusedScore(Score):
    """Minus half the FIC. A model with no finite estimate of the focus cannot be chosen."""

    fitter: Fitter
    focus: Focus

    def __call__(self, models: Models) -> Array:
        estimates = self.fitter.estimator().project(models, self.focus.row)
        nobs = self.fitter.criterion_nobs
        values = fic(estimates.loc[:, 0], estimates.var[:, 0], self.focus.full_estimate, nobs)
        return np.where(np.isnan(values), -np.inf, -values / 2)

    def relative_cost(self, space: SubsetSpace) -> float:
        if not isinstance(self.fitter, LinearFitter):
            return 1.0
        return 40.0 + (self.fitter.nobs if self.fitter.covariance.robust else 0)

    def highest(self, space: SubsetSpace, prior: LogPrior, workers: Workers) -> Models:
        best, level = None, -np.inf
        with workers.bar(space.count, "Scoring") as bar:
            for models in space.batches():
                bar.update(len(models))
                models = models[np.isfinite(self.fitter.loglike(models))]
                if len(models) and (scores := self(models)).max() > level:
                    best, level = models[np.argmax(scores, keepdims=True)], scores.max()
        if best is None:
            raise no_weight()
        return best
