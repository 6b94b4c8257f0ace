"""The families that only pick a distribution, for the likelihood engine to fit."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from modelavg.design import Design, ExtraInputs
from modelavg.distributions.base import Distribution
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.links import Log
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.engines.design_fitter import Binder, DesignFitter
from modelavg.engines.likelihood.absorbed_poisson import AbsorbedPoissonFitter
from modelavg.engines.likelihood.conditional_logit import ConditionalLogitFitter, concordant_rows
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.likelihood.poisson_effects import separated_rows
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

    def _bind(self, design: Design, kept: frozenset[int]) -> DesignFitter:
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
    #: Whether the variance is an unknown multiple of the distribution's, as in R's quasi families.
    has_dispersion: bool = False

    @property
    def _distribution(self) -> Distribution:
        return self.distribution

    @property
    def _is_poisson(self) -> bool:
        return self.distribution == PoissonDistribution()

    @property
    def _absorbs(self) -> bool:  # type: ignore[override]
        is_logit = self.distribution == BinomialDistribution() and not self.has_dispersion
        return self._is_poisson or is_logit

    @property
    def _inputs(self) -> ExtraInputs:
        """Rows that absorbed effects would fit perfectly say nothing of the coefficients."""
        if self._is_poisson:
            reason = "with no events, which the absorbed effects fit exactly (separation)"
            return ExtraInputs(exclusions={reason: separated_rows})
        reason = "in levels whose outcomes are all the same"
        return ExtraInputs(exclusions={reason: concordant_rows})

    def _bind(self, design: Design, kept: frozenset[int]) -> DesignFitter:
        if not design.absorbed:
            return super()._bind(design, kept)
        check_response(design, self.distribution, may_be_quasi=True)
        if not self._is_poisson:
            return ConditionalLogitFitter(self, design, kept)
        return self._marked(AbsorbedPoissonFitter(self, design, kept, self.distribution))

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart | None
    ) -> DistributionFitter:
        return self._marked(super()._bind_random(binder, design, kept, random))

    def _marked(self, fitter: DistributionFitter) -> DistributionFitter:
        if self.has_dispersion:
            fitter.has_dispersion, fitter.title = True, f"Quasi-{fitter.title}"
        return fitter
