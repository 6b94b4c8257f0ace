"""How many candidates a search may take on. That depends on their size, never on the clock."""

from __future__ import annotations

from modelavg.candidates.base import Space
from modelavg.candidates.subsets import SubsetSpace
from modelavg.exceptions import big_number
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasDesign, HasLinearEstimates, HasTriangularFactor
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.tree_plan import suits_tree

#: Work is counted in leaves of the tree. `search="auto"` enumerates up to the first of these,
#: methods that cannot sample go up to the second, and `search="enumerate"` up to the third.
AUTO_BUDGET, EXACT_BUDGET, HARD_LIMIT = 2**26, 2**31, 2**40
#: Outside least squares, every fit is kept in memory.
MAX_FITS = 2**18
#: Up to this many subsets are always handled as a list.
FEW_MODELS = 256


def affordable(fitter: Fitter, space: SubsetSpace, budget: int, each: float = 1.0) -> int:
    """The most candidates that fit in `budget`, at `each` times their usual cost."""
    assert isinstance(fitter, HasDesign)
    units, max_size = len(space.units), space.constraints.max_size
    width = space.units.widths.sum() / max(units, 1)
    if not isinstance(fitter, HasLinearEstimates):
        cost = fitter.fit_cost(fitter.n_kept + width * min(max_size, units / 2))
        return min(int(budget / (each * cost)), MAX_FITS)
    if suits_tree(space):
        return int(budget / (each * max(1.0, units / max(2 * max_size, 1)) ** 3))
    return int(budget / (each * (4 + (width * max_size) ** 2 / 3)))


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
    if isinstance(settings.search, MCMC):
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
