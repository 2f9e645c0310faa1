"""A constant for each of many zones takes sparse products, with the results of dense ones."""

import numpy as np
import pytest
import statsmodels.api as sm
from biogeme.expressions import Draws, MonteCarlo, MultipleSum, Variable, log
from builders import logit_model
from cases.families import beta, loglogit, trajectory, trips, utilities
from cases.hostile import nested
from cases.large import many_dummies
from helpers import ENGINE, LOGIT, errors, evaluate, objective_of, path_of, some_point, star
from numpy.testing import assert_allclose
from scipy.special import expit

from biogeme_star.data import sparse_design
from biogeme_star.data.blocks import Sample
from biogeme_star.data.sparse_design import SparseBlock
from biogeme_star.likelihood.objective import Need

ZONES = 150


def test_estimates_and_errors_are_those_of_statsmodels_without_any_eigenvector(calls):
    case, products = many_dummies(ZONES), calls(SparseBlock, 'half_hessian')
    eigenvectors, results = calls(np.linalg, 'eigh'), star(case.model())
    covariances = [errors(results, kind) for kind in ('rao_cramer', 'robust')]
    assert products
    assert not eigenvectors
    frame = case.database.dataframe
    x = np.column_stack([frame['x'], np.eye(ZONES)[frame['zone'].astype(int)]])
    oracle = sm.Logit(frame['y'].to_numpy(), x)
    expected = oracle.fit(disp=False)
    assert_allclose(results.beta_values, expected.params, atol=1e-3)
    assert_allclose(covariances[0], expected.bse, rtol=1e-3)
    assert_allclose(covariances[1], oracle.fit(disp=False, cov_type='HC0').bse, rtol=1e-3)


def zoned(kind):
    time = beta('b_time') + beta('s_time', 1) * Draws('xi', 'NORMAL') if kind == 'mixed' else None
    linear = utilities(time)
    for mode in (1, 3):
        terms = [beta(f'zone{k}_{mode}') * (Variable('zone') == k) for k in range(ZONES // 2)]
        linear[mode] += MultipleSum(terms)
    formula = {
        'logit': lambda: loglogit(linear),
        'nested': lambda: nested(linear),
        'panel': lambda: log(trajectory(linear)),
        'mixed': lambda: log(MonteCarlo(trajectory(linear))),
    }[kind]()
    frame = trips(400).assign(zone=np.arange(400) % ZONES // 2)
    frame['w'] = 1 + frame['person'] % 3
    return logit_model(frame, formula, 'w', kind in ('panel', 'mixed'), number_of_draws=10)


@pytest.mark.parametrize('kind', ['logit', 'nested', 'panel', 'mixed'])
def test_every_path_has_the_derivatives_of_a_dense_design(kind, monkeypatch, calls):
    monkeypatch.setattr(sparse_design, '_BLOCK_ROWS', 170)
    blocks, (ours, problem) = calls(SparseBlock, 'indices'), objective_of(zoned(kind))
    monkeypatch.setattr(sparse_design, '_LEAST_PARAMETERS', np.inf)
    theirs, theta = objective_of(zoned(kind))[0], some_point(problem, 0)
    some = Sample.from_weights(problem.weights)[np.array([1, 4, 5, 30])]
    for at in (lambda x: evaluate(x, problem, theta), lambda x: x.evaluate(theta, some, ~Need(0))):
        expected, count = at(theirs), len(blocks)
        found = at(ours)
        assert len(blocks) > count
        for name, value in vars(expected).items():
            assert_allclose(getattr(found, name), value, atol=1e-10)
    assert ours.path == (LOGIT if kind == 'logit' else ENGINE)


def test_a_zone_in_which_all_choose_alike_is_named():
    case = many_dummies(ZONES)
    frame = case.database.dataframe
    frame.loc[frame['zone'] == 7, 'y'] = 1
    results = star(case.model())
    assert path_of(results) == LOGIT
    assert results.optimization_messages['Diverging parameters'] == 'zone7'
    assert expit(results.get_beta_values()['zone7']) > 0.999
