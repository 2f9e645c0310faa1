"""The engine against Biogeme on random likelihoods, and its vector functions against NumPy."""

import math
from dataclasses import replace

import numpy as np
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.expressions import Variable
from biogeme.expressions.ordered import OrderedBase
from biogeme.nests import NestsForCrossNestedLogit, OneNestForCrossNestedLogit
from cases.base import normal
from cases.families import (
    CHOICE,
    INCOME,
    MODES,
    SENIOR,
    beta,
    logit,
    loglogit,
    trajectory_of,
    trips,
    utilities,
)
from cases.hostile import nested
from helpers import (
    BIOGEME_VERSION,
    ENGINE,
    EVERYTHING,
    GENERAL,
    assert_matches_biogeme,
    assert_same_optimum,
    logit_model,
    objective_of,
    path_of,
    some_point,
    star,
)
from llvmlite import binding
from numpy.testing import assert_allclose
from packaging.version import Version
from scipy.special import expit, ndtr

from biogeme_star import StarNewton
from biogeme_star.data.blocks import Sample
from biogeme_star.kernels.check import SpotCheck
from biogeme_star.kernels.engine import machine_code
from biogeme_star.kernels.engine.circuit import DRAW, POINT, ROW
from biogeme_star.kernels.engine.interpreter import interpreter
from biogeme_star.kernels.engine.objective import EngineObjective
from biogeme_star.kernels.engine.vector_math import INTEGER, WIDTH
from biogeme_star.kernels.logit import LogitObjective

TINY = np.finfo(float).tiny
# Up to 3.3.4, an empty nest makes Biogeme's gradient NaN. The oracle judges those in
# test_conditioning.py.
NO_EMPTY_NEST = {1: 1, 2: 1, 3: Variable('av3')} if Version('3.3.4') >= BIOGEME_VERSION else None


def on_vectors(name, numbers):
    def emit(function):
        emitter, (array, count) = machine_code.Emitter(function), function.args
        with emitter.loop(0, count, WIDTH) as position:
            address = emitter.item(array, position)
            emitter.store(getattr(emitter.math, name)(emitter.load(address)), address)
        emitter.b.ret_void()

    padded = np.resize(numbers, math.ceil(len(numbers) / WIDTH) * WIDTH)
    machine_code.Routine([machine_code.DOUBLES, INTEGER], emit)(padded, len(padded))
    return padded[: len(numbers)]


@pytest.mark.parametrize('features', ['all', 'none'])
@pytest.mark.parametrize(
    ('name', 'expected', 'tolerance'),
    [
        ('exp', np.exp, 5e-16),
        ('log', np.log, 7e-16),
        ('logistic', expit, 1e-15),
        ('normal_cdf', ndtr, 1e-14),
    ],
)
def test_vector_functions_over_their_whole_range(name, expected, tolerance, features, monkeypatch):
    if features == 'none':
        monkeypatch.setattr(binding, 'get_host_cpu_name', lambda: '')
        monkeypatch.setattr(binding, 'get_host_cpu_features', binding.targets.FeatureMap)
    sizes = np.concatenate(
        [np.geomspace(5e-324, 1e308, 20_000), np.linspace(0, 800, 50_000), [np.inf]]
    )
    x = np.concatenate([sizes, -sizes, 1 + np.linspace(-1e-3, 1e-3, 999), [np.nan]])
    with np.errstate(all='ignore'):
        # The rounding of x²/2 is part of any normal tail.
        allowed = tolerance * (1 + np.minimum(x**2, 2000) / 20 * (name == 'normal_cdf'))
        found, right = on_vectors(name, x), expected(x)
        close = np.abs(found - right) <= allowed * np.abs(right) + TINY * (
            1e-15 if name == 'exp' else 1
        )
    assert (
        (close & np.isfinite(right)) | (found == right) | (np.isnan(found) & np.isnan(right))
    ).all()


def test_the_interpreter_is_for_no_one_processor():
    module = binding.parse_assembly(interpreter.assembly())
    module.verify()
    intrinsics = {f.name.split('.')[1] for f in module.functions if f.name.startswith('llvm.')}
    assert intrinsics == {'fmuladd', 'fabs', 'sin', 'cos', 'trunc'}


def random_likelihood(rng, panel):
    """A product of factors under draws, classes or quadrature, in a random arrangement."""
    mixing = rng.choice(['draws', 'quadrature', 'both', 'none'])
    first, second = {
        'draws': (ex.Draws('xi', 'NORMAL_HALTON2'), ex.Draws('eta', 'UNIFORMSYM_HALTON3')),
        'quadrature': (ex.RandomVariable('omega'), 1),
        'both': (ex.Draws('xi', 'NORMAL_HALTON2'), ex.RandomVariable('omega')),
        'none': (INCOME, 1),
    }[mixing]
    latent = beta('g_senior') * SENIOR + beta('g_income') * INCOME + beta('sigma', 0.5) * first

    def factor(tag):
        time = rng.choice([beta(f't{tag}') + beta('s', 0.5) * second, -ex.exp(0.3 * latent)])
        linear = utilities(time, beta(f'c{tag}') + 0.2 * latent)
        rating, loaded = Variable('rating'), beta(f'loading{tag}', 0.5) * latent
        cuts = [beta('low', -1), beta('high', 1)]
        below = [0, *(ex.NormalCdf(cut - 0.3 * loaded) for cut in cuts), 1]
        alpha = beta('alpha', 0.5, 0, 1)
        nests = (
            OneNestForCrossNestedLogit(beta('mu_a', 1.7), {1: 1, 2: alpha}),
            OneNestForCrossNestedLogit(beta('mu_b', 1.5), {2: 1 - alpha, 3: 1}),
        )
        reverse = {m: -beta('scale', 1) * v for m, v in linear.items()}
        regret = {
            m: -ex.log(1 + ex.exp(loaded * (Variable(f'time{m % 3 + 1}') - Variable(f'time{m}'))))
            for m in MODES
        }
        sized = {m: v + ex.log(m + ex.exp(beta('size')) * INCOME) for m, v in linear.items()}
        residual = (Variable('time1') - loaded) / beta('noise', 2)
        built = [
            lambda: logit(linear),
            lambda: ex.exp(nested(linear, NO_EMPTY_NEST)),
            lambda: models.cnl(linear, None, NestsForCrossNestedLogit(list(MODES), nests), CHOICE),
            lambda: ex.OrderedLogit(loaded.deep_flat_copy(), cuts, rating, [1, 2, 3]),
            lambda: ex.OrderedProbit(
                0.3 * loaded.deep_flat_copy(), cuts[:1], rating, [1, 2], [3], enforce_order=False
            ),
            lambda: ex.Elem({k + 1: below[k + 1] - below[k] for k in range(3)}, rating),
            lambda: ex.Elem({0: 1, 1: ex.NormalCdf(0.3 * loaded)}, Variable('av2')),
            lambda: models.logit(reverse, {m: m != CHOICE for m in MODES}, 1 + (CHOICE == 1)),
            lambda: logit(regret),
            lambda: logit(sized),
            lambda: ex.exp(-(residual**2) / 2) / beta('noise', 2),
        ][rng.integers(11)]()
        # Biogeme 3.3.2 renames a Variable in a trajectory once for each use of the object. It then
        # fails, or reads another period's column. No Biogeme can copy an ordered model.
        return built if isinstance(built, OrderedBase) else built.deep_flat_copy()

    def kernel(tag):
        factors = [factor(tag) for _ in range(rng.integers(1, 3))]
        product = (
            ex.MultipleProduct(factors)
            if rng.integers(2)
            else math.prod(factors[1:], start=factors[0])
        )
        return ex.PanelLikelihoodTrajectory(product) if panel else product

    def integrated(inner):
        if mixing in ('quadrature', 'both'):
            # The factor makes sure that the variable occurs.
            inner = inner * (1 + 0.01 * ex.sin(ex.RandomVariable('omega')))
            inner = ex.IntegrateNormal(inner, 'omega', 5)
        return (
            ex.MonteCarlo(inner * (1 + 0.01 * ex.sin(first)))
            if mixing in ('draws', 'both')
            else inner
        )

    share = rng.choice(
        [beta('share', 0.5, 0, 1), models.logit({0: beta('m') * INCOME, 1: 0}, None, 0)]
    )
    return ex.log(
        [
            lambda: integrated(kernel('')),
            lambda: integrated(share * kernel('a') + (1 - share) * kernel('b')),
            lambda: share * integrated(kernel('a')) + (1 - share) * integrated(kernel('b')),
        ][rng.choice([0, 0, 1, 2])]()
    )


@pytest.mark.parametrize('seed', range(24))
def test_random_likelihoods_match_biogeme(seed):
    def build():
        panel = seed % 3 == 0
        formula = random_likelihood(np.random.default_rng(seed), panel)
        frame = trips(30, seed).groupby('person').head(2)
        return logit_model(frame, formula, 'w' if seed % 2 else None, panel, number_of_draws=5)

    assert_matches_biogeme(build, ENGINE, seed, ['auto'])


def panel_mixture(kernel):
    formula = ex.log(ex.MonteCarlo(trajectory_of(kernel)))
    return logit_model(trips(60).groupby('person').head(3), formula, 'w', True, number_of_draws=11)


def correlated_tastes(count, full=True):
    draws = [ex.Draws(f'xi{k}', f'NORMAL_HALTON{base}') for k, base in enumerate((2, 3, 5)[:count])]
    return [
        beta(f'mean{k}')
        + sum(beta(f's{k}{j}', 0.3) * draws[j] for j in range(0 if full else k, k + 1))
        for k in range(count)
    ]


def by_tastes(time, cost, constant):
    return {
        m: time * Variable(f'time{m}') + cost * Variable(f'cost{m}') + (m == 2) * constant
        for m in MODES
    }


RANDOM_COEFFICIENTS = {
    'alone': lambda a, b, c: logit(by_tastes(a, b, c)),
    'beside an index': lambda a, b, c: logit(utilities(a, b + c * SENIOR)),
    'one inside another': lambda a, b, c: logit(by_tastes(a, -ex.exp(a * b), c * INCOME)),
    'nested': lambda a, b, c: ex.exp(nested(by_tastes(a, -ex.exp(b), c), NO_EMPTY_NEST)),
    'squared': lambda a, b, c: ex.exp(-((a * Variable('time1') + b + c - Variable('time2')) ** 2)),
    'to the power 0': lambda a, b, c: ex.exp((a * Variable('time1')) ** 0) * logit(utilities(b, c)),
}


@pytest.mark.parametrize('kernel', RANDOM_COEFFICIENTS)
def test_correlated_coefficients_in_a_panel_match_biogeme(kernel):
    def build():
        return panel_mixture(RANDOM_COEFFICIENTS[kernel](*correlated_tastes(3)))

    assert_matches_biogeme(build, ENGINE, 0, ['auto'])


def test_correlations_add_no_work_to_a_row():
    def effort(full):
        model = panel_mixture(logit(by_tastes(*correlated_tastes(3, full))))
        return objective_of(model)[0].passes.hessian.tape.effort

    independent, correlated = effort(False), effort(True)
    assert correlated[DRAW] > independent[DRAW]
    assert [correlated[level] for level in (ROW, POINT)] == [independent[ROW], independent[POINT]]


def many_parameters(mixed, panel):
    """Its outer products are large enough for BLAS."""
    frame, linear = (
        trips(700).groupby('person').head(5),
        utilities(normal('time', 2) if mixed else None),
    )
    for k in range(25):
        frame[f'z{k}'] = np.sin(k + np.arange(len(frame)) ** 2)
        linear[2] += ex.sin(beta(f'b_z{k}')) * Variable(f'z{k}')
    kernel = logit({mode: beta('scale', 1) * value for mode, value in linear.items()})
    kernel = ex.PanelLikelihoodTrajectory(kernel) if panel else kernel
    return logit_model(
        frame, ex.log(ex.MonteCarlo(kernel) if mixed else kernel), 'w', panel, number_of_draws=300
    )


@pytest.mark.parametrize(
    ('mixed', 'panel'), [(False, False), (True, False), (False, True), (True, True)]
)
def test_large_outer_products_and_fewer_draws_agree_with_the_general_path(mixed, panel):
    (engine, problem), (general, _) = (
        objective_of(many_parameters(mixed, panel), StarNewton(evaluator=name))
        for name in ('auto', 'biogeme')
    )
    assert engine.passes.hessian.products
    units = np.arange(1, problem.table.units, 2 if panel else 20)[:20]
    sample, point = Sample(units, problem.weights[units], 261), some_point(problem, 0)
    found, expected = (
        objective.evaluate(point, sample, EVERYTHING) for objective in (engine, general)
    )
    for name in ('value', 'gradient', 'hessian', 'bhhh'):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-9)
    assert (found.value != engine.evaluate(point, Sample(units, sample.weights)).value) == mixed


def test_an_indicator_counted_once_is_computed_once():
    def effort(indicators):
        frame = trips(200).assign(first=lambda f: f.groupby('person').cumcount() == 0)
        latent = beta('g') * INCOME + ex.Draws('xi', 'NORMAL')
        kernel = logit(utilities(beta('b_time') + beta('s', 1) * latent))
        for k in range(indicators):
            answer = ex.NormalCdf((2 * SENIOR - 1) * beta(f'loading{k}', 1) * latent)
            kernel *= ex.Elem({0: 1, 1: answer}, Variable('first'))
        formula = ex.log(ex.MonteCarlo(ex.PanelLikelihoodTrajectory(kernel)))
        return objective_of(logit_model(frame, formula, panel=True, number_of_draws=4))[
            0
        ].passes.gradient.tape.effort

    few, many = effort(1), effort(10)
    assert many[DRAW] - few[DRAW] > 200
    assert many[POINT] - few[POINT] < 40


@pytest.mark.parametrize('kind', [LogitObjective, EngineObjective])
@pytest.mark.parametrize(
    ('part', 'fault'), [('gradient', 'gradient'), ('hessian', 'Hessian'), ('bhhh', 'BHHH matrix')]
)
def test_a_planted_fault_in_a_derivative_is_caught(kind, part, fault, monkeypatch, caplog):
    def build():
        return logit_model(
            trips(300), (loglogit if kind is LogitObjective else nested)(utilities())
        )

    def wrong(self, *arguments):
        right = block(self, *arguments)
        found = getattr(right, part)
        return replace(right, **{part: None if found is None else 1.5 * found})

    expected, block = star(build()), kind.evaluate_block
    monkeypatch.setattr(kind, 'evaluate_block', wrong)
    results = star(build())
    assert (path_of(expected), path_of(results)) == (kind.path, GENERAL)
    assert f"{kind.path}'s {fault} disagreed" in caplog.text
    assert_same_optimum(results, expected)


@pytest.mark.parametrize('layout', ['rows', 'draws for a person', 'draws for each row'])
def test_the_check_tells_a_mixture_on_other_draws(layout):
    kernel = logit(by_tastes(*correlated_tastes(3)))
    likelihood = {
        'rows': ex.MonteCarlo(kernel),
        'draws for a person': ex.MonteCarlo(ex.PanelLikelihoodTrajectory(kernel)),
        'draws for each row': ex.PanelLikelihoodTrajectory(ex.MonteCarlo(kernel)),
    }[layout]
    model = logit_model(trips(60), ex.log(likelihood), None, layout != 'rows', number_of_draws=20)
    right, problem = objective_of(model)
    swapped = problem.draws | {'xi0': problem.draws['xi1'], 'xi1': problem.draws['xi0']}
    wrong = EngineObjective(replace(problem, draws=swapped), 1)
    check, point = SpotCheck(problem), some_point(problem, 0)
    assert (check.mismatch(right, point), check.mismatch(wrong, point)) == (None, 'value')
