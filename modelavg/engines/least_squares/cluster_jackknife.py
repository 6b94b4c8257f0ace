"""How least-squares coefficients change when one cluster is left out, without fitting again."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import FULL_LEVERAGE, chunks

#: A cluster whose leverages sum to less than this leaves every direction well identified.
_LIGHT = 0.25


def leave_cluster_out(
    basis: Array, resid: Array, params: Array, groups: Array, n_kept: int
) -> Array:
    """b_(g) - b for each cluster g, where b are the `params` of the orthonormal `basis`.

    That is -Q_g'(I - Q_g Q_g')^-1 e_g. With the SVD Q_g = U S V' it is -V S/(1 - S^2) U' e_g, which
    also shows the directions that the cluster alone identifies.
    """
    changes = np.empty((groups.max() + 1, basis.shape[1]))
    light = np.bincount(groups, np.einsum("ij,ij->i", basis, basis)) < _LIGHT
    for clusters, rows in _by_size(groups, light, basis.shape[1]):
        block = basis[rows].transpose(0, 2, 1)
        changes[clusters] = -_without(block, block @ resid[rows][..., None])[..., 0]
    for clusters, rows in _by_size(groups, ~light, basis.shape[1]):
        left, values, right = np.linalg.svd(basis[rows], full_matrices=False)
        lost = 1 - values**2 < FULL_LEVERAGE
        gains = values / np.where(lost, np.inf, 1 - values**2)
        changes[clusters] = -((resid[rows][:, None] @ left * gains[:, None]) @ right)[:, 0]
        _forget(changes, clusters, right * lost[..., None], params, n_kept)
    return changes


def leave_cluster_out_iv(
    instruments: Array, exog: Array, resid: Array, params: Array, groups: Array, n_kept: int
) -> Array:
    """The same for two-stage least squares, with both stages fitted without the cluster.

    The `instruments` are orthonormal, and so is the projection of `exog` on them.
    """
    data = np.column_stack([exog, resid])
    products, changes = instruments.T @ data, np.empty((groups.max() + 1, exog.shape[1]))
    width, size = len(products), len(products) ** 2
    leverage, length = (
        np.bincount(groups, np.einsum("ij,ij->i", x, x)) for x in (instruments, exog)
    )
    # Their product bounds the square of what the cluster takes from Z'X, which is orthonormal.
    light = (leverage < _LIGHT) & (leverage * length < _LIGHT)
    for clusters, rows in _by_size(groups, light, width, size):
        block = instruments[rows].transpose(0, 2, 1)
        rest = products - block @ data[rows]
        normal = rest[..., :-1].transpose(0, 2, 1) @ _without(block, rest)
        changes[clusters] = np.linalg.solve(normal[..., :-1], normal[..., -1:])[..., 0]
    for clusters, rows in _by_size(groups, ~light, width, size):
        block = instruments[rows].transpose(0, 2, 1)
        values, vectors = np.linalg.eigh(np.eye(width) - block @ block.transpose(0, 2, 1))
        roots = np.sqrt(np.where(values < FULL_LEVERAGE, np.inf, values))
        rest = vectors.transpose(0, 2, 1) @ (products - block @ data[rows]) / roots[..., None]
        left, values, right = np.linalg.svd(rest[..., :-1], full_matrices=False)
        lost = values**2 < FULL_LEVERAGE
        steps = rest[:, None, :, -1] @ left / np.where(lost, np.inf, values)[:, None]
        changes[clusters] = (steps @ right)[:, 0]
        _forget(changes, clusters, right * lost[..., None], params, n_kept)
    return changes


def _without(block: Array, values: Array) -> Array:
    """(I - AA')^-1 `values`, where A is `block`: by Woodbury's identity if A has few columns."""
    (_, width, size), turned = block.shape, block.transpose(0, 2, 1)
    if width <= size:
        return np.linalg.solve(np.eye(width) - block @ turned, values)
    return values + block @ np.linalg.solve(np.eye(size) - turned @ block, turned @ values)


def _by_size(
    groups: Array, chosen: Array, width: int, least: int = 0
) -> Iterator[tuple[Array, Array]]:
    """Batches of the `chosen` clusters of one size, and their rows."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[chosen]):
        clusters = np.flatnonzero(chosen & (sizes == size))
        for part in chunks(len(clusters), max(size * width, least)):
            yield clusters[part], order[starts[clusters[part], None] + np.arange(size)]


def _forget(changes: Array, clusters: Array, lost: Array, params: Array, n_kept: int) -> None:
    """Move along the `lost` directions, which one cluster alone identifies, to no optional effect.

    An effect that rests on one cluster then has a t-ratio of about 1 at most, however large it is.
    """
    optional = lost[..., n_kept:]
    for k in np.flatnonzero(abs(optional).max(axis=(1, 2), initial=0) > 1e-7):
        left, values, right = np.linalg.svd(optional[k], full_matrices=False)
        without = (params + changes[clusters[k]])[n_kept:]
        steps = right @ without / np.where(values > 1e-7, values, np.inf)
        changes[clusters[k]] -= left @ steps @ lost[k]
