"""What the effects of regressions that were fitted elsewhere are made from."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import RawVariables
from modelavg.design.frames import plain
from modelavg.engines.estimates import LinearEstimates, PredictionRows
from modelavg.engines.external import new_rows
from modelavg.engines.external.record import FittedModel
from modelavg.engines.mean_sum import MeanSum

#: The step of a numerical derivative, in standard errors.
_STEP = 1e-3


def raw_variables(fits: Collection[FittedModel]) -> RawVariables:
    """The columns that the models' formulas read, or else the regressors themselves."""
    columns: dict[Hashable, Any] = {}
    for fit in fits:
        if fit.frame is None:
            own = {regressor.name: regressor.values for regressor in fit.regressors.values()}
        else:
            own = {name: plain(fit.frame[name]).array for name in new_rows.variables(fit)}
        columns |= {name: values for name, values in own.items() if name is not None}
    terms = " ".join(term for fit in fits for term in fit.terms)

    def is_label(name: str) -> bool:
        return bool(re.search(rf"""\bC\((Q\(['"])?{re.escape(name)}(['"]\))?[,)]""", terms))

    labels = frozenset(name for name in columns if is_label(str(name)))
    return RawVariables(pd.DataFrame(columns), tuple(columns), labels)


def covariance_root(cov: Array) -> Array:
    """R such that RR' is `cov`. A variance is the sum of the squared slopes along its columns."""
    if np.isnan(cov).any():
        return cov
    errors = np.sqrt(cov.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(cov / np.outer(errors, errors))
    return errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def slopes_along(
    function: Callable[[Array], Array], params: Array, root: Array, step: float
) -> Array:
    """A function's slope along each column of `root`, by central differences."""
    rises = [function(params + step * way) - function(params - step * way) for way in root.T]
    return np.array(rises) / (2 * step)


class PrefittedMeanSum(MeanSum):
    """`columns` and `places` say where each fit's regressors and offset are in the rows."""

    def __init__(
        self,
        fits: Sequence[FittedModel],
        columns: Sequence[Array],
        places: Array,
        dispersion: float,
        n_levels: int,
    ) -> None:
        self.fits, self.columns, self.places = fits, columns, places
        self.roots = [covariance_root(dispersion * fit.cov) for fit in fits]
        self.value = np.zeros((len(fits), n_levels))
        self.slopes = [np.zeros((len(root), n_levels)) for root in self.roots]

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        for k in which:
            fit, root = self.fits[k], self.roots[k]
            exog, offset = rows.exog[:, self.columns[k]], rows.offset[:, self.places[k]]
            if fit.predict is None:
                linear = exog @ fit.params[: len(fit.names)] + offset
                value = weights @ fit.link.inverse(linear)
                slopes = (weights * fit.link.inverse_deriv(linear)) @ exog @ root[: len(fit.names)]
            else:
                total = partial(_total, fit.predict, exog, offset, weights)
                value, slopes = total(fit.params), slopes_along(total, fit.params, root, _STEP)
            self.value[k] += value
            self.slopes[k] += slopes.reshape(len(root), -1)

    def estimate(self) -> LinearEstimates:
        var = np.array([np.sum(slopes**2, axis=0) for slopes in self.slopes])
        scale, df = np.array([(fit.scale, fit.df) for fit in self.fits]).T
        return LinearEstimates(self.value, var, scale, df)


def _total(
    predict: Callable[..., Array], exog: Array, offset: Array, weights: Array, params: Array
) -> Array:
    return weights @ predict("mean", params, exog, offset)
