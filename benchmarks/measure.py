"""Time one estimation in this process, and print the outcome as one line of JSON.

Usage: python measure.py CASE METHOD [SEED]
METHOD is stock or SCHEDULE[:EVALUATOR], as in auto or published:biogeme.
"""

import json
import resource
import sys
import time
from typing import Any

import numpy as np
from cases import CASES

from biogeme_star import StarNewton


def peak_memory() -> float:
    """The process's largest resident size so far, in GB."""
    unit = 1 if sys.platform == 'darwin' else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(name: str, method: str, seed: int) -> dict[str, Any]:
    case = CASES[name]()
    schedule, _, evaluator = method.partition(':')
    options: dict[str, Any] = {'bootstrap_samples': 100}
    keywords: dict[str, Any] = {'run_bootstrap': True} if name == 'bootstrap' else {}
    if method != 'stock':
        keywords['algorithm'] = StarNewton(
            schedule=schedule, evaluator=evaluator or 'auto', seed=seed
        )
    elif 'number_of_draws' in case.options:
        # By default, Biogeme refuses these models for lack of memory.
        options['analytical_hessian_mode'] = 'automatic'

    began = time.perf_counter()
    model = case.model(**options)
    if name == 'catalog':
        every = list(model.estimate_catalog(**keywords).values())
    else:
        every = [model.estimate(**keywords)]
    seconds = time.perf_counter() - began

    results = max(every, key=lambda one: one.final_log_likelihood)
    classical = results.rao_cramer_variance_covariance_matrix.diagonal()
    robust = results.robust_variance_covariance_matrix.diagonal()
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
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1)))
