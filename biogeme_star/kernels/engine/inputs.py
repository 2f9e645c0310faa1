"""Supply a tape's inputs: parameters, data, linear indices and draws."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample, rows_in_block
from biogeme_star.data.columns import Columns
from biogeme_star.data.problem import Problem
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node
from biogeme_star.graph.numeric import Program
from biogeme_star.kernels.design import Design, DesignBlock
from biogeme_star.kernels.engine.circuit import BY_DRAW, BY_ROW, DRAW
from biogeme_star.kernels.engine.instructions import Space
from biogeme_star.kernels.engine.interpreter import interpreter
from biogeme_star.kernels.engine.tape import SCALARS, Tape
from biogeme_star.kernels.engine.translation import DRAW_WEIGHTS, Translation
from biogeme_star.kernels.engine.workspace import Memory, Workspace
from biogeme_star.kernels.quadrature import normal_quadrature
from biogeme_star.memory import available_memory
from biogeme_star.threads import in_background

# Measured by benchmarks/floor.py: the time of an addition, and of NumPy's on a design cell.
_NANOSECONDS, _DESIGN_NANOSECONDS = 0.2, 2.0
# A block of this many additions takes some milliseconds, so that threads finish together.
_MOST_BLOCK_EFFORT = 6e7
# Python's own work for a block grows with the tape, so a longer one gets larger blocks.
_USUAL_LINES = 6000
_LEAST_BLOCK_ROWS = 512
# Threads wait for each other between blocks. So beyond this many, blocks grow up to this factor.
_ENOUGH_BLOCKS, _MOST_GROWTH = 64, 4


def start_compiling(threads: int) -> None:
    interpreter.assembly()
    in_background(interpreter.compiled, threads)


@dataclass(frozen=True, eq=False)
class Sources:
    """What some tapes read."""

    indices: list[Mapping[str, Node]]
    quadrature_points: int | None
    #: The data nodes without a column, and their values.
    numbers: dict[Node, float]
    #: Those that are neither a plain column nor part of an index.
    derived: list[Node]

    @classmethod
    def of(cls, translation: Translation, tapes: Sequence[Tape]) -> 'Sources':
        names = [name for tape in tapes for own in tape.inputs.values() for name in own]
        data = [n for n in dict.fromkeys(names) if isinstance(n, Node) and n.is_data]
        numbers = [node for node in data if 'column' not in node.kinds]
        known = {node for index in translation.indices for node in index.values()}.union(numbers)
        return cls(
            translation.indices,
            translation.quadrature_points,
            dict(zip(numbers, map(float, Program(numbers)({})), strict=True)),
            [node for node in data if node not in known and node.op != 'column'],
        )


class Inputs:
    def __init__(self, problem: Problem, sources: Sources, threads: int, keep: bool) -> None:
        self._problem, self._sources, self._memory = problem, sources, Memory()
        self._positions = {name: position for position, name in enumerate(problem.model.names)}
        self.design = Design(sources.indices, problem, threads, keep)
        self._derived = Columns(problem.table, sources.derived, threads, keep)

    def _draws(self, draws: int | None) -> int:
        return self._sources.quadrature_points or draws or self._problem.number_of_draws

    def _effort(self, tape: Tape, draws: int | None) -> float:
        """For one row."""
        table = self._problem.table
        return sum(
            effort
            * (self._draws(draws) if level & BY_DRAW else 1)
            * (1 if level & BY_ROW else table.units / table.rows)
            for level, effort in tape.effort.items()
            if level
        )

    def work(self, tape: Tape) -> float:
        """For one unit, in the nanoseconds of ``Cost``."""
        table, columns = self._problem.table, len(self.design.columns)
        by_row = _NANOSECONDS * self._effort(tape, None) + _DESIGN_NANOSECONDS * columns
        return by_row * table.rows / table.units

    def block_rows(self, tape: Tape, sample: Sample) -> int:
        table = self._problem.table
        variables = sum(name != DRAW_WEIGHTS for name in tape.inputs[Space.DRAWS])
        draws = variables * self._draws(sample.draws) * table.units / table.rows
        by_unit = tape.slots[Space.UNIT] * table.units / table.rows
        cells = len(self.design.columns) + tape.slots[Space.ROW] + by_unit
        rows = max(rows_in_block(cells), _LEAST_BLOCK_ROWS)
        effort = _MOST_BLOCK_EFFORT * max(1, len(tape.code) / _USUAL_LINES)
        busy = int(effort / (self._effort(tape, sample.draws) or 1))
        usual = max(1, min(rows_in_block(draws), max(busy, 0 if draws else _LEAST_BLOCK_ROWS)))
        even = len(sample) * table.rows // table.units // _ENOUGH_BLOCKS
        return min(rows, max(usual, min(even, _MOST_GROWTH * usual)))

    def check_memory(self, tape: Tape, threads: int) -> None:
        """A unit is worked out whole, with all its rows and draws."""
        longest, slots = int(self._problem.table.lengths.max()), tape.slots
        by_draw = 10 * threads * (slots[Space.POINT] * longest + slots[Space.DRAW])
        if (needed := by_draw * self._draws(None)) > (available := available_memory()):
            raise ModelError(
                f'A history of {longest} rows with {self._draws(None)} draws needs '
                f'{needed / 1e9:.1f} GB on {threads} threads, and {available / 1e9:.1f} GB are '
                f'free. At most number_of_draws={available // by_draw} would fit.'
            )

    def load(
        self, tape: Tape, block: Sample, by_draw: bool = False
    ) -> tuple[Workspace, DesignBlock]:
        """A workspace with all but the parameters. It keeps each draw's output if ``by_draw``."""
        table, units = self._problem.table, block.selector
        lengths, draws, rows = table.lengths[units], self._draws(block.draws), table.rows_of(units)
        # Weights of 1, and an output that nobody reads, need not pass through memory.
        pinned = [] if by_draw or DRAW not in tape.outputs else [tape.outputs[DRAW].start]
        if block.points is None and DRAW_WEIGHTS in tape.inputs[Space.DRAWS]:
            pinned.append(tape.inputs[Space.DRAWS].index(DRAW_WEIGHTS))
        workspace, x = Workspace(tape, lengths, draws, self._memory, pinned), self.design[rows]
        tables, derived = workspace.tables, self._derived[rows]

        def data(node: Node) -> Floats:
            if node.op == 'column':
                return table.columns[node.payload][rows]
            if node in self._derived.positions:
                return derived[self._derived.positions[node]]
            return x.columns[self.design.columns.positions[node]]

        numbers = self._sources.numbers
        tables[SCALARS][: len(tape.inputs[SCALARS]), 0] = [
            name if isinstance(name, float) else draws if name == 'draws' else numbers.get(name, 0)  # type: ignore[call-overload]
            for name in tape.inputs[SCALARS]
        ]
        first_rows = slice(None) if table.starts is None else workspace.starts[:-1]
        for area, selector in ((Space.UNIT, first_rows), (Space.ROW, slice(None))):
            for target, name in zip(tables[area], tape.inputs[area], strict=False):
                if isinstance(name, Node):
                    target[:] = data(name)[selector]
                elif isinstance(name, str):
                    target[:] = block.weights if name == 'weight' else lengths
        for target, name in zip(tables[Space.DRAWS], tape.inputs[Space.DRAWS], strict=False):
            self._fill_draws(target, name, block)
        return workspace, x

    def _fill_draws(self, target: Floats, name: Hashable, block: Sample) -> None:
        draws, points = self._draws(block.draws), block.points
        if name == DRAW_WEIGHTS:
            if points is None:
                target[0] = 1
            else:
                target[:, :draws] = points.weights
        elif not (isinstance(name, Node) and name.op == 'draw'):
            nodes, weights = normal_quadrature(draws)
            target[:, :draws] = nodes if isinstance(name, Node) else weights
        elif points is None:
            self._problem.draws[name.payload].fill(target, block.selector, draws)
        else:
            target[:, :draws] = points.values[name.payload]

    def run(self, workspace: Workspace, x: DesignBlock, theta: Floats) -> None:
        tables, inputs, indices = workspace.tables, workspace.tape.inputs, x.indices(theta)
        for slot, name in enumerate(inputs[SCALARS]):
            if isinstance(name, Node) and name.op == 'parameter':
                tables[SCALARS][slot, 0] = theta[self._positions[name.payload]]
        for area in (Space.UNIT, Space.ROW):
            for slot, name in enumerate(inputs[area]):
                if isinstance(name, int):
                    tables[area][slot] = indices[name]
        workspace.run()
