"""Choose among starts."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.records import Status
from biogeme_star.studies.fit import Estimator, Fit


def best_fit(estimator: Estimator, start: Floats, observer: Observer = lambda *_: None) -> Fit:
    fit, declared = estimator.fit(start, observer=observer), estimator.problem.model.initial
    if fit.solution.status in (Status.DIVERGING, Status.STALLED) and not np.array_equal(
        start, declared
    ):
        again = estimator.fit(declared, observer=observer)
        return again if again.value > fit.value else fit
    return fit
