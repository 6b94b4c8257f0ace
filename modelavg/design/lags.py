"""`lag`, `diff` and `lags` in a formula.

Each call of `lag` or `diff` becomes a further column of the data before the factor around it is
bound. So it sees every row, and the rest of the factor treats it as any other column.
"""

from __future__ import annotations

import ast
import numbers
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.environment import UNDEFINED, look_up
from modelavg.design.evaluator import evaluate, learn
from modelavg.design.expression import Expression, Lag, bind
from modelavg.design.frames import Variables, floats
from modelavg.design.labels import warn_of_lookalikes
from modelavg.design.limits import check_terms
from modelavg.design.probes import find_missing_policy, find_row_dependence, warn_of_other_rows
from modelavg.design.spelling import factor_key, python_tree, quoted_name
from modelavg.design.timeline import GivenRows, Key, Places, Timeline, index_keys, restarting_column
from modelavg.design.values import Values, as_numbers
from modelavg.exceptions import DataWarning, warn

_NAME_THE_UNIT = (
    "Write lag(x, unit=firm, time=year), or index the data by unit and time. If the rows are one "
    "series, say so with unit=None."
)


def _continued(lag: Lag, new: Variables, same: Array) -> Array:
    """A lag's value in new rows, from the earlier among them or else from the rows of the fit."""
    places, absent = lag.timeline.place(new, same), lag.argument.variables - set(new.names)
    before = places.find(places, lag.periods)
    earlier = _at(lag.history, lag.timeline.places.find(places, lag.periods))
    if absent:  # as the response is, one step ahead
        if lag.is_difference or (pd.isna(earlier) & (before >= 0)).any():
            raise ValueError(
                f"{lag.name!r} needs the column {absent.pop()!r} in the new data. Without it a lag "
                "reaches only the rows that the model was given: predict one step at a time, and "
                "add each prediction to the new rows."
            )
        return earlier
    current = _as_column(lag.name, evaluate_new_rows(lag.argument, new, same), lag.is_difference)
    among_new = _at(current, before)
    earlier = np.where(pd.isna(among_new), earlier, among_new)
    return floats(current) - earlier if lag.is_difference else earlier


def _at(column: pd.Series, positions: Array) -> Array:
    """The values at `positions`, with NaN for -1."""
    values = floats(column) if column.dtype.kind == "f" else column.to_numpy(dtype=object)
    return np.append(values, np.nan)[positions]


def define_lags(expression: Expression, new: Variables, same: Array) -> None:
    """Add the lags that a factor holds to new rows. `same` is from `GivenRows.find`."""
    for lag in expression.lags:
        if lag.name not in new:
            new.define(lag.name, pd.Series(_continued(lag, new, same)).infer_objects().array)


def evaluate_new_rows(expression: Expression, new: Variables, same: Array) -> Values:
    """A factor's values in new rows."""
    define_lags(expression, new, same)
    if expression.reads_other_rows:
        warn_of_other_rows(repr(expression.code))
    return evaluate(expression, new)


def _as_column(name: str, values: Values, is_difference: bool) -> pd.Series:
    if is_difference:
        values = as_numbers(values, name, "Only numbers have differences.")
    if (matrix := values.decoded()).shape[1] != 1:
        raise ValueError(f"{name!r} takes one column. Put the lag inside, as in bs(lag(x), df=4).")
    if values.origin != "inferred":
        return pd.Series(pd.Categorical.from_codes(values.data, values.levels, values.ordered))
    column = pd.Series(matrix[:, 0], copy=True).infer_objects()
    if column.dtype.kind in "iu":
        return column.astype(float) if is_difference else column.convert_dtypes()
    return column


class FactorBinder(ast.NodeTransformer):
    """Binds factors to one set of data, to which it adds the lags that they hold."""

    def __init__(self, data: Variables, environment: Any) -> None:
        self.data, self._environment = data, environment
        self.lags: dict[Hashable, Lag] = {}
        #: By lag: the rows for which the data hold no earlier row.
        self.unreached: dict[Hashable, Array] = {}
        self.notes: list[str] = []
        #: A lag that takes all the rows for one series, though nothing says that they are.
        self.ungrouped: str | None = None
        #: A lag that goes by the order of the rows, though it was not told to.
        self._untimed: Lag | None = None
        self._timelines: dict[tuple[Key, Key], Timeline] = {}

    def bind(self, code: str) -> Expression:
        """The factor, ready to be evaluated."""
        tree = self._tree_with_lags(code)
        text = code if tree is None else ast.unparse(self.visit(tree))
        expression = bind(text, self.data, self._environment, code)
        lags = tuple(self.lags[name] for name in expression.columns.values() if name in self.lags)
        expression = replace(expression, lags=lags) if lags else expression
        return find_missing_policy(expression, self.data)

    def expand(self, code: str) -> list[str]:
        """The factors that `code` stands for: one for each lag if it is `lags(x, 4)`."""
        call = python_tree(code) if code.startswith("lags") else None
        if not isinstance(call, ast.Call) or self._our_function(call) != "lags":
            return [code]
        given = _arguments(call)
        count = self._periods(call, given.pop("k", None), "a count or a list")
        check_terms(count if isinstance(count, int) else len(count))
        if not (periods := range(1, count + 1) if isinstance(count, int) else count):
            raise ValueError(f"{code!r} has no lags. Write lags(x, 4), or lags(x, [1, 12]).")
        first = ast.unparse(given.pop("x"))
        rest = "".join(f", {key}={ast.unparse(value)}" for key, value in given.items())
        return [f"lag({first}, {k}{rest})" for k in periods]

    def key(self, code: str) -> str:
        """One text for all the spellings of a factor, such as `lag(x)` and `lag(x, k=1)`."""
        if (tree := self._tree_with_lags(code)) is None:
            return factor_key(code)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and self._our_function(node) in ("lag", "diff"):
                argument, periods, given = self._options(node)
                options: list[Any] = [periods, *map(str, self._keys(given))]
                node.args, node.keywords = [argument, *map(ast.Constant, options)], []
        return factor_key(ast.unparse(tree))

    def given_rows(self, source: pd.DataFrame) -> GivenRows | None:
        """What tells the rows of `source` from later ones, if any lag has no time to go by."""
        by_order = [lag.variables for lag in self.lags.values() if lag.timeline.calendar is None]
        return GivenRows(source, frozenset().union(*by_order)) if by_order else None

    def places(self, used: Array) -> Places | None:
        """Each row's unit and period, by the lag that says the most of them."""
        if not (timelines := list(self._timelines.values())):
            return None
        fullest = max(timelines, key=lambda each: (each.time is not None, each.entity is not None))
        return fullest.of_sample(used)

    def check_order(self, labels: dict[str, str]) -> None:
        """Refuse a lag from the rows above, if those are of other units or not earlier.

        `labels` names, by role, the inputs that put the rows in groups or give their times.
        """
        index, timelines = self.data.index, self._timelines.values()
        if self.ungrouped is not None:
            signs = [f"{role}={name!r}" for role, name in labels.items() if role != "time"]
            signs += [f"unit={t.entity}" for t in timelines if t.entity is not None]
            if index.nlevels > 1 or index.has_duplicates:
                signs.append("the index")
            if signs:
                raise crosses_groups(self.ungrouped, signs[0])
            if (time := labels.get("time")) is not None:
                raise ValueError(
                    f"{self.ungrouped!r} would be taken from the rows above, and the errors go by "
                    f"{time!r}. Give the lag that time too, as in lag(x, time={time})."
                )
        if (lag := self._untimed) is not None:
            times = {str(t.time): t.places.periods for t in timelines if t.time is not None}
            if index.name and index.dtype.kind in "iuf" and index.is_monotonic_decreasing:
                times[index.name] = index.to_numpy()
            for name, periods in times.items():
                if not lag.timeline.follows(periods):
                    raise ValueError(
                        f"{lag.name!r} goes by the order of the rows, which is not that of "
                        f"{name!r}. Give it time={name}, or time=None if the rows are in order."
                    )

    def check_not_stacked(self, code: str, values: Values) -> None:
        """Refuse a lag across a factor's levels, if they are series set one below another."""
        if self.ungrouped is None or values.levels is None:
            return
        if (time := restarting_column(self.data.frame, values.data)) is not None:
            raise crosses_groups(self.ungrouped, f"{time!r}, which starts again with each {code},")

    def _tree_with_lags(self, code: str) -> ast.expr | None:
        tree = python_tree(code) if "lag" in code or "diff" in code else None
        return tree if tree is not None and any(map(self._our_function, ast.walk(tree))) else None

    def _our_function(self, node: ast.AST) -> str | None:
        match node:
            case ast.Call(func=ast.Name(id="lag" | "diff" | "lags" as name)):
                return name if look_up(name, self._environment, called=True) is UNDEFINED else None
        return None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (function := self._our_function(node)) is None:
            return self.generic_visit(node)
        name = ast.unparse(node)
        if function == "lags":
            raise ValueError(f"{name!r} is several terms, so it cannot be inside one. Use lag().")
        if name not in self.lags:
            self._define(name, node, function == "diff")
        return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])

    def _options(self, call: ast.Call) -> tuple[ast.expr, int, dict[str, Key]]:
        """The argument of `lag` or `diff`, the number of periods, and any unit and time.

        The calls within the argument get that unit and time, unless they have their own.
        """
        given, name = _arguments(call), ast.unparse(call)
        periods = self._periods(call, given.get("k", ast.Constant(1)), "a whole number")
        if not isinstance(periods, int):
            raise ValueError(f"{name!r} takes one number of periods. For several, use lags().")
        shared = {key: given[key] for key in ("unit", "time") if key in given}
        for inner in ast.walk(given["x"]):
            if isinstance(inner, ast.Call) and self._our_function(inner):
                absent = [key for key in shared if key not in _arguments(inner)]
                inner.keywords += [ast.keyword(key, shared[key]) for key in absent]
        return given["x"], periods, {key: self._column(name, node) for key, node in shared.items()}

    def _keys(self, given: dict[str, Key]) -> tuple[Key, Key]:
        """The unit and the time. The index gives those that the call does not."""
        entity, time = index_keys(self.data.index)
        if entity is not None and (
            given.get("unit") == str(time) or given.get("time") == str(entity)
        ):
            entity, time = time, entity
        elif entity is not None and "unit" in given and given["unit"] is None:
            time = None  # one series, under an index such as (year, quarter)
        elif given.get("time") is not None and self.data[given["time"]].is_unique:
            entity = None
        return given.get("unit", entity), given.get("time", time)

    def _define(self, name: str, call: ast.Call, is_difference: bool) -> None:
        inside, periods, given = self._options(call)
        data, timeline = self.data, self._timeline(*self._keys(given))
        if "unit" not in given and timeline.entity is None and not timeline.is_one_series:
            self.ungrouped = name
        argument = self.bind(ast.unparse(inside))
        complete = ~data.missing(argument.required)
        argument, values = learn(argument, data, complete)
        if argument.source is not None and (undefined := values.missing() & complete).any():
            fact = f"{argument.code!r} is not defined (NaN) in {undefined.sum():,} of the rows"
            self.notes.append(warn(f"{fact}, first in {data.first_row(undefined)}.", DataWarning))
        argument = find_row_dependence(argument, values, data, ~values.missing())
        history = _as_column(name, values, is_difference)
        before = timeline.places.find(timeline.places, periods)
        earlier = history.array.take(before, allow_fill=True)
        data.define(name, history.array - earlier if is_difference else earlier)
        inner = np.zeros(len(data), dtype=bool)
        for nested in self.unreached.keys() & argument.required:
            inner |= self.unreached[nested]
        placed = ~np.isnan(timeline.places.periods)
        self.unreached[name] = placed & np.append(inner, True)[before] | inner & is_difference
        self.lags[name] = Lag(name, argument, periods, is_difference, timeline, history)
        if "time" not in given and timeline.time is None:
            self._untimed = self.lags[name]

    def _periods(self, call: ast.Call, node: ast.expr | None, wanted: str) -> int | list[int]:
        """The argument `k`, which may use the caller's variables."""
        nodes = ast.walk(node) if node else ()
        names = {n.id for n in nodes if isinstance(n, ast.Name)}
        scope = {name: look_up(name, self._environment, called=False) for name in names}
        try:
            value = eval(ast.unparse(node), scope) if node else None
        except Exception:
            value = None
        values: Any = (
            list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
        )
        if not all(isinstance(k, numbers.Integral) and not isinstance(k, bool) for k in values):
            raise ValueError(f"In {ast.unparse(call)!r}, the second argument must be {wanted}.")
        return int(value) if isinstance(value, numbers.Integral) else list(map(int, values))

    def _column(self, name: str, node: ast.expr | None) -> Any:
        """The column that `unit=` or `time=` names."""
        match node:
            case None | ast.Constant(value=None):
                return None
            case ast.Name(id=column) | ast.Constant(value=str(column)):
                return column
        if (quoted := quoted_name(node)) is None:
            raise ValueError(f"In {name!r}, unit= and time= each name one column of the data.")
        return quoted

    def _timeline(self, entity: Key, time: Key) -> Timeline:
        if (entity, time) not in self._timelines:
            self._timelines[entity, time] = timeline = Timeline.of(self.data, entity, time)
            self.notes += warn_of_lookalikes(str(entity), timeline.levels)
            self.notes += [note for note in timeline.notes if note not in self.notes]
        return self._timelines[entity, time]


def crosses_groups(lag: str, sign: str) -> ValueError:
    """The error for a lag without a unit, where `sign` shows that the rows are in groups."""
    return ValueError(
        f"{lag!r} would be taken from the rows above, whatever group they are in, and {sign} "
        f"shows that the rows are in groups. {_NAME_THE_UNIT}"
    )


def _arguments(call: ast.Call) -> dict[str, ast.expr]:
    """The arguments of `lag(x, k=1, *, unit=None, time=None)`, by name."""
    given = dict(zip(("x", "k"), call.args)) | {str(k.arg): k.value for k in call.keywords}
    fits = len(given) == len(call.args) + len(call.keywords) and "x" in given
    if not fits or not set(given) <= {"x", "k", "unit", "time"}:
        raise ValueError(
            f"{ast.unparse(call)!r} has arguments that are not understood. Write it as in "
            "lag(x, 2), or lag(x, 2, unit=firm, time=year)."
        )
    return given
