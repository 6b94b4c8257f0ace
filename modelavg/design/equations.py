"""Designs that have a column for each coefficient of several equations, or one more column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.design import Design, Encoder, Listing, Rows, Term
from modelavg.design.limits import check_size
from modelavg.design.variables import RawVariables
from modelavg.exceptions import listing


@dataclass(frozen=True)
class WidenedEncoder:
    """Codes rows as `inner` does, and then lays out the wider design's columns."""

    inner: Encoder
    widen: Callable[[Rows], Array]
    #: The encoder of a second equation, whose terms' names begin with `prefix`.
    second: Encoder | None = None
    prefix: str = ""

    def encode(self, data: Any, skipped: Collection[str] = ()) -> Rows:
        rows = self.inner.encode(data, skipped)
        return replace(rows, exog=self.widen(rows))

    def variables(self, source: pd.DataFrame, positions: Array) -> RawVariables:
        return self.inner.variables(source, positions)

    def recode(self, frame: pd.DataFrame, rows: Rows) -> Rows:
        rows = self.inner.recode(frame, rows)
        return replace(rows, exog=self.widen(rows))

    def factors(self, terms: Collection[str]) -> set[str]:
        own = {term.removeprefix(self.prefix) for term in terms if term.startswith(self.prefix)}
        return self.inner.factors(terms) | (self.second.factors(own) if self.second else set())

    def term_name(self, typed: str) -> str:
        if self.second is not None and typed.startswith(self.prefix):
            return self.prefix + self.second.term_name(typed.removeprefix(self.prefix))
        return self.inner.term_name(typed)


def with_intercept(design: Design) -> Design:
    """The design with an intercept in every model, for a family that has one in another form."""
    if design.intercept is None:
        encoder = WidenedEncoder(design.encoder, _and_ones)
        design = _widened(design, encoder, (*design.columns, "Intercept"), design.terms)
        design = replace(design, intercept=len(design.columns) - 1)
    if design.listing is None:
        return design
    columns = _padded(design.listing.columns, len(design.columns))
    columns[:, design.intercept] = True
    return replace(design, listing=replace(design.listing, columns=columns))


def prefixed(design: Design, prefix: str) -> Design:
    """The same design, with `prefix` before the names of its columns and terms."""
    terms = tuple(replace(term, name=prefix + term.name) for term in design.terms)
    return replace(design, columns=tuple(prefix + name for name in design.columns), terms=terms)


def with_equation(design: Design, role: str, prefix: str) -> Design:
    """The design followed by one of its side formulas, whose terms are terms of their own.

    Listed formulas all get the whole of that side formula.
    """
    side, width, count = (
        prefixed(design.equations[role], prefix),
        len(design.columns),
        len(design.terms),
    )

    def moved(term: Term) -> Term:
        needs = (frozenset(count + t for t in own) for own in (term.parents, term.leans_on))
        return Term(term.name, tuple(width + column for column in term.columns), *needs)

    encoder = WidenedEncoder(design.encoder, partial(_and_equation, role), side.encoder, prefix)
    terms = (*design.terms, *map(moved, side.terms))
    joined = _widened(design, encoder, design.columns + side.columns, terms)
    if (listed := design.listing) is None:
        return joined
    masks = _padded(listed.terms, len(terms)), _padded(listed.columns, len(joined.columns))
    return replace(joined, listing=Listing(listed.labels, *masks))


def repeated(design: Design, prefixes: Sequence[str]) -> Design:
    """The design once for each prefix. A term has its columns in every copy."""
    width, copies = len(design.columns), range(len(prefixes))
    terms = tuple(
        replace(term, columns=tuple(width * k + c for k in copies for c in term.columns))
        for term in design.terms
    )
    columns = tuple(prefix + name for prefix in prefixes for name in design.columns)
    encoder = WidenedEncoder(design.encoder, partial(_tiled, len(prefixes)))
    joined = _widened(design, encoder, columns, terms)
    if (listed := design.listing) is None:
        return joined
    return replace(joined, listing=replace(listed, columns=np.tile(listed.columns, len(prefixes))))


def _widened(
    design: Design, encoder: WidenedEncoder, columns: tuple[str, ...], terms: tuple[Term, ...]
) -> Design:
    widest = max(terms, key=lambda term: len(term.columns), default=Term("Intercept", ()))
    check_size(len(design.endog), len(columns), widest.name)
    for names in (columns, [term.name for term in terms]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{listing(twice)} would name two coefficients. Rename that column of the data."
            )
    sample = replace(design.sample, exog=encoder.widen(design.sample))
    return replace(design, sample=sample, columns=columns, terms=terms, encoder=encoder)


def _padded(mask: Array, width: int) -> Array:
    return np.pad(mask, ((0, 0), (0, width - mask.shape[1])), constant_values=True)


def _and_ones(rows: Rows) -> Array:
    return np.column_stack([rows.exog, np.ones(len(rows.index))])


def _and_equation(role: str, rows: Rows) -> Array:
    return np.hstack([rows.exog, rows.equations[role]])


def _tiled(copies: int, rows: Rows) -> Array:
    return np.tile(rows.exog, copies)
