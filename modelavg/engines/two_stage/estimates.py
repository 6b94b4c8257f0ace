"""Two-stage estimates: the second stage's coefficients, with errors from y − Xb."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.engines.covariance import Covariance, sandwich
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.full_fit import FullFit, rows_fitted_by
from modelavg.engines.least_squares.cluster_jackknife import leave_cluster_out_iv
from modelavg.engines.least_squares.estimators import (
    LinearEstimator,
    NoShrinkage,
    SandwichEstimator,
)
from modelavg.engines.two_stage.stages import TwoStages
from modelavg.numerics.moments import Moments
from modelavg.numerics.subset_regression import by_width, with_kept


class TwoStageEstimator(SandwichEstimator):
    def __init__(self, stages: TwoStages, covariance: Covariance) -> None:
        second = stages.second
        usual = LinearEstimator(second, NoShrinkage(second.effective_nobs - second.n_kept))
        super().__init__(usual, covariance)
        self.stages = stages

    def moments(self, models: Models, weights: Array, exact: Moments | None = None) -> Moments:
        if exact is not None:  # the tree took its error variances from the second stage
            ratio = weights @ self.gather(models, lambda fits: [fits.scale])[0] / exact.noise
            scaled = {name: ratio * exact._asdict()[name] for name in ("within", "scale", "noise")}
            exact = exact._replace(**scaled)
        return super().moments(models, weights, exact)

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        stages, covariance, kept = self.stages, self.covariance, self.stages.second.n_kept
        projected = stages.projected().T if covariance.robust else np.empty((0, 0))
        for positions, index in by_width(models.columns, projected.shape[1], kept):
            fitted, bread, z = self.orthonormal(index)
            index, params = with_kept(index, kept), (bread @ z[..., None])[..., 0]
            padded = np.zeros((len(index), self.length))
            np.put_along_axis(padded, index, params, axis=1)
            df = self.usual.shrinkage.df(fitted.widths)
            scale = stages.structural_rss(padded) / df
            meat = scale[:, None, None] * np.eye(index.shape[1])
            if covariance.robust:
                basis = projected[index].transpose(0, 2, 1) @ bread
                resid = stages.data[:, -1] - padded @ stages.data[:, :-1].T
                meat = robust_meat(stages, covariance, basis, resid)
            cov = sandwich(bread, meat)
            yield positions, CandidateFits(index, params, cov, np.nan, scale=scale, df=df)


def robust_meat(stages: TwoStages, covariance: Covariance, basis: Array, resid: Array) -> Array:
    """For orthonormal bases (models, rows, columns), and residuals (models, rows)."""
    leverage = np.einsum("bnj,bnj->bn", basis, basis)
    leverage += stages.structural.absorbed_leverage(covariance)
    return covariance.meat(basis * resid[..., None], leverage)


class TwoStageFit(FullFit):
    """The full model, on an orthonormal basis of its projected columns."""

    def __init__(self, stages: TwoStages, covariance: Covariance) -> None:
        self._stages, self.covariance, second = stages, covariance, stages.second
        self.n_kept, matrix = second.n_kept, second.factor[:, :-1]
        in_full = np.append(np.ones(second.n_kept, dtype=bool), second.regression.basis)
        rotation, triangle = np.linalg.qr(matrix[:, :-1][:, in_full])
        self.factor, self.params = rotation.T @ matrix[:, :-1], rotation.T @ matrix[:, -1]
        #: The regressors in the same coordinates, and their projection, which is orthonormal.
        self._exog = stages.data[:, :-1][:, in_full] @ np.linalg.inv(triangle)
        self.basis = stages.instruments @ (stages.instruments.T @ self._exog)
        self.resid = stages.data[:, -1] - self._exog @ self.params
        self.scale = float(self.resid @ self.resid / max(second.effective_nobs - len(triangle), 1))

    def cov(self) -> Array:
        if not self.covariance.robust:
            return self.scale * np.eye(len(self.params))
        return robust_meat(self._stages, self.covariance, self.basis[None], self.resid[None])[0]

    def exact_rows(self) -> Array:
        return rows_fitted_by(self.basis[:, self.n_kept :], self.resid)

    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        effects, notes = self._stages.structural.absorption.crossing(groups)
        instruments, exog = (
            np.hstack([effects, x]) for x in (self._stages.instruments, self._exog)
        )
        more = effects.shape[1]
        params = np.pad(self.params, (more, 0))
        changes = leave_cluster_out_iv(
            instruments, exog, self.resid, params, groups, more + self.n_kept
        )
        return changes[:, more:], notes
