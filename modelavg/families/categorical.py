"""A response with levels: ordered, by a cumulative link, or unordered, by a multinomial logit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from modelavg._options import Option
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import with_intercept
from modelavg.distributions.categorical import CumulativeLinkDistribution, MultinomialLogit
from modelavg.distributions.links import CLogLog, Logit, Probit
from modelavg.engines.design_fitter import Binder
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.random_part import RandomPart
from modelavg.exceptions import check_choice, listing
from modelavg.families.base import Family

MAX_LEVELS = 50
_ERRORS = {"logit": Logit(), "probit": Probit(), "cloglog": CLogLog()}


@dataclass(frozen=True, repr=False)
class Ordinal(Option, Family):
    r"""An ordered response, by a cumulative link model.

    .. math:: P(y \le j) = F(\theta_j - x'\beta - \text{offset})

    So a positive coefficient moves the response up, as in statsmodels' ``OrderedModel``. The cut
    points :math:`\theta_j` take the intercept's place, and are in ``family_params``. ``predict``
    has a column for each level's probability, and ``which="linear"`` gives :math:`x'\beta`.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        The inverse of :math:`F`. The logit gives proportional odds.
    levels : list, optional
        The response's values, lowest first. Text needs them, and is never put in alphabetical
        order. Numbers and an ordered ``Categorical`` have their own order.

    References
    ----------
    McCullagh (1980), Regression models for ordinal data, *Journal of the Royal Statistical
    Society B* 42.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> res = ma.ModelAverage.from_formula("PID ~ selfLR + age", data, family=ma.Ordinal()).fit()
    >>> res.predict(data.head(2)).shape
    (2, 7)
    """

    link: Literal["logit", "probit", "cloglog"] = "logit"
    _: KW_ONLY
    levels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        check_choice("link", self.link, _ERRORS)
        if (levels := self.levels) is None:
            return
        if isinstance(levels, str | set | frozenset | Mapping) or not isinstance(levels, Iterable):
            raise TypeError(
                f"levels must list the response's values, lowest first, not {levels!r:.60}."
            )
        self._set("levels", tuple(v.item() if isinstance(v, np.generic) else v for v in levels))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(categorical_response=True, response_levels=self.levels)

    def _bind(self, design: Design, kept: frozenset[int]) -> DistributionFitter:
        return self._bind_random(self, design, kept, None)

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart | None
    ) -> DistributionFitter:
        if not design.response_ordered:
            raise ValueError(
                f"The response {design.response!r} has the levels "
                f"{listing(design.response_levels or ())}, in no stated order. List them lowest "
                "first, as in Ordinal(levels=[...]), or make the column an ordered Categorical. "
                "If they have no order, use Multinomial()."
            )
        distribution = CumulativeLinkDistribution(_checked_levels(design), _ERRORS[self.link])
        return DistributionFitter(binder, with_intercept(design), kept, distribution, random)


@dataclass(frozen=True, repr=False)
class Multinomial(Option, Family):
    r"""An unordered response, by a multinomial logit.

    .. math:: P(y = j) = \frac{\exp(x'\beta_j)}{\sum_l \exp(x'\beta_l)}, \qquad \beta_0 = 0

    The base is the first level: a ``Categorical``'s first category, or else the first in sorted
    order. A term enters all the equations at once, so neither the weights nor the predictions
    depend on the base. Coefficients are named by level and column, as in ``"Labour: age"``.
    ``predict`` has a column for each level's probability, and ``which="linear"`` for its log odds.

    References
    ----------
    McFadden (1974), Conditional logit analysis of qualitative choice behavior, in Zarembka (ed.),
    *Frontiers in Econometrics*.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("PID ~ selfLR + age", data, family=ma.Multinomial())
    >>> list(model.fit().params.index[:4])
    ['1: Intercept', '1: selfLR', '1: age', '2: Intercept']
    """

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(categorical_response=True)

    def _bind(self, design: Design, kept: frozenset[int]) -> DistributionFitter:
        if design.sample.offset is not None:
            raise ValueError(
                "An offset does not go with Multinomial, which has an equation for each level. "
                "Put that variable in the formula and in `keep`."
            )
        return DistributionFitter(self, design, kept, MultinomialLogit(_checked_levels(design)))


def _checked_levels(design: Design) -> tuple[Any, ...]:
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
