"""Fit each method to a fold's training rows, and score its predictions of the test rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import CandidateWarning, DataWarning, listing, warn
from modelavg.methods.dispersion import outcome_dispersion
from modelavg.methods.fold_loss import trained_on
from modelavg.methods.procedure import Procedure
from modelavg.postestimation.diebold_mariano import against_benchmark
from modelavg.postestimation.losses import Loss, discordance, log_score
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.prediction import averaged


class FoldScores(NamedTuple):
    #: The test rows that the training rows can predict, and the columns that bar the others.
    rows: Array
    unseen: list[str]
    #: By method: the predictions, their losses, the mean size, and any first warning.
    means: Array
    losses: Array
    sizes: Array
    warned: list[str | None]


@dataclass(frozen=True)
class HeldOutScores:
    """What the folds found, joined. A splitter may test a row several times, or never."""

    fitter: DesignFitter
    names: list[str]
    #: The test rows' positions in the sample, and by test row and method, predictions and losses.
    rows: Array
    means: Array
    losses: Array
    #: Each method's mean number of optional terms.
    sizes: Array
    #: Codes by row of the sample.
    clusters: Array | None
    #: By row of the sample, if the rows are a series in time.
    periods: Array | None

    @property
    def shares(self) -> Array:
        """Each test row's share of a mean."""
        weight = self.fitter.weight
        weight = np.ones(len(self.rows)) if weight is None else weight[self.rows]
        return weight / weight.sum()

    def by_row(self, values: Array) -> pd.DataFrame:
        """A column for each method, or for each method and level of the response."""
        index, levels = self.fitter.design.sample.index[self.rows], self.fitter.levels
        if values.ndim == 2:
            return pd.DataFrame(values, index, self.names)
        columns = pd.MultiIndex.from_product([self.names, levels])
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def _sums(self, values: Array) -> pd.DataFrame:
        """Each cluster's part of the columns' means, or else each period's, or each row's.

        A row that is tested several times is still one piece of evidence.
        """
        choices = self.clusters, self.periods, self.fitter.design.positions
        groups = next(codes for codes in choices if codes is not None)
        labels, codes = np.unique(groups[self.rows], return_inverse=True)
        sums = [np.bincount(codes, self.shares * column) for column in values.T]
        return pd.DataFrame(np.column_stack(sums), labels, self.names)

    def table(self) -> pd.DataFrame:
        """The mean losses, and their differences from the lowest with standard errors."""
        loss = self.shares @ self.losses
        with np.errstate(invalid="ignore"):
            excess = self.losses - self.losses[:, [np.argmin(loss)]]
            difference = self.shares @ excess
            sums = self._sums(excess - difference).to_numpy()
        correction = len(sums) / (len(sums) - 1) if len(sums) > 1 else np.nan
        error = np.sqrt(correction * (sums**2).sum(axis=0))
        columns = {"loss": loss, "difference": difference, "difference_se": error}
        columns["mean_size"] = self.sizes
        return pd.DataFrame(columns, pd.Index(self.names, name="method"))

    def against(self, benchmark: str, horizon: int) -> pd.DataFrame:
        """The mean squared errors over the benchmark's, and the Diebold-Mariano tests."""
        squares = (self.fitter.endog[self.rows, None] - self.means) ** 2
        mse = self.shares @ squares.reshape(*self.losses.shape, -1).sum(axis=2)
        mse[:] = np.nan if self.fitter.no_residuals else mse
        return against_benchmark(self._sums(self.losses), mse, benchmark, horizon)


@dataclass(frozen=True)
class FoldJob:
    fitter: DesignFitter
    procedures: dict[str, Procedure]
    loss: Loss

    def __call__(self, number: int, train: Array, test: Array) -> FoldScores:
        trained, design = trained_on(self.fitter, train, number), self.fitter.design
        held_out = trained.held_out(design.take(test))
        unsupported, gaps = trained.unsupported(held_out.sample), np.isnan(held_out.sample.exog)
        unseen = [design.columns[column] for column in np.flatnonzero(unsupported.any(axis=0))]
        if gaps.any():
            unseen += design.absorbed.values()
        usable = np.flatnonzero(~(unsupported | gaps).any(axis=1))
        test, held_out, by_procedure = test[usable], held_out.take(usable), []
        for name, procedure in self.procedures.items():
            try:
                by_procedure.append(self._predict(procedure, trained, train, test, held_out))
            except ValueError as error:
                raise ValueError(f"{name!r} cannot be fitted in fold {number}. {error}") from None
        means, losses, sizes, warned = zip(*by_procedure)
        by_method = np.stack(means, axis=1), np.column_stack(losses), np.array(sizes)
        return FoldScores(test, unseen, *by_method, list(warned))

    def _predict(
        self,
        procedure: Procedure,
        trained: DesignFitter,
        train: Array,
        test: Array,
        held_out: Design,
    ) -> tuple[Array, Array, float, str | None]:
        endog = self.fitter.endog[test]
        # A worker's warnings would be lost, and otherwise each would be repeated for every fold.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            origin = None if procedure.settings.clusters is None else train
            covariance = procedure.covariance.resampled(train if origin is None else None)
            weighting = procedure.repeat(trained, origin, covariance)
            if covariance.dispersion != 1 and self.loss.by_row is log_score:
                dispersion = outcome_dispersion(trained.with_covariance(Covariance()))
                covariance = replace(covariance.resampled(origin), dispersion=dispersion)
                weighting = replace(weighting, fitter=weighting.fitter.with_covariance(covariance))
            average = AveragedEstimates(weighting)
            means, losses = np.empty(endog.shape), np.empty(len(test))
            if len(test):
                rows = cast(DesignFitter, average.fitter).rows_from(held_out.sample)
                means = averaged(average, rows)
            if len(test) and self.loss.by_row is not None:
                losses = self.loss.by_row(average, held_out, endog, means)
        return means, losses, average.weights.mean_size, str(caught[0].message) if caught else None

    def joined(
        self, folds: list[FoldScores], clusters: Array | None, periods: Array | None
    ) -> HeldOutScores:
        """The folds' scores, in the order of the sample's rows."""
        rows = np.concatenate([fold.rows for fold in folds])
        order = np.argsort(rows, kind="stable")
        rows, means = rows[order], np.vstack([fold.means for fold in folds])[order]
        if self.loss.by_row is None:
            losses = discordance(self.fitter, rows, means)
        else:
            losses = np.vstack([fold.losses for fold in folds])[order]
        sizes, names = np.mean([fold.sizes for fold in folds], axis=0), list(self.procedures)
        return HeldOutScores(self.fitter, names, rows, means, losses, sizes, clusters, periods)


def left_out_notes(folds: list[FoldScores], tested: int) -> list[str]:
    scored = sum(len(fold.rows) for fold in folds)
    if scored == tested:
        return []
    columns = listing(dict.fromkeys(name for fold in folds for name in fold.unseen), 4)
    reason = f"their folds' training rows cannot estimate {columns}"
    if not scored:
        raise ValueError(
            f"No test row can be predicted, since {reason}. Take that term out, or use folds that "
            "cut across its levels."
        )
    return [warn(f"Left out {tested - scored:,} of {tested:,} test rows: {reason}.", DataWarning)]


def warning_notes(folds: list[FoldScores], names: Iterable[str]) -> list[str]:
    notes = []
    for position, name in enumerate(names):
        if said := [message for fold in folds if (message := fold.warned[position])]:
            message = f"{name!r} warned in {len(said)} of {len(folds)} folds. The first: {said[0]}"
            notes.append(warn(message, CandidateWarning))
    return notes
