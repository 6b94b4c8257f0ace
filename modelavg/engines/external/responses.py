"""What one regression that was fitted elsewhere predicts: by our distribution, or by its own code.

Here a row has a column for each of the fit's own `params`, with zeros for the family's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Support
from modelavg.distributions.links import Link, Log
from modelavg.engines.estimates import CandidateFits, PredictionRows, Predictions
from modelavg.engines.likelihood.response import ResponseModel

#: The step of a numerical derivative, in standard errors.
_STEP = 1e-4


@dataclass(frozen=True)
class MeanOnly(Distribution):
    """For a fit that has a link and perhaps a variance function, but no density that we know."""

    mean_link: Link
    variance_function: Callable[[Array], Array] | None = None
    mean_bounds: tuple[float, float] | None = None
    ratio = "rate ratio"

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {"mu": self.mean_link}

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(*self.mean_bounds or (0.0 if self.mean_link == Log() else -np.inf, np.inf))

    def variance(self, mu: Array) -> Array:
        if self.variance_function is None:
            return np.full(mu.shape, np.nan)
        return self.variance_function(mu.ravel()).reshape(mu.shape)


class Response:
    """`places` has, for each of the distribution's parameters in turn, its places in `params`.
    A GLM's scale has none."""

    def __init__(
        self, distribution: Distribution, places: Sequence[Any], length: int, is_count: bool = False
    ) -> None:
        masks = (np.isin(np.arange(length), positions) for positions in places)
        self.distribution = distribution
        self.model = ResponseModel(
            distribution, dict(zip(distribution.parameters, masks)), is_count=is_count
        )

    @property
    def has_density(self) -> bool:
        return not isinstance(self.distribution, MeanOnly)

    @property
    def is_plain(self) -> bool:
        """Whether the mean is the inverse link of one linear predictor."""
        return self.distribution.has_plain_mean

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        predictions = self.model.predict(fits, rows)
        if self.has_density:
            return predictions
        return predictions._replace(noise=predictions.noise * rows.variance_multiplier)

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return self.model.means(fits, rows)

    def total(
        self, fits: CandidateFits, rows: PredictionRows, weights: Array, root: Array
    ) -> tuple[Array, Array]:
        """A weighted sum of means, and its slope along each column of `root`."""
        exog, offset = self.model.linear_indices(rows)
        with np.errstate(all="ignore"):
            mean, slopes = self.model.mean_function((exog @ fits.params[0] + offset)[:, None])
        gradient = np.einsum("km...,kmp->p...", slopes[:, 0], exog * weights[:, None])
        return weights @ mean[0], root.T @ gradient


class OwnPredictions(Response):
    """`predict` gives the "mean", "linear" or "var", from that word, parameters and rows."""

    is_plain = False

    def __init__(self, link: Link, predict: Callable[..., Array]) -> None:
        self.distribution, self._predict = MeanOnly(link), predict

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        params, root, figures = fits.params[0], scaled_root(fits.cov[0]), []
        for which in ("linear", "mean"):
            function = partial(self._predict, which, rows=rows)
            figures += [function(params), np.square(_slopes(function, params, root)).sum(axis=0)]
        noise = self._predict("var", params, rows) * fits.scale * rows.variance_multiplier
        linear, linear_var, mean, var = np.array(figures)[:, None]
        return Predictions(linear, linear_var, mean, var, noise[None], fits.df)

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return self._predict("mean", fits.params[0], rows)[None]

    def total(
        self, fits: CandidateFits, rows: PredictionRows, weights: Array, root: Array
    ) -> tuple[Array, Array]:
        def total(params: Array) -> Array:
            return weights @ self._predict("mean", params, rows)

        return total(fits.params[0]), _slopes(total, fits.params[0], root)


def scaled_root(cov: Array) -> Array:
    """R such that RR' is `cov`. A variance is the sum of the squared slopes along its columns."""
    if np.isnan(cov).any():
        return cov
    errors = np.sqrt(cov.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(cov / np.outer(errors, errors))
    return errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def _slopes(function: Callable[[Array], Array], params: Array, root: Array) -> Array:
    """A function's slope along each column of `root`, by central differences."""
    rises = [function(params + _STEP * way) - function(params - _STEP * way) for way in root.T]
    return np.array(rises) / (2 * _STEP)
