"""STAR as one of Biogeme's optimisation algorithms, which are given only a function to minimise."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from biogeme.default_parameters import MISSING_VALUE
from biogeme.exceptions import BiogemeError
from biogeme_optimization.bounds import Bounds
from biogeme_optimization.diagnostics import OptimizationResults
from biogeme_optimization.function import FunctionToMinimize
from joblib import cpu_count

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Model, Problem
from biogeme_star.data.table import Table
from biogeme_star.host.facts import CAUSE
from biogeme_star.host.read.draws import held_by
from biogeme_star.host.read.expressions import read_expression
from biogeme_star.host.read.specification import checked_problem
from biogeme_star.host.write.results import messages_of
from biogeme_star.likelihood.objective import Cost, Evaluation, Need, Objective
from biogeme_star.options import Method
from biogeme_star.reduction.schedules import Population
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.fit import Estimator, Options
from biogeme_star.solver.records import Settings, Status
from biogeme_star.solver.search import Search
from biogeme_star.studies.starts import best_fit

# Biogeme's default.
_MAX_ITERATIONS = 1000


class _Function(Objective):
    """Minus any function, as the log likelihood of one unit."""

    def __init__(self, fct: FunctionToMinimize, model: Model) -> None:
        super().__init__(Problem(model, Table({}, pd.RangeIndex(1)), np.ones(1), {}), threads=1)
        self._fct, self.cost = fct, Cost(0, 0)

    def block_rows(self, sample: Sample, need: Need) -> int:
        return 1

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        found = self.evaluate_block(theta, block, Need.GRADIENT)
        return np.array([found.value]), found.gradient[:, None]

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        self._fct.set_variables(theta.copy())
        value, gradient, _ = self._fct.f_g()
        if need == Need.GRADIENT:
            return Evaluation(-float(value), -np.array(gradient))
        try:
            curvature = self._fct.f_g_h().hessian if Need.HESSIAN in need else None
        except (NotImplementedError, BiogemeError):
            curvature = None
        if curvature is None:
            curvature = self._fct.finite_differences_hessian(theta.copy())
        # Without units there is no BHHH matrix, so the curvature stands for it too.
        curvature = (curvature + np.transpose(curvature)) / 2
        return Evaluation(-float(value), -np.array(gradient), -curvature, curvature)


def _problem_behind(fct: FunctionToMinimize, plain: Model) -> Problem | None:
    """Biogeme's function of a model is a closure, and nothing else has its data and draws."""
    function = getattr(fct, 'loglikelihood', None)
    cells = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    if (evaluator := cells.get('the_compiled_function')) is None:
        return None
    elements, values = evaluator.model_elements, cells['the_betas']
    # The closure takes its vector in this dictionary's order, which partial starting values upset.
    for name in elements.free_betas_names:
        values[name] = values.pop(name)
    root, weight = (
        graph.ONE if formula is None else read_expression(formula, evaluator.numerically_safe, True)
        for formula in (elements.loglikelihood, elements.weight)
    )
    model = replace(plain, log_likelihood=root, weight=weight, names=tuple(values))
    model = replace(model, draw_types=elements.expressions_registry.draw_types())
    table = Table.from_database(elements.database, model.variables, by_person=False)
    draws = held_by(elements)
    return replace(checked_problem(model, table, False, None), draws=draws.values if draws else {})


def optimize(
    method: Method,
    fct: FunctionToMinimize,
    start: Sequence[float],
    bounds: Sequence[tuple[float | None, float | None]] | None,
    parameters: Mapping[str, Any],
) -> OptimizationResults:
    theta, bounds = np.array(start, dtype=np.float64), bounds or [(None, None)] * len(start)
    lower, upper = np.array(bounds, dtype=np.float64).T
    limits = np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
    names = tuple(map(str, range(len(theta))))
    plain = Model(graph.ZERO, graph.ONE, names, theta, *limits, {}, MISSING_VALUE)
    settings = Settings(
        tolerance=float(parameters.get('tolerance', fct.epsilon)),
        max_iterations=int(parameters.get('maxiter', _MAX_ITERATIONS)),
        initial_radius=float(parameters.get('radius', 1)),
        newton=method.curvature == 'newton',
        second_derivatives='analytical' if method.curvature == 'newton' else 'finite_differences',
    )
    messages: dict[str, Any] = {
        'Algorithm': 'STAR (trust region, without resampling)',
        'Number of iterations': 0,
    }
    if (problem := _problem_behind(fct, plain)) is not None:
        method, cores = replace(method, cluster=None, integration='draws'), cpu_count()
        fit, optima = best_fit(
            Estimator(problem, Options(method, settings, cores, cores, method.seed)), theta
        )
        theta, messages = fit.solution.theta, messages_of(fit, method, problem.model, optima)
        fct.set_variables(theta)
        if not fit.converged or fct.check_optimality(Bounds(list(bounds))):
            return OptimizationResults(theta, messages, fit.converged)
    # The function has no model, or is not quite its model's likelihood.
    objective = _Function(fct, plain)
    evaluator = Evaluator(objective, Population.of(objective.problem), None, np.zeros(len(theta)))
    with np.errstate(all='ignore'):
        theta = theta.clip(*limits)
        solution = Search(evaluator, settings).run(theta, evaluator(theta, evaluator.full))
    messages |= {CAUSE: solution.status.value, 'Relative gradient': solution.relative_gradient}
    messages['Number of iterations'] += len(solution.iterations)
    fct.set_variables(solution.theta)
    return OptimizationResults(solution.theta, messages, solution.status is Status.CONVERGED)
