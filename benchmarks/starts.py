"""How often the default search finds the best known optimum, and what it costs.

Usage: python starts.py [--panels N] [--seeds N]
The panels' best values are in reference/latent_classes.csv. The cost is the time of the default
over that of ``starts=1``, in one process.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from cases import CASES
from cases.base import Case
from cases.classes import latent_class_panel, simulated
from runner import HERE, print_header, print_line

from biogeme_star import StarNewton

BEST_KNOWN = {'three_classes': -6634.448, 'willingness_to_pay': -2656.760}


def timed(case: Case, **options: int) -> tuple[float, float]:
    began = time.perf_counter()
    results = case.model().estimate(algorithm=StarNewton(**options))
    return results.final_log_likelihood, time.perf_counter() - began


def compared(one: Case, other: Case, best: float, seed: int) -> tuple[bool, bool, float]:
    """Whether one start and the default reach the best, and the ratio of their times."""
    (single, short), (default, long) = timed(one, starts=1), timed(other, seed=seed)
    return single > best - 0.01, default > best - 0.01, long / short


def print_runs(name: str, runs: list[tuple[bool, bool, float]]) -> None:
    single, default, ratios = zip(*runs, strict=True)
    print_line(name, len(runs), sum(single), sum(default), f'{np.median(ratios):.1f}')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('--panels', type=int, default=200)
    parser.add_argument('--seeds', type=int, default=20)
    options = parser.parse_args()
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    print_header('Model', 'Runs', 'Best with one start', 'Best by default', 'Median cost')
    for name, best in BEST_KNOWN.items() if options.seeds else ():
        build = CASES[name]
        print_runs(name, [compared(build(), build(), best, k + 1) for k in range(options.seeds)])
    reference = pd.read_csv(HERE / 'reference' / 'latent_classes.csv')[: options.panels]
    by_classes: dict[int, list[tuple[bool, bool, float]]] = {}
    for seed, best in enumerate(reference['log_likelihood']):
        run = compared(latent_class_panel(seed), latent_class_panel(seed), best, 1)
        by_classes.setdefault(simulated(seed)[0], []).append(run)
    for classes, runs in by_classes.items():
        print_runs(f'Panels of {classes} classes', runs)
    print_runs('All panels', [run for runs in by_classes.values() for run in runs])
