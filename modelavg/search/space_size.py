"""The number of subsets that can be fitted, and their prior by size, without a pass over them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.counting import log_sums, whole_number
from modelavg.candidates.priors import log_prior_of
from modelavg.candidates.subsets import SubsetSpace
from modelavg.exceptions import CandidateWarning, warn
from modelavg.numerics.scoring import LogPrior
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.screening import dependence
from modelavg.search.weights import log_sum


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
    layout, units, (counts, countable) = space.units.layout, len(space.units), space.size_counts
    n_models, notes = sum(counts[: layout.max_width + 1]), []
    if n_models < space.count:
        notes.append("Candidates with no residual degrees of freedom are left out.")
    if deficient := regression.basis.sum() < min(layout.n_optional, layout.max_width + 1):
        message = f"Rank-deficient candidates are left out: {dependence(layout, regression)}."
        notes.append(warn(message, CandidateWarning))
    countable &= not deficient and layout.n_optional <= max(layout.max_width, units)
    constrained = prior.by_unit is not None and len(space.constraints.bound) > 0
    if countable and prior.dilution is None and not constrained:
        return SpaceSize(n_models, _by_formula(counts, prior, layout.max_width), tuple(notes))

    members, logs = space.constraints.draw()
    models = space.units.models(members)
    fitted = (
        regression.full_rank(models.columns) if deficient else models.widths <= layout.max_width
    )
    models, logs = models[fitted], logs[fitted]
    if not countable:
        n_models = whole_number(log_sum(logs))
        notes.append("The number of candidates is an estimate.")
    if has_prior:
        notes.append("The prior's normalising constant is an estimate; weights do not use it.")
    by_size = log_sums(logs + log_prior_of(prior, models), models.sizes, units + 1)
    return SpaceSize(n_models, by_size, tuple(notes))


def _by_formula(counts: list[int], prior: LogPrior, max_size: int) -> Array:
    logs = np.array([math.log(count) if count else -np.inf for count in counts])
    if prior.by_unit is not None:
        sums = np.append(0.0, np.full(len(counts) - 1, -np.inf))
        for odds in prior.by_unit:
            sums[1:] = np.logaddexp(sums[1:], sums[:-1] + odds)
        logs = np.where(np.isfinite(logs), sums, -np.inf)
    logs[max_size + 1 :] = -np.inf
    return logs + prior.total(np.arange(len(counts)), None)
