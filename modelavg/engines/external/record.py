"""What averaging needs of one fit, in the same terms for every kind of model."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design.environment import dumps
from modelavg.distributions.base import Distribution, ZeroPart
from modelavg.distributions.links import Link
from modelavg.engines.base import Fitter
from modelavg.engines.external.responses import Response
from modelavg.engines.predictor_scale import PredictorScale


@dataclass(frozen=True)
class FittedSample:
    """The rows behind a fit."""

    response: str
    endog: Array
    #: None where the data had no labels.
    index: pd.Index | None
    precision: Array
    trials: Array
    frequency: Array
    #: How many of the first periods have no prediction.
    skipped: int = 0
    #: The "offset", and the log of the "exposure", where the model has them.
    offsets: Mapping[str, Array] = field(default_factory=dict)
    #: The raw data, if a formula read them.
    frame: pd.DataFrame | None = None
    #: Codes of the groups whose rows the model, or its covariance, ties together: (ways, rows).
    groups: Array | None = None
    #: Whether `frequency` holds sampling weights, and so counts no rows.
    is_weighted_sample: bool = False

    @property
    def weight(self) -> Array:
        """All that multiplies a row's squared error."""
        return self.precision * self.trials * self.frequency


class Regressor(NamedTuple):
    """The column behind a coefficient. Without a name it cannot be found in new rows."""

    name: str | None
    values: Array


class Origin(NamedTuple):
    """A candidate in the fitter that can estimate and predict with it."""

    fitter: Fitter
    model: Models
    #: Where its coefficients are among the fitter's `names`.
    coefficients: Array


@dataclass(frozen=True)
class FittedModel:
    results: Any
    #: The kind of model, and its formula or order where the terms do not tell it.
    kind: str
    label: str
    #: The coefficients, and the term of each: "" for an intercept.
    names: list[str]
    terms: list[str]
    #: The coefficients, and then the parameters in `family_names`.
    params: Array
    cov: Array
    #: None where only the estimates are known.
    sample: FittedSample | None
    nobs: int | None
    family_names: tuple[str, ...] = ()
    cov_type: str = "nonrobust"
    #: Whether that covariance takes each row to be one period after the row before.
    has_lagged_rows: bool = False
    converged: bool = True
    #: The degrees of freedom of its part of a mixture, and of its own intervals.
    df: float = np.inf
    interval_df: float = np.inf

    llf: float = np.nan
    #: Why criteria cannot use `llf`, as a sentence that goes on from the model's name.
    no_likelihood: str = ""
    #: Why `llf` gives estimates but no evidence, as `Fitter.pseudo_likelihood`.
    pseudo_likelihood: str = ""
    quantile: float | None = None
    #: Every estimated parameter, and how many of them statsmodels' AIC leaves out: the scale of
    #: OLS, but not that of a mixed model. None where the user did the counting.
    n_params: int = 0
    uncounted: int | None = 0
    #: The n of the criteria, if it is not `nobs`.
    criterion_nobs: int | None = None
    #: Whether the residuals are rounding error.
    exact: bool = False

    #: What must agree between fits for their coefficients to be averaged, and for their
    #: likelihoods to be compared. A key says what it is, in the plural.
    form: Mapping[str, Any] = field(default_factory=dict)
    conditions: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: For a table's heading, as `Fitter.facts`.
    facts: tuple[tuple[str, str | float], ...] = ()

    #: By coefficient, where it has one.
    regressors: Mapping[str, Regressor] = field(default_factory=dict)
    #: None for a fit that predicts nothing, and for ours, which have only a `link`.
    response: Response | None = None
    link: Link | None = None
    #: The error variance, or a GLM's scale.
    scale: float = np.nan
    #: Whether the link, the variance function and the rows' weights give its estimating equations.
    is_glm: bool = False
    predictor_scale: PredictorScale = PredictorScale.UNKNOWN
    #: The categories of the response, each of which has a prediction.
    levels: pd.Index | None = None
    no_residuals: str = ""
    #: As `Distribution.zero_part`.
    zero_part: ZeroPart | None = None
    #: For a time series: the means and variances of some steps, given the `future` values of these
    #: regressors. For no steps, those of the sample, one step ahead.
    forecast: Callable[[int, pd.DataFrame], tuple[Any, Any]] | None = None
    future: tuple[str, ...] = ()
    #: For a Markov-switching model: each period's probability of each regime.
    regimes: Array | None = None
    #: For a candidate of ours. `results` is then None, unless the user gave its submodel.
    origin: Origin | None = None
    #: The user's name for the average that it was a candidate of.
    family_label: str = ""

    def __reduce_ex__(self, protocol: Any) -> Any:
        """statsmodels would drop a formula's coding and make it again on loading. That needs the
        formula's functions at hand, and gives an ordinal model an intercept."""
        if self.origin is not None:
            return super().__reduce_ex__(protocol)
        from statsmodels.base.data import ModelData

        return _unpickled, (dumps(vars(self), whole=(ModelData,)),)

    def row_inputs(self) -> dict[str, Array]:
        """What it was given for each row beside the response and the regressors, by role."""
        inputs = {**self.form, **self.conditions, **self.offsets}
        if (sample := self.sample) is not None:
            inputs |= {"weights": sample.precision * sample.frequency, "trials": sample.trials}
            inputs |= {"groups": sample.groups}
        return {role: values for role, values in inputs.items() if isinstance(values, np.ndarray)}

    @property
    def model(self) -> Any:
        return self.results.model

    @property
    def is_least_squares(self) -> bool:
        if self.origin is not None:
            return bool(getattr(self.origin.fitter, "has_linear_estimates", False))
        return self.kind in ("OLS", "WLS")

    @property
    def distribution(self) -> Distribution | None:
        return None if self.response is None else self.response.distribution

    @property
    def offsets(self) -> Mapping[str, Array]:
        return {} if self.sample is None else self.sample.offsets

    @property
    def groups(self) -> Array | None:
        return None if self.sample is None else self.sample.groups

    @property
    def frame(self) -> pd.DataFrame | None:
        return None if self.sample is None else self.sample.frame


def _unpickled(fields: bytes) -> FittedModel:
    return FittedModel(**pickle.loads(fields))


def same(first: Array, second: Array) -> bool:
    """Equal but for rounding, in any units."""
    if first is second or np.array_equal(first, second):
        return True
    slack = 1e-12 * np.max(abs(first), initial=0, where=np.isfinite(first))
    return first.shape == second.shape and np.allclose(first, second, 0, slack, equal_nan=True)
