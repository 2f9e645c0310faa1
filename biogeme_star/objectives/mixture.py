"""Mixed, panel and latent-class logit, on the long table and with Biogeme's draws."""

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.errors import NotApplicable
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.mixture import mixture_components
from biogeme_star.model.numeric import values_of
from biogeme_star.model.problem import Problem
from biogeme_star.objectives.base import (
    Cost,
    Evaluation,
    Need,
    Objective,
    Sample,
    weighted_outer_product,
)
from biogeme_star.objectives.mixture_component import CompiledComponent
from biogeme_star.objectives.mixture_kernel import Block, mixture_pass

_BLOCK_CELLS = 2**19

Shares = dict[tuple[int, ...], Floats]


class MixtureObjective(Objective):
    """A unit's likelihood is Σ share × simulated probability of its choices."""

    path = 'mixture kernel'

    def __init__(self, problem: Problem, threads: int) -> None:
        model, table = problem.model, problem.table
        components = mixture_components(model.log_likelihood, panel=table.starts is not None)
        self.threads = threads
        self._problem = problem
        self._components = [CompiledComponent(part, problem) for part in components]
        self._is_single = [part.share for part in components] == [graph.ONE]

        def tabulated(nodes: list[Node]) -> dict[Node, Floats]:
            return {node: values_of(node, table, model.numerically_safe) for node in nodes}

        self._row_data = tabulated([n for part in self._components for n in part.row_inputs])
        by_unit = tabulated([n for part in self._components for n in part.unit_inputs])
        for node, values in by_unit.items():
            if table.starts is not None and table.varies_within_units(values).any():
                name = graph.describe(node)
                raise NotApplicable(f'a distribution depends on {name}, which varies by row')
        self._unit_data = {node: table.per_unit(values) for node, values in by_unit.items()}

        rows, draws = table.rows / table.units, problem.number_of_draws
        factors = sum(part.draw_factors for part in self._components)
        self._cells = factors, rows * (len(self._row_data) + 8) + len(model.names)
        alternatives = sum(part.alternatives for part in self._components)
        directions = sum(len(part.tables.directions) for part in self._components)
        gradient = rows * (draws + 16) * 3.0 * alternatives
        hessian = gradient + rows * (draws + 16) * (directions + 0.1 * directions**2)
        self.cost = Cost(gradient, hessian, falls_with_draws=draws > 1)

    def blocks(self, sample: Sample) -> list[Sample]:
        draws = sample.draws or self._problem.number_of_draws
        factors, others = self._cells
        return list(sample.pieces(max(1, int(_BLOCK_CELLS // (factors * draws + others)))))

    def _inputs(self, theta: Floats, block: Sample) -> tuple[list[Block], list[Shares]]:
        problem, units = self._problem, block.selector
        rows = problem.table.rows_of(block.units)
        starts = np.concatenate([[0], np.cumsum(problem.table.lengths[units])])
        parameters = dict(zip(map(graph.parameter, problem.model.names), theta, strict=True))
        by_row = parameters | {node: values[rows] for node, values in self._row_data.items()}
        by_unit = parameters | {node: v[units, None] for node, v in self._unit_data.items()}
        for name, values in problem.draws.items():
            by_unit[Node('draw', payload=name)] = values[units, : block.draws]
        return (
            [part.block(starts, rows, by_row, by_unit) for part in self._components],
            [part.shares(by_unit, len(block)) for part in self._components],
        )

    def _passes(
        self, inputs: list[Block], hessian_weights: list[Floats]
    ) -> list[tuple[Floats, Floats, Floats]]:
        count = len(self._problem.model.names)
        return [
            mixture_pass(part.tables, block, count, weights)
            for part, block, weights in zip(self._components, inputs, hessian_weights, strict=True)
        ]

    @staticmethod
    def _mix(logs: list[Floats], shares: list[Shares]) -> tuple[Floats, Floats]:
        """Each unit's log likelihood, and each component's likelihood relative to it."""
        present = np.array([share[()] for share in shares])
        peak = np.where(present != 0, logs, -np.inf).max(axis=0)
        relative = np.exp(np.minimum(logs - peak, 700))
        total = (present * relative).sum(axis=0)
        return peak + np.log(total), relative / total

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        inputs, shares = self._inputs(theta, block)
        passes = self._passes(inputs, [np.zeros(len(block))] * len(inputs))
        return self._mix([values for values, _, _ in passes], shares)[0]

    def _classes(
        self, inputs: list[Block], shares: list[Shares], weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """What ``mixture_pass`` returns, for the sum of the components."""
        passes = self._passes(inputs, [np.zeros(len(weights))] * len(inputs))
        values, relative = self._mix([values for values, _, _ in passes], shares)
        posteriors = [share[()] * ratio for share, ratio in zip(shares, relative, strict=True)]
        if weights.any():
            passes = self._passes(inputs, [weights * posterior for posterior in posteriors])
        scores, bend = np.zeros_like(passes[0][1]), np.zeros_like(passes[0][2])
        for (_, own_scores, own_bend), share, ratio in zip(passes, shares, relative, strict=True):
            half = own_bend / 2
            for parameters, derivative in share.items():
                factor = ratio * derivative
                match parameters:
                    case ():
                        scores += factor[:, None] * own_scores
                    case (k,):
                        scores[:, k] += factor
                        half[k] += (weights * factor) @ own_scores
                    case (k, other):
                        half[k, other] += weights @ factor / (2 if k == other else 1)
            bend += half + half.T
        return values, scores, bend

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        inputs, shares = self._inputs(theta, block)
        weights = block.weights * (Need.HESSIAN in need)
        if self._is_single:
            values, scores, bend = self._passes(inputs, [weights])[0]
        else:
            values, scores, bend = self._classes(inputs, shares, weights)
        hessian = bhhh = None
        if need:
            outer = weighted_outer_product(scores.T, block.weights)
            hessian = bend - outer if Need.HESSIAN in need else None
            bhhh = outer if Need.BHHH in need else None
        return Evaluation(float(values @ block.weights), block.weights @ scores, hessian, bhhh)
