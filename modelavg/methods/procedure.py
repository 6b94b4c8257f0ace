"""The steps from a fitter to weights, kept so that resamples and folds can repeat them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

from modelavg._typing import Array
from modelavg.candidates.base import Candidates, Space
from modelavg.engines.base import Fitter
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import silenced
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, space_of
from modelavg.methods.dispersion import overdispersion_notes
from modelavg.methods.treatment import Treatment
from modelavg.numerics.workers import Workers
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights


@dataclass(frozen=True)
class Procedure:
    candidates: Candidates
    method: Method
    settings: FitSettings
    #: That of the first sample.
    covariance: Covariance = field(default_factory=Covariance)
    #: Why the method is not BIC, if it is the default.
    reason: str = ""
    treatment: Treatment | None = None

    def weigh(self, fitter: Fitter, space: Space) -> Weighting:
        method, by_covariance = self.method, self.method._uses_covariance(fitter)
        by_likelihood = method._uses_likelihood and not by_covariance
        if by_likelihood:
            checks.refuse_pseudo_likelihood(fitter, method)
        weighting = self._weigh(fitter, space)
        space = weighting.space or space
        if weighting.weights.n_listed:
            later = partial(self.enumerated, weighting.fitter, space, self.settings.retain)
            weighting = replace(weighting, weights=replace(weighting.weights, enumerate=later))
        notes = self._choice_notes(weighting)
        notes += weighting.fitter.weight_notes(*weighting.weights.support)
        if weighting.data_driven and weighting.has_models:
            notes += checks.overfit_notes(weighting.fitter, space, weighting.weights.best)
            if not (weighting.clustered_folds or by_covariance):
                notes += checks.independence_notes(fitter, by_likelihood)
        notes += checks.quantile_notes(fitter, by_likelihood)
        if weighting.criteria.dispersion is None and (
            by_likelihood or not fitter.covariance.robust
        ):
            notes += overdispersion_notes(weighting.fitter, *weighting.weights.support)
        return replace(weighting, notes=weighting.notes + notes)

    def reads_covariances(self, fitter: Fitter) -> bool:
        """Whether the weights or the estimates depend on any model's covariance."""
        method = self.method
        return bool(self.treatment) or method._reads_information or method._uses_covariance(fitter)

    def enumerated(self, fitter: Fitter, space: Space, retain: int) -> ModelWeights:
        """The weights again from every model, with no warnings, since the fit has given them."""
        settings = replace(self.settings, search="enumerate", retain=retain)
        with silenced():
            return replace(self, settings=settings)._weigh(fitter, space).weights

    def _weigh(self, fitter: Fitter, space: Space) -> Weighting:
        """A refusal explains the method too, if the user did not name it."""
        method, settings = self.method, self.settings
        try:
            with settings.workers.in_use():
                if self.treatment is None:
                    return method._weigh(fitter, space, settings)
                assert isinstance(fitter, DesignFitter)
                return self.treatment.weigh(method, self.candidates, fitter, space, settings)
        except ValueError as error:
            if not self.reason:
                raise
            raise ValueError(
                f"{error} The default method here is {self.method!r}, since {self.reason}. "
                "fit('bic') would ignore that."
            ) from None

    def _choice_notes(self, weighting: Weighting) -> tuple[str, ...]:
        if reason := weighting.fitter.pseudo_likelihood:
            return (f"{reason} So there is no true likelihood, and the errors are the sandwich.",)
        if self.reason:
            return (f"The default weights are {weighting.title}, since {self.reason}.",)
        return ()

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
        if self.treatment is not None and covariance is not None:
            treatment = replace(self.treatment, covariance=covariance.resampled(origin))
            again = replace(again, treatment=treatment)
        space = space or space_of(self.candidates, fitter)
        if covariance is None or not self.method._uses_covariance(fitter):
            return again.weigh(fitter.with_covariance(Covariance()), space)
        weighting = again.weigh(fitter.with_covariance(covariance.resampled(origin)), space)
        return replace(weighting, fitter=weighting.fitter.with_covariance(Covariance()))
