"""Linear mixed models."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.distributions.observation import NormalDistribution, ResponseDistribution
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import CandidateFits, PredictionRows, Status
from modelavg.engines.gaussian.linear_mixed import LinearMixed
from modelavg.engines.gaussian.nested_groups import NestedGroups
from modelavg.engines.mixed_fitter import ClusteredFitter, MixedFitter
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.random_part import RandomPart


class LinearMixedFitter(MixedFitter):
    """A sample weight divides its row's residual variance, as in WLS."""

    title, predictor_scale = "Linear mixed, crossed groups", PredictorScale.RESPONSE
    has_free_scale = True
    failure = "a likelihood with no maximum, as when nothing is left to explain within groups"

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], random: RandomPart
    ) -> None:
        from statsmodels.genmod.families.links import Identity

        random.check_replicated("the variance between groups cannot be told from that within them")
        super().__init__(family, design, kept, random, after=["Residual Var"])
        self.link, self._k = Identity(), len(self.family_names)
        if not random.is_nested:
            self.bootstrap_caveat = (
                f"The draws resample the groups of {random.factors[random.outermost]!r} and hold "
                "the factors that cross it fixed, so they understate the error of a term that "
                "varies between the levels of those."
            )

    @cached_property
    def _kernel(self) -> LinearMixed:
        data = self.exog[:, self._k :], self.endog - self.offset
        weight, floor = precision(self.design.sample), self.regression.floor
        return LinearMixed(*data, self.random.codes, self.random.z, weight, floor)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        params, cov, llf = self._kernel.fit(index[:, self._k :] - self._k)
        status = np.where(np.isnan(llf), Status.NOT_CONVERGED, Status.CONVERGED)
        return CandidateFits(index, params, cov, llf, status, params[:, self._k - 1])

    def fit_cost(self, n_params: float) -> float:
        return self._kernel.cost

    def exact_fits(self, models: Models) -> Array:
        return self.regression.rss(models.columns, models.nesting) <= self.regression.floor

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        params = fits.padded(self.exog.shape[1])
        return self._kernel.random_effects(params[:, : self._k], params[:, self._k :])

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        return super().noise(fits, rows, mean) + self.random_variance(fits, rows)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        found = self.predict(fits, rows)  # a sum of normals needs no quadrature
        return found.mean, np.zeros(1), found.var + found.noise

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        return NormalDistribution(linear, *parameters)


class NestedLinearFitter(LinearMixedFitter, ClusteredFitter):
    """One factor, or several of which each lies within the next."""

    title = "Linear mixed"

    def _nested(self, fits: CandidateFits, design: Design) -> tuple[NestedGroups, Array]:
        """The likelihood of some rows, and each model's residuals there."""
        sample, rows = design.sample, self.rows_from(design.sample)
        resid = design.endog - rows.offset - fits.padded(rows.exog.shape[1]) @ rows.exog.T
        groups, z = self.random.groups_in(design), self.random.slopes_at(sample)
        return NestedGroups(groups, z, precision(sample)), resid

    def cluster_loglike(self, fits: CandidateFits, design: Design) -> Array:
        nested, resid = self._nested(fits, design)
        return nested.loglike(fits.params[:, : self._k], resid)

    def cluster_scores(self, fits: CandidateFits) -> Array:
        (nested, resid), k = self._nested(fits, self.design), self._k
        variances, exog = fits.params[:, :k], self.exog.T[fits.index[:, k:]].swapaxes(1, 2)
        errors = np.sqrt(fits.cov.diagonal(axis1=1, axis2=2)[:, :k])
        parts = (
            nested.variance_scores(variances, resid, errors),
            nested.coefficient_scores(variances, resid, exog),
        )
        return np.concatenate(parts, axis=2)
