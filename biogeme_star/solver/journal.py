"""What a search has done: its iterations, and its best point on the full data."""

import time
from collections.abc import Callable

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.reduction.schedules import Plan
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Iteration
from biogeme_star.solver.state import State
from biogeme_star.solver.stopping import StopRule
from biogeme_star.solver.trust_region import TrustRegion

Observer = Callable[[Iteration], None]


class Journal:
    def __init__(
        self, evaluator: Evaluator, stop: StopRule, max_iterations: int, observer: Observer
    ) -> None:
        self._evaluator, self._stop, self._observer = evaluator, stop, observer
        self._max_iterations = max_iterations
        self.iterations: list[Iteration] = []
        self._began, self._sampling_time = time.perf_counter(), 0.0

    def begin(self, start: Floats, value: float) -> None:
        self.best, self._best_value, self.latest = start, value, start

    @property
    def is_at_limit(self) -> bool:
        return len(self.iterations) >= self._max_iterations

    def is_sound(self, state: State) -> bool:
        """Whether the state is finite and, if it is on the full data, no worse than the best."""
        worse = state.evaluation.value < self._best_value - self._stop.rounding(state)
        return state.is_finite and not (state.plan.is_full and worse)

    def timed(self, planning: Callable[[], Plan]) -> Plan:
        began = time.perf_counter()
        plan = planning()
        self._sampling_time += time.perf_counter() - began
        return plan

    def record(self, state: State, accepted: bool, region: TrustRegion) -> None:
        plan, evaluator, self.latest = state.plan, self._evaluator, state.theta
        if plan.is_full and self.is_sound(state):
            self.best, self._best_value = state.theta, state.evaluation.value
        rows = plan.sample
        record = Iteration(
            iteration=len(self.iterations) + 1,
            width=plan.width,
            rows=len(plan.sample),
            hessian_rows=len(evaluator.full if state.is_exact else plan.curvature_sample),
            draws=evaluator.objective.draws(plan.sample),
            log_likelihood=state.evaluation.value,
            relative_gradient=float(state.relative_gradient.max()),
            radius=region.radius / region.unit,
            accepted=accepted,
            epochs=evaluator.epochs,
            hessian_epochs=evaluator.hessian_epochs,
            sampling_time=self._sampling_time,
            elapsed_time=time.perf_counter() - self._began,
            theta=state.theta,
            sample=None if len(rows) == len(evaluator.full) else Sample(rows.units, rows.weights),
        )
        self._sampling_time = 0.0
        self.iterations.append(record)
        self._observer(record)
