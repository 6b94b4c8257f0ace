"""Names that the external engine still imports."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from modelavg.distributions.from_statsmodels import GLM_DISTRIBUTIONS, from_statsmodels

GLM_FAMILIES = {
    name: SimpleNamespace(estimates_scale=bool(kind.scale), bounds=kind().bounds)
    for name, kind in GLM_DISTRIBUTIONS.items()
}


def glm_name(family: Any) -> str | None:
    return getattr(from_statsmodels(family), "name", None)


def maximized_loglike(results: Any) -> float:
    model = results.model
    if (ours := from_statsmodels(model.family)) is None or not ours.scale:
        return float(results.llf)
    y, weight = model.endog, model.var_weights
    deviance = np.array([max(results.deviance, ours.least_deviance(y, weight))])
    return float(ours.profile_loglike(y, weight, deviance, model.freq_weights)[0])
