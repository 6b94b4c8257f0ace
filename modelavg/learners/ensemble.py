"""What averaging regressors and classifiers share: fitting the learners, and weighing them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    is_classifier,
)
from sklearn.utils import Bunch, assert_all_finite, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from modelavg._typing import Array
from modelavg.exceptions import listing
from modelavg.learners.fitting import fit_copy, make_folds, tags_of, take_rows
from modelavg.learners.options import given_weights, named_learners, row_weights
from modelavg.numerics.simplex import solve_simplex


class WeightedEnsemble(MetaEstimatorMixin, BaseEstimator):
    """A weighted mean of learners' outputs. X reaches them untouched, so each may be a pipeline."""

    estimators: Any
    weights: Any
    cv: Any
    n_jobs: int | None
    cv_loss_: pd.Series

    def _read_target(self, y: Array) -> Array:
        raise NotImplementedError

    def _check_learner(self, name: str, learner: Any) -> None:
        raise NotImplementedError

    def _output(self, learner: Any, X: Any) -> Array:
        """What is averaged: a prediction, or a row of probabilities or votes."""
        raise NotImplementedError

    def _encode(self, y: Array) -> Array:
        """Outcomes in the form of `_output`: as they are, or as an indicator for each class."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
        """Find the weights, and fit a copy of each learner to all the rows.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take
        y : array
            One outcome for each row.
        sample_weight : array, optional
            Passed to every learner (in a pipeline, to each step that takes it), and weighs the
            cross-validated loss.
        groups : array, optional
            With ``weights="cv"``, the rows of a group stay in one fold.

        Returns
        -------
        self
        """
        learners = named_learners(self.estimators, self.get_params(deep=False))
        for name, learner in learners.items():
            self._check_learner(name, learner)
        weights = given_weights(self.weights, list(learners))
        validate_data(self, X, y, skip_check_array=True)
        X, y = indexable(X, column_or_1d(y, warn=True))
        assert_all_finite(y, input_name="y")
        y, weight = self._read_target(y), row_weights(sample_weight, len(y))
        self.__dict__.pop("cv_loss_", None)  # from an earlier fit
        if weights is None:
            weights = self._cross_validate(learners, X, y, weight, groups)
        elif groups is not None:
            raise ValueError(f"groups has no use with weights={self.weights!r}. Use weights='cv'.")
        jobs = (delayed(fit_copy)(learner, X, y, weight) for learner in learners.values())
        self.estimators_ = Parallel(self.n_jobs)(jobs)
        self.named_estimators_ = Bunch(**dict(zip(learners, self.estimators_)))
        self.weights_ = pd.Series(weights, list(learners), name="weight")
        return self

    def _held_out_errors(
        self, learner: Any, X: Any, y: Array, weight: Array | None, fold: tuple[Array, Array]
    ) -> Array:
        """One fold's errors, scaled so that their squares sum to its weighted loss."""
        train, test = fold
        fitted = fit_copy(learner, X, y, weight, train)
        output = self._output(fitted, take_rows(learner, X, test, train))
        errors = self._encode(y[test]) - output
        return (errors.T * (1 if weight is None else np.sqrt(weight[test]))).ravel()

    def _cross_validate(
        self, learners: dict[str, Any], X: Any, y: Array, weight: Array | None, groups: Any
    ) -> Array:
        """The weights on the simplex with the least squared error out of fold."""
        folds = make_folds(self.cv, X, y, groups, is_classifier(self))
        parts = Parallel(self.n_jobs)(
            delayed(self._held_out_errors)(learner, X, y, weight, fold)
            for learner in learners.values()
            for fold in folds
        )
        errors = np.concatenate(parts).reshape(len(learners), -1).T
        broken = [name for name, column in zip(learners, errors.T) if not np.isfinite(column).all()]
        if broken:
            raise ValueError(
                f"{listing(broken)} predicted NaN or infinity in cross-validation. "
                "Mend that learner, or leave it out of estimators."
            )
        total = sum(
            (np.ones(len(y)) if weight is None else weight)[test].sum() for _, test in folds
        )
        self.cv_loss_ = pd.Series((errors**2).sum(axis=0) / total, list(learners), name="cv_loss")
        return solve_simplex(errors).weights

    def _outputs(self, X: Any) -> tuple[Array, Array]:
        """The outputs (learners last) and weights of the learners that have any weight."""
        check_is_fitted(self, "weights_")
        weights = self.weights_.to_numpy()
        outputs = [self._output(self.estimators_[j], X) for j in np.flatnonzero(weights)]
        return np.stack(outputs, axis=-1), weights[weights > 0]

    def _mean(self, X: Any) -> Array:
        outputs, weights = self._outputs(X)
        return (outputs * weights).sum(axis=-1)

    def predict_spread(self, X: Any) -> Array:
        """Return the weighted standard deviation between the learners, for each row.

        It measures their disagreement. It is no standard error: it leaves out each learner's own
        uncertainty and the noise in y, and is 0 if one learner has all the weight.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take

        Returns
        -------
        ndarray
            A value for each row; from a classifier, for each row and class.
        """
        outputs, weights = self._outputs(X)
        return np.sqrt((outputs - (outputs @ weights)[..., None]) ** 2 @ weights)

    def predict_by_learner(self, X: Any) -> pd.DataFrame:
        """Return each learner's own prediction.

        Parameters
        ----------
        X : array, DataFrame, or whatever the learners take

        Returns
        -------
        DataFrame
            A column for each learner, under its name.
        """
        check_is_fitted(self, "weights_")
        columns = {name: np.ravel(fit.predict(X)) for name, fit in self.named_estimators_.items()}
        return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame | pd.Series) else None)

    def _valid_learners(self) -> dict[str, Any]:
        """The learners, or none if they are invalid, which only ``fit`` may complain of."""
        try:
            return named_learners(self.estimators, self.get_params(deep=False))
        except (TypeError, ValueError):
            return {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool
            Whether to add each learner, and its own parameters as ``name__parameter``.

        Returns
        -------
        dict
        """
        params = super().get_params(deep=deep)
        for name, learner in self._valid_learners().items() if deep else ():
            params[name] = learner
            params.update({f"{name}__{key}": v for key, v in learner.get_params().items()})
        return params

    def set_params(self, **params: Any) -> Any:
        """Set parameters, as a grid search does.

        Parameters
        ----------
        **params
            Any that `get_params` lists. Another name is an error.

        Returns
        -------
        self
        """
        self.estimators = params.pop("estimators", self.estimators)
        learners = self._valid_learners()
        if learners.keys() & params.keys():
            self.estimators = [(name, params.pop(name, old)) for name, old in learners.items()]
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = [tags_of(learner).input_tags for learner in self._valid_learners().values()]
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        tags.input_tags.pairwise = any(each.pairwise for each in inputs)
        return tags
