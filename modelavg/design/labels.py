"""Labels that were not meant as labels: misread numbers, dates, identifiers and typing slips."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from modelavg.design.limits import check_size
from modelavg.exceptions import DataWarning, listing, warn

#: Whole numbers as text pass for labels up to this many; so do this many levels in few rows.
_FEW_LEVELS = 12

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DIGITS = r"(\d{1,3}([.,\s'’]\d{3})+([.,]\d+)?|\d*[.,]?\d+([eE][+-]?\d+)?)"
_FORMATTED = re.compile(rf"[(+−-]?[$€£¥]?\s*-?{_DIGITS}\s*[%$€£¥]?\)?")
_MISSING = re.compile(r"[-.?*_–—]*|n\.?/?[ad]\.?|nan|null|missing|<na>|#.+|\.[a-z]", re.IGNORECASE)
#: The first pattern that fits every formatted number gives the remedy.
_REMEDIES = {
    r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?": "Read the file with thousands=','",
    r"[+-]?\d*,\d+([eE][+-]?\d+)?": "Read the file with decimal=','",
    r"[+-]?[\d.]+(,\d+)?": "Read the file with thousands='.' and decimal=','",
    r"(?s).*": "Remove the signs with .str.replace(), then convert with pandas.to_numeric",
}


def _texts(levels: Sequence[Any]) -> list[str]:
    """Enough levels to tell what a column holds. Strays such as "." sort to the ends."""
    picked = dict.fromkeys([*levels[:20], *levels[:: len(levels) // 2000 + 1], *levels[-20:]])
    is_text = any(isinstance(level, str) for level in picked)
    return [str(level).strip() for level in picked] if is_text else []


def check_not_numbers(code: str, levels: Sequence[Any], *, hint_factor: bool = True) -> None:
    """Refuse labels that are numbers read as text."""
    texts = _texts(levels)
    plain = list(filter(_PLAIN.fullmatch, texts))
    formatted = [text for text in texts if _FORMATTED.fullmatch(text) and text not in plain]
    strays = [text for text in texts if text not in plain and text not in formatted]
    words = [text for text in strays if not _MISSING.fullmatch(text)]
    measured = len(plain) > _FEW_LEVELS or not all(text.lstrip("+-").isdigit() for text in plain)
    if len(plain + formatted) <= len(words) or not (formatted or measured or strays and not words):
        return
    remedy = "Convert it with pandas.to_numeric, after removing any row of units or notes"
    if formatted:
        remedy = next(r for p, r in _REMEDIES.items() if all(re.fullmatch(p, t) for t in formatted))
    elif strays:
        remedy = f"If that marks a missing value, read the file with na_values={strays[:3]!r}"
    raise ValueError(
        f"{code!r} looks like numbers but is text, because of values such as "
        f"{(formatted + strays + plain)[0]!r}. {remedy}."
        + (f" If the values are labels, write C({code})." if hint_factor else "")
    )


def check_labels(code: str, levels: Sequence[Any], rows: int, origin: str) -> list[str]:
    """Refuse or warn about a factor's levels. Writing C() says that it is meant as a factor."""
    doubts = []
    if origin == "inferred":
        if isinstance(levels[0], datetime.date | datetime.time | datetime.timedelta | pd.Period):
            raise ValueError(
                f"{code!r} holds dates or times, such as {str(levels[0])!r}. Turn it into a "
                f"number, such as a year, or write C({code}) for a column for each value."
            )
        texts = _texts(levels)
        if len(list(filter(_PLAIN.fullmatch, texts))) >= max(2, len(texts) / 2):
            doubts.append(
                f"{code!r} is text ({listing(levels, 5)}) and is treated as a factor. Write "
                f"C({code}) if that is meant, or convert it to numbers."
            )
    if origin != "C" and (len(levels) > max(rows / 2, _FEW_LEVELS) or len(levels) == rows > 3):
        raise ValueError(
            f"{code!r} has {len(levels):,} levels in {rows:,} rows ({listing(levels[:3])}, ...), "
            f"like an identifier or a date. Leave it out (y ~ . - {code}), turn it into a "
            f"number, or write C({code}) if it is a factor. For fixed effects, use absorb=."
        )
    check_size(0, len(levels) - 1, code)
    return [warn(message, DataWarning) for message in doubts] + warn_of_lookalikes(code, levels)


def warn_of_lookalikes(code: str, levels: Sequence[Any]) -> list[str]:
    """Warn of levels such as "North" and "north ", and return the note."""
    if not any(isinstance(level, str) for level in levels):
        return []
    folded = pd.Index([" ".join(str(level).split()).casefold() for level in levels])
    if not (alike := [level for level, twice in zip(levels, folded.duplicated(False)) if twice]):
        return []
    message = (
        f"{code!r} has levels that differ only in case or spaces: {listing(alike)}. They are "
        "kept apart; .str.strip().str.lower() would merge them."
    )
    return [warn(message, DataWarning)]
