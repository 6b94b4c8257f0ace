"""The averaged estimate of linear functions of the coefficients, unlabelled."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.student_mixture import RowDistributions, StudentMixture
from modelavg.engines.covariance import not_negative
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import LinearEstimates, PredictionRows
from modelavg.engines.separation_notes import divergent_functions
from modelavg.exceptions import silenced
from modelavg.methods.base import Weighting
from modelavg.numerics.moments import Moments
from modelavg.numerics.qr import chunks

#: Elements of the arrays that hold a value for each model and row.
_ROOM = 2**21


class VarianceSplit(NamedTuple):
    """Means, and their variances within and between models."""

    mean: Array
    within: Array
    between: Array

    @property
    def se(self) -> Array:
        return np.sqrt(self.within + self.between)


def split(weights: Array, loc: Array, var: Array) -> VarianceSplit:
    """The law of total variance, over the models on the first axis."""
    mean = weights @ loc
    return VarianceSplit(mean, weights @ var, weights @ (loc - mean) ** 2)


def _intercept_only(design: Design) -> Design:
    """The same rows without any term, in the side formulas too."""
    columns = [] if design.intercept is None else [design.intercept]
    sides = {role: _intercept_only(side) for role, side in design.equations.items()}
    exog = {role: side.sample.exog for role, side in sides.items()}
    return replace(
        design,
        sample=replace(design.sample, exog=design.sample.exog[:, columns], equations=exog),
        columns=tuple(design.columns[column] for column in columns),
        terms=(),
        intercept=0 if columns else None,
        equations=sides,
        rounding=(),
    )


class AveragedEstimates:
    """The averages that follow from one weighting, computed when they are first asked for."""

    def __init__(
        self, weighting: Weighting, space: Space | None = None, *, may_approximate: bool = False
    ) -> None:
        #: Whether effects on many rows may be approximate, as a search that is not exact may.
        self.may_approximate = may_approximate
        #: Whether some terms may not meet. The full model then says nothing of the average.
        self.terms_barred = bool(
            space and space.subsets and space.subsets.constraints.clashes.any()
        )
        self.weighting, self.fitter, self.weights = weighting, weighting.fitter, weighting.weights
        self.estimator = weighting.estimator or self.fitter.estimator()

    @property
    def error_heading(self) -> str:
        """What reports call the root of the variance within and between models."""
        return "std err" if self.weighting.has_standard_errors else "spread"

    @cached_property
    def moments(self) -> Moments:
        models, weights = self.weights.population or self.weights.support
        return self.estimator.moments(models, weights, self.weights.exact_moments)

    @cached_property
    def rows(self) -> Array:
        """Each coefficient as a linear function of the parameter vector."""
        return self.fitter.coefficient_coordinates()

    @cached_property
    def inclusion(self) -> Array:
        """The weight of the models that have each coefficient."""
        weight = np.minimum(self.moments.inclusion[self.fitter.positions], 1.0)
        return np.where(self.fitter.kept_mask, 1.0, weight)

    @cached_property
    def coefficients(self) -> VarianceSplit:
        return self.of(self.rows)

    @cached_property
    def family_params(self) -> VarianceSplit:
        return self.of(self.fitter.family_coordinates())

    @cached_property
    def conditional(self) -> VarianceSplit:
        """The same over the models that hold each coefficient; NaN if none has weight."""
        every = self.coefficients
        inclusion = np.where(self.inclusion > 1e-290, self.inclusion, np.nan)
        mean = every.mean / inclusion
        between = np.maximum(every.between - (1 - inclusion) * every.mean * mean, 0.0)
        return VarianceSplit(mean, every.within / inclusion, between / inclusion)

    def pieces(self, count: int) -> Iterator[slice]:
        """Slices over `count` rows, each few enough to hold for every model."""
        each = len(self.weights.support.weights) * self.fitter.n_levels
        return chunks(count, each, _ROOM)

    def diverges(self, rows: Array) -> Array:
        """Mask of the linear functions that have no finite average, as under separation."""
        return divergent_functions(self.fitter, self.estimator, *self.weights.support, rows)

    def by_model(self, rows: Array) -> LinearEstimates:
        """The linear functions in each model that is averaged over; NaN for those that diverge."""
        estimates = self.estimator.project(self.weights.support.models, rows)
        infinite, gaps = np.isinf(estimates.loc), self.diverges(rows)
        for values in (estimates.loc, estimates.var):
            values[infinite], values[:, gaps] = 0.0, np.nan
        return estimates

    def of(self, rows: Array) -> VarianceSplit:
        """From the exact moments; or model by model, for a row in which they cancel too much."""
        moments = self.moments
        parts = (moments.within, moments.between)
        bound = (abs(rows) @ np.sqrt(abs(parts[0].diagonal() + parts[1].diagonal()))) ** 2
        within, between = (np.einsum("ij,ij->i", rows @ part, rows) for part in parts)
        within, between = not_negative(within, bound), np.maximum(between, 0.0)
        doubtful = np.flatnonzero(bound > 1e9 * (within + between))
        for piece in self.pieces(len(doubtful)) if len(doubtful) else ():
            weights, some = self.weights.support.weights, doubtful[piece]
            estimates = self.by_model(rows[some])
            _, within[some], between[some] = split(weights, estimates.loc, estimates.var)
        figures = np.where(self.diverges(rows), np.nan, [rows @ moments.mean, within, between])
        return VarianceSplit(*figures)

    def cov(self, parts: tuple[str, ...]) -> Array:
        """The coefficients' covariance: the sum of the parts "within" and "between" models."""
        cov = self.rows @ sum(getattr(self.moments, part) for part in parts) @ self.rows.T
        variances = sum(getattr(self.coefficients, part) for part in parts)
        cov, gaps = (cov + cov.T) / 2, np.isnan(variances)
        np.fill_diagonal(cov, variances)
        cov[gaps] = cov[:, gaps] = np.nan
        return cov

    def components(self, loc: Array, var: Array, df: Array) -> StudentMixture:
        """The mixtures of the models' distributions, from arrays with the models first."""
        weights, covariance = self.weights.support.weights, self.fitter.covariance
        if covariance.use_t:
            df = covariance.df(df)
        return StudentMixture(weights, loc.T, np.sqrt(self.estimator.t_scale_factor * var.T), df)

    def predictive(self, rows: PredictionRows) -> RowDistributions:
        """The distribution of a new observation at each row."""
        estimator, (models, weights) = self.estimator, self.weights.support
        if (curves := self.fitter.survival_curves) is not None and curves.steps is not None:
            return curves.steps(estimator, models, weights, rows)
        return estimator.predictive(models, weights, rows, estimator.predict(models, rows))

    @property
    def has_distribution(self) -> bool:
        """Whether the models give one to the response as it was observed."""
        is_defined = self.estimator.has_predictive or self.fitter.survival_curves is not None
        return is_defined and not self.fitter.quasi

    @cached_property
    def is_discrete(self) -> bool:
        """Whether that distribution has masses, and not only at a limit of censoring."""
        if self.fitter.is_linear or not self.has_distribution:
            return False
        if (curves := self.fitter.survival_curves) is not None and curves.steps is not None:
            return True
        models, rows = self.weights.support.models[:1], self.fitter.prediction_rows()[:1]
        estimator = copy(self.estimator)  # which remembers the last models that it was asked for
        predictions = estimator.predict(models, rows)
        return estimator.predictive(models, np.ones(1), rows, predictions).is_discrete

    @cached_property
    def null_llf(self) -> float:
        """The log-likelihood without any term, kept or not; NaN unless it is a log probability.

        A density's depends on the response's units, and so would any ratio to it.
        """
        fitter = self.fitter
        if not isinstance(fitter, DesignFitter) or fitter.design.intercept is None:
            return np.nan
        if fitter.no_likelihood or fitter.random is not None or not self.is_discrete:
            return np.nan
        # Without an intercept of its own a family may need a term, which is then left optional.
        has_intercept = fitter.has_intercept and not fitter.design.absorbed
        design = _intercept_only(fitter.design) if has_intercept else fitter.design
        with silenced():
            null = fitter.family._bind(replace(design, listing=None), frozenset())
        empty = np.zeros((1, null.layout.n_optional), dtype=bool)
        return float(null.loglike(Models.of_columns(empty))[0])

    def components_of(self, rows: Array) -> StudentMixture:
        estimates = self.by_model(rows)
        return self.components(estimates.loc, estimates.var, estimates.df)

    def coefficient_components(self, which: Array, conditional: bool) -> StudentMixture:
        """Coefficients' mixtures, with the mass at 0 exact even if the models are a sample."""
        components = self.components_of(self.rows[which])
        present = self.fitter.parameter_mask(self.weights.support.models)
        inside = components.weights * present[:, self.fitter.positions[which]].T
        seen = inside.sum(axis=1, keepdims=True)
        inclusion = np.ones_like(seen) if conditional else self.inclusion[which, None]
        # Two more components: the mass at 0, and the moments of what the sample never had.
        given, unseen = self.conditional, inclusion * (seen == 0)
        extra = np.column_stack([given.mean[which], given.se[which]])
        if not conditional:
            extra = np.nan_to_num(extra)
        zeros, factor = np.zeros_like(seen), np.sqrt(self.estimator.t_scale_factor)
        return StudentMixture(
            np.hstack([inside / np.where(seen > 0, seen, 1.0) * inclusion, unseen, 1 - inclusion]),
            np.hstack([components.loc, extra[:, :1], zeros]),
            np.hstack([components.scale, extra[:, 1:] * factor, zeros]),
            np.append(components.df, [components.df[0]] * 2),
        )

    @cached_property
    def buckland(self) -> Array:
        """Σ w_k √(V_k + (b_k − b)²)."""
        errors, mean = np.empty(len(self.rows)), self.coefficients.mean
        for piece in self.pieces(len(errors)):
            mixed = self.coefficient_components(np.arange(len(errors))[piece], conditional=False)
            se = mixed.scale / np.sqrt(self.estimator.t_scale_factor)
            errors[piece] = (mixed.weights * np.hypot(se, mixed.loc - mean[piece, None])).sum(1)
        return errors

    def positive(self, which: Array) -> Array:
        """P(coefficient > 0), given that it is in."""
        chances = np.empty(len(which))
        for piece in self.pieces(len(which)):
            components = self.coefficient_components(which[piece], conditional=True)
            chances[piece] = 1 - components.cdf(np.zeros((1, len(components.loc))))[0]
        return chances
