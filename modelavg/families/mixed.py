"""The family of mixed models, as users pass it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from modelavg._options import Option
from modelavg.candidates.terms import names_of
from modelavg.design import Design, ExtraInputs, label_columns, label_name
from modelavg.engines.gaussian.fitter import LinearMixedFitter, NestedLinearFitter
from modelavg.engines.likelihood.binomial import BINOMIAL_LINKS
from modelavg.engines.likelihood.generalized import BinomialMixedFitter, CountMixedFitter
from modelavg.engines.mixed_fitter import MixedFitter
from modelavg.engines.random_part import RandomPart
from modelavg.families import as_family
from modelavg.families.base import Family
from modelavg.families.glm import GeneralizedLinear
from modelavg.families.least_squares import LeastSquares
from modelavg.families.negative_binomial import NegativeBinomial, check_counts

_SUPPORTED = {("Gaussian", "identity"), ("Poisson", "log")}
_SUPPORTED |= {("Binomial", link) for link in BINOMIAL_LINKS}


@dataclass(frozen=True, repr=False)
class Mixed(Option, Family):
    r"""Normal random effects for groups of rows, by maximum likelihood.

    .. math:: g\big(\operatorname{E}[y_i \mid u]\big) = x_i'\beta + z_i'u_{g(i)} + \text{offset},
        \qquad u_g \sim N(0, D)

    All candidates have the same random effects, and each estimates their variances, which the
    criteria count and ``family_params`` averages. A variance of 0 is a valid fit. A Gaussian
    model's coefficients have covariance :math:`(X'V^{-1}X)^{-1}`. The other families' likelihood
    is integrated by adaptive Gauss-Hermite quadrature, with nodes added until it settles.

    Predictions set the random effects to 0, and ``predict(random_effects=True)`` adds those of
    known groups. Folds and the bootstrap keep groups whole.

    Parameters
    ----------
    groups : str, array or list
        A column's name, or a label for each row. For a Gaussian response, a list gives each of
        several factors a random intercept. They may be nested or crossed: the labels decide. Where
        labels repeat within another factor, name both, as in ``["school", ["school", "class"]]``.
    slopes : list of terms
        Terms of the formula whose coefficients vary over the first of `groups`, correlated with
        each other and with its intercept. They are kept in every candidate. Gaussian only.
    family : optional
        Gaussian by default. Otherwise a binomial with a logit, probit or cloglog link, a Poisson,
        or `NegativeBinomial`, as an object or by its shorthand.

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

    def __post_init__(self) -> None:
        self._set("groups", copy.deepcopy(self.groups))
        self._set("slopes", names_of(self.slopes, "slopes"))
        if not self._labels:
            raise ValueError("groups is empty. Name the column that says which rows go together.")
        name = self._kind[0]
        if name != "Gaussian" and (self.slopes or len(self._labels) > 1):
            raise ValueError(
                f"A {name} mixed model takes one random intercept: one column as groups, and no "
                "slopes. Random slopes and several factors need a Gaussian response."
            )

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return label_columns(self.groups, "groups")

    @cached_property
    def _conditional(self) -> Family:
        """The response's family, given the random effects."""
        return as_family(self.family)

    @cached_property
    def _kind(self) -> tuple[str, str]:
        """The names of the distribution and of the link."""
        given = self._conditional
        if isinstance(given, LeastSquares):
            return "Gaussian", "identity"
        if isinstance(given, NegativeBinomial):
            return "negative binomial", "log"
        seen = repr(given)
        if isinstance(given, GeneralizedLinear):
            kind = given.name, type(given.distribution.link).__name__.lower()
            if kind in _SUPPORTED:
                return kind
            seen = "statsmodels' {} with a {} link".format(*kind)
        raise ValueError(
            f"Mixed does not take {seen} as its family. Use None for a Gaussian response; 'logit', "
            "'probit' or a binomial with a cloglog link; 'poisson'; or ma.NegativeBinomial()."
        )

    @property
    def _takes_trials(self) -> bool:  # type: ignore[override]
        return self._conditional._takes_trials

    @property
    def _takes_exposure(self) -> bool:
        return self._conditional._takes_exposure

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(labels=self._labels)

    @property
    def _kept_terms(self) -> Mapping[str, Sequence[str]]:
        return {"slopes": self.slopes}

    def _bind(self, design: Design, kept: frozenset[int]) -> MixedFitter:
        many = len(self._labels) > 1
        names = {
            role: label_name(given, f"Group {number}" if many else "Group")
            for number, (role, given) in enumerate(self._labels.items(), 1)
        }
        random, name = RandomPart(design, names, self.slopes), self._kind[0]
        if name == "Gaussian":
            kind = NestedLinearFitter if random.is_nested else LinearMixedFitter
            return kind(self, design, kept, random)
        if isinstance(self._conditional, GeneralizedLinear) and name == "Binomial":
            self._conditional._check_response(design)
            return BinomialMixedFitter(self, design, kept, random, self._conditional.distribution)
        check_counts(design, f"a {name} mixed model")
        return CountMixedFitter(self, design, kept, random, overdispersed=name != "Poisson")
