"""Judge adaptive integration by an independent oracle, or plot its error against time.

Usage: python integrals.py mixtures [--count N] [--first N] [--workers N] [--keep DIRECTORY]
       python integrals.py figure

``mixtures`` estimates seeded random mixed logits. --keep stores the oracle's optima for later runs.
``figure`` estimates the Swissmetro panel with three normal coefficients, in fresh processes.
"""

import argparse
import logging
import multiprocessing
import pickle
import time
from functools import partial
from pathlib import Path

import numpy as np
from biogeme.results_processing import EstimationResults
from cases.mixtures import KINDS, Mixture, random_mixture, swissmetro
from integral_oracle import Exact, IntegralOracle
from matplotlib.figure import Figure
from runner import HERE
from threadpoolctl import threadpool_limits

from biogeme_star import StarNewton

#: In the log likelihood, in the worst estimate's standard errors, and as a share of an error.
BOUNDS = np.array([0.3, 0.1, 0.05])
DRAWS, SEEDS = (100, 300, 1000, 3000, 10_000), range(1, 4)


def gaps(results: EstimationResults, mixture: Mixture, exact: Exact) -> np.ndarray:
    """In the order of ``BOUNDS``. Signs are ignored, since those of deviations are free."""
    order = [results.beta_names.index(name) for name in mixture.names]
    robust = results.robust_variance_covariance_matrix.diagonal()
    classical = results.rao_cramer_variance_covariance_matrix.diagonal()
    errors = np.sqrt(np.where(np.isnan(robust), classical, robust))[order]
    moves = (np.abs(results.beta_values)[order] - np.abs(exact.estimates)) / exact.errors
    parts = results.final_log_likelihood - exact.value, moves, errors / exact.errors - 1
    return np.array([np.abs(part).max() for part in parts])


def judged(number: int, keep: Path | None) -> tuple[bool, float, str]:
    """Whether it is within the bounds, its worst gap in reported errors, and a line about it."""
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    mixture, began = random_mixture(number), time.perf_counter()
    results = mixture.model(number_of_threads=1).estimate(algorithm=StarNewton())
    seconds, path = time.perf_counter() - began, keep and keep / f'{number}.pickle'
    if path and path.exists():
        exact = pickle.loads(path.read_bytes())
    else:
        with threadpool_limits(1):
            exact = IntegralOracle(mixture).optimum(results.get_beta_values())
        if path:
            path.write_bytes(pickle.dumps(exact))
    found, messages = gaps(results, mixture, exact), results.optimization_messages
    reported = [messages[f'Integration error of the {x}'] for x in ('log likelihood', 'estimates')]
    # Both errors are two standard deviations. The oracle's counts where ours is below it.
    ratio = (found[:2] / np.hypot(reported, 2 * np.array(exact.noise))).max()
    is_within = bool((found <= BOUNDS).all() and results.algorithm_has_converged)
    line = (
        f'{number} {KINDS[number % len(KINDS)]}, {len(mixture.is_uniform)} variables, '
        f'{mixture.choices.shape[1]} rows, {seconds:.1f} s: gaps {found.round(3)}, '
        f'{ratio:.2f} reported errors. {messages["Integration"]}{" OUTSIDE" * (not is_within)}'
    )
    return is_within, ratio, line


def judge_mixtures(options: argparse.Namespace) -> None:
    numbers, verdicts = range(options.first, options.first + options.count), []
    with multiprocessing.get_context('spawn').Pool(options.workers) as pool:
        for *verdict, line in pool.imap(partial(judged, keep=options.keep), numbers):
            verdicts.append(verdict)
            print(line, flush=True)
    within, ratios = np.array(verdicts).T
    print(f'{within.sum():.0f} of {len(within)} are within {BOUNDS}.')
    print(f'The worst gap is {ratios.max():.2f} times its reported error.')


def _timed(draws: int | None, seed: int) -> tuple[float, EstimationResults]:
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    algorithm, mixture = StarNewton(integration='draws' if draws else 'adaptive'), swissmetro()
    began = time.perf_counter()
    results = mixture.model(seed=seed, number_of_draws=draws or 10_000).estimate(
        algorithm=algorithm
    )
    return time.perf_counter() - began, results


def draw(medians: np.ndarray) -> None:
    """A line for adaptive integration and each number of draws: seconds, and then the gaps."""
    figure = Figure(figsize=(6, 3.8), layout='constrained')
    axes, times, errors = figure.subplots(), medians[:, 0], medians[:, 2]
    axes.loglog(times[1:], errors[1:], 'o-', label="Biogeme's draws, on STAR's evaluator")
    axes.loglog(times[0], errors[0], '*', markersize=12, label='Adaptive integration')
    for draws, row in zip((None, *DRAWS), medians, strict=True):
        print(draws or 'adaptive', row.round(3))
        if draws:
            axes.annotate(
                f'{draws:,}', row[[0, 2]], (0, -14), textcoords='offset points', ha='center'
            )
    axes.margins(0.1)
    axes.minorticks_off()
    for axis, ticks in ((axes.xaxis, (0.3, 1, 3, 10)), (axes.yaxis, (0.01, 0.1, 1))):
        axis.set_ticks(ticks, list(map(str, ticks)))
    axes.set(xlabel='Seconds', ylabel='Error of the worst estimate, in standard errors')
    axes.legend(frameon=False, fontsize='small', loc='lower right')
    figure.savefig(HERE.parent / 'docs/figures/integration.png', dpi=110)


def plot_errors(_: argparse.Namespace) -> None:
    runs = [(draws, seed) for draws in (None, *DRAWS) for seed in SEEDS]
    with multiprocessing.get_context('spawn').Pool(1, maxtasksperchild=1) as pool:
        found, mixture = pool.starmap(_timed, runs, chunksize=1), swissmetro()
    exact = IntegralOracle(mixture, 2**12).optimum(found[0][1].get_beta_values())
    table = np.array([[seconds, *gaps(results, mixture, exact)] for seconds, results in found])
    draw(np.median(table.reshape(-1, len(SEEDS), table.shape[1]), axis=1))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('task', choices=['mixtures', 'figure'])
    parser.add_argument('--count', type=int, default=200)
    parser.add_argument('--first', type=int, default=0)
    parser.add_argument('--workers', type=int)
    parser.add_argument('--keep', type=Path)
    arguments = parser.parse_args()
    (plot_errors if arguments.task == 'figure' else judge_mixtures)(arguments)
