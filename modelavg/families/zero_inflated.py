"""Counts with extra zeros: a count equation and a logit, each with its own terms."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms
from modelavg.candidates.units import Models
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import prefixed, with_equation
from modelavg.distributions.observation import ResponseDistribution, ZeroInflatedDistribution
from modelavg.engines.estimates import CandidateFits, LinearIndices, PredictionRows
from modelavg.engines.information import Information
from modelavg.engines.likelihood.counts import count_likelihood, logistic_parts
from modelavg.engines.likelihood.linear_indices import IndexLikelihood
from modelavg.engines.likelihood.multi_equation import (
    JointReduction,
    MultiEquationFitter,
    join_reductions,
)
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import reduce_design
from modelavg.engines.separation_notes import NEGLIGIBLE, separation_notes, share_of_candidates
from modelavg.exceptions import check_choice
from modelavg.families.base import Family
from modelavg.families.negative_binomial import CountFitter, dispersed_counts
from modelavg.numerics.qr import chunks

_ROLE, _PREFIX = "inflation", "inflate_"
#: So many of the heaviest models are checked against their submodels.
_MOST_COMPARED = 500


@dataclass(frozen=True, repr=False)
class ZeroInflated(Option, Family):
    r"""Counts with more zeros than their distribution allows.

    A row is an extra zero with probability :math:`\pi`, and otherwise a count with mean
    :math:`\mu` and probabilities :math:`f`:

    .. math:: P(y) = \pi \, 1\{y = 0\} + (1 - \pi) f(y), \qquad
        \log \mu = x'\beta + \text{offset}, \qquad \operatorname{logit} \pi = z'\gamma

    ``predict`` gives the mean, :math:`(1 - \pi)\mu`, and ``which="linear"`` gives :math:`\log\mu`.

    Parameters
    ----------
    distribution : {"poisson", "negative-binomial"}
        The counts' distribution. The negative binomial's alpha is estimated in each candidate.
    inflation : str
        The right-hand side of the logit's formula. Its terms are optional like the others, and are
        named ``inflate_x``, in `keep` too. Under `from_formulas` every candidate has them all.

    References
    ----------
    Lambert (1992), Zero-inflated Poisson regression, with an application to defects in
    manufacturing, *Technometrics* 34.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import randhie
    >>> data = randhie.load_pandas().data.iloc[::10]
    >>> family = ma.ZeroInflated("poisson", inflation="lncoins")
    >>> res = ma.ModelAverage.from_formula("mdvis ~ physlm + disea", data, family=family).fit()
    >>> list(res.inclusion.index)
    ['physlm', 'disea', 'inflate_lncoins']
    """

    distribution: Literal["poisson", "negative-binomial"] = "poisson"
    _: KW_ONLY
    inflation: str = "1"

    def __post_init__(self) -> None:
        check_choice("distribution", self.distribution, ("poisson", "negative-binomial"))
        if not isinstance(self.inflation, str):
            raise TypeError(
                f"inflation must be a formula such as 'a + b', or '1', not {self.inflation!r:.60}."
            )

    @property
    def _takes_exposure(self) -> bool:
        return True

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(formulas={_ROLE: self.inflation})

    def _terms(self, design: Design) -> FormulaTerms:
        terms = FormulaTerms.of(with_equation(design, _ROLE, _PREFIX))
        return replace(terms, intercept_names=(*terms.intercept_names, _PREFIX + "Intercept"))

    def _bind(self, design: Design, kept: frozenset[int]) -> ZeroInflatedFitter:
        if design.endog.all():
            raise ValueError(
                f"{design.response!r} is never 0, so there are no zeros to inflate. Use "
                f"family={self.distribution!r}."
            )
        return ZeroInflatedFitter(self, design, kept, overdispersed=self.distribution != "poisson")


class ZeroInflatedFitter(CountFitter, MultiEquationFitter):
    """The indices are log μ and logit π."""

    #: Nearly every space has some poor models with no inflation, which should not blank the logit.
    negligible_weight = 0.01
    has_local_maxima = True

    def __init__(
        self, family: Family, design: Design, kept: frozenset[int], *, overdispersed: bool
    ) -> None:
        super().__init__(family, design, kept, overdispersed=overdispersed)
        self.title = "Zero-inflated " + ("negative binomial" if overdispersed else "Poisson")
        self.has_fixed_scale = not overdispersed
        self._inflates = self.reduction.equations == 1

    def reduce(self, design: Design, kept: frozenset[int]) -> JointReduction:
        side, count = prefixed(design.equations[_ROLE], _PREFIX), len(design.terms)
        parts = (
            reduce_design(design, frozenset(term for term in kept if term < count)),
            reduce_design(side, frozenset(term - count for term in kept if term >= count)),
        )
        joined = with_equation(design, _ROLE, _PREFIX)
        return join_reductions(replace(joined, notes=design.notes + side.notes), kept, parts)

    @property
    def coefficient_scales(self) -> list[PredictorScale]:
        inflates = self._inflates[self.positions - len(self.family_names)]
        return [PredictorScale.LOG_ODDS if own else self.predictor_scale for own in inflates]

    def likelihood(
        self, exog: Array, endog: Array, weight: Array, offset: Array
    ) -> IndexLikelihood:
        return count_likelihood(
            exog, endog, weight, offset, overdispersed=self.overdispersed, inflates=self._inflates
        )

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        masks = np.pad([~self._inflates, self._inflates], ((0, 0), (len(self.family_names), 0)))
        return LinearIndices(rows.exog * masks[:, None], np.outer([1.0, 0.0], rows.offset))

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        _, extra, counted = logistic_parts(indices[1])
        mean = counted * np.exp(indices[0])
        return mean, np.array([mean, -extra * mean])

    def _at(self, fits: CandidateFits, indices: LinearIndices) -> tuple[Array, Array, Array]:
        """Where π goes to 1 the outcome is surely 0, however fast μ grows."""
        linear, mean, slopes = super()._at(fits, indices)
        surely_zero = linear[1] == np.inf
        mean[surely_zero], slopes[:, surely_zero] = 0.0, 0.0
        return linear, mean, slopes

    def _logit(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return fits.padded(rows.exog.shape[1]) @ self.linear_indices(rows).exog[1].T

    @property
    def information(self) -> Information:
        return Information(
            self.n_kept, self.variance_params, boundary_distance=self.boundary_distance
        )

    def boundary_distance(self, fits: CandidateFits) -> Array:
        """A small π over its standard error is 1 over that of its logit, here at the mean row."""
        row = self.exog.mean(axis=0) * np.pad(self._inflates, (len(self.family_names), 0))
        with np.errstate(divide="ignore"):
            return 1 / np.sqrt(fits.project(row[None]).var[:, 0])

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        """(1 − π)μ(1 + (α + π)μ), in terms of the mean."""
        odds, alpha = np.exp(np.minimum(self._logit(fits, rows), 690)), self.alpha(fits)
        return fits.scale[:, None] * mean * (1 + (alpha * (1 + odds) + odds) * mean)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        """The mean's whole uncertainty is put on μ. Near π = 0 its logit is far from normal."""
        found = self.predict(fits, rows)
        with np.errstate(all="ignore"):
            log_var = np.where(found.mean > 0, found.var / found.mean**2, 0.0)
        extra = logistic_parts(self._logit(fits, rows))[1]
        return found.linear, log_var, extra, self.alpha(fits), fits.scale[:, None]

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        """A quasi-likelihood's dispersion widens the counts until the whole has that variance."""
        extra, alpha, dispersion = parameters
        widened = alpha + (1 - 1 / dispersion) * extra
        return ZeroInflatedDistribution(extra, dispersed_counts(linear, widened, dispersion))

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        """A limit at which only π goes to 0 is a boundary. Any other is separation."""
        notes, at_zero = self.alpha_notes(models, weights), self.separated(models)
        if at_zero.any():
            at_zero[at_zero] = self._by_model(models[at_zero], self._only_deflates) == 1
        if weights[at_zero].sum() > NEGLIGIBLE:
            notes += (
                "The chance of an extra zero is 0, in some rows or in all, in "
                f"{share_of_candidates(weights[at_zero])}. Those are valid fits, at a logit of "
                "minus infinity. A coefficient is NaN if it is infinite in over "
                f"{self.negligible_weight:.0%} of its weight, and otherwise leaves that part out.",
            )
        notes += self._local_maximum_notes(models, weights)
        return notes + separation_notes(self, models[~at_zero], weights[~at_zero])

    def _local_maximum_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        """Where one start missed the highest maximum, the others may have too.

        A model can still be below a submodel that was fitted later, or lacks several of its terms.
        """
        heaviest = np.argsort(-weights, kind="stable")[:_MOST_COMPARED]
        weights, columns = weights[heaviest], models.columns[heaviest]
        llf = self.loglike(models[heaviest])
        contains = (~columns).astype(np.float32) @ columns.T.astype(np.float32) == 0
        gaps = np.max(np.where(contains, llf, -np.inf), axis=1) - llf
        several = self._cache.restarted(columns) | (gaps > 1e-4)
        missed = weights @ np.expm1(np.minimum(gaps, 50))
        if missed > self.negligible_weight:
            found = f"A submodel's log-likelihood is higher, by up to {gaps.max():.2g}."
        elif weights[several].sum() > self.negligible_weight:
            found = "The highest that was found is used, and a higher one would change the weights."
        else:
            return ()
        return (
            f"The likelihood has local maxima in {share_of_candidates(weights[several])}. {found} "
            "The data say little about the extra zeros: give `inflation` fewer terms, or drop it.",
        )

    def _only_deflates(self, fits: CandidateFits) -> Array:
        counts, logit = self.linear_indices(self.prediction_rows()).exog
        mask = np.empty(len(fits), dtype=bool)
        for part in chunks(len(fits), self.nobs, 2**20):
            other_limits = fits[part].diverges(counts) | (fits[part].project(logit).loc == np.inf)
            mask[part] = ~other_limits.any(axis=1)
        return mask
