"""Regressions that were fitted elsewhere: their predictions, and new rows for them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design.frames import Variables, as_frame, floats, is_foreign_frame
from modelavg.exceptions import listing
from modelavg.families.estimates import (
    Estimator,
    PredictionRows,
    Predictions,
    delta_method,
    linear_predictions,
)
from modelavg.families.fitted.base import PrefittedModels
from modelavg.families.fitted.matching import same
from modelavg.families.fitted.reading import FittedModel
from modelavg.families.glm import GLM_FAMILIES, glm_name
from modelavg.families.glm_response import GLMResponse, mixture_of_glms
from modelavg.families.likelihood import bounded_mean
from modelavg.kernels.mixture import RowDistributions

#: A name in a formula that is neither called, quoted, an attribute nor a keyword argument.
_VARIABLE = re.compile(r"""(?<![\w.'"])[^\W\d]\w*\b(?!\s*(?:\(|=[^=]))""")
_QUOTED = re.compile(r"""\bQ\(['"](.*?)['"]\)""")


class PrefittedRegressions(PrefittedModels):
    def __init__(self, fits: Mapping[str, FittedModel]) -> None:
        super().__init__(fits)
        sample, families = self.sample, [fit.family for fit in fits.values()]
        self.endog, self.link = sample.endog, families[0].link
        self.weight = sample.precision * sample.trials * sample.frequency
        lows, highs = zip(*(GLM_FAMILIES[str(glm_name(family))].bounds for family in families))
        self.bounds = min(lows), max(highs)
        self._offsets = self._sources(sample.offset)
        self._precision = sample.precision * sample.trials
        self._weights = [name for name, logged in self._sources(self._precision) if not logged]
        if "MixedLM" in self.title:
            self.notes += (
                "A mixed model predicts from its fixed effects, as for a new group. Its error "
                "variance includes the random effects', averaged over the sample.",
            )

    @property
    def tss(self) -> float:
        if any(f.kind not in ("OLS", "WLS") or f.model.k_constant for f in self.fits.values()):
            return super().tss
        return float(self.sum_of_squares(self.endog))

    def _sources(self, values: Array) -> list[tuple[Any, bool]]:
        """The data's columns that hold `values`, or whose logs do. statsmodels keeps no name."""
        fit = next(filter(_formula, self.fits.values()), None)
        if fit is None or not np.ptp(values):
            return []
        frame, found = _rows_used(fit).select_dtypes("number"), []
        for name in frame:
            column = floats(frame[name])
            if same(values, column):
                found.append((name, False))
            elif (column > 0).all() and same(values, np.log(column)):
                found.append((name, True))
        return found

    def prediction_rows(self, data: Any = None) -> PredictionRows:
        if data is None:
            rows = self._gather(len(self.endog), lambda fit: fit.model.exog)
            none = np.zeros(len(rows), bool)
            return PredictionRows(rows, self.sample.offset, 1 / self._precision, none, self._index)
        table = Variables(self._frame(data), "the new data")
        rows, offset = self._gather(len(table), lambda fit: _code(fit, table)), self._offset(table)
        missing = np.isnan(rows).any(axis=1) | np.isnan(offset)
        if (infinite := (np.isinf(rows).any(axis=1) | np.isinf(offset)) & ~missing).any():
            raise ValueError(f"The new data give an infinite value in {table.first_row(infinite)}.")
        named = [name for name in self._weights if name in table]
        usual = 1.0 if np.ptp(self._precision) else self._precision[0]
        weight = floats(table[named[0]]) if named else np.full(len(table), usual)
        rows[missing] = offset[missing] = 0.0
        return PredictionRows(
            rows, offset, 1 / np.where(weight > 0, weight, np.nan), missing, table.index
        )

    def _frame(self, data: Any) -> pd.DataFrame:
        if isinstance(data, pd.Series):
            wanted = {name for fit in self.fits.values() for name in _variables(fit)}
            return data.to_frame() if data.name in wanted else data.to_frame().T
        labelled = isinstance(data, pd.DataFrame | Mapping) or is_foreign_frame(data)
        if labelled or any(map(_formula, self.fits.values())):
            return as_frame(data)
        rows = np.atleast_2d(np.asarray(data, dtype=float))
        if rows.shape[1:] != (len(self.names),) or not any(
            fit.names == self.names for fit in self.fits.values()
        ):
            raise ValueError(
                f"An array of shape {rows.shape} does not say which column is which. Give a data "
                f"frame with the columns {listing(self.names, 30)}."
            )
        return pd.DataFrame(rows, columns=self.names)

    def _gather(self, count: int, code: Any) -> Array:
        """Every coefficient's column, from as few of the models as hold them all."""
        rows, left = np.empty((count, len(self.names))), set(self.names)
        for fit in sorted(self.fits.values(), key=lambda fit: -len(fit.names)):
            if left.intersection(fit.names):
                rows[:, [self.names.index(name) for name in fit.names]] = code(fit)
                left.difference_update(fit.names)
        return self.coordinates(rows)

    def _offset(self, table: Variables) -> Array:
        if not self.sample.offset.any():
            return np.zeros(len(table))
        if not self._offsets:
            raise ValueError(
                "The models' offset or exposure is not a column of their data, nor the log of one, "
                "so it is not known for new rows. Fit them from formulas, with it as a column."
            )
        name, logged = max(self._offsets, key=lambda source: source[0] in table)
        values = floats(table[name]).copy()
        if logged and (values <= 0).any():
            raise ValueError(
                f"{name!r} must be positive, but not in {table.first_row(values <= 0)}."
            )
        return np.log(values) if logged else values

    def predict(self, models: Models, estimator: Estimator, rows: PredictionRows) -> Predictions:
        linear = linear_predictions(estimator.project(models, rows.exog), rows)

        def variance(means: Array) -> Array:
            return np.array([fit.family.variance(own) for fit, own in zip(self.of(models), means)])

        return delta_method(linear, self.link, variance)

    def predictive(
        self, models: Models, weights: Array, estimator: Estimator, rows: PredictionRows
    ) -> RowDistributions:
        families = [fit.family for fit in self.of(models)]
        responses = [GLMResponse.of(str(glm_name(own)), own, self.endog) for own in families]
        is_identity = type(self.link).__name__.lower() == "identity"
        if is_identity and all(response.name == "Gaussian" for response in responses):
            return super().predictive(models, weights, estimator, rows)
        found, scales = estimator.predict(models, rows), estimator.project(models, rows.exog).scale
        return mixture_of_glms(responses, weights, scales, found, rows, self.inverse_link)

    def inverse_link(self, linear: Array) -> Array:
        return bounded_mean(self.link, linear, self.bounds)


def _formula(fit: FittedModel) -> str:
    return str(getattr(fit.model, "formula", ""))


def _rows_used(fit: FittedModel) -> pd.DataFrame:
    frame = as_frame(fit.model.data.frame)
    dropped = np.asarray(getattr(fit.model.data, "missing_row_idx", ()), dtype=np.intp)
    return frame.iloc[np.delete(np.arange(len(frame)), dropped)]


def _variables(fit: FittedModel) -> list[Any]:
    """The data's columns that the model's regressors are made from."""
    if not _formula(fit):
        return list(fit.columns)
    known, terms = list(as_frame(fit.model.data.frame)), " ".join(fit.terms)
    names = dict.fromkeys(_VARIABLE.findall(terms) + _QUOTED.findall(terms))
    return [name for name in names if name in known]


def _code(fit: FittedModel, table: Variables) -> Array:
    """The model's own columns at new rows, with NaN in a row that has a missing value."""
    if not _formula(fit):
        return np.column_stack([_column(table, *column) for column in fit.columns.items()])
    # Asking for each column first stops patsy from taking a namesake among the user's variables.
    variables = _variables(fit)
    frame = table.frame.assign(**{name: table[name].array for name in variables})
    try:
        with warnings.catch_warnings():
            # formulaic, statsmodels' other engine, would take an unseen level for the reference.
            warnings.filterwarnings("error", "Data has categories outside")
            rows, _ = fit.results._transform_predict_exog(frame.reset_index(drop=True))
    except Exception as error:  # the formula engines share no class of error
        cause = error.__cause__ or error
        raise ValueError(f"The new data do not suit {_formula(fit)!r}: {cause}") from None
    # `I(x > 1)` reads a gap as False. Trust the formula only with gaps that it was fitted to.
    gaps = frame[variables].isna() & _rows_used(fit)[variables].notna().all()
    return np.where(gaps.any(axis=1).to_numpy()[:, None], np.nan, np.asarray(rows, dtype=float))


def _column(table: Variables, name: str, sample: Array) -> Array:
    if name not in table and not np.ptp(sample):
        return np.full(len(table), sample[0])
    labels = {str(label): label for label in table.frame}
    return floats(table[labels.get(name, name)])
