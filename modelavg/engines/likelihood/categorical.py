"""What the families of a response with levels share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.design_fitter import Binder
from modelavg.engines.estimates import CandidateFits, PredictionRows
from modelavg.engines.likelihood.index_likelihood import IndexLikelihoodFitter
from modelavg.engines.likelihood.multi_index import MultiIndexFitter
from modelavg.exceptions import listing

MAX_LEVELS = 50


class CategoricalFitter(IndexLikelihoodFitter, MultiIndexFitter):
    """`endog` has an indicator for each level, and the mean is each level's probability."""

    levels: pd.Index
    bounds = (0.0, 1.0)

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], family_names: Sequence[str] = ()
    ) -> None:
        from statsmodels.genmod.families.links import Logit

        super().__init__(family, design, kept, family_names)
        self.levels, self.link = pd.Index(design.response_levels, name=design.response), Logit()
        self.endog = np.eye(len(self.levels))[design.endog.astype(int)]

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        return mean * (1 - mean)


def checked_levels(design: Design) -> tuple[Any, ...]:
    """The response's levels, if there are not too many and each of them occurs."""
    levels, name = design.response_levels or (), design.response
    counts = np.bincount(design.endog.astype(int), minlength=len(levels))
    if (seen := np.count_nonzero(counts)) > MAX_LEVELS:
        raise ValueError(
            f"The response {name!r} has {seen:,} levels, and the limit is {MAX_LEVELS}. Merge "
            "levels, as with pd.cut, or for a measurement use least squares or Quantile."
        )
    if unseen := [level for level, count in zip(levels, counts) if not count]:
        raise ValueError(
            f"The response {name!r} is never {listing(unseen)} in the sample, so that level's "
            "probability cannot be estimated. Take it out of `levels` or out of the categories "
            "(remove_unused_categories), or merge a rare level with another."
        )
    return levels
