"""Designs that have a column for each coefficient of several equations, or one more column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from modelavg._typing import Array
from modelavg.design.coding import Term
from modelavg.design.design import Design, Listing
from modelavg.design.encoder import Rows
from modelavg.design.limits import check_size
from modelavg.exceptions import listing


def with_intercept(design: Design) -> Design:
    """The design with an intercept in every model, for a family that has one in another form."""
    if design.intercept is None:
        design = _widened(design, _and_ones, (*design.columns, "Intercept"), design.terms)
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
    side = prefixed(design.equations[role], prefix)
    width, count = len(design.columns), len(design.terms)

    def moved(term: Term) -> Term:
        return replace(
            term,
            columns=tuple(width + column for column in term.columns),
            parents=frozenset(count + parent for parent in term.parents),
            leans_on=frozenset(count + other for other in term.leans_on),
        )

    sides = {**design.encoder.prefixed, prefix: side.encoder.regressors}
    design = replace(design, encoder=replace(design.encoder, prefixed=sides))
    terms = (*design.terms, *map(moved, side.terms))
    joined = _widened(design, partial(_and_equation, role), design.columns + side.columns, terms)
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
    joined = _widened(design, partial(_tiled, len(prefixes)), columns, terms)
    if (listed := design.listing) is None:
        return joined
    return replace(joined, listing=replace(listed, columns=np.tile(listed.columns, len(prefixes))))


def _widened(
    design: Design,
    widen: Callable[[Rows], Array],
    columns: tuple[str, ...],
    terms: tuple[Term, ...],
) -> Design:
    widest = max(terms, key=lambda term: len(term.columns), default=Term("Intercept", ()))
    check_size(len(design.endog), len(columns), widest.name)
    for names in (columns, [term.name for term in terms]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{listing(twice)} would name two coefficients. Rename that column of the data."
            )
    sample = replace(design.sample, exog=widen(design.sample))
    encoder = replace(design.encoder, widenings=(*design.encoder.widenings, widen))
    return replace(design, sample=sample, columns=columns, terms=terms, encoder=encoder)


def _padded(mask: Array, width: int) -> Array:
    return np.pad(mask, ((0, 0), (0, width - mask.shape[1])), constant_values=True)


def _and_ones(rows: Rows) -> Array:
    return np.column_stack([rows.exog, np.ones(len(rows.index))])


def _and_equation(role: str, rows: Rows) -> Array:
    return np.hstack([rows.exog, rows.equations[role]])


def _tiled(copies: int, rows: Rows) -> Array:
    return np.tile(rows.exog, copies)
