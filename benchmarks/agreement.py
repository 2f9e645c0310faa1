"""Estimate many seeded random models with STAR and with stock Biogeme, and compare.

Usage: python agreement.py [COUNT] [FIRST]

Biogeme's own evaluator judges each point that STAR calls converged: its log likelihood
must be the one reported, and a Newton step from it must gain nothing.
"""

import logging
import multiprocessing
import os
import sys
from collections import Counter

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.results_processing import EstimationResults
from families import FAMILIES, random_model

from biogeme_star import StarNewton

ALGORITHMS = [
    StarNewton(),
    StarNewton(),
    StarNewton(schedule='published'),
    StarNewton(curvature='bfgs'),
    StarNewton(evaluator='biogeme'),
]


def is_optimum(stock: BIOGEME, ours: EstimationResults) -> bool:
    there = stock.function_evaluator.evaluate(
        ours.get_beta_values(), gradient=True, hessian=True, bhhh=False
    )
    point, gradient = np.array(ours.beta_values), np.array(there.gradient)
    pressed = (point == np.array(ours.lower_bounds, float)) & (gradient <= 0)
    pressed |= (point == np.array(ours.upper_bounds, float)) & (gradient >= 0)
    bends, directions = np.linalg.eigh(-np.array(there.hessian)[np.ix_(~pressed, ~pressed)])
    flat = 1e-6 * bends.max()
    gain = ((directions.T @ gradient[~pressed]) ** 2 / np.maximum(bends, flat)).sum() / 2
    return (
        abs(there.function - ours.final_log_likelihood) < 1e-6
        and gain < 1e-4
        and bends.min() > -flat
    )


def compare(number: int) -> tuple[str, str]:
    """The verdict on one model, and a line that describes it."""
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    family, rows = list(FAMILIES)[number % len(FAMILIES)], (400, 1000, 2500)[number % 3]
    algorithm = ALGORITHMS[number % len(ALGORITHMS)]
    ours = random_model(family, number, rows).estimate(algorithm=algorithm)
    stock = random_model(family, number, rows)
    stock.use_flatten_database = stock.database.is_panel()
    theirs = stock.quick_estimate()
    gap = ours.final_log_likelihood - theirs.final_log_likelihood
    messages = ours.optimization_messages
    if ours.algorithm_has_converged and not is_optimum(stock, ours):
        verdict = 'FALSE CONVERGENCE'
    elif gap < -1e-4:
        verdict = 'LOWER'
    elif not ours.algorithm_has_converged:
        verdict = 'named as diverging' if 'Diverging parameters' in messages else 'NOT CONVERGED'
    else:
        verdict = 'same optimum' if gap < 1e-2 else 'higher optimum'
    return (
        verdict,
        f'{number} {family}: {verdict}, {gap:+.1e}. {messages["Cause of termination"]}',
    )


if __name__ == '__main__':
    count, first = (int(text) for text in [*sys.argv[1:], *['500', '0'][len(sys.argv) - 1 :]])
    verdicts: Counter[str] = Counter()
    # These models are small, so compiling them is most of the work.
    os.environ['XLA_FLAGS'] = '--xla_backend_optimization_level=0'
    # Workers are replaced now and then, because JAX keeps all that Biogeme compiles.
    with multiprocessing.get_context('spawn').Pool(maxtasksperchild=60) as pool:
        for outcome, line in pool.imap(compare, range(first, first + count)):
            verdicts[outcome] += 1
            if outcome != 'same optimum':
                print(line, flush=True)
    print(dict(verdicts))
