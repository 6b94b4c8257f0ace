"""A family whose candidates are fitted by the user's own function."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design, Rows
from modelavg.design.environment import dumps
from modelavg.engines.covariance import Covariance
from modelavg.engines.estimates import CandidateFits, PredictionRows, Predictions, Status
from modelavg.engines.external.custom_results import (
    CustomFit,
    follows,
    link_of,
    mean_at,
    read_custom,
)
from modelavg.engines.external.record import FittedModel
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.reduction import reduce_design
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.exceptions import ConvergenceWarning, InferenceWarning, listing, silenced, warn
from modelavg.families.base import Family

#: The most values of regressors behind the results that are kept.
_MOST_KEPT = 2**23


@dataclass(frozen=True, repr=False)
class Custom(Option, Family):
    r"""Any model with a likelihood, fitted by a function of yours.

    .. math:: w_k \propto \text{prior}_k \exp(\text{llf}_k - \text{penalty}(m_k) / 2)

    Here :math:`m_k` is the length of candidate k's ``params``. Those beyond the coefficients, such
    as a shape or a scale, must be the same in every candidate, and go to ``family_params``.

    Parameters
    ----------
    fit : callable
        ``fit(endog, exog)`` gets a Series and a frame with the data's index, and returns anything
        with ``params``, ``cov_params()`` and ``llf``. If ``params`` has no labels, the coefficients
        come first. The result's ``predict(exog)`` is used if it has one. For weights, groups or
        an offset, look them up by ``endog.index``.

    References
    ----------
    Buckland, Burnham and Augustin (1997), Model selection: an integral part of inference,
    *Biometrics* 53.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import fair
    >>> from statsmodels.othermod.betareg import BetaModel
    >>> data = fair.load_pandas().data.iloc[::20]
    >>> beta = ma.Custom(lambda endog, exog: BetaModel(endog, exog).fit(disp=False))
    >>> formula = "I(rate_marriage / 6) ~ religious + children"
    >>> list(ma.ModelAverage.from_formula(formula, data, family=beta).fit().family_params.index)
    ['precision']
    """

    fit: Callable[[pd.Series, pd.DataFrame], Any]

    def __post_init__(self) -> None:
        if not callable(self.fit):
            raise TypeError(f"fit must be a function of (endog, exog), not {self.fit!r:.60}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (dumps(self.fit),)  # plain pickle refuses a lambda

    def _bind(self, design: Design, kept: frozenset[int]) -> CustomFitter:
        if design.sample.weight is not None or design.sample.offset is not None:
            raise ValueError(
                "Custom passes only endog and exog, so it takes no sample_weight or offset. Read "
                "them inside your function, as in data.loc[endog.index, 'weight']."
            )
        return CustomFitter(self, design, kept)


def _restore(fit: bytes) -> Custom:
    return Custom(pickle.loads(fit))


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

    family: Custom

    def __init__(self, family: Custom, design: Design, kept: frozenset[int]) -> None:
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
        if known.no_likelihood:
            message = f"The weights may be wrong. The model of Custom {known.no_likelihood}"
            self.notes += (warn(message, InferenceWarning),)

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
        sizes = [len(optional)] * (len(optional) <= regression.max_width) + [1]
        for size in sizes:
            own = tuple(sorted([*columns[: reduction.n_kept].tolist(), *optional[:size].tolist()]))
            try:
                results = self.family.fit(self._response(), self._frame(own))
            except Exception as error:  # the user's code
                failure = error
            else:
                return Pilot(own, self._read(results, own))
        raise ValueError(
            f"The function of Custom failed on {listing(self._frame(own))}: "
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
        return read_custom(results, self._frame(columns), constant)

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
        coefficients = dict(zip(self.names, self.coordinates(np.eye(len(self.names)))))
        for k, own in enumerate(index):
            if (fit := self._call(self._columns(own))) is None:
                continue
            rows = np.vstack([*(coefficients[n] for n in fit.names), self.family_coordinates()])
            inverse = np.linalg.inv(rows[:, own])
            params[k], cov[k], figures[k, 0] = (
                inverse @ fit.params,
                inverse @ fit.cov @ inverse.T,
                fit.llf,
            )
            if fit.known is not None:
                figures[k, 1:] = fit.known.scale, fit.known.df, fit.known.converged
        llf, scale, df, converged = figures.T
        status = np.where(np.isnan(llf), Status.NOT_CONVERGED, Status.CONVERGED)
        return CandidateFits(index, params, cov, llf, status, scale, df, {"converged": converged})

    def fit_cost(self, n_params: float) -> float:
        return 20 * super().fit_cost(n_params)  # about what one statsmodels GLM takes

    def failures(self, models: Models) -> dict[str, Array]:
        (failed,) = super().failures(models).values()
        return {f"an error or no finite estimates from the function{self._first_error}": failed}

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
        return np.full(mean.shape, np.nan)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """The user's own means. Their errors are known only where they follow the link."""
        found = super().predict(fits, rows)
        if self._follows_link or self._no_mean or not len(rows):
            return found
        assert rows.coded is not None
        coded = replace(rows.coded, exog=np.nan_to_num(rows.coded.exog))
        mean = np.array([self._mean(self._columns(own), coded) for own in fits.index])
        gaps = np.where(follows(mean, found.mean), 0.0, np.nan)
        return found._replace(mean=mean, var=found.var + gaps, linear_var=found.linear_var + gaps)

    def _mean(self, columns: tuple[int, ...], rows: Rows) -> Array:
        if (results := self._results.get(columns)) is None:
            results = self.family.fit(self._response(), self._frame(columns))
            self._keep(columns, results)
        return mean_at(results, self._frame(columns, rows))

    def _keep(self, columns: tuple[int, ...], results: Any) -> None:
        if not (self._follows_link or self._no_mean):
            self._results.keep(columns, results, self.nobs * (len(columns) + 1))
