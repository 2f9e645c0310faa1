"""One estimation or simulation on a real Dask cluster, and data that is not kept in memory."""

import gc
import os
import threading
import time
from functools import partial
from pathlib import Path

import distributed
import joblib
import numpy as np
import pandas as pd
import pytest
from biogeme.expressions import Draws, MonteCarlo, log
from builders import VALUES, forecast, logit_model
from cases.classes import latent_class_panel
from cases.families import beta, logit, random_model, trips, utilities
from cases.mixtures import random_mixture
from helpers import assert_same_optimum, objective_of, on_draws, star

from biogeme_star import ClusterError, ModelError, optima, star_newton
from biogeme_star.data import columns
from biogeme_star.data.audit import checks as audit
from biogeme_star.data.blocks import Sample
from biogeme_star.data.table import Table
from biogeme_star.engine import inputs
from biogeme_star.host import estimate
from biogeme_star.host.read import draws as host_draws
from biogeme_star.likelihood import objective as base
from biogeme_star.parallel import workers as cluster
from biogeme_star.reduction import schedules
from biogeme_star.reduction.lsh import Buckets
from biogeme_star.reduction.schedules import Population


@pytest.fixture
def large(monkeypatch):
    """Every model counts as large."""
    monkeypatch.setattr(base, 'shard_count', lambda work, _: 16 if work > 2e5 else 1)


def on_dask(**options):
    return joblib.parallel_config(backend='dask', **options)


def mixed(kind='NORMAL_HALTON2', **options):
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', kind)
    formula = log(MonteCarlo(logit(utilities(time))))
    return logit_model(trips(500, spread=1), formula, number_of_draws=60, **options)


def figures(results):
    raw = results.raw_estimation_results
    return raw.final_log_likelihood, raw.beta_values, raw.hessian, raw.bhhh


def after_each_step(monkeypatch, action):
    write, steps = estimate.SavedIterations.write, []

    def watched(*arguments):
        write(*arguments)
        steps.append(None)
        action(len(steps))

    monkeypatch.setattr(estimate.SavedIterations, 'write', watched)


def wait_until_idle(client):
    for _ in range(200):
        gc.collect()
        if not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    'build',
    [
        partial(random_model, 'logit', 1, 4000),
        partial(random_model, 'panel', 1),
        *(partial(mixed, kind) for kind in ('NORMAL_ANTI', 'NORMAL_SOBOL', 'NORMAL_MLHS')),
    ],
    ids=['logit', 'panel', 'antithetic', 'sobol', 'mlhs'],
)
def test_the_numbers_are_those_of_one_process(client, large, build, calls, monkeypatch):
    monkeypatch.setattr(host_draws, '_MOST_STORED_BYTES', 0)
    expected = on_draws(build())
    sent, passes = calls(distributed.Client, 'scatter'), calls(cluster.Scattered, 'total')
    with on_dask():
        assert figures(on_draws(build())) == figures(expected)
    assert len(passes) > 3
    assert [len(parts) for _, parts in sent] == [8]


@pytest.mark.parametrize('number', [11, 16], ids=['centred', 'classes'])
def test_adaptive_points_give_the_numbers_of_one_process(client, large, number, calls):
    mixture, passes = random_mixture(number, persons=100), calls(cluster.Scattered, 'total')
    expected = star(mixture.model(), starts=1)
    with on_dask():
        assert figures(star(mixture.model(), starts=1)) == figures(expected)
    assert any(sample.points and sample.points.means.any() for _, _, sample, *_ in passes)


def test_stored_halton_draws_are_made_by_the_workers():
    _, problem = objective_of(mixed())
    part = problem.part(100, 200).draws['xi']
    assert not hasattr(part, 'values')
    assert np.array_equal(part.of(slice(None)), problem.draws['xi'].values[100:200])


def test_a_full_pass_sends_no_sample_and_others_do(client, large, calls):
    (objective, problem), sent = (
        objective_of(mixed(weight='w')),
        calls(cluster.Scattered, '_samples'),
    )
    full = Sample.from_weights(problem.weights)
    for sample, is_sent in ((full, False), (full[np.arange(0, 300, 2)], True)):
        expected = objective.evaluate(problem.model.initial, sample)
        with on_dask():
            found = objective.evaluate(problem.model.initial, sample)
        assert found.gradient.tolist() == expected.gradient.tolist()
        samples = sent[-1][0]._samples(sample).values()
        assert all((own is not None) == is_sent for own in samples)


def test_a_simulation_is_sharded(client, large, calls):
    vectors, passes = [VALUES, VALUES | {'asc2': 1}], calls(cluster.Scattered, 'total')
    expected = forecast(mixed=True).confidence_intervals(vectors, algorithm=star_newton)
    with on_dask():
        found = forecast(mixed=True).confidence_intervals(vectors, algorithm=star_newton)
    assert len(passes) == 1
    pd.testing.assert_frame_equal(found[0], expected[0], check_exact=True)


def test_a_small_model_stays_at_home_and_its_starts_go_out(client, calls):
    expected, passes = star(latent_class_panel(1).model()), calls(cluster.Scattered, 'total')
    with on_dask(), distributed.get_task_stream() as stream:
        found = star(latent_class_panel(1).model())
    assert not passes
    assert len(stream.data) >= 8
    pd.testing.assert_frame_equal(optima(found), optima(expected), check_exact=True)


def test_ctrl_c_leaves_no_task_behind(client, large, monkeypatch):
    gather, passes = distributed.Client.gather, []

    def interrupted(*arguments, **options):
        passes.append(None)
        if len(passes) == 3:
            raise KeyboardInterrupt
        return gather(*arguments, **options)

    monkeypatch.setattr(distributed.Client, 'gather', interrupted)
    with on_dask():
        results = star(mixed())
    assert results.optimization_messages['Cause of termination'] == 'Interrupted by the user'
    assert wait_until_idle(client)


def test_another_version_is_named(client, large, monkeypatch):
    here = os.getpid()
    version = eval(
        f'lambda _: "1" if __import__("os").getpid() == {here} else "2"', {'__name__': '__main__'}
    )
    monkeypatch.setattr(cluster, 'version', version)
    with on_dask(), pytest.raises(ClusterError, match='has 2 biogeme_star, and this process has 1'):
        star(mixed())


@pytest.mark.parametrize('during_a_pass', [False, True])
def test_a_worker_that_dies_and_one_that_joins_change_nothing(
    client, large, monkeypatch, calls, during_a_pass
):
    client.wait_for_workers(2)
    expected, sent = star(mixed()), calls(distributed.Client, 'scatter')
    victim = next(iter(client.run(os.getpid).values()))

    def disturb(step):
        if step == 1:
            threading.Timer(0.03 * during_a_pass, os.kill, (victim, 9)).start()
        if step == 3:
            client.wait_for_workers(2)

    after_each_step(monkeypatch, disturb)
    with on_dask():
        assert figures(star(mixed())) == figures(expected)
    assert len(sent) > 1
    assert victim not in client.run(os.getpid).values()


def test_without_workers_the_error_says_so_and_the_run_resumes(client, large, monkeypatch):
    def remove_all(step):
        if step == 2:
            client.cluster.scale(0)
            while client.nthreads():
                time.sleep(0.05)

    expected = star(mixed())
    with monkeypatch.context() as patch:
        after_each_step(patch, remove_all)
        with (
            on_dask(wait_for_workers_timeout=1),
            pytest.raises(ClusterError, match='no worker for 1 s'),
        ):
            star(mixed(save_iterations=True))
    client.cluster.scale(2)
    assert Path('__model.iter').exists()
    resumed = star(mixed(save_iterations=True))
    assert_same_optimum(resumed, expected)
    assert len(resumed.star_iterations) <= len(expected.star_iterations) - 2


@pytest.mark.parametrize('family', ['logit', 'box_cox', 'panel'])
def test_columns_that_do_not_fit_are_worked_out_by_block(family, monkeypatch, calls):
    expected, tabulated = star(random_model(family, 3)), calls(Table, 'tabulate')
    monkeypatch.setattr(columns, '_NEGLIGIBLE_BYTES', -1)
    monkeypatch.setattr(columns, 'available_memory', lambda: -1)
    assert figures(star(random_model(family, 3))) == figures(expected)
    assert not tabulated


def test_many_rows_are_reduced_run_by_run(monkeypatch, calls):
    monkeypatch.setattr(schedules, '_MOST_UNITS_AT_ONCE', 300)
    (_, problem), reducers = objective_of(logit_model(weight='w')), calls(Buckets, 'by_size')
    sample = Population.of(problem).balanced(200, np.random.default_rng(0), 2)
    assert [len(reducer) for reducer, *_ in reducers] == [250] * 4
    assert (len(sample), (np.diff(sample.units) > 0).all()) == (200, True)
    assert sample.weights.sum() == pytest.approx(problem.weights.sum())


def test_a_job_that_cannot_fit_is_refused_with_what_would(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(audit, 'available_memory', lambda: 40_000)
        with pytest.raises(ModelError, match=r'At most \d+ rows would fit'):
            star(logit_model())
    monkeypatch.setattr(inputs, 'available_memory', lambda: 20_000)
    with pytest.raises(ModelError, match=r'At most number_of_draws=\d+ would fit'):
        star(random_model('panel', 0))
    monkeypatch.setenv('SLURM_MEM_PER_NODE', '1')
    with pytest.raises(ModelError, match='Not even one row'):
        star(logit_model())


@pytest.mark.usefixtures('large')
def test_an_adaptive_cluster_is_started_by_the_first_pass(tmp_path, calls):
    distributed, passes = pytest.importorskip('distributed'), calls(cluster.Scattered, 'total')
    options = {'host': '127.0.0.1', 'dashboard_address': None, 'local_directory': tmp_path}
    with distributed.LocalCluster(n_workers=0, processes=False, protocol='tcp', **options) as empty:
        empty.adapt(minimum=0, maximum=1, interval='100ms', wait_count=100)
        with distributed.Client(empty), on_dask(wait_for_workers_timeout=60):
            found = star(mixed())
    assert passes
    assert figures(found) == figures(star(mixed()))
