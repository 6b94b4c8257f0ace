"""Models that were fitted elsewhere, as a fitter whose fits are already made."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.candidates.terms import FormulaTerms, TermLayout
from modelavg.design import Listing, Term
from modelavg.distributions.base import ZeroPart
from modelavg.engines.absorption import many_dummies
from modelavg.engines.base import Fitter
from modelavg.engines.covariance import Covariance, between_df
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    LinearEstimates,
    PredictionRows,
    Predictions,
)
from modelavg.engines.external.matching import criterion_nobs, likelihood_objection
from modelavg.engines.external.record import FittedModel, Origin, same
from modelavg.engines.external.sandwich import PrefittedFullFit, with_sandwich
from modelavg.engines.full_fit import FullFit
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.numerics.subset_regression import SubsetRegression


class PrefittedModels(Fitter):
    """The parameters are the coefficients themselves. A model is known by its place in the list."""

    has_linear_estimates = False

    def __init__(self, fits: Mapping[str, FittedModel], nobs: int | None) -> None:
        self.fits, every = fits, list(fits.values())
        term_of = {name: term for fit in every for name, term in zip(fit.names, fit.terms)}
        self.names = sorted(term_of, key=lambda name: term_of[name] != "")
        self.coefficient_terms = [term_of[name] for name in self.names]
        if not self.names:
            raise ValueError("No model has a coefficient, so there is nothing to average.")
        samples = [fit.sample for fit in every if fit.sample is not None]
        self.response, self.weight = samples[0].response if samples else "not given", None
        # Bare estimates need not say how many rows they had.
        self.nobs = max(fit.nobs or 0 for fit in every) or nobs or np.nan  # type: ignore[assignment]
        self._criterion_nobs = nobs or next(filter(None, map(criterion_nobs, every)), self.nobs)
        # An alpha, say, is averaged only if it means the same in every model.
        if len({(fit.kind, fit.family_names) for fit in every}) == 1:
            self.family_names = every[0].family_names
        columns = np.array([[name in fit.names for name in self.names] for fit in every])
        order, common = np.argsort(~columns.all(axis=0), kind="stable"), columns.all(axis=0).sum()
        self.n_kept = len(self.family_names) + int(common)
        self.positions = len(self.family_names) + np.argsort(order)
        self._optional_columns = columns[:, order[common:]]
        self.layout = self._layout(columns, order[common:])
        #: As for a design whose columns are all independent.
        self.regression = SubsetRegression(np.eye(self.layout.n_optional + 1), 1e-11)
        self.title = " / ".join(dict.fromkeys(fit.kind for fit in every))
        self.covariance = _common_covariance(every)
        self.quasi = max(fit.pseudo_likelihood for fit in every)
        if len({fit.quantile for fit in every}) == 1:
            self.quantile = every[0].quantile
        parts = {fit.zero_part for fit in every}  # beside extra zeros, a hurdle is renamed
        self.zero_part = next((part for part in ZeroPart if part in parts), None)
        # statsmodels counts the error variance for some kinds only. All must count alike.
        self.n_scale_params = min(
            (f.uncounted for f in every if f.uncounted is not None), default=0
        )
        if len({fit.predictor_scale for fit in every}) == 1:
            self.predictor_scale = every[0].predictor_scale
        shared = (fact for fact in every[0].facts if all(fact in fit.facts for fit in every))
        self.facts = tuple(fact for fact in shared if fact not in self.covariance.facts)
        self.no_likelihood = likelihood_objection(fits)
        self._full = self._encompassing()
        self.notes = tuple(self._notes(nobs))

    def _notes(self, nobs: int | None) -> Iterator[str]:
        yield from dict.fromkeys(note for fit in self.fits.values() for note in fit.notes)
        if unsettled := [label for label, fit in self.fits.items() if not fit.converged]:
            message = (
                f"{listing(unsettled)} did not converge to a maximum, so the weights may be wrong. "
                "Fit again, by maximum likelihood, with a larger maxiter or another optimiser."
            )
            yield warn(message, ConvergenceWarning)
        series = {label: fit for label, fit in self.fits.items() if fit.forecast}
        if flat := [label for label, fit in series.items() if np.isnan(fit.cov).any()]:
            message = (
                f"statsmodels found no standard errors for {listing(flat)}, so the coefficients' "
                "errors are NaN. The weights and the forecasts do not need them."
            )
            yield warn(message, ConvergenceWarning)
        if nobs is not None:
            yield f"The n of BIC and AICc is {nobs:,}, as given."
        if self._full is None:
            yield "None of the models contains all the others, so none is the full one."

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

    def _encompassing(self) -> int | None:
        """The model with every coefficient, unless one of another form fits better than it does."""
        fits = list(self.fits.values())
        whole = [position for position, fit in enumerate(fits) if len(fit.names) == len(self.names)]
        if self.no_likelihood or self.quasi or not whole:
            return whole[0] if len(whole) == 1 else None
        best = max(whole, key=lambda position: fits[position].llf)
        rivals = (fit.llf for fit in fits if not _differ_only_in_terms(fit, fits[best]))
        # It may end at a boundary, where it is a rival but for the solver's tolerance.
        return best if max(rivals, default=-np.inf) <= fits[best].llf + 1e-6 else None

    def of(self, models: Models) -> list[FittedModel]:
        assert models.positions is not None
        every = list(self.fits.values())
        return [every[position] for position in models.positions]

    def loglike(self, models: Models) -> Array:
        return np.array([np.nan if self.no_likelihood else fit.llf for fit in self.of(models)])

    def is_fitted(self, models: Models) -> Array:
        return np.ones(len(models), dtype=bool)

    def n_params(self, models: Models) -> Array:
        scale = self.n_scale_params
        return np.array([f.n_params - scale * (f.uncounted is not None) for f in self.of(models)])

    @property
    def criterion_nobs(self) -> int:
        return self._criterion_nobs

    def exact_fits(self, models: Models) -> Array:
        return np.array([fit.exact for fit in self.of(models)])

    def coordinates(self, combinations: Array) -> Array:
        ordered = combinations[:, np.argsort(self.positions)]
        return np.pad(ordered, ((0, 0), (len(self.family_names), 0)))

    def positions_of(self, fit: FittedModel) -> Array:
        """Where its coefficients are in the parameter vector."""
        where = dict(zip(self.names, self.positions))
        return np.array([where[name] for name in fit.names], dtype=np.intp)

    def parameter_positions(self, fit: FittedModel) -> Array:
        """The same for all its `params`, of which the family's come last."""
        return np.append(self.positions_of(fit), np.arange(len(self.family_names)))

    def submodel(self, model: Models | None) -> Any:
        (fit,) = self.of(self.full_candidate if model is None else model)
        if fit.results is None and fit.origin is not None:
            return fit.origin.fitter.submodel(fit.origin.model)
        return fit.results

    def origins(self) -> list[Origin]:
        """Each of the models, as another fitter would refer to it."""
        names = pd.Index(self.names)
        return [
            Origin(self, self.listed(np.array([position])), names.get_indexer(fit.names))
            for position, fit in enumerate(self.fits.values())
        ]

    def families(self, models: Models) -> Array:
        """What the user called each model's family, or else its kind."""
        return np.array([fit.family_label or fit.kind for fit in self.of(models)], dtype=object)

    @property
    def has_full(self) -> bool:
        return self._full is not None

    @property
    def full_candidate(self) -> Models:
        return self.largest if self._full is None else self.listed(np.array([self._full]))

    @property
    def largest(self) -> Models:
        """The best of the models with the most parameters."""
        sizes = [(fit.n_params, fit.llf) for fit in self.fits.values()]
        return self.listed(np.array([sizes.index(max(sizes))]))

    def listed(self, positions: Array) -> Models:
        """The models at these places in the list."""
        return Models.of_columns(self._optional_columns[positions], positions)

    @property
    def is_nested(self) -> bool:
        """Whether each model is the full one with some coefficients held at 0."""
        return self.has_full and self.unlike_fits is None

    @property
    def unlike_fits(self) -> tuple[str, str] | None:
        """The labels of two fits that differ in more than their terms, if any do."""
        (label, first), *others = self.fits.items()
        pairs = ((label, other) for other, fit in others if not _differ_only_in_terms(fit, first))
        return next(pairs, None)

    def full_fit(self) -> FullFit:
        """The full model's estimates, for Wald statistics."""
        (full,) = self.of(self.full_candidate)
        order = np.argsort(self.parameter_positions(full))
        cov = self.estimator().moments(self.full_candidate, np.ones(1)).within
        return PrefittedFullFit(full, order, self.n_kept, cov)

    @cached_property
    def n_many_dummies(self) -> int:
        """As for a design, among the columns that every model has."""
        columns = next(iter(self.fits.values())).regressors
        kept = compress(self.names, self.kept_mask)
        return many_dummies([columns[name].values for name in kept if name in columns])

    @property
    def has_sandwich_tests(self) -> bool:
        return self.is_nested

    def with_sandwiches(self) -> PrefittedModels:
        """The same fitter, with the default sandwich for the fits that have no robust errors."""
        other = copy.copy(self)
        other.fits = {label: with_sandwich(fit) for label, fit in self.fits.items()}
        other.covariance = _common_covariance(list(other.fits.values()))
        return other

    @property
    def interval_method(self) -> str:
        is_mixed = (f.groups is not None and f.cov_type == "nonrobust" for f in self.fits.values())
        return "t, with degrees of freedom that count groups" if any(is_mixed) else ""

    def interval_estimates(self, model: Models, rows: Array) -> LinearEstimates:
        (fit,) = self.of(model)
        return self.estimator().project(model, rows)._replace(df=np.array([_interval_df(fit)]))

    def full_estimates(self, rows: Array) -> LinearEstimates:
        return self.interval_estimates(self.full_candidate, rows)

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        (full,) = self.of(self.full_candidate)
        predictions = self.estimator().predict(self.full_candidate, rows)
        return predictions._replace(df=np.array([_interval_df(full)]))

    @property
    def index(self) -> pd.Index:
        """The labels of the sample's rows."""
        samples = [fit.sample for fit in self.fits.values() if fit.sample is not None]
        labelled = (sample.index for sample in samples if sample.index is not None)
        return next(labelled, pd.RangeIndex(len(samples[0].endog)))


def _interval_df(fit: FittedModel) -> float:
    """Those of the fit's own intervals, unless it has groups of rows and they do not count them."""
    columns = [regressor.values for regressor in fit.regressors.values()]
    if fit.groups is None or not columns or fit.interval_df <= fit.groups.max(axis=1).min():
        return float(fit.interval_df)
    return between_df(fit.groups, np.column_stack(columns))


def _common_covariance(fits: list[FittedModel]) -> Covariance:
    kind, groups = " / ".join(dict.fromkeys(fit.cov_type for fit in fits)), fits[0].groups
    is_shared = groups is not None and all(
        fit.groups is not None and np.array_equal(fit.groups, groups) for fit in fits
    )
    if kind != "cluster" or not is_shared:
        return Covariance(kind)
    widest = max(fits, key=lambda fit: len(fit.names))
    return Covariance(kind, {"groups": groups}, cluster_df=_interval_df(widest))


def _differ_only_in_terms(first: FittedModel, second: FittedModel) -> bool:
    def form(fit: FittedModel) -> tuple[Any, ...]:
        others = fit.n_params - len(fit.names)
        family = type(fit.distribution) if fit.origin is None else fit.kind
        return family, others, fit.quantile, fit.no_likelihood, tuple(fit.offsets)

    return form(first) == form(second) and all(
        same(values, second.offsets[role]) for role, values in first.offsets.items()
    )


class PrefittedEstimator(BatchEstimator):
    def __init__(self, fitter: PrefittedModels) -> None:
        super().__init__(len(fitter.family_names) + len(fitter.names))
        self.fitter = fitter

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        for position, fit in enumerate(self.fitter.of(models)):
            yield np.array([position]), self._batch(fit, self.fitter.parameter_positions(fit))

    def _batch(self, fit: FittedModel, index: Array) -> CandidateFits:
        """One fit, whose parameters stand at `index`. A sandwich holds the dispersion already."""
        order, dispersion = np.argsort(index), self.fitter.covariance.dispersion
        cov = fit.cov[np.ix_(order, order)] * (dispersion if fit.cov_type == "nonrobust" else 1.0)
        batch = index[None, order], fit.params[None, order], cov[None]
        return CandidateFits(*batch, fit.llf, scale=dispersion * fit.scale, df=fit.df)
