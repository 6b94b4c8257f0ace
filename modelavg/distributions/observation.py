"""Names that the Gaussian and external engines still import."""

from modelavg._typing import Array
from modelavg.distributions import normal
from modelavg.distributions.base import Frozen as ResponseDistribution
from modelavg.distributions.categorical import CategoricalDistributions  # noqa: F401


def NormalDistribution(mean: Array, variance: Array) -> ResponseDistribution:
    return normal.NormalDistribution().dispersed(variance, mu=mean)
