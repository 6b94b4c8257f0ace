"""What a distribution's fitter adds where the response is a time that may be censored."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.base import Distribution
from modelavg.distributions.derivatives import RowDerivatives
from modelavg.distributions.wrappers import Censored, Truncated
from modelavg.engines.design_fitter import Binder
from modelavg.engines.estimates import CandidateFits, PredictionRows
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.parts import SurvivalCurves, log_hazards_of
from modelavg.engines.random_part import RandomPart
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.engines.spells import Spells, variance_by_row_and_time


class SurvivalFitter(DistributionFitter):
    """The first parameter of `times` has the regression. Curves set any random effects to 0."""

    no_residuals = "a censored time is not the time of the event"

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        times: Distribution,
        random: RandomPart | None,
        spells: Spells,
    ) -> None:
        super().__init__(family, design, kept, Truncated(Censored(times)), random)
        self._times, self._spells = times, spells
        self.title = self.title.replace(self.distribution.title, f"{times.title} AFT")
        self.facts += (("No. Events", self.criterion_nobs),)
        self.notes += (
            "Coefficients act on log time, and predictions are mean times. The n of BIC and AICc "
            "is the number of events.",
        )

    @property
    def criterion_nobs(self) -> int:
        return int(self._spells.event.sum())

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        def has_no_mean(fits: CandidateFits) -> Array:
            scalars = dict(zip(self._times.scalars, fits.params.T))
            return np.isinf(self._times.mean(scale=np.ones(len(fits)), **scalars))

        notes, infinite = super().weight_notes(models, weights), self._by_model(models, has_no_mean)
        if not (heavy := weights[infinite == 1]).any():
            return notes
        share = share_of_candidates(heavy) if heavy.sum() > NEGLIGIBLE else "some candidates"
        return *notes, (
            f"The mean time is infinite in {share}, and so is predict(). The median is "
            "get_prediction().dist.ppf(0.5), and predict_survival() gives the curves."
        )

    @property
    def survival_curves(self) -> SurvivalCurves:
        parts = self._log_cumulative_hazard, self._log_cumulative_hazard_variance
        return SurvivalCurves(self._spells, log_hazards_of(*parts, 0))

    def _log_survival(
        self, fits: CandidateFits, rows: PredictionRows, times: Array
    ) -> RowDerivatives:
        """By model, row and time, with its slopes in the indices."""
        links = [self._times.parameters[name] for name in self._times.scalars]
        scalars = [link(values[:, None, None]) for link, values in zip(links, fits.params.T)]
        linear = self.response_model.first_index(fits, rows)[..., None]
        return self._times.log_tail(np.clip(times, 1e-300, 1e300), upper=True)(linear, *scalars)

    def _log_cumulative_hazard(
        self, fits: CandidateFits, rows: PredictionRows, times: Array
    ) -> Array:
        with np.errstate(all="ignore"):
            return np.log(abs(self._log_survival(fits, rows, times).value) * (times > 0))

    def _log_cumulative_hazard_variance(
        self, fits: CandidateFits, rows: PredictionRows, times: Array
    ) -> Array:
        """By the delta method."""
        with np.errstate(all="ignore"):
            value, slopes, _ = self._log_survival(fits, rows, times)
            gradient = rows.exog.T[fits.index][..., None] * (slopes[0] / value)[:, None]
            for j, name in enumerate(self._times.scalars):
                per_unit = self._times.parameters[name].deriv(fits.params[:, j, None, None])
                gradient[:, j] = slopes[j + 1] / value * per_unit
            # A hazard that underflows or overflows leaves no doubt about the curve.
            variance = np.nan_to_num(variance_by_row_and_time(fits, gradient), posinf=0.0)
        variance[fits.diverges(rows.exog)] = np.inf
        return np.where(times > 0, variance, 0.0)
