"""When a gain is too small to matter, or to be measured."""

from dataclasses import dataclass

import numpy as np

from biogeme_star.solver.state import State

# A sum of many terms is off by up to this many roundings, and so is a gradient.
_ROUNDINGS = 100
# A gain counts as real at this multiple of a negligible one.
_CLEAR_MARGIN = 10
# A region that allows this share of a Newton step's gain has collapsed, as it does at a kink.
_COLLAPSED = 1e-6


@dataclass(frozen=True)
class StopRule:
    tolerance: float
    #: The objective's relative rounding error.
    precision: float
    mean_weight: float

    def rounding(self, state: State) -> float:
        """A difference of values below this is noise."""
        return _ROUNDINGS * self.precision * abs(state.evaluation.value)

    def negligible_gain(self, state: State) -> float:
        floor = (_ROUNDINGS * self.precision) ** 2 * abs(state.evaluation.value)
        return max(self.tolerance * min(self.mean_weight, 1.0), floor)

    def least_real_gain(self, state: State) -> float:
        return max(_CLEAR_MARGIN * self.negligible_gain(state), self.rounding(state))

    def is_close(self, state: State) -> bool:
        """Whether a Newton step would gain nothing. That test does not depend on units."""
        return state.model.newton.gain <= self.negligible_gain(state)

    def _is_stationary(self, state: State) -> bool:
        """Whether the point is close, and passes Biogeme's test of the relative gradient."""
        # An approximate Hessian may understate the gain, and confirming in vain is dear.
        margin = 1 if state.is_exact else 2
        close = margin * state.model.newton.gain <= self.negligible_gain(state)
        return close and bool(state.relative_gradient.max() <= self.tolerance)

    def _is_stalled(self, state: State, radius: float) -> bool:
        """Whether the next step would be lost in rounding."""
        step = state.model.step(radius)
        unmoved = np.abs(step.theta - state.theta) <= self.precision * np.abs(state.theta)
        is_stuck = step.gain < min(self.rounding(state), _COLLAPSED * state.model.newton.gain)
        is_lost = step.gain <= self.precision**2 * abs(state.evaluation.value)
        return is_stuck or is_lost or bool(unmoved.all())

    def is_at_rest(self, state: State, radius: float) -> bool:
        return self._is_stationary(state) or self._is_stalled(state, radius)

    def is_optimal(self, state: State) -> bool:
        """Whether a point at rest is a maximum, and not a stall.

        The model's scales may hide a parameter, so each is also judged by its own curvature.
        """
        curvatures = np.abs(state.model.curvature.diagonal())
        counts = state.model.free & (curvatures > 0)
        gains = state.evaluation.gradient[counts] ** 2 / curvatures[counts] / 2
        return self.is_close(state) and bool((gains <= self.least_real_gain(state)).all())
