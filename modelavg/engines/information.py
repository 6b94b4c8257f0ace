"""A likelihood as a normal distribution about its maximum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.normal_approximation import held_fixed, positive_definite
from modelavg.engines.parts import Part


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


def _fitted_cov(fits: CandidateFits) -> Array:
    return fits.cov


def _far_from_boundary(fits: CandidateFits) -> Array:
    return np.full(len(fits), np.inf)


@dataclass(frozen=True)
class Information(Part):
    """Opens BMA and WALS for a likelihood. They take it to be normal."""

    attribute, needs_design = "information", True
    description = "a likelihood with an information matrix, on one design"

    n_kept: int
    #: The positions, among the kept parameters, of alpha, a scale or variance components.
    variance_params: tuple[int, ...] = ()
    #: The inverse of the observed information over all the parameters, (B, p, p).
    inverse: Callable[[CandidateFits], Array] = _fitted_cov
    #: How many standard errors each model is from a limit at which a kept coefficient is
    #: infinite. Near one, the curvature says nothing of the likelihood's integral.
    boundary_distance: Callable[[CandidateFits], Array] = _far_from_boundary

    def normal_likelihood(
        self, fits: CandidateFits, shrunk: Array | None = None
    ) -> NormalLikelihood:
        """The optional parameters are to be shrunk, and any kept ones in the mask `shrunk`."""
        last = np.ones(fits.index.shape[1], dtype=bool)
        last[: self.n_kept] = False if shrunk is None else shrunk
        order = np.argsort(last, kind="stable")
        free = order[~np.isin(order, self.variance_params)]
        cov = held_fixed(self.inverse(fits), self.variance_params)
        cov = cov[:, free[:, None], free]
        regular = ~fits.separated
        regular[regular] = positive_definite(cov[regular])
        shrinkable = regular | (abs(fits.divergent[:, last]) < 1e-6).all(axis=(1, 2))
        doubtful, flat = shrinkable & ~regular, len(free) - last.sum()
        shrinkable[doubtful] = positive_definite(cov[doubtful, flat:, flat:])
        cov = cov if regular.all() else np.nan_to_num(cov, posinf=0.0, neginf=0.0)
        return NormalLikelihood(free, fits.params[:, free], cov, regular, shrinkable)
