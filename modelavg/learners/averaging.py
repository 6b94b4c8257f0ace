"""scikit-learn estimators that average, or vote over, any learners."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from sklearn.base import (
    ClassifierMixin,
    RegressorMixin,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from modelavg._typing import Array
from modelavg.exceptions import check_choice
from modelavg.learners.ensemble import WeightedEnsemble
from modelavg.learners.fitting import tags_of


class AveragingRegressor(RegressorMixin, WeightedEnsemble):
    r"""A weighted mean of any scikit-learn regressors.

    Parameters
    ----------
    estimators : list of (name, estimator), dict, or list of estimators
        The learners. Bare ones are named after their class, in lower case.
    weights : "equal", "cv", sequence or dict
        ``"cv"`` takes the weights, not negative and summing to 1, with the least squared error
        out of fold. Given weights, in order or by name, are scaled to sum to 1.
    cv : int, splitter or iterable of (train, test)
        The folds for ``weights="cv"``. As elsewhere in scikit-learn, a number does not shuffle.
    n_jobs : int, optional
        How many learners and folds to fit at once.

    Attributes
    ----------
    weights_ : Series
        The weight of each learner.
    cv_loss_ : Series
        With ``weights="cv"``, each learner's own mean squared error out of fold.
    estimators_, named_estimators_ : list, Bunch
        The fitted learners.

    Notes
    -----
    With :math:`\tilde f_k(x_i)` learner k's prediction from the folds without row i,
    ``weights="cv"`` solves

    .. math:: \min_w \sum_i \Big(y_i - \sum_k w_k \tilde f_k(x_i)\Big)^2
        \quad\text{subject to}\quad w \ge 0,\ \sum_k w_k = 1.

    References
    ----------
    Breiman, L. (1996). Stacked regressions. *Machine Learning* 24, 49-64.

    Examples
    --------
    >>> import modelavg as ma
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import LinearRegression
    >>> learners = {"line": LinearRegression(), "mean": DummyRegressor()}
    >>> ma.AveragingRegressor(learners).fit([[0], [1], [2]], [0, 2, 4]).predict([[3]])
    array([4.])
    """

    def __init__(
        self, estimators: Any, *, weights: Any = "equal", cv: Any = 5, n_jobs: int | None = None
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.cv = cv
        self.n_jobs = n_jobs

    def predict(self, X: Any) -> Array:
        """Return the weighted mean of the learners' predictions.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take

        Returns
        -------
        ndarray
        """
        return self._mean(X)

    def _read_target(self, y: Array) -> Array:
        return y.astype(float)

    def _check_learner(self, name: str, learner: Any) -> None:
        if tags_of(learner).estimator_type == "classifier":
            raise TypeError(f"The learner {name!r} is a classifier. Use AveragingClassifier.")

    def _output(self, learner: Any, X: Any) -> Array:
        return np.ravel(learner.predict(X))

    def _encode(self, y: Array) -> Array:
        return y


class AveragingClassifier(ClassifierMixin, WeightedEnsemble):
    r"""A weighted vote among any scikit-learn classifiers.

    Parameters
    ----------
    estimators : list of (name, estimator), dict, or list of estimators
        The learners. Bare ones are named after their class, in lower case.
    voting : {"soft", "hard"}
        Average the learners' probabilities, or count their predicted classes. A tie goes to the
        first of `classes_`. Only soft voting has `predict_proba`.
    weights : "equal", "cv", sequence or dict
        ``"cv"`` takes the weights, not negative and summing to 1, whose mean probabilities (or
        shares of the vote) have the least Brier score out of fold. Given weights, in order or by
        name, are scaled to sum to 1.
    cv : int, splitter or iterable of (train, test)
        The folds for ``weights="cv"``. A number gives stratified folds, not shuffled.
    n_jobs : int, optional
        How many learners and folds to fit at once.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    weights_ : Series
        The weight of each learner.
    cv_loss_ : Series
        With ``weights="cv"``, each learner's own Brier score out of fold, summed over classes.
    estimators_, named_estimators_ : list, Bunch
        The fitted learners.

    Notes
    -----
    With :math:`\tilde p_{kc}(x_i)` learner k's probability of class c (or its vote) from the folds
    without row i, ``weights="cv"`` minimises the Brier score

    .. math:: \sum_i \sum_c \Big([y_i = c] - \sum_k w_k \tilde p_{kc}(x_i)\Big)^2
        \quad\text{subject to}\quad w \ge 0,\ \sum_k w_k = 1.

    References
    ----------
    van der Laan, M. J., Polley, E. C. and Hubbard, A. E. (2007). Super learner. *Statistical
    Applications in Genetics and Molecular Biology* 6, article 25.

    Examples
    --------
    >>> import modelavg as ma
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.naive_bayes import GaussianNB
    >>> vote = ma.AveragingClassifier([LogisticRegression(), GaussianNB()])
    >>> vote.fit([[0], [1], [4], [5]], ["low", "low", "high", "high"]).predict([[6]]).tolist()
    ['high']
    """

    def __init__(
        self,
        estimators: Any,
        *,
        voting: Literal["soft", "hard"] = "soft",
        weights: Any = "equal",
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.voting = voting
        self.weights = weights
        self.cv = cv
        self.n_jobs = n_jobs

    def predict(self, X: Any) -> Array:
        """Return the class with the highest mean probability, or the most votes.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take

        Returns
        -------
        ndarray
        """
        # Rounded, so that a tie is not settled by the order in which the weights were added.
        winners = self._mean(X).round(14).argmax(axis=1)
        return self.classes_[winners]

    def _has_probabilities(self) -> bool:
        if self.voting == "hard":
            raise AttributeError("voting='hard' gives no probabilities. Use voting='soft'.")
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """Return the weighted mean of the learners' probabilities.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take

        Returns
        -------
        ndarray
            A column for each of `classes_`.
        """
        return self._mean(X)

    def _read_target(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return y

    def _check_learner(self, name: str, learner: Any) -> None:
        check_choice("voting", self.voting, ("soft", "hard"))
        if tags_of(learner).estimator_type == "regressor":
            raise TypeError(f"The learner {name!r} is a regressor. Use AveragingRegressor.")
        if self.voting == "soft" and not hasattr(learner, "predict_proba"):
            raise TypeError(
                f"The learner {name!r} has no predict_proba, which voting='soft' needs. "
                "Use voting='hard', or wrap it in CalibratedClassifierCV."
            )

    def _output(self, learner: Any, X: Any) -> Array:
        if self.voting == "hard":
            return self._encode(np.ravel(learner.predict(X)))
        # A fold may lack a rare class, and its learner then has no column for it.
        return np.asarray(learner.predict_proba(X)) @ self._encode(np.asarray(learner.classes_))

    def _encode(self, y: Array) -> Array:
        return (y[:, None] == self.classes_).astype(float)
