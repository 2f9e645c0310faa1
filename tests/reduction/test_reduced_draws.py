"""Matched points, posterior samples and Sobol draws."""

from dataclasses import replace

import numpy as np
import pytest
from biogeme.draws import RandomNumberGeneratorTuple
from biogeme.expressions import (
    Beta,
    BinaryMin,
    Draws,
    IntegrateNormal,
    MonteCarlo,
    RandomVariable,
    Variable,
    exp,
    log,
)
from builders import bootstrapped, interrupt_at, logit_model
from cases.families import beta, logit, trajectory, trips, utilities
from helpers import EVERYTHING, assert_same_optimum, evaluate, objective_of, star
from numpy.testing import assert_allclose
from scipy import stats

from biogeme_star import history
from biogeme_star.data.blocks import Sample
from biogeme_star.draws.sources import StoredDraws
from biogeme_star.host.read import draws as host_draws
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.reduction import matched
from biogeme_star.reduction import rounds as focusing
from biogeme_star.reduction.matching import Matching
from biogeme_star.reduction.posterior import posterior_sample

DRAWS = 4000


@pytest.fixture(autouse=True)
def always_worth_matching(monkeypatch):
    monkeypatch.setattr(matched, '_LEAST_WORK', -np.inf)


@pytest.mark.parametrize('law', ['normal', 'lognormal', 'two values', 'constant'])
@pytest.mark.parametrize('count', [96, 24])
def test_matched_points_have_the_draws_moments(law, count):
    normal = np.random.default_rng(0).standard_normal((5, 1001))
    values = {
        'normal': normal,
        'lognormal': np.exp(2 * normal),
        'two values': np.sign(normal),
        'constant': 0 * normal + 3,
    }[law]
    found = Matching('xi', StoredDraws(values), 96, 2).points(count)
    points, weights = found.values['xi'], found.weights
    assert points.shape == (5, count)
    assert values.min() <= points.min() <= points.max() <= values.max()
    for power in range(8):
        size = np.abs(values**power).mean()
        assert_allclose(
            (weights * points**power).mean(axis=1), (values**power).mean(axis=1), atol=1e-9 * size
        )


def mixture(kind, panel=True, **options):
    xi = Draws('xi', 'NORMAL_HALTON2')
    time = {
        'smooth': beta('b_time') + beta('s_time', 1) * xi,
        'sharp': beta('b_time') + beta('s_time', 1) * xi,
        'heavy tail': -exp(beta('b_time') + beta('s_time', 1) * xi),
        'kink': BinaryMin(0, beta('b_time', -1) + beta('s_time', 1) * xi),
        'step': beta('b_time') + beta('s_time', 1) * (xi > 0.3),
    }[kind]
    frame = trips(900, spread=3 if kind in ('sharp', 'heavy tail') else 1)
    if kind == 'sharp':
        frame = frame.sort_values('person').assign(person=np.arange(900) // 45)
        truth = -1 + 3 * np.random.default_rng(0).standard_normal(20)[frame['person']]
        times = frame[['time1', 'time2', 'time3']].to_numpy() * truth[:, None]
        noise = np.random.default_rng(1).gumbel(size=times.shape)
        frame = frame.assign(av2=1, av3=1, choice=(times + noise).argmax(axis=1) + 1)
    formula = log(MonteCarlo((trajectory if panel else logit)(utilities(time))))
    return logit_model(frame, formula, panel=panel, number_of_draws=DRAWS, **options)


def assert_on_all_draws(results, model):
    objective, problem = objective_of(model)
    exact = evaluate(objective, problem, np.array(results.beta_values))
    assert results.final_log_likelihood == pytest.approx(exact.value, abs=1e-9)
    assert_allclose(results.gradient, exact.gradient, atol=1e-9)
    variances = [np.linalg.inv(hessian).diagonal() for hessian in (results.hessian, exact.hessian)]
    assert_allclose(*variances, rtol=1e-3)
    initial = evaluate(objective, problem, problem.model.initial).value
    assert results.initial_log_likelihood == pytest.approx(initial, abs=1e-4)


@pytest.mark.parametrize('kind', ['smooth', 'sharp', 'heavy tail', 'kink', 'step'])
@pytest.mark.parametrize('panel', [True, False])
def test_auto_ends_at_the_optimum_of_all_the_draws(kind, panel):
    results = star(mixture(kind, panel))
    assert history(results)['draws'].iloc[0] == 64
    assert_on_all_draws(results, mixture(kind, panel))
    full = star(mixture(kind, panel), schedule='full')
    # At a kink the exact Hessian itself jumps, between points that the tolerance cannot tell apart.
    assert_same_optimum(results, full, errors_within=5e-3 if kind == 'kink' else 1e-3)
    assert history(results)['hessian_epochs'].iloc[-1] < history(full)['hessian_epochs'].iloc[-1]


def test_a_smooth_integrand_meets_all_its_draws_once_and_a_sharp_one_gets_more_points(calls):
    def points_and_passes(kind):
        passes.clear()
        star(mixture(kind))
        sizes = [
            o.draws(sample) for o, _, sample, *_ in passes if len(sample) == o.problem.table.units
        ]
        return max(size for size in sizes if size < DRAWS), sizes.count(DRAWS)

    passes = calls(EngineObjective, 'total')
    smooth, sharp = points_and_passes('smooth'), points_and_passes('sharp')
    assert smooth == (128, 1)
    assert sharp[0] > 128


def test_biogemes_evaluator_and_replicates_use_matched_points_too():
    expected = bootstrapped(mixture('smooth', bootstrap_samples=3), schedule='full')
    found = bootstrapped(mixture('smooth', bootstrap_samples=3))
    assert_allclose(found.bootstrap, expected.bootstrap, atol=1e-3)
    general = star(mixture('smooth'), evaluator='biogeme')
    assert history(general)['draws'].max() < DRAWS
    assert_same_optimum(general, expected, errors_within=1e-3)


@pytest.mark.parametrize('cause', ['interruption', 'iterations'])
def test_a_run_that_is_cut_short_reports_figures_for_all_the_draws(cause, monkeypatch):
    if cause == 'interruption':
        interrupt_at(monkeypatch, 3)
    results = star(mixture('kink', max_iterations=2 if cause == 'iterations' else 100))
    assert not results.algorithm_has_converged
    assert_on_all_draws(results, mixture('kink'))


def test_streamed_draws_give_the_results_of_stored_ones(monkeypatch):
    def build():
        time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL_ANTI')
        cost = beta('b_cost') + beta('s_cost', 0.5, 0.3) * Draws('eta', 'NORMAL_SOBOL')
        formula = log(MonteCarlo(trajectory(utilities(time, cost))))
        return logit_model(trips(900, spread=1), formula, panel=True, number_of_draws=600)

    expected, model = star(build()), build()
    monkeypatch.setattr(host_draws, '_MOST_STORED_BYTES', 0)
    assert star(model).beta_values == expected.beta_values
    assert not isinstance(model.star_draws.values['eta'], StoredDraws)


def sharp_panel(kind, extra=0, **options):
    """Forty persons with 30 choices each, and two random tastes."""
    rng, person = np.random.default_rng(0), np.arange(1200) // 30
    frame, tastes = trips(1200), -1 + 1.5 * rng.standard_normal((2, 40))[:, person, None]
    times, costs = (frame[[f'{x}{j}' for j in (1, 2, 3)]].to_numpy() for x in ('time', 'cost'))
    truth = times * tastes[0] + costs * tastes[1] + rng.gumbel(size=times.shape)
    frame = frame.assign(person=person, av2=1, av3=1, choice=truth.argmax(axis=1) + 1)
    frame['year'] = rng.integers(2005, 2020, 1200)
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL_HALTON2')
    cost = beta('b_cost', -1) + beta('s_cost', 1) * Draws('eta', 'NORMAL_HALTON3')
    cost = {'heavy tail': -exp(cost), 'kink': BinaryMin(0, cost)}.get(kind, cost)
    linear = utilities(time, cost)
    likelihood = MonteCarlo(trajectory(linear | {1: linear[1] + extra}))
    if kind == 'classes':
        likelihood = 0.9 * likelihood + 0.1 * MonteCarlo(trajectory(utilities(time, 0)))
    options = {'number_of_draws': DRAWS} | options
    return logit_model(frame, log(likelihood), panel=True, **options)


@pytest.mark.parametrize('kind', ['normal', 'classes'])
def test_a_posterior_sample_has_each_likelihood_and_follows_it_better_than_the_first_draws(kind):
    objective, problem = objective_of(sharp_panel(kind))
    theta, full = problem.model.initial, Sample.from_weights(problem.weights)
    exact, sample = posterior_sample(objective, theta, full, 128)
    assert exact.value == pytest.approx(objective.evaluate(theta, full).value, abs=1e-9)
    assert_allclose(objective.values(theta, sample), objective.values(theta, full), atol=1e-9)
    kept, first = (
        np.linalg.norm(objective.values(theta + 0.05, each) - objective.values(theta + 0.05, full))
        for each in (sample, replace(full, draws=128))
    )
    assert kept < first / 5
    general = GeneralObjective(problem, 1).evaluate(theta, sample)
    assert_allclose(general.gradient, objective.evaluate(theta, sample).gradient, atol=1e-8)


@pytest.mark.parametrize('kind', ['normal', 'heavy tail', 'kink', 'classes'])
def test_rounds_on_the_posterior_end_at_the_optimum_of_all_the_draws(kind, calls):
    rounds = calls(focusing, 'posterior_sample')
    results = star(sharp_panel(kind), starts=1)
    assert rounds
    assert 128 in set(history(results)['draws'])
    assert_on_all_draws(results, sharp_panel(kind))
    rounds.clear()
    full = star(sharp_panel(kind), schedule='full', starts=1)
    assert not rounds
    if kind == 'kink':
        # Each draw's kink makes a top of its own, a hair from the next.
        assert results.final_log_likelihood == pytest.approx(full.final_log_likelihood, abs=1e-3)
    else:
        assert_same_optimum(results, full, errors_within=1e-3)


def test_the_last_step_brings_the_hessian_that_confirms_it(calls):
    passes = calls(EngineObjective, 'evaluate')
    results = star(sharp_panel('normal'))
    at_the_optimum = [
        need
        for objective, point, sample, *need in passes
        if objective.draws(sample) == DRAWS and np.array_equal(point, results.beta_values)
    ]
    assert at_the_optimum == [[EVERYTHING]]


def test_a_redundant_constant_is_named_without_another_pass_over_all_the_draws(calls):
    passes = calls(EngineObjective, 'total')
    results = star(sharp_panel('normal', beta('asc1', 0.5)))
    on_all = [need for objective, _, sample, *need in passes if objective.draws(sample) == DRAWS]
    assert on_all[-1] == [EVERYTHING]
    named = results.optimization_messages['Parameters not identified']
    assert sorted(named.split(', ')) == ['asc1', 'asc2', 'asc3']
    assert results.final_log_likelihood == pytest.approx(
        star(sharp_panel('normal')).final_log_likelihood
    )


def test_few_draws_do_not_take_calendar_years_for_a_redundancy():
    raw, centred = (
        star(sharp_panel('normal', beta('b_year') * year + beta('b_square') * year**2))
        for year in (Variable('year'), Variable('year') - 2012)
    )
    assert 'Parameters not identified' not in raw.optimization_messages
    found, expected = (each.get_parameter_std_err('b_square') for each in (raw, centred))
    assert found == pytest.approx(expected, rel=1e-3)


def test_rounds_do_not_depend_on_the_threads_and_can_be_cut_short():
    one, three = (star(sharp_panel('normal', number_of_threads=count)) for count in (1, 3))
    assert one.beta_values == three.beta_values
    last = history(one).query('draws == 128')['iteration'].iloc[0]
    cut = star(sharp_panel('normal', max_iterations=int(last)))
    assert not cut.algorithm_has_converged
    assert_on_all_draws(cut, sharp_panel('normal'))


def test_draws_that_the_likelihood_does_not_use_are_left_alone():
    def estimated(unused, random, integral):
        time = beta('b_time') + beta('s_time', 1) * random
        formula = log(integral(trajectory(utilities(time, beta('b_cost') + unused))))
        return star(logit_model(trips(900, spread=3), formula, panel=True, number_of_draws=DRAWS))

    fixed = Beta('s_cost', 0, None, None, 1) * Draws('eta', 'NORMAL_HALTON3')
    simulated = Draws('xi', 'NORMAL_HALTON2'), MonteCarlo
    integrated = RandomVariable('omega'), lambda integrand: IntegrateNormal(integrand, 'omega')
    for kind, points in ((simulated, 64), (integrated, 1)):
        found = estimated(fixed, *kind)
        assert history(found)['draws'].iloc[0] == points
        assert found.beta_values == estimated(0, *kind).beta_values


def sobol(types, seed=1):
    model = logit_model(trips(5), number_of_draws=256, seed=seed)
    return {
        name: draws.of(slice(None))
        for name, draws in host_draws.generate_draws(
            model, types, (40, model.number_of_draws)
        ).values.items()
    }


def test_sobol_draws_are_even_seeded_and_have_a_dimension_for_each_name():
    types = {f'xi{k}': 'UNIFORM_SOBOL' for k in range(8)} | {
        'n': 'NORMAL_SOBOL',
        's': 'UNIFORMSYM_SOBOL',
    }
    draws = sobol(types)
    uniform = np.array(
        [*list(draws.values())[:8], stats.norm.cdf(draws['n']), (draws['s'] + 1) / 2]
    )
    assert (np.sort(np.floor(256 * uniform), axis=-1) == np.arange(256)).all()
    assert np.abs(np.corrcoef(uniform.reshape(10, -1)) - np.eye(10)).max() < 0.02
    assert len(np.unique(uniform[0])) == uniform[0].size
    assert np.array_equal(sobol(dict(reversed(types.items())))['n'], draws['n'])
    assert not np.array_equal(sobol(types, seed=2)['n'], draws['n'])


def sobol_model(**options):
    time, cost = (
        beta(f'b_{n}') + beta(f's_{n}', 1) * Draws(f'xi_{n}', 'NORMAL_SOBOL')
        for n in ('time', 'cost')
    )
    return logit_model(
        trips(300), log(MonteCarlo(logit(utilities(time, cost)))), number_of_draws=20, **options
    )


@pytest.mark.versions
def test_biogeme_itself_simulates_with_the_same_sobol_draws():
    results = star(sobol_model())
    total = sobol_model().simulate(results.get_beta_values()).sum().item()
    assert total == pytest.approx(results.final_log_likelihood, abs=1e-9)


def test_a_users_own_generator_keeps_a_sobol_name():
    own = {'NORMAL_SOBOL': RandomNumberGeneratorTuple(lambda *shape: np.zeros(shape), 'zeros')}
    results = star(sobol_model(random_number_generators=own))
    assert results.optimization_messages['Parameters not identified'] == 's_time, s_cost'
