"""What every family on one of our designs shares: names, scaled columns, rank and new rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, RawVariables, Rows
from modelavg.engines.absorption import dummy_notes, many_dummies
from modelavg.engines.base import Fitter
from modelavg.engines.covariance import Covariance, between_df
from modelavg.engines.estimates import LinearEstimates, PredictionRows, Predictions
from modelavg.engines.full_fit import FullFit
from modelavg.engines.parts import Regressors
from modelavg.engines.reduction import Reduction
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.numerics.subset_regression import SubsetRegression


class Binder(Protocol):
    """What made a fitter, and can make another like it on other rows: its family."""

    @property
    def _absorbs(self) -> bool: ...

    def _bind(self, design: Design, kept: frozenset[int]) -> DesignFitter: ...


class DesignFitter(Fitter):
    """Opens all subsets, the pairs bootstrap, folds and the dilution prior.

    The parameters are the family's own, then the coefficients of the centred, scaled columns, the
    kept ones first.
    """

    description, needs_design = "one design on which the models can be fitted again", True
    design: Design
    #: The optional columns with the kept ones partialled out. They decide each model's rank.
    regression: SubsetRegression
    #: Codes of the groups whose rows depend on each other. Random folds keep them whole.
    clusters: Array | None = None
    #: A warning for a bootstrap that draws them, if they are not quite independent.
    bootstrap_caveat: str | None = None
    #: Whether each model's coefficients are those of `regression`, so the tree can average them.
    has_linear_estimates = False
    #: False where a baseline hazard or cut points take the intercept's place. The design keeps
    #: that column, to code factors and to centre on, but it has no parameter.
    has_intercept = True

    def __init__(
        self, family: Binder, reduction: Reduction, family_names: Sequence[str] = ()
    ) -> None:
        design, self.absorption = reduction.source, reduction.absorption
        self.family, self.reduction, self.design = family, reduction, design
        self.response, self.endog, self.nobs = design.response, design.endog, len(design.endog)
        self.weight, self.notes = design.sample.weight, design.notes + reduction.notes
        self.layout, self.regression = reduction.layout(), reduction.regression
        self.family_names, estimable = tuple(family_names), reduction.estimable_columns
        self._n_dropped = int(not self.has_intercept and design.intercept in estimable[:1])
        estimable = estimable[self._n_dropped :]
        self.n_kept = len(family_names) + reduction.n_kept - self._n_dropped
        self.positions = len(family_names) + np.argsort(estimable)
        #: The design's column behind each coefficient.
        self.columns = np.sort(estimable)
        self.names = [design.columns[column] for column in self.columns]
        term_of = {column: term.name for term in design.terms for column in term.columns}
        self.coefficient_terms = [term_of.get(column, "") for column in self.columns]
        self.clusters, self.facts = self.absorption.clusters, self.absorption.facts
        if self.absorption.df:
            self.absorbed_variance = 1 / precision(design.sample).sum()
        if family._absorbs and self.is_linear:
            self.notes += dummy_notes(self.n_many_dummies, len(design.endog))

    @property
    def criterion_nobs(self) -> int:
        return self.nobs - self.absorption.df

    @property
    def pseudo_likelihood(self) -> str:
        if self.design.weight_type == "sampling":
            return "The sample weights are sampling weights."
        return self.quasi

    @cached_property
    def n_many_dummies(self) -> int:
        kept = self.reduction.estimable_columns[: self.reduction.n_kept]
        return many_dummies([self.design.sample.exog[:, column] for column in kept])

    @property
    def has_effects(self) -> bool:
        """Whether fixed effects are estimated, and not conditioned away."""
        return bool(self.n_many_dummies or (self.absorption.df and not self.no_residuals))

    @property
    def sandwich(self) -> Covariance:
        """The default one. A likelihood that ties a group's rows has a score only for the group.

        Fixed effects shrink the residuals, to half their variance with two rows a level.
        """
        if (self.random is not None or self.has_correlated_errors) and self.clusters is not None:
            return Covariance("cluster", {"groups": self.clusters[None]})
        return Covariance("HC1" if self.has_effects else "HC0")

    @property
    def has_sandwich_tests(self) -> bool:
        """Whether `sandwich` gives Wald statistics for the optional columns that can be trusted."""
        if self.row_scores is None or not np.isfinite(self.full_fit().params).all():
            return False
        return not 0 < self.sandwich.n_clusters < 2 * self.layout.n_optional

    def with_covariance(self, covariance: Covariance) -> Any:
        absorbed = self.absorption.df_given(covariance.groups)
        groups = covariance.groups
        df = None if groups is None else between_df(groups, self.design.sample.exog)
        counted = replace(
            covariance, absorbed=absorbed, has_effects=self.has_effects, cluster_df=df
        )
        return super().with_covariance(counted)

    def estimable_exog(self) -> Array:
        """The design, less the columns that were dropped."""
        return self.design.sample.exog[:, self.columns]

    @property
    def regressors(self) -> Regressors:
        return Regressors(self.estimable_exog, self._variables, self._rows_with)

    @abstractmethod
    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        """A regression, and a function of its RSS that is near the log-likelihood plus a constant.

        It should be accurate near the model whose mask of optional columns is `around`.
        """

    @abstractmethod
    def full_fit(self) -> FullFit:
        """The full model's estimates, for Wald statistics. It must have been fitted."""

    def fit_cost(self, n_params: float) -> float:
        """About what one fit costs, in leaves of the tree of least-squares subsets."""
        return max(self.nobs, 200) * max(2, (n_params / 8) ** 2)

    def for_estimates(self, whole: DesignFitter | None = None) -> DesignFitter:
        """Tell a new fitter that its candidates need no covariances, so that their fits may stop
        sooner. They may start from those of the `whole` sample."""
        return self

    def on_rows(self, positions: Array) -> DesignFitter:
        """The same family on some rows of the sample, which may repeat."""
        other = self.family._bind(self.design.take(positions), self.layout.kept)
        other.quasi = self.quasi  # even if these rows happen to be whole
        return other

    def scaled(self, exog: Array) -> Array:
        """Rows over the design's columns, as functions of the parameter vector."""
        scaled, n_family = self.reduction.scaled(exog)[:, self._n_dropped :], len(self.family_names)
        return np.pad(scaled, ((0, 0), (n_family, 0))) if n_family else scaled

    def recoded(self, rows: PredictionRows) -> PredictionRows:
        """The rows, with any change that has been made to `exog` made to `coded` too."""
        coded, start = cast(Rows, rows.coded), len(self.family_names)
        scaling = self.coordinates(np.eye(len(self.columns)))[:, start:]
        change = (rows.exog - self.scaled(coded.exog))[:, start:]
        exog = coded.exog.copy()
        exog[:, self.columns] += np.linalg.solve(scaling.T, change.T).T
        return replace(rows, coded=replace(coded, exog=exog))

    def coordinates(self, combinations: Array) -> Array:
        exog = np.zeros((len(combinations), len(self.design.columns)))
        exog[:, self.columns] = combinations
        return self.scaled(exog)

    def prediction_rows(self, data: Any = None, models: Models | None = None) -> PredictionRows:
        if data is None:
            return self.rows_from(self.design.sample)
        unused = set() if models is None else self.terms_outside(self.coefficient_mask(models))
        return self._new_rows(self.design.encode(data, unused), unused)

    def _variables(self) -> RawVariables:
        """An absorbed factor has no columns to change, so it is none of them."""
        variables = self.design.encoder.variables(self.design.source.frame(), self.design.positions)
        absorbed = self.design.absorbed.values()
        return replace(
            variables, names=tuple(name for name in variables.names if name not in absorbed)
        )

    def _rows_with(self, positions: slice, frame: pd.DataFrame | None) -> PredictionRows:
        rows = self.design.sample.take(positions)
        new = self._new_rows(rows if frame is None else self.design.encoder.recode(frame, rows))
        return new if self.random is None else replace(new, random_effects="average")

    def _new_rows(self, rows: Rows, unused: Collection[str] = ()) -> PredictionRows:
        rows = self.absorption.within_rows(rows)
        needed = np.asarray(self.unsupported(rows).any(axis=0))
        needed[[c for term in self.design.terms if term.name in unused for c in term.columns]] = 0
        if needed.any():
            names = listing(self.design.columns[column] for column in np.flatnonzero(needed))
            warn(
                f"Some new rows are unlike any in the sample in {names}, which the fit had to "
                "drop. Their predictions take that effect to be zero.",
                DataWarning,
            )
        return self.rows_from(rows)

    def terms_outside(self, mask: Array) -> set[str]:
        """The terms that have coefficients, but none of those in `mask`."""
        terms = self.coefficient_terms
        return set(terms) - {term for term, present in zip(terms, mask) if present}

    def held_out(self, design: Design) -> Design:
        """Rows that `on_rows` left out, as they are to be predicted; NaN in any that cannot be."""
        return self.absorption.held_out(design)

    def with_effect_variance(self, rows: PredictionRows) -> PredictionRows:
        variance = self.absorption.variance(rows.coded)
        return replace(rows, effect_variance=variance, are_outcomes=True)

    def rows_from(self, rows: Rows) -> PredictionRows:
        """Rows in the design's columns, ready to predict at."""
        rows = self.design.as_outcomes(self.absorption.within_rows(rows))
        offset = np.zeros(len(rows.index)) if rows.offset is None else rows.offset
        missing = np.isnan(rows.exog).any(axis=1) | np.isnan(offset)
        exog = np.where(missing[:, None], 0.0, rows.exog) if missing.any() else rows.exog
        weight = precision(rows)
        multiplier = 1 / np.where(weight > 0, weight, np.nan)
        scaled, offset = self.scaled(exog), np.nan_to_num(offset)
        return PredictionRows(scaled, offset, multiplier, missing, rows.index, rows)

    def unsupported(self, rows: Rows) -> Array:
        """By row and design column: whether the row needs that column, which was dropped."""
        return self.reduction.unsupported(self.absorption.within_rows(rows).exog)

    def confounded(self, original: DesignFitter) -> Array:
        """Mask of the coefficients that mean something else than in `original`, whose sample
        had columns that this one lacks."""
        confounded, known = np.zeros(len(self.names), dtype=bool), set(original.names)
        for column, alias in self.reduction.aliases.items():
            if self.design.columns[column] in known:
                rows = self.reduction.scaled(np.eye(len(self.design.columns))[self.columns])
                shift = abs(rows @ alias) / np.linalg.norm(rows, axis=1)
                confounded |= shift > 1e-6 * abs(alias).max()
        return confounded

    @property
    def full_candidate(self) -> Models:
        return Models.of_columns(self.regression.basis[None])

    @property
    def has_full(self) -> bool:
        return bool(self.is_fitted(self.full_candidate)[0])

    def unidentified(self, rows: Array) -> Array:
        columns = np.pad(rows[:, len(self.family_names) :], ((0, 0), (self._n_dropped, 0)))
        return np.where(self.reduction.identified(columns), 0.0, np.nan)

    def full_estimates(self, rows: Array) -> LinearEstimates:
        full = self.interval_estimates(self.full_candidate, rows)
        loc = np.where(np.isinf(full.loc), np.nan, full.loc) + self.unidentified(rows)
        return full._replace(loc=loc)

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        full = self.estimator().predict(self.full_candidate, rows)
        gaps = self.unidentified(rows.exog)[:, None]
        linear, mean = ((values.T + gaps).T for values in (full.linear, full.mean))
        return full._replace(linear=linear, mean=mean, df=self.covariance.df(full.df))

    def checked_candidate(self, model: Models | None) -> tuple[Models, Array]:
        """A candidate that has a fit, by default the full model, and its mask of coefficients."""
        if model is None:
            return self.full_candidate, np.ones(len(self.names), dtype=bool)
        if not self.is_fitted(model)[0]:
            reasons = [reason for reason, mask in self.failures(model).items() if mask[0]]
            why = reasons[0] if reasons else "dependent columns or no residual degrees of freedom"
            raise ValueError(f"That candidate was left out, for {why}. Name one in `weights`.")
        return model, self.coefficient_mask(model)


def precision(rows: Rows) -> Array:
    """Each row's weight, times its trials."""
    weight = np.ones(len(rows.index)) if rows.weight is None else rows.weight
    return weight if rows.trials is None else weight * rows.trials
