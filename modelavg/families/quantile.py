"""Quantile regression."""

from __future__ import annotations

from dataclasses import dataclass

from modelavg._options import Option
from modelavg.design import Design
from modelavg.engines.quantile.fitter import QuantileFitter
from modelavg.exceptions import check_between
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Quantile(Option, Family):
    r"""A conditional quantile, by the exact minimum of the check loss.

    .. math::

        \rho_q(e) = e\,(q - 1[e < 0]), \qquad
        \text{llf} = n \Bigl(\log q(1 - q) - 1 - \log \frac1n \sum_i \rho_q(y_i - x_i'\beta)\Bigr)

    That is the asymmetric Laplace likelihood at its best scale. The criteria count the
    coefficients. The errors are those of statsmodels' ``QuantReg``, but Powell's sandwich under the
    default method if 50 rows or more lie beyond the quantile. Where the minimum is not
    unique, as for the median of an even number of values, the lowest fit is taken.

    Parameters
    ----------
    q : float
        Between 0 and 1. By default the median.

    References
    ----------
    Koenker and Bassett (1978), Regression quantiles, *Econometrica* 46. Koenker and Machado (1999),
    *Journal of the American Statistical Association* 94.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import engel
    >>> data = engel.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("foodexp ~ income", data, family=ma.Quantile(0.9))
    >>> model.fit().params.round(2).to_dict()
    {'Intercept': 67.35, 'income': 0.69}
    """

    q: float = 0.5

    def __post_init__(self) -> None:
        check_between("q", self.q, 0, 1)
        self._set("q", float(self.q))

    def _bind(self, design: Design, kept: frozenset[int]) -> QuantileFitter:
        return QuantileFitter(self, design, kept, self.q)
