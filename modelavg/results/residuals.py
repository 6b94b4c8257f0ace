"""Residuals that can be read alike in every family, and the plots that are made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.base import Fitter, with_random_effects
from modelavg.engines.estimates import PredictionRows
from modelavg.report.plots import diagnostics
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.prediction import Prediction, averaged, by_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Sets our draws apart from those of a user who simulated the response with the same seed.
_STREAM = 1996
#: A rootogram's expected counts come from about so many draws, and at least so many for each row.
_DRAWS, _LEAST_DRAWS = 400_000, 10


def rows_in_groups(fitter: Fitter) -> PredictionRows:
    """The sample's rows, with their groups' random effects if the models have any."""
    return with_random_effects(fitter, fitter.prediction_rows(), fitter.random is not None)


def predicts_mean(fitter: Fitter) -> bool:
    """Whether squared residuals measure the fit, as they do not about a quantile."""
    return not (fitter.no_residuals or np.isnan(fitter.tss))


def pearson(endog: Array, mean: Array, variance: Array) -> Array:
    """(y − μ)/√V. It is 0 in a row that a separated model fits exactly."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((variance == 0) & (endog == mean), 0.0, (endog - mean) / np.sqrt(variance))


def pearson_residuals(average: AveragedEstimates) -> Any:
    fitter, rows = average.fitter, rows_in_groups(average.fitter)
    if reason := fitter.no_residuals:
        remedy = " Use resid_quantile." if average.has_distribution else ""
        raise AttributeError(f"These models have no residuals: {reason}.{remedy}")
    parts = Prediction(average, rows, of_residuals=True).variance_decomposition()
    variance = parts["within_mean" if fitter.mean_is_outcome else "within_noise"].to_numpy()
    if not predicts_mean(fitter) or np.isnan(variance).all():
        raise AttributeError(f"These models ({fitter.title}) give no mean and variance. Use resid.")
    variance = variance.reshape(fitter.endog.shape)
    return rows.labelled(pearson(fitter.endog, averaged(average, rows), variance), fitter.levels)


def quantile_residuals(average: AveragedEstimates, seed: int) -> pd.Series:
    """Φ⁻¹(u), for u drawn evenly between F(y−) and F(y) (Dunn and Smyth 1996)."""
    from scipy.special import ndtri

    fitter, rows = average.fitter, average.fitter.prediction_rows()
    if not average.has_distribution:
        raise AttributeError(
            f"These models ({fitter.title}) give the response no distribution, so there are no "
            f"quantile residuals.{'' if fitter.no_residuals else ' Use resid.'}"
        )
    lower, upper = _probability_range(average, rows)
    uniform = np.random.default_rng([seed, _STREAM]).uniform(size=len(rows))
    tail = np.finfo(float).eps  # keeps an outlier finite, at ±8.1
    return rows.labelled(ndtri(np.clip(lower + uniform * (upper - lower), tail, 1 - tail)), None)


def _probability_range(average: AveragedEstimates, rows: PredictionRows) -> tuple[Array, Array]:
    """F(y−) and F(y). A censored time lies anywhere above F(y), and a late entry above F(entry)."""
    fitter = average.fitter
    outcome = fitter.endog if fitter.levels is None else fitter.endog.argmax(axis=1).astype(float)
    upper, mass = (by_row(average, rows, method, outcome) for method in ("cdf", "mass"))
    if fitter.survival_curves is None:
        return upper - mass, upper
    spells = fitter.survival_curves.spells
    before = by_row(average, rows, "cdf", spells.entry)
    ends = np.where(spells.event, [upper - mass, upper], [upper, np.ones(len(rows))])
    lower, upper = (ends - before) / (1 - before)
    return lower, upper


def plot_diagnostics(average: AveragedEstimates, seed: int, axes: Sequence[Axes] | None) -> Figure:
    fitter, rows = average.fitter, average.fitter.prediction_rows()
    fitted, panels = averaged(average, rows), []
    if average.has_distribution:
        resid, name = quantile_residuals(average, seed).to_numpy(), "Quantile residual"
        panels.append(lambda ax: diagnostics.plot_qq(resid, ax))
    elif fitter.no_residuals:
        raise ValueError(f"These models have no residuals to plot: {fitter.no_residuals}.")
    else:
        resid, name = fitter.endog - fitted, "Residual"
    if fitter.levels is None:
        position, label = fitted, f"Fitted {fitter.mean_name(fitter.response)}"
    else:
        position, label = fitted @ np.arange(len(fitter.levels)), "Expected position of the level"
    panels.append(lambda ax: diagnostics.plot_residuals(position, resid, label, name, ax))
    if fitter.levels is not None or fitter.bounds == (0, 1):
        pairs = zip(fitted.reshape(len(rows), -1).T, fitter.endog.reshape(len(rows), -1).T)
        curves = dict(zip(["average"] if fitter.levels is None else fitter.levels, pairs))
        panels.append(lambda ax: diagnostics.plot_calibration(curves, fitter.weight, ax))
    elif average.is_discrete and not fitter.no_residuals and (fitter.endog % 1 == 0).all():
        size, rng = max(_DRAWS // len(rows), _LEAST_DRAWS), np.random.default_rng([seed, _STREAM])
        draws = Prediction(average, rows).dist.rvs(size, rng=rng)
        panels.append(lambda ax: diagnostics.plot_rootogram(fitter.endog, draws, ax))
    return diagnostics.side_by_side(panels, axes)
