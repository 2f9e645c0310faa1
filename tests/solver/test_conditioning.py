"""Odd units, offsets, "no path" codes and redundant variables change no estimate and no error."""

import pickle

import numpy as np
import pytest
from agreement import PAIRS, faults, named
from biogeme import models
from biogeme.expressions import Variable, log
from biogeme.results_processing import EstimationResults
from builders import logit_model
from cases.families import MODES, beta, loglogit, trajectory, trips, utilities
from cases.hostile import HOSTILITIES, Twins
from helpers import GENERAL, assert_same_optimum, errors, on_draws, path_of, star
from numpy.testing import assert_allclose


def assert_right(twins, results):
    assert results.algorithm_has_converged
    assert named(results, 'Parameters not identified') == twins.unidentified
    assert faults(results, twins.model(hostile=False), twins) == []


@pytest.mark.parametrize(('seed', 'pair'), list(enumerate(PAIRS)), ids=str)
def test_hostile_data_gives_the_oracles_estimates_and_errors(seed, pair):
    twins = Twins(*pair, seed, 900)
    results = on_draws(twins.model())
    assert path_of(results) != GENERAL
    assert_right(twins, results)


@pytest.mark.parametrize('hostility', HOSTILITIES)
def test_hostile_data_on_biogemes_evaluator(hostility):
    twins = Twins('logit', hostility, 2, 600)
    assert_right(twins, star(twins.model(), evaluator='biogeme'))


@pytest.mark.parametrize('code', [9999, 1e20])
def test_a_huge_value_in_an_alternative_that_is_available_but_never_chosen(code):
    frame = trips()
    coded = frame.assign(time3=frame['time3'].where(frame['av3'] == 1, code), av3=1)
    found = star(logit_model(coded, loglogit(utilities(beta('b_time', -0.1)))))
    assert_same_optimum(found, star(logit_model(frame)))


@pytest.mark.parametrize('degree', [2, 3])
@pytest.mark.parametrize('bound', [None, 1e12])
def test_a_polynomial_in_calendar_years_keeps_its_errors_in_a_file(degree, bound):
    frame = trips(3000).assign(year=np.random.default_rng(0).integers(2005, 2020, 3000))

    def build(year, **options):
        linear = utilities()
        for power in range(1, degree + 1):
            linear[MODES[0]] += beta(f'b_{power}', 0, None, bound) * year**power
        return logit_model(frame, loglogit(linear), **options)

    found, expected = (
        star(build(Variable('year'), generate_yaml=True)),
        star(build(Variable('year') - 2012)),
    )
    assert found.algorithm_has_converged
    assert not named(found, 'Parameters not identified')
    assert found.final_log_likelihood == pytest.approx(expected.final_log_likelihood, abs=1e-4)
    same = [found.beta_names.index(name) for name in ('b_time', f'b_{degree}')]
    assert_allclose(errors(found)[same], errors(expected)[same], rtol=5e-3)
    for copy in (EstimationResults.from_yaml_file('model.yaml'), pickle.loads(pickle.dumps(found))):
        assert_allclose(errors(copy), errors(found), rtol=1e-9)


def test_a_search_that_creeps_along_calendar_years_is_no_divergence():
    twins = Twins('panel', 'calendar', 815, 400)
    assert_right(twins, on_draws(twins.model(), starts=1))


@pytest.mark.parametrize('starts', [1, 'auto'])
@pytest.mark.parametrize('seed', [550, 780])
def test_classes_that_coincide_are_not_identified_and_the_other_errors_are_right(seed, starts):
    twins = Twins('latent_class_panel', 'collinear', seed, 400)
    results = star(twins.model(), starts=starts)
    values = results.get_beta_values()
    assert values['b_cost1'] == pytest.approx(values['b_cost3'], abs=1e-2)
    assert named(results, 'Parameters not identified') == {
        'class_asc',
        'b_cost1',
        'b_cost3',
        'b_wait',
        'b_twin',
    }
    assert faults(results, twins.model(hostile=False), twins) == []


@pytest.mark.parametrize('seed', range(3))
def test_two_of_three_classes_coincide(seed):
    def build(classes):
        frame = trips(1500, seed).assign(av2=1, av3=1)
        slope = np.where(frame['person'] % 2, -0.3, -3)
        truth = [slope * frame[f'cost{m}'] - frame[f'time{m}'] for m in MODES]
        noise = np.random.default_rng(seed).gumbel(size=(3, len(frame)))
        frame['choice'] = np.argmax(truth + noise, axis=0) + 1
        member = {c: beta(f'share{c}') if c else 0 for c in range(classes)}
        mixture = sum(
            models.logit(member, None, c) * trajectory(utilities(cost=beta(f'cost{c}', start)))
            for c, start in zip(member, (-3, -0.3, -0.3), strict=False)
        )
        return logit_model(frame, log(mixture), panel=True)

    two, three = (star(build(classes), starts=1) for classes in (2, 3))

    assert named(three, 'Parameters not identified') == {'share1', 'share2', 'cost1', 'cost2'}
    for name in ('b_time', 'cost0', 'asc2'):
        found, expected = (errors(r)[r.beta_names.index(name)] for r in (three, two))
        assert found == pytest.approx(expected, rel=5e-3)
