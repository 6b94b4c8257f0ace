"""What a weighting rule is, and the record that each returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Candidates, Space
from modelavg.candidates.priors import LogPrior, ModelPrior, prior_on
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import Estimator
from modelavg.engines.least_squares.resampling import BatchSolver
from modelavg.methods.criteria import Criteria
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.paths import orthonormal_terms, ranker_of
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, NoModelWeights


@dataclass(frozen=True)
class Confounding:
    """What the treatment's equation said of the controls."""

    #: The outcome's fitter and candidates, before any confounders were kept.
    fitter: DesignFitter
    space: Space
    #: The positions of the treatment's terms, and the names of its coefficients.
    terms: tuple[int, ...]
    names: tuple[str, ...]
    #: Each term group's inclusion in the treatment's equation.
    inclusion: Array
    #: Whether the average's own mixture is the treatment's default interval.
    has_own_interval: bool
    #: Whether few controls were taken to matter, and the treatment's equation rejects that.
    is_dense: bool
    #: The positions of the terms that are no controls: the treatment's, and those made from them.
    derived: frozenset[int]

    def positions(self, fitter: Fitter) -> Array:
        """Where the treatment's coefficients stand among a fitter's."""
        return np.array([fitter.names.index(name) for name in self.names])


@dataclass(frozen=True)
class Weighting:
    """The weights that a rule found, and what the results should say of them."""

    #: A name for the summary's heading, and a sentence for its notes.
    title: str
    explanation: str
    fitter: Fitter
    weights: ModelWeights
    #: Each model's estimates, if they are not the fitter's usual ones.
    estimator: Estimator | None = None
    #: The columns of the table of models that the summary shows.
    columns: tuple[str, ...] = ("size", "rsquared")
    #: How that table computes AIC, AICc and BIC.
    criteria: Criteria = Criteria()
    #: Further columns for that table, each as a function of the models.
    statistics: Mapping[str, Callable[[Models], Array]] = field(default_factory=dict)
    #: Whether the weights are a posterior, whose own quantiles are then the default interval.
    posterior: bool = False
    #: Whether the root of the variance within and between models is a standard error. It is not
    #: where weights are given or minimise a loss, since those favour models that disagree.
    has_standard_errors: bool = True
    #: Gives the posterior mean of g/(1 + g) under some weights.
    shrinkage: Callable[[ModelWeights], float] | None = None
    #: Whether the data had a say in the weights.
    data_driven: bool = True
    #: Whether rows were held out in whole clusters to find the weights.
    clustered_folds: bool = False
    #: Whether the results also list the models whose positive weight underflows to 0.
    lists_underflow: bool = False
    sigma2: float | None = None
    facts: tuple[tuple[str, str | float], ...] = ()
    notes: tuple[str, ...] = ()
    #: A faster way than fitting each draw, for the wild and residual bootstraps.
    batch_solver: BatchSolver | None = None
    #: With a treatment: its equation, and the candidates, which that may have narrowed.
    confounding: Confounding | None = None
    space: Space | None = None

    @property
    def has_models(self) -> bool:
        """Whether there are weights on the candidates."""
        return not isinstance(self.weights, NoModelWeights)

    @property
    def covariance_name(self) -> str:
        """What the standard errors come from."""
        return "posterior" if self.posterior or not self.has_models else self.fitter.covariance.kind

    @property
    def has_prior(self) -> bool:
        return self.data_driven and self.weights.prior_sizes is not None


class Method(Option, ABC):
    """A weighting rule. The same one serves `ModelAverage.fit` and `average`."""

    @property
    def _clusters(self) -> Any:
        """Labels, or a column's name, whose codes the rule wants in `settings.clusters`."""
        return None

    @property
    def _uses_likelihood(self) -> bool:
        """Whether weights that the data decide take the likelihood at its word."""
        return True

    @property
    def _reads_information(self) -> bool:
        """Whether it needs the curvature of a model's likelihood, and not only its maximum."""
        return False

    def _uses_covariance(self, fitter: Fitter) -> bool:
        """Whether the weights depend on `cov_type`, so that a resample must keep it."""
        return False

    @abstractmethod
    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting: ...


def space_of(candidates: Candidates, fitter: Fitter) -> Space:
    return candidates._space(fitter.layout, ranker_of(fitter))


def log_prior(prior: ModelPrior | ByModel, fitter: Fitter, space: Space) -> LogPrior:
    """The user's `model_prior` on these candidates, in the form that the searches take."""

    def columns() -> SubsetRegression:
        on_design = require(fitter, DesignFitter, "Dilution", "ModelAverage.from_formulas")
        regression = on_design.regression
        matrix = np.pad(orthonormal_terms(regression, fitter.layout), (0, 1))
        matrix[-1, -1] = 1.0  # a regression ends in a response; this one is apart from every column
        return SubsetRegression(matrix, regression.tolerance)

    return prior_on(space, prior, columns)
