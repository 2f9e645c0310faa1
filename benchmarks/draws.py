"""Plot the error of matched points against their number.

Usage: python draws.py [FIGURE]
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases import CASES, swissmetro
from matplotlib.figure import Figure
from runner import HERE

from biogeme_star import star_newton
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare
from biogeme_star.reduction.matching import Matching

DRAWS = 10_000
POINTS = [16, 32, 64, 128, 256, 512, 1024]
MODELS = {
    'Optima hybrid': CASES['optima_hybrid'],
    'Swissmetro panel': swissmetro.one_variable_panel,
}


def plot_errors(path: Path) -> None:
    figure = Figure(figsize=(6, 3.8), layout='constrained')
    axes = figure.subplots()
    for colour, (label, case) in zip(('C0', 'C1'), MODELS.items(), strict=True):
        estimator = prepare(case().model(number_of_draws=DRAWS), star_newton)
        problem, objective = estimator.problem, estimator.selection.objective
        fit, full = estimator.fit(problem.model.initial), Sample.from_weights(problem.weights)
        point = fit.solution.theta
        first = [objective.evaluate(point, replace(full, draws=n)).value for n in POINTS]
        ((name, draws),) = problem.draws.items()
        samples = (full.on(Matching(name, draws, n, 2).points(n)) for n in POINTS)
        matched = [objective.evaluate(point, sample).value for sample in samples]
        for values, style, method in ((first, 'o:', 'first draws'), (matched, 'o-', 'matched')):
            errors = np.abs(np.array(values) - fit.value).clip(1e-11)
            axes.loglog(POINTS, errors, style, color=colour, label=f'{label}, {method}')
    axes.set_xticks(POINTS, map(str, POINTS))
    axes.minorticks_off()
    axes.set(
        xlabel='Points for each person, in place of 10,000 draws',
        ylabel='Error in the log likelihood',
    )
    axes.legend(frameon=False, fontsize='small')
    figure.savefig(path, dpi=110)


if __name__ == '__main__':
    logging.getLogger('biogeme').setLevel(logging.ERROR)
    plot_errors(
        Path(sys.argv[1]) if sys.argv[1:] else HERE.parent / 'docs/figures/matched_draws.png'
    )
