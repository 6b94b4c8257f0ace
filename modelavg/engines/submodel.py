"""One candidate as results in statsmodels' manner, whose predictions take raw rows.

Where statsmodels can fit the very same model, the results are its own. Any other candidate is a
`CandidateResults`, which has only the members that are right for it.
"""

from __future__ import annotations

import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper
from statsmodels.iolib.summary import Summary, summary_params
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    OLSResults,
    PredictionResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Rows, group_codes, restriction_matrix
from modelavg.engines.base import with_random_effects
from modelavg.engines.covariance import read_covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import check_between, check_choice


class Submodel:
    """What all have in common: the fitter's estimates of one model, with the coefficients in
    `mask`, and its predictions."""

    #: The `ModelAverage` that it is a candidate of, whose frame has the columns that no term reads.
    _owner: Any = None

    def __init__(self, fitter: DesignFitter, model: Models, mask: Array) -> None:
        self._fitter, self._model, self._mask = fitter, model, mask
        self._estimator = fitter.estimator()
        self._coordinates = fitter.coordinates(np.diag(mask)[mask])
        self._moments = self._estimator.moments(model, np.ones(1))
        estimates = self._estimator.project(model, self._coordinates[:0])
        self._scale, self._df_resid = float(estimates.scale[0]), float(estimates.df[0])
        self._df = float(fitter.covariance.df(estimates.df)[0])

    def predict(
        self, exog: Any = None, which: str = "mean", *, random_effects: Any = False
    ) -> pd.Series:
        """The mean, or the linear predictor, at rows of raw data or in the sample."""
        check_choice("which", which, ("mean", "linear"))
        rows = self._fitter.prediction_rows(exog, self._model)
        rows = with_random_effects(self._fitter, rows, random_effects)
        predictions = self._estimator.predict(self._model, rows)
        if which == "mean":
            self._fitter.check_mean()
        values = predictions.mean if which == "mean" else predictions.linear
        return rows.labelled(values[0], self._fitter.levels)

    def get_prediction(self, exog: Any = None) -> Any:
        """statsmodels' prediction results, at rows of raw data or in the sample."""
        fitter = self._fitter
        if not (fitter.is_linear and self._estimator.has_predictive):
            raise TypeError(
                f"A single model of this family ({fitter.title}) has no get_prediction. Use "
                "ModelAverage.from_formulas([formula], ...).fit().get_prediction()."
            )
        if fitter.absorption.df and fitter.covariance.robust:
            raise ValueError(
                f"A prediction's error includes that of the absorbed effects, which has no "
                f"{fitter.covariance.kind} form here. Use predict(), or cov_type='nonrobust'."
            )
        rows = fitter.with_effect_variance(fitter.prediction_rows(exog, self._model))
        cast(Rows, rows.coded).warn_of_assumptions()
        _, _, *figures, _ = self._estimator.predict(self._model, rows)
        mean, var, noise = np.where(rows.missing, np.nan, np.vstack(figures))
        dist = "t" if self._df < np.inf else "norm"
        return PredictionResults(mean, var, noise, self._df, dist, rows.index)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **cov_kwds: Any
    ) -> Any:
        """The same candidate under another `cov_type`, with the `cov_kwds` of `fit`."""
        design, owner = self._fitter.design, self._owner

        def codes(labels: Any, argument: str) -> Array:
            design.check_ungrouped(argument)
            if owner is None:
                return group_codes(labels, argument, design.used, design.source.frame())
            return group_codes(labels, argument, design.used, owner._frame, design.frequency)

        use_t = self._df < np.inf if use_t is None else use_t
        covariance = read_covariance(cov_type, cov_kwds | {"use_t": use_t}, codes)
        if covariance.kind == "HAC":
            design.check_hac_order()
        fitter = self._fitter.with_covariance(covariance)
        other = fitter.submodel(None if self._mask.all() else self._model)
        other._owner = owner
        return other


class CandidateResults(Submodel):
    """One candidate that statsmodels does not fit for us, under statsmodels' names."""

    def __init__(self, fitter: DesignFitter, model: Models, mask: Array) -> None:
        super().__init__(fitter, model, mask)
        names, rows = pd.Index(fitter.names)[mask], self._unless_divergent(self._coordinates)
        if mask.sum() > fitter.coefficient_mask(model).sum():  # a full model of dependent columns
            rows = rows + fitter.unidentified(self._coordinates)[:, None]
        self.params = pd.Series(rows @ self._moments.mean, names)
        self._cov = pd.DataFrame(rows @ self._moments.within @ rows.T, names, names)
        self.bse = pd.Series(np.sqrt(np.diag(self._cov)), names)
        #: The estimates, errors and degrees of freedom behind the intervals and p-values.
        self._tested: tuple[pd.Series, pd.Series, Any] = self.params, self.bse, self._df
        if fitter.interval_method:
            loc, var, _, df = fitter.interval_estimates(model, self._coordinates)
            gaps = 0 * self.params
            self._tested = gaps + loc[0], gaps + np.sqrt(var[0]), df[0]
        self.tvalues = self._tested[0] / self._tested[1]
        self.pvalues = pd.Series(2 * stats.t.sf(abs(self.tvalues), self._tested[2]), names)
        self.cov_type, self.use_t = fitter.covariance.kind, self._df < np.inf
        rows = self._unless_divergent(fitter.family_coordinates())
        errors = np.sqrt(np.einsum("ij,jk,ik->i", rows, self._moments.within, rows))
        columns = {"coef": rows @ self._moments.mean, "std_err": errors}
        self.family_params = pd.DataFrame(columns, list(fitter.family_names))
        n_params = int(fitter.n_params(model)[0])
        self.nobs, self.llf = fitter.nobs, _loglike(fitter, model)
        self.aic = 2 * n_params - 2 * self.llf
        self.bic = np.log(fitter.criterion_nobs) * n_params - 2 * self.llf
        if fitter.has_linear_estimates:
            statistics = fitter.statistics(model)
            self.ssr, self.rsquared = statistics["ssr"][0], statistics["rsquared"][0]
            self.scale, self.df_resid = self._scale, self._df_resid

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        members = ", ".join(member for member in dir(self) if not member.startswith("_"))
        raise AttributeError(
            f"This candidate ({self._fitter.title}) has no {name!r}, since statsmodels does not "
            f"fit it as it was fitted here. It has {members}."
        )

    def _unless_divergent(self, rows: Array) -> Array:
        return np.where(np.isinf(self._estimator.project(self._model, rows).loc.T), np.nan, rows)

    @property
    def fittedvalues(self) -> pd.Series:
        """The mean in the sample."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        if self._fitter.no_residuals:
            raise TypeError(f"There are no residuals: {self._fitter.no_residuals}.")
        return self._fitter.endog - self.fittedvalues

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return self._cov.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals in columns 0 and 1: Wald's, unless `summary` names another method."""
        check_between("alpha", alpha, 0, 1)
        params, bse, df = self._tested
        margin = stats.t.isf(alpha / 2, df) * bse
        return pd.DataFrame({0: params - margin, 1: params + margin})

    @cached_property
    def _tests(self) -> LikelihoodModelResults:
        """statsmodels' Wald tests need only the estimates, their names and their covariance."""
        model = SimpleNamespace(data=SimpleNamespace(cov_names=list(self.params.index)))
        fitter, (params, bse, df) = self._fitter, self._tested
        cov, df = self._cov.to_numpy(), np.min(df)
        if fitter.interval_method:  # a covariance follows from the variance of a sum
            rows = self._coordinates / bse.to_numpy()[:, None]
            sums = (rows[:, None] + rows).reshape(-1, rows.shape[1])
            variances = fitter.interval_estimates(self._model, sums).var.reshape(cov.shape)
            cov = (variances / 2 - 1) * np.outer(bse, bse)
        tests = LikelihoodModelResults(model, params.to_numpy(), use_t=bool(df < np.inf))
        tests.cov_params_default = cov
        tests.df_resid = df if df < np.inf else self.nobs - fitter.absorption.df - len(params)
        return tests

    def _tests_of(self, r_matrix: Any, jointly: bool) -> LikelihoodModelResults:
        """With each restriction's own degrees of freedom, or the least of them for a joint test."""
        if not self._fitter.interval_method:
            return self._tests
        rows = restriction_matrix(r_matrix, list(self.params.index))
        df = self._fitter.interval_estimates(self._model, rows @ self._coordinates).df[0]
        tests = copy.copy(self._tests)
        tests.df_resid = float(np.min(df)) if jointly or np.size(df) == 1 else df
        return tests

    def t_test(self, r_matrix: Any) -> Any:
        """A test of each linear restriction, such as ``"a = b"``, as in statsmodels."""
        return self._tests_of(r_matrix, jointly=False).t_test(r_matrix)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """A joint test of linear restrictions, as in statsmodels."""
        tests = self._tests_of(r_matrix, jointly=True)
        return tests.wald_test(r_matrix, use_f=use_f, scalar=scalar)

    def f_test(self, r_matrix: Any) -> Any:
        """`wald_test`, as an F test."""
        return self.wald_test(r_matrix, use_f=True)

    def summary(self, alpha: float = 0.05) -> Summary:
        """statsmodels' table of the coefficients, and of any parameters of the family."""
        columns = (*self._tested[:2], self.tvalues, self.pvalues, self.conf_int(alpha))
        family_params = self.family_params.rename(columns={"coef": 0, "std_err": 1})
        rows = pd.concat([pd.concat(columns, axis=1, ignore_index=True), family_params])
        title = f"{self._fitter.title}: {self.nobs:,} rows"
        title += "" if np.isnan(self.llf) else f", log-likelihood {self.llf:.4f}"
        figures = (None, *rows.to_numpy().T[:4], rows.to_numpy()[:, 4:])
        names = self._fitter.response, list(rows.index)
        use_t = bool(np.isfinite(self._tested[2]).any())
        table = summary_params(figures, *names, alpha, use_t=use_t, title=title)
        # A test of 0 would mean nothing for the family's parameters, or be on a boundary.
        for cell in (cell for row in table[1 + len(self.params) :] for cell in row[3:]):
            cell.data = ""
        summary = Summary()
        summary.tables.append(table)
        facts = ("Covariance", self.cov_type), *self._fitter.covariance.facts
        absorbed = self._fitter.absorption.facts
        if method := self._fitter.interval_method:
            absorbed += (("The coefficients' rows", f"by {method}"),)
        summary.add_extra_txt([f"{name}: {value}" for name, value in facts + absorbed])
        return summary


def _has_likelihood(fitter: DesignFitter) -> bool:
    return not (fitter.no_likelihood or fitter.pseudo_likelihood)


def _loglike(fitter: DesignFitter, model: Models) -> float:
    return float(fitter.loglike(model)[0]) if _has_likelihood(fitter) else np.nan


class _StatsmodelsResults(Submodel):
    """statsmodels' results for the candidate's columns, with the fitter's errors."""

    _results: Any

    def _hold(self, results: Any) -> None:
        self._results, results.use_t = results, self._df < np.inf
        if self._fitter.covariance.robust:
            rows = self._coordinates
            results.cov_params_default = rows @ self._moments.within @ rows.T
            results.df_resid_inference = self._df if results.use_t else results.df_resid

    def _frames(self) -> tuple[pd.Series, pd.DataFrame]:
        design, columns = self._fitter.design, self._fitter.columns[self._mask]
        index, names = design.sample.index, [design.columns[column] for column in columns]
        exog = pd.DataFrame(design.sample.exog[:, columns], index, names)
        return pd.Series(design.endog, index, name=design.response), exog

    def wald_test_terms(self, *, scalar: bool = True) -> Any:
        """A joint test of each term's columns. statsmodels knows no terms without its formula."""
        terms = np.array(self._fitter.coefficient_terms)[self._mask]
        terms = np.where(terms == "", np.array(self._fitter.names)[self._mask], terms)
        constraints = [(term, np.eye(len(terms))[terms == term]) for term in dict.fromkeys(terms)]
        return self._results.wald_test_terms(True, constraints, scalar=scalar)

    def t_test_pairwise(self, term_name: str) -> None:
        """Refused, since statsmodels does not know how the factor was coded."""
        raise TypeError(f"The coding of {term_name!r} is not known here. Use t_test('a = b').")

    def remove_data(self) -> None:
        """Refused, since the data would stay with the candidate's design."""
        raise TypeError("A submodel shares its data with its average, so they cannot be removed.")


class _RegressionResults(_StatsmodelsResults, RegressionResultsWrapper):
    def __init__(self, fitter: DesignFitter, candidate: Models, mask: Array) -> None:
        super().__init__(fitter, candidate, mask)
        (endog, exog), sample = self._frames(), fitter.design.sample
        if sample.offset is not None:
            endog = endog - sample.offset
        model = OLS(endog, exog) if sample.weight is None else WLS(endog, exog, sample.weight)
        # statsmodels judges rank on unscaled columns, and its "qr" inverts R'R, which loses twice
        # the digits.
        q, r = np.linalg.qr(model.wexog)
        root, rank = np.linalg.inv(r), len(r)
        model.pinv_wexog, model.normalized_cov_params = root @ q.T, root @ root.T
        model.rank, model.wexog_singular_values = rank, np.linalg.svd(r, compute_uv=False)
        model.df_model, model.df_resid = float(rank - model.k_constant), float(len(q) - rank)
        kind = OLSResults if sample.weight is None else RegressionResults
        params, options = np.linalg.solve(r, q.T @ model.wendog), fitter.covariance.arguments()
        self._hold(kind(model, params, model.normalized_cov_params, **options))
        if not _has_likelihood(fitter):
            self._results._cache["llf"] = np.nan

    @property
    def fittedvalues(self) -> pd.Series:
        """The mean in the sample, with any offset."""
        return self.predict()


class _GLMResults(_StatsmodelsResults, GLMResultsWrapper):
    def __init__(self, fitter: DesignFitter, candidate: Models, mask: Array, family: Any) -> None:
        super().__init__(fitter, candidate, mask)
        (endog, exog), sample = self._frames(), fitter.design.sample
        if sample.trials is not None:
            endog = pd.concat([endog, (sample.trials - endog).rename("failures")], axis=1)
        model = GLM(endog, exog, copy.deepcopy(family), sample.offset, var_weights=sample.weight)
        # Its default solver drops a column that looks dependent for its units alone.
        solver = "qr" if model.df_model + 1 < mask.sum() else "lstsq"
        model.df_model, model.df_resid = mask.sum() - 1, len(endog) - mask.sum()
        start = self._coordinates @ self._moments.mean  # from its own it may not converge
        options = fitter.covariance.arguments()
        if fitter.covariance.dispersion != 1:
            options["scale"] = self._scale
        self._hold(model.fit(start, tol=1e-11, wls_method=solver, **options)._results)
        self._results.scale = float(self._results.scale)  # get_prediction fails on a fixed one
        if not _has_likelihood(fitter):
            self._results._cache["llf"] = self._results._cache["llnull"] = np.nan
        elif fitter.weighted_counts:  # statsmodels' constant is that of other counts
            shift = float(fitter.loglike(candidate)[0]) - self._results.llf
            self._results._cache["llnull"] = self._results.llnull + shift
            self._results._cache["llf"] += shift

    def get_prediction(self, exog: Any = None) -> Any:
        """statsmodels' prediction results, at rows of raw data or in the sample."""
        rows = self._coded(exog)
        matrix = rows.exog[:, self._fitter.columns[self._mask]]
        return self._results.get_prediction(
            matrix, offset=rows.offset, transform=False, row_labels=rows.index
        )

    def get_distribution(self, exog: Any = None) -> Any:
        """SciPy's distribution of the response, at rows of raw data or in the sample."""
        rows = self._coded(exog)
        trials = {} if rows.trials is None else {"n_trials": rows.trials}
        scale = self._results.scale if self._fitter.n_scale_params else 1.0
        mean, weight = self.predict(exog).to_numpy(), 1.0 if rows.weight is None else rows.weight
        rows.warn_of_assumptions()
        return self._results.family.get_distribution(mean, scale, weight, **trials)

    def _coded(self, data: Any) -> Rows:
        return cast(Rows, self._fitter.prediction_rows(data, self._model).coded)


def _suits_statsmodels(fitter: DesignFitter, model: Models, mask: Array) -> bool:
    """Whether its columns and rows are all there is to the model, and identify it."""
    is_identified = 0 < mask.sum() == fitter.coefficient_mask(model).sum()
    return is_identified and fitter.criterion_nobs == len(fitter.design.endog)


def fit_ols(fitter: DesignFitter, model: Models, mask: Array) -> Submodel:
    """A least-squares candidate; if it can be, as statsmodels' OLS or WLS."""
    if _suits_statsmodels(fitter, model, mask) and fitter.covariance.dispersion == 1:
        return _RegressionResults(fitter, model, mask)
    return CandidateResults(fitter, model, mask)


def fit_glm(fitter: DesignFitter, model: Models, mask: Array, family: Any) -> Submodel:
    """A GLM's candidate; if it can be, as the GLM of this statsmodels `family`."""
    if _suits_statsmodels(fitter, model, mask):
        return _GLMResults(fitter, model, mask, family)
    return CandidateResults(fitter, model, mask)
