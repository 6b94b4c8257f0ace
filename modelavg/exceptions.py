"""The package's warnings, and the checks that every option shares."""

from __future__ import annotations

import difflib
import inspect
import math
import numbers
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep
_SILENT = ContextVar("silent", default=False)


class ModelAverageWarning(UserWarning):
    """Base class of every warning that modelavg issues."""


class DataWarning(ModelAverageWarning):
    """Rows or columns were dropped, or the data look misread."""


class CandidateWarning(ModelAverageWarning):
    """Some candidate models were left out."""


class ConvergenceWarning(ModelAverageWarning):
    """A fit, a solver or the sampler did not settle."""


class InferenceWarning(ModelAverageWarning):
    """A figure follows its definition but is likely to mislead."""


def warn(message: str, category: type[ModelAverageWarning]) -> str:
    """Warn at the caller's own line, and return the message for the summary to repeat."""
    if _SILENT.get():
        return message
    level, frame = 1, inspect.currentframe()
    outermost = 1
    # The outermost of our frames: cached properties and joblib put theirs in between.
    while frame is not None:
        if frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = level
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=outermost + 1)
    return message


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back our warnings, in trial fits that the user does not see."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [repr(value) for value in values]
    if len(shown) > most:
        return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more"
    return ", ".join(shown)


def check_choice(argument: str, value: object, choices: Iterable[str], *, also: str = "") -> None:
    """Refuse a value that is not one of `choices`; `also` describes other accepted forms."""
    known = list(choices)
    if isinstance(value, str) and value in known:
        return
    close = difflib.get_close_matches(str(value).lower(), known, n=1)
    raise ValueError(
        f"{argument}={value!r} is not known. Choose from {listing(known, 20)}"
        + (f", or {also}." if also else ".")
        + (f" Did you mean {close[0]!r}?" if close else "")
    )


def read_choices(argument: str, values: object, choices: Iterable[str]) -> list[str]:
    """One or more of `choices`, each once. A space may stand for an underscore."""
    values, known = [values] if isinstance(values, str) else values, list(choices)
    if isinstance(values, set) or not isinstance(values, Iterable):
        raise TypeError(f"{argument} must be a list from {listing(known, 20)}, not {values!r:.60}.")
    names = [name.replace(" ", "_") if isinstance(name, str) else name for name in values]
    if not names:
        raise ValueError(f"{argument} is empty. Choose from {listing(known, 20)}.")
    for name in names:
        check_choice(argument, name, known)
    return list(dict.fromkeys(names))


def check_flag(argument: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False, not {value!r:.60}.")


def check_count(argument: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}, not {value!r}.")


def check_between(argument: str, value: object, low: float = 0, high: float = math.inf) -> None:
    """Refuse anything but a number strictly between `low` and `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a number, not {value!r}.")
    if not low < float(value) < high:
        span = f"finite and above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{argument} must be {span}, not {value!r}.")


def big_number(count: int) -> str:
    """A count for people to read, also past the range of a float."""
    return f"{count:,}" if count < 10**13 else f"{Decimal(count):.3g}"
