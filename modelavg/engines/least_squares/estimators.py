"""Each model's least-squares estimates: as they are, shrunk, or with a sandwich covariance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.covariance import Covariance, sandwich
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import BatchEstimator, CandidateFits, Estimator, LinearEstimates
from modelavg.engines.full_fit import FullFit
from modelavg.engines.least_squares.cluster_jackknife import leave_cluster_out
from modelavg.engines.reduction import Reduction
from modelavg.numerics.moments import Moments, ShrinkageMoments
from modelavg.numerics.subset_regression import BatchFits, by_width, with_kept


class Shrinkage(Protocol):
    """How a least-squares fit with a given RSS and number of optional columns is shrunk."""

    @property
    def shrinks_kept(self) -> bool:
        """Whether the kept columns, but for the intercept, are shrunk like the others."""

    @property
    def t_scale_factor(self) -> float: ...

    def moments(self, rss: Array, width: Array) -> ShrinkageMoments: ...

    def df(self, width: Array) -> Array: ...


@dataclass(frozen=True)
class NoShrinkage:
    """The usual estimates: b, with covariance RSS/(n − p)·(X'X)⁻¹."""

    #: The residual degrees of freedom of the kept columns alone.
    df_kept: int
    shrinks_kept = False
    t_scale_factor = 1.0

    def moments(self, rss: Array, width: Array) -> ShrinkageMoments:
        variance = rss / (self.df_kept - width)
        return ShrinkageMoments(1.0, None, variance, variance)

    def df(self, width: Array) -> Array:
        return (self.df_kept - width).astype(float)


@dataclass(frozen=True)
class LinearEstimator(Estimator):
    """Estimates that are linear in y. Given the optional coefficients, the kept ones are the
    least-squares fit to what remains, so they cost nothing for each model."""

    reduction: Reduction
    shrinkage: Shrinkage
    dispersion: float = 1.0

    @property
    def t_scale_factor(self) -> float:  # type: ignore[override]
        return self.shrinkage.t_scale_factor

    @property
    def _shrunk(self) -> Array:
        """Mask over the orthonormal kept directions, of which the first is the constant, unless
        that is absorbed."""
        flat = int(not self.reduction.absorption.df)
        return (np.arange(self.reduction.n_kept) >= flat) & self.shrinkage.shrinks_kept

    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        if exact is not None:
            return self._with_kept(exact)
        parts = (
            fitted.moments(weights[positions], self.shrinkage.moments(fitted.rss, fitted.widths))
            for positions, fitted in self.reduction.regression.solve(models.columns, models.nesting)
            if weights[positions].any()
        )
        return self._with_kept(reduce(Moments.merge, parts))

    def _with_kept(self, optional: Moments) -> Moments:
        """From the moments of the optional coefficients (and t), those of all the parameters."""
        reduction, shrunk = self.reduction, self._shrunk
        kept, width, root = reduction.n_kept, reduction.regression.width, reduction.kept_root
        z = reduction.factor[:kept, -2]
        slopes = -root @ reduction.factor[:kept, kept:-2]
        if len(optional.mean) > width:
            slopes, base = np.column_stack([slopes, root @ (z * shrunk)]), root @ (z * ~shrunk)
        else:
            t = self.shrinkage.moments(np.ones(1), np.zeros(1, dtype=int)).t
            base = root @ np.where(shrunk, t * z, z)

        def extend(cov: Array) -> Array:
            cross, whole = slopes @ cov, np.empty((kept + width, kept + width))
            whole[:kept, :kept], whole[kept:, kept:] = cross @ slopes.T, cov[:width, :width]
            whole[:kept, kept:], whole[kept:, :kept] = cross[:, :width], cross[:, :width].T
            return whole

        within = extend(optional.within)
        within[:kept, :kept] += (root * np.where(shrunk, optional.scale, optional.noise)) @ root.T
        return optional._replace(
            mean=np.append(base + slopes @ optional.mean, optional.mean[:width]),
            within=self.dispersion * within,
            between=extend(optional.between),
            inclusion=np.append(np.ones(kept), optional.inclusion[:width]),
        )

    def project(self, models: Models, rows: Array) -> LinearEstimates:
        shrunk, (kept, rest) = self._shrunk, self.reduction.partial(rows)
        z = self.reduction.factor[: len(shrunk), -2]
        loc, var = np.empty((2, len(models), len(rows)))
        noise = np.empty(len(models))
        for positions, fitted in self.reduction.regression.solve(models.columns, models.nesting):
            shrinkage = self.shrinkage.moments(fitted.rss, fitted.widths)
            mean, quad = fitted.project(rest)
            mean += kept @ (z * shrunk)
            quad += kept**2 @ shrunk
            quad *= shrinkage.scale[:, None]
            quad += np.outer(shrinkage.noise, kept**2 @ ~shrunk)
            if shrinkage.var_t is not None:
                quad += shrinkage.var_t[:, None] * mean**2
            loc[positions] = np.reshape(shrinkage.t, (-1, 1)) * mean + kept @ (z * ~shrunk)
            var[positions], noise[positions] = self.dispersion * quad, shrinkage.noise
        return LinearEstimates(loc, var, noise, self.shrinkage.df(models.widths))


class SandwichEstimator(BatchEstimator):
    """Least squares with a sandwich covariance, which takes each model back to the rows."""

    errors_by_model = True

    def __init__(self, usual: LinearEstimator, covariance: Covariance) -> None:
        super().__init__(len(usual.reduction.estimable_columns))
        self.usual, self.covariance = usual, covariance

    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        sampled = super().moments(models, weights)
        if exact is None:
            return sampled
        # A sandwich needs single models. The exact inclusion corrects that of their sample.
        exact, seen = self.usual.moments(models, weights, exact), sampled.inclusion > 0
        ratio = np.sqrt(exact.inclusion / np.where(seen, sampled.inclusion, np.inf))
        within, unseen = sampled.within * np.outer(ratio, ratio), np.flatnonzero(~seen)
        within[unseen, unseen] = exact.within[unseen, unseen]
        return exact._replace(within=within)

    def orthonormal(self, index: Array) -> tuple[BatchFits, Array, Array]:
        """The fits of a batch; the `bread` that makes each model's columns orthonormal; and the
        coefficients of those."""
        reduction, (width, count) = self.usual.reduction, index.shape
        kept, factor, root = reduction.n_kept, reduction.factor, reduction.kept_root
        fitted, slopes = BatchFits(reduction.regression, index), -root @ factor[:kept, kept:-2]
        bread = np.zeros((count, kept + width, kept + width))
        bread[:, :kept, :kept], bread[:, kept:, kept:] = root, fitted.root.transpose(2, 0, 1)
        bread[:, :kept, kept:] = slopes.T[index.T].transpose(0, 2, 1) @ bread[:, kept:, kept:]
        z = np.hstack([np.tile(factor[:kept, -2], (count, 1)), fitted.factor[:-1, -1].T])
        return fitted, bread, z

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        reduction, kept = self.usual.reduction, self.usual.reduction.n_kept
        basis, rest = reduction.partial(reduction.data())
        for positions, index in by_width(models.columns, len(rest), kept):
            fitted, bread, z = self.orthonormal(index)
            q = np.empty((*z.shape, len(rest)))
            q[:, :kept], q[:, kept:] = basis.T, fitted.root.T @ rest.T[index.T]
            resid = rest[:, -1] - (z[:, None, kept:] @ q[:, kept:])[:, 0]
            leverage = np.einsum("bjn,bjn->bn", q, q) + reduction.absorbed_leverage(self.covariance)
            q *= resid[:, None]
            cov = sandwich(bread, self.covariance.meat(q.transpose(0, 2, 1), leverage))
            params, shrinkage = (bread @ z[..., None])[..., 0], self.usual.shrinkage
            scale = shrinkage.moments(fitted.rss, fitted.widths).noise
            fits = CandidateFits(with_kept(index, kept), params, cov, np.nan, scale=scale)
            yield positions, replace(fits, df=shrinkage.df(fitted.widths))


class OrthonormalFit(FullFit):
    """The columns are `basis` @ `factor`, and the fit is `basis` @ `params`.

    The first `n_kept` vectors of the orthonormal basis span the kept columns. On it the full
    model's covariance is as well conditioned as the errors are, however collinear the columns.
    """

    def __init__(self, fitter: DesignFitter, scale: float) -> None:
        self._fitter, self.n_kept = fitter, fitter.n_kept
        self._in_full = fitter.parameter_mask(fitter.full_candidate)[0]
        matrix = fitter.reduction.factor[:, :-1]
        rotation, self._triangle = np.linalg.qr(matrix[:, :-1][:, self._in_full])
        self.factor, self.params = rotation.T @ matrix[:, :-1], rotation.T @ matrix[:, -1]
        #: s², the residual variance.
        self.scale = scale

    def loadings(self, row: Array) -> Array:
        """The a for which a'`params` estimates this function of the parameter vector."""
        return np.linalg.solve(self._triangle.T, row[self._in_full])

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        """The basis and the residuals."""
        data = self._fitter.reduction.data()
        basis = data[:, :-1][:, self._in_full] @ np.linalg.inv(self._triangle)
        return basis, data[:, -1] - basis @ self.params

    def cov(self) -> Array:
        covariance = self._fitter.covariance
        if not covariance.robust:
            return self.scale * np.eye(len(self.params))
        basis, resid = self._rows
        leverage = np.einsum("ij,ij->i", basis, basis)
        leverage += self._fitter.reduction.absorbed_leverage(covariance)
        return covariance.meat((basis * resid[:, None])[None], leverage[None])[0]

    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        (basis, resid), (effects, notes) = self._rows, self._fitter.absorption.crossing(groups)
        more = effects.shape[1]
        basis, params = np.hstack([effects, basis]), np.pad(self.params, (more, 0))
        return leave_cluster_out(basis, resid, params, groups, more + self.n_kept)[:, more:], notes
