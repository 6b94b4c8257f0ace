"""The families that only pick a distribution, for the likelihood engine to fit."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from modelavg.design import Design
from modelavg.distributions.base import Distribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.links import Log
from modelavg.engines.design_fitter import Binder
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.likelihood.sample import check_response
from modelavg.engines.random_part import RandomPart
from modelavg.families.base import Family


class DistributionFamily(Family):
    """A subclass gives `_distribution`, and `_check` if it can say more of a wrong response."""

    @property
    @abstractmethod
    def _distribution(self) -> Distribution: ...

    @property
    def _takes_trials(self) -> bool:  # type: ignore[override]
        return "trials" in self._distribution.known

    @property
    def _takes_exposure(self) -> bool:
        return self._distribution.link == Log()

    def _check(self, design: Design) -> None:
        """Refuse a sample that does not suit the family."""

    def _bind(self, design: Design, kept: frozenset[int]) -> DistributionFitter:
        return self._bind_random(self, design, kept, None)

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart | None
    ) -> DistributionFitter:
        distribution = self._distribution
        self._check(design)
        check_response(
            design, distribution, isinstance(distribution, ExponentialFamily) and not random
        )
        return DistributionFitter(binder, design, kept, distribution, random)


@dataclass(frozen=True)
class Regression(DistributionFamily):
    """Any distribution, with a regression for its first parameter. GLMs are among these."""

    distribution: Distribution

    @property
    def _distribution(self) -> Distribution:
        return self.distribution
