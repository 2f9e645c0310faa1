"""Files and objects that outlive an estimation."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from biogeme.expressions import Beta, PanelLikelihoodTrajectory, Variable, log
from biogeme.results_processing import EstimationResults
from builders import bootstrapped, interrupt_at, logit_model
from cases.families import MODES, beta, logit, loglogit, trajectory, trips, utilities
from helpers import ROOT, assert_same_optimum, errors, star
from numpy.testing import assert_allclose

import biogeme_star
from biogeme_star import history, star_newton
from biogeme_star.host.write.saved_iterations import SavedIterations

pytestmark = pytest.mark.versions
VERSION_1, VERSION_2 = (ROOT / 'tests' / 'stored' / name for name in ('v1', 'v2'))


def test_results_of_version_1_open_whole_with_the_errors_that_they_had():
    results = EstimationResults.from_yaml_file(filename=str(VERSION_1 / 'model.yaml'))
    assert results.beta_names == ['b_time', 'b_cost', 'asc2', 'asc3']
    assert len(results.bootstrap) == 3
    assert_allclose(errors(results), [1.345090802e-10, 0.1122765797, 0.1423278968, 0.1367319103])


def test_a_saved_iteration_of_version_1_is_resumed():
    shutil.copy(VERSION_1 / '__model.iter', '.')
    frame = trips(400)
    frame[['time1', 'time2', 'time3']] *= 1e9
    results = star(logit_model(frame, weight='w', save_iterations=True))
    assert results.algorithm_has_converged
    assert len(history(results)) <= 1


def test_results_of_version_2_open_whole_and_a_parameter_without_effect_has_no_error():
    results = EstimationResults.from_yaml_file(filename=str(VERSION_2 / 'model.yaml'))
    assert results.beta_names == ['b_time', 'b_cost', 'b_1', 'b_2', 'asc2', 'b_never', 'asc3']
    assert results.optimization_messages['Clusters'] == '106, by person'
    expected = [0.16953295, 0.12671462, 27.770278, 0.0069009933, 27937.485, np.nan, 27937.464]
    assert_allclose(errors(results), expected, rtol=1e-6)


def test_what_version_2_pickled_opens_with_its_history():
    algorithm, results = pickle.loads((VERSION_2 / 'results.pickle').read_bytes())
    assert algorithm == biogeme_star.StarNewton(seed=3, cluster='person')
    assert_allclose(errors(results), [0.17568143, 0.33450998, 0.18828792, 0.26124093, 0.22439943])
    assert len(history(results)) == 4
    assert biogeme_star.optima(results).loc[0, results.beta_names].tolist() == results.beta_values


def test_a_saved_iteration_of_version_2_is_read():
    shutil.copy(VERSION_2 / '__model.iter', '.')
    stored = EstimationResults.from_yaml_file(filename=str(VERSION_2 / 'model.yaml'))
    saved = SavedIterations(logit_model(save_iterations=True), stored.beta_names)
    assert saved.read() == stored.get_beta_values()


def test_biogemes_own_files_stay_its_own():
    logit_model(generate_yaml=True).estimate()
    assert type(EstimationResults.from_yaml_file(filename='model.yaml')) is EstimationResults


@pytest.mark.parametrize('text', ['b_time=-1.25\n', '\ufeff b_time\t=  -1.25 \r\n'])
def test_an_iterations_file_typed_by_hand_is_read(text):
    Path('__model.iter').write_text(text, encoding='utf-8')
    results = star(logit_model(save_iterations=True, max_iterations=1, initial_radius=1e-9))
    assert results.get_beta_values()['b_time'] == pytest.approx(-1.25)


def test_a_refused_rename_does_not_end_the_run(monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError('in use')

    monkeypatch.setattr(Path, 'replace', refuse)
    assert star(logit_model(save_iterations=True)).algorithm_has_converged
    assert caplog.text.count('was not updated') == 1
    assert not list(Path().glob('__model*'))


def test_an_interrupted_run_is_resumed_rather_than_reloaded(caplog):
    class PressControlC(logging.Handler):
        def emit(self, record):
            if 'iteration 2' in record.getMessage():
                logging.getLogger('biogeme').removeHandler(self)
                raise KeyboardInterrupt

    def run():
        return logit_model(generate_yaml=True).estimate_or_load('m.yaml', algorithm=star_newton)

    caplog.set_level(logging.INFO, 'biogeme')
    logging.getLogger('biogeme').addHandler(PressControlC())
    assert not run().algorithm_has_converged
    resumed, afresh = run(), star(logit_model())
    assert_same_optimum(resumed, afresh)
    assert len(history(resumed)) == len(history(afresh)) - 2
    assert EstimationResults.from_yaml_file(filename='m.yaml').algorithm_has_converged


def test_an_interrupted_bootstrap_is_resumed(monkeypatch):
    def run():
        model = logit_model(generate_yaml=True, bootstrap_samples=12, number_of_jobs=1)
        return model.estimate_or_load('m.yaml', run_bootstrap=True, algorithm=star_newton)

    with monkeypatch.context() as patch:
        interrupt_at(patch, 20)
        assert 'not run' in run().optimization_messages['Bootstrap replicates']
    expected = bootstrapped(logit_model(bootstrap_samples=12))
    for results in (run(), EstimationResults.from_yaml_file(filename='m.yaml')):
        summary = results.optimization_messages['Bootstrap replicates']
        assert summary == '12 used, 0 left out for not converging'
        assert_allclose(results.bootstrap, expected.bootstrap, atol=1e-3)


@pytest.mark.parametrize('through', ['model', 'formula'])
def test_a_changed_fixed_beta_counts_in_a_panel(through):
    def build(value):
        formula = log(trajectory(utilities(Beta('b_time', value, None, None, 1))))
        return logit_model(trips(300).groupby('person').head(3), formula, panel=True)

    changed = build(-0.5)
    star(changed)
    (changed if through == 'model' else changed.log_like).change_init_values({'b_time': -1.0})
    assert_same_optimum(star(changed), star(build(-1.0)))


@pytest.mark.parametrize(
    ('latest', 'how'), [(-0.5, 'method'), (-1.0, 'method'), (-0.5, 'attribute')]
)
def test_the_latest_value_of_a_fixed_beta_counts_in_a_panel(latest, how):
    def build(cost):
        formula = log(PanelLikelihoodTrajectory(logit(utilities(cost=cost))))
        return logit_model(trips(300).groupby('person').head(3), formula, panel=True)

    model = build(cost := Beta('cost', -1.0, None, None, 1))
    model.log_like.change_init_values({'cost': -3})
    if how == 'method':
        cost.change_init_values({'cost': latest})
    else:
        cost.init_value = latest
    assert_same_optimum(star(model), star(build(Beta('cost', latest, None, None, 1))))


def test_a_name_takes_its_last_definition_as_in_biogeme():
    bounded, free = beta('b_time', -0.3, -0.5), beta('b_time', -0.3)
    linear = {
        m: b * Variable(f'time{m}') for m, b in zip(MODES, (bounded, free, bounded), strict=True)
    }
    assert star(logit_model(formula=loglogit(linear))).beta_values == [-0.5]


def test_results_survive_pickling_with_their_history():
    results = star(logit_model())
    copy = pickle.loads(pickle.dumps(results))
    assert_same_optimum(copy, results, 1e-12, 0)
    assert history(copy).equals(history(results))


def test_a_mixture_is_estimated_with_no_writable_cache_folder(tmp_path):
    source = Path(biogeme_star.__file__).parent
    shutil.copytree(source, 'biogeme_star', ignore=shutil.ignore_patterns('__pycache__'))
    for package in list(Path('biogeme_star').rglob('__init__.py')):
        # A file, so that not even root can write below it.
        package.with_name('__pycache__').touch()
    Path('home').touch()
    environment = {name: value for name, value in os.environ.items() if 'CACHE' not in name}
    environment['PYTHONPATH'] = str(ROOT / 'benchmarks')
    code = (
        # Some releases of ArviZ, which Biogeme imports, need a home of their own.
        "import biogeme.biogeme, os; os.environ['HOME'] = os.path.abspath('home')\n"
        'import biogeme_star; from cases.families import random_model\n'
        "print(random_model('mixed', 0).estimate(algorithm=biogeme_star.star_newton).convergence)"
    )
    run = subprocess.run(
        [sys.executable, '-c', code], env=environment, capture_output=True, text=True
    )
    assert run.stdout.split() == ['True'], run.stderr
