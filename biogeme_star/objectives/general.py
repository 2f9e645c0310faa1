"""Any model, through Biogeme's formulas and automatic differentiation."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from biogeme_star.arrays import Floats, Integers
from biogeme_star.compilation import QUICK, Compilations
from biogeme_star.host.formulas import HOST_FLOAT
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.base import (
    Cost,
    Evaluation,
    Need,
    Objective,
    Sample,
    weighted_outer_product,
)
from biogeme_star.objectives.tracing import Scope, points_per_row

_FEW_UNITS = 32


class _Batch(NamedTuple):
    """Units on the first axis of each array, padded to a fixed number with a valid unit."""

    #: One array of shape (units, rows of a unit) for each variable.
    columns: list[Any]
    observed: Any
    draws: list[Any]


class GeneralObjective(Objective):
    """Every call has one of a few fixed shapes, because a new shape means a new compilation."""

    path = "Biogeme's evaluator"
    precision = float(np.finfo(HOST_FLOAT).eps)

    def __init__(self, problem: Problem, threads: int) -> None:
        self.threads = threads
        self._problem = problem
        self._root = problem.model.log_likelihood
        self._variables = graph.find([self._root], 'column')
        self._compilations = Compilations()
        self._points = points_per_row(self._root, problem.number_of_draws)
        operations = len(graph.postorder([self._root]))
        gradient = 3.0 * operations * self._points * problem.table.rows / problem.table.units
        self.cost = Cost(gradient, gradient * (1 + len(problem.model.names)))
        self.block_size = 4096

    @cached_property
    def _padded_lengths(self) -> Integers:
        """Each unit's number of rows after padding. Lengths within a factor of 4 share one."""
        lengths = self._problem.table.lengths
        if self._problem.table.starts is None:
            return lengths
        classes = (np.log2(lengths.max() / lengths) // 2).astype(np.intp)
        longest = np.zeros(classes.max() + 1, dtype=np.intp)
        np.maximum.at(longest, classes, lengths)
        return longest[classes]

    def _batch_size(self, length: int, directions: int = 1) -> int:
        """A power of 2 that keeps a batch's intermediate arrays about the size of the cache."""
        affordable = 2**16 // (length * self._points * directions)
        size = max(1, min(self.block_size, affordable, 2 * self._problem.table.units - 1))
        return 1 << (size.bit_length() - 1)

    def blocks(self, sample: Sample) -> list[Sample]:
        if self._problem.table.starts is None:
            return list(sample.pieces(self._batch_size(1)))
        lengths = self._padded_lengths[sample.units]
        return [
            piece
            for length in np.unique(lengths).tolist()
            for piece in sample[np.flatnonzero(lengths == length)].pieces(self._batch_size(length))
        ]

    def _batch(self, units: Integers, size: int) -> _Batch:
        table = self._problem.table
        units = np.pad(units, (0, size - len(units)), mode='edge')
        periods = np.arange(self._padded_lengths[units[0]])
        observed = periods < table.lengths[units, None]
        rows = table.first_rows(units)[:, None] + periods * observed
        columns = [table.columns[node.payload][rows] for node in self._variables]
        draws = [values[units] for values in self._problem.draws.values()]
        return _Batch(
            [values.astype(HOST_FLOAT, copy=False) for values in columns],
            observed,
            [values.astype(HOST_FLOAT, copy=False) for values in draws],
        )

    def _unit_value(self, theta: list[Array], unit: _Batch) -> Array:
        model = self._problem.model
        history = dict(zip(self._variables, unit.columns, strict=True))
        inputs = dict(zip(map(graph.parameter, model.names), theta, strict=True))
        inputs |= {node: values[0] for node, values in history.items()}
        leaves = [Node('draw', payload=name) for name in self._problem.draws]
        draws = dict(zip(leaves, unit.draws, strict=True))
        scope = Scope(inputs, draws, model.numerically_safe, history, unit.observed)
        return scope.trace(self._root)

    def _values(self, theta: Array, batch: _Batch) -> Array:
        return jax.vmap(self._unit_value, in_axes=(None, 0))(list(theta), batch)

    def _scores(self, theta: Array, batch: _Batch) -> tuple[Array, Array]:
        function = jax.vmap(jax.value_and_grad(self._unit_value), in_axes=(None, 0))
        values, scores = function(list(theta), batch)
        return values, jnp.stack(scores)

    def _hessian(self, theta: Array, batch: _Batch, weights: Array) -> Array:
        def total(parameters: list[Array]) -> Array:
            return jax.vmap(self._unit_value, in_axes=(None, 0))(parameters, batch) @ weights

        return jax.jacfwd(lambda x: jnp.stack(jax.grad(total)(list(x))))(theta)

    def _compiled(
        self, kind: Literal['values', 'scores', 'hessian'], unit: int
    ) -> tuple[Future[Callable[..., Any]], int]:
        """The function for units as long as this one, and its batch size."""
        length, count = int(self._padded_lengths[unit]), len(self._problem.model.names)
        size = self._batch_size(length, count if kind == 'hessian' else 1)
        if kind == 'values':
            size = min(size, _FEW_UNITS)

        def example() -> tuple[Any, ...]:
            arguments = (np.zeros(count, HOST_FLOAT), self._batch(np.array([unit]), size))
            return (*arguments, np.zeros(size, HOST_FLOAT)) if kind == 'hessian' else arguments

        function = getattr(self, f'_{kind}')
        options = QUICK if kind == 'values' else None
        return self._compilations.start((kind, length), function, example, options), size

    def prepare(self, need: Need) -> None:
        for unit in np.unique(self._padded_lengths, return_index=True)[1]:
            self._compiled('scores', unit)
            if Need.HESSIAN in need:
                self._compiled('hessian', unit)

    def _unit_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        function, size = self._compiled('scores', block.units[0])
        results = function.result()(theta.astype(HOST_FLOAT), self._batch(block.units, size))
        values, scores = (np.asarray(part, dtype=np.float64)[..., : len(block)] for part in results)
        return values, scores

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self._unit_scores(theta, block)[0]

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        values, scores = self._unit_scores(theta, block)
        hessian = None
        if Need.HESSIAN in need:
            function, size = self._compiled('hessian', block.units[0])
            hessian = np.zeros((len(theta), len(theta)))
            for piece in block.pieces(size):
                weights = np.pad(piece.weights, (0, size - len(piece))).astype(HOST_FLOAT)
                batch = self._batch(piece.units, size)
                hessian += np.asarray(function.result()(theta.astype(HOST_FLOAT), batch, weights))
        bhhh = weighted_outer_product(scores, block.weights) if Need.BHHH in need else None
        return Evaluation(float(values @ block.weights), scores @ block.weights, hessian, bhhh)

    def spot_check(self) -> tuple[Sample, Callable[[Floats], Floats]]:
        """A few units spread over the table, and a function for their log likelihoods.

        The function is cheap to compile, and compiles in the background.
        """
        units = np.flatnonzero(self._problem.weights)
        lengths = self._padded_lengths[units]
        units = units[lengths == np.bincount(lengths).argmax()]
        function, size = self._compiled('values', units[0])
        units = np.unique(units[np.linspace(0, len(units) - 1, size).astype(np.intp)])

        def values(theta: Floats) -> Floats:
            result = function.result()(theta.astype(HOST_FLOAT), self._batch(units, size))
            return np.asarray(result, dtype=np.float64)[: len(units)]

        return Sample(units, np.ones(len(units))), values
