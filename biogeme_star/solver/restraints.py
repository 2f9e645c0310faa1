"""Temporary bounds that keep the early steps in the basin of the user's starting values.

While its coefficient is still far off, a Box-Cox exponent runs into a valley without a
maximum, and an allocation parameter into a corner. While classes are alike, their shares
leap. A standard deviation overshoots to the other sign, and so to another simulated optimum.
"""

from dataclasses import dataclass

import numpy as np

from biogeme_star.arrays import Bounds, Floats, Mask, any_of
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.state import State

# Held parameters are let go when the others have this share of the value left to gain.
_RELEASE = 2e-3
# A loading keeps at least this share of its starting value, clear of the saddle at 0.
_LEAST_LOADING = 0.1


@dataclass(frozen=True)
class Roles:
    #: Exponents, nest and allocation parameters, and class shares.
    shapes: Mask
    #: For each random term, the parameters that multiply it.
    loadings: list[Mask]
    #: Whether some parameters multiply others.
    has_products: bool = False


class Restraints:
    """First shapes and loadings are held, then loadings keep their sign, then all are free."""

    def __init__(self, start: Floats, lower: Floats, upper: Floats, roles: Roles) -> None:
        loadings = any_of(roles.loadings, len(start))
        held, least = roles.shapes | loadings, _LEAST_LOADING * start
        self._stages = [(lower, upper)]
        if held.any():
            signed_lower = np.where(loadings & (start > 0), np.maximum(lower, least), lower)
            signed_upper = np.where(loadings & (start < 0), np.minimum(upper, least), upper)
            self._stages.append((signed_lower, signed_upper))
            self._stages.append((np.where(held, start, lower), np.where(held, start, upper)))

    @property
    def bounds(self) -> Bounds:
        return self._stages[-1]

    @property
    def active(self) -> bool:
        return len(self._stages) > 1

    @property
    def is_holding(self) -> bool:
        return len(self._stages) == 3

    def is_due(self, state: State, evaluator: Evaluator) -> bool:
        """Whether this stage has given what it can."""
        gain = state.model.newton.gain
        if self.is_holding:
            return gain <= _RELEASE * max(abs(state.evaluation.value), 1)
        return state.plan.is_full and gain < evaluator.mean_weight

    def relax(self) -> None:
        self._stages.pop()
