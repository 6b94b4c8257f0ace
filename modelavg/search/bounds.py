"""Skipping the subsets that can have no weight, since no model fits better than one that holds it.

One exact fit without a strong term bounds the likelihood of every model without that term.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.numerics.newton import is_higher
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.scores import LikelihoodScore
from modelavg.search.weights import log_sum, margins, normalised

#: The most weight that all the skipped models may have together.
NEGLIGIBLE = 1e-13
#: A term with less weight than this has a level of its own, so that it keeps its estimates.
_RARE = 1e-4


class Irregular(Exception):
    """The likelihood is not as a bound or an expansion needs it, or they take too many fits."""


class Bounds:
    """The candidates that are left, and the highest log-likelihood that each can have.

    `wald` is the regression of the Wald statistics, which only say where to look.
    """

    def __init__(
        self,
        fitter: LikelihoodFitter,
        space: SubsetSpace,
        score: LikelihoodScore,
        prior: LogPrior,
        wald: SubsetRegression,
    ) -> None:
        self.fitter, self.space, self.score = fitter, space, score
        self.models = space.all_models()
        self.log_prior = log_prior_of(prior, self.models)
        self.log_prior -= log_sum(self.log_prior)
        #: The prior's inclusion and sizes, over all the candidates.
        self.prior_margins = margins(self.models, np.exp(self.log_prior))
        self._top = fitter.loglike(fitter.full_candidate)[0]
        self._ceilings = np.full(len(self.models), self._top)
        #: A log weight that some model is known to reach: of all, and of those with each rare term.
        self._level, self._rare_levels = -np.inf, dict[int, float]()
        self._guesses = self._scores(self._top - (wald.rss(self.models.columns) - 1) / 2)
        if not np.isfinite(self._guesses).any():
            raise Irregular

    @property
    def likeliest(self) -> Models:
        """The best model by the Wald statistics."""
        return self.models[np.argmax(self._guesses, keepdims=True)]

    def strong_terms(self, share: float) -> Array:
        """Mask of the groups without which the Wald statistics leave under this `share`."""
        weights = normalised(self._guesses)
        return np.array([weights @ ~inside < share for inside in self.models.members.T])

    def skip_without(self, strong: Array) -> None:
        """Fit the full model less each of the `strong` groups, and drop what that rules out."""
        members, weights = self.models.members, normalised(self._guesses)
        rare = [
            term_group for term_group, inside in enumerate(members.T) if weights @ inside < _RARE
        ]
        best = [
            np.argmax(np.where(members[:, term_group], self._guesses, -np.inf))
            for term_group in rare
        ]
        positions = np.array([np.argmax(weights), *best])
        self.lower_ceilings(self.space.term_groups.models(~np.eye(len(strong), dtype=bool)[strong]))
        levels = self._scores(self.fit(self.models[positions]), positions)
        self._level, self._rare_levels = levels[0], dict(zip(rare, levels[1:]))
        left = ~self.ruled_out()
        self.models, self.log_prior = self.models[left], self.log_prior[left]
        self._ceilings, self._guesses = self._ceilings[left], self._guesses[left]

    def fit(self, models: Models) -> Array:
        """Exact log-likelihoods. One above the full model's shows that to be a local maximum."""
        self.fitter.fit_exactly(models)
        llf = self.fitter.loglike(models)
        if np.isnan(llf).any() or is_higher(llf, np.full(len(llf), self._top)).any():
            raise Irregular
        return llf

    def lower_ceilings(self, supersets: Models) -> None:
        for members, llf in zip(supersets.members, self.fit(supersets)):
            within = ~self.models.members[:, ~members].any(axis=1)
            self._ceilings[within] = np.minimum(self._ceilings[within], llf)

    def ruled_out(self) -> Array:
        levels = np.full(len(self.models), self._level)
        for term_group, level in self._rare_levels.items():
            np.minimum(levels, level, out=levels, where=self.models.members[:, term_group])
        return self._scores(self._ceilings) <= levels + np.log(NEGLIGIBLE / self.space.count)

    def _scores(self, llf: Array, positions: Array | slice = slice(None)) -> Array:
        scores = self.score.given_loglike(llf, self.models[positions]) + self.log_prior[positions]
        return np.where(np.isnan(scores), -np.inf, scores)
