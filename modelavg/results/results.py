"""The labelled results of a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from modelavg._options import read_rng, read_workers
from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.candidates.term_groups import Models
from modelavg.design import parse_combinations
from modelavg.distributions.student_mixture import StudentMixture
from modelavg.engines.base import require, with_random_effects
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import RandomEffectsChoice
from modelavg.engines.parts import Forecasts
from modelavg.exceptions import big_number, check_choice, check_count, check_flag, silenced
from modelavg.methods.base import Weighting
from modelavg.methods.procedure import Procedure
from modelavg.report import Summary, plots
from modelavg.results import (
    bootstrap,
    figures,
    intervals,
    jointness,
    naming,
    residuals,
    robustness,
    tables,
    treatment,
)
from modelavg.results.bootstrap import BootstrapResults, Kind
from modelavg.results.coefficient_scale import coefficient_scale
from modelavg.results.coverage import Coverage
from modelavg.results.effect_curve import EffectCurve
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.intervals import Interval
from modelavg.results.jointness import Measure
from modelavg.results.maketables import MakeTablesPlugin
from modelavg.results.marginal_effects import MarginalEffects
from modelavg.results.mixture import Mixture
from modelavg.results.model_checks import ModelChecks
from modelavg.results.naming import Labels
from modelavg.results.prediction import (
    Prediction,
    averaged,
    averaged_modes,
    predict_by_model,
    predicting_models,
    prediction_at,
)
from modelavg.results.restriction import Restriction
from modelavg.results.summary import summarise
from modelavg.results.survival import AveragedSurvival

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ModelAverageResults(MakeTablesPlugin):
    """The weights, the averaged coefficients and all that follows, for any method.

    Made by `ModelAverage.fit` and `average`. Means, covariances, inclusion and sizes are over
    all the candidates, however few `weights` lists. There are no `pvalues` or `tvalues`: an
    averaged coefficient has no t distribution.
    """

    def __init__(
        self,
        weighting: Weighting,
        space: Space,
        procedure: Procedure,
        model: Any = None,
        restrictions: tuple[Restriction, ...] = (),
    ) -> None:
        space = weighting.space or space
        is_exact = procedure.settings.search == "enumerate"
        self._average = AveragedEstimates(weighting, space, may_approximate=not is_exact)
        self._space, self._procedure = space, procedure
        self._fitter, self._model_weights = weighting.fitter, weighting.weights
        self._model, self._restrictions = model, restrictions

    def __repr__(self) -> str:
        weighting = self._average.weighting
        on = f" weights on {big_number(self.n_models)} models" if weighting.has_models else ""
        what = f"{weighting.title}{on} of {self._fitter.response!r}"
        return f"<ModelAverageResults: {what}; see summary()>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("pvalues", "tvalues"):
                raise AttributeError(
                    f"An averaged coefficient has no t distribution, so there are no {name}. Use "
                    f"full_model.{name} for a test, or inclusion for the weight on each term."
                )
            return object.__getattribute__(self, name)

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values, self._fitter.names, copy=True)

    @property
    def model(self) -> Any:
        """The `ModelAverage` that was fitted."""
        if self._model is None:
            raise AttributeError("Each model fitted elsewhere has its own: submodel(label).model.")
        return self._model

    # The models

    @cached_property
    def _weights(self) -> pd.Series:
        ranked, term_groups = tables.listed(self._average), self._space.term_groups
        return pd.Series(ranked.weights, tables.model_index(term_groups, ranked), name="weight")

    @cached_property
    def _models(self) -> pd.DataFrame:
        return tables.model_table(
            self._average, self._space.term_groups, tables.listed(self._average)
        )

    @property
    def weights(self) -> pd.Series:
        """Weights by model: in order for nested and listed models, else heaviest first.

        At most `retain` are listed, so they may sum to less than 1.
        """
        return self._weights.copy()

    @property
    def models(self) -> pd.DataFrame:
        """A row for each model in `weights`: its optional terms, fit, criteria and weight.

        `cum_weight` adds the weights from the heaviest down. Under a dispersion, `aic`, `aicc` and
        `bic` are QAIC, QAICc and QBIC.
        """
        return self._models.copy()

    @property
    def n_models(self) -> int:
        """The number of candidates, after exclusions and `restrict`."""
        return int(self._model_weights.n_models)

    @property
    def n_fitted(self) -> int:
        """The number of models that have been fitted for these results, which `Guided` caps."""
        counts = (n for n in (self._fitter.n_fitted, self._model_weights.n_scored) if n is not None)
        return int(next(counts, 0) or self.n_models)

    @property
    def criterion(self) -> float:
        """The minimised value, for Mallows, the jackknife, CV and `Select`; else NaN."""
        return self._model_weights.criterion

    @property
    def optimality_gap(self) -> float:
        """A proven bound on how far `criterion` is above its minimum over all the candidates.

        It is NaN where there is no proof, as after a local search.
        """
        return self._model_weights.gap

    @property
    def sigma2(self) -> float:
        """Mallows' s², or else the weighted mean of the models' error variances."""
        given = self._average.weighting.sigma2
        return float(self._average.moments.noise if given is None else given)

    @property
    def shrinkage(self) -> float:
        """Under BMA, the posterior mean of t = g/(1 + g), over g and the models; else NaN."""
        shrinkage = self._average.weighting.shrinkage
        return np.nan if shrinkage is None else shrinkage(self._model_weights)

    @property
    def diagnostics(self) -> pd.Series:
        """How the weights were found and, after sampling or an expansion, how well."""
        weights = self._model_weights.proven
        figures = {} if weights.monte_carlo is None else weights.monte_carlo.diagnostics
        figures = figures if weights.expansion is None else weights.expansion._asdict()
        return pd.Series({"search": weights.search, "converged": True, **figures}, dtype=object)

    def submodel(self, label: str | Sequence[str]) -> Any:
        """One candidate as statsmodels results, whose predictions take raw rows.

        Parameters
        ----------
        label : str or list of str
            Its label in `weights`, or its terms, as in `median_model`.

        Returns
        -------
        results
            In statsmodels' manner, with `params`, `bse`, `pvalues`, `predict` and `summary`.
        """
        if pd.api.types.is_list_like(label):
            label = tables.label_of_terms(self._space.term_groups, label)
        label = str(label)
        if self._model_weights.best.labels is None and label in self._weights.index:
            position = self._weights.index.get_indexer_for([label])[:1]
            return self._submodel(tables.listed(self._average).models[position])
        return self._submodel(self._space.find(label, "submodel"))

    def _submodel(self, candidate: Models | None) -> Any:
        results = self._fitter.submodel(candidate)
        if self._model is not None:  # and so the results are ours, and not the user's
            results._owner = self._model
        return results

    @property
    def full_model(self) -> Any:
        """The model with every column as statsmodels results, whose predictions take raw rows."""
        if not self._fitter.has_full:
            raise ValueError(
                "The full model cannot be fitted: it has no residual degrees of freedom or no "
                "estimates, or no candidate holds every coefficient. Use submodel(label)."
            )
        return self._submodel(None)

    def restrict(
        self,
        top: int | None = None,
        delta: float | None = None,
        mass: float | None = None,
        *,
        strict: bool = False,
    ) -> ModelAverageResults:
        """New results over the best models alone, with the weights renormalised.

        After sampling least squares, branch and bound first proves that they are the best. Where
        it cannot, the summary says so.

        Parameters
        ----------
        top : int
            Keep this many.
        delta : float
            Keep those with −2 log(w / max w) up to this. Occam's window of 20 is ``2 * log(20)``.
        mass : float
            Keep the fewest that hold this share of the weight.
        strict : bool
            Of those, also drop each model that has a better submodel, as Occam's window does in
            Raftery (1995).

        Returns
        -------
        ModelAverageResults
        """
        restrictions = (*self._restrictions, Restriction(top, delta, mass, strict))
        weighting = restrictions[-1].apply(self._average.weighting)
        return ModelAverageResults(
            weighting, self._space, self._procedure, self._model, restrictions
        )

    # The terms

    @property
    def inclusion(self) -> pd.Series:
        """The weight of the models that hold each term."""
        return tables.by_term(self._space.term_groups, self._model_weights.inclusion, 1.0).rename(
            "inclusion"
        )

    @property
    def inclusion_se(self) -> pd.Series:
        """The Monte Carlo error of `inclusion`; 0 when it is exact."""
        self._model_weights.require_models()
        sampled = self._model_weights.monte_carlo
        errors = np.zeros(len(self._space.term_groups)) if sampled is None else sampled.inclusion_se
        return tables.by_term(self._space.term_groups, errors, 0.0).rename("inclusion_se")

    @property
    def median_model(self) -> list[str]:
        """The terms with inclusion of ½ or more (Barbieri and Berger 2004)."""
        return [term for term, weight in self.inclusion.items() if weight >= 0.5 - 1e-12]

    def joint_inclusion(self) -> pd.DataFrame:
        """The weight of the models that hold both of two terms.

        Returns
        -------
        DataFrame
            Term by term, with `inclusion` on the diagonal.
        """
        joint = np.pad(self._model_weights.joint_inclusion(), (0, 1), constant_values=1.0)
        joint[-1] = joint[:, -1] = joint.diagonal().copy()
        where = self._space.term_groups.by_term()
        term_groups = np.array(list(where.values()), dtype=int)
        return pd.DataFrame(joint[np.ix_(term_groups, term_groups)], list(where), list(where))

    def size_distribution(self) -> pd.DataFrame:
        """The weight on each number of optional terms.

        Returns
        -------
        DataFrame
            A row a size, with `weight`, and `prior` if the method has one.
        """
        columns: dict[str, Any] = {"weight": self._model_weights.sizes}
        if self._average.weighting.has_prior:
            columns["prior"] = self._model_weights.prior_sizes
        return pd.DataFrame(columns).rename_axis("size")

    # The coefficients

    @property
    def params(self) -> pd.Series:
        """b = Σ w_k b_k, where a coefficient is 0 in a model without it."""
        return self._by_coefficient(self._average.coefficients.mean)

    @property
    def bse(self) -> pd.Series:
        """The root of the variance within models plus the variance between them.

        Under weights that are given or minimise a loss (Mallows, the jackknife, folds, plug-in) it
        is no standard error, and reports call it the spread. `bootstrap` gives the error there.
        """
        return self._by_coefficient(self._average.coefficients.se)

    @property
    def bse_buckland(self) -> pd.Series:
        """Σ w_k √(V_k + (b_k − b)²) (Buckland, Burnham and Augustin 1997)."""
        self._model_weights.require_models()
        return self._by_coefficient(self._average.buckland)

    @property
    def conditional_params(self) -> pd.Series:
        """`params` over the models that hold the coefficient; NaN if none has weight."""
        self._model_weights.require_models()
        return self._by_coefficient(self._average.conditional.mean)

    @property
    def conditional_bse(self) -> pd.Series:
        """`bse` over the models that hold the coefficient; NaN if none has weight."""
        self._model_weights.require_models()
        return self._by_coefficient(self._average.conditional.se)

    @property
    def prob_positive(self) -> pd.Series:
        """The mixture's probability that a coefficient is positive, given that it is in."""
        self._model_weights.require_models()
        return self._by_coefficient(self._average.positive(np.arange(len(self._fitter.names))))

    @property
    def family_params(self) -> pd.DataFrame:
        """The averaged alpha, cut points or variance components, as `coef` and `std_err`.

        They are not in `params`. The table is empty for a family that has none.
        """
        estimate = self._average.family_params
        return pd.DataFrame(
            {"coef": estimate.mean, "std_err": estimate.se}, list(self._fitter.family_names)
        )

    @property
    def random_effects(self) -> pd.DataFrame:
        """A mixed model's effects, averaged over the models' conditional modes.

        There is a row for each factor and group, and a column for the intercept and each slope. An
        effect that a factor does not have is NaN.
        """
        return averaged_modes(self._average)

    def cov_params(self, part: Literal["total", "within", "between"] = "total") -> pd.DataFrame:
        """The covariance matrix of `params`.

        Parameters
        ----------
        part : {"total", "within", "between"}
            Within models, Σ w_k V_k; between them, Σ w_k (b_k − b)(b_k − b)'; or their sum.

        Returns
        -------
        DataFrame
        """
        check_choice("part", part, ("total", "within", "between"))
        if part != "total":
            self._model_weights.require_models()
        cov = self._average.cov(("within", "between") if part == "total" else (part,))
        return pd.DataFrame(cov, self._fitter.names, self._fitter.names)

    def variance_decomposition(self) -> pd.DataFrame:
        """Each coefficient's variance, within and between models.

        Returns
        -------
        DataFrame
            A row a coefficient, with `within`, `between`, `total` and `between_share`.
        """
        self._model_weights.require_models()
        _, within, between = self._average.coefficients
        total = within + between
        share = between / np.where(total > 0, total, np.nan)
        columns = {"within": within, "between": between, "total": total, "between_share": share}
        return pd.DataFrame(columns, self._fitter.names)

    def conf_int(
        self, alpha: float = 0.05, method: Interval | None = None, *, conditional: bool = False
    ) -> pd.DataFrame:
        """Intervals for the coefficients, in columns 0 and 1 as in statsmodels.

        Parameters
        ----------
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            ``"mixture"`` gives the quantiles of the models' mixture. It is the default under BMA,
            and where some terms may not meet. ``"full-model"``, the default otherwise, is the full
            model's own interval, which is the bias-corrected one of Hjort and Claeskens (2003).
            ``"wald"`` is b ± z·bse. Outside BMA, only the full model's keeps its level. It need
            not hold the averaged estimate, and as the default it warns where it does not. A
            `treatment` has the default of `treatment_effect`.
        conditional : bool
            Take each coefficient over only the models that have it, as `conditional_params` does.
            The method is then ``"mixture"``, or ``"wald"`` as in MuMIn.

        Returns
        -------
        DataFrame
        """
        check_flag("conditional", conditional)
        if conditional:
            ends = intervals.conditional(self._average, alpha, method)
            return pd.DataFrame(ends, self._fitter.names)
        chosen = intervals.choose(self._average, alpha, method)
        every = np.arange(len(self._fitter.names))
        ends = intervals.of_coefficients(self._average, every, alpha, chosen)
        if method is None:
            ends = intervals.with_treatment(self._average, np.eye(len(every)), alpha, ends)
        if method is None and chosen == "full-model":
            intervals.warn_if_outside(self._fitter.names, self._average.coefficients.mean, ends)
        return pd.DataFrame(ends, self._fitter.names)

    def linear_combination(
        self, combinations: Any, alpha: float = 0.05, method: Interval | None = None
    ) -> pd.DataFrame:
        """Averages of linear functions of the coefficients.

        Parameters
        ----------
        combinations : str, dict, list or array
            ``"a + 2*b"``, a dict by name, a list of those, or a matrix with a row for each.
        alpha, method
            As in `conf_int`.

        Returns
        -------
        DataFrame
            `coef`, `std_err`, `within` and `between` are the average's. `lower` and `upper` follow
            `method`, so outside BMA they are by default the full model's.
        """
        chosen = intervals.choose(self._average, alpha, method)
        labels, matrix, constants = parse_combinations(combinations, self._fitter.names)
        rows = self._fitter.coordinates(matrix)
        estimate = self._average.of(rows)
        ends = intervals.of_rows(self._average, rows, alpha, chosen)
        if method is None:
            ends = intervals.with_treatment(self._average, matrix, alpha, ends)
        if method is None and chosen == "full-model":
            intervals.warn_if_outside(labels, estimate.mean, ends)
        lower, upper = ends.T + constants
        columns = {"coef": estimate.mean + constants, "std_err": estimate.se}
        columns |= {"within": estimate.within, "between": estimate.between}
        return pd.DataFrame(columns, labels).assign(lower=lower, upper=upper)

    def posterior(self, name: str, conditional: bool = False) -> Mixture:
        """A coefficient's distribution: the mixture over the models.

        Parameters
        ----------
        name : str
            The coefficient.
        conditional : bool
            Take only the models that have it, so that there is no mass at 0.

        Returns
        -------
        Mixture
        """
        self._model_weights.require_models()
        which = np.array([naming.position_of(self._fitter, name)])
        components = self._average.coefficient_components(which, conditional)
        return Mixture(self._average, partial(_same, components))

    def bootstrap(
        self,
        draws: int = 999,
        kind: Kind | None = None,
        clusters: Any = None,
        rng: Any = 0,
        n_jobs: int = 1,
        *,
        progress: bool | Literal["auto"] = "auto",
    ) -> BootstrapResults:
        """Resample, and fit the weights again in each draw.

        Parameters
        ----------
        draws : int
        kind : {"wild", "pairs", "residual"}, optional
            Wild draws flip the signs of the full model's residuals, and residual draws resample
            them. Pairs draws resample rows, and are the only kind outside least squares. The
            default is wild draws where they can be made, and else pairs.
        clusters : str or array, optional
            A column's name, or a label for each row, to draw whole clusters. By default
            the fit's own; under HAC errors, blocks of ``maxlags + 1`` consecutive rows.
        rng, n_jobs, progress
            As in `ModelAverage.fit`. The draws are the same for any `n_jobs`.

        Returns
        -------
        BootstrapResults
        """
        check_count("draws", draws, 2)
        fitter = require(self._fitter, DesignFitter, "The bootstrap", "ModelAverage.from_formulas")
        kind = bootstrap.default_kind(fitter) if kind is None else kind
        check_choice("kind", kind, ("wild", "pairs", "residual"))
        groups = bootstrap.cluster_codes(fitter, self._procedure, clusters, self.model._frame)
        resampler = bootstrap.Resampler(
            fitter, self._space.term_groups, self._procedure, self._restrictions, groups
        )
        seed, workers = read_rng(rng), read_workers(n_jobs, progress)
        return bootstrap.run(resampler, self._average, draws, kind, seed, workers)

    # The treatment

    def treatment_effect(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effect of the `treatment` in the average, in the full model and without controls.

        The average's interval is its own mixture, widened to hold the full model's if the controls
        that it leaves out matter. Under weights that are given or minimise a loss, and under
        WALS, it is the full model's.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            `coef`, `std_err`, `lower` and `upper`, by effect and model. Where the coefficient is
            not the effect on the mean, as in a logit or beside an interaction, that follows, as in
            `get_margeff`. A model that cannot be fitted has no row, and weights that give no
            standard error have NaN.

        References
        ----------
        Wang, Parmigiani and Dominici (2012), Bayesian effect estimation accounting for adjustment
        uncertainty, *Biometrics* 68. Belloni, Chernozhukov and Hansen (2014), Inference on
        treatment effects after selection among high-dimensional controls, *Review of Economic
        Studies* 81.
        """
        return treatment.effect_table(self._average, alpha)

    @cached_property
    def _confounders(self) -> pd.DataFrame:
        return treatment.confounder_table(self._average, self._space.term_groups)

    @property
    def confounders(self) -> pd.DataFrame:
        """A row for each optional control, with its inclusion in the `treatment`'s equation and in
        the `outcome`'s.

        `shift` is the effect with the control less the effect without it, the other terms held as
        they are, averaged over the 16 heaviest models.
        """
        if self._average.weighting.confounding is None:
            raise AttributeError(treatment.NO_TREATMENT)
        return self._confounders.copy()

    def plot_confounders(self, ax: Axes | None = None, *, labels: Labels | None = None) -> Figure:
        """Each control's inclusion in the outcome's equation against that in the treatment's.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        labels : dict, optional
            What to print for a term.

        Returns
        -------
        Figure
        """
        treatment.confounding_of(self._average)
        self._model_weights.require_models()
        known = naming.checked_labels(labels, self._average)
        return plots.plot_confounders(self._confounders.rename(index=known), ax)

    # Robustness

    @cached_property
    def _coverage(self) -> Coverage:
        self._model_weights.require_models()
        return Coverage(self._average.weighting, self._space, self._procedure)

    def model_table(self, top: int | None = None) -> pd.DataFrame:
        """Each listed model's coefficients and fit, heaviest first, as from MuMIn's ``dredge``.

        Parameters
        ----------
        top : int, optional
            How many models to show. By default, all those in `weights`.

        Returns
        -------
        DataFrame
            A row a model. The coefficients come first, with NaN where the model lacks one. Then
            come `n_params`, `llf`, the method's criterion, `delta` and `weight`. A coefficient with
            one of those names is written as in ``Q("weight")``.
        """
        return robustness.model_table(self._average, self._models, top)

    def specifications(self, name: str, alpha: float = 0.05) -> pd.DataFrame:
        """One coefficient in each model that has it.

        It covers every candidate where that is feasible, and else the models in `weights`. The
        table's heading and its `attrs` say how many that is.

        Parameters
        ----------
        name : str
            A coefficient, or a term that has only one.
        alpha : float
            One less the level of each model's own interval.

        Returns
        -------
        DataFrame
            A row a model, with `coef`, `std_err`, `lower`, `upper` and `weight`.
        """
        position = naming.position_of(self._fitter, name)
        return robustness.specifications(self._average, self._coverage, position, alpha)

    def extreme_bounds(self, alpha: float = 0.05) -> pd.DataFrame:
        r"""How far each coefficient moves over the models that have it.

        With :math:`[l_k, u_k]` the interval and :math:`F_k` the distribution of its estimate in
        model k, Leamer's bounds and Sala-i-Martin's CDF(0) are

        .. math::

            [\min_k l_k, \; \max_k u_k], \qquad
            \max(F, 1 - F), \quad F = \sum_k w_k F_k(0) \Big/ \sum_k w_k.

        It covers the same models as `specifications`, and warns if they are not all.

        Parameters
        ----------
        alpha : float
            One less the level of each model's own interval.

        Returns
        -------
        DataFrame
            A row a coefficient. `lower` and `upper` are the bounds, and `robust` says whether they
            have one sign. `share_positive` and `share_significant` count each model once, out of
            the `n_models` that have the coefficient. `cdf0` is weighted.

        References
        ----------
        Leamer (1985), Sensitivity analyses would help, *American Economic Review* 75.
        Sala-i-Martin (1997), I just ran two million regressions, *American Economic Review* 87.
        """
        return robustness.extreme_bounds(self._average, self._coverage, alpha)

    def jointness(self, measure: Measure = "doppelhofer-weeks") -> pd.DataFrame:
        r"""Whether two optional terms enter the models together, or in place of each other.

        With :math:`p_{11}` the weight of the models that have both, :math:`p_{10}` and
        :math:`p_{01}` of those with one, and :math:`p_{00}` of those with neither, the measures are

        .. math::

            \log \frac{p_{11} p_{00}}{p_{10} p_{01}}, \qquad \frac{p_{11}}{p_{10} + p_{01}}, \qquad
            \frac{p_{11} p_{00} - p_{10} p_{01}}{p_{11} p_{00} + p_{10} p_{01}}.

        Parameters
        ----------
        measure : {"doppelhofer-weeks", "ley-steel", "yule"}
            In the order above. The first and the last are 0 for independent terms.

        Returns
        -------
        DataFrame
            Term by term. It is NaN on the diagonal, for 0/0, and after sampling for a pair that
            the sample does not resolve.

        References
        ----------
        Doppelhofer and Weeks (2009), Jointness of growth determinants, *Journal of Applied
        Econometrics* 24. Ley and Steel (2007), Jointness in Bayesian variable selection with
        applications to growth regression, *Journal of Macroeconomics* 29.
        """
        return jointness.jointness(self._coverage, measure)

    # Predictions

    @property
    def nobs(self) -> int:
        """The number of rows in the sample."""
        return self._fitter.nobs

    @cached_property
    def _fitted(self) -> pd.Series:
        return self.predict()

    @property
    def fittedvalues(self) -> pd.Series:
        """The averaged prediction in the sample."""
        return self._fitted.copy()

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`. With `trials`, both are proportions."""
        if reason := self._fitter.no_residuals:
            raise AttributeError(f"These models have no residuals: {reason}.")
        return self._fitter.endog - self._fitted

    @property
    def ssr(self) -> float:
        """The sum of squared `resid`, weighted by any sample weights; NaN if there are none."""
        if self._fitter.no_residuals:
            return np.nan
        return float(self._fitter.sum_of_squares(self.resid.to_numpy()))

    @property
    def rsquared(self) -> float:
        """1 − `ssr`/TSS, about the mean if the columns span a constant; NaN if it means nothing."""
        return np.nan if self._fitter.no_residuals else 1 - self.ssr / self._fitter.tss

    @cached_property
    def _fit_measures(self) -> dict[str, float]:
        return tables.fit_measures(self._average)

    @property
    def _fit_facts(self) -> dict[str, float]:
        """By heading. `rsquared` ignores groups and known variances, so is then left out."""
        facts = {tables.FIT_MEASURES[name]: x for name, x in self._fit_measures.items()}
        is_plain = self._fitter.random is None and "tau2" not in self._fit_measures
        if is_plain and not np.isnan(self.rsquared):
            return {"R-squared": self.rsquared} | facts
        return facts

    @property
    def prsquared(self) -> float:
        """McFadden's 1 − llf/llnull, as a weighted mean over the models. `models` has each one's.

        The null model has no term, not even a kept one. It is NaN for a continuous response, where
        it would depend on the units, and for mixed models and those that were fitted elsewhere.
        """
        return self._fit_measures.get("prsquared", np.nan)

    @property
    def rsquared_marginal(self) -> float:
        """For mixed models, the share of the variance that the terms explain; else NaN.

        It is the weighted mean over the models of Nakagawa, Johnson and Schielzeth's (2017).
        """
        return self._fit_measures.get("rsquared_marginal", np.nan)

    @property
    def rsquared_conditional(self) -> float:
        """`rsquared_marginal`, with the share of the random effects added."""
        return self._fit_measures.get("rsquared_conditional", np.nan)

    def predict(
        self,
        exog: Any = None,
        which: Literal["mean", "linear"] = "mean",
        by_model: bool = False,
        *,
        random_effects: RandomEffectsChoice = False,
    ) -> Any:
        """The averaged prediction at new rows, or in the sample.

        A categorical response has a column for each level's probability.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows, like the data of the fit. A row with a missing value gives NaN.
        which : {"mean", "linear"}
            For a GLM, average on the response scale or on that of the linear predictor.
        by_model : bool
            Give a column for each model in `weights`.
        random_effects : {False, True, "average"}
            In a mixed model, False sets the effects to 0, which gives a typical group's mean. True
            adds each model's estimates of those of the rows' groups, and 0 for a new group.
            ``"average"`` gives the mean over all groups.

        Returns
        -------
        Series or DataFrame
            Indexed like the rows.
        """
        check_choice("which", which, ("mean", "linear"))
        rows = self._fitter.prediction_rows(exog, predicting_models(self._average, by_model))
        rows, linear = with_random_effects(self._fitter, rows, random_effects), which == "linear"
        if not linear:
            self._fitter.check_mean()
        if by_model:
            return predict_by_model(self._average, rows, linear, self._weights.index)
        return rows.labelled(averaged(self._average, rows, linear), self._fitter.levels)

    def get_prediction(
        self, exog: Any = None, *, random_effects: RandomEffectsChoice = False
    ) -> Prediction:
        """Predictions with their errors, intervals and whole distribution.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows, as in `predict`. By default the sample.
        random_effects : {False, True, "average"}
            As in `predict`. Unless it is True, a new observation is from a new group.

        Returns
        -------
        Prediction
        """
        return prediction_at(self._average, exog, random_effects)

    def predict_survival(self, exog: Any = None, times: Any = None) -> pd.DataFrame:
        """The weighted mean of the models' survival curves, for `Cox` and `AFT`.

        Each model has its own baseline hazard. With `entry`, a curve is that of a row which is
        observed from the start. A Cox curve is NaN after the last time in its stratum.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Raw rows, with their strata. By default the sample.
        times : float or array, optional
            By default, each time at which an event occurred.

        Returns
        -------
        DataFrame
            The probability of no event up to each time (a column), for each row.
        """
        return AveragedSurvival(self._average, "predict_survival", exog).wide(times)

    def survival_curves(
        self, exog: Any = None, times: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The curves of `predict_survival` as a long table, with pointwise bands.

        In each model log(−log S) is normal, with a variance from the baseline hazard and the
        coefficients. The band holds the quantiles of the models' mixture. For one model that is
        the log-log band of R's ``survfit``.

        Parameters
        ----------
        exog, times
            As in `predict_survival`.
        alpha : float
            One less the level.

        Returns
        -------
        DataFrame
            The columns `survival`, `lower` and `upper`, indexed by row and time.
        """
        return AveragedSurvival(self._average, "survival_curves", exog).long(times, alpha)

    def plot_survival(
        self,
        exog: Any,
        times: Any = None,
        alpha: float = 0.05,
        *,
        ax: Axes | None = None,
        labels: Labels | None = None,
    ) -> Figure:
        """The curves and bands of `survival_curves`.

        Parameters
        ----------
        exog : DataFrame, dict or array
            A few raw rows. A curve is named by its row's label if that is text, and else by the
            values in which the rows differ.
        times : array, optional
            By default, from the start to the last event.
        alpha : float
            One less the level.
        ax : Axes, optional
        labels : dict, optional
            What to print for the time and for the columns of `exog`.

        Returns
        -------
        Figure
        """
        return AveragedSurvival(self._average, "plot_survival", exog).plot(times, alpha, ax, labels)

    def forecast(self, steps: int = 1, *, exog: Any = None) -> pd.Series:
        """The averaged forecast of time-series models from `average`.

        Parameters
        ----------
        steps : int
            How many periods after the sample.
        exog : DataFrame or array, optional
            The regressors in those periods, if the models have any.

        Returns
        -------
        Series
        """
        return self.get_forecast(steps, exog=exog).predicted_mean

    def get_forecast(self, steps: int = 1, *, exog: Any = None) -> Prediction:
        """Forecasts with their errors, intervals and whole distribution.

        Parameters
        ----------
        steps : int
            How many periods after the sample.
        exog : DataFrame or array, optional
            The regressors in those periods, if the models have any.

        Returns
        -------
        Prediction
        """
        check_count("steps", steps)
        forecasts = require(self._fitter, Forecasts, "forecast()", "predict() for new rows")
        return Prediction(self._average, forecasts.rows(steps, exog))

    # Checks

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid` over the root of the models' mean variance of an observation, scale included.

        In a mixed model both are given the groups' effects. A categorical response has a column
        for each level.
        """
        return residuals.pearson_residuals(self._average)

    @property
    def resid_quantile(self) -> pd.Series:
        """Φ⁻¹(F(y)) for the averaged predictive distribution F: standard normal if F is right.

        At a jump of F, and past a censored time, the value is drawn at random (Dunn and Smyth
        1996), with the fit's `rng` for a seed. In a mixed model F includes the random effects'
        variance, so the residuals of a group move together.
        """
        return residuals.quantile_residuals(self._average, self._procedure.settings.seed)

    def check(
        self, alpha: float = 0.05, *, digits: int = 4, labels: Labels | None = None
    ) -> ModelChecks:
        """Check the full model's assumptions, and say what to do about any that fail.

        The checks are those that suit the family, of: variance inflation by term, dispersion,
        observed against expected zeros, heteroskedasticity, serial correlation, and proportional
        hazards by term.

        Parameters
        ----------
        alpha : float
            A test is flagged below this p-value.
        digits, labels
            As in `summary`.

        Returns
        -------
        ModelChecks
            Prints and exports like a summary. Its `table` has the figures.
        """
        return ModelChecks(self._average, alpha, digits, labels)

    def plot_diagnostics(self, axes: Sequence[Axes] | None = None) -> Figure:
        """A QQ plot of `resid_quantile`, those against the fitted values, and a third panel:
        calibration for probabilities, or a hanging rootogram for counts.

        Models that give the response no distribution have `resid` drawn, and no QQ plot.

        Parameters
        ----------
        axes : list of Axes, optional
            Where to draw, one for each panel. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return residuals.plot_diagnostics(self._average, self._procedure.settings.seed, axes)

    # Effects

    def get_margeff(
        self, at: Literal["overall", "mean"] | Mapping[str, Any] = "overall"
    ) -> MarginalEffects:
        """Each raw variable's effect on the mean response, computed in every model and averaged.

        It is the derivative through all transforms and interactions. A factor or a 0/1 variable
        gets the change from its first level.

        Parameters
        ----------
        at : {"overall", "mean"} or dict
            ``"overall"`` averages over the sample's rows. ``"mean"`` puts each number at its mean,
            and each factor at the shares of its levels. A dict fixes the variables that it names,
            and averages over the rest.

        Returns
        -------
        MarginalEffects
            With `summary()` and `summary_frame()`.
        """
        return MarginalEffects(self._average, at)

    def effect(
        self,
        variable: str,
        at: Literal["mean"] | Mapping[str, Any] | None = None,
        by: str | None = None,
        *,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The mean response over a variable's range or levels, averaged over the models.

        Parameters
        ----------
        variable : str
            A column of the data.
        at : dict or "mean", optional
            Fixes other variables, as in `get_margeff`; by default the mean is over the sample's.
            For `variable` and `by`, it lists the values to take.
        by : str, optional
            Give a curve for each level of this variable. A number with over five values is put at
            its 10th, 50th and 90th percentiles.
        alpha : float
            One less the level of the intervals.

        Returns
        -------
        DataFrame
            Indexed by `by`, the variable, and the levels of a categorical response. `coef`,
            `std_err`, `within` and `between` are the average's, and `lower` and `upper` are
            quantiles of its mixture. Outside BMA, `full_coef`, `full_lower` and `full_upper`
            follow, and only those have guaranteed coverage.
        """
        return EffectCurve(self._average, variable, at, by).frame(alpha)

    def plot_effect(
        self,
        variable: str,
        at: Literal["mean"] | Mapping[str, Any] | None = None,
        by: str | None = None,
        *,
        ax: Axes | None = None,
        alpha: float = 0.05,
        top: int = 0,
        labels: Labels | None = None,
    ) -> Figure:
        """The curve of `effect`, with its band and a rug. Outside BMA the full model is drawn too.

        Parameters
        ----------
        variable, at, by, alpha
            As in `effect`.
        ax : Axes, optional
        top : int
            Also draw the own curves of this many of the heaviest models.
        labels : dict, optional
            What to print for a variable or the response.

        Returns
        -------
        Figure
        """
        return EffectCurve(self._average, variable, at, by).plot(ax, alpha, top, labels)

    # Reports

    def summary(
        self,
        alpha: float = 0.05,
        digits: int = 4,
        labels: Mapping[str, str] | None = None,
        order: Sequence[str] | Literal["inclusion"] | None = None,
        top: int = 5,
        conditional: bool = False,
        *,
        eform: bool = False,
        standardize: bool = False,
        columns: Sequence[str] | None = None,
        blocks: Sequence[str] | None = None,
    ) -> Summary:
        """A report that prints as text, shows as HTML, and exports to LaTeX, Markdown and CSV.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        digits : int
            Decimals.
        labels : dict, optional
            What to print for a coefficient, a term, a named model or the response.
        order : list or "inclusion", optional
            The coefficients or terms to put first, or ``"inclusion"`` for highest first.
        top : int
            How many of the heaviest models to list.
        conditional : bool
            Average each coefficient over only the models that hold it.
        eform : bool
            Show exp(coefficient): an odds, rate or hazard ratio, as the family has it. Intervals
            are exponentiated, and standard errors are by the delta method.
        standardize : bool
            Multiply each coefficient by its column's standard deviation. Where coefficients are in
            the response's units, also divide by the response's. The intercept is left out.
        columns : list of str, optional
            The columns of the table of coefficients. The default is ``"coef"``, ``"std_err"``,
            ``"within"``, ``"between"`` and ``"inclusion"``. The mixture gives ``"lower"``,
            ``"upper"`` and ``"prob_positive"``, and the full model ``"full_coef"``,
            ``"full_std_err"``, ``"full_lower"`` and ``"full_upper"``.
        blocks : list of str, optional
            What to print, of ``"header"``, ``"treatment"``, ``"coefficients"``, ``"intervals"``,
            ``"family_params"``, ``"models"`` and ``"notes"``. By default, all.

        Returns
        -------
        Summary
        """
        return summarise(
            self._average,
            self._space,
            self._fit_facts,
            alpha=alpha,
            digits=digits,
            labels=labels,
            order=order,
            top=top,
            conditional=conditional,
            scale=coefficient_scale(self._fitter, eform, standardize),
            columns=columns,
            blocks=blocks,
        )

    def _repr_html_(self) -> str:
        with silenced():  # the notes say what a warning would
            return self.summary().as_html()

    def plot_weights(self, ax: Axes | None = None) -> Figure:
        """A bar for each model's weight.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return plots.plot_weights(self.weights, self._model_weights.ordered, ax)

    def plot_inclusion(self, ax: Axes | None = None, *, labels: Labels | None = None) -> Figure:
        """A bar for each term's inclusion, with a mark at its prior where that is known.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        labels : dict, optional
            What to print for a term.

        Returns
        -------
        Figure
        """
        return figures.inclusion(self._average, self._space.term_groups, labels, ax)

    def plot_models(
        self, ax: Axes | None = None, *, top: int = 500, labels: Labels | None = None
    ) -> Figure:
        """The model map: the `top` models as columns as wide as their weight, coloured by sign.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        top : int
            The most models to show.
        labels : dict, optional
            What to print for a coefficient or a term.

        Returns
        -------
        Figure
        """
        check_count("top", top)
        return figures.model_map(self._average, top, labels, ax)

    def plot_coefficients(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        method: Interval | None = None,
        labels: Labels | None = None,
        eform: bool = False,
        standardize: bool = False,
    ) -> Figure:
        """The averaged coefficients, but for the intercept, with their mixture intervals.

        Outside BMA the full model's coefficients and intervals are drawn under them.

        Parameters
        ----------
        ax : Axes, optional
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            The last two draw that interval of the average, and leave the full model out.
        labels : dict, optional
            What to print for a coefficient or a term.
        eform, standardize : bool
            As in `summary`. Ratios are drawn on a logarithmic axis.

        Returns
        -------
        Figure
        """
        return figures.coefficients(self._average, alpha, method, labels, eform, standardize, ax)

    def plot_variance(
        self, ax: Axes | None = None, *, labels: Labels | None = None, standardize: bool = False
    ) -> Figure:
        """Draw the shares of each coefficient's variance that lie within and between models.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        labels, standardize
            As in `summary`. Standardising changes only the errors in the margin.

        Returns
        -------
        Figure
        """
        parts = self.variance_decomposition()
        return figures.variance(self._average, parts, labels, standardize, ax)

    def plot_posterior(
        self,
        name: str,
        ax: Axes | None = None,
        *,
        labels: Labels | None = None,
        standardize: bool = False,
    ) -> Figure:
        """Draw a coefficient's density, and a spike for its mass at 0.

        Parameters
        ----------
        name : str
            The coefficient.
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        labels, standardize
            As in `summary`.

        Returns
        -------
        Figure
        """
        given = self.posterior(name, conditional=True)
        position = naming.position_of(self._fitter, name)
        return figures.posterior(self._average, position, given, labels, standardize, ax)

    def plot_specifications(
        self,
        name: str,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        labels: Labels | None = None,
    ) -> Figure:
        """The specification curve: `specifications` in rising order, over each model's terms.

        Parameters
        ----------
        name, alpha
            As in `specifications`.
        ax : Axes, optional
            It is split between the curve and the grid of terms.
        labels : dict, optional
            What to print for a coefficient or a term.

        Returns
        -------
        Figure
        """
        position, average = naming.position_of(self._fitter, name), self._average
        return robustness.plot_specifications(average, self._coverage, position, alpha, labels, ax)

    def plot_jointness(
        self,
        measure: Measure = "doppelhofer-weeks",
        ax: Axes | None = None,
        *,
        top: int = 20,
        labels: Labels | None = None,
    ) -> Figure:
        """A map of `jointness`, with the terms in order of inclusion.

        Parameters
        ----------
        measure : {"doppelhofer-weeks", "ley-steel", "yule"}
        ax : Axes, optional
        top : int
            The most terms to show.
        labels : dict, optional
            What to print for a term.

        Returns
        -------
        Figure
        """
        return jointness.plot_jointness(self._average, self._coverage, measure, top, labels, ax)

    def plot_size(self, ax: Axes | None = None) -> Figure:
        """The weight, and any prior, on each model size.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return plots.plot_size(self.size_distribution(), ax)

    def plot_convergence(self, ax: Axes | None = None) -> Figure:
        """After sampling: inclusion as estimated by independent groups of chains.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return figures.convergence(self._average, self._space.term_groups, ax)


def _same(components: StudentMixture, piece: slice) -> StudentMixture:
    return components
