"""Weighted-average least squares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import BatchEstimator, CandidateFits, Estimator
from modelavg.engines.information import Information
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.likelihood_fitter import LikelihoodEstimator, LikelihoodFitter
from modelavg.exceptions import InferenceWarning, check_choice, warn
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting
from modelavg.methods.wals_posterior import PRIORS, one_step, rotation, weighted_average
from modelavg.search.screening import dependence
from modelavg.search.settings import FitSettings
from modelavg.search.weights import NoModelWeights

_NO_MODELS = (
    "WALS shrinks transformed coefficients and has no weights on the candidates, so it has no "
    "models, inclusion, or variance between models. Use params and bse, or for those, 'bma'."
)


@dataclass(frozen=True, repr=False)
class WALS(Method):
    r"""Weighted-average least squares, which costs one regression however many terms there are.

    The optional columns, with the kept ones partialled out, are scaled to unit length and rotated
    by :math:`P \Lambda^{-1/2}` of their cross-product. Their t-ratios x are then independent, and
    each is replaced by its posterior mean and variance under

    .. math::

        x \sim N(\eta, 1), \qquad p(\eta) \propto |\eta|^a \exp(-c |\eta|^q).

    The result is mapped back, and the kept coefficients are the fit to what remains. Another
    family takes one such step from the full model's estimate, with its information matrix and the
    symmetric rotation :math:`P \Lambda^{-1/2} P'`.

    There are no weights on the candidates, and so no `weights`, `models` or `inclusion`.

    Parameters
    ----------
    prior : {"weibull", "subbotin", "laplace"}
        The reflected Weibull has a = q − 1, q = 0.8876 and c = log 2. Subbotin's has a = 0,
        q = 0.7995 and c = 0.9377. Laplace's has a = 0, q = 1 and c = log 2, and unlike the others
        goes on shrinking however large a t-ratio is.

    References
    ----------
    Magnus, J. R., Powell, O. and Prüfer, P. (2010). A comparison of two model averaging techniques
    with an application to growth empirics. *Journal of Econometrics* 154, 139-153.

    De Luca, G., Magnus, J. R. and Peracchi, F. (2018). Weighted-average least squares estimation
    of generalized linear models. *Journal of Econometrics* 204, 1-17.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("murder ~ single + poverty + urban", data)
    >>> model.fit(ma.WALS("laplace")).params.round(2).to_dict()
    {'Intercept': -11.92, 'single': 0.56, 'poverty': 0.18, 'urban': 0.0}
    """

    prior: Literal["weibull", "subbotin", "laplace"] = "weibull"

    def __post_init__(self) -> None:
        check_choice("prior", self.prior, PRIORS)

    @property
    def _reads_information(self) -> bool:
        return True

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        if isinstance(fitter, LinearFitter):
            _check(fitter, space, settings)
            estimator, notes = self._least_squares(fitter)
        else:
            information = require(fitter, Information, "WALS", "'bic'")
            assert isinstance(fitter, LikelihoodFitter)
            _check(fitter, space, settings)
            estimator, notes = self._one_step(fitter, information), ()
        return Weighting(
            "WALS",
            "The estimates are by weighted-average least squares: the optional columns are made "
            "orthogonal, and each t-ratio is replaced by its posterior mean. The standard errors "
            "come from the posterior variances.",
            fitter,
            NoModelWeights(fitter.full_candidate, _NO_MODELS),
            estimator,
            facts=(("Prior", self.prior.capitalize()),),
            notes=notes + _exact_fit_notes(fitter) + _coding_notes(space),
        )

    def _least_squares(self, fitter: LinearFitter) -> tuple[Estimator, tuple[str, ...]]:
        full, kept = fitter.full_fit(), fitter.n_kept
        s, (turn, chosen) = np.sqrt(full.scale), rotation(full.factor[kept:, kept:], False)
        params, cov = weighted_average(full.params / s, full.factor / s, turn, PRIORS[self.prior])
        index, df = np.arange(len(params)), fitter.df_kept - len(turn)
        fit = CandidateFits(index[None], params[None], cov[None], np.nan, scale=full.scale, df=df)
        message = (
            "The optional columns have a repeated eigenvalue, as a balanced factor's do. That "
            "leaves WALS a choice of rotation, so its estimates depend on the columns' order."
        )
        return WALSEstimator(fit), (warn(message, InferenceWarning),) if chosen else ()

    def _one_step(self, fitter: LikelihoodFitter, information: Information) -> Estimator:
        full = fitter.fit_of(fitter.full_candidate)
        normal = information.normal_likelihood(full)
        if not normal.shrinkable[0]:
            raise ValueError(
                "WALS starts from the model with every term, where optional coefficients diverge, "
                "as under separation. Use 'bma' or 'bic', or keep or drop the terms that cause it."
            )
        count, prior = fitter.layout.n_optional, PRIORS[self.prior]
        params, cov = one_step(normal.params[0], normal.cov[0], count, prior)
        return OneStepEstimator(fitter, normal.updated(full, params[None], cov[None]))


def _check(fitter: DesignFitter, space: Space, settings: FitSettings) -> None:
    checks.refuse_robust(fitter, "WALS")
    if settings.search != "auto":
        raise ValueError("WALS fits one regression and searches nothing. Leave `search` out.")
    rules = None if space.subsets is None else space.subsets.constraints
    if (
        rules is None
        or rules.min_size
        or rules.max_size < len(space.term_groups)
        or rules.clashes.any()
    ):
        raise ValueError(
            "WALS averages over all subsets of its transformed columns, so it cannot keep to "
            "nested, listed or constrained candidates. Use candidates='all', with `keep` for the "
            "terms that are not in doubt, or use 'bma'."
        )
    if not (fitter.has_full and fitter.regression.basis.all()):
        why = "it does not converge"
        if fitter.layout.n_optional > fitter.layout.max_width:
            why = "it has no residual degrees of freedom"
        elif not fitter.regression.basis.all():
            why = dependence(fitter.layout, fitter.regression)
        raise ValueError(
            f"WALS starts from the model with every term, but {why}. Use fewer terms, or 'bma'."
        )


def _exact_fit_notes(fitter: DesignFitter) -> tuple[str, ...]:
    if not fitter.exact_fits(fitter.full_candidate)[0]:
        return ()
    message = (
        f"The full model is an exact fit of {fitter.response!r}, so the errors mean nothing. Check "
        "whether a regressor is made from the response."
    )
    return (warn(message, InferenceWarning),)


def _coding_notes(space: Space) -> tuple[str, ...]:
    assert space.subsets is not None
    if not ((space.term_groups.widths > 1).any() or space.subsets.constraints.needs.any()):
        return ()
    return (
        "WALS takes each optional column alone, whatever term it belongs to or needs. So the "
        "estimates depend on the reference levels, and on where an interaction's variables are 0.",
    )


class WALSEstimator(BatchEstimator):
    """The one estimate, which stands in the place of the full model's."""

    def __init__(self, fit: CandidateFits) -> None:
        super().__init__(fit.index.shape[1])
        self.fit = fit

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        yield np.zeros(1, dtype=int), self.fit


class OneStepEstimator(LikelihoodEstimator):
    """The same for another family, whose predictions follow from it."""

    def __init__(self, fitter: LikelihoodFitter, fit: CandidateFits) -> None:
        super().__init__(fitter)
        self.fit = fit

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        yield np.zeros(1, dtype=int), self.fit
