"""The radius within which the quadratic model is trusted."""

import numpy as np

from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.solver.state import State
from biogeme_star.solver.step import Step
from biogeme_star.solver.stopping import StopRule

# Shares of the predicted gain that shrink and grow the region (Nocedal and Wright, algorithm 4.1).
_POOR, _GOOD = 0.25, 0.75
_SHRINK, _SHRINK_AFTER_A_LOSS, _GROW = 2, 4, 3
# A region that shrank on a sample says little about the full data.
_LEAST_REOPENED = 1e-3


class TrustRegion:
    """At a radius of ``unit``, every parameter may move a unit's log likelihood by about 1."""

    def __init__(self, unit: float, initial: float, stop: StopRule) -> None:
        self.unit, self._stop = unit, stop
        self.radius = self._first = initial * unit

    def reset(self) -> None:
        self.radius = self._first

    def reopen(self) -> None:
        self.radius = max(self.radius, _LEAST_REOPENED * self._first)

    def judge(self, state: State, step: Step, trial: Evaluation) -> float:
        """The share of its predicted gain that the step achieved. The radius follows that."""
        agreement = self._achieved(state, step, trial) / step.gain
        if agreement < _POOR:
            self.radius = step.length / (_SHRINK_AFTER_A_LOSS if agreement < -1 else _SHRINK)
        elif agreement > _GOOD:
            self.radius = max(self.radius, _GROW * step.length)
        return agreement

    def _achieved(self, state: State, step: Step, trial: Evaluation) -> float:
        if not (np.isfinite(trial.value) and np.isfinite(trial.gradient).all()):
            return -np.inf
        achieved = trial.value - state.evaluation.value
        if max(step.gain, abs(achieved)) < self._stop.rounding(state):
            # Such a difference of values is noise, but the gradients still measure it.
            slope = (state.evaluation.gradient + trial.gradient) / 2
            return float(slope @ (step.theta - state.theta))
        return achieved
