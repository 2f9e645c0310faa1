"""The design columns of some linear indices, and the chain rule through them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.columns import Columns
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node


@dataclass(frozen=True)
class _Group:
    """The parameters that enter exactly the same indices."""

    indices: Integers
    #: Where the group's parameters lie once the parameters are sorted by group.
    slots: slice
    #: Where its (indices × parameters) columns lie in the design.
    columns: slice


@dataclass(frozen=True)
class _Overlap:
    """The indices that two groups share, and their positions in each."""

    first: int
    second: int
    indices: Integers
    in_first: slice | Integers
    in_second: slice | Integers


def _compact(positions: Integers) -> slice | Integers:
    consecutive = positions[-1] - positions[0] + 1 == len(positions)
    return slice(positions[0], positions[-1] + 1) if consecutive else positions


class Design:
    """One column for each parameter of each index, and none for the zeros.

    Grouping the parameters makes every product a dense one, whether the model has a few
    alternatives with their own parameters or hundreds that share them.
    """

    def __init__(
        self, indices: Sequence[Mapping[str, Node]], problem: Problem, threads: int, keep: bool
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
        nodes: list[Node] = []
        for numbers, positions in members.items():
            slots = slice(len(order), len(order) + len(positions))
            columns = slice(len(nodes), len(nodes) + len(numbers) * len(positions))
            self.groups.append(_Group(np.array(numbers), slots, columns))
            order += positions
            nodes += [indices[number][names[k]] for number in numbers for k in positions]
        self.overlaps: list[_Overlap] = []
        for (a, first), (b, second) in combinations_with_replacement(enumerate(members), 2):
            if not set(first).isdisjoint(second):
                shared, in_a, in_b = np.intersect1d(first, second, return_indices=True)
                self.overlaps.append(_Overlap(a, b, shared, _compact(in_a), _compact(in_b)))
        self.order = np.array(order, dtype=np.intp)
        self.number_of_indices = len(indices)
        self.number_of_parameters = len(names)
        self.columns = Columns(problem.table, nodes, threads, keep)

    def __getitem__(self, rows: slice | Integers) -> 'DesignBlock':
        return DesignBlock(self, self.columns[rows])

    def vector(self, by_slot: Floats) -> Floats:
        """Entries or lines in the order of the groups, put back in the model's order."""
        result = np.zeros((self.number_of_parameters, *by_slot.shape[1:]))
        result[self.order] = by_slot
        return result

    def matrix(self, by_slot: Floats) -> Floats:
        result = np.zeros((self.number_of_parameters,) * 2)
        result[np.ix_(self.order, self.order)] = by_slot
        return result


class DesignBlock:
    """Some rows of a design. Rows are the last axis, and parameters are in group order."""

    def __init__(self, design: Design, columns: Floats) -> None:
        self._design = design
        self.columns, self._rows = columns, columns.shape[1]
        self._slots = len(design.order)
        self._parts = [
            (group, columns[group.columns].reshape(len(group.indices), -1, self._rows))
            for group in design.groups
        ]

    def indices(self, theta: Floats) -> Floats:
        """V = Xθ, of shape (indices, rows)."""
        by_slot = theta[self._design.order]
        result = np.zeros((self._design.number_of_indices, self._rows))
        for group, x in self._parts:
            result[_compact(group.indices)] += by_slot[group.slots] @ x
        return result

    def gradient(self, slopes: Floats) -> Floats:
        """Σ_rows Σ_j slopes_j·X_j."""
        parts = [(x @ slopes[group.indices, :, None]).sum(axis=0) for group, x in self._parts]
        return np.concatenate([np.zeros((0, 1)), *parts])[:, 0]

    def combine(self, slopes: Floats) -> Floats:
        """Σ_j slopes_j·X_j for each row, of shape (parameters, rows)."""
        result = np.empty((self._slots, self._rows))
        for group, x in self._parts:
            if len(x) == 1:
                np.multiply(x[0], slopes[group.indices[0]], out=result[group.slots])
            else:
                np.einsum('jkn,jn->kn', x, slopes[group.indices], out=result[group.slots])
        return result

    def diagonal_sandwich(self, weights: Floats) -> Floats:
        """Σ_rows Σ_j weights_j·X_j·X_jᵀ."""
        result = np.zeros((self._slots, self._slots))
        for overlap in self._design.overlaps:
            (first, x), (second, y) = self._parts[overlap.first], self._parts[overlap.second]
            weighted = x[overlap.in_first] * weights[overlap.indices, None, :]
            product = (weighted @ y[overlap.in_second].transpose(0, 2, 1)).sum(axis=0)
            result[first.slots, second.slots] = product
            result[second.slots, first.slots] = product.T
        return result

    def by_index(self) -> list[tuple[Integers, Floats]]:
        """For each index, the positions of its parameters in the model, and their columns."""
        pieces: list[list[tuple[Integers, Floats]]] = [
            [] for _ in range(self._design.number_of_indices)
        ]
        for group, x in self._parts:
            for index, columns in zip(group.indices, x, strict=True):
                pieces[index].append((self._design.order[group.slots], columns))
        return [
            (np.concatenate([k for k, _ in own]), np.concatenate([x for _, x in own]))
            for own in pieces
        ]
