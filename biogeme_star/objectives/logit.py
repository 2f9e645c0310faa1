"""Closed forms for a logit whose utilities are linear in the parameters."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.errors import NotApplicable
from biogeme_star.model import graph
from biogeme_star.model.numeric import tabulate
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.base import (
    Cost,
    Evaluation,
    Need,
    Objective,
    Sample,
)
from biogeme_star.objectives.choices import check_observed, read_choices
from biogeme_star.objectives.design import Design, DesignBlock


class LogitObjective(Objective):
    path = 'logit kernel'

    def __init__(self, problem: Problem, threads: int) -> None:
        model, logit = problem.model, problem.model.log_likelihood
        if logit.op != 'logit' or problem.table.starts is not None:
            raise NotApplicable('the log likelihood is not a plain logit')
        check_observed(logit)
        forms = model.affine_forms
        if not all(utility in forms for utility in graph.utilities(logit)):
            raise NotApplicable('a utility is not linear in the parameters')
        utilities = [forms[utility] for utility in graph.utilities(logit)]

        self.threads = threads
        self._design = Design([form.coefficients for form in utilities], problem, threads)
        self._choices = read_choices(logit, problem)
        self._always_available = bool(self._choices.available.all())
        self._shifted = [j for j, form in enumerate(utilities) if form.offset is not graph.ZERO]
        offsets = [utilities[j].offset for j in self._shifted]
        self._offsets = tabulate(offsets, problem.table, model.numerically_safe, threads)

        columns, alternatives = len(self._design.columns), len(utilities)
        self.block_size = int(np.clip(2**19 // (columns + 4 * alternatives), 256, 16_384))
        gradient = columns + 12 * alternatives
        self.cost = Cost(gradient, gradient + 2 * columns + 0.04 * len(model.names) ** 2)

    def _probabilities(self, theta: Floats, block: Sample, x: DesignBlock) -> tuple[Floats, Floats]:
        """The log likelihood of each row, and the probabilities of all its alternatives."""
        rows = block.selector
        utilities = x.indices(theta)
        if self._shifted:
            utilities[self._shifted] += self._offsets[:, rows]
        if not self._always_available:
            utilities = np.where(self._choices.available[:, rows], utilities, -np.inf)
        utilities -= utilities.max(axis=0)
        values = utilities.ravel()[self._chosen_cells(block)]
        probabilities = np.exp(utilities, out=utilities)
        total = probabilities.sum(axis=0)
        probabilities /= total
        return values - np.log(total), probabilities

    def _chosen_cells(self, block: Sample) -> np.ndarray:
        return self._choices.chosen[block.selector] * len(block) + np.arange(len(block))

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self._probabilities(theta, block, self._design[block.selector])[0]

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        design, weights = self._design, block.weights
        x = design[block.selector]
        values, probabilities = self._probabilities(theta, block, x)
        residuals = -probabilities
        residuals.ravel()[self._chosen_cells(block)] += 1
        hessian = bhhh = None
        if Need.HESSIAN in need:
            means = x.combine(probabilities * np.sqrt(weights))
            hessian = design.matrix(means @ means.T - x.diagonal_sandwich(probabilities * weights))
        if Need.BHHH in need:
            scores = x.combine(residuals * np.sqrt(weights))
            bhhh = design.matrix(scores @ scores.T)
        gradient = design.vector(x.gradient(residuals * weights))
        return Evaluation(float(values @ weights), gradient, hessian, bhhh)
