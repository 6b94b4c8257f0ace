"""Bayesian model averaging under Zellner's g-prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal

from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.exceptions import InferenceWarning, check_between, check_choice, warn
from modelavg.families.base import Fitter
from modelavg.families.capabilities import HasTriangularFactor, require
from modelavg.kernels.scoring import LogPrior
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.methods.g_priors import FixedG, GPrior, HyperG, HyperGN, LocalG, MixedG, NullModel
from modelavg.methods.global_g import global_g
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import RssScore
from modelavg.search.settings import FitSettings

#: g from the number of rows and the number of columns under the g-prior.
FIXED: dict[str, Callable[[int, int], float]] = {
    "uip": lambda n, p: n,
    "ric": lambda n, p: max(p, 1) ** 2,
    "bric": lambda n, p: max(n, p**2),
    "sqrt-n": lambda n, p: math.sqrt(n),
    "hq": lambda n, p: math.log(n) ** 3,
}
_ADAPTIVE = ("eb-local", "eb-global", "hyper-g", "hyper-g-n", "zellner-siow")


@dataclass(frozen=True, repr=False)
class BMA(Method):
    """Posterior model probabilities under Zellner's g-prior (Fernández, Ley and Steel 2001).

    Parameters
    ----------
    g : float, str, HyperG or HyperGN
        Fixed: a number, ``"uip"`` (n), ``"ric"`` (P²), ``"bric"`` (max(n, P²)), ``"sqrt-n"`` or
        ``"hq"`` (log(n)³), where P counts the columns under the g-prior. Estimated:
        ``"eb-local"`` or ``"eb-global"``. Integrated out: ``"hyper-g"``, ``"hyper-g-n"`` or
        ``"zellner-siow"``.
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
    kept : {"flat", "g"}
        The prior on the kept terms' coefficients. ``"g"`` shrinks them too, as R's BMS and BAS
        do; with many fixed effects that makes intervals too short.
    """

    g: float | str | HyperG | HyperGN = "uip"
    _: KW_ONLY
    model_prior: ModelPrior | ByModel = Uniform()
    kept: Literal["flat", "g"] = "flat"

    def __post_init__(self) -> None:
        if isinstance(self.g, str):
            check_choice("g", self.g, (*FIXED, *_ADAPTIVE), also="a number, HyperG or HyperGN")
        elif not isinstance(self.g, HyperG | HyperGN):
            check_between("g", self.g)
        self._set("model_prior", check_prior(self.model_prior))
        check_choice("kept", self.kept, ("flat", "g"))

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        fitter = require(fitter, HasTriangularFactor, "BMA", "'bic', which approximates it")
        if fitter.covariance.robust:
            raise ValueError(
                "BMA's errors are posterior standard deviations, so "
                f"cov_type={fitter.covariance.kind!r} does not apply. For robust errors, use 'bic'."
            )
        prior = log_prior(self.model_prior, fitter, space)
        rule = self._g_prior(fitter, space, prior, settings)
        weights = weigh_by_score(fitter, space, RssScore(fitter.regression, rule), prior, settings)
        notes = checks.path_notes(fitter, space, self.model_prior)
        g = self.g if isinstance(self.g, str) else repr(self.g)
        if isinstance(rule, FixedG):
            g = f"{rule.g:.6g}" + (f" ({self.g})" if isinstance(self.g, str) else "")
            if self.g != "eb-global":
                notes += _inflation_notes(rule, fitter.rss(weights.best)[0])
        shrunk = " Kept terms are under the g-prior too." * rule.shrinks_kept
        return Weighting(
            "Bayesian",
            "Weights are posterior model probabilities under Zellner's g-prior." + shrunk,
            fitter,
            weights,
            fitter.shrunk_estimator(rule),
            columns=("size", "rsquared", "log_marginal"),
            posterior=True,
            facts=(("Model prior", describe(self.model_prior)), ("g", g)),
            notes=notes,
        )

    def _g_prior(
        self, fitter: HasTriangularFactor, space: Space, prior: LogPrior, settings: FitSettings
    ) -> GPrior:
        g, layout, null = self.g, fitter.layout, _null_model(fitter, self.kept)
        if isinstance(g, str) and g in FIXED:
            return FixedG(
                null, float(FIXED[g](fitter.criterion_nobs, layout.n_optional + null.shrunk))
            )
        if g == "eb-local":
            return LocalG(null)
        if g == "eb-global":
            return FixedG(null, global_g(fitter, space, null, prior, settings))
        if not isinstance(g, str | HyperG | HyperGN):
            return FixedG(null, float(g))
        from modelavg.kernels import g_integrals  # imports SciPy

        a, n = 3 if isinstance(g, str) else g.a, fitter.criterion_nobs
        density = partial(g_integrals.zellner_siow, n=n)
        if g == "hyper-g" or isinstance(g, HyperG):
            density = partial(g_integrals.hyper_g, a=a)
        elif g == "hyper-g-n" or isinstance(g, HyperGN):
            density = partial(g_integrals.hyper_g_n, a=a, n=n)
        most = min(layout.n_optional, layout.max_width) + null.shrunk
        return MixedG(null, g_integrals.ShrinkageTable(density, null.nu, most))


def _null_model(fitter: HasTriangularFactor, kept: str) -> NullModel:
    rss, flat = fitter.null_model(intercept_only=kept == "g")
    shrunk = fitter.n_kept - flat
    if fitter.df_kept + shrunk <= 2:
        raise ValueError(
            f"BMA needs at least 3 more rows than kept columns for a finite variance, but there "
            f"are {fitter.nobs} and {flat}. Keep fewer terms or supply more rows."
        )
    return NullModel(rss, fitter.df_kept + shrunk, shrunk)


def _inflation_notes(rule: FixedG, best_rss: float) -> tuple[str, ...]:
    """Warn where 1 − tR² > 2(1 − R²)."""
    ratio = (rule.g + rule.null.rss / best_rss) / (1 + rule.g)
    if ratio <= 2:
        return ()
    message = (
        f"The fit is so close that the fixed g={rule.g:.6g} multiplies the best model's error "
        f"variance by {ratio:.3g}, which widens every interval. Use BMA(g='hyper-g')."
    )
    return (warn(message, InferenceWarning),)
