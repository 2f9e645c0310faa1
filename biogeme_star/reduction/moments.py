"""The sums of the powers of each unit's draws, cell by cell, in vector code."""

import numpy as np
from llvmlite import ir

from biogeme_star.arrays import Floats
from biogeme_star.native.machine_code import DOUBLES, Emitter, Routine
from biogeme_star.native.vector_math import DOUBLE, INTEGER, WIDTH

#: The powers go from 0 to one less than this.
ORDER = WIDTH


def _emit(function: ir.Function) -> None:
    emitter = Emitter(function)
    draws, units, count, lows, densities, sums, cells = function.args
    b, m = emitter.b, emitter.math
    with emitter.loop(0, units) as unit:
        own, own_sums = emitter.item(draws, b.mul(unit, count)), b.mul(unit, cells)
        low, density = emitter.read(lows, unit), emitter.read(densities, unit)
        with emitter.loop(0, count) as draw:
            position = b.fmul(b.fsub(emitter.read(own, draw), low), density)
            # Whatever the draw, even NaN, the cell must be one of the unit's.
            is_inside = b.fcmp_ordered('<', position, b.sitofp(cells, DOUBLE))
            cell = b.fptosi(b.select(is_inside, position, DOUBLE(0)), INTEGER)
            x = emitter.broadcast(b.fsub(position, b.fadd(b.sitofp(cell, DOUBLE), DOUBLE(0.5))))
            # Lane k gets x to the power k, from the binary digits of k.
            powers = None
            for digit in range(ORDER.bit_length() - 1):
                lanes = ir.VectorType(ir.IntType(1), WIDTH)([k >> digit & 1 for k in range(WIDTH)])
                factor = m.where(lanes, x, 1)
                powers, x = factor if powers is None else m.times(powers, factor), m.times(x, x)
            target = emitter.item(sums, b.mul(b.add(own_sums, cell), INTEGER(ORDER)))
            emitter.store(m.add(emitter.load(target), powers), target)
    b.ret_void()


_accumulate = Routine([DOUBLES, INTEGER, INTEGER, DOUBLES, DOUBLES, DOUBLES, INTEGER], _emit)


def cell_moments(draws: Floats, cells: int) -> tuple[Floats, Floats, Floats]:
    """Each unit's lowest draw, the width of its cells, and the sums by unit, cell and power.

    A draw is measured from the middle of its cell, in widths.
    """
    draws = np.ascontiguousarray(draws)
    lows = draws.min(axis=1)
    # A little wider, so that the highest draw is inside the last cell.
    widths = (draws.max(axis=1) - lows) * (1 + 1e-12) / cells
    densities = 1 / np.maximum(widths, np.finfo(np.float64).tiny)
    sums = np.zeros((len(draws), cells, ORDER))
    _accumulate(draws, *draws.shape, lows, densities, sums, cells)
    return lows, widths, sums
