"""Put a circuit's instructions into stages, one level each, and give every value a place."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Integers
from biogeme_star.kernels.engine.circuit import (
    BY_DRAW,
    BY_ROW,
    DRAW,
    POINT,
    ROW,
    SCALAR,
    UNIT,
    Circuit,
    Value,
)
from biogeme_star.kernels.engine.derivatives import OuterProduct
from biogeme_star.kernels.engine.instructions import (
    INSTRUCTION_FIELDS,
    NUMBERS,
    OPERAND_FIELDS,
    OPERANDS,
    Space,
)
from biogeme_star.kernels.engine.lowering import Lowering, needed

# Stages go round these levels. A sum over an axis is ready in the next round.
_ROUND = (UNIT, ROW, DRAW, POINT)
_AXES = {'dot_draws': BY_DRAW, 'max_draws': BY_DRAW, 'dot_rows': BY_ROW, 'scatter': BY_ROW}

# The areas of the workspace. Each is a table of slots. All but the first three are spaces too.
REGISTERS, SCALARS, PRODUCTS = -3, -2, -1
_AREAS = {SCALAR: SCALARS, UNIT: Space.UNIT, ROW: Space.ROW, DRAW: Space.DRAW, POINT: Space.POINT}
# Inputs and outputs must outlast a tile.
_LASTING = _AREAS | {DRAW: Space.DRAWS}
AREAS = (REGISTERS, SCALARS, PRODUCTS, *list(Space)[1:])
# Work for one number, in multiples of an addition.
_EFFORT = {'exp_below': 6, 'log': 8, 'logistic': 9, 'normal_cdf': 14, 'reciprocal': 3}
_EFFORT |= {'sin': 100, 'cos': 100, 'gather': 8, 'scatter': 12}

Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tape:
    #: Of shape (instructions, fields). An offset is a slot until ``located`` is called.
    code: Integers
    #: The area of each operand.
    areas: Integers
    #: Each stage's level, and the limits of its code.
    stages: Integers
    #: The number of slots in each area.
    slots: dict[int, int]
    #: The first slots of each area are the inputs with these names, or these numbers.
    inputs: dict[int, list[Hashable]]
    #: By level, the slots of the outputs, in the order in which they were asked for.
    outputs: dict[int, slice]
    #: The slots of each outer product, which are in the order of its columns.
    products: list[slice]
    #: By level, the work for one of its elements.
    effort: dict[int, float]

    def located(self, starts: Integers, strides: Integers, pinned: Sequence[int]) -> Integers:
        """The code for a workspace whose areas start there, with slots of these sizes.

        In the ``pinned`` slots of the block's draws, every strip takes the first one's place.
        """
        code = self.code.copy()
        offsets, spaces = code[:, 1::OPERAND_FIELDS], code[:, 2::OPERAND_FIELDS]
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
        self.order = sorted(order, key=self._stages.__getitem__)
        self.slots = dict.fromkeys(AREAS, 0)
        self.places: dict[Value, Place] = {}
        self.inputs: dict[int, list[Hashable]] = defaultdict(list)
        for value in everything:
            if not c.args[value]:
                area = _LASTING[c.levels[value]]
                self.places[value] = self.reserve(area)
                self.inputs[area].append(c.payloads[value])

    def reserve(self, area: int, count: int = 1) -> Place:
        self.slots[area] += count
        return area, self.slots[area] - count

    def _operand(self, value: Value, level: int) -> tuple[int, int, int, int]:
        area, slot = self.places[value]
        own = self._circuit.levels[value]
        is_vector = bool(own & BY_DRAW) if level & BY_DRAW else own == level
        return area, slot, max(area, 0), is_vector

    def assemble(self) -> tuple[list[list[int]], list[list[int]], dict[int, float]]:
        """Lines of code with each operand's area in front of it, the stages, and the effort."""
        c, stages = self._circuit, self._stages
        last_use = {arg: value for value in self.order for arg in c.args[value]}
        lines: list[list[int]] = []
        limits: dict[int, list[int]] = {}
        effort: dict[int, float] = defaultdict(float)
        free: list[Place] = []
        for value in self.order:
            op, level, args = c.ops[value], self._levels[value], c.args[value]
            limit = limits.setdefault(stages[value], [level, len(lines), 0])
            operands = [self._operand(arg, level) for arg in args]
            if op == 'outer':
                operands = self._outer(value, operands, lines)
                effort[level] += len(args) + operands[2][2] * operands[2][3] / 4
            free += [
                self.places[arg]
                for arg in set(args)
                if last_use[arg] == value and self.places[arg][0] == REGISTERS
            ]
            if value not in self.places:
                if op in _AXES or stages[last_use[value]] != stages[value]:
                    self.places[value] = self.reserve(_AREAS[c.levels[value]])
                else:
                    self.places[value] = free.pop() if free else self.reserve(REGISTERS)
            lines.append(_line(op, [self._operand(value, level), *operands]))
            effort[level] += _EFFORT.get(op, 1)
            limit[2] = len(lines)
        return lines, list(limits.values()), effort

    def _outer(
        self, value: Value, operands: list[tuple[int, int, int, int]], lines: list[list[int]]
    ) -> list[tuple[int, int, int, int]]:
        """Scale both sides into the first registers, which are kept for the purpose."""
        weight, counts, *slopes = operands
        left = self._circuit.payloads[value][0]
        for slot, slope in enumerate(slopes):
            factor = weight if slot < left else counts
            lines.append(_line('multiply', [(REGISTERS, slot, 0, 1), factor, slope]))
        sizes = (REGISTERS, 0, left, len(slopes) - left)
        return [(REGISTERS, 0, 0, 1), (REGISTERS, left, 0, 1), sizes]


def _line(op: str, operands: Sequence[tuple[int, ...]]) -> list[int]:
    line = [NUMBERS[op], *(field for operand in operands for field in operand)]
    return line + [REGISTERS, 0, 0, 0] * (OPERANDS - len(operands))


def record(
    circuit: Circuit, outputs: dict[int, list[Value]], products: Sequence[OuterProduct] = ()
) -> Tape:
    """The tape for outputs by level, and for outer products weighted by the input 'weight'."""
    factors = []
    for product in products:
        weight = circuit.multiply(product.weight, circuit.input('weight', UNIT))
        slopes = [*product.left.values(), *product.right.values()]
        factors.append([weight, circuit.is_nonzero(product.weight), *slopes])
    wanted = [value for values in (*outputs.values(), *factors) for value in values]
    lowering = Lowering(circuit, wanted)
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
    assembler = _Assembler(c, [*(copy for values in copies.values() for copy in values), *outers])
    assembler.reserve(REGISTERS, max([1, *map(len, factors)]))
    slots, sums = {}, []
    for level, values in copies.items():
        area, first = assembler.reserve(_LASTING[level], len(values))
        assembler.places |= {value: (area, first + rank) for rank, value in enumerate(values)}
        slots[level] = slice(first, first + len(values))
    for product, value in zip(products, outers, strict=True):
        size = len(product.left) * len(product.right)
        _, first = assembler.places[value] = assembler.reserve(PRODUCTS, size)
        sums.append(slice(first, first + size))

    lines, stages, effort = assembler.assemble()
    table = np.array(lines, dtype=np.int64)
    is_area = np.arange(table.shape[1]) % (OPERAND_FIELDS + 1) == 1
    return Tape(
        code=np.ascontiguousarray(table[:, ~is_area]),
        areas=np.searchsorted(AREAS, table[:, is_area]),
        stages=np.array(
            [(level, a * INSTRUCTION_FIELDS, b * INSTRUCTION_FIELDS) for level, a, b in stages],
            np.int64,
        ),
        slots=assembler.slots,
        inputs=assembler.inputs,
        outputs=slots,
        products=sums,
        effort=effort,
    )
