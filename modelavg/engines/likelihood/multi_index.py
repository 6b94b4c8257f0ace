"""Families whose mean depends on several linear functions of the parameters."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.engines.estimates import (
    CandidateFits,
    LinearIndices,
    PredictionRows,
    Predictions,
    on_link_scale,
)
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.numerics.qr import chunks

#: A separated fit whose mean is this close to an end of its range is on its way there.
_NEAR_LIMIT = 1e-7


class MultiIndexFitter(LikelihoodFitter):
    """A subclass gives `linear_indices` and `mean_function`, from which its predictions follow.

    Its `link` is only the scale on which the mean's intervals are symmetric.
    """

    #: The index that ``which="linear"`` shows, or a slice of them with one for each level.
    reported_indices: int | slice = 0

    @abstractmethod
    def linear_indices(self, rows: PredictionRows) -> LinearIndices: ...

    @abstractmethod
    def mean_function(self, indices: Array) -> tuple[Array, Array]: ...

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        parts = [self._at(fits, self.linear_indices(some))[1] for some in self._pieces(rows)]
        return np.concatenate(parts, axis=1)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        parts = (self._predict(fits, some) for some in self._pieces(rows))
        linear, linear_var, mean, var = (np.concatenate(own, axis=1) for own in zip(*parts))
        with np.errstate(all="ignore"):
            return Predictions(linear, linear_var, mean, var, self.noise(fits, rows, mean), fits.df)

    def _pieces(self, rows: PredictionRows) -> Iterator[PredictionRows]:
        """Every index has a whole row of parameters, so few rows are taken at a time."""
        each = self.endog[:1].size * rows.exog.shape[1]
        return (rows[part] for part in chunks(max(len(rows), 1), each, 2**18))

    def _at(self, fits: CandidateFits, indices: LinearIndices) -> tuple[Array, Array, Array]:
        """The indices' values, the mean and its slopes, each at its limit if it has one."""
        exog, offset = indices
        linear = fits.padded(exog.shape[2]) @ exog.transpose(0, 2, 1) + offset[:, None]
        with np.errstate(all="ignore"):
            mean, slopes = self.mean_function(linear)
            if fits.n_divergent:
                infinite = np.array([fits.diverges(own) for own in exog])
                linear[infinite] = np.copysign(np.inf, linear[infinite])
                for end in self.bounds:
                    there = (infinite.any(axis=0).T & (abs(mean - end) < _NEAR_LIMIT).T).T
                    mean[there], slopes[:, there] = end, 0.0
        return linear, mean, slopes

    def _predict(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        indices = self.linear_indices(rows)
        linear, mean, slopes = self._at(fits, indices)
        with np.errstate(all="ignore"):
            linear_var, var = _delta_variance(fits, indices.exog, slopes)
        linear_var[np.isinf(linear)] = np.inf
        reported = (np.moveaxis(a, 0, -1)[..., self.reported_indices] for a in (linear, linear_var))
        return *reported, mean, var

    def link_scale(self, found: Predictions) -> tuple[Array, Array]:
        return on_link_scale(self.link, found.mean, found.var, self.bounds)


def _delta_variance(fits: CandidateFits, exog: Array, slopes: Array) -> tuple[Array, Array]:
    """Each index's variance, and the mean's: Σ_jk s_j s_k Cov(index j, index k), for slopes s."""
    linear_var, var = np.empty(slopes.shape[:3]), np.empty(slopes.shape[1:])
    columns = np.ascontiguousarray(exog.transpose(0, 2, 1))
    for part in chunks(len(fits), len(exog) * fits.index.shape[1] * exog.shape[1]):
        own = columns[:, fits.index[part]]
        cov = np.einsum("jbpm,kbpm->jkbm", fits.cov[part] @ own, own)
        linear_var[:, part] = np.einsum("jjbm->jbm", cov)
        s = np.ascontiguousarray(np.moveaxis(slopes[:, part], (1, 2), (-2, -1)))
        total = np.einsum("j...bm,j...bm->...bm", np.einsum("jkbm,k...bm->j...bm", cov, s), s)
        var[part] = np.moveaxis(total, (-2, -1), (0, 1))
    return np.maximum(linear_var, 0.0), np.maximum(var, 0.0)
