"""The columns that reports print, and the one way to make a table of them.

A report puts its figures in a frame under the names that results use (`coef`, `std_err`, `llf`).
What each is headed, how it is rounded and what it means is written here, once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from modelavg.report.table import Table


class Column(NamedTuple):
    heading: str
    #: Estimates share one number format, and their variances another. A share may print as 0.
    kind: Literal["estimate", "variance", "share", "other"] = "other"
    #: For the notes, where the heading does not say it.
    meaning: str = ""


COLUMNS = {
    # Of coefficients and effects. The full model's have `full_` in front.
    "coef": Column("coef", "estimate"),
    "std_err": Column("std err", "estimate"),
    "lower": Column("lower", "estimate"),
    "upper": Column("upper", "estimate"),
    "within": Column("within var", "variance"),
    "between": Column("between var", "variance"),
    "within_share": Column("within", "share"),
    "between_share": Column("between", "share"),
    "imputation_share": Column("imputation", "share"),
    "inclusion": Column("inclusion", "share"),
    "prob_positive": Column("P(>0 if in)", "share"),
    "pvalue": Column("p-value", "share"),
    # Of models
    "size": Column("size", meaning="counts the optional terms"),
    "n_params": Column("params", meaning="counts the coefficients"),
    "llf": Column("log-lik"),
    "rsquared": Column("R-squared", "share"),
    "rsquared_marginal": Column("marginal R-squared", "share"),
    "delta": Column("delta", "share", "is -2 log(weight / largest weight)"),
    "log_marginal": Column(
        "log BF",
        "share",
        "is the log Bayes factor against the model with no term under the g-prior",
    ),
    "cp": Column(
        "Cp",
        meaning="is the model's residual sum of squares plus twice the error variance for each "
        "coefficient",
    ),
    "loo": Column("LOO error", meaning="is the model's sum of squared leave-one-out errors"),
    "cv": Column("CV error", meaning="is the model's own loss out of fold"),
    "fic": Column(
        "FIC",
        meaning="is n times the squared distance of the focus from the full model's estimate, "
        "plus 2n times its variance",
    ),
    "focus_mse": Column("focus MSE", meaning="is the criterion with all the weight on that model"),
    "wald": Column(
        "Wald", meaning="is the full model's statistic for the columns that the model leaves out"
    ),
    # Of predictions and forecasts
    "difference": Column("difference", "estimate"),
    "difference_se": Column("std err", "estimate"),
    "mean_size": Column("mean size"),
    "relative_mse": Column("relative MSE"),
    "dm": Column("DM", "share"),
    "dm_pvalue": Column("p-value", "share"),
    "me": Column("me", "estimate"),
    "mae": Column("mae", "estimate"),
    "rmse": Column("rmse", "estimate"),
}


def build_table(
    figures: pd.DataFrame,
    title: str = "",
    *,
    legible: Any = None,
    headings: Mapping[str, str] | None = None,
    shares: Sequence[str] = (),
) -> Table:
    """A table of `figures`, whose columns are headed and rounded as `COLUMNS` says.

    Parameters
    ----------
    figures : DataFrame
        A column that `COLUMNS` lacks is headed by its name, and has a format of its own.
    title : str
    legible : array, optional
        The sizes that the estimates' format must not hide, such as their errors.
    headings : dict, optional
        Headings that depend on the report, by column.
    shares : list
        Further columns in which a tiny number may print as 0.
    """
    names = list(figures.columns)
    columns = [COLUMNS.get(name.removeprefix("full_"), Column(name)) for name in names]
    printed = [(headings or {}).get(name, column.heading) for name, column in zip(names, columns)]
    kinds = ["share" if name in shares else column.kind for name, column in zip(names, columns)]

    def of_kind(kind: str) -> tuple[str, ...]:
        return tuple(heading for heading, each in zip(printed, kinds) if each == kind)

    scales: dict[Any, Any] = {}
    if legible is not None:
        sizes = np.asarray(legible, dtype=float)
        scales = {of_kind("estimate"): sizes, of_kind("variance"): sizes**2}
    return Table(figures.set_axis(printed, axis=1), title, shares=of_kind("share"), scales=scales)


def estimate_headings(alpha: float, coef: str, error: str, full: str = "") -> dict[str, str]:
    """For estimates with intervals. Those of the full model begin with `full`."""
    shared = {"coef": coef, "lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    of_full = {f"full_{name}": full + text for name, text in shared.items()}
    return shared | of_full | {"std_err": error, "full_std_err": full + COLUMNS["std_err"].heading}


def meanings(names: Iterable[str]) -> dict[str, str]:
    """A clause for each of these columns whose heading does not explain itself."""
    columns = {name: COLUMNS[name] for name in names if name in COLUMNS}
    return {name: f"{c.heading} {c.meaning}" for name, c in columns.items() if c.meaning}
