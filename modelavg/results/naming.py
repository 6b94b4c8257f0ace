"""The user's names and labels for coefficients and terms, in tables and plots."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from modelavg.engines.base import Fitter
from modelavg.exceptions import check_choice, listing
from modelavg.report.layout import split_outside_brackets
from modelavg.results import tables
from modelavg.results.estimates import AveragedEstimates

Labels = Mapping[str, str]


def known_names(average: AveragedEstimates) -> list[str]:
    """The coefficients, the terms and the lines that terms are folded into."""
    fitter = average.fitter
    return [*fitter.names, *fitter.coefficient_terms, *tables.folds(average)]


def resolve_names(argument: str, names: Iterable[Any], known: Iterable[str]) -> list[str]:
    """The user's names as `known` spells them: spaces do not matter, nor ``Q("")`` or ``C()``."""
    known, names = dict.fromkeys(filter(None, known)), list(names)
    by_key: dict[str, list[str]] = {}
    for name in known:
        by_key.setdefault(_key(name), []).append(name)
    matching = [[name] if name in known else by_key.get(_key(name), []) for name in names]
    if unknown := [name for name, matches in zip(names, matching) if len(matches) != 1]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the coefficients and terms are "
            f"{listing(known, 30)}."
        )
    return [matches[0] for matches in matching]


def position_of(fitter: Fitter, name: str) -> int:
    """The position of a coefficient, however it is spelt, or of a term's only one."""
    names, terms = fitter.names, fitter.coefficient_terms
    if name in names:
        return names.index(name)
    matching = [j for j, known in enumerate(names) if _key(known) == _key(name)]
    spelt = _key(fitter.layout.formula.spelling(name))
    matching = matching or [j for j, term in enumerate(terms) if term and _key(term) == spelt]
    if len(matching) == 1:
        return matching[0]
    close = [names[j] for j in matching] or difflib.get_close_matches(str(name), names, n=1)
    raise ValueError(
        f"{name!r} is not a coefficient. They are {listing(names, 30)}."
        + (f" Did you mean {close[0]!r}?" if close else "")
    )


def _key(name: object) -> str:
    text = str(name).replace(" ", "").replace("'", '"')
    return re.sub(r'^Q\("([^"]*)"\)$|^C\((\w+)\)$', r"\1\2", text)


def read_labels(labels: Any, known: Iterable[str], terms: Iterable[str] = ()) -> dict[str, str]:
    """The user's `labels`, by the names in `known`. An interaction among `terms` that has no label
    takes those of its factors."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping | pd.Series):
        raise TypeError(f"labels must be a dict from name to label, not {labels!r:.60}.")
    given = dict(labels)
    named = dict(zip(resolve_names("labels", given, known), map(str, given.values())))
    for term in dict.fromkeys(terms):
        if named.keys() & (factors := split_outside_brackets(term, ":")):
            named.setdefault(term, " x ".join(named.get(factor, factor) for factor in factors))
    return named


def checked_labels(labels: Any, average: AveragedEstimates) -> dict[str, str]:
    models = average.weights.retained.models.labels if average.weighting.has_models else None
    known = [*known_names(average), average.fitter.response, *average.fitter.family_names]
    known += [] if models is None else list(models)
    return read_labels(labels, known, average.fitter.coefficient_terms)


def read_order(order: Any, known: Iterable[str]) -> list[str]:
    """The names that the user's `order` puts first. ``"inclusion"`` puts none there."""
    if isinstance(order, str):
        check_choice("order", order, ("inclusion",), also="a list of coefficients or terms")
    if order is None or isinstance(order, str):
        return []
    if isinstance(order, set | Mapping) or not isinstance(order, Iterable):
        raise TypeError(f"order must be 'inclusion' or a list of names, not {order!r:.60}.")
    return resolve_names("order", order, known)


def label_of(name: str, term: str, labels: Labels) -> str:
    """A coefficient's own label, or else its name with its term's label in it."""
    if name in labels or term not in labels:
        return labels.get(name, name)
    # Before the term may stand an equation, as in "Labour: age", and after each factor a level.
    codes = split_outside_brackets(term, ":")
    factors = (re.escape(factor) + r"(?:\[(?:T\.)?(.*)\])?" for factor in codes)
    parts = re.fullmatch(r"(.*: )?" + ":".join(factors), name)
    if parts is None:
        return name
    levels = [level for level in parts.groups()[1:] if level is not None]
    return (parts[1] or "") + labels[term] + (f": {', '.join(levels)}" if levels else "")


def coefficient_label(average: AveragedEstimates, position: int, labels: Labels) -> str:
    fitter = average.fitter
    return label_of(fitter.names[position], fitter.coefficient_terms[position], labels)
