"""The engine against Biogeme on random likelihoods."""

from dataclasses import replace

import numpy as np
import pytest
from biogeme import expressions as ex
from biogeme.expressions import Variable
from builders import NO_EMPTY_NEST, logit_model, random_likelihood
from cases.base import normal
from cases.families import (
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
    objective_of,
    path_of,
    some_point,
    star,
)
from llvmlite import binding
from numpy.testing import assert_allclose

from biogeme_star import StarNewton
from biogeme_star.data.blocks import Sample
from biogeme_star.engine.circuit import DRAW, ROW, ROW_DRAW
from biogeme_star.engine.interpreter import interpreter
from biogeme_star.engine.workspace import Workspace
from biogeme_star.likelihood.check import SpotCheck
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.logit import LogitObjective


def test_the_interpreter_is_for_no_one_processor():
    module = binding.parse_assembly(interpreter.assembly())
    module.verify()
    intrinsics = {f.name.split('.')[1] for f in module.functions if f.name.startswith('llvm.')}
    assert intrinsics == {'fmuladd', 'fabs', 'sin', 'cos', 'trunc'}


@pytest.mark.parametrize('seed', range(24))
def test_random_likelihoods_match_biogeme(seed):
    if seed in (12, 13, 15) and BIOGEME_VERSION.micro < 3:
        pytest.skip('Biogeme 3.3.2 takes minutes to compile this Hessian')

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
    assert [correlated[level] for level in (ROW, ROW_DRAW)] == [
        independent[ROW],
        independent[ROW_DRAW],
    ]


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
        objective_of(many_parameters(mixed, panel), StarNewton(integration='draws', evaluator=name))
        for name in ('auto', 'biogeme')
    )
    assert engine.passes.hessian.outer_products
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
    assert many[ROW_DRAW] - few[ROW_DRAW] < 40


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


def test_a_prepared_model_runs_again_without_being_rebuilt(calls):
    def build():
        return objective_of(panel_mixture(logit(by_tastes(*correlated_tastes(3)))))

    (objective, problem), loads = build(), calls(Workspace, '__init__')
    full, thetas = Sample.from_weights(problem.weights), [some_point(problem, k) for k in range(4)]
    found = [objective.evaluate(theta, full, EVERYTHING) for theta in thetas]
    assert len(loads) == 1
    for theta, again in zip(thetas, found, strict=True):
        assert (again.hessian == build()[0].evaluate(theta, full, EVERYTHING).hessian).all()
    doubled = objective.evaluate(thetas[-1], replace(full, weights=2 * full.weights), EVERYTHING)
    assert_allclose(doubled.hessian, 2 * found[-1].hessian)
