"""The scale on which reports show coefficients: as fitted, standardised, or as ratios."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.exceptions import check_flag, listing
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasRegressors, require
from modelavg.families.predictor_scale import PredictorScale


@dataclass(frozen=True)
class CoefficientScale:
    """Shows a coefficient b as m·b, or as exp(m·b)."""

    #: By coefficient, m. It is 0 for a constant column when standardising.
    multiplier: Array
    #: What the ratios are called, or "" if the coefficients are not exponentiated.
    ratio: str = ""
    #: What is done to them, in sentences for the notes.
    standardizing: str = ""
    exponentiating: str = ""

    @property
    def heading(self) -> str:
        return self.ratio or "coef"

    @property
    def no_effect(self) -> int:
        """What a coefficient of 0 is shown as."""
        return 1 if self.ratio else 0

    @property
    def note(self) -> str:
        return f"{self.standardizing} {self.exponentiating}".strip()

    def estimate(self, coef: Array, which: Array) -> Array:
        """Estimates, or ends of intervals, of the coefficients at the positions `which`."""
        scaled = self.multiplier[which] * coef
        with np.errstate(over="ignore"):
            return np.exp(scaled) if self.ratio else scaled

    def slope(self, coef: Array, which: Array) -> Array:
        """The derivative of `estimate`, which scales a standard error by the delta method."""
        return self.multiplier[which] * (self.estimate(coef, which) if self.ratio else 1.0)


def coefficient_scale(fitter: Fitter, eform: bool, standardize: bool) -> CoefficientScale:
    """The scale that the user's `eform` and `standardize` ask for."""
    check_flag("eform", eform)
    check_flag("standardize", standardize)
    multiplier, standardizing = np.ones(len(fitter.names)), ""
    if standardize:
        multiplier, standardizing = _standardizing(fitter)
    ratio, exponentiating = _ratios(fitter) if eform else ("", "")
    return CoefficientScale(multiplier, ratio, standardizing, exponentiating)


def standard_deviation(values: Array, weight: Array | None) -> Array:
    """Of each column, with n − 1 in the denominator; exactly 0 for a constant one."""
    shifted, n = values - values[0], len(values)
    squares = (shifted - np.average(shifted, axis=0, weights=weight)) ** 2
    return np.sqrt(np.average(squares, axis=0, weights=weight) * n / (n - 1))


def _standardizing(fitter: Fitter) -> tuple[Array, str]:
    """sd(x)/sd(y) where coefficients are in the response's units, and else sd(x)."""
    fitter = require(fitter, HasRegressors, "standardize=True", "the coefficients as they are")
    multiplier = standard_deviation(fitter.regressors(), fitter.weight)
    note = "Coefficients are for one standard deviation of their column, a dummy's too"
    if set(fitter.coefficient_scales) != {PredictorScale.RESPONSE}:
        return multiplier, note + "."
    response = standard_deviation(fitter.endog, fitter.weight)
    return multiplier / response, note + ", and in standard deviations of the response."


def _ratios(fitter: Fitter) -> tuple[str, str]:
    """The heading over exponentiated coefficients, and a note on them."""
    scales = fitter.coefficient_scales
    if plain := [scale for scale in scales if not scale.has_ratio]:
        raise ValueError(
            f"eform=True needs coefficients on a logarithmic scale, such as log odds, but these "
            f"models ({fitter.title}) have the scale of {plain[0].value}. Leave it out, or use "
            "get_margeff() for effects on the response."
        )
    note = "A ratio is exp(coefficient), and its standard error is by the delta method."
    if "" in fitter.coefficient_terms:
        note += " An intercept's is the baseline."
    usual, *others = dict.fromkeys(scales)
    for other in others:
        names = listing((n for n, scale in zip(fitter.names, scales) if scale is other), 3)
        note += f" They are {usual.value}s, but {other.value}s for {names}."
    return "ratio" if others else usual.value, note
