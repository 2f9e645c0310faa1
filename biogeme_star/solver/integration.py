"""How a fit's integrals were taken, and the error that this leaves."""

from dataclasses import dataclass, replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.draws.lattice import Points
from biogeme_star.likelihood.objective import Need, Objective
from biogeme_star.reduction.points import Survey
from biogeme_star.solver.accuracy import VALUE_TOLERANCE, Accuracy
from biogeme_star.solver.records import Solution, Status

# Errors are reported as this many standard deviations, which hold in 19 cases of 20.
_REPORTED_DEVIATIONS = 2
# A search itself leaves an estimate up to this many standard errors from its optimum.
_SEARCH_ERROR = 0.004
# Beyond this many units, the noise in the Hessian is far below that in the estimates.
_MOST_UNITS_WITH_NOISY_HESSIANS = 4096
# The gaps that two inner rules may show, in the log likelihood and in standard errors. The exact
# value lies about halfway between the two.
_INNER_GAPS = 0.35, 0.2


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
    #: Those whose scores vary far less than their curvature implies.
    faded: Mask
    #: What the covariances must include, if the errors did not pass.
    widening: tuple[float, Floats] | None


def accuracy_of(survey: Survey, last: Solution | None, is_optimum: bool) -> Accuracy:
    """``is_optimum`` says that the last search ended here, on these points."""
    model, theta = survey.objective.problem.model, survey.theta
    free = (model.lower < theta) & (theta < model.upper)
    hessian = None if last is None else last.evaluation.hessian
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


def summary_of(
    form: Form, survey: Survey, accuracy: Accuracy, inner: tuple[float, float] | None, is_read: bool
) -> Integration:
    """``is_read`` says that the log likelihood will be reported."""
    inner, shift, deviation = inner or (0.0, 0.0), 0.0, accuracy.value_error
    if is_read and survey.sample.points and accuracy.evaluation.is_finite:
        _, value, deviation = survey.resolved(VALUE_TOLERANCE)
        shift = value - accuracy.evaluation.value
    errors = _REPORTED_DEVIATIONS * np.array([deviation, accuracy.estimate_error]) + inner
    is_enough = (
        accuracy.passes and is_small_gap(inner) and (deviation <= VALUE_TOLERANCE or not is_read)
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
        ~accuracy.is_regular,
        None if is_enough else (factor * (1 + inner[1] ** 2), addend),
    )


def is_small_gap(inner: tuple[float, float]) -> bool:
    return bool(np.less_equal(inner, _INNER_GAPS).all())


def of_given_draws(objective: Objective, solution: Solution, full: Sample) -> Integration:
    survey = Survey(objective, solution.theta, full)
    summary = summary_of(Form(), survey, accuracy_of(survey, solution, is_optimum=True), None, True)
    # On fixed draws, a ridge of the integral is no ridge.
    nothing = np.zeros_like(summary.held)
    return replace(summary, ridges=nothing, held=nothing, faded=nothing)
