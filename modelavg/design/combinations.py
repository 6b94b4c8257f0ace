"""Linear combinations of coefficients, from text, a dict or a matrix."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import patsy

from modelavg._typing import Array
from modelavg.exceptions import listing

_OTHER_TOKENS = (
    r"(?P<number>(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)|(?P<sign>==|[-+*/()=,])"
    r"|(?P<unknown>(?=\S)(\(.*?\)|\[.*?\]|[^-+*/=,])+)"
)


def parse_combinations(spec: Any, columns: Sequence[str]) -> tuple[list[str], Array, Array]:
    """Labels, a matrix and constants: the combinations are `matrix @ params + constants`.

    In text, "a = b" stands for a - b.
    """
    columns = list(columns)
    items: Any = [spec] if isinstance(spec, str | Mapping | pd.Series) else spec
    if isinstance(spec, pd.DataFrame):
        items = [row for _, row in spec.iterrows()]
    if not isinstance(items, list | tuple) or any(map(pd.api.types.is_number, items)):
        items = np.atleast_2d(items)
    rows: list[tuple[str, Array]] = []
    for item in items:
        rows += _from_text(item, columns) if isinstance(item, str) else [_from_row(item, columns)]
    if not rows:
        raise ValueError("No linear combination was given. Write one such as 'a + 2*b'.")
    labels, table = [label for label, _ in rows], np.array([row for _, row in rows])
    if not np.isfinite(table).all():
        raise ValueError(f"The multipliers must be finite, unlike those in {spec!r:.200}.")
    if isinstance(spec, pd.DataFrame) and not isinstance(spec.index, pd.RangeIndex):
        labels = list(map(str, spec.index))
    return labels, table[:, :-1], table[:, -1]


def restriction_matrix(r_matrix: Any, columns: list[str]) -> Array:
    """The R of Rb = q, from anything that statsmodels' `t_test` takes."""
    from patsy import DesignInfo

    return DesignInfo(columns).linear_constraint(r_matrix).coefs


def _compact(text: str) -> str:
    return "".join(text.split()).replace("'", '"')


def _spellings(name: str) -> set[str]:
    """A coefficient's name as it is, without Q(), and with an interaction's factors reversed."""
    unquoted = re.sub(r"""Q\((["'])(.*?)\1\)""", r"\2", name)
    return set(map(_compact, (name, unquoted, ":".join(name.split(":")[::-1]))))


def _position(name: str, columns: list[str]) -> int:
    if name in columns:
        return columns.index(name)
    matches = [j for j, column in enumerate(columns) if _compact(name) in _spellings(column)]
    if len(matches) != 1:
        hint = "".join(f"Did you mean {c!r}? " for c in difflib.get_close_matches(name, columns, 1))
        raise ValueError(
            f"There is no coefficient {name!r}. {hint}The coefficients are {listing(columns, 20)}."
        )
    return matches[0]


def _from_row(given: Any, columns: list[str]) -> tuple[str, Array]:
    """A label, and the multipliers followed by a constant of zero."""
    named = isinstance(given, Mapping | pd.Series)
    try:
        values = np.array([value for _, value in given.items()] if named else given, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"The multipliers must be numbers, not {given!r:.80}.") from None
    if not named and values.shape != (len(columns),):
        raise ValueError(f"Give the matrix {len(columns)} columns, one for each coefficient.")
    where = [_position(str(name), columns) for name in dict(given)] if named else range(len(values))
    row = np.bincount(where, values, len(columns) + 1).astype(float)
    label = "".join(
        (" - " if m < 0 else " + ") + ("" if abs(m) == 1 else f"{abs(m):g}*") + name
        for m, name in zip(row, columns)
        if m
    )
    sign = "-" if label.startswith(" - ") else ""
    return sign + label[3:] or "0", row


def _from_text(text: str, columns: list[str]) -> Iterator[tuple[str, Array]]:
    """Split at commas, and hand each part to patsy with `b3` for the coefficient at 3."""
    compact = _compact(text)
    present = {
        name for column in columns for name in _spellings(column) if name and name in compact
    }
    names = [
        r"\s*".join("[\"']" if letter == '"' else re.escape(letter) for letter in name)
        for name in sorted(present, key=len, reverse=True)
    ]
    tokens = rf"(?P<name>({'|'.join(names) or '(?!)'})(?!(?<=\w)[\w.]))|{_OTHER_TOKENS}"
    start, code = 0, ""
    for token in re.finditer(tokens, text + ","):
        if token[0] == ",":
            label = text[start : token.start()].strip()
            yield label, _evaluate(label, code, len(columns))
            start, code = token.end(), ""
        elif token["sign"] or token["number"]:
            code += f" {token[0][0] if token['sign'] else float(token[0])}"
        else:
            code += f" b{_position(token[0].strip(), columns)}"


def _evaluate(label: str, code: str, width: int) -> Array:
    """The multipliers, followed by the constant."""
    # patsy refuses multipliers that are all zero, as in "0*a", so a spare variable is added.
    variables = patsy.DesignInfo([f"b{j}" for j in range(width)] + ["spare"])
    with suppress(patsy.PatsyError, ArithmeticError, RecursionError), np.errstate(all="raise"):
        parsed = variables.linear_constraint(code if "=" in code else f"spare + {code}")
        if len(parsed.coefs) == 1 and "b" in code:
            return np.append(parsed.coefs[0, :-1], -parsed.constants) + 0.0
    raise ValueError(
        f"{label!r} is not a linear combination of coefficients. Write one such as 'a + 2*b'."
    )
