"""`Distribution`: all that fitting, prediction, effects, `dist` and folds know of a response."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.derivatives import (
    RowDensity,
    RowScore,
    by_differences,
    slopes_by_differences,
)
from modelavg.distributions.links import Link

#: Above this a float cannot hold every whole number.
LARGEST_COUNT = 2.0**53
#: The least gain in log-likelihood for which the default start moves on.
_WORTH_A_STEP = 1.0


def is_whole(values: Array) -> bool:
    rounded = np.round(values)
    return bool(np.all(values == rounded) or np.allclose(values, rounded, rtol=1e-12, atol=1e-9))


MeanAndSlopes = tuple[Array, Array]


class ZeroPart(Enum):
    """What a second equation is the chance of: an extra zero, or any zero."""

    INFLATION = "Zero-inflated"
    HURDLE = "Hurdle"


class Support(NamedTuple):
    """The values that a response can have."""

    low: float = -np.inf
    high: float = np.inf
    #: Whether it is whole numbers. If not, whether each end has a probability of its own.
    discrete: bool = False
    mass_at_low: bool = False
    mass_at_high: bool = False

    def contains(self, y: Array) -> Array:
        above = y >= self.low if self.discrete or self.mass_at_low else y > self.low
        return above & (y <= self.high if self.discrete or self.mass_at_high else y < self.high)

    def __str__(self) -> str:
        if self.discrete:
            return f"a count ({self.low:g}, {self.low + 1:g}, {self.low + 2:g}, ...)"
        if (self.low, self.high) == (0, np.inf):
            return "zero or more" if self.mass_at_low else "positive"
        low = f"{'at least' if self.mass_at_low else 'above'} {self.low:g}"
        high = f"{'at most' if self.mass_at_high else 'below'} {self.high:g}"
        return " and ".join(
            text for text, end in ((low, self.low), (high, self.high)) if np.isfinite(end)
        )


COUNTS, POSITIVE = Support(0.0, discrete=True), Support(0.0)


class Start(NamedTuple):
    """Rough values of the parameters, as numbers or by row, to which a first fit is made."""

    values: dict[str, Any]
    #: How much each row's value of the first parameter counts.
    trust: Array | float = 1.0


class RowContrast(NamedTuple):
    """A combination of a row's indices, and the way in which it may run off."""

    #: A coefficient for each index: numbers, or arrays by row.
    coefficients: Sequence[Any]
    #: By row: +1 or −1 if the density gains without end that way, 0 if it does not, and NaN if
    #: the density does not depend on the combination.
    signs: Array


def _required(name: str) -> Callable[..., Array]:
    """A method whose arguments differ from one subclass to the next."""

    def missing(self: Distribution, *_: Array, **values: Array) -> Array:
        raise NotImplementedError(
            f"{type(self).__name__} needs a `{name}` method, of {', '.join(values)}."
        )

    return missing


class Distribution:
    """One row's distribution, for arrays of parameters that broadcast together.

    A subclass gives `parameters`, `support`, `logpdf`, `logcdf` and `variance`, whose arguments
    are passed by name. All else has a default, and is overridden only for speed or precision.
    A parameter on its link's scale is an *index*: the first one is the linear predictor.
    """

    #: Each parameter's link. The first has the regression, and the others are estimated as numbers
    #: unless they are among the `equations`.
    parameters: Mapping[str, Link]
    support = Support()
    #: What is known of each row, such as its trials, with the value for a row that does not say.
    known: Mapping[str, Any] = {}
    #: What a coefficient is the log of, under a log link.
    ratio = "mean ratio"
    #: Whether a regression's likelihood can have several maxima.
    has_local_maxima = False
    #: False if the scalars take the intercept's place, as cut points do.
    has_intercept = True
    #: What a summary should say of it.
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return type(self).__name__.removesuffix("Distribution")

    @property
    def zero_part(self) -> ZeroPart | None:
        return None

    @property
    def link(self) -> Link:
        """The first parameter's."""
        return next(iter(self.parameters.values()))

    @property
    def size(self) -> str | None:
        """For a count, the `known` number that divides it into a proportion or a rate."""
        return "trials" if "trials" in self.known else None

    def measure(self, name: str) -> str:
        """The name of the link on whose scale an equation's coefficients are."""
        return self.parameters[name].name

    @property
    def equations(self) -> tuple[str, ...]:
        """The parameters that each have a regression."""
        return tuple(self.parameters)[:1]

    @property
    def scalars(self) -> tuple[str, ...]:
        """The others."""
        return tuple(name for name in self.parameters if name not in self.equations)

    # The distribution. `y` is finite and inside the support.

    logpdf: Callable[..., Array] = _required("logpdf")
    logcdf: Callable[..., Array] = _required("logcdf")
    variance: Callable[..., Array] = _required("variance")

    def logsf(self, y: Array, **values: Array) -> Array:
        """log P(Y > y)."""
        return np.log(-np.expm1(self.logcdf(y, **values)))

    def mean(self, **values: Array) -> Array:
        first = values[self.equations[0]]
        return first * values[self.size] if self.size else first

    def centre_and_spread(self, **values: Array) -> tuple[Array, Array]:
        """Roughly where it lies, and how widely. These must be finite, as moments need not be."""
        mean, spread = self.mean(**values), np.sqrt(self.variance(**values))
        if self.support.discrete:
            return mean, spread
        # Under heavy tails the density's height says more than the variance does.
        return mean, np.fmin(spread, np.exp(-self.logpdf(mean, **values)))

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        """A draw for each element, by bisection on the upper tail."""
        low, high = self.support.low, values.get("trials", self.support.high)
        centre, spread = np.broadcast_arrays(*self.centre_and_spread(**values))
        reach = spread + self.support.discrete
        log_tail = np.log1p(-rng.random(centre.shape))
        rounded = np.floor if self.support.discrete else np.asarray

        def is_past(y: Array) -> Array:
            logsf = self.logsf(rounded(np.clip(y, low, high)), **values)
            return (y >= high) | (y >= low) & (logsf < log_tail)

        for _ in range(200):
            below, above = centre - reach, centre + reach
            if not (is_outside := (is_past(below) | ~is_past(above)) & (reach > 0)).any():
                break
            reach = np.where(is_outside, 2 * reach, reach)
        below, above = np.maximum(below, low - self.support.discrete), np.minimum(above, high)
        for _ in range(80):
            if self.support.discrete and not (above - below > 1).any():
                break
            middle = (below + above) / 2
            past = is_past(middle)
            below, above = np.where(past, below, middle), np.where(past, middle, above)
        return rounded(above)

    def upper_moment(self, power: int, x: float, **values: Array) -> Array:
        """E[Y^power; Y > x], for a power of 1 or 2: the whole moment less the part up to x."""
        from scipy.integrate import tanhsinh

        mean, low = self.mean(**values), self.support.low
        whole = mean if power == 1 else self.variance(**values) + mean**2
        if self.support.discrete:
            counts = np.arange(max(low, 1), np.floor(x) + 1)
            return whole - sum(y**power * np.exp(self.logpdf(y, **values)) for y in counts)

        def integrand(z: Array, spread: Array, *arrays: Array) -> Array:
            """By parts, and in steps of the spread so that the response's units do not count."""
            y = np.maximum(x + spread * z, low)
            cdf = np.exp(self.logcdf(y, **dict(zip(values, arrays))))
            return power * y ** (power - 1) * cdf * spread

        spread = self.centre_and_spread(**values)[1]
        area = tanhsinh(integrand, (low - x) / spread, 0.0, args=(spread, *values.values()))
        return whole - x**power * np.exp(self.logcdf(x, **values)) + area.integral

    def at(self, **values: Any) -> Frozen:
        return Frozen(self, {**self.known, **values})

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        """A distribution with the same mean, and `dispersion` times the variance."""
        if np.any(dispersion != 1):
            raise ValueError(
                f"There is no {self.title} distribution with a dispersion, so there is no `dist` "
                "or interval for a new observation. Leave `dispersion` out."
            )
        return self.at(**values)

    # Fitting

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        """The rows' `logpdf` and its derivatives, as a function of the indices."""
        return self.differenced(self.logpdf, y, known)

    def score(self, y: Array, **known: Array) -> RowScore | None:
        """The slopes of `log_density`, if they are far quicker alone."""
        return None

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        """The same for `logsf`, if `upper`, or else `logcdf`."""
        return self.differenced(self.logsf if upper else self.logcdf, y, known)

    def differenced(self, function: Any, y: Array, known: Mapping[str, Array]) -> RowDensity:
        def of_indices(*indices: Array) -> Array:
            values, first = self.values_at(indices), self.equations[0]
            values[first] = np.clip(values[first], *self.link.interior)  # for a separated fit
            return function(y, **values, **known)

        def density(*indices: Array) -> Any:
            return by_differences(of_indices, indices, self.index_scales(indices, known))

        return density

    def index_scales(self, indices: Sequence[Array], known: Mapping[str, Any]) -> list[Any]:
        """For each index, a change that matters: 1, or what moves the centre by one spread."""
        first, *others = indices
        if not self.link.has_units:
            return [1.0] * len(indices)
        centre, spread = self.centre_and_spread(**self.values_at(indices), **known)
        if self.has_plain_mean:
            slope = self.link.inverse_deriv(first)
        else:
            step = 1e-6 * (abs(first) + np.minimum(spread, 1.0))
            moved = self.centre_and_spread(**self.values_at([first + step, *others]), **known)[0]
            slope = (moved - centre) / step
        return [spread / abs(slope), *[1.0] * len(others)]

    def values_at(self, indices: Sequence[Array]) -> dict[str, Array]:
        """The parameters, by name."""
        links = self.parameters.items()
        return {name: link.inverse(index) for (name, link), index in zip(links, indices)}

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        """By default the same in every row, from a coarse climb on the links' scales."""
        weight, count = weight / weight.mean(), len(self.parameters)

        def loglike(point: Array) -> float:
            total = (
                self.logpdf(y, **self.values_at([point[0] + offset, *point[1:]]), **known) @ weight
            )
            return total if np.isfinite(total) else -np.inf

        # In large or small units, no number of steps would take a location to the data.
        typical = np.median(self.link(y / known[self.size] if self.size else y) - offset)
        lower = np.array([link.lower for link in self.parameters.values()])
        point, moves = np.maximum(lower, 0.0), np.vstack([np.eye(count), -np.eye(count)])
        best, step = loglike(point), 1
        while step <= 16:
            trials = [*np.maximum(point + step * moves, lower), np.array([typical, *point[1:]])]
            loglikes = [loglike(trial) for trial in trials]
            if max(loglikes) > best + _WORTH_A_STEP:
                point, best, step = trials[np.argmax(loglikes)], max(loglikes), 1
            else:
                step *= 4
        return Start(self.values_at([point[0] + offset, *point[1:]]))

    def second_start(self, y: Array) -> dict[str, float]:
        """For a parameter that may have a lesser maximum near its bound, a value away from it."""
        return {}

    def scalar_columns(self, y: Array) -> list[Array] | None:
        """If each row meets only some of the `scalars`: for each index of `log_density` after the
        equations', the matrix that picks them."""
        return None

    def contrasts(self, y: Array) -> list[RowContrast] | None:
        """The ways in which rows can be separated, unless each index can be judged alone."""
        return None

    # The mean as a function of the indices

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the mean, which with trials is a proportion."""
        return (0.0, 1.0) if self.size == "trials" else self.support[:2]

    @property
    def bounds_of_first(self) -> tuple[float, float]:
        """The range of the first parameter."""
        return self.bounds if self.has_plain_mean else (-np.inf, np.inf)

    @property
    def mean_parameters(self) -> tuple[str, ...]:
        """The parameters that the mean depends on."""
        return tuple(self.parameters)[: 1 if self.has_plain_mean else None]

    @property
    def has_plain_mean(self) -> bool:
        """Whether the mean is the first parameter."""
        return type(self).mean is Distribution.mean

    def mean_function(self, indices: Array) -> MeanAndSlopes:
        """From the indices of the `mean_parameters`, (K, ...): the mean, and its slopes in them."""
        if self.has_plain_mean:
            mean, slope = self.link.inverse_and_deriv(indices[0])
            return mean, slope[None]

        def mean_at(*indices: Array) -> Array:
            return self.mean(**self.values_at(indices), **self.known)

        scales = self.index_scales(list(indices), self.known)
        return slopes_by_differences(mean_at, list(indices), scales)

    def censored_mean(self, indices: Array, left: float, right: float) -> MeanAndSlopes | None:
        """The `mean_function` of the response clipped to these ends, if it has a closed form."""
        return None

    def positive_mean(self, indices: Array) -> MeanAndSlopes | None:
        """The same for the response given that it is above 0."""
        return None


@dataclass(frozen=True)
class Frozen:
    """A distribution with the values of its parameters, as in SciPy."""

    distribution: Distribution
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def support(self) -> Support:
        return self.distribution.support

    @property
    def high(self) -> Any:
        """The upper end, which for successes is the number of trials."""
        return self.values.get("trials", self.support.high)

    @property
    def mean(self) -> Array:
        return self.distribution.mean(**self.values)

    @property
    def variance(self) -> Array:
        return self.distribution.variance(**self.values)

    @property
    def centre_and_spread(self) -> tuple[Array, Array]:
        return self.distribution.centre_and_spread(**self.values)

    def logpdf(self, y: Array) -> Array:
        return self.distribution.logpdf(y, **self.values)

    def cdf(self, y: Array) -> Array:
        return np.exp(self.distribution.logcdf(y, **self.values))

    def rvs(self, rng: np.random.Generator) -> Array:
        return self.distribution.rvs(rng, **self.values)
