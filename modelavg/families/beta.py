"""Beta regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from modelavg._options import Option
from modelavg.design import Design
from modelavg.distributions.beta import BetaDistribution
from modelavg.distributions.links import LINKS
from modelavg.exceptions import check_choice
from modelavg.families.distribution import DistributionFamily


@dataclass(frozen=True, repr=False)
class Beta(Option, DistributionFamily):
    r"""A proportion strictly between 0 and 1, with its precision phi estimated in each candidate.

    .. math:: g(\mu) = x'\beta + \text{offset}, \qquad
        \operatorname{Var}(y) = \frac{\mu(1 - \mu)}{1 + \phi}

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog"}

    References
    ----------
    Ferrari and Cribari-Neto (2004), Beta regression for modelling rates and proportions, *Journal
    of Applied Statistics* 31.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data.eval("poor = poverty / 100")
    >>> res = ma.ModelAverage.from_formula("poor ~ hs_grad + urban", data, family="beta").fit()
    >>> list(res.family_params.index)
    ['phi']
    """

    link: Literal["logit", "probit", "cloglog", "loglog"] = "logit"

    def __post_init__(self) -> None:
        check_choice("link", self.link, ("logit", "probit", "cloglog", "loglog"))

    @property
    def _distribution(self) -> BetaDistribution:
        return BetaDistribution(LINKS[self.link])

    def _check(self, design: Design) -> None:
        y = design.endog
        if y.min() >= 0 and y.max() <= 1 and (count := int((y * (1 - y) == 0).sum())):
            raise ValueError(
                f"Under Beta {design.response!r} must be strictly between 0 and 1, but is 0 or 1 "
                f"in {count:,} rows. For zeros use family=Hurdle('beta'); for both ends, the "
                "fractional logit, family='logit'."
            )
