"""Cumulative link models of an ordered response."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import with_intercept
from modelavg.engines.estimates import CandidateFits, LinearIndices, PredictionRows, Predictions
from modelavg.engines.likelihood.categorical import CategoricalFitter, checked_levels
from modelavg.engines.likelihood.categories import (
    CUMULATIVE_LINKS,
    ordinal_likelihood,
    ordinal_probabilities,
)
from modelavg.engines.likelihood.linear_indices import IndexLikelihood
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.exceptions import check_choice, listing
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Ordinal(Option, Family):
    r"""An ordered response, by a cumulative link model.

    .. math:: P(y \le j) = F(\theta_j - x'\beta - \text{offset})

    So a positive coefficient moves the response up, as in statsmodels' ``OrderedModel``. The cut
    points :math:`\theta_j` take the intercept's place, and are in ``family_params``. ``predict``
    has a column for each level's probability, and ``which="linear"`` gives :math:`x'\beta`.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        The inverse of :math:`F`. The logit gives proportional odds.
    levels : list, optional
        The response's values, lowest first. Text needs them, and is never put in alphabetical
        order. Numbers and an ordered ``Categorical`` have their own order.

    References
    ----------
    McCullagh (1980), Regression models for ordinal data, *Journal of the Royal Statistical
    Society B* 42.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> res = ma.ModelAverage.from_formula("PID ~ selfLR + age", data, family=ma.Ordinal()).fit()
    >>> res.predict(data.head(2)).shape
    (2, 7)
    """

    link: Literal["logit", "probit", "cloglog"] = "logit"
    _: KW_ONLY
    levels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        check_choice("link", self.link, CUMULATIVE_LINKS)
        if (levels := self.levels) is None:
            return
        if isinstance(levels, str | set | frozenset | Mapping) or not isinstance(levels, Iterable):
            raise TypeError(
                f"levels must list the response's values, lowest first, not {levels!r:.60}."
            )
        self._set("levels", tuple(v.item() if isinstance(v, np.generic) else v for v in levels))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(categorical_response=True, response_levels=self.levels)

    def _bind(self, design: Design, kept: frozenset[int]) -> OrdinalFitter:
        if not design.response_ordered:
            raise ValueError(
                f"The response {design.response!r} has the levels "
                f"{listing(design.response_levels or ())}, in no stated order. List them lowest "
                "first, as in Ordinal(levels=[...]), or make the column an ordered Categorical. "
                "If they have no order, use Multinomial()."
            )
        return OrdinalFitter(self, with_intercept(design), kept)


class OrdinalFitter(CategoricalFitter):
    """The parameters begin with the cut points on the centred columns. The indices are θ_j − η."""

    has_intercept, predictor_scale = False, PredictorScale.LOG_ODDS

    def __init__(self, family: Ordinal, design: Design, kept: frozenset[int]) -> None:
        cuts = [f"{low}/{high}" for low, high in pairwise(checked_levels(design))]
        super().__init__(family, design, kept, cuts)
        self.title, self._link_name = f"Ordinal, {family.link}", family.link
        if family.link != "logit":
            self.predictor_scale = PredictorScale.OTHER
        # What centring took from x'β, as a function of the parameter vector.
        origin = np.where(
            np.arange(len(design.columns)) == design.intercept, design.sample.exog[:1], 0
        )
        self._centre = -self.scaled(origin)

    def likelihood(
        self, exog: Array, endog: Array, weight: Array, offset: Array
    ) -> IndexLikelihood:
        codes = endog.astype(int)
        return ordinal_likelihood(exog, codes, weight, offset, len(self.levels), self._link_name)

    def family_coordinates(self) -> Array:
        return super().family_coordinates() + self._centre

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        cuts = super().family_coordinates()
        return LinearIndices(cuts[:, None] - rows.exog, np.tile(-rows.offset, (len(cuts), 1)))

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        return ordinal_probabilities(indices, self._link_name)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        latent = fits.project(rows.exog + self._centre)
        found = super().predict(fits, rows)
        return found._replace(linear=latent.loc + rows.offset, linear_var=latent.var)
