"""The losses by which `evaluate` judges an average, at rows that it was not fitted to."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.base import require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.parts import Deviance, LogLoss, RowLoss
from modelavg.numerics.qr import chunks
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.prediction import Prediction

_RULED_OUT = "an outcome occurred that was given no probability"


class Loss(NamedTuple):
    name: str
    #: Takes the average, the held-out rows, their response and their averaged means.
    by_row: Callable[[AveragedEstimates, Design, Array, Array], Array]
    #: Ends the sentence "An infinite loss means that".
    infinite: str


def loss_of(fitter: DesignFitter, name: str) -> Loss:
    """What the `loss` argument stands for under this family."""
    if name == "log-score":
        if not fitter.estimator().has_predictive:
            raise ValueError(
                f"loss='log-score' needs a density for the response, so it does not go with these "
                f"models ({fitter.title}). Use the default loss."
            )
        return Loss("log score", log_score, _RULED_OUT)
    loss = require(fitter, RowLoss, "evaluate", "the criteria in `models`")
    if isinstance(loss, Deviance):
        return Loss(loss.name, deviance, "a prediction left the range of the mean")
    return Loss(loss.name, log_loss, _RULED_OUT)


def deviance(average: AveragedEstimates, held_out: Design, endog: Array, mean: Array) -> Array:
    """The squared error or deviance; infinite for a mean outside the family's range."""
    low, high = average.fitter.bounds
    with np.errstate(all="ignore"):
        losses = cast(Deviance, average.fitter.row_loss).unit_deviance(endog, mean)
    return np.where((mean < low) | (mean > high) | np.isnan(losses), np.inf, losses)


def log_loss(average: AveragedEstimates, held_out: Design, endog: Array, mean: Array) -> Array:
    """−2 log Σ w_k p_k(y), with each model at its estimates."""
    loss, (models, weights) = cast(LogLoss, average.fitter.row_loss), average.weights.support
    mixture = np.full(len(endog), -np.inf)
    for part in chunks(len(weights), len(endog), 2**22):
        found = loss.log_densities(average.estimator, models[part], held_out)
        with np.errstate(divide="ignore"):
            weighted = found + np.log(weights[part, None])
        mixture = np.logaddexp(mixture, np.logaddexp.reduce(weighted, axis=0))
    return -2 * mixture * loss.shares(held_out)


def log_score(average: AveragedEstimates, held_out: Design, endog: Array, mean: Array) -> Array:
    """Minus the log of the predictive density, which allows for the error of the estimates."""
    rows = cast(DesignFitter, average.fitter).rows_from(held_out.sample)
    if (levels := average.fitter.levels) is not None:
        endog = levels.to_numpy()[endog.argmax(axis=1)]
    return -np.asarray(Prediction(average, rows).dist.logpdf(endog))
