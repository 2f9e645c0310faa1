"""Run independent estimations through joblib: on threads, or on the backend the user chose."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from joblib import Parallel, delayed, parallel_config
from joblib.parallel import MultiprocessingBackend, get_active_backend

from biogeme_star.parallel.workers import active_client, checked_workers, despite_lost_workers

Data = TypeVar('Data')
Job = TypeVar('Job')
Result = TypeVar('Result')


class _Shared(Generic[Data]):
    """Joblib's Dask backend sends an argument once to each worker if it says that it is large."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def __sizeof__(self) -> int:
        return 2**20


def _run(
    function: Callable[[Data, Job], Result], shared: _Shared[Data], number: int, job: Job
) -> tuple[int, Result]:
    # A job has its worker to itself: it starts no other jobs, and sends out no shards.
    with parallel_config(backend='sequential'):
        return number, function(shared.data, job)


def _backend_options() -> dict[str, str]:
    backend = get_active_backend()[0]
    # That backend forks, and JAX hangs after a fork. Loky's processes start afresh.
    if isinstance(backend, MultiprocessingBackend):
        return {'backend': 'loky', 'return_as': 'generator_unordered'}
    return {'return_as': 'generator_unordered' if backend.supports_return_generator else 'list'}


def run_jobs(
    function: Callable[[Data, Job], Result],
    data: Data,
    jobs: Sequence[Job],
    workers: int,
    bar: Any,
) -> Iterator[tuple[int, Result]]:
    """Each job's position and ``function(data, job)``, as they finish."""
    waiting, client = dict(enumerate(jobs)), active_client()

    def attempt() -> Iterator[tuple[int, Result]]:
        if client is not None:
            checked_workers(client)
        shared = _Shared(data)
        tasks = [delayed(_run)(function, shared, *item) for item in waiting.items()]
        parallel = Parallel(workers, prefer='threads', batch_size=1, **_backend_options())
        for number, result in parallel(tasks):
            del waiting[number]
            bar.update()
            yield number, result

    return attempt() if client is None else despite_lost_workers(attempt)
