"""Try the model's own starting values when others lead nowhere."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.records import Status
from biogeme_star.studies.fit import Estimator, Fit


def best_fit(estimator: Estimator, start: Floats, observer: Observer = lambda *_: None) -> Fit:
    """A saved iteration may lie on a plateau, far out, where the model itself has a maximum."""
    fit, declared = estimator.fit(start, observer=observer), estimator.problem.model.initial
    is_irregular = fit.solution.status in (Status.DIVERGING, Status.STALLED)
    if not (is_irregular or (fit.converged and fit.unidentified)) or np.array_equal(
        start, declared
    ):
        return fit
    again = estimator.fit(declared, observer=observer)
    if again.solution.status is Status.INTERRUPTED:
        return again
    return again if again.value > fit.value + estimator.options.settings.tolerance else fit
