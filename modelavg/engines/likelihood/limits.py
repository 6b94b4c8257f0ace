"""What `find_limit` needs to judge a model under any distribution: which rows may run off."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import RowContrast
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import RowModel
from modelavg.numerics.separation import Limit, find_limit

#: A loss of log density that counts for nothing, and an index that is near its limit.
_NO_LOSS, _PROBE = 1e-8, 600.0


class RowLimits:
    def __init__(self, rows: RowModel, scale: ParameterScale) -> None:
        self._rows, self._units, self._index_unit = rows, scale.units, scale.index_unit
        self._signs, self._limits = b"", dict[bytes, Limit | None]()
        self._matrix: Array = np.zeros(0)
        self._involved: Array = np.zeros(0, dtype=bool)

    def limit(self, index: Array, params: Array) -> Limit | None:
        """For one model that has climbed to `params`. The limit is in the parameters' units."""
        if self._rows.distribution.has_local_maxima:  # it may near a limit that some rows lose by
            subsets = self._rows.subsets(index[None], len(self._units))
            contrasts = self._probed(self._rows.indices(subsets, params[None]))
        else:
            contrasts = self._contrasts
        signs = np.concatenate([contrast.signs for contrast in contrasts])
        counted = ~np.isnan(signs)
        if not signs[counted].any():
            return None
        if signs.tobytes() != self._signs:
            self._signs, self._limits = signs.tobytes(), {}
            matrix = self._matrix_of(contrasts) * self._units
            self._matrix, self._involved = matrix[counted], np.asarray(matrix.any(axis=0))
            # No column can diverge in a model unless it does in the one with every column.
            full = find_limit(self._matrix, signs[counted])
            self._involved &= np.linalg.norm(full.divergent, axis=1) > 1e-10 if full else False
        involved = self._involved[index]
        if (key := index[involved].tobytes()) not in self._limits:
            self._limits[key] = find_limit(self._matrix[:, index[involved]], signs[counted])
        if (limit := self._limits[key]) is None:
            return None
        embed = np.eye(len(index))[:, involved]
        direction = self._rows.distribution.link.reach * limit.direction
        return Limit(limit.separated, embed @ limit.divergent, embed @ direction)

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        """By model, the mask of the rows in which some contrast diverges."""
        contrasts = self._given or self._each_equation()
        return np.any(
            [fits.diverges(self._matrix_of([c])) & ~np.isnan(c.signs) for c in contrasts], 0
        )

    def _matrix_of(self, contrasts: list[RowContrast]) -> Array:
        """Each contrast's rows over the parameter vector, one under another."""
        rows, length = self._rows, len(self._units)
        blocks = [
            sum(
                np.reshape(c, (-1, 1)) * rows.matrix(k, length)
                for k, c in enumerate(by)
                if np.any(c)
            )
            for by, _ in contrasts
        ]
        return np.vstack(blocks)

    @cached_property
    def _given(self) -> list[RowContrast] | None:
        return self._rows.distribution.contrasts(self._rows.y)

    @cached_property
    def _contrasts(self) -> list[RowContrast]:
        rows = self._rows
        starts = zip(rows.start.values.values(), rows.predictors)
        return self._given or self._probed(
            [np.full((1, 1 if exog is None else len(rows)), value) for value, (exog, *_) in starts]
        )

    def _each_equation(self) -> list[RowContrast]:
        predictors = self._rows.predictors
        return [
            RowContrast(np.arange(len(predictors)) == k, np.zeros(len(self._rows)))
            for k, predictor in enumerate(predictors)
            if predictor.exog is not None
        ]

    def _probed(self, indices: list[Array]) -> list[RowContrast]:
        """A row may run off where its density does not fall, at once or far away."""
        rows, contrasts = self._rows, []
        here = rows.density(*indices)
        for contrast in self._each_equation():
            k, ways = int(np.argmax(contrast.coefficients)), []
            unit = 1.0 if k else self._index_unit
            for sign in (1, -1):
                far = np.maximum(2 * sign * indices[k], _PROBE * unit) * sign
                there = rows.density(*indices[:k], far, *indices[k + 1 :])
                rises = sign * here.first[k] * unit >= -_NO_LOSS
                ways.append((rises & (there.value >= here.value - _NO_LOSS))[0])
            signs = np.where(ways[0] & ways[1], np.nan, 1.0 * ways[0] - ways[1])
            contrasts.append(contrast._replace(signs=signs))
        return contrasts
