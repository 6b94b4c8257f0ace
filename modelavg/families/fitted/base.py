"""Models that were fitted elsewhere, as a fitter whose fits are already made."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms, TermLayout
from modelavg.candidates.units import Models
from modelavg.design import Listing, Term
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.families.base import Fitter
from modelavg.families.covariance import Covariance
from modelavg.families.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
)
from modelavg.families.fitted.reading import FittedModel
from modelavg.kernels.mixture import RowDistributions


class PrefittedModels(Fitter):
    """The parameters are the coefficients themselves. A model is known by its place in the list."""

    def __init__(self, fits: Mapping[str, FittedModel]) -> None:
        self.fits, every = fits, list(fits.values())
        self.sample = next((f for f in every if f.sample.index is not None), every[0]).sample
        self.response, self.nobs, self.weight = self.sample.response, self.sample.nobs, None
        term_of = {name: term for fit in every for name, term in zip(fit.names, fit.terms)}
        self.names = sorted(term_of, key=lambda name: term_of[name] != "")
        self.coefficient_terms = [term_of[name] for name in self.names]
        if not self.names:
            raise ValueError("No model has a coefficient, so there is nothing to average.")
        columns = np.array([[name in fit.names for name in self.names] for fit in every])
        order = np.argsort(~columns.all(axis=0), kind="stable")
        self.n_kept, self.positions = int(columns.all(axis=0).sum()), np.argsort(order)
        self.layout = self._layout(columns, order[self.n_kept :])
        self.title = " / ".join(dict.fromkeys(fit.kind for fit in every))
        kinds = (getattr(fit.results, "cov_type", "nonrobust") for fit in every)
        self.covariance = Covariance(" / ".join(dict.fromkeys(kinds)))
        # statsmodels counts the error variance for some kinds only. All must count alike.
        self._counted = int(any(fit.counts_scale for fit in every))
        self.n_scale_params = int(every[0].scaled) - self._counted
        self._full = _encompassing(every, len(self.names))
        if unsettled := [label for label, fit in fits.items() if not fit.converged]:
            message = (
                f"statsmodels reports that {listing(unsettled)} did not converge, so the weights "
                "may be wrong. Fit again with a larger maxiter or another optimiser."
            )
            self.notes += (warn(message, ConvergenceWarning),)
        if self._full is None:
            self.notes += ("None of the models contains all the others, so none is the full one.",)

    def _layout(self, columns: Array, optional: Array) -> TermLayout:
        """The terms, as if the models had been listed as formulas."""
        term_of = np.array(self.coefficient_terms, dtype=object)
        names = list(dict.fromkeys(filter(None, term_of)))
        terms = tuple(Term(name, tuple(np.flatnonzero(term_of == name))) for name in names)
        members = np.array([[name in f.terms for name in names] for f in self.fits.values()], bool)
        return TermLayout(
            FormulaTerms(terms, listing=Listing(tuple(self.fits), members, columns)),
            frozenset(np.flatnonzero(members.all(axis=0)).tolist()),
            np.ones(len(terms), dtype=bool),
            [np.flatnonzero(term_of[optional] == name) for name in names],
            [self.names[column] for column in optional],
            self.nobs,
            len(optional),
            columns[:, optional],
        )

    def of(self, models: Models) -> list[FittedModel]:
        assert models.positions is not None
        every = list(self.fits.values())
        return [every[position] for position in models.positions]

    def loglike(self, models: Models) -> Array:
        return np.array([fit.llf for fit in self.of(models)])

    def n_params(self, models: Models) -> Array:
        return np.array([fit.n_params + self._counted for fit in self.of(models)])

    def exact_fits(self, models: Models) -> Array:
        return np.array([fit.exact for fit in self.of(models)])

    def coordinates(self, combinations: Array) -> Array:
        return combinations[:, np.argsort(self.positions)]

    def estimator(self) -> Estimator:
        return PrefittedEstimator(self)

    @abstractmethod
    def predict(
        self, models: Models, estimator: Estimator, rows: PredictionRows
    ) -> Predictions: ...

    def predictive(
        self, models: Models, weights: Array, estimator: Estimator, rows: PredictionRows
    ) -> RowDistributions:
        return Estimator.predictive(estimator, models, weights, rows)

    def submodel(self, model: Models | None) -> Any:
        return self.of(self._full_candidate if model is None else model)[0].results

    @property
    def has_full(self) -> bool:
        return self._full is not None

    @property
    def _full_candidate(self) -> Models:
        columns = np.ones((1, self.layout.n_optional), dtype=bool)
        return Models(columns[:, :0], columns, np.array([self._full]))

    def _with_full_df(self, parts: Any) -> Any:
        """The degrees of freedom of the full model's own intervals."""
        results = self.submodel(None)
        df = getattr(results, "df_resid_inference", results.df_resid) if results.use_t else np.inf
        return parts._replace(df=np.array([df], dtype=float))

    def full_estimates(self, rows: Array) -> LinearEstimates:
        return self._with_full_df(self.estimator().project(self._full_candidate, rows))

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        return self._with_full_df(self.estimator().predict(self._full_candidate, rows))

    @property
    def _index(self) -> pd.Index:
        index = self.sample.index
        return pd.RangeIndex(len(self.sample.endog)) if index is None else index


def _encompassing(fits: list[FittedModel], width: int) -> int | None:
    """The model with every coefficient, unless one of another form fits better than it does."""
    whole = [position for position, fit in enumerate(fits) if len(fit.names) == width]
    if not whole:
        return None
    best = max(whole, key=lambda position: fits[position].llf)

    def form(fit: FittedModel) -> tuple[Any, ...]:
        return type(fit.family), fit.n_params - len(fit.names)

    rivals = (fit.llf for fit in fits if form(fit) != form(fits[best]))
    return best if max(rivals, default=-np.inf) <= fits[best].llf else None


class PrefittedEstimator(BatchEstimator):
    def __init__(self, fitter: PrefittedModels) -> None:
        super().__init__(len(fitter.names))
        self.fitter = fitter

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        where = dict(zip(self.fitter.names, self.fitter.positions))
        dispersion = self.fitter.covariance.dispersion
        for position, fit in enumerate(self.fitter.of(models)):
            index = np.array([where[name] for name in fit.names], dtype=np.intp)
            order = np.argsort(index)
            cov, scale = dispersion * fit.cov[np.ix_(order, order)], dispersion * fit.scale
            batch = index[None, order], fit.params[None, order], cov[None]
            yield np.array([position]), CandidateFits(*batch, fit.llf, scale=scale, df=fit.df)

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        return self.fitter.predict(models, self, rows)

    def predictive(self, models: Models, weights: Array, rows: PredictionRows) -> RowDistributions:
        return self.fitter.predictive(models, weights, self, rows)
