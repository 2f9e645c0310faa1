"""Keep a kernel's shards on Dask workers, and add up a function of their blocks there."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from joblib.parallel import get_active_backend

from biogeme_star.arrays import Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.errors import ClusterError
from biogeme_star.parallel.shards import (
    LEAST_SHARDS,
    MOST_SHARDS,
    pairwise_sum,
    shard_limits,
    split,
    sum_of_blocks,
)

Result = TypeVar('Result')
logger = logging.getLogger('biogeme.star')

# How often work is sent after the loss of a worker.
_ATTEMPTS = 4
# With this many tasks for each thread, a slow or a new worker can be given another's.
_TASKS_PER_THREAD = 2


def active_client() -> Any:
    """That of joblib's Dask backend, if the caller has chosen it."""
    return getattr(get_active_backend()[0], 'client', None)


def checked_workers(client: Any, known: dict[str, int] | None = None) -> dict[str, int]:
    """The threads of each worker. Those not ``known`` must have our versions."""
    backend = get_active_backend()[0]
    try:
        # Without a worker, joblib submits a task, which makes an adaptive cluster start one.
        backend.effective_n_jobs(-1)
    except TimeoutError:
        raise ClusterError(
            f'The Dask cluster has had no worker for {backend.wait_for_workers_timeout} s. Start '
            "some, or wait longer with joblib.parallel_config(backend='dask', "
            'wait_for_workers_timeout=...). With save_iterations on, a new run resumes from the '
            'last step.'
        ) from None
    if not backend.wait_for_workers_timeout and not client.nthreads():
        # For joblib, a timeout of 0 means none.
        client.submit(int, pure=False).result()
    workers: dict[str, int] = client.nthreads()
    new = [address for address in workers if address not in (known or {})]
    for package in ('biogeme_star', 'biogeme') if new else ():
        for address, found in client.run(version, package, workers=new, on_error='return').items():
            # A worker that has just died gives an OSError.
            if found != version(package) and not isinstance(found, OSError):
                raise ClusterError(
                    f'The Dask worker {address} has {found if isinstance(found, str) else "no"} '
                    f'{package}, and this process has {version(package)}. Install the same there.'
                )
    return workers


def despite_lost_workers(attempt: Callable[[], Iterator[Result]]) -> Iterator[Result]:
    """Dask reruns a dead worker's tasks, unless the only copy of their data died too."""
    from distributed import KilledWorker  # Dask is optional, and slow to import.

    for _ in range(_ATTEMPTS):
        try:
            return (yield from attempt())
        except (CancelledError, KilledWorker, OSError):
            logger.warning('STAR: a worker was lost, and its work is sent again.')
    raise ClusterError(
        f'Dask workers were lost {_ATTEMPTS} times in one task. Their logs say why: it is often '
        'their memory limit. With save_iterations on, a new run resumes from the last step.'
    )


@dataclass(eq=False)
class _Part:
    """Some consecutive units, numbered from 0."""

    build: Callable[[Problem, int], Any]
    problem: Problem

    @cached_property
    def kernel(self) -> Any:
        # Dask's own threads run several parts at once.
        return self.build(self.problem, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self.build, self.problem)

    def __sizeof__(self) -> int:
        return 8 * self.problem.table.rows * len(self.problem.table.columns)


def _sum_of_part(
    part: _Part,
    function: Callable[..., Any],
    sample: Sample | None,
    limits: Integers,
    draws: int | None,
    rows: int,
) -> Any:
    whole = Sample.from_weights(part.problem.weights) if sample is None else sample
    shards, lengths = split(replace(whole, draws=draws), limits), part.problem.table.lengths
    return sum_of_blocks(partial(function, part.kernel), shards, lengths, rows, 1)


class Scattered:
    """Dask drops the parts from the workers when this object goes."""

    def __init__(self, client: Any, build: Callable[[Problem, int], Any], problem: Problem) -> None:
        self.client, self._build, self._problem = client, build, problem
        self._workers = checked_workers(client)
        wanted = _TASKS_PER_THREAD * sum(self._workers.values())
        # Each part is a whole branch of the pairwise sum. Workers that join later get some too.
        self.parts = int(np.clip(1 << (wanted - 1).bit_length(), LEAST_SHARDS, MOST_SHARDS))
        self._limits = shard_limits(problem.table.units, self.parts).tolist()
        self._parts: dict[int, Any] = {}

    def _scatter(self, numbers: list[int]) -> None:
        lost = [k for k in numbers if k not in self._parts or self._parts[k].status != 'finished']
        parts = [_Part(self._build, self._problem.part(*self._limits[k : k + 2])) for k in lost]
        if parts:
            self._parts.update(zip(lost, self.client.scatter(parts, hash=False), strict=True))

    def _samples(self, sample: Sample) -> dict[int, Sample | None]:
        """For each part with something to do. ``None`` stands for the weights that it has."""
        limits, samples = np.array(self._limits), {}
        for k, (own, (a, b)) in enumerate(
            zip(split(sample, limits), pairwise(limits), strict=True)
        ):
            if len(own):
                weights, shifted = self._problem.weights[a:b], replace(own, units=own.units - a)
                is_whole = (
                    own.points is None
                    and len(own) == np.count_nonzero(weights)
                    and np.array_equal(own.weights, weights[shifted.units])
                )
                samples[k] = None if is_whole else shifted
        return samples

    def total(self, function: Callable[..., Any], sample: Sample, rows: int, shards: int) -> Any:
        """``function`` takes a kernel and a block."""
        samples, client = self._samples(sample), self.client
        task = partial(_sum_of_part, function=function, draws=sample.draws, rows=rows)
        limits, each = shard_limits(self._problem.table.units, shards), shards // self.parts

        def attempt() -> Iterator[Any]:
            self._workers, futures = checked_workers(client, self._workers), []
            try:
                self._scatter(list(samples))
                for k, own in samples.items():
                    cuts = limits[k * each : (k + 1) * each + 1] - self._limits[k]
                    futures.append(
                        client.submit(task, self._parts[k], sample=own, limits=cuts, pure=False)
                    )
                counts = [int(k in samples) for k in range(self.parts)]
                yield pairwise_sum(counts, iter(client.gather(futures)))
            finally:
                client.cancel(futures)

        (total,) = despite_lost_workers(attempt)
        return total
