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
_cleanup = ExitStack()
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
            # Only the thread that set the limit can lift it, so one is kept for the purpose.
            keeper = _cleanup.enter_context(ThreadPoolExecutor(1))
            limit = ExitStack()
            _cleanup.callback(lambda: keeper.submit(limit.close).result())
            keeper.submit(
                lambda: limit.enter_context(_controller.limit(limits=1, user_api='blas'))
            ).result()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _cleanup.close()
