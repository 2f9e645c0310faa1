"""Count the Hessians that the 'published' schedule spends, by first width and hash directions.

Usage: python -m study.widths
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cases import CASES
from runner import print_header, print_line

from biogeme_star import StarNewton, star_newton
from biogeme_star.host.read.specification import prepare
from biogeme_star.solver.fit import Estimator

WIDTHS, DIRECTIONS, SEEDS = (0.25, 0.5, 1, 2, 4), (2, 4, 8), range(1, 6)


def hessians(estimator: Estimator, algorithm: StarNewton) -> str:
    """Full-data Hessians' worth of work up to the last step, as a mean over seeds."""
    counts = []
    for seed in SEEDS:
        estimator.options = replace(estimator.options, algorithm=algorithm, seed=seed)
        solution = estimator.fit(estimator.problem.model.initial).solution
        counts.append(solution.iterations[-1].hessian_epochs)
    return f'{np.mean(counts):.1f}'


if __name__ == '__main__':
    print_header('Model', "'full'", 'Directions', *(f'Width {width}' for width in WIDTHS))
    published = [StarNewton(schedule='published', initial_width=width) for width in WIDTHS]
    for name in ('mnl_s', 'mnl_m', 'mnl_l'):
        prepared = prepare(CASES[name]().model(), star_newton)
        plain = hessians(prepared, StarNewton(schedule='full'))
        for directions in DIRECTIONS:
            with patch('biogeme_star.reduction.lsh.HASH_DIRECTIONS', directions):
                spent = [hessians(prepared, algorithm) for algorithm in published]
            print_line(name, plain, directions, *spent)
