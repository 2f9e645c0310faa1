"""Estimate an integral: search on fixed points, refit and add points, and search again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.graph.numeric import Program
from biogeme_star.likelihood.objective import Objective
from biogeme_star.reduction.points import FARTHEST_MEAN, Survey, first_survey, points_of_the_prior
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
# A centred deviation keeps within these ratios to that at its centre. Below, it may be on its way
# to 0, where it cannot be centred. Above, the points end under 5 deviations from the mean.
_LEAST_RATIO, _MOST_RATIO = 0.5, 1.5
# An optimum has lost if it is this many times (1 + the points' error) below the one to beat.
_CLEARLY_LOWER = 3


class _Round(NamedTuple):
    """Where the latest search ended, and on which points."""

    survey: Survey
    form: Form
    held: Mask
    #: ``None`` before the first search of a refit.
    solution: Solution | None
    #: Whether the search ran to its end, and whether it began far from there.
    is_optimum: bool = False
    has_moved: bool = False


class Refinement:
    """``objective_in`` gives the objective in a form, and ``mirrored`` sets a theta's signs.

    An optimum whose log likelihood is clearly below ``to_beat`` gets no further points.
    """

    def __init__(
        self,
        objective_in: Callable[[Form], Objective],
        search: Stages,
        mirrored: Callable[[Floats], Floats],
        to_beat: float,
    ) -> None:
        self._objective_in, self._search, self._mirrored = objective_in, search, mirrored
        self._form, self._may_centre, self._to_beat = Form(), True, to_beat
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

    def _has_left_its_centre(self, survey: Survey) -> bool:
        """Whether the random coefficients now lie beyond what the centred points can reach."""
        problem, points = self._objective_in(Form()).problem, survey.sample.points
        if points is None or (change := self._form.centring(problem)) is None:
            return False
        parameters = list(map(graph.parameter, problem.model.names))
        now, then = (
            np.array(Program(change.deviations)(dict(zip(parameters, theta, strict=True))))
            for theta in (survey.theta, self._form.centre)
        )
        is_near = (now / then >= _LEAST_RATIO) & (now / then <= _MOST_RATIO)
        return not (is_near.all() and np.abs(points.means).max() < FARTHEST_MEAN)

    def _searched(self, survey: Survey, accuracy: Accuracy, may_be_rough: bool) -> _Round:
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
        is_optimum = not (is_rough or (steps and solution.status is Status.MAX_ITERATIONS))
        has_moved = accuracy.distance > _NEAR or not is_optimum
        survey = replace(survey, theta=solution.theta)
        return _Round(survey, self._form, accuracy.held, solution, is_optimum, has_moved)

    def _needs_a_fresh_start(self, last: _Round, is_refit: bool) -> bool:
        theta, may_mirror = last.survey.theta, not (is_refit or last.is_optimum)
        is_mirrored = may_mirror and bool((self._mirrored(theta) != theta).any())
        return is_mirrored or self._has_left_its_centre(last.survey)

    def run(self, start: Floats, units: Sample, is_refit: bool) -> tuple[Solution, Integration]:
        objective = self._objective_in(self._form)
        full = points_of_the_prior(objective.problem, units)
        first = None if is_refit else self._first(start, full)
        survey = Survey(objective, start if first is None else first.theta, full)
        last, verdict = _Round(survey, self._form, np.zeros(len(start), dtype=bool), first), None
        try:
            for number in range(_MOST_SEARCHES):
                if last.solution is not None and last.solution.status is Status.INTERRUPTED:
                    break
                here, may_be_rough = last, number < _MOST_ROUGH
                if not number or self._needs_a_fresh_start(last, is_refit):
                    survey = self._settled(last.survey, is_refit)
                    here = _Round(survey, self._form, last.held, last.solution)
                survey, accuracy = self._refined(here, may_be_rough)
                is_same = survey.sample == last.survey.sample and self._form == last.form
                if here.is_optimum and is_same and accuracy.held.sum() == last.held.sum():
                    verdict = accuracy
                    break
                last = self._searched(survey, accuracy, may_be_rough)
        except KeyboardInterrupt:
            if last.solution is None:
                raise
            last = last._replace(solution=replace(last.solution, status=Status.INTERRUPTED))
        assert last.solution is not None
        verdict = verdict or accuracy_of(last.survey, last.solution, last.is_optimum)
        summary = summary_of(last.form, last.survey, verdict, self._inner_error, not is_refit)
        return last.solution, replace(summary, held=last.held)

    def _is_beaten(self, survey: Survey, accuracy: Accuracy) -> bool:
        shortfall = (self._to_beat - accuracy.evaluation.value) / survey.weight_scale
        margin = _CLEARLY_LOWER * (1 + accuracy.value_error)
        return accuracy.distance <= _NEAR and shortfall > margin

    def _refined(self, here: _Round, may_be_rough: bool) -> tuple[Survey, Accuracy]:
        """Points that pass, or that exhaust the budget."""
        last, is_optimum = here.solution, here.is_optimum
        survey = here.survey.settled() if here.has_moved and not is_optimum else here.survey
        accuracy = accuracy_of(survey, last, is_optimum)
        if is_optimum and last is not None and last.status is Status.DIVERGING:
            # More points give no estimates where there are none.
            return survey, accuracy
        if here.has_moved and is_optimum and not accuracy.passes:
            return self._refined(here._replace(is_optimum=False), may_be_rough)
        slack = max(1.0, accuracy.distance / _NEAR * (may_be_rough and not is_optimum))
        # Points that pass here may still hold a search back, if they move with the parameters.
        if self._may_centre and (slack > 1 or not accuracy.passes):
            survey, accuracy = self._centred(survey, accuracy, last)
        if self._is_beaten(survey, accuracy):
            return survey, accuracy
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
