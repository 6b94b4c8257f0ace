"""Labels that were not meant as labels: misread numbers, dates, identifiers and typing slips."""

from __future__ import annotations

import datetime
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from modelavg.design.limits import check_size
from modelavg.exceptions import DataWarning, listing, warn

#: Whole numbers as text pass for labels up to this many; so do this many levels in few rows.
_FEW_LEVELS = 12

_EXPONENT = r"([eE][+-]?\d+)?"
_PLAIN = re.compile(rf"[+-]?(\d+\.?\d*|\.\d+){_EXPONENT}")
_DIGITS = rf"(\d{{1,3}}([.,\s'’]\d{{3}})+([.,]\d+)?|\d*[.,]?\d+{_EXPONENT})"
_FORMATTED = re.compile(rf"[(+−-]?[$€£¥]?\s*-?{_DIGITS}\s*[%$€£¥]?\)?")
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#N/A|#NV|###+|Err:\d+")
_MISSING = re.compile(r"[-.?*_–—]*|n\.?/?[ad]\.?|nan|null|missing|<na>|\.[a-z]", re.IGNORECASE)
#: The options of `read_csv` that read numbers with separators, and the numbers that each reads.
_SEPARATORS = {
    "decimal=','": rf"[+-]?\d*,?\d+{_EXPONENT}",
    "thousands=','": r"[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?",
    "thousands='.' and decimal=','": r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?",
}


def _texts(levels: Sequence[Any]) -> list[str]:
    """Enough levels to tell what a column holds. Strays such as "." sort to the ends."""
    picked = dict.fromkeys([*levels[:20], *levels[:: len(levels) // 2000 + 1], *levels[-20:]])
    is_text = any(isinstance(level, str) for level in picked)
    return [str(level).strip() for level in picked] if is_text else []


def check_no_markers(code: str, levels: Sequence[Any], otherwise: str = "") -> None:
    """Refuse a spreadsheet's error as a label, and a mark of a missing value among numbers."""
    texts = _texts(levels)
    markers = list(filter(_SPREADSHEET_ERROR.fullmatch, texts))
    others = [text for text in texts if not (_PLAIN.fullmatch(text) or text in markers)]
    if len(others) + len(markers) < len(texts) and all(map(_MISSING.fullmatch, others)):
        markers += others
    if markers:
        raise ValueError(
            f"{code!r} has the text {listing(markers, 3)} among its values. If that marks a "
            f"missing value, read the file with na_values={markers[:3]!r}. {otherwise}".strip()
        )


def check_not_numbers(code: str, levels: Sequence[Any], *, hint_factor: bool = True) -> None:
    """Refuse labels that are numbers read as text."""
    otherwise = f"If the values are labels, write C({code})." if hint_factor else ""
    check_no_markers(code, levels, otherwise)
    texts = [text for text in _texts(levels) if not _MISSING.fullmatch(text)]
    plain = list(filter(_PLAIN.fullmatch, texts))
    formatted = [text for text in texts if _FORMATTED.fullmatch(text) and text not in plain]
    words = [text for text in texts if text not in plain and text not in formatted]
    measured = len(plain) > _FEW_LEVELS or not all(text.lstrip("+-").isdigit() for text in plain)
    if len(plain + formatted) <= len(words) or not (formatted or measured):
        return
    remedy = "Write each as a plain number, such as -1234.5, and convert with pandas.to_numeric"
    if formatted and (options := _separators_for(plain + formatted)):
        remedy = f"Read the file with {', or with '.join(options[:2])}, as its author meant"
    raise ValueError(
        f"{code!r} looks like numbers but is text, because of values such as "
        f"{(formatted + words + plain)[0]!r}. {remedy}. {otherwise}".strip()
    )


def _separators_for(texts: list[str]) -> list[str]:
    """The options that read every one of the numbers. "1,234" alone leaves a choice."""
    fits = (key for key, form in _SEPARATORS.items() if all(re.fullmatch(form, t) for t in texts))
    return [key for key in fits if "'.'" not in key or any("." in text for text in texts)]


def check_label_types(code: str, new: Sequence[Any], fitted: Sequence[Any]) -> None:
    """Refuse new labels that differ from the fit's in type, as "7" does from 7."""
    if not new or not fitted:
        return
    if isinstance(fitted[0], tuple):  # several columns, crossed
        for some, known in zip(zip(*new), zip(*fitted)):
            check_label_types(code, some, known)
        return
    kinds = {_kind(label) for label in fitted}
    if not (strangers := [label for label in new if _kind(label) not in kinds]):
        return
    texts = set(map(str, fitted))
    if len(strangers) == len(new) or any(str(label) in texts for label in strangers):
        raise ValueError(
            f"{code!r} held {_kind(fitted[0])} when the model was fitted, such as {fitted[0]!r}, "
            f"and holds {_kind(strangers[0])} in the new rows, such as {strangers[0]!r}. Give it "
            "the type that it had, even for a new level."
        )


def _kind(label: Any) -> str:
    if isinstance(label, str):
        return "text (str)"
    if isinstance(label, numbers.Number | np.bool_):
        return "numbers (int or float)"
    return "timestamps" if isinstance(label, datetime.datetime) else f"{type(label).__name__}s"


def composed(label: Any) -> Any:
    """One form for the texts that Unicode holds to be the same, such as "é" and "e" with "´"."""
    if isinstance(label, str):
        return label if label.isascii() else unicodedata.normalize("NFC", label)
    return tuple(map(composed, label)) if isinstance(label, tuple) else label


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
    folded = pd.Index([_as_seen(str(level)) for level in levels])
    if not (alike := [level for level, twice in zip(levels, folded.duplicated(False)) if twice]):
        return []
    message = (
        f"{code!r} has levels that differ only in case or spaces, or a final stop: "
        f"{listing(alike)}. They are kept apart. If they are the same, give them one spelling."
    )
    return [warn(message, DataWarning)]


def _as_seen(text: str) -> str:
    """Without case, extra spaces, a final stop, or characters that do not print."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKC", text)
        text = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return " ".join(text.split()).casefold().rstrip(".") or text
