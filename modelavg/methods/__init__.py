"""How the models are weighed: one file for each rule."""

from __future__ import annotations

from typing import Any

from modelavg.exceptions import check_choice
from modelavg.methods.base import Method
from modelavg.methods.bayes import BMA
from modelavg.methods.cross_validation import CrossValidation
from modelavg.methods.fixed import Fixed
from modelavg.methods.information import InformationCriterion
from modelavg.methods.jackknife import Jackknife
from modelavg.methods.mallows import Mallows
from modelavg.methods.wals import WALS

SHORTHANDS: dict[str, Method] = {
    "aic": InformationCriterion("aic"),
    "aicc": InformationCriterion("aicc"),
    "bic": InformationCriterion("bic"),
    "bma": BMA(),
    "mallows": Mallows(),
    "mma": Mallows(),
    "jackknife": Jackknife(),
    "jma": Jackknife(),
    "cv": CrossValidation(),
    "wals": WALS(),
    "equal": Fixed(),
}


def as_method(value: Any) -> Method:
    """What the `method` argument stands for."""
    if isinstance(value, type) and issubclass(value, Method):
        raise TypeError(f"method must be an instance, such as {value.__name__}(), not the class.")
    if isinstance(value, Method):
        return value
    check_choice("method", value, SHORTHANDS, also="an object such as BMA(g=...) or Select('bic')")
    return SHORTHANDS[value]
