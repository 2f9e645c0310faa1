"""What must not matter."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from biogeme.expressions import Variable
from biogeme.models import lognested
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from builders import logit_model
from cases.families import (
    CHOICE,
    FAMILIES,
    availabilities,
    beta,
    loglogit,
    random_model,
    trips,
    utilities,
)
from helpers import (
    EVERYTHING,
    assert_same_optimum,
    errors,
    evaluate,
    objective_of,
    some_point,
    star,
)
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from biogeme_star import StarNewton, history, threads
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.specification import prepare
from biogeme_star.threads import map_in_threads

SOME_FAMILIES = ['logit', 'nested', 'panel']


@pytest.mark.parametrize('family', SOME_FAMILIES)
def test_row_order(family):
    shuffled = random_model(family, 1)
    frame = shuffled.database.dataframe
    frame[:] = frame.sample(frac=1, random_state=0).to_numpy()
    assert_same_optimum(star(shuffled), star(random_model(family, 1)))


@pytest.mark.parametrize(
    ('family', 'evaluator'), [*((family, 'auto') for family in SOME_FAMILIES), ('panel', 'biogeme')]
)
def test_block_size_and_thread_count(family, evaluator, monkeypatch):
    objective, problem = objective_of(
        random_model(family, 1), StarNewton(integration='draws', evaluator=evaluator)
    )
    point = some_point(problem, 0)
    expected = evaluate(objective, problem, point)
    monkeypatch.setattr(objective, 'block_rows', lambda *_: 37)
    by_threads = []
    for objective.threads in (1, 5):
        by_threads.append(evaluate(objective, problem, point))
    for name in ('value', 'gradient', 'hessian', 'bhhh'):
        assert_allclose(
            getattr(by_threads[0], name), getattr(expected, name), rtol=1e-10, atol=1e-10
        )
        assert np.array_equal(getattr(by_threads[0], name), getattr(by_threads[1], name))


@pytest.mark.parametrize('family', ['logit', 'nested', 'willingness_to_pay'])
@pytest.mark.parametrize('options', [{}, {'curvature': 'bfgs'}, {'schedule': 'published'}])
def test_the_units_of_a_variable(family, options):
    def build(time_unit, cost_unit):
        frame = trips(nest=1.5)
        frame[['time1', 'time2', 'time3']] *= time_unit
        frame[['cost1', 'cost2', 'cost3']] *= cost_unit
        nests = NestsForNestedLogit(
            [1, 2, 3], (OneNestForNestedLogit(beta('mu', 1, 1, 10), [2, 3]),)
        )
        formula = {
            'logit': loglogit(utilities()),
            'nested': lognested(utilities(), availabilities(), nests, CHOICE),
            'willingness_to_pay': FAMILIES['willingness_to_pay'].formula(None),
        }[family]
        return logit_model(frame, formula)

    expected, found = star(build(1, 1), **options), star(build(1e8, 1e-2), **options)
    assert found.algorithm_has_converged
    assert 'Parameters not identified' not in found.optimization_messages
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-4)
    if family != 'willingness_to_pay':
        assert_allclose(
            found.beta_values / errors(found), expected.beta_values / errors(expected), atol=0.02
        )


@pytest.mark.parametrize('seed', range(5))
def test_slack_bounds(seed):
    expected = star(logit_model(trips(seed=seed)))
    slack = np.random.default_rng(seed).uniform(0.01, 3, 2)
    time = beta('b_time', 0, expected.get_beta_values()['b_time'] - slack[0], slack[1])
    assert_same_optimum(star(logit_model(trips(seed=seed), loglogit(utilities(time)))), expected)


@pytest.mark.parametrize('family', ['nested', 'box_cox', 'panel'])
def test_schedule_and_curvature(family):
    expected = star(random_model(family, 3, rows=3000), schedule='full')
    for options in ({'schedule': 'published'}, {'schedule': 'uniform'}, {'curvature': 'bfgs'}):
        assert_same_optimum(star(random_model(family, 3, rows=3000), **options), expected)


@pytest.fixture(scope='module')
def wide_problem():
    """Large enough for ``'auto'`` to resample, with a dummy that is 1 in five rows."""
    frame = trips(60_000).assign(rare=0)
    everything = frame[frame['av2'] * frame['av3'] == 1]
    frame.loc[everything.groupby('choice').head(2).index[:5], 'rare'] = 1
    noise = np.random.default_rng(0).standard_normal((len(frame), 35))
    frame[[f'z{k}' for k in range(35)]] = noise
    linear = utilities()
    linear[2] += beta('b_rare') * Variable('rare')
    for mode in (2, 3):
        linear[mode] += sum(beta(f'b_z{k}_{mode}') * Variable(f'z{k}') for k in range(35))
    return logit_model(frame, loglogit(linear))


@pytest.mark.parametrize('schedule', ['auto', 'published', 'uniform'])
def test_every_seed_ends_at_the_same_optimum_despite_a_rare_dummy(wide_problem, schedule):
    def fit(**options):
        estimator = prepare(wide_problem, StarNewton(**options))
        return estimator.fit(estimator.problem.model.initial)

    expected = fit(schedule='full').solution
    deviations = np.sqrt(np.linalg.inv(-expected.evaluation.hessian).diagonal())
    for seed in range(20):
        found = fit(schedule=schedule, seed=seed)
        assert found.converged
        assert found.solution.iterations[0].rows < 60_000
        assert found.solution.evaluation.value == pytest.approx(expected.evaluation.value, abs=2e-5)
        assert_allclose((found.solution.theta - expected.theta) / deviations, 0, atol=0.01)


def test_auto_saves_hessians_repeats_itself_and_leaves_small_data_alone(wide_problem):
    def steps(schedule):
        wide_problem.change_init_values(dict.fromkeys(wide_problem.free_betas_names, 0.0))
        return history(star(wide_problem, schedule=schedule)).drop(
            columns=['sampling_time', 'elapsed_time']
        )

    auto = steps('auto')
    assert auto.equals(steps('auto'))
    assert auto['hessian_epochs'].iloc[-1] < steps('full')['hessian_epochs'].iloc[-1] / 2
    assert (history(star(logit_model()))['hessian_rows'] == 1000).all()


def test_two_estimations_in_two_threads():
    expected = [star(random_model(family, 1)) for family in SOME_FAMILIES]
    blas = [pool['num_threads'] for pool in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(star, [random_model(family, 1) for family in SOME_FAMILIES]))
    assert [r.beta_values for r in found] == [r.beta_values for r in expected]
    assert [pool['num_threads'] for pool in threadpool_info()] == blas


def blas_threads(_=None):
    return {pool['num_threads'] for pool in threadpool_info() if pool['user_api'] == 'blas'}


def test_blas_has_one_thread_in_ours_even_after_the_users_own_limit():
    before = blas_threads()
    assert list(map_in_threads(blas_threads, range(4), 2)) == [{1}] * 4
    with threadpool_limits(3, 'blas'):
        assert list(map_in_threads(blas_threads, range(4), 2)) == [{1}] * 4
        assert blas_threads() == {3}
    assert blas_threads() == before


def test_a_blas_with_a_limit_for_each_thread_is_limited_in_each(monkeypatch):
    class LikeMkl(threading.local):
        threads = 8

        @contextmanager
        def limit(self, limits):
            before, self.threads = self.threads, limits
            yield
            self.threads = before

    monkeypatch.setattr(threads, '_blas', blas := LikeMkl())
    for count in (1, 2):
        assert list(map_in_threads(lambda _: blas.threads, range(4), count)) == [1] * 4
    assert blas.threads == 8


def test_80_estimations_in_a_row_leak_nothing():
    frame, process = trips(20_000), psutil.Process()

    def run(times):
        for _ in range(times):
            model = logit_model(frame)
            values = star(model).beta_values
            database = weakref.ref(model.database)
        del model
        gc.collect()
        assert database() is None
        return values, process.memory_info().rss, process.num_threads()

    first, memory, running = run(20)
    last, later_memory, later_threads = run(60)
    assert last == first
    assert later_threads <= running + 2
    # Keeping the data of each run would take 150 MB.
    assert later_memory - memory < 40e6


@pytest.mark.parametrize(
    ('family', 'evaluator'),
    [('logit', 'auto'), ('nested', 'auto'), ('mixed', 'auto'), ('logit', 'biogeme')],
)
def test_working_memory_does_not_grow_with_the_rows(family, evaluator):
    def peak(rows):
        model = random_model(family, 0, rows=rows, number_of_threads=1, number_of_draws=10)
        objective, problem = objective_of(
            model, StarNewton(evaluator=evaluator, integration='draws')
        )
        assert evaluator == 'biogeme' or objective.path == FAMILIES[family].path
        sample = Sample.from_weights(problem.weights)
        objective.evaluate(problem.model.initial, sample[:1], EVERYTHING)
        tracemalloc.start()
        objective.evaluate(problem.model.initial, sample, EVERYTHING)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # JAX frees a batch or two later on some runs than on others, so the margin is in bytes:
    # half of what one more number for each row would take.
    assert peak(400_000) - peak(40_000) < 4 * 360_000
