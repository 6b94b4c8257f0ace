"""The censored normal regression."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.design import Design
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.wrappers import Censored
from modelavg.engines.design_fitter import Binder
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.random_part import RandomPart
from modelavg.exceptions import DataWarning, check_between, warn
from modelavg.families.distribution import DistributionFamily

#: How far a limit may be from the rows at it, as a share: single precision, or six digits typed.
_ROUND_OFF = 1e-5


@dataclass(frozen=True, repr=False)
class Tobit(Option, DistributionFamily):
    r"""A normal response that is seen only between two limits, and otherwise as the limit.

    .. math:: y = \min\big(\max(x'\beta + \text{offset} + \sigma e, \text{left}), \text{right}\big)

    The coefficients are those of the latent response, whose mean ``which="linear"`` gives.
    ``predict`` and the effects are for the response as it is seen. Sigma is in ``family_params``.

    Parameters
    ----------
    left, right : float or None
        The limits. A row at one of them, but for round-off, is censored, and None is no limit.

    References
    ----------
    Tobin (1958), Estimation of relationships for limited dependent variables, *Econometrica* 26.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import fair
    >>> data = fair.load_pandas().data.iloc[::10]
    >>> res = ma.ModelAverage.from_formula("affairs ~ age + religious", data, family="tobit").fit()
    >>> list(res.family_params.index)
    ['sigma']
    """

    left: float | None = 0
    right: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("left", self.left), ("right", self.right)):
            if limit is not None:
                check_between(name, limit, -np.inf, np.inf)
        if (self.left, self.right) == (None, None) or self._limits[0] >= self._limits[1]:
            raise ValueError(
                f"Tobit needs a limit, and left below right, not left={self.left} and "
                f"right={self.right}. With no limit, leave `family` out."
            )

    @property
    def _limits(self) -> tuple[float, float]:
        left, right = self.left, self.right
        return -np.inf if left is None else float(left), np.inf if right is None else float(right)

    @property
    def _distribution(self) -> Censored:
        return Censored(NormalDistribution(), *self._limits)

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart | None
    ) -> DistributionFitter:
        y, notes = design.endog, design.notes
        for side, sign, limit in (("left", 1, self.left), ("right", -1, self.right)):
            if limit is None:
                continue
            extreme = sign * np.min(sign * y)
            if abs(extreme - limit) <= _ROUND_OFF * abs(limit):
                y = np.where((y == extreme) | (sign * y < sign * limit), limit, y)
            elif sign * extreme > sign * limit and _is_piled(y, extreme):
                message = (
                    f"No row of {design.response!r} is at the {side} limit, {limit:g}, but many "
                    f"are at {extreme:g}. If those are censored, give Tobit({side}={extreme:g})."
                )
                notes += (warn(message, DataWarning),)
        return super()._bind_random(binder, replace(design, endog=y, notes=notes), kept, random)

    def _check(self, design: Design) -> None:
        y, (left, right) = design.endog, self._limits
        if y.min() < left or y.max() > right:
            raise ValueError(
                f"{design.response!r} runs from {y.min():g} to {y.max():g}, which is beyond the "
                f"limits of {self!r}. Give the limits at which it is censored, as in "
                f"Tobit(left={y.min():g}) or Tobit(left=None, right={y.max():g})."
            )
        if not ((y > left) & (y < right)).any():
            raise ValueError(
                f"Every row of {design.response!r} is at a limit, so there is no sigma to "
                "estimate. Use family='probit' for which limit it is."
            )


def _is_piled(y: Array, value: float) -> bool:
    """Whether `value` is far more common than any other."""
    count, others = np.sum(y == value), np.unique(y[y != value], return_counts=True)[1]
    return bool(count > 4 * others.max(initial=1))
