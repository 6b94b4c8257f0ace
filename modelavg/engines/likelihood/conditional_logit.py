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
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, Rows
from modelavg.distributions.links import Log, logistic_parts
from modelavg.engines.absorbed_effects import AbsorbedInPredictor, clear_rounding
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import CandidateFits, Estimator, PredictionRows
from modelavg.engines.information import Information
from modelavg.engines.likelihood.row_likelihood import fits_of_maximum
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import MeanSum
from modelavg.engines.parts import DensityOfFits, Expansion, LogLoss, RowScores
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.numerics.groups import by_level, distinct_copies, is_nested, renumbered
from modelavg.numerics.newton import Derivatives, maximize
from modelavg.numerics.qr import chunks
from modelavg.numerics.separation import Limit, find_limit

#: The most numbers in the table of an event against another row of its stratum: 130 MB.
_MAX_PAIRS = 2**24
#: The linear predictor of a row of padding.
_ABSENT = -1e200
#: About how many numbers a row has at the nodes.
_NODES = 24


def concordant_rows(codes: Array, endog: Array) -> Array:
    """Mask of the rows in strata whose outcomes are all 0 or all 1."""
    strata = renumbered(codes[:, 0])
    sizes, counts = np.bincount(strata), (np.bincount(strata, endog == k) for k in (0, 1))
    return np.any([count == sizes for count in counts], axis=0)[strata]


def given_events(
    linear: Array, events: Array, exog: Array, weight: Array
) -> tuple[Array, Array, Array]:
    """For B models and G strata of T rows, (B, G, T): the log of each stratum's sum over sets; each
    row's chance of being in the set; and the covariance of the set's total of `exog`, (B, p, G, T),
    summed over the strata with their `weight`."""
    linear = np.ascontiguousarray(linear.transpose(2, 0, 1))  # sums over a first axis are quick
    if (events == 1).all():
        odds = np.exp(linear - (largest := linear.max(axis=0)))
        chance = (odds / (total := odds.sum(axis=0))).transpose(1, 2, 0)
        centred = exog - np.einsum("bpgt,bgt->bpg", exog, chance)[..., None]
        return largest + np.log(total), chance, _gram(centred, chance * weight[:, None], centred)
    shift, (softplus, p, q) = _shifted(linear, events)
    variance, ones = p * q, np.ones(p.shape)
    z, shares = _nodes(events, len(linear), np.nan_to_num(variance.sum(axis=0)))
    terms = _combined(ones, p, [z**0, z - 1]).prod(axis=0) * (shares * z ** -events[:, None])
    total = terms.real.sum(axis=2)
    terms /= total[..., None]

    # At a node, a row's chance is pz / (1 − p + pz). This is its excess over p, by real division.
    versine = 1 - z.real
    excess = _combined(variance * (p - q), variance, [versine + 0j, 1j * z.imag])
    modulus = _combined(ones, variance, (1 + 1j) * np.array([z**0, -2 * versine]))
    np.divide(excess.view(float), modulus.view(float), out=excess.view(float))
    squares = np.square(excess, out=modulus)
    by_node, by_stratum = terms.conj().view(float)[..., None], (1, 2, 0, 3)
    excess, squares = (x.view(float).transpose(by_stratum) for x in (excess, squares))
    mean, mean_square = (excess @ by_node)[..., 0], (squares @ by_node)[..., 0]
    p, q = p.transpose(1, 2, 0), q.transpose(1, 2, 0)
    cov = _gram(exog, (p * q - (p - q) * mean - mean_square) * weight[:, None], exog)

    sums = np.empty((*exog.shape[:3], 2 * len(z)))
    np.matmul(exog.swapaxes(1, 2), excess, out=sums.swapaxes(1, 2))
    centred = sums.view(complex) - (sums.swapaxes(1, 2) @ by_node).swapaxes(1, 2)
    weighted = (centred * (terms * weight[:, None])[:, None]).conj()
    cov += _gram(weighted.view(float), None, centred.view(float))
    return np.log(total) + softplus.sum(axis=0) - events * shift, p + mean, cov


def _shifted(linear: Array, events: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """What to add so that the expected count is within a half of `events`, and `logistic_parts`
    then. Newton's method finds it, and bisects where a step would leave its bracket."""
    present, reach = linear > _ABSENT / 2, np.log(2 * len(linear))
    sizes, linear_if_present = present.sum(axis=0), np.where(present, linear, 0.0)
    low, high = -linear.max(axis=0) - reach, reach - linear_if_present.min(axis=0)
    shift = np.log(events / (sizes - events)) - linear_if_present.sum(axis=0) / sizes
    for _ in range(200):
        _, p, q = parts = logistic_parts(linear + shift)
        excess = p.sum(axis=0) - events
        if not (moving := abs(excess) > 0.5).any():
            break
        low, high = np.where(excess < 0, shift, low), np.where(excess > 0, shift, high)
        step = excess / np.maximum(np.sum(p * q, axis=0), 1e-100)
        step = np.where(abs(step) < np.minimum((high - low) / 2, 4), step, shift - (low + high) / 2)
        shift = shift - step * moving
    return shift, parts


def _nodes(events: Array, size: int, variance: Array) -> tuple[Array, Array]:
    """Roots of unity, with their shares in a Fourier coefficient of the counts with this variance.

    Their number must exceed the distance from the mean at which a count has no chance to speak of,
    by Hoeffding's or Bernstein's bound. An odd one avoids z = −1. A root stands for its conjugate
    too, and is left out where the transform is under e⁻⁴⁰.
    """
    bounds = size - events.min(), 4.5 * np.sqrt(size), 14 + np.sqrt(170 + 80 * variance.max())
    count = int(min(bounds) + 1) | 1
    z = np.exp(2j * np.pi * np.arange(count // 2 + 1) / count)
    z = z[(1 - z.real) * variance.min() < 40]
    return z, np.where(z == 1, 1, 2) / count


def _combined(first: Array, second: Array, at_nodes: Any) -> Array:
    """Two real arrays times two complex numbers at each node. As one product of real matrices it
    takes a fraction of the time."""
    pairs = np.stack([first.ravel(), second.ravel()]).T
    return (pairs @ np.array(at_nodes).view(float)).view(complex).reshape(*first.shape, -1)


def _gram(left: Array, weight: Array | None, right: Array) -> Array:
    """By model, the products of columns (B, p, G, T), with a weight (B, G, T)."""
    left, shape = left if weight is None else left * weight[:, None], left.shape
    flat = *shape[:2], shape[2] * shape[3]
    return left.reshape(flat) @ right.reshape(flat).swapaxes(1, 2)


class Strata(NamedTuple):
    """G strata of about one size. The smaller are padded with rows that cannot be events."""

    #: (G, T): their rows' positions, the last repeated as padding; and the mask of the others.
    rows: Array
    present: Array
    #: Where the events are most of the rows, the others take their place and the columns and offset
    #: change sign, which leaves the likelihood as it is.
    is_flipped: Array
    is_event: Array
    #: (P, G, T), and (G, T).
    exog: Array
    offset: Array
    weight: Array


class ConditionalLikelihood:
    """Its columns are `exog` times `scale`. A stratum with no information is left out."""

    def __init__(
        self, strata: Array, design: Design, exog: Array, offset: Array, scale: float = 1.0
    ) -> None:
        self._exog, self._scale, self._blocks = exog, scale, []
        order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
        events, weight = np.bincount(strata, design.endog), precision(design.sample)
        fewer, starts = np.minimum(events, sizes - events), np.cumsum(sizes) - sizes
        kinds = np.where(fewer > 0, 2 * np.ceil(2 * np.log2(sizes)) + (fewer > 1), 0)
        by_size = np.argsort(sizes, kind="stable")
        for kind in np.unique(kinds[kinds > 0]):
            same = by_size[kinds[by_size] == kind]
            for some in (same[part] for part in self._parts(len(same), sizes[same[-1]])):
                places, last = np.arange(sizes[some[-1]]), sizes[some, None] - 1
                rows, present = order[starts[some, None] + np.minimum(places, last)], places <= last
                is_flipped = (events > fewer)[some, None]
                is_event = ((design.endog[rows] == 1) != is_flipped) & present
                sign = np.where(is_flipped, -1.0, 1.0) * present
                columns = np.multiply(exog.T[:, rows], scale * sign, order="C")
                offsets = np.where(present, offset[rows] * sign, _ABSENT)
                values = columns, offsets, weight[rows[:, 0]]
                self._blocks.append(Strata(rows, present, is_flipped, is_event, *values))

    def _parts(self, count: int, rows: int) -> Iterator[slice]:
        """Slices over strata or models, each of so many rows, that are worked at once."""
        return chunks(count, rows * max(self._exog.shape[1], _NODES))

    def _terms(
        self, index: Array, params: Array
    ) -> Iterator[tuple[Strata, slice, Array, Array, Array]]:
        """By block and slice of the models: each stratum's log-likelihood and weighted score,
        (B, G) and (B, p, G), and their information."""
        for block in self._blocks:
            for part in self._parts(len(index), block.rows.size):
                exog = block.exog[index[part]]
                flat = exog.reshape(*exog.shape[:2], block.rows.size)
                linear = (params[part, None] @ flat).reshape(-1, *block.rows.shape) + block.offset
                events = block.is_event.sum(axis=1)
                log_sum, chance, cov = given_events(linear, events, exog, block.weight)
                value = np.einsum("bgt,gt->bg", linear, 1.0 * block.is_event) - log_sum
                scores = np.einsum("bpgt,bgt->bpg", exog, block.is_event - chance)
                yield block, part, value, scores * block.weight, cov

    def derivatives(self, index: Array, models: Array, params: Array) -> Derivatives:
        count, p = params.shape
        total = Derivatives(np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p)))
        for block, part, value, scores, cov in self._terms(index[models], params):
            total.value[part] += value @ block.weight
            total.gradient[part] += scores.sum(axis=2)
            total.hessian[part] -= cov
        return total

    def loglikes(self, index: Array, params: Array) -> Array:
        """Each row has its stratum's."""
        values = np.zeros((len(index), len(self._exog)))
        for block, part, value, _, _ in self._terms(index, params):
            values[part, block.rows] = value[..., None]
        return values

    def scores(self, index: Array, params: Array) -> Array:
        """Each row has an equal share of its stratum's."""
        shares = np.zeros((len(index), len(self._exog), index.shape[1]))
        for block, part, _, scores, _ in self._terms(index, params):
            by_row = scores / block.present.sum(axis=1)
            shares[part, block.rows] = by_row.swapaxes(1, 2)[:, :, None]
        return shares

    @cached_property
    def _pairs(self) -> tuple[Array, Array] | None:
        """The rows of each event and each other row of its stratum, unless they are too many."""
        sides = [(b.is_event != b.is_flipped) & b.present for b in self._blocks]
        sides = [
            np.array([is_case, ~is_case & b.present]) for is_case, b in zip(sides, self._blocks)
        ]
        if sum(x.sum(axis=2).prod(axis=0).sum() for x in sides) * self._exog.shape[1] > _MAX_PAIRS:
            return None
        pairs = []
        for block, (is_case, is_control) in zip(self._blocks, sides):
            stratum, case, control = np.nonzero(is_case[:, :, None] & is_control[:, None])
            pairs.append([block.rows[stratum, case], block.rows[stratum, control]])
        cases, controls = np.hstack(pairs)
        return cases, controls

    def limit(self, index: Array) -> Limit | None:
        """The likelihood rises without end where no event falls behind a row of its stratum."""
        if self._pairs is None:
            return None
        cases, controls = (self._exog[rows][:, index] for rows in self._pairs)
        return find_limit(self._scale * (cases - controls), np.ones(len(cases)))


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
        return ConditionalLikelihood(self._strata, design, self.exog, self.offset, self._units)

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
        scores = self._likelihood.scores(fits.index, fits.params / self._units)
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

    def _log_density(self, held_out: Design) -> DensityOfFits:
        """The likelihood does not depend on how the columns are centred within the strata."""
        exog, offset = self.scaled(held_out.sample.exog), held_out.sample.offset
        offset = np.zeros(len(exog)) if offset is None else offset
        likelihood = ConditionalLikelihood(_strata_of(held_out), held_out, exog, offset)
        return lambda fits: likelihood.loglikes(fits.index, fits.params)

    def rows_from(self, rows: Rows) -> PredictionRows:
        ready = super().rows_from(rows)
        clear_rounding(ready.exog, self._units**2)
        return ready

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        if estimator.separated(models).any():
            raise ValueError(
                "Under separation some rows have infinite odds against their level's mean row, so "
                "there is no mean to have an effect on. Leave out the term that separates."
            )
        return super().mean_sum(estimator, models)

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
