"""The raw columns that a design was made from."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array


@dataclass(frozen=True)
class SourceColumns:
    """The columns in use, on all the rows given. Those that are also the design's own columns need
    not be held twice."""

    #: The other columns, and the names of all.
    _unshared: pd.DataFrame
    _names: pd.Index
    #: Mask of the rows in the sample.
    _used: Array
    #: By name: the design's column, and the values in the rows that were dropped.
    _shared: Mapping[Hashable, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, used: Array, coded: Mapping[Any, Array]) -> SourceColumns:
        """It shares those of the `coded` columns that equal the frame's of the same name. The rest
        are copied, since a frame may be a view of the caller's arrays."""
        raw = {n: frame[n].to_numpy() for n in coded if n in frame and frame[n].dtype == float}
        same = [name for name, values in raw.items() if np.array_equal(values[used], coded[name])]
        shared = {name: (coded[name], raw[name][~used]) for name in same}
        unshared = frame.drop(columns=same) if same else frame
        return cls(unshared.copy(), frame.columns, used, shared)

    @property
    def index(self) -> pd.Index:
        return self._unshared.index

    def frame(self) -> pd.DataFrame:
        """It must not be written to."""
        if not self._shared:
            return self._unshared
        columns = dict(self._unshared.items())
        for name, (inside, outside) in self._shared.items():
            columns[name] = np.empty(len(self._used)) if len(outside) else inside
            if len(outside):
                columns[name][self._used], columns[name][~self._used] = inside, outside
        return pd.DataFrame({name: columns[name] for name in self._names}, self.index, copy=False)
