"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg.exceptions import big_number, check_count, listing
from modelavg.families.fitted.statsmodels_parts import specification, terms_of
from modelavg.report import Summary, Table, plots
from modelavg.results.results import ModelAverageResults
from modelavg.results.tables import FOLDED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def compare(results: Mapping[str, Any]) -> Comparison:
    """Put fits side by side: coefficients, standard errors and inclusion.

    Parameters
    ----------
    results : dict
        From a column's heading to `ModelAverageResults`, or to statsmodels results.

    Returns
    -------
    Comparison
        Prints and exports like a summary. Its ``summary()`` takes labels, an order and digits.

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
    columns = {
        str(name): _ours(fit) if isinstance(fit, ModelAverageResults) else _theirs(name, fit)
        for name, fit in results.items()
    }
    if len(columns) < len(results):
        raise ValueError(f"Two of the names {listing(results)} read the same. Rename one.")
    return Comparison(_one_intercept(columns))


@dataclass(frozen=True)
class _Column:
    #: A row a coefficient: `coef`, `se`, `term`, the weight that it is `held` by, and `always`.
    rows: pd.DataFrame
    facts: dict[str, Any]
    #: For an average.
    inclusion: pd.Series | None = None
    weights: pd.Series | None = None


def _ours(results: ModelAverageResults) -> _Column:
    fits, weighting = results._fitter, results._average.weighting
    rows = {"coef": results.params, "se": results.bse, "term": fits.coefficient_terms}
    rows |= {"held": results._average.inclusion, "always": fits.kept_mask}
    chosen = dict(weighting.facts).get("Selected by")
    facts = {
        "Dep. Variable": fits.response,
        "Model": fits.title,
        "Weights": weighting.title if chosen is None else f"best {chosen}",
        "Covariance": weighting.covariance_name,
        "No. Models": big_number(results.n_models) if weighting.has_models else None,
        "No. Observations": results.nobs,
        "R-squared": results.rsquared,
    }
    if not weighting.has_models:
        return _Column(pd.DataFrame(rows), facts)
    return _Column(pd.DataFrame(rows), facts, results.inclusion, results.weights)


def _theirs(name: object, results: Any) -> _Column:
    model = getattr(results, "model", None)
    try:
        coefs, errors = np.asarray(results.params), np.asarray(results.bse)
        names = [str(label) for label in model.data.param_names]  # type: ignore[union-attr]
    except (AttributeError, ValueError):
        raise TypeError(
            f"results[{name!r}] is a {type(results).__name__}. Give the results of a fit(), ours "
            "or statsmodels', with `params` and `bse`."
        ) from None
    if coefs.ndim != 1 or len(set(names)) < len(coefs):
        raise ValueError(
            f"results[{name!r}] has coefficients of shape {coefs.shape} named {listing(names)}. "
            "Give a model of one equation, with a name for each coefficient."
        )
    # A mixed model's other parameters are variances in units of the error variance.
    count = getattr(model, "k_fe", len(coefs))
    rows = {
        "coef": coefs[:count],
        "se": errors[:count],
        "term": terms_of(specification(model), names[:count]),
    }
    family, response = getattr(model, "family", None), model.endog_names  # type: ignore[union-attr]
    kind = type(model).__name__
    if kind == "GLM":
        kind = f"{type(family).__name__}, {type(family.link).__name__.lower()}"  # type: ignore[union-attr]
    facts = {
        "Dep. Variable": str(response[0] if isinstance(response, list) else response),
        "Model": kind,
        "Covariance": getattr(results, "cov_type", "nonrobust"),
        "No. Observations": int(results.nobs),
        "R-squared": float(results.rsquared) if kind in ("OLS", "WLS") else None,
    }
    return _Column(pd.DataFrame(rows | {"held": 1.0, "always": True}, names[:count]), facts)


def _one_intercept(columns: dict[str, _Column]) -> dict[str, _Column]:
    """A formula calls it `Intercept`, and `add_constant` calls it `const`."""
    if not any("Intercept" in column.rows.index for column in columns.values()):
        return columns
    return {
        name: replace(column, rows=column.rows.rename({"const": "Intercept"}))
        if "Intercept" not in column.rows.index and column.rows["term"].get("const") == ""
        else column
        for name, column in columns.items()
    }


def _beside(columns: Mapping[str, pd.Series | None], index: str | None = None) -> pd.DataFrame:
    """Series as columns, with the rows in order of first appearance."""
    given = {name: values for name, values in columns.items() if values is not None}
    rows = list(dict.fromkeys(label for values in given.values() for label in values.index))
    return pd.DataFrame({name: v.reindex(rows) for name, v in given.items()}).rename_axis(index)


def _blanked(frame: pd.DataFrame, shown: Any) -> pd.DataFrame:
    return frame.astype(object).where(shown, None)


class Comparison(Summary):
    """Fits side by side, from `compare`. It prints and exports as its default `summary()` does."""

    def __init__(self, columns: dict[str, _Column]) -> None:
        self._columns = columns
        pairs = [pair for column in columns.values() for pair in column.rows["term"].items()]
        # A fit without a formula takes each column for a term. Another fit may know better.
        self._terms = dict(pairs) | {name: term for name, term in pairs if term != name}
        super().__init__(*self._contents({}, [], inclusion=True, top=0))

    def _by_coefficient(self, what: str) -> pd.DataFrame:
        frame = _beside({name: column.rows[what] for name, column in self._columns.items()})
        return frame.loc[sorted(frame.index, key=lambda name: self._terms[name] != "")]

    @property
    def params(self) -> pd.DataFrame:
        """A column of coefficients for each fit; NaN where its design lacks one."""
        return self._by_coefficient("coef")

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors of `params`."""
        return self._by_coefficient("se")

    @property
    def inclusion(self) -> pd.DataFrame:
        """The weight on each term, in a column for each average."""
        return _beside({name: column.inclusion for name, column in self._columns.items()}, "term")

    @property
    def weights(self) -> pd.DataFrame:
        """The weight on each model, matched by label, in a column for each average.

        A model that a fit does not list has 0 if those listed hold all the weight, and else NaN.
        """
        frame = _beside({name: column.weights for name, column in self._columns.items()}, "model")
        return frame.fillna({name: 0.0 for name in frame if frame[name].sum() > 1 - 1e-12})

    def summary(
        self,
        digits: int = 4,
        labels: Mapping[str, str] | None = None,
        order: Sequence[str] | None = None,
        *,
        inclusion: bool = True,
        top: int = 0,
    ) -> Summary:
        """The table, laid out for a paper.

        Parameters
        ----------
        digits : int
            Decimals.
        labels : dict, optional
            What to print for a coefficient, a term or a response.
        order : list, optional
            The coefficients or terms to put first.
        inclusion : bool
            Whether to add the table of inclusion.
        top : int
            Add a table of the weights on this many models, those that are heaviest in any fit.
        """
        check_count("top", top, 0)
        if not isinstance(labels, Mapping | None):
            raise TypeError(f"labels must be a dict from name to label, not {labels!r:.60}.")
        if isinstance(order, str | set | Mapping):
            raise TypeError(f"order must be a list of coefficients or terms, not {order!r:.60}.")
        labels, first = labels or {}, [] if order is None else list(order)
        known = dict.fromkeys([*self._terms, *filter(None, self._terms.values())])
        responses = [column.facts["Dep. Variable"] for column in self._columns.values()]
        for argument, names, also in (("labels", labels, responses), ("order", first, [])):
            if unknown := [name for name in names if name not in known and name not in also]:
                raise ValueError(
                    f"{argument} names {listing(unknown)}, but the coefficients and terms are "
                    f"{listing(known, 30)}."
                )
        return Summary(*self._contents(labels, first, inclusion, top), digits)

    def plot(self, ax: Axes | None = None) -> Figure:
        """Each fit's coefficients, but for the intercept, with one standard error either way."""
        hidden = {"", *self._folded()}
        params = self.params.where(self._by_coefficient("held") > 0)
        shown = [name for name in params.index if self._terms[name] not in hidden] or params.index
        return plots.plot_comparison(params.loc[shown], self.bse.loc[shown], ax)

    def _folded(self) -> set[str]:
        """Terms too wide to show, unless some fit averages over them."""
        wide, optional = set(), set()
        for column in self._columns.values():
            counts = column.rows["term"].value_counts()
            wide.update(counts.index[counts > FOLDED])
            optional.update(column.rows["term"][~column.rows["always"]])
        return wide - optional

    def _ordered(self, names: Sequence[str], first: list[str]) -> list[str]:
        ahead = [n for wanted in first for n in names if wanted in (n, self._terms.get(n))]
        return list(dict.fromkeys([*ahead, *names]))

    def _label(self, name: str, labels: Mapping[str, str]) -> str:
        term = self._terms.get(name, name)
        if name not in labels and term in labels and name.startswith(term + "["):
            return f"{labels[term]}{name.removeprefix(term)}"
        return str(labels.get(name, name))

    def _coefficients(self, labels: Mapping[str, str], first: list[str], facts: Any) -> Table:
        held, folded = self._by_coefficient("held") > 0, self._folded()
        names = self._ordered([n for n in held.index if self._terms[n] not in folded], first)
        index = [self._label(name, labels) for name in names]
        coefs, errors = (
            _blanked(values, held).loc[names].set_axis(index) for values in (self.params, self.bse)
        )
        present = held.groupby(self._terms, sort=False).any().loc[lambda t: t.index.isin(folded)]
        present = present.map(lambda there: "yes" if there else "no").rename(dict(labels))
        return Table(coefs, errors=errors, footer=pd.concat([present.astype(object), facts]))

    def _contents(
        self, labels: Mapping[str, str], first: list[str], inclusion: bool, top: int
    ) -> tuple[str, list[tuple[str, Any]], list[Table], list[str]]:
        columns = self._columns
        facts = pd.DataFrame(
            {name: [c.facts.get(fact) for fact in _FACTS] for name, c in columns.items()},
            _FACTS,
            dtype=object,
        )
        facts.iloc[0] = [labels.get(response, response) for response in facts.iloc[0]]
        shared = [fact for fact in _HEADING if facts.loc[fact].nunique() == 1]
        heading = [(fact, facts.loc[fact].iloc[0]) for fact in shared]
        tables = [self._coefficients(labels, first, facts.drop(shared).dropna(how="all"))]
        notes = ["Standard errors are in parentheses."]
        if any(column.weights is not None for column in columns.values()):
            notes[0] += (
                " An average takes a coefficient as 0 in a model without it, and its error covers "
                "the variance within and between models. The ratio of the two is no t statistic."
            )
            shares, names = self.inclusion, list(self.inclusion)
            shares = shares.loc[self._ordered(list(shares.index), first)].rename(dict(labels))
            if inclusion and len(shares):
                shares = _blanked(shares, shares.notna()).rename_axis(None)
                tables.append(Table(shares, "Inclusion", shares=names))
                notes[0] += " Inclusion is the weight of the models that hold the term."
            if top:
                weights = self.weights.rename_axis(None)
                best = np.argsort(-weights.max(axis=1).to_numpy(), kind="stable")[:top]
                weights = weights.iloc[np.sort(best)]
                tables.append(Table(_blanked(weights, weights.notna()), "Weights", shares=names))
        if any(str(c.facts.get("Weights")).startswith("best") for c in columns.values()):
            notes[0] += " A selected model's errors ignore the choice."
        return "Comparison of Fits", heading, tables, notes


#: The facts about a fit, and those that go in the heading where all fits agree.
_HEADING = ["Dep. Variable", "Model", "Covariance", "No. Observations"]
_FACTS = [*_HEADING[:2], "Weights", "Covariance", "No. Models", "No. Observations", "R-squared"]
