"""Whether rows can be taken for periods."""

from __future__ import annotations

import pandas as pd

from modelavg.exceptions import listing


def check_time_order(index: pd.Index, needed_by: str) -> None:
    """Refuse periods out of order, since an earlier row would then not be an earlier period."""
    timed = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    sortable = timed or index.inferred_type in ("integer", "floating", "date", "datetime")
    if index.has_duplicates:
        problem = (
            f"repeats {listing(index[index.duplicated()].unique().to_flat_index().astype(str), 3)}"
        )
    elif sortable and not index.is_monotonic_increasing:
        problem = "is not increasing"
    else:
        return
    raise ValueError(
        f"{needed_by} needs one row for each period, oldest first, but the index {problem}. Use "
        "sort_index(), or reset_index(drop=True) if the rows are already in order of time."
    )
