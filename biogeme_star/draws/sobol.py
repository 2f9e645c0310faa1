"""Scrambled Sobol draws, with one dimension for each name."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.stats.qmc import Sobol

from biogeme_star.arrays import Floats, Integers
from biogeme_star.draws.generators import distribute
from biogeme_star.draws.normal_draws import make_normal
from biogeme_star.draws.sources import Draws

SOBOL_TYPES = ('NORMAL_SOBOL', 'UNIFORM_SOBOL', 'UNIFORMSYM_SOBOL')
_BITS = 32


@dataclass(eq=False)
class _Shifted(Draws):
    """The same points for all units, each with a random digital shift, which keeps them even."""

    points: NDArray[np.uint32]
    shifts: NDArray[np.uint32]
    distribution: str

    def __post_init__(self) -> None:
        self.shape = len(self.shifts), len(self.points)

    def of(self, units: slice | Integers, count: int | None = None) -> Floats:
        uniform = (self.points[:count] ^ self.shifts[units, None]) + 0.5
        uniform *= 2.0**-_BITS
        if self.distribution != 'NORMAL':
            return distribute(uniform, self.distribution)
        make_normal(uniform.reshape(-1), exact=True)
        return uniform


class SobolSequence:
    """Its seed is taken from NumPy's global stream when the first of its names is drawn."""

    def __init__(self, names: Iterable[str], shape: tuple[int, int]) -> None:
        self._names, self._shape = sorted(names), shape

    @cached_property
    def _points_and_shifts(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        (units, count), dimensions = self._shape, len(self._names)
        rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002 - Biogeme seeds it
        points = Sobol(dimensions, bits=_BITS, seed=rng).random_base2((count - 1).bit_length())
        shifts = rng.integers(2**_BITS, size=(dimensions, units), dtype=np.uint32)
        return (points[:count].T * 2.0**_BITS).astype(np.uint32, order='C'), shifts

    def draws(self, name: str, kind: str) -> Draws:
        points, shifts = (part[self._names.index(name)] for part in self._points_and_shifts)
        return _Shifted(points, shifts, kind.upper().removesuffix('_SOBOL'))
