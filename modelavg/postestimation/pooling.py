"""Rubin's rules, for the averages of multiply imputed data sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from operator import mul
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.base import Fitter
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import RandomEffectsChoice
from modelavg.engines.external.base import PrefittedModels
from modelavg.exceptions import check_choice, listing
from modelavg.postestimation.pooling_predictions import (
    PooledEstimates,
    PooledPrediction,
    PooledSurvival,
    interval_method,
    mixture_interval,
    pooled_full_model,
    rubins_rules,
)
from modelavg.report import Summary, build_table
from modelavg.report.columns import estimate_headings
from modelavg.results import intervals, naming
from modelavg.results.coefficient_scale import coefficient_scale
from modelavg.results.intervals import Interval
from modelavg.results.notes import SPREAD
from modelavg.results.results import ModelAverageResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PARTS = ("within", "between", "imputation")


def pool(results: Iterable[ModelAverageResults]) -> PooledResults:
    r"""Join the averages of multiply imputed data sets, by Rubin's rules.

    If the :math:`M` data sets give the averages :math:`b_m`, with covariances :math:`T_m` within
    and between models, the pooled estimate and its covariance are

    .. math::

        \bar b = \frac1M \sum_m b_m, \qquad
        T = \frac1M \sum_m T_m + \frac{M + 1}{M (M - 1)} \sum_m (b_m - \bar b)(b_m - \bar b)'.

    Parameters
    ----------
    results : list of ModelAverageResults
        Two or more: the same model and method, fitted to each completed data set.

    Returns
    -------
    PooledResults

    References
    ----------
    Rubin (1987), *Multiple Imputation for Nonresponse in Surveys*. Barnard and Rubin (1999),
    Biometrika 86, 948-955. Schomaker and Heumann (2014), Computational Statistics and Data
    Analysis 71, 758-770.

    Examples
    --------
    >>> import numpy as np
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data, rng = statecrime.load_pandas().data, np.random.default_rng(0)
    >>> gaps, draws = np.arange(51) < 5, rng.choice(data["urban"].iloc[5:], (10, 51))
    >>> sets = [data.assign(urban=data["urban"].mask(gaps, drawn)) for drawn in draws]
    >>> fits = [ma.ModelAverage.from_formula("murder ~ single + urban", s).fit() for s in sets]
    >>> list(ma.pool(fits).variance_decomposition())
    ['within', 'between', 'imputation', 'total', 'between_share']
    """
    if not isinstance(results, Iterable):
        raise TypeError(f"results must be a list of averages, not a {type(results).__name__}.")
    each = list(results.values() if isinstance(results, Mapping) else results)
    for position, fit in enumerate(each):
        if not isinstance(fit, ModelAverageResults):
            raise TypeError(
                f"results[{position}] is a {type(fit).__name__}. Give what ModelAverage.fit() or "
                "average() returns."
            )
    if len(each) < 2:
        raise ValueError(f"Rubin's rules need two or more imputations, not {len(each)}.")
    _check_alike(each)
    return PooledResults(each)


def _description(fit: ModelAverageResults) -> dict[str, Any]:
    fitter, weighting = fit._fitter, fit._average.weighting
    return {
        "Dep. Variable": fitter.response,
        "Model": fitter.title,
        "Weights": weighting.title,
        "Covariance": weighting.covariance_name,
        "No. Observations": str(fitter.nobs),
    }


def _specification(fit: ModelAverageResults) -> dict[str, Any]:
    """All that must be the same in every imputation."""
    fitter, space, confounding = fit._fitter, fit._space, fit._average.weighting.confounding
    if confounding is not None:  # each data set may have kept its own confounders
        fitter, space = confounding.fitter, confounding.space
    specification = _description(fit) | {
        "method": repr(fit._procedure.method),
        "treatment": None if confounding is None else sorted(confounding.names),
        "kept coefficients": sorted(
            compress(fitter.names, fitter.kept_mask & (not space.adaptive))
        ),
        "number of candidates": None if space.adaptive else space.count,
        "levels of the response": None if fitter.levels is None else fitter.levels.tolist(),
    }
    if isinstance(fitter, DesignFitter):
        design, options = fitter.design, vars(fitter.family).items()
        specification |= design.encoder.sources() | {"weight_type": design.weight_type}
        specification |= {role: sorted(side.columns) for role, side in design.equations.items()}
        specification |= {name: value for name, value in options if isinstance(value, str | float)}
    return specification


def _unnamed_inputs(fitter: Fitter) -> dict[str, Array]:
    """The weights, offsets, groups and the like that are known only by their values."""
    inputs: dict[str, Any] = {"clusters": fitter.covariance.groups}
    if isinstance(fitter, PrefittedModels):
        for fit in fitter.fits.values():
            inputs |= fit.row_inputs()
    if isinstance(fitter, DesignFitter):
        rows, named = fitter.design.sample, set(fitter.design.encoder.sources())
        inputs |= {"sample_weight": rows.weight, "offset": rows.offset, "trials": rows.trials}
        named |= {"offset"} if "exposure" in named else set()
        inputs = {role: v for role, v in {**inputs, **rows.extra}.items() if role not in named}
    return {role: values for role, values in inputs.items() if values is not None}


def _are_completions(first: Array, second: Array) -> bool:
    """Whether two columns can be one, completed twice. They then agree wherever it was observed,
    and so far more often than by chance: Cohen's kappa is well above 0."""
    if first.shape != second.shape:
        return False
    shares = (pd.Series(column.ravel()).value_counts(normalize=True) for column in (first, second))
    by_chance = mul(*shares).sum()
    return bool(np.mean(first == second) - by_chance >= 0.2 * (1 - by_chance))


def _check_alike(each: Sequence[ModelAverageResults]) -> None:
    first, inputs = _specification(each[0]), _unnamed_inputs(each[0]._fitter)
    names = {*each[0]._fitter.names, *each[0]._fitter.family_names}
    for position, fit in enumerate(each[1:], 1):
        pair, specification = f"results[0] and results[{position}]", _specification(fit)
        odd = names ^ {*fit._fitter.names, *fit._fitter.family_names}
        if odd and _description(fit) == _description(each[0]):
            raise ValueError(
                f"Only one of {pair} has {listing(sorted(odd))}. Use one formula and family, and "
                "let every level of a factor, and of the response, occur in every data set."
            )
        for what in first | specification:
            if first.get(what) != specification.get(what):
                raise ValueError(
                    f"{pair} differ in {what!r}: {first.get(what)} and {specification.get(what)}. "
                    "Fit the same model to each completed data set, and name the same method."
                )
        others = _unnamed_inputs(fit._fitter)
        for role in inputs | others:
            if not (
                role in inputs and role in others and _are_completions(inputs[role], others[role])
            ):
                raise ValueError(
                    f"{pair} differ in their {role}, by more than imputing could explain. Give "
                    "each the same, with the rows in one order. If they are made anew for each "
                    "data set, name their column in ModelAverage."
                )


def imputation_covariance(estimates: Array) -> Array:
    """(1 + 1/M) times the covariance of the estimates, which are a row for each imputation."""
    count, deviations = len(estimates), estimates - estimates.mean(axis=0)
    return (1 + 1 / count) * deviations.T @ deviations / (count - 1)


class PooledResults:
    """Averages over the models and over the imputations, from `pool`."""

    def __init__(self, each: Sequence[ModelAverageResults]) -> None:
        self._each, self._names = tuple(each), each[0].params.index
        self._averages = [fit._average for fit in each]

    def __repr__(self) -> str:
        return f"<PooledResults of {len(self._each)} imputations; see summary()>"

    def _stacked(self, read: Callable[[ModelAverageResults], Any]) -> Array:
        """Values by coefficient, with a row for each imputation."""
        return np.array([read(fit).loc[self._names] for fit in self._each])

    def _mean(self, read: Callable[[ModelAverageResults], Any]) -> Any:
        return sum(map(read, self._each)) / len(self._each)

    @property
    def _averaged(self) -> PooledEstimates:
        return rubins_rules(self._stacked(lambda f: f.params), self._stacked(lambda f: f.bse**2))

    @property
    def _full(self) -> PooledEstimates:
        every = []
        for fit in self._each:
            rows = fit._average.rows[fit.params.index.get_indexer(self._names)]
            every.append(fit._fitter.full_estimates(rows))
        loc, var, _, df = map(np.concatenate, zip(*every))
        return pooled_full_model(loc, var, df)

    @property
    def nobs(self) -> int:
        """The number of rows in each data set."""
        return self._each[0].nobs

    @property
    def params(self) -> pd.Series:
        """The mean of the averaged coefficients."""
        return pd.Series(self._averaged.coef, self._names)

    @property
    def bse(self) -> pd.Series:
        """The root of the variance within models, between models and between imputations."""
        return pd.Series(self._averaged.se, self._names)

    @property
    def inclusion(self) -> pd.Series:
        """The mean weight of the models that hold each term."""
        return self._mean(lambda fit: fit.inclusion).loc[self._each[0].inclusion.index]

    @property
    def weights(self) -> pd.Series:
        """The mean weight of each model that any imputation lists, heaviest first."""
        total = pd.concat([fit.weights for fit in self._each]).groupby(level=0, sort=False).sum()
        return total.sort_values(ascending=False, kind="stable") / len(self._each)

    @property
    def family_params(self) -> pd.DataFrame:
        """The pooled alpha, cut points or variance components, as `coef` and `std_err`."""
        names = self._each[0].family_params.index
        tables = np.array([fit.family_params.loc[names, ["coef", "std_err"]] for fit in self._each])
        pooled = rubins_rules(tables[..., 0], tables[..., 1] ** 2)
        return pd.DataFrame({"coef": pooled.coef, "std_err": pooled.se}, names)

    def cov_params(
        self, part: Literal["total", "within", "between", "imputation"] = "total"
    ) -> pd.DataFrame:
        """The covariance of `params`.

        Parameters
        ----------
        part : {"total", "within", "between", "imputation"}
            The mean covariance within or between models, that due to imputation, or their sum.

        Returns
        -------
        DataFrame
        """
        check_choice("part", part, ("total", *_PARTS))
        cov = np.zeros((len(self._names),) * 2)
        if part != "imputation":
            cov += self._stacked(lambda fit: fit.cov_params(part)[self._names]).mean(axis=0)
        if part in ("total", "imputation"):
            cov += imputation_covariance(self._stacked(lambda fit: fit.params))
        return pd.DataFrame(cov, self._names, self._names)

    def variance_decomposition(self) -> pd.DataFrame:
        """The parts of each coefficient's variance.

        Returns
        -------
        DataFrame
            With the columns `within`, `between`, `imputation`, `total` and `between_share`.
        """
        table = pd.DataFrame({part: np.diag(self.cov_params(part)) for part in _PARTS}, self._names)  # type: ignore[arg-type]
        total = table.sum(axis=1, skipna=False)
        return table.assign(total=total, between_share=table["between"] / total.where(total > 0))

    def conf_int(self, alpha: float = 0.05, method: Interval | None = None) -> pd.DataFrame:
        """Intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            With the same default as for one data set. ``"full-model"`` pools the full model by
            Rubin's rules, and ``"wald"`` the average, each with Barnard and Rubin's degrees of
            freedom. ``"mixture"`` gives the quantiles over all the models and imputations, at a
            level that allows for the imputations' being few.

        Returns
        -------
        DataFrame
            In columns 0 and 1, as in statsmodels.
        """
        ends = self._ends(alpha, interval_method(self._averages, alpha, method))
        confounding = self._averages[0].weighting.confounding
        if method is None and confounding is not None and confounding.has_own_interval:
            treated = self._names.isin(confounding.names)
            of_treatment = intervals.of_treatment(self._averages, partial(self._ends, alpha))
            ends[treated] = of_treatment[treated]
        return pd.DataFrame(ends, self._names)

    def _ends(self, alpha: float, method: Interval) -> Array:
        if method != "mixture":
            return (self._averaged if method == "wald" else self._full).interval(alpha)
        mixtures = []
        for fit, average in zip(self._each, self._averages):
            which = fit.params.index.get_indexer(self._names)
            components = average.coefficient_components(which, False)
            mixtures.append(intervals.widened(average, components, average.rows[which], alpha))
        return mixture_interval(mixtures, alpha)

    def predict(
        self,
        exog: Any = None,
        which: Literal["mean", "linear"] = "mean",
        *,
        random_effects: RandomEffectsChoice = False,
    ) -> Any:
        """The mean of the averaged predictions.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows. By default, each data set's own.
        which, random_effects
            As in `ModelAverageResults.predict`.

        Returns
        -------
        Series or DataFrame
        """
        return self._mean(lambda fit: fit.predict(exog, which, random_effects=random_effects))

    def get_prediction(
        self, exog: Any = None, *, random_effects: RandomEffectsChoice = False
    ) -> PooledPrediction:
        """Predictions with their errors and intervals, by Rubin's rules.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows. By default, each data set's own.
        random_effects : bool or "average"
            As in `ModelAverageResults.predict`.

        Returns
        -------
        PooledPrediction
        """
        return PooledPrediction(
            [fit.get_prediction(exog, random_effects=random_effects) for fit in self._each]
        )

    def predict_survival(self, exog: Any = None, times: Any = None) -> pd.DataFrame:
        """The mean of the imputations' averaged survival curves.

        Parameters
        ----------
        exog, times
            As in `ModelAverageResults.predict_survival`.

        Returns
        -------
        DataFrame
        """
        return PooledSurvival(self._averages, "predict_survival", exog).wide(times)

    def survival_curves(
        self, exog: Any = None, times: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Those curves as a long table, with pointwise bands from Rubin's rules for log(−log S).

        Parameters
        ----------
        exog, times, alpha
            As in `ModelAverageResults.survival_curves`.

        Returns
        -------
        DataFrame
            The columns `survival`, `lower` and `upper`, indexed by row and time.
        """
        return PooledSurvival(self._averages, "survival_curves", exog).long(times, alpha)

    def plot_survival(
        self,
        exog: Any,
        times: Any = None,
        alpha: float = 0.05,
        *,
        ax: Axes | None = None,
        labels: naming.Labels | None = None,
    ) -> Figure:
        """The curves and bands of `survival_curves`.

        Parameters
        ----------
        exog, times, alpha, ax, labels
            As in `ModelAverageResults.plot_survival`.

        Returns
        -------
        Figure
        """
        return PooledSurvival(self._averages, "plot_survival", exog).plot(times, alpha, ax, labels)

    def summary(
        self,
        alpha: float = 0.05,
        digits: int = 4,
        labels: Mapping[str, str] | None = None,
        *,
        eform: bool = False,
    ) -> Summary:
        """A report that prints as text, shows as HTML, and exports as any other summary does.

        Parameters
        ----------
        alpha, digits, labels, eform
            As in `ModelAverageResults.summary`.

        Returns
        -------
        Summary
        """
        first, method = self._each[0], interval_method(self._averages, alpha, None)
        scale, every = coefficient_scale(first._fitter, eform, False), np.arange(len(self._names))
        known = naming.checked_labels(labels, first._average)
        rows = [naming.coefficient_label(first._average, j, known) for j in every.tolist()]

        headings = estimate_headings(alpha, scale.heading, first._average.error_heading)

        def figures(pooled: PooledEstimates) -> pd.DataFrame:
            errors = scale.slope(pooled.coef) * pooled.se
            return pd.DataFrame({"coef": scale.estimate(pooled.coef), "std_err": errors}, rows)

        averaged, parts = figures(self._averaged), self.variance_decomposition()
        for part in _PARTS:
            averaged[f"{part}_share"] = (parts[part] / parts["total"]).to_numpy()
        if first._average.weighting.has_models:
            each = self._stacked(lambda fit: pd.Series(fit._average.inclusion, fit.params.index))
            averaged["inclusion"] = each.mean(axis=0)
        lower, upper = scale.estimate(self._ends(alpha, method).T)
        ends, level = {"lower": lower, "upper": upper}, f"{100 * (1 - alpha):g}%"
        frames = {"Pooled averages": averaged}
        if method == "mixture":
            frames[f"{level} intervals of the mixture"] = pd.DataFrame(ends, rows)
        else:
            full = figures(self._full).assign(**ends).add_prefix("full_")
            frames[f"Pooled full model, with {level} confidence intervals"] = full
        tables = [
            build_table(frame, title, legible=averaged["std_err"], headings=headings)
            for title, frame in frames.items()
        ]
        if (confounding := first._average.weighting.confounding) is not None:
            effect = figures(self._averaged)
            effect["lower"], effect["upper"] = scale.estimate(self.conf_int(alpha).to_numpy().T)
            effect, title = effect[self._names.isin(confounding.names)], "Effect of the treatment"
            tables.insert(
                0, build_table(effect, title, legible=effect["std_err"], headings=headings)
            )
        if len(family := self.family_params.rename(index=known)):
            title, error = "Pooled parameters of the family", {"std_err": headings["std_err"]}
            tables.append(build_table(family, title, headings=error))
        notes = [
            "Each completed data set has its own weights, and the averages are joined by Rubin's "
            "rules. Within, between and imputation are the shares of the variance that lie within "
            "models, between models and between data sets. Inclusion is the mean weight of the "
            "models that hold the term.",
            "" if first._average.weighting.has_standard_errors else SPREAD,
            scale.note,
            "The models were sampled, so the figures are approximate."
            if any(average.weights.monte_carlo is not None for average in self._averages)
            else "",
        ]
        facts = [*_description(first).items(), *first._fitter.covariance.facts]
        facts.append(("Imputations", len(self._each)))
        return Summary("Pooled Model Averages", facts, tables, notes, digits)
