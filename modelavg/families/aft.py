"""Accelerated failure time models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from modelavg._options import Option
from modelavg.design import Design, ExtraInputs
from modelavg.distributions.log_location_scale import (
    ExponentialDistribution,
    LoglogisticDistribution,
    LognormalDistribution,
    WeibullDistribution,
)
from modelavg.engines.design_fitter import Binder
from modelavg.engines.likelihood.survival import SurvivalFitter
from modelavg.engines.random_part import RandomPart
from modelavg.engines.spells import check_event, checked_spells, first_row
from modelavg.exceptions import check_choice
from modelavg.families.base import Family

_DISTRIBUTIONS = {
    "weibull": WeibullDistribution(),
    "exponential": ExponentialDistribution(),
    "lognormal": LognormalDistribution(),
    "loglogistic": LoglogisticDistribution(),
}


@dataclass(frozen=True, repr=False)
class AFT(Option, Family):
    r"""Times to an event, by an accelerated failure time model, as in R's ``survreg``.

    .. math:: \log T = x'\beta + \text{offset} + \sigma e

    A positive coefficient means a longer time, and its exponential is a time ratio. Sigma is in
    ``family_params``; the Weibull's shape is one over it. The n of BIC and AICc is the number of
    events. ``predict`` gives the mean time, and ``predict_survival`` the survival curves.

    Random effects add to log time. The curves are for an effect of 0, and a late entry is taken as
    given the effect, which suits follow-up that is split into spells.

    Parameters
    ----------
    event : str or array
        1 or True where the event was seen, and 0 where the time is censored. This and `entry` may
        be a column's name, an expression such as ``"status == 2"``, or a value for each row.
    distribution : {"weibull", "exponential", "lognormal", "loglogistic"}
        That of T. The exponential is the Weibull with a sigma of 1. The loglogistic has an infinite
        mean if sigma is 1 or more.
    entry : str or array, optional
        When each row came under observation. Its likelihood is given that it had lasted so long.

    References
    ----------
    Kalbfleisch and Prentice (2002), *The Statistical Analysis of Failure Time Data*, chapter 3.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import heart
    >>> data = heart.load_pandas().data
    >>> res = ma.ModelAverage.from_formula("survival ~ age", data, family=ma.AFT("censors")).fit()
    >>> res.survival_curves({"age": [40, 60]}, times=[30, 365]).shape
    (4, 3)
    """

    event: Any
    distribution: Literal["weibull", "exponential", "lognormal", "loglogistic"] = "weibull"
    entry: Any = None

    def __post_init__(self) -> None:
        check_event(self.event)
        check_choice("distribution", self.distribution, _DISTRIBUTIONS)

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs({"event": self.event, "entry": self.entry})

    def _bind(self, design: Design, kept: frozenset[int]) -> SurvivalFitter:
        return self._bind_random(self, design, kept, None)

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart | None
    ) -> SurvivalFitter:
        spells, time = checked_spells(design, self.event), design.endog
        if (early := time <= 0).any():
            raise ValueError(
                f"AFT takes the log of {design.response!r}, so it must be above 0, but "
                f"{first_row(design, early)} has {time[early][0]:g}. Give such rows a time within "
                "the first period, or use Cox."
            )
        if (early := np.isfinite(spells.entry) & (spells.entry < -spells.grid.tolerance)).any():
            raise ValueError(
                f"Under AFT the clock starts at 0, but {first_row(design, early)} enters at "
                f"{spells.entry[early][0]:g}. Give 0 to a row that was followed from the start."
            )
        times = _DISTRIBUTIONS[self.distribution]
        return SurvivalFitter(binder, design, kept, times, random, spells)
