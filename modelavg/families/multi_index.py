"""Families whose mean depends on several linear functions of the parameters."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from modelavg._typing import Array
from modelavg.families.estimates import CandidateFits, LinearIndices, PredictionRows, Predictions
from modelavg.families.likelihood import LikelihoodFitter
from modelavg.kernels.qr import chunks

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
    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        """From the indices, (K, B, m): the mean, (B, m[, L]), and its slope in each index."""

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        exog, offset = self.linear_indices(rows)
        by_index = [fits.project(own) for own in exog]
        linear = np.array([each.loc for each in by_index]) + offset[:, None]
        linear_var = np.array([each.var for each in by_index])
        with np.errstate(all="ignore"):
            indices = fits.padded(exog.shape[2]) @ exog.transpose(0, 2, 1) + offset[:, None]
            mean, slopes = self.mean_function(indices)
            var = _delta_variance(fits, exog, slopes)
            for end in self.bounds if fits.n_divergent else ():
                there = (np.isinf(linear).any(axis=0).T & (abs(mean - end) < _NEAR_LIMIT).T).T
                mean[there], var[there] = end, 0.0
            noise = self.noise(fits, rows, mean)
        reported = (np.moveaxis(a, 0, -1)[..., self.reported_indices] for a in (linear, linear_var))
        return Predictions(next(reported), next(reported), mean, var, noise, fits.df)

    def link_scale(self, found: Predictions) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            at_limit = np.isin(found.mean, self.bounds) & (found.var == 0)
            var = np.where(at_limit, np.inf, found.var * self.link.deriv(found.mean) ** 2)
            return self.link(found.mean), var


def _delta_variance(fits: CandidateFits, exog: Array, slopes: Array) -> Array:
    """Σ_jk s_j s_k Cov(index j, index k), where s holds the mean's slopes."""
    var, columns = np.zeros(slopes.shape[1:]), exog.transpose(0, 2, 1)
    for part in chunks(len(fits), len(exog) * fits.index.shape[1] * exog.shape[1]):
        own = columns[:, fits.index[part]]
        cov = np.einsum("jbpm,kbpm->jkbm", fits.cov[part] @ own, own)
        var[part] = np.einsum("jkbm,jbm...,kbm...->bm...", cov, slopes[:, part], slopes[:, part])
    return np.maximum(var, 0.0)
