"""The end of a search, with its diagnosis, and the same in better coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from biogeme_star.likelihood.objective import Objective
from biogeme_star.likelihood.rebased import Rebased, weak_directions
from biogeme_star.solver.diagnosis import Diagnosis, diagnose
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.information import vanishing_scores
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.search import Search


@dataclass(frozen=True, eq=False)
class Outcome:
    """In the coordinates of its objective."""

    objective: Objective
    solution: Solution
    diagnosis: Diagnosis

    @classmethod
    def of(cls, evaluator: Evaluator, solution: Solution) -> 'Outcome':
        nothing = np.zeros_like(solution.diverging)
        diagnosis = Diagnosis(nothing, solution.diverging, nothing, nothing)
        here = solution.evaluation
        if (
            not solution.status.is_cut_short
            and here.bhhh is not None
            and np.isfinite(here.bhhh).all()
        ):
            found = diagnose(evaluator, solution.theta, here)
            diagnosis = replace(
                found,
                unidentified=found.unidentified & ~solution.diverging,
                diverging=found.diverging | solution.diverging,
            )
        if diagnosis.diverging.any():
            solution = replace(solution, status=Status.DIVERGING)
        return cls(evaluator.objective, solution, diagnosis)


def without_collinearity(outcome: Outcome, plain: Evaluator, settings: Settings) -> Outcome:
    """The outcome or, if some variables are nearly collinear, one with all its digits."""
    objective, solution, full = outcome.objective, outcome.solution, plain.full
    theta, bhhh = solution.theta, solution.evaluation.bhhh
    # A search that creeps along such variables looks like one that diverges.
    is_diverging = solution.status is Status.DIVERGING
    if solution.status.is_cut_short or bhhh is None or not np.isfinite(bhhh).all():
        return outcome
    inside = (plain.lower < theta) & (theta < plain.upper)
    inside &= ~(
        outcome.diagnosis.inert | outcome.diagnosis.flat | vanishing_scores(solution.evaluation)
    )
    directions = weak_directions(objective, theta, full, bhhh, inside)
    if not directions.size:
        return outcome
    rebased = Rebased(
        objective, directions, solution.evaluation.score_deviations(full.weights.sum())
    )
    # A bound is no longer one coordinate's own, so it is checked afterwards.
    mixed = rebased.support[:, rebased.replaced].any(axis=1)
    bounds = np.where(mixed, -np.inf, plain.lower), np.where(mixed, np.inf, plain.upper)
    evaluator = Evaluator(rebased, plain.population, bounds, objective.problem.magnitudes * ~mixed)
    start = np.where(inside, np.linalg.solve(rebased.basis, theta), theta)
    search = Search(evaluator, replace(settings, newton=True))
    better = Outcome.of(evaluator, search.run(start, evaluator(start, full)))
    if better.solution.status is Status.INTERRUPTED:
        return replace(outcome, solution=replace(solution, status=Status.INTERRUPTED))
    found = rebased.basis @ better.solution.theta
    within = ((plain.lower <= found) & (found <= plain.upper)).all()
    is_plateau = is_diverging and better.diagnosis.unidentified[mixed].any()
    if better.solution.status is not Status.CONVERGED or not within or is_plateau:
        return outcome
    epochs = solution.epochs + evaluator.epochs
    whole = replace(better.solution, iterations=solution.iterations, epochs=epochs)
    return replace(better, solution=whole)
