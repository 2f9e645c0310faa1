"""Estimate an integral: search on fixed points, refit and add points, and search again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.likelihood.objective import Objective
from biogeme_star.reduction.points import Survey, first_survey, points_of_the_prior
from biogeme_star.solver.accuracy import ESTIMATE_TOLERANCE, Accuracy
from biogeme_star.solver.integration import Integration, accuracy_of, is_small_gap, summary_of
from biogeme_star.solver.records import Solution, Status
from biogeme_star.solver.stages import Stages

# Beyond this many standard errors from the optimum, the points will have to be fitted again. Until
# then, the tolerances grow with the distance, and the points get only a share of their budget.
_NEAR, _BUDGET_WHILE_FAR = 0.35, 1 / 64
# A model needs two to five searches. Each further one is a sign that more would not help.
_MOST_SEARCHES, _MOST_ROUGH = 11, 7
# Fitted points hold only near their parameters, and further steps would climb their noise. These
# limit a rough search, and one in the centred form, where a deviation could shrink onto a point.
_MOST_ROUGH_STEPS, _MOST_CENTRED_STEPS = 4, 6
# From this error of the estimates on, the scores are mostly noise, and say nothing of two forms.
_ALL_NOISE = 0.5
# A variable is centred if the units' own data say more about it than the prior does, by this
# factor. Then the derivatives of the prior are the smoother ones (Papaspiliopoulos et al., 2007).
_INFORMATIVE = 1.5


class Refinement:
    """``objective_in`` gives the objective in a form, and ``mirrored`` sets a theta's signs."""

    def __init__(
        self,
        objective_in: Callable[[Form], Objective],
        search: Stages,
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

    def _searched(
        self, survey: Survey, accuracy: Accuracy, may_be_rough: bool
    ) -> tuple[Solution, bool]:
        """The next solution, and whether its search ran to the end."""
        is_rough = may_be_rough and accuracy.distance > _NEAR and not accuracy.passes
        steps = _MOST_CENTRED_STEPS if may_be_rough and self._form.centred else None
        solution = self._search(
            survey.objective,
            survey.sample,
            survey.theta,
            is_rough=is_rough,
            most_steps=_MOST_ROUGH_STEPS if is_rough else steps,
            at_start=accuracy.evaluation,
            held=accuracy.held,
        )
        return solution, not (is_rough or (steps and solution.status is Status.MAX_ITERATIONS))

    def run(self, start: Floats, units: Sample, is_refit: bool) -> tuple[Solution, Integration]:
        objective = self._objective_in(self._form)
        full = points_of_the_prior(objective.problem, units)
        solution = None if is_refit else self._first(start, full)
        form, survey = (
            self._form,
            Survey(objective, start if solution is None else solution.theta, full),
        )
        held, is_optimum, has_moved, verdict = np.zeros(len(start), dtype=bool), False, False, None
        try:
            for number in range(_MOST_SEARCHES):
                if solution is not None and solution.status is Status.INTERRUPTED:
                    break
                first, may_be_rough = survey, number < _MOST_ROUGH
                is_mirrored = (
                    not (is_refit or is_optimum)
                    and (self._mirrored(survey.theta) != survey.theta).any()
                )
                if not number or is_mirrored or self._has_left_its_centre(survey.theta):
                    first, is_optimum, has_moved = self._settled(survey, is_refit), False, False
                better, accuracy = self._refined(
                    first, solution, is_optimum, has_moved, may_be_rough
                )
                is_same = better.sample == survey.sample and self._form == form
                if is_optimum and is_same and accuracy.held.sum() == held.sum():
                    verdict = accuracy
                    break
                solution, is_optimum = self._searched(better, accuracy, may_be_rough)
                form, survey, held = (
                    self._form,
                    replace(better, theta=solution.theta),
                    accuracy.held,
                )
                has_moved = accuracy.distance > _NEAR or not is_optimum
        except KeyboardInterrupt:
            if solution is None:
                raise
            solution = replace(solution, status=Status.INTERRUPTED)
        assert solution is not None
        verdict = verdict or accuracy_of(survey, solution, is_optimum)
        summary = summary_of(form, survey, verdict, self._inner_error, is_read=not is_refit)
        return solution, replace(summary, held=held)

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
        accuracy = accuracy_of(survey, last, is_optimum)
        if is_optimum and last is not None and last.status is Status.DIVERGING:
            # More points give no estimates where there are none.
            return survey, accuracy
        if has_moved and is_optimum and not accuracy.passes:
            return self._refined(survey, last, False, has_moved, may_be_rough)
        slack = max(1.0, accuracy.distance / _NEAR * (may_be_rough and not is_optimum))
        # Points that pass here may still hold a search back, if they move with the parameters.
        if self._may_centre and (slack > 1 or not accuracy.passes):
            survey, accuracy = self._centred(survey, accuracy, last)
        share = _BUDGET_WHILE_FAR if slack > 1 else 1.0
        while larger := survey.grown(
            accuracy.variances / slack**2, min(share, accuracy.budget_share)
        ):
            survey, accuracy = larger, accuracy_of(larger, last, is_optimum=False)
        # On few outer points, the gap between two inner rules would be mostly noise.
        # The gap grows with the inner deviations, so each optimum has it measured anew.
        if slack == 1 and (is_optimum or self._inner_error is None):
            survey, accuracy = self._with_inner_points(survey, accuracy, last)
        return survey, accuracy

    def _with_inner_points(
        self, survey: Survey, accuracy: Accuracy, last: Solution | None
    ) -> tuple[Survey, Accuracy]:
        while finer := self._form.with_more_inner_points(survey.objective.problem):
            other = replace(survey, objective=self._objective_in(finer))
            self._inner_error = accuracy.beside(other)
            if is_small_gap(self._inner_error):
                break
            self._form, survey, accuracy = finer, other, accuracy_of(other, last, is_optimum=False)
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
            limit = np.clip(
                2 * accuracy.estimate_error,
                ESTIMATE_TOLERANCE * (accuracy.distance > _NEAR),
                _ALL_NOISE,
            )
            rival = accuracy_of(other, last, is_optimum=False)
            if rival.evaluation.is_finite and rival.estimate_error < limit:
                self._form, self._may_centre = form, False
                return other, rival
        return survey, accuracy
