"""Sums of products on the interpreter, where a product with 0 is 0 whatever the other factor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biogeme_star.engine.calculus import partials
from biogeme_star.engine.circuit import DRAW, PARAMETERS, ROW, UNIT, Circuit, Source
from biogeme_star.engine.instructions import DOTS, SUMS, Space
from biogeme_star.engine.tape import SCALARS, record
from biogeme_star.engine.workspace import Memory, Workspace

LENGTHS = np.array([1, 3, 2, 1, 4] * 4)


def instructions_of(tape):
    return {name for _, name, _ in tape.instructions()}


def run(tape, inputs, lengths, draws):
    workspace = Workspace(tape, lengths, draws, Memory(), [])
    for table in workspace.tables.values():
        table[:] = np.nan
    workspace.tables[SCALARS][: len(tape.inputs[SCALARS]), 0] = [
        x.key for x in tape.inputs[SCALARS]
    ]
    for area in (Space.UNIT, Space.ROW, Space.DRAWS):
        for target, (_, name) in zip(workspace.tables[area], tape.inputs[area], strict=False):
            target[..., : inputs[name].shape[-1]] = inputs[name]
    workspace.run()
    return workspace.tables[Space.UNIT][tape.outputs[UNIT]]


def times(a, b):
    with np.errstate(invalid='ignore'):
        return np.where((a == 0) | (b == 0), 0, a * b)


@pytest.mark.parametrize('draws', [1, 13, 300])
def test_every_sum_of_products_drops_what_a_zero_multiplies(draws):
    rng, c, owners = np.random.default_rng(draws), Circuit(), np.repeat(range(20), LENGTHS)
    inputs, outputs, expected = {}, [], []

    def new(level, values):
        inputs[len(inputs)] = values
        return c.input(Source.DATA, level, len(inputs) - 1)

    def random_pair(is_linear):
        """Each factor is undefined only where the other is 0."""
        rows, drawn = rng.normal(size=len(owners)), rng.normal(size=(2, len(LENGTHS), draws))
        if is_linear:
            is_lost = rng.random(len(LENGTHS)) < 0.3
            rows[is_lost[owners]], drawn[0, is_lost] = rng.permutation(
                [0, rng.choice([np.nan, np.inf])]
            )
            value = c.apply('multiply', new(ROW, rows), new(DRAW, drawn[0]))
            return value, times(rows[:, None], drawn[0, owners])
        drawn[:, rng.random(drawn.shape[1:]) < 0.1] = rng.permutation([[0], [-np.inf]])
        value = c.apply('multiply', new(DRAW, drawn[0]), new(DRAW, drawn[1]))
        return value, times(*drawn)[owners]

    for is_linear, most in ((False, 5), (True, 8)):
        for count in range(1, most + 1):
            terms, numbers = zip(*(random_pair(is_linear) for _ in range(count)), strict=True)
            total = c.apply('sum', *terms) if count > 1 else terms[0]
            by_draw = np.add.reduceat(sum(numbers), np.cumsum(LENGTHS) - LENGTHS)
            if is_linear:
                total = c.apply('sum_rows', total)
            else:
                by_draw /= LENGTHS[:, None]
            weights = rng.normal(size=by_draw.shape)
            weights[by_draw == 0] = np.nan
            outputs.append(c.apply('sum_draws', c.apply('multiply', total, new(DRAW, weights))))
            expected.append(times(by_draw, weights).sum(axis=1))
    tape = record(c, {UNIT: outputs})
    assert instructions_of(tape) >= {*SUMS, 'product', 'dot_draws', 'dots_draws'}
    assert_allclose(run(tape, inputs, LENGTHS, draws), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize('count', range(2, 2 * DOTS))
def test_sums_over_draws_share_instructions_in_any_number(count):
    c, numbers = Circuit(), np.random.default_rng(count).normal(size=(count, 3, 300))
    tape = record(c, {UNIT: [c.sum_draws(c.input(Source.DRAW, DRAW, k)) for k in range(count)]})
    assert 'dots_draws' in instructions_of(tape)
    assert ('dot_draws' in instructions_of(tape)) == (count % DOTS == 1)
    assert_allclose(run(tape, numbers, np.ones(3, dtype=int), 300), numbers.sum(axis=2))


@pytest.mark.parametrize(('op', 'function'), [('minimum', np.minimum), ('maximum', np.maximum)])
def test_an_extreme_keeps_nan_and_shares_its_slope_at_a_tie(op, function):
    c = Circuit()
    value = c.apply(op, *(c.input(Source.INDEX, UNIT, name) for name in 'ab'))
    a, b = np.array([[1, 3, 2, np.nan, 1, -np.inf], [2, 2, 2, 1, np.nan, 0]])
    tape = record(c, {UNIT: [value, *(slope for _, slope in partials(c, value, PARAMETERS))]})
    found, *slopes = run(tape, {'a': a, 'b': b}, np.ones(6, dtype=int), 1)
    assert_array_equal(found, function(a, b))
    assert_array_equal(slopes, [(found == x) / (1 + (a == b)) for x in (a, b)])
