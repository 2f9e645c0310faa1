"""Set up the searches of one fit, and count their steps and their work as one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.errors import DataError
from biogeme_star.likelihood.objective import Cost, Evaluation, Need, Objective
from biogeme_star.options import Method
from biogeme_star.reduction.auto import Auto
from biogeme_star.reduction.schedules import Population, Published, Schedule, Uniform
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.records import Iteration, Settings, Solution
from biogeme_star.solver.restraints import Roles
from biogeme_star.solver.search import Search
from biogeme_star.solver.start import is_possible, is_usable, usable_start

# A search whose points will change again ends at this gain, about a third of a standard error.
_ROUGH_TOLERANCE = 0.05


class Stages:
    """``evaluator``, ``start`` and ``at_start`` are those of the latest search."""

    def __init__(
        self,
        method: Method,
        settings: Callable[[Objective], Settings],
        roles: Roles,
        seed: int | None,
        observer: Observer,
    ) -> None:
        self._method = method
        self._settings = settings
        self._roles = roles
        self._observer = observer
        self._rng = np.random.default_rng(seed or 0)
        self._steps = list[Iteration]()
        self._epochs = 0.0

    def _schedule(self, objective: Objective, population: Population) -> Schedule:
        name, cost = self._method.schedule, objective.cost
        # After the first search, the optimum is too near for the published schedule's wide buckets.
        if name == 'full' or (self._steps and name != 'auto'):
            return Schedule(population)
        if name == 'auto':
            share = objective.draws(population.full) / objective.problem.number_of_draws
            cost = Cost(cost.gradient * share, cost.hessian * share, cost.other_draws)
            return Auto(population, self._rng, cost)
        kind = Published if name == 'published' else Uniform
        return kind(population, self._rng, self._method.initial_width)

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
    ) -> Solution:
        settings = self._settings(objective)
        model = objective.problem.model
        earlier = self._steps[-1:]
        objective.prepare(
            Need.HESSIAN if settings.second_derivatives == 'analytical' else Need.BHHH
        )
        left = settings.max_iterations - len(self._steps)
        settings = replace(
            settings,
            tolerance=max(settings.tolerance, _ROUGH_TOLERANCE * is_rough),
            max_iterations=min(left, most_steps) if most_steps and settings.newton else left,
        )
        bounds = model.lower, model.upper
        if held is not None:
            bounds = np.where(held, start, model.lower), np.where(held, start, model.upper)
        population = Population(objective.problem, sample)
        evaluator = Evaluator(objective, population, bounds)
        if at_start is None or not is_usable(at_start):
            start, at_start = usable_start(evaluator, start)
        if not is_usable(at_start):
            raise _undefined(objective, sample, start)

        def observe(step: Iteration) -> None:
            self._steps.append(step.after(earlier[0]) if earlier else step)
            self._observer(self._steps[-1])

        schedule = self._schedule(objective, population)
        solution = Search(evaluator, settings, self._roles, schedule, observe).run(start, at_start)
        self.evaluator, self.start, self.at_start = evaluator, start, at_start
        self._epochs += solution.epochs
        return solution

    def joined(self, last: Solution) -> Solution:
        """With the steps of all the searches. A pass on the last one's points counts as 1."""
        objective = self.evaluator.objective
        share = objective.problem.number_of_draws / objective.draws(self.evaluator.full)
        steps = tuple(step.scaled(share) for step in self._steps)
        return replace(last, iterations=steps, epochs=self._epochs * share)


def _undefined(objective: Objective, full: Sample, theta: Floats) -> DataError:
    table = objective.problem.table
    rows = np.zeros(table.rows, dtype=bool)
    rows[table.rows_of(full.units[~is_possible(objective.values(theta, full))])] = True
    if rows.any():
        remedy = " A formula that is defined only for moderate draws needs integration='draws'."
        return DataError(
            f'The likelihood is 0 or undefined in {table.locate(rows)}, at the starting values '
            'and at every other point tried. Look for the log of 0, a division by 0 or a '
            'choice that the model rules out.' + (remedy if full.points else '')
        )
    return DataError(
        'The gradient of the log likelihood is not finite at the starting values, nor at any '
        'other point tried. Look for a root, a power or a logarithm of 0.'
    )
