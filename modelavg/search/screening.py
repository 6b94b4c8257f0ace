"""Which candidates cannot be fitted, and how that is told."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.terms import TermLayout
from modelavg.candidates.units import Models, Units
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import CandidateWarning, ConvergenceWarning, big_number, listing, warn
from modelavg.numerics.subset_regression import SubsetRegression


def screen(fitter: Fitter, units: Units, models: Models) -> tuple[Array, tuple[str, ...]]:
    """The mask of the models that can be fitted, and notes on the others."""
    fitted = fitter.is_fitted(models)
    notes: tuple[str, ...] = ()
    if not fitted.all() and isinstance(fitter, DesignFitter):
        notes, failed = failure_notes(fitter, units, models[~fitted])
        wide = int((models.widths > fitter.layout.max_width).sum())
        singular = int((~fitted).sum()) - wide - failed
        notes += _left_out(fitter.layout, fitter.regression, wide, singular)
    require_some(int(fitted.sum()), notes)
    return fitted, notes


def failure_notes(fitter: Fitter, units: Units, models: Models) -> tuple[tuple[str, ...], int]:
    """Warn of models that have full rank but no estimates; also return how many they are."""
    notes, count = [], 0
    for reason, mask in fitter.failures(models).items():
        if mask.any():
            failed = models[mask]
            simplest = units.labels(failed[np.argsort(failed.widths, kind="stable")[:3]])
            count += len(failed)
            message = f"Left out {_candidates(len(failed))} for {reason}: {listing(simplest)}"
            notes.append(warn(message + (", ..." if len(failed) > 3 else "."), ConvergenceWarning))
    return tuple(notes), count


def subset_notes(space: SubsetSpace, regression: SubsetRegression, fitted: int) -> tuple[str, ...]:
    """Notes on the subsets that were left out, given how many were not."""
    layout, widths, (counts, exact) = space.units.layout, space.units.widths, space.size_counts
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
    return f"{big_number(count)} candidate{'s' * (count != 1)}"


def require_some(count: int, notes: tuple[str, ...] = ()) -> None:
    if not count:
        advice = "Relax the constraints on the candidates, or use fewer terms."
        raise ValueError(" ".join(["No candidate is left to fit.", *notes, advice]))
