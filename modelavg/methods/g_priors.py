"""Zellner's g-prior: Bayes factors and posterior moments, for each way of choosing g."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.exceptions import check_between
from modelavg.kernels.moments import ShrinkageMoments

if TYPE_CHECKING:
    from modelavg.kernels.g_integrals import ShrinkageTable


@dataclass(frozen=True, repr=False)
class HyperG(Option):
    """The prior on g in proportion to (1 + g)^(−a/2), with a > 2 (Liang et al. 2008)."""

    a: float = 3

    def __post_init__(self) -> None:
        check_between("a", self.a, 2)


@dataclass(frozen=True, repr=False)
class HyperGN(Option):
    """The prior on g in proportion to (1 + g/n)^(−a/2), with a > 2 (Liang et al. 2008)."""

    a: float = 3

    def __post_init__(self) -> None:
        check_between("a", self.a, 2)


@dataclass(frozen=True)
class NullModel:
    """The model that Bayes factors are against: the columns with a flat prior."""

    rss: float
    nu: int
    #: The kept columns that are under the g-prior.
    shrunk: int


def log_bayes_factor(g: Array | float, unexplained: Array, j: Array, nu: int) -> Array:
    """(ν − j)/2 · log(1 + g) − ν/2 · log(1 + g(1 − R²))."""
    logs = unexplained * g
    logs += 1
    np.log(logs, out=logs)
    logs *= -nu / 2
    logs += (nu - j) * (np.log1p(g) / 2)
    return logs


def local_g(unexplained: Array, j: Array, nu: int) -> Array:
    """max(F − 1, 0), which maximises a model's own Bayes factor."""
    f = (1 - unexplained) * (nu - j) / (unexplained * np.maximum(j, 1))
    return np.maximum(f - 1, 0.0) * (j > 0)


@dataclass(frozen=True)
class GPrior:
    """Both a rule that scores models, and the shrinkage of their estimates."""

    null: NullModel
    shrinkage_varies: ClassVar[bool] = True

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return self.evaluate(rss, width)[0]

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        raise NotImplementedError

    def moments(self, rss: Array, width: Array) -> ShrinkageMoments:
        return self.evaluate(rss, width)[1]

    @property
    def shrinks_kept(self) -> bool:
        return self.null.shrunk > 0

    @property
    def t_scale_factor(self) -> float:
        return (self.null.nu - 2) / self.null.nu

    def df(self, width: Array) -> Array:
        return np.full(len(width), float(self.null.nu))

    def _j(self, width: Array) -> Array:
        return width + self.null.shrunk if self.null.shrunk else width

    def _moments(self, rss: Array, u: Array | float, var_t: Array | None) -> ShrinkageMoments:
        """E[σ²] = S(1 − E[t]R²)/(ν − 2), and the scale S(E[t] − E[t²]R²)/(ν − 2).

        Both are written in u = 1 − t and the RSS, which keeps their digits as R² nears 1.
        """
        total, spare, t = self.null.rss, self.null.nu - 2, 1 - u
        noise = rss * (t / spare)
        noise += u * (total / spare)
        scale = noise * t
        if var_t is not None:
            scale -= var_t * ((total - rss) / spare)
            np.maximum(scale, 0.0, out=scale)
        return ShrinkageMoments(t, var_t, scale, noise)


@dataclass(frozen=True)
class FixedG(GPrior):
    g: float
    shrinkage_varies: ClassVar[bool] = False

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return log_bayes_factor(self.g, rss / self.null.rss, self._j(width), self.null.nu)

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        return self.log_marginal(rss, width), self._moments(rss, 1 / (1 + self.g), None)


@dataclass(frozen=True)
class LocalG(GPrior):
    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        unexplained, j, nu = rss / self.null.rss, self._j(width), self.null.nu
        g = local_g(unexplained, j, nu)
        shrinkage = self._moments(rss, 1 / (1 + g), np.zeros(len(g)))
        return log_bayes_factor(g, unexplained, j, nu), shrinkage


@dataclass(frozen=True)
class MixedG(GPrior):
    """g has a prior, and is integrated out."""

    table: ShrinkageTable

    def _x(self, rss: Array) -> Array:
        """−log(1 − R²)."""
        x = self.null.rss / rss
        return np.maximum(np.log(x, out=x), 0.0, out=x)

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return self.table.log_bf(self._x(rss), self._j(width))

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        logs, u, var_t = self.table(self._x(rss), self._j(width))
        return logs, self._moments(rss, u, var_t)
