"""Time the mixture kernel's pass over the data beside the cost of its exponentials.

Usage: python kernel_floor.py

The floor is one exponential for each available alternative, row and draw, at the best rate
that this machine reaches on numbers in the cache, shared perfectly by the cores.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from cases import CASES
from measure import build
from numba import njit

from biogeme_star import star_newton
from biogeme_star.host.specification import prepare
from biogeme_star.model import graph
from biogeme_star.objectives.base import Need, Sample
from biogeme_star.objectives.choices import read_choices
from biogeme_star.objectives.vector_math import FUSE, exp_of_negative
from biogeme_star.threads import single_threaded_blas


@njit(fastmath=FUSE)
def exponentiate(numbers: np.ndarray, result: np.ndarray, times: int) -> None:
    for _ in range(times):
        for i in range(len(numbers)):
            result[i] = exp_of_negative(numbers[i])


def best_time(function: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    numbers = -np.random.default_rng(0).exponential(3, 1024)
    result = np.empty_like(numbers)
    ours = best_time(lambda: exponentiate(numbers, result, 10_000)) / 1024e4
    numpys = best_time(lambda: [np.exp(numbers, out=result) for _ in range(1000)]) / 1024e3
    print(f'One exponential: {ours * 1e9:.2f} ns vectorised, {numpys * 1e9:.2f} ns in NumPy')
    lines = {}
    for name in ('mixed', 'panel', 'swissmetro_panel'):
        estimator = prepare(build(CASES[name]()), star_newton)
        problem, objective = estimator.problem, estimator.selection.objective
        (logit,) = graph.find([problem.model.log_likelihood], 'logit')
        count = read_choices(logit, problem).available.sum() * problem.number_of_draws
        point, full = (
            estimator.fit(problem.model.initial).solution.point,
            Sample.from_weights(problem.weights),
        )
        with single_threaded_blas():
            lines[name] = {
                'floor, s': count * min(ours, numpys) / objective.threads,
                'value and gradient, s': best_time(partial(objective.evaluate, point, full)),
                'with Hessian, s': best_time(
                    partial(objective.evaluate, point, full, Need.HESSIAN)
                ),
            }
    print(pd.DataFrame(lines).T.round(3).to_string())


if __name__ == '__main__':
    main()
