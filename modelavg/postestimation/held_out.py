"""The statistics of several methods' losses on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.design_fitter import DesignFitter
from modelavg.postestimation.diebold_mariano import against_benchmark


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
