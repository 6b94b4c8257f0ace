"""AIC, AICc and BIC, and their quasi-likelihood forms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.engines.base import Fitter
from modelavg.exceptions import check_between

CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC"}


def check_nobs(name: str, nobs: float | None) -> None:
    if nobs is not None:
        check_between("nobs", nobs, 1)
        if name == "aic":
            raise ValueError("AIC does not depend on nobs. Leave it out, or use 'aicc' or 'bic'.")


@dataclass(frozen=True)
class Criteria:
    """How the criteria are computed: with an n other than the fitter's, or with a dispersion."""

    nobs: float | None = None
    #: It divides the log-likelihood, and counts as a parameter.
    dispersion: float | None = None

    def title(self, name: str) -> str:
        return CRITERIA[name] if self.dispersion is None else f"Q{CRITERIA[name]}"

    def penalty(self, name: str, fitter: Fitter, n_params: Array) -> Array:
        """What the criterion adds to −2·llf."""
        nobs, k = self.nobs or fitter.criterion_nobs, n_params + (self.dispersion is not None)
        if name == "bic":
            return np.log(nobs) * k
        if name == "aic":
            return 2.0 * k
        m = k + fitter.n_scale_params
        spare = nobs - m - 1
        return 2.0 * k + np.where(spare <= 0, np.inf, 2.0 * m * (m + 1) / np.maximum(spare, 1e-300))

    def value(self, name: str, fitter: Fitter, n_params: Array, llf: Array) -> Array:
        """NaN for a pseudo-likelihood, whose units are arbitrary."""
        if fitter.pseudo_likelihood:
            return np.full(len(llf), np.nan)
        return self.penalty(name, fitter, n_params) - 2 * llf / (self.dispersion or 1)
