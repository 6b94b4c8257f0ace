"""The averaged estimate of linear functions of the coefficients, unlabelled."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.families.covariance import not_negative
from modelavg.kernels.moments import Moments
from modelavg.kernels.qr import chunks
from modelavg.methods.base import Weighting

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


class Components(NamedTuple):
    """Mixtures of t distributions: a row for each mixture and a column for each model."""

    weights: Array
    loc: Array
    scale: Array
    df: Array


def split(weights: Array, loc: Array, var: Array) -> VarianceSplit:
    """The law of total variance, over the models on the first axis."""
    mean = weights @ loc
    return VarianceSplit(mean, weights @ var, weights @ (loc - mean) ** 2)


class AveragedEstimates:
    """The averages that follow from one weighting, computed when they are first asked for."""

    def __init__(self, weighting: Weighting) -> None:
        self.weighting, self.fitter, self.weights = weighting, weighting.fitter, weighting.weights
        self.estimator = weighting.estimator or self.fitter.estimator()

    @cached_property
    def moments(self) -> Moments:
        return self.estimator.moments(*self.weights.support, self.weights.exact_moments)

    @cached_property
    def rows(self) -> Array:
        """Each coefficient as a linear function of the parameter vector."""
        return self.fitter.coordinates(np.eye(len(self.fitter.names)))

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
        return chunks(count, len(self.weights.support.weights), _ROOM)

    def of(self, rows: Array) -> VarianceSplit:
        """From the exact moments; or model by model, for a row in which they cancel too much."""
        moments = self.moments
        parts = (moments.within, moments.between)
        bound = (abs(rows) @ np.sqrt(abs(parts[0].diagonal() + parts[1].diagonal()))) ** 2
        within, between = (np.einsum("ij,ij->i", rows @ part, rows) for part in parts)
        within, between = not_negative(within, bound), np.maximum(between, 0.0)
        doubtful = np.flatnonzero(bound > 1e9 * (within + between))
        for piece in self.pieces(len(doubtful)) if len(doubtful) else ():
            (models, weights), some = self.weights.support, doubtful[piece]
            found = self.estimator.project(models, rows[some])
            _, within[some], between[some] = split(weights, found.loc, found.var)
        return VarianceSplit(rows @ moments.mean, within, between)

    def components(self, loc: Array, var: Array, df: Array) -> Components:
        """The mixtures of the models' distributions, from arrays with the models first."""
        weights = np.broadcast_to(self.weights.support.weights, loc.T.shape)
        return Components(weights, loc.T, np.sqrt(self.estimator.t_scale_factor * var.T), df)

    def components_of(self, rows: Array) -> Components:
        found = self.estimator.project(self.weights.support.models, rows)
        return self.components(found.loc, found.var, found.df)

    def coefficient_components(self, which: Array, conditional: bool) -> Components:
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
        return Components(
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
        from modelavg.kernels.mixture import cdf

        chances = np.empty(len(which))
        for piece in self.pieces(len(which)):
            components = self.coefficient_components(which[piece], conditional=True)
            chances[piece] = 1 - cdf(np.zeros(1), *components)
        return chances
