"""Put a circuit's instructions into stages, one level each, and give every value a place."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

import numpy as np

from biogeme_star.arrays import Integers
from biogeme_star.engine.circuit import (
    BY_DRAW,
    BY_ROW,
    DRAW,
    ROW,
    ROW_DRAW,
    SCALAR,
    UNIT,
    Circuit,
    Input,
    Source,
    Value,
)
from biogeme_star.engine.derivatives import OuterProduct
from biogeme_star.engine.instructions import DOTS, FIELDS, MOST_TERMS, NUMBERS, Kind, Space
from biogeme_star.engine.lowering import Lowering, is_vector, needed
from biogeme_star.graph import Node
from biogeme_star.graph.printing import describe

# Stages go round these levels. A sum over an axis is ready in the next round.
_ROUND = (UNIT, ROW, DRAW, ROW_DRAW)
_AXES = {'dot_draws': BY_DRAW, 'max_draws': BY_DRAW, 'scatter': BY_ROW}
_AXES |= {f'{family}_rows': BY_ROW for family in MOST_TERMS}

# The areas of the workspace. Each is a table of slots. All but the first three are spaces too.
REGISTERS, SCALARS, TOTALS = -3, -2, -1
_AREAS = {
    SCALAR: SCALARS,
    UNIT: Space.UNIT,
    ROW: Space.TILE_ROW,
    DRAW: Space.DRAW,
    ROW_DRAW: Space.ROW_DRAW,
}
# Inputs and outputs must outlast a tile.
_LASTING = _AREAS | {ROW: Space.ROW, DRAW: Space.DRAWS}
AREAS = (REGISTERS, SCALARS, TOTALS, *list(Space)[1:])
# Work for one number, in multiples of an addition.
_EFFORT = {'exp_below': 6, 'log': 8, 'logistic': 9, 'normal_cdf': 14, 'reciprocal': 3}
_EFFORT |= {'sin': 100, 'cos': 100, 'gather': 8, 'scatter': 12}
_LEVEL_NAMES = {SCALAR: 'scalar', UNIT: 'unit', ROW: 'row', DRAW: 'draw', ROW_DRAW: 'row and draw'}
_AREA_NAMES = ('register', 'scalar', 'total', *(space.name.lower() for space in list(Space)[1:]))

Place = tuple[int, int]
#: A line of code, with its area in front of it.
Line = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Tape:
    #: Of shape (lines, fields). An offset is a slot until ``located`` is called.
    code: Integers
    #: The area of each line.
    areas: Integers
    #: Each stage's level, and the limits of its code.
    stages: Integers
    #: The number of slots in each area.
    slots: dict[int, int]
    #: The first slots of each area are these inputs.
    inputs: dict[int, list[Input]]
    #: By level, the slots of the outputs, in the order in which they were asked for.
    outputs: dict[int, slice]
    #: The slots of the values that are summed over the block with the units' weights.
    totals: slice
    #: The slots of each outer product, which are in the order of its columns.
    outer_products: list[slice]
    #: By level, the work for one of its elements.
    effort: dict[int, float]

    @cached_property
    def varying_inputs(self) -> list[tuple[int, int, Input]]:
        """The area and the slot of each input that changes with the parameters."""
        return [
            (area, slot, own)
            for area, inputs in self.inputs.items()
            for slot, own in enumerate(inputs)
            if own.source in (Source.PARAMETER, Source.COMMON, Source.INDEX)
        ]

    def instructions(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each instruction's level, its name, and the places of its result and its arguments."""
        names, slots = list(NUMBERS), zip(self.areas, self.code[:, 0], strict=True)
        places = [f'{_AREA_NAMES[area]}[{slot}]' for area, slot in slots]
        for level, line, end in (self.stages // [1, FIELDS, FIELDS]).tolist():
            while line < end:
                first, line = line, line + self.code[line, 2] // FIELDS
                yield level, names[self.code[first, 1]], places[first + 1 : line]

    def __str__(self) -> str:
        lines = [
            f'{_AREA_NAMES[AREAS.index(area)]}[{slot}] = {source.name} '
            + (describe(key) if isinstance(key, Node) else '' if key is None else str(key))
            for area, inputs in self.inputs.items()
            for slot, (source, key) in enumerate(inputs)
        ]
        for level, stage in groupby(self.instructions(), lambda each: each[0]):
            lines.append(f'for each {_LEVEL_NAMES[level]}:')
            lines += [f'    {own[0]} = {name}({", ".join(own[1:])})' for _, name, own in stage]
        return '\n'.join(lines)

    def located(self, starts: Integers, strides: Integers, pinned: Sequence[int]) -> Integers:
        """The code for a workspace whose areas start there, with slots of these sizes.

        In the ``pinned`` slots of the block's draws, every strip takes the first one's place.
        """
        code = self.code.copy()
        offsets, spaces = code[:, 0], code[:, 1]
        is_draws = self.areas == AREAS.index(Space.DRAWS)
        for slot in pinned:
            spaces[is_draws & (offsets == slot)] = Space.FIXED
        offsets *= strides[self.areas]
        offsets += starts[self.areas]
        return code


def _stages(c: Circuit, order: Sequence[Value], levels: dict[Value, int]) -> dict[Value, int]:
    """Sums as early as they can be, and the rest as late, so that little has to be stored."""
    stages: dict[Value, int] = {}
    ready: dict[Value, int] = {}
    for value in order:
        earliest = max([0, *(ready.get(arg, 0) for arg in c.args[value])])
        if levels[value] == SCALAR:
            stages[value] = -1
        else:
            stages[value] = earliest + (_ROUND.index(levels[value]) - earliest) % len(_ROUND)
        ready[value] = stages[value] + (c.ops[value] in _AXES)
    latest: dict[Value, int] = {}
    for value in reversed(order):
        if value in latest and stages[value] >= 0 and c.ops[value] not in _AXES:
            stages[value] = latest[value] - (latest[value] - stages[value]) % len(_ROUND)
        for arg in c.args[value]:
            latest[arg] = min(latest.get(arg, stages[value]), stages[value])
    return stages


class _Assembler:
    def __init__(self, circuit: Circuit, roots: Sequence[Value]) -> None:
        c = self._circuit = circuit
        everything = needed(c, roots)
        order = [value for value in everything if c.args[value]]
        # The level at which each instruction runs.
        self._levels = {value: c.levels[value] | _AXES.get(c.ops[value], 0) for value in order}
        self._stages = _stages(c, order, self._levels)
        self._batches = list(self._in_batches(sorted(order, key=self._stages.__getitem__)))
        self.slots = dict.fromkeys(AREAS, 0)
        self.places: dict[Value, Place] = {}
        self.inputs: dict[int, list[Input]] = defaultdict(list)
        for value in everything:
            if not c.args[value]:
                area = _LASTING[c.levels[value]]
                self.places[value] = self.reserve(area)
                own, is_input = c.payloads[value], c.ops[value] == 'input'
                self.inputs[area].append(own if is_input else Input(Source.CONSTANT, own))

    def reserve(self, area: int, count: int = 1) -> Place:
        self.slots[area] += count
        return area, self.slots[area] - count

    def _in_batches(self, order: Sequence[Value]) -> Iterator[list[Value]]:
        """The values of each instruction. Dot products of vectors wait for each other."""
        c = self._circuit
        for _, values in groupby(order, self._stages.__getitem__):
            dots: list[Value] = []
            for value in values:
                is_dot, level = c.ops[value] in ('dot_draws', 'total'), self._levels[value]
                if is_dot and all(is_vector(c.levels[arg], level) for arg in c.args[value]):
                    dots.append(value)
                else:
                    yield [value]
                if len(dots) == DOTS:
                    yield dots
                    dots = []
            if dots:
                yield dots

    def _operand(self, value: Value, level: int) -> Line:
        area, slot = self.places[value]
        return area, slot, max(area, 0), is_vector(self._circuit.levels[value], level)

    def assemble(self) -> tuple[list[Line], list[list[int]], dict[int, float]]:
        """The code, the stages, and the effort."""
        c, stages = self._circuit, self._stages
        last_use = {arg: batch[0] for batch in self._batches for v in batch for arg in c.args[v]}
        lines: list[Line] = []
        limits: dict[int, list[int]] = {}
        effort: dict[int, float] = defaultdict(float)
        free: list[Place] = []
        for batch in self._batches:
            first, level = batch[0], self._levels[batch[0]]
            limit = limits.setdefault(stages[first], [level, len(lines), 0])
            free += [
                self.places[arg]
                for arg in {arg for value in batch for arg in c.args[value]}
                if last_use[arg] == first and self.places[arg][0] == REGISTERS
            ]
            operands = []
            for value in batch:
                if value not in self.places:
                    if c.ops[value] in _AXES or stages[last_use[value]] != stages[value]:
                        self.places[value] = self.reserve(_AREAS[c.levels[value]])
                    else:
                        self.places[value] = free.pop() if free else self.reserve(REGISTERS)
                operands += [self._operand(own, level) for own in (value, *c.args[value])]
                effort[level] += self._effort(value)
            lines += self._code(first, operands) if len(batch) == 1 else _dots(operands)
            limit[2] = len(lines)
        return lines, list(limits.values()), effort

    def _effort(self, value: Value) -> float:
        op, count = self._circuit.ops[value], len(self._circuit.args[value])
        if op == 'outer':
            left = self._circuit.payloads[value][0]
            return count + left * (count - 2 - left) / 4
        return count // 2 if op.removesuffix('_rows') in MOST_TERMS else _EFFORT.get(op, 1)

    def _code(self, value: Value, operands: list[Line]) -> list[Line]:
        c, (result, *arguments) = self._circuit, operands
        op = c.ops[value]
        if op == 'outer':
            return _outer(result, arguments, c.payloads[value][0])
        if op == 'total':
            # Outside the draws, no strip is a first one, so this adds to what is there.
            return _lines('dot_draws', operands)
        if (family := op.removesuffix('_rows')) not in MOST_TERMS:
            return _lines(op, operands)
        if op == 'products' and len(arguments) == 3 and c.args[value][0] == c.zero:
            return _lines('product', [result, *arguments[1:]])
        running = [] if op == family else [(*result[:3], Kind.RUNNING_SUM)]
        return _lines(f'{family}_{len(arguments) // 2}', [result, *running, *arguments])


def _lines(name: str, operands: Sequence[Line]) -> list[Line]:
    return [(REGISTERS, 0, NUMBERS[name], FIELDS * (1 + len(operands))), *operands]


def _dots(operands: list[Line]) -> list[Line]:
    """Places left over repeat the first product into a spare register."""
    spare = [(REGISTERS, 0, Space.FIXED, Kind.SCALAR), *operands[1:3]]
    return _lines('dots_draws', operands + spare * (DOTS - len(operands) // 3))


def _outer(result: Line, arguments: list[Line], left: int) -> list[Line]:
    """Scale both sides into the first registers, which are kept for the purpose."""
    (weight, counts, *slopes), lines = arguments, []
    registers = [(REGISTERS, slot, Space.FIXED, Kind.VECTOR) for slot in range(len(slopes))]
    for slot, slope in enumerate(slopes):
        lines += _lines('multiply', [registers[slot], weight if slot < left else counts, slope])
    sizes = (REGISTERS, 0, left, len(slopes) - left)
    return lines + _lines('outer', [result, registers[0], registers[left], sizes])


def record(
    circuit: Circuit,
    outputs: dict[int, list[Value]],
    totals: Sequence[tuple[int, Value]] = (),
    products: Sequence[OuterProduct] = (),
) -> Tape:
    """The tape for outputs by level, and for totals and outer products with the units' weights."""
    factors, weights = [], circuit.input(Source.UNIT_WEIGHT, UNIT)
    for product in products:
        weight = circuit.multiply(product.weight, weights)
        slopes = [*product.left.values(), *product.right.values()]
        factors.append([weight, circuit.is_nonzero(product.weight), *slopes])
    wanted = [value for values in (*outputs.values(), *factors) for value in values]
    lowering = Lowering(circuit, [*wanted, *(x for _, value in totals for x in (weights, value))])
    c, lowered = lowering.circuit, lowering.values

    def final(op: str, values: Sequence[Value], level: int, payload: Hashable) -> Value:
        # The payload keeps equal outputs apart.
        args = c.args[lowering.emit(op, *(lowered[value] for value in values), level=level)]
        return c.new(op, args, level, payload=payload)

    copies = {
        level: [final('copy', [value], level, rank) for rank, value in enumerate(values)]
        for level, values in outputs.items()
    }
    outers = [
        final('outer', values, product.level, (len(product.left), rank))
        for rank, (product, values) in enumerate(zip(products, factors, strict=True))
    ]
    dots = [final('total', [weights, x], level, rank) for rank, (level, x) in enumerate(totals)]
    assembler = _Assembler(c, [*chain(*copies.values()), *dots, *outers])
    assembler.reserve(REGISTERS, max([1, *map(len, factors)]))
    slots, sums = {}, []
    for level, values in copies.items():
        area, first = assembler.reserve(_LASTING[level], len(values))
        assembler.places |= {value: (area, first + rank) for rank, value in enumerate(values)}
        slots[level] = slice(first, first + len(values))
    assembler.places |= {value: assembler.reserve(TOTALS) for value in dots}
    for product, value in zip(products, outers, strict=True):
        size = len(product.left) * len(product.right)
        _, first = assembler.places[value] = assembler.reserve(TOTALS, size)
        sums.append(slice(first, first + size))

    lines, stages, effort = assembler.assemble()
    table = np.array(lines, dtype=np.int64)
    return Tape(
        code=np.ascontiguousarray(table[:, 1:]),
        areas=np.searchsorted(AREAS, table[:, 0]),
        stages=np.array(
            [(level, a * FIELDS, b * FIELDS) for level, a, b in stages],
            np.int64,
        ),
        slots=assembler.slots,
        inputs=assembler.inputs,
        outputs=slots,
        totals=slice(len(dots)),
        outer_products=sums,
        effort=effort,
    )
