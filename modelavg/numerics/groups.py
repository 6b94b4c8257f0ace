"""Rows in groups, which are coded by whole numbers from 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelavg._typing import Array


def renumbered(codes: Array) -> Array:
    """The same groups in the same order, with no code unused."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def row_counts(masks: Array) -> Array:
    """The sum of each row, in under half the time that `sum` takes on short ones."""
    return np.einsum("ij->i", masks, dtype=np.intp)


def by_level(codes: Array, values: Array) -> Array:
    """For each group, the value in one of its rows."""
    by_code = np.zeros(codes.max() + 1, dtype=values.dtype)
    by_code[codes] = values
    return by_code


def lookup(codes: Array, values: Array, others: Array) -> Array:
    """For rows in the groups `others`, the value in a row of that group in `codes`, or else -1."""
    by_code = np.full(max(codes.max(), others.max(initial=0)) + 2, -1)
    by_code[codes] = values
    return by_code[others]


def is_nested(codes: Array, clusters: Array) -> bool:
    """Whether all the rows of each group are in one cluster."""
    return bool((by_level(codes, clusters)[codes] == clusters).all())


def crossed(first: Array, second: Array) -> Array:
    """The codes of the cells of two groupings."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def place_in_group(codes: Array) -> Array:
    """For each row, how many rows of its group come before it."""
    sizes, places = np.bincount(codes), np.empty(len(codes), dtype=int)
    firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    places[np.argsort(codes, kind="stable")] = np.arange(len(codes)) - firsts
    return places


def distinct_copies(codes: Array, origin: Array) -> Array:
    """The groups of a resample, whose rows copy those at `origin`. If whole groups were drawn, each
    copy of one is a group of its own, as another draw from the population would be."""
    times = np.bincount(origin)
    if times.max() < 2 or not is_nested(codes, times[origin]):
        return renumbered(codes)
    return renumbered(codes * times.max() + place_in_group(origin))


def indicators(codes: Array, values: Array, levels: int) -> Any:
    """A sparse (n, levels * q) matrix that holds each row's q `values` under its own level."""
    from scipy.sparse import csr_array

    n, q = values.shape
    columns = (codes.astype(np.int32)[:, None] * q + np.arange(q, dtype=np.int32)).ravel()
    starts = q * np.arange(n + 1, dtype=np.int32)
    return csr_array((values.ravel(), columns, starts), shape=(n, levels * q))


def along_last(matrix: Any, values: Array) -> Array:
    """A sparse matrix times the last axis of `values`."""
    product = np.ascontiguousarray((matrix @ values.reshape(-1, values.shape[-1]).T).T)
    return product.reshape(*values.shape[:-1], matrix.shape[0])
