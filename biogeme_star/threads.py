"""Run blocks of work on several cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar('Item')
Result = TypeVar('Result')

_controller = ThreadpoolController()
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Results in the order of the items, so that their sum never depends on timing."""
    if threads == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from competing with our own threads.

    The limit is process-wide, so the last of several concurrent users lifts it.
    """
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_controller.limit(limits=1, user_api='blas'))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
