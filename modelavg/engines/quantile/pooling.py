"""Quantile regressions on many column subsets of one design, with most of the rows pooled.

A row that is far from a good guess keeps its sign at the minimum, so its loss is linear there and
all such rows can be added up beforehand. The small programme that is left is solved exactly. If a
pooled row turns out to have changed sign, it is solved again with more rows (Portnoy and Koenker
1997, Statistical Science 12, 279-300). So the guess affects only the time.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.quantile.simplex import ROUNDING, Programmes, simplex
from modelavg.engines.quantile.sparsity import sparsity
from modelavg.numerics.newton import hold_fixed
from modelavg.numerics.products import ColumnProducts
from modelavg.numerics.qr import chunks, r_factor, stacked_factor

_TILT = 1e-9  # by how much q is lowered, to choose among equal minima
_MOST_STEPS = 8
_BLOCK, _FEWEST_MODELS = 2**17, 8  # models times rows worked at once


class QuantileFits(NamedTuple):
    """B models of p columns on n rows.

    ``slopes`` is the derivative of each row's check loss: q above the fit, q - 1 below it, and
    between them on it, so that it is orthogonal to the columns.
    """

    params: Array
    resid: Array
    slopes: Array
    converged: Array


class QuantileRegression:
    """The check loss of ``endog`` on any independent subsets of the columns of ``exog``, (n, P).

    In every method ``index``, (B, p), holds the models' columns.
    """

    def __init__(self, exog: Array, endog: Array, q: float) -> None:
        n = len(endog)
        self.q, self.x = q, ColumnProducts(exog, np.ones(n))
        self._extent = abs(exog).max(axis=0)
        self.gram = exog.T @ exog
        self._factor = stacked_factor(exog[rows] for rows in chunks(n, exog.shape[1]))
        self._scale = 2.0 ** np.frexp(abs(endog).max())[1]  # the jitter suits a response near 1
        self._endog, self._jitter = endog / self._scale, np.random.default_rng(0).random(n)
        rank = np.unique(endog, return_inverse=True)[1]
        self._tilted = q - _TILT * (1 + np.sqrt(rank / n))

    def fit(
        self, index: Array, start: Array | None = None, present: Array | None = None
    ) -> QuantileFits:
        """``start``, (B, p), only saves time. Columns that are not ``present`` are held at 0."""
        present = np.ones(index.shape, dtype=bool) if present is None else present
        n, (count, p) = len(self._endog), index.shape
        resid, slopes = np.empty((2, count, n))
        fits = QuantileFits(np.empty((count, p)), resid, slopes, np.zeros(count, bool))
        guess = self._least_squares(index) if start is None else np.nan_to_num(start) / self._scale
        n_rows = self._rows_needed(p)
        if 2 * n_rows < n:
            for part in chunks(count, n, _BLOCK, _FEWEST_MODELS):
                guess[part] = self._approach(index[part], present[part], guess[part])
        left = np.arange(count)
        while len(left):
            n_rows = n_rows if 2 * n_rows < n else n
            for part in chunks(len(left), n_rows, _BLOCK // 4):
                some = left[part]
                solved = self._solve(index[some], present[some], guess[some], n_rows)
                for whole, values in zip(fits, solved):
                    whole[some] = values
            left = np.flatnonzero(~fits.converged & (n_rows < n))
            guess, n_rows = fits.params, 4 * n_rows
        fits.params[:] *= self._scale
        fits.resid[:] *= self._scale
        return fits

    def _rows_needed(self, p: int) -> int:
        """`_approach` errs by the order of n^(-3/4), which the order of n^(1/4) rows lie within."""
        return int(2 * (p + 2) * len(self._endog) ** 0.25) + len(self.gram)

    def _resid(self, index: Array, params: Array) -> Array:
        fitted = self.x.times(index, params)
        return np.subtract(self._endog, fitted, out=fitted)

    def inverse_root(self, index: Array) -> Array:
        """R⁻¹ of each model's columns."""
        return np.linalg.inv(r_factor(self._factor.T[index].swapaxes(1, 2)))

    def _least_squares(self, index: Array) -> Array:
        """The plane of least squares, moved to the quantile of its residuals."""
        inverse = np.linalg.pinv(self.gram[index[:, :, None], index[:, None]], hermitian=True)
        params = np.einsum("bij,bj->bi", inverse, (self.x.columns @ self._endog)[index])
        shift = np.quantile(self._resid(index, params), self.q, axis=1, keepdims=True)
        return params + shift * np.einsum("bij,bj->bi", inverse, self.x.columns.sum(axis=1)[index])

    def _approach(self, index: Array, present: Array, params: Array) -> Array:
        """Newton's steps, as if the loss were smooth and the errors had one density."""
        n, q, gram = len(self._endog), self.q, self.gram[index[:, :, None], index[:, None]]
        inverse = np.linalg.inv(hold_fixed(gram, present)) * present[:, None]
        every = max(1, int(n / (n / 50 + 100 / min(q, 1 - q))))
        all_above = q * self.x.columns.sum(axis=1)[index]
        best, least, damping = params, np.full(len(index), np.inf), np.ones((len(index), 1))
        step = np.zeros(index.shape)
        for _ in range(_MOST_STEPS):
            resid = self._resid(index, params)
            stretch = sparsity(resid[:, ::every], q)[:, None]
            gradient = all_above - self.x.cross(index, np.less(resid, 0, out=resid))
            direction = np.einsum("bij,bj->bi", inverse, gradient)
            size = np.sum(direction * gradient, axis=1)
            better, least = (size < least)[:, None], np.minimum(size, least)
            best, damping = np.where(better, params, best), np.where(better, damping, damping / 2)
            step = np.where(better, stretch * direction, step)
            params = best + damping * step
            if least.max() <= index.shape[1] * np.sqrt(q * (1 - q) / n):
                break
        return params

    @cached_property
    def _nearness(self) -> Array:
        """By row, one over how far a change in the fit moves it."""
        return 1 / (np.linalg.norm(self.x.columns, axis=0) + 1e-100)

    @cached_property
    def _spanning_rows(self) -> Array:
        """Rows on which independent columns stay independent."""
        from scipy.linalg import qr

        return qr(self.x.columns, mode="r", pivoting=True)[1][: len(self.gram)]

    def _nearest_rows(self, resid: Array, n_rows: int) -> Array:
        if n_rows == resid.shape[1]:
            return np.broadcast_to(np.arange(n_rows), resid.shape)
        distance = abs(resid)
        distance *= self._nearness
        distance[:, self._spanning_rows] = -1
        return np.argpartition(distance, n_rows, axis=1)[:, :n_rows]

    def _solve(self, index: Array, present: Array, guess: Array, n_rows: int) -> QuantileFits:
        """With all but so many rows pooled. A fit has converged if those kept their signs."""
        resid, models = self._resid(index, guess), np.arange(len(index))[:, None]
        rows = self._nearest_rows(resid, n_rows)
        slopes = self._tilted - (resid < 0)
        slopes[models, rows] = 0
        programmes = Programmes(
            self.x.columns[index[:, :, None], rows[:, None]],
            np.stack([self._endog[rows], self._jitter[rows]], axis=1),
            self._tilted[rows],
            self.x.cross(index, slopes),
            self._extent[index],
        )
        vertices = simplex(programmes, resid[models, rows], present)
        resid = self._resid(index, vertices.params)
        # A pooled row's slope has the sign that it was taken to have.
        margins = resid * slopes
        margins[models, rows] = np.inf
        rounding = ROUNDING * np.sum(abs(vertices.params) * programmes.extent, axis=1)
        kept_signs = margins.min(axis=1) > rounding
        resid[models, rows], slopes[models, rows] = vertices.resid, vertices.slopes
        return QuantileFits(vertices.params, resid, slopes, vertices.optimal & kept_signs)
