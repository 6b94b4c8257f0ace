"""`Fitter`, which is all that searches, methods and results know of a kind of model."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.candidates.terms import TermLayout
from modelavg.distributions.base import ZeroPart
from modelavg.engines.covariance import Covariance
from modelavg.engines.estimates import (
    CandidateFits,
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
    RandomEffectsChoice,
)
from modelavg.engines.information import Information
from modelavg.engines.mean_sum import MeanSum
from modelavg.engines.parts import (
    Forecasts,
    Part,
    ProportionalHazards,
    Regressors,
    RowLoss,
    RowScores,
    SurvivalCurves,
)
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.random_part import RandomPart
from modelavg.exceptions import check_choice, check_flag
from modelavg.numerics.qr import chunks

AnyFitter = TypeVar("AnyFitter", bound="Fitter")
Needed = TypeVar("Needed", bound="Fitter | Part")


class Fitter(ABC):
    """A family on one sample. It does not change once it is built.

    Every model is a part of one *parameter vector*. The first `n_kept` parameters are in all of
    them, and the others are the optional columns of `layout`. The parameters may be on any scale
    that suits the fitting: `coordinates` leads there from the coefficients that users see.
    """

    #: For the summary: the kind of model, the response's name, and what the data had to say.
    title: str
    response: str
    notes: tuple[str, ...] = ()
    facts: tuple[tuple[str, str | float], ...] = ()
    #: The response on the scale of the predictions, and its precision weights.
    endog: Array
    weight: Array | None
    nobs: int
    layout: TermLayout
    n_kept: int
    #: By coefficient: its name, its term ("" for the intercept) and its parameter's position.
    names: list[str]
    coefficient_terms: list[str]
    positions: Array
    #: What the family estimates beside the coefficients: an alpha, cut points, variances.
    family_names: tuple[str, ...] = ()
    covariance = Covariance()
    #: 1 if a scale is estimated that `n_params` leaves out, as statsmodels does. AICc counts it.
    n_scale_params = 0
    #: Whether the mean alone fixes the variance, as for a Poisson, so that data can exceed it.
    has_fixed_scale = False
    #: Whether a row's weight divides an estimated scale, so that the weights' units do not matter.
    has_free_scale = False
    #: Whether the response is a proportion or a rate that its weight turns into whole counts.
    weighted_counts = False
    #: Why the response has only a quasi-likelihood, if so: it is not counts, even times its weight.
    quasi = ""
    #: Whether the user's family says that the variance is an unknown multiple of the usual one.
    has_dispersion = False
    #: The level of the quantile that the models fit, if they fit one.
    quantile: float | None = None
    #: The levels of a categorical response. `endog` and the predictions have a column for each.
    levels: pd.Index | None = None
    #: What the coefficients whose names begin with "inflate_" are the log odds of.
    zero_part: ZeroPart | None = None
    #: The range of the mean.
    bounds = (-np.inf, np.inf)
    #: What the linear predictor measures: the response, log odds, a log rate.
    predictor_scale = PredictorScale.UNKNOWN
    #: Among the models that hold a coefficient, so small a share of weight cannot make it diverge.
    negligible_weight = 1e-6
    #: Whether the mean is linear in the parameters, so that averaged ones predict the average.
    is_linear = False
    #: Whether effects are, even if a prediction needs each model, for its noise or its groups.
    has_linear_effects = False
    #: Whether the models themselves allow for serial, spatial or other correlation of the errors.
    has_correlated_errors = False
    #: Whether the error of the mean is that of a new observation, as for a forecast.
    mean_is_outcome = False
    #: Why the response less the prediction means nothing, if it does not.
    no_residuals = ""
    #: Why the models have no likelihoods that can be compared, if they have none.
    no_likelihood = ""
    #: Whether the estimates solve moment conditions, so AIC and BIC are those of Wald statistics.
    has_moment_conditions = False
    #: Unless the mean is linear: a statsmodels link, on whose scale its intervals are symmetric.
    link: Any
    #: The variance that absorbed effects add to a mean over the sample, over the error variance.
    absorbed_variance = 0.0
    #: For `require`, as in `Part`.
    description: ClassVar[str]
    error: ClassVar[type[Exception]] = ValueError
    needs_design: ClassVar[bool] = False

    @property
    def pseudo_likelihood(self) -> str:
        """Why `loglike` gives estimates but no evidence, if so. Wald statistics then give that."""
        return self.quasi

    @property
    def n_levels(self) -> int:
        """The number of predictions at a row."""
        return 1 if self.levels is None else len(self.levels)

    @property
    def is_at_bounds(self) -> bool:
        """Whether every response is at an end of the mean's range, as outcomes of 0 or 1 are."""
        return bool(np.isin(self.endog, self.bounds).all())

    # The parts that only some kinds of model have

    @property
    def regressors(self) -> Regressors | None:
        return None

    @property
    def row_loss(self) -> RowLoss | None:
        return None

    @property
    def row_scores(self) -> RowScores | None:
        return None

    @property
    def information(self) -> Information | None:
        return None

    @property
    def survival_curves(self) -> SurvivalCurves | None:
        return None

    @property
    def proportional_hazards(self) -> ProportionalHazards | None:
        return None

    @property
    def forecasts(self) -> Forecasts | None:
        return None

    random: RandomPart | None = None

    @property
    def has_random_effects(self) -> bool:
        return self.random is not None

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        """For each factor of `random`, the modes of its effects given the data, (B, groups, q)."""
        raise NotImplementedError

    def with_covariance(self: AnyFitter, covariance: Covariance) -> AnyFitter:
        """A new fitter whose estimates have this kind of covariance."""
        other = copy.copy(self)
        other.covariance = covariance
        return other

    # How well each model fits

    @abstractmethod
    def loglike(self, models: Models) -> Array:
        """Each model's maximised log-likelihood; NaN if it cannot be fitted."""

    def is_fitted(self, models: Models) -> Array:
        """Mask of the models that have estimates."""
        return np.isfinite(self.loglike(models))

    def n_params(self, models: Models) -> Array:
        """The number of parameters that AIC and BIC count."""
        return self.n_kept + models.widths

    @property
    def criterion_nobs(self) -> int:
        """The n of the information criteria."""
        return self.nobs

    @property
    def n_fitted(self) -> int | None:
        """How many models have been fitted so far, if they are fitted one by one."""
        return None

    def keep_fits(self) -> None:  # noqa: B027
        """Hold every fit whole from now on, so that none need be made again."""

    def failures(self, models: Models) -> dict[str, Array]:
        """Why models of full rank could not be fitted: a mask for each reason."""
        return {}

    def exact_fits(self, models: Models) -> Array:
        """Mask of the models whose residuals are rounding error."""
        return np.zeros(len(models), dtype=bool)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        """Warn of what is amiss in the models that were given these weights."""
        return ()

    def sum_of_squares(self, resid: Array) -> Array:
        squares = resid**2 if self.levels is None else np.sum(resid**2, axis=-1)
        return np.sum(squares, axis=-1) if self.weight is None else squares @ self.weight

    @property
    def tss(self) -> float:
        """The denominator of R², or NaN where that means nothing."""
        return float(self.sum_of_squares(self.endog - np.average(self.endog, 0, self.weight)))

    def shares_of_variance(self, models: Models) -> dict[str, Array]:
        """Those of the `statistics` that need no pass over the rows: a mixed model's R², or I²."""
        return {}

    def statistics(self, models: Models) -> dict[str, Array]:
        """Columns for the table of models: `ssr`, `rsquared` and whatever else the family has."""
        if self.no_residuals:
            return {}
        estimator, rows, ssr = self.estimator(), self.prediction_rows(), np.empty(len(models))
        for part in chunks(len(models), self.endog.size, 2**20):
            ssr[part] = self.sum_of_squares(self.endog - estimator.means(models[part], rows))
        return {"ssr": ssr, "rsquared": 1 - ssr / self.tss}

    # Each model's estimates and predictions

    @abstractmethod
    def estimator(self) -> Estimator:
        """The usual estimates of each model, under `covariance`."""

    @abstractmethod
    def coordinates(self, combinations: Array) -> Array:
        """Linear functions of the coefficients, as functions of the parameter vector."""

    def coefficient_coordinates(self) -> Array:
        """The coefficients in `names`, as functions of the vector."""
        return self.coordinates(np.eye(len(self.names)))

    def family_coordinates(self) -> Array:
        """The parameters in `family_names`, as functions of the vector. They lead it."""
        return np.eye(len(self.family_names), self.n_kept + self.layout.n_optional)

    @property
    def coefficient_scales(self) -> list[PredictorScale]:
        """The `predictor_scale` of each coefficient. A family with two equations may have two."""
        return [self.predictor_scale] * len(self.names)

    @property
    def kept_mask(self) -> Array:
        """Mask of the coefficients that are in every model."""
        return self.positions < self.n_kept

    def parameter_mask(self, models: Models) -> Array:
        """By model, the mask of the parameters that it has."""
        return np.hstack([np.ones((len(models), self.n_kept), bool), models.columns])

    def coefficient_mask(self, models: Models) -> Array:
        """Mask of the coefficients that any of the models has."""
        return np.asarray(self.parameter_mask(models)[:, self.positions].any(axis=0))

    @abstractmethod
    def prediction_rows(self, data: Any = None, models: Models | None = None) -> PredictionRows:
        """The user's new rows, or those of the sample.

        If only some `models` will predict at them, new rows need only what those models read.
        """

    def mean_name(self, response: str) -> str:
        """What a prediction is, given what to call the response."""
        if self.levels is not None:
            return f"probability of each level of {response}"
        return f"{'probability' if self.bounds == (0, 1) else 'mean'} of {response}"

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        """An empty sum of the models' means, for effects. A fitter that `is_linear` needs none."""
        raise NotImplementedError

    def unidentified(self, rows: Array) -> Array:
        """NaN for each function of the parameters that the full model leaves open, else 0."""
        return np.zeros(len(rows))

    def check_mean(self) -> None:
        """Refuse if the models give no more than a linear predictor."""
        return

    def link_scale(self, predictions: Predictions) -> tuple[Array, Array]:
        """Each prediction and its variance, on the scale where its interval is symmetric."""
        return predictions.linear, predictions.linear_var

    def marked(self, rows: PredictionRows, choice: RandomEffectsChoice) -> PredictionRows:
        """The same rows, to be predicted with their groups' effects or on average over them."""
        require(self, RandomPart, f"random_effects={choice!r}", "a term such as (1 | g)")
        return replace(rows, random_effects=choice)

    def with_effect_variance(self, rows: PredictionRows) -> PredictionRows:
        """The same rows as new outcomes, with the `effect_variance` that only those need."""
        return replace(rows, are_outcomes=True)

    def inverse_link(self, linear: Array) -> Array:
        """The mean at an end of an interval on that scale."""
        return linear

    @abstractmethod
    def submodel(self, model: Models | None) -> Any:
        """One candidate, or the full model, as results in statsmodels' manner."""

    # The full model, whose intervals are the default

    @property
    def interval_method(self) -> str:
        """What a model's intervals are by, if not by its usual estimates and errors."""
        return ""

    def interval_estimates(self, model: Models, rows: Array) -> LinearEstimates:
        """One model's linear functions, as its intervals and tests take them."""
        estimates = self.estimator().project(model, rows)
        return estimates._replace(df=self.covariance.df(estimates.df))

    @property
    @abstractmethod
    def has_full(self) -> bool:
        """Whether the model with every column can be fitted."""

    @property
    @abstractmethod
    def full_candidate(self) -> Models:
        """The model whose columns are a basis of them all."""

    @abstractmethod
    def full_estimates(self, rows: Array) -> LinearEstimates:
        """Linear functions of the parameters; NaN for those that it does not identify."""

    @abstractmethod
    def full_predictions(self, rows: PredictionRows) -> Predictions: ...


def require(fitter: Fitter, kind: type[Needed], what: str, instead: str) -> Needed:
    """The fitter's part of this kind, or the fitter itself if `kind` is a kind of fitter.

    If there is none, refuse `what` and advise `instead`.
    """
    provider = getattr(fitter, kind.attribute) if issubclass(kind, Part) else fitter
    if isinstance(provider, kind):
        return provider
    if kind.needs_design and not fitter.needs_design:
        instead = "ModelAverage.from_formulas"
    raise kind.error(
        f"{what} needs {kind.description}, so it does not go with these models "
        f"({fitter.title}). Use {instead}."
    )


def with_random_effects(
    fitter: Fitter, rows: PredictionRows, wanted: RandomEffectsChoice
) -> PredictionRows:
    """The rows, marked with what the user's `random_effects` asks for."""
    if isinstance(wanted, str):
        check_choice("random_effects", wanted, ("average",), also="True or False")
    else:
        check_flag("random_effects", wanted)
    if not wanted:
        return rows
    return fitter.marked(rows, wanted if isinstance(wanted, str) else True)
