"""Model selection, as averaging with weights of 0 and 1."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.parts import RowLoss
from modelavg.exceptions import check_between, check_choice
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.methods.criteria import CRITERIA
from modelavg.methods.focus import FocusedScore, check_focus, read_focus
from modelavg.methods.fold_loss import fold_loss
from modelavg.methods.information import information_score
from modelavg.methods.jackknife import JackknifeCriterion
from modelavg.methods.leave_out import fold_criterion
from modelavg.methods.mallows import error_variance
from modelavg.methods.splits import make_splits, most_folds
from modelavg.methods.wald import wald_score
from modelavg.search.limits import choose_search, refuse_sampling
from modelavg.search.scores import PenalizedRule, RssScore, Score
from modelavg.search.selection import SELECTION, STEPWISE, select_best, select_stepwise
from modelavg.search.settings import FitSettings

_NAMES = {**CRITERIA, "cp": "Cp", "loo": "leave-one-out error", "cv": "10-fold error", "fic": "FIC"}
#: The criteria whose penalty stays finite as a model runs out of degrees of freedom.
_OVERFITTING = ("aic", "bic", "cp")


@dataclass(frozen=True)
class CpScore(RssScore):
    """−Cp/(2s²), which like a log-likelihood does not depend on the units of y."""

    sigma2: float = field(kw_only=True)

    def criterion(self, models: Models) -> Array:
        return -2 * self.sigma2 * self(models)


@dataclass(frozen=True, repr=False)
class Select(Method):
    r"""All the weight on the one model with the lowest criterion.

    Its standard errors are that model's own, and ignore the choice. AIC, AICc and BIC are as under
    `InformationCriterion`, and the errors out of sample as under `Jackknife` and
    `CrossValidation`. Mallows' criterion and the focused information criterion are

    .. math::

        C_p = \mathrm{RSS}_k + 2 s^2 p_k, \qquad
        \mathrm{FIC} = n (\theta_k - \theta)^2 + 2 n\, \mathrm{se}(\theta_k)^2,

    where :math:`\theta_k` is the estimate of the `focus` in candidate k, with its error under the
    fit's `cov_type`, and :math:`\theta` is the full model's.

    Parameters
    ----------
    criterion : {"aic", "aicc", "bic", "cp", "loo", "cv", "fic"}
        ``"loo"`` and ``"cv"`` sum the squared leave-one-out and 10-fold errors, or outside least
        squares the family's 10-fold loss.
    stepwise : {"forward", "backward", "both"}, optional
        Add or drop one term at a time while the criterion falls, in place of trying every subset.
        ``"backward"`` starts from all the terms, the others from none.
    sigma2 : float, optional
        Cp's s², by default as for `Mallows`.
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
        For AIC, AICc and BIC: minimise IC − 2 log(prior).
    focus : str, dict or array, optional
        For ``"fic"``: one combination of the coefficients, as
        `ModelAverageResults.linear_combination` takes it.

    References
    ----------
    Mallows, C. L. (1973). Some comments on Cp. *Technometrics* 15, 661-675.

    Claeskens, G. and Hjort, N. L. (2003). The focused information criterion. *Journal of the
    American Statistical Association* 98, 900-916.

    Hansen, B. E. (2022). *Econometrics*, chapter 28. Princeton University Press.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban + hs_grad", data)
    >>> model.fit(ma.Select("bic")).weights.index[0]
    'poverty + single + hs_grad'
    >>> model.fit(ma.Select("fic", focus="poverty"), cov_type="HC1").weights.index[0]
    'poverty + single + urban + hs_grad'
    """

    criterion: Literal["aic", "aicc", "bic", "cp", "loo", "cv", "fic"] = "bic"
    _: KW_ONLY
    stepwise: Literal["forward", "backward", "both"] | None = None
    sigma2: float | None = None
    model_prior: ModelPrior | ByModel = Uniform()
    focus: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, _NAMES)
        if self.stepwise is not None:
            check_choice("stepwise", self.stepwise, ("forward", "backward", "both"), also="None")
        if self.sigma2 is not None:
            check_between("sigma2", self.sigma2)
            if self.criterion != "cp":
                raise ValueError(f"sigma2 goes only with 'cp', not with {self.criterion!r}.")
        self._set("model_prior", check_prior(self.model_prior))
        if self.model_prior != Uniform() and self.criterion not in CRITERIA:
            raise ValueError(
                f"model_prior goes with 'aic', 'aicc' or 'bic', not with {self.criterion!r}."
            )
        if self.focus is not None:
            self._set("focus", check_focus(self.focus))
            if self.criterion != "fic":
                raise ValueError(f"focus goes only with 'fic', not with {self.criterion!r}.")
        elif self.criterion == "fic":
            raise ValueError("Select('fic') needs a focus, such as focus='x1' or focus='a + 2*b'.")

    @property
    def _uses_likelihood(self) -> bool:
        return self.criterion in (*CRITERIA, "cp")

    def _uses_covariance(self, fitter: Fitter) -> bool:
        return self.criterion == "fic" or self._is_wald(fitter)

    def _is_wald(self, fitter: Fitter) -> bool:
        return self.criterion in CRITERIA and bool(fitter.pseudo_likelihood)

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        name, criterion = _NAMES[self.criterion], self.criterion
        self._check_size(fitter, space, settings)
        wald = wald_score(fitter, criterion) if self._is_wald(fitter) else None
        score, sigma2 = (wald.score, None) if wald else self._score(fitter, space, settings)
        prior = log_prior(self.model_prior, fitter, space)
        if self.stepwise is None or (subsets := space.subsets) is None:
            weights = select_best(fitter, space, score, prior, settings, criterion)
        else:
            weights = select_stepwise(
                fitter, subsets, score, prior, settings, criterion, self.stepwise
            )
            if criterion in _OVERFITTING and weights.best.widths[0] > fitter.nobs / 2:
                checks.check_bounded(fitter, space, name)
        facts = [
            (
                "Selected by",
                ("Wald " if wald else "") + name + (f", {self.stepwise}" if self.stepwise else ""),
            )
        ]
        if isinstance(score, FocusedScore):
            facts.append(("Focus", score.focus.label))
        has_own_clusters = isinstance(fitter, DesignFitter) and fitter.clusters is not None
        has_prior = criterion in CRITERIA
        notes = checks.path_notes(fitter, space, self.model_prior) if has_prior else ()
        return Weighting(
            "selection",
            self._explanation(weights.search in ("local", "guided")),
            fitter,
            weights,
            columns=("size", "rsquared", criterion),
            clustered_folds=criterion == "cv" and has_own_clusters,
            sigma2=sigma2,
            facts=(*facts, *([("Model prior", describe(self.model_prior))] if has_prior else [])),
            notes=notes + (wald.notes if wald else ()),
        )

    def _explanation(self, local: bool) -> str:
        among = f"that {self.stepwise} steps reach" if self.stepwise else "of all the candidates"
        among = "that was found" if local else among.replace("both", "forward and backward")
        prior = "" if self.model_prior == Uniform() else " less twice the log prior"
        return (
            f"All the weight is on the model with the lowest {_NAMES[self.criterion]}{prior} "
            f"{among}. Its standard errors ignore that choice."
        )

    def _check_size(self, fitter: Fitter, space: Space, settings: FitSettings) -> None:
        if self.stepwise is None:
            if self.criterion in _OVERFITTING:
                checks.check_bounded(fitter, space, _NAMES[self.criterion])
            if self.criterion == "cv":  # before the work of the folds
                choose_search(fitter, space, settings, SELECTION, "local", 160.0, STEPWISE)
        elif space.subsets is None or settings.search != "auto":
            refuse_sampling(settings, "stepwise selection")
            raise ValueError(
                "stepwise moves among all subsets in place of enumerating them, so it goes only "
                "with candidates='all' or AllSubsets(...), and search='auto'."
            )

    def _score(
        self, fitter: Fitter, space: Space, settings: FitSettings
    ) -> tuple[Score, float | None]:
        """Minus half the criterion, and Cp's s²."""
        if self.criterion in CRITERIA:
            return information_score(fitter, self.criterion), None
        if self.criterion == "cv":
            return self._fold_score(fitter, space, settings), None
        what = f"Select({self.criterion!r})"
        if self.criterion == "fic":
            return FocusedScore(fitter, read_focus(self.focus, fitter, what)), None
        fitter = require(fitter, LinearFitter, what, "Select('cv') or Select('aic')")
        if self.criterion == "loo":
            return JackknifeCriterion(fitter, space.term_groups, settings.origin), None
        if self.stepwise and self.sigma2 is None and not fitter.has_full:
            raise ValueError("The full design gives no error variance here. Pass sigma2=....")
        sigma2 = self.sigma2 or error_variance(fitter, space, settings)
        rule = PenalizedRule.on(fitter, np.negative, np.positive, 2 * sigma2)
        return CpScore(fitter.regression, rule, sigma2=sigma2), sigma2

    def _fold_score(self, fitter: Fitter, space: Space, settings: FitSettings) -> Score:
        require(fitter, RowLoss, "Select('cv')", "Select('aic')")
        assert isinstance(fitter, DesignFitter)
        folds = min(10, most_folds(fitter))
        splits = make_splits(folds, fitter, None, settings.origin, settings.seed)
        if not isinstance(fitter, LinearFitter):
            return fold_loss(fitter, space.term_groups, splits, settings.workers)
        return fold_criterion(fitter, space, splits, settings.workers)
