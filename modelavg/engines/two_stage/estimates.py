"""Two-stage estimates: the second stage's coefficients, with errors from y − Xb."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.covariance import Covariance, sandwich
from modelavg.engines.estimates import BatchEstimator, CandidateFits
from modelavg.engines.full_fit import FullFit
from modelavg.engines.least_squares.cluster_jackknife import leave_cluster_out_iv
from modelavg.engines.two_stage.stages import TwoStages
from modelavg.numerics.qr import r_factor
from modelavg.numerics.subset_regression import by_width, with_kept


class TwoStageEstimator(BatchEstimator):
    """Both stages of each candidate, from the triangular factor of all the columns."""

    def __init__(self, stages: TwoStages, covariance: Covariance) -> None:
        super().__init__(len(stages.structural.estimable_columns))
        self.stages, self.covariance = stages, covariance

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        stages, kept = self.stages, self.stages.structural.n_kept
        rows = len(stages.data if self.covariance.robust else stages.factor)
        for positions, optional in by_width(models.columns, rows, kept + stages.n_excluded):
            index = with_kept(optional, kept)
            counts = stages.is_endogenous[index].sum(axis=1)
            for count in np.unique(counts):
                yield positions[counts == count], self._fit(index[counts == count], count)

    def _fit(self, index: Array, n_endogenous: int) -> CandidateFits:
        """Models with the parameters `index`, a row each, of which as many are endogenous."""
        stages, (count, width) = self.stages, index.shape
        order = np.argsort(stages.is_endogenous[index], axis=1, kind="stable")
        exogenous, endogenous = np.hsplit(np.take_along_axis(index, order, 1), [-n_endogenous])
        excluded = np.tile(self.length + np.arange(stages.n_excluded), (count, 1))
        instruments = np.hstack([exogenous, excluded])
        columns = np.hstack([instruments, endogenous, np.full((count, 1), -1)])
        # The leading rows of this factor are the columns' projections on the instruments.
        n_instruments = instruments.shape[1]
        first = r_factor(stages.factor.T[columns].transpose(0, 2, 1))[:, :n_instruments]
        regressors = np.delete(first[..., :-1], np.s_[width - n_endogenous : n_instruments], 2)
        rotation, second = np.linalg.qr(regressors)
        bread = np.take_along_axis(np.linalg.inv(second), np.argsort(order)[..., None], 1)
        params = (bread @ (rotation.transpose(0, 2, 1) @ first[..., -1:]))[..., 0]

        padded = np.zeros((count, self.length))
        np.put_along_axis(padded, index, params, axis=1)
        df = float(stages.structural.effective_nobs - width)
        scale = stages.structural_rss(padded) / df
        meat = scale[:, None, None] * np.eye(width)
        if self.covariance.robust:
            loadings = np.linalg.solve(first[..., :n_instruments], rotation)
            basis = loadings.transpose(0, 2, 1) @ stages.columns[instruments]
            resid = stages.data[:, -1] - padded @ stages.columns[: self.length]
            meat = robust_meat(stages, self.covariance, basis.transpose(0, 2, 1), resid)
        return CandidateFits(index, params, sandwich(bread, meat), np.nan, scale=scale, df=df)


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
