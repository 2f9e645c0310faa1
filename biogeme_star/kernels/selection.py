"""Pick the fastest objective that covers a model, and give it up if it fails the check."""

import logging

from biogeme_star.arrays import Floats
from biogeme_star.data.problem import Problem
from biogeme_star.errors import NotApplicable
from biogeme_star.kernels.base import Objective
from biogeme_star.kernels.check import SpotCheck
from biogeme_star.kernels.engine.inputs import start_compiling
from biogeme_star.kernels.engine.objective import EngineObjective
from biogeme_star.kernels.general import GeneralObjective
from biogeme_star.kernels.logit import LogitObjective, is_linear_logit
from biogeme_star.memory import without_garbage_collection

logger = logging.getLogger('biogeme.star')


class Selection:
    """The objective in use for a problem, and why it is not a faster one."""

    objective: Objective

    @without_garbage_collection()
    def __init__(self, problem: Problem, shortcuts: bool, threads: int) -> None:
        self._problem, self._threads = problem, threads
        self.reason: str | None = None
        self._check: SpotCheck | None = None
        if not shortcuts:
            self._use_general("evaluator='biogeme' was asked for")
            return
        kind = LogitObjective if is_linear_logit(problem) else EngineObjective
        # Its draws may need machine code, and LLVM compiles one routine at a time.
        self._check = SpotCheck(problem)
        # The engine compiles while the check is traced, and the check while the rest is built.
        if kind is EngineObjective:
            start_compiling(threads)
        self._check.start_compiling(threads)
        try:
            self.objective = kind(problem, threads)
        except NotApplicable as obstacle:
            self._use_general(str(obstacle))

    def _use_general(self, reason: str) -> None:
        self.objective = GeneralObjective(self._problem, self._threads)
        self.reason, self._check = reason, None

    def confirm(self, objective: Objective, theta: Floats) -> bool:
        """Whether ``objective`` is right at and around ``theta``, or was found so before.

        If it is not, the general objective takes its place.
        """
        check = self._check
        if check is not None and (fault := check.mismatch(objective, theta)):
            self._use_general(f"the {objective.path}'s {fault} disagreed with Biogeme's evaluator")
            logger.warning('STAR: %s, which is used instead.', self.reason)
        self._check = None
        return objective is self.objective
