"""What kind of model the candidates are: one file, or one folder, for each family."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from modelavg.exceptions import check_choice, listing
from modelavg.families.base import Family
from modelavg.families.glm import GLM_FAMILIES, GeneralizedLinear, glm_name
from modelavg.families.least_squares import LeastSquares
from modelavg.families.multinomial import Multinomial
from modelavg.families.negative_binomial import NegativeBinomial
from modelavg.families.ordinal import Ordinal


def _glm(family: str, link: str) -> Family:
    from statsmodels.genmod import families  # takes a second

    return GeneralizedLinear.of(vars(families)[family](vars(families.links)[link]()))


SHORTHANDS: dict[str, Callable[[], Family]] = {
    "logit": partial(_glm, "Binomial", "Logit"),
    "probit": partial(_glm, "Binomial", "Probit"),
    "poisson": partial(_glm, "Poisson", "Log"),
    "negative-binomial": NegativeBinomial,
    "gamma": partial(_glm, "Gamma", "InversePower"),
    "ordinal": Ordinal,
    "multinomial": Multinomial,
}


def as_family(value: Any) -> Family:
    """What the `family` argument stands for."""
    if value is None:
        return LeastSquares()
    if isinstance(value, Family):
        return value
    if isinstance(value, str):
        check_choice("family", value, SHORTHANDS, also="an object such as sm.families.Binomial()")
        return SHORTHANDS[value]()
    if glm_name(value) is not None:
        return GeneralizedLinear.of(value)
    if isinstance(value, type) and issubclass(value, Family):
        raise TypeError(f"family needs an instance: {value.__name__}(...), with the brackets.")
    raise TypeError(
        f"family={value!r} is not supported. Give one of {listing(SHORTHANDS)}, a family of "
        f"modelavg, an instance of one of statsmodels' {listing(GLM_FAMILIES)}, such as "
        "sm.families.Binomial(), or None for least squares."
    )
