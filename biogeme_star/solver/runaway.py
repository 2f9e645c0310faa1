"""Follow a parameter that keeps growing, along its profile likelihood.

Trust-region steps creep along a curved valley. With that parameter held ever further out, the
others settle in a few steps. The profile then turns down, or it levels off for ever.
"""

from collections import deque
from itertools import pairwise

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.loop import Loop
from biogeme_star.solver.state import State

# A regular search ends within about this many steps on the full data (benchmarks/agreement).
_WINDOW = 20
# A suspect grew at every step, and by this factor in all.
_LEAST_GROWTH = 1.05
# Each point of the profile lies this much further out. One that levels off like 1/θ takes
# about ten points, and Newton's method a few steps at each.
_STRIDE, _MOST_POINTS, _MOST_STEPS = 3.0, 25, 12
# Parameters diverge with the suspect if they grow at least as its square root does.
_FOLLOWING = 0.5


class Runaway:
    def __init__(self, loop: Loop, evaluator: Evaluator) -> None:
        self._loop, self._evaluator = loop, evaluator
        self._trail: deque[Floats] = deque(maxlen=_WINDOW)
        self.suspect: int | None = None
        self.diverging = np.zeros(len(evaluator.lower), dtype=bool)

    def _is_unbounded(self, point: Floats) -> Mask:
        return np.isinf(np.where(point > 0, self._evaluator.upper, self._evaluator.lower))

    def is_suspected(self, state: State) -> bool:
        trail, point = self._trail, state.point
        if state.plan.sample is self._evaluator.full and not (trail and trail[-1] is point):
            trail.append(point)
        if len(trail) < _WINDOW:
            return False
        steady = np.all(
            [(after - before) * point >= 0 for before, after in pairwise(trail)], axis=0
        )
        grown = steady & self._is_unbounded(point) & (point / trail[0] > _LEAST_GROWTH)
        if grown.any():
            self.suspect = int(np.argmax(grown * np.abs(point - trail[0]) * state.model.scales))
        return bool(grown.any())

    def follow(self, state: State) -> State:
        """The highest state on the suspect's profile. With no top, ``diverging`` is set."""
        loop, suspect, earlier = self._loop, self.suspect, self._trail[0]
        assert suspect is not None
        self.suspect = None
        self._trail.clear()
        loop.schedule.finish()
        first = state = self._settled(state.point, suspect)
        least, has_risen = loop.stop.least_real_gain(state), False
        for _ in range(_MOST_POINTS):
            guess = self._further(earlier, state.point, suspect)
            further = None if guess is None else self._settled(guess, suspect)
            gain = -np.inf if further is None else further.evaluation.value - state.evaluation.value
            if further is None or not gain > 0 or loop.journal.is_full:
                break
            earlier, state = state.point, further
            if gain < least:
                # A profile that is flat from the start is a ridge, and no divergence.
                if has_risen:
                    growth = np.log(state.point / first.point)
                    follows = growth > _FOLLOWING * growth[suspect]
                    self.diverging = follows & self._is_unbounded(state.point)
                break
            has_risen = True
        loop.region.reset()
        return loop.states.within(state, (self._evaluator.lower, self._evaluator.upper))

    def _further(self, earlier: Floats, point: Floats, suspect: int) -> Floats | None:
        """The best guess at the profile's next point: by a power law, a line, or no change."""
        evaluator, ratios = self._evaluator, point / earlier
        line = point + (point - earlier) * (_STRIDE - 1) / (1 - 1 / ratios[suspect])
        power_law = point * ratios ** (np.log(_STRIDE) / np.log(ratios[suspect]))
        best, highest = None, -np.inf
        for guess in (np.where(np.isfinite(power_law), power_law, line), line, point):
            guess = np.clip(guess, evaluator.lower, evaluator.upper)
            guess[suspect] = _STRIDE * point[suspect]
            there = evaluator(guess, evaluator.full)
            if there.is_finite and there.value > highest:
                best, highest = guess, there.value
        return best

    def _settled(self, point: Floats, held: int) -> State:
        loop, evaluator = self._loop, self._evaluator
        is_held = np.arange(len(point)) == held
        loop.states.bounds = (
            np.where(is_held, point, evaluator.lower),
            np.where(is_held, point, evaluator.upper),
        )
        loop.states.forget_scales()
        loop.region.reset()
        last = len(loop.journal.iterations) + _MOST_STEPS
        state = loop.states.fresh(point, loop.schedule.exact)
        return loop.climb(
            state, lambda state: loop.stop.is_close(state) or len(loop.journal.iterations) >= last
        )
