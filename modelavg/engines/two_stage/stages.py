"""Which columns are endogenous, the instruments, and the two stages of the full model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design, Term
from modelavg.engines.reduction import Reduction
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.numerics.qr import independent, r_factor, span

#: The role of the excluded instruments among the design's equations.
INSTRUMENTS = "instruments"
#: A scaled column of which others leave less than this has nothing of its own.
_NOTHING = 1e-8


class TwoStages:
    """All columns here are weighted and scaled, with any absorbed effects taken out."""

    def __init__(self, structural: Reduction, declared: Sequence[int]) -> None:
        self.structural, design = structural, structural.source
        endogenous = [c for term in _endogenous_terms(design, declared) for c in term.columns]
        self.is_endogenous = np.isin(structural.estimable_columns, endogenous)
        #: The endogenous parameters, and their names.
        self.endogenous = np.flatnonzero(self.is_endogenous)
        self.names = [design.columns[c] for c in structural.estimable_columns[self.endogenous]]
        #: The regressors, and last y.
        self.data = structural.data()
        included = span(self.data[:, :-1][:, ~self.is_endogenous], structural.tolerance)
        given, excluded, self.notes = _excluded_instruments(structural, included)
        #: An orthonormal basis of the full model's instruments. The excluded ones come last.
        self.instruments, self.n_excluded = np.hstack([included, excluded]), excluded.shape[1]
        self._check_identified()
        #: A row for each regressor, each excluded instrument and y; and their triangular factor.
        self.columns = np.vstack([self.data.T[:-1], given.T, self.data.T[-1:]])
        self.factor = r_factor(self.columns.T)
        #: The reduction of the full model's projected regressors. Only its factor is its own.
        self.second = replace(structural, factor=self._second_factor())

    @property
    def df_first(self) -> int:
        """The residual degrees of freedom of the first stage."""
        return self.structural.effective_nobs - self.instruments.shape[1]

    @property
    def excluded(self) -> Array:
        return self.instruments[:, self.instruments.shape[1] - self.n_excluded :]

    def projected(self) -> Array:
        """The regressors, with the endogenous ones replaced by their first-stage fits."""
        exog = self.data[:, :-1].copy()
        exog[:, self.endogenous] = self.instruments @ (
            self.instruments.T @ exog[:, self.endogenous]
        )
        return exog

    def _second_factor(self) -> Array:
        # A reduction's factor ends in a column of ones, which no estimate reads.
        factor = r_factor(np.column_stack([self.projected(), self.data[:, -1]]))
        return np.pad(factor, (0, 1))

    def structural_rss(self, params: Array) -> Array:
        """‖y − Xb‖² for each row of `params`."""
        factor = self.structural.factor
        rss = np.sum((factor[:, -2] - params @ factor[:, :-2].T) ** 2, axis=1)
        return np.maximum(rss, self.structural.floor)

    def _check_identified(self) -> None:
        names, count = listing(self.names), len(self.names)
        if not count:
            raise ValueError(
                "Every endogenous column was dropped, as constant or explained by the absorbed "
                "effects or the kept terms, so there is nothing to instrument."
            )
        if self.n_excluded < count:
            raise ValueError(
                f"There are {count} endogenous columns ({names}) but only {self.n_excluded} "
                "excluded instruments that the exogenous terms do not explain. Give at least as "
                "many, and keep them out of the formula. A square or an interaction of an "
                "endogenous term is endogenous too: for x:a, add z:a."
            )
        if self.df_first < 1:
            raise ValueError(
                f"There are {self.instruments.shape[1]:,} instruments, with the exogenous terms, "
                f"for {self.structural.effective_nobs:,} rows, so the first stage fits exactly. "
                "Use fewer."
            )
        if not independent(self.excluded.T @ self.data[:, self.endogenous], _NOTHING).all():
            raise ValueError(
                f"Given the exogenous terms, the instruments do not move {names}"
                f"{' apart' if count > 1 else ''}, so the model is not identified. Use other "
                "instruments, and check that no endogenous term is made of the exogenous ones."
            )


def _endogenous_terms(design: Design, declared: Sequence[int]) -> list[Term]:
    """The declared terms, and those that are made from them. No instrument may be."""
    sources = [design.terms[position] for position in declared]
    instruments = design.equations[INSTRUMENTS].terms
    if invalid := [term.name for term in instruments if any(map(term.reads, sources))]:
        raise ValueError(
            f"The instruments {listing(invalid)} are made from an endogenous variable, and so are "
            "endogenous too. To instrument x:a, use z:a."
        )
    return [term for term in design.terms if term in sources or any(map(term.reads, sources))]


def _excluded_instruments(
    structural: Reduction, included: Array
) -> tuple[Array, Array, tuple[str, ...]]:
    """The given instruments that add to the `included` ones, an orthonormal basis of what they
    add, and notes."""
    design = structural.source
    equation, weight = design.equations[INSTRUMENTS], design.sample.weight
    positions = [j for j in range(len(equation.columns)) if j != equation.intercept]
    columns = equation.sample.exog[:, positions]
    kept = structural.estimable_columns[: structural.n_kept]
    if structural.absorption.df or design.intercept in kept:
        columns = columns - columns.mean(axis=0)
        columns[:, np.ptp(columns, axis=0) == 0] = 0.0
    root = 1.0 if weight is None else np.sqrt(weight)[:, None]
    lengths = np.linalg.norm(root * columns, axis=0)
    given = root * structural.absorption.residuals(columns) / np.where(lengths > 0, lengths, 1.0)
    left = given.copy()
    for _ in range(2):  # the second pass restores the digits that the first lost
        left -= included @ (included.T @ left)
    rounding = equation.rounding_errors()[positions] / np.where(lengths > 0, lengths, np.inf)
    useful = independent(r_factor(left), max(_NOTHING, rounding.sum()))
    given, basis = given[:, useful], np.linalg.qr(left[:, useful])[0]
    if useful.all():
        return given, basis, ()
    names = listing(equation.columns[positions[j]] for j in np.flatnonzero(~useful))
    message = (
        f"Dropped the instruments {names}: explained by the exogenous terms, any absorbed effects "
        "or the other instruments."
    )
    return given, basis, (warn(message, DataWarning),)
