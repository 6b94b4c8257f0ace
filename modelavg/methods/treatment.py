"""One effect and many controls: weights that allow for confounding.

A control that predicts the treatment strongly and the response weakly is dropped by any criterion
of fit, and its absence biases the effect. So the treatment is first averaged on the same
candidates, and a control's inclusion there, q, gives it a claim to be in the outcome's equation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.base import Candidates, Space
from modelavg.candidates.listed import ListedSpace
from modelavg.candidates.priors import (
    Bernoulli,
    LogPrior,
    ModelPrior,
    OrthonormalTerms,
    Uniform,
    describe,
)
from modelavg.candidates.subsets import AllSubsets
from modelavg.candidates.term_groups import Models, TermGroups, make_term_groups
from modelavg.design import Design
from modelavg.design.coding import Term
from modelavg.design.equations import with_intercept
from modelavg.design.precision import SINGLE, is_single
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter, precision
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.two_stage.stages import INSTRUMENTS
from modelavg.exceptions import InferenceWarning, listing, silenced, warn
from modelavg.families.least_squares import LeastSquares
from modelavg.methods import checks
from modelavg.methods.base import Confounding, Method, Weighting, log_prior, space_of
from modelavg.methods.bayes import BMA
from modelavg.methods.defaults import Inference
from modelavg.methods.fixed import Fixed
from modelavg.methods.information import InformationCriterion
from modelavg.methods.select import Select
from modelavg.methods.wald import WaldCriterion
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights, RankedModels, explicit_weights, normalised

#: An inclusion within this of 1 is 1 but for rounding.
_CERTAIN = 1e-12
_NOT_SPARSE = (
    "The controls that the average leaves out seem to predict the treatment together, and they are "
    "too many for the rows to adjust for. The effect may be biased by many standard errors. Use "
    "fewer controls, or summaries of them such as principal components."
)


@dataclass(frozen=True)
class Treatment:
    """The terms whose effect is wanted, and all that the model keeps, by position."""

    terms: tuple[int, ...]
    kept: frozenset[int]
    #: Those terms and the ones that are made from them, which are no controls.
    derived: frozenset[int]
    #: The first sample, before a family of several equations widens it.
    design: Design
    #: A resample's covariance, where the outcome's fitter has been given the plain one.
    covariance: Covariance | None = None

    @classmethod
    def of(cls, terms: Sequence[int], design: Design, fitter: DesignFitter) -> Treatment:
        if not terms or max(terms) >= len(design.terms):
            raise ValueError("treatment must name terms of the main formula, not its intercept.")
        if fitter.design.weight_type == "sampling":
            design = design.with_sampling_weights()
        derived = _derived_terms(terms, design, fitter)
        treatment = cls(tuple(sorted(set(terms))), fitter.layout.kept, derived, design)
        treatment._coefficient_names(fitter)
        return treatment

    def weigh(
        self,
        method: Method,
        candidates: Candidates,
        fitter: DesignFitter,
        space: Space,
        settings: FitSettings,
    ) -> Weighting:
        """Average the treatment's equation, and then the outcome's by `method`."""
        if fitter.layout.kept != self.kept:  # an earlier fit kept its own confounders
            fitter, space = self._keeping(self.kept, candidates, fitter)
        names, takes_prior = self._coefficient_names(fitter), _takes_prior(method)
        if takes_prior and has_many_controls(fitter, space):
            method, candidates, space = _made_sparse(method, candidates, fitter, space)
        with silenced():
            inclusion, chosen, is_dense = self._first_step(candidates, fitter, space, settings)
        has_own_interval = takes_prior or isinstance(method, Select)
        record = Confounding(
            fitter, space, self.terms, names, inclusion, has_own_interval, is_dense, self.derived
        )
        if isinstance(method, Select):
            weighting = _double_selection(method._weigh(fitter, space, settings), space, chosen)
            how = "The model is the union of the two equations' choices."
        elif isinstance(method, Fixed):
            weighting = method._weigh(fitter, space, settings)
            how = "But given or equal weights take no account of that."
        elif takes_prior and not space.adaptive:
            method = _with_adjusted_prior(method, fitter, space, inclusion)
            weighting = method._weigh(fitter, space, settings)
            how = "A control with inclusion q there has its prior p raised to q + (1 - q)p."
        else:
            fitter, space = self._with_confounders(candidates, fitter, space, inclusion > 0.5)
            weighting = method._weigh(fitter, space, settings)
            how = "A control with inclusion over 1/2 there is in every model."
        what = "and the instruments were" if INSTRUMENTS in self.design.equations else "was"
        note = (
            f"The treatment {what} first averaged on the same controls. {how} Only observed "
            "controls are adjusted for, and none may be a mediator."
        )
        if has_many_controls(record.fitter, record.space):
            note += " Of so many controls, few are taken to matter."
            if is_dense and not fitter.has_full:
                note += " " + warn(_NOT_SPARSE, InferenceWarning)
        return replace(weighting, space=space, confounding=record, notes=(note, *weighting.notes))

    def _coefficient_names(self, fitter: DesignFitter) -> tuple[str, ...]:
        terms = [self.design.terms[term].name for term in self.terms]
        if dropped := [term for term in terms if term not in fitter.coefficient_terms]:
            raise ValueError(
                f"The treatment {listing(dropped)} is constant, or explained by the kept terms or "
                "the absorbed effects, so it has no effect to estimate. Take those out."
            )
        coefficients = zip(fitter.names, fitter.coefficient_terms)
        return tuple(name for name, term in coefficients if term in terms)

    def _design_of(self, fitter: DesignFitter) -> Design:
        """`design` on the fitter's rows, with its response."""
        design, positions = self.design, fitter.design.positions
        if positions is not design.positions:
            design = design.take(np.searchsorted(design.positions, positions))
        return replace(design, endog=fitter.design.endog)

    def _first_step(
        self, candidates: Candidates, fitter: DesignFitter, space: Space, settings: FitSettings
    ) -> tuple[Array, Array, bool]:
        """By group: the largest inclusion in any of the treatment's equations, and whether the
        best model of any has it. Last, whether any rejects the sparse prior."""
        settings = replace(
            settings, search="auto", retain=1, share=1.0, proves=False, averages=False
        )
        covariance, is_sparse = (
            self.covariance or fitter.covariance,
            has_many_controls(fitter, space),
        )
        by_term, is_dense = np.zeros((2, len(self.design.terms))), False
        for name, equation in self._equations(fitter):
            among = _same_candidates(candidates, space, equation)
            weights = _average(equation, covariance, among, settings, is_sparse)
            if name and equation.exact_fits(weights.best)[0]:
                controls = listing(among.term_groups.term_names(weights.best)[0])
                raise ValueError(
                    f"The controls {controls} determine "
                    f"the treatment {name!r}, so its effect is not identified. Take one out."
                )
            # Against the clear predictors alone: those picked by luck would hide the others.
            clear = among.term_groups.models(weights.inclusion[None] > 0.99)
            is_dense |= is_sparse and _leaves_out_predictors(equation, clear)
            by_group = np.pad([weights.inclusion, weights.best.members[0]], ((0, 0), (0, 1)))
            by_term = np.maximum(by_term, by_group[:, among.term_groups.of_term])
        largest = np.zeros((2, len(space.term_groups)))
        for term_group, terms in enumerate(space.term_groups.terms):
            positions = [like for term in terms for like in self._like(fitter, term)]
            largest[:, term_group] = by_term[:, positions].max(axis=1, initial=0)
        return largest[0], largest[1] > 0, is_dense

    def _like(self, fitter: DesignFitter, position: int) -> list[int]:
        """A term itself; or for one of a second equation, such as the zeros', its like."""
        if position < len(self.design.terms):
            return [position]
        variables = fitter.layout.terms[position].variables
        return [j for j, term in enumerate(self.design.terms) if term.variables == variables]

    def _equations(self, fitter: DesignFitter) -> Iterator[tuple[str, DesignFitter]]:
        """Least squares on the controls: of each column of the treatment, with its name, and of
        each instrument."""
        design = self._design_of(fitter)
        design = design if fitter.has_intercept else with_intercept(design)
        sample, treatments = design.sample, [design.terms[term] for term in self.terms]
        columns = [column for term in treatments for column in term.columns]
        responses = [(design.columns[column], sample.exog[:, column]) for column in columns]
        if INSTRUMENTS in sample.equations:
            responses += [("", column) for column in sample.equations[INSTRUMENTS].T]
        weight = sample.weight if sample.trials is None else precision(sample)
        sample = replace(sample, weight=weight, offset=None, trials=None)
        kept = frozenset(term for term in self.kept if term < len(design.terms))

        def without(terms: frozenset[int]) -> Design:
            """A column of zeros is dropped, and leaves each term its position."""
            exog = sample.exog.copy(order="K")
            for position, term in enumerate(design.terms):
                if position in terms:
                    exog[:, term.columns] = 0.0
            return replace(design, sample=replace(sample, exog=exog))

        controls = without(self.derived)
        for name, response in responses:
            if np.ptp(response) and (name or not _is_absorbed(fitter, response)):
                yield name, LeastSquares()._bind(replace(controls, endog=response), kept)
        # An optional square or interaction would hide the confounders above. Yet leaving it out
        # moves the treatment's coefficient as they do, so it has an equation too.
        optional = {
            term
            for term in self.derived - self.kept
            if term < len(design.terms) and design.terms[term].name in fitter.coefficient_terms
        }
        for _, response in responses[: len(columns)] if optional else ():
            if np.ptp(response):
                wider = replace(without(self.derived - optional), endog=response)
                equation = LeastSquares()._bind(wider, kept)
                # A term that holds the treatment itself, as a spline does, cannot be forced in.
                if not (fitter.has_full and equation.exact_fits(equation.full_candidate)[0]):
                    yield "", equation

    def _with_confounders(
        self, candidates: Candidates, fitter: DesignFitter, space: Space, confounders: Array
    ) -> tuple[DesignFitter, Space]:
        """The fitter and the candidates, with some term groups in every model."""
        if not confounders.any():
            return fitter, space
        controls = _listing(space.term_groups, confounders)
        why = f"The controls {controls} predict the treatment, so are kept."
        if isinstance(space, ListedSpace) and space.title == "listed":
            if not (holds := np.all(space.models.members[:, confounders], axis=1)).any():
                raise ValueError(f"{why} No candidate holds them all. Add one, or use fit('bic').")
            return fitter, replace(space, models=space.models[np.flatnonzero(holds)])
        terms = [
            term
            for term_group in np.flatnonzero(confounders)
            for term in space.term_groups.terms[term_group]
        ]
        try:
            kept = candidates._kept(fitter.layout.formula, [*self.kept, *terms])
            return self._keeping(kept, candidates, fitter)
        except ValueError as error:
            raise ValueError(f"{why} {error}") from None

    def _keeping(
        self, kept: frozenset[int], candidates: Candidates, fitter: DesignFitter
    ) -> tuple[DesignFitter, Space]:
        with silenced():  # the first fitter has given these warnings
            other = fitter.family._bind(self._design_of(fitter), kept)
            other.quasi = fitter.quasi
            return other.with_covariance(fitter.covariance), space_of(candidates, other)


def _derived_terms(
    treatments: Sequence[int], design: Design, fitter: DesignFitter
) -> frozenset[int]:
    """The treatment's terms, and those that read them, as a square or an interaction does.

    But x is not made from ``I(x > 0)``: of one variable, a term with more values is a control.
    """

    def n_values(term: Term) -> int:
        return len(pd.DataFrame(design.sample.exog[:, term.columns]).drop_duplicates())

    def is_made_from(position: int, source: int) -> bool:
        term, treatment = fitter.layout.terms[position], design.terms[source]
        if position in treatments or not term.reads(treatment):
            return position in treatments
        if term.variables != treatment.variables or position >= len(design.terms):
            return True
        return n_values(design.terms[position]) <= n_values(treatment)

    positions = range(len(fitter.layout.terms))
    return frozenset(j for j in positions for source in treatments if is_made_from(j, source))


def has_many_controls(fitter: DesignFitter, space: Space) -> bool:
    """Whether the controls would take over half the degrees of freedom, and are not listed."""
    layout = fitter.layout
    return (
        space.subsets is not None or space.adaptive
    ) and layout.n_optional > layout.max_width / 2


def for_many_controls(usual: Inference, fitter: DesignFitter, space: Space) -> Inference:
    """The default method with many controls: BMA, or under robust errors BIC."""
    if not has_many_controls(fitter, space) or fitter.pseudo_likelihood:
        return usual
    if usual.reason and usual.covariance.groups is None:  # it answers a fault of the likelihood
        return usual
    has_posterior = isinstance(fitter, LinearFitter) or fitter.information is not None
    method = BMA() if has_posterior and not usual.covariance.robust else InformationCriterion("bic")
    return Inference(method, usual.covariance, "the controls are many for the rows")


def _sparse_prior(space: Space) -> ModelPrior:
    """It expects the root of n controls, about as many as double selection can bear."""
    return Bernoulli(min(space.term_groups.layout.nobs**0.5 / max(len(space.term_groups), 1), 0.5))


def _is_absorbed(fitter: DesignFitter, column: Array) -> bool:
    """Whether the absorbed effects explain a column, but for its rounding."""
    left = fitter.absorption.residuals(column[:, None])
    rounding = SINGLE * np.linalg.norm(column) if is_single(column) else 0.0
    return bool(np.linalg.norm(left) <= 1e-8 * np.linalg.norm(column - column.mean()) + rounding)


def _takes_prior(method: Method) -> bool:
    return hasattr(method, "model_prior") and method._uses_likelihood


def _made_sparse(
    method: Any, candidates: Candidates, fitter: DesignFitter, space: Space
) -> tuple[Method, Candidates, Space]:
    """A sparse prior for the uniform one, and a bound on the size if models could fit exactly."""
    if method.model_prior == Uniform():
        method = replace(method, model_prior=_sparse_prior(space))
    if isinstance(candidates, AllSubsets) and not space.bounded and checks.saturated(fitter):
        most = int(fitter.layout.max_width / 4 / space.term_groups.widths.mean())
        candidates = replace(candidates, max_size=max(most, candidates.min_size))
        space = space_of(candidates, fitter)
    return method, candidates, space


def _average(
    equation: DesignFitter,
    covariance: Covariance,
    space: Space,
    settings: FitSettings,
    sparse: bool,
) -> ModelWeights:
    """The weights in one of the treatment's equations."""
    if sparse:
        return BMA(model_prior=_sparse_prior(space))._weigh(equation, space, settings).weights
    if covariance.groups is not None or equation.pseudo_likelihood:
        # With too few clusters there are no Wald statistics. Counting rows keeps more controls.
        with suppress(ValueError):
            robust = equation.with_covariance(covariance)
            return WaldCriterion("aic")._weigh(robust, space, settings).weights
    return InformationCriterion("aic")._weigh(equation, space, settings).weights


def _leaves_out_predictors(equation: DesignFitter, model: Models) -> bool:
    """The F test, at 10%, of all the columns that a model lacks. Without a full model it is the
    score test, at 5%, since a false alarm then costs the whole answer and not a wider interval."""
    from scipy.special import fdtrc

    full, regression = equation.full_candidate, equation.regression
    n_left_out, df = full.widths[0] - model.widths[0], regression.max_width + 1 - full.widths[0]
    if n_left_out < 1:
        return False
    if df < 1:
        return _score_test(regression, model.columns[0]) < 0.05
    ratio = regression.rss(model.columns)[0] / regression.rss(full.columns)[0]
    return bool(fdtrc(n_left_out, df, (ratio - 1) * df / n_left_out) < 0.1)


def _score_test(regression: SubsetRegression, held: Array) -> float:
    """The p-value that the other columns, however many, all have slopes of 0 (Goeman, van de Geer
    and van Houwelingen 2006). The residual's mean squared correlation with them is then that of a
    random direction, and is taken as a gamma with the same two moments."""
    from scipy.special import gammaincc

    matrix, df = regression.matrix, regression.max_width + 1 - held.sum()
    basis = np.linalg.qr(matrix[:, :-1][:, held])[0]
    rest = matrix[:, np.append(~held, True)]
    rest = rest - basis @ (basis.T @ rest)
    lengths = np.linalg.norm(rest, axis=0)
    rest /= np.where(lengths > regression.tolerance, lengths, np.inf)
    kernel, resid = rest[:, :-1] @ rest[:, :-1].T, rest[:, -1]
    mean = np.trace(kernel) / df
    variance = 2 * max(np.sum(kernel**2) / df - mean**2, 1e-12) / (df + 2)
    return float(gammaincc(mean**2 / variance, resid @ kernel @ resid * mean / variance))


def _same_candidates(candidates: Candidates, space: Space, equation: DesignFitter) -> Space:
    """The candidates in the treatment's equation, where some listed ones may coincide."""
    if space.title != "listed":
        return space_of(candidates, equation)
    layout, models = equation.layout, space.all_models()
    term_groups, _ = make_term_groups(
        layout, layout.formula.groups(), [set() for _ in layout.terms]
    )
    in_outcome = [space.term_groups.of_term[terms[0]] for terms in term_groups.terms]
    members = np.pad(models.members, ((0, 0), (0, 1)))[:, in_outcome]
    columns = term_groups.models(members).columns
    columns = columns if layout.listed_columns is None else layout.listed_columns
    distinct = np.sort(np.unique(np.pad(columns, ((0, 0), (0, 1))), axis=0, return_index=True)[1])
    return ListedSpace(term_groups, Models(members, columns)[distinct], space.title)


@dataclass(frozen=True, repr=False)
class _AdjustedPrior(ModelPrior):
    """A prior that has been worked out for one space."""

    prior: LogPrior
    description: str

    def _log_prior(self, term_groups: TermGroups, columns: OrthonormalTerms) -> LogPrior:
        return self.prior

    def _describe(self) -> str:
        return f"{self.description}, adjusted"


def _with_adjusted_prior(method: Any, fitter: DesignFitter, space: Space, q: Array) -> Method:
    """Multiply each group's prior odds so that its inclusion p becomes q + (1 − q)p."""
    prior = log_prior(method.model_prior, fitter, space)
    p = np.maximum(_prior_inclusion(prior, space), _CERTAIN)
    bonus = np.log1p(q / (np.maximum(1 - q, _CERTAIN) * p))
    # No finite odds make a term certain, but these outweigh any criterion's penalty.
    bonus += (1 - q < _CERTAIN) * space.term_groups.widths * np.log(fitter.nobs)
    if prior.by_model is not None:
        prior = replace(prior, by_model=prior.by_model + space.all_models().members @ bonus)
    elif len(bonus):
        prior = replace(prior, by_group=bonus if prior.by_group is None else prior.by_group + bonus)
    adjusted: Method = replace(
        method, model_prior=_AdjustedPrior(prior, describe(method.model_prior))
    )
    return adjusted


def _prior_inclusion(prior: LogPrior, space: Space) -> Array:
    """Each group's prior inclusion, before any constraints on the candidates and any dilution."""
    from scipy.special import expit, gammaln

    if prior.by_model is not None:
        return np.asarray(normalised(prior.by_model) @ space.all_models().members)
    if prior.by_group is not None:
        return np.asarray(expit(prior.by_group))
    sizes = np.arange((count := len(space.term_groups)) + 1)
    log_sizes = prior.total(sizes, None) - gammaln(sizes + 1) - gammaln(sizes[::-1] + 1)
    return np.full(count, normalised(log_sizes) @ sizes / max(count, 1))


def _double_selection(weighting: Weighting, space: Space, chosen: Array) -> Weighting:
    """The outcome's choice, with the groups that the treatment's equations chose."""
    weights, term_groups = weighting.weights, space.term_groups
    if not (added := chosen & ~weights.best.members).any():
        return weighting
    members = weights.best.members | added
    union = Models(members, weights.best.columns | term_groups.models(added).columns)
    if space.subsets is not None:
        is_allowed = not space.subsets.constraints.clashes[np.ix_(members[0], members[0])].any()
    elif space.adaptive:
        is_allowed = True
    else:  # the smallest candidate that holds them all
        models = space.all_models()
        models = models[np.flatnonzero((models.members >= members).all(axis=1))]
        is_allowed, union = len(models) > 0, models[np.argsort(models.widths, kind="stable")[:1]]
    if not (is_allowed and weighting.fitter.is_fitted(union)[0]):
        raise ValueError(
            f"Double selection needs {_listing(term_groups, members[0])} in one model, and no "
            "candidate that can be fitted holds them. Add one, or use fit('bic'), which averages."
        )
    every = RankedModels(union, np.ones(1))
    one = explicit_weights(every, weights.n_models, False, 1, weights.notes)
    one = replace(one, search=weights.search, n_scored=weights.n_scored)
    explanation = f"In the outcome's equation: {weighting.explanation}"
    return replace(weighting, title="double selection", explanation=explanation, weights=one)


def _listing(term_groups: TermGroups, mask: Array) -> str:
    return listing(term_groups.names[term_group] for term_group in np.flatnonzero(mask))
