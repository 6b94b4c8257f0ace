"""Every family through every call that users make, as a Markdown table.

    python benchmarks/wide.py                       the table in docs/speed.md
    python benchmarks/wide.py logit cox predict     some families and calls, at every size
    python benchmarks/wide.py ordinal --rows 200 5000 --terms 10 --seed 1
    python benchmarks/wide.py mixed fit --measure memory --rows 1000000
    python benchmarks/wide.py mixed fit --measure groups

A word is a call's name, or part of a family's. A time is processor time on one core, in units of
one `sm.Logit` fit of the full model on as many rows. A dash is a call that modelavg refuses, and
">" marks one that was stopped. It needs Linux or macOS, and the `test` extra.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import signal
import time
import tracemalloc
import warnings
from functools import cache, cached_property, partial

import statsmodels.api as sm
from problems import MOST_ROWS, REAL, SIMULATED, Size, problem
from yardstick import best

import modelavg as ma

SIZES = 200, 5000, 100_000
NEW_ROWS, DRAWS, FOLDS = 500, 5, 5
#: Once a timer has run, Linux may advance `process_time` only by whole ticks.
CLOCK = time.thread_time


class Case:
    """A problem, and what the calls on it start from."""

    def __init__(self, name, size, seed):
        self.problem = problem(name, size, seed)
        self.rows = len(self.problem.data)
        self.new = self.problem.data.sample(NEW_ROWS, replace=True, random_state=seed)
        self.was_tried = False

    @cached_property
    def results(self):
        """A fit that was stopped is not tried again for each call on it."""
        if self.was_tried:
            raise Stopped
        self.was_tried = True
        return self.problem.build().fit(progress=False)


def fit(method, model, n_jobs=1):
    return model.fit(method, n_jobs=n_jobs, progress=False).bse


def by(method):
    """A model remembers its fits, so each run gets a new one."""
    return lambda case: partial(fit, method, case.problem.build())


def on_results(function):
    return lambda case: partial(function, case.results, case)


#: These give the job to time, having done what comes before it. "fit" includes the building.
FITS = {
    "build": lambda case: case.problem.build,
    "fit": lambda case: lambda n_jobs=1: fit(None, case.problem.build(), n_jobs),
    **{name: by(name) for name in ("aic", "bma", "wals", "mallows", "jackknife")},
    "wald": by(ma.WaldCriterion()),
    "select": by(ma.Select("bic")),
    "cv": by(ma.CrossValidation(FOLDS)),
    "evaluate": lambda case: partial(
        ma.evaluate, case.problem.build(), [None], FOLDS, progress=False
    ),
}
#: Results remember their figures, so these are run once.
READINGS = {
    "summary": on_results(lambda res, _: res.summary().as_text()),
    "predict": on_results(lambda res, _: res.predict()),
    "intervals": on_results(lambda res, case: res.get_prediction(case.new).summary_frame()),
    "margeff": on_results(lambda res, _: res.get_margeff().summary_frame()),
    "effect": on_results(lambda res, case: res.effect(case.problem.variable)),
    "check": on_results(lambda res, _: str(res.check())),
    "bootstrap": lambda case: partial(case.results.bootstrap, DRAWS, "pairs", progress=False),
}
CALLS = FITS | READINGS


class Stopped(BaseException):
    """Not an `Exception`, which `Custom` would take for a failed candidate."""


def stop(*_):
    raise Stopped


def capped(function, seconds):
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@cache
def unit(rows):
    """Seconds for one statsmodels logit of the simulated full model."""
    model = problem("Logit", Size(rows)).build()
    return best(lambda: sm.Logit(model.endog, model.exog).fit(disp=False).bse, 9, CLOCK)


def seconds(case, call, cap):
    """The best of up to three runs, while they are quick."""
    times, runs, start = [], 3 if call in FITS else 1, time.process_time()
    while not times or (len(times) < runs and time.process_time() - start < 0.1):
        job = capped(partial(CALLS[call], case), cap)
        times.append(capped(partial(best, job, 1, CLOCK), cap))
    return min(times)


def figure(value):
    return f"{value:.1f}" if value < 9.95 else f"{float(f'{value:.2g}'):,.0f}"


# A measure takes a function from a size to a case, the size, the call and the cap.


def in_units(case_of, size, call, cap):
    case = case_of(size)
    try:
        return figure(seconds(case, call, cap) / unit(case.rows))
    except Stopped:
        return ">" + figure(cap / unit(case.rows))


def in_seconds(case_of, size, call, cap):
    return f"{seconds(case_of(size), call, cap):.3f}"


def memory(case_of, size, call, cap):
    """The most that the call has allocated at once, over the size of the design."""
    job = capped(partial(CALLS[call], case := case_of(size)), cap)
    tracemalloc.start()
    try:
        capped(job, cap)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return figure(peak / case.problem.build().exog.nbytes)


def growth(what, case_of, size, call, cap):
    """The time with ten times the rows, the groups or the factor's levels, over the time without.

    The job's own growth is 10 for rows, 1 for groups, and for levels from 4 to 20, as the columns
    or their square.
    """
    size = size._replace(groups=max(size.rows // 100, 2) if what == "groups" else None)
    larger = size._replace(**{what: 10 * getattr(size, what)})
    before, after = (seconds(case_of(each), call, cap) for each in (size, larger))
    return "×" + figure(after / before)


def cores(case_of, size, call, cap):
    """The wait on one core over that on two, for the calls that take `n_jobs`."""
    case = case_of(size)
    jobs = [partial(CALLS[call](case), n_jobs=n_jobs) for n_jobs in (2, 1, 2)]
    _, one, two = (capped(partial(best, job, 1, time.perf_counter), cap) for job in jobs)
    return f"×{one / two:.2f} of {one:.1f} s"


MEASURES = {
    "time": in_units,
    "seconds": in_seconds,
    "memory": memory,
    **{what: partial(growth, what) for what in ("rows", "groups", "levels")},
    "cores": cores,
}


def cell(measure, case_of, size, call, cap):
    try:
        return MEASURES[measure](case_of, size, call, cap)
    except Stopped:
        return f">{cap:g} s"
    except (ValueError, TypeError):
        if call in ("build", "fit"):
            raise
        return "–"


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(cells):
    print_row(cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def cases_of(name, seed):
    return cache(partial(Case, name, seed=seed))


def print_grid(names, calls, options):
    """A row for each family and size."""
    print_head(["Family", "Rows", *calls])
    for name in names:
        for rows in (options.rows or SIZES)[: 1 if name in REAL else None]:
            case_of, size = cases_of(name, options.seed), Size(rows, terms=options.terms)
            cells = [cell(options.measure, case_of, size, call, options.cap) for call in calls]
            print_row([name, f"{case_of(size).rows:,}", *cells])


def print_manual(options):
    """A row for each family: the fit at each size, and the other calls at the middle one."""
    small, middle, large = (Size(rows, terms=options.terms) for rows in SIZES)
    columns = {f"fit {size.rows:,}": ("time", size, "fit") for size in (small, middle, large)}
    columns["memory"] = "memory", large, "fit"
    for call in ("bma", "select", "cv", *READINGS, "evaluate"):
        columns[call] = "time", middle, call
    print_head(["Family", *columns])
    for name in [*SIMULATED, *REAL]:
        case_of, has_sizes = cases_of(name, options.seed), name not in {*REAL, *MOST_ROWS}
        cells = [
            cell(measure, case_of, size, call, options.cap) if has_sizes or size == middle else ""
            for measure, size, call in columns.values()
        ]
        print_row([name if has_sizes else f"{name} ({case_of(middle).rows:,} rows)", *cells])
    units = ", ".join(f"{1e3 * unit(rows):.2g} ms on {rows:,} rows" for rows in SIZES)
    print(f"\nThe unit was {units}.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", help=f"the calls are {', '.join(CALLS)}")
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--terms", type=int, default=Size(0).terms, help="at least 7")
    parser.add_argument("--measure", choices=MEASURES, default="time")
    parser.add_argument("--cap", type=float, default=8, help="seconds after which a call stops")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    warnings.simplefilter("ignore", ma.ModelAverageWarning)
    for call in CALLS:  # so that no cell pays for an import
        cell("time", cases_of("Logit", 0), Size(100), call, 60)
    if not (options.words or options.rows) and options.measure == "time":
        print_manual(options)
        return
    words = [word.lower() for word in options.words if word not in CALLS]
    names = [n for n in [*SIMULATED, *REAL] if not words or any(w in n.lower() for w in words)]
    print_grid(names, [call for call in CALLS if call in options.words] or list(CALLS), options)


if __name__ == "__main__":
    main()
