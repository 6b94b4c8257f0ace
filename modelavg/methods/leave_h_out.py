"""The jackknife for h-step forecasts, which leaves out each row with its neighbours in time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models, Units
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.leave_out import RowBlocks
from modelavg.numerics.subset_regression import BatchFits, by_width
from modelavg.search.quadratic_criterion import QuadraticCriterion, culprits, left_out_rows

#: The most elements in the windows' columns and hat matrices: 500 MB.
_ROOM = 2**26


class LeaveHOutCriterion(QuadraticCriterion):
    """‖Σ w_k ẽ_k‖², where ẽ_ki is row i's part of (I − H_g)⁻¹e_g for the window g about it.

    In a resample the c copies of a row stand as one row of c times the weight.
    """

    def __init__(self, fitter: LinearFitter, units: Units, h: int) -> None:
        super().__init__(fitter, units)
        _, rows, copies = np.unique(fitter.design.positions, return_index=True, return_counts=True)
        _check_size(h, len(rows), fitter.layout.n_optional)
        # Each row comes last in its window, so its error needs no more than that it be estimable.
        windows = np.c_[fitter.design.take(rows).neighbours(h - 1), np.arange(len(rows))].T
        blocks = _window_blocks(fitter, rows[windows], np.sqrt(copies)[windows] * (windows >= 0))
        kept_alone = BatchFits(fitter.regression, np.empty((0, 1), dtype=np.intp))
        usable = blocks.errors(kept_alone)[1][0, -1] > 0
        if not usable.any():
            raise ValueError(
                f"The kept terms cannot predict any row without the {2 * h - 1} rows around it, as "
                "when each unit has its own effect and few periods. Lower h."
            )
        self.notes = left_out_rows(fitter, rows[~usable])
        self.rows, self.blocks = rows[usable], RowBlocks(*(a.compress(usable, -1) for a in blocks))
        self.length = len(self.rows)
        self.response_norm = float(np.linalg.norm(self.blocks.data[-1, -1]))

    def _errors(self, models: Models) -> Array:
        """By model and row; NaN where the model cannot predict the row."""
        errors = np.empty((len(models), self.length))
        for positions, index in by_width(models.columns, self.blocks.data[-1].size):
            own, pivots = self.blocks.errors(BatchFits(self.fitter.regression, index))
            errors[positions] = np.where(pivots[:, -1] > 0, own[:, -1], np.nan)
        return errors

    def errors(self, models: Models) -> Iterator[Array]:
        errors = self._errors(models)
        if (unknown := np.isnan(errors)).any():
            row = int(unknown.any(axis=0).argmax())
            broken = models[unknown[:, row]]
            terms = culprits(self.units, broken, lambda some: np.isnan(self._errors(some)[:, row]))
            label = self.fitter.design.sample.index[self.rows[[row]]].tolist()[0]
            raise ValueError(
                f"Without the rows around it, row {label!r} cannot be predicted by a candidate "
                f"that holds {terms}, as when a dummy marks only those rows. Put the term in "
                "`keep`, or lower h."
            )
        yield errors.T

    def effort(self, space: SubsetSpace, pricing: bool = False) -> float:
        return self.blocks.effort


def _window_blocks(fitter: LinearFitter, windows: Array, roots: Array) -> RowBlocks:
    """From each window's rows, a column a window, and the roots of their numbers of copies."""
    slack = np.empty((len(windows), *windows.shape))
    for i, j in combinations_with_replacement(range(len(windows)), 2):
        hat = fitter.kept_hat(windows[i], windows[j])
        slack[i, j] = slack[j, i] = (i == j) - roots[i] * roots[j] * hat
    return RowBlocks(fitter.given_kept(slice(None))[1].T[:, windows] * roots, slack)


def _check_size(h: int, rows: int, columns: int) -> None:
    if 2 * h - 1 >= rows:
        raise ValueError(f"h={h} leaves out {2 * h - 1:,} rows, and there are {rows:,}. Lower h.")
    if rows * (2 * h - 1) * (2 * h + columns) > _ROOM:
        raise ValueError(
            f"h={h} is too large for {rows:,} rows by {columns:,} columns. Lower h, or use "
            "CrossValidation(clusters=...) with long blocks of periods."
        )
