"""STAR: plan a sample, take a trust-region step on it, and stop only on the full data."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.objectives.base import Evaluation, Need
from biogeme_star.solver.evaluator import Evaluator, bfgs_update
from biogeme_star.solver.records import Iteration, Settings, Solution, Status
from biogeme_star.solver.saddle import escape
from biogeme_star.solver.schedules import Plan, Progress, Schedule
from biogeme_star.solver.step import QuadraticModel, Step, parameter_scales

Observer = Callable[[Iteration, Floats], None]

# A step that gains less than this many mean weights leaves the Hessian much as it was.
_SMALL_GAIN_PER_PARAMETER = 2.0


@dataclass(frozen=True, eq=False)
class _State:
    plan: Plan
    #: On the plan's sample.
    evaluation: Evaluation
    model: QuadraticModel
    #: Whether the curvature was computed at this point on the full data.
    is_exact: bool

    @property
    def point(self) -> Floats:
        return self.model.point

    @cached_property
    def relative_gradient(self) -> Floats:
        """Biogeme's, without the components that press against a bound."""
        scale = np.maximum(np.abs(self.point), 1) / max(abs(self.evaluation.value), 1)
        return np.abs(self.evaluation.gradient) * self.model.free * scale


class Search:
    """One maximisation. ``newton`` says whether steps use Hessians or BFGS."""

    def __init__(
        self,
        evaluator: Evaluator,
        schedule: Schedule,
        settings: Settings,
        newton: bool,
        observer: Observer,
    ) -> None:
        self._evaluate, self._schedule, self._settings = evaluator, schedule, settings
        self._observer = observer
        self._newton = newton
        self._curvature_need = Need.HESSIAN if self._newton else Need.BHHH
        self._full = evaluator.full
        self._mean_weight = float(self._full.weights.mean())
        self._iterations: list[Iteration] = []
        self._scales: Floats | float = 0.0
        self._radius = np.inf
        self._began = time.perf_counter()
        self._sampling_time = 0.0

    def run(self, start: Floats, at_start: Evaluation) -> Solution:
        """Climb from ``start``, where the full-data evaluation is ``at_start``."""
        self._best = self._latest = start
        self._best_value = at_start.value
        state = None
        try:
            plan = self._timed(self._schedule.first)
            state = self._state(start, plan, at_start if plan.sample is self._full else None)
            state, status = self._climb(state)
        except KeyboardInterrupt:
            state, status = None, Status.INTERRUPTED
        if status is not Status.CONVERGED:
            state = self._confirmed(self._best_point(), state)
        assert state is not None
        return Solution(
            state.point,
            self._reported(state),
            status,
            float(state.relative_gradient.max()),
            tuple(self._iterations),
            self._evaluate.epochs,
        )

    def _climb(self, state: _State) -> tuple[_State, Status]:
        if state.plan.hessian_sample is not state.plan.sample:
            state = self._replanned(state, state, accepted=True)
        while True:
            stalled = self._is_stalled(state)
            if stalled or self._is_stationary(state):
                if not state.is_exact or state.evaluation.bhhh is None:
                    self._radius = self._radius if state.is_exact else np.inf
                    state = self._confirmed(state.point, state)
                    continue
                better = self._off_the_saddle(state)
                if better is None:
                    close = state.model.newton.gain <= self._negligible_gain(state)
                    return state, Status.CONVERGED if close else Status.STALLED
            else:
                better = None
            if len(self._iterations) >= self._settings.max_iterations:
                return state, Status.MAX_ITERATIONS
            if better is None:
                moved = self._stepped(state)
            else:
                self._radius, moved = np.inf, self._state(better, state.plan)
            self._record(moved, accepted=moved is not state)
            state = self._replanned(state, moved, accepted=moved is not state)

    # Steps

    def _stepped(self, state: _State) -> _State:
        """The state after one trust-region step, or the same state if the step is refused."""
        model, plan = state.model, state.plan
        if np.isinf(self._radius):
            self._radius = self._first_radius(model)
        step = model.step(self._radius)
        trial = self._evaluate(step.point, plan.sample, self._trial_need(state, step))
        ratio = self._achieved_share(state, step, trial)
        if ratio < 0.25:
            self._radius = step.length / 4
        elif ratio > 0.75:
            self._radius = max(self._radius, 3 * step.length)
        if ratio < 1e-4:
            return state
        large = step.gain > _SMALL_GAIN_PER_PARAMETER * len(step.point) * self._mean_weight
        if trial.hessian is not None or (self._newton and large):
            return self._state(step.point, plan, trial)
        fall = state.evaluation.gradient - trial.gradient
        curvature = bfgs_update(model.curvature, step.point - state.point, fall)
        return _State(plan, trial, self._model(step.point, trial, curvature), is_exact=False)

    def _first_radius(self, model: QuadraticModel) -> float:
        """At 1, every parameter may move a unit's log likelihood by about 1."""
        return self._settings.initial_radius * np.sqrt(self._full.weights.sum() * len(model.point))

    def _trial_need(self, state: _State, step: Step) -> Need:
        if not self._newton or state.plan.hessian_sample is not state.plan.sample:
            return Need.GRADIENT
        # Newton's method squares the error, so a step this small is likely the last.
        last = state.is_exact and step.gain < 1e-2 * self._mean_weight
        return Need.HESSIAN | Need.BHHH if last else Need.HESSIAN

    def _achieved_share(self, state: _State, step: Step, trial: Evaluation) -> float:
        if not trial.is_finite or step.gain <= 0:
            return -np.inf
        achieved = trial.value - state.evaluation.value
        if max(step.gain, abs(achieved)) < self._rounding(state):
            # Such a difference of values is noise, but the gradients still measure it.
            slope = (state.evaluation.gradient + trial.gradient) / 2
            achieved = float(slope @ (step.point - state.point))
        return achieved / step.gain

    # States

    def _model(self, point: Floats, evaluation: Evaluation, curvature: Floats) -> QuadraticModel:
        # Saturated probabilities have a slope but no curvature, so the slope sets a scale too.
        by_slope = np.abs(evaluation.gradient) / np.sqrt(self._full.weights.sum())
        scales = parameter_scales(np.abs(curvature) + np.diag(by_slope**2))
        self._scales = np.maximum(scales, self._scales / 2)
        bounds = self._evaluate.lower, self._evaluate.upper
        return QuadraticModel(point, evaluation.gradient, curvature, *bounds, self._scales)

    def _state(self, point: Floats, plan: Plan, known: Evaluation | None = None) -> _State:
        """The state with fresh curvature. ``known`` is an evaluation on the plan's sample."""

        def curvature_of(evaluation: Evaluation) -> Floats | None:
            if not self._newton:
                return evaluation.bhhh
            return None if evaluation.hessian is None else -evaluation.hessian

        if known is None or curvature_of(known) is None:
            source = self._evaluate(point, plan.hessian_sample, self._curvature_need)
            if plan.hessian_sample is plan.sample:
                known = source
            elif known is None:
                known = self._evaluate(point, plan.sample)
        else:
            source = known
        curvature = curvature_of(source)
        assert curvature is not None
        if not np.isfinite(curvature).all():
            curvature = self._evaluate(point, plan.hessian_sample, Need.BHHH).bhhh
        if curvature is None or not np.isfinite([*curvature.ravel(), *known.gradient]).all():
            # A sample led to a point that some other row rules out.
            return self._confirmed(self._best, None)
        exact = self._newton and plan.hessian_sample is self._full
        return _State(plan, known, self._model(point, known, curvature), exact)

    def _replanned(self, before: _State, state: _State, accepted: bool) -> _State:
        norms = [np.linalg.norm(each.relative_gradient) for each in (state, before)]
        gain = state.model.newton.gain / self._mean_weight
        progress = Progress(gain, float(norms[0] / max(norms[1], 1e-300)), accepted)
        plan = self._timed(lambda: self._schedule.next(state.plan, progress))
        if plan is state.plan:
            return state
        known = state.evaluation if plan.sample is state.plan.sample else None
        if plan.hessian_sample is state.plan.hessian_sample and known is None:
            known = self._evaluate(state.point, plan.sample)
            if known.is_finite:
                model = self._model(state.point, known, state.model.curvature)
                return self._guarded(_State(plan, known, model, is_exact=False))
        return self._guarded(self._state(state.point, plan, known))

    def _guarded(self, state: _State) -> _State:
        """Go back to the best full-data point if the samples led somewhere worse."""
        if state.plan.sample is self._full and not (
            state.evaluation.value >= self._best_value - self._rounding(state)
        ):
            return self._state(self._best, state.plan)
        return state

    def _confirmed(self, point: Floats, state: _State | None) -> _State:
        """The state on the full data, with the matrices that the results need."""
        mode = self._settings.second_derivatives
        known = state.evaluation if state and state.is_exact and state.point is point else None
        if known is not None and known.hessian is not None:
            bhhh = known.bhhh
            if bhhh is None:
                bhhh = self._evaluate(point, self._full, Need.BHHH).bhhh
            evaluation = replace(known, bhhh=bhhh)
        else:
            need = Need.HESSIAN | Need.BHHH if mode == 'analytical' else Need.BHHH
            evaluation = self._evaluate(point, self._full, need)
        if point is not self._best and not evaluation.value >= self._best_value - 1e-6 * abs(
            self._best_value
        ):
            return self._confirmed(self._best, None)
        if mode == 'finite_differences' or (
            mode == 'never' and self._may_be_saddle(point, evaluation)
        ):
            evaluation = self._evaluate.with_differenced_hessian(point, evaluation)
        hessian, curvature = evaluation.hessian, evaluation.bhhh
        if hessian is not None and np.isfinite(hessian).all():
            curvature = -hessian
        assert curvature is not None
        model = self._model(point, evaluation, curvature)
        return _State(self._schedule.confirming(), evaluation, model, is_exact=True)

    def _may_be_saddle(self, point: Floats, evaluation: Evaluation) -> bool:
        assert evaluation.bhhh is not None
        scales = parameter_scales(evaluation.bhhh)
        scaled = evaluation.bhhh / scales / scales[:, None]
        return bool((np.abs(point) < 1e-8).any() or np.linalg.eigvalsh(scaled)[0] < 1e-10)

    def _reported(self, state: _State) -> Evaluation:
        never = self._settings.second_derivatives == 'never'
        return replace(state.evaluation, hessian=None) if never else state.evaluation

    def _best_point(self) -> Floats:
        """The better on the full data of the latest point and the best one known there."""
        if self._latest is self._best:
            return self._best
        latest = self._evaluate(self._latest, self._full)
        return self._latest if latest.is_finite and latest.value > self._best_value else self._best

    # Stopping

    def _rounding(self, state: _State) -> float:
        return 100 * self._evaluate.objective.precision * abs(state.evaluation.value)

    def _negligible_gain(self, state: _State) -> float:
        floor = 1e4 * self._evaluate.objective.precision**2 * abs(state.evaluation.value)
        return max(self._settings.tolerance * min(self._mean_weight, 1.0), floor)

    def _is_stationary(self, state: _State) -> bool:
        """Biogeme's test, and one on the Newton step that does not depend on units."""
        # An approximate Hessian may understate the gain, and confirming in vain is dear.
        margin = 1 if state.is_exact else 4
        gain = margin * state.model.newton.gain
        flat = margin * state.relative_gradient.max() <= self._settings.tolerance
        return gain <= self._negligible_gain(state) and flat

    def _is_stalled(self, state: _State) -> bool:
        if np.isinf(self._radius):
            return state.model.newton.gain <= 0
        step = state.model.step(self._radius)
        precision = self._evaluate.objective.precision
        return step.gain <= precision**2 * abs(state.evaluation.value) or bool(
            (np.abs(step.point - state.point) <= precision * np.abs(state.point)).all()
        )

    def _off_the_saddle(self, state: _State) -> Floats | None:
        hessian = state.evaluation.hessian
        if hessian is None or not np.isfinite(hessian).all():
            return None
        least = max(10 * self._negligible_gain(state), self._rounding(state))
        return escape(self._evaluate, state.point, state.evaluation, least)

    # Records

    def _timed(self, plan: Callable[[], Plan]) -> Plan:
        began = time.perf_counter()
        result = plan()
        self._sampling_time += time.perf_counter() - began
        return result

    def _record(self, state: _State, accepted: bool) -> None:
        plan, value = state.plan, state.evaluation.value
        self._latest = state.point
        if plan.sample is self._full and value >= self._best_value - self._rounding(state):
            self._best, self._best_value = state.point, value
        record = Iteration(
            iteration=len(self._iterations) + 1,
            width=plan.width,
            rows=len(plan.sample),
            hessian_rows=len(plan.hessian_sample),
            draws=self._evaluate.draws(plan.sample),
            log_likelihood=value,
            relative_gradient=float(state.relative_gradient.max()),
            radius=float(self._radius / np.sqrt(self._full.weights.sum() * len(state.point))),
            accepted=accepted,
            epochs=self._evaluate.epochs,
            hessian_epochs=self._evaluate.hessian_epochs,
            sampling_time=self._sampling_time,
            elapsed_time=time.perf_counter() - self._began,
        )
        self._sampling_time = 0.0
        self._iterations.append(record)
        self._observer(record, state.point)
