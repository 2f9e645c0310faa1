"""Supply a tape's inputs: parameters, data, linear indices and draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.columns import Columns
from biogeme_star.data.design import Pair
from biogeme_star.data.problem import Problem
from biogeme_star.data.sparse_design import Block, design_of
from biogeme_star.engine.circuit import BY_DRAW, BY_ROW, DRAW, Input, Source
from biogeme_star.engine.instructions import Space
from biogeme_star.engine.interpreter import interpreter
from biogeme_star.engine.tape import SCALARS, Tape
from biogeme_star.engine.translation import Translation
from biogeme_star.engine.workspace import Memory, Workspace
from biogeme_star.errors import ModelError
from biogeme_star.graph import Node, Op
from biogeme_star.graph.numeric import Program
from biogeme_star.graph.quadrature import normal_quadrature
from biogeme_star.memory import available_memory, rows_in_block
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
_DRAW_WEIGHT = Input(Source.DRAW_WEIGHT)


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
    #: The others, except for plain columns.
    derived: list[Node]
    pairs: Sequence[Pair]

    @classmethod
    def of(
        cls, translation: Translation, tapes: Sequence[Tape], pairs: Sequence[Pair] = ()
    ) -> 'Sources':
        inputs = (each for tape in tapes for own in tape.inputs.values() for each in own)
        data = [key for source, key in dict.fromkeys(inputs) if source == Source.DATA]
        numbers = [node for node in data if Op.COLUMN not in node.kinds]
        return cls(
            translation.indices,
            translation.quadrature_points,
            dict(zip(numbers, map(float, Program(numbers)({})), strict=True)),
            [node for node in data if Op.COLUMN in node.kinds and node.op != Op.COLUMN],
            pairs,
        )


class Inputs:
    def __init__(self, problem: Problem, sources: Sources, threads: int, keep: bool) -> None:
        self._problem, self._sources, self._memory = problem, sources, Memory()
        self.design = design_of(sources.indices, sources.pairs, problem, threads, keep)
        derived = [node for node in sources.derived if node not in self.design.positions]
        self._derived = Columns(problem.table, derived, threads, keep)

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
        table, columns = self._problem.table, self.design.cells
        by_row = _NANOSECONDS * self._effort(tape, None) + _DESIGN_NANOSECONDS * columns
        return by_row * table.rows / table.units

    def block_rows(self, tape: Tape, sample: Sample) -> int:
        table = self._problem.table
        variables = sum(each != _DRAW_WEIGHT for each in tape.inputs[Space.DRAWS])
        draws = variables * self._draws(sample.count) * table.units / table.rows
        by_unit = tape.slots[Space.UNIT] * table.units / table.rows
        cells = self.design.cells + tape.slots[Space.ROW] + by_unit
        rows = max(rows_in_block(cells), _LEAST_BLOCK_ROWS)
        effort = _MOST_BLOCK_EFFORT * max(1, len(tape.code) / _USUAL_LINES)
        busy = int(effort / (self._effort(tape, sample.count) or 1))
        usual = max(1, min(rows_in_block(draws), max(busy, 0 if draws else _LEAST_BLOCK_ROWS)))
        even = len(sample) * table.rows // table.units // _ENOUGH_BLOCKS
        return min(rows, max(usual, min(even, _MOST_GROWTH * usual)))

    def check_memory(self, tape: Tape, threads: int) -> None:
        """A unit is worked out whole, with all its rows and draws."""
        longest, slots = int(self._problem.table.lengths.max()), tape.slots
        by_draw = 10 * threads * (slots[Space.ROW_DRAW] * longest + slots[Space.DRAW])
        if (needed := by_draw * self._draws(None)) > (available := available_memory()):
            raise ModelError(
                f'A history of {longest} rows with {self._draws(None)} draws needs '
                f'{needed / 1e9:.1f} GB on {threads} threads, and {available / 1e9:.1f} GB are '
                f'free. At most number_of_draws={available // by_draw} would fit.'
            )

    def run(
        self, tape: Tape, block: Sample, theta: Any, by_draw: bool = False
    ) -> tuple[Workspace, Block]:
        """The results last until the thread's next run. ``by_draw`` keeps each draw's output.

        A thread keeps its last block loaded, so another run on that block only sets parameters.
        """
        memory = self._memory
        if memory.request != (tape, by_draw, block):
            memory.request = None
            memory.loaded = self.load(tape, block, memory, by_draw)
            memory.request = tape, by_draw, block
        workspace, x = memory.loaded
        workspace.set(theta, x.indices(theta) if self._sources.indices else ())
        workspace.run()
        return workspace, x

    def load(
        self, tape: Tape, block: Sample, memory: Memory, by_draw: bool = False
    ) -> tuple[Workspace, Block]:
        table, units, points = self._problem.table, block.selector, block.points
        lengths, draws, rows = table.lengths[units], self._draws(block.count), table.rows_of(units)
        # Weights of 1, and an output that nobody reads, need not pass through memory.
        pinned = [] if by_draw or DRAW not in tape.outputs else [tape.outputs[DRAW].start]
        if points is None and _DRAW_WEIGHT in tape.inputs[Space.DRAWS]:
            pinned.append(tape.inputs[Space.DRAWS].index(_DRAW_WEIGHT))
        pinned += [slot for _, slot, own in tape.varying_inputs if own.source == Source.COMMON]
        workspace, x = Workspace(tape, lengths, draws, memory, pinned), self.design[rows]
        derived = self._derived[rows]
        first_rows = slice(None) if table.starts is None else workspace.starts[:-1]

        def data(node: Node) -> Floats:
            if node.op == Op.COLUMN:
                return table.columns[node.payload][rows]
            if node in self._derived.positions:
                return derived[self._derived.positions[node]]
            return x.columns[self.design.positions[node]]

        lines: dict[str | None, Floats] = {}
        for area, inputs in tape.inputs.items():
            for target, (source, key) in zip(workspace.tables[area], inputs, strict=False):
                match source:
                    case Source.DATA if area == SCALARS:
                        target[:] = self._sources.numbers[key]
                    case Source.DATA:
                        target[:] = data(key)[first_rows] if area == Space.UNIT else data(key)
                    case Source.CONSTANT | Source.SHIFT:
                        target[:] = key if source == Source.CONSTANT else 0
                    case Source.NUMBER_OF_DRAWS | Source.NUMBER_OF_ROWS:
                        target[:] = draws if area == SCALARS else lengths
                    case Source.UNIT_WEIGHT:
                        target[:] = block.weights
                    case Source.QUADRATURE_POINT | Source.QUADRATURE_WEIGHT:
                        rule = normal_quadrature(draws)
                        target[:, :draws] = rule[source == Source.QUADRATURE_WEIGHT]
                    case Source.DRAW | Source.DRAW_WEIGHT if points is not None:
                        lines[key] = target
                    case Source.DRAW:
                        self._problem.draws[key].fill(target, units, draws)
                    case Source.DRAW_WEIGHT:
                        target[0] = 1
        if points is not None and lines:
            spare = np.empty_like(next(iter(lines.values())))
            points.fill([lines.get(name, spare) for name in (*points.names, None)])
        return workspace, x
