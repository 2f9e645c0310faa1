"""Derivatives are exact where a factor is 0, as a share is on its bound."""

import math
from itertools import product

import numpy as np
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.expressions import Variable
from biogeme.nests import NestsForCrossNestedLogit, OneNestForCrossNestedLogit
from builders import logit_model
from cases.families import (
    CHOICE,
    INCOME,
    MODES,
    availabilities,
    beta,
    logit,
    trajectory_of,
    trips,
    utilities,
)
from cases.hostile import Twins
from helpers import ENGINE, evaluate, objective_of, path_of, some_point, star
from numpy.testing import assert_allclose
from oracle import Oracle
from scipy.optimize import minimize

from biogeme_star import StarNewton
from biogeme_star.data.blocks import Sample
from biogeme_star.host.read.trees import walk

SHARES = ('p', 'q', 'r')


def random_mixture(rng, panel, mixed):
    """Sums of products of shares and probabilities. One term is never 0."""
    draw = ex.Draws('xi', 'NORMAL_HALTON2') if mixed else 0
    wrap = trajectory_of if panel else lambda kernel: kernel

    def share():
        own = beta(rng.choice(SHARES), 0.5, 0, 1)
        return [
            own,
            1 - own,
            own * INCOME,
            1 - ex.exp(-own * INCOME),
            ex.NormalCdf(own + 0.3 * draw) - ex.NormalCdf(0.3 * draw),
            own * (2 + ex.sin(draw)),
            own / (1 + beta('q', 0.5, 0, 1)),
        ][rng.choice([0, 0, 1, 1, 2, 3, 4, 5, 6])]

    def kernel():
        plain = logit(utilities(beta(f't{rng.integers(2)}', -1) + beta('s', 0.5) * draw))
        slip = beta(rng.choice(SHARES), 0.5, 0, 1)
        return wrap((1 - slip) * (CHOICE == 1) + slip * plain if rng.random() < 0.3 else plain)

    def term(depth):
        inner = term(depth - 1) + term(depth - 1) if depth and rng.random() < 0.5 else kernel()
        return math.prod((share() for _ in range(rng.integers(1, 4))), start=inner)

    terms = [0.1 * wrap(logit(utilities(beta('t0', -1) + draw))), term(1), term(1)]
    if mixed and rng.integers(2):
        return ex.log(sum(ex.MonteCarlo(x * (2 + ex.sin(draw))) for x in terms))
    return ex.log(ex.MonteCarlo(sum(terms)) if mixed else sum(terms))


@pytest.mark.parametrize(
    ('seed', 'evaluator'), [*((k, 'auto') for k in range(24)), (1, 'biogeme'), (6, 'biogeme')]
)
def test_random_mixtures_have_the_oracles_derivatives_in_the_corners(seed, evaluator):
    def build():
        formula = random_mixture(np.random.default_rng(seed), seed % 2, seed % 4 > 1)
        frame = trips(40, seed).groupby('person').head(3)
        return logit_model(frame, formula, 'w', seed % 2, number_of_draws=6)

    (objective, problem), oracle = (
        objective_of(build(), StarNewton(integration='draws', evaluator=evaluator)),
        Oracle(build()),
    )
    names = problem.model.names
    for corner in list(product((0.0, 1.0), repeat=3))[:: 1 + seed % 2]:
        on_bounds = dict(zip(SHARES, corner, strict=True))
        values = {
            k: on_bounds.get(k, x) for k, x in zip(names, some_point(problem, 0), strict=True)
        }
        found = evaluate(objective, problem, np.array(list(values.values())))
        # The oracle multiplies plainly, so its differences may cross the bounds.
        scores, hessian = oracle.derivatives(values)
        assert found.value == pytest.approx(oracle.by_unit(values) @ oracle.weights, rel=1e-11)
        for ours, theirs in ((found.gradient, scores @ oracle.weights), (found.hessian, hessian)):
            assert_allclose(ours, theirs, rtol=1e-3, atol=5e-4 * np.abs(theirs).max())


def test_hundreds_of_factors_in_a_class_do_not_underflow():
    def total(shift):
        low, high = (ex.NormalCdf(beta('cut') + shift + gap) for gap in (0, 0.01))
        return ex.MultipleProduct([high - low + 1e-30 * k for k in range(150)])

    kernel = logit(utilities())
    formula = ex.log(total(0) * kernel + total(0.1) * kernel * kernel)
    objective, problem = objective_of(logit_model(trips(5), formula))
    found = evaluate(objective, problem, np.zeros(len(problem.model.names)))
    assert found.is_finite
    assert found.value / 5 == pytest.approx(150 * np.log(0.003989), abs=2)


@pytest.mark.versions
@pytest.mark.parametrize(('mu', 'evaluator'), [(1.0, 'auto'), (2.5, 'auto'), (2.5, 'biogeme')])
@pytest.mark.parametrize('alone', [True, False])
def test_an_allocation_of_0_keeps_its_slope_where_it_is_all_of_a_nest(alone, mu, evaluator):
    def build():
        alpha = beta('alpha', 0.5, 0, 1)
        first = {2: alpha, 3: 1 if alone else alpha}
        second = {1: 1, 2: 1 - alpha} | ({} if alone else {3: 1 - alpha})
        nests = OneNestForCrossNestedLogit(mu, first), OneNestForCrossNestedLogit(2.0, second)
        nests = NestsForCrossNestedLogit(list(MODES), nests)
        return logit_model(trips(200), models.logcnl(utilities(), availabilities(), nests, CHOICE))

    objective, problem = objective_of(build(), StarNewton(evaluator=evaluator))
    oracle = Oracle(build())
    values = dict(zip(problem.model.names, some_point(problem, 0), strict=True)) | {'alpha': 0.0}
    here, further = (oracle.by_unit(values | {'alpha': x}).sum() for x in (1e-14, 1e-7))
    found = objective.evaluate(
        np.array(list(values.values())), Sample.from_weights(problem.weights)
    )
    assert found.value == pytest.approx(here)
    slope = found.gradient[problem.model.names.index('alpha')]
    assert slope == pytest.approx((further - here) / 1e-7, rel=1e-4)


@pytest.mark.parametrize('start', [1, 0.5])
def test_shares_of_attendance_leave_their_bounds_and_reach_numpys_optimum(start):
    rng, frame = np.random.default_rng(0), trips(3000).assign(person=lambda f: f.index // 6)
    frame[['wait1', 'wait2', 'wait3']] = rng.lognormal(0, 0.6, (3000, 3))
    kinds = ('time', 'cost', 'wait')
    x = np.stack([frame[[f'{k}{m}' for m in MODES]].to_numpy() for k in kinds], axis=-1)
    tastes = ((rng.random((500, 3)) < [0.7, 0.8, 0.9]) * [-1.5, -1, -0.8])[frame['person']]
    chosen = np.argmax(np.einsum('njk,nk->nj', x, tastes) + rng.gumbel(size=(3000, 3)), 1)
    classes, total = np.array(list(product((0, 1), repeat=3))), 0
    for on in classes:
        heeded = [kind for kind, is_on in zip(kinds, on, strict=True) if is_on]
        linear = {m: sum(beta(k, -1) * Variable(f'{k}{m}') for k in heeded) for m in MODES}
        shares = [beta(name, start, 0, 1) for name in SHARES]
        share = math.prod(p if is_on else 1 - p for p, is_on in zip(shares, on, strict=True))
        total += share * trajectory_of(models.logit(linear, None, CHOICE))

    def cost(theta):
        odds = np.exp(x @ (classes * theta[3:]).T)
        own = (odds[np.arange(3000), chosen] / odds.sum(1)).reshape(500, 6, 8).prod(1)
        return -np.log(own @ np.where(classes, theta[:3], 1 - theta[:3]).prod(1)).sum()

    results = star(
        logit_model(frame.assign(choice=chosen + 1), ex.log(total), panel=True), starts=1
    )
    top = minimize(cost, [0.7] * 3 + [-1] * 3, bounds=[(0, 1)] * 3 + [(None, None)] * 3)
    assert (results.algorithm_has_converged, path_of(results)) == (True, ENGINE)
    assert results.final_log_likelihood == pytest.approx(-top.fun, abs=1e-3)


def test_where_only_its_bounds_make_a_maximum_the_errors_are_those_with_them_fixed():
    twins = Twins('shares_on_bounds', 'units', 390, 400)
    found, fixed = star(twins.model(hostile=False), starts=1), twins.model(hostile=False)
    on_bounds = {name for name, x in found.get_beta_values().items() if x == 1}
    assert np.linalg.eigvalsh(found.hessian).max() > 0
    for leaf in walk([fixed.log_like]):
        if isinstance(leaf, ex.Beta) and leaf.name in on_bounds:
            leaf.status = 1
    expected = star(fixed, starts=1)
    for name in found.beta_names:
        right = np.nan if name in on_bounds else expected.get_parameter_std_err(name)
        assert found.get_parameter_std_err(name) == pytest.approx(right, rel=5e-3, nan_ok=True)
