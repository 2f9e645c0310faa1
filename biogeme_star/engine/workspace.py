"""The memory in which a tape runs on one block."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import cuts
from biogeme_star.engine.circuit import Source
from biogeme_star.engine.instructions import LANES, REGISTER_SIZE, Space
from biogeme_star.engine.interpreter import interpreter
from biogeme_star.engine.tape import AREAS, REGISTERS, SCALARS, TOTALS, Tape
from biogeme_star.native.vector_math import WIDTH

# What one stage stores for the next should stay in a core's own cache: 512 kB.
_TILE_CELLS = 2**16


def _whole_vectors(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class Memory(threading.local):
    """One buffer for each thread. Fresh pages for every block would cost as much as the work."""

    buffer: Floats = np.zeros(0)
    #: What the buffer was last loaded for, and the result of that.
    request: Any = None
    loaded: Any = None

    def aligned(self, size: int) -> Floats:
        if len(self.buffer) < size + WIDTH:
            self.buffer = np.zeros(size + size // 4 + WIDTH)
        skipped = -(self.buffer.ctypes.data // self.buffer.itemsize) % WIDTH
        return self.buffer[skipped : skipped + size]


class Workspace:
    """``tables`` has the lasting areas, one slot a line. Fill the inputs, run, read the outputs."""

    def __init__(
        self, tape: Tape, lengths: Integers, draws: int, memory: Memory, pinned: Sequence[int]
    ) -> None:
        self.tape, self._draws, self._padded = tape, int(draws), _whole_vectors(int(draws))
        self.starts = np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)
        self.owners = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
        units, rows = len(lengths), len(self.owners)
        stored = tape.slots[Space.ROW_DRAW] + tape.slots[Space.DRAW] * units / rows
        tile_rows = max(1, min(LANES, int(_TILE_CELLS / (stored * self._padded + 1))))
        self._tiles = cuts(lengths, tile_rows).astype(np.int64)
        tile_units = int(np.diff(self._tiles).max())
        tile_rows = int(np.diff(self.starts[self._tiles]).max())
        self._strips = -(-self._draws // LANES)
        # An odd number of vectors has room for a strip's overrun, and spreads slots over the cache.
        sizes: dict[int, int] = {
            REGISTERS: REGISTER_SIZE,
            SCALARS: WIDTH,
            TOTALS: 1,
            Space.UNIT: _whole_vectors(units + WIDTH) | WIDTH,
            Space.ROW: _whole_vectors(rows + WIDTH) | WIDTH,
            Space.TILE_ROW: _whole_vectors(tile_rows + WIDTH) | WIDTH,
            **dict.fromkeys((Space.DRAW, Space.ROW_DRAW), min(self._padded, LANES) | WIDTH),
            Space.DRAWS: units * self._padded,
        }
        records = {area: sizes[area] * tape.slots[area] for area in AREAS}
        self._records = records[Space.DRAW], records[Space.ROW_DRAW]
        # Each strip keeps its slots together, so that a stage reads memory in one stream.
        strips: dict[int, int] = {
            Space.DRAW: tile_units * self._strips,
            Space.ROW_DRAW: tile_rows * self._strips,
        }
        limits = np.cumsum([0, *(_whole_vectors(records[a] * strips.get(a, 1)) for a in AREAS)])
        self._buffer = memory.aligned(limits[-1])
        self._code = tape.located(limits, np.array([sizes[area] for area in AREAS]), pinned)
        self.tables: dict[int, Floats] = {
            area: self._buffer[start : start + records[area]].reshape(-1, sizes[area])
            for area, start in zip(AREAS, limits, strict=False)
            if area not in strips
        }
        self.tables[Space.UNIT] = self.tables[Space.UNIT][:, :units]
        self.tables[Space.ROW] = self.tables[Space.ROW][:, :rows]
        self.tables[Space.DRAWS] = self.tables[Space.DRAWS].reshape(-1, units, self._padded)

    def set(self, parameters: Any, indices: Any = ()) -> None:
        """Each of these is a number, or an array of the shape that its level has."""
        for area, slot, (source, key) in self.tape.varying_inputs:
            place = (slot, 0) if source == Source.COMMON else slot
            self.tables[area][place] = (indices if source == Source.INDEX else parameters)[key]

    def run(self) -> None:
        self.tables[TOTALS][:] = 0
        stages, tiles = self.tape.stages, self._tiles
        program = self._buffer, self._code, stages, len(stages)
        block = tiles, len(tiles) - 1, self.starts, self.owners, self._draws, self._padded
        interpreter(*program, *block, self._strips, *self._records)
