"""The three kinds of interval."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.student_mixture import RowDistributions, StudentMixture
from modelavg.exceptions import InferenceWarning, check_between, check_choice, listing, warn
from modelavg.results.estimates import AveragedEstimates, VarianceSplit

Interval = Literal["full-model", "mixture", "wald"]

NO_FULL_MODEL = (
    "The full model cannot be fitted, or no candidate contains the others, so intervals are the "
    "mixture's quantiles. They may cover less often than stated."
)
TERMS_BARRED = (
    "Some terms may not meet in a model, so intervals are the mixture's quantiles, and not those "
    "of the model with every term. They may cover less often than stated."
)
DEPARTS = (
    "The controls that the average leaves out seem to matter together, as many weak confounders "
    "do. So the treatment's interval is widened to hold the full model's, whose estimate is the "
    "safer one."
)


def default(average: AveragedEstimates) -> Interval:
    """The full model's interval, unless there is a posterior, or that model is barred or unfit."""
    if average.weighting.posterior or average.terms_barred or not average.fitter.has_full:
        return "mixture"
    return "full-model"


def choose(average: AveragedEstimates, alpha: float, method: Interval | None) -> Interval:
    """Check the options, and apply the default."""
    check_between("alpha", alpha, 0, 1)
    if method is not None:
        check_choice("method", method, ("full-model", "mixture", "wald"))
        if method == "full-model" and not average.fitter.has_full:
            raise ValueError(
                "The full model cannot be fitted, so it has no interval. Use method='mixture'."
            )
        return method
    if not (average.weighting.posterior or average.terms_barred or average.fitter.has_full):
        warn(NO_FULL_MODEL, InferenceWarning)
    return default(average)


def mixture_note(average: AveragedEstimates) -> str:
    """How far the mixture's intervals can be trusted, where they are no posterior's."""
    if average.terms_barred:
        return TERMS_BARRED
    if not average.fitter.has_full:
        return NO_FULL_MODEL
    return (
        "The average's intervals are the mixture's quantiles. They may cover less often than "
        "stated, and only the full model's have guaranteed coverage."
    )


def mixture_name(average: AveragedEstimates) -> str:
    return "credible" if average.weighting.posterior else "mixture"


def both_note(alpha: float, marks: str) -> str:
    """For a plot that shows the average's mixture, and the full model apart from it."""
    return (
        f"{marks}: {100 * (1 - alpha):g}% intervals. The average's are the mixture's quantiles; "
        "only the full model's have guaranteed coverage."
    )


def of_treatment(averages: Sequence[AveragedEstimates], ends: Callable[[Interval], Array]) -> Array:
    """A treatment's default interval, from the `ends` that each method gives. Several imputations
    decide by their majority, since one false alarm grows likelier with each."""
    confounding = averages[0].weighting.confounding
    if confounding is None or not confounding.has_own_interval:
        return ends(default(averages[0]))
    if np.mean([departs_from_full(average) for average in averages]) < 0.5:
        return ends("mixture")
    warn(DEPARTS, InferenceWarning)
    both = np.array([ends("mixture"), ends("full-model")])
    return np.column_stack([np.fmin(*both[..., 0]), np.fmax(*both[..., 1])])


def with_treatment(average: AveragedEstimates, matrix: Array, alpha: float, ends: Array) -> Array:
    """The default `ends` of some combinations, with a treatment's for those of it alone."""
    confounding = average.weighting.confounding
    if confounding is not None and confounding.has_own_interval:
        others = np.delete(matrix, confounding.positions(average.fitter), axis=1)
        if (treated := ~others.any(axis=1)).any():
            rows = average.fitter.coordinates(matrix[treated])
            ends[treated] = of_treatment([average], partial(of_rows, average, rows, alpha))
    return ends


def departs_from_full(average: AveragedEstimates) -> bool:
    """Whether the controls that are left out predict the treatment, or move its effect.

    The second is Hausman's comparison, with half a standard error of slack: a bias of that size
    leaves a 95% interval covering 92%.
    """
    confounding, fitter = average.weighting.confounding, average.fitter
    if confounding is None or not confounding.has_own_interval:
        return False
    if average.terms_barred or not fitter.has_full:
        return False
    rows = average.rows[confounding.positions(fitter)]
    estimate, full = average.of(rows), fitter.full_estimates(rows)
    chance = 2 * np.sqrt(np.maximum(full.var[0] - estimate.se**2, 0.0))
    return confounding.is_dense or any(abs(estimate.mean - full.loc[0]) > chance + estimate.se / 2)


def warn_if_outside(names: Sequence[str], estimates: Array, ends: Array) -> None:
    """The default interval is another estimator's, which is a surprise where the two differ."""
    slack = 1e-9 * (abs(estimates) + ends[:, 1] - ends[:, 0])
    outside = np.flatnonzero((estimates < ends[:, 0] - slack) | (estimates > ends[:, 1] + slack))
    if len(outside):
        warn(
            f"The averaged estimate of {listing(names[j] for j in outside.tolist())} lies outside "
            "its interval, which is the full model's and is centred on that model's estimate. Use "
            "method='mixture' for the average's own quantiles, which may cover less often than "
            "stated.",
            InferenceWarning,
        )


def symmetric(centre: Array, se: Array, df: Array | float, alpha: float) -> Array:
    from scipy.special import ndtri, stdtrit

    critical = np.where(np.isinf(df), ndtri(alpha / 2), stdtrit(df, alpha / 2))
    centre = np.where(np.isinf(centre), 0.0, centre)  # a limit, whose error is infinite too
    return centre[:, None] + np.outer(se * critical, [1, -1])


def wald(estimate: VarianceSplit, alpha: float) -> Array:
    return symmetric(estimate.mean, estimate.se, np.inf, alpha)


def quantiles(
    average: AveragedEstimates,
    count: int,
    mixtures: Callable[[slice], RowDistributions],
    alpha: float,
) -> Array:
    """Equal-tailed intervals of `count` mixtures."""
    ends = np.empty((count, 2))
    for piece in average.pieces(count):
        ends[piece] = equal_tailed(mixtures(piece), len(ends[piece]), alpha)
    return ends


def _linear_quantiles(
    average: AveragedEstimates,
    rows: Array,
    mixtures: Callable[[slice], StudentMixture],
    alpha: float,
) -> Array:
    """Equal-tailed intervals of the mixtures of some linear functions."""
    return quantiles(
        average,
        len(rows),
        lambda piece: widened(average, mixtures(piece), rows[piece], alpha),
        alpha,
    )


def widened(
    average: AveragedEstimates, mixtures: StudentMixture, rows: Array, alpha: float
) -> StudentMixture:
    """The mixtures of linear functions, or of each level's, allowing for few groups."""
    factors = small_sample_factors(average, rows, alpha)
    factors = np.repeat(factors, len(mixtures.scale) // max(len(rows), 1))
    return mixtures._replace(scale=mixtures.scale * factors[:, None])


def has_small_sample_factors(average: AveragedEstimates) -> bool:
    fitter = average.fitter
    return (
        average.weighting.has_models
        and not fitter.covariance.robust
        and bool(fitter.interval_method)
    )


def small_sample_factors(average: AveragedEstimates, rows: Array, alpha: float) -> Array:
    """How much one model's interval is widened for having few groups, as by REML and t.

    Each linear function takes the factor of the heaviest model that estimates it.
    """
    fitter, factors = average.fitter, np.ones(len(rows))
    if not has_small_sample_factors(average):
        return factors
    (models, weights), usual = average.weights.support, average.by_model(rows)
    heaviest = np.argmax(weights[:, None] * (usual.var > 0), axis=0)
    for k in np.unique(heaviest):
        which = (heaviest == k) & (usual.var[k] > 0)
        if which.any():
            adjusted = fitter.interval_estimates(models[k : k + 1], rows[which])
            centre = np.zeros(which.sum())
            wide = symmetric(centre, np.sqrt(adjusted.var[0]), adjusted.df[0], alpha)
            narrow = symmetric(centre, np.sqrt(usual.var[k, which]), usual.df[k], alpha)
            factors[which] = wide[:, 1] / narrow[:, 1]
    return factors


def equal_tailed(mixtures: RowDistributions, count: int, alpha: float) -> Array:
    return mixtures.ppf(np.repeat([[alpha / 2], [1 - alpha / 2]], count, axis=1)).T


def of_rows(average: AveragedEstimates, rows: Array, alpha: float, method: Interval) -> Array:
    """Intervals for linear functions of the coefficients."""
    if method == "wald":
        return wald(average.of(rows), alpha)
    if method == "full-model":
        full = average.fitter.full_estimates(rows)
        return symmetric(full.loc[0], np.sqrt(full.var[0]), full.df[0], alpha)
    return _linear_quantiles(average, rows, lambda piece: average.components_of(rows[piece]), alpha)


def of_coefficients(
    average: AveragedEstimates, which: Array, alpha: float, method: Interval
) -> Array:
    if method != "mixture":
        return of_rows(average, average.rows[which], alpha, method)
    return coefficient_quantiles(average, which, alpha, False)


def conditional(average: AveragedEstimates, alpha: float, method: Interval | None) -> Array:
    """Intervals for each coefficient over the models that have it."""
    average.weights.require_models()
    if method == "full-model":
        raise ValueError(
            "conditional=True averages over the models that have a coefficient, so it does not go "
            "with method='full-model'. Use 'mixture' or 'wald'."
        )
    if choose(average, alpha, "mixture" if method is None else method) == "wald":
        return wald(average.conditional, alpha)
    return coefficient_quantiles(average, np.arange(len(average.rows)), alpha, True)


def coefficient_quantiles(
    average: AveragedEstimates, which: Array, alpha: float, conditional: bool
) -> Array:
    mixtures = partial(average.coefficient_components, conditional=conditional)
    return _linear_quantiles(
        average, average.rows[which], lambda piece: mixtures(which[piece]), alpha
    )
