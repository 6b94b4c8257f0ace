"""Restricting the weights to the best models."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.exceptions import big_number, check_between, check_count, check_flag
from modelavg.methods.base import Weighting
from modelavg.numerics.qr import chunks
from modelavg.search.weights import ModelWeights, RankedModels, explicit_weights

_FOR_A_LONGER_LIST = {"guided": " and Guided(fits=).", "expansion": " and search='enumerate'."}
_ROUNDING = 1e-12


@dataclass(frozen=True, repr=False)
class Restriction(Option):
    top: int | None = None
    delta: float | None = None
    mass: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        check_flag("strict", self.strict)
        if self.top is None and self.delta is None and self.mass is None:
            raise ValueError("restrict() needs one of top=, delta= and mass=.")
        if self.top is not None:
            check_count("top", self.top)
        if self.delta is not None and self.delta not in (0, np.inf):
            check_between("delta", self.delta)
        if self.mass is not None and self.mass != 1:
            check_between("mass", self.mass, 0, 1)

    @property
    def _options(self) -> str:
        return repr(self).removeprefix("Restriction(")[:-1]

    def apply(self, weighting: Weighting) -> Weighting:
        weighting.weights.require_models()
        if not np.isnan(weighting.weights.criterion):
            raise ValueError(
                f"restrict() is not defined for {weighting.title} weights, since a part of them no "
                "longer minimises the criterion. Fit again with fewer candidates."
            )
        before = self._proven(
            weighting.weights.listed if weighting.weights.n_listed else weighting.weights
        )
        order = np.argsort(before.retained.delta, kind="stable")
        best = order[: self._count(before, before.retained[order])]
        unproven = before.n_proven is not None and before.n_proven < len(best)
        if self.strict:
            best = best[_without_better_submodel(before.retained[best])]
        kept = before.retained[np.sort(best) if before.ordered else best]
        columns = dict(kept.columns)
        if "log_prior" in columns:
            columns["log_prior"] = columns["log_prior"] - np.logaddexp.reduce(columns["log_prior"])
        weights = np.exp(-kept.delta / 2)
        every = RankedModels(kept.models, weights / weights.sum(), columns)
        after = explicit_weights(every, len(best), before.ordered, len(best))
        note = (
            f"Restricted by {self._options} to {len(best):,} of {big_number(before.n_models)} "
            f"candidates, which held {100 * kept.weights.sum():.4g}% of the weight."
        )
        if unproven:
            note += " They are not proven to be the best of all."
        notes = (*before.notes, *weighting.notes, note)
        after = replace(after, search=before.search, n_scored=before.n_scored or before.n_models)
        after = replace(after, expansion=before.expansion)
        return replace(weighting, weights=after, notes=notes)

    def _proven(self, weights: ModelWeights) -> ModelWeights:
        """Sampled weights, whose list is proven as far as the cut if that can be done."""
        if weights.prove is None:
            return weights
        # A cut by delta also needs to know that the next model lies beyond it.
        count, delta = self._count(weights, weights.retained), self.delta
        if count + (delta is not None) <= (weights.n_proven or 0):
            return weights
        if delta is None:
            return weights.prove(weights, count, np.inf)
        return weights.prove(weights, self.top or len(weights.retained.weights), delta)

    def _count(self, weights: ModelWeights, ranked: RankedModels) -> int:
        """How many of the best stay; more than there are if the cut reaches past them."""
        have = len(ranked.weights)
        counts = [] if self.top is None else [self.top]
        if self.delta is not None:
            inside = int((ranked.delta <= self.delta).sum())
            counts.append(inside + (inside == have))
        if self.mass is not None:
            short = np.cumsum(ranked.weights) < self.mass - _ROUNDING
            counts.append(have + 1 if self.mass == 1 else int(short.sum()) + 1)
        if min(counts) > have and not weights.complete:
            raise ValueError(
                f"restrict({self._options}) reaches past the {have:,} retained models, which "
                f"hold {100 * ranked.weights.sum():.4g}% of the weight, with delta up to "
                f"{ranked.delta[-1]:.4g}. Cut higher, or fit again with a larger retain="
                + (_FOR_A_LONGER_LIST.get(weights.search, "."))
            )
        return min(*counts, have)


def _without_better_submodel(ranked: RankedModels) -> Array:
    """Mask of the models, which come best first, that no heavier one is a part of."""
    columns, widths = ranked.models.columns.astype(np.float32), ranked.models.widths
    delta, stays = ranked.delta, np.ones(len(widths), dtype=bool)
    for part in chunks(len(widths), 1, 512):
        # A submodel that was dropped has a better one of its own, which stayed.
        rivals = np.flatnonzero(stays[: part.stop])
        inside = columns[part] @ columns[rivals].T == widths[rivals]
        better = (delta[rivals] < delta[part, None]) & (widths[rivals] < widths[part, None])
        stays[part] = ~(inside & better).any(axis=1)
    return stays
