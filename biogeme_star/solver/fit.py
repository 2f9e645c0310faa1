"""Fit a prepared problem under any weights: the whole data, a replicate or a fold."""

import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.errors import DataError
from biogeme_star.graph import Op
from biogeme_star.graph.landscape import parameter_products, share_parameters
from biogeme_star.graph.roles import loadings, shape_parameters
from biogeme_star.likelihood.engine import EngineObjective
from biogeme_star.likelihood.objective import Evaluation, Need, Objective
from biogeme_star.likelihood.rebased import Rebased
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.likelihood.selection import Selection
from biogeme_star.options import Method
from biogeme_star.reduction.auto import Auto
from biogeme_star.reduction.matched import Matched, PointSets
from biogeme_star.reduction.rounds import Rounds
from biogeme_star.reduction.schedules import Population, Published, Schedule, Uniform
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.information import Information, information_at, without_scores
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.labels import Labels
from biogeme_star.solver.outcome import Outcome, without_collinearity
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.restraints import Roles
from biogeme_star.solver.search import Search
from biogeme_star.solver.start import is_possible, is_usable, usable_start
from biogeme_star.threads import single_threaded_blas


@dataclass(frozen=True, eq=False)
class Fit:
    solution: Solution
    information: Information
    path: str
    #: Why the general path ran, if it did.
    reason: str | None
    unidentified: tuple[str, ...]
    diverging: tuple[str, ...]
    #: The others whose robust errors would be 0, because their scores vanish.
    without_scores: tuple[str, ...]
    #: Whether the steps used Hessians rather than BFGS.
    used_hessians: bool
    #: The log likelihood at the model's initial values.
    initial_value: float
    seconds: float
    #: Whether the weights are sampling weights, and the number of clusters if there are any.
    sampled: bool
    clusters: int

    @property
    def converged(self) -> bool:
        return self.solution.status is Status.CONVERGED

    @property
    def value(self) -> float:
        return self.solution.evaluation.value


@dataclass(frozen=True)
class Options:
    """Everything that steers an estimation, from the algorithm and from Biogeme's parameters."""

    algorithm: Method
    settings: Settings
    threads: int
    #: How many replicates, folds or entries run at once.
    workers: int
    #: ``None`` if the user fixed no seed.
    seed: int | None


class Estimator:
    """Builds and compiles its objective once, on first use, however many fits follow."""

    def __init__(self, problem: Problem, options: Options) -> None:
        # Biogeme also makes draws for other formulas, and for a deviation that is fixed at 0.
        used = {node.payload for node in graph.find([problem.model.log_likelihood], Op.DRAW)}
        draws = {name: source for name, source in problem.draws.items() if name in used}
        self.problem, self.options = replace(problem, draws=draws), options
        self._lock = threading.Lock()
        self._selection: Selection | None = None
        self._sets: dict[Objective, PointSets] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimator, (self.problem, self.options)

    @property
    def selection(self) -> Selection:
        with self._lock:
            if self._selection is None:
                shortcuts = self.options.algorithm.evaluator == 'auto'
                self._selection = Selection(self.problem, shortcuts, self.options.threads)
            return self._selection

    def _point_sets(self, objective: Objective) -> PointSets:
        with self._lock:
            if objective not in self._sets:
                self._sets[objective] = PointSets(objective)
            return self._sets[objective]

    def among(self, names: set[str]) -> Mask:
        return np.array([name in names for name in self.problem.model.names])

    @cached_property
    def roles(self) -> Roles:
        root = self.problem.model.log_likelihood
        shapes = shape_parameters(root) | share_parameters(root)
        return Roles(
            self.among(shapes),
            list(map(self.among, loadings(root))),
            bool(parameter_products(root)),
        )

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.problem)

    def _schedule(self, population: Population, evaluator: Evaluator) -> Schedule:
        algorithm, objective = self.options.algorithm, evaluator.objective
        rng = np.random.default_rng(self.options.seed or 0)
        if algorithm.schedule == 'full':
            return Schedule(population)
        if algorithm.schedule == 'auto':
            if isinstance(objective, EngineObjective) and self.problem.draws:
                newton = self.settings(objective).newton
                return Rounds(population, rng, objective, evaluator.count, newton)
            return Auto(population, rng, objective.cost)
        kind = Published if algorithm.schedule == 'published' else Uniform
        return kind(population, rng, algorithm.initial_width)

    def settings(self, objective: Objective) -> Settings:
        """Users switch Hessians off because Biogeme's are dear. Those of a fast path are not."""
        settings = self.options.settings
        if not isinstance(objective, GeneralObjective):
            never = settings.second_derivatives == 'never'
            return replace(settings, second_derivatives='analytical') if never else settings
        return replace(
            settings, newton=settings.newton and settings.second_derivatives == 'analytical'
        )

    def fit(
        self,
        start: Floats,
        weights: Floats | None = None,
        observer: Observer = lambda *_: None,
        is_refit: bool = False,
        initial_value: float | None = None,
    ) -> Fit:
        """A refit keeps the signs of its start. Giving the ``initial_value`` saves a pass."""
        population = Population.of(self.problem, weights)
        # Overflow is an ordinary event at a trial point, and the search tests for it.
        with single_threaded_blas(), np.errstate(all='ignore'):
            while True:
                objective = self.selection.objective
                fit = self._fit(objective, population, start, observer, is_refit, initial_value)
                if self.selection.confirm(objective, fit.solution.theta):
                    return fit

    def _fit(
        self,
        objective: Objective,
        population: Population,
        start: Floats,
        observer: Observer,
        is_refit: bool,
        initial_value: float | None,
    ) -> Fit:
        began = time.perf_counter()
        problem, model, settings = self.problem, self.problem.model, self.settings(objective)
        objective.prepare(
            Need.HESSIAN if settings.second_derivatives == 'analytical' else Need.BHHH
        )
        if (
            self.options.algorithm.schedule == 'auto'
            and (point_sets := self._point_sets(objective)).sizes
        ):
            objective = Matched(point_sets, population.full)
            population = replace(population, number_of_draws=1)
        evaluator = Evaluator(objective, population)
        schedule = self._schedule(population, evaluator)
        search = Search(evaluator, settings, self.roles, schedule, observer)
        solution, initial_value = self._searched(evaluator, search, start, is_refit, initial_value)
        plain = Outcome.of(evaluator, solution)
        outcome = without_collinearity(plain, population, settings)

        solution, diagnosis = outcome.solution, outcome.diagnosis
        if self.options.settings.second_derivatives == 'never':
            solution = replace(solution, evaluation=replace(solution.evaluation, hessian=None))
        kept = diagnosis.meaningful & plain.diagnosis.meaningful
        information = information_at(
            outcome.objective, solution, population.full, kept, not is_refit
        )
        unidentified, diverging = diagnosis.unidentified, diagnosis.diverging
        if isinstance(rebased := outcome.objective, Rebased):
            gradient = np.linalg.solve(rebased.basis.T, solution.evaluation.gradient)
            evaluation = Evaluation(solution.evaluation.value, gradient, *information.unrebased())
            solution = replace(
                solution, theta=rebased.basis @ solution.theta, evaluation=evaluation
            )
            unidentified = rebased.support @ unidentified | plain.diagnosis.flat
        if solution.status is Status.CONVERGED:
            scales = solution.evaluation.score_deviations(evaluator.mean_weight)
            unidentified = unidentified | self.labels.coinciding(solution.theta, scales)
        vanished = without_scores(plain.solution.evaluation, information)
        return Fit(
            solution=solution,
            information=information,
            path=objective.path,
            reason=self.selection.reason,
            unidentified=tuple(compress(model.names, unidentified)),
            diverging=tuple(compress(model.names, diverging)),
            without_scores=tuple(compress(model.names, vanished & ~unidentified & ~diverging)),
            used_hessians=settings.newton,
            initial_value=initial_value,
            seconds=time.perf_counter() - began,
            sampled=problem.sampled,
            clusters=0 if problem.clusters is None else int(problem.clusters.max()) + 1,
        )

    def _searched(
        self,
        evaluator: Evaluator,
        search: Search,
        start: Floats,
        is_refit: bool,
        initial_value: float | None,
    ) -> tuple[Solution, float]:
        """The solution on all the draws, and the log likelihood at the model's initial values."""
        model, objective = self.problem.model, evaluator.objective
        theta, there = usable_start(evaluator, start)
        if isinstance(objective, Matched) and not is_usable(there):
            objective.use_all_draws()
            theta, there = usable_start(evaluator, start)
        if not is_usable(there):
            raise self._undefined(objective, evaluator.full, theta)
        solution = search.run(theta, there, [] if is_refit else self.roles.loadings)
        if isinstance(objective, Matched):
            solution = search.refined(solution, objective)
            if initial_value is None:
                initial_value = objective.exact_value(model.initial)
            return replace(solution, epochs=solution.epochs + objective.epochs), initial_value
        if initial_value is None and not np.array_equal(theta, model.initial):
            initial_value = objective.value(model.initial, evaluator.full)
        return solution, there.value if initial_value is None else initial_value

    def _undefined(self, objective: Objective, full: Sample, theta: Floats) -> DataError:
        table = self.problem.table
        rows = np.zeros(table.rows, dtype=bool)
        rows[table.rows_of(full.units[~is_possible(objective.values(theta, full))])] = True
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
