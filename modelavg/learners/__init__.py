"""scikit-learn estimators. Importing this package imports scikit-learn, which is optional."""

try:
    from sklearn.utils import get_tags  # noqa: F401 (new in 1.6)
except ImportError as error:
    raise ImportError(
        "modelavg's scikit-learn estimators need scikit-learn 1.6 or later. "
        'Run pip install ".[learners]" in the clone of modelavg.'
    ) from error

from modelavg.learners.averaging import AveragingClassifier, AveragingRegressor
from modelavg.learners.subsets import ModelAverageClassifier, ModelAverageRegressor

__all__ = [
    "AveragingClassifier",
    "AveragingRegressor",
    "ModelAverageClassifier",
    "ModelAverageRegressor",
]
