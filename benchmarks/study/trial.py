"""Time one run of the study on Biogeme's evaluator, and print it as one line of JSON.

Usage: python -m study.trial CASE METHOD SEED
METHOD is a schedule or hamabs.
"""

import json
import sys
import time
from typing import Any
from unittest.mock import patch

import numpy as np
from biogeme.biogeme import BIOGEME
from cases import CASES
from measure import peak_memory
from runner import Outcome

from biogeme_star import StarNewton, star_newton
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare
from biogeme_star.likelihood.objective import Need
from biogeme_star.reduction.schedules import Population
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Iteration
from biogeme_star.solver.search import Search
from biogeme_star.threads import single_threaded_blas
from study.hamabs import Hamabs


class Trace:
    """The points that a run visits, on a clock that starts with the trace."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self.points: list[np.ndarray] = []
        self.steps: dict[str, list[float]] = {'seconds': [], 'rows': [], 'sampling_time': []}

    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def note(self, point: np.ndarray, rows: int, sampling_time: float = 0.0) -> None:
        self.points.append(point)
        self.steps['seconds'].append(self.seconds())
        self.steps['rows'].append(rows)
        self.steps['sampling_time'].append(sampling_time)


def run_star(model: BIOGEME, schedule: str, seed: int, trace: Trace) -> Evaluator:
    evaluators = []

    # The clock of the history starts later than the trace's, so listen to the search itself.
    def traced_search(evaluator: Evaluator, *rest: Any) -> Search:
        *others, observer = rest

        def observe(record: Iteration) -> None:
            trace.note(record.theta, record.rows, record.sampling_time)
            observer(record)

        evaluators.append(evaluator)
        return Search(evaluator, *others, observe)

    algorithm = StarNewton(schedule=schedule, evaluator='biogeme', seed=seed)
    with patch('biogeme_star.solver.stages.Search', traced_search):
        if not model.estimate(algorithm=algorithm).algorithm_has_converged:
            raise RuntimeError(f'{algorithm} did not converge.')
    (evaluator,) = evaluators
    return evaluator


def run_hamabs(model: BIOGEME, seed: int, trace: Trace) -> Evaluator:
    estimator = prepare(model, StarNewton(evaluator='biogeme'))
    objective, problem = estimator.selection.objective, estimator.problem
    objective.prepare(Need.HESSIAN)
    start, bounds = problem.model.initial, (problem.model.lower, problem.model.upper)
    evaluator = Evaluator(objective, Population.of(problem), bounds, 0 * start)
    with single_threaded_blas():
        for point, rows in Hamabs(evaluator, seed).steps(start, model.tolerance):
            trace.note(point, rows)
        # For the standard errors, as every other method does.
        evaluator(point, evaluator.full, Need.HESSIAN | Need.BHHH)
    return evaluator


def trial(name: str, method: str, seed: int) -> Outcome:
    case = CASES[name]()
    trace = Trace()
    model = case.model()
    if method == 'hamabs':
        evaluator = run_hamabs(model, seed, trace)
    else:
        evaluator = run_star(model, method, seed, trace)
    outcome = {'seconds': trace.seconds(), 'peak_gb': peak_memory()}

    # Off the clock: a sample's own log likelihood says little about the full data's.
    judge = prepare(model, star_newton)
    full = Sample.from_weights(judge.problem.weights)
    values = [judge.selection.objective.evaluate(point, full).value for point in trace.points]
    return outcome | {
        'rows': len(full),
        'log_likelihood': values[-1],
        'iterations': len(values),
        'epochs': evaluator.epochs,
        'hessian_epochs': evaluator.hessian_epochs,
        'steps': trace.steps | {'log_likelihood': values},
    }


if __name__ == '__main__':
    print(json.dumps(trial(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
