"""From the rows' derivatives to a model's: `GroupEffects`, and the case in which there are none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, reduce
from itertools import chain, product

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.predictors import RowModel, Subsets
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.plain_newton import Shortcut
from modelavg.numerics.qr import chunks
from modelavg.numerics.workers import in_threads

#: The rows that are worked at once, and the bytes in an array of them, which stays in the cache.
_ROWS, _BLOCK_BYTES = 2**13, 2**19
#: With fewer models at once, the products of matrices lose more than the cache gains.
_FEWEST = 16
#: The most numbers that the blocks keep in their tables of products: 8 MB. Larger ones are made
#: again as quickly as they are read.
_MAX_KEPT = 2**20
#: Single precision pays from so many models times rows. It copies up to so many numbers.
_LEAST_SINGLE, _MOST_SINGLE = 2**15, 2**22


class GroupEffects(ABC):
    """A likelihood made from the densities of some rows. Its `params` are (B, p), with scalars on
    their links' scales and Cholesky factors in place of the effects' covariances."""

    #: For the summary, if the likelihood is not exact.
    notes: tuple[str, ...] = ()
    #: The last Newton step, in standard errors.
    tolerance = 1e-5
    #: Whether it shares its rows out among threads.
    uses_threads = False

    @abstractmethod
    def objective(self, subsets: Subsets) -> Objective:
        """It may remember each model's last evaluation, to start the next one from."""

    @property
    def whole_objective(self) -> Objective | None:
        """At whole parameter vectors, if models of all widths can be fitted together."""
        return None

    def shortcut(self, count: int) -> Shortcut | None:
        """For `whole_objective`, if it pays for so many models."""
        return None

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
    uses_threads = True

    def __init__(self, rows: RowModel) -> None:
        self._rows = rows
        self._width = width = sum(len(predictor.positions) for predictor in rows.predictors)
        self._keeps_tables = len(rows) <= _ROWS or width**2 * len(rows) < 2 * _MAX_KEPT

    @cached_property
    def _blocks(self) -> list[RowModel]:
        return _in_blocks(self._rows)

    @cached_property
    def _summed(self) -> list[RowModel]:
        """Blocks with the same sum."""
        distinct = self._rows.without_copies()
        return self._blocks if distinct is self._rows else _in_blocks(distinct)

    def _sum(
        self, blocks: list[RowModel], count: int, of_block: Callable[[RowModel, slice], Derivatives]
    ) -> Derivatives:
        """Over the blocks of rows, for a few of the `count` models at a time."""
        row_bytes = blocks[0].weight.nbytes * len(self._rows.predictors) ** 2
        parts = list(chunks(count, row_bytes, _BLOCK_BYTES, _FEWEST))
        if len(blocks) == len(parts) == 1:
            return of_block(blocks[0], parts[0])
        # Tables that are not kept serve all the models first.
        groups = [[at] for at in parts] if self._keeps_tables else [parts]

        def of_group(job: tuple[RowModel, list[slice]]) -> list[Derivatives]:
            block, group = job
            each = [of_block(block, at) for at in group]
            for products in () if self._keeps_tables else block.products:
                products.release()
            return each

        size = count // len(groups) * len(blocks[0])
        results = chain.from_iterable(in_threads(of_group, list(product(blocks, groups)), size))
        by_block = (_joined(each) for each in zip(*[results] * len(parts)))
        return reduce(Derivatives.plus, by_block)

    def objective(self, subsets: Subsets) -> Objective:
        def derivatives(models: Array, params: Array) -> Derivatives:
            running = subsets.take(models)

            def of_block(block: RowModel, at: slice) -> Derivatives:
                some = running.take(at)
                return block.totals(some, block.density(*block.indices(some, params[at])))

            return self._sum(self._summed, len(params), of_block)

        return derivatives

    @property
    def whole_objective(self) -> Objective:
        return partial(self._total, RowModel.whole_derivatives, self._summed)

    def shortcut(self, count: int) -> Shortcut | None:
        nobs = len(self._rows)
        if count * nobs < _LEAST_SINGLE or self._width * nobs > _MOST_SINGLE:
            return None
        rough = curvature = partial(self._total, RowModel.whole_derivatives, self._single)
        if self._single[0].score is not None:  # otherwise Hessians add little to the density's cost
            rough = partial(self._total, RowModel.whole_gradient, self._single)
        return Shortcut(partial(self._total, RowModel.whole_slopes, self._summed), rough, curvature)

    def _total(
        self,
        of_rows: Callable[[RowModel, Array], Derivatives],
        blocks: list[RowModel],
        models: Array,
        params: Array,
    ) -> Derivatives:
        params = params.astype(blocks[0].weight.dtype, order="C", copy=False)
        return self._sum(blocks, len(models), lambda block, at: of_rows(block, params[at]))

    @cached_property
    def _single(self) -> list[RowModel]:
        return [block.in_single_precision() for block in self._summed]

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        return np.hstack([b.density(*b.indices(subsets, params)).value for b in self._blocks])

    def scores(self, subsets: Subsets, params: Array) -> Array:
        slopes = (b.density(*b.indices(subsets, params)).first for b in self._blocks)
        return np.hstack([b.row_scores(subsets, first) for b, first in zip(self._blocks, slopes)])


def _in_blocks(rows: RowModel) -> list[RowModel]:
    return [rows.take(part) for part in chunks(len(rows), 1, _ROWS)]


def _joined(parts: tuple[Derivatives, ...]) -> Derivatives:
    return parts[0] if len(parts) == 1 else Derivatives(*map(np.concatenate, zip(*parts)))
