"""STAR: plan a sample, take a trust-region step on it, and stop only on the full data."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.objectives.base import Evaluation, Need
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.mirror import better_mirror_image
from biogeme_star.solver.records import Iteration, Settings, Solution, Status
from biogeme_star.solver.saddle import escape
from biogeme_star.solver.schedules import Plan, Progress, Schedule
from biogeme_star.solver.state import State, States, bfgs_update
from biogeme_star.solver.step import Step
from biogeme_star.solver.stopping import StopRule

Observer = Callable[[Iteration, Floats], None]

# A step that gains less than this for each parameter leaves the Hessian much as it was.
_SMALL_GAIN = 2.0
# BFGS corrections can drift far from the truth. This many more than parameters are the limit.
_FRESH_AFTER = 10


class Search:
    """One maximisation."""

    def __init__(
        self,
        evaluator: Evaluator,
        states: States,
        schedule: Schedule,
        settings: Settings,
        observer: Observer,
    ) -> None:
        self._evaluate, self._states, self._schedule = evaluator, states, schedule
        self._settings, self._observer = settings, observer
        self._full, self._restraints = evaluator.full, states.restraints
        mean_weight = float(self._full.weights.mean())
        self._stop = StopRule(settings.tolerance, evaluator.objective.precision, mean_weight)
        # At a radius of 1, every parameter may move a unit's log likelihood by about 1.
        self._unit_radius = float(np.sqrt(self._full.weights.sum() * len(evaluator.lower)))
        self._radius = self._first_radius = settings.initial_radius * self._unit_radius
        self._iterations: list[Iteration] = []
        self._began = time.perf_counter()
        self._sampling_time = 0.0

    def run(self, start: Floats, at_start: Evaluation, spreads: Sequence[Mask]) -> Solution:
        """Climb from ``start``, where the full-data evaluation is ``at_start``.

        ``spreads`` are groups of parameters that may change sign together to little effect.
        """
        self._start, self._spreads = start, spreads
        self._best, self._best_value, self._latest = start, at_start.value, start
        try:
            state, status = self._climb(self._first_state(start, at_start))
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        if status in (Status.INTERRUPTED, Status.MAX_ITERATIONS):
            state = self._confirmed(self._latest)
        gradient, iterations = float(state.relative_gradient.max()), tuple(self._iterations)
        return Solution(
            state.point, state.evaluation, status, gradient, iterations, self._evaluate.epochs
        )

    def _climb(self, state: State) -> tuple[State, Status]:
        while True:
            higher = None
            if self._stop.is_stationary(state) or self._stop.is_stalled(state, self._radius):
                if not state.is_exact or state.evaluation.bhhh is None or self._restraints.active:
                    state = self._confirmed(
                        state.point, state.evaluation if state.is_exact else None
                    )
                    continue
                higher = self._higher_point(state)
                if higher is None:
                    return state, Status.CONVERGED if self._stop.is_close(state) else Status.STALLED
            if len(self._iterations) >= self._settings.max_iterations:
                return state, Status.MAX_ITERATIONS
            if higher is None:
                moved = self._stepped(state)
            else:
                self._radius = self._first_radius
                moved = self._states.fresh(higher, state.plan)
            self._record(moved, accepted=moved.point is not state.point)
            state = self._replanned(state, self._relaxed(moved))

    def _higher_point(self, state: State) -> Floats | None:
        """A better point than this stationary one, to which no gradient leads."""
        least = max(10 * self._stop.negligible_gain(state), self._stop.rounding(state))
        higher = escape(self._evaluate, state.point, state.evaluation, least)
        if higher is not None:
            return higher
        return better_mirror_image(self._evaluate, state, self._start, self._spreads, least)

    def _stepped(self, state: State) -> State:
        """The state after one trust-region step. It keeps its point if the step is refused."""
        step, plan = state.model.step(self._radius), state.plan
        trial = self._evaluate(step.point, plan.sample, self._need(state, step))
        ratio = self._achieved_share(state, step, trial)
        if ratio < 0.25:
            self._radius = step.length / (4 if ratio < -1 else 2)
        elif ratio > 0.75:
            self._radius = max(self._radius, 3 * step.length)
        large = step.gain > _SMALL_GAIN * len(step.point) * self._stop.mean_weight
        exact_curvature = trial.hessian is not None or (
            self._states.newton and large and plan.lasts
        )
        if ratio > 1e-4 and exact_curvature:
            moved = self._states.fresh(step.point, plan, trial)
            return moved if moved.is_finite else self._confirmed(step.point)
        if exact_curvature or ratio < -10:
            return state
        point, known = (step.point, trial) if ratio > 1e-4 else (state.point, state.evaluation)
        if state.is_exact and point is state.point:
            return state
        if state.corrections > _FRESH_AFTER + len(point):
            return self._states.fresh(point, plan, known)
        # Even a refused step tells how the gradient changes.
        fall = state.evaluation.gradient - trial.gradient
        curvature = bfgs_update(state.model.curvature, step.point - state.point, fall)
        corrected = self._states.with_curvature(point, plan, known, curvature)
        return replace(corrected, corrections=state.corrections + 1)

    def _need(self, state: State, step: Step) -> Need:
        plan = state.plan
        if not (self._states.newton and plan.lasts and plan.hessian_sample is plan.sample):
            return Need.GRADIENT
        # Newton's method squares the error, so a step this small is likely the last.
        last = state.is_exact and step.gain < 0.05 * self._stop.mean_weight
        return Need.HESSIAN | Need.BHHH if last else Need.HESSIAN

    def _achieved_share(self, state: State, step: Step, trial: Evaluation) -> float:
        if not (np.isfinite(trial.value) and np.isfinite(trial.gradient).all()):
            return -np.inf
        achieved = trial.value - state.evaluation.value
        if max(step.gain, abs(achieved)) < self._stop.rounding(state):
            # Such a difference of values is noise, but the gradients still measure it.
            slope = (state.evaluation.gradient + trial.gradient) / 2
            achieved = float(slope @ (step.point - state.point))
        return achieved / step.gain

    def _first_state(self, start: Floats, at_start: Evaluation) -> State:
        plan = self._timed(self._schedule.first)
        state = self._states.fresh(start, plan, at_start if plan.sample is self._full else None)
        state = self._relaxed(self._checked(state))
        # Given the exact gradient, the schedule can tell how far there is to go.
        return state if plan.hessian_sample is plan.sample else self._replanned(state, state)

    def _relaxed(self, state: State) -> State:
        while True:
            gain = state.model.newton.gain
            nearly_done = state.plan.sample is self._full and gain < self._stop.mean_weight
            if not self._restraints.relax(gain / max(abs(state.evaluation.value), 1), nearly_done):
                return state
            state = self._states.with_curvature(
                state.point, state.plan, state.evaluation, state.model.curvature, state.is_exact
            )

    def _replanned(self, before: State, state: State) -> State:
        now, then = (float(np.linalg.norm(each.relative_gradient)) for each in (state, before))
        gain = state.model.newton.gain / self._stop.mean_weight
        progress = Progress(gain, now / max(then, 1e-300), state.point is not before.point)
        plan = self._timed(lambda: self._schedule.next(state.plan, progress))
        if plan is state.plan:
            return state
        if plan.sample is state.plan.sample:
            return self._checked(self._states.fresh(state.point, plan, state.evaluation))
        if self._states.newton and plan.hessian_sample is not state.plan.hessian_sample:
            return self._checked(self._states.fresh(state.point, plan))
        known = self._evaluate(state.point, plan.sample)
        curvature = state.model.curvature
        return self._checked(self._states.with_curvature(state.point, plan, known, curvature))

    def _is_worse_than_known(self, state: State) -> bool:
        on_all = state.plan.sample is self._full
        return on_all and state.evaluation.value < self._best_value - self._stop.rounding(state)

    def _checked(self, state: State) -> State:
        """Go back to the best full-data point if the samples led to one that is no good."""
        if state.is_finite and not self._is_worse_than_known(state):
            return state
        return self._confirmed(self._best)

    def _confirmed(self, point: Floats, known: Evaluation | None = None) -> State:
        """The final form of the state, at ``point`` or else at the best point known."""
        self._restraints.lift()
        if known is None:
            self._radius = max(self._radius, 1e-3 * self._first_radius)
        state = self._states.final(point, self._schedule.exact, known)
        if point is self._best or (state.is_finite and not self._is_worse_than_known(state)):
            return state
        return self._states.final(self._best, self._schedule.exact)

    def _timed(self, planning: Callable[[], Plan]) -> Plan:
        began = time.perf_counter()
        plan = planning()
        self._sampling_time += time.perf_counter() - began
        return plan

    def _record(self, state: State, accepted: bool) -> None:
        plan, self._latest = state.plan, state.point
        if plan.sample is self._full and not self._is_worse_than_known(state):
            self._best, self._best_value = state.point, state.evaluation.value
        record = Iteration(
            iteration=len(self._iterations) + 1,
            width=plan.width,
            rows=len(plan.sample),
            hessian_rows=len(plan.hessian_sample),
            draws=self._evaluate.draws(plan.sample),
            log_likelihood=state.evaluation.value,
            relative_gradient=float(state.relative_gradient.max()),
            radius=self._radius / self._unit_radius,
            accepted=accepted,
            epochs=self._evaluate.epochs,
            hessian_epochs=self._evaluate.hessian_epochs,
            sampling_time=self._sampling_time,
            elapsed_time=time.perf_counter() - self._began,
        )
        self._sampling_time = 0.0
        self._iterations.append(record)
        self._observer(record, state.point)
