"""STAR's loop: the four steps of Ortelli, de Lapparent and Bierlaire (2023)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from biogeme_star.reduction.schedules import FixedSchedule, Plan, Progress, Schedule
from biogeme_star.solver.journal import Journal
from biogeme_star.solver.state import ACCEPTED, State, States
from biogeme_star.solver.stopping import StopRule
from biogeme_star.solver.trust_region import TrustRegion


@dataclass(frozen=True)
class Loop:
    schedule: Schedule
    states: States
    region: TrustRegion
    stop: StopRule
    journal: Journal

    def climb(self, state: State, pause: Callable[[State], bool]) -> State:
        """Step until no step helps on the current sample, or until ``pause`` says so."""
        while True:
            # 1. Reduce the data, and evaluate the current point on the sample.
            state = self.on_next_sample(state)
            if self.stop.is_at_rest(state, self.region.radius) or self.journal.is_at_limit:
                return state

            # 2. Maximise the quadratic model within the trust region.
            step = state.model.step(self.region.radius)

            # 3. Accept the step if the sample confirms it, and resize the region.
            trial = self.states.trial(state, step)
            agreement = self.region.judge(state, step, trial)
            moved = self.states.after(state, step, trial, agreement)
            self.journal.record(moved, agreement > ACCEPTED, self.region)
            if moved.is_finite and pause(moved):
                return moved

            # 4. Narrow the buckets, or enlarge the sample, as the gradient shrinks.
            self.schedule.update(self.progress(state, moved, agreement > ACCEPTED))
            state = moved

    def on(self, plan: Plan) -> 'Loop':
        """The same loop on one plan, whatever its schedule would do."""
        return replace(self, schedule=FixedSchedule(self.schedule.population, plan))

    def on_next_sample(self, state: State) -> State:
        plan = self.journal.timed(self.schedule.plan)
        if plan == state.plan and state.is_finite:
            return state
        return self.sound(self.states.replanned(state, plan))

    def sound(self, state: State) -> State:
        """The state or, if the samples led to a point that is no good, the best one known."""
        if self.journal.is_sound(state):
            return state
        self.schedule.finish()
        self.region.reopen()
        return self.states.fresh(self.journal.best, state.bounds, self.schedule.exact)

    def progress(self, before: State, state: State, accepted: bool = False) -> Progress:
        if not state.is_finite:
            return Progress(np.inf, 1.0, False)
        now, then = (float(np.linalg.norm(each.relative_gradient)) for each in (state, before))
        gain = state.model.newton.gain / self.stop.mean_weight
        return Progress(gain, now / then if then else 1.0, accepted)
