"""Adaptive integration, judged by oracles in plain NumPy."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from biogeme import models
from biogeme.catalog import Catalog
from biogeme.database import Database
from biogeme.draws import RandomNumberGeneratorTuple
from biogeme.expressions import (
    Draws,
    IntegrateNormal,
    MonteCarlo,
    Numeric,
    PanelLikelihoodTrajectory,
    RandomVariable,
    Variable,
    exp,
    log,
)
from builders import bootstrapped, interrupt_at, logit_model, sharp_panel
from cases import large
from cases.base import panel_of, quiet_model
from cases.families import beta, database_of, logit, trajectory, trips, utilities
from cases.mixtures import random_mixture, swissmetro
from helpers import ENGINE, GENERAL, errors, on_draws, path_of, star
from integral_oracle import IntegralOracle
from integrals import BOUNDS, gaps
from numpy.testing import assert_allclose

from biogeme_star import OptionError, StarNewton, history, rough_estimate
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.host.read import draws as host_draws
from biogeme_star.host.read.specification import prepare
from biogeme_star.reduction import points
from biogeme_star.solver.refinement import Refinement

VALUE_ERROR = 'Integration error of the log likelihood'
ESTIMATE_ERROR = 'Integration error of the estimates'


def method(results):
    return results.optimization_messages['Integration']


def assert_exact(results, mixture, oracle_points=None):
    exact = IntegralOracle(mixture, oracle_points).optimum(results.get_beta_values())
    found, messages = gaps(results, mixture, exact), results.optimization_messages
    assert results.algorithm_has_converged
    assert method(results).startswith('Adaptive')
    assert (found <= BOUNDS).all()
    reported = np.hypot([messages[VALUE_ERROR], messages[ESTIMATE_ERROR]], exact.noise)
    assert (found[:2] <= 3 * reported).all()


def assert_alike(found, expected):
    assert found.algorithm_has_converged
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=0.3)
    assert (
        np.abs(np.subtract(found.beta_values, expected.beta_values)) < 0.1 * errors(expected)
    ).all()
    assert_allclose(errors(found), errors(expected), rtol=0.05)


@pytest.mark.parametrize('number', [1, 9, 11, 12, 14, 16])
def test_each_kind_of_mixture_reaches_the_exact_optimum(number):
    mixture = random_mixture(number)
    assert_exact(star(mixture.model()), mixture)


def test_the_textbook_panel_is_exact_where_biogemes_draws_are_not():
    mixture = swissmetro()
    results = star(mixture.model())
    assert_exact(results, mixture)
    assert on_draws(mixture.model(number_of_draws=500)).final_log_likelihood < -3575
    assert history(results)['draws'].max() < 1000


@cache
def small():
    return random_mixture(11, persons=100)


@cache
def small_results():
    return star(small().model())


@pytest.mark.parametrize(
    'settings', [{'seed': 7}, {'number_of_draws': 3}, {'number_of_threads': 3}]
)
def test_the_integration_ignores_seed_draws_and_threads(settings, calls):
    made = calls(host_draws, 'generate_draws')
    results = star(small().model(**settings))
    assert results.beta_values == small_results().beta_values
    assert not any(types for _, types, *_ in made)


@pytest.mark.parametrize(
    'options',
    [
        {'evaluator': 'biogeme'},
        {'curvature': 'bfgs'},
        {'schedule': 'published'},
        {'schedule': 'full'},
        {'starts': 4},
    ],
    ids=str,
)
def test_every_option_reaches_the_same_integral(options):
    results = star(small().model(), **options)
    assert path_of(results) == (GENERAL if 'evaluator' in options else ENGINE)
    assert_alike(results, small_results())


def test_an_unknown_kind_of_integration_is_refused():
    with pytest.raises(OptionError, match='integration'):
        StarNewton(integration='exact')


def panel(time, cost=None, integral=MonteCarlo, extra=(0, 0, 0), rows=900, **settings):
    linear = utilities(time, cost)
    formula = trajectory({j: v + x for (j, v), x in zip(linear.items(), extra, strict=True)})
    return logit_model(trips(rows, spread=1.5), log(integral(formula)), panel=True, **settings)


def taste(random, name='time'):
    return beta(f'b_{name}') + beta(f's_{name}', 1) * random


@pytest.mark.parametrize(
    'kind', ['NORMAL_HALTON2', 'NORMAL_MLHS_ANTI', 'NORMAL_SOBOL', 'quadrature']
)
def test_every_way_to_write_a_normal_variable_is_the_same_integral(kind):
    expected = star(panel(taste(Draws('xi', 'NORMAL'))))
    if kind == 'quadrature':
        model = panel(taste(RandomVariable('xi')), None, lambda x: IntegrateNormal(x, 'xi'))
    else:
        model = panel(taste(Draws('xi', kind)))
    assert_allclose(star(model).beta_values, expected.beta_values, atol=1e-8)


def test_the_two_uniform_types_differ_by_their_range_alone():
    unit = star(panel(taste(2 * Draws('xi', 'UNIFORM_HALTON3') - 1)))
    assert_alike(unit, star(panel(taste(Draws('xi', 'UNIFORMSYM')))))


def test_two_names_on_one_sequence_are_independent():
    def estimated(other):
        time, cost = Draws('xi', 'NORMAL_HALTON2'), Draws('eta', other)
        return star(panel(taste(time), taste(cost, 'cost'))).beta_values

    assert estimated('NORMAL_HALTON2') == estimated('NORMAL')


def test_two_complementary_nests_are_named_as_a_ridge():
    def estimated(second):
        one, other = (Draws(name, 'NORMAL') for name in ('xi', 'eta'))
        first, rest = beta('s_one', 1) * one, second * other
        mixture = random_mixture(11, persons=200)
        frame = mixture.model().database.dataframe
        frame = trips(len(frame)).assign(
            person=frame['id'], choice=frame['choice'] + 1, av2=1, av3=1
        )
        v = {j: x + (first if j == 1 else rest) for j, x in utilities(beta('b_time')).items()}
        return star(logit_model(frame, log(MonteCarlo(trajectory(v))), panel=True))

    ridge, plain = estimated(beta('s_rest', 1)), estimated(0)
    assert ridge.algorithm_has_converged
    assert ridge.optimization_messages['Parameters not identified'] == 's_one, s_rest'
    assert 'Parameters not identified' not in plain.optimization_messages
    values = ridge.get_beta_values()
    total = np.hypot(values['s_one'], values['s_rest'])
    assert total == pytest.approx(plain.get_beta_values()['s_one'], rel=0.02)
    assert np.isnan(ridge.get_parameter_std_err('s_one'))
    own, other = (x.get_parameter_std_err('asc2') for x in (ridge, plain))
    assert own == pytest.approx(other, rel=0.05)


def test_a_deviation_whose_optimum_is_zero_converges_there():
    model = logit_model(trips(900), log(MonteCarlo(logit(utilities(taste(Draws('xi', 'NORMAL')))))))
    results, plain = star(model), star(logit_model(trips(900)))
    assert results.algorithm_has_converged
    assert 0 <= results.final_log_likelihood - plain.final_log_likelihood + 1e-3 < 2
    assert 'include its error' not in method(results)


def test_when_the_budget_ends_the_log_says_so_and_the_errors_grow(monkeypatch, caplog):
    mixture = random_mixture(3)
    monkeypatch.setattr(points, '_MOST_ON_AVERAGE', 64)
    monkeypatch.setattr(points, '_ALWAYS_ALLOWED', 64)
    results = star(mixture.model())
    assert 'the budget of points ended first' in caplog.text
    assert 'The standard errors include its error' in method(results)
    assert results.optimization_messages[ESTIMATE_ERROR] > 0.1
    inverse = np.linalg.inv(results.hessian)
    assert np.isfinite(errors(results)).all()
    assert_allclose(errors(results), np.sqrt((inverse @ results.bhhh @ inverse).diagonal()))


def test_a_step_in_the_integrand_is_two_classes():
    stepped = star(panel(taste(Draws('xi', 'NORMAL') > 0)))
    halves = [trajectory(utilities(taste(step))) for step in (0, 1)]
    classes = logit_model(trips(900, spread=1.5), log(sum(halves) / 2), panel=True)
    classes.change_init_values(stepped.get_beta_values())
    assert_alike(stepped, star(classes, starts=1))


def test_a_users_own_generator_is_used_as_given_and_its_error_is_measured(caplog):
    def build(draws):
        own = RandomNumberGeneratorTuple(lambda *n: np.random.default_rng(0).normal(size=n), '')
        return panel(
            taste(Draws('xi', 'OWN')), random_number_generators={'OWN': own}, number_of_draws=draws
        )

    few, many, exact = star(build(20)), star(build(5000)), star(panel(taste(Draws('xi', 'NORMAL'))))
    assert few.beta_values == on_draws(build(20)).beta_values
    assert method(few).startswith("The model's own draws")
    assert 'more draws are needed' in caplog.text
    assert (errors(few) > errors(on_draws(build(20)))).all()
    for results in (few, many):
        gap = abs(results.final_log_likelihood - exact.final_log_likelihood)
        assert gap < 3 * results.optimization_messages[VALUE_ERROR]
    assert many.optimization_messages[VALUE_ERROR] < few.optimization_messages[VALUE_ERROR] / 5


@pytest.mark.parametrize('steps', [2, 9])
@pytest.mark.parametrize('cause', ['interruption', 'iterations'])
def test_a_run_that_is_cut_short_reports_its_error(cause, steps, monkeypatch):
    if cause == 'interruption':
        interrupt_at(monkeypatch, steps)
    model = swissmetro().model(max_iterations=steps if cause == 'iterations' else 100)
    results = star(model)
    assert not results.algorithm_has_converged
    assert len(history(results)) <= steps
    exact = model.simulate(results.get_beta_values()).sum().item()
    assert (
        abs(results.final_log_likelihood - exact)
        < 3 * results.optimization_messages[VALUE_ERROR] + 0.3
    )


def test_simulation_validation_and_the_initial_value_take_the_same_integral():
    model = small().model(number_of_draws=2)
    results, oracle = star(model), IntegralOracle(small())

    def exact(values):
        theta = np.array([values[name] for name in small().names])
        return np.array([oracle.person(theta, n)[0][0] for n in range(100)])

    values = results.get_beta_values()
    assert_allclose(model.simulate(values).iloc[:, 0], exact(values), atol=0.02)
    initial = {name: float(name.startswith('sd')) for name in values}
    assert results.initial_log_likelihood == pytest.approx(exact(initial).sum(), abs=0.3)
    held_out = sum(fold.simulated_values.sum().item() for fold in model.validate(results, slices=4))
    assert 0 < results.final_log_likelihood - held_out < 20


def test_a_persons_own_taste_is_exact_and_shares_keep_biogemes_draws():
    time, frame = taste(Draws('xi', 'NORMAL_HALTON2')), trips(300, spread=1.5)
    kernel, values = trajectory(utilities(time)), dict.fromkeys(['b_cost', 'asc2', 'asc3'], 0.1)
    values |= {'b_time': -1, 's_time': 2}

    def simulated(draws, algorithm=None):
        formulas = {
            'mean': MonteCarlo(time * kernel) / MonteCarlo(kernel),
            'prior': MonteCarlo(exp(time)),
        }
        model = quiet_model(database_of(frame, True), formulas, number_of_draws=draws)
        return model.simulate(values, algorithm=algorithm or StarNewton())

    found, same, many = (
        simulated(10),
        *(simulated(n, StarNewton(integration='draws')) for n in (10, 10**5)),
    )
    assert_allclose(found['mean'], many['mean'], atol=0.01)
    assert_allclose(found['prior'], same['prior'])


def test_replicates_take_the_points_of_the_estimation(calls):
    surveys = calls(points.Survey, 'settled')
    results = bootstrapped(small().model(bootstrap_samples=40, number_of_threads=1))
    assert len(surveys) < 8
    assert_allclose(np.std(results.bootstrap, axis=0), errors(results), rtol=0.4)


def test_a_catalog_and_a_rough_estimate_are_adaptive():
    def build(cost):
        formula = log(MonteCarlo(logit(utilities(taste(Draws('xi', 'NORMAL')), cost))))
        return logit_model(trips(900, spread=1.5), formula, number_of_draws=2)

    cost = Catalog.from_dict('cost', {'free': beta('b_cost'), 'fixed': Numeric(-1)})
    found = build(cost).estimate_catalog(algorithm=StarNewton())
    assert_alike(found['cost:free'], star(build(beta('b_cost'))))
    large = random_mixture(11, persons=1000)
    rough, full = rough_estimate(large.model(), size=250), star(large.model())
    assert method(rough).startswith('Adaptive')
    assert (np.abs(np.subtract(rough.beta_values, full.beta_values)) < 3 * errors(rough)).all()


def test_a_persons_weight_counts_as_that_many_persons():
    def twice(values):
        return np.repeat(values, 2, axis=0)

    mixture = small()
    doubled = replace(
        mixture, **{k: twice(getattr(mixture, k)) for k in ('attributes', 'available', 'choices')}
    )
    model = mixture.model()
    weighted = logit_model(
        model.database.dataframe.assign(person=lambda x: x['id'], w=2),
        model.log_like,
        'w',
        panel=True,
    )
    assert_alike(star(weighted, weights='counts'), star(doubled.model()))


def test_each_class_of_a_long_panel_has_points_around_its_own_posterior():
    estimator = prepare(random_mixture(16).model(), StarNewton())
    found = estimator.fit(estimator.problem.model.initial).integration
    assert len(found.form.classes) == 2
    variable = found.points.names.index('xi0')
    assert np.abs(np.diff(found.points.means[..., variable])).mean() > 1


def test_a_large_sample_gets_more_points_for_its_log_likelihood_alone():
    mixture = random_mixture(12, persons=5000)
    estimator = prepare(mixture.model(), StarNewton())
    fit = estimator.fit(estimator.problem.model.initial)
    assert fit.integration.value_shift != 0
    assert fit.integration.value_error <= 0.2
    values = dict(zip(estimator.problem.model.names, fit.solution.theta, strict=True))
    simulated = mixture.model().simulate(values, algorithm=StarNewton())
    assert fit.value == pytest.approx(simulated.sum().item(), abs=0.4)


def test_classes_with_draws_of_their_own_share_their_variables():
    def build(names):
        kernels = [
            trajectory(utilities(taste(Draws(name, 'NORMAL'), f'time{k}'), -2 * k))
            for k, name in enumerate(names)
        ]
        formula = log(MonteCarlo(0.6 * kernels[0] + 0.4 * kernels[1]))
        return logit_model(trips(900, spread=1.5, classes=True), formula, panel=True)

    assert len(prepare(build('ab'), StarNewton()).problem.model.random_variables) == 1
    assert_alike(star(build('ab'), starts=1), star(build('aa'), starts=1))


@cache
def sharp():
    return star(sharp_panel('normal'))


def named(results, key):
    return sorted(results.optimization_messages.get(key, '').split(', '))


def test_a_redundant_constant_in_a_sharp_panel_is_named_and_changes_nothing_else():
    results = star(sharp_panel('normal', beta('asc1', 0.5)))
    assert named(results, 'Parameters not identified') == ['asc1', 'asc2', 'asc3']
    for name in ('b_time', 's_cost'):
        found, expected = (x.get_parameter_std_err(name) for x in (results, sharp()))
        assert found == pytest.approx(expected, rel=0.05)


def test_a_dummy_that_runs_away_in_a_sharp_panel_is_named():
    sure = (Variable('choice') == 1) * (Variable('year') == 2010)
    results = star(sharp_panel('normal', beta('b_sure') * sure))
    assert not results.algorithm_has_converged
    assert named(results, 'Diverging parameters') == ['b_sure']


def test_calendar_years_in_a_sharp_panel_have_the_errors_of_centred_ones():
    raw, centred = (
        star(sharp_panel('normal', beta('b_year') * year + beta('b_square') * year**2))
        for year in (Variable('year'), Variable('year') - 2012)
    )
    assert named(raw, 'Parameters not identified') == ['']
    assert raw.final_log_likelihood == pytest.approx(centred.final_log_likelihood, abs=0.3)
    for name in ('b_square', 's_time'):
        found, expected = (each.get_parameter_std_err(name) for each in (raw, centred))
        assert found == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize('scale', [1e-3, 1e4])
def test_sampling_weights_of_any_size_and_clusters_have_the_errors_of_many_draws(scale):
    def build():
        frame = trips(900, spread=1.5).eval('household = person // 3')
        formula = log(MonteCarlo(trajectory(utilities(taste(Draws('xi', 'NORMAL_SOBOL'))))))
        return logit_model(
            frame.assign(w=scale * frame['w']), formula, 'w', True, number_of_draws=4096
        )

    found, expected = (each(build(), cluster='household') for each in (star, on_draws))
    assert method(found) == method(star(panel(taste(Draws('xi', 'NORMAL')))))
    assert_allclose(found.beta_values, expected.beta_values, atol=0.01)
    assert_allclose(errors(found), errors(expected), rtol=0.02)


@pytest.mark.parametrize('is_centred', [False, True])
def test_replicates_of_a_sharp_panel_are_those_of_their_own_exact_fits(is_centred):
    model = random_mixture(9).model() if is_centred else sharp_panel('heavy tail')
    estimator = prepare(model, StarNewton())
    fit, units = estimator.fit(estimator.problem.model.initial), estimator.problem.table.units
    deviations = np.sqrt(fit.information.covariances['robust'].diagonal())
    assert bool(fit.integration.form.centred) == is_centred
    for weights in np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), 8):
        kept, own = (
            estimator.fit(fit.solution.theta, 1.0 * weights, is_refit=True, integration=given)
            for given in (fit.integration, None)
        )
        assert (np.abs(kept.solution.theta - own.solution.theta) < 0.25 * deviations).all()


def test_the_points_of_many_variables_improve_with_each_fit():
    estimator = prepare(large.many_tastes(20).model(), StarNewton())
    objective, model = estimator.selection.objective, estimator.problem.model
    persons = Sample.from_weights(estimator.problem.weights)[:60]
    plain = points.Survey(
        objective, model.initial, points.points_of_the_prior(estimator.problem, persons)
    )
    thrice = plain.settled().settled().settled()
    assert np.linalg.norm(thrice.errors[0]) < np.linalg.norm(plain.errors[0]) / 3
    assert thrice.own[0].sum() > plain.own[0].sum()


def test_a_wide_history_of_many_choices_reaches_the_optimum_of_the_long_one():
    long = large.long_history(40)
    frame = long.database.dataframe.query('ID < 60')
    wide = frame.assign(task=frame.groupby('ID').cumcount()).pivot(index='ID', columns='task')
    wide.columns = [f'{name}_{task}' for name, task in wide.columns]
    tastes = [taste(Draws(f'z{k}', 'NORMAL'), str(k)) for k in range(2)]

    def probability(suffix):
        linear = {
            j: sum(b * Variable(f'x{j}_{k}{suffix}') for k, b in enumerate(tastes))
            for j in range(3)
        }
        return models.logit(linear, None, Variable(f'y{suffix}'))

    by_task = log(MonteCarlo(math.prod(probability(f'_{task}') for task in range(40))))
    by_row = log(MonteCarlo(PanelLikelihoodTrajectory(probability(''))))
    found = star(quiet_model(Database('wide', wide.astype(float)), by_task))
    assert_alike(found, star(quiet_model(panel_of(frame), by_row)))


def test_a_deviation_near_zero_has_only_its_classical_error():
    results = star(random_mixture(61).model())
    position = results.beta_names.index('sd3')
    assert 0 < abs(results.beta_values[position]) < 0.1
    assert np.flatnonzero(np.isnan(errors(results))).tolist() == [position]
    assert_allclose(errors(results, 'rao_cramer')[position], 0.37, rtol=0.1)


def test_deviations_far_above_those_of_the_first_search_are_exact(calls):
    whole, arrays = swissmetro(), ('attributes', 'available', 'choices')
    repeated = {name: np.repeat(getattr(whole, name)[::8], 10, axis=1) for name in arrays}
    mixture = replace(whole, **repeated, terms=whole.terms[:6], is_uniform=whole.is_uniform[:2])
    centrings = calls(Refinement, '_centred')
    assert_exact(star(mixture.model()), mixture, 2**13)
    assert len(centrings) > 1


@pytest.mark.parametrize('deviation', [beta('s', 1), exp(beta('s'))], ids=['plain', 'log'])
@pytest.mark.parametrize(
    ('ratio', 'has_left'), [(0.4, True), (0.9, False), (1.3, False), (2, True)]
)
def test_a_centred_deviation_is_judged_by_its_own_size(deviation, ratio, has_left):
    time = beta('b_time') + deviation * Draws('xi', 'NORMAL')
    formula = log(MonteCarlo(trajectory(utilities(time))))
    estimator = prepare(logit_model(trips(60), formula, panel=True), StarNewton())
    problem, centre = estimator.problem, estimator.problem.model.initial
    position, theta = problem.model.names.index('s'), centre.copy()
    theta[position] = ratio if centre[position] else np.log(ratio)
    refinement = Refinement(lambda form: estimator.selection_in(form).objective, None, None, 0)
    refinement._form = Form(centred=(frozenset({'xi'}),), centre=tuple(centre))
    sample = points.points_of_the_prior(problem, Sample.from_weights(problem.weights))
    assert refinement._has_left_its_centre(points.Survey(None, theta, sample)) == has_left


def test_an_optimum_that_has_clearly_lost_gets_no_further_points():
    estimator = prepare(swissmetro().model(), StarNewton())
    start = estimator.problem.model.initial
    exact = estimator.fit(start)
    close, beaten = (estimator.fit(start, to_beat=exact.value + gap) for gap in (1, 20))
    assert close.value == exact.value
    assert beaten.integration.points.count < exact.integration.points.count
    assert beaten.value == pytest.approx(exact.value, abs=0.5)
