"""Smoothed information criteria."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.engines.base import Fitter
from modelavg.exceptions import InferenceWarning, check_between, check_choice, warn
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.methods.criteria import CRITERIA, Criteria, check_nobs
from modelavg.methods.dispersion import estimated_dispersion
from modelavg.methods.wald import WaldCriterion
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import Score, penalized_loglike
from modelavg.search.settings import FitSettings


def information_score(fitter: Fitter, name: str, criteria: Criteria | None = None) -> Score:
    """Minus half the criterion."""
    criteria = criteria or Criteria()
    checks.check_criterion(fitter, CRITERIA[name], criteria.nobs)
    return penalized_loglike(
        fitter, lambda p: criteria.penalty(name, fitter, p) / 2, criteria.dispersion or 1
    )


@dataclass(frozen=True, repr=False)
class InformationCriterion(Method):
    r"""Weights by a smoothed information criterion.

    .. math::

        w_k \propto \pi_k \exp(-\mathrm{IC}_k / 2), \qquad
        \mathrm{AIC}_k = -2 \ell_k + 2 p_k, \qquad \mathrm{BIC}_k = -2 \ell_k + p_k \log n

    AICc adds :math:`2m(m + 1)/(n - m - 1)` to AIC, where :math:`m` also counts an error variance.
    Where there is no true likelihood, the criteria are those of `WaldCriterion`: under `IV`, under
    sampling weights, and for a Poisson or binomial response that is not counts.

    Parameters
    ----------
    name : {"aic", "aicc", "bic"}
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
    dispersion : float or "auto", optional
        Gives QAIC and its kin for overdispersed counts. The criterion uses llf/c and counts one
        more parameter, and each model's covariance is multiplied by c. ``"auto"`` is the full
        model's Pearson estimate, or 1 if that is less.
    nobs : float, optional
        The n of AICc and BIC, such as the number of trials or of clusters. By default it is the
        family's, which for most is the number of rows.

    References
    ----------
    Buckland, Burnham and Augustin (1997), Model selection: an integral part of inference,
    *Biometrics* 53. Burnham and Anderson (2002), *Model Selection and Multimodel Inference*.

    Examples
    --------
    >>> import modelavg as ma, statsmodels.api as sm
    >>> data = sm.datasets.cpunish.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("EXECUTIONS ~ SOUTH + INCOME", data, family="poisson")
    >>> res = model.fit(ma.InformationCriterion("aicc", dispersion="auto"))
    >>> bool(res.sigma2 > 1)
    True
    """

    name: Literal["aic", "aicc", "bic"]
    _: KW_ONLY
    model_prior: ModelPrior | ByModel = Uniform()
    dispersion: float | Literal["auto"] | None = None
    nobs: float | None = None

    def __post_init__(self) -> None:
        check_choice("name", self.name, CRITERIA)
        self._set("model_prior", check_prior(self.model_prior))
        if isinstance(self.dispersion, str):
            check_choice("dispersion", self.dispersion, ("auto",), also="a number")
        elif self.dispersion is not None:
            check_between("dispersion", self.dispersion)
        check_nobs(self.name, self.nobs)

    def _uses_covariance(self, fitter: Fitter) -> bool:
        plain = self.name != "aicc" and self.nobs is None
        by_wald = bool(fitter.pseudo_likelihood) or (plain and fitter.has_moment_conditions)
        return by_wald and self.dispersion is None

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        if self._uses_covariance(fitter):
            wald = WaldCriterion(self.name, model_prior=self.model_prior, nobs=self.nobs)
            return wald._weigh(fitter, space, settings)
        dispersion, notes = self._dispersion(fitter)
        criteria = Criteria(self.nobs, dispersion)
        name = criteria.title(self.name)
        facts: dict[str, Any] = {"Model prior": describe(self.model_prior)}
        facts |= {"Dispersion": dispersion, f"n of {name}": self.nobs}
        if dispersion is not None:
            fitter = fitter.with_covariance(replace(fitter.covariance, dispersion=dispersion))
        if self.name != "aicc":
            checks.check_bounded(fitter, space, name)
        score = information_score(fitter, self.name, criteria)
        prior = log_prior(self.model_prior, fitter, space)
        times_prior = "" if self.model_prior == Uniform() else "the prior times "
        return Weighting(
            f"smoothed {name}",
            f"Weights are in proportion to {times_prior}exp(-{name}/2).",
            fitter,
            weigh_by_score(fitter, space, score, prior, settings),
            columns=("n_params", "llf", self.name, "delta"),
            criteria=criteria,
            facts=tuple((fact, value) for fact, value in facts.items() if value is not None),
            notes=notes + checks.path_notes(fitter, space, self.model_prior),
        )

    def _dispersion(self, fitter: Fitter) -> tuple[float | None, tuple[str, ...]]:
        """The number, and notes on it."""
        if self.dispersion is None:
            return None, ()
        if fitter.covariance.robust:
            raise ValueError(
                f"dispersion and cov_type={fitter.covariance.kind!r} would each widen the "
                "errors for the same overdispersion. Use one of them."
            )
        if self.dispersion == "auto":
            note = "The dispersion is the full model's Pearson estimate, or 1 if that is less."
            return estimated_dispersion(fitter), (note,)
        if self.dispersion >= 1:
            return float(self.dispersion), ()
        message = (
            f"dispersion={self.dispersion:g} is below 1, which narrows every interval and favours "
            "larger models. An estimate below 1 is usually set to 1, as dispersion='auto' does."
        )
        return float(self.dispersion), (warn(message, InferenceWarning),)
