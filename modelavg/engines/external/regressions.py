"""Regressions that were fitted elsewhere: their predictions, and the distribution of a new row."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import RawVariables, Rows, warn_of_other_rows
from modelavg.design.frames import Variables, as_frame, is_foreign_frame
from modelavg.distributions.observation import CategoricalDistributions
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.engines.estimates import (
    Estimator,
    PredictionRows,
    Predictions,
    delta_method,
    on_link_scale,
)
from modelavg.engines.external import new_rows
from modelavg.engines.external.base import PrefittedEstimator, PrefittedModels
from modelavg.engines.external.effects import (
    PrefittedMeanSum,
    covariance_root,
    raw_variables,
    slopes_along,
)
from modelavg.engines.external.record import FittedModel, FittedSample
from modelavg.engines.external.statsmodels_parts import INTERCEPTS
from modelavg.engines.likelihood.glm_response import GLMResponse, mixture_of_glms
from modelavg.engines.likelihood_fitter import bounded_mean
from modelavg.engines.mean_sum import MeanSum
from modelavg.engines.parts import Regressors
from modelavg.exceptions import listing
from modelavg.families.glm import GLM_FAMILIES, glm_name

#: The step of a numerical derivative, in standard errors.
_STEP = 1e-4


class PrefittedRegressions(PrefittedModels):
    """`PredictionRows.offset` has a column for each model."""

    def __init__(self, fits: Mapping[str, FittedModel], nobs: int | None) -> None:
        super().__init__(fits, nobs)
        every = list(fits.values())
        self.link, self.levels = every[0].link, every[0].levels
        self._row_checks: dict[tuple[str, ...], list[str]] = {}
        unable = [
            f"{label!r} ({fit.kind}) {fit.no_predictions}"
            for label, fit in fits.items()
            if fit.link is None
        ]
        self._no_predictions = unable[0] if unable else ""
        self.no_residuals = self._no_predictions or max(fit.no_residuals for fit in every)
        if unable:
            self.endog = np.full(1, np.nan)
            return
        self.endog, self.weight = self.sample.endog, self.sample.weight
        if self.levels is not None:
            self.endog = np.eye(len(self.levels))[self.endog.astype(int)]
        lows, highs = zip(*map(_bounds, every))
        self.bounds = min(lows), max(highs)
        self.has_fixed_scale = all(map(_has_fixed_scale, every))

    @cached_property
    def sample(self) -> FittedSample:
        """One of the models' samples; if it can be, one with the raw data."""
        samples = [fit.sample for fit in self.fits.values() if fit.sample is not None]
        return max(samples, key=lambda sample: sample.frame is not None)

    @property
    def tss(self) -> float:
        fits = self.fits.values()
        if any(fit.kind.startswith("QuantReg") for fit in fits):
            return np.nan
        if any(fit.kind not in ("OLS", "WLS") or fit.model.k_constant for fit in fits):
            return super().tss
        return float(self.sum_of_squares(self.endog))

    def estimator(self) -> Estimator:
        return RegressionEstimator(self)

    @property
    def regressors(self) -> Regressors:
        return Regressors(self._columns, self.variables, self.rows_with, not self._no_predictions)

    def _columns(self) -> Array:
        return self.prediction_rows().exog[:, self.positions]

    def link_scale(self, found: Predictions) -> tuple[Array, Array]:
        if not any(fit.predict for fit in self.fits.values()):
            return super().link_scale(found)
        return on_link_scale(self.link, found.mean, found.var, self.bounds)

    def inverse_link(self, linear: Array) -> Array:
        return bounded_mean(self.link, linear, self.bounds)

    def prediction_rows(self, data: Any = None, models: Models | None = None) -> PredictionRows:
        if self._no_predictions:
            raise TypeError(f"There is nothing to average: {self._no_predictions}.")
        fits = list(self.fits.values()) if models is None or data is None else self.of(models)
        if data is None:
            exog = self._gather(
                fits, lambda fit: np.array([r.values for r in fit.regressors.values()]).T
            )
            offset = self._offsets(fits, len(exog), lambda role, values: values)
            return _rows(exog, offset, self.sample.precision, self.sample.trials, self.index)
        table = Variables(self._frame(data), "the new data")
        if terms := [term for fit in _spanning(fits) for term in self._reading_other_rows(fit)]:
            warn_of_other_rows(listing(dict.fromkeys(terms)))
        exog = self._gather(fits, partial(new_rows.regressors_at, table=table))
        offset = self._offsets(
            fits, len(table), partial(new_rows.offset_at, table, frame=self.sample.frame)
        )
        if (infinite := np.asarray(np.isinf(np.hstack([exog, offset])).any(axis=1))).any():
            raise ValueError(f"The new data give an infinite value in {table.first_row(infinite)}.")
        given = {"weights": self.sample.precision, "trials": self.sample.trials}
        found = {role: self._weight_at(table, values) for role, values in given.items()}
        weight, trials = (np.ones(len(table)) if own is None else own for own in found.values())
        absent = [role for role, own in found.items() if own is None]
        return _rows(exog, offset, weight, trials, table.index, tuple(map(_taken_as_one, absent)))

    def variables(self) -> RawVariables:
        self.prediction_rows()  # models that predict nothing are refused here
        fits = self.fits.values()
        terms = (term for fit in _spanning(fits) for term in self._reading_other_rows(fit))
        return replace(raw_variables(fits), reading_other_rows=tuple(dict.fromkeys(terms)))

    def rows_with(self, positions: slice, frame: pd.DataFrame | None) -> PredictionRows:
        rows = self.prediction_rows()[positions]
        if frame is None:
            return rows
        regressors = partial(new_rows.regressors_at, table=Variables(frame, "the data"))
        exog = self._gather(list(self.fits.values()), regressors)
        return replace(rows, exog=exog, missing=np.asarray(np.isnan(exog).any(axis=1)))

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        assert models.positions is not None
        fits, sizes = self.of(models), (self.covariance.dispersion, self.endog[:1].size)
        return PrefittedMeanSum(fits, list(map(self.positions_of, fits)), models.positions, *sizes)

    def _frame(self, data: Any) -> pd.DataFrame:
        if isinstance(data, pd.Series):
            # The one column that the models need, or else a row.
            wanted = {str(name) for fit in self.fits.values() for name in new_rows.variables(fit)}
            is_column = wanted - set(INTERCEPTS) == {str(data.name)}
            return data.to_frame() if is_column else data.to_frame().T
        labelled = isinstance(data, pd.DataFrame | Mapping) or is_foreign_frame(data)
        if labelled or self.sample.frame is not None:
            return as_frame(data)
        rows = np.atleast_2d(np.asarray(data, dtype=float))
        widest = next(_spanning(self.fits.values()))
        names = list(dict.fromkeys(regressor.name for regressor in widest.regressors.values()))
        if rows.shape[1:] != (len(names),) or len(widest.names) < len(self.names):
            raise ValueError(
                f"An array of shape {rows.shape} does not say which column is which. Give a data "
                f"frame with the columns {listing(self.names, 30)}."
            )
        return pd.DataFrame(rows, columns=names)

    def _gather(self, fits: list[FittedModel], regressors: Callable[[FittedModel], Array]) -> Array:
        """Each coefficient's column, in the order of the parameter vector; 0 if no fit has it."""
        columns: dict[str, Array] = {}
        for fit in _spanning(fits):
            columns = dict(zip(fit.names, regressors(fit).T)) | columns
        every = np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.names))
        return self.coordinates(np.column_stack(every))

    def _reading_other_rows(self, fit: FittedModel) -> list[str]:
        if (names := tuple(fit.names)) not in self._row_checks:
            self._row_checks[names] = new_rows.terms_that_read_other_rows(fit)
        return self._row_checks[names]

    def _offsets(
        self, fits: list[FittedModel], count: int, read: Callable[[str, Array], Array]
    ) -> Array:
        offsets, known, wanted = np.zeros((count, len(self.fits))), {}, set(map(id, fits))
        for column, fit in zip(offsets.T, self.fits.values()):
            for role, values in fit.offsets.items() if id(fit) in wanted else ():
                if (key := (role, values.tobytes())) not in known:
                    known[key] = read(role, values)
                column += known[key]
        return offsets

    def _weight_at(self, table: Variables, values: Array) -> Array | None:
        """The weights or trials of new rows, which had these `values` in the sample."""
        names = new_rows.columns_holding(values, self.sample.frame) if np.ptp(values) else []
        if names := [name for name in names if name in table]:
            return new_rows.read_agreeing(table, names, "weight")
        return None if np.ptp(values) else np.full(len(table), values[0])


def _spanning(fits: Collection[FittedModel]) -> Iterator[FittedModel]:
    """A few of the models that hold every coefficient between them, those with formulas first."""
    left = {name for fit in fits for name in fit.names}
    for fit in sorted(fits, key=lambda f: (f.frame is None, -len(f.names))):
        if left.intersection(fit.names):
            left.difference_update(fit.names)
            yield fit


def _taken_as_one(role: str) -> str:
    return (
        f"The new rows have no column with the {role}, so a new observation's error and interval "
        f"take them to be 1. Keep the {role} in a column of the models' data and of the new rows."
    )


def _rows(
    exog: Array, offset: Array, weight: Array, trials: Array, index: Any, assumptions: Any = ()
) -> PredictionRows:
    missing = np.asarray(np.isnan(np.hstack([exog, offset])).any(axis=1))
    exog[missing] = offset[missing] = 0.0
    multiplier = 1 / np.where(weight * trials > 0, weight * trials, np.nan)
    return PredictionRows(
        exog,
        offset,
        multiplier,
        missing,
        index,
        Rows(exog, index, trials=trials, assumptions=assumptions),
    )


def _has_fixed_scale(fit: FittedModel) -> bool:
    name, is_plain = glm_name(fit.family), fit.has_distribution and not fit.family_names
    return is_plain and name is not None and not GLM_FAMILIES[name].estimates_scale


def _bounds(fit: FittedModel) -> tuple[float, float]:
    if (name := glm_name(fit.family)) is not None:
        return GLM_FAMILIES[name].bounds
    ranges = {"Log": (0.0, np.inf), "Identity": (-np.inf, np.inf)}
    return ranges.get(type(fit.link).__name__, (0.0, 1.0) if fit.predict else ranges["Identity"])


class RegressionEstimator(PrefittedEstimator):
    fitter: PrefittedRegressions

    def __init__(self, fitter: PrefittedRegressions) -> None:
        super().__init__(fitter)
        fits = fitter.fits.values()
        #: The densities of GLM families can be mixed, or their probabilities, but not both.
        sorts = {fit.conditions.get("likelihoods") for fit in fits}
        has_family = len(sorts) == 1 and all(
            f.has_distribution and glm_name(f.family) for f in fits
        )
        self.has_predictive = has_family or fitter.levels is not None

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        assert models.positions is not None
        offsets = rows.offset.T[models.positions]
        each = map(partial(self._predict, rows), self.fitter.of(models), offsets)
        return Predictions(*map(np.concatenate, zip(*each)))

    def _predict(self, rows: PredictionRows, fit: FittedModel, offset: Array) -> Predictions:
        """One model's predictions, by the delta method."""
        exog, width = rows.exog[:, self.fitter.positions_of(fit)], len(fit.names)
        dispersion, df = self.fitter.covariance.dispersion, np.array([fit.df])
        cov, multiplier = dispersion * fit.cov, dispersion * rows.variance_multiplier
        if fit.predict is None:
            loc = (exog @ fit.params[:width] + offset)[None]
            var = np.maximum(np.sum(exog @ cov[:width, :width] * exog, axis=1), 0)[None]
            linear = Predictions(loc, var, loc, var, fit.scale * multiplier[None], df)
            return delta_method(linear, fit.link, partial(_variance, fit.family))

        def estimate(which: str) -> tuple[Array, Array]:
            assert fit.predict is not None
            return _delta(partial(fit.predict, which, exog=exog, offset=offset), fit.params, cov)

        (loc, loc_var), (mean, var) = estimate("linear"), estimate("mean")
        if fit.levels is not None:
            return Predictions(loc, loc_var, mean, var, mean * (1 - mean), df)
        noise = fit.predict("var", fit.params, exog, offset) * multiplier
        return Predictions(loc, loc_var, mean, var, noise[None], df)

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, found: Predictions
    ) -> RowDistributions:
        fitter = self.fitter
        if not self.has_predictive:
            raise ValueError(
                "dist needs one distribution for the response, so it does not go with these models "
                f"({fitter.title}). Use predict(), se_mean or se_obs."
            )
        fits = fitter.of(models)
        if fitter.levels is not None:
            chances = np.tensordot(weights, found.mean, 1)
            return CategoricalDistributions(np.where(rows.missing[:, None], np.nan, chances))
        counts = fitter.sample.endog * fitter.sample.trials
        responses = [GLMResponse.of(str(glm_name(f.family)), f.family, counts) for f in fits]
        is_identity = type(fitter.link).__name__.lower() == "identity"
        if is_identity and all(response.name == "Gaussian" for response in responses):
            return super().predictive(models, weights, rows, found)
        scales = fitter.covariance.dispersion * np.array([fit.scale for fit in fits])
        return mixture_of_glms(responses, weights, scales, found, rows, fitter.inverse_link)


def _variance(family: Any, mean: Array) -> Array:
    return np.full(mean.shape, np.nan) if family is None else family.variance(mean[0])[None]


def _delta(function: Callable[[Array], Array], params: Array, cov: Array) -> tuple[Array, Array]:
    """A function of one model's parameters and its variance, by central differences."""
    slopes = slopes_along(function, params, covariance_root(cov), _STEP)
    return function(params)[None], np.square(slopes).sum(axis=0, keepdims=True)
