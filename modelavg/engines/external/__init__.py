"""Models that were fitted elsewhere, as candidates.

`reading` turns results of any kind into one record, `matching` checks that the records can be
averaged, and the fitters of `regressions` and `time_series` present them as any family would.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from modelavg.engines.external.base import PrefittedModels
from modelavg.engines.external.matching import check_comparable, matched
from modelavg.engines.external.reading import read_candidate
from modelavg.engines.external.record import FittedModel
from modelavg.engines.external.regressions import PrefittedRegressions
from modelavg.engines.external.time_series import PrefittedTimeSeries
from modelavg.exceptions import listing


def prefitted(fitted: Any, nobs: int | None) -> PrefittedModels:
    """The fitter for a list or dict of results, once they are seen to be comparable."""
    models = _labelled(fitted)
    check_comparable(models)
    is_series = all(fit.forecast for fit in models.values())
    return (PrefittedTimeSeries if is_series else PrefittedRegressions)(matched(models), nobs)


def _labelled(fitted: Any) -> dict[str, FittedModel]:
    if isinstance(fitted, str) or not isinstance(fitted, Iterable):
        raise TypeError(
            f"fitted must be a list or dict of fitted models, not {type(fitted).__name__}."
        )
    named = hasattr(fitted, "items")
    pairs = list(fitted.items() if named else enumerate(fitted))  # type: ignore[attr-defined]
    if not pairs:
        raise ValueError("fitted is empty. Give at least one fitted model.")
    models = []
    for key, results in pairs:
        try:
            models.append(read_candidate(results))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            formula = getattr(getattr(results, "model", None), "formula", None)
            raise kind(f"fitted[{key!r}]{f' ({formula})' * bool(formula)} {error}") from None
    labels = [str(key) for key, _ in pairs] if named else _default_labels(models)
    if len(set(labels)) < len(labels):
        raise ValueError(f"Two of the names {listing(labels)} read the same. Rename one.")
    return dict(zip(labels, models))


def _default_labels(models: list[FittedModel]) -> list[str]:
    """Each model's formula, order or terms. Where two agree, what tells them apart is added."""
    labels = [f.label or " + ".join(dict.fromkeys(filter(None, f.terms))) or "1" for f in models]
    kinds = [fit.kind for fit in models]
    offsets = [" and ".join(fit.offsets) or "no offset" for fit in models]
    for more in (kinds, offsets, [f"#{k}" for k in range(len(models))]):
        variants = Counter(label for label, _ in set(zip(labels, more)))
        labels = [f"{a} ({b})" if variants[a] > 1 else a for a, b in zip(labels, more)]
    return labels
