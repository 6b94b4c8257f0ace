"""Batches of a likelihood's candidates, and how they are shared out among the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.candidates.terms import TermLayout
from modelavg.engines.estimates import CandidateFits
from modelavg.numerics.subset_regression import by_width
from modelavg.numerics.workers import Workers, in_threads

#: Past so many models times rows, the time goes on arithmetic rather than on calls.
SMALL_BATCH = 2**18
_MOST_JOBS = 8

#: Some models' positions, and their fits, which are of one width.
Batch = tuple[Array, CandidateFits]


class JobLimits(NamedTuple):
    #: A worker must set up the likelihood again for each job. So a job has at least this
    #: `fit_cost`, some hundredths of a second.
    least_cost: float = 2**21
    #: A design of more numbers stays here, for threads, since NumPy's calls on it are long enough.
    most_sent: float = 2**17


class BatchFitter(Protocol):
    """What is needed of a `LikelihoodFitter`."""

    nobs: int
    n_kept: int
    layout: TermLayout
    has_local_maxima: bool
    takes_starts: bool
    job_limits: JobLimits

    @property
    def has_polynomial(self) -> bool: ...

    def fit(self, index: Array, start: Array | None) -> CandidateFits: ...

    def fits_together(self, count: int) -> bool: ...

    def fit_together(self, present: Array, start: Array | None) -> list[Batch]: ...

    def expanded_fits(self, index: Array) -> CandidateFits: ...

    def fit_cost(self, n_params: float) -> float: ...

    def shares_fits(self, in_threads: bool) -> bool: ...

    def parameter_mask(self, models: Models) -> Array: ...

    def without_fits(self) -> BatchFitter: ...


class Task(NamedTuple):
    """The arguments of `fit` or `fit_together`, and where their models stand among others."""

    positions: Array
    models: Array
    start: Array | None

    def part(self, at: Array) -> Task:
        start = None if self.start is None else self.start[at]
        return Task(self.positions[at], self.models[at], start)


def narrowed(
    present: Array, fitted: Array, fits: Callable[[Array, Array], CandidateFits]
) -> list[Batch]:
    """What `fit_together` gives. `fits` takes some models' positions, and their parameters'."""
    done = np.flatnonzero(fitted)
    batches = ((done[at], np.ascontiguousarray(index.T)) for at, index in by_width(present[done]))
    return [(models, fits(models, index)) for models, index in batches]


def equal_parts(total: int, count: int) -> list[slice]:
    """As `in_jobs` cuts them, so that tasks fall within jobs if both counts are powers of 2."""
    return [slice(*ends) for ends in pairwise(-(-total * k // count) for k in range(count + 1))]


def in_jobs(
    fitter: BatchFitter, function: Callable[..., Any], tasks: list[Task], fewest: int = 1
) -> Iterator[tuple[Array, Any]]:
    """The positions and results of the tasks, or of parts of them, by a method of the fitter."""
    total = sum(len(task.models) for task in tasks)
    cost, limits = fitter.fit_cost(tasks[-1].models.shape[1]), fitter.job_limits
    most = min(int(total * cost / limits.least_cost), total // fewest, _MOST_JOBS)
    count = 2 ** (most.bit_length() - 1) if most > 1 else 0
    is_large = fitter.nobs * (fitter.n_kept + fitter.layout.n_optional) > limits.most_sent
    if not (count and fitter.shares_fits(is_large)):
        return (_result(fitter, function, task) for task in tasks)
    if is_large:  # the batches of so many rows are small already, unless there is only one
        if len(tasks) == 1:
            tasks = [tasks[0].part(half) for half in np.array_split(np.arange(total), 2)]
        return in_threads(partial(_result, fitter, function), tasks)
    jobs: list[list[Task]] = [[] for _ in range(count)]
    for task, first in zip(tasks, accumulate((len(task.models) for task in tasks), initial=0)):
        owners = (first + np.arange(len(task.models))) * count // total
        for job in np.unique(owners):
            jobs[job].append(task.part(owners == job))
    workers = Workers.current()
    each = (
        (fitter if workers.n_jobs == 1 else fitter.without_fits(), function, job) for job in jobs
    )
    return chain.from_iterable(workers.map(_results, each, count, ""))


def _result(fitter: BatchFitter, function: Callable[..., Any], task: Task) -> tuple[Array, Any]:
    return task.positions, function(fitter, task.models, task.start)


def _results(
    fitter: BatchFitter, function: Callable[..., Any], tasks: list[Task]
) -> list[tuple[Array, Any]]:
    return [_result(fitter, function, task) for task in tasks]
