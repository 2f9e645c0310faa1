"""The rule behind ``IntegrateNormal``."""

from functools import cache

import numpy as np

from biogeme_star.arrays import Floats


@cache
def normal_quadrature(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite points for a standard normal variable, and weights that add up to 1."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()
