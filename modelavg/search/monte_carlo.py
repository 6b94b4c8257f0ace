"""Inclusion from independent chains, its Monte Carlo error, and checks that it can be trusted.

A group's conditional probability and its plain 0/1 state have the same mean, so their difference
is a control variate: noise with a known mean of zero. Regressing it out across the chains removes
about two thirds of the variance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array

#: The chains disagree on a group whose R-hat and spread between chains are both above these. More
#: chains would shrink the standard error, but not the bias that their starts leave.
_RHAT, _NOTABLE_SPREAD = 1.1, 0.05
#: The chains contradict the exact scores if a share is out by this plus so many standard errors.
_NOTABLE_GAP, _STANDARD_ERRORS = 0.02, 4.0
#: A control counts flips. One of a group that has hardly flipped has not yet shown its mean of
#: zero, and this ridge takes it out of the regression.
_RIDGE = 4.0


class ChainSums(NamedTuple):
    """By chain: its time, and the integrals over time of each group's probability and state."""

    times: Array
    probabilities: Array
    states: Array


class InclusionEstimate(NamedTuple):
    """Each group's inclusion, and how the chains differ on it."""

    inclusion: Array
    #: By chain: its share of the time, and what it adds to the error of `inclusion`.
    shares: Array
    influence: Array
    #: Gelman and Rubin's ratio of the total to the within-chain spread, for each group.
    rhat: Array

    @property
    def standard_errors(self) -> Array:
        chains = len(self.shares)
        return np.sqrt((self.influence**2).sum(axis=0) * chains / (chains - 1))

    @property
    def disagreeing(self) -> Array:
        """Mask of the groups on which the chains disagree."""
        between = self.inclusion * (1 - self.inclusion) * (1 - self.rhat**-2)
        return (self.rhat > _RHAT) & (between > _NOTABLE_SPREAD**2)

    def by_group(self, groups: int) -> Array:
        """Inclusion by independent groups, a row each. Chain c is in group c mod `groups`."""
        parts = [slice(group, None, groups) for group in range(groups)]
        shifts = [self.influence[part].sum(axis=0) / self.shares[part].sum() for part in parts]
        return np.clip(self.inclusion + np.array(shifts), 0, 1)

    def reweighted(
        self, members: Array, chain: Array, before: Array, after: Array
    ) -> InclusionEstimate:
        """The estimate once the weights of a sample of the visits change from `before`."""
        inclusion, influence = self.inclusion.copy(), self.influence.copy()
        for weights, sign in ((after, 1), (before, -1)):
            mean = weights @ members
            np.add.at(influence, chain, sign * weights[:, None] * (members - mean))
            inclusion += sign * mean
        return self._replace(inclusion=np.clip(inclusion, 0, 1), influence=influence)


def estimate_inclusion(sums: ChainSums) -> InclusionEstimate:
    """The time average of the conditional probabilities, less what the controls explain."""
    times = np.maximum(sums.times, 1e-12)
    shares = times / times.sum()
    parts = (sums.probabilities - _explained_by_controls(sums, times)) / times.sum()
    mean = parts.sum(axis=0)
    rhat = _rhat(shares, sums.probabilities / times[:, None])
    return InclusionEstimate(np.clip(mean, 0, 1), shares, parts - np.outer(shares, mean), rhat)


def _rhat(shares: Array, means: Array) -> Array:
    mean = shares @ means
    total = mean * (1 - mean) + 1e-12
    return np.sqrt(total / np.maximum(total - shares @ (means - mean) ** 2, 1e-6 * total))


def _explained_by_controls(sums: ChainSums, times: Array) -> Array:
    """What the controls explain of each chain's sums, by a regression on the other chains.

    Leaving the chain out keeps the estimate unbiased and its error honest.
    """
    controls = sums.probabilities - sums.states
    busiest = np.argsort(-(controls**2).sum(axis=0), kind="stable")[: len(times) // 4]
    x = np.column_stack([times / times.mean(), controls[:, busiest]])
    weighted = x.T / np.maximum(x[:, 0], 1e-3)
    ridge = np.diag(np.append(0, np.full(len(busiest), _RIDGE)))
    solver = np.linalg.solve(weighted @ x + ridge, weighted)
    coefs, leverages = solver @ sums.probabilities, x * solver.T
    left_out = leverages[:, 1:].sum(axis=1) / np.maximum(1 - leverages.sum(axis=1), 1e-6)
    return x[:, 1:] @ coefs[1:] - left_out[:, None] * (sums.probabilities - x @ coefs)


def contradicted(exact: Array, members: Array, durations: Array, chain: Array) -> Array:
    """Mask of the groups on which the visits to a set of models contradict that set's scores.

    `exact` is each group's inclusion within the set, and the other arrays describe the visits.
    """
    chains, group = np.unique(chain, return_inverse=True)
    weights = durations / durations.sum()
    observed = weights @ members
    by_chain = np.zeros((len(chains), len(exact)))
    np.add.at(by_chain, group, weights[:, None] * (members - observed))
    # The visits of one chain may all be the same model, and few chains show little spread.
    draws = min(1 / np.sum(weights**2), 25 * len(chains))
    variance = np.maximum((by_chain**2).sum(axis=0), (exact * (1 - exact) + 1 / draws) / draws)
    return abs(observed - exact) > _NOTABLE_GAP + _STANDARD_ERRORS * np.sqrt(variance)


def rake(members: Array, weights: Array, targets: Array) -> Array:
    """The weights tilted as little as possible to have the inclusion `targets`.

    A ridge keeps the tilt finite for a group that too few of the models hold.
    """
    masks, ridge = members.astype(float), 1e-6
    tilt, tilted = np.zeros(len(targets)), weights
    for _ in range(30):
        mean = tilted @ masks
        miss = targets - mean - ridge * tilt
        if abs(miss).max(initial=0) < 1e-9:
            break
        cov = (masks.T * tilted) @ masks - np.outer(mean, mean) + ridge * np.eye(len(mean))
        tilt += np.clip(np.linalg.solve(cov, miss), -1, 1)
        exponents = masks @ tilt
        tilted = weights * np.exp(exponents - exponents.max())
        tilted /= tilted.sum()
    return tilted
