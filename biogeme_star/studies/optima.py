"""The optima that some starts have reached, and which of them is the best."""

import math
from dataclasses import dataclass
from typing import Any

from biogeme_star.arrays import Floats
from biogeme_star.solver.fit import Fit
from biogeme_star.solver.records import Status

# Log likelihoods within this many mean weights are one optimum. A pilot fit is within 1e-4.
_TIE = 2e-3


@dataclass(eq=False)
class Optimum:
    theta: Floats
    value: float
    status: Status
    unidentified: frozenset[str]
    #: How many starts reached it.
    starts: int = 1

    @classmethod
    def of(cls, fit: Fit) -> 'Optimum':
        return cls(fit.solution.theta, fit.value, fit.solution.status, frozenset(fit.unidentified))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Results that version 2 pickled have the estimates under the name 'point'.
        vars(self).update({'theta' if name == 'point' else name: x for name, x in state.items()})


class Optima:
    """A regular optimum beats one that runs away. Otherwise the higher wins, or else the first."""

    def __init__(self, first: Optimum, mean_weight: float, error: float = 0.0) -> None:
        """Two fits at one optimum differ by up to twice the ``error`` of their integration."""
        self.mean_weight, self._tie = mean_weight, max(_TIE * mean_weight, 2 * error)
        self.found, self._first, self._best = [first], first, 0
        #: Starts that were not followed to an optimum, and those that ran since the best was found.
        self.dropped = self.since_best = 0
        #: No optimum below this takes the lead, regular or not.
        self.least_value = -math.inf

    @property
    def best(self) -> Optimum:
        return self.found[self._best]

    @property
    def starts(self) -> int:
        return self.dropped + sum(optimum.starts for optimum in self.found)

    def is_regular(self, optimum: Optimum) -> bool:
        """Far enough out, a parameter that runs away looks like one that is not identified."""
        at_rest = optimum.status in (Status.CONVERGED, Status.STALLED)
        return at_rest and optimum.unidentified <= self._first.unidentified

    def rank(self, optimum: Optimum) -> tuple[bool, float]:
        return self.is_regular(optimum), optimum.value + self._tie * 2 * (
            optimum.status is Status.CONVERGED
        )

    def would_lead(self, optimum: Optimum) -> bool:
        is_regular, value = self.rank(self.best)
        is_allowed = optimum.value > self.least_value - self._tie
        return is_allowed and self.rank(optimum) > (is_regular, value + self._tie)

    def are_tied(self, one: Optimum, other: Optimum) -> bool:
        return one.status is other.status and abs(one.value - other.value) <= self._tie

    def add(self, optimum: Optimum) -> Optimum:
        """Returns the entry that counts it."""
        self.since_best += 1
        if self.would_lead(optimum):
            self._best, self.since_best = len(self.found), 0
        else:
            for known in (self.best, *self.found):
                if self.are_tied(known, optimum):
                    known.starts += optimum.starts
                    return known
        self.found.append(optimum)
        return optimum

    def ranked(self) -> list[Optimum]:
        """The best, and then the others from the highest down."""
        others = self.found[: self._best] + self.found[self._best + 1 :]
        return [self.best, *sorted(others, key=lambda each: -each.value)]
