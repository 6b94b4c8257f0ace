"""The likely cause of a name that is not found: a misread file, or a habit from R."""

from __future__ import annotations

import difflib
import re
from collections.abc import Hashable, Iterable

from modelavg.design.spelling import quote
from modelavg.exceptions import listing

_STRINGS = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_SPLINE = "Write cr(x, df=4) for a natural spline, or bs(x, df=4) for a B-spline."
_LAG = "Write lag(x, 1), or lags(x, 4) for four terms."
_ABSORB = "To absorb fixed effects, pass them beside the formula: absorb=['firm', 'year']."
_INSTRUMENTS = (
    "For instruments, make the endogenous variable an ordinary term and pass "
    "family=IV(endogenous=['educ'], instruments='z1 + z2')."
)
_RANDOM = (
    "A random effect is a term of the main formula's sum, in its own brackets: y ~ x + (1 | g). "
    "For fixed effects, use absorb='g'. For a logical or, write I(a | b)."
)
_R_FUNCTIONS = {
    "factor": "Write C(x) for a factor.",
    "as.factor": "Write C(x) for a factor.",
    "ordered": "Write C(x, Poly) for an ordered factor.",
    "relevel": "Write C(x, Treatment('level')) to choose the reference level.",
    "as.numeric": "Write x.astype(float).",
    "as.integer": "Write x.astype(int).",
    "is.na": "Write x.isna().",
    "poly": "Write x + I(x**2) for a polynomial, or bs(x, df=4) for a spline.",
    "offset": "Pass it beside the formula, as in offset='log(effort)'.",
    "cbind": "For a binomial response write successes ~ ... and pass trials='name'.",
    "Surv": "Write time ~ ... and pass family=Cox('event').",
    "strata": "Pass it to the family, as in Cox('event', strata='name').",
    "ifelse": "Write np.where(condition, a, b).",
    "interaction": "Write a:b.",
    "c": "Write a list, such as [1, 2].",
    "cut": "Write pd.cut(x, [0, 10, 20]), with pandas imported as pd.",
    "l": _LAG,
    "L": _LAG,
    "d": "Write diff(x).",
    "i": "Write C(x) for a factor.",
    "ln": "Write log(x).",
    "ns": _SPLINE,
    "s": _SPLINE,
}


def absent_column(name: Hashable, columns: Iterable[Hashable], place: str = "the data") -> str:
    """The message for a column that is not there, with the closest name or the likely cause."""
    known = list(columns)
    folded = {_folded(str(column)): column for column in known}
    joined = [s for s in ";\t|," for c in known if s in str(c) and name in re.split(r"\W", str(c))]
    hint = ""
    if name in ("EntityEffects", "TimeEffects", "FixedEffects"):
        hint = f"That is linearmodels' syntax. {_ABSORB} "
    elif joined:
        hint = f"Its header was not split: read the file with sep={joined[0]!r}. "
    elif close := difflib.get_close_matches(_folded(str(name)), folded, n=1):
        closest = folded[close[0]]
        written = "" if quote(closest) == closest else f", written {quote(closest)} in a formula"
        hint = f"Did you mean {closest!r}{written}? "
        if str(closest) != str(closest).strip():
            hint = f"Did you mean {closest!r}? Remove the spaces with data.columns.str.strip(). "
    if len(known) <= 2 and not hint or any(str(c).startswith("Unnamed: ") for c in known[1:]):
        hint += "If the data come from a file, check read_csv's sep= and skiprows=. "
    return f"There is no column {name!r} in {place}. {hint}The columns are: {listing(known)}."


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def unknown_function(name: str) -> str:
    """The message for a function that is not defined."""
    remedy = _R_FUNCTIONS.get(name, "Define or import it before the call, or see eval_env=.")
    return f"The formula calls {name}(), which is not defined. {remedy}"


def check_habits(formula: str) -> None:
    """Refuse R's syntax, which Python would reject obscurely or read as something else."""
    code = _STRINGS.sub('""', formula)
    if ticked := re.search(r"`([^`]*)`", code):
        raise ValueError(f"Backticks do not quote names here. Write Q({ticked[1]!r}).")
    _check_panel_syntax(code)
    if "^" in code:
        power = re.search(r"(?<![\w.])(\w+)\s*\^\s*(-?[\w.]+)", code)
        example = f"I({power[1]}**{power[2]})" if power else "I(x**2)"
        raise ValueError(
            f"In {formula[:200]!r}, ^ is not a power: Python reads it as exclusive or. "
            f"Write {example} for a power, as in I(x**2), or (a + b)**2 for interactions."
        )
    if "||" in code:
        raise ValueError(random_effect(formula))
    if "%in%" in code:
        raise ValueError("%in% is R's. Write a/b to nest b in a, or x.isin([1, 2]) to test values.")
    if dotted := re.search(r"(?<![\w.])((?:as|is)\.\w+)\s*\(", code):
        raise ValueError(unknown_function(dotted[1]))


def _check_panel_syntax(code: str) -> None:
    if re.search(r"\[[^\[\]]*[\w)]\s*~[^\[\]]*\]", code):
        raise ValueError(f"[endogenous ~ instruments] is linearmodels' syntax. {_INSTRUMENTS}")
    outside, count = code, 1
    while count:
        outside, count = re.subn(r"\([^()]*\)|\[[^\[\]]*\]", "", outside)
    if "|" in outside:
        parts = outside.split("|")[1:]
        remedies = dict.fromkeys(_INSTRUMENTS if "~" in part else _ABSORB for part in parts)
        raise ValueError(
            f"A formula in parts, split by |, is fixest's syntax. {' '.join(remedies)}"
        )


def random_effect(code: str) -> str:
    """The message for a term with a bar in it."""
    return f"The bar in {code[:200]!r} is not understood. {_RANDOM}"


def unquoted_column(formula: str, columns: Iterable[Hashable]) -> str:
    """Advice, if the formula holds without Q() a column name that needs it."""
    code = _STRINGS.sub('""', formula)
    odd = [c for c in columns if isinstance(c, str) and quote(c) != c and c == c.strip()]
    for column in sorted(odd, key=len, reverse=True):
        if column and column in code and re.search(rf"(?<!\w){re.escape(column)}(?!\w)", code):
            return f"The column {column!r} is not a Python name: write {quote(column)}."
    return ""
