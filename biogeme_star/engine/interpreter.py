"""The machine code that runs tapes. It is the same for all models, and is made once a process.

A block is cut into tiles of whole units. Each stage of the tape runs over a tile in strips: of
rows or units, or of the draws of one row or unit.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from scipy import LowLevelCallable
from scipy.linalg import cython_blas

from biogeme_star.engine.circuit import BY_DRAW, BY_ROW, SCALAR
from biogeme_star.engine.instructions import LANES, Space
from biogeme_star.engine.strip import Strip
from biogeme_star.native.machine_code import DOUBLES, INTEGERS, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER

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
    'strips': INTEGER,
    'draw_record': INTEGER,
    'row_draw_record': INTEGER,
}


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
            self.run(
                [first, first, b.sub(first, self.rows[0])], b.sub(stop, first), is_scalar, is_scalar
            )

    def over_draws(self) -> None:
        b, given = self.b, self.given

        def place(line: Any, first: Any, record: str) -> Any:
            strip = b.add(b.mul(b.sub(line, first), given['strips']), b.udiv(draw, INTEGER(LANES)))
            return b.mul(strip, given[record])

        with self.loop(*self.units) as unit, self.loop(0, given['draws'], LANES) as draw:
            first, last = (self.read(self.item(given['starts'], unit), k) for k in (0, 1))
            with self.loop(first, b.select(self.varies(BY_ROW), last, first)) as row:
                offsets = [unit, row, b.sub(row, self.rows[0])]
                offsets.append(place(unit, self.units[0], 'draw_record'))
                offsets.append(place(row, self.rows[0], 'row_draw_record'))
                offsets.append(b.add(b.mul(unit, given['padded_draws']), draw))
                firsts = self.test(row, '==', first), self.test(draw, '==', 0)
                self.run(offsets, b.sub(given['draws'], draw), *firsts)


def _blas_routine(name: str) -> int:
    routine = LowLevelCallable.from_cython(cython_blas, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(('PyCapsule_GetPointer', ctypes.pythonapi))
    return int(get_pointer(routine.function, routine.signature.encode()))


def _emit(function: ir.Function) -> None:
    binding.add_symbol('star_dgemm', _blas_routine('dgemm'))
    strip = ir.Function(function.module, Strip.KIND, 'strip')
    Strip(strip)
    _Driver(function, strip)


interpreter = Routine(list(_ARGUMENTS.values()), _emit)
