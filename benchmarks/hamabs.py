"""HAMABS (Lederrey et al., 2021), as a baseline on the same evaluator as STAR.

Usage: python hamabs.py CASE SEED

A line search on uniform batches that start at 1,000 rows. The batch doubles when a weighted
moving average of the objective has stalled twice running. Steps are Newton's until the batch
holds 30% of the data, and inverse BFGS after that.
"""

import json
import sys
import time
from typing import Any

import numpy as np
from cases import CASES
from measure import build, peak_memory

from biogeme_star import StarNewton
from biogeme_star.host.specification import prepare
from biogeme_star.objectives.base import Evaluation, Need, Objective, Sample
from biogeme_star.threads import single_threaded_blas

FIRST_BATCH, WINDOW, THRESHOLD, STALLS, NEWTON_SHARE = 1000, 10, 0.01, 2, 0.3
LONGEST_MOVE = 2.0


def moving_average(values: list[float]) -> float:
    recent = values[-WINDOW:]
    return float(np.average(recent, weights=np.arange(1, len(recent) + 1)))


class Hamabs:
    def __init__(self, objective: Objective, rows: int, seed: int) -> None:
        self.objective, self.rows, self.rng = objective, rows, np.random.default_rng(seed)
        self.epochs = 0.0

    def evaluate(self, point: np.ndarray, batch: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        self.epochs += len(batch) / self.rows
        return self.objective.evaluate(point, batch, need)

    def batch(self, size: int) -> Sample:
        units = np.sort(self.rng.choice(self.rows, size, replace=False))
        return Sample(units, np.full(size, self.rows / size))

    def line_search(
        self, point: np.ndarray, direction: np.ndarray, here: Evaluation, batch: Sample
    ) -> tuple[np.ndarray, Evaluation]:
        """Halve the step until it climbs enough (Armijo's rule)."""
        # A rare dummy can predict a small batch perfectly, and Newton's step then has no bound.
        direction = direction * min(1.0, LONGEST_MOVE / np.abs(direction).max())
        for length in 0.5 ** np.arange(40):
            there = self.evaluate(point + length * direction, batch)
            if there.value >= here.value + 1e-4 * length * (here.gradient @ direction):
                break
        return length * direction, there

    def run(self, point: np.ndarray, tolerance: float) -> tuple[np.ndarray, list[dict[str, float]]]:
        size, stalls, values, records = min(FIRST_BATCH, self.rows), 0, [], []
        inverse, there, began = np.eye(len(point)), None, time.perf_counter()
        while len(records) < 1000:
            batch = self.batch(size)
            newton = size < NEWTON_SHARE * self.rows or not records
            same_rows = records and records[-1]['rows'] == self.rows
            here = (
                there
                if same_rows
                else self.evaluate(point, batch, Need.HESSIAN if newton else Need.GRADIENT)
            )
            if newton:
                inverse = np.linalg.pinv(-here.hessian, 1e-10, hermitian=True)
            step, there = self.line_search(point, inverse @ here.gradient, here, batch)
            point, fall = point + step, here.gradient - there.gradient
            if not newton and step @ fall > 0:
                left = np.eye(len(point)) - np.outer(step, fall) / (step @ fall)
                inverse = left @ inverse @ left.T + np.outer(step, step) / (step @ fall)
            gradient = np.abs(there.gradient * np.maximum(np.abs(point), 1)).max() / abs(
                there.value
            )
            records.append(
                {
                    'rows': size,
                    'log_likelihood': there.value,
                    'relative_gradient': gradient,
                    'epochs': self.epochs,
                    'elapsed_time': time.perf_counter() - began,
                }
            )
            if size == self.rows and gradient <= tolerance:
                break
            before = moving_average(values) if values else np.inf
            values.append(there.value)
            stalls = stalls + 1 if abs(moving_average(values) / before - 1) < THRESHOLD else 0
            if stalls == STALLS:
                size, stalls = min(2 * size, self.rows), 0
        return point, records


def measure(name: str, seed: int) -> dict[str, Any]:
    case = CASES[name]()
    began = time.perf_counter()
    model = build(case)
    estimator = prepare(model, StarNewton(evaluator='biogeme'))
    objective, problem = estimator.selection.objective, estimator.problem
    objective.prepare(Need.HESSIAN)
    with single_threaded_blas():
        point, records = Hamabs(objective, problem.table.rows, seed).run(
            problem.model.initial, model.tolerance
        )
        # For the standard errors, as every other method does.
        final = objective.evaluate(
            point, Sample.from_weights(problem.weights), Need.HESSIAN | Need.BHHH
        )
    return {
        'seconds': time.perf_counter() - began,
        'peak_gb': peak_memory(),
        'log_likelihood': final.value,
        'history': {key: [record[key] for record in records] for key in records[0]},
    }


if __name__ == '__main__':
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
