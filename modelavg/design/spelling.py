"""When two pieces of text name the same factor or term."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache

from modelavg.design.limits import MAX_TERMS


def quote(column: Hashable) -> str:
    """A column's name as a formula has to spell it."""
    if isinstance(column, str) and column.isidentifier() and not keyword.iskeyword(column):
        return column
    return (
        f'Q("{column}")'
        if repr(column) == f"'{column}'" and '"' not in str(column)
        else f"Q({column!r})"
    )


def quoted_name(node: ast.AST | None) -> Hashable | None:
    """The name in `Q("name")`; None for any other node."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
            return name
    return None


def python_tree(code: str) -> ast.expr | None:
    """The syntax tree of a Python expression; None if it is not one."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None


class _Unquote(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = quoted_name(node)
        return (
            ast.Name(str(name)) if str(name).isidentifier() and name else self.generic_visit(node)
        )


@lru_cache(maxsize=2**14)
def factor_key(code: str) -> str:
    """One text for all spellings of a factor: spaces, kinds of quote and a needless Q()."""
    tree = None if code.isidentifier() else python_tree(code)
    return code.strip() if tree is None else ast.unparse(_Unquote().visit(tree))


@lru_cache(maxsize=2**14)
def _column_key(code: str, inside_c: bool) -> str:
    """The same, without spaces and with only the column of `Q("...")`, and perhaps of `C(...)`.

    Of a lag it keeps the variable and the number of periods.
    """
    match tree := python_tree(code):
        case ast.Call(func=ast.Name(id="C"), args=[inner, *_]) if inside_c:
            return _column_key(ast.unparse(inner), True)
        case ast.Call(func=ast.Name(id="lag" | "diff" as name), args=[inner, *rest]):
            rest += [keyword.value for keyword in tree.keywords if keyword.arg == "k"]
            periods = ast.unparse(rest[0]) if rest else 1
            return f"{name}({_column_key(ast.unparse(inner), False)},{periods})"
    return "".join(str(quoted_name(tree) or factor_key(code)).split())


def listed_lags(typed: str) -> list[str]:
    """The terms that an option means by `lags(x, 4)` or `lags(x, [1, 12])`; else `typed` alone."""
    match python_tree(typed) if typed.lstrip().startswith("lags") else None:
        case ast.Call(func=ast.Name(id="lags"), args=[inner, *rest], keywords=keywords):
            with suppress(ValueError, TypeError, IndexError):
                count = ast.literal_eval([*rest, *(k.value for k in keywords if k.arg == "k")][0])
                periods = range(1, min(count, MAX_TERMS) + 1) if isinstance(count, int) else count
                return [f"lag({ast.unparse(inner)}, {k})" for k in periods] or [typed]
    return [typed]


def find_term(typed: str, terms: Sequence[tuple[str, ...]]) -> str:
    """The name of the term that is meant; `typed` itself if it means none, or several."""
    outside_brackets = r":(?![^(\[]*[)\]])"
    for factors in (re.split(outside_brackets, str(typed)), [str(typed)], [quote(typed)]):
        exact, loose = set(map(factor_key, factors)), {_column_key(c, False) for c in factors}
        matches = [term for term in terms if set(map(factor_key, term)) == exact]
        matches = matches or [
            term for term in terms if {_column_key(c, True) for c in term} == loose
        ]
        if len(matches) == 1 and isinstance(typed, str):
            return ":".join(matches[0])
    return typed
