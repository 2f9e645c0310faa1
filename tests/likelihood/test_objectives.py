"""Every path against Biogeme's own derivatives."""

import numpy as np
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.expressions import Variable
from biogeme.nests import (
    NestsForCrossNestedLogit,
    NestsForNestedLogit,
    OneNestForCrossNestedLogit,
    OneNestForNestedLogit,
)
from builders import logit_model
from cases.families import (
    CHOICE,
    FAMILIES,
    INCOME,
    MODES,
    SENIOR,
    availabilities,
    beta,
    loglogit,
    random_model,
    trips,
    utilities,
)
from cases.hostile import nested
from helpers import (
    ENGINE,
    GENERAL,
    SAFE_POWER_WORKS,
    assert_matches_biogeme,
    assert_same_optimum,
    evaluate,
    objective_of,
    path_of,
    some_point,
    star,
)
from numpy.testing import assert_allclose

from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.logit import LogitObjective
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.likelihood.reference.general import GeneralObjective

# Biogeme builds these in different ways from one version to the next.
CHANGING = {'nested', 'cross_nested', 'ordered', 'box_cox', 'panel'}


@pytest.mark.parametrize(
    'family', [pytest.param(f, marks=[pytest.mark.versions] * (f in CHANGING)) for f in FAMILIES]
)
def test_family_matches_biogeme(family):
    assert_matches_biogeme(lambda: random_model(family, 1, rows=150), FAMILIES[family].path)


@pytest.mark.parametrize('family', ['nested', 'cross_nested', 'scaled', 'probit', 'mixed'])
def test_family_matches_biogeme_in_safe_mode(family):
    if family == 'cross_nested' and not SAFE_POWER_WORKS:
        pytest.skip('fails in Biogeme itself')

    def build():
        return random_model(family, 2, rows=150, numerically_safe=True)

    assert_matches_biogeme(build, FAMILIES[family].path, evaluators=['auto'])


@pytest.mark.parametrize('seed', range(2, 10))
def test_linear_utilities_are_recognised_however_written(seed):
    def build():
        return random_model('logit', seed, rows=100)

    assert_matches_biogeme(build, 'logit kernel', seed, evaluators=['auto'])


def random_tree(rng, depth):
    """A smooth, bounded expression, so that no point is near a pole."""
    if depth == 0:
        variable = Variable(f'{rng.choice(["time", "cost"])}{rng.integers(1, 4)}')
        parameter = beta(f'b{rng.integers(5)}')
        return [parameter, parameter * variable, parameter * variable + beta('c'), variable][
            rng.integers(4)
        ]
    a, b = random_tree(rng, depth - 1), random_tree(rng, depth - 1)
    positive = 1 + ex.sin(b) ** 2 if rng.integers(2) else 2 + ex.cos(b)
    return [
        a + b,
        a - 2 * b,
        a * ex.sin(b),
        a / positive,
        a + ex.log(positive),
        ex.exp(ex.sin(a)) - b,
        positive ** ex.sin(a),
        ex.NormalCdf(a) * b,
        ex.BinaryMin(a, positive) + ex.BinaryMax(a, 0.123),
        ex.Elem({0: a, 1: b}, SENIOR),
        ex.ConditionalSum([ex.ConditionalTermTuple((INCOME > 1) | (SENIOR == 1), a)]) + b,
        ex.MultipleProduct([a, ex.BelongsTo(Variable('rating'), {1, 3}), ex.logzero(INCOME)]) - b,
        a * models.boxcox(INCOME, ex.sin(b) + 2),
    ][rng.integers(13)]


@pytest.mark.parametrize('seed', range(10))
def test_random_expression_trees_match_biogeme(seed):
    def build():
        rng = np.random.default_rng(seed)
        trees = {mode: random_tree(rng, 2) for mode in MODES}
        trees[1] += ex.sin(beta('c'))
        weight = 'w' if seed % 3 else None
        return logit_model(
            trips(80, seed),
            loglogit(trees),
            weight,
            numerically_safe=bool(seed % 2) and SAFE_POWER_WORKS,
        )

    assert_matches_biogeme(build, ENGINE, seed, ['auto', 'biogeme'][: 1 + (seed < 4)])


@pytest.mark.versions
def test_derive_by_a_variable():
    def build():
        slope = ex.Derive(beta('b_log') * ex.log(Variable('time1')), 'time1')
        plain = utilities()
        return logit_model(trips(200), loglogit(plain | {1: plain[1] + slope}))

    assert_matches_biogeme(build, ENGINE)


@pytest.mark.skipif(not hasattr(ex, 'LogSampledLogit'), reason='Biogeme before 3.3.4')
@pytest.mark.parametrize('kind', ['logit', 'nested', 'cross_nested', 'weighted_sum', 'sparse'])
@pytest.mark.versions
def test_sampled_and_sparse_classes(kind):
    def build():
        linear = {mode - 1: value for mode, value in utilities().items()}
        corrections = {key: ex.log(Variable(f'cost{key + 1}')) for key in linear}
        if kind == 'logit':
            formula = ex.LogSampledLogit(linear, corrections)
        elif kind == 'nested':
            weights = dict.fromkeys(linear, Variable('w'))
            ids = {key: 1 + (Variable('rating') + key > 3) + (key == 2) for key in linear}
            nests = NestsForNestedLogit(
                [1, 2, 3], (OneNestForNestedLogit(beta('mu', 1.5), [2, 3]),)
            )
            formula = ex.LogSampledNested(linear, corrections, ids, linear, weights, ids, nests)
        elif kind == 'cross_nested':
            both = tuple(
                OneNestForCrossNestedLogit(beta(f'mu_{n}', 1.5), {1: 0.5}, n) for n in 'ab'
            )
            alphas = {'a': {0: SENIOR, 1: 0.3, 2: 0}, 'b': {0: 1 - SENIOR, 1: 0.7, 2: 0}}
            weights, nests = (
                dict.fromkeys(linear, Variable('w')),
                NestsForCrossNestedLogit([1], both),
            )
            formula = ex.LogSampleCrossNested(
                linear, corrections, alphas, linear, weights, alphas, nests
            )
        elif kind == 'weighted_sum':
            formula = linear[0] - ex.WeightedLogSumExp(list(linear.values()), [1, SENIOR, INCOME])
        else:
            first = OneNestForCrossNestedLogit(beta('mu_a', 1.5), {1: 1, 2: 0.5})
            second = OneNestForCrossNestedLogit(beta('mu_b', 1.5), {2: 0.5, 3: 1})
            nests = NestsForCrossNestedLogit(list(MODES), (first, second))
            formula = ex.SparseLogCrossNested(utilities(), None, nests, CHOICE)
        return logit_model(trips(100), formula)

    path = 'logit kernel' if kind == 'logit' else ENGINE
    assert_matches_biogeme(build, path, evaluators=['auto'])


def test_a_users_own_expression_class_keeps_its_formula():
    class Halved(ex.exp):
        def recursive_construct_jax_function(self, numerically_safe):
            function = super().recursive_construct_jax_function(numerically_safe)
            return lambda *arguments: function(*arguments) / 2

    def build():
        return logit_model(trips(100), loglogit(utilities(-Halved(beta('b_time')))))

    assert_matches_biogeme(build, GENERAL, evaluators=['auto'])
    assert 'Halved' in star(build()).optimization_messages['Reason for the general path']


@pytest.mark.versions
def test_availabilities_pair_with_utilities_by_key():
    reversed_keys = dict(reversed(availabilities().items()))
    found = star(logit_model(formula=models.loglogit(utilities(), reversed_keys, CHOICE)))
    assert found.final_log_likelihood == pytest.approx(star(logit_model()).final_log_likelihood)


@pytest.mark.parametrize('family', ['logit', 'nested', 'panel', 'mixed_latent_class_panel'])
def test_derivatives_match_central_differences(family):
    objective, problem = objective_of(random_model(family, 3, rows=200))
    point, sample = some_point(problem, 0), Sample.from_weights(problem.weights)
    found = evaluate(objective, problem, point)
    for k, step in enumerate(1e-5 * np.eye(len(point))):
        above, below = (objective.evaluate(point + sign * step, sample) for sign in (1, -1))
        assert_allclose((above.value - below.value) / 2e-5, found.gradient[k], atol=1e-6)
        assert_allclose((above.gradient - below.gradient) / 2e-5, found.hessian[k], atol=1e-5)


def test_logit_kernel_matches_plain_numpy_at_extreme_utilities():
    frame = trips(50)
    objective, problem = objective_of(logit_model(frame))
    named = {'b_time': -900.0, 'b_cost': 700.0, 'asc2': 1.0, 'asc3': -2.0}
    by_mode = np.array(
        [
            named['b_time'] * frame[f'time{m}']
            + named['b_cost'] * frame[f'cost{m}']
            + named.get(f'asc{m}', 0)
            + np.where(frame[f'av{m}'], 0, -np.inf)
            for m in MODES
        ]
    )
    chosen = by_mode[frame['choice'].to_numpy(int) - 1, np.arange(len(frame))]
    found = evaluate(objective, problem, np.array([named[name] for name in problem.model.names]))
    assert found.is_finite
    assert found.value == pytest.approx((chosen - np.logaddexp.reduce(by_mode)).sum(), rel=1e-12)


def test_the_logit_kernel_supplies_every_derivative(calls):
    kernel, general = (
        calls(LogitObjective, 'evaluate_block'),
        calls(GeneralObjective, 'evaluate_block'),
    )
    results = star(logit_model())
    assert kernel
    assert not general
    assert np.isfinite(results.robust_variance_covariance_matrix).all()


def test_a_wrong_kernel_is_caught_and_replaced(monkeypatch, caplog):
    expected = star(logit_model())
    values, block = LogitObjective.block_scores, LogitObjective.evaluate_block

    def wrong_block(self, theta, *rest):
        right = block(self, theta + 0.1, *rest)
        return Evaluation(right.value, right.gradient, right.hessian, right.bhhh)

    monkeypatch.setattr(LogitObjective, 'evaluate_block', wrong_block)
    monkeypatch.setattr(LogitObjective, 'block_scores', lambda s, x, b: values(s, x + 0.1, b))
    results = star(logit_model())
    assert path_of(results) == GENERAL
    assert 'disagreed' in results.optimization_messages['Reason for the general path']
    assert 'disagreed' in caplog.text
    assert_same_optimum(results, expected)


def test_a_utility_of_2000_terms():
    time = beta('b_time')
    long = time * Variable('time1') / 2000
    for number in range(1, 2000):
        long = long + time * (Variable('time1') + number * 1e-15) / 2000
    plain = utilities()
    plain[1] = long + beta('b_cost') * Variable('cost1')
    results = star(logit_model(trips(300), loglogit(plain)))
    assert path_of(results) == 'logit kernel'
    assert_same_optimum(results, star(logit_model(trips(300))))


@pytest.mark.versions
@pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
def test_a_nest_with_nothing_available_drops_out(evaluator):
    frame = trips(600, nest=1.5)
    has_a_choice = frame['av2'] + frame['av3'] > 0
    found, expected = (
        star(logit_model(rows, nested(utilities())), evaluator=evaluator)
        for rows in (frame, frame[has_a_choice])
    )
    assert not has_a_choice.all()
    assert (path_of(found) == GENERAL) == (evaluator == 'biogeme')
    assert_same_optimum(found, expected, 1e-4)
