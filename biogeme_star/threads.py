"""The one pool of threads, and the limit that keeps BLAS from competing with it."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that the controller finds it
from threadpoolctl import ThreadpoolController

Item = TypeVar('Item')
Result = TypeVar('Result')

_blas = ThreadpoolController().select(user_api='blas')
_background: WeakSet[Future[Any]] = WeakSet()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix='star')


def once(function: Callable[[], Result]) -> Callable[[], Result]:
    """A cache for which a second thread waits, rather than do the work again."""
    lock, cached = threading.Lock(), cache(function)

    def result() -> Result:
        with lock:
            return cached()

    return result


def in_background(function: Callable[[], Any], threads: int) -> None:
    """Start work whose result is cached: whoever needs it first then finds it done."""
    _background.add(_pool(threads).submit(function))


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Generator[Result, None, None]:
    """Results in the order of the items, so that their sum never depends on timing."""

    def limited(item: Item) -> Result:
        # Under MKL and OpenMP, each thread has a limit of its own.
        with _blas.limit(limits=1), np.errstate(all='ignore'):
            return function(item)

    with single_threaded_blas(), np.errstate(all='ignore'):
        if threads == 1 or len(items) <= 1:
            yield from map(function, items)
        else:
            yield from _pool(threads).map(limited, items)


class _ProcessLimit:
    """OpenBLAS has one limit for the process, so the last of its concurrent users lifts it."""

    def __init__(self) -> None:
        self._lock, self._cleanup, self._users = threading.Lock(), ExitStack(), 0
        # Only the thread that set the limit can lift it, so one is kept for the purpose.
        self._keeper = ThreadPoolExecutor(1)

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                keeper, limit = self._keeper, ExitStack()
                self._cleanup.callback(lambda: keeper.submit(limit.close).result())
                keeper.submit(lambda: limit.enter_context(_blas.limit(limits=1))).result()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._cleanup.close()


_process_limit = _ProcessLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    # This thread's own limit counts under MKL, and when the user's limit has made it the owner.
    with _process_limit, _blas.limit(limits=1):
        yield


def _forget_threads() -> None:
    global _process_limit
    _pool.cache_clear()
    _process_limit = _ProcessLimit()


if os.name == 'posix':
    # A child would inherit the locks of unfinished background work, but not its threads.
    os.register_at_fork(before=lambda: wait(list(_background)), after_in_child=_forget_threads)
