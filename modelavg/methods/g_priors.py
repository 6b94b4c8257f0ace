"""The ways to choose Zellner's g: fixed values, and priors on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from modelavg._options import Option
from modelavg.exceptions import check_between
from modelavg.kernels import g_integrals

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


def log_density(g: str | HyperG | HyperGN, nobs: int) -> g_integrals.LogDensity:
    """The prior on log g. The robust prior is the hyper-g one, after `robust_scale`."""
    if g == "zellner-siow":
        return partial(g_integrals.zellner_siow, n=nobs)
    a = 3 if isinstance(g, str) else g.a
    if g == "hyper-g-n" or isinstance(g, HyperGN):
        return partial(g_integrals.hyper_g_n, a=a, n=nobs)
    return partial(g_integrals.hyper_g, a=a)
