"""What kind of model the candidates are: one file, or one folder, for each family."""

from __future__ import annotations

from typing import Any

from modelavg.exceptions import listing
from modelavg.families.base import Family
from modelavg.families.glm import GLM_FAMILIES, GeneralizedLinear, glm_name
from modelavg.families.linear.fitter import LeastSquares


def as_family(value: Any) -> Family:
    """What the `family` argument stands for."""
    if value is None:
        return LeastSquares()
    if isinstance(value, Family):
        return value
    if glm_name(value) is not None:
        return GeneralizedLinear.of(value)
    raise TypeError(
        f"family={value!r} is not supported. Give an instance of one of statsmodels' "
        f"{listing(GLM_FAMILIES)}, such as sm.families.Binomial(), or None for least squares."
    )
