"""A design whose cells are nearly all 0, as they are with a constant for each of many zones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.design import Design, DesignBlock, Pair
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node
from biogeme_star.graph.numeric import Program

# Sparse products cost this many times more for each cell, and pay from this many parameters on.
_SPARSE_COST, _LEAST_PARAMETERS = 16, 128
# These many rows show the share of zeros, and these many are worked out at once.
_SAMPLED_ROWS, _BLOCK_ROWS = 256, 2**15


def _cells(program: Program, problem: Problem, rows: Integers | slice) -> list[np.ndarray]:
    """The output, the row among these and the value of each cell that is not 0."""
    count, parts = len(problem.table.labels[rows]), []
    with np.errstate(all='ignore'):
        for output, values in program.results(problem.table.columns_of(program, rows)):
            places = np.flatnonzero((values := np.broadcast_to(values, count)) != 0)
            parts.append((np.full(len(places), output), places, values[places]))
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


class SparseDesign:
    """It serves as a ``Design`` does. Its matrix has a line for each index of each row."""

    def __init__(
        self, indices: Sequence[Mapping[str, Node]], pairs: Sequence[Pair], problem: Problem
    ) -> None:
        positions = {name: position for position, name in enumerate(problem.model.names)}
        terms = np.array(
            [(j, positions[name]) for j, index in enumerate(indices) for name in index]
        )
        program, blocks = Program([x for index in indices for x in index.values()]), []
        self.shape, rows = (len(indices), len(positions)), problem.table.rows
        for first in range(0, rows, _BLOCK_ROWS):
            term, row, values = _cells(program, problem, slice(first, first + _BLOCK_ROWS))
            places = row * len(indices) + terms[term, 0], terms[term, 1]
            shape = min(_BLOCK_ROWS, rows - first) * len(indices), len(positions)
            blocks.append(sparse.csr_array((values, places), shape))
        self._matrix, self.positions = sparse.vstack(blocks, 'csr'), dict[Node, int]()
        self.pairs = np.array(pairs, dtype=np.intp).reshape(-1, 3).T
        self.cells = _SPARSE_COST * self._matrix.nnz / rows
        self.product_work = self.cells**2 / _SPARSE_COST

    def __getitem__(self, rows: slice | Integers) -> 'SparseBlock':
        count = self.shape[0]
        if isinstance(rows, slice):
            return SparseBlock(self, self._matrix[rows.start * count : rows.stop * count])
        return SparseBlock(self, self._matrix[(rows[:, None] * count + np.arange(count)).ravel()])


class SparseBlock:
    """``DesignBlock`` explains the methods. The scores are a sparse array."""

    columns = np.zeros((0, 0))

    def __init__(self, design: SparseDesign, matrix: Any) -> None:
        self._design, self._x = design, matrix
        self._firsts = np.arange(0, matrix.shape[0], design.shape[0])

    def indices(self, theta: Floats) -> Floats:
        return (self._x @ theta).reshape(len(self._firsts), -1).T.copy()

    def gradient(self, slopes: Floats) -> Floats:
        return slopes.T.ravel() @ self._x

    def scores(self, slopes: Floats, starts: Integers | None = None) -> Any:
        lines = self._x.shape[0]
        limits = np.append(self._firsts if starts is None else self._firsts[starts], lines)
        return (sparse.csr_array((slopes.T.ravel(), np.arange(lines), limits)) @ self._x).T

    def gram(self, slopes: Floats) -> Floats:
        scores = self.scores(slopes)
        return (scores @ scores.T).toarray()

    def half_hessian(self, entries: Floats) -> Floats:
        (index, other, is_index), (lines, size) = self._design.pairs[..., None], self._x.shape
        # A parameter is one more line, which has a 1 in its own column.
        places = index + self._firsts, np.where(is_index, other + self._firsts, lines + other)
        entries = entries * np.where(is_index & (index == other), 0.5, 1)
        middle = sparse.csr_array(
            (entries.ravel(), tuple(map(np.ravel, places))), (lines, lines + size)
        )
        return (
            self._x.T @ (middle @ sparse.vstack([self._x, sparse.eye_array(size)], 'csr'))
        ).toarray()


Block = DesignBlock | SparseBlock


def design_of(
    indices: Sequence[Mapping[str, Node]],
    pairs: Sequence[Pair],
    problem: Problem,
    threads: int,
    keep: bool,
) -> Design | SparseDesign:
    """``keep`` says whether the rows will be read more than once."""
    if keep and (size := len({name for index in indices for name in index})) >= _LEAST_PARAMETERS:
        rows = np.linspace(0, problem.table.rows - 1, _SAMPLED_ROWS, dtype=np.intp)
        program = Program([x for index in indices for x in index.values()])
        if _SPARSE_COST * len(_cells(program, problem, rows)[0]) < size * len(rows):
            return SparseDesign(indices, pairs, problem)
    return Design(indices, pairs, problem, threads, keep)
