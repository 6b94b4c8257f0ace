"""A formula's text, expanded into terms in the order typed.

patsy parses; the operators are applied here, by its rules. Its own evaluator recurses once for
each term, takes quadratic time, knows no dot and expands a product of any size.
"""

from __future__ import annotations

import re
import tokenize
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from patsy import PatsyError

from modelavg.design.hints import check_habits
from modelavg.design.limits import MAX_PRODUCTS, MAX_TERMS, check_terms
from modelavg.design.patsy_internals import code_of, parse_formula

#: A term, as the code of its factors.
Factors = tuple[str, ...]


@dataclass(frozen=True)
class Formula:
    """An expanded formula."""

    response: str
    terms: tuple[Factors, ...]
    intercept: bool
    #: Factors after a minus sign that took nothing away, and may be misspelt.
    unmatched: tuple[str, ...] = ()

    @property
    def factors(self) -> list[str]:
        """The code of each factor on the right, once."""
        return list(dict.fromkeys(code for term in self.terms for code in term))


@dataclass
class _Sum:
    terms: dict[frozenset[str], Factors] = field(default_factory=dict)
    #: Whether the intercept was added or removed; None if it was not mentioned.
    intercept: bool | None = None

    def extend(self, terms: Iterable[Factors]) -> _Sum:
        for term in terms:
            self.terms.setdefault(frozenset(term), term)
            check_terms(len(self.terms))
        return self


class Parser:
    """Expands formulas, giving a factor or term in all of them the spelling it had first."""

    def __init__(
        self,
        dot: Callable[[str], list[str]],
        expand: Callable[[str], list[str]],
        key: Callable[[str], str],
    ) -> None:
        """`dot` gives the factors in "." for a response, and `expand` those in any other code.
        `key` gives one text for all the spellings of a factor."""
        self._dot, self._codes, self._key = dot, expand, key
        self._factors: dict[str, str] = {}
        self._terms: dict[frozenset[str], Factors] = {}
        self._response = ""
        self._unmatched: list[str] = []
        self._products = 0

    def response_of(self, text: str) -> str:
        """The code of a formula's response."""
        return self._only_factor(self._expand(_syntax_tree(text, 2).args[0]), text)

    def parse(self, text: str, response: str | None = None) -> Formula:
        """Expand one formula, or only a right-hand side if `response` is given."""
        tree = _syntax_tree(text, 2 if response is None else 1)
        self._response, self._unmatched, self._products = "", [], 0
        try:
            self._response = response or self._only_factor(self._expand(tree.args[0]), text)
            right = self._expand(tree.args[-1])
        except RecursionError:
            raise ValueError("The formula is nested too deeply. Write it as a sum.") from None
        if any(self._response in term for term in right.terms):
            raise ValueError(
                f"The response {self._response!r} is also on the right of ~. Remove it there."
            )
        terms = tuple(self._terms.setdefault(key, term) for key, term in right.terms.items())
        if not terms and right.intercept is False:
            raise ValueError(f"{text!r} has no terms and no intercept. Add a term, or write ~ 1.")
        return Formula(self._response, terms, right.intercept is not False, tuple(self._unmatched))

    @staticmethod
    def _only_factor(left: _Sum, text: str) -> str:
        factors = [code for term in left.terms.values() for code in term]
        if len(factors) != 1 or left.intercept is not None:
            raise ValueError(
                f"The left of ~ must be one response, not {text.split('~')[0].strip()!r}. Put "
                "arithmetic inside I(); for a binomial, give the successes and pass trials=."
            )
        return factors[0]

    def _expand(self, node: Any) -> _Sum:
        # A long sum is a tree that leans left: walk down that side without recursion.
        pending = []
        while len(node.args) == 2:
            pending.append(node)
            node = node.args[0]
        result = self._operand(node)
        for operation in reversed(pending):
            result = self._apply(operation, result)
        return result

    def _operand(self, node: Any) -> _Sum:
        # patsy takes a column named inf or nan for a number.
        if node.type == "PYTHON_EXPR" or (node.type == "NUMBER" and code_of(node).isalpha()):
            is_dot = code_of(node) == "." and self._response
            codes = self._dot(self._response) if is_dot else self._codes(code_of(node))
            return _Sum().extend((self._factors.setdefault(self._key(c), c),) for c in codes)
        if node.type in ("ZERO", "ONE"):
            return _Sum(intercept=node.type == "ONE")
        if node.type == "+":
            return self._expand(node.args[0])
        if node.type == "-" and node.args[0].type in ("ZERO", "ONE"):
            return _Sum(intercept=node.args[0].type == "ZERO")
        raise _not_a_term(node)

    def _apply(self, node: Any, left: _Sum) -> _Sum:
        if node.type == "**":
            return self._power(node, left)
        if node.type == "~":
            raise _not_a_term(node)
        right = self._expand(node.args[1])
        if node.type in "+-" and (right.intercept or node.args[1].type == "ZERO"):
            left.intercept = right.intercept == (node.type == "+")
        if node.type == "+":
            return left.extend(right.terms.values())
        if node.type == "-":
            for key, term in right.terms.items():
                if left.terms.pop(key, None) is None:
                    self._unmatched.extend(term)
            return left
        if left.intercept or right.intercept:
            raise _not_a_term(node)
        first, second = list(left.terms.values()), list(right.terms.values())
        if node.type == "/":
            whole = tuple(code for term in first for code in term)
            return _Sum().extend(first).extend(self._cross([whole], second))
        result = _Sum().extend(first + second if node.type == "*" else ())
        return result.extend(self._cross(first, second))

    def _power(self, node: Any, left: _Sum) -> _Sum:
        exponent = code_of(node.args[1])
        base = list(left.terms.values())
        if len(base) == 1:
            name = ":".join(base[0])
            raise ValueError(
                f"In a formula, {name}**{exponent} crosses {name} with itself and gives {name}. "
                f"Write I({name}**{exponent}) for the power."
            )
        digits = exponent.strip("() ")
        if left.intercept or not digits.isdecimal() or int(digits) < 1:
            raise _not_a_term(node)
        result, highest = _Sum().extend(base), base
        for _ in range(1, min(int(digits), len(base))):
            highest = list(_Sum().extend(self._cross(base, highest)).terms.values())
            result.extend(highest)
        return result

    def _cross(self, first: list[Factors], second: list[Factors]) -> Iterable[Factors]:
        self._products += len(first) * len(second)
        if self._products > MAX_PRODUCTS:
            raise ValueError(
                f"Expanding the formula takes more than {MAX_PRODUCTS:,} products, and the limit "
                f"is {MAX_TERMS:,} terms. Use fewer variables, or interactions of lower order."
            )
        return (tuple(dict.fromkeys(a + b)) for a in first for b in second)


def _not_a_term(node: Any) -> ValueError:
    return ValueError(
        f"{code_of(node)[:200]!r} is not a term of a formula. Put arithmetic "
        "inside I(), as in I(2 * x), and use ~ once."
    )


def _syntax_tree(text: str, sides: int) -> Any:
    if not isinstance(text, str):
        raise TypeError(f"A formula must be a string such as 'y ~ a + b', not {text!r:.80}.")
    check_habits(text)
    try:
        tree = parse_formula(re.sub(r"[\r\n\xa0]", " ", text))
    except (PatsyError, SyntaxError, tokenize.TokenError, AssertionError) as error:
        reason = error.message if isinstance(error, PatsyError) else "it is not valid Python"
        raise ValueError(
            f"The formula {text[:200]!r} cannot be read: {reason}. Check its brackets, quotes "
            "and operators."
        ) from None
    if len(tree.args) > sides:
        raise ValueError("It takes only the right-hand side of a formula, such as 'a + b'.")
    if len(tree.args) < sides:
        raise ValueError(f"The formula {text[:200]!r} has no response. Write it as 'y ~ a + b'.")
    return tree
