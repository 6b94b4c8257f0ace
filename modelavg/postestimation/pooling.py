"""Rubin's rules, for the averages of multiply imputed data sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.distributions.student_mixture import StudentMixture
from modelavg.exceptions import check_choice, listing
from modelavg.report import Summary, build_table
from modelavg.report.columns import estimate_headings
from modelavg.results import intervals, naming
from modelavg.results.coefficient_scale import coefficient_scale
from modelavg.results.intervals import Interval
from modelavg.results.notes import SPREAD
from modelavg.results.results import ModelAverageResults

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


def _check_alike(each: Sequence[ModelAverageResults]) -> None:
    first = _description(each[0])
    for position, fit in enumerate(each):
        for what, value in _description(fit).items():
            if value != first[what]:
                raise ValueError(
                    f"results[0] and results[{position}] differ in {what!r}: {first[what]} and "
                    f"{value}. Fit the same model, by the same method, to each completed data set."
                )
        if odd := set(fit._fitter.names) ^ set(each[0]._fitter.names):
            raise ValueError(
                f"Only one of results[0] and results[{position}] has {listing(sorted(odd))}. Use "
                "one formula, and let every level of a factor occur in every data set."
            )


def imputation_covariance(estimates: Array) -> Array:
    """(1 + 1/M) times the covariance of the estimates, which are a row for each imputation."""
    count, deviations = len(estimates), estimates - estimates.mean(axis=0)
    return (1 + 1 / count) * deviations.T @ deviations / (count - 1)


def barnard_rubin_df(missing_share: Array, count: int, complete_df: float) -> Array:
    """The degrees of freedom, given the share of the variance that is due to imputation."""
    observed = complete_df * (1 - 2 / (complete_df + 3)) * (1 - missing_share)
    with np.errstate(divide="ignore"):
        return 1 / (missing_share**2 / (count - 1) + 1 / observed)


class PooledEstimates(NamedTuple):
    coef: Array
    se: Array
    df: Array

    def interval(self, alpha: float) -> Array:
        return np.vstack(
            [intervals.symmetric(b[None], se[None], df, alpha) for b, se, df in zip(*self)]
        )


def rubins_rules(
    estimates: Array, variances: Array, complete_df: float = np.inf
) -> PooledEstimates:
    imputation = imputation_covariance(estimates).diagonal()
    total = variances.mean(axis=0) + imputation
    share = imputation / np.where(total > 0, total, np.inf)
    df = barnard_rubin_df(share, len(estimates), complete_df)
    return PooledEstimates(estimates.mean(axis=0), np.sqrt(total), df)


class PooledResults:
    """Averages over the models and over the imputations, from `pool`."""

    def __init__(self, each: Sequence[ModelAverageResults]) -> None:
        self._each, self._names = tuple(each), each[0].params.index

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
        return rubins_rules(np.where(np.isinf(loc), np.nan, loc), var, df.min())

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
        coef, errors = np.array([fit.family_params for fit in self._each]).transpose(2, 0, 1)
        pooled, names = rubins_rules(coef, errors**2), self._each[0].family_params.index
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

    def _method(self, alpha: float, method: Interval | None) -> Interval:
        weakest = min(self._each, key=lambda fit: fit._fitter.has_full)
        return intervals.choose(weakest._average, alpha, method)

    def conf_int(self, alpha: float = 0.05, method: Interval | None = None) -> pd.DataFrame:
        """Intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            With the same default as for one data set. ``"full-model"`` pools the full model by
            Rubin's rules, and ``"wald"`` the average, each with Barnard and Rubin's degrees of
            freedom. ``"mixture"`` gives the quantiles over all the models and imputations, and
            is too short unless the imputations are many.

        Returns
        -------
        DataFrame
            In columns 0 and 1, as in statsmodels.
        """
        if (method := self._method(alpha, method)) != "mixture":
            pooled = self._averaged if method == "wald" else self._full
            return pd.DataFrame(pooled.interval(alpha), self._names)
        ends = [intervals.equal_tailed(self._mixture(name), 1, alpha)[0] for name in self._names]
        return pd.DataFrame(ends, self._names)

    def _mixture(self, name: str) -> StudentMixture:
        parts = [
            fit._average.coefficient_components(fit.params.index.get_indexer([name]), False)
            for fit in self._each
        ]
        weights, loc, scale, df = map(np.hstack, zip(*parts))
        return StudentMixture(weights / len(parts), loc, scale, df)

    def predict(self, exog: Any = None, which: Literal["mean", "linear"] = "mean") -> Any:
        """The mean of the averaged predictions.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows. By default, each data set's own.
        which : {"mean", "linear"}
            As in `ModelAverageResults.predict`.

        Returns
        -------
        Series or DataFrame
        """
        return self._mean(lambda fit: fit.predict(exog, which))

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
        first, method = self._each[0], self._method(alpha, None)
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
        lower, upper = scale.estimate(self.conf_int(alpha, method).to_numpy().T)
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
        if len(family := self.family_params.rename(index=known)):
            title, error = "Pooled parameters of the family", {"std_err": headings["std_err"]}
            tables.append(build_table(family, title, headings=error))
        notes = [
            "Each completed data set has its own weights, and the averages are joined by Rubin's "
            "rules. Within, between and imputation are the shares of the variance that lie within "
            "models, between models and between data sets. Inclusion is the mean weight of the "
            "models that hold the term.",
            SPREAD * (not first._average.weighting.has_standard_errors),
            scale.note,
            "The models were sampled, so the figures are approximate."
            * any(fit._found.monte_carlo is not None for fit in self._each),
        ]
        facts = [*_description(first).items(), *first._fitter.covariance.facts]
        facts.append(("Imputations", len(self._each)))
        return Summary("Pooled Model Averages", facts, tables, notes, digits)
