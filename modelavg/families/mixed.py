"""Mixed models: a family with random effects, from arguments or from the formula."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from modelavg._options import Option
from modelavg.candidates.terms import FormulaTerms, names_of
from modelavg.design import Design, ExtraInputs, label_columns, label_name
from modelavg.design.mixed_terms import RandomTerm, RandomTerms
from modelavg.distributions.normal import NormalDistribution
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.random_part import RandomPart
from modelavg.exceptions import check_flag
from modelavg.families import as_family
from modelavg.families.base import Family
from modelavg.families.correlation import CorrelatedErrors, Correlation, GaussianFamily
from modelavg.families.distribution import Regression
from modelavg.families.least_squares import LeastSquares


@dataclass(frozen=True)
class RandomEffects(Family):
    """The response's family given the effects, their terms, and each factor's labels by role."""

    conditional: Family
    terms: tuple[RandomTerm, ...]
    labels: Mapping[str, Any] = field(hash=False)

    @property
    def _takes_trials(self) -> bool:  # type: ignore[override]
        return self.conditional._takes_trials

    @property
    def _takes_exposure(self) -> bool:
        return self.conditional._takes_exposure

    @property
    def _inputs(self) -> ExtraInputs:
        return self.conditional._inputs | ExtraInputs(labels=self.labels)

    @property
    def _kept_terms(self) -> Mapping[str, Sequence[str]]:
        slopes = [slope for term in self.terms for slope in term.slopes]
        return {**self.conditional._kept_terms, "The list of random slopes": slopes}

    def _terms(self, design: Design) -> FormulaTerms:
        return self.conditional._terms(design)

    def _bind(self, design: Design, kept: frozenset[int]) -> DesignFitter:
        random, given = RandomPart(design, self.terms), self.conditional
        if _is_normal(given):
            return GaussianFamily()._bind_random(self, design, kept, random)
        return given._bind_random(self, design, kept, random)


@dataclass(frozen=True, repr=False)
class Mixed(Option):
    r"""Normal random effects for groups of rows, by maximum likelihood.

    .. math:: g\big(\operatorname{E}[y_i \mid u]\big) = x_i'\beta + z_i'u_{g(i)} + \text{offset},
        \qquad u_g \sim N(0, D)

    All candidates have the same random effects, and each estimates their variances, which the
    criteria count and ``family_params`` averages. A variance of 0 is a valid fit. A Gaussian
    model's coefficients have covariance :math:`(X'V^{-1}X)^{-1}`. In the other families one effect
    a group is integrated by adaptive Gauss-Hermite quadrature, with nodes added until it settles,
    and more by Laplace's approximation.

    Predictions set the random effects to 0, and ``predict(random_effects=True)`` adds those of
    known groups. Folds and the bootstrap keep groups whole.

    The formula can say the same, and more, in lme4's spellings: ``y ~ x + (x | g)`` with `family`
    the distribution is ``y ~ x`` with ``Mixed("g", ["x"], family)``.

    Parameters
    ----------
    groups : str, array or list
        A column's name, or a label for each row. A list gives each of
        several factors a random intercept. They may be nested or crossed: the labels decide. Where
        labels repeat within another factor, name both, as in ``["school", ["school", "class"]]``.
    slopes : list of terms
        Terms of the formula whose coefficients vary over the first of `groups`, correlated with
        each other and with its intercept. They are kept in every candidate.
    family : optional
        Gaussian by default. Otherwise a GLM's family, `NegativeBinomial`, `Beta`, `Tobit`,
        `Ordinal`, `ZeroInflated` or `Hurdle`. In the last two the effects enter the count's part.
    correlated : bool
        False makes the intercept and the slopes independent, as ``(x || g)`` does.

    References
    ----------
    Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4,
    *Journal of Statistical Software* 67. Liu and Pierce (1994), A note on Gauss-Hermite quadrature,
    *Biometrika* 81.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> formula = "invest ~ value + capital + year"
    >>> res = ma.ModelAverage.from_formula(formula, data, family=ma.Mixed("firm")).fit("aic")
    >>> list(res.family_params.index)
    ['firm Var', 'Residual Var']
    """

    groups: Any = field(hash=False)
    slopes: Sequence[str] = ()
    family: Any = None
    correlated: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        self._set("groups", copy.deepcopy(self.groups))
        self._set("slopes", names_of(self.slopes, "slopes"))
        check_flag("correlated", self.correlated)
        if not label_columns(self.groups, "groups"):
            raise ValueError("groups is empty. Name the column that says which rows go together.")
        if isinstance(self.family, Mixed):
            raise TypeError("Mixed's family cannot be a Mixed. List all the factors in groups.")
        as_family(self.family)

    @cached_property
    def _random_terms(self) -> RandomTerms:
        labels, terms = label_columns(self.groups, "groups"), list[RandomTerm]()
        for number, (role, given) in enumerate(labels.items(), 1):
            name = label_name(given, f"Group {number}" if len(labels) > 1 else "Group")
            slopes = () if terms else tuple(self.slopes)
            terms.append(RandomTerm(role, name, slopes, correlated=self.correlated))
        return tuple(terms), labels


def composed_family(family: Any, correlation: Any, absorb: Any, random: RandomTerms) -> Family:
    """What `family`, `correlation` and the formula's random terms stand for together."""
    if isinstance(family, Mixed):
        if random[0]:
            raise ValueError(
                "The random effects are given twice, in the formula and by Mixed. Write them all "
                "in the formula, and pass the distribution alone as family."
            )
        family, random = family.family, family._random_terms
    if absorb is not None and (random[0] or correlation is not None):
        raise ValueError(
            "absorb does not go with random effects or a correlation. Add the factor to the "
            "formula and to `keep`, or give it random effects too."
        )
    conditional = as_family(family)
    if correlation is not None:
        if not isinstance(correlation, Correlation):
            raise TypeError(
                "correlation must be AR1(time, groups), Spatial(coordinates) or Pagel(matrix, "
                f"labels), not {correlation!r:.60}."
            )
        if not _is_normal(conditional):
            raise ValueError(
                f"correlation needs a normal response, not family={family!r:.60}. Use random "
                "effects, or cov_type='cluster' or 'HAC' in fit()."
            )
        conditional = CorrelatedErrors(correlation)
    return RandomEffects(conditional, *random) if random[0] else conditional


def _is_normal(family: Family) -> bool:
    return isinstance(family, LeastSquares) or family == Regression(NormalDistribution())
