"""Fit one learner to all the rows or to a fold, and make the folds."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from modelavg._typing import Array
from modelavg.exceptions import listing


def tags_of(learner: Any) -> Any:
    """A learner's scikit-learn tags, or the default ones if it is written without them."""
    return get_tags(learner if hasattr(learner, "__sklearn_tags__") else BaseEstimator())


def take_rows(learner: Any, X: Any, rows: Array, train: Array) -> Any:
    """Some rows of X. Of a precomputed kernel, only the training rows' columns are kept."""
    X = _safe_indexing(X, rows)
    return _safe_indexing(X, train, axis=1) if tags_of(learner).input_tags.pairwise else X


def fit_copy(
    learner: Any, X: Any, y: Array, weight: Array | None, rows: Array | None = None
) -> Any:
    """A copy of the learner, fitted to `rows` or to all."""
    if rows is not None:
        X, y = take_rows(learner, X, rows, rows), y[rows]
        weight = None if weight is None else weight[rows]
    learner = clone(learner)
    learner.fit(X, y, **({} if weight is None else dict.fromkeys(_weight_names(learner), weight)))
    return learner


def _weight_names(learner: Any, required: bool = True) -> list[str]:
    """The arguments of ``fit`` that take sample weights: in a pipeline, one for each step."""
    if not isinstance(learner, Pipeline) or get_config()["enable_metadata_routing"]:
        return ["sample_weight"] if required or has_fit_parameter(learner, "sample_weight") else []
    return [
        f"{name}__{argument}"
        for name, step in learner.steps
        for argument in _weight_names(step, required and step is learner[-1])
    ]


def make_folds(cv: Any, X: Any, y: Array, groups: Any, stratify: bool) -> list[tuple[Array, Array]]:
    """The training and test rows of each fold, with no group on both sides."""
    if groups is None:
        return list(check_cv(cv, y, classifier=stratify).split(X, y))
    if cv is None or isinstance(cv, int | np.integer):
        cv = (StratifiedGroupKFold if stratify else GroupKFold)(5 if cv is None else cv)
    folds, labels = list(check_cv(cv).split(X, y, groups)), pd.Index(np.ravel(groups))
    for train, test in folds:
        if len(shared := labels[test].intersection(labels[train])):
            raise ValueError(
                f"cv puts rows of the groups {listing(shared.tolist(), 3)} on both sides of a "
                "fold. Give cv a number, or a splitter such as GroupKFold."
            )
    return folds
