"""Linear indices: differentiate only what remains of the model, then use the chain rule."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from biogeme_star.arrays import Floats
from biogeme_star.compilation import Compilations
from biogeme_star.errors import NotApplicable
from biogeme_star.host.formulas import HOST_FLOAT
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.linear import split_indices
from biogeme_star.model.numeric import tabulate
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.base import (
    Cost,
    Evaluation,
    Need,
    Objective,
    Sample,
    weighted_outer_product,
)
from biogeme_star.objectives.design import Design, DesignBlock
from biogeme_star.objectives.tracing import Scope, points_per_row

# With a few dozen indices their Hessian is cheap, however few the parameters.
_FEW_INDICES = 40


class IndexObjective(Objective):
    path = 'linear indices'
    precision = float(np.finfo(HOST_FLOAT).eps)

    def __init__(self, problem: Problem, threads: int) -> None:
        model, root = problem.model, problem.model.log_likelihood
        if problem.table.starts is not None:
            raise NotApplicable('the database is a panel')
        if 'derive' in root.kinds:
            raise NotApplicable('the model uses Derive')
        self._remainder, indices = split_indices(root, model.affine_forms)
        count, parameters = len(indices), len(model.names)
        points = points_per_row(root, problem.number_of_draws)
        if count > (max(parameters, _FEW_INDICES) if points == 1 else parameters):
            raise NotApplicable(f'it has {count} linear indices for {parameters} parameters')

        self.threads = threads
        self._problem = problem
        self._placeholders = list(indices)
        self._design = Design(list(indices.values()), problem, threads)
        self._inputs = graph.data_inputs([self._remainder])
        self._data = tabulate(self._inputs, problem.table, model.numerically_safe, threads)
        self._compilations = Compilations()

        columns = len(self._design.columns)
        affordable = min(2**18 // (points * count**2), 2**19 // columns)
        size = int(np.clip(min(affordable, 2 * problem.table.rows - 1), 1, 4096))
        self.block_size = 1 << (size.bit_length() - 1)
        order = graph.postorder([self._remainder], lambda node: not node.is_data)
        remainder = 10.0 * points * sum(len(node.args) for node in order)
        gradient = columns + remainder
        chain_rule = count * columns + 0.04 * columns * parameters
        self.cost = Cost(gradient, gradient + count * remainder + chain_rule)

    def _row_value(self, indices: list[Array], data: list[Array], draws: list[Array]) -> Array:
        inputs = dict(zip(self._placeholders + self._inputs, indices + data, strict=True))
        leaves = [Node('draw', payload=name) for name in self._problem.draws]
        scope = Scope(
            inputs, dict(zip(leaves, draws, strict=True)), self._problem.model.numerically_safe
        )
        return scope.trace(self._remainder)

    def _slopes(self, indices: Array, data: Array, draws: list[Array]) -> tuple[Array, Array]:
        function = jax.vmap(jax.value_and_grad(self._row_value))
        values, slopes = function(list(indices), list(data), draws)
        return values, jnp.stack(slopes)

    def _curvatures(self, indices: Array, data: Array, draws: list[Array]) -> Array:
        def along(direction: Array) -> Array:
            tangent = jnp.broadcast_to(direction[:, None], indices.shape)
            result: Array = jax.jvp(
                lambda x: self._slopes(x, data, draws)[1], (indices,), (tangent,)
            )[1]
            return result

        return jax.vmap(along)(jnp.eye(len(indices), dtype=HOST_FLOAT))

    def _arguments(self, indices: Floats, block: Sample) -> tuple[Any, ...]:
        """The block padded to the compiled size with copies of its last row."""

        def padded(values: Floats, axis: int) -> Any:
            if len(block) < self.block_size:
                values = values.take(np.arange(self.block_size), axis=axis, mode='clip')
            return values.astype(HOST_FLOAT, copy=False)

        rows = block.selector
        draws = [padded(values[rows], 0) for values in self._problem.draws.values()]
        return padded(indices, 1), padded(self._data[:, rows], 1), draws

    def _compiled(self, function: Callable[..., Any]) -> Future[Callable[..., Any]]:
        def example() -> tuple[Any, ...]:
            one_row = Sample(np.zeros(1, dtype=np.intp), np.ones(1))
            return self._arguments(np.zeros((len(self._placeholders), 1)), one_row)

        return self._compilations.start(function.__name__, function, example)

    def prepare(self, need: Need) -> None:
        self._compiled(self._slopes)
        if Need.HESSIAN in need:
            self._compiled(self._curvatures)

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...], rows: int) -> Any:
        results = self._compiled(function).result()(*arguments)
        return jax.tree.map(lambda part: np.asarray(part, dtype=np.float64)[..., :rows], results)

    def _block(self, theta: Floats, block: Sample) -> tuple[DesignBlock, tuple[Any, ...]]:
        x = self._design[block.selector]
        return x, self._arguments(x.indices(theta), block)

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self._run(self._slopes, self._block(theta, block)[1], len(block))[0]

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        design, weights = self._design, block.weights
        x, arguments = self._block(theta, block)
        values, slopes = self._run(self._slopes, arguments, len(block))
        hessian = bhhh = None
        if Need.HESSIAN in need:
            curvatures = self._run(self._curvatures, arguments, len(block))
            hessian = design.matrix(x.sandwich(curvatures * weights))
        if Need.BHHH in need:
            bhhh = design.matrix(weighted_outer_product(x.combine(slopes), weights))
        gradient = design.vector(x.gradient(slopes * weights))
        return Evaluation(float(values @ weights), gradient, hessian, bhhh)
