"""The ways to choose Zellner's g: fixed values, and priors on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.exceptions import check_between
from modelavg.methods import g_integrals

#: g from the number of rows and the number of columns under the g-prior.
FIXED: dict[str, Callable[[int, int], float]] = {
    "uip": lambda n, p: n,
    "ric": lambda n, p: max(p, 1) ** 2,
    "bric": lambda n, p: max(n, p**2),
    "sqrt-n": lambda n, p: math.sqrt(n),
    "hq": lambda n, p: math.log(n) ** 3,
}
ADAPTIVE = ("eb-local", "eb-global", "hyper-g", "hyper-g-n", "zellner-siow", "robust")


@dataclass(frozen=True, repr=False)
class HyperG(Option):
    r"""The hyper-g prior, which lets the data set the shrinkage.

    .. math::

        p(g) = \frac{a - 2}{2} (1 + g)^{-a/2}

    Parameters
    ----------
    a : float
        Above 2. At 4 the shrinkage g/(1 + g) is uniform, and lower values favour less shrinkage.

    References
    ----------
    Liang, F., Paulo, R., Molina, G., Clyde, M. A. and Berger, J. O. (2008). Mixtures of g priors
    for Bayesian variable selection. *Journal of the American Statistical Association* 103, 410-423.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> round(model.fit(ma.BMA(ma.HyperG(4))).shrinkage, 3)
    0.977
    """

    a: float = 3

    def __post_init__(self) -> None:
        check_between("a", self.a, 2)


@dataclass(frozen=True, repr=False)
class HyperGN(Option):
    r"""The hyper-g prior on g/n, which is consistent when no optional term matters.

    .. math::

        p(g) = \frac{a - 2}{2n} \Bigl(1 + \frac{g}{n}\Bigr)^{-a/2}

    Parameters
    ----------
    a : float
        Above 2.

    References
    ----------
    Liang, F., Paulo, R., Molina, G., Clyde, M. A. and Berger, J. O. (2008). Mixtures of g priors
    for Bayesian variable selection. *Journal of the American Statistical Association* 103, 410-423.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> round(model.fit(ma.BMA(ma.HyperGN(4))).shrinkage, 3)
    0.987
    """

    a: float = 3

    def __post_init__(self) -> None:
        check_between("a", self.a, 2)


@dataclass(frozen=True)
class PriorOnG:
    """A prior on g for one sample. It keys the tables, which resamples and folds then share."""

    g: str | HyperG | HyperGN
    nobs: int
    #: The coefficients with a flat prior, and the most columns under the g-prior.
    n_flat: int
    max_columns: int

    @property
    def log_density(self) -> g_integrals.LogDensity:
        """Of log g. The robust prior is the hyper-g one, after `scale`."""
        if self.g == "zellner-siow":
            return partial(g_integrals.zellner_siow, n=self.nobs)
        a = 3 if isinstance(self.g, str) else self.g.a
        if self.g == "hyper-g-n" or isinstance(self.g, HyperGN):
            return partial(g_integrals.hyper_g_n, a=a, n=self.nobs)
        return partial(g_integrals.hyper_g, a=a)

    @property
    def scale(self) -> Array | None:
        if self.g != "robust":
            return None
        return g_integrals.robust_scale(self.nobs, self.n_flat, self.max_columns)


@lru_cache(maxsize=8)
def shrinkage_table(prior: PriorOnG, nu: int) -> g_integrals.ShrinkageTable:
    return g_integrals.ShrinkageTable(prior.log_density, nu, prior.max_columns, prior.scale)


@lru_cache(maxsize=8)
def wald_table(prior: PriorOnG) -> g_integrals.WaldTable:
    return g_integrals.WaldTable(prior.log_density, prior.max_columns, prior.scale)
