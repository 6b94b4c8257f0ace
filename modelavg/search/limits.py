"""What each search costs, and which one covers a space. That depends on sizes, never on the clock.

All work is counted in leaves of the tree of least-squares subsets.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from modelavg.candidates.base import Space, SubsetSpace
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree import suits_tree
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.exceptions import big_number
from modelavg.search.settings import MCMC, FitSettings, Guided

#: `search="auto"` enumerates up to the first of these, methods that cannot sample go up to the
#: second, and `search="enumerate"` up to the third.
AUTO_BUDGET, EXACT_BUDGET, HARD_LIMIT = 2**26, 2**31, 2**40
#: What a branch and bound may spend.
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
#: With fewer rows, or less work in fitting every candidate, none is approximated.
MANY_ROWS, _EXPANSION_WORK = 5000, 2**24
#: The most candidates, times their parameters, that are each given a bound.
_MOST_BOUNDED = 2**25
#: With less work in fitting every candidate, finding the bounds costs about what they save.
_BOUNDS_WORK = 2**18
#: On up to so many rows, a few models take longer in calls than in arithmetic.
_FEW_ROWS = 2000
#: About the number of widths among the models that give the bounds.
_ROUNDS_APART = 4

Cover = Literal["enumerate", "sample", "local"]


# What one model or search costs


def factor_cost(width: float) -> float:
    """Of a least-squares model that is solved from a factor of its own."""
    return 4 + width**2 / 3


def rss_cost(space: SubsetSpace) -> float:
    """Of one least-squares subset, in a pass over them all."""
    n_groups, max_size = len(space.term_groups), space.constraints.max_size
    if suits_tree(space):
        return max(1.0, n_groups / max(2 * max_size, 1)) ** 3
    return factor_cost(space.term_groups.widths.mean() * max_size)


def climbs_cost(space: SubsetSpace, relative_cost: float) -> float:
    """Of a whole local search, under a criterion that costs so many times the RSS."""
    width = min(_typical_width(space), space.term_groups.layout.max_width)
    models_scored = 200 * len(space.term_groups) * _typical_size(space)
    return models_scored * (factor_cost(width) + relative_cost * width / 4)


def _typical_size(space: SubsetSpace) -> float:
    return min(space.constraints.max_size, len(space.term_groups) / 2)


def _typical_cost(fitter: DesignFitter, space: SubsetSpace) -> float:
    return fitter.fit_cost(fitter.n_kept + _typical_width(space))


def _typical_width(space: SubsetSpace) -> float:
    return space.term_groups.widths.sum() / max(len(space.term_groups), 1) * _typical_size(space)


def affordable(fitter: Fitter, space: SubsetSpace, budget: float) -> int:
    """The most candidates that a pass can score within `budget`."""
    assert isinstance(fitter, DesignFitter)
    if isinstance(fitter, LinearFitter):
        return int(budget / rss_cost(space))
    return min(int(budget / _typical_cost(fitter, space)), MAX_FITS)


# Which search covers a space


def choose_search(
    fitter: Fitter,
    space: Space,
    settings: FitSettings,
    what: str,
    beyond: Cover | None = None,
    relative_cost: float = 1.0,
    ways: str = "",
    climb_cost: float | None = None,
) -> Cover:
    """How to cover the space for the weights `what`, or else an error that gives the `ways` out.

    `beyond` is what those weights allow where the subsets are too many to enumerate. A model costs
    `relative_cost` times its likelihood alone, or in a local search `climb_cost` times.
    """
    subsets, search = space.subsets, settings.search
    if beyond == "sample":
        refuse_local(settings, f"{what}, which sample")
        if is_within_cap(space, settings):
            return "enumerate"
        if subsets is not None and search != "enumerate":
            enumerates = auto_enumerates(fitter, subsets) if search == "auto" else space.count < 2
            return "enumerate" if enumerates else "sample"
        what, ways = ("enumeration" if subsets else f"{space.title} candidates"), "search='auto', "
    refuse_sampling(settings, what)
    climbs = beyond == "local" and subsets is not None and isinstance(fitter, LinearFitter)
    if not climbs:
        refuse_local(settings, f"{what} of these models")
    if subsets is None or is_exhaustive(fitter, subsets, settings, relative_cost):
        return "enumerate"
    if climbs and search != "enumerate":
        work = climbs_cost(subsets, climb_cost or relative_cost)
        if work <= (HARD_LIMIT if search == "local" else 4 * EXACT_BUDGET):
            return "local"
        if work <= HARD_LIMIT:
            ways += "search='local' if you can wait, "
        why = f"which is past the limit for {what} on these data"
    else:
        if space.count <= affordable(fitter, subsets, HARD_LIMIT / relative_cost):
            ways += "search='enumerate' if you can wait, "
        most = _exact_limit(fitter, subsets, settings, relative_cost)
        why = f"and the limit for {what} on these data is {big_number(most)}"
    raise ValueError(
        f"{len(space.term_groups)} optional terms give {big_number(space.count)} candidates, "
        f"{why}. Use {ways}candidates=AllSubsets(max_size=...), candidates='nested' or "
        "candidates=PenalizedPath(), or put the terms that are not in doubt in `keep`."
    )


def auto_enumerates(fitter: Fitter, space: SubsetSpace) -> bool:
    return space.count <= exact_fits_allowed(fitter, space)


def exact_fits_allowed(fitter: Fitter, space: SubsetSpace) -> int:
    """What `search="auto"` may fit: as many as take seconds, or as a guided search would."""
    return max(affordable(fitter, space, AUTO_BUDGET), _AUTO_FITS[0])


def suits_bounds(fitter: DesignFitter, space: SubsetSpace) -> bool:
    """Whether the subsets are few enough to hold at once, and enough for bounds to save fits."""
    size, count = fitter.n_kept + fitter.layout.n_optional, space.count
    few = count * size <= _MOST_BOUNDED and size**3 <= _AUTO_ELEMENTS
    enough = (
        count >= 8 * len(space.term_groups) > 0 and count * fitter.fit_cost(size / 2) > _BOUNDS_WORK
    )
    return few and enough and bool(fitter.regression.basis.all())


def skipping_pays(fitter: LikelihoodFitter, space: SubsetSpace, share: float) -> bool:
    """Whether a round of fits for the bounds costs less than this `share` of the models do."""
    work = space.count * _typical_cost(fitter, space)
    rounds = 1 if fitter.fits_together(len(space.term_groups)) else _ROUNDS_APART
    return (share - 0.1) * work > rounds * _BOUNDS_WORK / 4


def rounds_dominate(fitter: LikelihoodFitter, space: SubsetSpace) -> bool:
    """Whether a further round of fits costs more than some needless fits in this one."""
    return space.count <= FEW_MODELS and fitter.nobs <= _FEW_ROWS and fitter.fits_together(2)


def suits_expansion(fitter: DesignFitter, space: SubsetSpace) -> bool:
    """Whether there are the rows for a Taylor polynomial to be close, and fits for it to pay."""
    work = space.count * _typical_cost(fitter, space)
    enough = space.count >= 2 * fitter.layout.n_optional
    return fitter.nobs >= MANY_ROWS and work >= _EXPANSION_WORK and enough


def is_within_cap(space: Space, settings: FitSettings) -> bool:
    """A cap on fits that covers every candidate, and the full model, asks for no sampling."""
    return isinstance(settings.search, Guided) and space.count < settings.search.fits


def is_exhaustive(
    fitter: Fitter, space: SubsetSpace, settings: FitSettings, relative_cost: float = 1.0
) -> bool:
    """Whether a method that cannot sample may pass over every subset."""
    most = _exact_limit(fitter, space, settings, relative_cost)
    return settings.search != "local" and space.count <= most


def _exact_limit(fitter: Fitter, space: SubsetSpace, settings: FitSettings, cost: float) -> int:
    budget = HARD_LIMIT if settings.search == "enumerate" else EXACT_BUDGET
    return max(affordable(fitter, space, budget / cost), FEW_MODELS)


def unlisted_subsets(fitter: Fitter, space: Space) -> SubsetSpace | None:
    """The space, if least squares should pass over it and not hold every candidate at once."""
    passes = isinstance(fitter, LinearFitter) and space.count > FEW_MODELS
    return space.subsets if passes else None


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


# How many models a search may fit and list


class FitBudget(NamedTuple):
    """The fits that a guided search may make, and how many of them go to the best models."""

    fits: int
    best: int


def surrogate_fits(space: SubsetSpace) -> int:
    """The most fits that one surrogate takes: one for each term, and three."""
    return sum(map(len, space.term_groups.terms)) + 3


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
    most = _LISTED_BYTES // (400 + 8 * len(space.term_groups) + space.term_groups.layout.n_optional)
    most = min(most, _MOST_SEARCHED) if sampled else most
    if min(retain, space.count) > most:
        raise ValueError(
            f"retain={retain:,} would list {big_number(min(retain, space.count))} models, and the "
            f"limit for these terms is {most:,}. Lower it: averages use every model, however few "
            "are listed."
        )


def node_budget(space: SubsetSpace, work: float) -> int:
    """The nodes of a branch and bound that cost as much as `work`."""
    return int(work / (6 + space.term_groups.layout.n_optional**2 / 140))
