"""A log-likelihood over subsets of the optional columns, approximated as −RSS/2 of a regression.

Only the family's fits are used, so this serves any likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import CandidateFits
from modelavg.numerics.qr import r_factor, square_factor
from modelavg.numerics.subset_regression import SubsetRegression

#: A `LikelihoodFitter`'s `fits_of`.
FitsOf = Callable[[Models], Iterator[tuple[Array, CandidateFits]]]

#: With fewer observations than this for each optional column, the full model is a poor guide.
_ROWS_PER_COLUMN = 3
#: Damps the directions in which the terms nearly cancel, since one-term fits say little of those.
_RIDGE = 1e-3


def quadratic_approximation(
    fitter: DesignFitter, fits_of: FitsOf, around: Array | None
) -> SubsetRegression:
    """The full model's Wald statistic if it has one; else built from fits near `around`."""
    wald = wald_regression(fitter, fits_of)
    return wald or with_rank_of(fitter.regression, _from_likelihood_ratios(fitter, fits_of, around))


def guiding_columns(fitter: DesignFitter) -> Array | None:
    """The full model's optional columns, if it has finite estimates and the rows to bear them."""
    full = fitter.full_candidate
    if _ROWS_PER_COLUMN * full.widths[0] > fitter.criterion_nobs or not fitter.has_full:
        return None
    return None if fitter.estimator().separated(full)[0] else full.columns[0]


def with_rank_of(regression: SubsetRegression, matrix: Array) -> SubsetRegression:
    """The regression on `matrix`, which finds the same models singular as `regression` does."""
    lengths = np.maximum(np.linalg.norm(matrix[:, :-1], axis=0), 1e-300)
    scales = np.append(np.linalg.norm(regression.matrix[:, :-1], axis=0) / lengths, 1.0)
    return SubsetRegression(matrix * scales, regression.tolerance, 0.0, regression.max_width)


def wald_regression(fitter: DesignFitter, fits_of: FitsOf) -> SubsetRegression | None:
    """A model's RSS is 1 plus the Wald statistic of the columns that it leaves out."""
    regression, optional = fitter.regression, slice(fitter.n_kept, None)
    if guiding_columns(fitter) is None:
        return None
    full = next(fits_of(fitter.full_candidate))[1]
    if not np.isfinite(cov := full.cov[0, optional, optional]).all():
        return None
    try:
        root = np.linalg.inv(np.linalg.cholesky(cov))
    except np.linalg.LinAlgError:
        return None
    matrix = np.zeros((len(root) + 1, regression.width + 1))
    matrix[:-1, np.flatnonzero(regression.basis)] = root
    if not regression.basis.all():
        matrix[:-1, np.flatnonzero(~regression.basis)] = root @ regression.aliases
    matrix[:, -1] = np.append(root @ full.params[0, optional], 1.0)
    return with_rank_of(regression, square_factor(matrix))


def _from_likelihood_ratios(fitter: DesignFitter, fits_of: FitsOf, around: Array | None) -> Array:
    """The design's own columns, with a response made to match some likelihood ratios.

    They are those of `around` against the kept terms alone, and of each term added to `around`.
    """
    columns = fitter.regression.matrix[:, :-1]
    base = np.zeros(columns.shape[1], dtype=bool)
    null = fitter.loglike(Models.of_columns(base[None]))[0]
    if around is not None and np.isfinite(fitter.loglike(Models.of_columns(around[None]))[0]):
        base = around
    terms = [term for term in fitter.layout.term_columns if len(term) and not base[term].any()]
    masks = np.tile(base, (len(terms) + 1, 1))
    for mask, term in zip(masks[1:], terms):
        mask[term] = True
    llf, params = _estimates(fitter, fits_of, masks)
    response = _with_length(columns @ params[0], llf[0] - null)
    basis = np.linalg.qr(columns[:, base])[0]
    left, directions, targets = columns - basis @ (basis.T @ columns), [], []
    for term, gain, estimates in zip(terms, llf[1:] - llf[0], params[1:]):
        directions.append(np.linalg.qr(left[:, term])[0].T * np.isfinite(gain))
        targets.append(directions[-1] @ _with_length(left[:, term] @ estimates[term], gain))
    if terms:
        rows, wanted = np.vstack(directions), np.concatenate(targets)
        normal = rows.T @ rows + _RIDGE * np.eye(len(columns))
        response = response + np.linalg.solve(normal, rows.T @ wanted)
    matrix = np.pad(np.column_stack([columns, response]), ((0, 1), (0, 0)))
    matrix[-1, -1] = 1.0  # so that no model fits exactly
    return r_factor(matrix)


def _with_length(direction: Array, gain: float) -> Array:
    """`direction`, as long as explains `gain` in log-likelihood; zero if there is none."""
    length = np.linalg.norm(direction)
    return direction * (np.sqrt(2 * gain) / length if gain > 0 and length > 0 else 0.0)


def _estimates(fitter: DesignFitter, fits_of: FitsOf, masks: Array) -> tuple[Array, Array]:
    """Each model's log-likelihood and optional coefficients; NaN and zeros if it has none."""
    llf, params = fitter.loglike(Models.of_columns(masks)), np.zeros(masks.shape)
    fitted = np.flatnonzero(np.isfinite(llf))
    for positions, fits in fits_of(Models.of_columns(masks[fitted])):
        params[fitted[positions]] = fits.padded(fitter.n_kept + masks.shape[1])[:, fitter.n_kept :]
    return llf, params
