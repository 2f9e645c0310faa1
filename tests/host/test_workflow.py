"""Every entry point of Biogeme, and the ways to switch STAR on."""

import os
import pty
import subprocess
import sys
import sysconfig
import termios
import threading
from dataclasses import fields
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biogeme.assisted import AssistedSpecification
from biogeme.biogeme import BIOGEME
from biogeme.catalog import Catalog
from biogeme.catalog.specification import Specification
from biogeme.database import Database
from biogeme.expressions import Variable
from biogeme.mdcev import GammaProfile
from biogeme.multiobjectives import loglikelihood_dimension
from biogeme.results_processing import EstimationResults
from builders import (
    bootstrapped,
    catalog_model,
    interrupt_at,
    logit_model,
    normal_time,
    panel_model,
    short_panel,
)
from cases.families import SENIOR, beta, database_of, loglogit, random_model, trips, utilities
from helpers import (
    BIOGEME_VERSION,
    ON_DRAWS,
    ROOT,
    assert_same_optimum,
    errors,
    ran_star,
    star,
)
from numpy.testing import assert_allclose
from packaging.version import Version

import biogeme_star
from biogeme_star import OptionError, StarNewton, history, star_newton
from biogeme_star import __main__ as program
from biogeme_star.host import catalog
from biogeme_star.likelihood.logit import LogitObjective
from biogeme_star.solver.fit import Estimator
from biogeme_star.studies import progress


def test_enable_can_be_undone():
    biogeme_star.enable(StarNewton(schedule='full'))
    try:
        assert 'full schedule' in logit_model().estimate().optimization_messages['Algorithm']
    finally:
        biogeme_star.disable()
    assert not ran_star(logit_model().estimate())
    with pytest.raises(OptionError, match='enable'):
        biogeme_star.enable('scipy')


@pytest.mark.versions
def test_the_name_works_in_the_constructor_and_in_the_toml_file(calls):
    blocks = calls(LogitObjective, 'evaluate_block')
    assert (
        'BFGS'
        in logit_model(optimization_algorithm='star_bfgs')
        .estimate()
        .optimization_messages['Algorithm']
    )
    Path('biogeme.toml').write_text('[Estimation]\noptimization_algorithm = "star_newton"\n')
    blocks.clear()
    assert ran_star(BIOGEME(database_of(trips()), loglogit(utilities())).estimate())
    assert blocks


@pytest.mark.parametrize('family', ['logit', 'panel'])
def test_quick_estimate(family):
    found = random_model(family, 3).quick_estimate(algorithm=ON_DRAWS)
    stock = random_model(family, 3)
    stock.use_flatten_database = stock.database.is_panel()
    assert ran_star(found)
    assert not found.are_derivatives_available
    assert found.final_log_likelihood == pytest.approx(
        stock.quick_estimate().final_log_likelihood, abs=1e-3
    )


@pytest.mark.skipif(Version('3.3.3') > BIOGEME_VERSION, reason='no estimate_or_load')
@pytest.mark.versions
def test_estimate_or_load(calls):
    model = logit_model(weight='w', generate_yaml=True)
    first = model.estimate_or_load(algorithm=star_newton)
    fits = calls(Estimator, 'fit')
    loaded = logit_model(weight='w').estimate_or_load(model.yaml_filename, algorithm=star_newton)
    assert ran_star(first)
    assert not fits
    assert_same_optimum(loaded, first, 1e-9, 0)


@pytest.mark.parametrize(
    ('method', 'option', 'value'),
    [
        ('estimate', 'recycle', True),
        ('estimate_catalog', 'recycle', True),
        ('estimate_or_load', 'yaml_file_name', 'model.yaml'),
    ],
)
@pytest.mark.versions
def test_reloaded_results_keep_their_errors_whatever_the_units(method, option, value, calls):
    if not hasattr(BIOGEME, method) or option not in signature(getattr(BIOGEME, method)).parameters:
        pytest.skip(f'this Biogeme has no {method}({option}=)')

    def run():
        frame = trips()
        frame[['time1', 'time2', 'time3']] *= 1e9
        linear = utilities()
        if method == 'estimate_catalog':
            linear[2] += Catalog.from_dict('extra', {'none': 0, 'age': beta('b_age') * SENIOR})
        model = logit_model(frame, loglogit(linear), generate_yaml=True)
        found = getattr(model, method)(algorithm=star_newton, **{option: value})
        every = [found[key] for key in sorted(found)] if isinstance(found, dict) else [found]
        return np.concatenate([errors(results) for results in every])

    first = run()
    fits = calls(Estimator, 'fit')
    assert_allclose(run(), first, rtol=1e-9)
    assert not fits


def test_replicates_reuse_the_model_and_follow_the_seed_whatever_the_workers(calls):
    built = calls(LogitObjective, '__init__')
    one, three, other = (
        bootstrapped(logit_model(bootstrap_samples=6, number_of_jobs=jobs, seed=seed))
        for jobs, seed in ((1, 5), (3, 5), (1, 6))
    )
    assert len(built) == 3
    assert len(one.bootstrap) == 6
    assert one.bootstrap == three.bootstrap != other.bootstrap


def test_a_replicate_is_stock_biogemes_estimate_on_the_resampled_rows(calls):
    fits, frame = calls(Estimator, 'fit'), trips()
    results = bootstrapped(logit_model(frame, weight='w', bootstrap_samples=2, number_of_jobs=1))
    counts = np.round(fits[1][2] / frame['w']).astype(int)
    assert counts.sum() == len(frame)
    stock = logit_model(frame.loc[frame.index.repeat(counts)], weight='w').estimate()
    assert_allclose(results.bootstrap[0], stock.beta_values, atol=1e-3)


def test_a_panel_is_resampled_by_person_and_the_errors_are_the_robust_ones(calls):
    fits = calls(Estimator, 'fit')
    results = bootstrapped(
        panel_model(trips(4000, spread=1), normal_time(lower=0), bootstrap_samples=60)
    )
    assert len(fits[1][2]) == fits[1][2].sum() == results.sample_size
    assert_allclose(errors(results, 'bootstrap'), errors(results), rtol=0.4)


def test_replicates_that_fail_are_reported_and_left_out(caplog):
    frame = trips(500).assign(rare=0)
    frame.loc[frame[frame['av3'] == 1].groupby('choice').head(1).index, 'rare'] = 1
    linear = utilities()
    linear[3] += beta('b_rare') * Variable('rare')
    results = bootstrapped(logit_model(frame, loglogit(linear), bootstrap_samples=20))
    used = len(results.bootstrap)
    assert 2 <= used < 20
    assert (
        f'{used} used, {20 - used} left out'
        in results.optimization_messages['Bootstrap replicates']
    )
    assert f'{20 - used} left out' in caplog.text
    assert np.abs(results.bootstrap).max() < 8


@pytest.mark.parametrize(
    ('family', 'groups'), [('logit', None), ('logit', 'person'), ('panel', None)]
)
def test_validate_agrees_with_stock(family, groups, calls):
    def folds(**algorithm):
        if family == 'panel':
            model = panel_model(short_panel(400), normal_time(lower=0.3), 10, tolerance=1e-8)
        else:
            model = random_model(family, 1, rows=400, tolerance=1e-8)
        return model.validate(model.estimate(**algorithm), slices=2, groups=groups, **algorithm)

    expected, fits = folds(), calls(Estimator, 'fit')
    found = folds(algorithm=ON_DRAWS)
    assert len(fits) == 3
    assert fits[1][0] is fits[2][0]
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours.simulated_values, theirs.simulated_values, atol=2e-3)
    for name in ('estimation_modeling_elements', 'validation_modeling_elements'):
        ours, theirs = (getattr(fold[0], name).database.dataframe for fold in (found, expected))
        pd.testing.assert_frame_equal(ours, theirs)


def test_validate_refuses_senseless_slices():
    model = logit_model()
    with pytest.raises(OptionError, match='from 2 to 1000'):
        model.validate(star(model), slices=1, algorithm=star_newton)


def weighted_entry(configuration):
    flat = BIOGEME.from_configuration(configuration, catalog_model().log_like, database_of(trips()))
    return logit_model(formula=flat.log_like, weight='w').estimate()


@pytest.mark.versions
def test_estimate_catalog_agrees_with_stock():
    found = catalog_model(generate_yaml=True).estimate_catalog(algorithm=star_newton)
    assert len(list(Path().glob('model_*.yaml'))) == 4
    expected = catalog_model().estimate_catalog()
    assert found.keys() == expected.keys()
    for key, results in found.items():
        assert ran_star(results)
        assert_same_optimum(results, expected[key])
        assert results.user_notes == expected[key].user_notes


def test_a_weighted_catalog_stays_weighted():
    found = catalog_model('w').estimate_catalog(quick_estimate=True, algorithm=star_newton)
    for key, results in found.items():
        assert results.final_log_likelihood == pytest.approx(
            weighted_entry(key).final_log_likelihood, abs=1e-4
        )


def test_a_plain_estimate_of_a_catalog_lists_only_the_selected_parameters():
    assert set(star(catalog_model()).beta_names) == {'b_time', 'b_cost', 'asc2', 'asc3', 'b_income'}


def test_the_assisted_search_uses_star_and_stays_weighted(monkeypatch):
    monkeypatch.setattr(Specification, 'all_results', {})
    model = catalog_model('w', optimization_algorithm='star_newton', generate_html=True)
    best = AssistedSpecification(model, loglikelihood_dimension, 'search.pareto').run()
    assert len(Specification.all_results) > 1
    assert model.generate_html
    for key, results in [*best.items(), *Specification.all_results.items()]:
        assert ran_star(results)
        assert results.final_log_likelihood == pytest.approx(
            weighted_entry(key).final_log_likelihood, abs=1e-4
        )


@pytest.mark.versions
def test_mdcev_agrees_with_stock():
    def estimate(**options):
        rng = np.random.default_rng(0)
        amounts = rng.exponential(size=(300, 3)) * (rng.random((300, 3)) < [1, 0.6, 0.4])
        frame = trips(300).assign(goods=(amounts > 0).sum(axis=1))
        frame[['x1', 'x2', 'x3']] = amounts
        model = GammaProfile(
            'mdcev',
            {1: beta('b_senior') * Variable('senior'), 2: beta('asc2'), 3: beta('asc3')},
            {good: beta(f'gamma{good}', 1, 0.01, 100) for good in (1, 2, 3)},
            weights=Variable('w'),
        )
        consumed = {good: Variable(f'x{good}') for good in (1, 2, 3)}
        options |= {'save_iterations': False, 'tolerance': 1e-8}
        return model.estimate_parameters(
            Database('goods', frame), Variable('goods'), consumed, **options
        )

    found = estimate(optimization_algorithm='star_newton')
    assert ran_star(found)
    assert_same_optimum(found, estimate(), errors_within=None)


def test_ctrl_c_gives_back_the_best_point_so_far(monkeypatch):
    interrupt_at(monkeypatch, 3)
    model = logit_model(generate_yaml=True, save_iterations=True)
    results = bootstrapped(model)
    assert not results.algorithm_has_converged
    assert not results.bootstrap
    assert results.final_log_likelihood == pytest.approx(history(results)['log_likelihood'].iloc[1])
    assert not EstimationResults.from_yaml_file(filename=model.yaml_filename).convergence


@pytest.mark.versions
def test_ctrl_c_in_a_bootstrap_keeps_the_estimates_and_the_finished_replicates(monkeypatch):
    interrupt_at(monkeypatch, 20)
    results = bootstrapped(logit_model(bootstrap_samples=50, number_of_jobs=1))
    assert results.algorithm_has_converged
    assert (
        f'{50 - len(results.bootstrap)} not run'
        in results.optimization_messages['Bootstrap replicates']
    )


SCRIPT = """
import sys
from cases.families import loglogit, utilities, trips, database_of
from biogeme.biogeme import BIOGEME
model = BIOGEME(database_of(trips()), loglogit(utilities()))
model.model_name = 'model'
"""


def run_script(body, *arguments, command=(sys.executable, '-m', 'biogeme_star'), **options):
    Path('study').mkdir(exist_ok=True)
    Path('study/script.py').write_text(SCRIPT + body)
    environment = os.environ | {'PYTHONPATH': str(ROOT / 'benchmarks'), 'PYTHONWARNINGS': 'ignore'}
    options = {'stdout': subprocess.PIPE, 'stderr': subprocess.PIPE} | options
    return subprocess.run(
        [*command, 'study/script.py', *arguments], env=environment, text=True, **options
    )


@pytest.mark.parametrize('as_module', [True, False])
def test_the_command_runs_an_unchanged_script(as_module):
    Path('study').mkdir()
    Path('study/sibling.py').write_text('STATUS = 7')
    body = """
import sibling
print(__name__, sys.argv, model.estimate().optimization_messages['Algorithm'])
sys.exit(sibling.STATUS)
"""
    installed = (str(Path(sysconfig.get_path('scripts')) / 'biogeme-star'),)
    run = run_script(body, '--help', 'a b', **({} if as_module else {'command': installed}))
    assert run.stdout.startswith("__main__ ['study/script.py', '--help', 'a b'] STAR"), run.stderr
    assert run.returncode == 7


def test_the_command_takes_the_algorithms_options():
    def run(*options):
        body = '\nmodel.estimate()\nprint(sys.argv, model.star_algorithm)'
        return run_script(body, '--seed', command=(sys.executable, '-m', 'biogeme_star', *options))

    good = run('--integration', 'draws', '--starts=2', '--initial-width', '0.5')
    expected = StarNewton(integration='draws', starts=2, initial_width=0.5)
    assert good.stdout.strip() == f"['study/script.py', '--seed'] {expected}", good.stderr
    assert 'integration' in run('--integration', 'exact').stderr.splitlines()[-1]
    assert set(program._OPTIONS) == {field.name for field in fields(StarNewton)}


def test_a_killed_run_resumes_from_the_saved_iteration():
    body = """
import logging, os
class Killer(logging.Handler):
    def emit(self, record):
        if 'iteration 3' in record.getMessage():
            os._exit(9)
logging.getLogger('biogeme').addHandler(Killer())
logging.getLogger('biogeme').setLevel(logging.INFO)
model.estimate()
"""
    assert run_script(body).returncode == 9
    assert [path.name for path in Path().glob('__model*')] == ['__model.iter']
    resumed, afresh = star(logit_model(save_iterations=True)), star(logit_model())
    assert len(history(resumed)) == len(history(afresh)) - 3
    assert_same_optimum(resumed, afresh)
    # Biogeme reads the file too.
    assert logit_model()._load_saved_iteration() == resumed.get_beta_values()


def test_progress_shows_in_a_terminal_on_long_runs_only():
    body = """
import io, time
from biogeme_star.studies import progress
from biogeme_star.solver.state import States
step = States.trial
States.trial = lambda *arguments: time.sleep(0.15) or step(*arguments)
for name, progress.DELAY in (('quick', 600), ('long', 0.1)):
    model.model_name = name
    model.estimate(dict.fromkeys(model.free_betas_names, 0.0))
"""
    assert 'STAR' not in run_script(body).stderr
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    assert run_script(body, stderr=terminal).returncode == 0
    shown = os.read(screen, 100_000).decode()
    os.close(screen)
    os.close(terminal)
    assert 'STAR long' in shown
    assert 'log likelihood' in shown
    assert 'STAR quick' not in shown


def test_a_catalogs_log_names_configurations_and_says_a_thing_once(caplog):
    linear = utilities()
    linear[1] += Catalog.from_dict('constant', {'no': 0, 'yes': beta('asc1')})
    linear[2] += Catalog.from_dict(
        'senior', {'no': 0, 'yes': beta('b_senior') * Variable('senior')}
    )
    logit_model(formula=loglogit(linear)).estimate_catalog(algorithm=star_newton)
    (warning,) = (x.getMessage() for x in caplog.records if x.levelname == 'WARNING')
    assert warning.startswith('STAR, constant:yes;senior:no | constant:yes;senior:yes: the data')


def test_an_interrupted_catalog_still_logs_its_finished_entries(monkeypatch, caplog):
    fit_entry, done = catalog._fit_entry, []

    def once(*arguments):
        if done:
            raise KeyboardInterrupt
        done.append(arguments)
        return fit_entry(*arguments)

    monkeypatch.setattr(catalog, '_fit_entry', once)
    with pytest.raises(KeyboardInterrupt):
        catalog_model(max_iterations=1, number_of_jobs=1).estimate_catalog(algorithm=star_newton)
    assert 'did not converge' in caplog.text


def test_a_progress_bar_starts_no_thread(monkeypatch):
    monkeypatch.setattr(progress.tqdm, 'monitor', None)
    before = set(threading.enumerate())
    with progress.progress_bar('Any'):
        assert set(threading.enumerate()) <= before
