"""The design columns of some linear indices, and the chain rule through them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.columns import Columns
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node

# Pairs are taken in batches of this many cells, which stay in a core's cache.
_BATCH_CELLS = 2**15
# The time of BLAS for one entry of an outer product, over that of NumPy for a cell.
_BLAS_SHARE = 0.04


class Pair(NamedTuple):
    """A second derivative for an index, and for another index or else for a parameter."""

    first: int
    other: int
    is_index: bool


@dataclass(frozen=True)
class _Group:
    """The parameters that enter exactly the same indices."""

    indices: Integers
    #: Where the group's parameters lie once the parameters are sorted by group.
    slots: slice
    #: Where its (indices × parameters) columns lie in the design.
    columns: slice


class _Alike(NamedTuple):
    """Pairs whose sides have the same widths. A parameter's side has no columns."""

    numbers: Integers
    left: Integers
    right: Integers
    #: For each pair, where its products lie in the flat matrix, and 1/2 if its sides are the same.
    places: Integers
    factors: Floats


def _compact(positions: Integers) -> slice | Integers:
    consecutive = (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if consecutive else positions


class Design:
    """One column for each parameter of each index, and none for the zeros.

    Grouping the parameters makes every product a dense one, whether the model has a few
    alternatives with their own parameters or hundreds that share them.
    """

    def __init__(
        self,
        indices: Sequence[Mapping[str, Node]],
        pairs: Sequence[Pair],
        problem: Problem,
        threads: int,
        keep: bool,
    ) -> None:
        names = problem.model.names
        occurrences = defaultdict(list)
        for number, index in enumerate(indices):
            for name in index:
                occurrences[name].append(number)
        members = defaultdict(list)
        for position, name in enumerate(names):
            if name in occurrences:
                members[tuple(occurrences[name])].append(position)

        self.groups: list[_Group] = []
        order: list[int] = []
        terms: list[tuple[int, int]] = []
        for numbers, positions in members.items():
            slots = slice(len(order), len(order) + len(positions))
            columns = slice(len(terms), len(terms) + len(numbers) * len(positions))
            self.groups.append(_Group(np.array(numbers), slots, columns))
            order += positions
            terms += [(number, k) for number in numbers for k in positions]

        self.order, self.shape = np.array(order, dtype=np.intp), (len(indices), len(names))
        self.alike = self._by_widths(pairs, terms)
        self._columns = Columns(
            problem.table, [indices[j][names[k]] for j, k in terms], threads, keep
        )
        #: The line of each node in a block's ``columns``.
        self.positions = self._columns.positions
        #: The numbers in a row, and the work of a product of two rows, in those of one number.
        self.cells, self.product_work = len(terms), _BLAS_SHARE * len(order) ** 2

    def _by_widths(self, pairs: Sequence[Pair], terms: list[tuple[int, int]]) -> list[_Alike]:
        lines, found = defaultdict(list), defaultdict(list)
        for line, (index, _) in enumerate(terms):
            lines[index].append(line)
        for number, (index, other, is_index) in enumerate(pairs):
            left, right = lines[index], lines[other] if is_index else []
            columns = [terms[line][1] for line in right] if is_index else [other]
            places = [[terms[line][1] * self.shape[1] + k for k in columns] for line in left]
            if left and columns:
                own = number, left, right, places, 0.5 if right is left else 1.0
                found[len(left), len(right)].append(own)
        return [_Alike(*map(np.array, zip(*own, strict=True))) for own in found.values()]

    def __getitem__(self, rows: slice | Integers) -> 'DesignBlock':
        return DesignBlock(self, self._columns[rows])


class DesignBlock:
    """Some rows of a design. Rows are the last axis, and slopes are by index and row."""

    def __init__(self, design: Design, columns: Floats) -> None:
        self._design = design
        self.columns, self._rows = columns, columns.shape[1]
        self._parts = [
            (group, columns[group.columns].reshape(len(group.indices), -1, self._rows))
            for group in design.groups
        ]

    def _in_model_order(self, by_slot: Floats) -> Floats:
        result = np.zeros((self._design.shape[1], *by_slot.shape[1:]))
        result[self._design.order] = by_slot
        return result

    def indices(self, theta: Floats) -> Floats:
        """V = Xθ, of shape (indices, rows)."""
        by_slot = theta[self._design.order]
        result = np.zeros((self._design.shape[0], self._rows))
        for group, x in self._parts:
            result[_compact(group.indices)] += by_slot[group.slots] @ x
        return result

    def gradient(self, slopes: Floats) -> Floats:
        """Σ_rows Σ_j slopes_j·X_j."""
        parts = [(x @ slopes[group.indices, :, None]).sum(axis=0) for group, x in self._parts]
        return self._in_model_order(np.concatenate([np.zeros((0, 1)), *parts])[:, 0])

    def _combined(self, slopes: Floats) -> Floats:
        result = np.empty((len(self._design.order), self._rows))
        for group, x in self._parts:
            if len(x) == 1:
                np.multiply(x[0], slopes[group.indices[0]], out=result[group.slots])
            else:
                np.einsum('jkn,jn->kn', x, slopes[group.indices], out=result[group.slots])
        return result

    def scores(self, slopes: Floats, starts: Integers | None = None) -> Floats:
        """Σ_j slopes_j·X_j by parameter and row, or summed over runs that begin at ``starts``."""
        by_row = self._combined(slopes)
        return self._in_model_order(
            by_row if starts is None else np.add.reduceat(by_row, starts, 1)
        )

    def gram(self, slopes: Floats) -> Floats:
        """The sum of the outer products of the rows' ``scores``."""
        combined = self._combined(slopes)
        return self._in_model_order(self._in_model_order(combined @ combined.T).T)

    def half_hessian(self, entries: Floats) -> Floats:
        """From the design's pairs, by pair and row. The whole is this plus its transpose."""
        size = self._design.shape[1]
        half = np.zeros(size * size)
        for alike in self._design.alike:
            count = max(1, _BATCH_CELLS // (alike.left.shape[1] * self._rows))
            for first in range(0, len(alike.numbers), count):
                part = slice(first, first + count)
                x, factors = self._lines(alike.left[part]), alike.factors[part]
                own = entries[_compact(alike.numbers[part])][:, None]
                if alike.right.size:
                    own = own * (x if (factors < 1).all() else self._lines(alike.right[part]))
                products = x @ own.transpose(0, 2, 1) * factors[:, None, None]
                np.add.at(half, alike.places[part].ravel(), products.ravel())
        return half.reshape(size, size)

    def _lines(self, lines: Integers) -> Floats:
        return self.columns[_compact(lines.ravel())].reshape(*lines.shape, -1)
