"""Distributions with several equations, whose columns lie side by side in one design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.design.equations import prefixed, repeated, with_equation
from modelavg.distributions.base import Distribution
from modelavg.distributions.categorical import MultinomialLogit
from modelavg.distributions.wrappers import Inflated
from modelavg.engines.reduction import Reduction, Scaling, reduce_design
from modelavg.exceptions import DataWarning, silenced, warn
from modelavg.numerics.qr import r_factor

#: The role of the formula for extra zeros, and what its terms' names begin with.
INFLATION, INFLATE = "inflation", "inflate_"
#: Each Newton step of a multinomial costs the square of this for every row.
MAX_COEFFICIENTS = 2_000


@dataclass(frozen=True, kw_only=True)
class JointReduction(Reduction):
    """Each equation is centred and judged for rank alone, as if it had rows of its own."""

    parts: tuple[Reduction, ...]
    #: Each parameter's position among the parts' parameters, when those are laid end to end.
    order: Array

    @property
    def equations(self) -> Array:
        """The equation that each parameter belongs to."""
        sizes = [len(part.estimable_columns) for part in self.parts]
        return np.repeat(np.arange(len(sizes)), sizes)[self.order]

    def _split(self, rows: Array) -> zip[tuple[Reduction, Array]]:
        ends = np.cumsum([len(part.design.columns) for part in self.parts])
        return zip(self.parts, np.split(rows, ends[:-1], axis=1))

    def scaled(self, rows: Array) -> Array:
        scaled = np.hstack([part.scaled(columns) for part, columns in self._split(rows)])
        return scaled[:, self.order]

    def unsupported(self, rows: Array) -> Array:
        return np.hstack([part.unsupported(columns) for part, columns in self._split(rows)])


def reduce_equations(design: Design, kept: frozenset[int], distribution: Distribution) -> Reduction:
    """The columns of all the distribution's equations."""
    count = len(distribution.equations)
    if isinstance(distribution, MultinomialLogit):
        if count * len(design.columns) > MAX_COEFFICIENTS:
            raise ValueError(
                f"{count} equations of {len(design.columns):,} columns have "
                f"{count * len(design.columns):,} coefficients, and the limit is "
                f"{MAX_COEFFICIENTS:,}. Merge levels of the response or of the factors."
            )
        prefixes = [f"{level}: " for level in distribution.levels[1:]]
        parts = [reduce_design(design, kept)] * count
        return join_reductions(repeated(design, prefixes), kept, parts)
    if count == 1:
        return reduce_design(design, kept)
    side, first = prefixed(design.equations[INFLATION], INFLATE), len(design.terms)
    parts = [
        _reduce_first(design, frozenset(term for term in kept if term < first), distribution),
        reduce_design(side, frozenset(term - first for term in kept if term >= first)),
    ]
    joined = with_equation(design, INFLATION, INFLATE)
    return join_reductions(replace(joined, notes=design.notes + side.notes), kept, parts)


def _reduce_first(design: Design, kept: frozenset[int], distribution: Distribution) -> Reduction:
    """A hurdle's zeros say nothing of its first equation, and do not count in its rank."""
    if not isinstance(distribution, Inflated) or distribution.inner.support.contains(np.zeros(())):
        return reduce_design(design, kept)
    with silenced():
        reduction = reduce_design(design.take(np.flatnonzero(design.endog)), kept)
    where = (
        f" Under a hurdle, only the rows in which {design.response!r} is above 0 count for that."
    )
    notes = tuple(warn(note + where, DataWarning) for note in reduction.notes)
    return replace(reduction, notes=notes)


def join_reductions(
    design: Design, kept: frozenset[int], parts: Sequence[Reduction]
) -> JointReduction:
    """Join the reductions of the equations whose columns lie side by side in `design`.

    The kept parameters come first. Within them and within the rest, the equations take turns.
    """
    from scipy.linalg import block_diag

    sizes = [len(part.estimable_columns) for part in parts]
    firsts = np.cumsum([0, *(len(part.design.columns) for part in parts)])
    turn = np.concatenate([np.arange(size) for size in sizes])
    optional = turn >= np.repeat([part.n_kept for part in parts], sizes)
    order = np.lexsort((turn, optional))
    columns = np.concatenate([first + part.estimable_columns for first, part in zip(firsts, parts)])
    blocks = block_diag(*(part.factor[:, :-2] for part in parts))[:, order]
    responses = np.vstack([part.factor[:, -2:] for part in parts])
    aliases = {
        int(first + column): np.pad(alias, (sum(sizes[:k]), sum(sizes[k + 1 :])))[order]
        for k, (first, part) in enumerate(zip(firsts, parts))
        for column, alias in part.aliases.items()
    }
    n_kept, listed = int(np.sum(~optional)), None
    if len(design.endog) <= n_kept:
        raise ValueError(
            f"The kept terms have {n_kept} coefficients over all the equations, and the sample has "
            f"only {len(design.endog)} rows. Keep fewer terms or supply more rows."
        )
    if design.listing is not None:
        listed = design.listing.columns.copy()
        for first, last, part in zip(firsts, firsts[1:], parts):
            listed[:, first:last] &= True if part.listed is None else part.listed
    return JointReduction(
        design,
        kept,
        columns[order],
        n_kept,
        Scaling(*map(np.concatenate, zip(*(part.scaling for part in parts)))),
        r_factor(np.hstack([blocks, responses])),
        max(part.tolerance for part in parts),
        0.0,
        listed,
        aliases,
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        parts=tuple(parts),
        order=order,
    )
