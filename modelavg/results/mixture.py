"""A coefficient's or a prediction's whole distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from modelavg._options import read_rng
from modelavg._typing import Array
from modelavg.exceptions import check_count
from modelavg.kernels import mixture
from modelavg.kernels.qr import chunks
from modelavg.results.estimates import AveragedEstimates, Components


class Mixture:
    """The weighted mixture of the models' distributions, for a coefficient or for new rows.

    A coefficient's takes arguments of any shape. That of several rows takes a number, or an array
    whose last axis runs over the rows: ``dist.cdf(y)`` pairs each row with its outcome, and
    ``dist.pdf(grid[:, None])`` gives a column for each row.
    """

    def __init__(
        self,
        average: AveragedEstimates,
        components: Callable[[slice], Components],
        index: pd.Index | None = None,
    ) -> None:
        self._average, self._components, self._index = average, components, index
        self._count = 1 if index is None else len(index)

    @property
    def mass_at_zero(self) -> Any:
        """The probability of exactly 0: for a coefficient, the weight of the models without it."""
        return self._apply(_mass_at, 0.0)

    def logpdf(self, x: Any) -> Any:
        """The log of `pdf`, accurate far into the tails."""
        return self._apply(mixture.logpdf, x)

    def pdf(self, x: Any) -> Any:
        """The density of the continuous part, which integrates to 1 less the mass at 0."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any) -> Any:
        """The probability of `x` or less, with the mass at 0."""
        return self._apply(mixture.cdf, x)

    def ppf(self, q: Any) -> Any:
        """The least value whose `cdf` is at least `q`."""
        if (abs(np.asarray(q, dtype=float) - 0.5) > 0.5).any():
            raise ValueError(f"q must be between 0 and 1, not {q!r:.60}.")
        return self._apply(mixture.ppf, q)

    def rvs(self, size: int | None = None, *, rng: Any = 0) -> Any:
        """Draw `size` values, in a column for each row. Rows are drawn independently."""
        if size is not None:
            check_count("size", size, 0)
        generator = np.random.default_rng(read_rng(rng))
        draws = np.empty((1 if size is None else size, self._count))
        for piece in self._average.pieces(self._count):
            *rows, df = self._components(piece)
            for out, weights, loc, scale in zip(draws.T[piece], *rows):
                k = generator.choice(len(df), len(out), p=weights / weights.sum())
                out[:] = loc[k] + scale[k] * generator.standard_t(np.minimum(df[k], 1e12))
        draws = draws[0] if size is None else draws
        return draws[..., 0][()] if self._index is None else self._labelled(draws, size is None)

    def _apply(self, function: Callable[..., Array], x: Any) -> Any:
        x, count = np.asarray(x, dtype=float), self._count
        if count != 1 and x.shape[-1:] not in ((), (1,), (count,)):
            raise ValueError(
                f"There are {count} rows, but the argument has shape {x.shape}. Give one value, "
                "one for each row, or a grid as a column: grid[:, None]."
            )
        shape = x.shape if self._index is None else np.broadcast_shapes(x.shape, (count,))
        grid = np.broadcast_to(x, shape).reshape(-1 if count else 0, count)
        values = np.empty(grid.shape)
        for piece in self._average.pieces(count):
            *rows, df = self._components(piece)
            for part in chunks(len(grid), rows[0].size, 2**20):
                some = grid[part, piece]
                tiled = (np.tile(row, (len(some), 1)) for row in rows)
                values[part, piece] = function(some.ravel(), *tiled, df).reshape(some.shape)
        return self._labelled(values.reshape(shape), shape == (count,))

    def _labelled(self, values: Array, by_row: bool) -> Any:
        return pd.Series(values, self._index) if by_row and self._index is not None else values[()]

    def __repr__(self) -> str:
        what = "a coefficient" if self._index is None else f"{self._count:,} rows"
        return f"<Mixture for {what}: pdf, logpdf, cdf, ppf, rvs>"


def _mass_at(x: Array, weights: Array, loc: Array, scale: Array, df: Array) -> Array:
    mass = (weights * ((scale == 0) & (loc == x[:, None]))).sum(axis=1)
    return np.where(np.isnan(loc).any(axis=1), np.nan, mass)
