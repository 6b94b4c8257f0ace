"""The options of a fit that are not the method's own."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.exceptions import check_count
from modelavg.numerics.workers import Workers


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
        Independent chains, which start from the modes of the weights. `inclusion_se` comes from
        their disagreement. They run as one batch, so in the same time a few chains make far fewer
        moves than many do.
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


@dataclass(frozen=True, repr=False)
class Guided(Option):
    r"""Fit only some of the models, for a family in which each model costs a fit.

    A least-squares surrogate, such as the full model's Wald statistic, gives every subset an
    approximate weight. A pilot of about a quarter of the fits corrects it, to :math:`\tilde w_k`.
    The other fits go to the best models, and to a sample :math:`s` with probabilities
    :math:`\pi_k \propto \tilde w_k^{0.8}`. A sum over the models is then the difference estimator

    .. math::

        \sum_k \tilde w_k f_k + \sum_{k \in s} \frac{w_k - \tilde w_k}{\pi_k} f_k,

    whose error is in `inclusion_se`. A space with fewer candidates than `fits` is enumerated.

    Parameters
    ----------
    fits : int
        The most models to fit, with all that the results need later. `n_fitted` counts them. It
        must be at least 20, plus 2 for each optional term; five times that for ``g="eb-global"``.

    References
    ----------
    Särndal, C.-E., Swensson, B. and Wretman, J. (1992). *Model Assisted Survey Sampling*. Springer.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("vote ~ .", data, family="logit")
    >>> res = model.fit("aic", search=ma.Guided(fits=200))
    >>> res.n_models, res.n_fitted <= 200
    (1024, True)
    """

    fits: int = 2000

    def __post_init__(self) -> None:
        check_count("fits", self.fits)


Search = Literal["auto", "enumerate", "local"] | MCMC | Guided


@dataclass(frozen=True)
class FitSettings:
    """The options of `fit` that a method passes on to its search."""

    search: Search = "auto"
    retain: int = 5000
    seed: int = 0
    workers: Workers = Workers()
    #: Codes of the method's clusters, for the rows of the first sample.
    clusters: Array | None = None
    #: In a resample: the row of the first sample that each row copies.
    origin: Array | None = None
    #: The part of the cap on fits that this search may use, if the method has another to make.
    share: float = 1.0
    #: Whether the best of sampled models are to be proven. A resample lists none.
    proves: bool = True
    #: Whether the coefficients will be averaged. A treatment's equation needs only the inclusion.
    averages: bool = True
