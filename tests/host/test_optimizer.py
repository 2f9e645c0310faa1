"""``star_newton`` called as Biogeme calls its own algorithms."""

import numpy as np
import pytest
from biogeme.likelihood import model_estimation
from biogeme.likelihood.negative_likelihood import NegativeLikelihood
from biogeme.optimization import algorithms
from biogeme_optimization.function import FunctionData, FunctionToMinimize
from builders import logit_model, normal_time, panel_model, short_panel
from cases.families import trips
from helpers import ENGINE, LOGIT, errors
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess

from biogeme_star import DatabaseReducer, StarNewton, star_bfgs, star_newton

pytestmark = pytest.mark.versions


def estimated(algorithm, model, start=None, **parameters):
    model.use_flatten_database = model.database.is_panel()
    return model_estimation(algorithm, model.function_evaluator, parameters, start or {}, None)


@pytest.mark.parametrize('algorithm', [star_newton, star_bfgs, StarNewton(schedule='published')])
@pytest.mark.parametrize('panel', [False, True])
def test_it_takes_the_model_from_the_function_which_confirms_the_optimum(algorithm, panel, calls):
    def build():
        if panel:
            return panel_model(short_panel(400), normal_time(1, 0.3, 'NORMAL'), 10, tolerance=1e-8)
        return logit_model(trips(2000), weight='w', tolerance=1e-8)

    expected = build().estimate()
    gradients, samples = calls(NegativeLikelihood, '_f_g'), calls(DatabaseReducer, 'sample')
    solution, messages, converged = estimated(algorithm, build(), {'asc3': 0.5})
    assert converged
    assert messages['Evaluation path'] == (ENGINE if panel else LOGIT)
    assert_allclose(
        (solution - expected.beta_values) / errors(expected, 'rao_cramer'), 0, atol=0.01
    )
    assert len(gradients) == 1
    assert bool(samples) == (algorithm.schedule == 'published')


def test_the_registered_names_are_the_algorithms():
    assert (algorithms['star_newton'], algorithms['star_bfgs']) == (star_newton, star_bfgs)
    assert not estimated(star_newton, logit_model(), maxiter=1).convergence


def test_a_function_that_differs_from_its_model_has_the_last_word(monkeypatch):
    def with_penalty(fct):
        value, gradient, _ = plain(fct)
        return FunctionData(value + 50 * fct.x @ fct.x, gradient + 100 * fct.x, None)

    plain = NegativeLikelihood._f_g
    monkeypatch.setattr(NegativeLikelihood, '_f_g', with_penalty)
    found, expected = (estimated(x, logit_model()) for x in (star_bfgs, algorithms['scipy']))
    assert found.convergence
    assert_allclose(found.solution, expected.solution, atol=1e-3)


class WithoutHessian(FunctionToMinimize):
    def dimension(self):
        return 3

    def _f(self):
        return rosen(self.x)

    def _f_g(self):
        return FunctionData(rosen(self.x), rosen_der(self.x), None)

    def _f_g_h(self):
        raise NotImplementedError


class Rosenbrock(WithoutHessian):
    def _f_g_h(self):
        return self._f_g()._replace(hessian=rosen_hess(self.x))


@pytest.mark.parametrize('algorithm', [star_newton, star_bfgs])
@pytest.mark.parametrize('kind', [Rosenbrock, WithoutHessian])
@pytest.mark.parametrize(('upper', 'expected'), [(None, [1, 1, 1]), (0.5, [0.5, 0.2525, 0.0637])])
def test_a_function_without_a_model_is_minimised_as_it_is(algorithm, kind, upper, expected):
    solution, messages, converged = algorithm(
        fct=kind(),
        init_betas=np.array([-1.2, 1, 2]),
        bounds=[(None, upper), (None, None), (-5, None)],
        variable_names=None,
        parameters=None,
    )
    assert converged
    assert 'without resampling' in messages['Algorithm']
    assert_allclose(solution, expected, atol=0.01)
