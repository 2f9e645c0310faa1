"""Mixed and panel logit."""

import numpy as np
import pandas as pd
import psutil
import pytest
from biogeme import models
from biogeme.biogeme import BIOGEME
from biogeme.database import PanelDatabase
from biogeme.draws import RandomNumberGeneratorTuple
from biogeme.expressions import (
    Draws,
    IntegrateNormal,
    MonteCarlo,
    PanelLikelihoodTrajectory,
    RandomVariable,
    Variable,
    exp,
    log,
)
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from builders import logit_model, normal_time, panel_model, short_panel
from cases.families import (
    CHOICE,
    MODES,
    RANDOM_STYLES,
    availabilities,
    beta,
    database_of,
    logit,
    quiet_model,
    random_utilities,
    trips,
    utilities,
)
from helpers import (
    BIOGEME_VERSION,
    ENGINE,
    assert_matches_biogeme,
    assert_same_optimum,
    errors,
    evaluate,
    objective_of,
    on_draws,
    path_of,
    some_point,
    star,
    stock_simulate,
)
from numpy.testing import assert_allclose
from packaging.version import Version
from scipy.special import logsumexp

from biogeme_star import ModelError, StarNewton, history


@pytest.mark.parametrize('style', range(RANDOM_STYLES))
def test_each_kind_of_coefficient_matches_biogeme(style):
    def build():
        return panel_model(short_panel(), random_utilities(None, style), draws=21)

    assert_matches_biogeme(build, ENGINE, style, evaluators=['auto'])


def test_many_parameters_and_pseudo_random_draws_match_biogeme():
    """More parameters than (alternative, draw factor) pairs take another route in the kernel."""

    def build():
        linear = normal_time(kind='NORMAL')
        for mode in MODES[1:]:
            for name in ('senior', 'income', 'w'):
                linear[mode] += beta(f'b_{name}{mode}') * Variable(name)
        return logit_model(trips(100), log(MonteCarlo(logit(linear))), number_of_draws=10, seed=5)

    stock = build()
    expected = stock.calculate_init_likelihood()
    objective, problem = objective_of(build())
    assert evaluate(objective, problem, problem.model.initial).value == pytest.approx(
        expected, abs=1e-9
    )
    point = some_point(problem, 0)
    general, _ = objective_of(build(), StarNewton(integration='draws', evaluator='biogeme'))
    found, other = (evaluate(each, problem, point) for each in (objective, general))
    assert objective.path == ENGINE
    assert_allclose(found.hessian, other.hessian, rtol=1e-9, atol=1e-10)


def test_a_users_generator_is_used():
    def build():
        def triangular(units, count):
            return np.random.default_rng(0).triangular(-1, 0, 1, (units, count))

        generators = {'TRIANGULAR': RandomNumberGeneratorTuple(triangular, 'triangular')}
        formula = log(MonteCarlo(logit(normal_time(kind='TRIANGULAR'))))
        return logit_model(
            trips(100), formula, number_of_draws=9, random_number_generators=generators
        )

    assert_matches_biogeme(build, ENGINE, evaluators=['auto'])


@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_an_unsorted_panel_with_a_history_of_1000_choices(evaluator):
    frame = trips(1100, spread=1)
    frame.loc[:999, 'person'] = 5000
    frame = frame.sample(frac=1, random_state=0)
    objective, problem = objective_of(
        panel_model(frame, draws=7), StarNewton(integration='draws', evaluator=evaluator)
    )
    named = {'b_time': -1.0, 's_time': 0.5, 'b_cost': -0.5, 'asc2': 0.3, 'asc3': 0.6}
    expected = 0
    for draws, (_, rows) in zip(
        problem.draws['xi'].of(slice(None)), frame.groupby('person'), strict=True
    ):
        by_mode = np.array(
            [
                np.outer(named['b_time'] + named['s_time'] * draws, rows[f'time{m}'])
                + (named['b_cost'] * rows[f'cost{m}'] + named.get(f'asc{m}', 0)).to_numpy()
                + np.where(rows[f'av{m}'], 0, -np.inf)
                for m in MODES
            ]
        )
        logs = (by_mode - logsumexp(by_mode, axis=0))[
            rows['choice'].to_numpy(int) - 1, :, range(len(rows))
        ]
        expected += logsumexp(logs.sum(axis=0)) - np.log(len(draws))
    found = evaluate(objective, problem, np.array([named[name] for name in problem.model.names]))
    assert found.is_finite
    assert found.value == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize('kind', ['nested', 'integrated'])
def test_other_panels_run_on_the_engine(kind):
    def build():
        if kind == 'integrated':
            time = beta('b_time') + beta('s_time', 1) * RandomVariable('omega')
            mixed = IntegrateNormal(PanelLikelihoodTrajectory(logit(utilities(time))), 'omega')
        else:
            nests = NestsForNestedLogit(
                list(MODES), (OneNestForNestedLogit(beta('mu', 1.5), [1, 2]),)
            )
            kernel = models.nested(normal_time(), availabilities(), nests, CHOICE)
            mixed = MonteCarlo(PanelLikelihoodTrajectory(kernel.deep_flat_copy()))
        frame = trips(60).groupby('person').head(2)
        return logit_model(frame, log(mixed), panel=True, number_of_draws=5)

    assert_matches_biogeme(build, ENGINE)


def test_a_deviation_that_varies_by_row_inside_an_exponential():
    def build():
        noise = beta('s_time', 0.1) * Draws('xi', 'NORMAL_HALTON2') * Variable('cost1')
        return panel_model(short_panel(), utilities(-exp(beta('b_time') + noise)), draws=5)

    assert_matches_biogeme(build, ENGINE, evaluators=['auto'])


def test_known_parameters_are_recovered():
    results = star(panel_model(trips(20_000, spread=0.9), draws=100))
    found = pd.Series(results.get_beta_values())[['b_time', 's_time', 'b_cost']]
    margins = 3 * pd.Series(errors(results), results.beta_names)[found.index]
    assert path_of(results) == ENGINE
    assert ((found - [-1.2, 0.9, -0.8]).abs() < margins).all()


@pytest.mark.parametrize(
    ('lower', 'kind'),
    [(None, 'NORMAL_ANTI'), (0, 'NORMAL_ANTI'), (0, 'NORMAL_HALTON2'), (0, 'NORMAL')],
)
@pytest.mark.parametrize('curvature', ['newton', 'bfgs'])
def test_a_spread_that_starts_at_zero_leaves_the_saddle(lower, kind, curvature):
    frame = trips(2000, spread=1)
    found = star(panel_model(frame, normal_time(0, lower, kind)), curvature=curvature)
    expected = star(panel_model(frame, normal_time(1, lower, kind)))
    assert abs(found.get_beta_values()['s_time']) > 0.5
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-4)


def test_early_steps_use_fewer_draws_and_persons_and_the_last_use_all():
    frame = trips(12_000, spread=1)
    results = on_draws(panel_model(frame, draws=200))
    steps, persons = history(results), frame['person'].nunique()
    assert steps['draws'].iloc[0] < 200
    assert steps['rows'].iloc[0] < persons
    assert (steps['draws'].iloc[-1], steps['rows'].iloc[-1]) == (200, persons)
    assert (results.sample_size, results.number_of_observations) == (persons, len(frame))
    assert_same_optimum(results, on_draws(panel_model(frame, draws=200), schedule='full'))


def test_a_panel_is_not_flattened(calls):
    flattenings, model = calls(PanelDatabase, 'flatten_database'), panel_model(short_panel())
    assert star(model).algorithm_has_converged
    assert not flattenings


@pytest.mark.versions
@pytest.mark.skipif(Version('3.3.4') > BIOGEME_VERSION, reason='Biogeme has no memory guard')
def test_biogemes_memory_guard_does_not_run(monkeypatch):
    def refuse(*_, **__):
        raise MemoryError('the guard')

    monkeypatch.setattr(BIOGEME, '_select_analytical_hessian_mode', refuse)
    with pytest.raises(MemoryError, match='the guard'):
        panel_model(short_panel()).estimate()
    assert star(panel_model(short_panel())).algorithm_has_converged


def test_draws_that_cannot_fit_are_refused_with_the_number_that_would(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=24_000_000)
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: memory)
    formula = log(MonteCarlo(logit(normal_time(kind='NORMAL_MLHS'))))
    with pytest.raises(ModelError, match='At most number_of_draws=3000 would fit'):
        on_draws(logit_model(trips(1000), formula, number_of_draws=10**9))


@pytest.mark.parametrize('panel', [False, True])
@pytest.mark.versions
@pytest.mark.parametrize('simulate', [BIOGEME.simulate, stock_simulate])
def test_simulate_afterwards_uses_the_draws_of_the_estimation(simulate, panel):
    kernel = logit(normal_time(kind='NORMAL'))
    formula = log(MonteCarlo(PanelLikelihoodTrajectory(kernel) if panel else kernel))
    model = quiet_model(database_of(short_panel(300), panel), formula, number_of_draws=10)
    results = on_draws(model)
    simulated = simulate(model, results.get_beta_values())
    assert simulated['log_like'].sum() == pytest.approx(results.final_log_likelihood, abs=1e-9)
