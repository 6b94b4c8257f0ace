"""The options of a fit that are not the method's own."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.exceptions import check_count
from modelavg.kernels.workers import Workers


@dataclass(frozen=True, repr=False)
class MCMC(Option):
    """Sample the models, for spaces too large to enumerate.

    Parameters
    ----------
    draws : int
        Moves after burn-in, over all chains together. No move is a rejection. By default the
        chains run until they agree and the root-mean-square of `inclusion_se` is below 0.004,
        within a bound.
    chains : int
        Independent chains from scattered starts. `inclusion_se` comes from their disagreement.
        They run as one batch, so a few long chains are far slower than many short ones.
    burn : int
        Moves that each chain discards first. By default a third of all its moves, and at least
        40 plus 2 for each of the first 100 optional terms.
    """

    draws: int | None = None
    _: KW_ONLY
    chains: int = 256
    burn: int | None = None

    def __post_init__(self) -> None:
        check_count("chains", self.chains, 2)
        if self.draws is not None:
            check_count("draws", self.draws)
        if self.burn is not None:
            check_count("burn", self.burn, 0)


@dataclass(frozen=True)
class FitSettings:
    """The options of `fit` that a method passes on to its search."""

    search: Literal["auto", "enumerate"] | MCMC = "auto"
    retain: int = 5000
    seed: int = 0
    workers: Workers = Workers()
    #: Codes of the method's clusters, for the rows of the first sample.
    clusters: Array | None = None
    #: In a resample: the row of the first sample that each row copies.
    origin: Array | None = None
