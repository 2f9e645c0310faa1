"""Data expressions give NumPy's result in the written order, on every path."""

import operator

import numpy as np
import pytest
from biogeme.expressions import Numeric, Variable
from builders import estimate_on, on_every_path
from cases.families import beta, trips
from helpers import assert_same_optimum
from numpy.testing import assert_array_equal

from biogeme_star.data.table import Table
from biogeme_star.host.read.expressions import read_expression

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
TESTS = [operator.gt, operator.ge, operator.eq, operator.lt]


def prices(rows=400):
    """Cents, whose sums and quotients land on either side of round numbers."""
    rng = np.random.default_rng(1)
    frame = trips(rows).assign(
        fare=rng.integers(100, 900, rows) / 100,
        toll=rng.integers(1, 400, rows) / 100,
        share=rng.integers(6, 9, rows) * 10,
    )
    return frame.eval('total = fare + toll + 2.5 * senior', engine='python')


def random_pair(rng, frame, depth):
    """An expression, and its values in NumPy."""
    if depth == 0 or rng.random() < 0.1:
        if rng.random() < 0.3:
            number = float(rng.choice([0.1, 0.7, 3, 100]))
            return Numeric(number), np.full(len(frame), number)
        name = rng.choice(['fare', 'toll', 'total', 'share'])
        return Variable(name), frame[name].to_numpy(float)
    (a, x), (b, y) = (random_pair(rng, frame, depth - 1) for _ in range(2))
    if rng.random() < 0.1:
        return -a, -x
    function = rng.choice(ARITHMETIC[: 4 if y.all() else 3])
    return function(a, b), function(x, y)


@pytest.mark.parametrize('seed', range(5))
def test_random_data_expressions_are_exact_to_the_bit(seed):
    rng, frame = np.random.default_rng(seed), prices(50)
    table = Table.from_frame(frame, frame.columns, frame.index, None)
    for _ in range(60):
        expression, expected = random_pair(rng, frame, 4)
        assert_array_equal(table.values_of(read_expression(expression, False)), expected)


@on_every_path
@pytest.mark.parametrize('seed', range(3))
def test_dummies_that_hinge_on_the_last_bit(path, seed):
    rng, frame = np.random.default_rng(seed), prices()
    fare, toll, total, share = map(Variable, ('fare', 'toll', 'total', 'share'))
    dummies = [
        (total - (fare + toll) > 0, frame['senior']),
        (share / 100 > 0.7, frame['share'] > 70),
    ]
    while len(dummies) < 4:
        expression, values = random_pair(rng, frame, 3)
        test, middle = rng.choice(TESTS), float(np.sort(values)[200])
        if 0.1 < test(values, middle).mean() < 0.9:
            dummies.append((test(expression, middle), test(values, middle)))
    frame = frame.assign(**{f'dummy{k}': values * 1.0 for k, (_, values) in enumerate(dummies)})
    computed = sum(beta(f'b_{k}') * dummy for k, (dummy, _) in enumerate(dummies))
    given = sum(beta(f'b_{k}') * Variable(f'dummy{k}') for k in range(4))
    found, expected = (estimate_on(path, frame, extra) for extra in (computed, given))
    assert_same_optimum(found, expected, 1e-9, 1e-9)
