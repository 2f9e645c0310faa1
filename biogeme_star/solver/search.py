"""One maximisation: the loop, and all that it leaves out.

That is holding parameters at first, confirming on the full data, leaving saddles, and
following a parameter that runs away.
"""

from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.reduction.schedules import Schedule
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.journal import Journal, Observer
from biogeme_star.solver.loop import Loop
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.restraints import Restraints, Roles
from biogeme_star.solver.runaway import Runaway
from biogeme_star.solver.saddle import escape, onto_bounds
from biogeme_star.solver.state import State, States
from biogeme_star.solver.stopping import StopRule
from biogeme_star.solver.trust_region import TrustRegion

# On the first sample, steps that promise less than this in mean weights have come to an end.
_NEARLY_THERE = 0.01
# Enough to reach a valley, and to try its other side two or three times.
_MOST_FIRST_STEPS = 100


class Search:
    """By default it takes all the data at every step, and holds no parameter back."""

    def __init__(
        self,
        evaluator: Evaluator,
        settings: Settings,
        roles: Roles | None = None,
        schedule: Schedule | None = None,
        observer: Observer = lambda _: None,
    ) -> None:
        self._evaluator = evaluator
        self._schedule = schedule = schedule or Schedule(evaluator.population)
        self._roles = roles or Roles(np.zeros(len(evaluator.lower), dtype=bool), [])
        self._stop = StopRule(
            settings.tolerance, evaluator.objective.precision, evaluator.mean_weight
        )
        self._states = States(evaluator, settings)
        unit = float(np.sqrt(evaluator.full.weights.sum() * len(evaluator.lower)))
        self._region = TrustRegion(unit, settings.initial_radius, self._stop)
        self._journal = Journal(evaluator, self._stop, settings.max_iterations, observer)
        self._loop = Loop(schedule, self._states, self._region, self._stop, self._journal)
        self._runaway = Runaway(self._loop, evaluator, self._roles.has_products)

    def run(self, start: Floats, at_start: Evaluation) -> Solution:
        """Climb from ``start``, where the full-data evaluation is ``at_start``."""
        self._journal.begin(start, at_start.value)
        try:
            state, status = self._to_a_maximum(self._restrained(start, at_start))
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        if status.is_cut_short:
            state = self._confirmed(self._journal.latest)
        here = state.evaluation
        if status is Status.CONVERGED and here.hessian is not None and np.isnan(here.hessian).any():
            # It would give standard errors of 0.
            here = self._evaluator.with_differenced_hessian(state.theta, here)
        return Solution(
            state.theta,
            here,
            status,
            float(state.relative_gradient.max()),
            tuple(self._journal.iterations),
            self._evaluator.epochs,
            self._runaway.diverging.copy(),
        )

    def _restrained(self, start: Floats, at_start: Evaluation) -> State:
        """The first steps, under temporary bounds."""
        plan = self._journal.timed(self._schedule.plan)
        restraints = Restraints(start, *self._evaluator.bounds, self._roles)
        known = at_start if plan.is_full else None
        state = self._loop.sound(self._states.fresh(start, restraints.bounds, plan, known))

        def is_due(state: State) -> bool:
            return restraints.is_due(state, self._evaluator)

        def relaxed(state: State) -> State:
            restraints.relax()
            return state.within(restraints.bounds)

        while restraints.active and is_due(state):
            state = relaxed(state)
        checks_valleys = self._roles.has_products and plan.hessian_sample is not None
        if plan.hessian_sample is not None:
            # Given the exact gradient, the schedule can tell how far there is to go.
            progress = self._loop.progress(state, state)
            is_far = checks_valleys and state.is_finite and state.model.is_near_saddle
            self._schedule.update(replace(progress, gain=np.inf) if is_far else progress)
        while restraints.is_holding:
            state = relaxed(state if is_due(state) else self._loop.climb(state, is_due))
        if (
            checks_valleys
            and self._journal.timed(self._schedule.plan).sample == plan.hessian_sample
        ):
            state = self._on_first_sample(self._loop.on_next_sample(state))
        while restraints.active:
            state = relaxed(state if is_due(state) else self._loop.climb(state, is_due))
        return state

    def _on_first_sample(self, state: State) -> State:
        """Stay on the first sample up to its maximum, so that a wrong valley shows there.

        Steps along a valley gain little, which the schedule would take for the end of the sample.
        """
        loop, runaway = self._loop.on(state.plan), self._runaway
        lower, upper = state.bounds
        last = len(self._journal.iterations) + _MOST_FIRST_STEPS
        least = _NEARLY_THERE * float(state.plan.sample.weights.mean())

        def is_done(state: State) -> bool:
            if runaway.is_suspected(state) or len(self._journal.iterations) >= last:
                return True
            is_slow = state.model.newton.gain < least and not state.model.is_near_saddle
            return is_slow and not runaway.is_on_the_move

        while True:
            state = loop.climb(state, is_done)
            if runaway.suspect is None:
                return state
            state = runaway.follow(state).within((lower, upper))
            # A standard deviation that has crossed with its scale gets its own sign back.
            theta = state.theta
            if (is_outside := (theta < lower) | (theta > upper)).any():
                theta = np.where(is_outside, -theta, theta).clip(lower, upper)
                state = self._states.fresh(theta, state.bounds, state.plan)

    def _to_a_maximum(self, state: State) -> tuple[State, Status]:
        while True:
            if not state.is_finite:
                return state, Status.STALLED
            state = self._loop.climb(state, self._runaway.is_suspected)
            if self._runaway.suspect is not None:
                state = self._runaway.follow(state)
                if self._runaway.diverging.any():
                    return self._confirmed(state.theta), Status.DIVERGING
            elif not self._stop.is_at_rest(state, self._region.radius):
                return state, Status.MAX_ITERATIONS
            elif not state.is_exact or state.evaluation.bhhh is None:
                state = self._confirmed(state.theta, state.evaluation if state.is_exact else None)
            elif (higher := self._higher_theta(state)) is None:
                return state, Status.CONVERGED if self._stop.is_optimal(state) else Status.STALLED
            elif self._journal.is_at_limit:
                return state, Status.MAX_ITERATIONS
            else:
                self._region.reset()
                state = self._states.fresh(higher, state.bounds, state.plan)
                self._journal.record(state, True, self._region)

    def _higher_theta(self, state: State) -> Floats | None:
        """Better parameters than these stationary ones, to which no gradient leads."""
        least = self._stop.least_real_gain(state)
        higher = escape(self._evaluator, state.theta, state.evaluation, least)
        return onto_bounds(self._evaluator, state) if higher is None else higher

    def _confirmed(self, theta: Floats, known: Evaluation | None = None) -> State:
        """The final form of the state, at ``theta`` or else at the best point known."""
        self._schedule.finish()
        if known is None:
            self._region.reopen()
        state, best = self._states.final(theta, self._schedule.exact, known), self._journal.best
        if np.array_equal(theta, best) or self._journal.is_sound(state):
            return state
        return self._states.final(best, self._schedule.exact)
