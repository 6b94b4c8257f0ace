"""The fitter of `Custom`: the user's function fits each candidate, and its results are checked."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, Rows
from modelavg.design.frames import package_of
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.links import LINKS, Identity, Link
from modelavg.engines.batches import JobLimits
from modelavg.engines.covariance import Covariance
from modelavg.engines.estimates import CandidateFits, PredictionRows, Predictions, Status
from modelavg.engines.external.reading import read
from modelavg.engines.external.record import FittedModel, same
from modelavg.engines.external.sandwich import judged
from modelavg.engines.external.statsmodels_parts import unlabelled
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.reduction import reduce_design
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.exceptions import ConvergenceWarning, listing, silenced, warn
from modelavg.numerics.workers import Workers

#: The most values of regressors behind the results that are kept.
_MOST_KEPT = 2**23


class CustomFit(NamedTuple):
    results: Any
    #: What more is known of it, if it is statsmodels' own.
    known: FittedModel | None
    #: The coefficients and then the other parameters, with their estimates.
    names: list[str]
    family_names: tuple[str, ...]
    params: Array
    cov: Array
    llf: float

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.llf + self.params.sum() + self.cov.sum()))

    @property
    def link(self) -> Link | None:
        """The link, if the mean is known to follow from it and the coefficients alone."""
        known = self.known
        if known is None or known.response is None or not known.response.is_plain:
            return None
        return None if known.offsets or set(known.names) != set(self.names) else known.link


def read_custom(results: Any, exog: Mapping[str, Array], constant: str | None) -> CustomFit:
    """Of the columns that the function was given, only the `constant` may lack a coefficient."""
    try:
        given, llf = results.params, float(results.llf)
        cov = np.array(unlabelled(results).cov_params(), float)
    except (AttributeError, NotImplementedError) as error:
        raise TypeError(
            f"The function of Custom returned a {type(results).__name__}, which must have "
            f"`params`, `cov_params()` and `llf`. {error}"
        ) from None
    params = np.array(given, float)
    if params.ndim != 1 or cov.shape != params.shape * 2:
        raise ValueError(
            f"The function of Custom must give a vector of `params` and their covariance matrix, "
            f"but gave the shapes {params.shape} and {cov.shape}."
        )
    known, columns = _known(results), list(exog)
    labels = _labels(given, known, exog)
    if absent := [name for name in columns if name not in labels and name != constant]:
        raise ValueError(
            f"The function of Custom gave no coefficient for {listing(absent)}. Return `params` "
            "as a Series, labelled by the columns of exog."
        )
    names, others = [n for n in columns if n in labels], [n for n in labels if n not in columns]
    order = np.array([labels.index(name) for name in names + others], dtype=np.intp)
    if known is not None and np.isfinite(known.llf):
        llf = known.llf  # at the maximum over a GLM's scale
    return CustomFit(results, known, names, tuple(others), params[order], cov[order][:, order], llf)


def _known(results: Any) -> FittedModel | None:
    if package_of(results) != "statsmodels":
        return None
    try:
        return read(results)
    except (TypeError, ValueError):
        return None


def _labels(params: Any, known: FittedModel | None, exog: Mapping[str, Array]) -> list[str]:
    """The parameters' own labels if those name a column. Else the coefficients come first."""
    columns = list(exog)
    labels = list(map(str, params.index.tolist())) if isinstance(params, pd.Series) else []
    if known is not None:
        labels = labels or [*known.names, *known.family_names]
        if not isinstance(known.model.data.orig_exog, pd.DataFrame):
            labels = [_column_behind(label, known, exog) for label in labels]
    if len(labels) == len(params) and (not columns or set(labels) & set(columns)):
        return labels
    others = [f"param {k + 1}" for k in range(len(params) - len(columns))]
    return (columns + others)[: len(params)]


def _column_behind(label: str, known: FittedModel, exog: Mapping[str, Array]) -> str:
    """statsmodels numbers the columns of an array, and its x1 need not be the user's."""
    if label not in known.regressors:
        return label
    values = known.regressors[label].values
    return next((name for name in exog if same(values, exog[name])), f"own {label}")


def mean_at(results: Any, exog: pd.DataFrame) -> Array:
    return np.asarray(results.predict(exog), float).reshape(len(exog))


def link_of(fit: CustomFit, exog: pd.DataFrame) -> tuple[Link, str]:
    """The link that the predictions follow, as far as they follow one, and why there are none."""
    if fit.link is not None:
        return fit.link, ""
    if fit.known is not None and fit.known.offsets:
        return Identity(), "their `predict` does not know the offset of a row"
    if not hasattr(fit.results, "predict"):
        return Identity(), "the results of the function have no `predict`"
    try:
        mean = mean_at(fit.results, exog)
    except Exception as error:  # the user's code
        return Identity(), f"their `predict(exog)` gives no number for each row ({error})"
    linear = exog[fit.names].to_numpy() @ fit.params[: len(fit.names)]
    with np.errstate(all="ignore"):
        return max(LINKS.values(), key=lambda link: follows(mean, link.inverse(linear)).sum()), ""


def follows(mean: Array, by_link: Array) -> Array:
    return np.isclose(mean, by_link, rtol=1e-7, atol=1e-12 * abs(mean).max(initial=0))


class Pilot(NamedTuple):
    """The first fit, which shows what kind of model the function fits. It is not made twice."""

    columns: tuple[int, ...]
    fit: CustomFit

    def __reduce__(self) -> tuple[Any, ...]:
        return Pilot, (self.columns, self.fit._replace(results=None, known=None))


class KeptResults(dict[tuple[int, ...], Any]):
    """The user's results by their columns, for their `predict`. What is not here is fitted again:
    past a limit on their size, and after pickling, which they may not survive."""

    size = 0

    def keep(self, columns: tuple[int, ...], results: Any, size: int) -> None:
        if self.size < _MOST_KEPT:
            self[columns], self.size = results, self.size + size

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptResults, ()


class CustomFitter(LikelihoodFitter):
    """A model is known here by its columns of the design."""

    family: Any
    takes_starts = False
    #: The function may take any time, and threads would only wait for each other.
    job_limits = JobLimits(least_cost=1, most_sent=np.inf)
    #: The distribution, if the function fits counts whose mean fixes their variance.
    _counts: ExponentialFamily | None = None

    def __init__(self, family: Any, design: Design, kept: frozenset[int]) -> None:
        self.family, self.design = family, design
        self._pilot = self._first_fit(kept)
        first, constant = self._pilot.fit, design.intercept
        self.has_intercept = constant is None or design.columns[constant] in first.names
        super().__init__(family, design, kept, first.family_names)
        self.link, self._no_mean = link_of(first, self._frame(self._pilot.columns))
        self.title, self.no_residuals, self._criterion_nobs = "Custom", self._no_mean, self.nobs
        self._follows_link = first.link is not None
        if first.known is not None:
            self._learn_from(first.known, len(first.params))
        self._results, self._first_error = KeptResults(), ""

    def _learn_from(self, known: FittedModel, n_params: int) -> None:
        """Take from statsmodels' results what `params`, `cov_params()` and `llf` do not tell."""
        self.title, self.predictor_scale = f"Custom, {known.kind}", known.predictor_scale
        self.n_scale_params = max(known.n_params - n_params, 0)
        self.no_residuals = self._no_mean or known.no_residuals
        self._criterion_nobs = known.criterion_nobs or self.nobs
        counts, sample = known.distribution, known.sample
        if isinstance(counts, ExponentialFamily) and counts.support.discrete and sample is not None:
            is_plain = same(sample.endog, self.endog) and (sample.weight == 1).all()
            if is_plain and self._follows_link and not self.family_names:
                self._counts, self.has_fixed_scale, self.bounds = counts, True, counts.bounds
        if known.no_likelihood:
            self.no_likelihood = f"The model of Custom {known.no_likelihood}"
        elif reason := judged(known).pseudo_likelihood:
            self.no_likelihood = f"{reason} Use a built-in family, which allows for that."

    def with_covariance(self, covariance: Covariance) -> Any:
        other: Any = super().with_covariance(covariance)
        other._results = KeptResults()
        return other

    def _first_fit(self, kept: frozenset[int]) -> Pilot:
        """The full model or, if that cannot be fitted, the kept terms and one more column."""
        with silenced():
            reduction = reduce_design(self.design, kept)
        columns, regression = reduction.estimable_columns, reduction.regression
        optional = columns[reduction.n_kept :][regression.basis]
        sizes = [len(optional), 1] if len(optional) <= regression.max_width else [1]
        for size in sizes:
            tried = tuple(
                sorted([*columns[: reduction.n_kept].tolist(), *optional[:size].tolist()])
            )
            try:
                results = self.family.fit(self._response(), self._frame(tried))
            except Exception as error:  # the user's code
                failure = error
            else:
                return Pilot(tried, self._read(results, tried))
        raise ValueError(
            f"The function of Custom failed on {listing(self._frame(tried))}: "
            f"{type(failure).__name__}: {failure}"
        ) from failure

    def _response(self) -> pd.Series:
        design = self.design
        return pd.Series(design.endog, design.sample.index, name=design.response, copy=True)

    def _frame(self, columns: tuple[int, ...], rows: Rows | None = None) -> pd.DataFrame:
        rows = self.design.sample if rows is None else rows
        names = [self.design.columns[column] for column in columns]
        return pd.DataFrame(rows.exog[:, list(columns)], rows.index, names)

    def _read(self, results: Any, columns: tuple[int, ...]) -> CustomFit:
        names, intercept = self.design.columns, self.design.intercept
        constant = names[intercept] if intercept in columns else None
        exog = {names[column]: self.design.sample.exog[:, column] for column in columns}
        return read_custom(results, exog, constant)

    @property
    def criterion_nobs(self) -> int:
        return self._criterion_nobs

    def scaled(self, exog: Array) -> Array:
        """With no intercept to make up for it, the columns cannot be centred."""
        if not self.has_intercept:
            exog = np.where(np.arange(exog.shape[1]) == self.design.intercept, 0.0, exog)
        return super().scaled(exog)

    def _columns(self, index: Array) -> tuple[int, ...]:
        intercept: Any = [] if self.has_intercept else [self.design.intercept]
        return tuple(sorted([*self.columns[np.isin(self.positions, index)].tolist(), *intercept]))

    def _call(self, columns: tuple[int, ...]) -> CustomFit | None:
        """One candidate's fit, or None if the function raises an error or gives no estimates."""
        fit = self._pilot.fit
        if columns != self._pilot.columns or fit.results is None:
            try:
                results = self.family.fit(self._response(), self._frame(columns))
            except Exception as error:  # the user's code
                self._first_error = self._first_error or f" ({type(error).__name__}: {error})"
                return None
            fit = self._read(results, columns)
        names = [self.design.columns[column] for column in columns if column in self.columns]
        if (fit.names, fit.family_names) != (names, self.family_names):
            raise ValueError(
                "The function of Custom must give every candidate the same parameters beside its "
                f"coefficients, but gave {listing([*fit.names, *fit.family_names])} in place of "
                f"{listing([*names, *self.family_names])}."
            )
        self._keep(columns, fit.results)
        return fit if fit.is_finite else None

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        params, cov = np.zeros(index.shape), np.zeros((*index.shape, index.shape[1]))
        figures = np.tile([np.nan, np.nan, np.inf, 1.0], (len(index), 1))
        coefficients = dict(zip(self.names, self.coefficient_coordinates()))
        for k, positions in enumerate(index):
            if (fit := self._call(self._columns(positions))) is None:
                continue
            rows = np.vstack([*(coefficients[n] for n in fit.names), self.family_coordinates()])
            inverse = np.linalg.inv(rows[:, positions])
            params[k] = inverse @ fit.params
            cov[k] = inverse @ fit.cov @ inverse.T
            figures[k, 0] = fit.llf
            if fit.known is not None:
                figures[k, 1:] = fit.known.scale, fit.known.df, fit.known.converged
        llf, scale, df, converged = figures.T
        status = np.where(np.isnan(llf), Status.NOT_CONVERGED, Status.CONVERGED)
        return CandidateFits(index, params, cov, llf, status, scale, df, {"converged": converged})

    def shares_fits(self, in_threads: bool) -> bool:
        return Workers.current().n_jobs == 1 or self._can_be_sent

    @cached_property
    def _can_be_sent(self) -> bool:
        """The function may hold what no other process can, such as an open file."""
        try:
            pickle.dumps(self.family)
        except (pickle.PicklingError, TypeError):
            return False
        return True

    def fit_cost(self, n_params: float) -> float:
        return 20 * super().fit_cost(n_params)  # about what one statsmodels GLM takes

    def failures(self, models: Models) -> dict[str, Array]:
        failures = super().failures(models)
        if failures[self.failure].any() and not self._first_error:  # a worker may have met it
            self._call(self._columns(self.fit_of(models[failures[self.failure]][:1]).index[0]))
        reason = f"an error or no finite estimates from the function{self._first_error}"
        return {reason: failures.pop(self.failure), **failures}

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        unsettled = self._by_model(models, lambda fits: fits.statistics["converged"]) == 0
        if weights[unsettled].sum() <= NEGLIGIBLE:
            return ()
        message = (
            f"statsmodels reports no convergence in {share_of_candidates(weights[unsettled])}, so "
            "the average may be wrong. The column `converged` of `models` marks them."
        )
        return (warn(message, ConvergenceWarning),)

    def check_mean(self) -> None:
        if self._no_mean:
            raise TypeError(
                f"These models predict no mean: {self._no_mean}. Use predict(which='linear')."
            )

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        if self._counts is None:
            return np.full(mean.shape, np.nan)
        return fits.scale[:, None] * self._counts.variance_function(mean)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """The user's own means. Their errors are known only where they follow the link."""
        by_link = super().predict(fits, rows)
        if self._follows_link or self._no_mean or not len(rows):
            return by_link
        assert rows.coded is not None
        coded = replace(rows.coded, exog=np.nan_to_num(rows.coded.exog))
        mean = np.array([self._mean(self._columns(positions), coded) for positions in fits.index])
        gaps = np.where(follows(mean, by_link.mean), 0.0, np.nan)
        return by_link._replace(
            mean=mean, var=by_link.var + gaps, linear_var=by_link.linear_var + gaps
        )

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        if not self._follows_link:
            return super().means(fits, rows)
        with np.errstate(all="ignore"):
            return self.link.inverse(fits.linear(rows.exog, rows.offset))

    def _mean(self, columns: tuple[int, ...], rows: Rows) -> Array:
        if (results := self._results.get(columns)) is None:
            results = self.family.fit(self._response(), self._frame(columns))
            self._keep(columns, results)
        return mean_at(results, self._frame(columns, rows))

    def _keep(self, columns: tuple[int, ...], results: Any) -> None:
        if not (self._follows_link or self._no_mean):
            self._results.keep(columns, results, self.nobs * (len(columns) + 1))
