"""Biogeme's own draws, of which early steps take only the first few."""

import numpy as np
import pytest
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
from builders import interrupt_at, logit_model, sharp_panel
from cases.families import beta, logit, trajectory, trips, utilities
from helpers import EVERYTHING, assert_same_optimum, evaluate, objective_of, on_draws
from numpy.testing import assert_allclose

from biogeme_star.draws.sources import StoredDraws
from biogeme_star.host.read import draws as host_draws
from biogeme_star.likelihood.engine import EngineObjective

DRAWS = 4000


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
    results = on_draws(mixture(kind, panel))
    assert_on_all_draws(results, mixture(kind, panel))
    full = on_draws(mixture(kind, panel), schedule='full')
    # At a kink the exact Hessian itself jumps, between points that the tolerance cannot tell apart.
    assert_same_optimum(results, full, errors_within=5e-3 if kind == 'kink' else 1e-3)


@pytest.mark.parametrize('cause', ['interruption', 'iterations'])
def test_a_run_that_is_cut_short_reports_figures_for_all_the_draws(cause, monkeypatch):
    if cause == 'interruption':
        interrupt_at(monkeypatch, 3)
    results = on_draws(mixture('kink', max_iterations=2 if cause == 'iterations' else 100))
    assert not results.algorithm_has_converged
    assert_on_all_draws(results, mixture('kink'))


def test_streamed_draws_give_the_results_of_stored_ones(monkeypatch):
    def build():
        time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL_ANTI')
        cost = beta('b_cost') + beta('s_cost', 0.5, 0.3) * Draws('eta', 'NORMAL_SOBOL')
        formula = log(MonteCarlo(trajectory(utilities(time, cost))))
        return logit_model(trips(900, spread=1), formula, panel=True, number_of_draws=600)

    expected, model = on_draws(build()), build()
    monkeypatch.setattr(host_draws, '_MOST_STORED_BYTES', 0)
    assert on_draws(model).beta_values == expected.beta_values
    assert not isinstance(model.star_draws.values['eta'], StoredDraws)


def test_the_last_step_brings_the_hessian_that_confirms_it(calls):
    passes = calls(EngineObjective, 'evaluate')
    results = on_draws(sharp_panel('normal'))
    at_the_optimum = [
        need
        for objective, point, sample, *need in passes
        if objective.draws(sample) == DRAWS and np.array_equal(point, results.beta_values)
    ]
    assert at_the_optimum == [[EVERYTHING]]


def test_a_redundant_constant_is_named_without_another_pass_over_all_the_draws(calls):
    passes = calls(EngineObjective, 'total')
    results = on_draws(sharp_panel('normal', beta('asc1', 0.5)))
    on_all = [need for objective, _, sample, *need in passes if objective.draws(sample) == DRAWS]
    assert on_all[-1] == [EVERYTHING]
    named = results.optimization_messages['Parameters not identified']
    assert sorted(named.split(', ')) == ['asc1', 'asc2', 'asc3']
    assert results.final_log_likelihood == pytest.approx(
        on_draws(sharp_panel('normal')).final_log_likelihood
    )


def test_few_draws_do_not_take_calendar_years_for_a_redundancy():
    raw, centred = (
        on_draws(sharp_panel('normal', beta('b_year') * year + beta('b_square') * year**2))
        for year in (Variable('year'), Variable('year') - 2012)
    )
    assert 'Parameters not identified' not in raw.optimization_messages
    found, expected = (each.get_parameter_std_err('b_square') for each in (raw, centred))
    assert found == pytest.approx(expected, rel=1e-3)


def test_draws_that_the_likelihood_does_not_use_are_left_alone():
    def estimated(unused, random, integral):
        time = beta('b_time') + beta('s_time', 1) * random
        formula = log(integral(trajectory(utilities(time, beta('b_cost') + unused))))
        return on_draws(
            logit_model(trips(900, spread=3), formula, panel=True, number_of_draws=DRAWS)
        )

    fixed = Beta('s_cost', 0, None, None, 1) * Draws('eta', 'NORMAL_HALTON3')
    simulated = Draws('xi', 'NORMAL_HALTON2'), MonteCarlo
    integrated = RandomVariable('omega'), lambda integrand: IntegrateNormal(integrand, 'omega')
    for kind in (simulated, integrated):
        found = estimated(fixed, *kind)
        assert found.beta_values == estimated(0, *kind).beta_values
