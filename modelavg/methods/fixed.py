"""Weights that are given, or equal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import LogPrior, by_model
from modelavg.engines.base import Fitter
from modelavg.exceptions import listing
from modelavg.methods.base import Method, Weighting
from modelavg.search.by_score import weigh_by_score
from modelavg.search.limits import choose_search, refuse_local, refuse_sampling
from modelavg.search.scores import equal_score
from modelavg.search.screening import screen
from modelavg.search.settings import FitSettings
from modelavg.search.weights import RankedModels, explicit_weights


@dataclass(frozen=True, repr=False)
class Fixed(Method):
    r"""Given weights, or equal ones.

    The estimate is :math:`\sum_k w_k b_k` as under any rule. By default, for K candidates,

    .. math::

        w_k = 1 / K.

    Parameters
    ----------
    weights : sequence, dict or Series
        Not negative, and summing to 1: one for each nested or listed candidate, or by label, as
        in another fit's ``weights``. A model that is not named gets 0. By default they are equal.

    References
    ----------
    Clemen, R. T. (1989). Combining forecasts: a review and annotated bibliography. *International
    Journal of Forecasting* 5, 559-583.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> model.fit(ma.Fixed({"single": 0.75, "single + urban": 0.25})).inclusion.to_dict()
    {'poverty': 0.0, 'single': 1.0, 'urban': 0.25}
    """

    weights: ByModel | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            return
        weights = by_model(self.weights, "weights", "a list of numbers or a dict by label")
        total = math.fsum(weights.values() if isinstance(weights, Mapping) else weights)
        if abs(total - 1) > 1e-6:
            raise ValueError(f"weights must sum to 1, not {total:.8g}. Divide them by their sum.")
        self._set("weights", weights)

    @property
    def _uses_likelihood(self) -> bool:
        return False

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        if self.weights is None:
            choose_search(fitter, space, settings, "equal weights")
            exact = replace(settings, search="enumerate")
            equal = weigh_by_score(fitter, space, equal_score(fitter), LogPrior(), exact)
            explanation = "Every candidate has the same weight."
            return Weighting(
                "equal", explanation, fitter, equal, data_driven=False, has_standard_errors=False
            )
        refuse_sampling(settings, "given weights")
        refuse_local(settings, "given weights")
        models, weights = space.assign(self.weights, "weights")
        fitted, notes = screen(fitter, space.term_groups, models, weighs=False)
        if weights[~fitted].any():
            labels = space.term_groups.labels(models[~fitted & (weights > 0)])
            raise ValueError(f"{listing(labels)} cannot be fitted, so must have a weight of 0.")
        every = RankedModels(models[fitted], weights[fitted] / weights.sum())
        count = space.count - int((~fitted).sum())
        given = explicit_weights(every, count, space.ordered, settings.retain, notes)
        return Weighting(
            "given",
            "The weights were given.",
            fitter,
            given,
            data_driven=False,
            has_standard_errors=False,
        )
