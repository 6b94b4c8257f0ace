"""Priors over the candidates. Each is over terms, and renormalised over the candidates."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.listed import check_one_each
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.candidates.terms import names_of
from modelavg.exceptions import check_between, listing
from modelavg.numerics.subset_regression import SubsetRegression

#: Gives the optional columns, free of the kept and lower-order terms and orthonormal by term.
OrthonormalTerms = Callable[[], SubsetRegression]


@dataclass(frozen=True)
class LogPrior:
    """A prior over subsets of groups, up to a constant. Parts that are None are flat.

    It is `by_size[size]` plus a bonus: the sum of `by_group` over the groups that are in, and
    `power` times the log determinant of the model's columns of `dilution`. Listed candidates may
    have a log prior each instead, in `by_model`.
    """

    by_size: Array | None = None
    by_group: Array | None = None
    dilution: SubsetRegression | None = None
    power: float = 1.0
    by_model: Array | None = None

    @property
    def has_bonus(self) -> bool:
        return self.by_group is not None or self.dilution is not None

    def total(self, sizes: Array, bonus: Array | None) -> Array | float:
        by_size = 0.0 if self.by_size is None else self.by_size.take(sizes)
        return by_size if bonus is None else by_size + bonus


class ModelPrior(Option, ABC):
    """A prior over the subsets of the optional terms."""

    @abstractmethod
    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior: ...

    @abstractmethod
    def _describe(self) -> str:
        """The prior in a few characters, for the summary's heading."""


@dataclass(frozen=True, repr=False)
class Uniform(ModelPrior):
    r"""The same prior probability for every candidate.

    .. math::

        p(M) \propto 1

    Over all subsets that is ``Bernoulli(0.5)``, which expects half the terms to be in.

    References
    ----------
    Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
    regression models. *Journal of the American Statistical Association* 92, 179-191.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> res = model.fit(ma.BMA(model_prior=ma.Uniform()))
    >>> res.size_distribution()["prior"].round(3).tolist()
    [0.125, 0.375, 0.375, 0.125]
    """

    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior:
        return LogPrior()

    def _describe(self) -> str:
        return "uniform"


@dataclass(frozen=True, repr=False)
class Bernoulli(ModelPrior):
    r"""Each optional term enters independently.

    .. math::

        p(M) \propto \prod_{i \in M} p_i \prod_{i \notin M} (1 - p_i)

    Parameters
    ----------
    p : float or dict
        The probability that a term is in: one for all, or one for each optional term by name.

    References
    ----------
    George, E. I. and McCulloch, R. E. (1993). Variable selection via Gibbs sampling. *Journal of
    the American Statistical Association* 88, 881-889.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> res = model.fit(ma.BMA(model_prior=ma.Bernoulli(0.2)))
    >>> res.size_distribution()["prior"].round(3).tolist()
    [0.512, 0.384, 0.096, 0.008]
    """

    p: float | Mapping[str, float]

    def __post_init__(self) -> None:
        if not isinstance(self.p, Mapping | pd.Series):
            return check_between("p", self.p, 0, 1)
        names = names_of(list(self.p.keys()), "p")
        for name in names:
            check_between(f"p[{name!r}]", self.p[name], 0, 1)
        self._set("p", {name: float(self.p[name]) for name in names})

    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior:
        if not isinstance(self.p, Mapping):
            return LogPrior(
                by_size=np.arange(len(term_groups) + 1) * math.log(self.p / (1 - self.p))
            )
        chances = np.full(len(term_groups), np.nan)
        for name, chance in self.p.items():
            for term_group in term_groups.of_term[
                term_groups.layout.formula.find([name], "Bernoulli")
            ]:
                if (
                    term_group >= 0
                    and chances[term_group] != chance
                    and not np.isnan(chances[term_group])
                ):
                    twice = term_groups.names[term_group]
                    raise ValueError(f"Bernoulli has two probabilities for {twice!r}. Give one.")
                if term_group >= 0:
                    chances[term_group] = chance
        if absent := [
            term_groups.names[term_group] for term_group in np.flatnonzero(np.isnan(chances))
        ]:
            raise ValueError(
                f"Bernoulli has no probability for {listing(absent)}. Give one for every "
                "optional term."
            )
        return LogPrior(by_group=np.log(chances / (1 - chances)))

    def _describe(self) -> str:
        return "Bernoulli by term" if isinstance(self.p, Mapping) else f"Bernoulli({self.p:.3g})"


@dataclass(frozen=True, repr=False)
class BetaBinomial(ModelPrior):
    r"""Terms enter with one probability, which has a Beta(a, b) prior.

    A model with k of the K optional terms has the prior

    .. math::

        p(M) \propto B(a + k,\; b + K - k).

    The default is uniform over sizes, which corrects for the number of terms tried.

    Parameters
    ----------
    a, b : float
        The parameters of the beta distribution.
    mean_size : float, optional
        The prior mean m of the number of optional terms, before any constraints on the
        candidates. It sets b to a(K − m)/m.

    References
    ----------
    Ley, E. and Steel, M. F. J. (2009). On the effect of prior assumptions in Bayesian model
    averaging with applications to growth regression. *Journal of Applied Econometrics* 24, 651-674.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> res = model.fit(ma.BMA(model_prior=ma.BetaBinomial(mean_size=1)))
    >>> res.size_distribution()["prior"].round(3).tolist()
    [0.4, 0.3, 0.2, 0.1]
    """

    a: float = 1
    b: float = 1
    _: KW_ONLY
    mean_size: float | None = None

    def __post_init__(self) -> None:
        check_between("a", self.a)
        check_between("b", self.b)
        if self.mean_size is not None:
            check_between("mean_size", self.mean_size)
            if self.b != 1:
                raise ValueError("mean_size sets b, so give only one of the two.")

    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior:
        size, b = np.arange(len(term_groups)), self.b
        if self.mean_size is not None:
            if self.mean_size >= len(term_groups):
                raise ValueError(
                    f"mean_size={self.mean_size:g} must be less than the number of optional terms, "
                    f"{len(term_groups)}. Kept terms do not count."
                )
            b = self.a * (len(term_groups) - self.mean_size) / self.mean_size
        steps = np.log(self.a + size) - np.log(b + size[::-1])
        return LogPrior(by_size=np.append(0.0, np.cumsum(steps)))

    def _describe(self) -> str:
        if self.mean_size is None:
            return f"beta-binomial({self.a:.3g}, {self.b:.3g})"
        shape = "" if self.a == 1 else f", a {self.a:.3g}"
        return f"beta-binomial, mean {self.mean_size:.3g}{shape}"


@dataclass(frozen=True, repr=False)
class Dilution(ModelPrior):
    r"""A base prior that is lowered for models whose terms are collinear.

    .. math::

        p(M) \propto p_{\mathrm{base}}(M) \, \det(X'X)^{\mathrm{power}}

    X holds the model's optional columns, with the kept and lower-order terms partialled out,
    orthonormal within each term.

    Parameters
    ----------
    base : Uniform, Bernoulli or BetaBinomial
        The prior that orthogonal terms would have.
    power : float
        How hard collinearity counts against a model. At 0 it does not.

    References
    ----------
    George, E. I. (2010). Dilution priors: compensating for model space redundancy. *IMS
    Collections* 6, 158-165.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
    >>> res = model.fit(ma.BMA(model_prior=ma.Dilution()))
    >>> res.size_distribution()["prior"].round(3).tolist()
    [0.143, 0.428, 0.363, 0.066]
    """

    base: Uniform | Bernoulli | BetaBinomial = Uniform()
    _: KW_ONLY
    power: float = 1

    def __post_init__(self) -> None:
        if not isinstance(self.base, Uniform | Bernoulli | BetaBinomial):
            raise TypeError(
                f"base must be Uniform(), Bernoulli(p) or BetaBinomial(a, b), not {self.base!r}."
            )
        if self.power != 0:
            check_between("power", self.power)

    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior:
        base = self.base._log_prior(term_groups, columns)
        return LogPrior(base.by_size, base.by_group, columns(), self.power) if self.power else base

    def _describe(self) -> str:
        power = "" if self.power == 1 else f", power {self.power:.3g}"
        return f"diluted {self.base._describe()}{power}"


def by_model(value: Any, argument: str, wanted: str) -> ByModel:
    """A checked copy of non-negative numbers, in the candidates' order or by label."""
    labels = None
    if isinstance(value, Mapping) or (
        isinstance(value, pd.Series) and all(isinstance(label, str) for label in value.index)
    ):
        labels = [str(label) for label, _ in value.items()]
    try:
        if isinstance(value, str | set):
            raise TypeError
        numbers = tuple(map(float, value.values() if isinstance(value, Mapping) else value))
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must be {wanted}, not {value!r:.60}.") from None
    if not (0 < sum(numbers) < math.inf and min(numbers) >= 0):
        raise ValueError(
            f"{argument} must be finite, not negative and not all zero, but has {listing(numbers)}."
        )
    return numbers if labels is None else dict(zip(labels, numbers))


def check_prior(value: Any) -> ModelPrior | ByModel:
    """What the `model_prior` argument stands for."""
    if isinstance(value, ModelPrior):
        return value
    wanted = "Uniform(), Bernoulli(p), BetaBinomial(a, b), Dilution() or a probability a candidate"
    return by_model(value, "model_prior", wanted)


def describe(prior: ModelPrior | ByModel) -> str:
    return prior._describe() if isinstance(prior, ModelPrior) else "given"


def prior_on(space: Space, prior: ModelPrior | ByModel, columns: OrthonormalTerms) -> LogPrior:
    """The user's prior on these candidates, in the form that the searches take."""
    if isinstance(prior, ModelPrior):
        return prior._log_prior(space.term_groups, columns)
    if not space.ordered or space.penalized:
        raise ValueError(
            "A probability for each candidate needs listed or nested candidates, not "
            f"{space.title}. For a probability by term, use model_prior=Bernoulli({{term: p}})."
        )
    chances = space.assign(prior, "model_prior")[1]
    check_one_each(space, prior, "model_prior")
    with np.errstate(divide="ignore"):
        return LogPrior(by_model=np.log(chances))


def log_prior_of(prior: LogPrior, models: Models) -> Array:
    """The log prior of given models, not normalised."""
    if prior.by_model is not None:
        return prior.by_model[models.positions]
    bonus = np.zeros(len(models))
    if prior.by_group is not None:
        bonus += models.members @ prior.by_group
    if prior.dilution is not None:
        for positions, fitted in prior.dilution.solve(models.columns, models.nesting):
            bonus[positions] += np.where(fitted.singular, -np.inf, prior.power * fitted.log_det)
    return np.asarray(prior.total(models.sizes, bonus))
