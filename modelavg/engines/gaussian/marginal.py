"""The covariance σ²H of a normal response, with H = (the errors' part) + Σ ZDZ', and W'H⁻¹W.

The errors are whitened first. Then come the *blocked* factors, from the finest, each of which lies
within the next and so is whitened group by group. The effects of any *dense* factors are columns
under a ridge penalty. A point, `relative`, holds the entries of each D and the errors' parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design, Rows
from modelavg.engines.gaussian.errors import Errors
from modelavg.engines.gaussian.group_products import GroupProducts, correlated_products
from modelavg.engines.random_part import MAX_CROSSED_EFFECTS, RandomPart
from modelavg.numerics.groups import indicators
from modelavg.numerics.qr import chunks, consecutive_slices

#: With no more effects than this beside the first factor's, a ridge is quicker than the rows.
_FEW_EFFECTS = 100
#: The most numbers in the dense factors' columns, where they have to be whitened: 160 MB.
_MAX_WHITENED = 20_000_000


class EffectsPosterior(NamedTuple):
    """A factor's effects given the data, the coarser effects and the coefficients."""

    #: (B, groups, q, c): their mean, were each of the later columns the residual.
    modes: Array
    #: (B, groups, q, q): R, where their covariance is σ²R'R.
    root: Array


class MarginalCovariance:
    """H in the rows of `design`. Columns are shaped (points or 1, columns, rows)."""

    def __init__(
        self, errors: Errors, random: RandomPart | None, design: Design, blocked: int | None = None
    ) -> None:
        """The first `blocked` factors are blocked; by default all that can be."""
        self.errors, self.random, factors = errors, random, [] if random is None else random.factors
        self.codes, z = [f.codes for f in factors], [f.z for f in factors]
        if random is not None and design.sample is not random.sample:
            self.codes, z = random.groups_in(design), [f.columns_at(design.sample) for f in factors]
        self.z = [errors.prepare(columns.T) for columns in z]
        self.n_variances, most = 0, 0
        if random is not None:
            self.n_variances = len(random)
            most = errors.stay_within(self.codes[0]) * (len(factors) if random.is_nested else 1)
        self.n_blocked = most if blocked is None else blocked

    def covariances(self, relative: Array) -> list[Array]:
        return [] if self.random is None else self.random.covariances(relative)

    def whiten(self, relative: Array, columns: Array) -> tuple[Array, Array]:
        """Prepared columns, whitened of the errors and the blocked factors; and log det by row."""
        columns, log_det = self._whiten_errors(relative, columns)
        for factor, covariance in enumerate(self.covariances(relative)[: self.n_blocked]):
            columns, by_group, _ = self._whiten_groups(factor, covariance, columns)
            codes = self.codes[factor]
            log_det += (by_group / np.bincount(codes))[:, codes]
        return columns, log_det

    def posteriors(self, relative: Array, columns: Array) -> list[EffectsPosterior]:
        """Each blocked factor's. Its later columns are the coarser factors', and then `columns`."""
        columns, posteriors = self._whiten_errors(relative, columns)[0], []
        for factor, covariance in enumerate(self.covariances(relative)[: self.n_blocked]):
            columns, _, posterior = self._whiten_groups(factor, covariance, columns)
            posteriors.append(posterior)
        return posteriors

    def blocked_modes(self, relative: Array, resid: Array) -> list[Array]:
        """DZ'H⁻¹r, (B, groups, q), for each blocked factor, from prepared residuals, (B, n).

        A factor's modes are found from what those of the coarser ones leave.
        """
        modes: list[Array] = []
        for last in reversed(range(self.n_blocked)):
            modes.insert(0, self.posteriors(relative, resid[:, None])[last].modes[..., -1])
            resid = resid - np.einsum("bnq,qn->bn", modes[0][:, self.codes[last]], self.z[last])
        return modes

    @cached_property
    def _sums(self) -> list[Any]:
        return [
            indicators(codes, np.ones((len(codes), 1)), codes.max() + 1) for codes in self.codes
        ]

    def _whiten_errors(self, relative: Array, columns: Array) -> tuple[Array, Array]:
        """The blocked factors' columns are put in front, to be whitened along with the others."""
        blocked = [np.broadcast_to(z, (len(columns), *z.shape)) for z in self.z[: self.n_blocked]]
        columns = np.concatenate([*blocked, columns], axis=1) if blocked else columns
        return self.errors.whiten(relative[:, self.n_variances :], columns)

    def _whiten_groups(
        self, factor: int, covariance: Array, columns: Array
    ) -> tuple[Array, Array, EffectsPosterior]:
        """With U = ZΛ and LL' = I + U'U in a group, I − U(L + I)⁻ᵀL⁻¹U' whitens I + UU'.

        Returns the columns after Z so whitened, each group's log det, and the posterior.
        """
        root, q = _root(covariance), covariance.shape[-1]
        z, rest = columns[:, :q], columns[:, q:]
        pairs = z[:, :, None] * columns[:, None]
        sums = pairs.reshape(-1, pairs.shape[-1]) @ self._sums[factor]
        root_t = root.swapaxes(1, 2)[:, None]
        products = root_t @ np.moveaxis(sums.reshape(*pairs.shape[:3], -1), 3, 1)
        lower = np.linalg.cholesky(np.eye(q) + products[..., :q] @ root[:, None])
        inverse = np.linalg.inv(lower)
        solved = inverse @ products[..., q:]
        shrunk = np.linalg.inv(lower + np.eye(q)) @ root_t
        slopes = np.moveaxis(shrunk.swapaxes(2, 3) @ solved, 1, 3)[..., self.codes[factor]]
        log_det = 2 * np.log(lower.diagonal(axis1=2, axis2=3)).sum(axis=2)
        spread = inverse @ root_t
        posterior = EffectsPosterior(spread.swapaxes(2, 3) @ solved, spread)
        return rest - (z[:, :, None] * slopes).sum(axis=1), log_det, posterior


class WhitenedProducts:
    """W'H⁻¹W and log det H in the sample, for the prepared columns W, (m, n)."""

    def __init__(
        self, errors: Errors, random: RandomPart | None, design: Design, columns: Array
    ) -> None:
        factors = [] if random is None else random.factors
        outer_effects = sum(factor.n_groups * factor.n_effects for factor in factors[1:])
        tabulated, blocked = random is not None and not errors.names, None
        # The table takes coarser factors only if they have an intercept alone, as the finest has.
        outer_slopes = any(f.is_slope.any() or factors[0].is_slope[0] for f in factors[1:])
        if random is not None and tabulated and random.is_nested and outer_slopes:
            tabulated = outer_effects <= _FEW_EFFECTS
            blocked = 1 if tabulated else None
        self._marginal = marginal = MarginalCovariance(errors, random, design, blocked)
        self._dense, self._columns = factors[marginal.n_blocked :], columns
        self._n_dense = sum(factor.n_groups * factor.n_effects for factor in self._dense)
        self.n_columns, self._table = self._n_dense + len(columns), None
        if tabulated:
            groups = marginal.codes[: marginal.n_blocked]
            sparse = self._dummies(np.sqrt(errors.weight))
            self._table = GroupProducts(groups, marginal.z[0].T, sparse, columns.T)
        #: The columns that are whitened row by row, if that is ever needed.
        self._rows = columns if tabulated else self._with_dummies()
        #: About how many numbers are held for each point at once.
        self.held = self.n_columns**2 if self._table is None else self._table.size
        #: Takes the errors' parameters, and the blocked factor's D if there is one.
        self._error_table: Callable[..., tuple[Array, Array]] | None = None
        if not marginal.n_blocked:
            self._error_table = errors.tabulate(self._rows)
        elif marginal.n_blocked == 1 and errors.are_correlated:
            z = marginal.z[0]
            self._error_table = correlated_products(errors, marginal.codes[0], z, self._rows)
            self.held += factors[0].n_groups * len(z) * self.n_columns
        reads_rows = self._table is None and self._error_table is None
        #: About the multiplications for each point.
        self.cost = 4.0 * (4 * self._rows.size if reads_rows else self.held)
        self.cost += self._n_dense**3 / 200 + errors.cost * reads_rows

    def __call__(self, relative: Array, n_models: int = 1) -> tuple[Array, Array]:
        """At points that the search of a batch of so many models asks for."""
        gram, log_det = self._penalized(relative, n_models)
        if not (dense := self._n_dense):
            return gram, log_det
        factors = np.linalg.cholesky(gram)
        log_det += 2 * np.log(factors.diagonal(axis1=1, axis2=2)[:, :dense]).sum(axis=1)
        rest = factors[:, dense:, dense:]
        return rest @ rest.swapaxes(1, 2), log_det

    def modes(self, relative: Array, residual: Array) -> list[Array]:
        """Each factor's DZ'H⁻¹r, (B, groups, q), for the residuals r = `residual`·W."""
        marginal, dense = self._marginal, self._n_dense
        effects = np.empty((len(relative), 0))
        if dense:
            gram = self._penalized(relative)[0]
            target = gram[:, :dense, dense:] @ residual[..., None]
            spherical = np.linalg.solve(gram[:, :dense, :dense], target)
            effects = self._scale(relative, spherical, False)[..., 0]
        of_dense = [
            effects[:, at].reshape(len(effects), factor.n_effects, -1).swapaxes(1, 2)
            for factor, at in zip(self._dense, self._dense_slices)
        ]
        combination = np.hstack([-effects, residual])
        if self._table is not None and marginal.n_blocked == 1:
            return [self._table.modes(marginal.covariances(relative)[0], combination), *of_dense]
        parts = [
            marginal.blocked_modes(relative[at], combination[at] @ self._rows)
            for at in chunks(len(relative), self._rows.shape[1])
        ]
        return [*map(np.concatenate, zip(*parts)), *of_dense]

    def prediction_errors(self, relative: Array, rows: Rows) -> tuple[Array, Array]:
        """For Σ z'u in some rows: its variance over σ² given the data and the coefficients, (B, r),
        and its mean were each column of W the residual, (B, r, m). A new group's u has its prior.
        """
        marginal = self._marginal
        posteriors = marginal.posteriors(relative, self._rows[None])
        if self._table is not None and self._dense:  # their columns stay sparse
            (modes, root), products = posteriors[0], self._table.products_by_group(self._n_dense)
            modes = np.concatenate([root.swapaxes(2, 3) @ root @ products, modes], axis=3)
            posteriors = [EffectsPosterior(modes, root)]
        gram = self._penalized(relative)[0] if self._dense else None
        pieces = chunks(max(len(rows.index), 1), len(relative) * self.n_columns, 2**22)
        parts = (self._errors_at(relative, rows.take(at), posteriors, gram) for at in pieces)
        variances, means = zip(*parts)
        return np.hstack(variances), np.hstack(means)

    def _errors_at(
        self, relative: Array, rows: Rows, posteriors: list[EffectsPosterior], gram: Array | None
    ) -> tuple[Array, Array]:
        """Each factor's effects are their mean given the later ones, plus an independent error."""
        marginal, dense, random = self._marginal, self._n_dense, self._marginal.random
        assert random is not None
        z, codes = [f.columns_at(rows) for f in random.factors], list(random.codes_at(rows))
        variance = np.zeros((len(relative), len(rows.index)))
        for columns, groups, covariance in zip(z, codes, marginal.covariances(relative)):
            variance += np.sum(columns @ covariance * columns, axis=2) * (groups < 0)
            columns *= (groups >= 0)[:, None]
        dummies = [
            indicators(np.maximum(codes[j], 0), column[:, None], factor.n_groups).toarray()
            for j, factor in enumerate(self._dense, marginal.n_blocked)
            for column in z[j].T
        ]
        blank = np.zeros((len(rows.index), len(self._columns)))
        # The row's multiples of the effects that are still to come, and of the residual.
        loading = np.tile(
            np.hstack([*z[: marginal.n_blocked], *dummies, blank]), (len(relative), 1, 1)
        )
        for groups, (modes, root) in zip(codes, posteriors):
            q = root.shape[-1]
            multiples = (loading[..., :q] * (groups >= 0)[:, None])[..., None]
            variance += np.sum((root[:, groups] @ multiples) ** 2, axis=(2, 3))
            loading = loading[..., q:] - np.sum(multiples * modes[:, groups], axis=2)
        if gram is not None:
            multiples = self._scale(relative, loading[..., :dense].swapaxes(1, 2), True)
            solved = np.linalg.solve(gram[:, :dense, :dense], multiples)
            variance += np.sum(multiples * solved, axis=1)
            loading = loading[..., dense:] - solved.swapaxes(1, 2) @ gram[:, :dense, dense:]
        return variance, -loading

    def _penalized(self, relative: Array, n_models: int = 1) -> tuple[Array, Array]:
        """The products of the dense factors' spherical effects and W, given all else in H."""
        marginal = self._marginal
        if self._table is None:
            is_tabulated = self._error_table and n_models >= marginal.errors.fewest_tabulated
            products = self._of_error_table if is_tabulated else self._of_rows
            pieces = chunks(len(relative), self.held if is_tabulated else self._rows.size)
            gram, log_det = map(np.concatenate, zip(*(products(relative[at]) for at in pieces)))
        else:
            gram, log_det = self._table(*marginal.covariances(relative)[: marginal.n_blocked])
        if dense := self._n_dense:
            gram = self._scale(relative, self._scale(relative, gram, True).swapaxes(1, 2), True)
            gram[:, range(dense), range(dense)] += 1
        return gram, log_det

    def _of_error_table(self, relative: Array) -> tuple[Array, Array]:
        assert self._error_table is not None
        marginal = self._marginal
        blocked = marginal.covariances(relative)[: marginal.n_blocked]
        return self._error_table(relative[:, marginal.n_variances :], *blocked)

    def _of_rows(self, relative: Array) -> tuple[Array, Array]:
        whitened, log_det = self._marginal.whiten(relative, self._rows[None])
        return whitened @ whitened.swapaxes(1, 2), log_det.sum(axis=1)

    @cached_property
    def _dense_slices(self) -> Sequence[slice]:
        return consecutive_slices(factor.n_groups * factor.n_effects for factor in self._dense)

    def _scale(self, relative: Array, matrix: Array, transpose: bool) -> Array:
        """Multiply the dense effects' rows in place by Λ, or by Λ', where ΛΛ' = D."""
        covariances = self._marginal.covariances(relative)[self._marginal.n_blocked :]
        for covariance, at in zip(covariances, self._dense_slices):
            root, rows = _root(covariance), matrix[:, at]
            if root.shape[1] == 1:
                rows *= root
            else:
                root = root.swapaxes(1, 2) if transpose else root
                rows[:] = (root @ rows.reshape(*root.shape[:2], -1)).reshape(rows.shape)
        return matrix

    def _dummies(self, multiplier: Array | float = 1.0) -> Any:
        """The dense factors' columns, as a sparse matrix."""
        from scipy.sparse import csr_array, hstack

        dummies = [
            indicators(factor.codes, (z * multiplier)[:, None], factor.n_groups)
            for factor in self._dense
            for z in factor.z.T
        ]
        return hstack(dummies, format="csr") if dummies else csr_array((self._columns.shape[1], 0))

    def _with_dummies(self) -> Array:
        """The dense factors' columns, and W."""
        if not self._dense:
            return self._columns
        most = min(MAX_CROSSED_EFFECTS, _MAX_WHITENED // self._columns.shape[1])
        if self._n_dense > most:
            raise ValueError(
                f"With these errors ({self._marginal.errors.title}), each random effect of "
                f"{self._dense[0].name!r} and of any further factor takes a column. There are "
                f"{self._n_dense:,}, and the limit on these rows is {most:,}. There is none for "
                "nested factors whose finest groups hold any correlated rows whole."
            )
        dummies = self._marginal.errors.prepare(self._dummies().T.toarray())
        return np.vstack([dummies, self._columns])


def _root(covariance: Array) -> Array:
    """A Λ with ΛΛ' = D, which may be singular."""
    if covariance.shape[-1] == 1:
        return np.sqrt(np.maximum(covariance, 0.0))
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0.0))[:, None]
