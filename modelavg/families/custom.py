"""A family whose candidates are fitted by the user's own function."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from modelavg._options import Option
from modelavg.design import Design
from modelavg.design.environment import dumps
from modelavg.engines.external.custom import CustomFitter
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Custom(Option, Family):
    r"""Any model with a likelihood, fitted by a function of yours.

    .. math:: w_k \propto \text{prior}_k \exp(\text{llf}_k - \text{penalty}(m_k) / 2)

    Here :math:`m_k` is the length of candidate k's ``params``. Those beyond the coefficients, such
    as a shape or a scale, must be the same in every candidate, and go to ``family_params``.

    Parameters
    ----------
    fit : callable
        ``fit(endog, exog)`` gets a Series and a frame with the data's index, and returns anything
        with ``params``, ``cov_params()`` and ``llf``. If ``params`` has no labels, the coefficients
        come first. The result's ``predict(exog)`` is used if it has one. For weights, groups or
        an offset, look them up by ``endog.index``.

    References
    ----------
    Buckland, Burnham and Augustin (1997), Model selection: an integral part of inference,
    *Biometrics* 53.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import fair
    >>> from statsmodels.othermod.betareg import BetaModel
    >>> data = fair.load_pandas().data.iloc[::20]
    >>> beta = ma.Custom(lambda endog, exog: BetaModel(endog, exog).fit(disp=False))
    >>> formula = "I(rate_marriage / 6) ~ religious + children"
    >>> list(ma.ModelAverage.from_formula(formula, data, family=beta).fit().family_params.index)
    ['precision']
    """

    fit: Callable[[pd.Series, pd.DataFrame], Any]

    def __post_init__(self) -> None:
        if not callable(self.fit):
            raise TypeError(f"fit must be a function of (endog, exog), not {self.fit!r:.60}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (dumps(self.fit),)  # plain pickle refuses a lambda

    def _bind(self, design: Design, kept: frozenset[int]) -> CustomFitter:
        if design.sample.weight is not None or design.sample.offset is not None:
            raise ValueError(
                "Custom passes only endog and exog, so it takes no sample_weight or offset. Read "
                "them inside your function, as in data.loc[endog.index, 'weight']."
            )
        return CustomFitter(self, design, kept)


def _restore(fit: bytes) -> Custom:
    return Custom(pickle.loads(fit))
