"""The package's own model averaging as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from modelavg._typing import Array
from modelavg.design import index_places
from modelavg.model import ModelAverage


class _ModelAverageEstimator(BaseEstimator):
    """`ModelAverage` over the columns of X, with an intercept in every candidate."""

    def __init__(
        self,
        method: Any = None,
        candidates: Any = "all",
        *,
        keep: Any = (),
        search: Any = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.candidates = candidates
        self.keep = keep
        self.search = search
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(
        self, X: Array, y: Any, given: Any, family: Any, equations: Sequence[str] = ("",)
    ) -> Array:
        """Set `results_`, and return the coefficients: a row an equation, the intercept first.

        `given` is X as the user gave it, whose index may say when each row was.
        """
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        exog = self._exog(X)
        if isinstance(given, pd.DataFrame) and index_places(given.index) is not None:
            exog, y = exog.set_axis(given.index), pd.Series(y).set_axis(given.index)
        model = ModelAverage(y, exog, candidates=self.candidates, keep=self.keep, family=family)
        self.results_ = model.fit(
            self.method, search=self.search, rng=seed, n_jobs=self.n_jobs or 1
        )
        # A column that the others explain, such as a constant one, was dropped with a warning.
        names = [equation + name for equation in equations for name in exog]
        params = self.results_.params.reindex(names, fill_value=0.0)
        return params.to_numpy(copy=True).reshape(len(equations), -1)

    def _exog(self, X: Array) -> pd.DataFrame:
        default = [f"x{j}" for j in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", default))  # only set for a frame
        intercept = "Intercept"
        while intercept in names:
            intercept += "_"
        return pd.DataFrame(np.column_stack([np.ones(len(X)), X]), columns=[intercept, *names])

    def _new_exog(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "results_")
        return self._exog(validate_data(self, X, dtype=np.float64, reset=False))


class ModelAverageRegressor(RegressorMixin, _ModelAverageEstimator):
    r"""An average of least-squares regressions on subsets of the columns, for scikit-learn.

    Parameters
    ----------
    method : str or method object, optional
        How models are weighed, as in `ModelAverage.fit`.
    candidates : str, candidates object or list of lists
        Which models there are, as in `ModelAverage`. Each column of X is a term, under its name
        in a frame, or else ``x0``, ``x1``, and so on.
    keep : list of str
        The columns in every candidate. An intercept always is.
    search : str or MCMC
        Whether the candidates are enumerated or sampled, as in `ModelAverage.fit`.
    random_state : int, RandomState or None
        Seeds the sampler and the folds of cross-validation.
    n_jobs : int, optional
        The number of processes.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The averaged coefficients.
    intercept_ : float
        The averaged intercept.
    results_ : ModelAverageResults
        The whole fit, with its weights, inclusion, summary and plots.

    Notes
    -----
    With :math:`w_k` the weight of model k and :math:`b_k` its coefficients, which are 0 for the
    columns that it leaves out, the prediction is

    .. math:: \hat y = \sum_k w_k \, x' b_k.

    References
    ----------
    Claeskens, G. and Hjort, N. L. (2008). *Model Selection and Model Averaging*. Cambridge
    University Press.

    Examples
    --------
    >>> import modelavg as ma
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> average = ma.ModelAverageRegressor("bic").fit(X, y)
    >>> average.results_.inclusion[["age", "bmi"]].round(2).tolist()
    [0.05, 1.0]
    """

    def fit(self, X: Any, y: Any) -> ModelAverageRegressor:
        """Fit and weigh the candidates.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)

        Returns
        -------
        self
        """
        exog, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        (params,) = self._fit(exog, y, X, None)
        self.intercept_, self.coef_ = float(params[0]), params[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the weighted mean of the models' predictions.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
        return_std : bool
            Whether to return the standard deviation of a new outcome too. As in scikit-learn's
            ``BayesianRidge`` it includes the noise, beside the variance within and between models.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only with `return_std`.
        """
        exog = self._new_exog(X)
        mean = np.array(self.results_.predict(exog))
        if not return_std:
            return mean
        variance = self.results_.get_prediction(exog).variance_decomposition()
        return mean, np.sqrt(variance["total"].to_numpy())


class ModelAverageClassifier(ClassifierMixin, _ModelAverageEstimator):
    r"""An average of logistic regressions on subsets of the columns, for scikit-learn.

    With more than two classes the models are multinomial, and a column enters all their equations.

    Parameters
    ----------
    method, candidates, keep, search, random_state, n_jobs
        As in `ModelAverageRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The averaged coefficients of the log odds against the first class, whose own row is left
        out for two classes and is 0 for more. One that diverges, because classes are separated,
        is NaN.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The averaged intercepts.
    results_ : ModelAverageResults
        The whole fit, with its weights, inclusion, summary and plots.

    Notes
    -----
    The models' probabilities are averaged, which is not the logit of the averaged coefficients:

    .. math:: \hat p = \sum_k \frac{w_k}{1 + \exp(-x' b_k)}.

    References
    ----------
    Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
    averaging: a tutorial. *Statistical Science* 14, 382-417.

    Examples
    --------
    >>> import modelavg as ma
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> average = ma.ModelAverageClassifier("aic").fit(X[50:], y[50:])
    >>> average.predict(X[[50, 149]]).tolist()
    [1, 2]
    """

    def fit(self, X: Any, y: Any) -> ModelAverageClassifier:
        """Fit and weigh the candidates.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            The labels.

        Returns
        -------
        self
        """
        exog, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only 1 class, {self.classes_[0]!r}. Give two or more.")
        if len(self.classes_) == 2:
            params = self._fit(exog, codes, X, "logit")
        else:
            levels = list(map(str, self.classes_))
            labels = pd.Series(pd.Categorical.from_codes(codes, levels))
            equations = [f"{level}: " for level in levels[1:]]
            others = self._fit(exog, labels, X, "multinomial", equations)
            params = np.pad(others, ((1, 0), (0, 0)))
        self.intercept_, self.coef_ = params[:, 0], params[:, 1:]
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the weighted mean of the models' probabilities.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        exog = self._new_exog(X)
        chances = np.clip(np.asarray(self.results_.predict(exog)), 0, 1)
        return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the more probable class.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
        return_std : bool
            Whether to return the standard error of that class's probability too. It covers the
            variance within and between models.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only with `return_std`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        if not return_std:
            return self.classes_[best]
        variance = self.results_.get_prediction(self._new_exog(X)).variance_decomposition()
        of_mean = np.asarray(variance["within_mean"] + variance["between"]).reshape(len(best), -1)
        # Two classes' probabilities have one variance.
        of_mean = np.broadcast_to(of_mean, (len(best), len(self.classes_)))
        return self.classes_[best], np.sqrt(of_mean[np.arange(len(best)), best])
