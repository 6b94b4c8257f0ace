"""Read and check what the averaging estimators are given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.exceptions import check_choice, listing


def named_learners(estimators: Any, reserved: Collection[str]) -> dict[str, Any]:
    """The learners by name, from a dict, a list of pairs, or a bare list."""
    pairs = _pairs(estimators)
    names = [name for name, _ in pairs]
    for name, learner in pairs:
        if not isinstance(name, str) or "__" in name or name in reserved or names.count(name) > 1:
            raise ValueError(
                f"estimators has a learner named {name!r}. Names must be distinct strings, "
                f"without '__', and none of {listing(reserved)}."
            )
        if isinstance(learner, type) or not all(hasattr(learner, a) for a in ("fit", "get_params")):
            raise TypeError(
                f"The learner {name!r} is {learner!r}. Give an instance of a scikit-learn "
                "estimator, such as Ridge()."
            )
    return dict(pairs)


def _pairs(estimators: Any) -> list[tuple[Any, Any]]:
    items = list(estimators.items()) if isinstance(estimators, Mapping) else estimators
    if not isinstance(items, list | tuple):
        raise TypeError(f"estimators must be a list or dict of learners, not {estimators!r}.")
    if not items:
        raise ValueError("estimators is empty. Give at least one learner.")
    if all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        return [tuple(item) for item in items]
    kinds = [type(item).__name__.lower() for item in items]
    counts = Counter(kinds)
    return [
        (kind if counts[kind] == 1 else f"{kind}-{kinds[: j + 1].count(kind)}", item)
        for j, (kind, item) in enumerate(zip(kinds, items))
    ]


def given_weights(weights: Any, names: list[str]) -> Array | None:
    """Weights that sum to 1, or None if cross-validation is to find them."""
    if weights is None or isinstance(weights, str):
        check_choice("weights", weights, ("equal", "cv"), also="a weight for each learner")
        return None if weights == "cv" else np.full(len(names), 1 / len(names))
    if isinstance(weights, Mapping | pd.Series):
        if set(weights.keys()) != set(names):
            raise ValueError(
                f"weights names {listing(weights.keys())}, but the learners are "
                f"{listing(names)}. Give one weight for each."
            )
        weights = [weights[name] for name in names]
    values = _non_negative("weights", weights, len(names), "learner")
    return values / values.sum()


def row_weights(sample_weight: Any, rows: int) -> Array | None:
    """Sample weights as floats, if there are any."""
    if sample_weight is None:
        return None
    return _non_negative("sample_weight", sample_weight, rows, "row")


def _non_negative(argument: str, given: Any, count: int, each: str) -> Array:
    try:
        values = np.asarray(given).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must hold a number for each {each}: {error}.") from None
    if values.shape != (count,):
        raise ValueError(
            f"{argument} has shape {values.shape}. Give {count:,} numbers, one for each {each}."
        )
    bad = values[~np.isfinite(values) | (values < 0)]
    if bad.size:
        raise ValueError(f"{argument} holds {listing(bad.tolist(), 3)}. Give finite numbers ≥ 0.")
    if not values.any():
        raise ValueError(f"{argument} is all zero. Give at least one {each} a positive weight.")
    return values
