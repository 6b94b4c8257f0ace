"""Our distribution for one of statsmodels' GLM families, and the way back."""

from __future__ import annotations

from typing import Any

from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.gamma import GammaDistribution
from modelavg.distributions.inverse_gaussian import InverseGaussianDistribution
from modelavg.distributions.links import StatsmodelsLink, as_link
from modelavg.distributions.negative_binomial import FixedAlphaDistribution
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.poisson import PoissonDistribution

GLM_DISTRIBUTIONS: dict[str, Any] = {
    kind.name: kind
    for kind in (
        BinomialDistribution,
        PoissonDistribution,
        FixedAlphaDistribution,
        GammaDistribution,
        InverseGaussianDistribution,
        NormalDistribution,
    )
}


def from_statsmodels(family: Any) -> ExponentialFamily | None:
    """None unless `family` is an instance of one of `GLM_DISTRIBUTIONS`, or derives from one."""
    for base in type(family).__mro__:
        kind = GLM_DISTRIBUTIONS.get(base.__name__)
        if kind is not None and base.__module__.startswith("statsmodels.genmod"):
            alpha = [float(family.alpha)] if kind is FixedAlphaDistribution else []
            return kind(as_link(family.link), *alpha)
    return None


def to_statsmodels(distribution: ExponentialFamily) -> Any:
    from statsmodels.genmod import families  # takes a second

    link = distribution.link
    theirs = link.link if isinstance(link, StatsmodelsLink) else None
    theirs = theirs or getattr(families.links, type(link).__name__)()
    alpha = [distribution.alpha] if isinstance(distribution, FixedAlphaDistribution) else []
    return getattr(families, distribution.name)(theirs, *alpha, check_link=False)
