"""Normal responses whose errors are correlated, or have known variances."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modelavg._options import Option
from modelavg.design import Design, ExtraInputs, label_columns, label_name
from modelavg.engines.design_fitter import Binder
from modelavg.engines.gaussian.errors import (
    AutoregressiveErrors,
    Errors,
    KnownVariances,
    PagelErrors,
    SpatialErrors,
)
from modelavg.engines.gaussian.fitter import GaussianFitter
from modelavg.engines.random_part import RandomPart
from modelavg.exceptions import listing
from modelavg.families.base import Family


class Correlation(Option, ABC):
    """What the user passes as `correlation`."""

    @property
    @abstractmethod
    def _inputs(self) -> ExtraInputs: ...

    @abstractmethod
    def _errors(self, design: Design) -> Errors: ...


@dataclass(frozen=True, repr=False)
class AR1(Correlation):
    r"""Errors whose correlation falls with the gap in time, within a group.

    .. math:: \operatorname{Corr}(e_i, e_j) = \rho^{|t_i - t_j|}

    Each candidate estimates ``rho`` by maximum likelihood, and the criteria count it. Gaps may be
    uneven. Where they are whole and some are odd, ρ may be negative.

    Parameters
    ----------
    time : str or array
        Numbers, periods or dates. Monthly, quarterly or yearly dates count those, and others
        count days. The rows may be in any order.
    groups : str, array or list, optional
        The independent series, such as subjects. A list of columns is crossed.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import grunfeld
    >>> data, errors = grunfeld.load_pandas().data, ma.AR1("year", "firm")
    >>> model = ma.ModelAverage.from_formula("invest ~ value + capital", data, correlation=errors)
    >>> list(model.fit("aic").family_params.index)
    ['rho', 'Residual Var']
    """

    time: Any = field(hash=False)
    groups: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.time is None:
            raise TypeError("AR1 needs time: a column's name, or a time for each row.")
        self._set("time", copy.deepcopy(self.time))
        self._set("groups", copy.deepcopy(self.groups))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(labels={"time": self.time, "series": self.groups})

    def _errors(self, design: Design) -> Errors:
        groups = None if self.groups is None else label_name(self.groups, "Group")
        return AutoregressiveErrors(design, groups)


@dataclass(frozen=True, repr=False)
class Spatial(Correlation):
    r"""Errors whose correlation falls exponentially with distance.

    .. math:: \operatorname{Corr}(e_i, e_j) = (1 - \text{nugget}) \exp(-d_{ij} / \text{range})

    Each candidate estimates ``range`` and ``nugget`` by maximum likelihood, and the criteria count
    them. The range is sought up to 100 times the largest distance. Rows may share a place, and
    there may be at most 3,000.

    Parameters
    ----------
    coordinates : list of str, or array
        The columns, all in one unit. Distance is Euclidean, so project longitude and latitude.
    """

    coordinates: Any = field(hash=False)

    def __post_init__(self) -> None:
        self._set("coordinates", copy.deepcopy(self.coordinates))
        if not self._inputs.numbers:
            raise ValueError("coordinates is empty. Name the columns, such as ['east', 'north'].")

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(numbers=label_columns(self.coordinates, "coordinates"))

    def _errors(self, design: Design) -> Errors:
        columns = [design.sample.extra[role] for role in self._inputs.numbers]
        return SpatialErrors(design, np.column_stack(columns))


@dataclass(frozen=True, repr=False)
class Pagel(Correlation):
    r"""Errors with a given covariance C, whose off-diagonal is multiplied by λ in [0, 1].

    .. math:: \operatorname{Var}(e) = \sigma^2 \big(\lambda C + (1 - \lambda) \operatorname{diag}
        C\big)

    Each candidate estimates ``lambda`` by maximum likelihood, and the criteria count it. There may
    be at most 5,000 rows.

    Parameters
    ----------
    matrix : DataFrame
        With the same labels on its rows and columns, such as the branch length that each pair of
        species shares. It may have more labels than the data.
    labels : str or array
        Each row's label in `matrix`. Rows are matched by label, never by order.

    References
    ----------
    Pagel (1999), Inferring the historical patterns of biological evolution, *Nature* 401.
    """

    matrix: pd.DataFrame = field(hash=False)
    labels: Any = field(hash=False)

    def __post_init__(self) -> None:
        matrix = self.matrix
        if not isinstance(matrix, pd.DataFrame) or self.labels is None:
            raise TypeError(
                "Pagel matches rows by label, so it needs a DataFrame with the labels as its index "
                "and its columns, and the column of the data that holds them."
            )
        # A file's header is read as text, even where its first column is read as numbers.
        rows, columns = matrix.index.map(str), matrix.columns.map(str)
        if odd := [*rows.symmetric_difference(columns), *rows[rows.duplicated()]]:
            raise ValueError(
                f"Pagel's matrix must have each label once in its index and once in its columns, "
                f"unlike {listing(odd)}. Read a file with index_col=0."
            )
        values = matrix.set_axis(columns, axis=1)[rows].to_numpy(float, copy=True)
        if values.shape[1] != len(values) or not (
            np.isfinite(values).all()
            and (values.diagonal() > 0).all()
            and abs(values - values.T).max() <= 1e-6 * values.max()
        ):
            raise ValueError(
                "Pagel's matrix must be a covariance: finite, symmetric and positive on its "
                "diagonal. For a tree, give the branch length that each pair shares, not their "
                "distance."
            )
        self._set("matrix", pd.DataFrame(values, matrix.index, matrix.index))
        self._set("labels", copy.deepcopy(self.labels))

    def __repr__(self) -> str:
        return f"Pagel(<matrix of {len(self.matrix):,} labels>, labels={self.labels!r})"

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(labels={"labels": self.labels})

    def _errors(self, design: Design) -> Errors:
        return PagelErrors(design, self.matrix)


class GaussianFamily(Family):
    """A normal response with these errors, which may be given random effects."""

    def _errors(self, design: Design) -> Errors:
        return Errors(design)

    def _bind(self, design: Design, kept: frozenset[int]) -> GaussianFitter:
        return GaussianFitter(self, design, kept, self._errors(design), None)

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart
    ) -> GaussianFitter:
        return GaussianFitter(binder, design, kept, self._errors(design), random)


@dataclass(frozen=True)
class CorrelatedErrors(GaussianFamily):
    """What a normal response with `correlation` stands for."""

    correlation: Correlation

    @property
    def _inputs(self) -> ExtraInputs:
        return self.correlation._inputs

    def _errors(self, design: Design) -> Errors:
        return self.correlation._errors(design)


@dataclass(frozen=True, repr=False)
class MetaRegression(Option, GaussianFamily):
    r"""Estimates with known sampling variances, whose true effects vary about the regression.

    .. math:: y_i \sim N(x_i'\beta,\; v_i + \tau^2)

    Each candidate estimates ``tau2`` by maximum likelihood, and the criteria count it. The full
    model's interval is Knapp and Hartung's. ``(1 | study)`` in the formula adds a level, and then
    that interval is by REML, with Satterthwaite's degrees of freedom.

    A new row's distribution is that of its estimate if it has the column `variances`, and
    otherwise that of its true effect.

    Parameters
    ----------
    variances : str or array
        The squared standard errors: a column's name, an expression such as ``"se**2"``, or a value
        for each row.

    References
    ----------
    Knapp and Hartung (2003), Improved tests for a random effects meta-regression with a single
    covariate, *Statistics in Medicine* 22. Higgins and Thompson (2002), Quantifying heterogeneity
    in a meta-analysis, *Statistics in Medicine* 21.
    """

    variances: Any = field(hash=False)

    def __post_init__(self) -> None:
        if self.variances is None:
            raise TypeError("MetaRegression needs variances, such as 'vi' or 'se**2'.")
        self._set("variances", copy.deepcopy(self.variances))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(numbers={"variances": self.variances})

    def _errors(self, design: Design) -> Errors:
        variances = design.sample.extra["variances"]
        if design.sample.weight is not None:
            raise ValueError(
                "MetaRegression weighs the rows by their variances, so it takes no sample_weight. "
                "For several estimates from one study, add (1 | study) to the formula."
            )
        if (bad := variances <= 0).any():
            raise ValueError(
                f"variances must be positive, but is {variances[bad][0]:g} in row "
                f"{design.sample.index[bad].tolist()[0]!r}. Correct or remove such rows."
            )
        return KnownVariances(design)
