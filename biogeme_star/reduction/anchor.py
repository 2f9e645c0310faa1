"""Make a small problem agree with the full one at a point, in value and gradient."""

from dataclasses import dataclass, field, replace

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation


@dataclass(frozen=True, eq=False)
class Anchor:
    theta: Floats
    #: At ``theta``: on all the draws, and on the points that stand for them.
    exact: Evaluation
    reduced: Evaluation

    def corrected(self, theta: Floats, found: Evaluation) -> Evaluation:
        """``found`` on the points, plus the tangent of what they leave out."""
        if np.array_equal(theta, self.theta):
            bhhh = found.bhhh if self.exact.bhhh is None else self.exact.bhhh
            return replace(self.exact, hessian=found.hessian, bhhh=bhhh)
        slope = self.exact.gradient - self.reduced.gradient
        shift = self.exact.value - self.reduced.value + float(slope @ (theta - self.theta))
        return replace(found, value=found.value + shift, gradient=found.gradient + slope)


@dataclass(frozen=True, eq=False)
class Anchored(Sample):
    """A sample whose evaluations are to be corrected. Its anchor has any Hessian needed."""

    anchor: Anchor = field(kw_only=True)
