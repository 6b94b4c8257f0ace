"""How many candidates a search may take on. That depends on their size, never on the clock."""

from __future__ import annotations

from typing import NamedTuple

from modelavg.candidates.base import Space
from modelavg.candidates.subsets import SubsetSpace
from modelavg.exceptions import big_number
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasDesign, HasLinearEstimates, HasTriangularFactor
from modelavg.search.settings import MCMC, FitSettings, Guided
from modelavg.search.tree_plan import suits_tree

#: Work is counted in leaves of the tree. `search="auto"` enumerates up to the first of these,
#: methods that cannot sample go up to the second, and `search="enumerate"` up to the third.
AUTO_BUDGET, EXACT_BUDGET, HARD_LIMIT = 2**26, 2**31, 2**40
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
    assert isinstance(fitter, HasDesign)
    units, max_size = len(space.units), space.constraints.max_size
    width = space.units.widths.sum() / max(units, 1)
    if not isinstance(fitter, HasLinearEstimates):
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


def surrogate_fits(space: SubsetSpace) -> int:
    """The most fits that one surrogate takes: one for each term, and three."""
    return sum(map(len, space.units.terms)) + 3


def fit_budget(fitter: HasDesign, space: SubsetSpace, settings: FitSettings) -> FitBudget:
    least, made = 2 * surrogate_fits(space) + 14, fitter.n_fitted or 0
    elements = (fitter.n_kept + min(fitter.layout.n_optional, 20)) ** 2
    if isinstance(settings.search, Guided):
        cap, most = settings.search.fits, min(_MOST_ELEMENTS // elements, MAX_FITS)
        if not least <= cap <= most:
            raise ValueError(
                f"For these terms Guided takes from {least:,} to {most:,} fits, not {cap:,}. "
                "Change `fits`, or use fewer terms."
            )
    else:
        cap = min(affordable(fitter, space, AUTO_BUDGET // 8), _AUTO_FITS[1])
        cap = max(min(max(cap, _AUTO_FITS[0]), _AUTO_ELEMENTS // elements), 4 * least)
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
    passes = isinstance(fitter, HasTriangularFactor) and space.count > FEW_MODELS
    return space.subsets if passes else None


def check_size(space: SubsetSpace, most: int, what: str, ways: str = "") -> None:
    if space.count > most:
        raise ValueError(
            f"{len(space.units)} optional terms give {big_number(space.count)} candidates, and the "
            f"limit for {what} on these data is {big_number(most)}. Use {ways}"
            "candidates=AllSubsets(max_size=...), candidates='nested' or "
            "candidates=PenalizedPath(), or put the terms that are not in doubt in `keep`."
        )


def refuse_sampling(settings: FitSettings, what: str) -> None:
    if isinstance(settings.search, MCMC | Guided):
        raise ValueError(
            f"Sampling serves BMA and the information criteria over all subsets, not {what}. "
            "Leave `search` out."
        )


def check_exact(
    fitter: Fitter, space: Space, settings: FitSettings, what: str, each: float, ways: str = ""
) -> None:
    """Refuse too large a space to a method that cannot sample, at `each` times the usual cost."""
    refuse_sampling(settings, what)
    if (subsets := space.subsets) is None:
        return
    budget = HARD_LIMIT if settings.search == "enumerate" else EXACT_BUDGET
    if space.count <= affordable(fitter, subsets, HARD_LIMIT, each):
        ways += "search='enumerate' if you can wait, "
    check_size(subsets, max(affordable(fitter, subsets, budget, each), FEW_MODELS), what, ways)
