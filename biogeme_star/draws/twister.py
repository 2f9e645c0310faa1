"""NumPy's Mersenne Twister (Matsumoto and Nishimura, 1998), number for number, in vector code.

NumPy makes one word for each call of a function, and cannot pass over a number without making it.
Each word follows from those 624, 623 and 227 places back, so many can be made at once, and any
624 in a row are a state.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from biogeme_star.arrays import Floats
from biogeme_star.native.machine_code import DOUBLES, Emitter, Routine
from biogeme_star.native.vector_math import INTEGER, VECTOR, WIDTH

State = NDArray[np.uint32]

# A number takes two words.
_LANES = 2 * WIDTH
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, _LANES)
_DEGREE, _MIDDLE, _TWIST, _UPPER_BIT = 624, 397, 0x9908B0DF, 0x80000000
_TEMPERING = (('lshr', 11, -1), ('shl', 7, 0x9D2C5680), ('shl', 15, 0xEFC60000), ('lshr', 18, -1))
# These many stay in the first cache.
_WORDS_AT_ONCE = 4096


class _Emitter(Emitter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.words, count, numbers = function.args
        b = self.b
        with self.loop(0, count, _WORDS_AT_ONCE) as done:
            left = b.sub(count, done)
            size = b.select(self.test(left, '<', _WORDS_AT_ONCE), left, INTEGER(_WORDS_AT_ONCE))
            with self.loop(0, size, _LANES) as k:
                b.store(self.twisted(k), self.at(k, _DEGREE), align=4)
            is_wanted = self.test(b.ptrtoint(numbers, INTEGER), '!=', 0)
            with b.if_then(is_wanted), self.loop(0, size, _LANES) as k:
                target = self.item(numbers, b.lshr(b.add(done, k), INTEGER(1)))
                self.store(self.uniform(b.load(self.at(k), align=4)), target)
            with self.loop(0, _DEGREE, _LANES) as k:
                b.store(b.load(self.at(b.add(size, k)), align=4), self.at(k), align=4)
        b.ret_void()

    def at(self, position: Any, offset: int = 0) -> Any:
        return self.b.bitcast(
            self.item(self.item(self.words, position), offset), _WORDS.as_pointer()
        )

    def twisted(self, position: Any) -> Any:
        b = self.b
        first, second, middle = (b.load(self.at(position, k), align=4) for k in (0, 1, _MIDDLE))
        joined = b.or_(b.and_(first, _WORDS(_UPPER_BIT)), b.and_(second, _WORDS(_UPPER_BIT - 1)))
        if_odd = b.and_(b.sub(_WORDS(0), b.and_(second, _WORDS(1))), _WORDS(_TWIST))
        return b.xor(b.xor(middle, b.lshr(joined, _WORDS(1))), if_odd)

    def uniform(self, words: Any) -> Any:
        """27 bits of one tempered word, and then 26 of the next."""
        b = self.b
        for shift, places, mask in _TEMPERING:
            words = b.xor(words, b.and_(getattr(b, shift)(words, _WORDS(places)), _WORDS(mask)))
        words = b.lshr(words, _WORDS([5, 6] * WIDTH))
        high, low = (
            b.sitofp(b.shuffle_vector(words, words, ir.VectorType(_WORD, WIDTH)(lanes)), VECTOR)
            for lanes in (list(range(k, _LANES, 2)) for k in (0, 1))
        )
        return self.math.add(self.math.times(high, 2.0**-27), self.math.times(low, 2.0**-53))


#: Takes the state with room behind it, a number of words, and where their numbers go, or 0.
#: It writes whole vectors.
_advance = Routine([_WORD.as_pointer(), INTEGER, DOUBLES], _Emitter)


class Twister:
    def __init__(self, state: State) -> None:
        self._words = np.empty(_DEGREE + _WORDS_AT_ONCE, dtype=np.uint32)
        self._words[:_DEGREE] = state

    @classmethod
    def like(cls, bits: np.random.BitGenerator) -> 'Twister':
        """One that goes on from where NumPy's ``MT19937`` stands."""
        state = bits.state['state']
        twister = cls(state['key'])
        twister._run(state['pos'], 0)
        return twister

    def hand_over(self, bits: np.random.BitGenerator) -> None:
        """Let NumPy's go on from here."""
        bits.state = {'bit_generator': 'MT19937', 'state': {'key': self.state, 'pos': 0}}

    @property
    def state(self) -> State:
        return self._words[:_DEGREE].copy()

    def _run(self, words: int, numbers: Floats | int) -> None:
        if words:
            _advance(self._words, int(words), numbers)

    def skip(self, count: int) -> None:
        self._run(2 * count, 0)

    def fill(self, numbers: Floats) -> None:
        """A contiguous vector, as by ``random_sample``."""
        rest, last = len(numbers) % WIDTH, np.empty(WIDTH)
        self._run(2 * (len(numbers) - rest), numbers)
        self._run(2 * rest, last)
        numbers[len(numbers) - rest :] = last[:rest]
