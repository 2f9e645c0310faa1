"""The machine code of each instruction, for one strip of draws, rows or units."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir

from biogeme_star.engine.instructions import (
    DOTS,
    ELEMENTWISE,
    FIELDS,
    NUMBERS,
    REGISTER_SIZE,
    SUMS,
    Kind,
    Space,
)
from biogeme_star.native.machine_code import DOUBLES, INTEGERS, Emitter
from biogeme_star.native.vector_math import BITS, DOUBLE, INTEGER, VECTOR, WIDTH

_BYTES = ir.IntType(8).as_pointer()
#: Gives an operand's vector at a lane.
Reader = Callable[[Any], Any]


class Strip(Emitter):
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
        with self.loop(begin, end, lambda: self.read(self.fields, 2)) as position:
            self.fields = self.item(code, position)
            self.result = self.address(0)
            done = b.append_basic_block()
            switch = b.switch(self.read(self.fields, 1), done)
            for name, number in NUMBERS.items():
                switch.add_case(INTEGER(number), case := b.append_basic_block())
                b.position_at_end(case)
                self.instruction(name)
                b.branch(done)
            b.position_at_end(done)
        b.ret_void()

    def instruction(self, name: str) -> None:
        if name in ELEMENTWISE:
            self.elementwise(*ELEMENTWISE[name])
        elif name in SUMS:
            self.sum_of_products(*SUMS[name])
        else:
            getattr(self, name)()

    def field(self, operand: int, field: int) -> Any:
        return self.read(self.fields, (1 + operand) * FIELDS + field)

    def address(self, operand: int) -> Any:
        moved = self.read(self.offsets, self.field(operand, 1))
        return self.item(self.workspace, self.b.add(self.field(operand, 0), moved))

    def scalar(self, operand: int) -> Reader:
        vector = self.broadcast(self.b.load(self.address(operand)))
        return lambda lane: vector

    def vector(self, operand: int) -> Reader:
        address = self.address(operand)
        return lambda lane: self.load(self.item(address, lane))

    def either(self, operand: int, is_zero: Any = None) -> Reader:
        """A scalar is read from a copy, in place."""
        b, address, spare = self.b, self.address(operand), self.spares[operand - 1]
        number, is_vector = b.load(address), self.test(self.field(operand, 2), '!=', Kind.SCALAR)
        if is_zero is not None:
            number = b.select(is_zero, DOUBLE(0), number)
            is_vector = b.and_(is_vector, b.not_(is_zero))
        self.store(self.broadcast(number), spare)
        source, mask = b.select(is_vector, address, spare), b.sext(is_vector, INTEGER)
        return lambda lane: self.load(self.item(source, b.and_(lane, mask)))

    def elementwise(self, count: int, function: Callable[..., Any]) -> None:
        arguments = [self.either(1 + k) for k in range(count)]
        with self.loop(0, self.lanes, WIDTH) as lane:
            result = function(self.math, *(read(lane) for read in arguments))
            self.store(result, self.item(self.result, lane))

    def sum_of_products(self, is_linear: bool, count: int) -> None:
        first = self.scalar if is_linear else self.vector
        is_running = self.test(self.field(1, 2), '==', Kind.RUNNING_SUM)
        addend = self.either(1, is_zero=self.b.and_(is_running, self.first_row))
        self.add_up(addend, [(first(2 + 2 * k), self.vector(3 + 2 * k)) for k in range(count)])

    def product(self) -> None:
        self.add_up(lambda lane: 0, [(self.vector(1), self.vector(2))])

    def add_up(self, addend: Reader, pairs: Sequence[tuple[Reader, Reader]]) -> None:
        """The tests for 0 cost more than the arithmetic, and matter only where it gives NaN."""
        m = self.math

        def total(lane: Any, multiply_add: Callable[..., Any]) -> Any:
            result = addend(lane)
            for left, right in pairs:
                result = multiply_add(left(lane), right(lane), result)
            return result

        with self.loop(0, self.lanes, WIDTH) as lane:
            plain = total(lane, partial(m.intrinsic, 'fmuladd'))
            result = m.unless(m.is_nan(plain), plain, partial(total, lane, m.multiply_add))
            self.store(result, self.item(self.result, lane))

    def over_draws(self, terms: Sequence[Reader], neutral: float, join: Any) -> list[Any]:
        """Each term joined over the strip's draws, in every lane."""
        b, limit = self.b, self.broadcast(self.lanes)
        ranks, before = ir.Constant(BITS, list(range(WIDTH))), b.block
        with self.loop(0, self.lanes, WIDTH) as lane:
            totals = [self.carried(VECTOR(neutral), before) for _ in terms]
            lanes = self.carried(ranks, before)
            is_draw, results = b.icmp_signed('<', lanes, limit), []
            for total, term in zip(totals, terms, strict=True):
                results.append(self.math.where(is_draw, join(total, term(lane)), total))
                total.add_incoming(results[-1], b.block)
            lanes.add_incoming(b.add(lanes, ir.Constant(BITS, WIDTH)), b.block)
        for distance in (4, 2, 1):
            partners = ir.VectorType(ir.IntType(32), WIDTH)([k ^ distance for k in range(WIDTH)])
            results = [join(x, b.shuffle_vector(x, x, partners)) for x in results]
        return results

    def accumulate(self, total: Any, target: Any, neutral: float, join: Any) -> None:
        b = self.b
        earlier = self.broadcast(b.select(self.first_draw, DOUBLE(neutral), b.load(target)))
        b.store(b.extract_element(join(total, earlier), INTEGER(0)), target)

    def dots(self, pairs: Sequence[tuple[Reader, Reader]]) -> None:
        m = self.math

        def product(multiply: Any, left: Reader, right: Reader, lane: Any) -> Any:
            return multiply(left(lane), right(lane))

        def totals(multiply: Any, pairs: Sequence[tuple[Reader, Reader]]) -> list[Any]:
            return self.over_draws([partial(product, multiply, *pair) for pair in pairs], 0, m.add)

        for k, plain in enumerate(totals(m.times, pairs)):
            careful = partial(lambda k: totals(m.multiply_add, [pairs[k]])[0], k)
            total = m.unless(m.is_nan(plain), plain, careful)
            self.accumulate(total, self.address(3 * k), 0, m.add)

    def dot_draws(self) -> None:
        self.dots([(self.either(1), self.either(2))])

    def dots_draws(self) -> None:
        """One sum waits for its last addition, and several do not wait for each other."""
        self.dots([(self.vector(3 * k + 1), self.vector(3 * k + 2)) for k in range(DOTS)])

    def max_draws(self) -> None:
        lowest = float('-inf')
        (total,) = self.over_draws([self.either(1)], lowest, self.math.maximum)
        self.accumulate(total, self.result, lowest, self.math.maximum)

    @contextmanager
    def units(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each unit in a strip of rows, the limits of its lanes, and whether it began earlier."""
        b, first = self.b, self.read(self.offsets, Space.ROW)
        last = self.read(self.owners, b.add(first, b.sub(self.lanes, INTEGER(1))))
        with self.loop(self.read(self.owners, first), b.add(last, INTEGER(1))) as unit:
            start, stop = (b.sub(self.read(self.item(self.starts, unit), k), first) for k in (0, 1))
            has_begun = self.test(start, '<', 0)
            stop = b.select(self.test(stop, '<', self.lanes), stop, self.lanes)
            yield unit, b.select(has_begun, INTEGER(0), start), stop, has_begun

    def gather(self) -> None:
        """A unit's last vector runs over, and the next unit writes over that."""
        by_unit = self.item(self.workspace, self.field(1, 0))
        with self.units() as (unit, start, stop, _):
            vector = self.broadcast(self.read(by_unit, unit))
            with self.loop(start, stop, WIDTH) as lane:
                self.store(vector, self.item(self.result, lane))

    def scatter(self) -> None:
        b, by_unit, by_row = self.b, self.item(self.workspace, self.field(0, 0)), self.address(1)
        with self.units() as (unit, start, stop, has_begun):
            earlier, before = b.select(has_begun, self.read(by_unit, unit), DOUBLE(0)), b.block
            with self.loop(start, stop) as lane:
                total = self.carried(earlier, before)
                total.add_incoming(result := b.fadd(total, self.read(by_row, lane)), b.block)
            b.store(result, self.item(by_unit, unit))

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
