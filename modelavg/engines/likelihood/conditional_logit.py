"""The conditional logit: given a stratum's number of events, its effect cancels.

With odds e^η, a stratum with m events contributes Σ yη − log Σ_S exp(Σ_{i in S} η_i), over the sets
S of m rows. After any shift of η that sum is P(m) / Π(1 − p_i), where P is the distribution of the
number of events among independent rows. P(m) is one Fourier coefficient of Π(1 − p_i + p_i z), and
so are the moments given m. A shift that makes m the likeliest count keeps all their digits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.links import Log
from modelavg.engines.absorbed_effects import AbsorbedInPredictor
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import CandidateFits, PredictionRows
from modelavg.engines.information import Information
from modelavg.engines.likelihood.row_likelihood import fits_of_maximum
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import Expansion, LogLoss, RowScores
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.numerics.groups import by_level, distinct_copies, is_nested, renumbered
from modelavg.numerics.newton import Derivatives, maximize
from modelavg.numerics.qr import chunks
from modelavg.numerics.separation import Limit, find_limit

#: The most numbers in the table of an event against another row of its stratum: 130 MB.
_MAX_PAIRS = 2**24


def concordant_rows(codes: Array, endog: Array) -> Array:
    """Mask of the rows in strata whose outcomes are all 0 or all 1."""
    strata = renumbered(codes[:, 0])
    sizes, counts = np.bincount(strata), (np.bincount(strata, endog == k) for k in (0, 1))
    return np.any([count == sizes for count in counts], axis=0)[strata]


def given_events(linear: Array, events: Array, exog: Array) -> tuple[Array, Array, Array]:
    """For strata of one size, (G, T): the log of the sum over sets, each row's chance of being in
    the set, and the covariance of the set's total of `exog`, (G, T, p), by stratum."""
    from scipy.special import expit, softmax

    if (events == 1).all():
        chance = softmax(linear, axis=1)
        centred = exog - chance[:, None] @ exog
        log_sum = linear.max(axis=1) - np.log(chance.max(axis=1))
        return log_sum, chance, (centred * chance[..., None]).swapaxes(1, 2) @ centred
    size, shift = linear.shape[1], _shift(linear, events)
    linear = linear + shift[:, None]
    p = expit(linear)[..., None]
    # An odd number of nodes avoids z = −1. Counts 4.5√T from the mean have no chance to speak of.
    nodes = int(min(np.maximum(events, size - events).max() + 1, 4.5 * np.sqrt(size) + 1)) | 1
    z = np.exp(2j * np.pi * np.arange(nodes // 2 + 1) / nodes)
    factors = 1 + p * (z - 1)
    terms = factors.prod(axis=1) * z ** -events[:, None] * np.where(z == 1, 1, 2) / nodes
    total = terms.real.sum(axis=1)
    terms, shares = (terms / total[:, None])[..., None], p * z / factors
    chance, spread = ((values @ terms)[..., 0].real for values in (shares, shares * (1 - shares)))
    sums = exog.swapaxes(1, 2) @ (shares - chance[..., None])
    cov = (exog * spread[..., None]).swapaxes(1, 2) @ exog
    cov += (sums @ (terms * sums.swapaxes(1, 2))).real
    return np.log(total) + np.logaddexp(0, linear).sum(axis=1) - events * shift, chance, cov


def _shift(linear: Array, events: Array) -> Array:
    """By bisection, what to add so that the expected count is within a half of `events`."""
    from scipy.special import expit

    reach = np.log(2 * linear.shape[1])
    low, high = -linear.max(axis=1) - reach, reach - linear.min(axis=1)
    for _ in range(200):
        middle = (low + high) / 2
        excess = expit(linear + middle[:, None]).sum(axis=1) - events
        if not (abs(excess) > 0.5).any():
            break
        low, high = np.where(excess < -0.5, middle, low), np.where(excess > 0.5, middle, high)
    return middle


class Strata(NamedTuple):
    """Some strata of one size."""

    #: (G, T): their rows' positions. Where the events are most of the rows, the others take their
    #: place and `sign` is −1, which leaves the likelihood as it is.
    rows: Array
    sign: Array
    is_event: Array
    weight: Array


class ConditionalLikelihood:
    """`exog` has all the parameters' columns. A stratum with no information is left out."""

    def __init__(self, strata: Array, design: Design, exog: Array, offset: Array) -> None:
        self._exog, self._offset, self._blocks = exog, offset, []
        order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
        events, weight = np.bincount(strata, design.endog), precision(design.sample)
        fewer, starts = np.minimum(events, sizes - events), np.cumsum(sizes) - sizes
        kinds = np.where(fewer > 0, 2 * sizes + (fewer > 1), 0)
        for kind in np.unique(kinds[kinds > 0]):
            same, size = np.flatnonzero(kinds == kind), kind // 2
            for part in chunks(len(same), size * max(exog.shape[1], int(3 * size**0.5)), 2**17):
                rows = order[starts[same[part], None] + np.arange(size)]
                sign = np.where(events > fewer, -1.0, 1.0)[same[part], None]
                is_event = (design.endog[rows] == 1) == (sign > 0)
                self._blocks.append(Strata(rows, sign, is_event, weight[rows[:, 0]]))

    def _terms(self, index: Array, params: Array) -> Iterator[tuple[Strata, Array, Array, Array]]:
        """By block: each stratum's log-likelihood, each row's score, each stratum's information."""
        columns = self._exog[:, index]
        for block in self._blocks:
            exog = columns[block.rows] * block.sign[..., None]
            linear = exog @ params + self._offset[block.rows] * block.sign
            log_sum, chance, cov = given_events(linear, block.is_event.sum(axis=1), exog)
            value = np.sum(linear * block.is_event, axis=1) - log_sum
            yield block, value, exog * (block.is_event - chance)[..., None], cov

    def derivatives(self, index: Array, models: Array, params: Array) -> Derivatives:
        count, p = params.shape
        total = Derivatives(np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p)))
        for k, positions in enumerate(index[models]):
            for block, value, scores, cov in self._terms(positions, params[k]):
                total.value[k] += block.weight @ value
                total.gradient[k] += block.weight @ scores.sum(axis=1)
                total.hessian[k] -= np.tensordot(block.weight, cov, 1)
        return total

    def by_row(self, index: Array, params: Array) -> tuple[Array, Array]:
        """Each row has its stratum's log-likelihood, and an equal share of its weighted score."""
        values = np.zeros((len(index), len(self._exog)))
        shares = np.zeros((*values.shape, index.shape[1]))
        for k, positions in enumerate(index):
            for block, value, scores, _ in self._terms(positions, params[k]):
                values[k, block.rows] = value[:, None]
                shares[k, block.rows] = (scores.mean(axis=1) * block.weight[:, None])[:, None]
        return values, shares

    @cached_property
    def _pairs(self) -> tuple[Array, Array] | None:
        """The rows of each event and each other row of its stratum, unless they are too many."""
        count = sum(
            (b.is_event.sum(axis=1) * (~b.is_event).sum(axis=1)).sum() for b in self._blocks
        )
        if count * self._exog.shape[1] > _MAX_PAIRS:
            return None
        pairs = []
        for block in self._blocks:
            is_case = block.is_event == (block.sign > 0)
            stratum, case, control = np.nonzero(is_case[:, :, None] & ~is_case[:, None])
            pairs.append([block.rows[stratum, case], block.rows[stratum, control]])
        cases, controls = np.hstack(pairs)
        return cases, controls

    def limit(self, index: Array) -> Limit | None:
        """The likelihood rises without end where no event falls behind a row of its stratum."""
        if self._pairs is None:
            return None
        cases, controls = (self._exog[rows][:, index] for rows in self._pairs)
        return find_limit(cases - controls, np.ones(len(cases)))


class ConditionalLogitFitter(LikelihoodFitter):
    """The effects are not estimated, so a prediction is the odds against the stratum's mean row."""

    title, bounds, link = "Conditional logit", (0.0, np.inf), Log()
    predictor_scale = PredictorScale.LOG_ODDS
    no_residuals = "a conditional logit predicts relative odds, not the outcome"
    _rebuilt = ("_likelihood",)

    def __init__(self, family: Binder, design: Design, kept: frozenset[int]) -> None:
        _check(design)
        super().__init__(family, design, kept)
        self.absorbed_variance, self._strata = 0.0, _strata_of(design)
        self.exog = self.scaled(self.reduction.design.sample.exog)
        weight = precision(design.sample)
        # Newton's method wants columns and weights of size 1.
        self._mean_weight, self._units = weight.mean(), np.sqrt(weight.sum())
        self.facts += (("No. Events", self.criterion_nobs),)
        self.notes += (
            "The likelihood is conditional on each level's number of events, which is the n of BIC "
            "and AICc. Predictions are odds relative to the level's mean row.",
        )

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        return reduce_design(design, kept, AbsorbedInPredictor(design))

    @property
    def criterion_nobs(self) -> int:
        return int(self.endog.sum())

    @cached_property
    def _likelihood(self) -> ConditionalLikelihood:
        sample = replace(
            self.design.sample, weight=precision(self.design.sample) / self._mean_weight
        )
        design = replace(self.design, sample=sample)
        return ConditionalLikelihood(self._strata, design, self.exog * self._units, self.offset)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        best = maximize(
            partial(self._likelihood.derivatives, index),
            np.zeros(index.shape),
            warm_start=None if start is None else start / self._units,
            tolerance=max(1e-7, self._least_tolerance),
            judge=lambda model, _: self._likelihood.limit(index[model]),
        )
        units = np.full(index.shape, self._units)
        return replace(fits_of_maximum(best, index, units, self._mean_weight), scale=np.nan)

    @property
    def expansion(self) -> Expansion:
        return Expansion(self._derivatives)

    def _derivatives(self, params: Array) -> Derivatives:
        index, units = np.tile(np.arange(params.shape[1]), (len(params), 1)), self._units
        parts = self._likelihood.derivatives(index, np.arange(len(params)), params / units)
        return Derivatives(*(self._mean_weight * x / units**k for k, x in enumerate(parts)))

    def fit_cost(self, n_params: float) -> float:
        return 20 * super().fit_cost(n_params)

    @property
    def information(self) -> Information:
        return Information(self.n_kept)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self._sandwich_parts)

    def _sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        scores = self._likelihood.by_row(fits.index, fits.params / self._units)[1]
        if self.covariance.groups is None:  # so that the rows' squares sum to the stratum's
            scores *= np.sqrt(np.bincount(self._strata))[self._strata, None]
        return fits.cov, scores * (self._mean_weight / self._units)

    def with_covariance(self, covariance: Covariance) -> Any:
        ways = () if covariance.groups is None else covariance.groups
        if covariance.kind == "HAC" or not all(is_nested(self._strata, way) for way in ways):
            raise ValueError(
                "A conditional logit ties the rows of a level together, so robust errors need "
                "clusters that hold each level whole. Use 'HC0', or cluster by a coarser column."
            )
        if covariance.kind.startswith("HC"):  # no effects are estimated, so none are counted
            covariance = replace(covariance, kind="HC0")
        return super().with_covariance(covariance)

    @property
    def row_loss(self) -> LogLoss:
        name = "log loss (-2 conditional log-likelihood)"
        return LogLoss(name, self._log_density, self.nobs, _density_shares)

    def _log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        """The likelihood does not depend on how the columns are centred within the strata."""
        exog, offset = self.scaled(held_out.sample.exog), held_out.sample.offset
        offset = np.zeros(len(exog)) if offset is None else offset
        likelihood = ConditionalLikelihood(_strata_of(held_out), held_out, exog, offset)
        return likelihood.by_row(fits.index, fits.params)[0]

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        return np.full(mean.shape, np.nan)

    def mean_name(self, response: str) -> str:
        return f"relative odds of {response}"


def _strata_of(design: Design) -> Array:
    """Each copy of a resampled stratum is another stratum."""
    (role,) = design.absorbed
    return distinct_copies(design.sample.extra[role], design.positions)


def _density_shares(held_out: Design) -> Array:
    strata = _strata_of(held_out)
    return 1 / np.bincount(strata)[strata]


def _check(design: Design) -> None:
    if len(design.absorbed) > 1:
        raise ValueError(
            "A logit can absorb one factor, by conditioning on its levels' events. To estimate "
            "more would bias the coefficients (incidental parameters). Absorb the factor with the "
            "most levels, and put the others in the formula and in `keep`."
        )
    if design.sample.trials is not None or not np.isin(design.endog, (0, 1)).all():
        raise ValueError(
            f"With absorb, a logit is conditional on the events, so {design.response!r} must be 0 "
            "or 1, with no trials. Give a row for each trial, or put the factor in the formula."
        )
    strata, weight = _strata_of(design), precision(design.sample)
    if not np.allclose(by_level(strata, weight)[strata], weight, atol=0):
        raise ValueError(
            "A conditional logit has one term for each level, so sample_weight must be the same "
            "within a level. To repeat rows, give weight_type='frequency'."
        )
