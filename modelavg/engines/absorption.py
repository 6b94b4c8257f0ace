"""Fixed effects that are taken out of the data before any model is fitted.

By the Frisch-Waugh-Lovell theorem, least squares on what the effects leave of each column, the
*within* data, gives the coefficients and residuals of the regression with all their dummies.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design, Rows
from modelavg.exceptions import InferenceWarning, warn

_FEW_DUMMIES = 5


class Absorption:
    """What is absorbed. This base stands for nothing, and leaves all as it is."""

    #: The degrees of freedom that the effects take, the constant's included.
    df = 0
    #: Codes of the levels that are resampled, or left out of a fold, as a whole.
    clusters: Array | None = None
    facts: tuple[tuple[str, str | float], ...] = ()
    notes: tuple[str, ...] = ()

    def within(self, design: Design) -> Design:
        """What the effects leave of the design that they were found in."""
        return design

    def source(self, within: Design) -> Design:
        """The design before `within`."""
        return within

    def sizes(self, design: Design) -> Array:
        """For each column and then y, the norm to which its error is as rounding is to 1."""
        return np.zeros(len(design.columns) + 1)

    def residuals(self, matrix: Array) -> Array:
        """What the effects leave of other columns of the sample, (n, m), given without weights."""
        return matrix

    def df_given(self, clusters: Array | None) -> int:
        """`df` in a sandwich's small-sample factor. `clusters` is (ways, n)."""
        return 0

    def crossing(self, clusters: Array) -> tuple[Array, tuple[str, ...]]:
        """Orthonormal columns for the effects that change when a cluster is left out, and notes."""
        return np.empty((len(clusters), 0)), ()

    def leverage(self, rows: slice) -> Array | float:
        """The effects' part in the leverage of some rows of the sample."""
        return 0.0

    def hat(self, first: Array, second: Array) -> Array | float:
        """The effects' part in the hat matrix, between pairs of rows of the sample."""
        return 0.0

    def within_rows(self, rows: Rows) -> Rows:
        """Rows less their levels' effects, with those of y as an offset; NaN where unknown."""
        return rows

    def held_out(self, design: Design) -> Design:
        """Rows of the same data that were left out of this sample, ready to be predicted."""
        return design

    def variance(self, rows: Rows | None) -> Array | None:
        """The variance of each row's estimated effects, over the error variance."""
        return None


def many_dummies(kept: list[Array]) -> int:
    """The dummies among these columns, if over a tenth of the rows and too many for a small
    factor; else 0."""
    if not kept or len(kept) < (least := max(len(kept[0]) // 10 + 1, _FEW_DUMMIES)):
        return 0
    count = sum(bool(np.isin(column, (-1, 0, 1)).all() and np.ptp(column)) for column in kept)
    return count if count >= least else 0


def dummy_notes(count: int, rows: int) -> tuple[str, ...]:
    if not count:
        return ()
    message = (
        f"The kept terms have {count:,} dummies for {rows:,} rows. A named criterion "
        "counts all the rows as evidence, and so keeps too many terms, and clustered errors count "
        "the dummies as parameters. If they are fixed effects, name them in absorb=[...] instead."
    )
    return (warn(message, InferenceWarning),)
