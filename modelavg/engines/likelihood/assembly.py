"""From a model and a design's rows to the likelihood that fits them."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.categorical import MultinomialLogit
from modelavg.engines.likelihood.glm import GLMLikelihood
from modelavg.engines.likelihood.group_effects import NoEffects
from modelavg.engines.likelihood.laplace import Laplace
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import Predictor, RowModel
from modelavg.engines.likelihood.quadrature import Quadrature
from modelavg.engines.likelihood.response import ResponseModel
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.engines.likelihood.sample import Observations
from modelavg.engines.likelihood.threshold_limit import BinaryInterceptLikelihood


def row_model(model: ResponseModel, observed: Observations, exog: Array, offset: Array) -> RowModel:
    """`exog` has the rows over the parameter vector."""
    distribution, (y, known, weight) = model.distribution, observed
    predictors: list[Predictor] = []
    for name, mask in model.masks.items():
        positions = np.flatnonzero(mask)
        if name not in distribution.equations:
            predictors.append(Predictor(None, positions))
        elif not predictors:
            first = len(mask) - len(positions)  # a view, if no other equation's columns follow
            columns = exog[:, first:] if mask[first:].all() else exog[:, mask]
            predictors.append(Predictor(columns, positions, offset if offset.any() else None))
        elif isinstance(distribution, MultinomialLogit):  # every level has the same columns
            predictors.append(Predictor(predictors[0].exog, positions))
        else:
            predictors.append(Predictor(exog[:, mask], positions))
    if (picks := distribution.scalar_columns(y)) is not None:
        predictors[1:] = [Predictor(pick, np.arange(pick.shape[1])) for pick in picks]
    return RowModel(distribution, y, known, weight, predictors)


def parameter_scale(model: ResponseModel, rows: RowModel, total_weight: float) -> ParameterScale:
    """For the sample's `rows`, in which each column has a weighted length of 1."""
    distribution, variances, unit = model.distribution, model.variances, 1.0
    if distribution.link.has_units:
        start = list(rows.start.values.values())
        with np.errstate(all="ignore"):  # the start may be the same in every row
            least = np.median(distribution.index_scales(start, rows.known)[0]) / 4
        unit = float(np.fmax(np.nanstd(start[0]), least)) or 1.0
    units = np.sqrt(total_weight) * np.where(model.first, unit, 1.0)
    units[: variances.start], units[variances] = 1.0, unit
    links = [distribution.parameters[name] for name in distribution.scalars[: variances.start]]
    return ParameterScale(links, model.random, units, unit)


def likelihood_of(
    model: ResponseModel, rows: RowModel, design: Design, scale: ParameterScale, is_quasi: bool
) -> RowLikelihood:
    """`design` has the same rows, and their groups."""
    if model.glm:
        return GLMLikelihood(rows, scale, is_quasi)
    if (random := model.random) is None:
        return RowLikelihood(rows, NoEffects(rows), scale)
    if len(random) > 1:
        return RowLikelihood(rows, Laplace(rows, random, design, scale), scale)
    (factor,) = random.factors
    groups, z = factor.groups_in(design), factor.columns_at(design.sample)[:, 0]
    effects = Quadrature(rows, groups, z, model.variances.start)
    if isinstance(rows.distribution, BinomialDistribution) and not factor.is_slope[0]:
        return BinaryInterceptLikelihood(rows, effects, scale, groups)
    return RowLikelihood(rows, effects, scale)
