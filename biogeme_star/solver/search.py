"""One maximisation: the loop, and all that it leaves out.

That is holding parameters at first, confirming on the full data, leaving saddles, choosing
signs, and following a parameter that runs away.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.likelihood.objective import Evaluation
from biogeme_star.reduction.matched import Matched
from biogeme_star.reduction.schedules import Schedule
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.journal import Journal, Observer
from biogeme_star.solver.loop import Loop
from biogeme_star.solver.mirror import better_mirror_image
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.restraints import Restraints, Roles
from biogeme_star.solver.runaway import Runaway
from biogeme_star.solver.saddle import escape, onto_bounds
from biogeme_star.solver.state import State, States
from biogeme_star.solver.stopping import StopRule
from biogeme_star.solver.trust_region import TrustRegion

# From a gain this small, Newton's method needs two or three steps unless there is a kink.
_NEARLY_THERE, _MOST_LAST_STEPS = 0.01, 5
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
        self._last_steps = 0

    def run(self, start: Floats, at_start: Evaluation, signs: Sequence[Mask] = ()) -> Solution:
        """Climb from ``start``, where the full-data evaluation is ``at_start``.

        ``signs`` are groups of parameters that may change sign together to little effect.
        """
        self._start, self._signs = start, signs
        self._journal.begin(start, at_start.value)
        return self._solution(lambda: self._restrained(start, at_start))

    def refined(self, solution: Solution, objective: Matched) -> Solution:
        """Go on from a solution on matched points, until it holds for all the draws."""
        try:
            while not solution.status.is_cut_short and objective.refine(solution.theta):
                solution = self._solution(partial(self._anew, solution.theta))
        except KeyboardInterrupt:
            solution = replace(solution, status=Status.INTERRUPTED)
        if not solution.status.is_cut_short:
            return solution
        objective.use_all_draws()
        return self._result(self._anew(solution.theta), solution.status)

    def _anew(self, theta: Floats) -> State:
        """The state after the objective has changed. Coarse points may have led astray."""
        self._runaway.diverging[:], self._last_steps = False, 0
        for candidate in (theta, self._start):
            self._journal.begin(candidate, -np.inf)
            state = self._confirmed(candidate)
            if state.is_finite:
                break
        self._journal.begin(state.theta, state.evaluation.value)
        return state

    def _solution(self, first_state: Callable[[], State]) -> Solution:
        try:
            state, status = self._to_a_maximum(first_state())
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        if status.is_cut_short:
            state = self._confirmed(self._journal.latest)
        return self._result(state, status)

    def _result(self, state: State, status: Status) -> Solution:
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
            state = self._loop.climb(
                state, lambda s: self._runaway.is_suspected(s) or self._lingers(s)
            )
            if self._last_steps > _MOST_LAST_STEPS:
                state = self._off_matched_points(state)
            elif self._runaway.suspect is not None:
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
        return self._anew(state.theta)

    def _higher_theta(self, state: State) -> Floats | None:
        """A better point than this stationary one, to which no gradient leads."""
        evaluator, least = self._evaluator, self._stop.least_real_gain(state)
        attempts = (
            partial(escape, evaluator, state.theta, state.evaluation, least),
            partial(onto_bounds, evaluator, state),
            partial(better_mirror_image, evaluator, state, self._start, self._signs, least),
        )
        return next((theta for attempt in attempts if (theta := attempt()) is not None), None)

    def _confirmed(self, theta: Floats, known: Evaluation | None = None) -> State:
        """The final form of the state, at ``theta`` or else at the best point known."""
        self._schedule.finish()
        if known is None:
            self._region.reopen()
        state, best = self._states.final(theta, self._schedule.exact, known), self._journal.best
        if np.array_equal(theta, best) or self._journal.is_sound(state):
            return state
        return self._states.final(best, self._schedule.exact)
