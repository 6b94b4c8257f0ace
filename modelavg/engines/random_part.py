"""The groups and random slopes of a mixed model, on one sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms
from modelavg.design import Design, Rows
from modelavg.engines.gaussian.further_factors import is_hierarchy
from modelavg.engines.gaussian.nested_groups import symmetric
from modelavg.engines.parts import Part
from modelavg.exceptions import listing
from modelavg.numerics.groups import by_level, distinct_copies, is_nested, lookup
from modelavg.numerics.qr import independent

#: Unless they nest the main factor, the others' levels are factorised densely in every step.
MAX_OTHER_LEVELS = 1_000
#: The search over their covariance matrix grows as the fourth power of their number.
MAX_SLOPES = 4


class RandomPart(Part):
    """The *main* factor is the one with the slopes, or else that with the most levels.

    The variance parameters are the lower triangle of the covariance of the main factor's effects,
    and then the other factors' variances. They are for standardised slopes, which keeps their
    digits whatever a slope's origin. `coordinates` leads to those that users see, in `names`.
    """

    attribute, description = "random", "a mixed model"

    def __init__(self, design: Design, factors: Mapping[str, str], slopes: Sequence[str]) -> None:
        self._design, self.factors, sample = design, factors, design.sample
        codes = {role: distinct_copies(sample.extra[role], design.positions) for role in factors}
        #: The factors' roles in `Rows.extra` and their codes, the main one first.
        self.roles = list(factors) if slopes else sorted(factors, key=lambda r: -codes[r].max())
        self.codes = [codes[role] for role in self.roles]
        terms = dict.fromkeys(FormulaTerms.of(design).find(slopes, "slopes"))
        self._columns = [column for term in terms for column in design.terms[term].columns]
        values = sample.exog[:, self._columns]
        self._center, self._scale = values.mean(axis=0), values.std(axis=0)
        self._check_groups()
        self._check_slopes(values)
        self.z = self.slopes_at(sample)
        chain = sorted(self.roles, key=lambda role: -codes[role].max())
        self.is_nested = is_hierarchy([codes[role] for role in chain])
        #: The role whose groups are independent. Crossed factors have none, and take the largest.
        self.outermost = chain[-1 if self.is_nested else 0]

    def __len__(self) -> int:
        """The number of variance parameters."""
        return len(np.tril_indices(len(self._columns) + 1)[0]) + len(self.roles) - 1

    @property
    def names(self) -> list[str]:
        """In statsmodels' manner, and with the factors in the user's order."""
        effects = [self.factors[self.roles[0]], *self.slope_names]
        pairs = zip(*np.tril_indices(len(effects)))
        main = [
            f"{effects[i]} Var" if i == j else f"{effects[j]} x {effects[i]} Cov" for i, j in pairs
        ]
        names = main + [f"{self.factors[role]} Var" for role in self.roles[1:]]
        return [names[position] for position in self._shown]

    @property
    def slope_names(self) -> list[str]:
        return [self._design.columns[column] for column in self._columns]

    @property
    def _shown(self) -> list[int]:
        return list(range(len(self)) if self._columns else map(self.roles.index, self.factors))

    @property
    def counts(self) -> str:
        """Each factor with its number of groups."""
        levels = {role: codes.max() + 1 for role, codes in zip(self.roles, self.codes)}
        return ", ".join(f"{name} ({levels[role]:,})" for role, name in self.factors.items())

    def coordinates(self) -> Array:
        """The parameters in `names`, as linear functions of the variance parameters."""
        q, matrix = len(self._columns) + 1, np.eye(len(self))
        to_raw = np.diag(np.append(1.0, 1 / self._scale))
        to_raw[0, 1:] = -self._center / self._scale
        rows, columns = np.tril_indices(q)
        raw = to_raw @ symmetric(np.eye(len(rows)), q) @ to_raw.T
        matrix[: len(rows), : len(rows)] = raw[:, rows, columns].T
        return matrix[self._shown]

    def slopes_at(self, rows: Rows) -> Array:
        """What the main factor's effects multiply: 1, and the standardised slopes."""
        values = np.nan_to_num((rows.exog[:, self._columns] - self._center) / self._scale)
        return np.column_stack([np.ones(len(values)), values])

    def groups_in(self, design: Design) -> list[Array]:
        """By factor, the codes of some rows of the same data, numbered afresh."""
        return [distinct_copies(design.sample.extra[role], design.positions) for role in self.roles]

    def clusters_in(self, design: Design) -> Array:
        """The same for the outermost factor."""
        return distinct_copies(design.sample.extra[self.outermost], design.positions)

    def codes_at(self, rows: Rows) -> list[Array]:
        """By factor, each row's group among those of the sample, or else -1."""
        for role in self.roles:
            if role not in rows.extra:
                raise ValueError(
                    f"random_effects=True needs the column {self.factors[role]!r} in the new rows, "
                    "and groups must name it and not give an array."
                )
        own = self._design.sample.extra
        return [lookup(own[r], codes, rows.extra[r]) for r, codes in zip(self.roles, self.codes)]

    def variance_at(self, variances: Array, rows: Rows) -> Array:
        """z'Dz and the other factors' variances, summed, by model and row."""
        z = self.slopes_at(rows)
        first, second = np.tril_indices(z.shape[1])
        products = z[:, first] * z[:, second] * np.where(first == second, 1, 2)
        others = variances[:, len(first) : len(self)].sum(axis=1, keepdims=True)
        return np.maximum(variances[:, : len(first)] @ products.T + others, 0.0)

    def at_boundary(self, variances: Array) -> Array:
        """By model, whether a variance is 0 or some effects are perfectly correlated."""
        q = len(self._columns) + 1
        values = np.linalg.eigvalsh(symmetric(variances, q))
        others = variances[:, q * (q + 1) // 2 : len(self)]
        return (values[:, 0] <= 1e-9 * values[:, -1]) | (others == 0).any(axis=1)

    def check_replicated(self, reason: str) -> None:
        """Refuse groups too small to tell their effects from a row's own noise."""
        for role, codes in zip(self.roles, self.codes):
            effects = 1 + len(self._columns) * (role == self.roles[0])
            if np.bincount(codes).max() <= effects:
                most = (
                    "one row" if effects == 1 else f"at most {effects} rows for {effects} effects"
                )
                raise ValueError(
                    f"Each group of {self.factors[role]!r} has {most}, so {reason}. Name a column "
                    f"whose values repeat{', or use fewer slopes' * (effects > 1)}."
                )

    def _check_groups(self) -> None:
        named = [(self.factors[role], codes) for role, codes in zip(self.roles, self.codes)]
        for name, codes in named:
            if not codes.any():
                raise ValueError(
                    f"The sample has only one group of {name!r}, and a variance between groups "
                    "needs at least two. Leave that factor out, or check the rows dropped."
                )
        for (name, codes), (other, more) in combinations(named, 2):
            if is_nested(codes, more) and is_nested(more, codes):
                raise ValueError(
                    f"{name!r} and {other!r} form the same groups, so their variances cannot be "
                    "told apart. Give one of them."
                )
        count = sum(codes.max() + 1 for _, codes in named[1:])
        if count > MAX_OTHER_LEVELS and not is_hierarchy(self.codes):
            raise ValueError(
                f"Beside {named[0][0]!r}, the factors in groups have {count:,} levels, and the "
                f"limit is {MAX_OTHER_LEVELS:,}. Use fewer factors, or fixed effects by absorb=."
            )

    def _check_slopes(self, values: Array) -> None:
        if len(self._columns) > MAX_SLOPES:
            raise ValueError(
                f"slopes has {len(self._columns)} columns, and the limit is {MAX_SLOPES}: "
                f"{listing(self.slope_names)}. Use fewer."
            )
        codes, name = self.codes[0], self.factors[self.roles[0]]
        within = [column - by_level(codes, column)[codes] for column in values.T]
        if within:
            scaled = np.transpose(within) / np.where(self._scale > 0, self._scale, 1.0)
            if (flat := ~independent(scaled, 1e-8 * np.sqrt(len(codes)))).any():
                columns = listing(np.array(self.slope_names)[flat].tolist())
                raise ValueError(
                    f"The slope of {columns} cannot vary over {name!r}: within its groups that "
                    "column is constant, or follows from the other slopes. Take it out of slopes; "
                    "it may stay in the formula."
                )
