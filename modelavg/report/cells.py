"""Values as the text that every output format prints."""

from __future__ import annotations

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

_EXTRA_DECIMALS = 3  # added for small numbers, before a column turns to exponents


class Number(str):
    """A formatted number: never wrapped, and typeset as a number in LaTeX.

    Stars may follow it, and then a space for each star that it lacks, so that digits line up.
    """


def split_stars(text: str) -> tuple[str, str, int]:
    """A `Number`'s digits, its stars, and the number of stars that it leaves room for."""
    starred = text.rstrip(" ")
    digits = starred.rstrip("*")
    return digits, starred[len(digits) :], len(text) - len(starred)


def plain(value: object) -> str:
    """Any label as one line of visible text."""
    if value is None:
        return ""
    text = re.sub(r"[\t\n\v\f\r\x85\u2028\u2029]+", " ", str(value))
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def number_format(values: Iterable[Any], digits: int, scales: Iterable[Any] | None = None) -> str:
    """One format for all the floats among `values`, such as ``".4f"`` or ``".3e"``.

    It has `digits` decimals, unless that would hide the smallest of `scales` (by default, of the
    values), or give the largest value needless figures.
    """
    sizes = _sizes(values)
    smallest = min(sizes if scales is None else _sizes(scales), default=1.0)
    whole, zeros = len(f"{max(sizes, default=0):.0f}"), -math.floor(math.log10(smallest)) - 1
    figures = 2 if digits >= 4 else 1  # whoever asks for few digits wants a narrow column
    fewest = min(digits, max(digits + 4 - whole, zeros + digits, 0))
    decimals = max(fewest, zeros + figures)
    if decimals > digits + _EXTRA_DECIMALS or whole + decimals > max(digits + 7, 10):
        return f".{min(max(digits - 1, 1), 16)}e"
    return f".{decimals}f"


def _sizes(values: Iterable[Any]) -> list[float]:
    return [abs(float(v)) for v in values if _is_float(v) and math.isfinite(v) and v]


def _is_float(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)


def cell(value: Any, spec: str) -> str:
    """A float in the format `spec`, an integer whole, text as it is, and None as a blank."""
    if _is_float(value):
        text = format(float(value), spec)
        return Number(text.lstrip("-") if float(text) == 0 else text)
    if value is pd.NA:
        return Number("nan")
    is_count = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return Number(value) if is_count else plain(value)


def format_column(
    values: Iterable[Any], digits: int = 4, scales: Iterable[Any] | None = None
) -> list[str]:
    """The values in their `number_format`."""
    values = list(values)
    spec = number_format(values, digits, scales)
    return [cell(value, spec) for value in values]
