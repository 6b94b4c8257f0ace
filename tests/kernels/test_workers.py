"""Jobs on several cores and on a Dask cluster give the bits that one core gives."""

import os
import pickle
import signal
import subprocess
import sys
import time

import joblib
import pytest
import statsmodels.api as sm
from agreement import close, frame

import modelavg as ma
from modelavg.kernels import tree, tree_prices
from modelavg.kernels.workers import Workers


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


INTERRUPTED = """
import sys
import numpy as np, psutil
import modelavg as ma

x = np.random.default_rng(0).normal(size=(100, 37))
model = ma.ModelAverage(x[:, 0], x[:, 1:])
try:
    model.fit("bic", search="enumerate", n_jobs=int(sys.argv[1]), progress=True)
except KeyboardInterrupt:
    children = psutil.Process().children(recursive=True)
    print(sum(child.cpu_percent(0.3) > 10 for child in children), "busy")
print(model.fit(ma.Select("bic", stepwise="forward")).nobs, "rows")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_run_of_hours(n_jobs):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A process that a shell starts in the background ignores the signal.
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{INTERRUPTED}"
    with subprocess.Popen([sys.executable, "-c", code, str(n_jobs)], **pipes) as process:
        try:
            assert process.stderr.read(12) == b"\rEnumerating"
            time.sleep(3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split() == b"0 busy 100 rows".split()
        finally:
            process.kill()
