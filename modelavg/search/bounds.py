"""Skipping the subsets that can have no weight, since no model fits better than one that holds it.

One exact fit without some strong terms bounds the likelihood of every model without them.
"""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.numerics.masked_cholesky import newton_step
from modelavg.numerics.newton import is_higher
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.scores import LikelihoodScore
from modelavg.search.weights import NEGLIGIBLE, RARE, log_sum, margins, normalised

#: Leaving out terms that lose less log-likelihood than the first of these, by their Wald
#: statistic, rules out little. Past the second, leaving out more rules out no more.
_LEAST_LOSS, _MOST_LOSS = 15.0, 60.0
#: A model with this weight by the Wald statistics will probably not be ruled out.
_LIKELY_LEFT = NEGLIGIBLE / 100
#: Up to so many, models of all widths are solved sooner at once.
_FEW_MODELS = 4096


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
        self.fitter, self.space, self.score, self._wald = fitter, space, score, wald
        self.models = space.all_models()
        self.log_prior = log_prior_of(prior, self.models)
        self.log_prior -= log_sum(self.log_prior)
        #: The prior's inclusion and sizes, over all the candidates.
        self.prior_margins = margins(self.models, np.exp(self.log_prior))
        self._top = fitter.loglike(fitter.full_candidate)[0]
        self._ceilings = np.full(len(self.models), self._top)
        #: A log weight that some model is known to reach: of all, and of those with each rare term.
        self._level, self._rare_levels = -np.inf, dict[int, float]()
        self._guesses = self._scores(self._top - wald_loss(wald, self.models))
        if not np.isfinite(self._guesses).any():
            raise Irregular

    @property
    def likeliest(self) -> Models:
        """The best model by the Wald statistics."""
        return self.models[np.argmax(self._guesses, keepdims=True)]

    @property
    def light_share(self) -> float:
        """The share of the models that have no weight by the Wald statistics."""
        return float(np.mean(self._guesses < self._guesses.max() + np.log(NEGLIGIBLE)))

    def strong_terms(self, share: float) -> Array:
        """A mask for each group without which the Wald statistics leave under this `share`."""
        weights = normalised(self._guesses)
        strong = [weights @ ~inside < share for inside in self.models.members.T]
        return np.eye(len(strong), dtype=bool)[strong]

    def strong_sets(self) -> Array:
        """Masks of groups that may be strong together, as sets of the few strongest."""
        each = np.eye(len(self.space.term_groups), dtype=bool)
        order = np.argsort(-(losses := self._losses(each)), kind="stable")
        alone, others = np.split(order, [np.count_nonzero(losses > _MOST_LOSS)])
        # There are at most 128 sets, and one for every 16 of the models that may be left.
        count = int(np.clip((len(self.models) >> len(alone)).bit_length() - 5, 0, 7))
        bits = 2 ** np.arange(len(others := others[:count]))
        codes = np.arange(2 ** len(others))[:, None]
        subsets = codes & bits > 0
        losses = self._losses(sets := subsets @ each[others])
        has_enough = (subsets & (losses[codes ^ bits] >= _MOST_LOSS)).any(axis=1)
        return np.vstack([each[alone], sets[(losses > _LEAST_LOSS) & ~has_enough]])

    def _losses(self, left_out: Array) -> Array:
        return wald_loss(self._wald, self.space.term_groups.models(~left_out))

    def skip_without(self, left_out: Array, at_once: bool = False) -> None:
        """Fit the full model less each of these sets of groups, and drop what that rules out.

        `at_once`, the models that seem sure to be left are fitted with those, to save a round.
        """
        members, weights = self.models.members, normalised(self._guesses)
        rare = [
            term_group for term_group, inside in enumerate(members.T) if weights @ inside < RARE
        ]
        best = [
            np.argmax(np.where(members[:, term_group], self._guesses, -np.inf))
            for term_group in rare
        ]
        positions = np.array([np.argmax(weights), *best])
        fitted = self.space.term_groups.models(np.vstack([members[positions], ~left_out]))
        if at_once:
            wanted = np.vstack([fitted.members, members[weights > _LIKELY_LEFT]])
            self.fitter.fit_exactly(self.space.term_groups.models(wanted))
        levels = self._scores(self.lower_ceilings(fitted)[: len(positions)], positions)
        # A score can be far below what its log-likelihood alone allows.
        levels = np.fmin(levels, self.score(self.models[positions]) + self.log_prior[positions])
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

    def lower_ceilings(self, supersets: Models) -> Array:
        """By the log-likelihoods of these models, which it gives back."""
        llf, by_group = self.fit(supersets), np.ascontiguousarray(self.models.members.T)
        for members, ceiling in zip(supersets.members, llf):
            within = ~by_group[~members].any(axis=0)
            np.minimum(self._ceilings, ceiling, out=self._ceilings, where=within)
        return llf

    def ruled_out(self) -> Array:
        """Mask of the lightest models, as many as can have only a `NEGLIGIBLE` weight together."""
        levels = np.full(len(self.models), self._level)
        for term_group, level in self._rare_levels.items():
            np.minimum(levels, level, out=levels, where=self.models.members[:, term_group])
        with np.errstate(invalid="ignore"):  # a model of no prior may have no level either
            shares = np.exp(np.minimum(self._scores(self._ceilings) - levels, 0))
        light = np.sort(np.nan_to_num(shares, copy=False)[shares < NEGLIGIBLE])
        # Half is for the models that were dropped before.
        return shares < np.append(light, NEGLIGIBLE)[(light.cumsum() < NEGLIGIBLE / 2).sum()]

    def _scores(self, llf: Array, positions: Array | slice = slice(None)) -> Array:
        scores = self.score.given_loglike(llf, self.models[positions]) + self.log_prior[positions]
        return np.where(np.isnan(scores), -np.inf, scores)


def wald_loss(wald: SubsetRegression, models: Models) -> Array:
    """About how far each model's log-likelihood is below the full model's."""
    if len(models) > _FEW_MODELS:
        return (wald.rss(models.columns) - 1) / 2
    gram, cross = wald.gram[:-1, :-1], wald.gram[-1, :-1]
    return (wald.gram[-1, -1] - 1 - newton_step(-gram, cross, models.columns) @ cross) / 2
