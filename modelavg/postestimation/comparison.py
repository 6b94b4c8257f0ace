"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from modelavg.exceptions import check_choice, check_count, check_flag, listing, read_choices
from modelavg.postestimation.compared_fit import (
    ComparedFit,
    compared_fit,
    hurdles_set_apart,
    one_intercept,
)
from modelavg.postestimation.comparison_tables import COMPARED, ComparisonTables
from modelavg.report import Summary, Table, plots
from modelavg.results.coefficient_scale import axis_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def compare(results: Mapping[str, Any]) -> Comparison:
    """Put fits side by side: coefficients, standard errors and inclusion.

    Parameters
    ----------
    results : dict
        From a column's heading to `ModelAverageResults`, to the results of statsmodels,
        linearmodels, pyfixest or lifelines, or to `Estimates` or what `pool` returns.

    Returns
    -------
    Comparison
        Prints and exports like a summary. Its ``summary()`` and ``plot()`` make a paper's table
        and figure.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> bic = model.fit("bic")
    >>> ma.compare({"OLS": bic.full_model, "BIC": bic, "MMA": model.fit("mallows")}).params.shape
    (4, 3)
    """
    if not isinstance(results, Mapping):
        raise TypeError(
            "results must be a dict from name to results, such as {'BIC': model.fit('bic')}, not "
            f"a {type(results).__name__}."
        )
    if not results:
        raise ValueError("results is empty. Give at least one fit.")
    fits = {str(name): compared_fit(name, fit) for name, fit in results.items()}
    if len(fits) < len(results):
        raise ValueError(f"Two of the names {listing(results)} read the same. Rename one.")
    return Comparison(hurdles_set_apart(one_intercept(fits)))


def _kind_may_lead(plot: Callable[..., Figure]) -> Callable[..., Figure]:
    """Read ``plot("inclusion", ax=ax)`` too, though the first argument is otherwise `ax`."""

    @wraps(plot)
    def either(self: Comparison, *args: Any, **options: Any) -> Figure:
        if args and isinstance(args[0], str):
            return plot(self, *args[1:], kind=args[0], **options)
        return plot(self, *args, **options)

    return either


class Comparison(Summary):
    """Fits side by side, from `compare`. It prints and exports as its default `summary()` does."""

    def __init__(self, fits: dict[str, ComparedFit]) -> None:
        self._fits = fits
        tables = ComparisonTables(fits)
        super().__init__("Comparison of Fits", *_usual_contents(tables, inclusion=True))

    @property
    def params(self) -> pd.DataFrame:
        """A column of coefficients for each fit; NaN where its design lacks one."""
        return ComparisonTables(self._fits).by_coefficient("coef")

    @property
    def bse(self) -> pd.DataFrame:
        """Each fit's own `bse`."""
        return ComparisonTables(self._fits).by_coefficient("std_err")

    @property
    def inclusion(self) -> pd.DataFrame:
        """The weight on each term, in a column for each average."""
        return ComparisonTables(self._fits).inclusion

    @property
    def weights(self) -> pd.DataFrame:
        """The weight on each model, matched by label, in a column for each average.

        A model that a fit does not list has 0 if those listed hold all the weight, and else NaN.
        """
        return ComparisonTables(self._fits).weights

    def summary(
        self,
        digits: int = 4,
        labels: Mapping[str, str] | None = None,
        order: Sequence[str] | Literal["inclusion"] | None = None,
        *,
        inclusion: bool = True,
        top: int = 0,
        columns: Sequence[str] | None = None,
        eform: bool = False,
        standardize: bool = False,
        keep: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        stars: bool | Sequence[float] = False,
        criteria: bool = False,
    ) -> Summary:
        """Lay the table out for a paper.

        Parameters
        ----------
        digits : int
            Decimals.
        labels : dict, optional
            What to print for a coefficient, a term or a response.
        order : list or "inclusion", optional
            The coefficients or terms to put first, or ``"inclusion"`` for the highest first, as
            the first average has it.
        inclusion : bool
            Without `columns`, whether to add the table of inclusion.
        top : int
            Add a table of the weights on this many models, those that are heaviest in any fit.
        columns : list of str, optional
            Make one table, in which each fit has these columns: ``"coef"``, ``"std_err"``, an
            average's ``"inclusion"``, and a single model's ``"pvalue"``. By default a fit has one
            column, with the errors in parentheses.
        eform, standardize : bool
            Show ratios, or standardised coefficients, as in `ModelAverageResults.summary`.
        keep, drop : list of str, optional
            The coefficients or terms to show, in this order, or to leave out. A line under the
            table says which fits hold any of the others.
        stars : bool or list of float
            Star the coefficients of single models at these p-values: by default 0.1, 0.05 and
            0.01. An average has no p-values, and gets no stars.
        criteria : bool
            Add the log-likelihood, AIC and BIC. An average's are those of its heaviest model.

        Returns
        -------
        Summary
        """
        check_count("top", top, 0)
        check_flag("inclusion", inclusion)
        tables = ComparisonTables(
            self._rescaled(eform, standardize),
            labels,
            order,
            keep=keep,
            drop=drop,
            stars=stars,
            criteria=criteria,
        )
        if columns is None:
            title, (facts, body, notes) = "Comparison of Fits", _usual_contents(tables, inclusion)
        else:
            title, facts = "", []
            body, notes = _chosen_contents(tables, read_choices("columns", columns, COMPARED))
        body += [tables.weight_table(top)] if top and len(tables.weights) else []
        return Summary(title, facts, body, notes, digits)

    @_kind_may_lead
    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["coefficients", "inclusion"] = "coefficients",
        labels: Mapping[str, str] | None = None,
        eform: bool = False,
        standardize: bool = False,
    ) -> Figure:
        """Draw each fit's coefficients, or with ``plot("inclusion")`` each average's inclusion.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        kind : {"coefficients", "inclusion"}
            The coefficients, but for the intercept, with one `bse` either way; or the
            inclusion of each term, highest first. It may be given as the first argument.
        labels, eform, standardize
            As in `summary`.

        Returns
        -------
        Figure
        """
        check_choice("kind", kind, ("coefficients", "inclusion"))
        if kind == "inclusion":
            if eform or standardize:
                raise ValueError("eform and standardize are for the plot of coefficients.")
            tables = ComparisonTables(self._fits, labels, "inclusion")
            _check_columns(tables, ["inclusion"])
            return plots.plot_inclusion_by_fit(tables.term_rows(), ax)
        shown = self._rescaled(eform, standardize)
        tables = ComparisonTables(self._rescaled(False, standardize), labels)
        coefs = tables.coefficient_rows(tables.by_coefficient("coef")[tables.present], False)
        errors = tables.coefficient_rows(tables.by_coefficient("std_err"), False)
        label = axis_label((fit.scale.noun for fit in shown.values()), standardize)
        lines = f"Lines span one {tables.error_name} either way, and are no confidence intervals."
        if tables.with_spread:
            lines += " bootstrap() gives a sampling deviation."
        return plots.plot_comparison(coefs, errors, ax, label, eform, lines)

    def _rescaled(self, eform: bool, standardize: bool) -> dict[str, ComparedFit]:
        return {name: fit.rescaled(eform, standardize) for name, fit in self._fits.items()}


def _usual_contents(
    tables: ComparisonTables, inclusion: bool
) -> tuple[list[tuple[str, Any]], list[Table], list[str]]:
    shared, others = tables.facts()
    body, columns = [tables.stacked(others)], ["coef", "std_err"]
    if inclusion and len(tables.inclusion):
        body.append(tables.inclusion_table())
        columns.append("inclusion")
    key = "Standard errors are in parentheses."
    if tables.with_spread:
        key = f"In parentheses is the {tables.error_name}."
    return shared, body, [" ".join([key, *tables.notes(columns)])]


def _chosen_contents(tables: ComparisonTables, columns: list[str]) -> tuple[list[Table], list[str]]:
    """One table. The user's headings tell the fits apart, so few facts go under it."""
    _check_columns(tables, columns)
    shared, others = tables.facts()
    if "Covariance" in others.index and {"std_err", "pvalue"} & set(columns):
        shared.append(("Covariance", _whose_is_which(others.loc["Covariance"])))
    shown = ["Dep. Variable", "Absorbed", "Groups", "No. Observations", "No. Clusters"]
    others = others.filter([*shown, "Mean model size"], axis=0)
    if columns == ["inclusion"]:
        table = tables.inclusion_table(others)
    else:
        table = tables.grouped(columns, others)
    sentences = [f"{name}: {value}." for name, value in shared] + tables.notes(columns)
    return [table], [" ".join(sentences)] if sentences else []


def _whose_is_which(fact: pd.Series) -> str:
    """Each value with the fits that have it: "posterior for 'BMA'; cluster for 'OLS', 'MMA'"."""
    groups = fact.groupby(fact, sort=False)
    return "; ".join(f"{value} for {listing(fits.index, len(fits))}" for value, fits in groups)


def _check_columns(tables: ComparisonTables, columns: list[str]) -> None:
    for column in columns:
        if not tables.by_coefficient(column).shape[1]:
            raise ValueError(
                f"None of the fits has {column!r}. Only an average over models has 'inclusion', "
                "and only a single model, such as res.full_model, has 'pvalue'."
            )
