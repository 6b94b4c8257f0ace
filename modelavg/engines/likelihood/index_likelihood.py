"""The base of the families whose log-likelihood is a sum over rows, of a few linear indices."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.estimates import CandidateFits, Status
from modelavg.engines.information import Information
from modelavg.engines.likelihood.linear_indices import IndexLikelihood
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import LOG_LOSS, LogLoss, RowScores
from modelavg.numerics.newton import Maximum


class IndexLikelihoodFitter(LikelihoodFitter):
    """A subclass gives `likelihood`. The fits, robust errors and cross-validation follow from it.

    A sample weight multiplies its row's log density.
    """

    variance_params: tuple[int, ...] = ()

    @abstractmethod
    def likelihood(
        self, exog: Array, endog: Array, weight: Array, offset: Array
    ) -> IndexLikelihood:
        """The likelihood of some rows. `exog` has a column for each coefficient's parameter."""

    @property
    def row_loss(self) -> LogLoss:
        return LogLoss(LOG_LOSS, self.log_density, self.nobs)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self.sandwich_parts)

    @property
    def information(self) -> Information:
        return Information(self.n_kept, self.variance_params)

    # Newton's method wants columns and weights of size 1, whatever the number of rows.

    @cached_property
    def _mean_weight(self) -> float:
        return 1.0 if self.weight is None else float(self.weight.mean())

    @cached_property
    def _units(self) -> Array:
        """Each of our parameters over the likelihood's."""
        is_coefficient = np.arange(self.exog.shape[1]) >= len(self.family_names)
        return np.where(is_coefficient, np.sqrt(self.nobs * self._mean_weight), 1.0)

    def _likelihood_on(self, design: Design) -> IndexLikelihood:
        rows, weight = self.rows_from(design.sample), design.sample.weight
        exog = (rows.exog * self._units)[:, len(self.family_names) :]
        weight = np.ones(len(rows)) if weight is None else weight / self._mean_weight
        return self.likelihood(exog, design.endog, weight, rows.offset)

    @cached_property
    def _likelihood(self) -> IndexLikelihood:
        return self._likelihood_on(self.design)

    def __getstate__(self) -> dict[str, Any]:
        """The likelihood's tables are large, and quick to make again."""
        return {name: value for name, value in vars(self).items() if name != "_likelihood"}

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        units = self._units[index]
        found = self._likelihood.fit(index, None if start is None else start / units)
        weight = self._mean_weight
        weighted = found._replace(value=found.value * weight, cov=found.cov / weight)
        return fits_of_maximum(weighted, index, units)

    def fit_cost(self, n_params: float) -> float:
        return 2 * super().fit_cost(n_params)

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        units = self._units[fits.index]
        scores = self._likelihood.scores(fits.index, fits.params / units)
        return fits.cov, scores * (self._mean_weight / units[:, None])

    def log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        params = fits.params / self._units[fits.index]
        return self._likelihood_on(held_out).log_densities(fits.index, params)


def fits_of_maximum(found: Maximum, index: Array, units: Array) -> CandidateFits:
    """The maxima as fits, whose parameters are those that were found times `units`."""
    divergent = found.divergent * units[:, :, None]
    return CandidateFits(
        index,
        found.params * units,
        found.cov * (units[:, :, None] * units[:, None, :]),
        found.value,
        np.where(np.isnan(found.value), Status.NOT_CONVERGED, Status.CONVERGED),
        divergent=divergent / np.maximum(np.linalg.norm(divergent, axis=1), 1e-300)[:, None],
    )
