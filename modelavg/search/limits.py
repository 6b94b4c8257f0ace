"""How many candidates a search may take on. That depends on their size, never on the clock."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from modelavg.candidates.base import Space
from modelavg.candidates.subsets import SubsetSpace
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree import suits_tree
from modelavg.exceptions import big_number
from modelavg.search.settings import MCMC, FitSettings, Guided

#: Work is counted in leaves of the tree. `search="auto"` enumerates up to the first of these,
#: methods that cannot sample go up to the second, and `search="enumerate"` up to the third.
AUTO_BUDGET, EXACT_BUDGET, HARD_LIMIT = 2**26, 2**31, 2**40
#: What a branch and bound may spend, in the same unit.
PROOF_BUDGET = 2**26
#: Outside least squares, every fit is kept in memory.
MAX_FITS = 2**18
#: Up to this many subsets are always handled as a list.
FEW_MODELS = 256
#: The fewest and the most fits of a guided search that `search="auto"` chooses.
_AUTO_FITS = 2048, 8192
#: The bytes that listed models may take, and the most models that the sampler can search for.
_LISTED_BYTES, _MOST_SEARCHED = 2**31, 2**20
#: The elements of covariance matrices that a guided search holds: by its own choice, and at most.
_AUTO_ELEMENTS, _MOST_ELEMENTS = 2**24, 2**28


class FitBudget(NamedTuple):
    """The fits that a guided search may make, and how many of them go to the best models."""

    fits: int
    best: int


def affordable(fitter: Fitter, space: SubsetSpace, budget: int, each: float = 1.0) -> int:
    """The most candidates that fit in `budget`, at `each` times their usual cost."""
    assert isinstance(fitter, DesignFitter)
    units, max_size = len(space.units), space.constraints.max_size
    width = space.units.widths.sum() / max(units, 1)
    if not fitter.has_linear_estimates:
        cost = fitter.fit_cost(fitter.n_kept + width * min(max_size, units / 2))
        return min(int(budget / (each * cost)), MAX_FITS)
    return subsets_within(space, budget / each)


def subsets_within(space: SubsetSpace, budget: float) -> int:
    """The most subsets of a least-squares regression that fit in `budget`."""
    units, max_size = len(space.units), space.constraints.max_size
    if suits_tree(space):
        return int(budget / max(1.0, units / max(2 * max_size, 1)) ** 3)
    return int(budget / (4 + (space.units.widths.mean() * max_size) ** 2 / 3))


def auto_enumerates(fitter: Fitter, space: SubsetSpace) -> bool:
    """Whether that takes seconds, or no more fits than a guided search would."""
    return space.count <= max(affordable(fitter, space, AUTO_BUDGET), _AUTO_FITS[0])


def enumerating_if_within_cap(space: Space, settings: FitSettings) -> FitSettings:
    """A cap on fits that covers every candidate, and the full model, asks for no sampling."""
    within = isinstance(settings.search, Guided) and space.count < settings.search.fits
    return replace(settings, search="enumerate") if within else settings


def surrogate_fits(space: SubsetSpace) -> int:
    """The most fits that one surrogate takes: one for each term, and three."""
    return sum(map(len, space.units.terms)) + 3


def fit_budget(fitter: DesignFitter, space: SubsetSpace, settings: FitSettings) -> FitBudget:
    pilot, made = 2 * surrogate_fits(space) + 14, fitter.n_fitted or 0
    least = round(pilot / settings.share)
    elements = (fitter.n_kept + min(fitter.layout.n_optional, 20)) ** 2
    if isinstance(settings.search, Guided):
        cap, most = settings.search.fits, min(_MOST_ELEMENTS // elements, MAX_FITS)
        if not least <= cap <= most:
            raise ValueError(
                f"For these terms and weights Guided takes from {least:,} to {most:,} fits, not "
                f"{cap:,}. Change `fits`, or use fewer terms."
            )
    else:
        cap = min(affordable(fitter, space, AUTO_BUDGET // 8), _AUTO_FITS[1])
        cap = max(min(max(cap, _AUTO_FITS[0]), _AUTO_ELEMENTS // elements), 4 * pilot, least)
    fits = int(settings.share * (cap - made))
    if not isinstance(settings.search, MCMC):
        return FitBudget(fits, fits // 8)
    # Chains that were asked for list `retain` models, as they do for least squares.
    best = min(settings.retain + settings.retain // 4 + 200, space.count, MAX_FITS)
    return FitBudget(fits + best, best)


def check_retain(space: SubsetSpace, retain: int, sampled: bool) -> None:
    """Refuse to list more models than memory holds."""
    most = _LISTED_BYTES // (400 + 8 * len(space.units) + space.units.layout.n_optional)
    most = min(most, _MOST_SEARCHED) if sampled else most
    if min(retain, space.count) > most:
        raise ValueError(
            f"retain={retain:,} would list {big_number(min(retain, space.count))} models, and the "
            f"limit for these terms is {most:,}. Lower it: averages use every model, however few "
            "are listed."
        )


def unlisted_subsets(fitter: Fitter, space: Space) -> SubsetSpace | None:
    """The space, if least squares should pass over it and not hold every candidate at once."""
    passes = isinstance(fitter, LinearFitter) and space.count > FEW_MODELS
    return space.subsets if passes else None


def check_size(space: SubsetSpace, most: int, what: str, ways: str = "") -> None:
    if space.count > most:
        why = f"and the limit for {what} on these data is {big_number(most)}"
        raise _too_many(space, why, ways)


def _too_many(space: SubsetSpace, why: str, ways: str) -> ValueError:
    return ValueError(
        f"{len(space.units)} optional terms give {big_number(space.count)} candidates, {why}. Use "
        f"{ways}candidates=AllSubsets(max_size=...), candidates='nested' or "
        "candidates=PenalizedPath(), or put the terms that are not in doubt in `keep`."
    )


def refuse_sampling(settings: FitSettings, what: str) -> None:
    if isinstance(settings.search, MCMC | Guided):
        raise ValueError(
            f"Sampling serves BMA and the information criteria over all subsets, not {what}. "
            "Leave `search` out."
        )


def refuse_local(settings: FitSettings, what: str) -> None:
    if settings.search == "local":
        raise ValueError(
            "search='local' serves Mallows, the jackknife, cross-validation, PlugIn and Select, "
            f"over all subsets of a least-squares model. It does not serve {what}. Leave it out."
        )


def check_exact(
    fitter: Fitter, space: Space, settings: FitSettings, what: str, each: float, ways: str = ""
) -> None:
    """Refuse too large a space to a method that needs every model, at `each` times its cost."""
    refuse_sampling(settings, what)
    refuse_local(settings, f"{what} of these models")
    if (subsets := space.subsets) is None:
        return
    if space.count <= affordable(fitter, subsets, HARD_LIMIT, each):
        ways += "search='enumerate' if you can wait, "
    check_size(subsets, _exact_limit(fitter, subsets, settings, each), what, ways)


def _exact_limit(fitter: Fitter, space: SubsetSpace, settings: FitSettings, each: float) -> int:
    budget = HARD_LIMIT if settings.search == "enumerate" else EXACT_BUDGET
    return max(affordable(fitter, space, budget, each), FEW_MODELS)


def is_exhaustive(fitter: Fitter, space: SubsetSpace, settings: FitSettings, each: float) -> bool:
    """Whether a method that minimises may pass over every subset."""
    return settings.search != "local" and space.count <= _exact_limit(fitter, space, settings, each)


def check_minimum(
    fitter: Fitter,
    space: Space,
    settings: FitSettings,
    what: str,
    each: float,
    ways: str = "",
    each_in_climbs: float | None = None,
) -> None:
    """As `check_exact`, for a method that can search the subsets of least squares locally."""
    subsets = space.subsets if isinstance(fitter, LinearFitter) else None
    if subsets is None or settings.search not in ("auto", "local"):
        return check_exact(fitter, space, settings, what, each, ways)
    if is_exhaustive(fitter, subsets, settings, each):
        return None
    units = len(space.units)
    size = min(subsets.constraints.max_size, units / 2)
    width = min(space.units.widths.mean() * size, fitter.layout.max_width) if units else 0
    # The climbs score about this many models, each from a factor of its own.
    work = 200 * units * size * (4 + width**2 / 3 + (each_in_climbs or each) * width / 4)
    if work > (HARD_LIMIT if settings.search == "local" else 4 * EXACT_BUDGET):
        ways += "search='local' if you can wait, " * bool(work <= HARD_LIMIT)
        raise _too_many(subsets, f"which is past the limit for {what} on these data", ways)
    return None


def node_budget(space: SubsetSpace, work: float) -> int:
    """The nodes of a branch and bound that take as long as `work` leaves of the tree."""
    return int(work / (6 + space.units.layout.n_optional**2 / 140))
