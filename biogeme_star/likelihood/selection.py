"""Pick the fastest objective that covers a model, and give it up if it fails the check."""

import logging

from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Problem
from biogeme_star.engine.inputs import start_compiling
from biogeme_star.errors import NotApplicable, StarError
from biogeme_star.likelihood.check import SpotCheck
from biogeme_star.likelihood.engine import EngineObjective, Passes
from biogeme_star.likelihood.logit import LogitObjective, is_linear_logit
from biogeme_star.likelihood.objective import Objective
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.memory import without_garbage_collection

logger = logging.getLogger('biogeme.star')


class Selection:
    """The objective in use for a problem, and why it is not a faster one."""

    objective: Objective

    @without_garbage_collection()
    def __init__(
        self, problem: Problem, shortcuts: bool, threads: int, with_hessian: bool = True
    ) -> None:
        self._problem, self._threads = problem, threads
        self.reason: str | None = None
        self._is_confirmed = False
        if not shortcuts:
            self._use_general("evaluator='biogeme' was asked for")
            return
        try:
            if is_linear_logit(problem):
                self.objective = LogitObjective(problem, threads)
            else:
                start_compiling(threads)
                self.objective = EngineObjective(problem, threads, Passes.of(problem, with_hessian))
        except NotApplicable as obstacle:
            self._use_general(str(obstacle))

    def _use_general(self, reason: str) -> None:
        self.objective, self.reason = GeneralObjective(self._problem, self._threads), reason

    def confirm(self, objective: Objective, theta: Floats) -> bool:
        """Whether ``objective`` is right at and around ``theta``, or was found so before.

        If it is not, the general objective takes its place. JAX answers for its derivatives.
        """
        is_current = isinstance(objective, type(self.objective))
        if self._is_confirmed or not is_current:
            return is_current
        check = SpotCheck(self._problem)
        if isinstance(objective, GeneralObjective):
            if not check.has_values(objective, theta):
                raise StarError(
                    'STAR cannot confirm that it computes this log likelihood as it is written, so '
                    "it gives no results. Estimate the model with one of Biogeme's algorithms."
                )
        elif fault := check.mismatch(objective, theta):
            self._use_general(f"the {objective.path}'s {fault} disagreed with the formula")
            logger.warning("STAR: %s, so Biogeme's evaluator is used instead.", self.reason)
            return False
        self._is_confirmed = True
        return True
