"""Telling the user where the data are separated, and what that does to the average."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import Estimator
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.numerics.qr import chunks

#: A share of the weight that is not worth a note.
NEGLIGIBLE = 1e-6
#: A number with more distinct values than this has no levels to name, unless it is a factor.
_MOST_VALUES = 2

#: For one model, the mask of the sample's rows whose prediction is a limit.
RowsAtLimit = Callable[[Models], Array]


def divergent_functions(
    fitter: Fitter, estimator: Estimator, models: Models, weights: Array, rows: Array
) -> Array:
    """Mask of the linear functions `rows` whose average over the models is not finite."""
    mask, separated = np.zeros(len(rows), dtype=bool), estimator.separated(models)
    if separated.any():
        at_limit, parameters = models[separated], fitter.parameter_mask(models)
        for part in chunks(len(rows), len(models), 2**21):
            infinite = weights[separated] @ np.isinf(estimator.project(at_limit, rows[part]).loc)
            present = weights @ (parameters @ (rows[part].T != 0))
            mask[part] = infinite > fitter.negligible_weight * present
    return mask


def divergent_coefficients(fitter: Fitter, models: Models, weights: Array) -> Array:
    """Mask of the coefficients that are reported as NaN."""
    rows = fitter.coefficient_coordinates()
    return divergent_functions(fitter, fitter.estimator(), models, weights, rows)


def share_of_candidates(weights: Array) -> str:
    """For a note: how many models these are, and their weight."""
    count = f"{len(weights):,} candidate{'s' if len(weights) > 1 else ''}"
    return f"{count}, with {100 * weights.sum():.3g}% of the weight"


def separation_notes(
    fitter: DesignFitter, rows_at_limit: RowsAtLimit, models: Models, weights: Array
) -> tuple[str, ...]:
    """Warn if models with weight are at a limit of their likelihood, and say where."""
    estimator = fitter.estimator()
    separated = estimator.separated(models)
    if not separated.any():
        return ()
    rows = fitter.coefficient_coordinates()
    blank = divergent_functions(fitter, estimator, models, weights, rows)
    names, models = np.array(fitter.names, dtype=object)[blank], models[separated]
    if weights[separated].sum() <= NEGLIGIBLE and not blank.any():
        return ()
    diverges = np.isinf(estimator.project(models, rows).loc)
    cause = _cause(fitter, rows_at_limit, models, diverges)
    message = (
        f"The likelihood has no maximum (separation) in {share_of_candidates(weights[separated])}: "
        f"{cause}. Weights and predictions are those of its limit."
    )
    if len(names):
        message += f" The coefficients that diverge are NaN: {listing(names)}."
    return (warn(message, ConvergenceWarning),)


def _cause(
    fitter: DesignFitter, rows_at_limit: RowsAtLimit, models: Models, diverges: Array
) -> str:
    """Each term is judged in the narrowest model where it diverges."""
    terms, places = np.array(fitter.coefficient_terms, dtype=object), []
    order = np.argsort(models.widths, kind="stable")

    def at_limit(position: int) -> Array:
        return rows_at_limit(models[position : position + 1])

    for term in filter(None, dict.fromkeys(terms[diverges.any(axis=0)])):
        rows = at_limit(order[diverges[order][:, terms == term].any(axis=1)][0])
        places += [] if rows.all() else _levels(fitter, term, rows)
    if places := list(dict.fromkeys(places)):
        more = f", or at {len(places) - 5:,} more levels" if len(places) > 5 else ""
        return f"an outcome never occurs where {', or where '.join(places[:5])}{more}"
    diverging = list(filter(None, dict.fromkeys(terms[diverges[order[0]]])))
    along = f" along {listing(diverging)}" if diverging else ""
    return f"the fit of {at_limit(order[0]).sum():,} rows improves without end{along}"


def _levels(fitter: DesignFitter, term: str, at_limit: Array) -> list[str]:
    """The values of the term's variables at which every row is separated."""
    data = fitter.design.data
    names = [name for name in data if re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", term)]
    is_factor = any("[" in n for n, t in zip(fitter.names, fitter.coefficient_terms) if t == term)
    names = [name for name in names if _has_levels(data[name], is_factor and len(names) == 1)]
    if not names:
        return []
    cells = pd.Series(at_limit).groupby([data[name].to_numpy() for name in names]).all()
    return [
        " and ".join(f"{name} is {value!r}" for name, value in zip(names, cell))
        for cell in cells.index[cells].to_frame().astype(object).itertuples(index=False)
    ]


def _has_levels(column: pd.Series, is_factor: bool) -> bool:
    distinct = column.nunique()
    if not pd.api.types.is_numeric_dtype(column):
        return True
    return bool(distinct <= _MOST_VALUES or is_factor and distinct <= len(column) / 2)
