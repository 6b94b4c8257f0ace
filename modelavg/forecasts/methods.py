"""The rules that weigh forecasts.

Each takes the outcomes, the forecasts (a row for each period and a column for each forecast), and
how much each period's squared error counts. E holds the errors times the roots of those numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design.precision import SINGLE, is_single
from modelavg.exceptions import check_between, check_choice
from modelavg.numerics.simplex import solve_simplex

_ROUNDING = 64 * np.finfo(float).eps
_DEFAULT_TRIM = 0.2


class Combination(NamedTuple):
    """The weights that a rule found.

    Where `n_trimmed` is set they go by rank, anew in each period, and `weights` holds their means.
    """

    weights: Array
    intercept: float = 0.0
    unique: bool = True
    n_trimmed: int | None = None

    def weights_at(self, forecasts: Array) -> Array:
        """The weights in each period."""
        if self.n_trimmed is None:
            return np.broadcast_to(self.weights, forecasts.shape)
        return _middle_weights(forecasts, self.n_trimmed)

    def combine(self, forecasts: Array) -> Array:
        """The combined forecast. It is NaN where a forecast that has weight is missing."""
        weights = self.weights_at(forecasts)
        return self.intercept + np.where(weights == 0, 0, weights * forecasts).sum(axis=1)


def _middle_weights(forecasts: Array, n_trimmed: int) -> Array:
    """Equal weights on the middle ranks. Tied forecasts share the weights of their ranks."""
    from scipy.stats import rankdata

    ends = n_trimmed, forecasts.shape[1] - n_trimmed
    below, upto = rankdata(forecasts, "min", axis=1) - 1, rankdata(forecasts, "max", axis=1)
    return (np.clip(upto, *ends) - np.clip(below, *ends)) / (upto - below) / (ends[1] - ends[0])


def equal(actual: Array, forecasts: Array, period_weights: Array) -> Combination:
    """w = 1/k."""
    return Combination(np.full(forecasts.shape[1], 1 / forecasts.shape[1]))


def trimmed_mean(
    actual: Array, forecasts: Array, period_weights: Array, n_trimmed: int
) -> Combination:
    """Each period's mean without its `n_trimmed` lowest and highest forecasts."""
    weights = _middle_weights(forecasts, n_trimmed).sum(axis=0) / max(len(forecasts), 1)
    return Combination(weights, n_trimmed=n_trimmed)


def inverse_mse(actual: Array, forecasts: Array, period_weights: Array) -> Combination:
    """w ∝ 1 / diag(E'E). Forecasts without any error share all the weight."""
    mse = period_weights @ (actual[:, None] - forecasts) ** 2
    precision = mse.min() / mse if mse.all() else mse == 0
    return Combination(precision / precision.sum())


def min_variance(actual: Array, forecasts: Array, period_weights: Array) -> Combination:
    """w ∝ (E'E)⁻¹1, found by least squares as a step from equal weights that sums to zero."""
    count, mean = forecasts.shape[1], forecasts.mean(axis=1)
    step, rank = _least_squares(forecasts - mean[:, None], actual - mean, period_weights, forecasts)
    return Combination(1 / count + step - step.mean(), unique=rank >= count - 1)


def granger_ramanathan(actual: Array, forecasts: Array, period_weights: Array) -> Combination:
    """OLS of the outcome on the forecasts and a constant."""
    shares = period_weights / period_weights.sum()
    means, level = shares @ forecasts, shares @ actual
    weights, rank = _least_squares(forecasts - means, actual - level, period_weights, forecasts)
    return Combination(weights, level - means @ weights, unique=rank == len(weights))


def _least_squares(x: Array, y: Array, weights: Array, uncentred: Array) -> tuple[Array, int]:
    """The minimum-norm solution and the rank, judged by the rounding error in `uncentred`."""
    root = np.sqrt(weights)
    u, s, vt = np.linalg.svd(root[:, None] * x, full_matrices=False)
    rounding = SINGLE if any(map(is_single, uncentred.T)) else _ROUNDING
    nonzero = s > rounding * np.linalg.norm(root[:, None] * uncentred)
    return vt[nonzero].T @ (root * y @ u[:, nonzero] / s[nonzero]), int(nonzero.sum())


def simplex(actual: Array, forecasts: Array, period_weights: Array) -> Combination:
    """Minimise ||Ew||² over w ≥ 0 that sum to 1. Copies of a forecast share its weight."""
    _, group = np.unique(forecasts.T, axis=0, return_inverse=True)
    errors = np.sqrt(period_weights)[:, None] * (actual[:, None] - forecasts)
    weights, group = solve_simplex(errors).weights, group.ravel()
    return Combination(np.bincount(group, weights)[group] / np.bincount(group)[group])


class CombinationRule(NamedTuple):
    """A way to weigh a given number of forecasts."""

    name: str
    weigh: Callable[..., Combination]
    min_periods: int  # the fewest outcomes that determine the weights
    note: str
    discount: float


def make_rule(method: str, trim: float | None, discount: float, k: int) -> CombinationRule:
    """The rule called `method`, for `k` forecasts."""
    share, half = _DEFAULT_TRIM if trim is None else trim, (k - 1) // 2
    if share != 0:
        check_between("trim", share, 0, 0.5)
    cut = min(int(share * k + 1e-9), half)  # 0.29 * 100 is just under 29
    trimmed = f"Each period's mean, without its {cut} lowest and {cut} highest forecasts."
    least = "Weights minimise the squared error. They sum to 1 and "
    ols = "Weights are OLS coefficients, with an intercept. They need not sum to 1."
    rules: dict[str, tuple[Callable[..., Combination], int, str]] = {
        "equal": (equal, 0, "Every forecast has the same weight."),
        "median": (partial(trimmed_mean, n_trimmed=half), 0, "Each period's median forecast."),
        "trimmed": (partial(trimmed_mean, n_trimmed=cut), 0, trimmed),
        "inverse-mse": (inverse_mse, 1, "Weights are proportional to 1 / mean squared error."),
        "min-variance": (min_variance, k, least + "may be negative."),
        "granger-ramanathan": (granger_ramanathan, k + 2, ols),
        "simplex": (simplex, 1, least + "are not negative."),
    }
    check_choice("method", method, [*rules, "bates-granger"])
    if trim is not None and method != "trimmed":
        raise ValueError(f"trim={trim!r} has no use with method={method!r}. Use 'trimmed'.")
    name = "inverse-mse" if method == "bates-granger" else method
    rule = CombinationRule(name, *rules[name], discount)
    if discount != 1:
        check_between("discount", discount, 0, 1)
        if not rule.min_periods:
            raise ValueError(
                f"discount={discount!r} has no use with method={method!r}, which ignores past "
                "errors. Use 'inverse-mse'."
            )
    return rule
