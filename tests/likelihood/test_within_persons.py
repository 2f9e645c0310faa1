"""Variation between and within persons, against a product rule in plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from biogeme import models
from biogeme.expressions import Draws, MonteCarlo, PanelLikelihoodTrajectory, Variable, log
from builders import logit_model
from cases.families import beta
from helpers import ENGINE, GENERAL, errors, on_draws, path_of, star
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy.special import expit

from biogeme_star import ModelError, StarNewton
from biogeme_star.solver.accuracy import Accuracy

TRUE = {'b': -1.0, 's_between': 1.0, 's_within': 1.2, 'c': 1.0}
ROWS = 8


def choices(persons):
    rng, person = np.random.default_rng(0), np.arange(persons * ROWS) // ROWS
    x, y = 2 * rng.normal(size=(2, len(person)))
    taste = TRUE['b'] + TRUE['s_between'] * rng.normal(size=persons)[person]
    taste += TRUE['s_within'] * rng.normal(size=len(person))
    chosen = rng.random(len(person)) < expit(taste * x + TRUE['c'] * y)
    return pd.DataFrame({'person': person, 'x': x, 'y': y, 'choice': chosen * 1})


def formula(is_marked=True):
    between = Draws('between', 'NORMAL')
    if is_marked:
        between.set_draw_per_individual()
    taste = beta('b') + beta('s_between', 0.5) * between
    taste += beta('s_within', 0.5) * Draws('within', 'NORMAL')
    v = {0: 0, 1: taste * Variable('x') + beta('c') * Variable('y')}
    chosen = models.logit(v, None, Variable('choice'))
    return log(MonteCarlo(PanelLikelihoodTrajectory(MonteCarlo(chosen))))


def by_person(frame, theta):
    (b, between, within, c), (z, w) = theta, hermegauss(80)
    x, y, sign = (np.asarray(v)[:, None, None] for v in (frame.x, frame.y, 2 * frame.choice - 1))
    rows = expit(sign * ((b + between * z[:, None] + within * z) * x + c * y)) @ w / w.sum()
    return np.log(rows.reshape(-1, ROWS, len(z)).prod(axis=1) @ w / w.sum())


@pytest.mark.parametrize('path', [ENGINE, GENERAL])
def test_estimates_errors_and_simulation_are_those_of_numpy(path):
    frame = choices(150)
    model = logit_model(frame, formula(), panel=True)
    results = star(model, evaluator='auto' if path == ENGINE else 'biogeme')
    assert results.algorithm_has_converged
    assert path_of(results) == path
    values, order = results.get_beta_values(), [results.beta_names.index(name) for name in TRUE]
    theta, steps = np.array([values[name] for name in TRUE]), 1e-3 * np.eye(4)

    def scores(at):
        return np.array([by_person(frame, at + h) - by_person(frame, at - h) for h in steps]) / 2e-3

    hessian = np.array([(scores(theta + h) - scores(theta - h)).sum(axis=1) for h in steps]) / 2e-3
    moves = np.linalg.solve(hessian, scores(theta))
    assert results.final_log_likelihood == pytest.approx(by_person(frame, theta).sum(), abs=0.3)
    assert_allclose(errors(results)[order], np.linalg.norm(moves, axis=1), rtol=0.05)
    assert (np.abs(moves.sum(axis=1)) < 0.1 * errors(results)[order]).all()
    assert_allclose(model.simulate(values).iloc[:, 0], by_person(frame, theta), atol=0.02)


def test_known_parameters_are_recovered():
    results = star(logit_model(choices(1500), formula(), panel=True))
    found = np.subtract(results.beta_values, [TRUE[name] for name in results.beta_names])
    assert (np.abs(found) < 3 * errors(results)).all()
    assert errors(results).max() < 0.15


def test_without_an_outer_draw_the_error_says_how_to_mark_one():
    model = logit_model(choices(20), formula(is_marked=False), panel=True)
    with pytest.raises(ModelError, match='set_draw_per_individual'):
        star(model)
    with pytest.raises(ModelError, match='set_draw_per_individual'):
        model.simulate(TRUE, algorithm=StarNewton())


def test_biogemes_draws_cannot_be_nested_and_the_error_names_the_option():
    with pytest.raises(ModelError, match="integration='adaptive'"):
        on_draws(logit_model(choices(20), formula(), panel=True))


def test_the_inner_rule_is_judged_at_the_final_estimates(calls):
    gaps = calls(Accuracy, 'beside')
    results = star(logit_model(choices(150), formula(), panel=True))
    assert_allclose(gaps[-1][1].theta, results.beta_values)
