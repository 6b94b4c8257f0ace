"""Exact, fast model averaging, with a statsmodels-style interface."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from modelavg.average import average
from modelavg.candidates.nested import Nested
from modelavg.candidates.penalized_path import PenalizedPath
from modelavg.candidates.priors import Bernoulli, BetaBinomial, Dilution, Uniform
from modelavg.candidates.subsets import AllSubsets
from modelavg.engines.external.other_programs import Estimates
from modelavg.exceptions import (
    CandidateWarning,
    ConvergenceWarning,
    DataWarning,
    InferenceWarning,
    ModelAverageWarning,
)
from modelavg.families.aft import AFT
from modelavg.families.beta import Beta
from modelavg.families.categorical import Multinomial, Ordinal
from modelavg.families.correlation import AR1, MetaRegression, Pagel, Spatial
from modelavg.families.cox import Cox
from modelavg.families.custom import Custom
from modelavg.families.instrumental import IV
from modelavg.families.mixed import Mixed
from modelavg.families.negative_binomial import NegativeBinomial
from modelavg.families.quantile import Quantile
from modelavg.families.tobit import Tobit
from modelavg.families.zero_inflated import Hurdle, ZeroInflated
from modelavg.forecasts.combination import ForecastCombination
from modelavg.methods.bayes import BMA
from modelavg.methods.cross_validation import CrossValidation
from modelavg.methods.fixed import Fixed
from modelavg.methods.g_priors import HyperG, HyperGN
from modelavg.methods.information import InformationCriterion
from modelavg.methods.jackknife import Jackknife
from modelavg.methods.mallows import Mallows
from modelavg.methods.plug_in import PlugIn
from modelavg.methods.select import Select
from modelavg.methods.wald import WaldCriterion
from modelavg.methods.wals import WALS
from modelavg.model import ModelAverage
from modelavg.postestimation.comparison import compare
from modelavg.postestimation.evaluation import evaluate
from modelavg.postestimation.pooling import pool
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import MCMC, Guided

if TYPE_CHECKING:
    from modelavg.learners import (
        AveragingClassifier,
        AveragingRegressor,
        ModelAverageClassifier,
        ModelAverageRegressor,
    )

__version__ = "0.3.0"

__all__ = [
    "AR1",
    "BMA",
    "IV",
    "MCMC",
    "WALS",
    "Guided",
    "AllSubsets",
    "Bernoulli",
    "BetaBinomial",
    "CandidateWarning",
    "ConvergenceWarning",
    "AFT",
    "Cox",
    "CrossValidation",
    "Custom",
    "DataWarning",
    "Dilution",
    "Estimates",
    "Fixed",
    "ForecastCombination",
    "HyperG",
    "HyperGN",
    "InferenceWarning",
    "InformationCriterion",
    "Jackknife",
    "Mallows",
    "MetaRegression",
    "Mixed",
    "ModelAverage",
    "ModelAverageResults",
    "ModelAverageWarning",
    "Multinomial",
    "NegativeBinomial",
    "Nested",
    "Ordinal",
    "Pagel",
    "PenalizedPath",
    "PlugIn",
    "Quantile",
    "Select",
    "Spatial",
    "Uniform",
    "WaldCriterion",
    "ZeroInflated",
    "Hurdle",
    "Beta",
    "Tobit",
    "average",
    "compare",
    "evaluate",
    "pool",
]
if find_spec("sklearn"):  # so that `from modelavg import *` works without the extra
    __all__ += ["AveragingClassifier", "AveragingRegressor"]
    __all__ += ["ModelAverageClassifier", "ModelAverageRegressor"]


def __getattr__(name: str) -> Any:
    if name.endswith(("Classifier", "Regressor")):
        from modelavg import learners  # imports scikit-learn, which is slow and optional

        return getattr(learners, name)
    raise AttributeError(f"module 'modelavg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
