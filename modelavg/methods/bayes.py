"""Bayesian model averaging under the g-prior."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.engines.base import Fitter, require
from modelavg.engines.information import Information
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.exceptions import check_between, check_choice
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.methods.conjugate import ConjugateEvidence
from modelavg.methods.evidence import Evidence, Posterior, global_g
from modelavg.methods.g_priors import ADAPTIVE, FIXED, HyperG, HyperGN, PriorOnG
from modelavg.methods.laplace import LaplaceEvidence
from modelavg.search.by_score import weigh_by_score
from modelavg.search.settings import FitSettings


@dataclass(frozen=True, repr=False)
class BMA(Method):
    r"""Posterior model probabilities under the g-prior.

    The :math:`p_0` kept coefficients have a flat prior, and a model's j optional ones a normal
    prior about 0, with g times the covariance of their estimates. For least squares, with
    :math:`\nu = n - p_0` and :math:`R^2` measured from the kept terms, the Bayes factor is exact:

    .. math::

        \log \mathrm{BF}_k = \frac{\nu - j}{2} \log(1 + g)
        - \frac{\nu}{2} \log\bigl(1 + g(1 - R^2)\bigr).

    For any other family with an information matrix J, Laplace's method gives

    .. math::

        \log p(y \mid k) = \ell_k - \frac{1}{2} \log\det J_{zz} - \frac{j}{2} \log(1 + g)
        - \frac{Q_k}{2(1 + g)},

    where z marks the kept coefficients and :math:`Q_k` is the Wald statistic of the optional ones.
    Either way their posterior mean is :math:`g/(1 + g)` times their estimate.

    Parameters
    ----------
    g : float, str, HyperG or HyperGN
        Fixed: a number, ``"uip"`` (n), ``"ric"`` (P²), ``"bric"`` (max(n, P²)), ``"sqrt-n"`` or
        ``"hq"`` (log(n)³), where P counts the columns under the g-prior. Estimated:
        ``"eb-local"`` or ``"eb-global"``. Integrated out: ``"hyper-g"``, ``"hyper-g-n"``,
        ``"zellner-siow"`` or ``"robust"``.
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
        The prior over the candidates.
    kept : {"flat", "g"}
        The prior on the kept terms' coefficients. ``"g"`` shrinks them too, as R's BMS and BAS
        do; with many fixed effects that makes intervals too short.

    References
    ----------
    Fernández, C., Ley, E. and Steel, M. F. J. (2001). Benchmark priors for Bayesian model
    averaging. *Journal of Econometrics* 100, 381-427.

    Li, Y. and Clyde, M. A. (2018). Mixtures of g-priors in generalized linear models. *Journal of
    the American Statistical Association* 113, 1828-1845.

    Bayarri, M. J., Berger, J. O., Forte, A. and García-Donato, G. (2012). Criteria for Bayesian
    model choice with application to variable selection. *Annals of Statistics* 40, 1550-1577.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import spector
    >>> data = spector.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("GRADE ~ GPA + TUCE + PSI", data, family="logit")
    >>> res = model.fit(ma.BMA("robust", model_prior=ma.BetaBinomial()))
    >>> res.inclusion.round(2).to_dict()
    {'GPA': 0.94, 'TUCE': 0.5, 'PSI': 0.88}
    """

    g: float | str | HyperG | HyperGN = "uip"
    _: KW_ONLY
    model_prior: ModelPrior | ByModel = Uniform()
    kept: Literal["flat", "g"] = "flat"

    def __post_init__(self) -> None:
        if isinstance(self.g, str):
            check_choice("g", self.g, (*FIXED, *ADAPTIVE), also="a number, HyperG or HyperGN")
        elif not isinstance(self.g, HyperG | HyperGN):
            check_between("g", self.g)
        self._set("model_prior", check_prior(self.model_prior))
        check_choice("kept", self.kept, ("flat", "g"))

    @property
    def _reads_information(self) -> bool:
        return True

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        evidence = self._evidence(fitter)
        prior = log_prior(self.model_prior, fitter, space)
        given = g = self._given_g(fitter, evidence)
        if given is not None:
            posterior = evidence.given(given)
        elif self.g == "eb-global":
            g = global_g(fitter, space, evidence, prior, settings)
            posterior = evidence.fixed(g)
        else:
            posterior = self._adaptive(fitter, evidence)
        weights = weigh_by_score(fitter, space, posterior.score, prior, settings)
        return Weighting(
            "Bayesian",
            evidence.explanation,
            fitter,
            weights,
            posterior.estimator,
            columns=("size", "rsquared", "log_marginal"),
            posterior=True,
            lists_underflow=isinstance(evidence, LaplaceEvidence),
            shrinkage=posterior.shrinkage,
            facts=(("Model prior", describe(self.model_prior)), ("g", self._describe(g))),
            notes=checks.path_notes(fitter, space, self.model_prior)
            + evidence.notes(weights, given),
        )

    def _evidence(self, fitter: Fitter) -> Evidence:
        if isinstance(fitter, LinearFitter):
            checks.refuse_robust(fitter, "BMA")
            return ConjugateEvidence(fitter, self.kept)
        information = require(fitter, Information, "BMA", "'bic'")
        checks.refuse_robust(fitter, "BMA")
        return LaplaceEvidence(fitter, information, self.kept)

    def _given_g(self, fitter: Fitter, evidence: Evidence) -> float | None:
        """g, if the response has no say in it."""
        if isinstance(self.g, HyperG | HyperGN) or self.g in ADAPTIVE:
            return None
        if not isinstance(self.g, str):
            return float(self.g)
        columns = fitter.layout.n_optional + evidence.n_shrunk
        return float(FIXED[self.g](fitter.criterion_nobs, columns))

    def _adaptive(self, fitter: Fitter, evidence: Evidence) -> Posterior:
        assert isinstance(self.g, str | HyperG | HyperGN)
        if self.g == "eb-local":
            return evidence.local()
        columns = fitter.layout.n_optional + evidence.n_shrunk
        return evidence.mixed(PriorOnG(self.g, fitter.criterion_nobs, evidence.n_flat, columns))

    def _describe(self, g: float | None) -> str:
        if g is None:
            return str(self.g)
        return f"{g:.6g} ({self.g})" if isinstance(self.g, str) else f"{g:.6g}"
