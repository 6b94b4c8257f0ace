"""The out-of-fold errors of least squares where the folds are too many to fit one by one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models, Units
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.leave_out import RowBlocks
from modelavg.methods.splits import Split
from modelavg.numerics.subset_regression import BatchFits, by_width
from modelavg.search.quadratic_criterion import QuadraticCriterion

#: Fewer folds are always fitted one by one.
_MANY = 64
#: In leaves of the tree: what a search spends on each fold that it fits, whatever its size.
_FOLD_OVERHEAD = 40_000


class ManyFoldsCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖², where e_k holds (I − H_g)⁻¹e_g for each fold g."""

    def __init__(self, fitter: LinearFitter, units: Units, blocks: RowBlocks) -> None:
        super().__init__(fitter, units)
        self.blocks, self.length = blocks, blocks.data[-1].size
        self.response_norm = float(np.linalg.norm(blocks.data[-1]))

    def errors(self, models: Models) -> Iterator[Array]:
        errors = np.empty((len(models), self.length))
        for positions, index in by_width(models.columns):
            own = self.blocks.errors(BatchFits(self.fitter.regression, index))[0]
            errors[positions] = own.reshape(len(positions), -1)
        yield errors.T

    def effort(self, space: SubsetSpace, pricing: bool = False) -> float:
        return self.blocks.effort


def many_folds(
    fitter: LinearFitter, space: Space, splits: list[Split]
) -> ManyFoldsCriterion | None:
    """The criterion, if it is quicker than a fit for each fold and gives the same errors."""
    # A fold must train on all the other rows, and absorbed effects would change with it.
    complements = all(len(train) + len(test) == fitter.nobs for train, test in splits)
    if len(splits) < _MANY or not complements or fitter.design.absorbed:
        return None
    rows = np.full((len(splits), max(len(test) for _, test in splits)), -1)
    if not fitter.has_full or rows.size > 4 * fitter.nobs:
        return None
    for row, (_, test) in zip(rows, splits):
        row[: len(test)] = test
    blocks = RowBlocks.of(fitter.weighted_data(), fitter.n_kept, rows)
    full = BatchFits(fitter.regression, np.flatnonzero(fitter.regression.basis)[:, None])
    if blocks.errors(full)[1].min() < 1e-6:  # a fit for each fold can say what is lost, and where
        return None
    criterion = ManyFoldsCriterion(fitter, space.units, blocks)
    if space.subsets is None:
        return criterion
    quicker = space.count < _FOLD_OVERHEAD * len(splits) / criterion.effort(space.subsets)
    return criterion if quicker else None
