"""Estimate an integral: search on fixed points, refit and add points, and search again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Protocol

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.draws.lattice import Points
from biogeme_star.likelihood.objective import Evaluation, Need, Objective
from biogeme_star.reduction.points import Survey, first_survey, points_of_the_prior
from biogeme_star.solver.accuracy import VALUE_TOLERANCE, Accuracy
from biogeme_star.solver.records import Solution, Status

# Errors are reported as this many standard deviations, which hold in 19 cases of 20.
_REPORTED_DEVIATIONS = 2
# A search itself leaves an estimate up to this many standard errors from its optimum.
_SEARCH_ERROR = 0.004
# Beyond this many standard errors from the optimum, the points will have to be fitted again. Until
# then, the tolerances grow with the distance, and the points get only a share of their budget.
_NEAR, _BUDGET_WHILE_FAR = 0.35, 1 / 64
# A model needs two to five searches. Each further one is a sign that more would not help.
_MOST_SEARCHES, _MOST_ROUGH = 11, 7
# Fitted points hold only near their parameters, and further steps would climb their noise. These
# limit a rough search, and one in the centred form, where a deviation could shrink onto a point.
_MOST_ROUGH_STEPS, _MOST_CENTRED_STEPS = 4, 6
# Beyond this many units, the noise in the Hessian is far below that in the estimates.
_MOST_UNITS_WITH_NOISY_HESSIANS = 4096
# The gaps that two inner rules may show, in the log likelihood and in standard errors. The exact
# value lies about halfway between the two.
_INNER_GAPS = 0.35, 0.2
# From this error of the estimates on, the scores are mostly noise, and say nothing of two forms.
_ALL_NOISE = 0.5
# A variable is centred if the units' own data say more about it than the prior does, by this
# factor. Then the derivatives of the prior are the smoother ones (Papaspiliopoulos et al., 2007).
_INFORMATIVE = 1.5


@dataclass(frozen=True, eq=False)
class Integration:
    """How a fit's integrals were taken, and how exactly."""

    form: Form
    #: ``None`` for a user's own draws.
    points: Points | None
    #: What further points add to the log likelihood on these, and the error that is then left.
    value_shift: float
    value_error: float
    #: Of the worst estimate, in its standard errors.
    estimate_error: float
    #: The parameters on ridges of the exact integral, and those that were held for it.
    ridges: Mask
    held: Mask
    #: What the covariances must include, if the errors did not pass.
    widening: tuple[float, Floats] | None


class Searcher(Protocol):
    def __call__(
        self,
        objective: Objective,
        sample: Sample,
        start: Floats,
        *,
        is_rough: bool = False,
        most_steps: int | None = None,
        at_start: Evaluation | None = None,
        held: Mask | None = None,
    ) -> Solution: ...


def _accuracy(survey: Survey, last: Solution | None, is_optimum: bool) -> Accuracy:
    """``is_optimum`` says that the last search ended here, on these points."""
    model, theta = survey.objective.problem.model, survey.theta
    free, hessian = (
        (model.lower < theta) & (theta < model.upper),
        None if last is None else last.evaluation.hessian,
    )
    accuracy = Accuracy(survey, free if last is None else free & ~last.diverging, hessian)
    if is_optimum and last and hessian is not None:
        is_noisy = len(survey.sample) <= _MOST_UNITS_WITH_NOISY_HESSIANS and survey.sample.points
        # Biogeme's formulas would have to compile a Hessian that the user may have switched off.
        is_cheap = not survey.objective.cost.other_draws and last.status is Status.CONVERGED
        rival = None
        if is_noisy and is_cheap:
            rival = survey.objective.evaluate(theta, survey.rival, Need.HESSIAN).hessian
        accuracy.use_hessians(hessian, rival)
    return accuracy


def _summary(
    form: Form, survey: Survey, accuracy: Accuracy, inner: tuple[float, float] | None, is_read: bool
) -> Integration:
    """``is_read`` says that the log likelihood will be reported."""
    inner, shift, deviation = inner or (0.0, 0.0), 0.0, accuracy.value_error
    if is_read and survey.sample.points and accuracy.evaluation.is_finite:
        _, value, deviation = survey.resolved(VALUE_TOLERANCE)
        shift = value - accuracy.evaluation.value
    errors = _REPORTED_DEVIATIONS * np.array([deviation, accuracy.estimate_error]) + inner
    is_enough = (
        accuracy.passes and _is_small(inner) and (deviation <= VALUE_TOLERANCE or not is_read)
    )
    factor, addend = accuracy.widening
    return Integration(
        form,
        survey.sample.points,
        shift,
        float(errors[0]),
        max(float(errors[1]), _SEARCH_ERROR),
        accuracy.ridges,
        accuracy.held,
        None if is_enough else (factor * (1 + inner[1] ** 2), addend),
    )


def _is_small(inner: tuple[float, float]) -> bool:
    return bool(np.less_equal(inner, _INNER_GAPS).all())


def of_given_draws(objective: Objective, solution: Solution, full: Sample) -> Integration:
    survey = Survey(objective, solution.theta, full)
    summary = _summary(Form(), survey, _accuracy(survey, solution, is_optimum=True), None, True)
    # On fixed draws, a ridge of the integral is no ridge.
    nothing = np.zeros_like(summary.held)
    return replace(summary, ridges=nothing, held=nothing)


class Refinement:
    """``objective_in`` gives the objective in a form, and ``mirrored`` sets a theta's signs."""

    def __init__(
        self,
        objective_in: Callable[[Form], Objective],
        search: Searcher,
        mirrored: Callable[[Floats], Floats],
    ) -> None:
        self._objective_in, self._search, self._mirrored = objective_in, search, mirrored
        self._form, self._may_centre = Form(), True
        self._inner_error: tuple[float, float] | None = None

    def _first(self, start: Floats, full: Sample) -> Solution:
        """On the prior's points, which serve any parameters alike."""
        objective = self._objective_in(self._form)
        solution = self._search(objective, full, start, is_rough=True)
        if solution.status is Status.DIVERGING and full.points:
            # A deviation may run away only to single out one of a few points.
            more = replace(full.points, levels=full.points.levels + 2)
            return self._search(objective, replace(full, points=more), start, is_rough=True)
        return solution

    def _settled(self, first: Survey, is_refit: bool) -> Survey:
        classes = Form.by_class(self._objective_in(Form()).problem).classes
        self._form, self._may_centre = Form(classes, self._form.inner_points), True
        theta = first.theta if is_refit else self._mirrored(first.theta)
        return first_survey(self._objective_in(self._form), theta, first.sample)

    def _has_left_its_centre(self, theta: Floats) -> bool:
        """A deviation that has halved may be on its way to 0, where it cannot be centred."""
        problem = self._objective_in(Form()).problem
        if (change := self._form.centring(problem)) is None:
            return False
        is_centred = np.isin(problem.model.names, change.deviations)
        return bool((2 * np.abs(theta) < np.abs(self._form.centre))[is_centred].any())

    def run(self, start: Floats, units: Sample, is_refit: bool) -> tuple[Solution, Integration]:
        objective = self._objective_in(self._form)
        full = points_of_the_prior(objective.problem, units)
        solution = None if is_refit else self._first(start, full)
        theta = start if solution is None else solution.theta
        form, survey = self._form, Survey(objective, theta, full)
        held, is_optimum, has_moved = np.zeros(len(theta), dtype=bool), False, False
        try:
            for number in range(_MOST_SEARCHES):
                if solution is not None and solution.status is Status.INTERRUPTED:
                    break
                first = survey
                if not number or self._has_left_its_centre(survey.theta):
                    first, is_optimum, has_moved = self._settled(survey, is_refit), False, False
                better, accuracy = self._refined(
                    first, solution, is_optimum, has_moved, number < _MOST_ROUGH
                )
                is_same = better.sample == survey.sample and self._form == form
                if solution and is_optimum and is_same and accuracy.held.sum() == held.sum():
                    summary = _summary(form, survey, accuracy, self._inner_error, not is_refit)
                    return solution, replace(summary, held=held)
                has_moved, held = accuracy.distance > _NEAR, accuracy.held
                is_rough = has_moved and not accuracy.passes and number < _MOST_ROUGH
                is_limited = self._form.centred and number < _MOST_ROUGH
                steps = (
                    _MOST_ROUGH_STEPS if is_rough else _MOST_CENTRED_STEPS if is_limited else None
                )
                solution = self._search(
                    better.objective,
                    better.sample,
                    better.theta,
                    is_rough=is_rough,
                    most_steps=steps,
                    at_start=accuracy.evaluation,
                    held=held,
                )
                form, survey = self._form, replace(better, theta=solution.theta)
                is_optimum = not (is_rough or (steps and solution.status is Status.MAX_ITERATIONS))
                has_moved |= not is_optimum
        except KeyboardInterrupt:
            if solution is None:
                raise
            solution = replace(solution, status=Status.INTERRUPTED)
        assert solution is not None
        accuracy = _accuracy(survey, solution, is_optimum)
        return solution, _summary(form, survey, accuracy, self._inner_error, not is_refit)

    def _refined(
        self,
        survey: Survey,
        last: Solution | None,
        is_optimum: bool,
        has_moved: bool,
        may_be_rough: bool,
    ) -> tuple[Survey, Accuracy]:
        """Points that pass, or that exhaust the budget."""
        if has_moved and not is_optimum:
            survey = survey.settled()
        accuracy = _accuracy(survey, last, is_optimum)
        if is_optimum and last is not None and last.status is Status.DIVERGING:
            # More points give no estimates where there are none.
            return survey, accuracy
        if has_moved and is_optimum and not accuracy.passes:
            return self._refined(survey, last, False, has_moved, may_be_rough)
        slack = max(1.0, accuracy.distance / _NEAR * (may_be_rough and not is_optimum))
        if self._may_centre and not accuracy.passes:
            survey, accuracy = self._centred(survey, accuracy, last)
        share = _BUDGET_WHILE_FAR if slack > 1 else 1.0
        while larger := survey.grown(
            accuracy.variances / slack**2, min(share, accuracy.budget_share)
        ):
            survey, accuracy = larger, _accuracy(larger, last, is_optimum=False)
        # On few outer points, the gap between two inner rules would be mostly noise.
        if slack == 1 and self._inner_error is None:
            survey, accuracy = self._with_inner_points(survey, accuracy, last)
        return survey, accuracy

    def _with_inner_points(
        self, survey: Survey, accuracy: Accuracy, last: Solution | None
    ) -> tuple[Survey, Accuracy]:
        while finer := self._form.with_more_inner_points(survey.objective.problem):
            other = replace(survey, objective=self._objective_in(finer))
            self._inner_error = accuracy.beside(other)
            if _is_small(self._inner_error):
                break
            self._form, survey, accuracy = finer, other, _accuracy(other, last, is_optimum=False)
        return survey, accuracy

    def _centred(
        self, survey: Survey, accuracy: Accuracy, last: Solution | None
    ) -> tuple[Survey, Accuracy]:
        """The same points in the centred form, unless that doubles the error of the estimates."""
        self._may_centre, points = accuracy.estimate_error > _ALL_NOISE, survey.sample.points
        assert points is not None
        precisions = (np.linalg.inv(points.roots) ** 2).sum(axis=2)
        informative = ((precisions - 1) ** 2).mean(axis=0) > _INFORMATIVE**2
        names = tuple(frozenset(compress(points.names, own)) for own in informative)
        form = replace(self._form, centred=names, centre=tuple(survey.theta.tolist()))
        if form.centring(self._objective_in(Form()).problem) is not None:
            other = replace(survey, objective=self._objective_in(form))
            limit = min(2 * accuracy.estimate_error, _ALL_NOISE)
            rival = _accuracy(other, last, is_optimum=False)
            if rival.evaluation.is_finite and rival.estimate_error < limit:
                self._form, self._may_centre = form, False
                return other, rival
        return survey, accuracy
