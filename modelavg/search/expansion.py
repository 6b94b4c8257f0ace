"""Weights over the subsets of a likelihood, without fitting them all.

1. Bounds skip the models that can have no weight. On few rows the others are fitted exactly.
2. On many rows they are scored from the Taylor polynomial about the full fit.
3. The heaviest are fitted exactly, with a sample of the rest. Their errors, against the size of the
   terms that the polynomial leaves out, give every other model a margin.
4. While those margins allow the averages too large an error, the models that add most to it are
   fitted exactly too. Where the polynomial is poor, that ends in an exact fit of all that matter.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.priors import LogPrior
from modelavg.engines.base import Fitter
from modelavg.engines.least_squares.tally import thin
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.quadratic import wald_regression
from modelavg.engines.taylor import TaylorPolynomial
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import one_blas_thread
from modelavg.search import limits
from modelavg.search.bounds import Bounds, Irregular, wald_loss
from modelavg.search.scores import LikelihoodScore, Score
from modelavg.search.settings import FitSettings
from modelavg.search.weights import (
    NEGLIGIBLE,
    ExpansionError,
    ModelWeights,
    WeightedModels,
    explicit_weights,
    log_sum,
    scored,
)

#: The errors that are allowed: in inclusion, in `params` over `bse`, and in `bse` as a share.
TOLERANCES = np.array([1e-3, 1e-3, 5e-3])
#: The polynomial's word is not taken for it that the models without a term have under this weight.
_STRONG = 1e-3
#: The heaviest models, which are always fitted, and the size of the sample of the others.
_HEAVIEST, _SAMPLED = 5, 5
#: A model's margin is this many times what the worst of the fitted models would give it.
_SAFETY = 1.5
#: A model whose log weight has a wider margin is not listed or averaged over until it is fitted.
_WIDEST_MARGIN = 0.02
#: A full fit so many standard errors from any limit is taken to have no rival maximum.
_WELL_IDENTIFIED = 10.0
#: Elements in the estimates of the models that are handled at once.
_ROOM = 2**18


def weigh_from_full_fit(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights | None:
    """The weights; or None where neither bounds nor the polynomial would save any fits."""
    if not (isinstance(fitter, LikelihoodFitter) and isinstance(score, LikelihoodScore)):
        return None
    if (subsets := space.subsets) is None or settings.search != "auto":
        return None
    fitter.approximate(None)
    if not (fitter.has_nested_maxima and limits.suits_bounds(fitter, subsets)):
        return None
    if fitter.has_local_maxima and fitter.nobs < limits.MANY_ROWS:
        return None
    weights = None
    with one_blas_thread(), suppress(Irregular):
        wald = wald_regression(fitter, fitter.fits_of)
        if wald is not None and _may_pay(fitter, subsets, wald):
            weights = _weigh(Bounds(fitter, subsets, score, prior, wald), subsets, settings)
    if weights is None:
        fitter.approximate(None)
        if fitter.has_local_maxima:  # each fit is then to be checked against its submodels
            fitter.forget_fits()
    return weights


def _may_pay(fitter: LikelihoodFitter, space: SubsetSpace, wald: SubsetRegression) -> bool:
    """Whether to go on. Without the polynomial, strong terms must leave few models to fit."""
    if fitter.has_local_maxima:  # they arise where a part of the model could vanish
        full, information = fitter.fit_of(fitter.full_candidate), fitter.information
        if information is None or not information.boundary_distance(full)[0] > _WELL_IDENTIFIED:
            return False
    if fitter.expansion is not None and limits.suits_expansion(fitter, space):
        return True
    count = len(space.term_groups)
    masks = np.vstack([np.zeros(count, dtype=bool), ~np.eye(count, dtype=bool)])
    of_all, *of_each = wald_loss(wald, space.term_groups.models(masks))
    strong = sum(int(loss > -np.log(NEGLIGIBLE)) for loss in of_each)
    is_in_reach = space.count >> strong <= limits.exact_fits_allowed(fitter, space)
    return of_all > -np.log(NEGLIGIBLE) and is_in_reach


def _weigh(bounds: Bounds, space: SubsetSpace, settings: FitSettings) -> ModelWeights | None:
    fitter, most = bounds.fitter, limits.exact_fits_allowed(bounds.fitter, space)
    large = limits.suits_expansion(fitter, space)
    taylor = fitter.expand() if large else None
    if taylor is not None:
        bounds.skip_without(bounds.strong_terms(_STRONG))
    elif limits.skipping_pays(fitter, space, bounds.light_share):
        bounds.skip_without(bounds.strong_sets(), limits.rounds_dominate(fitter, space))
    else:
        return None
    # A sandwich, like some scores, takes every model back to the rows.
    reads_rows = taylor is None or fitter.covariance.robust or bounds.score.reads_rows
    if reads_rows and len(bounds.models) > most:
        return None
    if taylor is None:
        bounds.fit(bounds.models)
        scores = bounds.score(bounds.models) + bounds.log_prior
        weights = _record(bounds, scores, np.zeros(len(scores), dtype=bool), settings.retain)
        if not large and limits.auto_enumerates(fitter, space):
            n_listed = min(space.count, settings.retain)
            return replace(weights, complete=n_listed == space.count, n_listed=n_listed)
        return weights
    rng = np.random.default_rng(settings.seed)
    search = _Checks(bounds, taylor)
    with settings.workers.bar(None, "Fitting") as bar:
        errors = search.run(most, rng, bar.update)
    return search.record(errors, most, settings.retain, rng)


def _record(bounds: Bounds, scores: Array, left_out: Array, retain: int) -> ModelWeights:
    """The list ends where a model that is `left_out` would come next."""
    listed = max(int((scores > scores[left_out].max(initial=-np.inf)).sum()), 1)
    scores, log_prior = scores[~left_out], bounds.log_prior[~left_out]
    every = scored(bounds.models[~left_out], scores - log_prior, log_prior, log_sum(scores))
    every.weights[:] /= every.weights.sum()
    weights = explicit_weights(every, bounds.space.count, False, min(retain, listed))
    return replace(
        weights,
        complete=len(weights.retained.weights) == bounds.space.count,
        prior_inclusion=bounds.prior_margins[0],
        prior_sizes=bounds.prior_margins[1],
    )


class _Estimates(NamedTuple):
    """By model: its log weight; and its coefficients, less the likeliest model's, and their
    errors, both in the full model's standard errors."""

    scores: Array
    loc: Array
    se: Array


class _Checks:
    """The polynomial's estimates of the models that `bounds` left, and the exact fits that
    replace and measure them."""

    def __init__(self, bounds: Bounds, taylor: TaylorPolynomial) -> None:
        self.bounds, self.fitter, self.models = bounds, bounds.fitter, bounds.models
        fitter, count = self.fitter, len(self.models)
        coefficients = fitter.coefficient_coordinates()
        self._rows = np.vstack([coefficients, fitter.family_coordinates()])
        variances = taylor.full.project(self._rows).var
        self._scale = np.sqrt(np.where(variances > 0, variances, 1.0))
        self._origin = fitter.fit_of(bounds.likeliest).project(self._rows).loc

        fitter.approximate(self.models)
        self.estimates = self._estimate(np.arange(count))
        #: Masks of the models that were fitted exactly, and of those that a later bound ruled out.
        self.exact, self.skipped = fitter.is_exact(self.models), np.zeros(count, dtype=bool)
        # Fourth derivatives are like squares of the third, or where symmetry cancels those, 1/n.
        distance, bend = taylor.reach(self.models.columns) + np.array([[1], [0]])
        order = bend + distance / fitter.nobs
        #: By model, the order of what is left out of its score, its estimates and their errors.
        self._remainders = order[:, None] * distance[:, None] ** np.array([1, 0.5, 0])
        #: The greatest errors so far, over their remainders.
        self._ratios = np.zeros(3)

    def run(self, most: int, rng: np.random.Generator, tick: Callable[[int], object]) -> Array:
        """Make up to `most` fits, until the errors are within the tolerances, and return those."""
        batch = self._first_batch(rng)
        while self.exact.sum() + len(batch) <= most:
            self._check(batch)
            tick(len(batch))
            errors, shares = self._errors()
            batch = self._pending_heaviest()
            if not (errors <= TOLERANCES).all():
                batch = np.union1d(batch, self._most_doubtful(shares))
            if not len(batch):
                return errors
        raise Irregular

    def record(
        self, errors: Array, most: int, retain: int, rng: np.random.Generator
    ) -> ModelWeights:
        """Past `most` models, a sample stands for the lighter ones wherever rows are predicted."""
        left_out = self.skipped | (self._margins[:, 0] > _WIDEST_MARGIN)
        approximated = ~left_out & ~self.exact
        self.fitter.approximate(self.models[approximated])
        weights = _record(self.bounds, self._scores, left_out, min(retain, most))
        if len((support := weights.support).weights) > most:
            drawn, shares = thin(support.weights, 1 / most, rng.random() / most, rng)
            sample = WeightedModels(support.models[drawn], shares / shares.sum())
            weights = replace(weights, support=sample, approximate=True, population=support)
        counts = int(approximated.sum()), weights.n_models - int((~left_out).sum())
        error = ExpansionError(*counts, *errors.tolist())
        return replace(weights, search="expansion", expansion=error)

    @property
    def _pending(self) -> Array:
        return ~self.exact & ~self.skipped

    @property
    def _scores(self) -> Array:
        return np.where(self.skipped, -np.inf, self.estimates.scores)

    @property
    def _margins(self) -> Array:
        return _SAFETY * self._ratios * self._remainders * self._pending[:, None]

    def _estimate(self, positions: Array) -> _Estimates:
        """As the fitter now has these models: exactly, or from the polynomial."""
        scores = self.bounds.log_prior[positions]
        loc, se = np.empty((2, len(positions), len(self._rows)), dtype=np.float32)
        for part in chunks(len(positions), len(self._rows), _ROOM):
            models = self.models[positions[part]]
            scores[part] += self.bounds.score(models)
            for batch, fits in self.fitter.fits_of(models):
                estimates = fits.project(self._rows)
                loc[part][batch] = (estimates.loc - self._origin) / self._scale
                se[part][batch] = np.sqrt(estimates.var) / self._scale
        if np.isnan(scores).any() or not np.isfinite(loc + se).all():
            raise Irregular
        return _Estimates(scores, loc, se)

    def _pending_heaviest(self) -> Array:
        heaviest = np.argsort(-self._scores, kind="stable")[:_HEAVIEST]
        return heaviest[self._pending[heaviest]]

    def _first_batch(self, rng: np.random.Generator) -> Array:
        """The heaviest models, of all and without each term, and a sample that leans to the far."""
        scores = np.where(self.exact, -np.inf, self.estimates.scores)
        without = [
            np.argmax(np.where(inside, -np.inf, scores))
            for inside in self.models.members.T
            if not inside.all()
        ]
        keys = scores / 2 + np.log(self._remainders[:, 0]) + rng.gumbel(size=len(scores))
        sample = np.argsort(-keys, kind="stable")[:_SAMPLED]
        batch = np.unique([*self._pending_heaviest(), *without, *sample])
        return batch[~self.exact[batch]]

    def _most_doubtful(self, shares: Array) -> Array:
        """Of those that could have any weight, the nearest come first: they bound others."""
        pending = np.flatnonzero(self._pending)
        order = np.lexsort((self._remainders[pending, 0], -np.minimum(shares[pending], 100.0)))
        return pending[order[: max(_SAMPLED, int(self.exact.sum()) // 2)]]

    def _check(self, batch: Array) -> None:
        """Fit these models exactly, and learn from their errors."""
        self.bounds.fit(self.models[batch])
        before, after = _Estimates(*(part[batch] for part in self.estimates)), self._estimate(batch)
        se = np.where(before.se > 0, before.se, 1.0)
        with np.errstate(invalid="ignore"):  # a model of no prior has no error either
            in_score = np.nan_to_num(abs(before.scores - after.scores))
        in_loc, in_se = ((abs(a - b) / se).max(axis=1) for a, b in zip(before[1:], after[1:]))
        ratios = np.column_stack([in_score, in_loc, in_se]) / self._remainders[batch]
        self._ratios = np.maximum(self._ratios, ratios.max(axis=0, initial=0.0))
        for whole, part in zip(self.estimates, after):
            whole[batch] = part
        self.exact[batch] = True
        light = after.scores < self.estimates.scores[self.exact].max() + np.log(NEGLIGIBLE)
        if light.any():
            self.bounds.lower_ceilings(self.models[batch[light]])
            self.skipped = self.bounds.ruled_out() & ~self.exact

    def _errors(self) -> tuple[Array, Array]:
        """The averages' errors if every model erred by its margin, each to the worse side; and by
        model, the most that it adds to one of them, as a share of the tolerance."""
        scores, (_, loc, se), members = self._scores, self.estimates, self.models.members
        logs, (in_score, in_loc, in_se) = scores - log_sum(scores), self._margins.T
        weights, highest = np.exp(logs), np.exp(np.minimum(logs + in_score, 0.0))
        doubts = highest - weights * (in_score <= _WIDEST_MARGIN)
        parts = list(chunks(len(scores), len(self._rows), _ROOM))
        inclusion = sum(weights[part] @ members[part] for part in parts)
        mean = sum(weights[part] @ loc[part] for part in parts)
        variance = sum(weights[part] @ (se[part] ** 2 + (loc[part] - mean) ** 2) for part in parts)
        inverse = np.where(variance > 1e-250, 1 / np.maximum(variance, 1e-250), 0.0)

        totals, shares = [0.0, 0.0, 0.0], np.empty(len(scores))
        for part in parts:
            doubt, gap, spread = doubts[part, None], abs(loc[part] - mean), se[part]
            moves, stretches = spread * in_loc[part, None], spread * in_se[part, None]
            gap, spread = gap + moves, spread + stretches
            moved, scaled = moves * weights[part, None], stretches * weights[part, None]
            excess = abs((spread**2 + gap**2) * inverse - (inverse > 0))
            added = (
                doubt * abs(members[part] - inclusion),
                (doubt * gap + moved) * np.sqrt(inverse),
                doubt * excess / 2 + (moved * gap + scaled * spread) * inverse,
            )
            totals = [total + each.sum(axis=0) for total, each in zip(totals, added)]
            shares[part] = np.max(
                [each.max(axis=1) for each in added] / TOLERANCES[:, None], axis=0
            )
        return np.array([np.max(total) for total in totals]), shares
