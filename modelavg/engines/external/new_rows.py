"""New rows for a regression that was fitted elsewhere: its regressors, offsets and weights."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import RawVariables, reads_other_rows
from modelavg.design.frames import Variables, floats, plain
from modelavg.engines.external.record import FittedModel, Regressor, same
from modelavg.engines.external.statsmodels_parts import specification, terms_of
from modelavg.exceptions import DataWarning, listing, warn

#: A name in a formula that is neither called, quoted, an attribute nor a keyword argument.
_VARIABLE = re.compile(r"""(?<![\w.'"])[^\W\d]\w*\b(?!\s*(?:\(|=[^=]))""")
_QUOTED = re.compile(r"""\bQ\(['"](.*?)['"]\)""")


def regressors_at(fit: FittedModel, table: Variables) -> Array:
    """A column for each of the model's coefficients, with NaN in a row that has a missing value."""
    coded = {} if fit.frame is None else dict(_coded(fit, table).items())
    regressors = [fit.regressors[name] for name in fit.names]
    if unknown := [name for name, r in zip(fit.names, regressors) if r.name is None]:
        raise ValueError(
            f"The columns behind {listing(unknown)} have no name, so they are not known for new "
            "rows. Give them to the model as a data frame."
        )
    return np.column_stack(
        [coded[r.name] if r.name in coded else _column(table, r) for r in regressors]
    )


def _column(table: Variables, regressor: Regressor) -> Array:
    label = {str(label): label for label in table.frame}.get(str(regressor.name), regressor.name)
    if label not in table and not np.ptp(regressor.values):
        return np.full(len(table), regressor.values[0])
    return floats(table[label])


def variables(fit: FittedModel) -> list[Any]:
    """The data's columns that the model's regressors are made from."""
    if fit.frame is None:
        return [regressor.name for regressor in fit.regressors.values()]
    spec = specification(fit.model)
    terms = " ".join(terms_of(spec, list(spec.column_names)))
    names = dict.fromkeys(_VARIABLE.findall(terms) + _QUOTED.findall(terms))
    return [name for name in names if name in fit.frame]


def raw_variables(fits: Collection[FittedModel]) -> RawVariables:
    """The columns that the models' formulas read, or else the regressors themselves."""
    columns: dict[Hashable, Any] = {}
    for fit in fits:
        if fit.frame is None:
            read = {regressor.name: regressor.values for regressor in fit.regressors.values()}
        else:
            read = {name: plain(fit.frame[name]).array for name in variables(fit)}
        columns |= {name: values for name, values in read.items() if name is not None}
    terms = " ".join(term for fit in fits for term in fit.terms)

    def is_label(name: str) -> bool:
        return bool(re.search(rf"""\bC\((Q\(['"])?{re.escape(name)}(['"]\))?[,)]""", terms))

    labels = frozenset(name for name in columns if is_label(str(name)))
    return RawVariables(pd.DataFrame(columns), tuple(columns), labels)


def _by_formula(fit: FittedModel, frame: pd.DataFrame) -> Array:
    with warnings.catch_warnings():
        # formulaic, statsmodels' other engine, would take an unseen level for the reference.
        warnings.filterwarnings("error", "Data has categories outside")
        return np.asarray(
            fit.results._transform_predict_exog(frame.reset_index(drop=True))[0], float
        )


def _coded(fit: FittedModel, table: Variables) -> pd.DataFrame:
    """The columns that the model's formula makes of new rows."""
    assert fit.frame is not None
    # Asking for each column first stops patsy from taking a namesake among the user's variables.
    needed = variables(fit)
    frame = table.frame.copy(deep=False)
    for name in needed:
        frame[name] = table[name].array
    try:
        rows = _by_formula(fit, frame)
    except Exception as error:  # the formula engines share no class of error
        cause = error.__cause__ or error
        raise ValueError(f"The new data do not suit {fit.label!r}: {cause}") from None
    # `I(x > 1)` reads a gap as False. Trust the formula only with gaps that it was fitted to.
    gaps = (frame[needed].isna() & fit.frame[needed].notna().all()).any(axis=1).to_numpy()
    columns = list(specification(fit.model).column_names)
    return pd.DataFrame(np.where(gaps[:, None], np.nan, rows), columns=columns)


def terms_that_read_other_rows(fit: FittedModel) -> list[str]:
    """The terms whose value in a row of the sample changes when the row is coded alone."""
    if fit.frame is None:
        return []
    spec, known = specification(fit.model), {r.name: r.values for r in fit.regressors.values()}
    names = [name for name in spec.column_names if name in known]
    where = [list(spec.column_names).index(name) for name in names]
    fitted = np.column_stack([known[name] for name in names])
    frame = fit.frame[variables(fit)]
    marked = reads_other_rows(lambda rows: _by_formula(fit, rows)[:, where], frame, fitted)
    # If the formula fails on a row, every column is marked. A plain column is not to blame.
    terms = (term for term, mark in zip(terms_of(spec, names), marked) if mark)
    return [term for term in terms if term and term not in frame]


def terms_that_read_the_response(fit: FittedModel) -> list[str]:
    """Those of its formula that read the response's column, and not as a lag does."""
    if fit.sample is None or fit.frame is None or fit.sample.response not in fit.frame:
        return []
    response = fit.sample.response
    terms = [term for term in fit.terms if response in _VARIABLE.findall(term)]
    if not terms or response not in variables(fit):
        return []
    lags = terms_that_read_other_rows(fit)
    return [term for term in terms if term not in lags]


def columns_holding(values: Array, frame: pd.DataFrame | None, log: bool = False) -> list[Hashable]:
    """The data's columns that hold `values`, or whose logs do. statsmodels keeps no name."""
    numbers = {} if frame is None else frame.select_dtypes("number")
    with np.errstate(all="ignore"):
        columns = ((name, floats(column)) for name, column in numbers.items())
        return [name for name, column in columns if same(values, np.log(column) if log else column)]


def read_agreeing(table: Variables, names: list[Hashable], role: str) -> Array:
    """One of several columns that were equal in the sample. They must still be."""
    first, *others = (floats(table[name]) for name in names)
    if not all(same(first, other) for other in others):
        raise ValueError(
            f"The {role} could have been any of {listing(names)}, which were equal in the sample "
            "and differ in the new rows. Leave out of the new rows those that it was not."
        )
    return first


def offset_at(table: Variables, role: str, values: Array, frame: pd.DataFrame | None) -> Array:
    """The "offset", or the log of the "exposure", that had these `values` in the sample.

    It is read from the column that was passed as it is. Failing that, an offset is the log of a
    column, and an exposure the exponential of one.
    """
    sources = {log: columns_holding(values, frame, log) for log in (False, True)}
    readings = []
    for log in (role == "exposure", role != "exposure"):
        if names := [name for name in sources[log] if name in table]:
            readings.append((names[0], read_agreeing(table, names, role), log))
    if not readings:
        if not np.ptp(values):
            return np.full(len(table), values[0])
        if names := sources[role == "exposure"] + sources[role != "exposure"]:
            raise ValueError(f"The new data lack {names[0]!r}, which gives the models' {role}.")
        raise ValueError(
            "The models' offset or exposure is not a column of their data, nor the log of one, "
            "so it is not known for new rows. Fit them from formulas, with it as a column."
        )
    name, column, log = readings[0]
    if log and (column <= 0).any():
        raise ValueError(f"{name!r} must be positive, but not in {table.first_row(column <= 0)}.")
    with np.errstate(all="ignore"):
        offsets = [np.log(source) if is_log else source for _, source, is_log in readings]
    if not same(offsets[0], offsets[-1]):
        warn(
            f"In the sample both {name!r} and {readings[1][0]!r} gave the {role}, but in the new "
            f"rows they disagree. It was read from {name!r}. To use the other, leave that out.",
            DataWarning,
        )
    return offsets[0]
