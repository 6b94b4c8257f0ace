"""Extra zeros and hurdles: a distribution and a logit of zeros, each with its own terms."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from modelavg._options import Option
from modelavg.candidates.terms import FormulaTerms
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import with_equation
from modelavg.distributions.base import Distribution
from modelavg.distributions.beta import BetaDistribution
from modelavg.distributions.gamma import GammaDistribution
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.wrappers import Inflated, hurdle
from modelavg.engines.likelihood.joint_reduction import INFLATE, INFLATION
from modelavg.exceptions import check_choice
from modelavg.families.distribution import DistributionFamily

_COUNTS = {"poisson": PoissonDistribution(), "negative-binomial": NegativeBinomialDistribution()}


@dataclass(frozen=True, repr=False)
class WithZeros(Option, DistributionFamily):
    """A distribution, by name or as an object, and the formula of the logit beside it."""

    distribution: Any = "poisson"
    _: KW_ONLY
    inflation: str = "1"
    _choices: ClassVar[dict[str, Distribution]]

    def __post_init__(self) -> None:
        if not isinstance(self.distribution, Distribution):
            check_choice("distribution", self.distribution, self._choices)
        if not isinstance(self.inflation, str):
            raise TypeError(
                f"inflation must be a formula such as 'a + b', or '1', not {self.inflation!r:.60}."
            )

    @property
    def _inner(self) -> Distribution:
        given = self.distribution
        return given if isinstance(given, Distribution) else self._choices[given]

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(formulas={INFLATION: self.inflation})

    def _terms(self, design: Design) -> FormulaTerms:
        terms = FormulaTerms.of(with_equation(design, INFLATION, INFLATE))
        return replace(terms, intercept_names=(*terms.intercept_names, INFLATE + "Intercept"))

    def _check(self, design: Design) -> None:
        if design.endog.all():
            raise ValueError(
                f"{design.response!r} is never 0, so the logit has no zeros to explain. Use "
                f"family={self.distribution!r}."
            )


@dataclass(frozen=True, repr=False)
class ZeroInflated(WithZeros):
    r"""Counts with more zeros than their distribution allows.

    A row is an extra zero with probability :math:`\pi`, and otherwise a count with mean
    :math:`\mu` and probabilities :math:`f`:

    .. math:: P(y) = \pi \, 1\{y = 0\} + (1 - \pi) f(y), \qquad
        \log \mu = x'\beta + \text{offset}, \qquad \operatorname{logit} \pi = z'\gamma

    ``predict`` gives the mean, :math:`(1 - \pi)\mu`, and ``which="linear"`` gives :math:`\log\mu`.

    Parameters
    ----------
    distribution : {"poisson", "negative-binomial"}
        The counts' distribution. The negative binomial's alpha is estimated in each candidate.
    inflation : str
        The right-hand side of the logit's formula. Its terms are optional like the others, and are
        named ``inflate_x``, in `keep` too. Under `from_formulas` every candidate has them all.

    References
    ----------
    Lambert (1992), Zero-inflated Poisson regression, with an application to defects in
    manufacturing, *Technometrics* 34.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import randhie
    >>> data = randhie.load_pandas().data.iloc[::10]
    >>> family = ma.ZeroInflated("poisson", inflation="lncoins")
    >>> res = ma.ModelAverage.from_formula("mdvis ~ physlm + disea", data, family=family).fit()
    >>> list(res.inclusion.index)
    ['physlm', 'disea', 'inflate_lncoins']
    """

    _choices = _COUNTS

    @property
    def _distribution(self) -> Distribution:
        if self._inner.support.low < 0:
            raise ValueError(
                f"ZeroInflated needs a distribution with no negative values, unlike "
                f"{self._inner.title}. Hurdle takes its positive part."
            )
        return Inflated(self._inner)


@dataclass(frozen=True, repr=False)
class Hurdle(WithZeros):
    r"""A logit for whether the response is zero, and a distribution for it where it is not.

    .. math:: P(0) = \pi, \qquad P(y) = (1 - \pi) \frac{f(y)}{1 - f(0)}, \qquad
        \operatorname{logit} \pi = z'\gamma

    The coefficients are those of :math:`f`, with a log link, or a logit for the beta. ``predict``
    gives the mean with the zeros, and ``which="linear"`` that linear predictor.

    Parameters
    ----------
    distribution : {"poisson", "negative-binomial", "gamma", "beta"}
    inflation : str
        The right-hand side of the logit's formula, as in `ZeroInflated`. It is the logit of a zero,
        so its signs are opposite to those of R's ``pscl::hurdle``.

    References
    ----------
    Mullahy (1986), Specification and testing of some modified count data models, *Journal of
    Econometrics* 33.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import randhie
    >>> data = randhie.load_pandas().data.iloc[::10]
    >>> family = ma.Hurdle("negative-binomial", inflation="lncoins")
    >>> res = ma.ModelAverage.from_formula("mdvis ~ physlm + disea", data, family=family).fit()
    >>> list(res.inclusion.index)
    ['physlm', 'disea', 'inflate_lncoins']
    """

    _choices = _COUNTS | {"gamma": GammaDistribution(), "beta": BetaDistribution()}

    @property
    def _distribution(self) -> Distribution:
        return hurdle(self._inner)
