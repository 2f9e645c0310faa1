"""The search for the best optimum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from biogeme.expressions import Variable
from biogeme.results_processing import EstimationResults
from builders import logit_model
from cases import CASES
from cases.base import beta
from cases.classes import latent_class_panel
from cases.families import loglogit, random_model, trips, utilities
from cases.large import many_classes, written_out_draws
from helpers import ROOT, on_draws, star
from numpy.testing import assert_allclose

from biogeme_star import OptionError, StarNewton, history, optima, star_newton
from biogeme_star.engine.inputs import Inputs
from biogeme_star.host.read.specification import prepare
from biogeme_star.solver.fit import Estimator
from biogeme_star.solver.records import Status
from biogeme_star.studies.candidates import Candidates
from biogeme_star.studies.optima import Optima, Optimum
from biogeme_star.studies.pilots import Pilot

REFERENCE = pd.read_csv(ROOT / 'benchmarks' / 'reference' / 'latent_classes.csv')['log_likelihood']


def test_three_classes_reach_the_best_optimum_and_report_the_others():
    assert star(CASES['three_classes']().model(), starts=1).final_log_likelihood < -6700
    model = CASES['three_classes']().model(generate_html=True, generate_yaml=True)
    results = star(model)
    assert results.algorithm_has_converged
    assert results.final_log_likelihood == pytest.approx(-6634.448, abs=1e-3)
    table, messages = optima(pickle.loads(pickle.dumps(results))), results.optimization_messages
    assert table.loc[0, results.beta_names].tolist() == results.beta_values
    assert f'{table["starts"][0]} reached the best' in messages['Starts']
    assert messages['Other optima'].startswith(f'{table["log_likelihood"][1]:.3f}')
    assert history(results)['log_likelihood'].iloc[-1] == pytest.approx(-6634.448, abs=1e-3)
    with open(model.html_filename) as page:
        assert messages['Starts'] in page.read()
    reloaded = EstimationResults.from_yaml_file(filename=model.yaml_filename)
    assert reloaded.optimization_messages['Other optima'] == messages['Other optima']


@pytest.mark.parametrize('seed', [1, 2, 3])
def test_a_product_of_parameters_finds_the_other_sign(seed):
    results = star(CASES['willingness_to_pay']().model(), seed=seed)
    assert results.algorithm_has_converged
    assert results.final_log_likelihood == pytest.approx(-2656.760, abs=1e-3)
    assert optima(results)['status'].tolist() == ['converged']


@pytest.mark.parametrize('seed', [2, 3, 6, 7])
def test_panels_reach_the_best_of_200_independent_starts(seed):
    assert star(latent_class_panel(seed).model()).final_log_likelihood > REFERENCE[seed] - 0.01


@pytest.mark.parametrize(('seed', 'rows'), [(335, 400), (760, 400), (896, 700), (913, 400)])
def test_a_latent_variables_effect_is_tried_with_both_signs(seed, rows):
    single = on_draws(random_model('hybrid', seed, rows), starts=1)
    searched = on_draws(random_model('hybrid', seed, rows))
    assert searched.final_log_likelihood > single.final_log_likelihood + 0.2
    assert searched.get_beta_values()['s_time'] < 0 < single.get_beta_values()['s_time']
    exact = star(random_model('hybrid', seed, rows)).final_log_likelihood
    guided = random_model('hybrid', seed, rows)
    guided.change_init_values(searched.get_beta_values())
    assert exact > star(guided, starts=1).final_log_likelihood - 0.05


def test_a_lower_pilot_fit_that_never_came_to_rest_is_not_finished(calls, monkeypatch):
    def restless(pilot, start):
        trial = climb(pilot, start)
        if start[3] < 0:
            trial.optimum.status = Status.MAX_ITERATIONS
        return trial

    climb, fits = Pilot.climb, calls(Estimator, 'fit')
    monkeypatch.setattr(Pilot, 'climb', restless)
    assert star(random_model('hybrid', 896, 700)).get_beta_values()['s_time'] > 0
    assert len(fits) == 1


def test_a_class_of_a_few_outliers_is_found_from_a_small_share(monkeypatch):
    found = star(random_model('latent_class', 755, 400))
    assert found.algorithm_has_converged
    assert abs(found.get_beta_values()['class_asc']) > 2
    monkeypatch.setattr(Candidates, 'with_small_class', Candidates.next)
    even = star(random_model('latent_class', 755, 400))
    assert found.final_log_likelihood > even.final_log_likelihood + 0.4


def test_a_given_number_of_starts_has_some_with_a_small_class(calls):
    with_small_class = calls(Candidates, 'with_small_class')
    results = star(random_model('latent_class', 755, 400), starts=21)
    assert len(with_small_class) == 4
    assert results.optimization_messages['Starts'].startswith('21 run')


def test_the_number_of_workers_changes_nothing():
    one, three = (star(latent_class_panel(2).model(number_of_jobs=jobs)) for jobs in (1, 3))
    pd.testing.assert_frame_equal(optima(one), optima(three), check_exact=True)


@pytest.mark.parametrize('family', ['logit', 'probit', 'ordered', 'mixed'])
def test_a_model_with_one_optimum_pays_nothing(family, calls):
    climbs, fits = calls(Pilot, '__init__'), calls(Estimator, 'fit')
    results = star(random_model(family, 0))
    assert (len(climbs), len(fits), len(optima(results))) == (0, 1, 1)
    assert 'Starts' not in results.optimization_messages


def test_a_diverging_logit_is_not_searched(calls):
    frame, linear, climbs = trips(), utilities(), calls(Pilot, 'climb')
    frame['sure'] = (frame['choice'] == 1) & (frame.index < 50)
    linear[1] += beta('b_sure') * Variable('sure')
    assert not star(logit_model(frame, loglogit(linear))).algorithm_has_converged
    assert not climbs


@pytest.mark.parametrize('family', ['cross_nested', 'scaled', 'latent_class_panel'])
def test_the_users_start_wins_ties(family, calls):
    climbs = calls(Pilot, 'climb')
    single = star(random_model(family, 2), starts=1)
    assert not climbs
    searched = star(random_model(family, 2))
    assert climbs
    assert searched.beta_values == single.beta_values


@pytest.mark.parametrize('family', ['logit', 'latent_class_panel'])
def test_a_number_asks_for_that_many_starts(family):
    results = star(random_model(family, 0), starts=23)
    assert results.optimization_messages['Starts'].startswith('23 run')


def test_candidates_keep_to_the_bounds(calls):
    climbs, model = calls(Pilot, 'climb'), random_model('cross_nested', 0)
    raw = star(model, starts=30).raw_estimation_results
    points = np.array([start for _, start in climbs])
    assert len(np.unique(points, axis=0)) >= 29
    assert not (points < np.array(raw.lower_bounds, dtype=float)).any()
    assert not (points > np.array(raw.upper_bounds, dtype=float)).any()


def test_replicates_and_folds_do_not_search(calls):
    pilots, model = (
        calls(Pilot, '__init__'),
        random_model('latent_class_panel', 0, bootstrap_samples=3),
    )
    results = model.estimate(algorithm=star_newton, run_bootstrap=True)
    model.validate(results, slices=2, algorithm=star_newton)
    assert len(pilots) == 1


def test_a_regular_optimum_beats_a_higher_one_that_runs_away():
    def optimum(value, status=Status.CONVERGED, unidentified=()):
        return Optimum(np.zeros(1), value, status, frozenset(unidentified))

    found = Optima(optimum(-5, Status.DIVERGING), 1.0)
    for each in (optimum(-9), optimum(-4, unidentified='b'), optimum(-8), optimum(-7.9999)):
        found.add(each)
    assert [(each.value, each.starts) for each in found.ranked()] == [
        (-8, 2),
        (-4, 1),
        (-5, 1),
        (-9, 1),
    ]


def test_ctrl_c_between_starts_keeps_the_best_fit_so_far(monkeypatch):
    expected = star(latent_class_panel(1).model(), starts=1)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Pilot, 'climb', interrupted)
    results = star(latent_class_panel(1).model())
    assert results.optimization_messages['Cause of termination'] == 'Interrupted by the user'
    assert not results.algorithm_has_converged
    assert_allclose(results.beta_values, expected.beta_values)


@pytest.mark.parametrize('starts', [0, 2.5, True, 'many', None])
def test_senseless_starts_are_refused(starts):
    with pytest.raises(OptionError, match='starts must be'):
        StarNewton(starts=starts)


@pytest.mark.parametrize(
    ('family', 'seed', 'rows'), [('latent_class', 160, 400), ('mixed_latent_class_panel', 67, 1200)]
)
def test_a_start_that_ends_on_a_plateau_is_no_regular_optimum(family, seed, rows):
    results = star(random_model(family, seed, rows))
    assert not results.algorithm_has_converged
    assert 'class_senior' in results.optimization_messages['Diverging parameters']


def test_draws_that_are_written_out_are_no_classes(calls):
    pilots, results = calls(Pilot, 'climb'), star(written_out_draws(8).model())
    assert results.algorithm_has_converged
    assert not pilots


def test_a_pilot_loads_its_sample_far_less_often_than_it_passes_over_it(calls):
    estimator = prepare(many_classes(3).model(), star_newton)
    start = np.random.default_rng(0).normal(size=len(estimator.problem.model.names))
    pilot, loads = Pilot(estimator, True, start), calls(Inputs, 'load')
    assert len(pilot.climb(start).steps) > 2 * len(loads)
