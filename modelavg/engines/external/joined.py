"""Candidates from several fitters in one table. Each is estimated and predicted by its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import RawVariables, Rows
from modelavg.distributions.links import Identity
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.distributions.weighted_mixture import WeightedMixture
from modelavg.engines.base import Fitter
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import (
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
    RandomEffectsChoice,
    in_order,
    on_link_scale,
)
from modelavg.engines.external.base import PrefittedModels
from modelavg.engines.external.record import FittedModel, Origin
from modelavg.engines.external.regressions import PrefittedRegressions
from modelavg.engines.full_fit import FullFit
from modelavg.engines.mean_sum import MeanSum
from modelavg.engines.parts import LogHazards, Regressors, SurvivalCurves
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.numerics.moments import Moments


class Source(NamedTuple):
    """A fitter, and its candidates that are in the table."""

    fitter: Fitter
    models: Models
    #: For each model in the table, its position among `models`, or else -1.
    positions: Array
    #: For each of the fitter's coefficients, its place in the table's parameter vector, or else -1.
    places: Array
    #: The table's parameters, as functions of the fitter's.
    coordinates: Array


@dataclass(frozen=True)
class JoinedRows(PredictionRows):
    """`exog` has each coefficient's column, and `offset` a column for each source."""

    #: The same rows as each source coded them, and `exog` as it was then.
    parts: tuple[PredictionRows, ...] = ()
    coded_exog: Any = None

    def __getitem__(self, which: Any) -> JoinedRows:
        rows = cast(JoinedRows, super().__getitem__(which))
        parts = tuple(part[which] for part in self.parts)
        return replace(rows, parts=parts, coded_exog=self.coded_exog[which])

    def added_to(self, total: PredictionRows | None, weights: Array) -> JoinedRows:
        row = cast(JoinedRows, super().added_to(total, weights))
        totals = total.parts if isinstance(total, JoinedRows) else [None] * len(self.parts)
        parts = tuple(part.added_to(each, weights) for part, each in zip(self.parts, totals))
        return replace(row, parts=parts, coded_exog=row.exog)

    def part(self, number: int, source: Source) -> PredictionRows:
        """One source's rows, with any change that an effect has made to the columns."""
        rows = self.parts[number]
        exog = rows.exog + (self.exog - self.coded_exog) @ source.coordinates
        first = sum(int(np.prod(part.offset.shape[1:])) for part in self.parts[:number])
        offset = self.offset[:, first : first + int(np.prod(rows.offset.shape[1:]))]
        return replace(rows, exog=exog, offset=offset.reshape(rows.offset.shape))


class JoinedModels(PrefittedModels):
    """The fits that were made elsewhere, if there are any, are one source between them."""

    def __init__(self, fits: Mapping[str, FittedModel], nobs: int | None) -> None:
        super().__init__(fits, nobs)
        self.sources = list(self._sources())
        fitters, first = [source.fitter for source in self.sources], next(iter(fits.values()))
        self.endog, self.weight, self.levels = fitters[0].endog, fitters[0].weight, first.levels
        self.link = getattr(fitters[0], "link", Identity())
        self.no_residuals = max(fitter.no_residuals for fitter in fitters)
        lows, highs = zip(*(fitter.bounds for fitter in fitters))
        self.bounds = min(lows), max(highs)
        self.absorbed_variance = max(fitter.absorbed_variance for fitter in fitters)
        is_testable = not self.has_random_effects or all(f.needs_design for f in fitters)
        self.has_fixed_scale = is_testable and all(f.has_fixed_scale for f in fitters)

    @property
    def has_random_effects(self) -> bool:
        return any(source.fitter.has_random_effects for source in self.sources)

    def _sources(self) -> Iterator[Source]:
        ours: dict[Fitter, dict[int, Origin]] = {}
        foreign: dict[int, str] = {}
        for position, (label, fit) in enumerate(self.fits.items()):
            if fit.origin is None:
                foreign[position] = label
            else:
                ours.setdefault(fit.origin.fitter, {})[position] = fit.origin
        for origins in ours.values():
            yield self._source(list(origins), list(origins.values()))
        if foreign:
            fits = {label: self.fits[label] for label in foreign.values()}
            fitter = PrefittedRegressions(fits, None)
            yield self._source(list(foreign), fitter.origins())

    def _source(self, members: list[int], origins: list[Origin]) -> Source:
        fitter, fits = origins[0].fitter, list(self.fits.values())
        positions, places = np.full(len(fits), -1), np.full(len(fitter.names), -1)
        positions[members] = np.arange(len(members))
        for position, origin in zip(members, origins):
            places[origin.coefficients] = self.positions_of(fits[position])
        rows = fitter.coefficient_coordinates()
        coordinates = np.zeros((self.n_kept + self.layout.n_optional, rows.shape[1]))
        coordinates[places[places >= 0]] = rows[places >= 0]
        if self.family_names:
            coordinates[: len(self.family_names)] = fitter.family_coordinates()
        columns = np.vstack([origin.model.columns for origin in origins])
        listed = np.arange(len(members)) if isinstance(fitter, PrefittedModels) else None
        return Source(fitter, Models.of_columns(columns, listed), positions, places, coordinates)

    def split(self, models: Models) -> Iterator[tuple[int, Array, Models]]:
        """For each source with some of the models: its number, a mask of them, and its own."""
        for number, source in enumerate(self.sources):
            positions = source.positions[models.positions]
            if (mask := positions >= 0).any():
                yield number, mask, source.models[positions[mask]]

    def _with_fitters(self, change: Callable[[Fitter], Fitter]) -> JoinedModels:
        other = copy.copy(self)
        other.sources = [source._replace(fitter=change(source.fitter)) for source in self.sources]
        return other

    def with_covariance(self, covariance: Covariance) -> JoinedModels:
        """Each source keeps its kind of covariance, and takes the dispersion."""
        dispersion = covariance.dispersion
        other = self._with_fitters(
            lambda fitter: fitter.with_covariance(replace(fitter.covariance, dispersion=dispersion))
        )
        other.covariance = covariance
        return other

    def with_sandwiches(self) -> JoinedModels:
        def with_sandwich(fitter: Fitter) -> Fitter:
            if isinstance(fitter, PrefittedModels):
                return fitter.with_sandwiches()
            ours = cast(DesignFitter, fitter)
            return ours if ours.covariance.robust else ours.with_covariance(ours.sandwich)

        other = self._with_fitters(with_sandwich)
        each = {s.fitter.covariance.kind: s.fitter.covariance for s in other.sources}
        other.covariance = Covariance(" / ".join(each)) if len(each) > 1 else each.popitem()[1]
        return other

    @property
    def has_sandwich_tests(self) -> bool:
        if self.is_nested and (whole := self._whole_source()) is not None:
            return cast(DesignFitter, whole[1].fitter).has_sandwich_tests
        return self.is_nested

    def estimator(self) -> Estimator:
        return JoinedEstimator(self)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        return tuple(
            note
            for number, mask, own_models in self.split(models)
            for note in self.sources[number].fitter.weight_notes(own_models, weights[mask])
        )

    @property
    def coefficient_scales(self) -> list[PredictorScale]:
        scales: dict[int, set[PredictorScale]] = {}
        for source in self.sources:
            for place, scale in zip(source.places, source.fitter.coefficient_scales):
                scales.setdefault(place, set()).add(scale)
        agreed = (scales[place] for place in self.positions)
        return [each.pop() if len(each) == 1 else PredictorScale.UNKNOWN for each in agreed]

    # The full model

    def _whole_source(self) -> tuple[int, Source] | None:
        """The source of the full model, if that is its own full model too."""
        ((number, _, model),) = self.split(self.full_candidate)
        fitter = (source := self.sources[number]).fitter
        is_whole = fitter.has_full and model.widths[0] == fitter.full_candidate.widths[0]
        return (number, source) if is_whole and isinstance(fitter, DesignFitter) else None

    def full_fit(self) -> FullFit:
        """A design of our own can be fitted again without a cluster."""
        whole = self._whole_source()
        if whole and whole[1].fitter.layout.optional_names == self.layout.optional_names:
            return cast(DesignFitter, whole[1].fitter).full_fit()
        return super().full_fit()

    @property
    def interval_method(self) -> str:
        """The full model's; or without one, any source's."""
        if self.has_full:
            ((number, _, _),) = self.split(self.full_candidate)
            return self.sources[number].fitter.interval_method
        return max(source.fitter.interval_method for source in self.sources)

    def interval_estimates(self, model: Models, rows: Array) -> LinearEstimates:
        ((number, _, at_source),) = self.split(model)
        source = self.sources[number]
        return source.fitter.interval_estimates(at_source, rows @ source.coordinates)

    def full_estimates(self, rows: Array) -> LinearEstimates:
        if (whole := self._whole_source()) is None:
            return super().full_estimates(rows)
        return whole[1].fitter.full_estimates(rows @ whole[1].coordinates)

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        if (whole := self._whole_source()) is None:
            return super().full_predictions(rows)
        return whole[1].fitter.full_predictions(cast(JoinedRows, rows).part(*whole))

    # Rows

    def _joined(self, parts: Sequence[PredictionRows]) -> JoinedRows:
        exog = np.zeros((len(parts[0]), self.n_kept + self.layout.n_optional))
        for source, rows in zip(self.sources, parts):
            if isinstance(source.fitter, DesignFitter):
                columns = np.nan_to_num(cast(Rows, rows.coded).exog[:, source.fitter.columns])
            else:
                columns = rows.exog[:, source.fitter.positions]
            exog[:, source.places[source.places >= 0]] = columns[:, source.places >= 0]
        return JoinedRows(
            exog,
            np.column_stack([rows.offset for rows in parts]),
            parts[0].variance_multiplier,
            np.any([rows.missing for rows in parts], axis=0),
            parts[0].index,
            parts[0].coded,
            parts=tuple(parts),
            coded_exog=exog,
        )

    def prediction_rows(self, data: Any = None, models: Models | None = None) -> JoinedRows:
        return self._joined([s.fitter.prediction_rows(data, s.models) for s in self.sources])

    def marked(self, rows: PredictionRows, choice: RandomEffectsChoice) -> PredictionRows:
        """A source without random effects predicts as ever. Those of foreign fits are unknown."""
        fitters = [source.fitter for source in self.sources]
        if not self.has_random_effects:
            return super().marked(rows, choice)
        if not all(isinstance(f, DesignFitter) for f in fitters):
            raise ValueError(
                f"random_effects={choice!r} needs every model to be fitted by this package. Fit "
                "the others with ModelAverage.from_formulas, or leave it out."
            )
        pairs = zip(fitters, cast(JoinedRows, rows).parts)
        parts = tuple(part if f.random is None else f.marked(part, choice) for f, part in pairs)
        return replace(cast(JoinedRows, rows), parts=parts)

    def with_effect_variance(self, rows: PredictionRows) -> PredictionRows:
        pairs = zip(self.sources, cast(JoinedRows, rows).parts)
        parts = tuple(source.fitter.with_effect_variance(part) for source, part in pairs)
        return replace(cast(JoinedRows, rows), parts=parts)

    def check_mean(self) -> None:
        for source in self.sources:
            source.fitter.check_mean()

    def mean_name(self, response: str) -> str:
        return self.sources[0].fitter.mean_name(response)

    def link_scale(self, predictions: Predictions) -> tuple[Array, Array]:
        return on_link_scale(self.link, predictions.mean, predictions.var, self.bounds)

    def inverse_link(self, linear: Array) -> Array:
        return self.sources[0].fitter.inverse_link(linear)

    @property
    def regressors(self) -> Regressors:
        each = [cast(Regressors, source.fitter.regressors) for source in self.sources]

        def columns() -> Array:
            fits = self.fits.values()
            values = {name: x.values for fit in fits for name, x in fit.regressors.items()}
            return np.column_stack([values[name] for name in self.names])

        def rows_with(positions: slice, frame: pd.DataFrame | None) -> PredictionRows:
            return self._joined([part.rows_with(positions, frame) for part in each])

        def variables() -> RawVariables:
            return _united([part.variables() for part in each])

        return Regressors(columns, variables, rows_with, all(part.known for part in each))

    @property
    def survival_curves(self) -> SurvivalCurves | None:
        each = [curves for source in self.sources if (curves := source.fitter.survival_curves)]
        if len(each) < len(self.sources) or any(curves.steps for curves in each):
            return None

        def log_hazards(
            estimator: Any, models: Models, weights: Array, rows: Any, times: Array, errors: bool
        ) -> Iterator[LogHazards]:
            for k, mask, members in self.split(models):
                part = rows.part(k, self.sources[k])
                arguments = estimator.estimators[k], members, weights[mask], part, times, errors
                yield from each[k].log_hazards(*arguments)

        return SurvivalCurves(each[0].spells, log_hazards)

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        return JoinedMeanSum(cast(JoinedEstimator, estimator), models)


def _united(each: list[RawVariables]) -> RawVariables:
    columns = {name: column.array for raw in each for name, column in raw.frame.items()}
    return RawVariables(
        pd.DataFrame(columns, each[0].frame.index),
        tuple(dict.fromkeys(name for raw in each for name in raw.names)),
        frozenset().union(*(raw.labels for raw in each)),
        tuple(dict.fromkeys(term for raw in each for term in raw.reading_other_rows)),
    )


class JoinedEstimator(Estimator):
    def __init__(self, fitter: JoinedModels) -> None:
        self.fitter, self.sources = fitter, fitter.sources
        self.estimators = [source.fitter.estimator() for source in self.sources]
        sorts = {fit.conditions.get("likelihoods") for fit in fitter.fits.values()}
        self.has_predictive = len(sorts) == 1 and all(e.has_predictive for e in self.estimators)

    def _gather(self, models: Models, compute: Callable[[int, Models], Any]) -> list[Array]:
        parts = [(mask, compute(number, part)) for number, mask, part in self.fitter.split(models)]
        return in_order(len(models), parts)

    def _rows(self, number: int, rows: PredictionRows) -> PredictionRows:
        return cast(JoinedRows, rows).part(number, self.sources[number])

    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        def of_source(number: int, mask: Array, own_models: Models) -> Moments:
            mass, rows = weights[mask].sum(), self.sources[number].coordinates
            moments = self.estimators[number].moments(own_models, weights[mask] / mass)
            return moments._replace(
                log_mass=np.log(mass),
                mean=rows @ moments.mean,
                within=rows @ moments.within @ rows.T,
                between=rows @ moments.between @ rows.T,
                inclusion=weights[mask] @ self.fitter.parameter_mask(models[mask]) / mass,
            )

        parts = (of_source(*part) for part in self.fitter.split(models) if weights[part[1]].any())
        return reduce(Moments.merge, parts)

    def project(self, models: Models, rows: Array) -> LinearEstimates:
        def project(number: int, own_models: Models) -> LinearEstimates:
            coordinates = self.sources[number].coordinates
            return self.estimators[number].project(own_models, rows @ coordinates)

        return LinearEstimates(*self._gather(models, project))

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        def predict(number: int, own_models: Models) -> Predictions:
            return self.estimators[number].predict(own_models, self._rows(number, rows))

        return Predictions(*self._gather(models, predict))

    def means(self, models: Models, rows: PredictionRows) -> Array:
        def means(number: int, own_models: Models) -> list[Array]:
            return [self.estimators[number].means(own_models, self._rows(number, rows))]

        return self._gather(models, means)[0]

    def separated(self, models: Models) -> Array:
        return self._gather(models, lambda k, part: [self.estimators[k].separated(part)])[0] == 1

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, predictions: Predictions
    ) -> RowDistributions:
        if not self.has_predictive:
            raise ValueError(
                "dist needs one sort of distribution for the response, so it does not go with "
                f"these models ({self.fitter.title}). Use predict(), se_mean or se_obs."
            )
        masses, parts = [], []
        for number, mask, own_models in self.fitter.split(models):
            if mass := weights[mask].sum():
                own_rows = replace(self._rows(number, rows), missing=rows.missing)
                some = Predictions(*(values[mask] for values in predictions))
                arguments = own_models, weights[mask] / mass, own_rows, some
                masses.append(mass)
                parts.append(self.estimators[number].predictive(*arguments))
        return WeightedMixture(np.array(masses), parts)


class JoinedMeanSum(MeanSum):
    def __init__(self, estimator: JoinedEstimator, models: Models) -> None:
        self.sources, self.count = estimator.sources, len(models)
        self.sums: list[tuple[int, Array, MeanSum]] = []
        for number, mask, own_models in estimator.fitter.split(models):
            fitter = self.sources[number].fitter
            start = LinearMeanSum if fitter.has_linear_effects else fitter.mean_sum
            self.sums.append((number, mask, start(estimator.estimators[number], own_models)))

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        for number, mask, total in self.sums:
            chosen = np.flatnonzero(np.isin(np.flatnonzero(mask), which))
            total.add(cast(JoinedRows, rows).part(number, self.sources[number]), weights, chosen)

    def estimate(self) -> LinearEstimates:
        parts = [(mask, total.estimate()) for _, mask, total in self.sums]
        return LinearEstimates(*in_order(self.count, parts))


class LinearMeanSum(MeanSum):
    """A sum of linear means is a linear function of the parameters, the same in every model."""

    def __init__(self, estimator: Estimator, models: Models) -> None:
        self.estimator, self.models = estimator, models
        self.row: Any = 0.0
        self.constant = 0.0

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        self.row = self.row + weights @ rows.exog
        self.constant = self.constant + weights @ rows.offset

    def estimate(self) -> LinearEstimates:
        estimates = self.estimator.project(self.models, self.row[None])
        return estimates._replace(loc=estimates.loc + self.constant)
