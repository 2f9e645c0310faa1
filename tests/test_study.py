"""The study's parts work together, here on the Swissmetro data."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from measure import measure
from study.figures import FIGURES, METHODS
from study.report import KERNEL_RUNS, report
from study.trial import trial

from biogeme_star.likelihood.reference.general import GeneralObjective


@pytest.fixture(scope='module')
def best():
    return measure('swissmetro', 'full', 1)['log_likelihood']


@pytest.mark.parametrize('method', METHODS)
def test_a_trial_climbs_on_biogemes_evaluator_and_is_judged_on_all_rows(method, best, calls):
    evaluations = calls(GeneralObjective, 'evaluate')
    run = trial('swissmetro', method, 1)
    steps, sizes = run['steps'], [len(arguments[2]) for arguments in evaluations]
    assert run['epochs'] == pytest.approx(sum(sizes) / run['rows'])
    assert 1 <= run['hessian_epochs'] < run['epochs']
    # So few rows are not worth resampling for 'auto'.
    assert (steps['rows'][0] < run['rows']) == (method not in ('full', 'auto'))
    assert (np.diff([0, *steps['seconds'], run['seconds']]) >= 0).all()
    assert run['log_likelihood'] == pytest.approx(best, abs=1e-4)
    assert max(steps['log_likelihood']) < best + 1e-4


def test_the_report_holds_the_ratios_and_every_figure(capsys):
    run = trial('swissmetro', 'published', 1)
    seconds = dict.fromkeys([*METHODS, *KERNEL_RUNS], 1) | {'stock': 40, 'full': 4, 'published': 3}
    by_method = {
        method: [run | {'seconds': value * factor} for factor in (0.9, 1.1)]
        for method, value in seconds.items()
    }
    report({'MNL-S': by_method, 'MNL-M': by_method}, Path('figures'))
    printed = capsys.readouterr().out
    assert '| 1.89 | 4.00 ± 0.57 | 3.00 ± 0.42 | 0.75 | 1.00 ± 0.14 | 0.25 |' in printed
    assert '| Then the logit kernel | 4.0 | 4.0 |' in printed
    for name in FIGURES:
        pixels = imread(f'figures/{name}.png')[..., :3]
        # Axes and text are grey, so colour shows that data was drawn.
        assert (np.ptp(pixels, axis=-1) > 0.2).mean() > 1e-3, name
