"""What kind of model the candidates are: one file, or one folder, for each family."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from modelavg.distributions.base import Distribution
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.from_statsmodels import GLM_DISTRIBUTIONS, from_statsmodels
from modelavg.distributions.links import Probit
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.exceptions import check_choice, listing
from modelavg.families.base import Family
from modelavg.families.beta import Beta
from modelavg.families.categorical import Multinomial, Ordinal
from modelavg.families.distribution import Regression
from modelavg.families.least_squares import LeastSquares
from modelavg.families.negative_binomial import NegativeBinomial
from modelavg.families.tobit import Tobit


def _gamma() -> Family:
    from statsmodels.genmod.families import Gamma  # takes a second

    return as_family(Gamma())


SHORTHANDS: dict[str, Callable[[], Family]] = {
    "gaussian": LeastSquares,
    "logit": partial(Regression, BinomialDistribution()),
    "binomial": partial(Regression, BinomialDistribution()),
    "probit": partial(Regression, BinomialDistribution(Probit())),
    "poisson": partial(Regression, PoissonDistribution()),
    "quasibinomial": partial(Regression, BinomialDistribution(), has_dispersion=True),
    "quasipoisson": partial(Regression, PoissonDistribution(), has_dispersion=True),
    "negative-binomial": NegativeBinomial,
    "gamma": _gamma,
    "beta": Beta,
    "tobit": Tobit,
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
    if isinstance(value, Distribution):
        return Regression(value)
    if (distribution := from_statsmodels(value)) is not None:
        return Regression(copy.deepcopy(distribution))
    if isinstance(value, type) and issubclass(value, Family | Distribution):
        raise TypeError(f"family needs an instance: {value.__name__}(...), with the brackets.")
    raise TypeError(
        f"family={value!r} is not supported. Give one of {listing(SHORTHANDS)}, a family of "
        f"modelavg, an instance of one of statsmodels' {listing(GLM_DISTRIBUTIONS)}, such as "
        "sm.families.Binomial(), or None for least squares."
    )
