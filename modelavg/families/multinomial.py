"""The multinomial logit of an unordered response."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.design import Design, ExtraInputs
from modelavg.design.equations import repeated
from modelavg.engines.estimates import LinearIndices, PredictionRows
from modelavg.engines.likelihood.categorical import CategoricalFitter, checked_levels
from modelavg.engines.likelihood.categories import multinomial_likelihood, multinomial_probabilities
from modelavg.engines.likelihood.linear_indices import IndexLikelihood
from modelavg.engines.likelihood.multi_equation import (
    JointReduction,
    MultiEquationFitter,
    join_reductions,
)
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import reduce_design
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Multinomial(Option, Family):
    r"""An unordered response, by a multinomial logit.

    .. math:: P(y = j) = \frac{\exp(x'\beta_j)}{\sum_l \exp(x'\beta_l)}, \qquad \beta_0 = 0

    The base is the first level: a ``Categorical``'s first category, or else the first in sorted
    order. A term enters all the equations at once, so neither the weights nor the predictions
    depend on the base. Coefficients are named by level and column, as in ``"Labour: age"``.
    ``predict`` has a column for each level's probability, and ``which="linear"`` for its log odds.

    References
    ----------
    McFadden (1974), Conditional logit analysis of qualitative choice behavior, in Zarembka (ed.),
    *Frontiers in Econometrics*.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> model = ma.ModelAverage.from_formula("PID ~ selfLR + age", data, family=ma.Multinomial())
    >>> list(model.fit().params.index[:4])
    ['1: Intercept', '1: selfLR', '1: age', '2: Intercept']
    """

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs(categorical_response=True)

    def _bind(self, design: Design, kept: frozenset[int]) -> MultinomialFitter:
        if design.sample.offset is not None:
            raise ValueError(
                "An offset does not go with Multinomial, which has an equation for each level. "
                "Put that variable in the formula and in `keep`."
            )
        return MultinomialFitter(self, design, kept)


class MultinomialFitter(CategoricalFitter, MultiEquationFitter):
    """Each column has a parameter for each level but the base. The indices are the log odds."""

    predictor_scale = PredictorScale.LOG_ODDS
    reported_indices = slice(None)

    def __init__(self, family: Family, design: Design, kept: frozenset[int]) -> None:
        super().__init__(family, design, kept)
        self.title = "Multinomial logit"
        self.notes += (f"The coefficients are log odds against {self.levels.tolist()[0]!r}.",)

    def reduce(self, design: Design, kept: frozenset[int]) -> JointReduction:
        prefixes = [f"{level}: " for level in checked_levels(design)[1:]]
        return join_reductions(
            repeated(design, prefixes), kept, [reduce_design(design, kept)] * len(prefixes)
        )

    def likelihood(
        self, exog: Array, endog: Array, weight: Array, offset: Array
    ) -> IndexLikelihood:
        columns = exog[:, self.reduction.equations == 0]
        return multinomial_likelihood(columns, endog.astype(int), weight, len(self.levels))

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        masks = self.reduction.equations == np.arange(-1, len(self.levels) - 1)[:, None, None]
        return LinearIndices(rows.exog * masks, np.zeros((len(masks), len(rows))))

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        return multinomial_probabilities(indices)
