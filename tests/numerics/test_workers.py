"""Jobs on several cores and on a Dask cluster give the bits that one core gives."""

import os
import pickle
import signal
import subprocess
import sys

import joblib
import pytest
import statsmodels.api as sm
from agreement import close, frame

import modelavg as ma
from modelavg.engines.least_squares import tree, tree_prices
from modelavg.numerics.workers import Workers


@pytest.fixture
def small_jobs(monkeypatch):
    """Cut a small tree into jobs, as a large one is."""
    for walk in vars(tree_prices).values():
        if isinstance(walk, type) and issubclass(walk, tree.Walk):
            monkeypatch.setattr(walk, "job_leaves", 2**8)


@pytest.fixture
def sent(monkeypatch):
    """The size in bytes of each job that could go to a worker."""
    sizes, run = [], Workers.map

    def spy(self, function, jobs, count, title):
        jobs = list(jobs)
        sizes.extend(len(pickle.dumps(job)) for job in jobs if count > 1)
        return run(self, function, jobs, count, title)

    monkeypatch.setattr(Workers, "map", spy)
    return sizes


def model(terms=11, rows=90, left="y", **options):
    formula = f"{left} ~ g + " + " + ".join(f"x{j}" for j in range(terms))
    return ma.ModelAverage.from_formula(formula, frame(0, rows, terms), **options)


def check_same_bits(one, two):
    assert one.weights.equals(two.weights) and one.inclusion.equals(two.inclusion)
    assert one.params.equals(two.params) and one.cov_params().equals(two.cov_params())
    assert one.conf_int(method="mixture").equals(two.conf_int(method="mixture"))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("bma", {"retain": 50}),
        (ma.BMA("hyper-g", model_prior=ma.Dilution()), {"retain": 50}),
        ("mallows", {}),
        ("jackknife", {}),
        (ma.CrossValidation(4), {}),
        ("bic", {"search": "mcmc"}),
    ],
    ids=str,
)
def test_the_same_bits_for_any_n_jobs(small_jobs, sent, method, options):
    one, two = (model().fit(method, n_jobs=n, **options) for n in (1, 2))
    assert sent
    check_same_bits(one, two)


def test_the_same_bits_from_a_glms_folds(sent):
    logit = model(3, left="I(y > 2)", family=sm.families.Binomial())
    check_same_bits(logit.fit("cv"), logit.fit("cv", n_jobs=2))
    assert sent


def test_the_same_bits_from_the_bootstrap(sent):
    res = model(3).fit("jackknife")
    one, two = (res.bootstrap(60, "pairs", n_jobs=n) for n in (1, 2))
    assert sent and one.draws.equals(two.draws)


@pytest.mark.parametrize("method", ["bma", "mallows", "jackknife"])
def test_cutting_the_tree_changes_nothing(request, method):
    whole = model().fit(method)
    request.getfixturevalue("small_jobs")
    cut = model().fit(method)
    close(cut.params, whole.params, 1e-10)
    close(cut.cov_params(), whole.cov_params(), 1e-10)
    close(cut.weights.iloc[:100], whole.weights.iloc[:100], 1e-9)


@pytest.mark.parametrize("method", ["bma", "mallows"])
def test_a_subtrees_job_does_not_carry_the_rows(small_jobs, sent, method):
    model(rows=50_000).fit(method)
    assert 0 < max(sent) < 20_000


def test_a_dask_worker_is_killed_in_the_middle(small_jobs, monkeypatch):
    distributed = pytest.importorskip("distributed")
    want, run, killed = model(14).fit("bma"), Workers.map, []

    def kill_one(self, function, jobs, count, title):
        for done, result in enumerate(run(self, function, jobs, count, title)):
            if done == 4:
                address, pid = client.run(os.getpid).popitem()
                os.kill(pid, signal.SIGTERM)
                killed.append((address, count))
            yield result

    monkeypatch.setattr(Workers, "map", kill_one)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.Client(n_workers=2, **options) as client, joblib.parallel_config("dask"):
        got = model(14).fit("bma", n_jobs=-1)
        ((address, count),) = killed
        assert count > 100 and address not in client.nthreads()
    check_same_bits(got, want)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_same_bits_from_joblibs_other_backends(small_jobs, backend):
    def run(n_jobs):
        res = model(9).fit("bma", n_jobs=n_jobs)
        small = model(3).fit("cv", n_jobs=n_jobs)
        draws = small.bootstrap(60, n_jobs=n_jobs).draws
        return res, draws, ma.evaluate(model(3), ["aic"], cv=3, n_jobs=n_jobs).losses

    one = run(1)
    with joblib.parallel_config(backend):
        two = run(2)
    check_same_bits(one[0], two[0])
    assert one[1].equals(two[1]) and one[2].equals(two[2])


OVERLAPPING = """
import threading
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from modelavg.numerics.workers import one_blas_thread

def blas_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

def second():
    with one_blas_thread():
        second_is_in.set()
        first_is_out.wait()
        return blas_threads()

before, second_is_in, first_is_out = blas_threads(), threading.Event(), threading.Event()
with ThreadPoolExecutor(1) as pool:
    with one_blas_thread():
        during = pool.submit(second)
        second_is_in.wait()
    first_is_out.set()
    print(before, during.result(), blas_threads())
"""


def test_overlapping_threads_keep_one_blas_thread_and_then_give_the_rest_back():
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    counts = subprocess.check_output([sys.executable, "-c", OVERLAPPING], env=env, timeout=120)
    if counts.startswith(b"1"):
        pytest.skip("this BLAS has no threads to limit")
    assert counts.split() == [b"2", b"1", b"2"]


@pytest.mark.parametrize(
    ("progress", "terminal", "shown"), [("auto", 0, 0), ("auto", 1, 1), (True, 0, 1), (False, 1, 0)]
)
def test_an_automatic_bar_stays_out_of_pipes(capsys, monkeypatch, progress, terminal, shown):
    monkeypatch.setattr("modelavg.numerics.workers._BAR_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: bool(terminal))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert list(Workers(1, progress).map(abs, [(-1,), (-2,)], 2, "Working")) == [1, 2]
    assert ("Working" in capsys.readouterr().err) == shown


INTERRUPTED = """
import signal, sys
import numpy as np, psutil
import modelavg as ma
from modelavg.engines.least_squares import tree

def interrupt_at_the_first_result(self, results):
    next(results)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    if sys.argv[2] == "between jobs":
        signal.raise_signal(signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    list(results)

def is_busy(child):
    try:
        return child.cpu_percent(0.3) > 10
    except psutil.NoSuchProcess:
        return False

x = np.random.default_rng(0).normal(size=(100, 37))
model = ma.ModelAverage(x[:, 0], x[:, 1:])
for walk in tree.Walk.__subclasses__():
    walk.gather = interrupt_at_the_first_result
try:
    model.fit("bic", search="enumerate", n_jobs=int(sys.argv[1]), progress=True)
except KeyboardInterrupt:
    print(sum(map(is_busy, psutil.Process().children(recursive=True))), "busy")
print(model.fit(ma.Select("bic", stepwise="forward")).nobs, "rows")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX timer")
@pytest.mark.parametrize(
    ("n_jobs", "when"), [(1, "in a job"), (2, "in a job"), (2, "between jobs")]
)
def test_ctrl_c_stops_a_run_of_hours(n_jobs, when):
    """The process interrupts itself at a known point, so the machine's load plays no part."""
    command = [sys.executable, "-c", INTERRUPTED, str(n_jobs), when]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.stdout.split() == ["0", "busy", "100", "rows"], run.stderr
