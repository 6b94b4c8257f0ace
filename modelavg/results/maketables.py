"""The attributes by which the maketables package reads a fit. Nothing here imports it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from modelavg.engines.design_fitter import DesignFitter
from modelavg.results.estimates import AveragedEstimates

_LABELS = {"weights": "Weights", "n_models": "Models", "mean_size": "Mean model size"}


class MakeTablesPlugin:
    """For results that have one average."""

    _average: AveragedEstimates
    rsquared: Any

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """`p` must be there, and is NaN. So is `se` where `bse` is only a `spread`."""
        average, estimate = self._average, self._average.coefficients
        columns = {"b": estimate.mean, "se": np.nan, "t": np.nan, "p": np.nan}
        columns["se" if average.weighting.has_standard_errors else "spread"] = estimate.se
        if average.weighting.has_models:
            columns["inclusion"] = average.inclusion
        return pd.DataFrame(columns, pd.Index(average.fitter.names, name="Coefficient"))

    @property
    def __maketables_depvar__(self) -> str:
        return self._average.fitter.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        fitter = self._average.fitter
        absorbed = fitter.design.absorbed.values() if isinstance(fitter, DesignFitter) else ()
        return "+".join(absorbed) or None

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return dict(_LABELS)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "r2", "weights", "n_models"]

    def __maketables_stat__(self, key: str) -> Any:
        average, weighting = self._average, self._average.weighting
        if key == "r2":
            return self.rsquared
        stats = {
            "N": average.fitter.nobs,
            "weights": weighting.title,
            "se_type": weighting.covariance_name,
        }
        if weighting.has_models:
            stats |= {"n_models": average.weights.n_models, "mean_size": average.weights.mean_size}
        return stats.get(key)
