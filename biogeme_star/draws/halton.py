"""Runs of a Halton sequence from a table of its low digits, with no array in between."""

from llvmlite import ir

from biogeme_star.native.machine_code import DOUBLES, INTEGERS, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER


def _emit(function: ir.Function) -> None:
    emitter = Emitter(function)
    lines, units, stride, count, table, size, lows, offsets, turns = function.args
    b = emitter.b
    with emitter.loop(0, units) as unit:
        line, low = emitter.item(lines, b.mul(unit, stride)), emitter.read(lows, unit)
        with emitter.loop(0, turns) as turn:
            # The draw that takes the table's first entry in this turn. It may lie before the run.
            first = b.sub(b.mul(turn, size), low)
            last = b.add(first, size)
            start = b.select(emitter.test(first, '<', 0), INTEGER(0), first)
            stop = b.select(emitter.test(last, '<', count), last, count)
            offset = emitter.read(offsets, b.add(b.mul(unit, turns), turn))
            with b.if_then(emitter.test(start, '<', stop)), emitter.loop(start, stop) as draw:
                value = b.fadd(emitter.read(table, b.sub(draw, first)), offset)
                b.store(value, emitter.item(line, draw))
    b.ret_void()


#: Takes the lines to fill with their number, stride and draws; the table with its size; each
#: line's first entry; and what the high digits add in each line and turn, with the turns.
fill_runs = Routine([DOUBLES, *[INTEGER] * 3, DOUBLES, INTEGER, INTEGERS, DOUBLES, INTEGER], _emit)
