"""``numpy.random.shuffle``, swap for swap, in a loop without branches.

NumPy draws until it gets a position in range, and that branch is a matter of chance. So it waits
for memory at every swap. Here a position out of range is a swap of an element with itself, and
the processor fetches many elements at once.
"""

import numpy as np
from llvmlite import ir

from biogeme_star.arrays import Floats
from biogeme_star.native.machine_code import DOUBLES, INTEGERS, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER

# NumPy draws positions below this from 32 bits of its stream.
_WORD = 2**32
# The random words of one call stay in the cache.
_WORDS_AT_ONCE = 2**16


def _emit(function: ir.Function) -> None:
    emitter, (numbers, words, count, state) = Emitter(function), function.args
    b = emitter.b
    first_place, first_mask, before = emitter.read(state, 0), emitter.read(state, 1), b.block
    with emitter.loop(0, count) as word:
        place, mask = emitter.carried(first_place, before), emitter.carried(first_mask, before)
        drawn = b.and_(b.zext(emitter.read(words, word), INTEGER), mask)
        is_in_range = emitter.test(drawn, '<=', place)
        # Arithmetic, since LLVM may turn a selection back into a branch.
        counts = b.sext(is_in_range, INTEGER)
        other = b.add(place, b.and_(b.sub(drawn, place), counts))
        here, there = emitter.item(numbers, place), emitter.item(numbers, other)
        own, theirs = b.load(here), b.load(there)
        b.store(theirs, here)
        b.store(own, there)
        next_place, half = b.add(place, counts), b.lshr(mask, INTEGER(1))
        place.add_incoming(next_place, b.block)
        mask.add_incoming(b.select(emitter.test(next_place, '>', half), mask, half), b.block)
    b.store(next_place, state)
    b.ret_void()


_swap = Routine([DOUBLES, ir.IntType(32).as_pointer(), INTEGER, INTEGERS], _emit)


def shuffle(numbers: Floats) -> None:
    """In place, for a contiguous vector. NumPy's global stream moves on just as far."""
    if len(numbers) > _WORD:
        np.random.shuffle(numbers)  # noqa: NPY002 - Biogeme's stream
        return
    state = np.array([len(numbers) - 1, 0], dtype=np.int64)
    while (place := int(state[0])) > 0:
        # Each place left takes a word at least, so none is drawn in vain.
        words = np.random.randint(_WORD, size=min(place, _WORDS_AT_ONCE), dtype=np.uint32)  # noqa: NPY002
        state[1] = (1 << place.bit_length()) - 1
        _swap(numbers, words, len(words), state)
