"""Every operation of the table gives the same numbers in every evaluator."""

import numpy as np
import pandas as pd
import pytest
from biogeme import expressions as ex
from cases.families import CHOICE, beta, trips, utilities
from cases.hostile import nested
from numpy.testing import assert_allclose
from scipy.special import expit

from biogeme_star import graph
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.draws.sources import StoredDraws
from biogeme_star.errors import NotApplicable
from biogeme_star.graph import Formula, Node, Op, add, column, constant, multiply, parameter
from biogeme_star.graph.log_domain import in_log_domain
from biogeme_star.graph.numeric import Program
from biogeme_star.graph.printing import listing
from biogeme_star.host.read.expressions import read_expression
from biogeme_star.likelihood.as_written import AsWritten
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.objective import Need
from biogeme_star.likelihood.reference.general import GeneralObjective

A, B = multiply(parameter('a'), column('time1')), add(parameter('b'), column('cost1'))
IS_SMALL, SHIFT = Node(Op.LESS, (A, B)), Node(Op.SHIFT, payload=('Variable', 'time1', 0))
XI, OMEGA = Node(Op.DRAW, payload='xi'), Node(Op.RANDOM_VARIABLE, payload='omega')
LINEAR = utilities(beta('a'), beta('b'))


class Own(ex.exp):
    def recursive_construct_jax_function(self, numerically_safe):
        return super().recursive_construct_jax_function(numerically_safe)


def read(expression):
    return read_expression(expression, False)


def mean(integrand):
    return Node(Op.MONTE_CARLO, (integrand,))


def ordered():
    return read(ex.OrderedLogit(LINEAR[1], [beta('a'), beta('b')], CHOICE, [1, 2, 3]))


LOG_MEAN = graph.log(mean(graph.exp(Node(Op.PANEL_SUM, (multiply(A, XI),)))))
LOG_SUM = graph.log(add(graph.exp(A), graph.exp(B)))
#: For the operations that need more than any arguments of the right number.
EXAMPLES = {
    **dict.fromkeys([Op.COLUMN, Op.PARAMETER, Op.PRODUCT], A),
    **dict.fromkeys([Op.CONSTANT, Op.POWER_CONSTANT], Node(Op.POWER_CONSTANT, (B, constant(3)))),
    **dict.fromkeys([Op.DRAW, Op.MONTE_CARLO], mean(Node(Op.SIN, (add(A, XI),)))),
    **dict.fromkeys([Op.PANEL_SUM, Op.DRAW_PEAK, Op.SCALED_MEAN], LOG_MEAN),
    **dict.fromkeys([Op.PEAK, Op.SCALED_SUM], LOG_SUM),
    **dict.fromkeys(
        [Op.RANDOM_VARIABLE, Op.INTEGRATE],
        Node(Op.INTEGRATE, (Node(Op.COS, (multiply(A, OMEGA),)),), ('omega', 9)),
    ),
    **dict.fromkeys(
        [Op.SHIFT, Op.DERIVE], Node(Op.DERIVE, (graph.log(add(A, multiply(B, SHIFT))), SHIFT))
    ),
    Op.SUM: B,
    Op.EXP_BELOW: Node(Op.EXP_BELOW, (A, column('cost1'))),
    Op.BELONGS: multiply(A, Node(Op.BELONGS, (Node(Op.TRUNCATE, (B,)),), (1.0, 3.0))),
    Op.WHEN: Node(Op.WHEN, (IS_SMALL, A)),
    Op.WHERE: Node(Op.WHERE, (IS_SMALL, A, B)),
    Op.SELECT: Node(Op.SELECT, (column('senior'), A, B), Formula((0.0, 1.0))),
    Op.LOGIT: read(ex.LogLogit(LINEAR, None, CHOICE)),
    Op.MEV: read(nested(LINEAR)),
    Op.ORDERED: ordered(),
    Op.FOREIGN: read(Own(beta('a') * ex.Variable('time1'))),
}


def example(op):
    return EXAMPLES.get(op) or multiply(A, Node(op, (A, B)[: op.arity]))


def problem_of(root):
    frame, names = trips(30), tuple(sorted(root.parameters))
    person = 'person' if Op.PANEL_SUM in root.kinds else None
    table = Table.from_frame(frame, frame.columns, pd.RangeIndex(30), person)
    theta = np.linspace(1.1, 1.4, len(names))
    model = Model(root, graph.ONE, names, theta, theta - 1, theta + 1, {}, 99999)
    draws = {'xi': StoredDraws(np.random.default_rng(0).normal(size=(table.units, 5)))}
    return Problem(model, table, np.ones(table.units), draws if Op.DRAW in root.kinds else {})


# OUTPUTS only holds several roots together. The tests of simulation cover it.
@pytest.mark.parametrize('op', [op for op in Op if op != Op.OUTPUTS], ids=lambda op: op.name)
def test_every_evaluator_agrees_on(op):
    problem = problem_of(root := example(op))
    assert op in root.kinds | in_log_domain(root).kinds
    theta, sample = problem.model.initial, Sample.from_weights(problem.weights)
    draws = {name: source.values for name, source in problem.draws.items()}
    written = AsWritten(root, problem.table, draws)

    def reference(theta):
        return written(dict(zip(problem.model.names, theta, strict=True)), 0)[0]

    if root.kinds.isdisjoint(graph.NOT_DATA - {Op.PARAMETER}):
        known = {column(name): values for name, values in problem.table.columns.items()}
        known |= dict(zip(map(parameter, problem.model.names), theta, strict=True))
        assert_allclose(Program([in_log_domain(root)])(known)[0], reference(theta), rtol=1e-12)
    objectives = [GeneralObjective(problem, 1)]
    if op == Op.FOREIGN:
        with pytest.raises(NotApplicable):
            EngineObjective(problem, 1)
    else:
        objectives.append(EngineObjective(problem, 1))
    steps = 1e-5 * np.eye(len(theta))
    slopes = [(reference(theta + h) - reference(theta - h)).sum() / 2e-5 for h in steps]
    found = [objective.evaluate(theta, sample, Need.HESSIAN) for objective in objectives]
    for objective, evaluation in zip(objectives, found, strict=True):
        assert_allclose(objective.values(theta, sample), reference(theta), rtol=1e-6)
        assert_allclose(evaluation.gradient, slopes, rtol=1e-5, atol=1e-6)
        assert_allclose(evaluation.hessian, found[0].hessian, rtol=1e-9, atol=1e-9)


def test_a_graph_and_its_tape_can_be_printed():
    root = Node(Op.LOGISTIC, (multiply(B, B),))
    assert listing(root) == '%0 = (b + cost1)\n%1 = (%0 * %0)\n%2 = logistic(%1)'
    objective = EngineObjective(problem := problem_of(root), 1)
    text = str(objective.passes.gradient.tape)
    assert all(x in text for x in ('= PARAMETER 0', '= DATA cost1', 'for each unit:', 'logistic('))
    expected = expit((1.1 + problem.table.columns['cost1']) ** 2)
    assert_allclose(
        objective.values(np.array([1.1]), Sample.from_weights(problem.weights)), expected
    )
