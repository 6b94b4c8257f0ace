"""Log probabilities of categorical responses by row, with their first two derivatives.

Each is built on the responses' codes 0, 1, ..., and called with indices of shape (B, n).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.linear_indices import IndexLikelihood, LinearIndex, RowDerivatives


def multinomial_likelihood(
    exog: Array, codes: Array, weight: Array, n_levels: int
) -> IndexLikelihood:
    """A multinomial logit. The parameters go column by column, one for each level but the first."""
    shares, equations = np.bincount(codes, weight, n_levels), n_levels - 1
    positions = np.arange(exog.shape[1] * equations).reshape(-1, equations)
    log_odds = np.log(shares[1:] / shares[0])
    indices = [LinearIndex(exog, own, start) for own, start in zip(positions.T, log_odds)]
    return IndexLikelihood(MultinomialDensity(codes, n_levels), indices, weight)


def ordinal_likelihood(
    exog: Array, codes: Array, weight: Array, offset: Array, n_levels: int, link: str
) -> IndexLikelihood:
    """A cumulative link model. The parameters are the cut points and then the coefficients."""
    cuts, shares = np.arange(n_levels - 1), np.bincount(codes, weight, n_levels) / weight.sum()
    level = np.average(offset, weights=weight)
    start = CUMULATIVE_LINKS[link].ppf(np.cumsum(shares)[:-1]) + level
    indices = [LinearIndex(exog, len(cuts) + np.arange(exog.shape[1]), offset, offset)]
    for cut, outer in [(codes - 1, -OUTER_CUT), (codes, OUTER_CUT)]:
        chosen = (cut[:, None] == cuts).astype(float)
        beyond = np.where(chosen.any(axis=1), 0.0, outer)
        indices.append(LinearIndex(chosen, cuts, chosen @ start + beyond, beyond))
    return IndexLikelihood(OrdinalDensity(link), indices, weight)


class MultinomialDensity:
    """The multinomial logit. It is called with the log odds of each level against level 0."""

    def __init__(self, codes: Array, n_levels: int) -> None:
        self._observed = (codes == np.arange(1, n_levels)[:, None, None]).astype(float)

    def __call__(self, *indices: Array) -> RowDerivatives:
        eta = np.array(indices)
        largest = np.maximum(eta.max(axis=0), 0)
        odds = np.exp(eta - largest)
        total = odds.sum(axis=0) + np.exp(-largest)
        prob = odds / total
        value = np.sum(self._observed * eta, axis=0) - largest - np.log(total)
        second = {
            (k, m): prob[k] * (prob[k] - 1 if k == m else prob[m])
            for k in range(len(eta))
            for m in range(k, len(eta))
        }
        return RowDerivatives(value, list(self._observed - prob), second)


def multinomial_probabilities(eta: Array) -> tuple[Array, Array]:
    """From L levels' log odds, (L, ...): their probabilities, (..., L), and slopes, (L, ..., L)."""
    odds = np.exp(eta - eta.max(axis=0))
    prob = odds / odds.sum(axis=0)
    slopes = -prob[:, None] * prob
    for level, own in enumerate(prob):
        slopes[level, level] += own
    return np.moveaxis(prob, 0, -1), np.moveaxis(slopes, 1, -1)


class Latent(NamedTuple):
    """The distribution of an ordinal model's latent error, at some points."""

    cdf: Array
    sf: Array
    pdf: Array
    pdf_slope: Array


def _logistic(x: Array) -> Latent:
    odds = np.exp(np.minimum(x, 700.0))
    sf = 1 / (1 + odds)
    cdf = odds * sf
    pdf = cdf * sf
    return Latent(cdf, sf, pdf, pdf * (sf - cdf))


def _normal(x: Array) -> Latent:
    from scipy.special import ndtr

    tail, pdf = ndtr(-np.abs(x)), np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)
    return Latent(np.where(x < 0, tail, 1 - tail), np.where(x < 0, 1 - tail, tail), pdf, -x * pdf)


def _gumbel_minimum(x: Array) -> Latent:
    hazard = np.exp(np.minimum(x, 700.0))
    sf = np.exp(-hazard)
    return Latent(-np.expm1(-hazard), sf, hazard * sf, hazard * sf * (1 - hazard))


class CumulativeLink(NamedTuple):
    """A latent distribution and its quantile function."""

    at: Callable[[Array], Latent]
    ppf: Callable[[Array], Array]


def _logit(p: Array) -> Array:
    return np.log(p / (1 - p))


def _probit(p: Array) -> Array:
    from scipy.special import ndtri

    return ndtri(p)


def _log_log(p: Array) -> Array:
    return np.log(-np.log1p(-p))


CUMULATIVE_LINKS = {
    "logit": CumulativeLink(_logistic, _logit),
    "probit": CumulativeLink(_normal, _probit),
    "cloglog": CumulativeLink(_gumbel_minimum, _log_log),
}
#: Stands for the infinite cut points beyond the first and last levels.
OUTER_CUT = 1e100


def between(lower: Latent, upper: Latent) -> Array:
    """The probability between two points, written so that neither tail cancels."""
    return upper.cdf * lower.sf - lower.cdf * upper.sf


def ordinal_probabilities(points: Array, link: str) -> tuple[Array, Array]:
    """From each cut point less eta, (K, ...): the levels' probabilities, (..., K + 1), and their
    slopes in those points, (K, ..., K + 1)."""
    outer = np.full((1, *points.shape[1:]), OUTER_CUT)
    at = CUMULATIVE_LINKS[link].at(np.concatenate([-outer, points, outer]))
    prob = between(Latent(*(part[:-1] for part in at)), Latent(*(part[1:] for part in at)))
    slopes = np.zeros((len(points), *prob.shape))
    for cut, pdf in enumerate(at.pdf[1:-1]):
        slopes[cut, cut], slopes[cut, cut + 1] = pdf, -pdf
    return np.moveaxis(prob, 0, -1), np.moveaxis(slopes, 1, -1)


class OrdinalDensity:
    """F(upper - eta) - F(lower - eta). It is called with eta and the cut points about each row."""

    def __init__(self, link: str) -> None:
        self._latent = CUMULATIVE_LINKS[link].at

    def __call__(self, eta: Array, lower: Array, upper: Array) -> RowDerivatives:
        low, high = self._latent(lower - eta), self._latent(upper - eta)
        prob = between(low, high)
        inverse = 1 / prob
        by_low, by_high = -low.pdf * inverse, high.pdf * inverse
        by_low2 = -low.pdf_slope * inverse - by_low * by_low
        by_high2 = high.pdf_slope * inverse - by_high * by_high
        cross = -by_low * by_high
        eta_low, eta_high = -by_low2 - cross, -by_high2 - cross
        second = {
            (0, 0): -eta_low - eta_high,
            (0, 1): eta_low,
            (0, 2): eta_high,
            (1, 1): by_low2,
            (1, 2): cross,
            (2, 2): by_high2,
        }
        return RowDerivatives(np.log(prob), [-by_low - by_high, by_low, by_high], second)
