"""The fitter of quantile regressions."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.asymmetric_laplace import AsymmetricLaplaceDistribution
from modelavg.distributions.base import Frozen
from modelavg.distributions.links import Identity
from modelavg.engines.batches import SMALL_BATCH, Batch, narrowed
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import CandidateFits, PredictionRows, Status
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import LOG_LOSS, DensityOfFits, LogLoss, RowScores
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.quantile.pooling import QuantileFits, QuantileRegression
from modelavg.engines.quantile.sparsity import kernel_weights
from modelavg.numerics.ties import relative_precision


class QuantileFitter(LikelihoodFitter):
    """A sample weight multiplies its row's loss, so it divides the scale of its error.

    A fit's `scale` is the variance of its asymmetric Laplace distribution at a weight of 1.
    """

    predictor_scale, has_free_scale = PredictorScale.RESPONSE, True
    _rebuilt = ("_programme",)

    def __init__(self, family: Binder, design: Design, kept: frozenset[int], q: float) -> None:
        super().__init__(family, design, kept)
        self.q, self.title, self.link = q, f"Quantile, q={q:g}", Identity()
        self.quantile = q
        self._laplace = AsymmetricLaplaceDistribution(q)
        self._weight, response = precision(design.sample), self.endog - self.offset
        self._response = response * self._weight
        deviations = self._weight * (response - np.average(response, weights=self._weight))
        #: A mean loss below this is rounding error.
        self._floor = 1e-13 * abs(self._response).mean() + 1e-300
        self._round_off = 100 * relative_precision(self.endog) * np.median(abs(self._response))
        self._spread = max(float(np.sqrt(np.mean(deviations**2))), self._floor)

    @property
    def tss(self) -> float:
        return np.nan  # a quantile is not meant to lie near the rows

    @property
    def row_loss(self) -> LogLoss:
        return LogLoss(LOG_LOSS, self.log_density, self.nobs, self.density_shares)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self.sandwich_parts)

    @cached_property
    def _programme(self) -> QuantileRegression:
        return QuantileRegression(self.exog * self._weight[:, None], self._response, self.q)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        return self._fits(index, self._programme.fit(index, start))

    def fits_together(self, count: int) -> bool:
        return count * max(self.nobs, 1500) <= SMALL_BATCH

    def fit_together(self, present: Array, start: Array | None) -> list[Batch]:
        every = np.broadcast_to(np.arange(present.shape[1]), present.shape)
        params, *by_row = self._programme.fit(every, start, present)

        def batch(models: Array, index: Array) -> CandidateFits:
            parts = (part[models] for part in by_row)
            return self._fits(index, QuantileFits(params[models[:, None], index], *parts))

        return narrowed(present, np.ones(len(present), dtype=bool), batch)

    def _fits(self, index: Array, solution: QuantileFits) -> CandidateFits:
        resid, q = solution.resid, self.q
        loss = np.maximum(abs(resid).mean(axis=1) / 2 + (q - 0.5) * resid.mean(axis=1), self._floor)
        return CandidateFits(
            index,
            solution.params,
            self._covariance(index, solution),
            self.nobs * (np.log(q * (1 - q) / loss) - 1) + np.log(self._weight).sum(),
            np.where(solution.converged, Status.CONVERGED, Status.NOT_CONVERGED),
            scale=loss**2 * self._laplace.unit_variance,
            df=self.nobs - index.shape[1],
            statistics={"ssr": resid**2 @ (1 / self._weight), "check_loss": loss},
        )

    @property
    def has_nested_maxima(self) -> bool:
        return True

    def fit_cost(self, n_params: float) -> float:
        return 6 * super().fit_cost(n_params)

    def _kernel_weights(self, solution: QuantileFits) -> Array:
        return kernel_weights(solution.resid, self.q, self._spread, self._round_off)

    def _covariance(self, index: Array, solution: QuantileFits) -> Array:
        """QuantReg's (X'X)⁻¹ X'DX (X'X)⁻¹ / f(0)². D is q² above the fit, and (1 − q)² below."""
        root, q = self._programme.inverse_root(index), self.q
        # In orthonormal columns, so that nearly dependent ones keep their precision.
        meat = (1 - q) ** 2 * np.eye(index.shape[1])
        if q != 0.5:
            above = self._programme.x.gram(index, (solution.slopes > 0).astype(float))
            meat = meat + (2 * q - 1) * (root.swapaxes(1, 2) @ above @ root)
        cov = root @ meat @ root.swapaxes(1, 2)
        return cov / self._kernel_weights(solution).mean(axis=1)[:, None, None] ** 2

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        """Powell's kernel estimate of the curvature, which lets the density vary with x."""
        solution, x = self._programme.fit(fits.index, fits.params), self._programme.x
        bread = np.linalg.inv(x.gram(fits.index, self._kernel_weights(solution)))
        return bread, (x.columns[fits.index] * solution.slopes[:, None]).swapaxes(1, 2)

    def exact_fits(self, models: Models) -> Array:
        return self._by_model(models, lambda fits: fits.statistics["check_loss"]) <= self._floor

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        return np.outer(fits.scale, rows.variance_multiplier**2)

    def _laplace_scale(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return np.outer(np.sqrt(fits.scale / self._laplace.unit_variance), rows.variance_multiplier)

    def log_density(self, held_out: Design) -> DensityOfFits:
        rows = self.rows_from(held_out.sample)
        return lambda fits: self._laplace.at(
            loc=fits.linear(rows.exog, rows.offset), scale=self._laplace_scale(fits, rows)
        ).logpdf(held_out.endog)

    def density_shares(self, held_out: Design) -> Array:
        """A precision weight is in the density already."""
        return 1 / precision(held_out.as_outcomes(held_out.sample))

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        """The distribution takes in the error of the estimate itself."""
        linear, linear_var = super().response_parameters(fits, rows)
        return linear, np.zeros(1), self._laplace_scale(fits, rows), np.sqrt(linear_var)

    def mean_name(self, response: str) -> str:
        return f"quantile {self.q:g} of {response}"

    def response_distribution(self, linear: Array, *parameters: Array) -> Frozen:
        scale, error = parameters
        return self._laplace.at(loc=linear, scale=scale, error=error)
