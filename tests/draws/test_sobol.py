import numpy as np
import pytest
from biogeme.draws import RandomNumberGeneratorTuple
from biogeme.expressions import (
    Draws,
    MonteCarlo,
    log,
)
from builders import logit_model
from cases.families import beta, logit, trips, utilities
from helpers import star
from scipy import stats

from biogeme_star.host.read import draws as host_draws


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
    results = star(sobol_model(), integration='draws')
    total = sobol_model().simulate(results.get_beta_values()).sum().item()
    assert total == pytest.approx(results.final_log_likelihood, abs=1e-9)


def test_a_users_own_generator_keeps_a_sobol_name():
    own = {'NORMAL_SOBOL': RandomNumberGeneratorTuple(lambda *shape: np.zeros(shape), 'zeros')}
    results = star(sobol_model(random_number_generators=own))
    assert results.optimization_messages['Parameters not identified'] == 's_time, s_cost'
