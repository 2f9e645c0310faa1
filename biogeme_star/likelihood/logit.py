"""Closed forms for a logit whose utilities are linear in the parameters."""

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers, dense
from biogeme_star.data.blocks import Sample
from biogeme_star.data.columns import Columns
from biogeme_star.data.design import Pair
from biogeme_star.data.problem import Problem
from biogeme_star.data.sparse_design import Block, design_of
from biogeme_star.graph import Op
from biogeme_star.graph.linear import coefficients, is_affine
from biogeme_star.likelihood.objective import Builder, Cost, Evaluation, Need, Objective
from biogeme_star.memory import rows_in_block

# Enough rows for BLAS to reach its speed, and few enough to share a small table among threads.
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 256, 16_384


def is_linear_logit(problem: Problem) -> bool:
    model, logit = problem.model, problem.model.log_likelihood
    return (
        logit.op == Op.LOGIT
        and problem.table.starts is None
        and all(node.is_data for node in (logit.args[0], *graph.availabilities(logit)))
        and all(is_affine(model.forms[utility]) for utility in graph.utilities(logit))
    )


class LogitObjective(Objective):
    path = 'logit kernel'

    def __init__(self, problem: Problem, threads: int) -> None:
        super().__init__(problem, threads)
        model, table, logit = problem.model, problem.table, problem.model.log_likelihood
        forms = [model.forms[utility] for utility in graph.utilities(logit)]
        pairs = [Pair(j, j, True) for j in range(len(forms))]
        self._design = design_of(list(map(coefficients, forms)), pairs, problem, threads, keep=True)
        self._shifted = [j for j, form in enumerate(forms) if graph.ONE in form]
        self._offsets = Columns(
            table, [forms[j][graph.ONE] for j in self._shifted], threads, keep=True
        )

        codes = np.array(logit.payload.keys)
        order = np.argsort(codes)
        # The audit lets an unknown code through only in a row that does not count.
        ranks = np.searchsorted(codes[order], table.values_of(logit.args[0]))
        self._chosen = order.astype(np.int32).take(ranks, mode='clip')
        self._available = None
        if any(node is not graph.ONE for node in graph.availabilities(logit)):
            self._available = np.array(
                [table.values_of(n) != 0 for n in graph.availabilities(logit)]
            )

        columns = self._design.cells
        self._cells = columns + 4 * len(forms)
        gradient = columns + 12 * len(forms)
        self.cost = Cost(gradient, gradient + 2 * columns + self._design.product_work)

    @property
    def builder(self) -> Builder:
        return LogitObjective

    def block_rows(self, sample: Sample, need: Need) -> int:
        usual = min(max(rows_in_block(self._cells), _LEAST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
        return self.for_many_parameters(usual, self._cells, need)

    def _probabilities(
        self, theta: Floats, block: Sample, x: Block
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's log likelihood, and each alternative's probability and residual."""
        rows = block.selector
        chosen: Integers = self._chosen[rows] * np.intp(len(block)) + np.arange(len(block))
        utilities = x.indices(theta)
        if self._shifted:
            utilities[self._shifted] += self._offsets[rows]
        if self._available is not None:
            utilities = np.where(self._available[:, rows], utilities, -np.inf)
        utilities -= utilities.max(axis=0)
        values = utilities.ravel()[chosen]
        probabilities = np.exp(utilities, out=utilities)
        total = probabilities.sum(axis=0)
        probabilities /= total
        residuals = -probabilities
        residuals.ravel()[chosen] += 1
        return values - np.log(total), probabilities, residuals

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self._probabilities(theta, block, self._design[block.selector])[0]

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        x = self._design[block.selector]
        values, _, residuals = self._probabilities(theta, block, x)
        return values, dense(x.scores(residuals))

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        x, weights = self._design[block.selector], block.weights
        values, probabilities, residuals = self._probabilities(theta, block, x)
        hessian = bhhh = None
        if Need.HESSIAN in need:
            # Each half of a diagonal pair is symmetric already.
            hessian = x.gram(probabilities * np.sqrt(weights))
            hessian -= x.half_hessian(probabilities * (2 * weights))
        if Need.BHHH in need:
            bhhh = x.gram(residuals * np.sqrt(weights))
        return Evaluation(float(values @ weights), x.gradient(residuals * weights), hessian, bhhh)
