"""Time one estimation in this process, and print the outcome as one line of JSON.

Usage: python measure.py CASE METHOD [SEED [defaults]]
METHOD is stock or SCHEDULE[:EVALUATOR[:INTEGRATION]], as in published:biogeme or auto::draws.
CASE may also be the path of a script,
which runs in a copy of its folder up to the end of its first estimation.
With ``defaults``, the reports and the saved iteration are written, as in a user's script.
"""

import json
import resource
import runpy
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from cases import CASES

from biogeme_star import StarNewton, enable


def peak_memory() -> float:
    """The process's largest resident size so far, in GB."""
    unit = 1 if sys.platform == 'darwin' else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


class _Finished(BaseException):
    """Carries the results out of a script."""


def _script_case(path: Path, algorithm: StarNewton, seed: int) -> tuple[list[Any], float]:
    clock: list[float] = []
    build = BIOGEME.__init__

    def timed_build(model: BIOGEME, *arguments: Any, **options: Any) -> None:
        clock.append(time.perf_counter())
        build(model, *arguments, **({'seed': seed, 'generate_html': False} | options))

    def finishing(method: Any) -> Any:
        def finish(*arguments: Any, **options: Any) -> None:
            raise _Finished([method(*arguments, **options)], time.perf_counter() - clock[0])

        return finish

    BIOGEME.__init__ = timed_build
    BIOGEME.estimate, BIOGEME.estimate_or_load = map(
        finishing, (BIOGEME.estimate, BIOGEME.estimate_or_load)
    )
    enable(algorithm)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for file in filter(Path.is_file, path.parent.iterdir()):
            shutil.copyfile(file, file.name)
        sys.path.insert(0, folder)
        try:
            runpy.run_path(path.name, run_name='__main__')
        except _Finished as finished:
            return finished.args
    raise SystemExit(f'{path} estimates nothing.')


def _own_case(name: str, algorithm: StarNewton | None, defaults: bool) -> tuple[list[Any], float]:
    case = CASES[name]()
    options: dict[str, Any] = {'bootstrap_samples': 100}
    options |= dict.fromkeys(['generate_html', 'generate_yaml', 'save_iterations'], defaults)
    keywords: dict[str, Any] = {'run_bootstrap': True} if name == 'bootstrap' else {}
    if algorithm is not None:
        keywords['algorithm'] = algorithm
    elif 'number_of_draws' in case.options:
        # By default, Biogeme refuses these models for lack of memory.
        options['analytical_hessian_mode'] = 'automatic'
    began = time.perf_counter()
    model = case.model(**options)
    if name.startswith('catalog'):
        every = list(model.estimate_catalog(**keywords).values())
    else:
        every = [model.estimate(**keywords)]
    return every, time.perf_counter() - began


def measure(name: str, method: str, seed: int, defaults: bool = False) -> dict[str, Any]:
    algorithm = None
    if method != 'stock':
        options = zip(('schedule', 'evaluator', 'integration'), method.split(':'), strict=False)
        algorithm = StarNewton(seed=seed, **{key: value for key, value in options if value})
    if algorithm is not None and name.endswith('.py'):
        every, seconds = _script_case(Path(name), algorithm, seed)
    else:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            every, seconds = _own_case(name, algorithm, defaults)

    results = max(every, key=lambda one: one.final_log_likelihood)
    kinds = ('rao_cramer', 'robust') if results.is_hessian_available else ('bhhh', 'bhhh')
    classical, robust = (
        getattr(results, f'{k}_variance_covariance_matrix').diagonal() for k in kinds
    )
    return {
        'seconds': seconds,
        'peak_gb': peak_memory(),
        'log_likelihood': float(np.mean([one.final_log_likelihood for one in every])),
        'converged': all(one.algorithm_has_converged for one in every),
        'path': results.optimization_messages.get('Evaluation path', ''),
        'names': results.beta_names,
        'value': results.beta_values,
        'std_err': np.sqrt(np.abs(classical)).tolist(),
        'robust_std_err': np.sqrt(np.abs(robust)).tolist(),
    }


if __name__ == '__main__':
    seed = int(sys.argv[3]) if sys.argv[3:] else 1
    print(json.dumps(measure(sys.argv[1], sys.argv[2], seed, 'defaults' in sys.argv[4:])))
