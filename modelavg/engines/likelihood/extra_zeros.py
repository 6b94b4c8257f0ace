"""What is to be said of a logit of extra zeros, which often has little in the data to go on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.separation_notes import (
    NEGLIGIBLE,
    divergent_coefficients,
    share_of_candidates,
)
from modelavg.numerics.qr import chunks

#: Nearly every space has some poor models with no inflation, which should not blank the logit.
NEGLIGIBLE_DEFLATED = 0.01
#: So many of the heaviest models are checked against their submodels.
_MOST_COMPARED = 500


@dataclass(frozen=True)
class ExtraZeros:
    fitter: LikelihoodFitter
    #: The mask of the logit's parameters.
    logit: Array

    def boundary_distance(self, fits: CandidateFits) -> Array:
        """A small π over its standard error is 1 over that of its logit, here at the mean row."""
        row = self.fitter.exog.mean(axis=0) * self.logit
        with np.errstate(divide="ignore"):
            return 1 / np.sqrt(fits.project(row[None]).var[:, 0])

    def deflated(self, models: Models) -> Array:
        """Mask of the models at a limit in which only π goes to 0: a boundary, not separation."""
        mask, exog = self.fitter.separated(models), self.fitter.exog
        separated = np.flatnonzero(mask)
        for positions, fits in self.fitter.fits_of(models[separated]):
            for part in chunks(len(fits), len(exog), 2**20):
                rises = fits[part].project(exog * self.logit).loc == np.inf
                others = fits[part].diverges(exog * ~self.logit) | rises
                mask[separated[positions[part]]] = ~others.any(axis=1)
        return mask

    def notes(self, models: Models, weights: Array, deflated: Array) -> tuple[str, ...]:
        notes = self._local_maximum_notes(models, weights)
        if not deflated.any() or (
            weights[deflated].sum() <= NEGLIGIBLE
            and not divergent_coefficients(self.fitter, models, weights).any()
        ):
            return notes
        return (
            "The chance of an extra zero is 0, in some rows or in all, in "
            f"{share_of_candidates(weights[deflated])}. Those are valid fits, at a logit of "
            "minus infinity. A coefficient is NaN if it is infinite in over "
            f"{NEGLIGIBLE_DEFLATED:.0%} of its weight, and otherwise leaves that part out.",
            *notes,
        )

    def _local_maximum_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        """Where one start missed the highest maximum, the others may have too.

        A model can still be below a submodel that was fitted later, or lacks several of its terms.
        """
        heaviest = np.argsort(-weights, kind="stable")[:_MOST_COMPARED]
        models, weights = models[heaviest], weights[heaviest]
        llf, columns = self.fitter.loglike(models), models.columns
        contains = (~columns).astype(np.float32) @ columns.T.astype(np.float32) == 0
        gaps = np.max(np.where(contains, llf, -np.inf), axis=1) - llf
        several = self.fitter.restarted(models) | (gaps > 1e-4)
        if weights @ np.expm1(np.minimum(gaps, 50)) > NEGLIGIBLE_DEFLATED:
            sign = f"A submodel's log-likelihood is higher, by up to {gaps.max():.2g}."
        elif weights[several].sum() > NEGLIGIBLE_DEFLATED:
            sign = "The highest that was found is used, and a higher one would change the weights."
        else:
            return ()
        return (
            f"The likelihood has local maxima in {share_of_candidates(weights[several])}. {sign} "
            "The data say little about the extra zeros: give `inflation` fewer terms, or drop it.",
        )
