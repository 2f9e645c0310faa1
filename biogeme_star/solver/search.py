"""One maximisation: the loop, and all that it leaves out.

That is holding parameters at first, confirming on the full data, leaving saddles, choosing
signs, and following a parameter that runs away.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.kernels.base import Evaluation
from biogeme_star.sampling.matched import Matched
from biogeme_star.sampling.schedules import Schedule
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.journal import Journal, Observer
from biogeme_star.solver.loop import Loop
from biogeme_star.solver.mirror import better_mirror_image
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.restraints import Restraints
from biogeme_star.solver.runaway import Runaway
from biogeme_star.solver.saddle import escape, onto_bounds
from biogeme_star.solver.state import State, States
from biogeme_star.solver.stopping import StopRule
from biogeme_star.solver.trust_region import TrustRegion

_CUT_SHORT = (Status.INTERRUPTED, Status.MAX_ITERATIONS)
# From a gain this small, Newton's method needs two or three steps unless there is a kink.
_NEARLY_THERE, _MOST_LAST_STEPS = 0.01, 5
# Enough to reach a valley, and to try its other side two or three times.
_MOST_PILOT_STEPS = 100


class Search:
    def __init__(
        self, evaluator: Evaluator, schedule: Schedule, settings: Settings, observer: Observer
    ) -> None:
        self._evaluator, self._schedule = evaluator, schedule
        self._stop = StopRule(
            settings.tolerance, evaluator.objective.precision, evaluator.mean_weight
        )
        self._states = States(evaluator, settings)
        unit = float(np.sqrt(evaluator.full.weights.sum() * len(evaluator.lower)))
        self._region = TrustRegion(unit, settings.initial_radius, self._stop)
        self._journal = Journal(evaluator, self._stop, settings.max_iterations, observer)
        self._loop = Loop(schedule, self._states, self._region, self._stop, self._journal)
        self._last_steps = 0

    def run(
        self, start: Floats, at_start: Evaluation, restraints: Restraints, signs: Sequence[Mask]
    ) -> Solution:
        """Climb from ``start``, where the full-data evaluation is ``at_start``.

        ``signs`` are groups of parameters that may change sign together to little effect.
        """
        self._start, self._signs = start, signs
        self._runaway = Runaway(self._loop, self._evaluator, restraints.roles.has_products)
        self._journal.begin(start, at_start.value)
        return self._solution(lambda: self._restrained(start, at_start, restraints))

    def refined(self, solution: Solution, objective: Matched) -> Solution:
        """Go on from a solution on matched points, until it holds for all the draws."""
        try:
            while solution.status not in _CUT_SHORT and objective.refine(solution.point):
                solution = self._solution(partial(self._anew, solution.point))
        except KeyboardInterrupt:
            solution = replace(solution, status=Status.INTERRUPTED)
        if solution.status not in _CUT_SHORT:
            return solution
        objective.use_all_draws()
        return self._result(self._anew(solution.point), solution.status)

    def _anew(self, point: Floats) -> State:
        """The state after the objective has changed. Coarse points may have led astray."""
        self._runaway.diverging[:], self._last_steps = False, 0
        for candidate in (point, self._start):
            self._journal.begin(candidate, -np.inf)
            state = self._confirmed(candidate)
            if state.is_finite:
                break
        self._journal.begin(state.point, state.evaluation.value)
        return state

    def _solution(self, first_state: Callable[[], State]) -> Solution:
        try:
            state, status = self._to_the_top(first_state())
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        if status in _CUT_SHORT:
            state = self._confirmed(self._journal.latest)
        return self._result(state, status)

    def _result(self, state: State, status: Status) -> Solution:
        here = state.evaluation
        if status is Status.CONVERGED and here.hessian is not None and np.isnan(here.hessian).any():
            # It would give standard errors of 0.
            here = self._evaluator.with_differenced_hessian(state.point, here)
        return Solution(
            state.point,
            here,
            status,
            float(state.relative_gradient.max()),
            tuple(self._journal.iterations),
            self._evaluator.epochs,
            self._runaway.diverging.copy(),
        )

    def _restrained(self, start: Floats, at_start: Evaluation, restraints: Restraints) -> State:
        """The first steps, under temporary bounds."""
        plan, states = self._journal.timed(self._schedule.plan), self._states
        states.bounds = restraints.bounds
        known = at_start if plan.sample is self._evaluator.full else None
        state = self._loop.sound(states.fresh(start, plan, known))

        def is_due(state: State) -> bool:
            return restraints.is_due(state, self._evaluator)

        def relaxed(state: State) -> State:
            restraints.relax()
            return states.within(state, restraints.bounds)

        while restraints.active and is_due(state):
            state = relaxed(state)
        has_pilot = restraints.roles.has_products and plan.hessian_sample is not plan.sample
        if plan.hessian_sample is not plan.sample:
            # Given the exact gradient, the schedule can tell how far there is to go.
            progress = self._loop.progress(state, state)
            is_far = has_pilot and state.is_finite and state.model.is_near_saddle
            self._schedule.update(replace(progress, gain=np.inf) if is_far else progress)
        while restraints.is_holding:
            state = relaxed(state if is_due(state) else self._loop.climb(state, is_due))
        if has_pilot and self._journal.timed(self._schedule.plan).sample is plan.hessian_sample:
            state = self._piloted(self._loop.on_next_sample(state))
        while restraints.active:
            state = relaxed(state if is_due(state) else self._loop.climb(state, is_due))
        return state

    def _piloted(self, state: State) -> State:
        """Stay on the first sample up to its top, so that a wrong valley shows there.

        Steps along a valley gain little, which the schedule would take for the end of the sample.
        """
        loop, runaway = self._loop.on(state.plan), self._runaway
        lower, upper = self._states.bounds
        last = len(self._journal.iterations) + _MOST_PILOT_STEPS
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
            state = self._states.within(runaway.follow(state), (lower, upper))
            # A standard deviation that has crossed with its scale gets its own sign back.
            point = state.point
            if (is_outside := (point < lower) | (point > upper)).any():
                point = np.where(is_outside, -point, point).clip(lower, upper)
                state = self._states.fresh(point, state.plan)

    def _to_the_top(self, state: State) -> tuple[State, Status]:
        while True:
            if not state.is_finite:
                return state, Status.STALLED
            state = self._loop.climb(
                state, lambda s: self._runaway.is_suspected(s) or self._lingers(s)
            )
            if self._last_steps > _MOST_LAST_STEPS:
                state = self._off_matched_points(state)
            elif self._runaway.suspect is not None:
                state = self._runaway.follow(state)
                if self._runaway.diverging.any():
                    return self._confirmed(state.point), Status.DIVERGING
            elif not self._stop.is_at_rest(state, self._region.radius):
                return state, Status.MAX_ITERATIONS
            elif not state.is_exact or state.evaluation.bhhh is None:
                state = self._confirmed(state.point, state.evaluation if state.is_exact else None)
            elif (higher := self._higher_point(state)) is None:
                return state, Status.CONVERGED if self._stop.is_optimal(state) else Status.STALLED
            elif self._journal.is_full:
                return state, Status.MAX_ITERATIONS
            else:
                self._region.reset()
                state = self._states.fresh(higher, state.plan)
                self._journal.record(state, True, self._region)

    def _lingers(self, state: State) -> bool:
        """On matched points, whether Newton's method is too slow for a smooth integrand."""
        objective = self._evaluator.objective
        if isinstance(objective, Matched) and objective.is_reduced and state.is_exact:
            is_near = state.model.newton.gain < _NEARLY_THERE * self._stop.mean_weight
            # Steps along a valley gain little too.
            self._last_steps += is_near and not self._runaway.growing.any()
        return self._last_steps > _MOST_LAST_STEPS

    def _off_matched_points(self, state: State) -> State:
        objective = self._evaluator.objective
        assert isinstance(objective, Matched)
        objective.use_all_draws()
        return self._anew(state.point)

    def _higher_point(self, state: State) -> Floats | None:
        """A better point than this stationary one, to which no gradient leads."""
        evaluator, least = self._evaluator, self._stop.least_real_gain(state)
        attempts = (
            partial(escape, evaluator, state.point, state.evaluation, least),
            partial(onto_bounds, evaluator, state),
            partial(better_mirror_image, evaluator, state, self._start, self._signs, least),
        )
        return next((point for attempt in attempts if (point := attempt()) is not None), None)

    def _confirmed(self, point: Floats, known: Evaluation | None = None) -> State:
        """The final form of the state, at ``point`` or else at the best point known."""
        self._schedule.finish()
        self._states.bounds = self._evaluator.lower, self._evaluator.upper
        if known is None:
            self._region.reopen()
        state, best = self._states.final(point, self._schedule.exact, known), self._journal.best
        if point is best or self._journal.is_sound(state):
            return state
        return self._states.final(best, self._schedule.exact)
