"""Trace a graph with JAX for one unit, using Biogeme's formula for each operation.

Only the constructs that bind variables or skip terms are handled here. That lets a
panel stay a long table, and a shared sub-expression be traced once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from biogeme_star import graph
from biogeme_star.graph import Node, Op
from biogeme_star.graph.formulas import spelt_out
from biogeme_star.graph.quadrature import normal_quadrature
from biogeme_star.likelihood.reference.formulas import HOST_FLOAT, apply_formula

#: Biogeme's log probability of an impossible choice.
IMPOSSIBLE = -1e30
_SKIPPING = graph.CHOICE_MODELS | {Op.WHEN, Op.SELECT}
_SPECIAL = graph.OVER_DRAWS | _SKIPPING | {Op.PANEL_SUM, Op.DERIVE}
# A utility whose square is finite in single precision too.
_NEVER_CHOSEN = -1e15
_SINGULAR = graph.CAN_FAIL - {Op.EXP}
# Only a term with a mantissa of 0 lies above the peak, and 0 × infinity would be NaN.
_LARGEST_EXPONENT = 0.9 * math.log(np.finfo(HOST_FLOAT).max)


def _log_abs(x: Array) -> Array:
    return jnp.where(x == 0, IMPOSSIBLE, jnp.log(jnp.abs(jnp.where(x == 0, 1, x))))


def _scaled_sum(mantissas: Array, exponents: Array, weights: Any = 1) -> tuple[Array, Array]:
    is_left_out = (mantissas == 0) & jnp.any(mantissas != 0)
    peak = jax.lax.stop_gradient(jnp.max(jnp.where(is_left_out, IMPOSSIBLE, exponents)))
    relative = jnp.exp(jnp.minimum(exponents - peak, _LARGEST_EXPONENT))
    return jnp.sum(weights * mantissas * relative), peak


_OWN_FORMULAS: dict[Op, Callable[..., Array]] = {
    Op.SUM: lambda *operands: reduce(operator.add, operands),
    Op.PRODUCT: lambda *operands: reduce(operator.mul, operands),
    Op.WHOLE: lambda x: x,
    Op.TRUNCATE: jnp.trunc,
    Op.SIGN: jnp.sign,
    Op.LOGISTIC: jax.nn.sigmoid,
    Op.EXP_BELOW: lambda x, peak: jnp.exp(x - peak),
    Op.LOG_ABS: _log_abs,
    Op.WHERE: lambda condition, yes, no: jnp.where(condition != 0, yes, no),
    Op.SCALED_SUM: lambda *operands: _scaled_sum(*jnp.stack(operands).reshape(2, -1))[0],
    Op.PEAK: lambda *operands: _scaled_sum(*jnp.stack(operands).reshape(2, -1))[1],
}


def _may_be_undefined(term: Node) -> bool:
    """Whether its value or its slope can be NaN. The audit leaves data alone finite."""
    nodes = graph.find([term], *_SINGULAR)
    return any(not node.is_data for node in nodes)


def _needs_our_formula(node: Node) -> bool:
    """Up to 3.3.3, Biogeme has none for nests. Its later one has no slope at an allocation of 0."""
    positions = [at for nest in node.payload.nests for _, at in nest.members if at is not None]
    has_free_allocation = any(node.args[at].parameters for at in positions)
    return node.op == Op.MEV and (node.payload.template is None or has_free_allocation)


def _is_special(node: Node) -> bool:
    """Whether the node decides how its arguments are traced."""
    if node.op == Op.PRODUCT:
        has_switch = any(arg.is_data and arg.op != Op.CONSTANT for arg in node.args)
        return has_switch and _may_be_undefined(node)
    return node.op in _SPECIAL


@dataclass(frozen=True)
class Scope:
    """The values that the leaves take for one unit."""

    #: Scalars: parameters, data of the current row, the current draws.
    inputs: Mapping[Node, Array]
    #: Vectors over the unit's draws.
    draws: Mapping[Node, Array]
    #: Vectors over a person's rows, padded with a valid row, and which of them are real.
    history: Mapping[Node, Array]
    observed: Array
    #: Those of weighted points.
    draw_weights: Array | float = 1.0
    _known: dict[Node, Array] = field(default_factory=dict, init=False)

    def binding(self, values: Mapping[Node, Array]) -> Scope:
        return replace(self, inputs={**self.inputs, **values})

    def trace(self, root: Node) -> Array:
        known = self._known

        def descend(node: Node) -> bool:
            return not (node in known or node in self.inputs or _is_special(node))

        for node in graph.postorder([root], descend):
            if node not in known:
                known[node] = self.inputs[node] if node in self.inputs else self._apply(node)
        return known[root]

    def _apply(self, node: Node) -> Array:
        if node.op in (Op.CONSTANT, Op.SHIFT):
            return jnp.asarray(node.payload if node.op == Op.CONSTANT else 0, dtype=HOST_FLOAT)
        if node.op in (Op.WHEN, Op.SELECT):
            cases = [(self.trace(test) != 0, term) for test, term in graph.branches(node)]
            terms = [jnp.where(taken, self._guarded(taken, term), 0) for taken, term in cases]
            return reduce(operator.add, terms)
        if node.op == Op.PRODUCT and _is_special(node):
            return self._masked_product(node)
        if node.op in graph.OVER_DRAWS:
            return self._integral(node)
        if node.op == Op.PANEL_SUM:
            values = self._map(self.history, len(self.observed), lambda s: s.trace(node.args[0]))
            return jnp.sum(jnp.where(self.observed, jnp.maximum(values, IMPOSSIBLE), 0))
        if node.op == Op.DERIVE:
            function, shift = node.args
            return jax.grad(lambda x: self.binding({shift: x}).trace(function))(self.trace(shift))
        if node.op in graph.CHOICE_MODELS:
            return self._choice(node)
        operands = [self.trace(arg) for arg in node.args]
        if node.op in _OWN_FORMULAS:
            return _OWN_FORMULAS[node.op](*operands)
        return jnp.asarray(apply_formula(node, operands), dtype=HOST_FLOAT)

    def _masked_product(self, node: Node) -> Array:
        """0 where a factor of data is 0, whatever the other factors are there."""
        data = reduce(operator.mul, [self.trace(arg) for arg in node.args if arg.is_data])
        others = graph.multiply(*(arg for arg in node.args if not arg.is_data))
        return data * jnp.where(data != 0, self._guarded(data != 0, others), 0)

    def _choice(self, node: Node) -> Array:
        utilities = []
        for utility, switch in zip(graph.utilities(node), graph.availabilities(node), strict=True):
            if switch is graph.ONE:
                utilities.append(self.trace(utility))
            else:
                available = self.trace(switch) != 0
                utilities.append(jnp.where(available, self._guarded(available, utility), 0))
        choice, others = self.trace(node.args[0]), node.args[1 + 2 * len(utilities) :]
        switches = list(map(self.trace, graph.availabilities(node)))
        # Up to 3.3.4, Biogeme takes an unknown code for the first alternative.
        is_chosen = choice == np.array(node.payload.keys, dtype=HOST_FLOAT)
        is_possible = jnp.any(is_chosen & (jnp.stack(switches) != 0))
        # In 3.3.4, an empty nest has NaN for derivatives. One that nobody would choose has not.
        for nest in (nest for nest in node.payload.nests if nest.parameter is not None):
            is_empty = reduce(operator.and_, [switches[j] == 0 for j, _ in nest.members], True)
            for j, _ in nest.members:
                utilities[j] = jnp.where(is_empty, _NEVER_CHOSEN, utilities[j])
                switches[j] = jnp.where(is_empty, 1, switches[j])
        operands = [choice, *utilities, *switches, *map(self.trace, others)]
        if _needs_our_formula(node):
            names = tuple(
                (graph.parameter if arg.parameters else graph.column)(f'operand {k}')
                for k, arg in enumerate(node.args)
            )
            formula = spelt_out(Node(node.op, names, node.payload))
            assert formula is not None
            value = self.binding(dict(zip(names, operands, strict=True))).trace(formula)
        else:
            value = apply_formula(node, operands)
        return jnp.where(is_possible, jnp.maximum(value, IMPOSSIBLE), IMPOSSIBLE).astype(HOST_FLOAT)

    def _guarded(self, taken: Array, term: Node) -> Array:
        """A term whose derivatives are cut where it is not taken, since 0 × NaN is NaN."""
        if not _may_be_undefined(term):
            return self.trace(term)
        order = graph.postorder([term], lambda node: not (node.is_data or node in self.inputs))
        leaves = {n: self.inputs[n] for n in order if n in self.inputs and not n.is_data}
        cut = {node: jnp.where(taken, x, jax.lax.stop_gradient(x)) for node, x in leaves.items()}
        return self.binding(cut).trace(term)

    def _map(self, vectors: Mapping[Node, Array], size: int, body: Callable[[Scope], Any]) -> Any:
        def at(point: list[Array]) -> Any:
            return body(self.binding(dict(zip(vectors, point, strict=True))))

        return jax.vmap(at, axis_size=size)(list(vectors.values()))

    def _integral(self, node: Node) -> Array:
        if node.payload is None:
            bound = dict(self.draws)
            count = next((len(values) for values in bound.values()), 1)
            weights = np.full(count, 1 / count) * self.draw_weights
        else:
            name, count = node.payload
            points, weights = normal_quadrature(count)
            bound = {Node(Op.RANDOM_VARIABLE, payload=name): jnp.asarray(points, dtype=HOST_FLOAT)}

        values = self._map(bound, count, lambda scope: list(map(scope.trace, node.args)))
        if node.op in graph.INTEGRALS:
            return jnp.sum(values[0] * weights.astype(HOST_FLOAT))
        both = _scaled_sum(values[0], values[1], weights.astype(HOST_FLOAT))
        for op, value in zip((Op.SCALED_MEAN, Op.DRAW_PEAK), both, strict=True):
            self._known[Node(op, node.args, node.payload)] = value
        return self._known[node]
