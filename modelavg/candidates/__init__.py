"""Which models there are, as masks over terms, and the priors on them. Nothing here sees y."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from modelavg.candidates.base import Candidates
from modelavg.candidates.listed import ListedTerms
from modelavg.candidates.nested import Nested
from modelavg.candidates.subsets import AllSubsets
from modelavg.candidates.terms import names_of
from modelavg.exceptions import check_choice


def as_candidates(value: Any) -> Candidates:
    """What the `candidates` argument stands for."""
    if isinstance(value, str):
        also = "an AllSubsets, Nested or PenalizedPath, or a list of lists of terms"
        check_choice("candidates", value, ("all", "nested"), also=also)
        return AllSubsets() if value == "all" else Nested()
    if isinstance(value, Candidates):
        return value
    named = isinstance(value, Mapping)
    items = value.values() if named else value
    lists = list(items) if isinstance(items, Iterable) else []
    if not lists or any(isinstance(item, str) for item in lists):
        raise TypeError(
            f"candidates={value!r} is not understood. Give 'all', 'nested', AllSubsets(...), "
            "Nested(...), PenalizedPath(...) or lists of terms such as [['x1'], ['x1', 'x2']]. "
            "For a list of formulas, use ModelAverage.from_formulas."
        )
    names = tuple(map(str, value)) if named else None
    return ListedTerms(tuple(names_of(item, "candidates") for item in lists), names)
