"""What the solver is told, and what it tells."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation


@dataclass(frozen=True)
class Settings:
    tolerance: float
    max_iterations: int
    initial_radius: float
    #: Whether steps use Hessians rather than BFGS.
    newton: bool
    #: How the Hessian of the final point is obtained.
    second_derivatives: Literal['analytical', 'finite_differences', 'never']


class Status(Enum):
    """Why the search ended, in the words of the report."""

    CONVERGED = 'The gradient and the Newton step vanish on the full data'
    MAX_ITERATIONS = 'Maximum number of iterations reached'
    STALLED = 'No step improves the log likelihood, but the gradient does not vanish'
    INTERRUPTED = 'Interrupted by the user'
    DIVERGING = 'The log likelihood has no maximum at finite values of some parameters'

    @property
    def is_cut_short(self) -> bool:
        return self in (Status.INTERRUPTED, Status.MAX_ITERATIONS)


@dataclass(frozen=True)
class Iteration:
    """The state after one step, on the sample that the step used."""

    iteration: int
    #: The bucket width. It is 0 on the full data, and NaN for buckets of equal size.
    width: float
    #: The rows, or persons in a panel, behind the value and the gradient.
    rows: int
    #: Those behind the Hessian that the step used.
    hessian_rows: int
    draws: int
    log_likelihood: float
    relative_gradient: float
    radius: float
    accepted: bool
    #: Passes over the full data so far, with a partial pass counted by its share.
    epochs: float
    #: The part of ``epochs`` in which Hessians were computed.
    hessian_epochs: float
    #: Seconds spent reducing the data for this step.
    sampling_time: float
    #: Seconds since the search began.
    elapsed_time: float
    #: The parameters after the step, and its weighted units unless it had them all.
    theta: Floats
    sample: Sample | None

    def scaled(self, share: float) -> 'Iteration':
        """The same step, where each of its passes counts as this share of one."""
        return replace(self, epochs=self.epochs * share, hessian_epochs=self.hessian_epochs * share)

    def after(self, last: 'Iteration') -> 'Iteration':
        """The same step, counted on from the last one of another search."""
        totals = ('iteration', 'epochs', 'hessian_epochs', 'elapsed_time')
        return replace(self, **{name: getattr(self, name) + getattr(last, name) for name in totals})


@dataclass(frozen=True, eq=False)
class Solution:
    theta: Floats
    #: At ``theta``, on the full data, with the BHHH matrix and any Hessian that is allowed.
    evaluation: Evaluation
    status: Status
    relative_gradient: float
    iterations: tuple[Iteration, ...]
    epochs: float
    #: The parameters that the search followed without finding a maximum.
    diverging: Mask
