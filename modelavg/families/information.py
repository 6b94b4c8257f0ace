"""The capability of a likelihood whose curvature is known."""

from __future__ import annotations

from modelavg._typing import Array
from modelavg.families.capabilities import HasDesign
from modelavg.families.estimates import CandidateFits


class HasInformation(HasDesign):
    """Opens BMA and WALS for a `LikelihoodFitter`. They take the likelihood to be normal."""

    description = "a likelihood with an information matrix, on one design"
    #: The positions, among the kept parameters, of alpha, a scale or variance components.
    variance_params: tuple[int, ...] = ()

    def inverse_information(self, fits: CandidateFits) -> Array:
        """The inverse of the observed information over all the parameters, (B, p, p)."""
        return fits.cov
