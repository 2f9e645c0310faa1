"""Search for the best optimum: scout from many starts, and finish the promising ones."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.graph.landscape import landscape
from biogeme_star.kernels.logit import is_linear_logit
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.records import Iteration, Status
from biogeme_star.studies.candidates import Candidates
from biogeme_star.studies.fit import Estimator, Fit
from biogeme_star.studies.jobs import run_jobs
from biogeme_star.studies.optima import Optima, Optimum
from biogeme_star.studies.progress import progress_bar
from biogeme_star.studies.resampling import uninterrupted
from biogeme_star.studies.scouting import Scout, Summit

# In the nanoseconds of ``Cost``: the solver's own work in a step, and preparing a model.
_STEP_WORK, _FIXED_WORK = 4e6, 5e8
# On a sample, two starts reached one optimum if their units' log likelihoods differ by less
# than this many sampling errors, in sum of squares.
_SAME_BASIN = 4
# A summit this many standard errors below another on the sample is lower on all the rows too.
_STANDARD_ERRORS = 2
# Of a given number of starts, as of those that 'auto' typically runs.
_ONE_LOPSIDED_IN = 5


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


class _Race:
    def __init__(self, estimator: Estimator, start: Floats, first: Fit) -> None:
        self._estimator, self._first, problem = estimator, first, estimator.problem
        self._form, starts = (
            landscape(problem.model.log_likelihood),
            estimator.options.algorithm.starts,
        )
        self._most = math.inf if starts == 'auto' else int(starts)
        self._start = np.clip(start, problem.model.lower, problem.model.upper)
        self._is_concave = is_linear_logit(problem)
        self.optima = Optima(first.optimum, float(problem.weights[problem.weights > 0].mean()))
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
        self._finish_the_promising(*self._scouted(effort, batches), effort)

    @cached_property
    def _candidates(self) -> Candidates:
        typical = self._scout.typical_changes(self._start)
        return Candidates(self._estimator, self._form, self._start, typical)

    @property
    def _bounds(self) -> tuple[Floats, Floats]:
        return self._estimator.problem.model.lower, self._estimator.problem.model.upper

    @cached_property
    def _scout(self) -> Scout:
        return Scout(self._estimator, bool(self._form.mixtures))

    def _counted(self, epochs: float, steps: int) -> float:
        estimator = self._estimator
        passes = epochs * np.count_nonzero(estimator.problem.weights)
        return passes * estimator.selection.objective.cost.hessian + steps * _STEP_WORK

    def _scouted(
        self, effort: _Effort, batches: _Batches
    ) -> tuple[Summit | None, list[Summit | None]]:
        """Where the best fit so far leads on the scout's sample, and where the candidates do."""
        scout, estimator, solution = self._scout, self._estimator, self.best.solution
        anchor = None if scout.is_exact else scout.climb(solution.point)
        leader = self.optima.best if anchor is None else anchor.optimum
        seen = Optima(replace(leader), self.optima.mean_weight)
        summits: list[Summit | None] = []
        with progress_bar('Starts') as bar:
            for count, propose in batches(effort, seen):
                if not (allowed := int(min(count, self._most - self.optima.starts))) > 0:
                    break
                starts = [propose(seen.best.point) for _ in range(allowed)]
                found = run_jobs(Scout.climb, scout, starts, estimator.options.workers, bar)
                for _, summit in sorted(found, key=lambda job: job[0]):
                    summits.append(summit)
                    self.optima.dropped += 1
                    if summit is None:
                        self._work += _FIXED_WORK
                    else:
                        seen.add(replace(summit.optimum))
                        self.epochs += summit.epochs
                        self._work += self._counted(summit.epochs, len(summit.steps))
        return anchor, summits

    def _further_batches(self, effort: _Effort, _: Optima) -> Iterator[_Batch]:
        left = int(self._most) - self.optima.starts
        lopsided = left // _ONE_LOPSIDED_IN if self._form.mixtures else 0
        for kept, propose in ((lopsided, self._candidates.next), (0, self._candidates.lopsided)):
            while (left := int(self._most) - self.optima.starts - kept) > 0:
                yield min(left, 4 * effort.batch), propose

    def _automatic_batches(self, effort: _Effort, seen: Optima) -> Iterator[_Batch]:
        steps, candidates = len(self.best.solution.iterations), self._candidates
        budget = effort.budget * (self._counted(self.epochs, steps) + _FIXED_WORK)
        while self._work <= budget:
            yield effort.batch, candidates.next
            # On a sample, the simulated likelihood has too many bumps for one to recur.
            is_found = seen.best.starts >= effort.finds or self._scout.has_few_draws
            if is_found and seen.since_best >= effort.patience:
                break
        if self._form.mixtures:
            yield effort.batch, candidates.lopsided

    def _finish_the_promising(
        self, anchor: Summit | None, summits: list[Summit | None], effort: _Effort
    ) -> None:
        scout, optima = self._scout, self.optima
        ranked = sorted(filter(None, summits), key=lambda s: optima.rank(s.optimum), reverse=True)
        if scout.is_exact:
            for summit in ranked:
                if optima.would_lead(summit.optimum):
                    self._finish_summit(summit)
                elif summit.optimum.status is not Status.MAX_ITERATIONS:
                    optima.add(summit.optimum)
                else:
                    continue
                optima.dropped -= 1
            return
        # Each basin on the sample, and the optimum of all the data that it stands for.
        basins = [] if anchor is None else [(anchor, optima.best)]

        def is_promising(summit: Summit) -> bool:
            found = summit.optimum
            if anchor is None or not self.best.converged:
                return True
            # On fewer rows, a parameter may run away for want of the few that hold it.
            is_lost = scout.has_all_rows and not optima.is_regular(found)
            margin = scout.error
            if not self._form.mixtures:
                by_chance = _STANDARD_ERRORS * scout.error_of_difference(summit, anchor)
                margin = by_chance * optima.is_regular(found)
            is_rival = found.value > ranked[0].optimum.value - scout.error
            return found.value > anchor.optimum.value - margin and is_rival and not is_lost

        followers = []
        for summit in ranked:
            known = (optimum for other, optimum in basins if self._is_same(summit, other))
            if (optimum := next(known, None)) is not None:
                optimum.starts += 1
                followers.append((summit, optimum))
            elif len(basins) <= effort.finalists and is_promising(summit):
                basins.append((summit, self._finish_summit(summit)))
            else:
                continue
            optima.dropped -= 1
        if scout.has_few_draws and self._form.mixtures and self.best is not self._first:
            finished = [summit for summit, _ in basins]
            others = [summit for summit, optimum in followers if optimum is optima.best]
            self._finish_other_bumps(finished, others, effort.finalists)

    def _finish_other_bumps(self, finished: list[Summit], others: list[Summit], most: int) -> None:
        """A basin has several tops on all the draws, and few draws cannot tell the highest."""
        basin = self.optima.best
        for summit in others:
            is_new = not any(self.optima.are_tied(summit.optimum, f.optimum) for f in finished)
            if is_new and len(finished) <= most:
                finished.append(summit)
                self._finish_summit(summit)
                basin.starts -= 1

    def _is_same(self, summit: Summit, other: Summit) -> bool:
        distance = self._scout.weights @ (summit.values - other.values) ** 2
        are_alike = summit.optimum.status is other.optimum.status
        return bool(distance < (_SAME_BASIN if are_alike else 1 / _SAME_BASIN) * self._scout.error)

    def _finish_summit(self, summit: Summit) -> Optimum:
        labels, point = self._estimator.labels, summit.optimum.point
        return self._finish(
            labels.with_signs_of(self._start, point, np.ones(len(point))), summit.steps
        )

    def _finish(self, start: Floats, steps: tuple[Iteration, ...] = ()) -> Optimum:
        fit = uninterrupted(self._estimator.fit(start, initial_value=self._first.initial_value))
        self.epochs += fit.solution.epochs
        if self.optima.would_lead(found := fit.optimum):
            steps += tuple(s.after(steps[-1]) if steps else s for s in fit.solution.iterations)
            self.best = replace(fit, solution=replace(fit.solution, iterations=steps))
        return self.optima.add(found)


def best_fit(estimator: Estimator, start: Floats, observer: Observer = lambda *_: None) -> Fit:
    """The fit from ``start``, unless another start leads to a better one."""
    began, first = time.perf_counter(), estimator.fit(start, observer=observer)
    is_cut_short = first.solution.status in (Status.INTERRUPTED, Status.MAX_ITERATIONS)
    if is_cut_short or estimator.options.algorithm.starts == 1:
        return first
    race, status = _Race(estimator, start, first), None
    try:
        race.run()
    except KeyboardInterrupt:
        status = Status.INTERRUPTED
    solution = race.best.solution
    solution = replace(solution, epochs=float(race.epochs), status=status or solution.status)
    optima = race.optima if race.optima.starts > 1 else None
    return replace(race.best, solution=solution, optima=optima, seconds=time.perf_counter() - began)
