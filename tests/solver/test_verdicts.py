"""Converged, diverging or stalled: the verdict does not depend on units, and comes early."""

from pathlib import Path

import numpy as np
import pytest
from agreement import named
from biogeme import models
from biogeme.expressions import BinaryMax, Draws, MonteCarlo, Numeric, Variable, exp, log
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from builders import estimate_on, logit_model, on_every_path
from cases import CASES
from cases.families import (
    CHOICE,
    MODES,
    availabilities,
    beta,
    logit,
    loglogit,
    random_model,
    trajectory,
    trips,
    utilities,
)
from helpers import star

from biogeme_star import StarNewton, history
from biogeme_star.host.read.trees import walk
from biogeme_star.solver.records import Status


@pytest.mark.parametrize('seed', range(8))
@pytest.mark.parametrize('panel', [False, True])
def test_a_deviation_at_or_near_its_bound_converges(seed, panel):
    linear = utilities(beta('b_time') + beta('s_time', 1, 0) * Draws('xi', 'NORMAL_HALTON2'))
    formula = log(MonteCarlo(trajectory(linear) if panel else logit(linear)))
    results = star(logit_model(trips(1000, seed), formula, panel=panel, number_of_draws=100))
    assert results.algorithm_has_converged
    assert results.get_beta_values()['s_time'] < 0.7


@pytest.mark.parametrize('unit', [1e-3, 1e-6])
def test_nest_parameters_in_money_units_do_not_diverge(unit):
    def fit(unit):
        frame = trips(3000, nest=2)
        frame[[f'{name}{mode}' for name in ('time', 'cost') for mode in MODES]] *= unit
        nest = OneNestForNestedLogit(beta('mu', 1 / unit, 0.01), [2, 3])
        nests = NestsForNestedLogit(list(MODES), (nest,))
        linear, top = utilities(cost=Numeric(-1)), beta('top', 1 / unit, 0.01)
        formula = models.lognested_mev_mu(linear, availabilities(), nests, CHOICE, top)
        return star(logit_model(frame, formula))

    found, expected = fit(unit), fit(1)
    assert found.algorithm_has_converged
    assert found.get_beta_values()['mu'] * unit == pytest.approx(
        expected.get_beta_values()['mu'], 1e-3
    )


@on_every_path
def test_a_far_bound_is_reached_rather_than_called_a_divergence(path):
    frame = trips(600).assign(rare=0)
    frame.loc[frame.index[frame['choice'] == 3][:3], 'rare'] = 1
    results = estimate_on(path, frame, beta('b_rare', 0, -100, 100) * Variable('rare'))
    assert results.algorithm_has_converged
    assert results.get_beta_values()['b_rare'] == 100


@pytest.mark.parametrize('saved', ['class_asc = 60', 'class_asc = -900', 'b_cost_b = -400'])
def test_a_saved_start_on_a_plateau_gives_no_false_verdict(saved):
    expected = star(random_model('latent_class_panel', 0, 2000))
    Path('__model.iter').write_text(f'{saved}\n')
    results = star(random_model('latent_class_panel', 0, 2000, save_iterations=True))
    assert results.algorithm_has_converged
    assert results.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-3)


@pytest.mark.parametrize('unit', [1e-4, 1, 1e4])
def test_a_divergence_along_a_curved_valley_is_named_early(unit):
    case = CASES['willingness_to_pay']()
    case.database.dataframe[[f'price{j}' for j in range(4)]] *= unit
    model = case.model()
    for leaf in model.expressions_registry.free_betas:
        leaf.init_value = 1e-2 / unit if leaf.name == 'price' else 0
    # The optimum is at a negative coefficient of the price, which this bound rules out.
    for leaf in walk([model.log_like]):
        if getattr(leaf, 'name', '') == 'price':
            leaf.lower_bound = 0
    results = model.estimate(algorithm=StarNewton(starts=1))
    assert named(results, 'Diverging parameters') == {'brand1', 'brand2', 'brand3'}
    assert len(history(results)) < 150


@pytest.mark.parametrize('panel', [False, True])
@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_an_outlier_in_class_membership_does_not_overflow(panel, evaluator):
    rng, frame = np.random.default_rng(0), trips(3000).assign(av2=1, av3=1)
    frame.loc[frame['person'] == frame['person'][0], 'income'] = 400
    is_first = rng.random(3000)[frame['person'].astype(int)] < 1 / (
        1 + np.exp(4 - 4 * frame['income'])
    )
    truth = [np.where(is_first, -0.2, -3) * frame[f'cost{m}'] - frame[f'time{m}'] for m in MODES]
    frame['choice'] = np.argmax(truth + rng.gumbel(size=(3, 3000)), axis=0) + 1
    member, kernel = (
        {0: beta('m0') + beta('m1') * Variable('income'), 1: 0},
        trajectory if panel else logit,
    )
    classes = [
        models.logit(member, None, c) * kernel(utilities(cost=beta(f'b_cost{c}', -0.5 - c)))
        for c in member
    ]
    results = star(logit_model(frame, log(sum(classes)), panel=panel), evaluator=evaluator)
    assert results.algorithm_has_converged
    assert 400 * abs(results.get_beta_values()['m1']) > 710


def test_a_stall_at_a_kink_is_not_convergence():
    corner = beta('b', 3)
    formula = -BinaryMax(corner - Variable('time1'), 2 * (Variable('time1') - corner)) - exp(
        -corner
    )
    results = star(logit_model(trips(3), formula))
    assert results.optimization_messages['Cause of termination'] == Status.STALLED.value
    assert not results.algorithm_has_converged
    assert len(history(results)) < 200


def test_a_far_optimum_is_reached_and_not_called_a_divergence():
    far = star(logit_model(formula=loglogit(utilities(-log(log(beta('far', 3, 1.5))) / 3))))
    assert far.algorithm_has_converged
    assert far.final_log_likelihood == pytest.approx(
        star(logit_model()).final_log_likelihood, abs=1e-4
    )
