"""`Distribution`: all that fitting, prediction, effects, `dist` and folds know of a response."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.derivatives import RowDensity, by_differences, slopes_by_differences
from modelavg.distributions.links import Link

#: Above this a float cannot hold every whole number.
LARGEST_COUNT = 2.0**53


def is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=1e-12, atol=1e-9))


MeanAndSlopes = tuple[Array, Array]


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
        return " and ".join([low] * (self.low > -np.inf) + [high] * (self.high < np.inf))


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


class Distribution:
    """One row's distribution, for arrays of parameters that broadcast together.

    A subclass gives `parameters`, `support`, `logpdf`, `logcdf` and `variance`, whose arguments
    are passed by name. All else has a default, and is overridden only for speed or precision.
    A parameter on its link's scale is an *index*.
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
    def link(self) -> Link:
        """The first parameter's."""
        return next(iter(self.parameters.values()))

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

    logpdf: Callable[..., Array]
    logcdf: Callable[..., Array]
    variance: Callable[..., Array]

    def logsf(self, y: Array, **values: Array) -> Array:
        """log P(Y > y)."""
        return np.log(-np.expm1(self.logcdf(y, **values)))

    def mean(self, **values: Array) -> Array:
        return values[self.equations[0]]

    def centre_and_spread(self, **values: Array) -> tuple[Array, Array]:
        """Roughly where it lies, and how widely. These must be finite, as moments need not be."""
        return self.mean(**values), np.sqrt(self.variance(**values))

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        """A draw for each element, by bisection on the upper tail."""
        low, high = self.support[:2]
        mean, spread = self.mean(**values), np.sqrt(self.variance(**values))
        tail = 1 - rng.random(np.broadcast(mean, spread).shape)
        # Chebyshev's inequality brackets the draw.
        below = np.maximum(mean - spread / np.sqrt(1 - tail + 1e-300), low) - self.support.discrete
        above = np.minimum(mean + spread / np.sqrt(tail), high)
        rounded = np.floor if self.support.discrete else np.asarray
        for _ in range(80):
            middle = (below + above) / 2
            is_past = (middle >= low) & (self.logsf(rounded(middle), **values) < np.log(tail))
            below, above = np.where(is_past, below, middle), np.where(is_past, middle, above)
        return rounded(above)

    def upper_moment(self, power: int, x: float, **values: Array) -> Array:
        """E[Y^power; Y > x], for a power of 1 or 2. By default the support needs a lower end."""
        from scipy.integrate import tanhsinh

        mean, low = self.mean(**values), self.support.low
        whole = mean if power == 1 else self.variance(**values) + mean**2
        if self.support.discrete:
            counts = np.arange(max(low, 1), np.floor(x) + 1)
            return whole - sum(y**power * np.exp(self.logpdf(y, **values)) for y in counts)

        def cdf(y: Any, *arrays: Array) -> Array:
            return np.exp(self.logcdf(y, **dict(zip(values, arrays))))

        arrays = tuple(values.values())
        area = tanhsinh(lambda y, *a: power * y ** (power - 1) * cdf(y, *a), low, x, args=arrays)
        return whole - x**power * cdf(x, *arrays) + area.integral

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

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        """The same for `logsf`, if `upper`, or else `logcdf`."""
        return self.differenced(self.logsf if upper else self.logcdf, y, known)

    def differenced(self, function: Any, y: Array, known: Mapping[str, Array]) -> RowDensity:
        def of_indices(*indices: Array) -> Array:
            return function(y, **self.values_at(indices), **known)

        def density(*indices: Array) -> Any:
            return by_differences(of_indices, indices, self._scales(indices, known))

        return density

    def _scales(self, indices: Sequence[Array], known: Mapping[str, Any]) -> list[Any]:
        """For each index, a change that matters."""
        scales: list[Any] = [1.0] * len(indices)
        if self.link.has_units:
            spread = np.sqrt(self.variance(**self.values_at(indices), **known))
            scales[0] = spread / abs(self.link.inverse_deriv(indices[0]))
        return scales

    def values_at(self, indices: Sequence[Array]) -> dict[str, Array]:
        """The parameters, by name."""
        links = self.parameters.items()
        return {name: link.inverse(index) for (name, link), index in zip(links, indices)}

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        """By default halfway from the mean to each row, and 0 on the other links' scales."""
        first, *others = self.parameters
        values = {name: self.parameters[name].inverse(np.zeros(())) for name in others}
        return Start({first: (y + np.average(y, weights=weight)) / 2, **values})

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
        """The range of the mean."""
        return self.support[:2]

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
        scales = self._scales(list(indices), self.known)
        return slopes_by_differences(partial(_mean_at, self), list(indices), scales)

    def censored_mean(self, indices: Array, left: float, right: float) -> MeanAndSlopes | None:
        """The `mean_function` of the response clipped to these ends, if it has a closed form."""
        return None

    def positive_mean(self, indices: Array) -> MeanAndSlopes | None:
        """The same for the response given that it is above 0."""
        return None


def _mean_at(distribution: Distribution, *indices: Array) -> Array:
    return distribution.mean(**distribution.values_at(indices), **distribution.known)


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
