"""Temporary bounds that keep the early steps in the basin of the user's starting values.

While its coefficient is still far off, a Box-Cox exponent runs into a valley without a
maximum, and an allocation parameter into a corner. A spread overshoots to the other sign,
and so to another simulated optimum.
"""

from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Floats, Mask

# Held parameters are let go when the others have this share of the value left to gain.
_RELEASE = 2e-3
# A spread keeps at least this share of its starting value, clear of the saddle at 0.
_LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class Roles:
    #: Exponents, nest parameters and allocation parameters.
    shapes: Mask
    #: For each random term, the parameters that multiply it.
    spreads: list[Mask]
    nests: Mask


class Restraints:
    """First shapes and spreads are held, then spreads keep their sign, then all are free."""

    def __init__(self, start: Floats, lower: Floats, upper: Floats, roles: Roles) -> None:
        spreads = np.any([np.zeros_like(roles.shapes), *roles.spreads], axis=0)
        held, least = roles.shapes | spreads, _LEAST_SPREAD * start
        self._stages = [(lower, upper)]
        if held.any():
            signed_lower = np.where(spreads & (start > 0), np.maximum(lower, least), lower)
            signed_upper = np.where(spreads & (start < 0), np.minimum(upper, least), upper)
            self._stages.append((signed_lower, signed_upper))
            self._stages.append((np.where(held, start, lower), np.where(held, start, upper)))

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self._stages[-1]

    @property
    def active(self) -> bool:
        return len(self._stages) > 1

    def relax(self, relative_gain: float, nearly_done: bool) -> bool:
        """Move to the next stage if this one has given what it can. Returns whether it did."""
        due = relative_gain <= _RELEASE if len(self._stages) == 3 else nearly_done and self.active
        if due:
            self._stages.pop()
        return due

    def lift(self) -> None:
        del self._stages[1:]
