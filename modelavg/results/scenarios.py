"""The sample with some of its raw variables changed, and the contrasts that effects are made of."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.base import Fitter, require
from modelavg.engines.estimates import PredictionRows
from modelavg.engines.mean_sum import join_settings
from modelavg.engines.parts import Regressors
from modelavg.exceptions import check_choice, listing
from modelavg.numerics.qr import chunks

#: The elements that are coded at once, and the fewest rows, since coding has a cost for each call.
_ROOM, _LEAST_ROWS = 2**17, 1024
#: The step along a derivative, as a share of the range of the column that it moves most.
_STEP = 1e-5
#: The step that differentiates a column: its bounds in standard deviations of the variable, and
#: its share of the value itself, if the variable keeps one sign.
_SD_STEP, _LEAST_STEP, _RELATIVE_STEP = 1e-5, 1e-9, 1e-4
#: A slope is steep if it would cross its column's range this many times in a standard deviation.
_STEEP = 10
#: The rows on which a variable is tried across its range.
_FEW = 200
#: The most settings whose rows are held at once, to make a curve from.
_MOST_SETTINGS = 12

Settings = Mapping[Hashable, Any]


class Contrast(NamedTuple):
    """Σ w_i [μ(high_i) − μ(low_i)], or without `low` a weighted sum of means."""

    weights: Array
    high: PredictionRows
    low: PredictionRows | None = None

    @property
    def changed(self) -> Array:
        """Mask of the parameters whose columns differ, and last whether the offset does."""
        if self.low is None:
            return np.ones(self.high.exog.shape[1] + 1, dtype=bool)
        columns = (self.high.exog != self.low.exog).any(axis=0)
        return np.append(columns, (self.high.offset != self.low.offset).any())

    @property
    def terms(self) -> list[tuple[PredictionRows, Array]]:
        """The rows, each with their signed weights."""
        return [
            (self.high, self.weights),
            *([] if self.low is None else [(self.low, -self.weights)]),
        ]

    @property
    def total(self) -> Array:
        """If the mean is linear: the sum as a function of the parameters, and last its constant."""
        exog, offset = self.high.exog, self.high.offset
        if self.low is not None:
            exog, offset = exog - self.low.exog, offset - self.low.offset
        return np.append(self.weights @ exog, self.weights @ offset)


class CurvePiece(NamedTuple):
    """Weighted sums of means at T points, whose rows mix those at R `settings` by `shares`."""

    weights: Array
    settings: Sequence[PredictionRows]
    shares: Array

    @property
    def changed(self) -> Array:
        return Contrast(self.weights, self.settings[0]).changed

    @property
    def terms(self) -> list[tuple[PredictionRows, Array]]:
        return [(join_settings(self.settings), self.weights)]

    @property
    def total(self) -> Array:
        return self.shares @ [Contrast(self.weights, rows).total for rows in self.settings]


class ColumnSlopes:
    """Three-point differences for a variable that has the values `sample`.

    The columns are the user's code, so they may be defined only on the sample's range, as splines
    are, may bend sharply near 0, as logarithms do, and may jump.
    """

    def __init__(self, sample: Array) -> None:
        sample = sample[~np.isnan(sample)]
        self.low, self.high, self.sd = sample.min(), sample.max(), sample.std()
        one_sign = self.low >= 0 or self.high <= 0
        # At 0 itself, the step is far below the next value, as log(1 + x) needs.
        self.least_size = abs(sample[sample != 0]).min() / 100 if one_sign else np.inf

    def points(self, x: Array) -> Array:
        """`x` and two points near it, (3, m), which lie within the sample's range if `x` does."""
        step = _RELATIVE_STEP * np.maximum(abs(x), self.least_size)
        step = np.maximum(
            np.clip(step, _LEAST_STEP * self.sd, _SD_STEP * self.sd), abs(np.spacing(x))
        )
        down, up = np.where(x - step < self.low, 2, -1), np.where(x + step > self.high, -2, 1)
        return np.array([x, x + down * step, x + up * step])

    def slopes(self, points: Array, values: Sequence[Array], extent: Array) -> Array:
        """The derivatives of columns that have these `values`, each (m, P), at the `points`.

        Beside a jump it is the slope on the smooth side, and NaN if neither side is smooth.
        `extent` holds the columns' ranges. In a row where the variable is missing, nothing moves.
        """
        moving = np.flatnonzero(((values[0] != values[1]) | (values[0] != values[2])).any(axis=0))
        x, order = points[0, :, None], np.argsort(points, axis=0)[..., None]
        first, middle, last = np.take_along_axis(points[..., None], order, axis=0)
        heights = np.take_along_axis(np.array([each[:, moving] for each in values]), order, axis=0)
        left, right = np.diff(heights, axis=0) / [middle - first, last - middle]
        parabola = left + (right - left) * ((x - first) + (x - middle)) / (last - first)

        gentle = np.where(abs(left) < abs(right), left, right)
        steep = np.maximum(abs(left), abs(right))
        is_jump = (steep * self.sd > _STEEP * extent[moving]) & (abs(gentle) < 0.7 * steep)
        one_sided = np.where(abs(gentle) < 0.01 * steep, gentle, np.nan)
        slopes = np.zeros(values[0].shape)
        slopes[:, moving] = np.where(np.isnan(x), 0.0, np.where(is_jump, one_sided, parabola))
        return slopes


class Scenarios:
    """The rows that effects are averaged over: the sample's, as `at` changes them."""

    def __init__(self, fitter: Fitter, at: Any = "overall") -> None:
        self.fitter = fitter
        self.regressors = require(fitter, Regressors, "An effect", "linear_combination()")
        fitter.check_mean()
        self.variables = self.regressors.variables()
        if terms := self.variables.reading_other_rows:
            raise ValueError(
                f"{listing(terms)} depends on the other rows, so a row's variables cannot be "
                "changed alone. Make it a column of the data, or use center() or standardize()."
            )
        frame = self.variables.frame
        self.names = [name for name in self.variables.names if _varies(frame[name])]
        weight = np.ones(len(frame)) if fitter.weight is None else fitter.weight
        self.weights = weight / weight.sum()
        self._extent = self._column_ranges()
        #: Whether the coded rows are averaged into one, as a factor's dummies are for "mean".
        self.at_mean = isinstance(at, str) and at == "mean"
        self.fixed = self._means() if self.at_mean else self._read(at)

    def description(self, varied: Collection[Hashable] = ()) -> str:
        """Where the variables stand, but for those that are `varied`."""
        if self.at_mean:
            return "at their means, with a factor at the shares of its levels"
        fixed = [
            f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in self.fixed.items()
        ]
        if not fixed or set(self.names).difference(self.fixed, varied):
            sampled = "as in the sample, averaged over its rows"
            fixed.append(f"the rest {sampled}" if fixed else sampled)
        return ", ".join(fixed)

    def by_variable(self, at: Any) -> dict[Hashable, Any]:
        """The user's dict, with its keys as the data have them."""
        known = list(self.variables.frame)
        return {self.find(name, "at", known): value for name, value in at.items()}

    def find(self, name: Any, argument: str, among: list[Hashable] | None = None) -> Hashable:
        """The variable that the user means."""
        known = {str(each): each for each in (self.names if among is None else among)}
        if isinstance(name, str | numbers.Integral):
            typed = str(name).replace(" ", "")
            same = [each for text, each in known.items() if text.replace(" ", "") == typed]
            if str(name) in known or len(same) == 1:
                return known.get(str(name), same[0])
        close = difflib.get_close_matches(str(name), known, n=1, cutoff=0.5)
        raise ValueError(
            f"{argument} names {name!r:.60}, which is not a variable of the model. They are the "
            f"data's own columns: {listing(known, 30) or 'none'}."
            + (f" Did you mean {close[0]!r}?" if close else "")
        )

    def checked(self, name: Hashable, value: Any) -> Any:
        """A value that the variable can be set to."""
        levels = self.variables.levels(name)
        if np.ndim(value):
            raise TypeError(f"at must give {name!r} one value, not {value!r:.60}.")
        if levels is not None and value in levels.tolist():
            return levels[levels.tolist().index(value)]
        if not self.variables.is_number(name):
            known = listing([] if levels is None else levels.tolist(), 20)
            raise ValueError(f"at sets {name!r} to {value!r:.60}, but its levels are {known}.")
        if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
            raise ValueError(f"at must set {name!r} to a finite number, not {value!r:.60}.")
        return float(value)

    def _read(self, at: Any) -> dict[Hashable, Any]:
        if not isinstance(at, Mapping | pd.Series):
            check_choice("at", at, ("overall", "mean"), also="a dict from variable to value")
            return {}
        return {name: self.checked(name, value) for name, value in self.by_variable(at).items()}

    def _column_ranges(self) -> Array:
        pieces = chunks(len(self.weights), len(self.fitter.names), _ROOM, _LEAST_ROWS)
        ends = [
            end(_table(self.regressors.rows_with(piece, None)), axis=0)
            for piece in pieces
            for end in (np.min, np.max)
        ]
        return np.where((ranges := np.ptp(ends, axis=0)) > 0, ranges, 1.0)

    def _means(self) -> dict[Hashable, Any]:
        means = {}
        for name in self.variables.frame:
            if self.variables.levels(name) is None:
                values = self.variables.numbers(name)
                seen = ~np.isnan(values)
                means[name] = float(np.average(values[seen], weights=self.weights[seen]))
        return means

    def _pieces(self) -> Iterator[tuple[slice, Array]]:
        """Slices over the sample, and their rows' weights."""
        if self.at_mean:
            yield slice(0, 1), np.ones(1)
            return
        for piece in chunks(len(self.weights), len(self._extent), _ROOM, _LEAST_ROWS):
            yield piece, self.weights[piece]

    def _coded(self, piece: slice | Array, settings: Settings) -> PredictionRows:
        if not (changes := {**self.fixed, **settings}):
            return self.regressors.rows_with(piece, None)
        frame = self.variables.frame.iloc[piece].reset_index(drop=True)
        for name, value in changes.items():
            frame[name] = self.variables.column(name, value, frame.index)
        rows = self.regressors.rows_with(piece, frame)
        if rows.missing.any():
            raise ValueError(
                f"Changing {listing(changes)} leaves a term undefined (NaN) in some of the "
                "sample's rows. Fix the term's other variables too, with at={...}."
            )
        return rows

    def rows(self, piece: slice, settings: Settings) -> PredictionRows:
        """Some rows of the sample with these settings. At the mean, the one averaged row."""
        if not self.at_mean:
            return self._coded(piece, settings)
        total = None
        for some in chunks(len(self.weights), len(self._extent), _ROOM, _LEAST_ROWS):
            total = self._coded(some, settings).added_to(total, self.weights[some])
        return cast(PredictionRows, total)

    def mean(self, settings: Settings) -> Iterator[Contrast]:
        """The mean response."""
        for piece, weights in self._pieces():
            yield Contrast(weights, self.rows(piece, settings))

    def first_row(self, points: pd.DataFrame) -> PredictionRows | None:
        """The sample's first row at each of some settings, if every row moves as that one does."""
        if not self.variables.are_additive(list(points), self.fixed):
            return None
        return self._coded(np.zeros(len(points), int), {n: points[n].array for n in points})

    def basis(self, points: pd.DataFrame, count: int) -> tuple[Array, Array] | None:
        """A few of a curve's `count` points, and the shares in which their rows make up the rows at
        every point. The `points` are curves end to end, over their last variable.

        A column that is f(the variables that are set) g(the others) shows its f in any row where g
        is not 0. So those few rows decide, by an interpolative decomposition.
        """
        from scipy.linalg import qr

        if not self.variables.are_separable({*points, *self.fixed}):
            return None
        few = np.unique(abs(self.regressors.columns()).argmax(axis=0))
        if len(few) * len(points) * len(self._extent) > 32 * _ROOM:
            return None
        settings = {name: np.tile(points[name], len(few)) for name in points}
        table = _table(self._coded(few.repeat(len(points)), settings)) / self._extent
        table = table.reshape(-1, count, len(self._extent)).swapaxes(1, 2).reshape(-1, count)
        table = table[np.ptp(table, axis=1) > 0]
        triangle, order = qr(np.vstack([np.ones(count), table]), mode="r", pivoting=True)
        rank = np.sum(abs(triangle.diagonal()) > 1e-13 * abs(triangle[0, 0]))
        shares = np.linalg.solve(triangle[:rank, :rank], triangle[:rank]).T[np.argsort(order)]
        first, others = table[:, order[:1]], table[:, order[1:rank]]
        is_exact = np.allclose(first + (others - first) @ shares.T[1:], table, 1e-12, 1e-12)
        return (order[:rank], shares) if is_exact and rank <= _MOST_SETTINGS else None

    def curve(self, settings: Sequence[Settings], shares: Array) -> Iterator[CurvePiece]:
        """The mean response at the points of a `basis`."""
        for piece, weights in self._pieces():
            yield CurvePiece(weights, [self.rows(piece, each) for each in settings], shares)

    def changes(self, name: Hashable, levels: pd.Index) -> Iterator[Iterator[Contrast]]:
        """The change in the mean response as a variable goes from its first level to each other."""
        seen = levels.get_indexer(self.variables.frame[name])
        is_free = not (self.at_mean or name in self.fixed or (seen < 0).any())
        first = self.first_row(levels.to_frame(name=name)) if is_free else None

        def contrasts(level: int) -> Iterator[Contrast]:
            for piece, weights in self._pieces():
                if first is None:
                    sides = [self.rows(piece, {name: levels[k]}) for k in (level, 0)]
                else:
                    rows = self.rows(piece, {})
                    sides = [_moved(rows, first, seen[piece], k) for k in (level, 0)]
                yield Contrast(weights, *sides)

        return map(contrasts, range(1, len(levels)))

    def has_constant_slope(self, name: Hashable) -> bool:
        """Whether the columns are linear in a variable, and alike in every row."""
        variables = self.variables
        return name in variables.untransformed and variables.are_additive([name], self.fixed)

    def slope(self, name: Hashable) -> Iterator[Contrast]:
        """The derivative of the mean response. Its weights are NaN where there is none.

        The columns are differentiated first. A step along that direction then goes through the
        mean, so that a jump in a column, as in ``I(x > 1)``, cannot pass for a slope.
        """
        sample = self.variables.numbers(name)
        columns = ColumnSlopes(sample)
        if self.has_constant_slope(name):
            yield from self._constant_slope(name, columns)
            return
        for piece, weights in self._pieces():
            x = np.full(1, self.fixed[name]) if name in self.fixed else sample[piece]
            points = columns.points(x)
            coded = [self.rows(piece, {name: at if len(at) > 1 else at[0]}) for at in points]
            rows, slopes = coded[0], columns.slopes(points, list(map(_table, coded)), self._extent)
            defined = ~np.isnan(slopes).any(axis=1)
            slopes[~defined] = 0.0
            speed = (abs(slopes) / self._extent).max(axis=1)
            step = _STEP / np.where(speed > 0, speed, _STEP)
            slopes *= step[:, None]
            centre = _table(rows)
            high, low = _from_table(rows, centre + slopes), _from_table(rows, centre - slopes)
            yield Contrast(np.where(defined, weights / (2 * step), np.nan), high, low)

    def _constant_slope(self, name: Hashable, columns: ColumnSlopes) -> Iterator[Contrast]:
        ends = self._coded(np.zeros(2, int), {name: np.array([columns.low, columns.high])})
        slopes = np.diff(ends.exog, axis=0)[0] / (columns.high - columns.low)
        step = _STEP / ((abs(slopes) / self._extent[: len(slopes)]).max() or _STEP)
        for piece, weights in self._pieces():
            rows = self.rows(piece, {})
            high, low = (replace(rows, exog=rows.exog + move * slopes) for move in (step, -step))
            yield Contrast(weights / (2 * step), high, low)

    def across(self, name: Hashable) -> tuple[list[PredictionRows], Array]:
        """A few rows of the sample, with a number at its least, middle and greatest value; and
        the mask, as in `Contrast.changed`, of what has a slope at any of them."""
        sample = self.variables.numbers(name)
        few = np.arange(0, len(sample), len(sample) // _FEW + 1)
        columns, values = ColumnSlopes(sample), np.nanquantile(sample, [0, 0.5, 1])
        points = columns.points(values.repeat(len(few)))
        coded = self._coded(np.tile(few, 9), {name: points.ravel()})
        rows = coded[: points.shape[1]]
        slopes = columns.slopes(points, np.split(_table(coded), 3), self._extent)
        sloped, width = np.asarray(slopes.any(axis=0)), rows.exog.shape[1]
        probes = [rows[part] for part in chunks(len(rows), 1, len(few))]
        return probes, np.append(sloped[:width], sloped[width:].any())


def _table(rows: PredictionRows) -> Array:
    """The columns, and then the offset."""
    return np.column_stack([rows.exog, rows.offset])


def _from_table(like: PredictionRows, table: Array) -> PredictionRows:
    exog, offset = np.split(table, [like.exog.shape[1]], axis=1)
    return replace(like, exog=exog, offset=offset.reshape(like.offset.shape))


def _moved(
    rows: PredictionRows, by_level: PredictionRows, seen: Array, level: int
) -> PredictionRows:
    """The rows as they go from the levels that were `seen` to one `level`."""
    moving, exog = np.flatnonzero(np.ptp(by_level.exog, axis=0)), rows.exog.copy("K")
    exog[:, moving] = (
        exog[:, moving] - by_level.exog[:, moving][seen] + by_level.exog[level, moving]
    )
    return replace(
        rows, exog=exog, offset=rows.offset - by_level.offset[seen] + by_level.offset[level]
    )


def _varies(column: pd.Series) -> bool:
    seen = column.dropna()
    return bool(len(seen) and (seen != seen.iloc[0]).any())
