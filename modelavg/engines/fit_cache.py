"""Fitting each candidate only once, from a good start, unless a polynomial stands in for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import count, repeat

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.batches import Batch, BatchFitter, Task, equal_parts, in_jobs
from modelavg.engines.estimates import MAX_STORED, CandidateFits
from modelavg.engines.starts import Quadratic, extrapolated, filled, submodels
from modelavg.numerics.groups import row_counts
from modelavg.numerics.newton import is_higher
from modelavg.numerics.subset_regression import by_width, with_kept

#: The elements in the Hessians of the models that are fitted together, unless they are very few.
_TOGETHER, _FEWEST_TOGETHER = 2**19, 64
#: A model that is fitted together with others costs as much as the full one. That does not pay if
#: it lacks over half of the parameters and so many more, or if there are over so many in all.
_FEW_COLUMNS, _MOST_PARAMETERS = 5, 48
#: So many fits are read whole as quickly as one is taken from among them.
_FEW_FITS = 256


class FitCache:
    """The fits so far: a table for each number of optional columns, and each model's row in it.

    Past `MAX_STORED` elements a table drops its covariance matrices. They are computed again, from
    the estimates, when they are asked for. A search that caps the fits has them all kept.
    """

    def __init__(self, whole: FitCache | None = None) -> None:
        self._tables: dict[int, CandidateFits] = {}
        self._rows: dict[Hashable, int] = {}
        self._restarted: set[Hashable] = set()
        self._room: float = MAX_STORED
        #: The full model's fit from no start. It owes nothing to other fits, so copies share it.
        self._full: list[tuple[CandidateFits, Quadratic | None]] = []
        #: The sorted keys of the models that the polynomial stands in for, until they are fitted.
        self._approximated = np.empty(0)
        self._whole = whole

    def copy(self) -> FitCache:
        """The same fits, in a cache that grows apart from this one."""
        other = FitCache(self._whole)
        other._tables, other._rows, other._room = dict(self._tables), dict(self._rows), self._room
        other._restarted = set(self._restarted)
        other._approximated, other._full = self._approximated, self._full
        return other

    def for_fold(self) -> FitCache:
        """An empty cache that starts from these fits. It needs only their estimates."""
        whole = self.copy()
        whole._tables = {width: _without_cov(fits) for width, fits in self._tables.items()}
        return FitCache(whole)

    def keep_all(self) -> None:
        self._room = np.inf

    def __len__(self) -> int:
        return len(self._rows)

    def restarted(self, columns: Array) -> Array:
        """Mask of the models that reached a higher maximum from a submodel's estimates."""
        return np.array([key in self._restarted for key in _keys(columns)], dtype=bool)

    def approximate(self, columns: Array) -> None:
        """Let the polynomial stand in for these models, and for no others."""
        self._approximated = np.sort(_key_array(columns))

    def approximates(self, columns: Array) -> Array:
        """Mask of the models that are to come from the polynomial."""
        if not len(known := self._approximated):
            return np.zeros(len(columns), dtype=bool)
        keys = _key_array(columns)
        return (known.take(np.searchsorted(known, keys), mode="clip") == keys) & ~self.has(columns)

    def has(self, columns: Array) -> Array:
        """Mask of the models that have been fitted."""
        return self._known(columns) >= 0

    def fit(self, fitter: BatchFitter, columns: Array) -> None:
        """Fit those of the models that are new."""
        if len(new := columns[~self.has(columns)]):
            self._fit(fitter, new[np.sort(np.unique(_key_array(new), return_index=True)[1])])

    def batches(
        self, fitter: BatchFitter, columns: Array, rows: int = 0, cov: bool = True
    ) -> Iterator[tuple[Array, CandidateFits]]:
        """The positions and fits of the models with these masks of optional columns."""
        if (stands_in := self.approximates(columns)).any():
            positions = np.flatnonzero(stands_in)
            for batch, index in by_width(columns[positions], rows, fitter.n_kept):
                yield positions[batch], fitter.expanded_fits(with_kept(index, fitter.n_kept))
        exact = np.flatnonzero(~stands_in)
        where = self._positions(fitter, columns := columns[exact])
        for batch, index in by_width(columns, rows, fitter.n_kept):
            fits = self._tables[len(index)][where[batch]]
            if cov and fits.cov.shape[1] < fits.params.shape[1]:
                fits = replace(fits, cov=fitter.fit(fits.index, fits.params).cov)
            yield exact[batch], fits

    def values(
        self, fitter: BatchFitter, columns: Array, read: Callable[[CandidateFits], Array]
    ) -> Array:
        """A number from each model's fit. If the models are most of those that are known, reading
        whole tables is quicker than taking batches from them."""
        values = np.empty(len(columns))
        if 2 * len(columns) < len(self) - _FEW_FITS or self.approximates(columns).any():
            for positions, fits in self.batches(fitter, columns, cov=False):
                values[positions] = read(fits)
            return values
        where, widths = self._positions(fitter, columns), row_counts(columns)
        for width in np.flatnonzero(np.bincount(widths)).tolist():
            same = widths == width
            values[same] = read(self._tables[width])[where[same]]
        return values

    def _known(self, columns: Array) -> Array:
        """Each model's row in its table; −1 if it has not been fitted."""
        return np.fromiter(map(self._rows.get, _keys(columns), repeat(-1)), np.intp, len(columns))

    def _positions(self, fitter: BatchFitter, columns: Array) -> Array:
        """The same, once it is fitted."""
        if (is_new := (rows := self._known(columns)) < 0).any():
            self.fit(fitter, columns[is_new])
            rows[is_new] = self._known(columns[is_new])
        return rows

    def _fit(self, fitter: BatchFitter, columns: Array) -> None:
        """All widths at once if that serves. Otherwise narrow models come first, and give the
        wider ones their starting values."""
        length, is_full = fitter.n_kept + columns.shape[1], columns.all(axis=1)
        widths = row_counts(columns)
        is_dense = length <= 2 * (fitter.n_kept + widths.mean()) + _FEW_COLUMNS
        if is_dense and length <= _MOST_PARAMETERS and fitter.fits_together(len(columns)):
            if is_full.any():
                self._store(columns[is_full], [self._full_batch(fitter)])
            is_left = np.asarray(~is_full)
            if len(rest := columns[is_left]) and self._quadratic is not None:
                is_left[~is_full] = ~self._store(rest, self._together(fitter, rest))
            columns, widths = columns[is_left], widths[is_left]
        is_in_order = fitter.has_local_maxima or (fitter.takes_starts and not fitter.has_polynomial)
        stages = widths if is_in_order else np.zeros_like(widths)
        for stage in np.flatnonzero(np.bincount(stages)):
            self._store(some := columns[stages == stage], self._apart(fitter, some))

    def _store(self, columns: Array, batches: Iterable[Batch]) -> Array:
        """Returns the mask of the models that the batches held."""
        keys, is_stored = _key_array(columns), np.zeros(len(columns), dtype=bool)
        parts: dict[int, list[CandidateFits]] = {}
        new: dict[Hashable, int] = {}
        room = self._room - sum(table.cov.size for table in self._tables.values())
        for positions, fits in batches:
            width = int(np.count_nonzero(columns[positions[0]]))
            same = parts.setdefault(width, [self._tables[width]] if width in self._tables else [])
            new.update(zip(keys[positions].tolist(), count(sum(map(len, same)))))
            same.append(fits)
            is_stored[positions] = True
            room -= fits.cov.size
            if room < 0 or same[0].cov.shape[1:] != fits.cov.shape[1:]:
                same[:] = map(_without_cov, same)
        self._tables |= {width: CandidateFits.concatenate(same) for width, same in parts.items()}
        self._rows |= new
        return is_stored

    def _together(self, fitter: BatchFitter, columns: Array) -> Iterator[Batch]:
        """Those of the models that are not given up."""
        present = fitter.parameter_mask(Models.of_columns(columns))
        start, every = self._whole_starts(fitter, present), np.arange(len(present))
        most = max(_TOGETHER // present.shape[1] ** 2, _FEWEST_TOGETHER)
        parts = equal_parts(len(present), 2 ** (len(present) // most).bit_length())
        tasks = [Task(every[at], present[at], start[at]) for at in parts]
        results = in_jobs(fitter, type(fitter).fit_together, tasks, _FEWEST_TOGETHER)
        for positions, batches in results:
            yield from ((positions[some], fits) for some, fits in batches)

    def _apart(self, fitter: BatchFitter, columns: Array) -> Iterator[Batch]:
        """Models whose starts do not depend on each other."""
        tasks = []
        for at, optional in by_width(columns, fitter.nobs // (columns.shape[1] + 1), fitter.n_kept):
            index = with_kept(optional, fitter.n_kept)
            tasks.append(Task(at, index, self._start(fitter, columns[at], index)))
        if fitter.has_local_maxima:
            for at, fits in in_jobs(fitter, type(fitter).fit, tasks):
                yield at, self._not_below_submodels(fitter, columns[at], fits)
        elif columns.all() and tasks[0].start is None:
            yield self._full_batch(fitter)
        else:
            yield from in_jobs(fitter, type(fitter).fit, tasks)

    def _full_batch(self, fitter: BatchFitter) -> Batch:
        """It is fitted in the same way whichever search asks first."""
        if not self._full:
            index = np.arange(fitter.n_kept + fitter.layout.n_optional)[None]
            present = np.ones(index.shape, dtype=bool)
            batches = fitter.fit_together(present, None) if fitter.fits_together(1) else []
            full = batches[0][1] if batches else fitter.fit(index, None)
            self._full.append((full, Quadratic.about(full)))
        return np.arange(1), self._full[0][0]

    def _whole_starts(self, fitter: BatchFitter, present: Array) -> Array:
        """As `_start`, over the whole parameter vector, and from the full model."""
        columns = present[:, fitter.n_kept :]
        if fitter.has_polynomial:
            start = np.zeros(present.shape)
            for at, index in by_width(columns, present.shape[1], fitter.n_kept):
                fits = fitter.expanded_fits(with_kept(index, fitter.n_kept))
                start[at] = fits.padded(present.shape[1])
            return start
        return self._from_full(present)

    def _not_below_submodels(
        self, fitter: BatchFitter, columns: Array, fits: CandidateFits
    ) -> CandidateFits:
        """A fit below one with a term less is made again, from that one's estimates."""
        best, start = (
            np.full(len(fits), -np.inf),
            np.zeros((len(fits), fitter.n_kept + columns.shape[1])),
        )
        for term in filter(len, fitter.layout.term_columns):
            smaller = columns.copy()
            smaller[:, term] = False
            rows = self._known(smaller)
            some = np.flatnonzero((rows >= 0) & columns[:, term].all(axis=1))
            if len(some):
                known = self._tables[smaller[some[0]].sum()][rows[some]]
                higher = known.llf > best[some]
                best[some[higher]] = known.llf[higher]
                start[some[higher]] = known.padded(start.shape[1])[higher]
        low = np.flatnonzero(is_higher(best, fits.llf))
        if not len(low):
            return fits
        again = fitter.fit(fits.index[low], np.take_along_axis(start[low], fits.index[low], axis=1))
        higher, order = is_higher(again.llf, fits.llf[low]), np.arange(len(fits))
        order[low[higher]] = len(fits) + np.flatnonzero(higher)
        self._restarted.update(_keys(columns[low[higher]]))
        return CandidateFits.concatenate([fits, again])[order]

    def _start(self, fitter: BatchFitter, columns: Array, index: Array) -> Array | None:
        """A guess from other models' fits, or None if some model has nothing to go by.

        In a fold, the guess errs much as it does on the whole sample, where the error is known.
        """
        # A local maximum would depend on the order of the terms.
        if fitter.has_local_maxima or not fitter.takes_starts:
            return None
        if fitter.has_polynomial:
            return fitter.expanded_fits(index).params
        smaller, inside = submodels(fitter.layout, fitter.n_kept, index)
        start = extrapolated(self._estimates(fitter, smaller, inside))
        if self._whole is not None:
            known = self._whole._estimates(fitter, smaller, inside)
            # A model with too few terms is among its own submodels.
            known[1:][inside[1:].all(axis=2)] = np.nan
            start = filled(start + known[0] - extrapolated(known), known[0])
        if np.isnan(start).any():
            whole = self._from_full(fitter.parameter_mask(Models.of_columns(columns)))
            start = filled(start, np.take_along_axis(whole, index, axis=1))
        return None if np.isnan(start).any() else start

    def _estimates(self, fitter: BatchFitter, columns: Array, inside: Array) -> Array:
        """Those of the `submodels`, with 0 for what they lack; NaN if they are not known."""
        rows = self._known(columns).reshape(inside.shape[:2])
        widths = np.where(rows < 0, -1, np.einsum("sbp->sb", inside, dtype=int) - fitter.n_kept)
        params = np.zeros(inside.shape)
        params[rows < 0] = np.nan
        for width in set(widths.ravel().tolist()) - {-1}:
            same = widths == width
            params[inside & same[..., None]] = self._tables[width].params[rows[same]].ravel()
        return params

    @property
    def _quadratic(self) -> Quadratic | None:
        return self._full[0][1] if self._full else None

    def _from_full(self, present: Array) -> Array:
        quadratic = self._quadratic
        return np.full(present.shape, np.nan) if quadratic is None else quadratic.maxima(present)


def _without_cov(fits: CandidateFits) -> CandidateFits:
    return replace(fits, cov=np.empty((len(fits), 0, 0)))


def _key_array(columns: Array) -> Array:
    """Integers where one holds a mask, since those are the quickest to look up; or else bytes."""
    words = max(-(-columns.shape[1] // 64), 1)
    padded = np.zeros((len(columns), 64 * words), dtype=bool)
    padded[:, : columns.shape[1]] = columns
    return np.packbits(padded).view(np.int64 if words == 1 else f"V{8 * words}")


def _keys(columns: Array) -> list[Hashable]:
    return _key_array(columns).tolist()
