"""Everything that a model takes from the data, with its names resolved but no row chosen yet."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from modelavg.design.expression import Expression
from modelavg.design.extras import ExtraInputs, ExtraLabels, ExtraNumbers
from modelavg.design.formula import Formula, Parser
from modelavg.design.frames import Variables
from modelavg.design.hints import unquoted_column
from modelavg.design.lags import FactorBinder
from modelavg.design.spelling import quote


class BoundInputs:
    """Collects the extra columns, and the factors of each formula that is read."""

    def __init__(
        self,
        data: Variables,
        *,
        sample_weight: Any = None,
        weight_type: str | None = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        extra: ExtraInputs | None = None,
        environment: Any = None,
    ) -> None:
        if not len(data):
            raise ValueError("The data have no rows. Check the filter or the file they came from.")
        self.data, self.extra, self.weight_type = data, extra or ExtraInputs(), weight_type
        self.binder = FactorBinder(data, environment)
        given = {"sample_weight": sample_weight, "offset": offset, "exposure": exposure}
        given |= {"trials": trials, **self.extra.numbers}
        self.numbers = [
            ExtraNumbers.bind(role, value, self.binder)
            for role, value in given.items()
            if value is not None
        ]
        self.labels = [
            ExtraLabels.bind(role, value, data)
            for role, value in self.extra.labels.items()
            if value is not None
        ]
        #: The factors of all the formulas, by their code.
        self.expressions: dict[str, Expression] = {}
        #: The side formulas, by role.
        self.equations: dict[str, Formula] = {}
        #: The columns that are not regressors unless a formula names them.
        self.reserved = {name for labels in self.labels for name in labels.columns}
        self.reserved.update(*(numbers.expression.variables for numbers in self.numbers))
        self._parser = Parser(self._dot, self.binder.expand, self.binder.key)

    def _dot(self, response: str) -> list[str]:
        expression = self.expressions.get(response) or self.binder.bind(response)
        taken = self.reserved | expression.variables
        return [quote(column) for column in self.data.frame if column not in taken]

    def read(self, text: str, response: str | None = None) -> Formula:
        """Parse a formula, or only its right-hand side if `response` is given."""
        try:
            formula = self._parser.parse(text, response)
            for code in [formula.response, *formula.factors]:
                if code not in self.expressions:
                    self.expressions[code] = self.binder.bind(code)
            # A misspelt name after a minus would leave its column in.
            for code in formula.unmatched:
                self.binder.bind(code)
        except ValueError as error:  # a name that needs Q() fails in many ways, with one remedy
            raise ValueError(f"{unquoted_column(text, self.data.names)} {error}".strip()) from None
        return formula

    def response_of(self, text: str) -> str:
        """The code of a formula's response."""
        return self._parser.response_of(text)

    def read_equations(self, response: str) -> None:
        """Read the side formulas. This comes first, since "." leaves out some of their columns."""
        for role in dict.fromkeys([*self.extra.fit_only, *self.extra.formulas]):
            if (text := self.extra.formulas.get(role)) is None:
                continue
            if not isinstance(text, str):
                raise TypeError(f"{role} must be a string such as 'a + b', not {text!r:.80}.")
            try:
                self.equations[role] = self.read(text.strip().removeprefix("~"), response)
            except ValueError as error:
                raise ValueError(f"In {role}={text!r:.200}: {error}") from None
            if role in self.extra.fit_only:
                factors = self.equations[role].factors
                self.reserved.update(*(self.expressions[code].variables for code in factors))

    @property
    def variables(self) -> set[Hashable]:
        """Every column in use."""
        return self.reserved.union(*(e.variables for e in self.expressions.values()))
