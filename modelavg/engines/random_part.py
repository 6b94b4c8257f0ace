"""The random effects of a mixed model on one sample, whatever the response's distribution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms
from modelavg.design import Design, Rows
from modelavg.design.mixed_terms import RandomTerm
from modelavg.engines.covariance import widening_df
from modelavg.engines.parts import Part
from modelavg.exceptions import listing
from modelavg.numerics.groups import by_level, distinct_copies, is_nested, lookup
from modelavg.numerics.qr import consecutive_slices, independent

#: The effects of crossed factors, beside the largest one's, are factorised densely in every step.
MAX_CROSSED_EFFECTS = 1_000
#: The search over their covariance matrix grows as the fourth power of their number.
MAX_SLOPES = 4
#: Stands for the intercept among a factor's columns of the design.
_ONES = -1


class RandomFactor:
    """A grouping factor with the q effects of all its terms. Two terms' effects are independent.

    The effects multiply standardised columns, which keeps their digits whatever a slope's origin.
    """

    def __init__(self, design: Design, terms: Sequence[RandomTerm]) -> None:
        self.role, self.name = terms[0].role, terms[0].factor
        #: Each row's group, from 0 with none unused.
        self.codes = self.groups_in(design)
        self.n_groups = int(self.codes.max()) + 1
        blocks = [block for term in terms for block in _correlated_columns(design, term)]
        self._columns = np.concatenate(blocks)
        self.n_effects, self.is_slope = len(self._columns), self._columns != _ONES
        self.effect_names = [
            design.columns[c] if c != _ONES else "Intercept" for c in self._columns
        ]
        block = np.repeat(range(len(blocks)), [len(columns) for columns in blocks])
        #: The rows and columns of the free entries of the effects' covariance, or of its Cholesky
        #: factor: the lower triangle by rows, less the entries between independent effects.
        self.lower = np.nonzero(np.tril(block[:, None] == block))
        values = self._values(design.sample)
        # A slope's origin can be moved only if it is correlated with an intercept.
        shifts = (block[:, None] == block) & ~self.is_slope[:, None] & self.is_slope
        self._center = values.mean(axis=0) * shifts.any(axis=0)
        scale = np.sqrt(np.mean((values - self._center) ** 2, axis=0))
        self._scale = np.where(scale > 0, scale, 1.0)
        #: Takes the effects to those of the columns as the user gave them.
        self.to_raw = (np.eye(self.n_effects) - shifts * self._center) / self._scale
        #: The sample's standardised columns, (n, q).
        self.z = self.columns_at(design.sample)
        self._check()

    @property
    def n_variances(self) -> int:
        return len(self.lower[0])

    @property
    def variance_names(self) -> list[str]:
        """In statsmodels' manner, where the factor's name stands for its intercept."""
        names = np.where(self.is_slope, self.effect_names, self.name)
        return [
            f"{names[i]} Var" if i == j else f"{names[j]} x {names[i]} Cov"
            for i, j in zip(*self.lower)
        ]

    def covariance(self, variances: Array) -> Array:
        """The effects' covariance, (..., q, q), from its free entries."""
        rows, columns = self.lower
        matrices = np.zeros((*variances.shape[:-1], self.n_effects, self.n_effects))
        matrices[..., rows, columns] = matrices[..., columns, rows] = variances
        return matrices

    def columns_at(self, rows: Rows) -> Array:
        """What the effects multiply in some rows, (m, q)."""
        return np.nan_to_num((self._values(rows) - self._center) / self._scale)

    def groups_in(self, design: Design) -> Array:
        """The codes of some rows of the same data, numbered afresh."""
        return distinct_copies(design.sample.extra[self.role], design.positions)

    def _values(self, rows: Rows) -> Array:
        return np.where(self.is_slope, rows.exog[:, self._columns], 1.0)

    def _check(self) -> None:
        if self.n_groups == 1:
            raise ValueError(
                f"The sample has only one group of {self.name!r}, and a variance between groups "
                "needs at least two. Leave that factor out, or check the rows dropped."
            )
        if len(set(self._columns)) < self.n_effects:
            raise ValueError(
                f"{self.name!r} has the same random effect twice, among "
                f"{listing(self.effect_names)}. (x | g) has an intercept; (0 + x | g) has none."
            )
        slopes = np.array(self.effect_names)[self.is_slope]
        if len(slopes) > MAX_SLOPES:
            raise ValueError(
                f"The slopes over {self.name!r} have {len(slopes)} columns, and the limit is "
                f"{MAX_SLOPES}: {listing(slopes.tolist())}. Use fewer."
            )
        within = self.z[:, self.is_slope]
        if len(slopes) < self.n_effects:
            within = within - np.array([by_level(self.codes, z)[self.codes] for z in within.T]).T
        if len(slopes) and (flat := ~independent(within, 1e-8 * np.sqrt(len(within)))).any():
            raise ValueError(
                f"The slope of {listing(slopes[flat].tolist())} cannot vary over {self.name!r}: "
                "within its groups that column is constant, or follows from the other slopes. "
                "Take it out of the slopes; it may stay in the formula."
            )


def _correlated_columns(design: Design, term: RandomTerm) -> list[list[int]]:
    """A term's columns of the design, in sets whose effects are correlated."""
    positions = dict.fromkeys(FormulaTerms.of(design).find(term.slopes, "slopes"))
    slopes, intercept = [design.terms[position] for position in positions], term.intercept
    for slope in slopes:
        if absent := [design.terms[other].name for other in slope.leans_on - set(positions)]:
            raise ValueError(
                f"The random slope of {slope.name!r} is coded as a contrast, so it needs that of "
                f"{listing(absent)} beside it. Add that to the slopes over {term.factor!r}."
            )
        # An effect for each level of a category is an intercept and an effect for each contrast.
        if not intercept and design.columns[slope.columns[0]] != slope.name:
            levels = np.unique(design.sample.exog[:, slope.columns], axis=0)
            intercept = len(levels) == len(slope.columns) + 1
    columns = [_ONES] if intercept else []
    columns += [column for slope in slopes for column in slope.columns]
    return [columns] if term.correlated else [[column] for column in columns]


class RandomPart(Part):
    """The factors, the finest or largest first, and their variance parameters.

    Those parameters are the free entries of each factor's covariance in turn, for its standardised
    columns. `coordinates` leads to the ones that users see, which are in `names`.
    """

    attribute, description = "random", "a mixed model"
    notes = (
        "Each candidate is fitted by maximum likelihood, not REML. Predictions and residuals set "
        "the random effects to 0; predict(random_effects=True) adds them. Marginal effects "
        "average over them.",
    )

    def __init__(self, design: Design, terms: Sequence[RandomTerm]) -> None:
        self._design, roles = design, dict.fromkeys(term.role for term in terms)
        self.sample = design.sample
        #: The factors in the user's order.
        self.shown = [RandomFactor(design, [t for t in terms if t.role == role]) for role in roles]
        self.factors = sorted(self.shown, key=lambda factor: -factor.n_groups)
        #: Whether each factor lies within the next, so that the last one's groups are independent.
        self.is_nested = all(is_nested(a.codes, b.codes) for a, b in pairwise(self.factors))
        if not self.is_nested:
            self.factors.sort(key=lambda factor: -factor.n_groups * factor.n_effects)
        #: The factor whose groups folds and draws keep whole. Crossed factors give their largest.
        self.outermost = self.factors[-1 if self.is_nested else 0]
        #: Where each factor's variance parameters lie among them all.
        self.slices = consecutive_slices(factor.n_variances for factor in self.factors)
        self._check()

    def __len__(self) -> int:
        """The number of variance parameters."""
        return sum(factor.n_variances for factor in self.factors)

    # The variance parameters. `variances` is (B, len(self)).

    @property
    def names(self) -> list[str]:
        """If two factors have a slope in common, each slope's variance names its factor."""
        named = [(name, factor.name) for factor in self.shown for name in factor.variance_names]
        if len(dict(named)) == len(named):
            return list(dict(named))
        return [name if name.startswith(f"{of} ") else f"{name} ({of})" for name, of in named]

    def coordinates(self) -> Array:
        """The parameters in `names`, as linear functions of the variance parameters."""
        basis = dict(zip(self.factors, self.covariances(np.eye(len(self)))))
        raw = (factor.to_raw @ basis[factor] @ factor.to_raw.T for factor in self.shown)
        return np.vstack([d[:, f.lower[0], f.lower[1]].T for d, f in zip(raw, self.shown)])

    def covariances(self, variances: Array) -> list[Array]:
        """Each factor's D, (B, q, q)."""
        return [f.covariance(variances[..., at]) for f, at in zip(self.factors, self.slices)]

    def variance_columns(self, rows: Rows) -> Array:
        """Σ z'Dz in each row, as a linear function of the variance parameters, (m, len(self))."""
        columns = []
        for factor in self.factors:
            z, (first, second) = factor.columns_at(rows), factor.lower
            columns.append(z[:, first] * z[:, second] * np.where(first == second, 1, 2))
        return np.hstack(columns)

    def variance_at(self, variances: Array, rows: Rows) -> Array:
        """The variance of the random part of the linear predictor, by model and row."""
        return np.maximum(variances @ self.variance_columns(rows).T, 0.0)

    def rsquared(self, fixed: Array, variances: Array, residual: Array) -> dict[str, Array]:
        """The shares of the linear predictor's variance, as in Nakagawa, Johnson and Schielzeth
        (2017), given by model the variance of its fixed part and that of a row's own noise."""
        random = variances @ self.mean_variance_columns
        total = fixed + random + residual
        return {
            "rsquared_marginal": fixed / total,
            "rsquared_conditional": (fixed + random) / total,
        }

    @cached_property
    def mean_variance_columns(self) -> Array:
        """`variance_columns`, averaged over the sample."""
        products = [(f.z.T @ f.z / len(f.z))[f.lower] for f in self.factors]
        return np.hstack([x * (2 - np.equal(*f.lower)) for x, f in zip(products, self.factors)])

    def at_boundary(self, variances: Array) -> Array:
        """By model, whether a variance is 0 or some effects are perfectly correlated."""
        spectra = map(np.linalg.eigvalsh, self.covariances(np.nan_to_num(variances)))
        return np.any([values[:, 0] <= 1e-9 * values[:, -1] for values in spectra], axis=0)

    def boundary_note(self, share_of_candidates: str) -> str:
        """What to say of the candidates that are `at_boundary`."""
        what = "A variance of the random effects is 0"
        if len(self) > len(self.factors):
            what += ", or they are perfectly correlated,"
        return (
            f"{what} in {share_of_candidates}. Those are valid fits, but the errors of their "
            "variances mean little."
        )

    # The effects. `modes` has an array for each factor, (B, groups, q).

    def effects_at(self, modes: Sequence[Array], rows: Rows) -> Array:
        """Σ z'u by model and row. A group that the sample did not have adds 0."""
        total = np.zeros((len(modes[0]), len(rows.index)))
        for factor, effects, codes in zip(self.factors, modes, self.codes_at(rows)):
            z = factor.columns_at(rows) * (codes >= 0)[:, None]
            total += np.einsum("bmq,mq->bm", effects[:, codes], z)
        return total

    def codes_at(self, rows: Rows) -> Iterator[Array]:
        """By factor, each row's group among those of the sample, or else -1."""
        for factor in self.factors:
            if factor.role not in rows.extra:
                raise ValueError(
                    f"random_effects=True needs the column {factor.name!r} in the new rows, "
                    "and groups must name it and not give an array."
                )
            known = self.sample.extra[factor.role]
            yield lookup(known, factor.codes, rows.extra[factor.role])

    def table(self, modes: Sequence[Array]) -> pd.DataFrame:
        """One set of effects, (groups, q) for each factor, by factor and group."""
        effects, tables = dict(zip(self.factors, modes)), {}
        for factor in self.shown:
            levels = self._design.levels[factor.role]
            codes = by_level(factor.codes, self.sample.extra[factor.role])
            labels = pd.Index([levels[code] for code in codes], dtype=object, tupleize_cols=False)
            values = effects[factor] @ factor.to_raw.T
            tables[factor.name] = pd.DataFrame(values, labels, factor.effect_names)
        index = pd.MultiIndex.from_tuples(
            [(name, label) for name, table in tables.items() for label in table.index],
            names=["factor", "group"],
        )
        return pd.concat(tables.values(), ignore_index=True).set_axis(index)

    # The groups

    @property
    def facts(self) -> tuple[tuple[str, str], ...]:
        return (("Groups", ", ".join(f"{f.name} ({f.n_groups:,})" for f in self.shown)),)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.outermost.role, self.outermost.name, self._design)

    @property
    def bootstrap_caveat(self) -> str | None:
        if self.is_nested:
            return None
        return (
            f"The draws resample the groups of {self.outermost.name!r} and hold the factors that "
            "cross it fixed, so they understate the error of a term that varies between the "
            "levels of those."
        )

    def groups_in(self, design: Design) -> list[Array]:
        """By factor, the codes of some rows of the same data, numbered afresh."""
        return [factor.groups_in(design) for factor in self.factors]

    def between_within_df(self, exog: Array, rows: Array) -> Array:
        """Degrees of freedom for linear functions, (r, P), of the coefficients of `exog`, (n, P).

        A column that varies mostly between a factor's groups, or has a random slope over them, has
        G − q, for G groups and q columns that are constant within them (Schluchter and Elashoff
        1990), and then fewer, since maximum likelihood's variances lack the factor G/(G − q). A
        function has the fewest of its columns'. Columns of zeros are ignored.
        """
        by_column = np.full(exog.shape[1], float(len(exog) - exog.any(axis=0).sum()))
        for factor in self.factors:
            shares = np.array(list(_shares_between(factor, exog)))
            spare = max(factor.n_groups - int(np.sum(shares[:, 0] > 1 - 1e-9)), 1)
            df = widening_df(spare, factor.n_groups / spare)
            by_column = np.where(shares.max(axis=1) > 0.5, np.minimum(by_column, df), by_column)
        involved = abs(rows) > 1e-12 * abs(rows).max(axis=1, keepdims=True, initial=0)
        return np.maximum(np.where(involved, by_column, np.inf).min(axis=1, initial=np.inf), 1.0)

    def check_replicated(self, reason: str) -> None:
        """Refuse groups too small to tell their effects from a row's own noise."""
        for factor in self.factors:
            if np.bincount(factor.codes).max() <= (q := factor.n_effects):
                most = "one row" if q == 1 else f"at most {q} rows for {q} effects"
                raise ValueError(
                    f"Each group of {factor.name!r} has {most}, so {reason}. Name a column "
                    f"whose values repeat{', or use fewer slopes' if q > 1 else ''}."
                )

    def _check(self) -> None:
        for a, b in combinations(self.shown, 2):
            alike = is_nested(a.codes, b.codes) and is_nested(b.codes, a.codes)
            if alike and set(a.effect_names) & set(b.effect_names):
                raise ValueError(
                    f"{a.name!r} and {b.name!r} form the same groups, so their variances cannot "
                    "be told apart. Give one of them."
                )
        count = sum(factor.n_groups * factor.n_effects for factor in self.factors[1:])
        if count > MAX_CROSSED_EFFECTS and not self.is_nested:
            raise ValueError(
                f"Beside {self.factors[0].name!r}, the crossed factors have {count:,} random "
                f"effects, and the limit is {MAX_CROSSED_EFFECTS:,}. Use fewer factors, or fixed "
                "effects by absorb=."
            )


def _shares_between(factor: RandomFactor, exog: Array) -> Iterator[tuple[float, float]]:
    """Each column's share of its sum of squares between the groups, and along a random slope."""
    sizes, slopes = np.bincount(factor.codes), factor.z[:, factor.is_slope]
    slopes = np.linalg.qr(slopes - slopes.mean(axis=0))[0]
    for column in exog.T:
        total = max(column @ column, 1e-300)
        between = np.sum(np.bincount(factor.codes, column) ** 2 / sizes)
        yield between / total, np.sum((column @ slopes) ** 2) / total


class Clusters:
    """Independent groups of rows that depend on each other, so that only a group has a density."""

    def __init__(self, role: str, name: str, design: Design) -> None:
        self.role, self.name = role, name
        self.codes = self.codes_in(design)

    def codes_in(self, design: Design) -> Array:
        """The clusters of some rows of the same data, numbered afresh."""
        return distinct_copies(design.sample.extra[self.role], design.positions)

    def check_robust(self, ways: Array | None) -> None:
        """Refuse robust errors, unless the ways in which they are clustered hold these whole."""
        if ways is None or not all(is_nested(self.codes, way) for way in ways):
            raise ValueError(
                "The rows of a group depend on each other, so robust errors need clusters that "
                f"hold each group of {self.name!r} whole. Use cov_type='cluster' with "
                f"cov_kwds={{'groups': {self.name!r}}}, or a coarser column."
            )

    def row_scores(self, scores: Array) -> Array:
        """Each cluster's score, (B, G, p), shared among its rows. A sandwich sums it again."""
        return (scores / np.bincount(self.codes)[:, None])[:, self.codes]

    def density_shares(self, held_out: Design) -> Array:
        """The weights are inside a cluster's density, so it must count once after them."""
        codes, sample = self.codes_in(held_out), held_out.sample
        weight = np.ones(len(codes)) if sample.weight is None else sample.weight
        weight = weight if sample.trials is None else weight * sample.trials
        return 1 / np.bincount(codes, weight)[codes]
