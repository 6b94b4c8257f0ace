"""Independent jobs, run here, in threads or through joblib, with the same results either way.

How work is cut into jobs depends on the problem alone, and results come back in order.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from modelavg.numerics.qr import chunks

T = TypeVar("T")

_BAR_DELAY = 2.0  # seconds before an automatic progress bar appears
#: The numbers that a thread works through at once, which take about a millisecond.
_TASK = 2**17


@dataclass(frozen=True)
class Workers:
    """How many jobs run at once, and whether their progress is shown."""

    n_jobs: int = 1
    progress: bool | str = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this block they are the `current` ones."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @staticmethod
    def current() -> Workers:
        """For the engines, whose fits are made whenever a search first asks for them."""
        return _CURRENT.get(Workers())

    def bar(self, total: int | None, title: str) -> Any:
        """A progress bar. An empty `title` shows none, and ``"auto"`` none in a log or a pipe."""
        from tqdm import tqdm

        disable: bool | None = not (self.progress and title)
        if self.progress == "auto" and "ipykernel" not in sys.modules:
            disable = disable or None  # tqdm then shows the bar in a terminal only
        known = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
        return tqdm(
            total=total,
            desc=title,
            disable=disable,
            delay=_BAR_DELAY if self.progress == "auto" else 0,
            leave=False,
            bar_format="{desc}: round {n}, {elapsed} spent" if total is None else known,
        )

    def map(
        self, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], count: int, title: str
    ) -> Generator[T, None, None]:
        """`function(*job)` for each of the `count` jobs, in order. Closing it stops the workers."""
        results = self._run(function, jobs, count)
        if not (self.progress and title):
            yield from results
            return
        with closing(results), self.bar(count, title) as bar:
            for result in results:
                bar.update()
                yield result

    def _run(
        self, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], count: int
    ) -> Generator[T, None, None]:
        if self.n_jobs == 1 or count == 1:
            yield from (_run_job(function, job) for job in jobs)
            return
        from joblib import Parallel, delayed
        from joblib.parallel import get_active_backend

        streams = get_active_backend()[0].supports_return_generator  # "multiprocessing" does not
        parallel = Parallel(self.n_jobs, return_as="generator" if streams else "list", batch_size=1)
        yield from parallel(delayed(_run_job)(function, job) for job in jobs)


_CURRENT: ContextVar[Workers] = ContextVar("workers")


def in_threads(
    function: Callable[[Any], T], items: Sequence[Any], each: int = _TASK
) -> Iterator[T]:
    """As `map`, on the `current` workers' number of threads, with `each` numbers to an item.

    It is for data too large to send to processes. Only long calls of NumPy gain from threads.
    """
    if len(items) < 2 or len(items) * each < 2 * _TASK:
        yield from map(function, items)
        return
    n_jobs, errors = Workers.current().n_jobs, np.geterr()

    def task(part: slice) -> list[T]:
        with np.errstate(**errors):  # each thread has its own
            return [function(item) for item in items[part]]

    tasks = chunks(len(items), each, _TASK)
    with one_blas_thread():
        if n_jobs == 1:
            yield from chain.from_iterable(map(task, tasks))
            return
        from joblib import cpu_count

        count = min(n_jobs, cpu_count()) if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
        with ThreadPoolExecutor(count) as pool:
            yield from chain.from_iterable(pool.map(task, tasks))


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system until it has once freed a block this large
    (M_MMAP_THRESHOLD in mallopt(3)). The page faults that follow would take a sixth of the time."""
    np.empty(30 * 2**20, dtype=np.uint8)


# Most BLAS libraries have one limit for the whole process. So a block that starts inside another,
# in any thread, finds it lowered already, and only the last block to end may raise it again.
_lock = threading.Lock()
_open_blocks = 0
_first_limit: Any = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run a block on one BLAS thread, since BLAS rounds differently on different numbers."""
    global _open_blocks, _first_limit
    _keep_freed_memory()
    with _lock:
        limit = _thread_pools().limit(limits=1, user_api="blas")
        _first_limit = _first_limit if _open_blocks else limit
        _open_blocks += 1
        _release_control()
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if limit is not _first_limit:
                limit.restore_original_limits()
            if not _open_blocks:
                _first_limit.restore_original_limits()
            _release_control()


def _release_control() -> None:
    """Let other threads set the limit: threadpoolctl ignores them until a ``with`` block ends."""
    with _thread_pools().limit():
        pass


def _run_job(function: Callable[..., T], job: tuple[Any, ...]) -> T:
    with one_blas_thread():
        return function(*job)
