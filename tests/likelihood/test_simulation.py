"""Forecasts on the engine, against Biogeme's and NumPy's."""

import numpy as np
import pandas as pd
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.draws import RandomNumberGeneratorTuple
from biogeme.expressions import Beta, Derive, Draws, MonteCarlo, PanelLikelihoodTrajectory, Variable
from biogeme.jax_calculator import single_formula
from biogeme.second_derivatives import SecondDerivativesMode
from builders import VALUES, forecast, logit_model, normal_time, random_likelihood
from cases.base import beta, normal, quiet_model
from cases.families import (
    FAMILIES,
    MODES,
    availabilities,
    database_of,
    logit,
    random_model,
    trajectory,
    trips,
    utilities,
)
from helpers import BIOGEME_VERSION, ON_DRAWS, on_draws, star
from numpy.testing import assert_allclose
from packaging.version import Version
from scipy.special import log_softmax, softmax

import biogeme_star
from biogeme_star import DataError, OptionError, StarNewton, star_newton
from biogeme_star.engine.workspace import Workspace
from biogeme_star.host.read.specification import free_betas
from biogeme_star.likelihood.simulation import Simulator


def some_values(model, seed=0):
    rng = np.random.default_rng(seed)
    return {name: own.init_value + rng.uniform(0, 0.3) for name, own in free_betas(model).items()}


def by_stock(model):
    model.use_flatten_database = model.database.is_panel()
    return model


def assert_same_frames(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.versions
@pytest.mark.parametrize('mixed', [False, True])
@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_shares_and_elasticities_are_biogemes_without_a_choice_column(mixed, evaluator, calls):
    runs = calls(Workspace, 'run')
    found = forecast(mixed=mixed).simulate(VALUES, algorithm=StarNewton(evaluator=evaluator))
    assert bool(runs) == (evaluator == 'auto')
    assert found['elasticity 2'].isna().any()
    assert_same_frames(found, forecast(mixed=mixed).simulate(VALUES))


@pytest.mark.parametrize('family', FAMILIES)
def test_every_family_simulates_as_in_biogeme(family):
    ours, theirs = (by_stock(random_model(family, 1, rows=80)) for _ in range(2))
    values = some_values(ours)
    assert_same_frames(ours.simulate(values, algorithm=ON_DRAWS), theirs.simulate(values))


@pytest.mark.parametrize('seed', range(10))
def test_random_formulas_simulate_as_in_biogeme(seed, calls):
    def build():
        rng, panel = np.random.default_rng([seed, 15]), seed % 3 == 0
        first, second = (random_likelihood(rng, panel) for _ in range(2))
        formulas = {'first': first, 'ratio': ex.exp(first) / (1 + ex.exp(second))}
        if not panel:
            formulas['slope'] = Derive(first, 'income') * Variable('time1')
        frame = trips(40, seed).groupby('person').head(2)
        return by_stock(quiet_model(database_of(frame, panel), formulas, number_of_draws=6))

    runs, values = calls(Workspace, 'run'), some_values(build())
    assert_same_frames(build().simulate(values, algorithm=ON_DRAWS), build().simulate(values))
    assert runs


def test_formulas_share_their_exponentials(calls):
    runs = calls(Workspace, 'run')
    for modes in ([1], MODES):
        shares = {str(m): models.logit(utilities(), availabilities(), m) for m in modes}
        quiet_model(database_of(trips(50)), shares).simulate(VALUES, algorithm=star_newton)
    one, three = (workspace.tape.effort[1] for (workspace,) in runs)
    assert three < 1.4 * one


@pytest.mark.versions
def test_simulation_follows_the_algorithm_and_else_stays_biogemes(calls):
    used, model = calls(Simulator, '__call__'), logit_model()

    def is_ours(model=model):
        used.clear()
        model.simulate(VALUES)
        return bool(used)

    assert not is_ours()
    star(model)
    assert is_ours()
    model.quick_estimate()
    assert not is_ours()
    assert is_ours(logit_model(optimization_algorithm='star_newton'))
    biogeme_star.enable()
    try:
        assert is_ours()
    finally:
        biogeme_star.disable()


def test_a_panel_that_was_not_estimated_is_simulated_by_row():
    def build():
        return quiet_model(database_of(trips(60)[::-1], True), {'p': logit(utilities())})

    assert_same_frames(build().simulate(VALUES, algorithm=star_newton), build().simulate(VALUES))


@pytest.mark.parametrize('bad', [np.nan, 99999])
def test_bad_cells_are_refused_only_where_they_change_a_value(bad):
    def share(frame):
        formulas = {'p': models.logit(utilities(), availabilities(), 2), 'id': Variable('cost3')}
        return quiet_model(database_of(frame), formulas).simulate(VALUES, algorithm=star_newton)

    frame = trips(200)
    expected = share(frame)['p']
    frame.loc[frame['av3'] == 0, 'cost3'] = bad
    frame.loc[frame['av2'] == 0, ['time1', 'time2']] = bad
    assert_allclose(share(frame)['p'], expected, rtol=1e-13)
    assert_allclose(share(frame)['id'], frame['cost3'])
    frame.loc[row := frame['av2'].idxmax(), 'time1'] = bad
    with pytest.raises(DataError, match=rf"'time1' holds .* 1 row \(label {row}\)"):
        share(frame)


def test_senseless_values_are_named():
    with pytest.raises(OptionError, match='no value for these Betas: b_cost'):
        forecast().simulate({'b_time': 0, 'asc2': 0, 'asc3': 0}, algorithm=star_newton)
    with pytest.raises(OptionError, match='must be a dict'):
        forecast().simulate(None, algorithm=star_newton)
    with pytest.raises(OptionError, match='use_bootstrap=False'):
        forecast().confidence_intervals([], algorithm=star_newton)


@pytest.mark.versions
def test_confidence_intervals_are_biogemes_from_one_prepared_model(calls):
    built, vectors = (
        calls(Simulator, '__init__'),
        [some_values(forecast(mixed=True), k) for k in range(7)],
    )
    found = forecast(mixed=True).confidence_intervals(vectors, 0.8, algorithm=star_newton)
    assert len(built) == 1
    for pair in zip(found, forecast(mixed=True).confidence_intervals(vectors, 0.8), strict=True):
        assert_same_frames(*pair)


@pytest.mark.parametrize('length', [4, 3000])
@pytest.mark.parametrize('safe', [False, True])
def test_individual_parameters_against_numpy_for_any_history(length, safe):
    frame = trips(3 * length).assign(person=lambda f: f.index // length, av2=1, av3=1)
    xi = np.random.default_rng(0).normal(size=(3, 50))
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'OWN')
    history = PanelLikelihoodTrajectory(logit(utilities(time)))
    model = quiet_model(
        database_of(frame, True),
        {'mean': MonteCarlo(time * history) / MonteCarlo(history)},
        random_number_generators={'OWN': RandomNumberGeneratorTuple(lambda *_: xi, 'Fixed')},
        number_of_draws=50,
        numerically_safe=safe,
    )
    tastes, x = VALUES['b_time'] + VALUES['s_time'] * xi, frame.to_dict('series')
    times, costs = (
        np.array([x[f'{name}{m}'] for m in MODES])[..., None] for name in ('time', 'cost')
    )
    constants = np.array([0, VALUES['asc2'], VALUES['asc3']])[:, None, None]
    logs = log_softmax(tastes.repeat(length, 0) * times + VALUES['b_cost'] * costs + constants, 0)
    chosen = logs[x['choice'].astype(int) - 1, frame.index].reshape(3, length, -1)
    expected = (softmax(chosen.sum(axis=1), axis=1) * tastes).sum(axis=1)
    assert_allclose(model.simulate(VALUES, algorithm=star_newton)['mean'], expected, rtol=1e-9)


def mixed_panel(kind='NORMAL', **options):
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', kind)
    formula = ex.log(MonteCarlo(trajectory(utilities(time, normal('cost', 3)))))
    frame = trips(150, spread=1).groupby('person').head(3)
    return logit_model(frame, formula, 'w', True, number_of_draws=20, **options)


@pytest.mark.versions
def test_the_initial_likelihood_and_the_draws_after_it_are_biogemes(calls):
    def study(model, **algorithm):
        return model.calculate_init_likelihood(**algorithm), on_draws(model).initial_log_likelihood

    used = calls(Simulator, '__call__')
    found = study(mixed_panel(), algorithm=ON_DRAWS)
    assert len(used) == 1
    assert_allclose(found, study(by_stock(mixed_panel())), rtol=1e-11)


@pytest.mark.versions
def test_a_single_formula_is_biogemes(calls):
    def total(**algorithm):
        model = mixed_panel()
        arguments = (
            model.log_like,
            model.database,
            20,
            {'b_time': -1.0},
            SecondDerivativesMode.NEVER,
        )
        return single_formula.calculate_single_formula_from_expression(
            *arguments, False, True, **algorithm
        )

    used = calls(Simulator, '__call__')
    assert total(algorithm=ON_DRAWS) == pytest.approx(total(), rel=1e-11)
    assert len(used) == 1


@pytest.mark.versions
@pytest.mark.skipif(Version('3.3.4') > BIOGEME_VERSION, reason='Biogeme has no such check')
@pytest.mark.parametrize('kind', ['NORMAL_ANTI', 'NORMAL_SOBOL'])
def test_the_check_of_the_draws_gives_biogemes_figures(kind, calls):
    options = {
        'monte_carlo_diagnostic_draw_factors': '0.5,2.0',
        'monte_carlo_diagnostic_replications': 1,
    }
    model = mixed_panel(kind, **options)
    results, flattened = star(model), calls(BIOGEME, '_select_analytical_hessian_mode')
    found = model.check_monte_carlo_stability(results, resume=False)
    assert model._model_elements is None
    assert not flattened
    expected = mixed_panel(kind, **options).check_monte_carlo_stability(results, resume=False)
    assert found.diagnostic_conclusion == expected.diagnostic_conclusion
    pairs = list(
        zip(*(each.data['completed_evaluations'] for each in (found, expected)), strict=True)
    )
    assert len(pairs) == 2
    for ours, theirs in pairs:
        assert ours['draw_design_methods'] == theirs['draw_design_methods']
        assert ours['objective'] == pytest.approx(theirs['objective'], rel=1e-10)
        assert_allclose(ours['gradient'], theirs['gradient'], atol=1e-8)


def test_a_repeated_simulation_is_prepared_once_and_again_after_any_edit(calls):
    fixed, frame = Beta('fixed', 1, None, None, 1), trips(50)
    share = MonteCarlo(models.logit(normal_time(), availabilities(), 1))
    model, built = (
        quiet_model(database_of(frame), {'p': fixed * share}),
        calls(Simulator, '__init__'),
    )

    def simulated(values=VALUES, own=model):
        return own.simulate(values, algorithm=star_newton)

    first = simulated()
    assert not first.equals(simulated(VALUES | {'asc2': 1}))
    assert first.equals(simulated())
    assert len(built) == 1

    def edit_a_cell():
        model.database.dataframe.loc[3, 'time1'] += 1

    for edit in (
        edit_a_cell,
        lambda: fixed.change_init_values({'fixed': 2}),
        lambda: model.formulas.update(q=share),
        lambda: model.database.remove(Variable('senior')),
    ):
        before = simulated()
        edit()
        fresh = quiet_model(model.database, model.formulas, number_of_draws=model.number_of_draws)
        assert not simulated().equals(before)
        pd.testing.assert_frame_equal(simulated(), simulated(own=fresh))
