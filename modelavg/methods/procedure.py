"""The steps from a fitter to weights, kept so that resamples and folds can repeat them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from modelavg._typing import Array
from modelavg.candidates.base import Candidates, Space
from modelavg.engines.base import Fitter
from modelavg.engines.covariance import Covariance
from modelavg.methods.base import Method, Weighting
from modelavg.methods.checks import independence_notes, overfit_notes
from modelavg.methods.dispersion import overdispersion_notes
from modelavg.numerics.workers import Workers
from modelavg.search.paths import ranker_of
from modelavg.search.settings import FitSettings


def space_of(candidates: Candidates, fitter: Fitter) -> Space:
    return candidates._space(fitter.layout, ranker_of(fitter))


@dataclass(frozen=True)
class Procedure:
    candidates: Candidates
    method: Method
    settings: FitSettings

    def weigh(self, fitter: Fitter, space: Space) -> Weighting:
        weighting = self.method._weigh(fitter, space, self.settings)
        notes = weighting.fitter.weight_notes(*weighting.weights.support)
        if weighting.data_driven and weighting.has_models:
            notes += overfit_notes(weighting.fitter, space, weighting.weights.best)
            if not (weighting.clustered_folds or self.method._uses_covariance(fitter)):
                notes += independence_notes(fitter)
        if self._assumes_variance(weighting):
            notes += overdispersion_notes(weighting.fitter, *weighting.weights.support)
        return replace(weighting, notes=weighting.notes + notes)

    def _assumes_variance(self, weighting: Weighting) -> bool:
        """Whether the errors or the weights would be wrong if the family's variance were."""
        if weighting.criteria.dispersion is not None:
            return False
        by_likelihood = weighting.data_driven and self.method._uses_likelihood
        return by_likelihood or not weighting.fitter.covariance.robust

    def repeat(
        self,
        fitter: Fitter,
        origin: Array | None,
        covariance: Covariance | None = None,
        space: Space | None = None,
    ) -> Weighting:
        """Weigh on another sample, for its estimates alone. It may be a job of its own.

        `origin` says which row of the first sample each row copies, and `covariance` is that
        sample's. `space` is for a caller that already has the candidates on this sample.
        """
        settings = replace(self.settings, workers=Workers(), origin=origin, proves=False)
        again = replace(self, settings=settings)
        plain = fitter.with_covariance(Covariance())
        space = space or space_of(self.candidates, fitter)
        if covariance is None or not self.method._uses_covariance(fitter):
            return again.weigh(plain, space)
        weighting = again.weigh(fitter.with_covariance(covariance.resampled(origin)), space)
        return replace(weighting, fitter=plain)
