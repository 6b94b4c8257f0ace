"""The capability of a likelihood whose curvature is known."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.normal_approximation import held_fixed, positive_definite
from modelavg.engines.parts import HasDesign


class NormalLikelihood(NamedTuple):
    """A batch's likelihoods as normal about their maxima, with the variance parameters held."""

    #: The other parameters' places among each model's own, their estimates, and J⁻¹.
    free: Array
    params: Array
    cov: Array
    #: By model: whether J is not singular; and whether at least the parameters that are to be
    #: shrunk, which come last, have finite estimates and a covariance that is not singular.
    regular: Array
    shrinkable: Array

    def updated(self, fits: CandidateFits, params: Array, cov: Array) -> CandidateFits:
        """`fits` with new estimates of the free parameters, and their covariance."""
        all_params, all_cov = fits.params.copy(), fits.cov.copy()
        all_params[:, self.free] = params
        all_cov[:, self.free] = all_cov[:, :, self.free] = 0.0
        all_cov[:, self.free[:, None], self.free] = cov
        return replace(fits, params=all_params, cov=all_cov, statistics={})


class HasInformation(HasDesign):
    """Opens BMA and WALS for a `LikelihoodFitter`. They take the likelihood to be normal."""

    description = "a likelihood with an information matrix, on one design"
    #: The positions, among the kept parameters, of alpha, a scale or variance components.
    variance_params: tuple[int, ...] = ()

    def inverse_information(self, fits: CandidateFits) -> Array:
        """The inverse of the observed information over all the parameters, (B, p, p)."""
        return fits.cov

    def boundary_distance(self, fits: CandidateFits) -> Array:
        """How many standard errors each model is from a limit at which a kept coefficient is
        infinite. Near one, the curvature says nothing of the likelihood's integral."""
        return np.full(len(fits), np.inf)

    def normal_likelihood(
        self, fits: CandidateFits, shrunk: Array | None = None
    ) -> NormalLikelihood:
        """The optional parameters are to be shrunk, and any kept ones in the mask `shrunk`."""
        last = np.ones(fits.index.shape[1], dtype=bool)
        last[: self.n_kept] = False if shrunk is None else shrunk
        order = np.argsort(last, kind="stable")
        free = order[~np.isin(order, self.variance_params)]
        cov = held_fixed(self.inverse_information(fits), self.variance_params)
        cov = cov[:, free[:, None], free]
        regular = ~fits.separated
        regular[regular] = positive_definite(cov[regular])
        shrinkable = regular | (abs(fits.divergent[:, last]) < 1e-6).all(axis=(1, 2))
        doubtful, flat = shrinkable & ~regular, len(free) - last.sum()
        shrinkable[doubtful] = positive_definite(cov[doubtful, flat:, flat:])
        cov = cov if regular.all() else np.nan_to_num(cov, posinf=0.0, neginf=0.0)
        return NormalLikelihood(free, fits.params[:, free], cov, regular, shrinkable)
