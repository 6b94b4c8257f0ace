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
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.spells import Spells
from modelavg.exceptions import check_choice
from modelavg.numerics.qr import chunks
from modelavg.postestimation.concordance import Outcomes, concordance
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.prediction import Prediction

_RULED_OUT = "an outcome occurred that was given no probability"


class Loss(NamedTuple):
    #: For the summary, and the name of the table's column.
    name: str
    column: str = "loss"
    #: Takes the average, the held-out rows, their response and their averaged means. None for a
    #: concordance, which is of pairs, and is higher for the better method.
    by_row: Callable[[AveragedEstimates, Design, Array, Array], Array] | None = None
    #: Ends the sentence "An infinite loss means that".
    infinite: str = ""


def loss_of(fitter: DesignFitter, name: str) -> Loss:
    """What the `loss` argument stands for under this family."""
    check_choice("loss", name, ("deviance", "log-score", "brier", "auc", "c-index"))
    if name == "brier":
        if fitter.levels is None and not is_binary(fitter):
            raise _unsuited(name, "a binary or categorical response", fitter)
        return Loss("mean Brier score", name, brier_score)
    if name == "auc":
        if not is_binary(fitter):
            raise _unsuited(name, "a binary response", fitter)
        return Loss("area under the ROC curve", name)
    if name == "c-index":
        if fitter.levels is not None:
            raise _unsuited(name, "a time or another number as the response", fitter)
        return Loss("Harrell's concordance", name)
    if name == "log-score":
        if not fitter.estimator().has_predictive:
            raise ValueError(
                f"loss='log-score' needs a density for the response, so it does not go with these "
                f"models ({fitter.title}). Use the default loss."
            )
        return Loss("mean log score", "loss", log_score, _RULED_OUT)
    is_crossed = fitter.random is not None and fitter.clusters is not None
    instead = "loss='log-score'" if is_crossed else "the criteria in `models`"
    loss = require(fitter, RowLoss, "evaluate's default loss", instead)
    if isinstance(loss, Deviance):
        return Loss(
            f"mean {loss.name}", "loss", deviance, "a prediction left the range of the mean"
        )
    return Loss(f"mean {loss.name}", "loss", log_loss, _RULED_OUT)


def is_binary(fitter: DesignFitter) -> bool:
    """Whether the response is 0 or 1, or a share of such trials."""
    if fitter.levels is not None or "event" in fitter.design.sample.extra:
        return False
    has_trials = fitter.bounds == (0, 1) and fitter.weight is not None and not fitter.quasi
    return has_trials or bool(np.isin(fitter.endog, (0, 1)).all())


def _unsuited(name: str, needed: str, fitter: DesignFitter) -> ValueError:
    other = "'c-index'" if fitter.levels is None else "'brier'"
    return ValueError(
        f"loss={name!r} needs {needed}, which {fitter.response!r} is not. Use loss={other}, or the "
        "default."
    )


def brier_score(average: AveragedEstimates, held_out: Design, endog: Array, mean: Array) -> Array:
    """The squared error of a trial's probability, or its sum over a response's categories."""
    if endog.ndim == 2:
        return ((endog - mean) ** 2).sum(axis=1)
    return endog * (1 - mean) ** 2 + (1 - endog) * mean**2


def discordance(fitter: DesignFitter, rows: Array, means: Array) -> Array:
    """By test row and method, values whose weighted mean is 1 less the concordance.

    Each is that mean plus the row's influence on it, so errors follow as for any loss by row.
    """
    weight = np.ones(len(rows)) if fitter.weight is None else fitter.weight[rows]
    endog, copies = fitter.endog[rows], 2 if is_binary(fitter) else 1
    if "event" in fitter.design.sample.extra:
        outcomes = Outcomes(*Spells.of(fitter.design).take(rows)[:4], weight)
    else:
        time, weights = endog, weight
        if copies == 2:  # a row stands for its failures and for its successes
            time = np.repeat([0, 1], len(rows))
            weights = np.r_[1 - endog, endog] * np.tile(weight, 2)
        ones = np.ones(len(time))
        outcomes = Outcomes(time, ones == 1, ones, -np.inf * ones, weights)
    sign = -1 if fitter.predictor_scale is PredictorScale.LOG_HAZARD else 1
    losses = np.empty(means.shape)
    for method, predictions in enumerate(means.T):
        share, influence = concordance(outcomes, sign * np.tile(predictions, copies))
        if np.isnan(share):
            raise ValueError(
                "No two test rows can be ranked: their outcomes are the same, or none has an event "
                "while another is at risk in its stratum. Test more rows, or use the default loss."
            )
        by_row = influence.reshape(copies, -1).sum(axis=0)
        losses[:, method] = 1 - share - by_row * weight.sum() / weight
    return losses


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
        log_densities = loss.log_densities(average.estimator, models[part], held_out)
        with np.errstate(divide="ignore"):
            weighted = log_densities + np.log(weights[part, None])
        mixture = np.logaddexp(mixture, np.logaddexp.reduce(weighted, axis=0))
    return -2 * mixture * loss.shares(held_out)


def log_score(average: AveragedEstimates, held_out: Design, endog: Array, mean: Array) -> Array:
    """Minus the log of the predictive density, which allows for the error of the estimates."""
    rows = cast(DesignFitter, average.fitter).rows_from(held_out.sample)
    if (levels := average.fitter.levels) is not None:
        endog = levels.to_numpy()[endog.argmax(axis=1)]
    return -np.asarray(Prediction(average, rows).dist.logpdf(endog))
