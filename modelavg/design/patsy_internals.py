"""Every use of patsy that its manual does not cover. Check this file when patsy changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import patsy
from patsy.categorical import _CategoricalBox as DeclaredFactor
from patsy.contrasts import code_contrast_matrix
from patsy.origin import Origin
from patsy.parse_formula import parse_formula
from patsy.redundancy import pick_contrasts_for_term
from patsy.splines import BS
from patsy.state import Standardize
from patsy.util import SortAnythingKey, no_pickling

from modelavg._typing import Array

#: `DeclaredFactor` is what `C()` returns, with `data`, `contrast` and `levels`. `parse_formula`
#: gives a tree of nodes, each with a `type` (an operator or a kind of leaf) and its `args`.
__all__ = ["DeclaredFactor", "SortAnythingKey", "parse_formula"]


def code_of(node: Any) -> str:
    """The text of a node of the parsed formula. That of a factor has patsy's spacing."""
    return str(node.token.extra if node.type == "PYTHON_EXPR" else node.origin.relevant_code())


def codings(term: Sequence[str], numeric: set[str], coded: set[Any]) -> list[dict[str, bool]]:
    """For each block of a term's columns, whether each categorical factor is coded in full.

    `coded` records what earlier terms span, and is updated.
    """
    return list(pick_contrasts_for_term(patsy.Term(term), numeric, coded))


def contrast_matrix(contrast: Any, levels: Sequence[Any], full: bool) -> patsy.ContrastMatrix:
    """The coding of a factor, from whatever `C()` accepts as a contrast."""
    return code_contrast_matrix(full, levels, contrast, default=patsy.Treatment)


def transform_class(function: Any) -> type | None:
    """The class behind a stateful transform, such as `center`; None for any other function."""
    kind = getattr(function, "__patsy_stateful_transform__", None)
    return _Standardize if kind is Standardize else kind


def domain(transform: Any) -> tuple[float, float]:
    """The interval on which a fitted transform is defined."""
    if isinstance(transform, BS):
        return float(transform._all_knots[0]), float(transform._all_knots[-1])
    return -np.inf, np.inf


def refuses_pickling(value: Any) -> bool:
    """Whether this is one of patsy's objects that raise an error when pickled."""
    return isinstance(value, Origin) or getattr(type(value), "__getstate__", None) is no_pickling


class _Standardize(Standardize):
    """patsy's transform, without its loop over the rows."""

    def memorize_chunk(self, x: Array, *args: Any, **kwargs: Any) -> None:
        x = np.asarray(x, dtype=float).reshape(len(x), -1)
        self.current_n, self.current_mean = len(x), x.mean(axis=0)
        self.current_M2 = ((x - self.current_mean) ** 2).sum(axis=0)
