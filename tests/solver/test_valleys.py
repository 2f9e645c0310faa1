"""A search that creeps towards a degenerate edge goes on from its other side."""

import numpy as np
import pandas as pd
import pytest
from agreement import named
from biogeme import models
from biogeme.expressions import Draws, MonteCarlo, Variable, exp, log
from cases.base import beta, panel_of, quiet_model
from cases.families import database_of, random_model, trajectory_of
from helpers import star

from biogeme_star import history, optima

ALTERNATIVES = TRAITS = range(3)


def offers(rng, rows, worth, scale, markup=0):
    traits = np.stack([rng.choice(x, (rows, 3)) for x in ([10.0, 30, 50], [0, 1], [0, 1])], axis=-1)
    price = rng.choice([25.0, 50, 75, 100], (rows, 3)) + markup * traits[..., 2]
    truth = scale * ((traits * worth).sum(axis=-1) - price) + rng.gumbel(size=(rows, 3))
    frame = pd.DataFrame({'choice': truth.argmax(axis=1), 'ID': np.arange(rows) // 8})
    for j in ALTERNATIVES:
        frame[[f'price{j}', *(f'trait{j}{k}' for k in TRAITS)]] = np.c_[price[:, j], traits[:, j]]
    return frame


def value(worth, j):
    return sum(worth[k] * Variable(f'trait{j}{k}') for k in TRAITS)


def in_money(scale, worth):
    net = {j: scale * (value(worth, j) - Variable(f'price{j}')) for j in ALTERNATIVES}
    return models.logit(net, None, Variable('choice'))


@pytest.mark.parametrize('seed', range(4))
@pytest.mark.parametrize('start', [1, -0.01])
def test_money_units_reach_the_plain_logits_optimum_from_either_side(start, seed):
    frame, worth = (
        offers(np.random.default_rng(seed), 80, [-3, -70, 50], 0.006),
        [beta(f'w{k}') for k in TRAITS],
    )
    # The same model, in which each trait's coefficient is its worth times the scale.
    plain = {j: value(worth, j) - beta('scale') * Variable(f'price{j}') for j in ALTERNATIVES}
    plain = models.loglogit(plain, None, Variable('choice'))
    expected = star(quiet_model(database_of(frame), plain))
    found = star(
        quiet_model(database_of(frame), log(in_money(beta('scale', start), worth))), starts=1
    )
    assert found.algorithm_has_converged
    assert not named(found, 'Diverging parameters') | named(found, 'Parameters not identified')
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-4)


def test_a_scale_that_may_not_change_sign_still_diverges():
    frame = offers(np.random.default_rng(0), 2000, [3, 70, -50], -0.006)
    formula = in_money(exp(beta('log_scale', -4)), [beta(f'w{k}') for k in TRAITS])
    results = star(quiet_model(database_of(frame), log(formula)), starts=1)
    assert named(results, 'Diverging parameters') >= {'w0', 'w1', 'w2'}
    assert np.isnan(results.get_parameter_std_err('log_scale'))


@pytest.mark.parametrize('seed', range(2))
def test_a_mixed_model_from_a_scale_of_0_crosses_on_its_first_few_draws(seed):
    def fit(scale):
        rng = np.random.default_rng(seed)
        tastes = rng.normal([-3, -80, 200], [2, 50, 80], (400, 3)).repeat(8, axis=0)[:, None]
        worth = [beta(f'w{k}') + beta(f's{k}', 1) * Draws(f'xi{k}', 'NORMAL') for k in TRAITS]
        formula = log(MonteCarlo(trajectory_of(in_money(beta('scale', scale), worth))))
        database = panel_of(offers(rng, 3200, tastes, 0.008, markup=60))
        return star(quiet_model(database, formula, number_of_draws=1000), starts=1)

    found, expected = fit(0), fit(0.008)
    assert found.algorithm_has_converged
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1)
    steps = history(found)
    assert len(steps) > 30
    assert (steps['draws'] == 1000).sum() < 20


@pytest.mark.parametrize('family', ['latent_class', 'willingness_to_pay', 'cross_nested'])
@pytest.mark.parametrize('seed', range(3))
def test_more_starts_begin_with_those_of_the_default(family, seed):
    default = star(random_model(family, seed, 300))
    count = int(default.optimization_messages['Starts'].split()[0]) + 6
    more = star(random_model(family, seed, 300), starts=count)
    assert more.optimization_messages['Starts'].startswith(f'{count} run')
    assert more.final_log_likelihood >= default.final_log_likelihood - 5e-3
    assert set(optima(default)['log_likelihood']) <= set(optima(more)['log_likelihood'])
