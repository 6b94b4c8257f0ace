"""Fits of a likelihood's submodels that do not touch the rows.

On many rows the models that matter lie within a few standard errors of the full fit, where the
log-likelihood is nearly its Taylor polynomial. Let J be the information there. The quadratic puts
a model at the full estimates plus δ, where δ takes its missing coefficients to 0 and minimises
δ'Jδ. The third derivatives give the change ΔJ in the information at that point, and with it

    loglike = llf − δ'(J + ΔJ/3)δ/2,    gradient = −(J + ΔJ/2)δ.

One Newton step from there gives the estimates, and its decrement the rest of the log-likelihood.
What remains is of order 1/n, where the quadratic alone leaves 1/√n.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from modelavg._typing import Array
from modelavg.engines.estimates import CandidateFits
from modelavg.numerics.newton import hold_fixed
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import by_width, with_kept
from modelavg.numerics.workers import in_threads

#: The step, in standard errors, over which Hessians are differenced.
_STEP = 0.5
#: ΔJ is cut to this share of J, which keeps the information positive however far a model lies.
_LARGEST_CHANGE = 0.5


@dataclass(frozen=True)
class TaylorPolynomial:
    """The log-likelihood to third order about the full model's maximum."""

    full: CandidateFits
    #: The maximum on the scale on which it was fitted, and the mask of the parameters that are not
    #: on a bound. The others stay there.
    centre: Array
    free: Array
    #: J; and the inverse of the fit's covariance, where that is not the same.
    information: Array
    precision: Array | None
    #: Takes δ to its coordinates along the optional columns' directions, in standard errors.
    whitener: Array
    #: The change in J for a step along each direction, and the inner products of those changes as
    #: shares of J.
    slopes: Array
    slope_products: Array

    @classmethod
    def about(
        cls, full: CandidateFits, n_kept: int, centre: Array, hessians: Callable[[Array], Array]
    ) -> TaylorPolynomial | None:
        """From one Hessian for each optional column; None if the maximum is not regular."""
        free = full.cov[0].diagonal() > 0
        if not free[n_kept:].all():
            return None
        information = hold_fixed(-hessians(centre[None])[0], free)
        try:
            root = np.linalg.inv(np.linalg.cholesky(information))
        except np.linalg.LinAlgError:
            return None
        # The root's last rows move the optional coefficients, and the kept ones to their best.
        moved = hessians(centre + _STEP * root[n_kept:])
        slopes = (hold_fixed(-moved, free) - information) / _STEP
        if not np.isfinite(slopes).all():
            return None
        precision = None
        if (centre == full.params[0]).all():  # a GLM may report the expected information
            precision = np.linalg.inv(hold_fixed(full.cov[0], free))
            if abs(root @ (precision - information) @ root.T).max() < 1e-5:
                precision = None
        shares, whitener = (root @ slopes @ root.T).reshape(len(slopes), -1), root @ information
        parts = information, precision, whitener[n_kept:], slopes, shares @ shares.T
        return cls(full, centre, free, *parts)

    def reach(self, columns: Array) -> Array:
        """For masks of optional columns: δ'Jδ, and the squared size of ΔJ as a share of J."""
        reach, n_kept = np.empty((2, len(columns))), len(self.free) - len(self.whitener)
        for positions, index in by_width(columns, len(self.free), n_kept):
            reach[:, positions] = self._reach(self._shifts(with_kept(index, n_kept)))
        return reach

    def fits(self, index: Array) -> CandidateFits:
        """The models whose parameters stand at `index`, (B, p), on the scale of `centre`."""
        parts = [index[at] for at in chunks(len(index), 1, 512)]
        return CandidateFits.concatenate(list(in_threads(self._fits, parts)))

    def _fits(self, index: Array) -> CandidateFits:
        shift, each = self._shifts(index), np.arange(len(index))[:, None]
        distance, bend = self._reach(shift)
        damping = _LARGEST_CHANGE / np.maximum(np.sqrt(bend), _LARGEST_CHANGE)
        change = np.tensordot(shift @ self.whitener.T * damping[:, None], self.slopes, 1)
        cubic = np.einsum("bij,bj->bi", change, shift)
        llf = self.full.llf[0] - distance / 2 - np.einsum("bi,bi->b", cubic, shift) / 6

        # Among the model's own parameters Jδ is 0, so only the cubic term has a gradient.
        gradient, pairs = -cubic[each, index] / 2, (index[:, :, None], index[:, None])
        change = change[(each[..., None], *pairs)]
        cov = np.linalg.inv(self.information[pairs] + change)
        step = np.einsum("bij,bj->bi", cov, gradient)
        if self.precision is not None:
            cov = np.linalg.inv(self.precision[pairs] + change)
        fits = CandidateFits(
            index,
            (self.centre + shift)[each, index] + step,
            cov * self.free[index][:, None],
            llf + np.einsum("bi,bi->b", step, gradient) / 2,
        )
        dropped = len(self.centre) - index.shape[1]
        return replace(fits, scale=self.full.scale[0], df=self.full.df[0] + dropped)

    def _shifts(self, index: Array) -> Array:
        """δ for each model, over the whole parameter vector."""
        shift, each = np.tile(-self.centre, (len(index), 1)), np.arange(len(index))[:, None]
        shift[each, index] = 0.0
        pull = (shift @ self.information)[each, index, None]
        among = self.information[index[:, :, None], index[:, None]]
        shift[each, index] = -np.linalg.solve(among, pull)[..., 0]
        return shift

    def _reach(self, shift: Array) -> tuple[Array, Array]:
        along = shift @ self.whitener.T
        return np.sum(along**2, axis=1), abs(np.sum(along @ self.slope_products * along, axis=1))
