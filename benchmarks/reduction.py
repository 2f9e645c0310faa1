"""Measure the reducer: log likelihood lost beside a uniform sample, time, and rough errors.

Usage: python reduction.py [SEEDS]

The loss is the full-data log likelihood at the exact estimates, minus that at the estimates
from the sample. Its mean over the seeds is reported.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from cases import CASES
from cases.families import random_model
from runner import print_header, print_line, print_machine

from biogeme_star import DatabaseReducer, rough_estimate, star_newton
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare

MODELS: dict[str, tuple[Callable[[], BIOGEME], str]] = {
    'mnl_s': (lambda: CASES['mnl_s']().model(), 'travel_mode'),
    'mnl_m': (lambda: CASES['mnl_m']().model(), 'travel_mode'),
    'mnl_l': (lambda: CASES['mnl_l']().model(), 'travel_mode'),
    'swissmetro': (lambda: CASES['swissmetro']().model(), 'CHOICE'),
    'simulated logit': (lambda: random_model('logit', 4, rows=40_000), 'choice'),
    'simulated nested': (lambda: random_model('nested', 2, rows=40_000), 'choice'),
}


def print_losses(name: str, seeds: int) -> None:
    builder, choice = MODELS[name]
    model = builder()
    estimator = prepare(model, star_newton)
    problem, rows = estimator.problem, estimator.problem.table.rows
    exact, full = (
        estimator.fit(problem.model.initial).solution,
        Sample.from_weights(problem.weights),
    )
    variables = [column for column in problem.model.variables if column in model.database.dataframe]
    database = Database('numbered', model.database.dataframe.assign(row=np.arange(rows)))

    def loss(kept: np.ndarray, weights: np.ndarray | float) -> float:
        every = np.zeros(rows)
        every[kept] = weights
        point = estimator.fit(exact.theta, every).solution.theta
        return exact.evaluation.value - estimator.selection.objective.evaluate(point, full).value

    for size in [8000] * (name == 'mnl_s') + [rows // 20, rows // 5]:
        reduced, uniform = [], []
        for seed in range(seeds):
            small = (
                DatabaseReducer(database, choice, variables=variables, seed=seed)
                .reduce(size=size)
                .dataframe
            )
            reduced.append(loss(small['row'].to_numpy(int), small['weight'].to_numpy()))
            uniform.append(
                loss(np.random.default_rng(seed).choice(rows, size, replace=False), rows / size)
            )
        means = np.mean(reduced), np.mean(uniform)
        print_line(
            name,
            f'{size} ({size / rows:.0%})',
            f'{means[0]:.1f}',
            f'{means[1]:.1f}',
            f'{means[0] / means[1]:.2f}',
        )


def print_times() -> None:
    model = CASES['mnl_l_x10']().model()
    variables = prepare(CASES['mnl_s']().model(), star_newton).problem.model.variables
    print_header('Rows', 'Seconds to keep 10%', 'Microseconds a row')
    for rows in (25_000, 100_000, 400_000, 800_000):
        reducer = DatabaseReducer(
            Database('part', model.database.dataframe[variables].head(rows)), 'travel_mode', seed=0
        )
        began = time.perf_counter()
        reducer.reduce(size=rows // 10)
        seconds = time.perf_counter() - began
        print_line(rows, f'{seconds:.3f}', f'{seconds / rows * 1e6:.2f}')


def print_coverage(name: str, seeds: int) -> None:
    exact = np.array(MODELS[name][0]().estimate(algorithm=star_newton).beta_values)
    model = MODELS[name][0]()
    every = [rough_estimate(model, seed=seed) for seed in range(seeds)]
    gaps = np.array(
        [
            (r.beta_values - exact) / np.sqrt(r.robust_variance_covariance_matrix.diagonal())
            for r in every
        ]
    )
    print_line(name, f'{(np.abs(gaps) < 1.96).mean():.1%}', f'{np.sqrt((gaps**2).mean()):.2f}')


if __name__ == '__main__':
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    print_machine()
    print_header('Model', 'Rows kept', 'Loss, reducer', 'Loss, uniform', 'Ratio')
    for key in MODELS:
        print_losses(key, count)
    print_times()
    print_header(
        'Rough estimates', '95% intervals that hold the exact estimate', 'Typical gap, in errors'
    )
    for key in ('mnl_s', 'mnl_m', 'mnl_l', 'simulated nested'):
        print_coverage(key, count)
