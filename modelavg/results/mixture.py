"""A coefficient's or a prediction's whole distribution."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from modelavg._options import read_rng
from modelavg._typing import Array
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.exceptions import check_count, listing
from modelavg.results.estimates import AveragedEstimates


class Mixture:
    """The weighted mixture of the models' distributions, for a coefficient or for new rows.

    A coefficient's takes arguments of any shape. That of several rows takes a number, or an array
    whose last axis runs over the rows: ``dist.cdf(y)`` pairs each row with its outcome, and
    ``dist.pdf(grid[:, None])`` gives a column for each row. The values of a categorical response
    are its levels, in their order.
    """

    def __init__(
        self,
        average: AveragedEstimates,
        mixtures: Callable[[slice], RowDistributions],
        index: pd.Index | None = None,
    ) -> None:
        self._average, self._mixtures, self._index = average, mixtures, index
        self._count = 1 if index is None else len(index)
        self._levels = None if index is None else average.fitter.levels

    @property
    def mass_at_zero(self) -> Any:
        """The probability of exactly 0: for a coefficient, the weight of the models without it."""
        return self._labelled(self._apply("mass", self._codes(0)))

    def logpdf(self, x: Any) -> Any:
        """The log of `pdf`, accurate far into the tails.

        Parameters
        ----------
        x : float or array

        Returns
        -------
        float, Series or ndarray
        """
        return self._labelled(self._apply("logpdf", self._codes(x)))

    def pdf(self, x: Any) -> Any:
        """The density or, for a discrete response, the probability.

        A coefficient's density integrates to 1 less its mass at 0.

        Parameters
        ----------
        x : float or array

        Returns
        -------
        float, Series or ndarray
        """
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any) -> Any:
        """The probability of `x` or less, with the mass at 0.

        Parameters
        ----------
        x : float or array

        Returns
        -------
        float, Series or ndarray
        """
        return self._labelled(self._apply("cdf", self._codes(x)))

    def ppf(self, q: Any) -> Any:
        """The least value whose `cdf` is at least `q`.

        Parameters
        ----------
        q : float or array
            Between 0 and 1.

        Returns
        -------
        float, Series or ndarray
        """
        if (abs(np.asarray(q, dtype=float) - 0.5) > 0.5).any():
            raise ValueError(f"q must be between 0 and 1, not {q!r:.60}.")
        return self._labelled(self._values(self._apply("ppf", np.asarray(q, dtype=float))))

    def rvs(self, size: int | None = None, *, rng: Any = 0) -> Any:
        """Random draws, in a column for each row. Rows are drawn independently.

        Parameters
        ----------
        size : int, optional
            How many to draw. By default one.
        rng : int or Generator

        Returns
        -------
        float, Series or ndarray
        """
        if size is not None:
            check_count("size", size, 0)
        generator = np.random.default_rng(read_rng(rng))
        draws = np.empty((1 if size is None else size, self._count))
        for piece in self._average.pieces(self._count):
            draws[:, piece] = self._mixtures(piece).rvs(len(draws), generator)
        draws = self._values(draws[0] if size is None else draws)
        return self._labelled(draws[..., 0] if self._index is None else draws)

    def _codes(self, x: Any) -> Array:
        """The argument as numbers: for a categorical response, the positions of its levels."""
        if self._levels is None:
            return np.asarray(x, dtype=float)
        values = np.asarray(x, dtype=object)
        codes = self._levels.get_indexer(values.ravel()).reshape(values.shape)
        if (unknown := (codes < 0) & ~np.asarray(pd.isna(values))).any():
            raise ValueError(
                f"{values[unknown][0]!r} is not a level of the response. They are "
                f"{listing(self._levels.tolist())}."
            )
        return np.where(codes < 0, np.nan, codes)

    def _values(self, codes: Array) -> Array:
        if self._levels is None:
            return codes
        levels, gaps = self._levels.to_numpy(), np.isnan(codes)
        values = levels[np.where(gaps, 0, codes).astype(int)]
        return np.where(gaps, np.nan, values.astype(object)) if gaps.any() else values

    def _apply(self, method: str, x: Array) -> Array:
        count = self._count
        if count != 1 and x.shape[-1:] not in ((), (1,), (count,)):
            raise ValueError(
                f"There are {count} rows, but the argument has shape {x.shape}. Give one value, "
                "one for each row, or a grid as a column: grid[:, None]."
            )
        shape = x.shape if self._index is None else np.broadcast_shapes(x.shape, (count,))
        grid = np.broadcast_to(x, shape).reshape(-1 if count else 0, count)
        values = np.empty(grid.shape)
        for piece in self._average.pieces(count):
            values[:, piece] = methodcaller(method, grid[:, piece])(self._mixtures(piece))
        return values.reshape(shape)

    def _labelled(self, values: Array) -> Any:
        by_row = self._index is not None and values.shape == (self._count,)
        return pd.Series(values, self._index) if by_row else values[()]

    def __repr__(self) -> str:
        what = "a coefficient" if self._index is None else f"{self._count:,} rows"
        return f"<Mixture for {what}: pdf, logpdf, cdf, ppf, rvs>"
