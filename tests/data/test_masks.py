"""Data expressions come from the user's own cells, and only their results are masked."""

import operator

import numpy as np
import pandas as pd
import pytest
from biogeme import expressions as ex
from biogeme import models
from biogeme.expressions import Derive, Draws, MonteCarlo, Variable, log
from builders import estimate_on, logit_model, on_every_path
from cases.families import (
    CHOICE,
    availabilities,
    beta,
    database_of,
    loglogit,
    quiet_model,
    trips,
    utilities,
)
from helpers import ENGINE, GENERAL, LOGIT, assert_same_optimum, objective_of, star
from numpy.testing import assert_allclose, assert_array_equal

from biogeme_star import DataError, ModelError, StarNewton, star_newton
from biogeme_star.data.blocks import Sample

EVALUATORS = pytest.mark.parametrize('evaluator', ['auto', 'biogeme'])
VALUES = {'b_time': -1.0, 'b_cost': -0.7, 'asc2': 0.3, 'asc3': 0.6, 's': 0.5, 'b': 0.4}
PAY = Variable('pay')


def simulated(frame, formula, **options):
    model = quiet_model(database_of(frame), {'f': formula}, number_of_draws=8)
    return model.simulate(VALUES, algorithm=StarNewton(**options))['f']


def awkward(rng, rows):
    """Clean columns in large and small units, and columns with zeros, codes and NaN."""
    frame = trips(rows, int(rng.integers(100)))
    frame['large'], frame['larger'] = np.round(np.exp(rng.normal([[11], [12]], 1, (2, rows)))) + 0.5
    for name, code in (('zeros', 0), ('no_path', 1e20), ('coded', 99999), ('gaps', np.nan)):
        frame[name] = np.where(rng.random(rows) < 0.2, code, rng.lognormal(0, 1, rows))
    return frame


def random_data(rng, frame, depth):
    """An expression, its values in NumPy, and the rows in which they rest on a bad cell."""
    if depth == 0:
        name = rng.choice(['large', 'larger', 'zeros', 'no_path', 'coded', 'gaps', 'senior'])
        values = frame[name].to_numpy()
        return Variable(name), values, np.isnan(values) | (values == 99999)
    (a, x, bad_x), (b, y, bad_y) = (random_data(rng, frame, rng.integers(depth)) for _ in range(2))
    bad, kind = bad_x | bad_y, rng.integers(8)
    is_off = ((x == 0) & ~bad_x) | ((y == 0) & ~bad_y)
    if kind <= 1:
        test, limit = rng.choice([operator.lt, operator.ge]), float(rng.choice([1, 9000, 150_000]))
        both = test(x, limit) & test(y, limit)
        is_off = (~test(x, limit) & ~bad_x) | (~test(y, limit) & ~bad_y)
        join = operator.mul if kind else operator.and_
        return join(test(a, limit), test(b, limit)), 1.0 * both, bad & ~is_off
    if kind == 2:
        return a * b, np.where((x == 0) | (y == 0), 0, x * y), bad & ~is_off
    if kind == 3:
        return (a > 0) * log(a), np.where(x > 0, np.log(x), 0), bad_x
    if kind == 4:
        senior = frame['senior'].to_numpy() == 1
        picked = ex.Elem({1: a, 0: b}, Variable('senior'))
        return picked, np.where(senior, x, y), np.where(senior, bad_x, bad_y)
    if kind == 5:
        coded = frame['coded'].to_numpy()
        kept = np.where((coded == 99999) | (x == 0), 0, x * coded)
        return a * (Variable('coded') != 99999) * Variable('coded'), kept, bad_x & (coded != 99999)
    return (a + b, x + y, bad) if kind == 6 else (a / b, x / y, bad)


@pytest.mark.parametrize('seed', range(6))
@np.errstate(all='ignore')
def test_random_data_expressions_give_numpys_values_or_a_refusal(seed):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 200)
    for _ in range(25):
        expression, expected, bad = random_data(rng, frame, 3)
        if bad.any():
            with pytest.raises(DataError, match='where the model needs it'):
                simulated(frame, expression * 2)
        if not bad.all():
            assert_array_equal(simulated(frame[~bad], expression * 2), expected[~bad] * 2)


@pytest.mark.parametrize(
    ('path', 'seed'), [(GENERAL, 0), *((path, k) for path in (LOGIT, ENGINE) for k in range(1, 4))]
)
@np.errstate(all='ignore')
def test_random_data_in_a_utility_gives_numpys_likelihood(path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(4 if path == GENERAL else 15):
        frame = awkward(rng, 150)
        (first, x, bad_x), (second, y, bad_y) = (random_data(rng, frame, 2) for _ in range(2))
        term = np.where((x == 0) | (y == 0), 0, x * y)
        is_off = ((x == 0) & ~bad_x) | ((y == 0) & ~bad_y) | (frame['av3'] == 0)
        is_sound = is_off | (~bad_x & ~bad_y & (np.abs(term) < 1e12))
        frame, term = frame[is_sound], np.where(is_off, 0, term)[is_sound]
        size, linear = 1 + np.abs(term).max(), utilities()
        linear[3] += (ex.sin(beta('b')) if path == ENGINE else beta('b')) * first * second / size
        evaluator = 'biogeme' if path == GENERAL else 'auto'
        objective, problem = objective_of(
            logit_model(frame, loglogit(linear)), StarNewton(evaluator=evaluator)
        )
        point = np.array([VALUES[name] for name in problem.model.names])
        by_mode = np.array([-frame[f'time{m}'] - 0.7 * frame[f'cost{m}'] for m in (1, 2, 3)])
        by_mode += [[0], [0.3], [0.6]]
        by_mode[2] += (np.sin(0.4) if path == ENGINE else 0.4) * term / size
        by_mode[frame[['av1', 'av2', 'av3']].to_numpy().T == 0] = -np.inf
        chosen = by_mode[frame['choice'].to_numpy(int) - 1, np.arange(len(frame))]
        found = objective.evaluate(point, Sample.from_weights(problem.weights))
        assert objective.path == path
        assert found.is_finite
        assert found.value == pytest.approx((chosen - np.logaddexp.reduce(by_mode)).sum(), 1e-11)


@EVALUATORS
@pytest.mark.parametrize('code', [999_999, 1e20])
def test_no_path_in_two_columns_keeps_the_alternative_unavailable(code, evaluator):
    frame = trips(600)
    coded = frame.copy()
    coded.loc[frame['av3'] == 0, ['time3', 'cost3']] = code
    offered = availabilities() | {3: (Variable('time3') < 9000) & (Variable('cost3') < 9000)}
    formula = models.loglogit(utilities(), offered, CHOICE)
    found = star(logit_model(coded, formula), evaluator=evaluator)
    assert_same_optimum(found, star(logit_model(frame)))


@pytest.mark.parametrize('unknown', [np.nan, 99999])
def test_two_tests_on_one_missing_cell_do_not_excuse_each_other(unknown):
    frame, age = pd.DataFrame({'age': [20, 50, unknown], 'car': [0, 0, 1]}), Variable('age')
    for formula in ((age >= 18) & (age < 30), (age < 18) * (age < 10), (age < 18) | (age > 65)):
        with pytest.raises(DataError, match=r"'age' holds .* \(label 2\)"):
            simulated(frame, formula)
    assert simulated(frame, (Variable('car') == 0) & (age < 30)).tolist() == [1, 0, 0]
    assert simulated(frame, (Variable('car') == 1) | (age < 30)).tolist() == [1, 0, 1]


def paid(rows=600):
    return trips(rows).eval('pay = income * senior')


MASKED_TERMS = {
    'log': lambda: beta('b') * (PAY > 0) * log(PAY),
    'ratio': lambda: beta('b') * Variable('senior') * (Variable('time1') / PAY),
    'parameter inside': lambda: (PAY > 0) * log(beta('b', 1, 0.01) * PAY),
    'power': lambda: Variable('senior') * PAY ** (beta('b') - 1),
}


@EVALUATORS
@pytest.mark.parametrize('term', MASKED_TERMS)
def test_estimation_simulation_and_validation_mask_the_same_terms(term, evaluator):
    def build(frame):
        linear = utilities()
        return logit_model(frame, loglogit(linear | {1: linear[1] + MASKED_TERMS[term]()}))

    model = build(paid())
    results = star(model, evaluator=evaluator)
    assert results.algorithm_has_converged
    by_row = model.simulate(results.get_beta_values())['log_like']
    assert by_row.to_numpy().sum() == pytest.approx(results.final_log_likelihood)
    held_out = sum(fold.simulated_values.to_numpy().sum() for fold in model.validate(results, 3))
    assert -15 < held_out - results.final_log_likelihood < 0


@on_every_path
def test_a_masked_logarithm_is_its_column(path):
    frame = paid().assign(logs=lambda f: np.log(f['income']) * f['senior'])
    expected = estimate_on(path, frame, beta('b') * Variable('logs'))
    assert_same_optimum(estimate_on(path, frame, MASKED_TERMS['log']()), expected, 1e-6, 1e-6)


def test_an_empty_alternative_is_unavailable_in_a_forecast_too():
    frame, linear = trips(200).eval('size = income * av3'), utilities()
    sized = linear | {3: linear[3] + log(Variable('size'))}
    found = simulated(frame.assign(av3=1), models.logit(sized, availabilities(), 1))
    assert_allclose(found, simulated(frame, models.logit(sized, availabilities(), 1)))
    assert found.notna().all()


ORDERS = {
    'slope * x / share': lambda slope, x, share: slope * x / share,
    'slope / share * x': lambda slope, x, share: slope / share * x,
    'x / share * slope': lambda slope, x, share: x / share * slope,
    'weighted': lambda slope, x, share: share * (slope / share) * x / share,
}


@EVALUATORS
@pytest.mark.parametrize('inside_the_integral', [False, True])
@pytest.mark.parametrize('order', ORDERS)
def test_an_unavailable_alternative_has_no_elasticity(order, inside_the_integral, evaluator):
    frame = trips(60).eval('time3 = time3 * av3')
    time = beta('b_time') + (
        beta('s') * Draws('xi', 'NORMAL_HALTON2') if inside_the_integral else 0
    )
    share = models.logit(utilities(time), availabilities(), 3)
    elasticity = ORDERS[order](Derive(share, 'time3'), Variable('time3'), share)
    masked = (Variable('av3') != 0) * elasticity
    found, zeros = (
        simulated(frame, MonteCarlo(x) if inside_the_integral else x, evaluator=evaluator)
        for x in (elasticity, masked)
    )
    assert (found.isna() == (frame['av3'] == 0)).all()
    assert_allclose(zeros, found.fillna(0))


def test_a_mixed_value_of_time_is_nan_where_the_alternative_is_unavailable():
    frame, time = trips(200), beta('b_time') + beta('s') * Draws('xi', 'NORMAL_HALTON2')
    share = models.logit(utilities(time), availabilities(), 3)
    value_of_time = simulated(frame, MonteCarlo(Derive(share, 'time3') / Derive(share, 'cost3')))
    assert value_of_time.mean() == pytest.approx(1 / 0.7, rel=0.02)
    assert (value_of_time.isna() == (frame['av3'] == 0)).all()
    assert (
        simulated(frame, MonteCarlo(share / Variable('av3'))).isna() == (frame['av3'] == 0)
    ).all()


@EVALUATORS
def test_0_over_0_is_undefined_in_an_estimation_too(evaluator):
    linear = utilities()
    linear[1] += beta('b', 1) * PAY / (ex.exp(beta('c')) * PAY)
    with pytest.raises(DataError, match='0 or undefined'):
        star(logit_model(paid(100), loglogit(linear)), evaluator=evaluator)


def test_a_row_of_weight_0_with_a_missing_cell_validates_to_nan():
    frame = trips(300).assign(w=1.0)
    frame.loc[[4, 9], 'w'], frame.loc[4, 'time1'] = 0, 99999
    model = logit_model(frame, weight='w')
    values = np.vstack([fold.simulated_values for fold in model.validate(star(model), 2)])
    assert np.isnan(values[:, 0]).sum() == 1


def test_a_random_variable_that_no_integral_names_is_refused():
    time, cost = (beta(f'b_{x}') + ex.RandomVariable(x) for x in ('time', 'cost'))
    once = ex.IntegrateNormal(ex.exp(loglogit(utilities(time, cost))), 'time', 5)
    with pytest.raises(ModelError, match="'cost' is random"):
        star(logit_model(trips(100), log(once)))
    with pytest.raises(ModelError, match="'cost' is random"):
        quiet_model(database_of(trips(9)), {'p': once}).simulate(VALUES, algorithm=star_newton)
    assert star(logit_model(trips(100), log(ex.IntegrateNormal(once, 'cost', 5)))).convergence


@on_every_path
def test_a_key_with_a_case_for_the_missing_code_keeps_that_code(path):
    frame, band = trips(400).assign(band=lambda f: f.index % 2 + 1.0), Variable('band')
    unknown = frame.index % 5 == 0

    def fit(code, cell):
        cases = {1: 0, 2: beta('b_high') * Variable('income'), code: beta('b_unknown')}
        coded = frame.copy()
        coded.loc[unknown, ['band', 'income']] = code, cell
        return estimate_on(path, coded, ex.Elem(cases, band))

    assert_same_optimum(fit(99999, np.nan), fit(3, 1), 1e-6, 1e-6)


def test_an_answer_that_is_declared_neutral_may_be_the_missing_code():
    def fit(code):
        frame = trips(300)
        frame.loc[::4, 'rating'] = code
        cuts, index = [beta('low', -1), beta('high', 1)], beta('b') * Variable('time1')
        formula = ex.OrderedLogLogit(index, cuts, Variable('rating'), [1, 2, 3], [code])
        return star(logit_model(frame, formula))

    assert_same_optimum(fit(99999), fit(6), 1e-6, 1e-6)
