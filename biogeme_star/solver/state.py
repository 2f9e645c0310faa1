"""The search's view of one point, and the ways to obtain it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.objectives.base import Evaluation, Need
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Settings
from biogeme_star.solver.restraints import Restraints
from biogeme_star.solver.schedules import Plan
from biogeme_star.solver.step import QuadraticModel


@dataclass(frozen=True, eq=False)
class State:
    plan: Plan
    #: On the plan's sample.
    evaluation: Evaluation
    model: QuadraticModel
    #: Whether the curvature was computed at this point on the full data.
    is_exact: bool
    #: How many BFGS corrections the curvature has had.
    corrections: int = 0

    @property
    def point(self) -> Floats:
        return self.model.point

    @property
    def is_finite(self) -> bool:
        parts = (self.evaluation.value, self.model.gradient, self.model.curvature)
        return all(np.isfinite(part).all() for part in parts)

    @cached_property
    def relative_gradient(self) -> Floats:
        """Biogeme's, without the components that press against a bound."""
        scale = np.maximum(np.abs(self.point), 1) / max(abs(self.evaluation.value), 1)
        return np.abs(self.evaluation.gradient) * self.model.free * scale


def bfgs_update(curvature: Floats, step: Floats, fall: Floats) -> Floats:
    """Correct the curvature so that it explains the fall of the gradient along the step."""
    predicted = curvature @ step
    expected, observed = step @ predicted, step @ fall
    if not expected > 0:
        return curvature
    if observed < 0.2 * expected:
        # Powell's damping keeps the curvature positive where the objective is not concave.
        blend = 0.8 * expected / (expected - observed)
        fall, observed = blend * fall + (1 - blend) * predicted, 0.2 * expected
    updated: Floats = (
        curvature + np.outer(fall, fall) / observed - np.outer(predicted, predicted) / expected
    )
    return updated if np.isfinite(updated).all() else curvature


class States:
    """Builds states. Fresh curvature is the Hessian under ``newton``, and else the BHHH matrix."""

    def __init__(
        self, evaluator: Evaluator, settings: Settings, newton: bool, restraints: Restraints
    ) -> None:
        self.newton = newton
        self.restraints = restraints
        self._evaluate, self._settings = evaluator, settings
        self._scales: Floats | float = 0.0

    def with_curvature(
        self, point: Floats, plan: Plan, known: Evaluation, curvature: Floats, exact: bool = False
    ) -> State:
        # Saturated probabilities have a slope but no curvature, so the slope sets a scale too.
        squares = known.gradient**2 / self._evaluate.full.weights.sum()
        magnitudes = np.abs(curvature) + np.diag(squares)
        if np.isfinite(magnitudes).all():
            # Scales shrink slowly, so that a parameter whose curvature fades cannot leap away.
            self._scales = np.maximum(self._evaluate.scales(magnitudes), self._scales / 2)
        lower, upper = self.restraints.bounds
        scales = self._scales * np.ones(len(point))
        model = QuadraticModel(point, known.gradient, curvature, lower, upper, scales)
        return State(plan, known, model, exact)

    def fresh(self, point: Floats, plan: Plan, known: Evaluation | None = None) -> State:
        """The state with new curvature. ``known`` is an evaluation on the plan's sample."""
        source = known
        if source is None or (source.hessian if self.newton else source.bhhh) is None:
            need = Need.HESSIAN if self.newton else Need.BHHH
            source = self._evaluate(point, plan.hessian_sample, need)
        if plan.hessian_sample is plan.sample:
            known = source
        elif known is None:
            known = self._evaluate(point, plan.sample)
        exact = self.newton and plan.hessian_sample is self._evaluate.full
        return self.with_curvature(point, plan, known, self._curvature(point, plan, source), exact)

    def _curvature(self, point: Floats, plan: Plan, source: Evaluation) -> Floats:
        if source.hessian is not None and np.isfinite(source.hessian).all():
            return -source.hessian
        if source.bhhh is None:
            source = self._evaluate(point, plan.hessian_sample, Need.BHHH)
        assert source.bhhh is not None
        return source.bhhh

    def final(self, point: Floats, plan: Plan, known: Evaluation | None = None) -> State:
        """The state on the full data, with the matrices that the results need."""
        mode, full = self._settings.second_derivatives, self._evaluate.full
        if known is None or known.hessian is None:
            need = Need.HESSIAN | Need.BHHH if mode == 'analytical' else Need.BHHH
            known = self._evaluate(point, full, need)
        elif known.bhhh is None:
            known = replace(known, bhhh=self._evaluate(point, full, Need.BHHH).bhhh)
        if known.hessian is None and (mode != 'never' or self._is_irregular(point, known)):
            known = self._evaluate.with_differenced_hessian(point, known)
        curvature = self._curvature(point, plan, known)
        return self.with_curvature(point, plan, known, curvature, exact=True)

    def _is_irregular(self, point: Floats, known: Evaluation) -> bool:
        """Whether the BHHH matrix hints at a saddle, a ridge or a diverging parameter."""
        assert known.bhhh is not None
        if not known.is_finite:
            return False
        inside = (self._evaluate.lower < point) & (point < self._evaluate.upper)
        scales = self._evaluate.scales(known.bhhh)
        variances, vectors = np.linalg.eigh(known.bhhh / scales / scales[:, None])
        if variances[0] < 1e-8 or (np.abs(point) < 1e-8).any():
            return True
        slopes = vectors.T @ (known.gradient * inside / scales)
        return bool(slopes**2 @ (1 / variances) > 0.1 * self._evaluate.full.weights.mean())
