"""Censoring, truncation, extra zeros and a hurdle. Each takes any distribution, and is one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import (
    Distribution,
    Frozen,
    MeanAndSlopes,
    Start,
    Support,
    ZeroPart,
)
from modelavg.distributions.derivatives import RowDensity, RowDerivatives, RowSum, rows_of
from modelavg.distributions.links import Link, Logit, logistic_parts
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution


@dataclass(frozen=True)
class Wrapper(Distribution):
    """By default it has the parameters of `inner`, and starts as that does."""

    inner: Distribution

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return self.inner.parameters

    @property
    def equations(self) -> tuple[str, ...]:
        return self.inner.equations

    @property
    def known(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.inner.known

    @property
    def ratio(self) -> str:  # type: ignore[override]
        return self.inner.ratio

    @property
    def has_local_maxima(self) -> bool:  # type: ignore[override]
        return self.inner.has_local_maxima

    @property
    def zero_part(self) -> ZeroPart | None:
        return self.inner.zero_part

    @property
    def bounds_of_first(self) -> tuple[float, float]:
        return self.inner.bounds_of_first

    def centre_and_spread(self, **values: Array) -> tuple[Array, Array]:
        if self.support == self.inner.support and self.parameters == self.inner.parameters:
            return self.inner.centre_and_spread(**values)
        return super().centre_and_spread(**values)

    def index_scales(self, indices: Sequence[Array], known: Mapping[str, Any]) -> list[Any]:
        count = len(self.inner.parameters)
        scales = self.inner.index_scales(indices[:count], self._inner(known))
        return scales + [1.0] * (len(indices) - count)

    def measure(self, name: str) -> str:
        return self.inner.measure(name) if name in self.inner.parameters else super().measure(name)

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        return self.inner.start(y, weight, offset, **self._inner(known))

    def second_start(self, y: Array) -> dict[str, float]:
        return self.inner.second_start(y)

    def _inner(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values that are `inner`'s."""
        names = (*self.inner.parameters, *self.inner.known)
        return {name: values[name] for name in names if name in values}


@dataclass(frozen=True)
class Censored(Wrapper):
    """What is at or beyond `left` or `right` is seen as that end.

    In a fit a row may have an `end` of its own in place of `right`, as a censored time has.
    """

    left: float = -np.inf
    right: float = np.inf

    @property
    def title(self) -> str:
        name = self.inner.title
        return "Tobit" if name == "Gaussian, identity" else f"Censored {name}"

    @property
    def support(self) -> Support:  # type: ignore[override]
        low, high, discrete, at_low, at_high = self.inner.support
        ends = max(low, self.left), min(high, self.right)
        return Support(*ends, discrete, at_low or self.left > low, at_high or self.right < high)

    @property
    def _censors(self) -> bool:
        return self.support != self.inner.support

    @property
    def has_plain_mean(self) -> bool:
        return self.inner.has_plain_mean and not self._censors

    def measure(self, name: str) -> str:
        """What is seen has less spread than the response that the coefficients are for."""
        measure = super().measure(name)
        return "latent" if measure == "identity" and self._censors else measure

    def _before(self, y: Any) -> Any:
        """Where P(Y > that) is P(Y >= y)."""
        return y - self.inner.support.discrete

    def logpdf(self, y: Array, **values: Array) -> Array:
        density = self.inner.logpdf(y, **values)
        if np.isfinite(self.left):
            density = np.where(y <= self.left, self.inner.logcdf(y, **values), density)
        if np.isfinite(self.right):
            tail = self.inner.logsf(self._before(np.maximum(y, self.right)), **values)
            density = np.where(y >= self.right, tail, density)
        return density

    def logcdf(self, y: Array, **values: Array) -> Array:
        return np.where(y >= self.right, 0.0, self.inner.logcdf(y, **values))

    def logsf(self, y: Array, **values: Array) -> Array:
        return np.where(y >= self.right, -np.inf, self.inner.logsf(y, **values))

    def upper_moment(self, power: int, x: float, **values: Array) -> Array:
        inner, (low, high, *_) = self.inner, self.inner.support
        if (cut := max(x, self.left)) > low:
            moment = inner.upper_moment(power, cut, **values)
        else:
            moment = inner.mean(**values) ** power + (inner.variance(**values) if power == 2 else 0)
        if self.left > max(x, low):
            moment = moment + self.left**power * np.exp(inner.logcdf(self.left, **values))
        if self.right < high:
            beyond = self.right**power * np.exp(inner.logsf(np.array(self.right), **values))
            moment = moment + beyond - inner.upper_moment(power, self.right, **values)
        return moment

    def mean(self, **values: Array) -> Array:
        if not self._censors:
            return self.inner.mean(**values)
        return np.clip(self.upper_moment(1, -np.inf, **values), *self.support[:2])

    def mean_function(self, indices: Array) -> MeanAndSlopes:
        if not self._censors:
            return self.inner.mean_function(indices)
        closed = self.inner.censored_mean(indices, self.left, self.right)
        return closed or super().mean_function(indices)

    def variance(self, **values: Array) -> Array:
        if not self._censors:
            return self.inner.variance(**values)
        return np.maximum(self.upper_moment(2, -np.inf, **values) - self.mean(**values) ** 2, 0.0)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return np.clip(self.inner.rvs(rng, **values), self.left, self.right)

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        below, above = y <= self.left, y >= known.get("end", self.right)
        inner, known = self.inner, self._inner(known)
        return (
            RowSum(len(y))
            .add(~below & ~above, lambda at: inner.log_density(y[at], **rows_of(known, at)))
            .add(below, lambda at: inner.log_tail(y[at], False, **rows_of(known, at)))
            .add(above, lambda at: inner.log_tail(self._before(y[at]), True, **rows_of(known, at)))
        )

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        return self.inner.log_tail(y, upper, **self._inner(known))


@dataclass(frozen=True)
class Truncated(Wrapper):
    """Only what is above `lower` is seen at all.

    In a fit a row may have an `entry` of its own in place of `lower`, as in a delayed entry.
    """

    lower: float = -np.inf

    @property
    def title(self) -> str:
        return f"Truncated {self.inner.title}"

    @property
    def support(self) -> Support:  # type: ignore[override]
        support = self.inner.support
        if not self._truncates:
            return support
        low = np.floor(self.lower) + 1 if support.discrete else self.lower
        return support._replace(low=low, mass_at_low=False)

    @property
    def _truncates(self) -> bool:
        support = self.inner.support
        return self.lower > support.low or bool(support.contains(np.array(self.lower)))

    @property
    def has_plain_mean(self) -> bool:
        return self.inner.has_plain_mean and not self._truncates

    def _log_seen(self, values: Mapping[str, Array]) -> Any:
        return self.inner.logsf(np.array(self.lower), **values) if self._truncates else 0.0

    def _finite(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """A count's mean of 0, as in a separated fit, has the limit that one just above it has."""
        first, floor = self.equations[0], 1e-100 if self.support.discrete else -np.inf
        return {**values, first: np.maximum(values[first], floor)}

    def logpdf(self, y: Array, **values: Array) -> Array:
        values = self._finite(values)
        return self.inner.logpdf(y, **values) - self._log_seen(values)

    def logsf(self, y: Array, **values: Array) -> Array:
        values = self._finite(values)
        return np.minimum(self.inner.logsf(y, **values) - self._log_seen(values), 0.0)

    def logcdf(self, y: Array, **values: Array) -> Array:
        if self.support.discrete and np.all((seen := np.exp(self._log_seen(values))) > 0.01):
            # A count's cdf is quicker than its tail, and here the difference keeps its digits.
            return np.log1p(np.maximum(np.expm1(self.inner.logcdf(y, **values)) / seen, -1))
        return np.log(-np.expm1(self.logsf(y, **values)))

    def upper_moment(self, power: int, x: float, **values: Array) -> Array:
        values = self._finite(values)
        moment = self.inner.upper_moment(power, max(x, self.lower), **values)
        return moment / np.exp(self._log_seen(values))

    def mean(self, **values: Array) -> Array:
        if not self._truncates:
            return self.inner.mean(**values)
        return self.upper_moment(1, self.lower, **values)

    def mean_function(self, indices: Array) -> MeanAndSlopes:
        if not self._truncates:
            return self.inner.mean_function(indices)
        closed = self.lower == 0 and self.inner.positive_mean(indices)
        return closed or super().mean_function(indices)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return super().rvs(rng, **values) if self._truncates else self.inner.rvs(rng, **values)

    def variance(self, **values: Array) -> Array:
        if not self._truncates:
            return self.inner.variance(**values)
        return np.maximum(self.upper_moment(2, self.lower, **values) - self.mean(**values) ** 2, 0)

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        """What a count has above its least value is taken to be negative binomial."""
        if not (self.support.discrete and np.any(dispersion != 1)):
            return super().dispersed(dispersion, **values)
        mu = np.maximum(self.mean(**values) - self.support.low, 1e-100)
        alpha = np.maximum(dispersion * self.variance(**values) / mu - 1, 0.0) / mu
        return Shifted(NegativeBinomialDistribution(), self.support.low).at(mu=mu, alpha=alpha)

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        lower = known.get("entry", self.lower) + np.zeros(len(y))
        inner, known = self.inner, {name: v for name, v in known.items() if name != "entry"}
        density = RowSum(len(y)).add(y > lower, lambda at: inner.log_density(y, **known))
        is_cut = inner.support.contains(lower)
        return density.add(
            is_cut, lambda at: inner.log_tail(lower[at], True, **rows_of(known, at)), -1
        )


@dataclass(frozen=True)
class Shifted(Wrapper):
    """A draw from `inner`, plus `shift`. It serves predictions, and is not fitted."""

    shift: float = 0.0

    @property
    def support(self) -> Support:  # type: ignore[override]
        support = self.inner.support
        return support._replace(low=support.low + self.shift, high=support.high + self.shift)

    def logpdf(self, y: Array, **values: Array) -> Array:
        return self.inner.logpdf(y - self.shift, **values)

    def logcdf(self, y: Array, **values: Array) -> Array:
        return self.inner.logcdf(y - self.shift, **values)

    def mean(self, **values: Array) -> Array:
        return self.inner.mean(**values) + self.shift

    def variance(self, **values: Array) -> Array:
        return self.inner.variance(**values)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return self.inner.rvs(rng, **values) + self.shift


class Inflated(Wrapper):
    """A zero with probability pi, and otherwise a draw from `inner`."""

    @property
    def _has_zeros(self) -> bool:
        return bool(self.inner.support.contains(np.zeros(())))

    @property
    def title(self) -> str:
        inner = self.inner.inner if isinstance(self.inner, Truncated) else self.inner
        name = inner.title.removesuffix(", log").replace("Negative", "negative")
        return f"{self.zero_part.value} {name}"

    @property
    def zero_part(self) -> ZeroPart:
        return ZeroPart.INFLATION if self._has_zeros else ZeroPart.HURDLE

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {**self.inner.parameters, "pi": Logit()}

    @property
    def equations(self) -> tuple[str, ...]:
        return *self.inner.equations, "pi"

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.inner.support._replace(low=0.0, mass_at_low=not self.inner.support.discrete)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, self.inner.bounds[1]

    @property
    def has_local_maxima(self) -> bool:  # type: ignore[override]
        return self._has_zeros

    def _inside(self, y: Array) -> tuple[Array, Array]:
        """Where `inner` can be asked about y, and values at which it can."""
        low, high = self.inner.support[:2]
        mask = self.inner.support.contains(y) | (y >= high)
        return mask, np.where(mask, y, min(low + 1, (low + high) / 2))

    def logpdf(self, y: Array, pi: Array, **values: Array) -> Array:
        mask, inside = self._inside(y)
        drawn = np.where(mask, np.log1p(-pi) + self.inner.logpdf(inside, **values), -np.inf)
        return np.where(y == 0, np.logaddexp(np.log(pi), drawn), drawn)

    def logcdf(self, y: Array, pi: Array, **values: Array) -> Array:
        mask, inside = self._inside(y)
        return np.log(
            pi + (1 - pi) * np.where(mask, np.exp(self.inner.logcdf(inside, **values)), 0)
        )

    def mean(self, **values: Array) -> Array:
        drawn = 1 - values["pi"]
        return np.where(drawn > 0, drawn * self.inner.mean(**self._inner(values)), 0.0)

    def variance(self, pi: Array, **values: Array) -> Array:
        given = self.inner.variance(**values) + pi * self.inner.mean(**values) ** 2
        return np.where(pi < 1, (1 - pi) * given, 0.0)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        draws = self.inner.rvs(rng, **self._inner(values))
        return np.where(rng.random(draws.shape) < values["pi"], 0.0, draws)

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        """`inner` is widened until the whole has that variance."""
        pi, values = values["pi"], self._inner(values)
        if np.any(dispersion != 1):
            excess = pi * self.inner.mean(**values) ** 2 / self.inner.variance(**values)
            dispersion = dispersion + (dispersion - 1) * np.nan_to_num(excess)
        wider = self.inner.dispersed(dispersion, **values)
        return Inflated(wider.distribution).at(**wider.values, pi=pi)

    @property
    def mean_parameters(self) -> tuple[str, ...]:
        return *self.inner.mean_parameters, "pi"

    def mean_function(self, indices: Array) -> MeanAndSlopes:
        mean, slopes = self.inner.mean_function(indices[:-1])
        _, pi, drawn = logistic_parts(indices[-1])
        mean = drawn * mean
        slopes = np.concatenate([drawn * slopes, -(pi * mean)[None]])
        # Where pi is 1 the outcome is surely 0, however fast the other mean grows.
        surely_zero = indices[-1] > 690
        mean[surely_zero], slopes[:, surely_zero] = 0.0, 0.0
        return mean, slopes

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        """A zero whose mean starts high looks like an extra one, and then has no gradient. So the
        positive rows decide the start, and a level that has none starts low."""
        positive, first = np.flatnonzero(y), self.equations[0]
        rows = y[positive], weight[positive], offset[positive]
        values = self.inner.start(*rows, **rows_of(known, positive)).values
        guess = np.full(len(y), np.mean(values[first]))
        guess[positive] = values[first]
        share = np.average(y == 0, weights=weight)
        if self._has_zeros:
            share = np.clip(share / 2, 0.01, 0.5)
            if self.inner.has_plain_mean and self.inner.bounds[1] == np.inf:
                guess = np.maximum(y, 0.1)
        return Start(values | {first: guess, "pi": share}, np.where(y > 0, 1.0, 0.01))

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        zero, last = np.flatnonzero(y == 0), len(self.inner.parameters)
        inner: RowDensity
        if self._has_zeros:
            inner = self.inner.log_density(y, **known)
        else:
            inner = RowSum(len(y))
            inner.add(y != 0, lambda at: self.inner.log_density(y[at], **rows_of(known, at)))

        def density(eta: Array, *others: Array) -> RowDerivatives:
            # Nothing restrains the mean of a row that is surely an extra zero.
            eta = eta if self.link.has_units else np.minimum(eta, 200.0)
            (value, first, second), zeta = inner(eta, *others[:-1]), others[-1]
            softplus, pi, drawn = logistic_parts(zeta)
            as_extra, as_drawn = zeta[..., zero], value[..., zero] if self._has_zeros else -np.inf
            # Given a zero, the chances that it is an extra one and that it was drawn.
            _, extra, not_extra = logistic_parts(as_extra - as_drawn)
            value[..., zero] = np.maximum(as_extra, as_drawn) - np.log(np.maximum(extra, not_extra))
            value -= softplus
            by_zeta, by_zeta2 = (part + np.zeros(value.shape) for part in (-pi, -pi * drawn))
            by_zeta[..., zero] += extra
            if self._has_zeros:
                doubt, slopes = extra * not_extra, [slope[..., zero] for slope in first]
                by_zeta2[..., zero] += doubt
                for (k, m), bend in list(second.items()):
                    bend[..., zero] = not_extra * bend[..., zero] + doubt * slopes[k] * slopes[m]
                for k, slope in enumerate(slopes):
                    first[k][..., zero] = not_extra * slope
                    second[k, last] = np.zeros(value.shape)
                    second[k, last][..., zero] = -doubt * slope
            return RowDerivatives(value, [*first, by_zeta], second | {(last, last): by_zeta2})

        return density


def hurdle(inner: Distribution) -> Inflated:
    """A zero with probability pi, and otherwise a draw from `inner` that is not zero."""
    return Inflated(Truncated(inner, 0.0) if inner.support.contains(np.zeros(())) else inner)
