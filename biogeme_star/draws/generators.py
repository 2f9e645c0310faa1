"""Biogeme's native draws, number for number, for any units on demand."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.draws.halton import fill_runs
from biogeme_star.draws.normal_draws import make_normal
from biogeme_star.draws.sources import Draws, StoredDraws
from biogeme_star.errors import ModelError
from biogeme_star.memory import rows_in_block
from biogeme_star.threads import map_in_threads

_NATIVE = re.compile(r'(NORMAL|UNIFORM|UNIFORMSYM)(?:_(HALTON[235])|(_MLHS)?(_ANTI)?)')
# Biogeme leaves out the sequence's 0 and the ten numbers after it.
_HALTON_SKIP = 11
_HALTON_TABLE = 2**15
_EPSILON = np.finfo(np.float64).eps
# The generator's state takes 2.5 kB, so it is kept once for at least this many numbers.
_BETWEEN_STATES = 2**15


def _radical_inverse(indices: Integers, base: int) -> Floats:
    result, place = np.zeros(indices.shape), 1.0
    while indices.any():
        indices, digits = np.divmod(indices, base)
        place /= base
        result += place * digits
    return result


@cache
def _halton_table(base: int) -> Floats:
    return _radical_inverse(np.arange(base ** int(np.log(_HALTON_TABLE) / np.log(base))), base)


class _Filled(Draws):
    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        lines = np.empty((len(self.numbers(units)), count or self.shape[1]))
        self.fill(lines, units, lines.shape[1])
        return lines


class Halton(_Filled):
    """One sequence, dealt out to the units in turn. A table gives the low digits."""

    def __init__(self, base: int, shape: tuple[int, int]) -> None:
        self._base, self.shape = base, shape

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        table = _halton_table(self._base)
        highs, lows = np.divmod(self.numbers(units) * self.shape[1] + _HALTON_SKIP, len(table))
        turns = count // len(table) + 2
        offsets = _radical_inverse(highs[:, None] + np.arange(turns), self._base) / len(table)
        fill_runs(lines, *lines.shape, int(count), table, len(table), lows, offsets, turns)


class PseudoRandom(_Filled):
    """The next numbers of NumPy's global stream, made again from its states along the way."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape, self._step = shape, -(-_BETWEEN_STATES // shape[1])
        bits, self._states = np.random.get_bit_generator(), []
        self._kind = type(bits)
        for first in range(0, shape[0], self._step):
            self._states.append(bits.state)
            np.random.random_sample(min(self._step, shape[0] - first) * shape[1])  # noqa: NPY002

    def part(self, start: int, stop: int) -> Draws:
        own, first = copy(self), start // self._step
        own._states = self._states[first : -(-stop // self._step)]
        own.shape = stop - first * self._step, self.shape[1]
        return Draws.part(own, start % self._step, own.shape[0])

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        groups, ranks = np.divmod(self.numbers(units), self._step)
        generator = np.random.Generator(self._kind(0))
        for group in np.unique(groups):
            generator.bit_generator.state, is_own = self._states[group], groups == group
            numbers = generator.random((ranks[is_own].max() + 1, self.shape[1]))
            lines[is_own, :count] = numbers[ranks[is_own], :count]


def _latin_hypercube(shape: tuple[int, int]) -> Floats:
    numbers = np.random.random_sample(shape[0] * shape[1])  # noqa: NPY002 - Biogeme's stream
    size = rows_in_block(1)
    for first in range(0, len(numbers), size):
        part = numbers[first : first + size]
        part += np.arange(first, first + len(part))
        part /= len(numbers)
    np.random.shuffle(numbers)  # noqa: NPY002
    return numbers.reshape(shape)


def distribute(uniform: Floats, distribution: str) -> Floats:
    """In place, for a contiguous array."""
    if distribution == 'NORMAL':
        make_normal(uniform.reshape(-1))
    elif distribution == 'UNIFORMSYM':
        uniform *= 2
        uniform -= 1
    return uniform


@dataclass(eq=False)
class Distributed(Draws):
    """From uniform numbers that are made anew for each call."""

    uniform: Draws
    distribution: str

    def __post_init__(self) -> None:
        self.shape = self.uniform.shape

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        return distribute(self.uniform.of(units, count), self.distribution)

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        self.uniform.fill(lines, units, count)
        lines[:, count:] = 0.5
        distribute(lines, self.distribution)

    def part(self, start: int, stop: int) -> Draws:
        return replace(self, uniform=self.uniform.part(start, stop))


class Rotated(Draws):
    """Uniform numbers, each unit's moved by a random amount modulo 1 (Cranley and Patterson)."""

    def __init__(self, uniform: Draws) -> None:
        self._uniform, self.shape = uniform, uniform.shape
        self._shifts = np.random.random_sample((self.shape[0], 1))  # noqa: NPY002 - Biogeme's stream

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        values = self._uniform.of(units, count)
        values += self._shifts[units]
        values -= values >= 1
        return values.clip(_EPSILON, 1 - _EPSILON, out=values)


@dataclass(eq=False)
class Antithetic(_Filled):
    """Each unit's draws, and then their reflections in ``centre``."""

    half: Draws
    centre: float

    def __post_init__(self) -> None:
        self.shape = self.half.shape[0], 2 * self.half.shape[1]

    def fill(self, lines: Floats, units: slice | Integers, count: int) -> None:
        half = min(count, self.half.shape[1])
        first = lines[:, :half] = self.half.of(units, half)
        np.subtract(2 * self.centre, first[:, : count - half], out=lines[:, half:count])

    def part(self, start: int, stop: int) -> Draws:
        return replace(self, half=self.half.part(start, stop))


def _by_block(values: Floats, fill: Callable[[slice], object], threads: int) -> None:
    size = rows_in_block(2 * values.shape[1])
    list(map_in_threads(fill, [slice(k, k + size) for k in range(0, len(values), size)], threads))


def stored(draws: Draws, threads: int) -> StoredDraws:
    values = np.empty(draws.shape)
    _by_block(values, lambda units: draws.fill(values[units], units, draws.shape[1]), threads)
    return StoredDraws(values, draws)


@dataclass(frozen=True)
class NativeType:
    distribution: str
    halton_base: int | None
    is_latin: bool
    is_antithetic: bool
    #: Whether a Halton sequence is made random, as for Biogeme's check of the draws.
    is_rotated: bool = False

    @classmethod
    def named(cls, kind: str) -> 'NativeType | None':
        if (parts := _NATIVE.fullmatch(kind.upper())) is None:
            return None
        return cls(
            parts[1], int(parts[2][-1]) if parts[2] else None, bool(parts[3]), bool(parts[4])
        )

    @property
    def is_streamable(self) -> bool:
        """A Latin hypercube is shuffled as a whole."""
        return not self.is_latin

    def _uniform(self, shape: tuple[int, int]) -> Draws:
        if self.halton_base is None:
            return PseudoRandom(shape)
        halton = Halton(self.halton_base, shape)
        return Rotated(halton) if self.is_rotated else halton

    def draws(self, shape: tuple[int, int], in_memory: bool, threads: int) -> Draws:
        if self.is_antithetic:
            if shape[1] % 2:
                raise ModelError(
                    f'Antithetic draws come in pairs, but number_of_draws is {shape[1]}.'
                )
            half = replace(self, is_antithetic=False).draws(
                (shape[0], shape[1] // 2), in_memory, threads
            )
            return Antithetic(half, 0.5 if self.distribution == 'UNIFORM' else 0.0)
        if self.is_streamable and (self.halton_base or not in_memory):
            draws = Distributed(self._uniform(shape), self.distribution)
            return stored(draws, threads) if in_memory else draws
        values = _latin_hypercube(shape) if self.is_latin else np.random.random_sample(shape)  # noqa: NPY002
        _by_block(values, lambda units: distribute(values[units], self.distribution), threads)
        return StoredDraws(values)
