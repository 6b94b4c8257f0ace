"""The user's names and labels for coefficients and terms, in tables and plots."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from modelavg.exceptions import listing
from modelavg.results import tables
from modelavg.results.estimates import AveragedEstimates

Labels = Mapping[str, str]


def resolve_names(
    argument: str, names: Any, average: AveragedEstimates, also: Sequence[str] = ()
) -> list[str]:
    """The user's names as the fit spells them: spaces do not matter, nor ``Q("")`` or ``C()``."""
    fitter = average.fitter
    known = dict.fromkeys(
        filter(None, [*fitter.names, *fitter.coefficient_terms, *tables.folds(average), *also])
    )
    by_key: dict[str, list[str]] = {}
    for name in known:
        by_key.setdefault(_key(name), []).append(name)
    found = [[name] if name in known else by_key.get(_key(name), []) for name in names]
    if unknown := [name for name, matches in zip(names, found) if len(matches) != 1]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the coefficients and terms are "
            f"{listing(known, 30)}."
        )
    return [matches[0] for matches in found]


def _key(name: object) -> str:
    text = str(name).replace(" ", "").replace("'", '"')
    return re.sub(r'^Q\("([^"]*)"\)$|^C\((\w+)\)$', r"\1\2", text)


def checked_labels(labels: Any, average: AveragedEstimates) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping | pd.Series):
        raise TypeError(f"labels must be a dict from name to label, not {labels!r:.60}.")
    given, models = dict(labels), average.weights.retained.models.labels
    also = [average.fitter.response, *average.fitter.family_names]
    also += [] if models is None else list(models)
    return dict(zip(resolve_names("labels", given, average, also), map(str, given.values())))


def coefficient_label(average: AveragedEstimates, position: int, labels: Labels) -> str:
    """Its own label, or else its term's with the level, or else its name."""
    name, term = average.fitter.names[position], average.fitter.coefficient_terms[position]
    if term in labels and name not in labels:
        level = re.fullmatch(re.escape(term) + r"\[(?:T\.)?(.*)\]", name)
        return f"{labels[term]}: {level[1]}" if level else name
    return labels.get(name, name)
