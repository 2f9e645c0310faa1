"""The bounded trust-region subproblem, on its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from biogeme_star.solver.state import bfgs_update
from biogeme_star.solver.step import QuadraticModel, parameter_scales


def model_of(gradient, curvature, lower=-np.inf, upper=np.inf, scales=None):
    ones = np.ones(len(gradient))
    scales = ones if scales is None else scales
    return QuadraticModel(
        0 * ones,
        np.array(gradient, float),
        np.array(curvature, float),
        lower * ones,
        upper * ones,
        scales,
    )


def test_an_interior_step_is_newtons():
    step = model_of([1, 2], [[2, 1], [1, 3]]).step(10)
    assert_allclose(step.theta, np.linalg.solve([[2, 1], [1, 3]], [1, 2]))
    assert step.gain == pytest.approx(step.theta @ [1, 2] / 2)


@pytest.mark.parametrize('seed', range(60))
def test_a_bounded_step_is_feasible_and_as_good_as_a_general_solvers(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 7)
    root = rng.standard_normal((size, size))
    curvature, gradient = root @ root.T + 0.01 * np.eye(size), 3 * rng.standard_normal(size)
    lower, upper = -rng.choice([0, 0.2, 1, np.inf], size), rng.choice([0.1, 1, np.inf], size)
    radius = rng.choice([0.1, 1, 100])
    model = model_of(gradient, curvature, lower, upper)
    step = model.step(radius)
    assert ((lower <= step.theta) & (step.theta <= upper)).all()
    assert np.linalg.norm(step.theta) <= 1.002 * radius
    assert step.gain == pytest.approx(
        gradient @ step.theta - step.theta @ curvature @ step.theta / 2
    )
    best = minimize(
        lambda s: s @ curvature @ s / 2 - gradient @ s,
        np.zeros(size),
        bounds=list(zip(lower * model.free, np.where(model.free, upper, 0), strict=True)),
        constraints={'type': 'ineq', 'fun': lambda s: radius**2 - s @ s},
    )
    assert step.gain >= -0.995 * best.fun - 1e-9


def test_an_indefinite_curvature_still_gives_a_climbing_step():
    step = model_of([1, 1], [[2, 0], [0, -4]]).step(10)
    assert_allclose(step.theta, [0.5, 0.25])


def test_a_singular_curvature_moves_only_where_there_is_a_slope():
    assert_allclose(model_of([1, 1], [[1, 1], [1, 1]]).step(10).theta, [0.5, 0.5], atol=1e-2)
    assert_allclose(model_of([0, 3], np.zeros((2, 2))).step(2).theta, [0, 2], rtol=2e-3)


def test_a_parameter_on_its_bound_stays_or_leaves_with_the_gradient():
    assert_allclose(model_of([-1, 1], np.eye(2), lower=0).step(10).theta, [0, 1])
    assert model_of([-1, -1], np.eye(2), lower=0).step(10).gain == 0


def test_a_bound_that_is_reached_is_met_exactly():
    assert model_of([5], [[1]], upper=0.3, scales=np.array([7.1])).step(100).theta[0] == 0.3


def test_units_do_not_change_the_step():
    curvature, gradient, units = (
        np.array([[2, 1], [1, 3.0]]),
        np.array([1, 2.0]),
        np.array([1e8, 1e-2]),
    )
    raw = curvature * np.outer(units, units)
    plain = model_of(gradient, curvature, scales=parameter_scales(curvature)).step(0.3)
    scaled = model_of(gradient * units, raw, scales=parameter_scales(raw)).step(0.3)
    assert_allclose(scaled.theta * units, plain.theta)


def test_bfgs_meets_the_secant_condition_and_stays_positive():
    step = np.array([1.0, 2.0])
    assert_allclose(bfgs_update(np.eye(2), step, 3 * step) @ step, 3 * step)
    assert np.linalg.eigvalsh(bfgs_update(np.eye(2), step, -step)).min() > 0
