"""One candidate as statsmodels results whose predictions take raw rows."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper
from statsmodels.iolib.summary import summary_params
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Rows
from modelavg.engines.base import with_random_effects
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import check_choice


class _RawRows:
    """Codes new rows through the design before statsmodels sees them."""

    def __init__(self, fitted: Any, fitter: DesignFitter, mask: Array) -> None:
        self._results, self._design = fitted._results, fitter.design
        self._columns, self._unused = fitter.columns[mask], fitter.terms_outside(mask)
        self._absorption, self._fitter = fitter.absorption, fitter
        if (dispersion := fitter.covariance.dispersion) != 1:
            self._results.cov_params_default = dispersion * self._results.cov_params()

    def _rows(self, data: Any) -> tuple[Rows, Array, Array]:
        rows = self._design.sample if data is None else self._design.encode(data, self._unused)
        rows = self._absorption.within_rows(rows)
        offset = np.zeros(len(rows.index)) if rows.offset is None else rows.offset
        return rows, rows.exog[:, self._columns], offset


class _RegressionResults(_RawRows, RegressionResultsWrapper):
    def predict(self, exog: Any = None) -> pd.Series:
        """The mean at rows of raw data, or in the sample."""
        rows, matrix, offset = self._rows(exog)
        return pd.Series(matrix @ self._results.params + offset, rows.index)

    def get_prediction(self, exog: Any = None) -> Any:
        """statsmodels' prediction results, at rows of raw data or in the sample."""
        rows, matrix, offset = self._rows(exog)
        rows.warn_of_assumptions()
        # statsmodels refuses weights when there are as many rows as columns.
        prediction = self._results.get_prediction(matrix, False, None, rows.index)
        if rows.weight is not None:
            prediction.var_resid /= np.where(rows.weight > 0, rows.weight, np.nan)
        if (variance := self._absorption.variance(rows)) is not None:
            prediction.var_pred = prediction.var_pred + self._results.scale * variance
        prediction.predicted = prediction.predicted + offset
        return prediction


class _GLMResults(_RawRows, GLMResultsWrapper):
    def predict(self, exog: Any = None, which: str = "mean") -> pd.Series:
        """The mean, or the linear predictor, at rows of raw data or in the sample."""
        rows, matrix, offset = self._rows(exog)
        values = self._results.predict(matrix, transform=False, offset=offset, which=which)
        return pd.Series(values, rows.index)

    def get_prediction(self, exog: Any = None) -> Any:
        """statsmodels' prediction results, at rows of raw data or in the sample."""
        rows, matrix, offset = self._rows(exog)
        return self._results.get_prediction(
            matrix, offset=offset, transform=False, row_labels=rows.index
        )


class _WithinResults(OLSResults):
    """Least squares on what absorbed effects leave. Its likelihood counts `rows` rows."""

    llf = rsquared_adj = aic = bic = np.nan

    def __init__(self, fitted: Any, llf: float, rows: int, cov: Array | None) -> None:
        self.__dict__ = {**vars(fitted), "_cache": {}}
        if cov is not None:
            self.cov_params_default = cov
        self.llf, self.aic = llf, 2 * self.df_model - 2 * llf
        self.bic = np.log(rows) * self.df_model - 2 * llf
        self.rsquared_adj = 1 - (1 - self.rsquared) * rows / self.df_resid


def _by_qr(model: WLS, **covariance: Any) -> RegressionResultsWrapper:
    """statsmodels' own "qr" inverts R'R, which loses twice the digits, and "pinv" needs scaling."""
    q, r = np.linalg.qr(model.wexog)
    root = np.linalg.inv(r)
    model.pinv_wexog, model.normalized_cov_params = root @ q.T, root @ root.T
    model.rank, model.wexog_singular_values = len(r), np.linalg.svd(r, compute_uv=False)
    kind = OLSResults if isinstance(model, OLS) else RegressionResults
    params = np.linalg.solve(r, q.T @ model.wendog)
    return RegressionResultsWrapper(kind(model, params, model.normalized_cov_params, **covariance))


def _frames(fitter: DesignFitter, mask: Array) -> tuple[pd.Series, pd.DataFrame]:
    if not mask.any():
        raise ValueError("That model has no columns, not even an intercept, so it has no fit.")
    design, columns = fitter.reduction.design, fitter.columns[mask]
    index, names = design.sample.index, [design.columns[column] for column in columns]
    exog = pd.DataFrame(design.sample.exog[:, columns], index, names)
    return pd.Series(design.endog, index, name=design.response), exog


def fit_ols(fitter: DesignFitter, candidate: Models, mask: Array) -> Any:
    """statsmodels' OLS or WLS on the coefficients in `mask`."""
    (endog, exog), sample = _frames(fitter, mask), fitter.reduction.design.sample
    endog = endog if sample.offset is None else endog - sample.offset
    model = OLS(endog, exog) if sample.weight is None else WLS(endog, exog, sample.weight)
    # statsmodels judges rank on unscaled columns, and would get it wrong for some units.
    rank, rows, covariance = fitter.n_params(candidate)[0], fitter.criterion_nobs, fitter.covariance
    model.df_model, model.df_resid = float(rank - model.k_constant), float(rows - rank)
    fit = partial(_by_qr, model) if rank == mask.sum() else model.fit
    fitted = fit(**covariance.arguments())
    if fitter.absorption.df:
        cov, llf = None, float(fitter.loglike(candidate)[0])
        if covariance.robust:  # statsmodels' sandwich does not know of the effects
            coefs = fitter.coordinates(np.diag(mask)[mask])
            cov = coefs @ fitter.estimator().moments(candidate, np.ones(1)).within @ coefs.T
        fitted = RegressionResultsWrapper(_WithinResults(fitted._results, llf, rows, cov))
    return _RegressionResults(fitted, fitter, mask)


def fit_glm(fitter: DesignFitter, mask: Array, rank: int, family: Any, start: Array) -> Any:
    """statsmodels' GLM on the coefficients in `mask`."""
    (endog, exog), sample = _frames(fitter, mask), fitter.design.sample
    if sample.trials is not None:
        endog = pd.concat([endog, (sample.trials - endog).rename("failures")], axis=1)
    model = GLM(endog, exog, copy.deepcopy(family), sample.offset, var_weights=sample.weight)
    # Its default solver drops a column that looks dependent for its units alone.
    solver = "qr" if model.df_model + 1 < rank == mask.sum() else "lstsq"
    model.df_model, model.df_resid = rank - 1, len(endog) - rank
    fitted = model.fit(start, tol=1e-11, wls_method=solver, **fitter.covariance.arguments())
    return _GLMResults(fitted, fitter, mask)


class CandidateResults:
    """One candidate of a family that statsmodels does not fit for us, under statsmodels' names."""

    def __init__(self, fitter: DesignFitter, model: Models, mask: Array) -> None:
        self._fitter, self._model, self._estimator = fitter, model, fitter.estimator()
        names = pd.Index(fitter.names)[mask]
        rows = self._unless_divergent(fitter.coordinates(np.diag(mask)[mask]))
        moments = self._estimator.moments(model, np.ones(1))
        self.params = pd.Series(rows @ moments.mean, names)
        self._cov = pd.DataFrame(rows @ moments.within @ rows.T, names, names)
        self.bse = pd.Series(np.sqrt(np.diag(self._cov)), names)
        own = self._unless_divergent(fitter.family_coordinates())
        errors = np.sqrt(np.einsum("ij,jk,ik->i", own, moments.within, own))
        columns = {"coef": own @ moments.mean, "std_err": errors}
        self.family_params = pd.DataFrame(columns, list(fitter.family_names))
        self._df = float(fitter.covariance.df(self._estimator.project(model, rows[:0]).df)[0])
        self.tvalues = self.params / self.bse
        self.pvalues = pd.Series(2 * stats.t.sf(abs(self.tvalues), self._df), names)
        self.llf, self.nobs = float(fitter.loglike(model)[0]), fitter.nobs
        n_params = int(fitter.n_params(model)[0])
        self.aic = 2 * n_params - 2 * self.llf
        self.bic = np.log(fitter.criterion_nobs) * n_params - 2 * self.llf

    def _unless_divergent(self, rows: Array) -> Array:
        return np.where(np.isinf(self._estimator.project(self._model, rows).loc.T), np.nan, rows)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return self._cov.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals, in columns 0 and 1."""
        margin = stats.t.isf(alpha / 2, self._df) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def predict(
        self, exog: Any = None, which: str = "mean", *, random_effects: bool = False
    ) -> pd.Series:
        """The mean, or the linear predictor, at rows of raw data or in the sample."""
        check_choice("which", which, ("mean", "linear"))
        rows = self._fitter.prediction_rows(exog, self._model)
        rows = with_random_effects(self._fitter, rows, random_effects)
        found = self._estimator.predict(self._model, rows)
        if which == "mean":
            self._fitter.check_mean()
        values = found.mean if which == "mean" else found.linear
        return rows.labelled(values[0], self._fitter.levels)

    def summary(self, alpha: float = 0.05) -> Any:
        """statsmodels' table of the coefficients, and of any parameters of the family."""
        columns = (self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha))
        own = self.family_params.rename(columns={"coef": 0, "std_err": 1})
        rows = pd.concat([pd.concat(columns, axis=1, ignore_index=True), own])
        title = f"{self._fitter.title}: {self.nobs:,} rows"
        title += "" if self._fitter.no_likelihood else f", log-likelihood {self.llf:.4f}"
        table = (None, *rows.to_numpy().T[:4], rows.to_numpy()[:, 4:])
        names = self._fitter.response, list(rows.index)
        summary = summary_params(table, *names, alpha, use_t=self._df < np.inf, title=title)
        # A test of 0 would mean nothing for the family's parameters, or be on a boundary.
        for cell in (cell for row in summary[1 + len(self.params) :] for cell in row[3:]):
            cell.data = ""
        return summary


def fitter_behind(results: Any) -> DesignFitter | None:
    """The fitter whose `submodel` these results are, if they are ours."""
    return results._fitter if isinstance(results, _RawRows | CandidateResults) else None
