"""Threads for serial kernels: results come back in order, and BLAS is held to one thread.

A pass has a pool to itself, and leaves it to the next. None outlives the fits that are under way.
"""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator, suppress
from functools import cache
from itertools import chain, islice
from multiprocessing.dummy import DummyProcess
from numbers import Integral
from typing import Any, TypeVar

import numba
import scipy.linalg  # noqa: F401  its BLAS must be loaded before the controller looks
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()
_idle_pools: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)  # by their threads


def count_threads(n_jobs: int | None) -> int:
    """None and -1 mean every usable core, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    if getattr(_worker, "busy", False):
        return 1
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    if isinstance(threading.current_thread(), DummyProcess):  # a worker of joblib's thread pool
        return 1
    # This setting follows the CPU affinity, and joblib lowers it in its worker processes.
    return max(1, numba.config.NUMBA_NUM_THREADS + 1 + (n_jobs or -1))


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """`map` on threads, with few items in flight. Inside a worker it runs serially."""
    threads = count_threads(n_jobs)
    items = iter(items)
    head = list(islice(items, 2))
    alone = threads == 1 or len(head) < 2
    items = chain(iter(head), items)
    del head
    if alone:
        yield from map(function, items)
        return
    try:
        pool = _idle_pools[threads].pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads, "fastreg", setattr, (_worker, "busy", True))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    _idle_pools[threads].append(pool)  # starting threads anew would take half a millisecond
    if not serial_blas.is_held:
        _close_idle_pools()


def _close_idle_pools() -> None:
    for pools in [*_idle_pools.values()]:
        with suppress(IndexError):  # another thread may take one meanwhile
            while True:
                pools.pop().shutdown()


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    """Newer threadpoolctl obeys only the thread that asked first, until its claim is cleared."""
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=False)


class _SerialBlas(ContextDecorator):
    """Hold BLAS to one thread until the last of any overlapping fits has ended.

    Its own threads would fight ours for the cores, and make rounding depend on their number.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                for library in _blas_libraries():
                    if (threads := library.num_threads) != 1:
                        self._before.append((library, threads))
                        _set_threads(library, 1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()
        if _idle_pools and not self._holders:
            _close_idle_pools()

    @property
    def is_held(self) -> bool:
        return self._holders > 0

    def _restore(self) -> None:
        while self._before:
            library, threads = self._before.pop()
            _set_threads(library, threads)

    def forget_holders(self) -> None:
        """A forked child inherits none of the threads that were fitting."""
        self._lock, self._holders = threading.Lock(), 0
        _idle_pools.clear()
        self._restore()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.forget_holders)
