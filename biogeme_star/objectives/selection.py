"""Pick the fastest objective that covers a model, and check it against the general one."""

import logging
from collections.abc import Callable

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.errors import NotApplicable
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.base import Objective
from biogeme_star.objectives.general import GeneralObjective
from biogeme_star.objectives.indices import IndexObjective
from biogeme_star.objectives.logit import LogitObjective
from biogeme_star.objectives.mixture import MixtureObjective

logger = logging.getLogger('biogeme.star')

# Safe mode flattens logarithms below this value, where the fast paths stay exact.
_SAFE_MODE_FLOOR = -30.0


class Selection:
    """The objective in use for a problem, and why it is not a faster one."""

    def __init__(self, problem: Problem, shortcuts: bool, threads: int) -> None:
        self._problem = problem
        self._general = GeneralObjective(problem, threads)
        self.objective: Objective = self._general
        self.reason: str | None = "evaluator='biogeme' was asked for"
        if not shortcuts:
            return
        # Started first, so that it compiles while the fast path is built and used.
        self._checked_units, self._reference = self._general.spot_check()
        mixed = bool(problem.draws) or problem.table.starts is not None
        kernel: Callable[[Problem, int], Objective] = MixtureObjective if mixed else LogitObjective
        reasons = []
        for candidate in (kernel, IndexObjective):
            try:
                self.objective = candidate(problem, threads)
            except NotApplicable as obstacle:
                reasons.append(str(obstacle))
            else:
                self.reason = None
                return
        self.reason = ', and '.join(reasons)

    def confirm(self, objective: Objective, theta: Floats) -> bool:
        """Whether ``objective`` agrees with Biogeme's formulas at and around ``theta``.

        If it does not, the general objective takes its place.
        """
        if objective is self._general:
            return True
        model = self._problem.model
        jitter = np.random.default_rng(0).uniform(0.9, 1.1, len(theta))
        tolerance = 10 * np.sqrt(self._general.precision)
        floor = _SAFE_MODE_FLOOR if model.numerically_safe else np.log(1e-300)
        for point in (theta, np.clip(theta * jitter, model.lower, model.upper)):
            expected = self._reference(point)
            found = objective.values(point, self._checked_units)
            underflows = 'panel_sum' not in model.log_likelihood.kinds and ~(expected > floor)
            comparable = np.isfinite(expected) & ~np.asarray(underflows)
            if not np.allclose(found[comparable], expected[comparable], tolerance, tolerance):
                self.reason = f"the {objective.path} path disagreed with Biogeme's evaluator"
                logger.warning('STAR: %s, which is used instead.', self.reason)
                self.objective = self._general
                return False
        return True
