"""One component of a mixture: its tables for the kernel, and the factors that they name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.model import graph
from biogeme_star.model.derivative import derivatives
from biogeme_star.model.graph import ONE, Node
from biogeme_star.model.mixture import Component, separate
from biogeme_star.model.numeric import Program
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.choices import check_observed, read_choices
from biogeme_star.objectives.mixture_kernel import (
    ALTERNATIVE,
    DRAW_FACTOR,
    FIRST,
    SECOND,
    Block,
    Tables,
)

Known = Mapping[Node, Any]


def _table(lines: list[tuple[int, ...]]) -> Integers:
    return np.array([line + (0,) * (5 - len(line)) for line in sorted(lines)], np.intp).reshape(
        -1, 5
    )


def _directions(slopes: Integers) -> tuple[Integers, Integers]:
    """Form a row's Hessian by parameter or by (alternative, draw factor): whichever are fewer."""
    pairs, pair_of = np.unique(slopes[:, [ALTERNATIVE, DRAW_FACTOR]], axis=0, return_inverse=True)
    parameters, parameter_of = np.unique(slopes[:, FIRST], return_inverse=True)
    if len(pairs) <= len(parameters):
        expansion = slopes.copy()
        expansion[:, SECOND] = pair_of.ravel()
        return _table([(j, factor, 0, q) for q, (j, factor) in enumerate(pairs)]), expansion
    directions = slopes.copy()
    directions[:, FIRST] = parameter_of
    return directions, _table([(0, 0, 0, k, q) for q, k in enumerate(parameters)])


class CompiledComponent:
    def __init__(self, component: Component, problem: Problem) -> None:
        check_observed(component.logit)
        names, safe = problem.model.names, problem.model.numerically_safe
        by_row, by_draw = {ONE: 0}, {ONE: 0}
        lines: list[list[tuple[int, ...]]] = [[], [], []]
        for j, utility in enumerate(graph.utilities(component.logit)):
            for parameters, node in derivatives(utility, names):
                for draw_factor, row_factor in separate(node).items():
                    draw = by_draw.setdefault(draw_factor, len(by_draw))
                    row = by_row.setdefault(row_factor, len(by_row))
                    lines[len(parameters)].append((j, draw, row, *parameters))
        utilities, slopes, bends = map(_table, lines)
        self.tables = Tables(utilities, slopes, bends, *_directions(slopes))
        shares = dict(derivatives(component.share, names))
        self._share_parameters = list(shares)

        #: The data that the factors read: for each row, and once for each unit.
        self.row_inputs = graph.data_inputs(by_row)
        self.unit_inputs = graph.data_inputs([*by_draw, *shares.values()])
        self.draw_factors = len(by_draw)
        self.alternatives = len(component.logit.payload.keys)
        self._row_factors = Program(list(by_row), safe, self.row_inputs)
        self._draw_factors = Program(list(by_draw), safe, self.unit_inputs)
        self._shares = Program(list(shares.values()), safe, self.unit_inputs)
        self._choices = read_choices(component.logit, problem)

    def block(self, starts: Integers, rows: Integers, by_row: Known, by_unit: Known) -> Block:
        """The kernel's input. Values by unit have shape (units, 1), or (units, draws)."""
        row_values, draw_values = self._row_factors(by_row), self._draw_factors(by_unit)
        row_factors = np.empty((len(row_values), len(rows)))
        for target, values in zip(row_factors, row_values, strict=True):
            target[:] = values
        draws = max(np.shape(values)[-1] if np.ndim(values) else 1 for values in draw_values)
        draw_factors = np.empty((len(starts) - 1, len(draw_values), draws))
        for number, values in enumerate(draw_values):
            draw_factors[:, number] = values
        available = self._choices.available.take(rows, axis=1)
        return Block(starts, self._choices.chosen[rows], available, row_factors, draw_factors)

    def shares(self, by_unit: Known, units: int) -> dict[tuple[int, ...], Floats]:
        """Each unit's share and its derivatives, keyed by the positions of the parameters."""
        values = (np.broadcast_to(value, (units, 1))[:, 0] for value in self._shares(by_unit))
        return dict(zip(self._share_parameters, values, strict=True))
