"""Models that the user fitted with statsmodels, as candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from modelavg.exceptions import listing
from modelavg.families.base import Fitter
from modelavg.families.fitted.matching import check_comparable, matched
from modelavg.families.fitted.reading import FittedModel, read
from modelavg.families.fitted.regressions import PrefittedRegressions
from modelavg.families.fitted.time_series import PrefittedTimeSeries


def prefitted(fitted: Any) -> Fitter:
    """The fitter for a list or dict of results, once they are seen to be comparable."""
    models = _labelled(fitted)
    check_comparable(models)
    is_series = next(iter(models.values())).family is None
    return (PrefittedTimeSeries if is_series else PrefittedRegressions)(matched(models))


def _labelled(fitted: Any) -> dict[str, FittedModel]:
    if isinstance(fitted, str) or not isinstance(fitted, Iterable):
        raise TypeError(
            f"fitted must be a list or dict of statsmodels results, not {type(fitted).__name__}."
        )
    named = hasattr(fitted, "items")
    pairs = list(fitted.items() if named else enumerate(fitted))  # type: ignore[attr-defined]
    if not pairs:
        raise ValueError("fitted is empty. Give at least one fitted model.")
    models = []
    for key, results in pairs:
        try:
            models.append(read(results))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"fitted[{key!r}] {error}") from None
    labels = [str(key) for key, _ in pairs] if named else _default_labels(models)
    if len(set(labels)) < len(labels):
        raise ValueError(f"Two of the names {listing(labels)} read the same. Rename one.")
    return dict(zip(labels, models))


def _default_labels(models: list[FittedModel]) -> list[str]:
    """Each model's formula or order; where two agree, its kind too, and then its place."""
    labels = [_describe(fit) for fit in models]
    kinds = [fit.kind for fit in models]
    for more in [kinds] * (len(set(kinds)) > 1) + [[f"#{k}" for k in range(len(models))]]:
        counts = Counter(labels)
        labels = [f"{a} ({b})" if counts[a] > 1 else a for a, b in zip(labels, more)]
    return labels


def _describe(fit: FittedModel) -> str:
    model = fit.model
    if fit.family is not None:
        return str(getattr(model, "formula", " + ".join(filter(None, fit.terms)) or "1"))
    orders = [model.order] + [model.seasonal_order] * any(model.seasonal_order[:3])
    others = [term for term in fit.terms if term and not term.startswith(("ar.", "ma."))]
    order = "".join(str(tuple(order)).replace(" ", "") for order in orders)
    return " + ".join([fit.kind + order, *others])
