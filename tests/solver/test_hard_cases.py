"""Unidentified, diverging and badly started models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from biogeme import models
from biogeme.expressions import Variable, exp, log
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from builders import estimate_on, logit_model, on_every_path
from cases import CASES, simulated
from cases.families import (
    CHOICE,
    MODES,
    availabilities,
    beta,
    loglogit,
    random_model,
    trips,
    utilities,
)
from helpers import BIOGEME_VERSION, ROOT, assert_same_optimum, errors, star
from numpy.testing import assert_allclose
from packaging.version import Version

from biogeme_star import history, star_newton
from biogeme_star.host.read.specification import prepare
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.solver.step import parameter_scales

EVALUATORS = pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])


def named(results, key):
    return set(filter(None, results.optimization_messages.get(key, '').split(', ')))


@on_every_path
def test_a_column_with_its_negative_and_an_empty_dummy_are_named(path, caplog):
    frame = trips(500).eval('debt = -income').assign(never=0)
    plain = beta('b_income') * Variable('income')
    expected = estimate_on(path, frame, plain)
    found = estimate_on(
        path, frame, plain + beta('b_debt') * Variable('debt') + beta('b_never') * Variable('never')
    )
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-5)
    assert not named(expected, 'Parameters not identified')
    assert named(found, 'Parameters not identified') == {'b_income', 'b_debt', 'b_never'}
    assert 'b_income, b_debt, b_never' in caplog.text
    cost = found.beta_names.index('b_cost')
    assert errors(found)[cost] == pytest.approx(errors(expected)[cost], rel=1e-3)


@EVALUATORS
@pytest.mark.parametrize('fault', ['constants', 'same in all', 'same and huge', 'product'])
def test_other_unidentified_models_are_named(evaluator, fault):
    linear, expected = utilities(), {'asc1', 'asc2', 'asc3'}
    if fault == 'constants':
        linear[1] += beta('asc1')
    elif fault.startswith('same'):
        income = Variable('income') * (1e8 if 'huge' in fault else 1)
        linear = {mode: v + beta('b_income') * income for mode, v in linear.items()}
        expected = {'b_income'}
    else:
        linear, expected = utilities(beta('first') * beta('second')), {'first', 'second'}
    found = star(logit_model(formula=loglogit(linear)), evaluator=evaluator)
    assert found.final_log_likelihood == pytest.approx(
        star(logit_model()).final_log_likelihood, abs=1e-5
    )
    assert named(found, 'Parameters not identified') == expected
    assert not named(found, 'Diverging parameters')


@pytest.mark.parametrize('second_derivatives', ['analytical', 'never'])
def test_a_product_of_two_betas_leaves_the_saddle_at_zero(second_derivatives):
    time = {mode: beta('first') * beta('second') * Variable(f'time{mode}') for mode in MODES}
    found = star(
        logit_model(formula=loglogit(time), calculating_second_derivatives=second_derivatives)
    )
    plain = star(
        logit_model(formula=loglogit({m: beta('b') * Variable(f'time{m}') for m in MODES}))
    )
    assert np.prod(found.beta_values) == pytest.approx(plain.beta_values[0], rel=1e-3)


@on_every_path
@pytest.mark.parametrize('chosen', [1, 3])
def test_a_dummy_that_predicts_perfectly_is_named_as_diverging(path, chosen, caplog):
    frame = trips(600).assign(rare=0)
    frame.loc[frame.index[(frame['choice'] == chosen) & (frame['av3'] == 1)][:3], 'rare'] = 1
    results = estimate_on(path, frame, beta('b_rare') * Variable('rare'))
    assert named(results, 'Diverging parameters') == {'b_rare'}
    assert not results.algorithm_has_converged
    assert 'diverge' in caplog.text


@pytest.mark.parametrize(
    'options', [{'curvature': 'bfgs'}, {'schedule': 'published'}, {'never': True}, {'start': 25}]
)
def test_parameters_that_diverge_together_are_named(options):
    options = dict(options)
    frame = trips(600).assign(rare=0)
    frame.loc[
        frame.index[(frame['choice'] > 1) & (frame['av2'] * frame['av3'] == 1)][:8], 'rare'
    ] = 1
    linear, start = utilities(), options.pop('start', 0)
    for mode in (2, 3):
        linear[mode] += beta(f'b_rare{mode}', start) * Variable('rare')
    mode = 'never' if options.pop('never', False) else 'analytical'
    results = star(
        logit_model(frame, loglogit(linear), calculating_second_derivatives=mode), **options
    )
    assert named(results, 'Diverging parameters') == {'b_rare2', 'b_rare3'}


def test_a_bound_makes_a_diverging_parameter_an_ordinary_one():
    frame = trips(600).assign(rare=0)
    frame.loc[frame.index[frame['choice'] == 3][:3], 'rare'] = 1
    results = estimate_on('logit kernel', frame, beta('b_rare', 0, -5, 5) * Variable('rare'))
    assert results.algorithm_has_converged
    assert results.get_beta_values()['b_rare'] == 5


@pytest.mark.parametrize('safe', [False, True])
@pytest.mark.versions
def test_a_runaway_nest_parameter_is_named(safe):
    if safe and Version('3.3.4') > BIOGEME_VERSION:
        pytest.skip('safe mode flattens the logs in a nest, which gives mu a finite optimum')
    frame = trips(500)
    both = (frame['choice'] > 1) & (frame['av2'] * frame['av3'] == 1)
    frame.loc[both, 'choice'] = np.where(frame['time2'] < frame['time3'], 2, 3)[both]
    linear = {mode: beta('b_time') * Variable(f'time{mode}') for mode in MODES}
    nests = NestsForNestedLogit(list(MODES), (OneNestForNestedLogit(beta('mu', 1, 1), [2, 3]),))
    formula = models.lognested(linear, availabilities(), nests, CHOICE)
    results = star(logit_model(frame, formula, numerically_safe=safe))
    assert 'mu' in named(results, 'Diverging parameters')
    assert not results.algorithm_has_converged


@pytest.mark.parametrize('family', ['logit', 'nested', 'mixed', 'probit', 'hand_written'])
@pytest.mark.parametrize('size', [1e4, -1e4, 30])
def test_an_extreme_start_reaches_the_optimum(family, size):
    expected = star(random_model(family, 0))
    start = {'b_time': size, 'asc2': -size}
    found = random_model(family, 0).estimate(start, algorithm=star_newton)
    assert found.algorithm_has_converged
    assert found.final_log_likelihood >= expected.final_log_likelihood - (
        1 if family == 'mixed' else 1e-4
    )


def test_one_saturated_dummy_at_the_start():
    frame = trips().assign(rare=lambda f: f.index % 100 == 0)
    expected = estimate_on('logit kernel', frame, beta('b_rare') * Variable('rare'))
    assert_same_optimum(
        estimate_on('logit kernel', frame, beta('b_rare', 900) * Variable('rare')), expected
    )


def test_a_start_outside_its_bounds():
    found = star(logit_model(formula=loglogit(utilities(beta('b_time', 7, -5, 0)))))
    assert_same_optimum(found, star(logit_model()))


def test_trial_points_where_the_likelihood_is_undefined_are_refused():
    formula = loglogit(utilities(log(beta('factor', 3))))
    results = star(logit_model(formula=formula, initial_radius=100))
    assert not history(results)['accepted'].all()
    assert results.final_log_likelihood == pytest.approx(star(logit_model()).final_log_likelihood)


def test_a_start_where_the_likelihood_is_undefined():
    results = star(logit_model(formula=loglogit(utilities(log(beta('factor', 0))))))
    assert results.final_log_likelihood == pytest.approx(star(logit_model()).final_log_likelihood)


def test_bfgs_does_not_get_lost_on_a_flat_likelihood():
    results = star(random_model('cross_nested', 3, rows=400), curvature='bfgs')
    assert results.algorithm_has_converged


def test_the_loading_of_a_latent_variable_keeps_its_sign():
    results = star(random_model('hybrid', 267, rows=400), schedule='published')
    assert results.get_beta_values()['s_time'] > 0


def test_a_box_cox_exponent_does_not_cross_into_the_wrong_valley():
    frame = trips(4000)
    frame['time1'] = frame['time1'] ** 3
    linear = utilities()
    linear[1] += beta('b_line') * Variable('time1')
    linear[1] += beta('b_curve') * models.boxcox(Variable('time1'), beta('lambda', 0.5, -2, 2))
    results = star(logit_model(frame, loglogit(linear)))
    assert results.algorithm_has_converged
    assert results.get_beta_values()['lambda'] == pytest.approx(1 / 3, abs=0.2)


@pytest.mark.parametrize(
    'text',
    [
        'b_cost = 500.0\nb_gone = 1.0\n',
        'b_time = -1.0\nb_co',
        'asc2 = 0.1\nb_time = ',
        '',
        'b_time = nan\n\0\xff',
    ],
)
def test_a_stale_or_truncated_iterations_file_does_no_harm(text):
    Path('__model.iter').write_text(text, encoding='latin-1')
    assert_same_optimum(star(logit_model(save_iterations=True)), star(logit_model()))


@EVALUATORS
@pytest.mark.parametrize('rows', [1, 3])
def test_fewer_rows_than_parameters_is_no_ordinary_estimate(rows, evaluator):
    results = star(
        logit_model(trips(rows, seed=2), generate_html=True, generate_yaml=True),
        evaluator=evaluator,
    )
    assert named(results, 'Parameters not identified') | named(results, 'Diverging parameters')
    assert results.final_log_likelihood == pytest.approx(0, abs=1e-3)


@EVALUATORS
def test_a_single_available_alternative_identifies_nothing(evaluator):
    frame = trips(50).assign(choice=1, av2=0, av3=0)
    results = star(logit_model(frame, generate_yaml=True), evaluator=evaluator)
    assert results.final_log_likelihood == 0
    assert named(results, 'Parameters not identified') == set(results.beta_names)


def test_a_likelihood_without_a_maximum_does_not_converge():
    results = star(logit_model(formula=exp(beta('b')) * Variable('time1'), generate_yaml=True))
    assert not results.algorithm_has_converged


def run_python(code, **environment):
    paths = os.pathsep.join(str(ROOT / folder) for folder in ('tests', 'benchmarks'))
    environment = os.environ | {'PYTHONPATH': paths} | environment
    return subprocess.run(
        [sys.executable, '-c', code], env=environment, capture_output=True, text=True
    )


def test_single_precision():
    cases = [('logit', 'auto'), ('logit', 'biogeme'), ('nested', 'auto'), ('panel', 'auto')]
    code = f"""
import json
from cases.families import random_model
from helpers import path_of, star
every = [star(random_model(family, 0), evaluator=evaluator) for family, evaluator in {cases}]
print(json.dumps([(r.beta_values, r.convergence, path_of(r)) for r in every]))
"""
    run = run_python(code, BIOGEME_FLOAT_TYPE='32')
    assert run.returncode == 0, run.stderr
    for (family, evaluator), (values, converged, path) in zip(
        cases, json.loads(run.stdout), strict=True
    ):
        expected = star(random_model(family, 0), evaluator=evaluator)
        assert converged
        assert path == expected.optimization_messages['Evaluation path']
        assert_allclose((values - np.array(expected.beta_values)) / errors(expected), 0, atol=0.15)


def test_an_unsupported_biogeme_is_refused():
    run = run_python(
        'import importlib.metadata as m; real = m.version\n'
        "m.version = lambda name: '3.2.14' if name == 'biogeme' else real(name)\n"
        'import biogeme_star'
    )
    assert 'from 3.3.2 to below 3.4, but 3.2.14 is installed' in run.stderr


@EVALUATORS
def test_a_model_whose_only_variable_cancels(evaluator):
    same = dict.fromkeys(MODES, beta('b_income') * Variable('income'))
    results = star(logit_model(formula=loglogit(same)), evaluator=evaluator)
    assert named(results, 'Parameters not identified') == {'b_income'}


def test_class_shares_with_no_curvature_at_the_start_do_not_freeze_the_rest():
    problem = prepare(CASES['three_classes']().model(), star_newton).problem
    assert problem.magnitudes.all()
    # At this saddle, the first diagonal entry is rounding.
    scales = parameter_scales(np.array([[1e-14, 600], [600, 2500]]), np.full(2, 0.03))
    assert scales.tolist() == [12, 50]


def test_a_hessian_of_nan_is_replaced_by_differences(monkeypatch):
    expected = star(random_model('nested', 0))
    monkeypatch.setattr(
        GeneralObjective, '_block_hessian', lambda _, theta, __: np.diag(theta) * np.nan
    )
    assert_same_optimum(star(random_model('nested', 0), evaluator='biogeme'), expected)


def test_the_engine_takes_hundreds_of_alternatives():
    results = star(simulated.size_terms(zones=600, rows=300).model())
    assert results.optimization_messages['Evaluation path'] == 'vector engine'
    assert results.algorithm_has_converged
