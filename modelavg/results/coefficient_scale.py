"""The scale on which reports show coefficients: as fitted, standardised, or as ratios."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from modelavg._typing import Array
from modelavg.engines.base import Fitter, require
from modelavg.engines.parts import Regressors
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.exceptions import check_flag, listing

Positions = Array | slice


@dataclass(frozen=True)
class CoefficientScale:
    """Shows a coefficient b as m·b, or as exp(m·b)."""

    #: The kind of model, and what each coefficient measures as it was fitted.
    title: str
    fitted: dict[str, PredictorScale]
    has_intercept: bool
    #: By coefficient, m. Standardising makes it 0 for an intercept.
    multiplier: Array
    #: What the ratios are called, or "" if the coefficients are not exponentiated.
    ratio: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def as_fitted(
        cls, title: str, names: list[str], terms: list[str], scales: list[PredictorScale]
    ) -> CoefficientScale:
        return cls(title, dict(zip(names, scales)), "" in terms, np.ones(len(names)))

    def of(self, names: list[str]) -> CoefficientScale:
        """The same for some of the coefficients."""
        multiplier = dict(zip(self.fitted, self.multiplier))
        fitted = {name: self.fitted[name] for name in names}
        return replace(self, fitted=fitted, multiplier=np.array([multiplier[n] for n in names]))

    def renamed(self, new_name: Callable[[str], str]) -> CoefficientScale:
        return replace(self, fitted={new_name(name): s for name, s in self.fitted.items()})

    def standardized(self, exog: Array, endog: Array, weight: Array | None) -> CoefficientScale:
        """m = sd(x)/sd(y) where coefficients are in the response's units, and else sd(x)."""
        multiplier = standard_deviation(exog, weight)
        note = "Coefficients are for one standard deviation of their column, a dummy's too"
        if set(self.fitted.values()) == {PredictorScale.RESPONSE}:
            multiplier = multiplier / standard_deviation(endog, weight)
            note += ", and in standard deviations of the response"
        return replace(self, has_intercept=False, multiplier=multiplier, notes=(note + ".",))

    def exponentiated(self) -> CoefficientScale:
        """As odds, rate or hazard ratios."""
        usual, *others = dict.fromkeys(self.fitted.values() or [PredictorScale.UNKNOWN])
        if not usual.has_ratio:
            raise ValueError(
                f"eform=True needs coefficients on a logarithmic scale, such as log odds, but "
                f"these ({self.title}) have the scale of {usual.value}. Leave it out, or use "
                "get_margeff() for effects on the response."
            )
        notes = ["A ratio is exp(coefficient), and its standard error is by the delta method."]
        if self.has_intercept:
            notes.append("An intercept's is the baseline.")
        for other in others:
            names = listing((name for name, scale in self.fitted.items() if scale is other), 3)
            notes.append(f"They are {usual.value}s, but {other.value}s for {names}.")
        return replace(self, ratio="ratio" if others else usual.value, notes=(*self.notes, *notes))

    @property
    def heading(self) -> str:
        return self.ratio or "coef"

    @property
    def note(self) -> str:
        return " ".join(self.notes)

    @property
    def noun(self) -> str:
        return self.ratio or "coefficient"

    @property
    def no_effect(self) -> int:
        """What a coefficient of 0 is shown as."""
        return 1 if self.ratio else 0

    def estimate(self, coef: Array, which: Positions = slice(None)) -> Array:
        """Estimates, or ends of intervals, of the coefficients at the positions `which`."""
        scaled = self.multiplier[which] * coef
        with np.errstate(over="ignore"):
            return np.exp(scaled) if self.ratio else scaled

    def slope(self, coef: Array, which: Positions = slice(None)) -> Array:
        """The derivative of `estimate`, which scales a standard error by the delta method."""
        return self.multiplier[which] * (self.estimate(coef, which) if self.ratio else 1.0)


def coefficient_scale(
    fitter: Fitter, eform: bool = False, standardize: bool = False
) -> CoefficientScale:
    """The scale that the user's `eform` and `standardize` ask for."""
    check_flag("eform", eform)
    check_flag("standardize", standardize)
    coefficients = fitter.names, fitter.coefficient_terms, fitter.coefficient_scales
    scale = CoefficientScale.as_fitted(fitter.title, *coefficients)
    if standardize:
        regressors = require(fitter, Regressors, "standardize=True", "the coefficients as they are")
        scale = scale.standardized(regressors.columns(), fitter.endog, fitter.weight)
    return scale.exponentiated() if eform else scale


def axis_label(nouns: Iterable[str], standardize: bool) -> str:
    label = " or ".join(dict.fromkeys(nouns))
    return (f"standardised {label}" if standardize else label).capitalize()


def standard_deviation(values: Array, weight: Array | None) -> Array:
    """Of each column, with n − 1 in the denominator; exactly 0 for a constant one."""
    shifted, n = values - values[0], len(values)
    squares = (shifted - np.average(shifted, axis=0, weights=weight)) ** 2
    return np.sqrt(np.average(squares, axis=0, weights=weight) * n / (n - 1))
