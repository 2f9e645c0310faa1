"""Any model, through Biogeme's formulas and automatic differentiation."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.columns import Columns
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node, Op
from biogeme_star.graph.log_domain import in_log_domain
from biogeme_star.likelihood.objective import (
    Cost,
    Evaluation,
    Need,
    Objective,
    Posterior,
    weighted_outer_product,
)
from biogeme_star.likelihood.reference.compilation import Compilations
from biogeme_star.likelihood.reference.formulas import HOST_FLOAT
from biogeme_star.likelihood.reference.tracing import Scope
from biogeme_star.threads import in_background

# JAX keeps an array for every operation, so a batch must be small to stay in the cache.
_BATCH_POINTS, _MOST_BATCH_UNITS = 2**16, 4096
# In the nanoseconds of ``Cost``: one operation at one point, and its compilation.
_OPERATION_COST, _COMPILATION_COST = 3.0, 2e7


class Batch(NamedTuple):
    """Units on the first axis of each array, padded to a fixed number with a valid unit."""

    #: One array of shape (units, rows of a unit) for each data input.
    inputs: list[Any]
    observed: Any
    draws: list[Any]
    #: ``None`` for the draws themselves.
    draw_weights: Any


class _UnitFormula:
    """A log likelihood as a JAX function of one unit. NumPy works out its data inputs."""

    def __init__(self, problem: Problem, root: Node, threads: int, keep: bool) -> None:
        self._problem, self._root, self._inputs = problem, root, graph.data_inputs([root])
        self._columns = Columns(problem.table, self._inputs, threads, keep)
        self._parameters = list(map(graph.parameter, problem.model.names))
        self._leaves = [
            Node(Op.DRAW, payload=name) for name in problem.model.random_variables or problem.draws
        ]

    def batch(self, sample: Sample, size: int, length: int) -> Batch:
        table = self._problem.table
        units = np.pad(sample.units, (0, size - len(sample)), mode='edge')
        periods = np.arange(length)
        observed = periods < table.lengths[units, None]
        rows = table.first_rows(units)[:, None] + periods * observed
        inputs = self._columns[rows.ravel()].reshape(-1, *rows.shape)
        if sample.points is None:
            draws = [x.of(sample.units, sample.draws) for x in self._problem.draws.values()]
        else:
            *draws, weights = sample.points.arrays()

        def padded(lines: Floats) -> Any:
            longer = np.pad(lines, ((0, size - len(sample)), (0, 0)), 'edge')
            return longer.astype(HOST_FLOAT, copy=False)

        return Batch(
            list(inputs.astype(HOST_FLOAT, copy=False)),
            observed,
            list(map(padded, draws)),
            None if sample.points is None else padded(weights),
        )

    def __call__(self, theta: list[Array], unit: Batch) -> Array:
        history = dict(zip(self._inputs, unit.inputs, strict=True))
        inputs = dict(zip(self._parameters, theta, strict=True))
        inputs |= {node: values[0] for node, values in history.items()}
        draws = dict(zip(self._leaves, unit.draws, strict=True))
        weights = 1.0 if unit.draw_weights is None else unit.draw_weights
        return Scope(inputs, draws, history, unit.observed, weights).trace(self._root)


class GeneralObjective(Objective):
    """Every call has one of a few fixed shapes, because a new shape means a new compilation."""

    path = "Biogeme's evaluator"
    precision = float(np.finfo(HOST_FLOAT).eps)
    # Biogeme's series for a Box-Cox exponent near 0 is off in the fifth digit.
    value_tolerance = 1e-3

    def __init__(self, problem: Problem, threads: int, keep: bool = True) -> None:
        """``keep`` says whether the rows will be read more than once."""
        super().__init__(problem, threads)
        original = problem.model.log_likelihood
        root = in_log_domain(original)
        self._formula = _UnitFormula(problem, root, threads, keep)
        self._compilations = Compilations()
        quadratures = dict(node.payload for node in graph.find([original], Op.INTEGRATE))
        self._quadrature_points = math.prod(quadratures.values())
        operations = len(graph.postorder([root]))
        points = problem.number_of_draws * self._quadrature_points
        gradient = _OPERATION_COST * operations * points * problem.table.rows / problem.table.units
        hessian = gradient * (1 + len(problem.model.names))
        self.cost = Cost(gradient, hessian, _COMPILATION_COST * operations)

    @cached_property
    def _padded_lengths(self) -> Integers:
        """Each unit's number of rows after padding. Lengths within a factor of 4 share one."""
        lengths = self.problem.table.lengths
        if self.problem.table.starts is None:
            return lengths
        classes = (np.log2(lengths.max() / lengths) // 2).astype(np.intp)
        longest = np.zeros(classes.max() + 1, dtype=np.intp)
        np.maximum.at(longest, classes, lengths)
        return longest[classes]

    def _batch_size(self, sample: Sample, length: int, directions: int = 1) -> int:
        """A power of 2."""
        points = self.draws(sample) * self._quadrature_points
        affordable = _BATCH_POINTS // (length * points * directions)
        size = max(1, min(_MOST_BATCH_UNITS, affordable, 2 * self.problem.table.units - 1))
        return 1 << (size.bit_length() - 1)

    def block_rows(self, sample: Sample, need: Need) -> int:
        # In a panel, each length ends on a batch that is partly padding.
        return self._batch_size(sample, 1) * (1 if self.problem.table.starts is None else 16)

    def _batches(self, block: Sample, directions: int = 1) -> Iterator[tuple[Integers, Batch]]:
        """Positions in the block, and their batch."""
        lengths = self._padded_lengths[block.units]
        for length in np.unique(lengths).tolist():
            positions = np.flatnonzero(lengths == length)
            size = self._batch_size(block, length, directions)
            for part in np.split(positions, range(size, len(positions), size)):
                yield part, self._formula.batch(block[part], size, length)

    def _scores(self, theta: Array, batch: Batch) -> tuple[Array, ...]:
        """With each point's share in its unit's likelihood, if the batch has points."""

        def value(parameters: list[Array], weights: Any, unit: Batch) -> Array:
            return self._formula(parameters, unit._replace(draw_weights=weights))

        function = jax.vmap(jax.value_and_grad(value, argnums=(0, 1)), in_axes=(None, 0, 0))
        values, (scores, slopes) = function(list(theta), batch.draw_weights, batch)
        return (
            values,
            jnp.stack(scores),
            *([] if slopes is None else [(slopes * batch.draw_weights).T]),
        )

    def _values(self, theta: Array, batch: Batch) -> Array:
        return jax.vmap(self._formula.__call__, in_axes=(None, 0))(list(theta), batch)

    def _hessian(self, theta: Array, batch: Batch, weights: Array) -> Array:
        def total(parameters: list[Array]) -> Array:
            return jax.vmap(self._formula.__call__, in_axes=(None, 0))(parameters, batch) @ weights

        return jax.jacfwd(lambda x: jnp.stack(jax.grad(total)(list(x))))(theta)

    def prepare(self, need: Need) -> None:
        if Need.HESSIAN in need and not self.problem.model.random_variables:
            units = np.unique(self._padded_lengths, return_index=True)[1]
            few = Sample(np.sort(units), np.ones(len(units)))
            in_background(
                partial(self._block_hessian, self.problem.model.initial, few), self.threads
            )

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        values = np.empty(len(block))
        for part, batch in self._batches(block):
            found = self._compilations.call(self._values, theta.astype(HOST_FLOAT), batch)
            values[part] = np.asarray(found)[: len(part)]
        return values

    def _by_unit(self, theta: Floats, block: Sample) -> list[Floats]:
        shapes = (), (len(theta),), *([(self.draws(block),)] if block.points else [])
        results = [np.empty((*shape, len(block))) for shape in shapes]
        for part, batch in self._batches(block):
            found = self._compilations.call(self._scores, theta.astype(HOST_FLOAT), batch)
            for result, each in zip(results, found, strict=True):
                result[..., part] = np.asarray(each)[..., : len(part)]
        return results

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        values, scores, *_ = self._by_unit(theta, block)
        return values, scores

    def block_posterior(self, theta: Floats, block: Sample) -> Posterior:
        assert block.points is not None
        values, scores, posterior = self._by_unit(theta, block)
        return values, scores, posterior.T, list(block.points.arrays()[:-1])

    def _block_hessian(self, theta: Floats, block: Sample) -> Floats:
        hessian = np.zeros((len(theta), len(theta)))
        for part, batch in self._batches(block, len(theta)):
            weights = np.pad(block.weights[part], (0, len(batch.observed) - len(part)))
            arguments = theta.astype(HOST_FLOAT), batch, weights.astype(HOST_FLOAT)
            hessian += np.asarray(self._compilations.call(self._hessian, *arguments))
        return hessian

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        values, scores = self.block_scores(theta, block)
        hessian = self._block_hessian(theta, block) if Need.HESSIAN in need else None
        bhhh = weighted_outer_product(scores, block.weights) if Need.BHHH in need else None
        return Evaluation(float(values @ block.weights), scores @ block.weights, hessian, bhhh)
