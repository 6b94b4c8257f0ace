"""From the rows' derivatives to a model's: `GroupEffects`, and the case in which there are none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.qr import chunks

#: Rows, and models times rows, that are worked at once so that the arrays stay in the cache.
_ROWS, _BLOCK = 2**11, 2**15
#: With fewer models at once, the products of matrices lose more than the cache gains.
_FEWEST = 8
#: The most numbers that the blocks keep in their tables of products: 64 MB.
_MAX_KEPT = 2**23


class GroupEffects(ABC):
    """A likelihood made from the densities of some rows. Its `params` are (B, p), with scalars on
    their links' scales and Cholesky factors in place of the effects' covariances."""

    #: For the summary, if the likelihood is not exact.
    notes: tuple[str, ...] = ()
    #: The last Newton step, in standard errors.
    tolerance = 1e-5

    @abstractmethod
    def objective(self, subsets: Subsets) -> Objective:
        """It may remember each model's last evaluation, to start the next one from."""

    @abstractmethod
    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        """The log density of each independent unit, a row or a cluster: (B, units)."""

    @abstractmethod
    def scores(self, subsets: Subsets, params: Array) -> Array:
        """The gradient of each unit's part of the log-likelihood, (B, units, p)."""

    def modes(self, subsets: Subsets, params: Array) -> list[Array]:
        """The effects given the data, (B, groups, q) for each factor."""
        return []


class NoEffects(GroupEffects):
    """Independent rows."""

    #: The covariance is from before that step, and should not depend on the start to 7 digits.
    tolerance = 1e-6

    def __init__(self, rows: RowModel) -> None:
        self._rows = rows
        self._blocks = [rows.take(part) for part in chunks(len(rows), 1, _ROWS)]
        width = sum(len(predictor.positions) for predictor in rows.predictors)
        self._keeps_tables = len(self._blocks) == 1 or width**2 * len(rows) < 2 * _MAX_KEPT

    def _pieces(self, subsets: Subsets) -> Iterator[tuple[RowModel, slice, Subsets]]:
        size = max(_FEWEST, _BLOCK // len(self._blocks[0]) // len(self._rows.predictors) ** 2)
        parts = [(at, subsets.take(at)) for at in chunks(len(subsets.selection), 1, size)]
        for block in self._blocks:
            yield from ((block, at, some) for at, some in parts)
            for products in () if self._keeps_tables else block.products:
                products.release()

    def objective(self, subsets: Subsets) -> Objective:
        def derivatives(models: Array, params: Array) -> Derivatives:
            count, p = params.shape
            total = Derivatives(*map(np.zeros, [count, (count, p), (count, p, p)]))
            for block, at, some in self._pieces(subsets.take(models)):
                rows = block.density(*block.indices(some, params[at]))
                for whole, part in zip(total, block.totals(some, rows)):
                    whole[at] += part
            return total

        return derivatives

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        return np.hstack([b.density(*b.indices(subsets, params)).value for b in self._blocks])

    def scores(self, subsets: Subsets, params: Array) -> Array:
        slopes = (b.density(*b.indices(subsets, params)).first for b in self._blocks)
        return np.hstack([b.row_scores(subsets, first) for b, first in zip(self._blocks, slopes)])
