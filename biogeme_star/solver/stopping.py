"""When a gain is too small to matter, or to be measured."""

from dataclasses import dataclass

import numpy as np

from biogeme_star.solver.state import State


@dataclass(frozen=True)
class StopRule:
    tolerance: float
    #: The objective's relative rounding error.
    precision: float
    mean_weight: float

    def rounding(self, state: State) -> float:
        """A difference of values below this is noise."""
        return 100 * self.precision * abs(state.evaluation.value)

    def negligible_gain(self, state: State) -> float:
        floor = 1e4 * self.precision**2 * abs(state.evaluation.value)
        return max(self.tolerance * min(self.mean_weight, 1.0), floor)

    def is_close(self, state: State) -> bool:
        """Whether a Newton step would gain nothing. That test does not depend on units."""
        return state.model.newton.gain <= self.negligible_gain(state)

    def is_stationary(self, state: State) -> bool:
        """Whether the point is close, and passes Biogeme's test of the relative gradient."""
        # An approximate Hessian may understate the gain, and confirming in vain is dear.
        margin = 1 if state.is_exact else 2
        close = margin * state.model.newton.gain <= self.negligible_gain(state)
        return close and bool(state.relative_gradient.max() <= self.tolerance)

    def is_stalled(self, state: State, radius: float) -> bool:
        """Whether the next step would be lost in rounding."""
        step = state.model.step(radius)
        unmoved = np.abs(step.point - state.point) <= self.precision * np.abs(state.point)
        return step.gain <= self.precision**2 * abs(state.evaluation.value) or bool(unmoved.all())
