"""Models that were fitted elsewhere, as candidates.

`reading` turns results of any kind into one record, `matching` checks that the records can be
averaged, and the fitters of `regressions` and `time_series` present them as any family would.
Where candidates of our own are among them, `joined` does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.external.base import PrefittedModels
from modelavg.engines.external.joined import JoinedModels
from modelavg.engines.external.matching import check_comparable, matched
from modelavg.engines.external.own_candidates import own_candidates
from modelavg.engines.external.reading import read_candidate
from modelavg.engines.external.record import FittedModel
from modelavg.engines.external.regressions import PrefittedRegressions
from modelavg.engines.external.time_series import PrefittedTimeSeries
from modelavg.exceptions import listing


class FittedCandidates(NamedTuple):
    """Some models of a fitter, to be averaged with other fits."""

    fitter: Fitter
    models: Models
    labels: list[str]

    def records(self) -> list[FittedModel]:
        if isinstance(self.fitter, PrefittedModels):
            return self.fitter.of(self.models)
        return own_candidates(cast(DesignFitter, self.fitter), self.models)


def prefitted(fitted: Mapping[Any, Any], is_named: bool, nobs: int | None) -> PrefittedModels:
    """The fitter for some results or `FittedCandidates`, once they are seen to be comparable."""
    fits = _labelled(fitted, is_named)
    check_comparable(fits)
    if any(fit.origin for fit in fits.values()):
        return JoinedModels(matched(fits), nobs)
    is_series = all(fit.forecast for fit in fits.values())
    return (PrefittedTimeSeries if is_series else PrefittedRegressions)(matched(fits), nobs)


def _labelled(fitted: Mapping[Any, Any], is_named: bool) -> dict[str, FittedModel]:
    fits: list[FittedModel] = []
    for key, given in fitted.items():
        if isinstance(given, FittedCandidates):
            family = str(key) if is_named else given.fitter.title
            for fit, label in zip(given.records(), given.labels):
                fits.append(replace(fit, label=f"{family}: {label}", family_label=family))
            continue
        try:
            fit = read_candidate(given)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            formula = getattr(getattr(given, "model", None), "formula", None)
            raise kind(f"fitted[{key!r}]{f' ({formula})' if formula else ''} {error}") from None
        fits.append(replace(fit, label=str(key)) if is_named else fit)
    labels = [fit.label for fit in fits] if is_named else _default_labels(fits)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"Two of the names read the same: {listing(repeated)}. Rename one.")
    return dict(zip(labels, fits))


def _default_labels(models: list[FittedModel]) -> list[str]:
    """Each model's formula, order or terms. Where two agree, what tells them apart is added."""
    labels = [f.label or " + ".join(dict.fromkeys(filter(None, f.terms))) or "1" for f in models]
    kinds = [fit.kind for fit in models]
    offsets = [" and ".join(fit.offsets) or "no offset" for fit in models]
    for more in (kinds, offsets, [f"#{k}" for k in range(len(models))]):
        variants = Counter(label for label, _ in set(zip(labels, more)))
        labels = [f"{a} ({b})" if variants[a] > 1 else a for a, b in zip(labels, more)]
    return labels
