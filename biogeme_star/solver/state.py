"""The search's view of one point, and the ways to obtain it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.kernels.base import Evaluation, Need
from biogeme_star.sampling.schedules import Plan
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Settings
from biogeme_star.solver.step import QuadraticModel, Step

# A step is accepted if it achieves this share of its predicted gain (Nocedal and Wright).
_ACCEPTED = 1e-4
# After a step that did this badly, the change in the gradient says nothing about this point.
_UNINFORMATIVE = -10
# A step that gains less than this for each parameter leaves the Hessian much as it was.
_SMALL_GAIN = 2.0
# Newton's method squares the error, so a step that gains less than this is likely the last.
_LAST_GAIN = 0.05
# With a sampled Hessian, the same holds at this multiple of the tolerance (benchmarks/run.py).
_LAST_TOLERANCES = 5
# BFGS corrections can drift far from the truth. This many more than parameters are the limit.
_FRESH_AFTER = 10
# A curvature on a sample is this many times below the scores' variance only for want of rows.
_UNDERSTATED = 2
# Powell's (1978) least share of the expected curvature along a step.
_DAMPING = 0.2
# Without Hessians, these hint at an irregular point: a score variance or a parameter this small,
# or a BHHH step that promises this much.
_VANISHING, _SUSPICIOUS_GAIN = 1e-8, 0.1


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


def bfgs_update(curvature: Floats, step: Floats, decrease: Floats) -> Floats:
    """Correct the curvature so that it explains the decrease of the gradient along the step."""
    predicted = curvature @ step
    expected, observed = step @ predicted, step @ decrease
    if not expected > 0:
        return curvature
    if observed < _DAMPING * expected:
        # Powell's damping keeps the curvature positive where the objective is not concave.
        blend = (1 - _DAMPING) * expected / (expected - observed)
        decrease, observed = blend * decrease + (1 - blend) * predicted, _DAMPING * expected
    updated: Floats = (
        curvature
        + np.outer(decrease, decrease) / observed
        - np.outer(predicted, predicted) / expected
    )
    return updated if np.isfinite(updated).all() else curvature


class States:
    """Builds states. Fresh curvature is the Hessian under ``newton``, and else the BHHH matrix."""

    def __init__(self, evaluator: Evaluator, settings: Settings) -> None:
        self._evaluate, self._settings, self.newton = evaluator, settings, settings.newton
        #: Those of the states built from now on.
        self.bounds = evaluator.lower, evaluator.upper
        self._scales: Floats | float = 0.0
        #: The diagonal of a full-data BHHH matrix, once a Hessian on fewer rows has misled a step.
        self._least_curvatures: Floats | None = None

    def forget_scales(self) -> None:
        self._scales = 0.0

    def within(self, state: State, bounds: tuple[Floats, Floats]) -> State:
        self.bounds = bounds
        return replace(state, model=replace(state.model, lower=bounds[0], upper=bounds[1]))

    def with_curvature(
        self, point: Floats, plan: Plan, known: Evaluation, curvature: Floats, exact: bool = False
    ) -> State:
        # Saturated probabilities have a slope but no curvature, so the slope sets a scale too.
        squares = known.gradient**2 / self._evaluate.full.weights.sum()
        magnitudes = np.abs(curvature) + np.diag(squares)
        if np.isfinite(magnitudes).all():
            # Scales shrink slowly, so that a parameter whose curvature fades cannot leap away.
            self._scales = np.maximum(self._evaluate.scales(magnitudes), self._scales / 2)
        lower, upper = self.bounds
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
        origin = plan.sample if source is known else plan.hessian_sample
        exact = self.newton and origin is self._evaluate.full
        curvature = self._with_rare_rows(self._curvature(point, plan, source), plan)
        return self.with_curvature(point, plan, known, curvature, exact)

    def _lacks_rows(self, plan: Plan) -> bool:
        """Whether the gradient is of all the rows, and the curvature of a sample of them."""
        return plan.sample is self._evaluate.full and len(plan.hessian_sample) < len(plan.sample)

    def _with_rare_rows(self, curvature: Floats, plan: Plan) -> Floats:
        """A sample may hold none of the rows of a rare dummy, whose steps would then leap."""
        if self._least_curvatures is None or not self._lacks_rows(plan):
            return curvature
        shortfalls = self._least_curvatures - curvature.diagonal()
        is_rare = self._least_curvatures > _UNDERSTATED * np.abs(curvature.diagonal())
        return curvature + np.diag(np.where(is_rare, shortfalls, 0))

    def replanned(self, state: State, plan: Plan) -> State:
        """The same point under another plan, with as much as can be kept."""
        if plan.sample is state.plan.sample:
            return self.fresh(state.point, plan, state.evaluation)
        if self.newton and plan.hessian_sample is not state.plan.hessian_sample:
            return self.fresh(state.point, plan)
        known = self._evaluate(state.point, plan.sample)
        return self.with_curvature(state.point, plan, known, state.model.curvature)

    def trial(self, state: State, step: Step) -> Evaluation:
        """The evaluation at the step's end, with the matrices likely to be needed there."""
        plan, need, gain = state.plan, Need.GRADIENT, step.gain / self._evaluate.mean_weight
        if self.newton and plan.is_reusable and plan.hessian_sample is plan.sample:
            last = state.is_exact and gain < _LAST_GAIN
            need = Need.HESSIAN | Need.BHHH if last else Need.HESSIAN
        elif self.newton and plan.sample is self._evaluate.full:
            # A step that the region cut short gains little too, but is not the last.
            is_whole = step.gain >= state.model.newton.gain
            last = is_whole and gain < _LAST_TOLERANCES * self._settings.tolerance
            need = Need.HESSIAN | Need.BHHH if last else Need.GRADIENT
        return self._evaluate(step.point, plan.sample, need)

    def after(self, state: State, step: Step, trial: Evaluation, agreement: float) -> State:
        """The state after a step. It keeps its point if the step is refused."""
        plan, accepted = state.plan, agreement > _ACCEPTED
        is_misled = not (accepted or state.is_exact) and self._lacks_rows(plan)
        if is_misled and self._least_curvatures is None:
            bhhh = self._evaluate(state.point, plan.sample, Need.BHHH).bhhh
            assert bhhh is not None
            self._least_curvatures = bhhh.diagonal()
            curvature = self._with_rare_rows(state.model.curvature, plan)
            return self.with_curvature(state.point, plan, state.evaluation, curvature)
        large = step.gain > _SMALL_GAIN * len(step.point) * self._evaluate.mean_weight
        if trial.hessian is not None or (self.newton and large and plan.is_reusable):
            return self.fresh(step.point, plan, trial) if accepted else state
        if agreement < _UNINFORMATIVE or (state.is_exact and not accepted):
            return state
        point, known = (step.point, trial) if accepted else (state.point, state.evaluation)
        if state.corrections > _FRESH_AFTER + len(point):
            return self.fresh(point, plan, known)
        # Even a refused step tells how the gradient changes.
        decrease = state.evaluation.gradient - trial.gradient
        curvature = bfgs_update(state.model.curvature, step.point - state.point, decrease)
        corrected = self.with_curvature(point, plan, known, curvature)
        return replace(corrected, corrections=state.corrections + 1)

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
        if variances[0] < _VANISHING or (np.abs(point) < _VANISHING).any():
            return True
        slopes = vectors.T @ (known.gradient * inside / scales)
        return bool(slopes**2 @ (1 / variances) > _SUSPICIOUS_GAIN * self._evaluate.mean_weight)
