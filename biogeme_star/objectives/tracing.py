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

from biogeme_star.host.formulas import HOST_FLOAT, apply_formula
from biogeme_star.model import graph
from biogeme_star.model.graph import Node

#: Biogeme's log probability of an impossible choice.
IMPOSSIBLE = -1e30
_BINDING = frozenset({'monte_carlo', 'integrate', 'panel_sum', 'derive'})
_SKIPPING = graph.CHOICE_MODELS | {'when', 'select'}
_SINGULAR = frozenset({'log', 'logzero', 'divide', 'power', 'power_constant', 'boxcox', 'foreign'})


def _is_log_of_trajectory(node: Node) -> bool:
    return node.op == 'log' and 'panel_sum' in node.kinds


def _is_special(node: Node) -> bool:
    return node.op in _BINDING or node.op in _SKIPPING or _is_log_of_trajectory(node)


@dataclass(frozen=True)
class Scope:
    """The values that the leaves take for one unit."""

    #: Scalars: parameters, data of the current row, the current draws.
    inputs: Mapping[Node, Array]
    #: Vectors over the unit's draws.
    draws: Mapping[Node, Array]
    numerically_safe: bool
    #: Vectors over a person's rows, padded with a valid row, and which of them are real.
    history: Mapping[Node, Array] = field(default_factory=dict)
    observed: Array | None = None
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
        if node.op == 'constant':
            return jnp.asarray(node.payload, dtype=HOST_FLOAT)
        if node.op in ('when', 'select'):
            cases = [(self.trace(test) != 0, term) for test, term in graph.branches(node)]
            terms = [jnp.where(taken, self._guarded(taken, term), 0) for taken, term in cases]
            return reduce(operator.add, terms)
        if node.op in ('monte_carlo', 'integrate'):
            values, weights = self._over_draws(node, lambda scope: scope.trace(node.args[0]))
            return jnp.sum(values * weights)
        if node.op == 'panel_sum':
            assert self.observed is not None
            values = self._map(self.history, len(self.observed), lambda s: s.trace(node.args[0]))
            return jnp.sum(jnp.where(self.observed, jnp.maximum(values, IMPOSSIBLE), 0))
        if node.op == 'derive':
            function, leaf = node.args
            return jax.grad(lambda x: self.binding({leaf: x}).trace(function))(self.trace(leaf))
        if _is_log_of_trajectory(node):
            mantissa, exponent = self._scaled(node.args[0])
            return jnp.log(mantissa) + exponent
        operands = self._operands(node)
        if node.op in ('sum', 'product'):
            return reduce(operator.add if node.op == 'sum' else operator.mul, operands)
        if node.op == 'truncate':
            return jnp.trunc(operands[0])
        return jnp.asarray(apply_formula(node, operands, self.numerically_safe), dtype=HOST_FLOAT)

    def _operands(self, node: Node) -> list[Array]:
        if node.op not in graph.CHOICE_MODELS:
            return [self.trace(arg) for arg in node.args]
        utilities = []
        for utility, switch in zip(graph.utilities(node), graph.availabilities(node), strict=True):
            if switch is graph.ONE:
                utilities.append(self.trace(utility))
            else:
                available = self.trace(switch) != 0
                utilities.append(jnp.where(available, self._guarded(available, utility), 0))
        others = node.args[1 + len(utilities) :]
        return [self.trace(node.args[0]), *utilities, *map(self.trace, others)]

    def _guarded(self, taken: Array, term: Node) -> Array:
        """A term whose derivatives are cut where it is not taken, since 0 × NaN is NaN."""
        order = graph.postorder([term], lambda node: node.parameters)
        if not any(node.op in _SINGULAR and node.parameters for node in order):
            return self.trace(term)
        leaves = {node: self.inputs[node] for node in order if node.op == 'parameter'}
        cut = {node: jnp.where(taken, x, jax.lax.stop_gradient(x)) for node, x in leaves.items()}
        return self.binding(cut).trace(term)

    def _map(self, vectors: Mapping[Node, Array], size: int, body: Callable[[Scope], Any]) -> Any:
        def at(point: list[Array]) -> Any:
            return body(self.binding(dict(zip(vectors, point, strict=True))))

        return jax.vmap(at, axis_size=size)(list(vectors.values()))

    def _over_draws(self, node: Node, body: Callable[[Scope], Any]) -> tuple[Any, Array]:
        """``body`` at each draw or quadrature point (first axis), and the points' weights."""
        if node.op == 'integrate':
            name, count = node.payload
            points, weights = np.polynomial.hermite_e.hermegauss(count)
            bound = {Node('random_variable', payload=name): jnp.asarray(points, dtype=HOST_FLOAT)}
        else:
            bound = dict(self.draws)
            weights = np.ones(next((len(values) for values in bound.values()), 1))
        values = self._map(bound, len(weights), body)
        return values, jnp.asarray(weights / weights.sum(), dtype=HOST_FLOAT)

    def _scaled(self, node: Node) -> tuple[Array, Array]:
        """The node as mantissa × exp(exponent): a long trajectory underflows otherwise."""
        one = jnp.ones((), dtype=HOST_FLOAT)
        if 'panel_sum' not in node.kinds:
            return self.trace(node), 0 * one
        if node.op == 'exp':
            return one, self.trace(node.args[0])
        if node.op == 'product':
            mantissas, exponents = zip(*map(self._scaled, node.args), strict=True)
            return reduce(operator.mul, mantissas), reduce(operator.add, exponents)
        if node.op == 'sum':
            pairs, weights = jnp.array([self._scaled(arg) for arg in node.args]), one
            mantissa, exponent = pairs.T
        elif node.op in ('monte_carlo', 'integrate'):
            pairs, weights = self._over_draws(node, lambda scope: scope._scaled(node.args[0]))
            mantissa, exponent = pairs
        else:
            return self.trace(node), 0 * one
        peak = jax.lax.stop_gradient(jnp.max(exponent))
        return jnp.sum(weights * mantissa * jnp.exp(exponent - peak)), peak


def points_per_row(root: Node, number_of_draws: int) -> int:
    """At about how many draws and quadrature points a row is evaluated."""
    quadratures = dict(node.payload for node in graph.find([root], 'integrate'))
    return number_of_draws * math.prod(quadratures.values())
