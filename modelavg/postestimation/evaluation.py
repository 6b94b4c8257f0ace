"""The loss of several methods out of sample."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from modelavg._options import read_rng, read_workers
from modelavg._typing import Array
from modelavg.design import Design, check_time_order, index_places
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import InferenceWarning, check_count, listing, warn
from modelavg.methods.base import Method
from modelavg.methods.select import Select
from modelavg.methods.splits import Split, check_folds, make_splits, rolling_origin, time_steps
from modelavg.model import ModelAverage, cluster_codes_of, fitter_of, procedure_of
from modelavg.postestimation.diebold_mariano import check_benchmark
from modelavg.postestimation.evaluation_folds import (
    FoldJob,
    HeldOutScores,
    left_out_notes,
    warning_notes,
)
from modelavg.postestimation.losses import Loss, is_binary, loss_of
from modelavg.report import Summary, Table, build_table, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WITHIN = (
    "An absorbed factor whose levels are all new to a fold takes its effects from the test rows, "
    "so the loss is that of the variation within those levels."
)
_ROLLING = "Each fold is a block of the later half of the periods, predicted from its past alone."
_FROM_THE_FUTURE = (
    "The splitter trains on rows that are later than some it tests, so the losses are lower than "
    "a forecast's. Give cv a number, to train on the past only."
)


def evaluate(
    model: ModelAverage,
    methods: Iterable[Any] | Mapping[str, Any],
    cv: Any = 10,
    clusters: Any = None,
    *,
    loss: Literal["deviance", "log-score", "brier", "auc", "c-index"] = "deviance",
    benchmark: Any = None,
    horizon: int | None = None,
    rng: Any = 0,
    n_jobs: int = 1,
    progress: bool | Literal["auto"] = "auto",
) -> Evaluation:
    """Measure how well each method predicts rows that it was not fitted to.

    All that depends on the response is fitted again in each fold: the coefficients, the weights,
    and an order or a path of candidates.

    With lags, a dated index or a `horizon`, it trains on the past only. The later half of the
    periods is cut into `cv` blocks, and each is predicted from the rows before it.

    Parameters
    ----------
    model : ModelAverage
    methods : list or dict
        What `ModelAverage.fit` takes as its method, or None for its default on the whole sample.
        A dict's keys name them.
    cv : int or splitter
        A number of folds, or an object with ``split()`` such as scikit-learn's
        ``TimeSeriesSplit``. Every method gets the same folds.
    clusters : str or array, optional
        A column's name, or a label for each row. A cluster stays in one fold, and the standard
        errors are by cluster. The default method, `WaldCriterion`, `PlugIn` and the FIC then
        weigh with clustered errors.
    loss : {"deviance", "log-score", "brier", "auc", "c-index"}
        ``"deviance"`` is the loss that `CrossValidation` minimises: the squared error, a GLM's
        deviance, or -2 times another family's log-likelihood. ``"log-score"`` is minus the log of
        ``get_prediction().dist`` at the outcome, so it judges the stated uncertainty too.
        ``"brier"`` is the squared error of probabilities. ``"auc"``, for a binary response, and
        Harrell's ``"c-index"``, for a time or another number, are the share of pairs of test rows
        that the predictions rank rightly, so higher is better. These three name their column.
    benchmark : str or object, optional
        One of `methods`, or its name. Every other is tested against it by the Diebold-Mariano
        test on `loss`, as in a forecast combination's ``accuracy``. With `clusters`, each cluster
        is one observation of the test.
    horizon : int, optional
        How many periods ahead the predictions are. Training stops that long before each block, and
        the test allows for losses that are correlated up to ``horizon - 1`` periods apart. Without
        lags or a dated index, a period is a row, and the rows must be in order of time.
    rng, n_jobs, progress
        As in `ModelAverage.fit`. The results are the same for any `n_jobs`.

    Returns
    -------
    Evaluation
        Prints and exports like a summary, and has ``table``, ``predictions``, ``plot()`` and
        ``plot_calibration()``.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> list(ma.evaluate(model, ["bic", "mallows"], cv=5).table)
    ['loss', 'difference', 'difference_se', 'mean_size']
    """
    if not isinstance(model, ModelAverage):
        raise TypeError(
            f"model must be a ModelAverage, before its fit(), not a {type(model).__name__}."
        )
    check_folds("cv", cv)
    fitter = fitter_of(model)
    measure = loss_of(fitter, loss)
    seed, workers = read_rng(rng), read_workers(n_jobs, progress)
    methods = _named(methods)
    named = None if clusters is None else cluster_codes_of(model, clusters, "clusters")
    covariance = None if named is None else Covariance("cluster", {"groups": named[None]})
    procedures = {
        name: procedure_of(model, method, covariance, rng=seed) for name, method in methods.items()
    }
    benchmark = _benchmark_name(benchmark, methods)
    if horizon is not None:
        _check_horizon(fitter.design, named, horizon)
    splits, periods, notes = _splits(cv, fitter, named, horizon, seed)
    # Losses over several periods overlap in time, so the test goes by period and not by group.
    groups = fitter.clusters if named is None and horizon in (None, 1) else named
    job = FoldJob(fitter, procedures, measure)
    jobs = ((number, *split) for number, split in enumerate(splits, 1))
    folds = list(workers.map(job, jobs, len(splits), "Folds"))
    notes += left_out_notes(folds, sum(len(test) for _, test in splits))
    notes += warning_notes(folds, procedures) + _absorbed_notes(fitter.design, splits)
    notes += _shared_group_notes(fitter, splits)
    held_out = job.joined(folds, groups, periods)
    return Evaluation(held_out, measure, len(splits), benchmark, horizon or 1, notes)


def _splits(
    cv: Any, fitter: DesignFitter, clusters: Array | None, horizon: int | None, seed: int
) -> tuple[list[Split], Array | None, list[str]]:
    """The folds, each row's period if the rows are a series in time, and notes."""
    design = fitter.design
    is_timed = design.is_timed or horizon is not None
    if not is_timed or (steps := time_steps(design, clusters)) is None:
        return make_splits(cv, fitter, clusters, None, seed), None, []
    periods = design.periods()
    if not hasattr(cv, "split"):
        return rolling_origin(cv, steps, periods, horizon or 1), periods, [_ROLLING]
    splits = make_splits(cv, fitter, clusters, None, seed)
    if any(periods[train].max() > periods[test].min() for train, test in splits):
        return splits, periods, [warn(_FROM_THE_FUTURE, InferenceWarning)]
    return splits, periods, []


def _absorbed_notes(design: Design, splits: list[Split]) -> list[str]:
    factors = [design.sample.extra[role] for role in design.absorbed]
    are_new = (not np.isin(f[test], f[train]).any() for f in factors for train, test in splits)
    return [_WITHIN] if any(are_new) else []


def _shared_group_notes(fitter: DesignFitter, splits: list[Split]) -> list[str]:
    """Folds cannot keep the groups of two crossed factors whole."""
    shared = [
        factor.name
        for factor in (fitter.random.shown if fitter.random else ())
        if any(np.isin(factor.codes[test], factor.codes[train]).any() for train, test in splits)
    ]
    note = (
        f"Test rows share their groups of {listing(shared)} with training rows. So the loss and "
        "its error are for those same groups, and flatter a term that varies between them."
    )
    return [note] if shared else []


def _named(methods: Any) -> dict[str, Any]:
    if isinstance(methods, str | set) or not isinstance(methods, Iterable):
        raise TypeError(
            f"methods must be a list or a dict, such as ['bic', 'mallows'], not {methods!r:.60}."
        )
    if isinstance(methods, Mapping):
        pairs = [(str(name), method) for name, method in methods.items()]
    else:
        pairs = [(_name(method), method) for method in methods]
    if not pairs:
        raise ValueError("methods is empty. Give at least one, such as ['bic', 'mallows'].")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"methods has one name twice: {listing(name for name, _ in pairs)}.")
    return dict(pairs)


def _name(method: Any) -> str:
    """A repr leaves out defaults, and `Select()` would not say by what."""
    if isinstance(method, Select) and method == Select(method.criterion, stepwise=method.stepwise):
        return f"select {method.criterion}" + (f", {method.stepwise}" if method.stepwise else "")
    return "default" if method is None else str(method)


def _benchmark_name(benchmark: Any, methods: dict[str, Any]) -> str | None:
    """A benchmark may be given as its name, or as the method that has that name."""
    if isinstance(benchmark, str | Method) and str(benchmark) not in methods:
        benchmark = next((name for name, each in methods.items() if each == benchmark), benchmark)
    elif isinstance(benchmark, Method | int):
        benchmark = str(benchmark)
    check_benchmark(benchmark, pd.Index(methods), 1)
    return benchmark


def _check_horizon(design: Design, clusters: Array | None, horizon: int) -> None:
    check_count("horizon", horizon)
    if clusters is not None and horizon > 1:
        raise ValueError(
            f"horizon={horizon} is for one series. With clusters the test allows for any "
            "correlation within a cluster, so leave horizon out."
        )
    if not design.is_timed and index_places(design.source.index) is None:
        check_time_order(design.sample.index, f"horizon={horizon}")


class Evaluation(Summary):
    """Losses out of sample, from `evaluate`. It prints and exports as its `summary()` does."""

    def __init__(
        self,
        scores: HeldOutScores,
        measure: Loss,
        n_folds: int,
        benchmark: str | None,
        horizon: int,
        notes: list[str],
    ) -> None:
        self._table, self._benchmark, self._measure = scores.table(), benchmark, measure
        self._predictions, self._losses = scores.by_row(scores.means), scores.by_row(scores.losses)
        fitter = scores.fitter
        #: The test rows' outcomes and weights, if the predictions are probabilities.
        self._outcomes = None
        if is_binary(fitter) or fitter.levels is not None:
            self._outcomes = fitter.endog[scores.rows], scores.shares
        self._facts: list[tuple[str, Any]] = [
            ("Dep. Variable", scores.fitter.response),
            ("Loss" if measure.by_row else "Score", measure.name),
            ("No. Test Rows", len(np.unique(scores.rows))),
            ("Folds", n_folds),
        ]
        if scores.clusters is not None:
            self._facts.append(("No. Clusters", len(np.unique(scores.clusters))))
        by = "rows" if scores.periods is None else "periods"
        by = by if scores.clusters is None else "clusters"
        self._notes = [
            "Weights and coefficients were fitted again in each fold. The difference is from the "
            f"best. Its standard error treats {by} as independent and ignores how the fits "
            "vary between samples, so it is a rough guide. Size counts the optional terms."
        ]
        if measure.by_row is None:
            self._notes.append("Higher is better. The pairs are of all the folds' test rows.")
        if benchmark is not None:
            self._table = self._table.join(scores.against(benchmark, horizon))
            self._facts += [("Benchmark", benchmark), ("Horizon", horizon)]
            self._notes.append(
                "DM is the Diebold-Mariano statistic of the loss against the benchmark's, with "
                "Harvey's correction. It is negative where a method is the better."
            )
        if np.isinf(self._table["loss"]).any():
            self._notes.append(f"An infinite loss means that {measure.infinite}.")
        self._notes += notes
        super().__init__(*self._contents())

    @property
    def table(self) -> pd.DataFrame:
        """By method: `loss`, its `difference` from the best, `difference_se` and `mean_size`.

        `brier`, `auc` or `c-index` takes the place of `loss`. A benchmark adds `relative_mse`, `dm`
        and `dm_pvalue`.
        """
        table = self._table.copy()
        if self._measure.by_row is None:
            table["loss"] = 1 - table["loss"]
        return table.rename(columns={"loss": self._measure.column})

    @property
    def best(self) -> str:
        """The method with the lowest loss, or the highest concordance."""
        return str(self._table["loss"].idxmin())

    @property
    def predictions(self) -> pd.DataFrame:
        """Each test row's predicted mean, in a column for each method (and level)."""
        return self._predictions.copy()

    @property
    def losses(self) -> pd.DataFrame:
        """Each test row's loss before any sample weights, in a column for each method.

        Under "auc" and "c-index" it is 1 less that share, plus the row's influence on it.
        """
        return self._losses.copy()

    def summary(self, digits: int = 4) -> Summary:
        """Report the table, the best method first.

        Parameters
        ----------
        digits : int
            Decimals.

        Returns
        -------
        Summary
        """
        return Summary(*self._contents(), digits)

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each method's distance from the best, with two standard errors either way.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return plots.plot_losses(self.table, ax)

    def plot_calibration(self, ax: Axes | None = None) -> Figure:
        """Draw how often the outcome occurred against its predicted probability, by method.

        A calibrated method lies on the diagonal. The levels of a categorical response are pooled.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        if self._outcomes is None:
            raise ValueError(
                "plot_calibration needs predicted probabilities, of a binary or categorical "
                "response. For others, use plot(), or plot `predictions` against the response."
            )
        outcomes, shares = self._outcomes
        predictions = {name: self._predictions[name].to_numpy() for name in self._table.index}
        curves = {name: (values.ravel(), outcomes.ravel()) for name, values in predictions.items()}
        return plots.plot_calibration(curves, shares.repeat(outcomes[0].size), ax)

    def _contents(self) -> tuple[str, list[tuple[str, Any]], list[Table], list[str]]:
        order = np.argsort(self._table["loss"].to_numpy(), kind="stable")
        table = self.table.iloc[order].rename_axis(None).astype(object)
        table.iloc[0, 1:3] = None
        if self._benchmark is not None:
            table.loc[self._benchmark, ["dm", "dm_pvalue"]] = None
            if table["relative_mse"].isna().all():  # as for a Cox model, which has no residuals
                del table["relative_mse"]
        shown = build_table(table, legible=table["difference_se"])
        return "Out-of-Sample Evaluation", self._facts, [shown], self._notes
