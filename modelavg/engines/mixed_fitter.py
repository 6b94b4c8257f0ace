"""What the fitters of all mixed models share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder
from modelavg.engines.estimates import CandidateFits, PredictionRows, Predictions
from modelavg.engines.information import Information
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import LOG_LOSS, LogLoss, RowScores
from modelavg.engines.random_part import RandomPart
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates


class MixedFitter(LikelihoodFitter):
    """The family's parameters are any in `before`, the variances of `random`, and any in `after`.

    A new observation is taken to be from a new group, so its distribution includes the effects'.
    """

    clusters: Array
    random: RandomPart

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        random: RandomPart,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
    ) -> None:
        super().__init__(family, design, kept, [*before, *random.names, *after])
        self.random, self._variances = random, slice(len(before), len(before) + len(random))
        self.clusters, self.facts = random.clusters.codes, self.facts + random.facts
        self.notes += random.notes

    @property
    def information(self) -> Information:
        return Information(self.n_kept, tuple(range(len(self.family_names))))

    def __getstate__(self) -> dict[str, Any]:
        """The kernel's tables are large, and quick to make again."""
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

    @abstractmethod
    def group_effects(self, fits: CandidateFits) -> list[Array]:
        """The modes of the effects given the data, (B, groups, effects), for each factor."""

    def family_coordinates(self) -> Array:
        coordinates = super().family_coordinates()
        coordinates[self._variances, self._variances] = self.random.coordinates()
        return coordinates

    def random_variance(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        """The variance of the random part of the linear predictor, by model and row.

        Effects that are added to the predictions are taken as known.
        """
        assert rows.coded is not None
        if rows.random_effects is True:
            return np.zeros((len(fits), len(rows)))
        return self.random.variance_at(fits.params[:, self._variances], rows.coded)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        if rows.random_effects is True:
            assert rows.coded is not None
            effects = self.random.effects_at(self.group_effects(fits), rows.coded)
            rows = replace(rows, offset=rows.offset + effects)
        return super().predict(fits, rows)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        def at_boundary(fits: CandidateFits) -> Array:
            return self.random.at_boundary(np.nan_to_num(fits.params[:, self._variances]))

        notes = super().weight_notes(models, weights)
        if not (
            singular := (self._by_model(models, at_boundary) == 1) & (weights > NEGLIGIBLE)
        ).any():
            return notes
        return self.random.boundary_note(share_of_candidates(weights[singular])), *notes


class ClusteredFitter(MixedFitter):
    """A mixed model whose likelihood is a product over the groups of its outermost factor."""

    @abstractmethod
    def cluster_loglike(self, fits: CandidateFits, design: Design) -> Array:
        """The log-likelihood of each of those groups in some rows, (B, G)."""

    @abstractmethod
    def cluster_scores(self, fits: CandidateFits) -> Array:
        """Its gradient in each of the sample's groups, (B, G, p)."""

    @property
    def row_loss(self) -> LogLoss:
        return LogLoss(LOG_LOSS, self.log_density, self.nobs, self.random.clusters.density_shares)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self.sandwich_parts)

    def with_covariance(self, covariance: Covariance) -> Any:
        if covariance.robust:
            self.random.clusters.check_robust(covariance.groups)
        return super().with_covariance(covariance)

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        """A group's score is shared evenly among its rows. Clusters sum it again."""
        return fits.cov, self.random.clusters.row_scores(self.cluster_scores(fits))

    def log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        return self.cluster_loglike(fits, held_out)[:, self.random.clusters.codes_in(held_out)]
