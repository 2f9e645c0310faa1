"""Fit a prepared problem under any weights: the whole data, a replicate or a fold."""

import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from biogeme_star.algorithm import StarNewton
from biogeme_star.arrays import Floats
from biogeme_star.errors import DataError
from biogeme_star.model.problem import Problem
from biogeme_star.model.roles import (
    data_magnitudes,
    nest_parameters,
    shape_parameters,
    spread_parameters,
)
from biogeme_star.objectives.base import Need, Objective, Sample
from biogeme_star.objectives.selection import Selection
from biogeme_star.reduction.units import problem_reducer
from biogeme_star.solver.auto import Auto
from biogeme_star.solver.diagnosis import diagnose
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.loop import Observer, Search
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.restraints import Restraints, Roles
from biogeme_star.solver.schedules import Population, Published, Schedule, Uniform
from biogeme_star.solver.start import is_usable, usable_start
from biogeme_star.solver.state import States
from biogeme_star.threads import single_threaded_blas

# A nest this tight is a limit case: within it, the best alternative is always chosen.
_HUGE_NEST_PARAMETER = 100.0


@dataclass(frozen=True, eq=False)
class Fit:
    solution: Solution
    path: str
    #: Why the general path ran, if it did.
    reason: str | None
    unidentified: tuple[str, ...]
    diverging: tuple[str, ...]
    #: Whether the steps used Hessians rather than BFGS.
    used_hessians: bool
    #: The log likelihood at the model's initial values.
    initial_value: float
    seconds: float

    @property
    def converged(self) -> bool:
        return self.solution.status is Status.CONVERGED


@dataclass(frozen=True)
class Options:
    """Everything that steers an estimation, from the algorithm and from Biogeme's parameters."""

    algorithm: StarNewton
    settings: Settings
    threads: int
    #: ``None`` if the user fixed no seed.
    seed: int | None


class Estimator:
    """Builds and compiles its objective once, on first use, however many fits follow."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self._lock = threading.Lock()
        self._selection: Selection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimator, (self.problem, self.options)

    @property
    def selection(self) -> Selection:
        with self._lock:
            if self._selection is None:
                shortcuts = self.options.algorithm.evaluator == 'auto'
                self._selection = Selection(self.problem, shortcuts, self.options.threads)
            return self._selection

    @cached_property
    def _magnitudes(self) -> Floats:
        return data_magnitudes(self.problem)

    @cached_property
    def _roles(self) -> Roles:
        names, root = self.problem.model.names, self.problem.model.log_likelihood
        spreads = [np.isin(names, list(group)) for group in spread_parameters(root)]
        nests = np.isin(names, list(nest_parameters(root)))
        return Roles(nests | np.isin(names, list(shape_parameters(root))), spreads, nests)

    def population(self, weights: Floats) -> Population:
        full = Sample.from_weights(weights)
        return Population(
            full,
            lambda: problem_reducer(self.problem, full, most_strata=250),
            len(self.problem.model.variables),
            self.problem.number_of_draws,
            self.problem.table.rows / self.problem.table.units,
        )

    def _schedule(self, population: Population, objective: Objective) -> Schedule:
        algorithm = self.options.algorithm
        rng = np.random.default_rng(self.options.seed or 0)
        if algorithm.schedule == 'full':
            return Schedule(population)
        if algorithm.schedule == 'auto':
            return Auto(population, rng, objective.cost, len(self.problem.model.names))
        kind = Published if algorithm.schedule == 'published' else Uniform
        return kind(population, rng, algorithm.initial_width)

    def fit(
        self, start: Floats, weights: Floats | None = None, observer: Observer = lambda *_: None
    ) -> Fit:
        population = self.population(self.problem.weights if weights is None else weights)
        # Overflow is an ordinary event at a trial point, and the search tests for it.
        with single_threaded_blas(), np.errstate(all='ignore'):
            while True:
                objective = self.selection.objective
                fit = self._fit(objective, population, start, observer)
                if self.selection.confirm(objective, fit.solution.point):
                    return fit

    def _fit(
        self, objective: Objective, population: Population, start: Floats, observer: Observer
    ) -> Fit:
        began = time.perf_counter()
        model, settings = self.problem.model, self.options.settings
        analytical = settings.second_derivatives == 'analytical'
        objective.prepare(Need.HESSIAN if analytical else Need.BHHH)
        evaluator = Evaluator(objective, population, (model.lower, model.upper), self._magnitudes)
        point, there = usable_start(evaluator, start, model.initial)
        if not is_usable(there):
            raise self._undefined(objective, population.full, point)
        newton = analytical and self.options.algorithm.curvature == 'newton'
        schedule = self._schedule(population, objective)
        restraints = Restraints(point, model.lower, model.upper, self._roles)
        states = States(evaluator, settings, newton, restraints)
        search = Search(evaluator, states, schedule, settings, observer)
        solution = search.run(point, there, self._roles.spreads)
        unidentified, diverging = self._faults(evaluator, solution)
        if diverging:
            solution = replace(solution, status=Status.DIVERGING)
        if settings.second_derivatives == 'never':
            solution = replace(solution, evaluation=replace(solution.evaluation, hessian=None))
        if not np.array_equal(point, model.initial):
            there = evaluator(model.initial, population.full)
        return Fit(
            solution=solution,
            path=objective.path,
            reason=self.selection.reason,
            unidentified=unidentified,
            diverging=diverging,
            used_hessians=newton,
            initial_value=there.value,
            seconds=time.perf_counter() - began,
        )

    def _faults(self, evaluator: Evaluator, solution: Solution) -> list[tuple[str, ...]]:
        """The names of the parameters that are not identified, and of those that diverge."""
        model = self.problem.model
        if solution.status is Status.INTERRUPTED:
            return [(), ()]
        huge = (solution.point >= _HUGE_NEST_PARAMETER) & (solution.point < model.upper)
        diverging = self._roles.nests & huge
        unidentified = np.zeros_like(diverging)
        if solution.status is not Status.MAX_ITERATIONS:
            diagnosis = diagnose(evaluator, solution.point, solution.evaluation)
            diverging |= diagnosis.diverging
            unidentified = diagnosis.unidentified & ~diverging
        return [tuple(compress(model.names, chosen)) for chosen in (unidentified, diverging)]

    def _undefined(self, objective: Objective, full: Sample, point: Floats) -> DataError:
        table = self.problem.table
        rows = np.zeros(table.rows, dtype=bool)
        impossible = ~(np.abs(objective.values(point, full)) < 1e29)
        rows[table.rows_of(full.units[impossible])] = True
        if rows.any():
            return DataError(
                f'The likelihood is 0 or undefined in {table.locate(rows)}, at the starting values '
                'and at every other point tried. Look for the log of 0, a division by 0 or a '
                'choice that the model rules out.'
            )
        return DataError(
            'The gradient of the log likelihood is not finite at the starting values, nor at any '
            'other point tried. Look for a root, a power or a logarithm of 0.'
        )
