"""The machine code that runs tapes. It is the same for all models, and is made once a process.

A block is cut into tiles of whole units. Each stage of the tape runs over a tile in strips: of
rows or units, or of the draws of one row or unit.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from scipy import LowLevelCallable
from scipy.linalg import cython_blas

from biogeme_star.kernels.engine.circuit import BY_DRAW, BY_ROW, SCALAR
from biogeme_star.kernels.engine.instructions import (
    ELEMENTWISE,
    INSTRUCTION_FIELDS,
    LANES,
    NUMBERS,
    OPERAND_FIELDS,
    OTHERS,
    REGISTER_SIZE,
    Space,
)
from biogeme_star.kernels.engine.machine_code import DOUBLES, INTEGERS, Emitter, Routine
from biogeme_star.kernels.engine.vector_math import (
    BITS,
    DOUBLE,
    INTEGER,
    VECTOR,
    WIDTH,
)

_BYTES = ir.IntType(8).as_pointer()
#: The arguments of the entry point. A stage is its level, and where its code begins and ends.
_ARGUMENTS = {
    'workspace': DOUBLES,
    'code': INTEGERS,
    'stages': INTEGERS,
    'stage_count': INTEGER,
    'tiles': INTEGERS,
    'tile_count': INTEGER,
    'starts': INTEGERS,
    'owners': INTEGERS,
    'draws': INTEGER,
    'padded_draws': INTEGER,
}


class _Strip(Emitter):
    """The function that runs a stage's instructions on one strip."""

    #: The workspace, the code from its beginning to its end, the lanes, each space's offset,
    #: the units' first rows, the rows' units, and whether this is the first row and first draw.
    KIND = ir.FunctionType(
        ir.VoidType(),
        [DOUBLES, INTEGERS, INTEGER, INTEGER, INTEGER, INTEGERS, INTEGERS, INTEGERS]
        + [ir.IntType(1)] * 2,
    )

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.workspace, code, begin, end, self.lanes, self.offsets = function.args[:6]
        self.starts, self.owners, self.first_row, self.first_draw = function.args[6:]
        b = self.b
        self.spares = [b.bitcast(b.alloca(VECTOR), DOUBLES) for _ in range(3)]
        self.sizes, self.one = b.alloca(INTEGER, 5), b.alloca(DOUBLE)
        with self.loop(begin, end, INSTRUCTION_FIELDS) as position:
            self.fields = self.item(code, position)
            self.result = self.address(0)
            done = b.append_basic_block()
            switch = b.switch(self.read(self.fields), done)
            for name, number in NUMBERS.items():
                switch.add_case(INTEGER(number), case := b.append_basic_block())
                b.position_at_end(case)
                if name in OTHERS:
                    getattr(self, name)()
                else:
                    self.elementwise(*ELEMENTWISE[name])
                b.branch(done)
            b.position_at_end(done)
        b.ret_void()

    def field(self, operand: int, field: int) -> Any:
        return self.read(self.fields, 1 + operand * OPERAND_FIELDS + field)

    def address(self, operand: int) -> Any:
        moved = self.read(self.offsets, self.field(operand, 1))
        return self.item(self.workspace, self.b.add(self.field(operand, 0), moved))

    def arguments(self, count: int) -> Callable[[Any], list[Any]]:
        """A function that loads the arguments at a lane. A scalar is read from a copy, in place."""
        b, sources = self.b, []
        for operand, spare in zip(range(1, count + 1), self.spares, strict=False):
            address, is_vector = self.address(operand), self.field(operand, 2)
            self.store(self.broadcast(b.load(address)), spare)
            sources.append(
                (b.select(self.test(is_vector, '!=', 0), address, spare), b.neg(is_vector))
            )
        return lambda lane: [self.load(self.item(at, b.and_(lane, mask))) for at, mask in sources]

    def elementwise(self, count: int, function: Callable[..., Any]) -> None:
        arguments = self.arguments(count)
        with self.loop(0, self.lanes, WIDTH) as lane:
            self.store(function(self.math, *arguments(lane)), self.item(self.result, lane))

    def reduce_draws(self, count: int, neutral: float, term: Any, join: Callable[..., Any]) -> None:
        b, arguments, limit = self.b, self.arguments(count), self.broadcast(self.lanes)
        ranks, before = ir.Constant(BITS, list(range(WIDTH))), b.block
        with self.loop(0, self.lanes, WIDTH) as lane:
            total, lanes = self.carried(VECTOR(neutral), before), self.carried(ranks, before)
            is_draw = b.icmp_signed('<', lanes, limit)
            more = join(total, self.math.where(is_draw, term(*arguments(lane)), neutral))
            total.add_incoming(more, b.block)
            lanes.add_incoming(b.add(lanes, ir.Constant(BITS, WIDTH)), b.block)
        for distance in (4, 2, 1):
            partners = ir.Constant(
                ir.VectorType(ir.IntType(32), WIDTH), [k ^ distance for k in range(WIDTH)]
            )
            more = join(more, b.shuffle_vector(more, more, partners))
        earlier = self.broadcast(b.select(self.first_draw, DOUBLE(neutral), b.load(self.result)))
        b.store(b.extract_element(join(more, earlier), INTEGER(0)), self.result)

    def dot_draws(self) -> None:
        self.reduce_draws(2, 0.0, self.math.multiply_add, self.math.add)

    def max_draws(self) -> None:
        self.reduce_draws(1, float('-inf'), lambda a: a, self.math.maximum)

    def dot_rows(self) -> None:
        arguments = self.arguments(2)
        keeps = self.broadcast(self.b.not_(self.first_row))
        with self.loop(0, self.lanes, WIDTH) as lane:
            target = self.item(self.result, lane)
            earlier = self.math.where(keeps, self.load(target), 0)
            a, b = arguments(lane)
            self.store(self.math.multiply_add(a, b, earlier), target)

    @contextmanager
    def rows(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each lane of a strip of rows, with its row and its unit."""
        first = self.read(self.offsets, Space.ROW)
        with self.loop(0, self.lanes) as lane:
            row = self.b.add(first, lane)
            yield lane, row, self.read(self.owners, row)

    def gather(self) -> None:
        by_unit = self.item(self.workspace, self.field(1, 0))
        with self.rows() as (lane, _, unit):
            self.b.store(self.read(by_unit, unit), self.item(self.result, lane))

    def scatter(self) -> None:
        b, by_unit, by_row = self.b, self.item(self.workspace, self.field(0, 0)), self.address(1)
        with self.rows() as (lane, row, unit):
            is_first = self.test(row, '==', self.read(self.starts, unit))
            earlier = b.select(is_first, DOUBLE(0), self.read(by_unit, unit))
            b.store(b.fadd(earlier, self.read(by_row, lane)), self.item(by_unit, unit))

    def outer(self) -> None:
        """Add Aᵀ·B to the result. The last operand holds the numbers of registers in A and B."""
        b = self.b
        # The low half of a 64-bit integer serves a BLAS that expects 32 bits.
        letters = int.from_bytes(b'T\0\0\0N', 'little')
        numbers = (
            self.field(3, 1),
            self.field(3, 2),
            self.lanes,
            INTEGER(REGISTER_SIZE),
            INTEGER(letters),
        )
        m, n, k, stride, modes = (self.item(self.sizes, position) for position in range(5))
        for number, target in zip(numbers, (m, n, k, stride, modes), strict=True):
            b.store(number, target)
        b.store(DOUBLE(1), self.one)
        modes = b.bitcast(modes, _BYTES)
        arguments = [modes, self.item(modes, 4), m, n, k, self.one, self.address(1), stride]
        arguments += [self.address(2), stride, self.one, self.result, m]
        dgemm = ir.Function(b.module, ir.FunctionType(ir.VoidType(), [_BYTES] * 13), 'star_dgemm')
        b.call(dgemm, [b.bitcast(argument, _BYTES) for argument in arguments])


class _Driver(Emitter):
    """The function that takes a block through its tiles, stages and strips."""

    def __init__(self, function: ir.Function, strip: ir.Function) -> None:
        super().__init__(function)
        self.strip, self.given = strip, dict(zip(_ARGUMENTS, function.args, strict=True))
        b, given = self.b, self.given
        self.offsets = b.alloca(INTEGER, len(Space))
        with self.loop(0, given['tile_count']) as tile:
            self.units = [self.read(self.item(given['tiles'], tile), k) for k in (0, 1)]
            self.rows = [self.read(given['starts'], unit) for unit in self.units]
            with self.loop(0, given['stage_count']) as stage:
                fields = self.item(given['stages'], b.mul(stage, INTEGER(3)))
                self.level, self.begin, self.end = (self.read(fields, k) for k in range(3))
                with b.if_else(self.varies(BY_DRAW)) as (with_draws, without):
                    with with_draws:
                        self.over_draws()
                    with without:
                        self.over_rows()
        b.ret_void()

    def varies(self, axis: int) -> Any:
        return self.test(self.b.and_(self.level, INTEGER(axis)), '!=', 0)

    def run(self, offsets: Sequence[Any], left: Any, first_row: Any, first_draw: Any) -> None:
        for space, offset in enumerate([INTEGER(0), *offsets]):
            self.b.store(offset, self.item(self.offsets, space))
        given, lanes = self.given, self.b.select(self.test(left, '<', LANES), left, INTEGER(LANES))
        arguments = [given['workspace'], given['code'], self.begin, self.end, lanes, self.offsets]
        self.b.call(
            self.strip, [*arguments, given['starts'], given['owners'], first_row, first_draw]
        )

    def over_rows(self) -> None:
        b, is_scalar = self.b, self.test(self.level, '==', SCALAR)
        start, stop = (
            b.select(
                is_scalar, INTEGER(k), b.select(self.varies(BY_ROW), self.rows[k], self.units[k])
            )
            for k in (0, 1)
        )
        with self.loop(start, stop, LANES) as first:
            self.run([first, first], b.sub(stop, first), is_scalar, is_scalar)

    def over_draws(self) -> None:
        b, starts, draws = self.b, self.given['starts'], self.given['draws']

        def place(line: Any, first: Any) -> Any:
            return b.add(b.mul(b.sub(line, first), self.given['padded_draws']), draw)

        with self.loop(*self.units) as unit, self.loop(0, draws, LANES) as draw:
            first, last = (self.read(self.item(starts, unit), k) for k in (0, 1))
            with self.loop(first, b.select(self.varies(BY_ROW), last, first)) as row:
                offsets = [unit, row, place(unit, self.units[0]), place(row, self.rows[0])]
                offsets.append(place(unit, INTEGER(0)))
                firsts = self.test(row, '==', first), self.test(draw, '==', 0)
                self.run(offsets, b.sub(draws, draw), *firsts)


def _blas_routine(name: str) -> int:
    routine = LowLevelCallable.from_cython(cython_blas, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(('PyCapsule_GetPointer', ctypes.pythonapi))
    return int(get_pointer(routine.function, routine.signature.encode()))


def _emit(function: ir.Function) -> None:
    binding.add_symbol('star_dgemm', _blas_routine('dgemm'))
    strip = ir.Function(function.module, _Strip.KIND, 'strip')
    _Strip(strip)
    _Driver(function, strip)


interpreter = Routine(list(_ARGUMENTS.values()), _emit)
