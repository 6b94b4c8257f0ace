"""The rules that weigh forecasts. Arrays in, arrays out: a row a period, a column a forecast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.exceptions import check_between, check_choice
from modelavg.kernels.simplex import solve_simplex

_ROUNDING = 64 * np.finfo(float).eps
_DEFAULT_TRIM = 0.2


class Combination(NamedTuple):
    """Fixed weights, or with `cut` the mean of what is left after cutting both ends."""

    weights: Array
    intercept: float = 0.0
    unique: bool = True
    cut: int | None = None

    def weights_at(self, forecasts: Array) -> Array:
        """The weights in each period."""
        if self.cut is None:
            return np.broadcast_to(self.weights, forecasts.shape)
        return _middle_weights(forecasts, self.cut)

    def combine(self, forecasts: Array) -> Array:
        """The combined forecast: NaN where a forecast that counts is missing."""
        weights = self.weights_at(forecasts)
        return self.intercept + np.where(weights == 0, 0, weights * forecasts).sum(axis=1)


def _middle_weights(forecasts: Array, cut: int) -> Array:
    """Equal weights on the middle ranks. Tied forecasts share those of their ranks."""
    from scipy.stats import rankdata

    kept = forecasts.shape[1] - 2 * cut
    below, upto = rankdata(forecasts, "min", axis=1) - 1, rankdata(forecasts, "max", axis=1)
    inside = np.clip(upto, cut, cut + kept) - np.clip(below, cut, cut + kept)
    return inside / (upto - below) / kept


def equal(actual: Array, forecasts: Array) -> Combination:
    """w = 1/k."""
    return Combination(np.full(forecasts.shape[1], 1 / forecasts.shape[1]))


def trimmed(actual: Array, forecasts: Array, cut: int) -> Combination:
    """The weights go by rank and so change each period; those recorded are their means."""
    weights = _middle_weights(forecasts, cut).sum(axis=0) / max(len(forecasts), 1)
    return Combination(weights, cut=cut)


def inverse_mse(actual: Array, forecasts: Array) -> Combination:
    """w ∝ 1 / diag(E'E). Forecasts without any error share all the weight."""
    mse = np.mean((actual[:, None] - forecasts) ** 2, axis=0)
    precision = mse.min() / mse if mse.all() else mse == 0
    return Combination(precision / precision.sum())


def min_variance(actual: Array, forecasts: Array) -> Combination:
    """w ∝ (E'E)⁻¹1, found by least squares as a step from equal weights that sums to zero."""
    count, mean = forecasts.shape[1], forecasts.mean(axis=1)
    step, rank = _least_squares(forecasts - mean[:, None], actual - mean, forecasts)
    return Combination(1 / count + step - step.mean(), unique=rank >= count - 1)


def granger_ramanathan(actual: Array, forecasts: Array) -> Combination:
    """OLS of the outcome on the forecasts and a constant."""
    means = forecasts.mean(axis=0)
    weights, rank = _least_squares(forecasts - means, actual - actual.mean(), forecasts)
    return Combination(weights, actual.mean() - means @ weights, unique=rank == len(weights))


def _least_squares(x: Array, y: Array, source: Array) -> tuple[Array, int]:
    """The shortest solution. Rank is judged by the rounding in `source`, of which x is a part."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    real = s > _ROUNDING * np.linalg.norm(source)
    return vt[real].T @ (y @ u[:, real] / s[real]), int(real.sum())


def simplex(actual: Array, forecasts: Array) -> Combination:
    """Minimise ||Ew||² over w ≥ 0 that sum to 1. Copies of a forecast share its weight."""
    first: dict[bytes, int] = {}
    twin = np.array([first.setdefault(f.tobytes(), j) for j, f in enumerate(forecasts.T)])
    weights = solve_simplex(actual[:, None] - forecasts).weights
    return Combination(np.bincount(twin, weights)[twin] / np.bincount(twin)[twin])


@dataclass(frozen=True)
class Rule:
    """A way to weigh a given number of forecasts."""

    name: str
    weigh: Callable[[Array, Array], Combination]
    periods: int  # the fewest outcomes that determine the weights
    note: str


def make_rule(method: str, trim: float | None, count: int) -> Rule:
    """The rule called `method`, for `count` forecasts."""
    cut = _cut(_DEFAULT_TRIM if trim is None else trim, count)
    rules = [
        Rule("equal", equal, 0, "Every forecast has the same weight."),
        Rule(
            "median",
            partial(trimmed, cut=(count - 1) // 2),
            0,
            "Each period's median forecast.",
        ),
        Rule(
            "trimmed",
            partial(trimmed, cut=cut),
            0,
            f"Each period's mean, without its {cut} lowest and {cut} highest forecasts.",
        ),
        Rule("inverse-mse", inverse_mse, 1, "Weights are proportional to 1 / mean squared error."),
        Rule(
            "min-variance",
            min_variance,
            count,
            "Weights minimise the squared error. They sum to 1 and may be negative.",
        ),
        Rule(
            "granger-ramanathan",
            granger_ramanathan,
            count + 2,
            "Weights are OLS coefficients, with an intercept. They need not sum to 1.",
        ),
        Rule(
            "simplex",
            simplex,
            1,
            "Weights minimise the squared error. They sum to 1 and are not negative.",
        ),
    ]
    by_name = {rule.name: rule for rule in rules}
    by_name["bates-granger"] = by_name["inverse-mse"]
    check_choice("method", method, by_name)
    if trim is not None and method != "trimmed":
        raise ValueError(f"trim={trim!r} has no use with method={method!r}. Use 'trimmed'.")
    return by_name[method]


def _cut(trim: float, count: int) -> int:
    if trim != 0:
        check_between("trim", trim, 0, 0.5)
    return min(int(trim * count + 1e-9), (count - 1) // 2)  # 0.29 * 100 is just under 29
