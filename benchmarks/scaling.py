"""Time one estimation on a Dask cluster or on very many rows, and print the outcome as JSON.

Usage: python scaling.py workers|threads COUNT, or traffic|rows TIMES
"""

import json
import operator
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import psutil
from biogeme.database import Database
from cases import london, mnl_l
from cases.base import Case
from distributed import Client

from biogeme_star import StarNewton, enable
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare

# A given number of draws makes the work of a pass known.
ALGORITHM = StarNewton(integration='draws')


def _on_cluster(stack: ExitStack, workers: int) -> None:
    """Its workers have imported the package, as this process has."""
    options = {'threads_per_worker': 1, 'host': '127.0.0.1', 'dashboard_address': None}
    client = stack.enter_context(Client(n_workers=workers, memory_limit=0, **options))
    client.run(exec, 'import biogeme_star')
    stack.enter_context(joblib.parallel_config(backend='dask'))


def _timed(case: Case, **options: Any) -> dict[str, Any]:
    began = time.perf_counter()
    results = case.model(**options).estimate(algorithm=ALGORITHM)
    return {'seconds': time.perf_counter() - began, 'log_likelihood': results.final_log_likelihood}


def threads(count: int) -> dict[str, Any]:
    return _timed(london.mixed(draws=1000), number_of_threads=count)


def workers(count: int) -> dict[str, Any]:
    with ExitStack() as stack:
        _on_cluster(stack, count)
        return _timed(london.mixed(draws=1000), number_of_threads=1)


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)['lo'].bytes_sent


def traffic(times: int) -> dict[str, Any]:
    """The bytes of a full pass beyond Dask's idle traffic, and the time of an empty pass."""
    case = london.mixed(draws=200)
    frame = pd.concat([case.database.dataframe] * times, ignore_index=True)
    estimator = prepare(replace(case, database=Database('lpmc', frame)).model(), ALGORITHM)
    problem, objective = estimator.problem, estimator.selection.objective
    full, sent, empty = Sample.from_weights(problem.weights), [], []
    with ExitStack() as stack:
        _on_cluster(stack, 2)
        for _ in range(4):
            before, began = _loopback_bytes(), time.perf_counter()
            objective.evaluate(problem.model.initial, full)
            after = _loopback_bytes()
            time.sleep(time.perf_counter() - began)
            sent.append(after - before - (_loopback_bytes() - after))
            began = time.perf_counter()
            objective.sum_of(operator.is_, full, len(full) // 8, work=1e12)
            empty.append(time.perf_counter() - began)
    return {'bytes': np.median(sent[1:]), 'seconds': np.median(empty[1:])}


def _high_water_mark() -> float:
    status = dict(line.split(':') for line in Path('/proc/self/status').read_text().splitlines())
    return int(status['VmHWM'].split()[0]) * 1024 / 1e9


def rows(times: int) -> dict[str, Any]:
    """MNL-L in a job of 6 GB, as Slurm declares one. The peak is that from ``BIOGEME(...)`` on."""
    os.environ['SLURM_MEM_PER_NODE'] = '5722'
    enable(ALGORITHM)
    case = london.logit(mnl_l, lambda: london.london_times(times))
    Path('/proc/self/clear_refs').write_text('5')
    size = case.database.dataframe.memory_usage().sum() / 1e9
    return _timed(case) | {'table_gb': size, 'peak_gb': _high_water_mark()}


if __name__ == '__main__':
    measure = {f.__name__: f for f in (threads, workers, traffic, rows)}[sys.argv[1]]
    print(json.dumps(measure(int(sys.argv[2]))))
