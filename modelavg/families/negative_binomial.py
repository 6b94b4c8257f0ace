"""The negative binomial with its alpha estimated."""

from __future__ import annotations

from dataclasses import dataclass

from modelavg._options import Option
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution
from modelavg.families.distribution import DistributionFamily


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Option, DistributionFamily):
    r"""Overdispersed counts (NB2), with alpha estimated in each candidate.

    .. math:: \log \mu = x'\beta + \text{offset}, \qquad \operatorname{Var}(y) = \mu + \alpha\mu^2

    The criteria count alpha, and the errors allow for its estimation. Its average is in
    ``family_params``. A candidate whose alpha reaches 0 is a Poisson regression. To fix alpha, use
    statsmodels' ``NegativeBinomial(alpha=...)`` family.

    References
    ----------
    Lawless (1987), Negative binomial and mixed Poisson regression, *Canadian Journal of
    Statistics* 15.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import randhie
    >>> data = randhie.load_pandas().data.iloc[::10]
    >>> formula = "mdvis ~ lncoins + physlm + disea"
    >>> res = ma.ModelAverage.from_formula(formula, data, family=ma.NegativeBinomial()).fit("aic")
    >>> list(res.family_params.index)
    ['alpha']
    """

    _distribution = NegativeBinomialDistribution()
