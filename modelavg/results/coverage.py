"""The candidates that a check of robustness looks at: all of them, where that takes seconds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import big_number
from modelavg.methods.base import Weighting
from modelavg.methods.procedure import Procedure
from modelavg.search import limits
from modelavg.search.settings import Guided
from modelavg.search.weights import RankedModels

#: The most coefficients, over all the models, and the most work on robust errors (as in `limits`).
_MOST, _SANDWICHES = 2**26, 2**28


@dataclass(frozen=True)
class Coverage:
    """Reaches past the models that a fit lists. Each member is computed when it is asked for."""

    weighting: Weighting
    space: Space
    procedure: Procedure

    @property
    def feasible(self) -> bool:
        """Whether every candidate may be estimated. A guided search has spent its fits."""
        if (subsets := self.space.subsets) is None:
            return True
        fitter = require(self.weighting.fitter, DesignFitter, "All subsets", "listed candidates")
        search = self.procedure.settings.search
        if isinstance(search, Guided) or subsets.count * len(fitter.names) > _MOST:
            return False
        cost = fitter.fit_cost(fitter.n_kept + subsets.term_groups.widths.sum() / 2)
        if fitter.covariance.robust and subsets.count * cost > _SANDWICHES:
            return False
        return search == "enumerate" or limits.auto_enumerates(fitter, subsets)

    @cached_property
    def weighted(self) -> RankedModels:
        """Every model that has any weight, if that is feasible, and else the listed ones."""
        model_weights = self.weighting.weights
        if model_weights.complete or not self.feasible:
            return model_weights.listed.retained
        every = self.procedure.enumerated(self.weighting.fitter, self.space, self.space.count)
        return every.retained

    @cached_property
    def candidates(self) -> RankedModels:
        """The same, with the candidates that have no weight."""
        known = self.weighted
        if len(known.weights) >= self.weighting.weights.n_models or not self.feasible:
            return known
        models = self.space.all_models()
        models = models[self.weighting.fitter.is_fitted(models)]
        weights = np.append(known.weights, 0.0)[_keys(known.models).get_indexer(_keys(models))]
        every = RankedModels(models, weights)
        return every if self.space.ordered else every[np.argsort(-weights, kind="stable")]

    @property
    def total(self) -> int:
        """The number of candidates. A sampler may only have estimated it."""
        model_weights = self.weighting.weights
        return model_weights.n_models if not self.feasible else len(self.candidates.weights)


def _keys(models: Models) -> pd.Index:
    packed: Array = np.packbits(models.columns, axis=1)
    return pd.Index(packed.view(f"S{packed.shape[1]}").ravel(), dtype=object)


def covered(count: int, total: int) -> str:
    """In words, how many of the candidates a table covers."""
    if total == 1:
        return "the only candidate"
    return f"{'all' if count == total else f'{count:,} of'} {big_number(total)} candidates"


def with_coverage(table: pd.DataFrame, count: int, total: int) -> pd.DataFrame:
    """The table, which says over its index and in `attrs` how many candidates it covers."""
    table.attrs.update(n_covered=count, n_candidates=total)
    return table.rename_axis(columns=covered(count, total))
