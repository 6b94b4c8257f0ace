"""Which rows train and which test, in each fold."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import check_count

#: The positions of a fold's training rows and test rows.
Split = tuple[Array, Array]


def check_folds(argument: str, folds: Any) -> None:
    if isinstance(folds, str | type) or not hasattr(folds, "split"):
        try:
            check_count(argument, folds, 2)
        except TypeError:
            raise TypeError(
                f"{argument} must be a whole number, or a splitter with a split() method such as "
                f"scikit-learn's TimeSeriesSplit(5), not {folds!r:.60}."
            ) from None


def make_splits(
    folds: Any, fitter: DesignFitter, clusters: Array | None, origin: Array | None, seed: int
) -> list[Split]:
    """Positions of the training and test rows of each fold: blocks of time, or else random.

    In a resample, `origin` says which row of the first sample each row copies. `clusters` is by
    row of the first sample; random folds take the family's own groups by default. Copies of a row,
    like the rows of a cluster, stay together.
    """
    design = fitter.design
    rows = np.arange(len(design.endog)) if origin is None else origin
    distinct, first, copy_of = np.unique(rows, return_index=True, return_inverse=True)
    if hasattr(folds, "split"):
        groups = None if clusters is None else clusters[distinct]
        masks = _from_splitter(folds, design.sample.exog[first], design.endog[first], groups)
        return [(np.flatnonzero(a[copy_of]), np.flatnonzero(b[copy_of])) for a, b in masks]
    groups = None if clusters is None else clusters[rows]
    if design.is_timed and (steps := time_steps(design, groups)) is not None:
        return _holding_out(steps * folds // (steps.max() + 1))
    remedy = "Use fewer folds."
    if groups is None and (groups := fitter.clusters) is not None:
        remedy = "By default they are the model's groups. Use fewer folds, or pass clusters=."
    codes = copy_of if groups is None else np.unique(groups, return_inverse=True)[1]
    count = int(codes.max()) + 1
    if count < (folds if origin is None else 2):
        what = "rows" if groups is None else "clusters"
        raise ValueError(f"There are {folds} folds but only {count} {what}. {remedy}")
    return _holding_out(np.random.default_rng(seed).permutation(count)[codes] % folds)


def in_blocks_of_time(design: Design, clusters: Array | None, origin: Array | None) -> bool:
    """Whether `make_splits` cuts a number of folds by time."""
    groups = clusters if clusters is None or origin is None else clusters[origin]
    return design.is_timed and time_steps(design, groups) is not None


def _holding_out(fold: Array) -> list[Split]:
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def time_steps(design: Design, clusters: Array | None) -> Array | None:
    """Each row's stretch of time, from 0: its period, or its run of periods in one cluster.

    None if time cannot make the folds: with under three stretches, or if the clusters cut across
    the periods, as a panel's units do. A cluster is then held out with all its past.
    """
    _, first, steps = np.unique(design.periods(), return_index=True, return_inverse=True)
    if clusters is not None:
        if (clusters[first][steps] != clusters).any():
            return None
        steps = np.cumsum(np.diff(clusters[first], prepend=clusters[first[0]]) != 0)[steps]
    return steps if steps.max() >= 2 else None


def rolling_origin(folds: int, steps: Array, periods: Array, horizon: int) -> list[Split]:
    """The later half of the time in blocks, each with the rows known `horizon` periods before."""
    start = (steps.max() + 2) // 2
    block = (steps - start) * folds // (steps.max() + 1 - start)
    tests = [np.flatnonzero(block == k) for k in np.unique(block[steps >= start])]
    splits = [(np.flatnonzero(periods <= periods[test].min() - horizon), test) for test in tests]
    if not len(splits[0][0]):
        raise ValueError(
            f"horizon={horizon} leaves no rows to train on: only {start} periods come before the "
            "first that is tested. Lower it."
        )
    return splits


def most_folds(fitter: DesignFitter) -> int:
    """The number of rows, or of the family's own groups."""
    return fitter.nobs if fitter.clusters is None else len(np.unique(fitter.clusters))


def unfit_in_fold(number: int, terms: str) -> ValueError:
    return ValueError(
        f"Without the rows of fold {number + 1}, a candidate that holds {terms} cannot be fitted: "
        "a level occurs only in that fold, or too few rows remain. Merge rare levels, put the "
        "term in `keep`, bound the size with AllSubsets(max_size=...), or use more folds."
    )


def lost_test_rows(splits: list[Split], usable: list[Any]) -> Array:
    """The test rows that their training rows cannot predict, unless that is all of them."""
    if not any(mask.any() for mask in usable):
        raise ValueError(
            "The kept terms cannot predict any test row from its fold's training rows, as when "
            "each cluster has its own kept effect. Take that term out, or use other folds."
        )
    return np.unique(np.concatenate([test[~mask] for (_, test), mask in zip(splits, usable)]))


def _from_splitter(splitter: Any, exog: Array, endog: Array, groups: Array | None) -> list[Split]:
    """The splitter's folds as masks. It is called as scikit-learn calls one."""
    arguments = (exog, endog) if groups is None else (exog, endog, groups)
    if len(inspect.signature(splitter.split).parameters) == 1:
        arguments = arguments[:1]  # type: ignore[assignment]
    masks = []
    for number, parts in enumerate(splitter.split(*arguments), 1):
        train, test = np.zeros((2, len(endog)), dtype=bool)
        try:
            train[parts[0]] = test[parts[1]] = True
        except IndexError:
            raise ValueError(
                f"Fold {number} of the splitter does not index the sample, which has "
                f"{len(endog):,} rows once those with missing values are dropped."
            ) from None
        if (train & test).any() or not (train.any() and test.any()):
            raise ValueError(
                f"Fold {number} of the splitter must have some training rows and some test rows, "
                "and no row among both."
            )
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise ValueError(
                f"Fold {number} of the splitter has rows of one cluster on both sides. Use a "
                "splitter that keeps groups whole, such as GroupKFold, or a number of folds."
            )
        masks.append((train, test))
    if not masks:
        raise ValueError("The splitter gave no folds.")
    return masks
