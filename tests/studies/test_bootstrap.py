"""Replicates keep the estimate's signs and class labels."""

from pathlib import Path

import joblib
import numpy as np
import pytest
from biogeme.expressions import Draws, MonteCarlo, Variable, exp, log
from builders import bootstrapped, logit_model
from cases.base import normal
from cases.families import (
    MODES,
    beta,
    logit,
    loglogit,
    random_model,
    random_utilities,
    trajectory,
    trips,
    utilities,
)
from cases.hostile import nested
from helpers import errors

from biogeme_star import StarNewton, star_newton
from biogeme_star.host.read.specification import prepare
from biogeme_star.solver.fit import Estimator
from biogeme_star.solver.labels import Labels


@pytest.mark.parametrize('kernel', [trajectory, logit, lambda linear: exp(nested(linear))])
def test_replicates_keep_the_sign_of_a_weak_deviation(kernel):
    formula, panel = log(MonteCarlo(kernel(utilities(normal('time', 2))))), kernel is trajectory
    model = logit_model(
        trips(1500, spread=0.45), formula, panel=panel, number_of_draws=50, bootstrap_samples=30
    )
    results = bootstrapped(model)
    k = results.beta_names.index('s_time')
    assert (np.array(results.bootstrap)[:, k] * results.beta_values[k] >= 0).all()
    assert errors(results, 'bootstrap')[k] < 2 * errors(results)[k]


@pytest.mark.parametrize(
    ('linear', 'expected'),
    [
        (lambda: random_utilities(None, 1), [{'s_time'}]),
        (lambda: random_utilities(None, 3), [{'s_time'}]),
        (lambda: random_utilities(None, 5), [{'s_time', 's_both'}, {'s_cost'}]),
        (lambda: utilities(beta('b') * Draws('u', 'UNIFORM_HALTON2')), []),
        (lambda: utilities(beta('b') * exp(beta('s', 1) * Draws('xi', 'NORMAL'))), [{'s'}]),
        (
            lambda: utilities(beta('b') * (beta('a') * Variable('w') + Draws('xi', 'NORMAL'))),
            [{'a', 'b'}],
        ),
    ],
)
def test_only_signs_that_are_arbitrary_are_changed(linear, expected):
    model = logit_model(formula=log(MonteCarlo(logit(linear()))), number_of_draws=20)
    problem = prepare(model, star_newton).problem
    found = [set(np.array(problem.model.names)[group]) for group in Labels(problem).sign_groups]
    assert sorted(map(sorted, found)) == sorted(map(sorted, expected))


def test_a_replicate_that_swaps_classes_gets_its_labels_back(monkeypatch):
    def replicates():
        return bootstrapped(
            random_model('latent_class_panel', 0, 3000, bootstrap_samples=4, number_of_jobs=1)
        )

    expected, fit, seen = replicates(), Estimator.fit, []
    costs = [expected.beta_names.index(f'b_cost_{name}') for name in 'ab']

    def swapping(self, start, weights=None, *rest, **options):
        if weights is not None and not any(weights is earlier for earlier in seen):
            seen.append(weights)
            start = start.copy()
            start[costs] = start[costs[::-1]]
        return fit(self, start, weights, *rest, **options)

    monkeypatch.setattr(Estimator, 'fit', swapping)
    np.testing.assert_allclose(replicates().bootstrap, expected.bootstrap, atol=0.01)
    assert len(seen) >= 4


@pytest.mark.versions
def test_one_parameter_has_its_report_and_no_jobs_means_all_cores():
    linear = {mode: beta('b_time') * Variable(f'time{mode}') for mode in MODES}
    options = {'bootstrap_samples': 5, 'generate_html': True, 'number_of_jobs': 0}
    results = bootstrapped(logit_model(formula=loglogit(linear), **options))
    assert results.get_parameter_std_err('b_time') == pytest.approx(
        np.std(results.bootstrap, ddof=1)
    )
    assert 'Bootstrap std err' in Path('model.html').read_text()


def test_joblibs_multiprocessing_backend_gives_the_same_replicates():
    def replicates():
        model = logit_model(trips(300), bootstrap_samples=2, number_of_jobs=2)
        return model.estimate(
            algorithm=StarNewton(evaluator='biogeme'), run_bootstrap=True
        ).bootstrap

    with joblib.parallel_config(backend='multiprocessing'):
        found = replicates()
    assert np.allclose(found, replicates())
