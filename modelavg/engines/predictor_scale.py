"""What a linear predictor measures. That decides what an exponentiated coefficient is a ratio of,
and how a coefficient is standardised."""

from __future__ import annotations

from enum import Enum
from typing import Any


class PredictorScale(Enum):
    """The logarithmic scales have the name of their ratio as their value."""

    LOG_ODDS = "odds ratio"
    LOG_RISK = "risk ratio"
    LOG_RATE = "rate ratio"
    LOG_HAZARD = "hazard ratio"
    LOG_MEAN = "mean ratio"
    #: The family does not say, so the user must know.
    UNKNOWN = "exp(coef)"
    #: The response's own units.
    RESPONSE = "the response"
    #: No logarithm: a probit, a reciprocal.
    OTHER = "a link that is no logarithm"

    @property
    def has_ratio(self) -> bool:
        return self not in (PredictorScale.RESPONSE, PredictorScale.OTHER)


_LOG_OF_MEAN = {
    "Binomial": PredictorScale.LOG_RISK,
    "Poisson": PredictorScale.LOG_RATE,
    "NegativeBinomial": PredictorScale.LOG_RATE,
}


def glm_scale(distribution: str, link: Any) -> PredictorScale:
    """For the name of one of statsmodels' families, and a link of theirs."""
    # By exact name, since statsmodels derives its probit and other links from the logit.
    return {
        "logit": PredictorScale.LOG_ODDS,
        "cloglog": PredictorScale.LOG_HAZARD,
        "log": _LOG_OF_MEAN.get(distribution, PredictorScale.LOG_MEAN),
        "identity": PredictorScale.RESPONSE,
    }.get(type(link).__name__.lower(), PredictorScale.OTHER)
