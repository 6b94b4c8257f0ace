"""Rubin's rules, and the predictions and survival curves that they pool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.distributions.student_mixture import StudentMixture
from modelavg.distributions.weighted_mixture import WeightedMixture
from modelavg.exceptions import silenced
from modelavg.numerics.qr import chunks
from modelavg.results import intervals
from modelavg.results.estimates import AveragedEstimates, split
from modelavg.results.intervals import Interval
from modelavg.results.prediction import Prediction, mean_mixtures
from modelavg.results.survival import AveragedSurvival


class PooledEstimates(NamedTuple):
    coef: Array
    se: Array
    df: Array

    def interval(self, alpha: float) -> Array:
        return intervals.symmetric(self.coef, self.se, self.df, alpha)


def barnard_rubin_df(missing_share: Array, count: int, complete_df: Array | float) -> Array:
    """The degrees of freedom, given the share of the variance that is due to imputation."""
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = complete_df * (1 - 2 / (complete_df + 3)) * (1 - missing_share)
        return 1 / (missing_share**2 / (count - 1) + 1 / observed)


def rubins_rules(
    estimates: Array, variances: Array, complete_df: Array | float = np.inf
) -> PooledEstimates:
    """The arrays have a row for each imputation."""
    count = len(estimates)
    imputation = (1 + 1 / count) * np.var(estimates, axis=0, ddof=1)
    total = variances.mean(axis=0) + imputation
    share = imputation / np.where(total > 0, total, np.inf)
    df = barnard_rubin_df(share, count, complete_df)
    return PooledEstimates(estimates.mean(axis=0), np.sqrt(total), df)


def pooled_full_model(loc: Array, var: Array, df: Array) -> PooledEstimates:
    """`df` is by imputation, and may be by estimate too. A limit has no interval."""
    return rubins_rules(np.where(np.isinf(loc), np.nan, loc), var, df.min(axis=0))


def mixture_interval(mixtures: Sequence[StudentMixture], alpha: float) -> Array:
    """Quantiles of the mixture over the models and the imputations.

    A few imputations understate the spread of them all. So the level is raised to that at which a
    normal mixture would give Rubin's interval.
    """
    from scipy.special import ndtr

    count, weights = len(mixtures), [np.broadcast_to(m.weights, m.loc.shape) for m in mixtures]
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.array([np.sum(w * m.loc, axis=1) for w, m in zip(weights, mixtures)])
        squares = (m.scale**2 + (m.loc - mean[:, None]) ** 2 for m, mean in zip(mixtures, means))
        variances = np.array([np.sum(w * square, axis=1) for w, square in zip(weights, squares)])
        rubin = rubins_rules(means, variances)
        z = (rubin.interval(alpha)[:, 0] - rubin.coef) / np.sqrt(variances.mean(0) + means.var(0))
    tail = np.where(np.isfinite(z), np.maximum(ndtr(z), 1e-12), alpha / 2)
    shares, loc, scale, df = map(np.hstack, zip(*mixtures))
    return StudentMixture(shares / count, loc, scale, df).ppf(np.array([tail, 1 - tail])).T


def interval_method(
    averages: Sequence[AveragedEstimates], alpha: float, method: Interval | None
) -> Interval:
    """The full model's interval needs that model in every imputation."""
    weakest = min(averages, key=lambda average: average.fitter.has_full)
    return intervals.choose(weakest, alpha, method)


class PooledPrediction:
    """Predictions at some rows, from `PooledResults.get_prediction`."""

    def __init__(self, each: Sequence[Prediction]) -> None:
        self._each, self._first = each, each[0]
        estimates, noise = zip(*(prediction._figures for prediction in each))
        means, within, between = np.transpose(estimates, (1, 0, 2))
        self._pooled, self._noise = rubins_rules(means, within + between), np.mean(noise, axis=0)

    def __repr__(self) -> str:
        return f"<PooledPrediction at {len(self._first._rows):,} rows: see summary_frame()>"

    @property
    def predicted_mean(self) -> pd.Series:
        """The mean of the averaged predictions."""
        return self._first._by_row(self._pooled.coef)

    @property
    def se_mean(self) -> pd.Series:
        """Its standard error: within models, between models and between imputations."""
        return self._first._by_row(self._pooled.se)

    @property
    def se_obs(self) -> pd.Series:
        """The standard error of a new observation."""
        return self._first._by_row(np.sqrt(self._pooled.se**2 + self._noise))

    def _pieces(self) -> list[slice]:
        models = sum(len(each._average.weights.support.weights) for each in self._each)
        return list(chunks(len(self._first._rows), models * self._first._each, 2**21))

    def _mixture_ends(self, alpha: float) -> Array:
        def mixture(prediction: Prediction, piece: slice) -> StudentMixture:
            average, rows = prediction._average, prediction._rows[piece]
            predictions = average.estimator.predict(average.weights.support.models, rows)
            return mean_mixtures(average, rows, predictions, alpha)

        pieces = ([mixture(each, piece) for each in self._each] for piece in self._pieces())
        return np.vstack([mixture_interval(mixtures, alpha) for mixtures in pieces])

    def _full_model(self) -> tuple[Array, PooledEstimates]:
        """Its pooled mean, and the same on the scale of the link. NaN where there is none."""
        figures = []
        for prediction in self._each:
            if (full := prediction._full_predictions()) is None:
                gaps = np.full(len(self._noise), np.nan)
                return gaps, PooledEstimates(gaps, gaps, gaps)
            loc, var = prediction._average.fitter.link_scale(full)
            figures.append((full.mean.ravel(), loc.ravel(), var.ravel(), full.df[0]))
        mean, loc, var, df = map(np.array, zip(*figures))
        return mean.mean(axis=0), pooled_full_model(loc, var, df)

    def _observation_ends(self, alpha: float) -> Array:
        first, count = self._first, len(self._each)
        if first._levels is not None:  # the quantiles of each level's indicator
            return self._pooled.coef[:, None] > [1 - alpha / 2, alpha / 2]
        ends = np.full((len(self._noise), 2), np.nan)
        for piece in self._pieces() if first._average.estimator.has_predictive else ():
            parts = [prediction._predictive(piece) for prediction in self._each]
            mixture = WeightedMixture(np.full(count, 1 / count), parts)
            ends[piece] = intervals.equal_tailed(mixture, len(ends[piece]), alpha)
        return ends

    def summary_frame(self, alpha: float = 0.05, method: Interval | None = None) -> pd.DataFrame:
        """The table of `Prediction.summary_frame`, pooled.

        The interval for a new observation holds the quantiles of the imputations' predictive
        distributions, mixed.

        Parameters
        ----------
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            The interval for the mean, as in `PooledResults.conf_int`. The full model is pooled on
            the scale of the link.

        Returns
        -------
        DataFrame
        """
        method = interval_method([each._average for each in self._each], alpha, method)
        fitter, (full_mean, full) = self._first._average.fitter, self._full_model()
        if method == "full-model" and isinstance(lacking := self._first._full_rows, str):
            raise ValueError(
                f"The interval is the full model's. {lacking} Or use method='mixture'."
            )
        if method == "wald":
            ends = self._pooled.interval(alpha)
        else:
            linear = full.interval(alpha) if method == "full-model" else self._mixture_ends(alpha)
            ends = np.sort(fitter.inverse_link(linear))
        ends = np.clip(np.hstack([ends, self._observation_ends(alpha)]), *fitter.bounds)
        columns = {
            "mean": self._pooled.coef,
            "mean_se": self._pooled.se,
            **dict(zip(["mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"], ends.T)),
            "obs_se": self.se_obs.to_numpy().ravel(),
            "full_mean": full_mean,
        }
        return self._first._frame(list(columns), list(columns.values()))


class PooledSurvival(AveragedSurvival):
    """The mean of the imputations' curves, with bands from Rubin's rules for log(−log S)."""

    def __init__(self, averages: Sequence[AveragedEstimates], caller: str, exog: Any) -> None:
        super().__init__(averages[0], caller, exog)
        self._each = [AveragedSurvival(average, caller, exog) for average in averages]
        self._band_name = "pooled"

    def wide(self, times: Any) -> pd.DataFrame:
        first = self._each[0].wide(times)
        with silenced():  # the first has warned
            others = [each.wide(first.columns).to_numpy() for each in self._each[1:]]
        return (first + sum(others)) / len(self._each)

    def _interval(self, part: slice, times: Array, alpha: float) -> Array:
        mixtures = [each.mixtures(each.rows[part], times) for each in self._each]
        with np.errstate(invalid="ignore"):  # a level with no events has an infinite variance
            figures = [split(each.weights, each.loc.T, each.scale.T**2) for each in mixtures]
            means, within, between = np.transpose(figures, (1, 0, 2))
            df = min(each.df.min() for each in mixtures)
            return rubins_rules(means, within + between, df).interval(alpha)
