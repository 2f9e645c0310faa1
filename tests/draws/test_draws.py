"""The draws are Biogeme's, and are integrated as the modeller meant."""

import numpy as np
import pandas as pd
import psutil
import pytest
from biogeme import models
from biogeme.draws.factory import DrawFactory
from biogeme.draws.generators import get_normal_wichura_draws
from biogeme.draws.native_draws import native_random_number_generators
from biogeme.expressions import (
    Draws,
    Elem,
    IntegrateNormal,
    MonteCarlo,
    PanelLikelihoodTrajectory,
    RandomVariable,
    log,
)
from builders import logit_model, normal_time, short_panel
from cases.families import SENIOR, beta, logit, trajectory, trips, utilities
from helpers import ENGINE, ON_DRAWS, assert_matches_biogeme, on_draws, star
from numpy.testing import assert_allclose

from biogeme_star import ModelError, memory
from biogeme_star.draws.normal_draws import make_normal
from biogeme_star.draws.sources import StoredDraws
from biogeme_star.host.read import draws as host_draws


def random(name, kind):
    return beta(f'b_{name}') + beta(f's_{name}', 1) * Draws(f'xi_{name}', kind)


@pytest.mark.parametrize('kind', native_random_number_generators)
@pytest.mark.parametrize('in_memory', [True, False])
@pytest.mark.parametrize('shape', [(401, 202), (7, 40_002)])
def test_draws_are_biogemes_own_stored_or_streamed(kind, in_memory, shape, monkeypatch):
    monkeypatch.setattr(host_draws, '_MOST_STORED_BYTES', np.inf if in_memory else 0)
    types, frame = {'b': kind, 'a': 'NORMAL'}, trips(5)
    model = logit_model(frame, number_of_draws=shape[1], seed=7)
    found = host_draws.generate_draws(model, types, shape).values
    following = np.random.random()  # noqa: NPY002
    logit_model(frame, seed=7)
    expected = DrawFactory(None).generate_draws(types, list(types), *shape)
    assert np.random.random() == following  # noqa: NPY002
    assert isinstance(found['a'], StoredDraws) == in_memory
    for units, count in ((slice(None), None), (slice(2, 5), 150), (np.array([0, 3, 6]), 9)):
        ours = np.stack([draws.of(units, count) for draws in found.values()], axis=-1)
        assert_allclose(ours, expected[units, :count], rtol=1e-9, atol=1e-13)


def test_another_global_generator_gives_biogemes_draws_too(monkeypatch):
    monkeypatch.setattr(host_draws, '_MOST_STORED_BYTES', 0)
    model, types, usual = logit_model(trips(5)), {'a': 'NORMAL'}, np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(np.random.PCG64(1))
        found = host_draws.generate_draws(model, types, (5, 2000)).values['a']
        np.random.set_bit_generator(np.random.PCG64(1))
        expected = DrawFactory(None).generate_draws(types, ['a'], 5, 2000)
    finally:
        np.random.set_bit_generator(usual)
    assert_allclose(found.of(slice(None)), expected[..., 0], rtol=1e-9, atol=1e-13)


@pytest.mark.versions
def test_the_normal_quantile_is_biogemes_in_its_far_tails_too():
    uniform = np.concatenate(
        [[0, 0.45, 0.5, 1], np.geomspace(1e-16, 1, 99), 1 - np.geomspace(1e-16, 1, 99)]
    )
    expected = get_normal_wichura_draws(1, len(uniform), uniform.copy())[0]
    make_normal(uniform)
    assert_allclose(uniform, expected, rtol=1e-12, atol=1e-15)


def pseudo_random_model():
    formula = log(MonteCarlo(logit(normal_time(lower=0.3, kind='NORMAL'))))
    return logit_model(trips(200, spread=1), formula, number_of_draws=10, tolerance=1e-8)


@pytest.mark.parametrize('before', ['nothing', 'initial likelihood', 'simulation', 'estimation'])
def test_what_follows_has_biogemes_draws_whatever_came_before(before):
    def study(**algorithm):
        model = pseudo_random_model()
        if before == 'initial likelihood':
            model.calculate_init_likelihood()
        elif before == 'simulation':
            model.simulate(dict.fromkeys(model.free_betas_names, 0.5))
        elif before == 'estimation':
            model.estimate(**algorithm)
        results = model.estimate(**algorithm)
        simulated = model.simulate(dict.fromkeys(results.beta_names, 0.5))
        return results.final_log_likelihood, simulated, np.random.random()  # noqa: NPY002

    found, expected = study(algorithm=ON_DRAWS), study()
    assert found[0] == pytest.approx(expected[0], abs=1e-5)
    pd.testing.assert_frame_equal(found[1], expected[1])
    assert found[2] == expected[2]


@pytest.mark.versions
def test_a_fresh_object_validates_on_biogemes_folds_and_draws():
    results = on_draws(pseudo_random_model())
    found = pseudo_random_model().validate(results, slices=2, algorithm=ON_DRAWS)
    for ours, theirs in zip(found, pseudo_random_model().validate(results, slices=2), strict=True):
        pd.testing.assert_frame_equal(ours.simulated_values, theirs.simulated_values, atol=2e-3)


def test_few_draws_get_biogemes_warning(caplog):
    on_draws(pseudo_random_model())
    assert 'The number of draws (10) is low' in caplog.text


@pytest.mark.parametrize('other', ['NORMAL_HALTON2', 'UNIFORMSYM_HALTON2', 'uniform_halton2'])
@pytest.mark.parametrize('panel', [False, True])
def test_two_names_on_one_halton_sequence_are_refused(other, panel):
    linear = utilities(random('time', 'NORMAL_HALTON2'), random('cost', other))
    formula = log(MonteCarlo(trajectory(linear) if panel else logit(linear)))
    with pytest.raises(ModelError, match=r"'xi_time' and 'xi_cost' .* own base"):
        on_draws(logit_model(short_panel(), formula, panel=panel))


@pytest.mark.parametrize('apart', ['classes', 'integrals', 'segments', 'dummies'])
def test_names_that_never_meet_may_share_a_sequence(apart):
    first, second = (random(name, 'NORMAL_HALTON2') for name in ('young', 'old'))
    share = beta('share', 0.4, 0.1, 0.9)
    kernels = [trajectory(utilities(time)) for time in (first, second)]
    likelihood = {
        'classes': MonteCarlo(share * kernels[0] + (1 - share) * kernels[1]),
        'integrals': share * MonteCarlo(kernels[0]) + (1 - share) * MonteCarlo(kernels[1]),
        'segments': MonteCarlo(trajectory(utilities(Elem({0: first, 1: second}, SENIOR)))),
        'dummies': MonteCarlo(trajectory(utilities(first * (1 - SENIOR) + second * SENIOR))),
    }[apart]
    results = star(logit_model(short_panel(600), log(likelihood), panel=True, number_of_draws=20))
    assert results.final_log_likelihood > results.initial_log_likelihood


def test_one_monte_carlo_inside_another_is_refused_and_the_remedy_works():
    def build(inner, within):
        time = random('time', 'NORMAL_HALTON2') + beta('within', 1) * within
        kernel = inner(models.logit(utilities(time), None, 1 + SENIOR)).deep_flat_copy()
        formula = log(MonteCarlo(PanelLikelihoodTrajectory(kernel)))
        frame = trips(40).groupby('person').head(2)
        return logit_model(frame, formula, panel=True, number_of_draws=4)

    with pytest.raises(ModelError, match=r'inside another.*IntegrateNormal'):
        on_draws(build(MonteCarlo, Draws('task', 'NORMAL_HALTON3')))
    remedy = lambda: build(lambda p: IntegrateNormal(p, 'task'), RandomVariable('task'))  # noqa: E731
    assert_matches_biogeme(remedy, ENGINE, evaluators=['auto'])


@pytest.mark.parametrize(
    'limit', ['cgroup 1', 'cgroup 2', 'SLURM_MEM_PER_NODE', 'SLURM_MEM_PER_CPU']
)
def test_the_memory_check_knows_containers_and_jobs(limit, tmp_path, monkeypatch):
    megabytes = psutil.Process().memory_info().rss // 2**21 * 2 + 200
    monkeypatch.setattr(memory, '_CGROUPS', tmp_path)
    monkeypatch.setattr(memory, '_MEMBERSHIP', tmp_path / 'membership')
    if limit.startswith('cgroup'):
        line, file = {
            'cgroup 1': ('4:memory:/job/step', 'memory/job/memory.limit_in_bytes'),
            'cgroup 2': ('0::/job/step', 'job/memory.max'),
        }[limit]
        (tmp_path / 'membership').write_text(f'3:cpu:/\n{line}\n')
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text(f'{megabytes * 2**20}\n')
        (tmp_path / 'memory.max').write_text('max\n')
    else:
        monkeypatch.setenv('SLURM_CPUS_ON_NODE', '2')
        monkeypatch.setenv(limit, str(megabytes // (2 if limit.endswith('CPU') else 1)))
    formula = log(MonteCarlo(logit(normal_time(kind='NORMAL_MLHS'))))
    with pytest.raises(ModelError, match=r'0\.8 GB, and 0\.2 GB are free'):
        on_draws(logit_model(trips(1000), formula, number_of_draws=100_000))


@pytest.mark.parametrize(
    ('line', 'folder', 'limit', 'usage', 'prefix'),
    [
        ('0::/job', 'job', 'memory.max', 'memory.current', ''),
        ('4:memory:/job', 'memory/job', 'memory.limit_in_bytes', 'memory.usage_in_bytes', 'total_'),
    ],
)
def test_free_memory_leaves_out_a_jobs_other_processes_but_not_its_cache(
    line, folder, limit, usage, prefix, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, '_CGROUPS', tmp_path)
    monkeypatch.setattr(memory, '_MEMBERSHIP', tmp_path / 'membership')
    (tmp_path / 'membership').write_text(f'{line}\n')
    (group := tmp_path / folder).mkdir(parents=True)
    (group / limit).write_text('64000000000\n')
    (group / usage).write_text('63990000000\n')
    (group / 'memory.stat').write_text(
        f'anon 7\n{prefix}active_file 200\n{prefix}inactive_file 30\n'
    )
    assert memory.available_memory() == 10_000_230
