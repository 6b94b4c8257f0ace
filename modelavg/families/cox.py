"""Cox's proportional hazards model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from modelavg._options import Option
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import with_intercept
from modelavg.engines.cox.fitter import CoxFitter
from modelavg.engines.spells import check_event, checked_spells
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Cox(Option, Family):
    r"""Times to an event, by Cox's partial likelihood with Efron's rule for ties.

    .. math:: h(t \mid x) = h_{0s}(t) \exp(x'\beta + \text{offset})

    The response is the time. The baseline hazard :math:`h_{0s}` of each stratum takes the
    intercept's place, and the n of BIC and AICc is the number of events. ``predict`` gives the
    hazard relative to the sample's mean row, and ``predict_survival`` the survival curves.

    Parameters
    ----------
    event : str or array
        1 or True where the event was seen, and 0 where the time is censored. This and `entry` may
        be a column's name, an expression such as ``"status == 2"``, or a value for each row.
    strata : str, list of str or array, optional
        Groups that each have a baseline hazard of their own. Several columns are crossed.
    entry : str or array, optional
        When each row came under observation. It is at risk after that, up to its time.

    References
    ----------
    Cox (1972), Regression models and life-tables, *Journal of the Royal Statistical Society B* 34.
    Efron (1977), *Journal of the American Statistical Association* 72. Volinsky and Raftery (2000),
    Bayesian information criterion for censored survival models, *Biometrics* 56.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import heart
    >>> data = heart.load_pandas().data
    >>> res = ma.ModelAverage.from_formula("survival ~ age", data, family=ma.Cox("censors")).fit()
    >>> res.predict_survival({"age": [40, 60]}, times=[30, 365, 1000]).shape
    (2, 3)
    """

    event: Any
    strata: Any = None
    entry: Any = None

    def __post_init__(self) -> None:
        check_event(self.event)
        if isinstance(self.strata, list):
            self._set("strata", tuple(self.strata))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs({"event": self.event, "entry": self.entry}, {"strata": self.strata})

    def _bind(self, design: Design, kept: frozenset[int]) -> CoxFitter:
        spells = checked_spells(design, self.event)
        return CoxFitter(self, with_intercept(design), kept, spells, self.strata)
