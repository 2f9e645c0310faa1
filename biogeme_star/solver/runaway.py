"""Follow a parameter that keeps growing, along its profile likelihood.

Trust-region steps creep along a curved valley. With that parameter held ever further out, the
others settle in a few steps. The profile then turns down, or it levels off for ever.

In a product, one factor may grow because another shrinks to 0 and should change sign. The profile
is then smooth in 1/θ, and goes on rising on the other side of infinity.
"""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.reduction.schedules import Plan
from biogeme_star.solver.diagnosis import lost_far_out
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.loop import Loop
from biogeme_star.solver.state import State

# A regular search ends within about this many steps on one sample (benchmarks/agreement).
_WINDOW = 20
# On a reduced sample, a try of the other side costs little, and comes sooner.
_SHORT_WINDOW = 8
# A suspect grew at every step, and by this factor in all.
_LEAST_GROWTH = 1.05
# Each point of the profile lies this much further out. One that levels off like 1/θ takes
# about ten points, and Newton's method a few steps at each.
_STRIDE, _MOST_POINTS, _MOST_STEPS = 3.0, 25, 12
# Parameters diverge with the suspect if they grow at least as its square root does.
_FOLLOWING = 0.5
# Along a valley, a parameter is nearly linear in one of these functions of the suspect.
_LAWS = (np.positive, np.reciprocal, lambda x: np.log(np.abs(x)))


def _extrapolated(thetas: Sequence[Floats], suspect: int, target: float) -> Floats:
    """The valley's point with the suspect at ``target``. Each parameter takes its best law."""
    last, moves = thetas[-1], np.array(thetas) - thetas[-1]
    guesses, misfits = [], []
    for law in _LAWS:
        x = law(np.array([*(theta[suspect] for theta in thetas), target])) - law(last[suspect])
        slopes = x[:-1] @ moves / (x[:-1] @ x[:-1])
        guesses.append(last + slopes * x[-1])
        misfits.append(((moves - np.outer(x[:-1], slopes)) ** 2).sum(axis=0))
    return np.choose(np.argmin(np.nan_to_num(misfits, nan=np.inf), axis=0), guesses)


def _negated(thetas: Sequence[Floats], suspect: int) -> Floats:
    """The last point, with other signs for those that grow or shrink as the suspect grows."""
    growth = np.abs(np.log(thetas[-1] / thetas[-2]))
    return np.where(growth > _FOLLOWING * growth[suspect], -thetas[-1], thetas[-1])


class Runaway:
    def __init__(self, loop: Loop, evaluator: Evaluator, has_products: bool) -> None:
        self._loop, self._evaluator, self._has_products = loop, evaluator, has_products
        self._trail: deque[Floats] = deque()
        self._plan: Plan | None = None
        self.suspect: int | None = None
        self.diverging, self._lost = np.zeros((2, len(evaluator.lower)), dtype=bool)

    @property
    def growing(self) -> Mask:
        """The parameters that have grown at each of the latest steps on one sample."""
        trail = self._trail
        if len(trail) < 2:
            return np.zeros_like(self.diverging)
        theta = trail[-1]
        steady = np.all([(after - before) * theta >= 0 for before, after in pairwise(trail)], 0)
        return steady & self._evaluator.is_unbounded(theta) & (theta / trail[0] > _LEAST_GROWTH)

    @property
    def is_on_the_move(self) -> bool:
        """Whether a parameter has grown steadily, and at the last step as fast as a suspect."""
        if not (growing := self.growing).any():
            return False
        pace = self._trail[-1][growing] / self._trail[-2][growing]
        return bool((pace**_SHORT_WINDOW > _LEAST_GROWTH).any())

    def is_suspected(self, state: State) -> bool:
        theta, is_full = state.theta, state.plan.is_full
        if self._plan is None or self._plan.sample != state.plan.sample:
            self._trail = deque(maxlen=_WINDOW if is_full else _SHORT_WINDOW)
        self._plan, trail = state.plan, self._trail
        if not (trail and np.array_equal(trail[-1], theta)):
            trail.append(theta)
        can_follow = is_full or self._has_products
        if len(trail) == trail.maxlen and can_follow and (grown := self.growing).any():
            can_cross = grown & np.isinf(state.model.lower) & np.isinf(state.model.upper)
            grown = can_cross if self._has_products and can_cross.any() else grown
            self.suspect = int(np.argmax(grown * np.abs(theta - trail[0]) * state.model.scales))
        return self.suspect is not None

    def follow(self, state: State) -> State:
        """The highest state on the suspect's profile. With no maximum, ``diverging`` is set.

        On a reduced sample, only the other side of infinity is tried.
        """
        loop, evaluator, suspect = self._loop, self._evaluator, self.suspect
        assert suspect is not None
        is_full = state.plan.is_full
        if is_full:
            loop.schedule.finish()
        plan = loop.schedule.exact if is_full else state.plan
        thetas = [self._trail[0], self._trail[len(self._trail) // 2]]
        effects = np.abs(state.theta) * np.sqrt(np.abs(state.model.curvature.diagonal()))
        is_faint = is_full & self.growing & (effects < np.sqrt(loop.stop.least_real_gain(state)))
        self._lost = lost_far_out(evaluator, state.theta, state.evaluation.value, is_faint)
        self.suspect = None
        self._trail.clear()
        state = self._settled(state.theta, suspect, plan)
        mirrored = self._at(-state.theta[suspect], [*thetas, state.theta], suspect, plan, state)
        if mirrored is not None:
            state = self._along([thetas[0], state.theta], mirrored, suspect, 1 / _STRIDE)
        elif self._lost.any():
            state = self._without_the_lost(state)
        elif is_full:
            state = self._along(thetas, state, suspect, _STRIDE)
        loop.region.reset()
        return state.within(evaluator.bounds)

    def _without_the_lost(self, state: State) -> State:
        """Some parameters have diverged already. The others may still have a way to go."""
        for _ in range(_MOST_POINTS):
            before, state = state, self._settled(state.theta, None, state.plan)
            gain = state.evaluation.value - before.evaluation.value
            if gain < self._loop.stop.least_real_gain(state):
                self.diverging = self._lost & (not self._loop.journal.is_at_limit)
                break
        return state

    def _along(self, thetas: list[Floats], state: State, suspect: int, stride: float) -> State:
        """Multiply the suspect by ``stride`` for as long as that gains."""
        first, least, has_risen = state, self._loop.stop.least_real_gain(state), False
        for _ in range(_MOST_POINTS):
            thetas = [*thetas[-2:], state.theta]
            further = self._at(stride * state.theta[suspect], thetas, suspect, state.plan, state)
            if further is None:
                break
            gain, state = further.evaluation.value - state.evaluation.value, further
            if gain < least and stride > 1:
                # A profile that is flat from the start is a ridge, and no divergence.
                if has_risen:
                    growth = np.log(state.theta / first.theta)
                    follows = growth > _FOLLOWING * growth[suspect]
                    self.diverging = follows & self._evaluator.is_unbounded(state.theta)
                break
            has_risen = True
        return state

    def _at(
        self, target: float, thetas: list[Floats], suspect: int, plan: Plan, rival: State
    ) -> State | None:
        """The profile's state with the suspect at ``target``, if it is higher than ``rival``."""
        (lower, upper), best, highest = self._evaluator.bounds, None, -np.inf
        is_across = target * thetas[-1][suspect] < 0
        is_allowed = lower[suspect] <= target <= upper[suspect]
        if not is_allowed or (is_across and not self._has_products):
            return None
        plain = _negated(thetas, suspect) if is_across else thetas[-1]
        for guess in (_extrapolated(thetas, suspect, target), plain):
            # A standard deviation that may not change sign does as well with its own.
            keeps_sign = is_across & ((guess < lower) | (guess > upper))
            guess = np.clip(
                np.where(keeps_sign, np.copysign(guess, thetas[-1]), guess), lower, upper
            )
            guess[suspect] = target
            there = self._evaluator(guess, plan.sample)
            if there.is_finite and there.value > highest:
                best, highest = guess, there.value
        if best is None:
            return None
        state = self._settled(best, suspect, plan)
        # Along a ridge, the other side is as high but for the rounding.
        least = rival.evaluation.value + is_across * self._loop.stop.least_real_gain(rival)
        is_higher = state.evaluation.value > least and state.theta[suspect] == target
        return state if is_higher and not self._loop.journal.is_at_limit else None

    def _settled(self, theta: Floats, held: int | None, plan: Plan) -> State:
        lower, upper = self._evaluator.bounds
        is_held = self._lost | (np.arange(len(theta)) == held)
        loop = self._loop.on(plan)
        bounds = np.where(is_held, theta, lower), np.where(is_held, theta, upper)
        loop.states.forget_scales()
        loop.region.reset()
        last = len(loop.journal.iterations) + _MOST_STEPS
        return loop.climb(
            loop.states.fresh(theta, bounds, plan),
            lambda state: loop.stop.is_close(state) or len(loop.journal.iterations) >= last,
        )
