"""Supply a tape's inputs: parameters, data, linear indices and draws."""

from collections.abc import Hashable

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node
from biogeme_star.kernels.design import Design, DesignBlock
from biogeme_star.kernels.engine.instructions import Space
from biogeme_star.kernels.engine.tape import SCALARS, Tape
from biogeme_star.kernels.engine.translation import Translation
from biogeme_star.kernels.engine.workspace import Memory, Workspace
from biogeme_star.kernels.quadrature import normal_quadrature


class Inputs:
    def __init__(self, problem: Problem, translation: Translation, threads: int) -> None:
        self._problem, self._threads = problem, threads
        self._points = translation.quadrature_points
        self._positions = {name: position for position, name in enumerate(problem.model.names)}
        self._data: dict[Node, Floats] = {}
        self._memory = Memory()
        self.design = Design(translation.indices, problem, threads)

    def tabulate(self, tape: Tape) -> None:
        """Work out, once, the data that the tape reads."""
        table, design = self._problem.table, self.design
        names = [name for area in (SCALARS, Space.UNIT, Space.ROW) for name in tape.inputs[area]]
        nodes = [n for n in names if isinstance(n, Node) and n.is_data and n not in self._data]
        derived = []
        for node in nodes:
            if node in design.positions:
                self._data[node] = design.columns[design.positions[node]]
            elif node.op == 'column' or 'column' not in node.kinds:
                self._data[node] = table.values_of(node)
            else:
                derived.append(node)
        self._data.update(zip(derived, table.tabulate(derived, self._threads), strict=True))

    def draws(self, sample: Sample) -> int:
        return self._points or sample.draws or self._problem.number_of_draws

    def _scalar(self, name: Hashable, theta: Floats, block: Sample) -> float:
        if not isinstance(name, Node):
            return name if isinstance(name, float) else self.draws(block)
        if name.op == 'parameter':
            return theta[self._positions[name.payload]]
        return self._data[name][0] if name.is_data else 0.0

    def load(self, tape: Tape, theta: Floats, block: Sample) -> tuple[Workspace, DesignBlock]:
        table, units = self._problem.table, block.selector
        lengths, draws = table.lengths[units], self.draws(block)
        rows, first_rows = units, units
        if table.starts is not None:
            first_rows = table.starts[units]
            consecutive = slice(first_rows[0], first_rows[-1] + lengths[-1])
            rows = consecutive if isinstance(units, slice) else table.rows_of(units)
        workspace, x = Workspace(tape, lengths, draws, self._memory), self.design[rows]
        tables, indices = workspace.tables, x.indices(theta)

        scalars = [self._scalar(name, theta, block) for name in tape.inputs[SCALARS]]
        tables[SCALARS][: len(scalars), 0] = scalars
        for area, selector in ((Space.UNIT, first_rows), (Space.ROW, rows)):
            for target, name in zip(tables[area], tape.inputs[area], strict=False):
                if isinstance(name, Node):
                    target[:] = self._data[name][selector]
                elif isinstance(name, int):
                    target[:] = indices[name]
                else:
                    target[:] = block.weights if name == 'weight' else lengths
        for target, name in zip(tables[Space.DRAWS], tape.inputs[Space.DRAWS], strict=False):
            if isinstance(name, Node) and name.op == 'draw':
                target[:] = self._problem.draws[name.payload].of(units, draws)
            else:
                points, weights = normal_quadrature(draws)
                target[:] = points if isinstance(name, Node) else weights
        return workspace, x
