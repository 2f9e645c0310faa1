"""Search for the best optimum: pilot fits from many starts, and whole fits from the promising."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.graph.landscape import landscape
from biogeme_star.likelihood.logit import is_linear_logit
from biogeme_star.parallel.jobs import run_jobs
from biogeme_star.solver.fit import Estimator, Fit
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.records import Iteration, Status
from biogeme_star.studies.candidates import Candidates
from biogeme_star.studies.optima import Optima, Optimum
from biogeme_star.studies.pilots import Pilot, PilotFit
from biogeme_star.studies.progress import progress_bar
from biogeme_star.studies.resampling import uninterrupted

# In the nanoseconds of ``Cost``: the solver's own work in a step, and preparing a model.
_STEP_WORK, _FIXED_WORK = 4e6, 5e8
# On a sample, two starts reached one optimum if their units' log likelihoods differ by less
# than this many sampling errors, in sum of squares.
_SAME_BASIN = 4
# A pilot fit this many standard errors below another on the sample is lower on all the rows too.
_STANDARD_ERRORS = 2
# Of a given number of starts, as of those that 'auto' typically runs.
_ONE_SMALL_CLASS_IN = 5


@dataclass(frozen=True)
class _Effort:
    """Tuned by benchmarks/starts.py."""

    #: Starts between two looks at the results. It does not depend on the number of workers.
    batch: int
    #: The search may end once the best was found this often, and this many starts did no better.
    finds: int
    patience: int
    #: The most work, in first fits.
    budget: float
    #: The most starts that are finished on all the data.
    finalists: int


_FOR_PRODUCTS, _AFTER_A_FAILURE = _Effort(2, 2, 2, 0.5, 2), _Effort(4, 2, 4, 3, 2)


def _for_classes(count: int) -> _Effort:
    return _Effort(4, 3, 12 * (count - 1), 12, 3)


#: How many starts to run next, and what proposes each from the best point so far.
_Batch = tuple[int, Callable[[Floats], Floats]]
_Batches = Callable[[_Effort, Optima], Iterator[_Batch]]


class _Multistart:
    def __init__(self, estimator: Estimator, start: Floats, first: Fit) -> None:
        self._estimator, self._first, problem = estimator, first, estimator.problem
        self._form = landscape(problem.model.log_likelihood)
        starts = estimator.options.algorithm.starts
        self._most = math.inf if starts == 'auto' else int(starts)
        self._start = np.clip(start, problem.model.lower, problem.model.upper)
        self._is_concave = is_linear_logit(problem)
        mean_weight = float(problem.weights[problem.weights > 0].mean())
        points = first.integration and first.integration.points
        error = first.integration.value_error if first.integration and points else 0.0
        self.optima = Optima(
            Optimum.of(first), mean_weight, error * (mean_weight if problem.sampled else 1)
        )
        self.best, self.epochs, self._work = first, first.solution.epochs, 0.0

    @property
    def _effort(self) -> _Effort | None:
        if self._form.mixtures:
            return _for_classes(self._form.classes)
        if not (self._first.converged or self._is_concave):
            return _AFTER_A_FAILURE
        return _FOR_PRODUCTS if self._form.is_rugged else None

    def run(self) -> None:
        first, declared = self._first, self._estimator.problem.model.initial
        # A saved iteration may lie on a plateau, far out, where the model itself has a maximum.
        is_suspect = not first.converged or first.unidentified
        if is_suspect and not np.allclose(self._start, declared):
            self._finish(declared)
            self._start = np.clip(declared, *self._bounds)
        if (effort := self._effort) is not None:
            self._round(effort, self._automatic_batches)
        # A given number of starts begins with those of 'auto', and the others can only add to them.
        if self.optima.starts < self._most < math.inf:
            self.optima.least_value = self.best.value
            self._round(effort or _FOR_PRODUCTS, self._further_batches)

    def _round(self, effort: _Effort, batches: _Batches) -> None:
        self._finish_the_promising(*self._piloted(effort, batches), effort)

    @cached_property
    def _candidates(self) -> Candidates:
        typical = self._pilot.typical_changes(self._start)
        return Candidates(self._estimator, self._form, self._start, typical)

    @property
    def _bounds(self) -> tuple[Floats, Floats]:
        return self._estimator.problem.model.lower, self._estimator.problem.model.upper

    @cached_property
    def _pilot(self) -> Pilot:
        return Pilot(self._estimator, bool(self._form.mixtures), self.best.solution.theta)

    def _counted(self, epochs: float, steps: int) -> float:
        estimator = self._estimator
        passes = epochs * np.count_nonzero(estimator.problem.weights)
        return passes * estimator.selection.objective.cost.hessian + steps * _STEP_WORK

    def _piloted(
        self, effort: _Effort, batches: _Batches
    ) -> tuple[PilotFit | None, list[PilotFit | None]]:
        """Where the best fit so far leads on the pilot's sample, and where the candidates do."""
        pilot, estimator, solution = self._pilot, self._estimator, self.best.solution
        anchor = None if pilot.is_exact else pilot.climb(solution.theta)
        leader = self.optima.best if anchor is None else anchor.optimum
        seen = Optima(replace(leader), self.optima.mean_weight)
        trials: list[PilotFit | None] = []
        with progress_bar('Starts') as bar:
            for count, propose in batches(effort, seen):
                if not (allowed := int(min(count, self._most - self.optima.starts))) > 0:
                    break
                starts = [propose(seen.best.theta) for _ in range(allowed)]
                found = run_jobs(Pilot.climb, pilot, starts, estimator.options.workers, bar)
                for _, trial in sorted(found, key=lambda job: job[0]):
                    trials.append(trial)
                    self.optima.dropped += 1
                    if trial is None:
                        self._work += _FIXED_WORK
                    else:
                        seen.add(replace(trial.optimum))
                        self.epochs += trial.epochs
                        self._work += self._counted(trial.epochs, len(trial.steps))
        return anchor, trials

    def _further_batches(self, effort: _Effort, _: Optima) -> Iterator[_Batch]:
        left = int(self._most) - self.optima.starts
        with_small_class = left // _ONE_SMALL_CLASS_IN if self._form.mixtures else 0
        for kept, propose in (
            (with_small_class, self._candidates.next),
            (0, self._candidates.with_small_class),
        ):
            while (left := int(self._most) - self.optima.starts - kept) > 0:
                yield min(left, 4 * effort.batch), propose

    def _automatic_batches(self, effort: _Effort, seen: Optima) -> Iterator[_Batch]:
        steps, candidates = len(self.best.solution.iterations), self._candidates
        budget = effort.budget * (self._counted(self.epochs, steps) + _FIXED_WORK)
        while self._work <= budget:
            yield effort.batch, candidates.next
            # On a sample, the simulated likelihood has too many local maxima for one to recur.
            is_found = seen.best.starts >= effort.finds or self._pilot.has_few_draws
            if is_found and seen.since_best >= effort.patience:
                break
        if self._form.mixtures:
            yield effort.batch, candidates.with_small_class

    def _finish_the_promising(
        self, anchor: PilotFit | None, trials: list[PilotFit | None], effort: _Effort
    ) -> None:
        pilot, optima = self._pilot, self.optima
        ranked = sorted(filter(None, trials), key=lambda s: optima.rank(s.optimum), reverse=True)
        if pilot.is_exact:
            for trial in ranked:
                if optima.would_lead(trial.optimum):
                    self._finish_trial(trial)
                elif trial.optimum.status is not Status.MAX_ITERATIONS:
                    optima.add(trial.optimum)
                else:
                    continue
                optima.dropped -= 1
            return
        # Each basin on the sample, and the optimum of all the data that it stands for.
        basins = [] if anchor is None else [(anchor, optima.best)]

        def is_promising(trial: PilotFit) -> bool:
            found = trial.optimum
            if anchor is None or not self.best.converged:
                return True
            # On fewer rows, a parameter may run away for want of the few that hold it.
            is_lost = pilot.has_all_rows and not optima.is_regular(found)
            margin = pilot.error
            if not self._form.mixtures:
                by_chance = _STANDARD_ERRORS * pilot.error_of_difference(trial, anchor)
                margin = by_chance * optima.is_regular(found)
            is_rival = found.value > ranked[0].optimum.value - pilot.error
            return found.value > anchor.optimum.value - margin and is_rival and not is_lost

        for trial in ranked:
            known = (optimum for other, optimum in basins if self._is_same(trial, other))
            if (optimum := next(known, None)) is not None:
                optimum.starts += 1
            elif len(basins) <= effort.finalists and is_promising(trial):
                basins.append((trial, self._finish_trial(trial)))
            else:
                continue
            optima.dropped -= 1

    def _is_same(self, trial: PilotFit, other: PilotFit) -> bool:
        distance = self._pilot.weights @ (trial.values - other.values) ** 2
        are_alike = trial.optimum.status is other.optimum.status
        return bool(distance < (_SAME_BASIN if are_alike else 1 / _SAME_BASIN) * self._pilot.error)

    def _finish_trial(self, trial: PilotFit) -> Optimum:
        labels, theta = self._estimator.labels, trial.optimum.theta
        return self._finish(
            labels.with_signs_of(self._start, theta, np.ones(len(theta))), trial.steps
        )

    def _finish(self, start: Floats, steps: tuple[Iteration, ...] = ()) -> Optimum:
        leader, initial_value = self.optima.best, self._first.initial_value
        # A lower optimum takes the lead from one that is not regular.
        to_beat = leader.value if self.optima.is_regular(leader) else -math.inf
        fit = uninterrupted(
            self._estimator.fit(start, initial_value=initial_value, to_beat=to_beat)
        )
        self.epochs += fit.solution.epochs
        if self.optima.would_lead(found := Optimum.of(fit)):
            steps += tuple(s.after(steps[-1]) if steps else s for s in fit.solution.iterations)
            self.best = replace(fit, solution=replace(fit.solution, iterations=steps))
        return self.optima.add(found)


def best_fit(
    estimator: Estimator, start: Floats, observer: Observer = lambda _: None
) -> tuple[Fit, Optima | None]:
    """The fit from ``start``, unless another start leads to a better one, and where all led."""
    began, first = time.perf_counter(), estimator.fit(start, observer=observer)
    if first.solution.status.is_cut_short or estimator.options.algorithm.starts == 1:
        return first, None
    multistart, status = _Multistart(estimator, start, first), None
    try:
        multistart.run()
    except KeyboardInterrupt:
        status = Status.INTERRUPTED
    solution = multistart.best.solution
    solution = replace(solution, epochs=float(multistart.epochs), status=status or solution.status)
    optima = multistart.optima if multistart.optima.starts > 1 else None
    return replace(multistart.best, solution=solution, seconds=time.perf_counter() - began), optima
