"""The bootstrap of an average, with the weights fitted again in every draw."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import TermGroups
from modelavg.design import group_codes
from modelavg.engines.base import require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.resampling import BatchSolver, ResidualBootstrap
from modelavg.exceptions import InferenceWarning, check_between, listing, silenced, warn
from modelavg.methods.base import space_of
from modelavg.methods.procedure import Procedure
from modelavg.numerics.workers import Workers
from modelavg.results import tables
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.restriction import Restriction

Kind = Literal["wild", "pairs", "residual"]
#: Draws in one job: where each is a fit, and where a batch solver does many at once.
_JOB, _BATCH = 25, 250
_FEW_CLUSTERS = 10


class BootstrapResults:
    """The averaged coefficients in each draw, from `ModelAverageResults.bootstrap`."""

    def __init__(
        self, params: pd.Series, draws: Array, inclusion: pd.Series | str, kind: Kind
    ) -> None:
        self._params, self._draws, self._inclusion, self._kind = params, draws, inclusion, kind

    @property
    def params(self) -> pd.Series:
        """The averaged coefficients of the original fit."""
        return self._params.copy()

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw. NaN where a resample could not estimate a coefficient."""
        return pd.DataFrame(self._draws, columns=self._params.index, copy=True)

    @property
    def inclusion(self) -> pd.Series:
        """Each term's inclusion frequency: the mean over the draws of its `inclusion`.

        Under `Select` that is the share of the draws that chose the term.
        """
        if isinstance(self._inclusion, str):
            raise AttributeError(self._inclusion)
        return self._inclusion.copy()

    @property
    def bse(self) -> pd.Series:
        """The standard deviation over the draws."""
        return self.draws.std()

    def cov_params(self) -> pd.DataFrame:
        """The covariance over the draws.

        Returns
        -------
        DataFrame
        """
        return self.draws.cov()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals. They share the average's bias, so they can cover too seldom.

        Parameters
        ----------
        alpha : float
            One less the level.

        Returns
        -------
        DataFrame
            The ends, in columns 0 and 1.
        """
        check_between("alpha", alpha, 0, 1)
        return self.draws.quantile([alpha / 2, 1 - alpha / 2]).reset_index(drop=True).T

    def __repr__(self) -> str:
        return f"<BootstrapResults: {len(self._draws):,} {self._kind} draws; see bse, conf_int()>"


@dataclass(frozen=True)
class Resampler:
    """Makes draws, and fits the weights again in each. `groups` numbers the clusters, or the rows.

    A draw gives its averaged coefficients and then each term's inclusion, or else the message of
    the error that stopped it.
    """

    fitter: DesignFitter
    term_groups: TermGroups
    procedure: Procedure
    restrictions: tuple[Restriction, ...]
    groups: Array

    def pairs(self, seed: list[int], count: int) -> list[Array | str]:
        rng, clusters, draws = np.random.default_rng(seed), self.groups.max() + 1, []
        for _ in range(count):
            times = np.bincount(rng.integers(clusters, size=clusters), minlength=clusters)
            rows = np.repeat(np.arange(len(self.groups)), times[self.groups])
            draws.append(self._refit(self.fitter, rows))
        return draws

    def residuals(
        self,
        full: ResidualBootstrap,
        wild: bool,
        solver: BatchSolver | None,
        seed: list[int],
        count: int,
    ) -> list[Array | str]:
        rng, clusters = np.random.default_rng(seed), self.groups.max() + 1
        if wild:
            signs = 2.0 * rng.integers(2, size=(count, clusters)) - 1
            errors = signs[:, self.groups] * full.resid
        else:
            members = np.argsort(self.groups, kind="stable").reshape(clusters, -1)
            errors = np.empty((count, len(full.resid)))
            errors[:, members] = full.resid[members[rng.integers(clusters, size=(count, clusters))]]
            errors -= full.resid.mean()
        if solver is not None:
            params, inclusion = full.coefficients(errors, solver)
            by_group = inclusion[:, [columns[0] for columns in self.term_groups.columns]]
            by_term = np.c_[by_group, np.ones(count)][:, list(self.term_groups.by_term().values())]
            return list(np.hstack([params, by_term]))
        return [self._refit(fitter, None) for fitter in full.fitters(errors)]

    def _refit(self, fitter: DesignFitter, rows: Array | None) -> Array | str:
        with silenced():
            try:
                fitter = fitter if rows is None else fitter.on_rows(rows)
                if not self.procedure.reads_covariances(fitter):
                    fitter = fitter.for_estimates()
                space = space_of(self.procedure.candidates, fitter)
                weighting = self.procedure.repeat(fitter, rows, self.fitter.covariance, space)
                for restriction in self.restrictions:
                    weighting = restriction.apply(weighting)
            except ValueError as error:
                return str(error)
            # A treatment's confounders may have been kept, by another fitter.
            fitter, space = cast(DesignFitter, weighting.fitter), weighting.space or space
            average = AveragedEstimates(weighting)
            params = average.coefficients.mean
        by_name = dict(zip(fitter.names, np.where(fitter.confounded(self.fitter), np.nan, params)))
        inclusion = {}
        if weighting.has_models:
            by_group = weighting.weights.inclusion
            inclusion = tables.by_term(space.term_groups, by_group, 1.0).to_dict()
        figures = [by_name.get(name, np.nan) for name in self.fitter.names]
        return np.array(
            figures + [inclusion.get(term, np.nan) for term in self.term_groups.by_term()]
        )


def cluster_codes(
    fitter: DesignFitter, procedure: Procedure, clusters: Any, frame: pd.DataFrame | None
) -> Array:
    """Codes of what is drawn whole: the given clusters, the fit's own, blocks of time, or rows."""
    design, fitted_clusters = fitter.design, fitter.covariance.groups
    if clusters is None:
        if fitted_clusters is not None and len(fitted_clusters) > 1:
            raise ValueError("The fit is clustered two ways. Pass one of them as clusters=.")
        if fitter.covariance.kind == "HAC":
            # Rows j apart share such a block as often as the Bartlett kernel weighs them.
            return np.arange(len(fitter.endog)) // (fitter.covariance.options["maxlags"] + 1)
        fitted_clusters = (
            procedure.settings.clusters if fitted_clusters is None else fitted_clusters[0]
        )
        return _model_clusters(fitter) if fitted_clusters is None else fitted_clusters
    groups = group_codes(clusters, "clusters", design.used, frame, design.frequency)
    if not groups.any():
        raise ValueError("clusters has a single cluster, which leaves nothing to resample.")
    return groups


def _model_clusters(fitter: DesignFitter) -> Array:
    """The groups of a mixed model or the levels of an absorbed factor, or else the rows."""
    if fitter.clusters is None:
        return np.arange(fitter.nobs)
    if fitter.bootstrap_caveat:
        warn(fitter.bootstrap_caveat, InferenceWarning)
    if (count := fitter.clusters.max() + 1) < _FEW_CLUSTERS:
        message = (
            f"By default the draws take the model's groups whole, and there are only {count}, so "
            "the errors are rough and too small. To draw something finer, pass clusters=."
        )
        warn(message, InferenceWarning)
    return fitter.clusters


def default_kind(fitter: DesignFitter) -> Kind:
    return "wild" if isinstance(fitter, LinearFitter) and fitter.has_full else "pairs"


def run(
    resampler: Resampler,
    average: AveragedEstimates,
    count: int,
    kind: Kind,
    seed: int,
    workers: Workers,
) -> BootstrapResults:
    """Make `count` draws, and leave out those that could not be fitted."""
    fitter, weighting, size = resampler.fitter, average.weighting, _JOB
    job: Any = resampler.pairs
    if kind != "pairs":
        linear = require(fitter, LinearFitter, f"kind={kind!r}", "kind='pairs'")
        if not linear.has_full:
            raise ValueError(
                f"kind={kind!r} draws from the full model's residuals, and it cannot be fitted. "
                "Use kind='pairs'."
            )
        if kind == "residual" and fitter.pseudo_likelihood:
            raise ValueError(
                "kind='residual' takes the weights to be precisions. Under sampling weights, use "
                "kind='wild' or 'pairs'."
            )
        if kind == "residual" and np.ptp(np.bincount(resampler.groups)):
            raise ValueError(
                "kind='residual' swaps whole clusters' residuals, so clusters must be of one size. "
                "Use kind='wild' or 'pairs'."
            )
        solver = weighting.batch_solver
        job = partial(resampler.residuals, linear.residual_bootstrap(), kind == "wild", solver)
        size = min(_JOB if solver is None else _BATCH, max(2**22 // fitter.nobs, 1))
    jobs = (([seed, k], min(size, count - k)) for k in range(0, count, size))
    parts = workers.map(job, jobs, math.ceil(count / size), "Bootstrap")
    every = [draw for part in parts for draw in part]
    failures = [draw for draw in every if isinstance(draw, str)]
    if len(failures) > count - 2:
        raise ValueError(f"The draws could not be fitted. The first said: {failures[0]}")
    if failures:
        message = f"Left out {len(failures):,} of {count:,} draws. The first said: {failures[0]}"
        warn(message, InferenceWarning)
    fitted = np.array([draw for draw in every if not isinstance(draw, str)])
    draws, inclusion = np.hsplit(fitted, [len(fitter.names)])
    if gaps := [name for name, gap in zip(fitter.names, np.isnan(draws).any(axis=0)) if gap]:
        message = (
            f"Some resamples cannot estimate {listing(gaps)}, as when a rare level is not drawn "
            "or has no events. Their figures come from the other draws."
        )
        warn(message, InferenceWarning)
    terms = pd.Index(list(resampler.term_groups.by_term()), name="term")
    frequencies = pd.DataFrame(inclusion, columns=terms).mean().rename("inclusion")
    absent = f"{weighting.title} has no weights on the candidates, and so no inclusion."
    params = pd.Series(average.coefficients.mean, fitter.names, copy=True)
    return BootstrapResults(params, draws, frequencies if weighting.has_models else absent, kind)
