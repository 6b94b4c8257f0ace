"""Short labels that still tell long models apart."""

from __future__ import annotations

from modelavg.report.layout import width, wrap
from modelavg.report.plots.rows import LABEL

_PLUS = " + "


def abbreviate(labels: list[str], ordered: bool) -> tuple[list[str], str]:
    """Shorten labels by the terms that models share, and return a note that explains how."""
    if all(width(label) <= LABEL for label in labels):
        return labels, ""
    models = [_terms(label) for label in labels]
    if ordered:
        short = [_added(before, terms) for before, terms in zip([[], *models], models)]
        key = "… stands for the terms of the model above."
    else:
        changes = [_changes(models[0], terms) for terms in models]
        short = [min(pair, key=len) for pair in zip(models, changes)]
        key = f"best: {_fit(models[0], lines=7)}"
    return list(map(_fit, short)), key if short != models else ""


def _changes(best: list[str], terms: list[str]) -> list[str]:
    """A model written as the terms that it drops from, and adds to, the heaviest one."""
    dropped = " − ".join(["best", *(term for term in best if term not in terms)])
    added = [term for term in terms if term not in best]
    return [dropped, *added] if dropped.count(" − ") + len(added) < len(terms) else terms


def _terms(label: str) -> list[str]:
    """Split at the plus signs outside parentheses."""
    terms: list[str] = []
    for piece in label.split(_PLUS):
        if terms and terms[-1].count("(") > terms[-1].count(")"):
            terms[-1] += _PLUS + piece
        else:
            terms.append(piece)
    return terms


def _added(before: list[str], terms: list[str]) -> list[str]:
    if before and set(before) < set(terms):
        return ["…", *(term for term in terms if term not in before)]
    return terms


def _fit(terms: list[str], lines: int = 2) -> str:
    """As many whole terms as fit, and a count of the rest."""
    label, least = _PLUS.join(terms), 1 + (terms[:1] == ["…"])
    kept = min(len(terms), LABEL)
    while len(wrap(label, LABEL)) > lines and kept > least:
        kept -= 1
        label = _PLUS.join([*terms[:kept], f"{len(terms) - kept} more"])
    return label
