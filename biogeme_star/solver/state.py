"""The search's view of one point, and the ways to obtain it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Bounds, Floats
from biogeme_star.likelihood.objective import Evaluation, Need
from biogeme_star.reduction.schedules import Plan
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.records import Settings
from biogeme_star.solver.step import QuadraticModel, Step

# A step is accepted if it achieves this share of its predicted gain (Nocedal and Wright).
ACCEPTED = 1e-4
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
    is_exact: bool = False
    #: How many BFGS corrections the curvature has had.
    corrections: int = 0

    @property
    def theta(self) -> Floats:
        return self.model.theta

    @property
    def bounds(self) -> Bounds:
        return self.model.lower, self.model.upper

    def within(self, bounds: Bounds) -> 'State':
        return replace(self, model=replace(self.model, lower=bounds[0], upper=bounds[1]))

    @property
    def is_finite(self) -> bool:
        parts = (self.evaluation.value, self.model.gradient, self.model.curvature)
        return all(np.isfinite(part).all() for part in parts)

    @cached_property
    def relative_gradient(self) -> Floats:
        """Biogeme's, without the components that press against a bound."""
        scale = np.maximum(np.abs(self.theta), 1) / max(abs(self.evaluation.value), 1)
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
        self._scales: Floats | float = 0.0
        #: The diagonal of a full-data BHHH matrix, once a Hessian on fewer rows has misled a step.
        self._least_curvatures: Floats | None = None

    def forget_scales(self) -> None:
        self._scales = 0.0

    def _state(
        self, theta: Floats, bounds: Bounds, plan: Plan, known: Evaluation, curvature: Floats
    ) -> State:
        # Saturated probabilities have a slope but no curvature, so the slope sets a scale too.
        squares = known.gradient**2 / self._evaluate.full.weights.sum()
        magnitudes = np.abs(curvature)
        magnitudes[np.diag_indices_from(magnitudes)] += squares
        if np.isfinite(magnitudes).all():
            # Scales shrink slowly, so that a parameter whose curvature fades cannot leap away.
            self._scales = np.maximum(self._evaluate.scales(magnitudes), self._scales / 2)
        scales = self._scales * np.ones(len(theta))
        model = QuadraticModel(theta, known.gradient, curvature, *bounds, scales)
        return State(plan, known, model)

    def fresh(
        self, theta: Floats, bounds: Bounds, plan: Plan, known: Evaluation | None = None
    ) -> State:
        """The state with new curvature. ``known`` is an evaluation on the plan's sample."""
        source, is_shared = known, True
        if source is None or (source.hessian if self.newton else source.bhhh) is None:
            need, is_shared = Need.HESSIAN if self.newton else Need.BHHH, not plan.hessian_sample
            source = self._evaluate(theta, plan.curvature_sample, need)
        known = source if is_shared else known or self._evaluate(theta, plan.sample)
        curvature = self._with_rare_rows(self._curvature(theta, plan, source), plan)
        state = self._state(theta, bounds, plan, known, curvature)
        return replace(state, is_exact=self.newton and plan.is_full and is_shared)

    def _lacks_rows(self, plan: Plan) -> bool:
        """Whether the gradient is of all the rows, and the curvature of a sample of them."""
        return plan.is_full and len(plan.curvature_sample) < len(plan.sample)

    def _with_rare_rows(self, curvature: Floats, plan: Plan) -> Floats:
        """A sample may hold none of the rows of a rare dummy, whose steps would then leap."""
        if self._least_curvatures is None or not self._lacks_rows(plan):
            return curvature
        shortfalls = self._least_curvatures - curvature.diagonal()
        is_rare = self._least_curvatures > _UNDERSTATED * np.abs(curvature.diagonal())
        return curvature + np.diag(np.where(is_rare, shortfalls, 0))

    def replanned(self, state: State, plan: Plan) -> State:
        """The same point under another plan, with as much as can be kept."""
        here = state.theta, state.bounds, plan
        if plan.sample == state.plan.sample:
            return self.fresh(*here, state.evaluation)
        if self.newton and plan.curvature_sample != state.plan.curvature_sample:
            return self.fresh(*here)
        return self._state(*here, self._evaluate(state.theta, plan.sample), state.model.curvature)

    def trial(self, state: State, step: Step) -> Evaluation:
        """The evaluation at the step's end, with the matrices likely to be needed there."""
        plan, need, gain = state.plan, Need.GRADIENT, step.gain / self._evaluate.mean_weight
        if self.newton and plan.is_reusable and not plan.hessian_sample:
            last = state.is_exact and gain < _LAST_GAIN
            need = Need.HESSIAN | Need.BHHH if last else Need.HESSIAN
        elif self.newton and plan.is_full:
            # A step that the region cut short gains little too, but is not the last.
            is_whole = step.gain >= state.model.newton.gain
            last = is_whole and gain < _LAST_TOLERANCES * self._settings.tolerance
            need = Need.HESSIAN | Need.BHHH if last else Need.GRADIENT
        return self._evaluate(step.theta, plan.sample, need)

    def after(self, state: State, step: Step, trial: Evaluation, agreement: float) -> State:
        """The state after a step. It keeps its point if the step is refused."""
        plan, bounds, accepted = state.plan, state.bounds, agreement > ACCEPTED
        is_misled = not (accepted or state.is_exact) and self._lacks_rows(plan)
        if is_misled and self._least_curvatures is None:
            bhhh = self._evaluate(state.theta, plan.sample, Need.BHHH).bhhh
            assert bhhh is not None
            self._least_curvatures = bhhh.diagonal()
            curvature = self._with_rare_rows(state.model.curvature, plan)
            return self._state(state.theta, bounds, plan, state.evaluation, curvature)
        large = step.gain > _SMALL_GAIN * len(step.theta) * self._evaluate.mean_weight
        if trial.hessian is not None or (self.newton and large and plan.is_reusable):
            return self.fresh(step.theta, bounds, plan, trial) if accepted else state
        if agreement < _UNINFORMATIVE or (state.is_exact and not accepted):
            return state
        theta, known = (step.theta, trial) if accepted else (state.theta, state.evaluation)
        if state.corrections > _FRESH_AFTER + len(theta):
            return self.fresh(theta, bounds, plan, known)
        # Even a refused step tells how the gradient changes.
        decrease = state.evaluation.gradient - trial.gradient
        curvature = bfgs_update(state.model.curvature, step.theta - state.theta, decrease)
        corrected = self._state(theta, bounds, plan, known, curvature)
        return replace(corrected, corrections=state.corrections + 1)

    def _curvature(self, theta: Floats, plan: Plan, source: Evaluation) -> Floats:
        if source.hessian is not None and np.isfinite(source.hessian).all():
            return -source.hessian
        if source.bhhh is None:
            source = self._evaluate(theta, plan.curvature_sample, Need.BHHH)
        assert source.bhhh is not None
        return source.bhhh

    def final(self, theta: Floats, plan: Plan, known: Evaluation | None = None) -> State:
        """The state on the full data, with the matrices that the results need."""
        mode, full = self._settings.second_derivatives, self._evaluate.full
        if known is None or known.hessian is None:
            need = Need.HESSIAN | Need.BHHH if mode == 'analytical' else Need.BHHH
            known = self._evaluate(theta, full, need)
        elif known.bhhh is None:
            known = replace(known, bhhh=self._evaluate(theta, full, Need.BHHH).bhhh)
        if known.hessian is None and (mode != 'never' or self._is_irregular(theta, known)):
            known = self._evaluate.with_differenced_hessian(theta, known)
        curvature = self._curvature(theta, plan, known)
        state = self._state(theta, self._evaluate.bounds, plan, known, curvature)
        return replace(state, is_exact=True)

    def _is_irregular(self, theta: Floats, known: Evaluation) -> bool:
        """Whether the BHHH matrix hints at a saddle, a ridge or a diverging parameter."""
        assert known.bhhh is not None
        if not known.is_finite:
            return False
        inside = (self._evaluate.lower < theta) & (theta < self._evaluate.upper)
        scales = self._evaluate.scales(known.bhhh)
        variances, vectors = np.linalg.eigh(known.bhhh / scales / scales[:, None])
        if variances[0] < _VANISHING or (np.abs(theta) < _VANISHING).any():
            return True
        slopes = vectors.T @ (known.gradient * inside / scales)
        return bool(slopes**2 @ (1 / variances) > _SUSPICIOUS_GAIN * self._evaluate.mean_weight)
