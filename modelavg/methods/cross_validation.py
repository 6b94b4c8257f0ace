"""Weights by K-fold cross-validation."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from modelavg.candidates.base import Space
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.parts import RowLoss
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.methods.base import Method, Weighting
from modelavg.methods.fold_loss import MAX_PREDICTIONS, fold_loss
from modelavg.methods.leave_out import fold_criterion
from modelavg.methods.splits import Split, check_folds, in_blocks_of_time, make_splits
from modelavg.search.column_generation import minimize_on_simplex
from modelavg.search.limits import choose_search
from modelavg.search.screening import require_some, screen
from modelavg.search.selection import minimum
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights

_WHAT = "cross-validation weights"


@dataclass(frozen=True, repr=False)
class CrossValidation(Method):
    r"""The weights that minimise the loss of out-of-fold predictions.

    With :math:`\tilde\mu_{ki}` the mean of row :math:`i` under model :math:`k`, fitted without
    that row's fold, least squares and GLMs minimise the deviance of the averaged mean. Other
    families minimise the log loss of the mixture of the models' densities:

    .. math:: \sum_i d\Big(y_i, \sum_k w_k \tilde\mu_{ki}\Big), \qquad
        -2 \sum_i \log \sum_k w_k \tilde p_k(y_i).

    For least squares, with as many folds as rows, this is the jackknife.

    Parameters
    ----------
    folds : int or splitter
        A number of folds, or an object with scikit-learn's ``split(X, y, groups)``, such as
        ``TimeSeriesSplit``, which splits the rows of the sample. With lags or a dated index the
        folds are blocks of time, and otherwise they are drawn with the fit's `rng`.
    clusters : str or array, optional
        A column's name, or a label for each row. A cluster's rows stay in one fold.

    References
    ----------
    Wolpert, D. H. (1992). Stacked generalization. *Neural Networks* 5, 241-259.

    Yao, Y., Vehtari, A., Simpson, D. and Gelman, A. (2018). Using stacking to average Bayesian
    predictive distributions. *Bayesian Analysis* 13, 917-1007.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> model.fit(ma.CrossValidation(5)).inclusion.round(2).to_dict()
    {'poverty': 0.05, 'single': 0.95, 'urban': 0.0}
    """

    folds: Any = 10
    _: KW_ONLY
    clusters: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        check_folds("folds", self.folds)
        if hasattr(self.clusters, "copy"):
            self._set("clusters", self.clusters.copy())

    @property
    def _uses_likelihood(self) -> bool:
        return False

    @property
    def _clusters(self) -> Any:
        return self.clusters

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        loss = require(fitter, RowLoss, "Cross-validation", "'aic'")
        assert isinstance(fitter, DesignFitter)
        clusters, workers = settings.clusters, settings.workers
        splits = make_splits(self.folds, fitter, clusters, settings.origin, settings.seed)
        if isinstance(fitter, LinearFitter):
            choose_search(fitter, space, settings, _WHAT, "local", len(splits) / 4)
            criterion = fold_criterion(fitter, space, splits, workers)
            weights = minimize_on_simplex(criterion, space, settings, _WHAT, "cv")
        else:
            weights = _minimize_loss(fitter, space, splits, settings)
        counted = not hasattr(self.folds, "split")
        in_time = counted and in_blocks_of_time(fitter.design, clusters, settings.origin)
        by_groups = counted and not in_time and fitter.clusters is not None
        clustered = clusters is not None or by_groups
        folds = f"{len(splits)} {'blocks of time' if in_time else 'folds'}"
        if clustered:
            folds += " of whole clusters"
        explanation = f"Weights minimise the out-of-fold {loss.name}, over {folds}."
        columns = ("size", "rsquared", "cv")
        return Weighting(
            "cross-validation",
            explanation,
            fitter,
            weights,
            columns=columns,
            has_standard_errors=False,
            clustered_folds=clustered,
        )


def _minimize_loss(
    fitter: DesignFitter, space: Space, splits: list[Split], settings: FitSettings
) -> ModelWeights:
    choose_search(fitter, space, settings, _WHAT, None, 4 * len(splits))
    rows = sum(len(test) for _, test in splits)
    # The predictions of 64 models take about the room of the design itself, whatever the rows.
    if space.count > (most := max(MAX_PREDICTIONS // rows, 64)):
        raise ValueError(
            f"There are {space.count:,} candidates, and the limit for {_WHAT} of these models on "
            f"{rows:,} test rows is {most:,}. Use candidates=AllSubsets(max_size=...) or "
            "candidates='nested', put the terms that are not in doubt in `keep`, or use 'aic'."
        )
    models = space.all_models()
    fitted, notes = screen(fitter, space.term_groups, models)
    models, folds = models[fitted], fold_loss(fitter, space.term_groups, splits, settings.workers)
    predictions = folds.predictions(models)
    if (outside := np.asarray(np.isnan(predictions).any(axis=0))).any():
        labels = listing(space.term_groups.labels(models[outside]))
        message = f"Left out {labels}: in some fold they {folds.failure}."
        notes += (warn(message, ConvergenceWarning),)
        require_some(int((~outside).sum()), notes)
        models, predictions = models[~outside], predictions[:, ~outside]
    columns = {"cv": folds.losses(predictions)}
    solution = folds.minimize(predictions, int(columns["cv"].argmin()))
    return minimum(space, models, columns, solution, len(models), settings, notes + folds.notes)
