"""Which candidates cannot be fitted, how that is told, and how many are left."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.counting import log_sums, whole_number
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.candidates.terms import TermLayout
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import CandidateWarning, ConvergenceWarning, big_number, listing, warn
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.weights import log_sum

#: A failed model whose log weight seems to be within this of the best may be the best.
_NEAR_BEST = 0.5


def screen(
    fitter: Fitter, term_groups: TermGroups, models: Models, weighs: bool = True
) -> tuple[Array, tuple[str, ...]]:
    """The mask of the models that can be fitted, and notes on the others.

    `weighs` is false where the user gives the weights, so that no failure can spoil them.
    """
    fitted = fitter.is_fitted(models)
    notes: tuple[str, ...] = ()
    if not fitted.all() and isinstance(fitter, DesignFitter):
        notes, failed = failure_notes(fitter, term_groups, models[~fitted])
        wide = int((models.widths > fitter.layout.max_width).sum())
        singular = int((~fitted).sum()) - wide - failed
        notes += _left_out(fitter.layout, fitter.regression, wide, singular)
    require_some(int(fitted.sum()), notes)
    if weighs and not fitted.all():
        refuse_lost_best(fitter, term_groups, models)
    return fitted, notes


def failure_notes(
    fitter: Fitter, term_groups: TermGroups, models: Models
) -> tuple[tuple[str, ...], int]:
    """Warn of models that have full rank but no estimates; also return how many they are."""
    notes, count = [], 0
    for reason, mask in fitter.failures(models).items():
        if mask.any():
            failed = models[mask]
            simplest = term_groups.labels(failed[np.argsort(failed.widths, kind="stable")[:3]])
            count += len(failed)
            message = f"Left out {_candidates(len(failed))} for {reason}: {listing(simplest)}"
            notes.append(warn(message + (", ..." if len(failed) > 3 else "."), ConvergenceWarning))
    return tuple(notes), count


def refuse_lost_best(fitter: Fitter, term_groups: TermGroups, models: Models) -> None:
    """Refuse to weigh the others if the models whose fits failed hold the full one, or the best."""
    failures = {reason: mask for reason, mask in fitter.failures(models).items() if mask.any()}
    if not failures or not isinstance(fitter, DesignFitter):
        return
    failed = np.logical_or.reduce(list(failures.values()))
    lost, why = failed & models.columns.all(axis=1), "which is the full model"
    if not lost.any() and not fitter.no_likelihood:
        lost, why = _may_be_best(fitter, models, failed), "which may be the best"
    if lost.any():
        first = np.argmax(lost, keepdims=True)
        reason = next(reason for reason, mask in failures.items() if mask[first[0]])
        raise ValueError(
            f"{_candidates(int(failed.sum()))} could not be fitted, among them "
            f"{term_groups.labels(models[first])[0]!r}, {why}, for {reason}. An average of the "
            "others would mislead. Use another link or family, rescale the response, or leave out "
            "the terms that cause it."
        )


def _may_be_best(fitter: DesignFitter, models: Models, failed: Array) -> Array:
    """Mask of the `failed` models that the surrogate puts near the best, by AIC or by BIC."""
    llf, n_params = fitter.loglike(models), fitter.n_params(models)
    lost = np.zeros(len(models), dtype=bool)
    for penalty in (1.0, np.log(fitter.criterion_nobs) / 2):
        best = np.nanargmax(llf - penalty * n_params)
        regression, loglike = fitter.surrogate(models.columns[best])
        compared = np.append(best, np.flatnonzero(failed))
        guesses = loglike(regression.rss(models.columns[compared])) - penalty * n_params[compared]
        lost[failed] |= guesses[1:] > guesses[0] - _NEAR_BEST
    return lost


def subset_notes(space: SubsetSpace, regression: SubsetRegression, fitted: int) -> tuple[str, ...]:
    """Notes on the subsets that were left out, given how many were not."""
    layout = space.term_groups.layout
    widths = space.term_groups.widths
    counts, exact = space.size_counts
    missing = (space.count - fitted) * exact
    notes: tuple[str, ...] = ()
    if (widths == 1).all():
        wide = min(sum(counts[layout.max_width + 1 :]), missing)
        notes = _left_out(layout, regression, wide, missing - wide)
    elif np.sort(widths)[::-1][: space.constraints.max_size].sum() <= layout.max_width:
        notes = _left_out(layout, regression, 0, missing)
    elif missing:
        reason = "dependent columns or no residual degrees of freedom"
        notes = (f"Left out {_candidates(missing)} with {reason}.",)
    require_some(fitted, notes)
    return notes


def dependence(layout: TermLayout, regression: SubsetRegression) -> str:
    names = listing(np.array(layout.optional_names, dtype=object)[regression.dependent])
    return f"the columns {names} are linearly dependent"


def _left_out(
    layout: TermLayout, regression: SubsetRegression, wide: int, singular: int
) -> tuple[str, ...]:
    notes = []
    if wide:
        notes.append(f"Left out {_candidates(wide)} with no residual degrees of freedom.")
    if singular:
        why = dependence(layout, regression)
        message = f"Left out {_candidates(singular)} as rank-deficient: {why}."
        notes.append(warn(message, CandidateWarning))
    return tuple(notes)


def _candidates(count: int) -> str:
    return f"{big_number(count)} candidate{'s' if count != 1 else ''}"


def require_some(count: int, notes: tuple[str, ...] = ()) -> None:
    if not count:
        advice = "Relax the constraints on the candidates, or use fewer terms."
        raise ValueError(" ".join(["No candidate is left to fit.", *notes, advice]))


class SpaceSize(NamedTuple):
    n_models: int
    #: The log of the prior's sum over the models of each size, not normalised.
    log_prior_sizes: Array
    notes: tuple[str, ...]


def space_size(
    space: SubsetSpace, regression: SubsetRegression, prior: LogPrior | None
) -> SpaceSize:
    """By formula; or from a sample, where the constraints, the rank or the prior leave none."""
    has_prior, prior = prior is not None, prior or LogPrior()
    layout = space.term_groups.layout
    n_groups = len(space.term_groups)
    counts, countable = space.size_counts
    n_models, notes = sum(counts[: layout.max_width + 1]), []
    if n_models < space.count:
        notes.append("Candidates with no residual degrees of freedom are left out.")
    if deficient := regression.basis.sum() < min(layout.n_optional, layout.max_width + 1):
        message = f"Rank-deficient candidates are left out: {dependence(layout, regression)}."
        notes.append(warn(message, CandidateWarning))
    countable &= not deficient and layout.n_optional <= max(layout.max_width, n_groups)
    constrained = prior.by_group is not None and len(space.constraints.bound) > 0
    if countable and prior.dilution is None and not constrained:
        return SpaceSize(n_models, _by_formula(counts, prior, layout.max_width), tuple(notes))

    members, logs = space.constraints.draw()
    models = space.term_groups.models(members)
    fitted = (
        regression.full_rank(models.columns) if deficient else models.widths <= layout.max_width
    )
    models, logs = models[fitted], logs[fitted]
    if not countable:
        n_models = whole_number(log_sum(logs))
        notes.append("The number of candidates is an estimate.")
    if has_prior:
        notes.append("The prior's normalising constant is an estimate; weights do not use it.")
    by_size = log_sums(logs + log_prior_of(prior, models), models.sizes, n_groups + 1)
    return SpaceSize(n_models, by_size, tuple(notes))


def _by_formula(counts: list[int], prior: LogPrior, max_size: int) -> Array:
    logs = np.array([math.log(count) if count else -np.inf for count in counts])
    if prior.by_group is not None:
        sums = np.append(0.0, np.full(len(counts) - 1, -np.inf))
        for odds in prior.by_group:
            sums[1:] = np.logaddexp(sums[1:], sums[:-1] + odds)
        logs = np.where(np.isfinite(logs), sums, -np.inf)
    logs[max_size + 1 :] = -np.inf
    return logs + prior.total(np.arange(len(counts)), None)
