"""Information criteria from Wald statistics, which follow the fit's own covariance."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.external.base import PrefittedModels
from modelavg.engines.full_fit import FullFit
from modelavg.engines.normal_approximation import positive_definite
from modelavg.exceptions import InferenceWarning, check_choice, listing, warn
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.methods.criteria import CRITERIA, Criteria, check_nobs
from modelavg.numerics.qr import square_factor
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import LikelihoodScore, PenalizedRule, RssScore, Score
from modelavg.search.settings import FitSettings

#: The fitters that have a `full_fit`.
Testable = DesignFitter | PrefittedModels
#: A variance so many times the others leaves its direction out of a Wald statistic.
_UNKNOWN = 1e7


@dataclass(frozen=True, repr=False)
class WaldCriterion(Method):
    r"""AIC or BIC weights that respect `cov_type`, and so clusters or unequal variances.

    Let b be the full model's estimates of the columns that candidate k leaves out, and V their
    covariance. The Wald statistic takes the place of the likelihood:

    .. math::

        w_k \propto \mathrm{prior}_k \exp\Bigl(-\frac{b' V^{-1} b + c\, p_k}{2}\Bigr),
        \qquad c = \log n \text{ (BIC) or } 2 \text{ (AIC)}.

    With G clusters, the n of BIC is G and V is the leave-one-cluster-out covariance,
    :math:`\frac{G - 1}{G} \sum_g (b_{(g)} - b)(b_{(g)} - b)'`. There must be more clusters than
    optional columns. Each model's estimates and errors are the usual ones.

    Parameters
    ----------
    name : {"bic", "aic", "aicc"}
        The penalty.
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
        The prior over the candidates.
    nobs : float, optional
        The n of the penalty, such as a survey's effective sample size.

    References
    ----------
    Andrews, D. W. K. and Lu, B. (2001). Consistent model and moment selection procedures for GMM
    estimation with application to dynamic panel data models. *Journal of Econometrics* 101,
    123-164.

    Lumley, T. and Scott, A. (2015). AIC and BIC for modeling with complex survey data. *Journal of
    Survey Statistics and Methodology* 3, 1-18.

    MacKinnon, J. G., Nielsen, M. Ø. and Webb, M. D. (2023). Fast and reliable jackknife and
    bootstrap methods for cluster-robust inference. *Journal of Applied Econometrics* 38, 671-694.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("invest ~ value + capital + year", data)
    >>> res = model.fit(ma.WaldCriterion("bic"), cov_type="cluster", cov_kwds={"groups": "firm"})
    >>> res.inclusion.round(2).to_dict()
    {'value': 1.0, 'capital': 0.68, 'year': 0.41}
    """

    name: Literal["bic", "aic", "aicc"] = "bic"
    _: KW_ONLY
    model_prior: ModelPrior | ByModel = Uniform()
    nobs: float | None = None

    def __post_init__(self) -> None:
        check_choice("name", self.name, CRITERIA)
        self._set("model_prior", check_prior(self.model_prior))
        check_nobs(self.name, self.nobs)

    def _uses_covariance(self, fitter: Fitter) -> bool:
        return True

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        wald = wald_score(fitter, self.name, self.nobs)
        prior = log_prior(self.model_prior, fitter, space)
        return Weighting(
            f"Wald {CRITERIA[self.name]}",
            self._explanation(fitter, wald.nobs),
            fitter,
            weigh_by_score(fitter, space, wald.score, prior, settings),
            columns=("n_params", "wald", "delta"),
            statistics={"wald": partial(wald_statistic, wald.regression)},
            facts=(("Model prior", describe(self.model_prior)),),
            notes=wald.notes,
        )

    def _explanation(self, fitter: Fitter, nobs: float) -> str:
        prior = "" if self.model_prior == Uniform() else "the prior times "
        penalties = {"aic": "2 params", "aicc": "AICc's penalty", "bic": f"log({nobs:.10g}) params"}
        cov = f"the {fitter.covariance.kind} covariance"
        if clusters := fitter.covariance.n_clusters:
            cov = f"the leave-one-cluster-out covariance of {clusters:,} clusters"
        return (
            f"Weights are in proportion to {prior}exp(-(Wald + {penalties[self.name]})/2), where "
            f"the Wald statistic uses {cov}."
        )


class WaldScore(NamedTuple):
    """Minus half a Wald criterion, the regression behind it, and the n of its penalty."""

    score: Score
    regression: SubsetRegression
    nobs: float
    notes: tuple[str, ...]


def _not_nested(fitter: PrefittedModels) -> str:
    pair = fitter.unlike_fits
    if pair is None:
        return (
            "Wald statistics test within one model that contains all the others. Add that fit to "
            "the list, or use ModelAverage.from_formulas."
        )
    (first, a), (second, b) = ((label, fitter.fits[label]) for label in pair)
    what = f"family ({a.kind}; {b.kind})" if a.kind != b.kind else "family or offset"
    sentences = [
        f"{first!r} and {second!r} differ in their {what}, and Wald statistics compare only the "
        "terms of one model."
    ]
    if pseudo := [label for label, fit in fitter.fits.items() if fit.pseudo_likelihood]:
        sentences.append(f"Nor can a criterion weigh them, since {pseudo[0]!r} has no likelihood.")
        sentences.append(fitter.fits[pseudo[0]].pseudo_likelihood)
    elif not fitter.no_likelihood:
        sentences.append("Their likelihoods can be weighed by 'bic', if the rows are independent.")
    return " ".join([*sentences, "Average each kind alone, or give weights by 'equal' or Fixed."])


def wald_score(fitter: Fitter, name: str, nobs: float | None = None) -> WaldScore:
    if not isinstance(fitter, PrefittedModels):
        fitter = require(fitter, DesignFitter, "WaldCriterion", "'bic'")
    elif not fitter.is_nested:
        raise ValueError(_not_nested(fitter))
    clusters = fitter.covariance.n_clusters if name == "bic" else None
    nobs = nobs or clusters or fitter.criterion_nobs
    regression, notes = _wald_regression(fitter)
    rule = PenalizedRule.on(
        fitter,
        partial(np.subtract, 1.0),
        lambda p: Criteria(nobs).penalty(name, fitter, p) / 2,
        2.0,
    )
    score: Score = RssScore(regression, rule, fitter.regression)
    if not fitter.has_linear_estimates:
        score = FittedWaldScore(RssScore(regression, rule))
    return WaldScore(score, regression, nobs, notes)


@dataclass(frozen=True)
class FittedWaldScore(LikelihoodScore):
    """For a family whose candidates must each be fitted to be averaged, though not to be scored."""

    score: RssScore

    def __call__(self, models: Models) -> Array:
        return self.score(models)

    def given_loglike(self, llf: Array, models: Models) -> Array:
        return self.score(models)

    def surrogate(self, around: Array | None) -> RssScore:
        return self.score


def wald_statistic(regression: SubsetRegression, models: Models) -> Array:
    return np.maximum(regression.rss(models.columns, models.nesting) - 1, 0.0)


def _wald_regression(fitter: Testable) -> tuple[SubsetRegression, tuple[str, ...]]:
    """A regression whose RSS is 1 plus the Wald statistic for the columns that are left out.

    That statistic is the least (b − Aβ)'V⁻¹(b − Aβ) over the candidate's own coefficients β,
    where A holds its columns. The 1 keeps the full model from being an exact fit.
    """
    if not fitter.has_full or fitter.exact_fits(fitter.full_candidate)[0]:
        raise ValueError(
            "WaldCriterion tests within the model with every term, which here cannot be fitted, or "
            "fits exactly. Use fewer terms."
        )
    full = fitter.full_fit()
    optional = slice(full.n_kept, None)
    cov, notes = _optional_cov(fitter, full)
    data = np.column_stack([full.factor[optional, optional], full.params[optional]])
    whitened = np.linalg.solve(np.linalg.cholesky(cov), data)
    # The columns keep their lengths, on which the tolerance for rank is set.
    lengths = np.linalg.norm(fitter.regression.matrix[:, :-1], axis=0)
    whitened[:, :-1] *= lengths / np.linalg.norm(whitened[:, :-1], axis=0)
    matrix = square_factor(np.vstack([whitened, np.eye(data.shape[1])[-1]]))
    tolerance, max_width = fitter.regression.tolerance, fitter.regression.max_width
    return SubsetRegression(matrix, tolerance, 0.0, max_width), notes


def _optional_cov(fitter: Testable, full: FullFit) -> tuple[Array, tuple[str, ...]]:
    groups, optional = fitter.covariance.groups, slice(full.n_kept, None)
    if not np.isfinite(full.params).all():
        raise ValueError(
            "Some coefficients of the model with every term diverge, as under separation, so they "
            "have no Wald statistic. Take out the terms that cause it, merge their levels, move "
            "them to `keep`, or use 'cv'."
        )
    if groups is None:
        cov, notes = _without_exact_rows(fitter, full)
    else:
        notes = _few_clusters_notes(fitter.covariance.n_clusters, len(full.params[optional]))
        cov, said = full.jackknife_cov(groups)
        notes += said
    cov = cov[optional, optional]
    if not positive_definite(cov[None])[0]:
        raise ValueError(
            f"The {fitter.covariance.kind} covariance of the optional coefficients is not positive "
            "definite, so it gives no Wald statistics. That happens with two-way clusters, the "
            "uniform kernel, and terms that rest on a row or a cluster each. Cluster one way, or "
            "move such terms to `keep`."
        )
    return cov, notes


def _without_exact_rows(fitter: Testable, full: FullFit) -> tuple[Array, tuple[str, ...]]:
    """The covariance, with no evidence in what one row alone estimates.

    Such a row has no residual, so a sandwich would take its coefficient to be known exactly.
    """
    cov, optional = full.cov().copy(), slice(full.n_kept, None)
    has_mean = fitter.levels is None and fitter.quantile is None and not fitter.no_residuals
    if not (isinstance(fitter, DesignFitter) and fitter.covariance.robust and has_mean):
        return cov, ()
    plain = fitter.with_covariance(Covariance()).estimator()
    resid = abs(fitter.endog - plain.means(fitter.full_candidate, fitter.prediction_rows())[0])
    if not len(rows := np.flatnonzero(resid < 1e-8 * resid.max())):
        return cov, ()
    basis, reduction = fitter.regression.basis, fitter.reduction
    q, r = np.linalg.qr(reduction.partial(reduction.data())[1][:, :-1][:, basis])
    if not len(rows := rows[np.sum(q[rows] ** 2, axis=1) > 0.25]):
        return cov, ()
    directions = full.factor[optional, optional][:, basis] @ np.linalg.solve(r, q[rows].T)
    directions /= np.linalg.norm(directions, axis=0)
    cov[optional, optional] += (
        _UNKNOWN * cov[optional, optional].trace() * directions @ directions.T
    )
    message = (
        f"Optional terms fit the rows {listing(fitter.design.sample.index[rows].tolist())} "
        "exactly, as for a level seen once. One row cannot show its own error, so it is no "
        "evidence for them, and their errors are too small. Merge such levels."
    )
    return cov, (warn(message, InferenceWarning),)


def _few_clusters_notes(clusters: int, columns: int) -> tuple[str, ...]:
    counts = f"There are {clusters:,} clusters for {columns:,} optional columns"
    if clusters <= columns:
        raise ValueError(
            f"{counts}, and WaldCriterion needs more clusters than columns. Use fewer terms, move "
            "some to `keep`, or use CrossValidation(clusters=...)."
        )
    if clusters >= 2 * columns:
        return ()
    message = f"{counts}. With so few, Wald statistics run large, and the weights keep too much."
    return (warn(message, InferenceWarning),)
