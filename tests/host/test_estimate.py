"""``estimate(algorithm=...)`` as a user sees it."""

import logging
import pickle
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biogeme import models
from biogeme.data import swissmetro
from biogeme.database import Database
from biogeme.exceptions import BiogemeError
from biogeme.expressions import Beta, Draws, MonteCarlo, PanelLikelihoodTrajectory, log
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from biogeme.results_processing import EstimationResults
from biogeme.results_processing.f12_output import generate_f12_file
from biogeme.results_processing.latex_output import generate_latex_file
from builders import logit_model
from cases.families import beta, loglogit, quiet_model, trips, utilities
from cases.swissmetro import swissmetro_choice
from helpers import (
    BIOGEME_VERSION,
    ENGINE,
    GENERAL,
    assert_same_optimum,
    on_draws,
    path_of,
    ran_star,
    star,
    stock_simulate,
)
from numpy.testing import assert_allclose
from packaging.version import Version

from biogeme_star import (
    OptionError,
    StarError,
    StarNewton,
    history,
    star_bfgs,
    star_newton,
)
from biogeme_star.likelihood.objective import Need, Objective


@pytest.fixture(scope='module')
def swissmetro_frame():
    return swissmetro.read_data().dataframe


def swissmetro_model(frame, kind):
    time = beta('b_time')
    if kind in ('mixed', 'panel'):
        time += beta('s_time', 1) * Draws('xi', 'NORMAL_HALTON2')
    linear, available, choice = swissmetro_choice(time, beta('b_cost'))
    database = Database('swissmetro', frame if kind != 'panel' else frame.groupby('ID').head(4))
    if kind == 'logit':
        formula = models.loglogit(linear, available, choice)
    elif kind == 'nested':
        nests = NestsForNestedLogit(
            [1, 2, 3], (OneNestForNestedLogit(beta('mu', 1, 1, 10), [1, 3]),)
        )
        formula = models.lognested(linear, available, nests, choice)
    elif kind == 'mixed':
        formula = log(MonteCarlo(models.logit(linear, available, choice)))
    else:
        database.panel('ID')
        formula = log(
            MonteCarlo(PanelLikelihoodTrajectory(models.logit(linear, available, choice)))
        )
    return quiet_model(database, formula, number_of_draws=20, tolerance=1e-7)


@pytest.mark.parametrize(
    ('kind', 'path'),
    [
        ('logit', 'logit kernel'),
        ('nested', ENGINE),
        ('mixed', ENGINE),
        ('panel', ENGINE),
    ],
)
def test_swissmetro_agrees_with_stock_biogeme(swissmetro_frame, kind, path):
    expected = swissmetro_model(swissmetro_frame, kind).estimate()
    assert not ran_star(expected)
    tuned = on_draws(swissmetro_model(swissmetro_frame, kind))
    general = on_draws(
        swissmetro_model(swissmetro_frame, kind), evaluator='biogeme', schedule='published'
    )
    assert (path_of(tuned), path_of(general)) == (path, GENERAL)
    assert history(general)['rows'].iloc[0] < general.sample_size
    for found in (tuned, general):
        assert ran_star(found)
        assert isinstance(found, EstimationResults)
        assert_same_optimum(found, expected)
        assert found.initial_log_likelihood == pytest.approx(expected.initial_log_likelihood)
        for name in (
            'sample_size',
            'number_of_observations',
            'data_name',
            'lower_bounds',
            'upper_bounds',
            'monte_carlo',
            'number_of_draws',
            'types_of_draws',
            'number_of_excluded_data',
        ):
            assert getattr(found, name) == getattr(expected, name), name


@pytest.mark.versions
def test_reports_are_written_and_the_yaml_loads_in_biogeme():
    model = logit_model(generate_html=True, generate_yaml=True)
    model.calculate_null_loglikelihood({1: 1, 2: 1, 3: 1})
    results = star(model)
    assert 'STAR (Newton' in Path(model.html_filename).read_text()
    loaded = EstimationResults.from_yaml_file(filename=model.yaml_filename)
    assert ran_star(loaded)
    assert loaded.null_log_likelihood == pytest.approx(-1000 * np.log(3))
    assert_same_optimum(results, loaded, errors_within=1e-9)
    generate_latex_file(estimation_results=results, filename='report.tex')
    generate_f12_file(estimation_results=results, filename='report.F12')
    assert 'STAR' in Path('report.tex').read_text()
    with pytest.raises(StarError, match='no history'):
        history(loaded)


@pytest.mark.versions
def test_the_users_objects_stay_usable():
    frame = trips()
    formula = loglogit(utilities())
    model = logit_model(frame, formula)
    before = model.simulate({'b_time': -1, 'b_cost': -1, 'asc2': 0, 'asc3': 0})
    results = star(model)
    pd.testing.assert_frame_equal(model.database.dataframe, frame)
    pd.testing.assert_frame_equal(
        stock_simulate(model, {'b_time': -1, 'b_cost': -1, 'asc2': 0, 'asc3': 0}), before
    )
    total = stock_simulate(model, results.get_beta_values())['log_like'].sum()
    assert total == pytest.approx(results.final_log_likelihood)
    # As after Biogeme's own estimation, the Betas now start from the estimates.
    assert model.calculate_init_likelihood() == pytest.approx(results.final_log_likelihood)
    again = model.estimate()
    assert not ran_star(again)
    assert_same_optimum(results, again)


def test_a_second_estimation_sees_changed_data():
    model = logit_model()
    star(model)
    model.database.dataframe['time1'] *= 2
    assert_same_optimum(star(model), star(logit_model(trips().eval('time1 = 2 * time1'))))


@pytest.mark.versions
def test_bounds_fixed_parameters_and_weights_agree_with_stock():
    def build():
        linear = utilities(beta('b_time', -0.1, -0.5, 0), Beta('b_cost', -0.7, None, None, 1))
        return logit_model(formula=loglogit(linear), weight='w', tolerance=1e-8)

    results = star(build())
    assert results.get_beta_values()['b_time'] == -0.5
    assert_same_optimum(results, build().estimate(), errors_within=None)


def test_partial_starting_values_go_by_name():
    values = {'asc3': 0.25, 'b_cost': -0.5, 'gone': 1.0}
    results = logit_model(max_iterations=1, initial_radius=1e-9).estimate(
        dict(values), algorithm=star_newton
    )
    expected = {'b_time': 0, 'b_cost': -0.5, 'asc2': 0, 'asc3': 0.25}
    assert results.get_beta_values() == pytest.approx(expected, abs=1e-6)
    assert results.initial_log_likelihood == pytest.approx(
        logit_model().calculate_init_likelihood()
    )
    with pytest.raises(OptionError, match='asc2'):
        logit_model().estimate({'asc2': float('nan')}, algorithm=star_newton)


def test_tolerance_is_honoured():
    loose, tight = (star(logit_model(tolerance=value)) for value in (0.5, 1e-12))
    assert len(history(loose)) < len(history(tight))
    assert tight.algorithm_has_converged
    assert tight.optimization_messages['Relative gradient'] <= 1e-12


@pytest.mark.parametrize('schedule', ['full', 'published'])
def test_max_iterations_gives_full_data_figures_marked_unconverged(schedule):
    model = logit_model(max_iterations=2)
    results = star(model, schedule=schedule)
    assert not results.algorithm_has_converged
    assert results.optimization_messages['Number of iterations'] == 2
    expected = model.function_evaluator.evaluate(results.get_beta_values(), True, True, True)
    assert results.final_log_likelihood == pytest.approx(expected.function)
    assert_allclose(results.gradient, expected.gradient)
    assert_allclose(results.hessian, expected.hessian)


def test_the_seed_decides_the_samples():
    def sizes(algorithm_seed, biogeme_seed):
        results = star(logit_model(seed=biogeme_seed), schedule='published', seed=algorithm_seed)
        return history(results)['log_likelihood'].tolist()

    assert sizes(None, 3) == sizes(None, 3) == sizes(3, 9)
    assert sizes(None, 3) != sizes(None, 4)


@pytest.mark.versions
def test_a_foreign_algorithm_is_left_to_biogeme():
    if Version('3.3.3') > BIOGEME_VERSION:
        with pytest.raises(BiogemeError, match='deprecated'):
            logit_model().estimate(algorithm=lambda **_: None)
    else:
        assert not ran_star(logit_model().estimate(algorithm=lambda **_: None))


def full_hessians(passes):
    return sum(len(call[2]) == 1000 and Need.HESSIAN in call[3] for call in passes)


def test_bfgs_computes_one_hessian_for_the_errors(calls):
    expected = star(logit_model())
    passes = calls(Objective, 'evaluate')
    results = logit_model().estimate(algorithm=star_bfgs)
    assert 'BFGS' in results.optimization_messages['Algorithm']
    assert full_hessians(passes) == 1
    assert_same_optimum(results, expected)


@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_second_derivatives_can_be_switched_off_or_differenced(evaluator, calls):
    expected = star(logit_model())
    passes = calls(Objective, 'evaluate')
    never = star(logit_model(calculating_second_derivatives='never'), evaluator=evaluator)
    differenced = star(
        logit_model(calculating_second_derivatives='finite_differences'), evaluator=evaluator
    )
    # A fast path's Hessian is cheap, so it still steers the steps.
    assert bool(full_hessians(passes)) == (evaluator == 'auto')
    assert never.hessian is None
    assert_same_optimum(never, expected, errors_within=None)
    assert_allclose(
        never.bhhh_variance_covariance_matrix, expected.bhhh_variance_covariance_matrix, rtol=1e-2
    )
    assert_same_optimum(differenced, expected)


def test_iterations_go_through_biogemes_logging(caplog):
    with caplog.at_level(logging.INFO, logger='biogeme'):
        results = star(logit_model())
    lines = [record for record in caplog.records if 'STAR iteration' in record.message]
    assert len(lines) == len(history(results))


def test_the_algorithm_is_frozen_and_picklable():
    assert star_newton == StarNewton()
    assert pickle.loads(pickle.dumps(StarNewton(seed=3))) == StarNewton(seed=3)
    with pytest.raises(FrozenInstanceError):
        star_newton.seed = 1


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'shedule': 'full'}, 'accepts, by name: schedule, evaluator'),
        ({'schedule': 'fast'}, "one of 'auto', 'published', 'uniform', 'full'"),
        ({'evaluator': None}, "one of 'auto', 'biogeme'"),
        ({'seed': -1}, 'whole number'),
        ({'seed': 1.5}, 'whole number'),
        ({'initial_width': float('nan')}, 'positive number'),
    ],
)
def test_senseless_options_say_what_is_accepted(options, message):
    with pytest.raises(OptionError, match=message):
        StarNewton(**options)


def test_the_class_is_not_taken_for_an_instance():
    with pytest.raises(OptionError, match='is a class'):
        logit_model().estimate(algorithm=StarNewton)
