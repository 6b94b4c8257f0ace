"""What a linear predictor measures. That decides what an exponentiated coefficient is a ratio of,
and how a coefficient is standardised."""

from __future__ import annotations

from enum import Enum


class PredictorScale(Enum):
    """The logarithmic scales have the name of their ratio as their value."""

    LOG_ODDS = "odds ratio"
    LOG_RISK = "risk ratio"
    LOG_RATE = "rate ratio"
    LOG_HAZARD = "hazard ratio"
    LOG_TIME = "time ratio"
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


def scale_of(link: str, ratio: str) -> PredictorScale:
    """For a link's name, and what a coefficient is the log of under a log link."""
    return {
        "logit": PredictorScale.LOG_ODDS,
        "cloglog": PredictorScale.LOG_HAZARD,
        "log": PredictorScale(ratio),
        "identity": PredictorScale.RESPONSE,
    }.get(link, PredictorScale.OTHER)
