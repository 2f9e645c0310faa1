"""Any likelihood on the engine."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from biogeme_star.arrays import Floats, dense
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.engine.derivatives import Curvature, Derivatives
from biogeme_star.engine.inputs import Inputs, Sources, start_compiling
from biogeme_star.engine.outputs import Outputs, Pass
from biogeme_star.engine.translation import Translation
from biogeme_star.likelihood.objective import (
    Builder,
    Cost,
    Evaluation,
    Need,
    Objective,
    Posterior,
    weighted_outer_product,
)

# The time of BLAS for one entry of an outer product, over that of NumPy for a design cell.
_PRODUCT_SHARE = 0.08


@dataclass(frozen=True, eq=False)
class Passes:
    """A compiled likelihood. It holds no data, so it serves any part of its problem too."""

    sources: Sources
    #: Only a model with draws has enough work in a pass to repay a tape for the value alone.
    value: Pass
    gradient: Pass
    hessian: Pass

    @classmethod
    def of(cls, problem: Problem, with_hessian: bool = True) -> 'Passes':
        translation = Translation(problem)
        rows = problem.table.rows / problem.table.units
        derivatives = Derivatives(
            translation.circuit, translation.roots[0], translation.index_gradients, rows
        )
        posterior = derivatives.posterior if problem.model.random_variables else None
        gradient = Pass(translation, derivatives.slopes, Curvature(), posterior)
        hessian = (
            Pass(translation, derivatives.slopes, derivatives.curvature)
            if with_hessian
            else gradient
        )
        value = Pass(translation, {}, Curvature()) if problem.number_of_draws > 1 else gradient
        sources = Sources.of(translation, [gradient.tape, hessian.tape], hessian.index_pairs)
        return cls(sources, value, gradient, hessian)


class EngineObjective(Objective):
    path = 'vector engine'

    def __init__(self, problem: Problem, threads: int, passes: Passes | None = None) -> None:
        super().__init__(problem, threads)
        start_compiling(threads)
        self.passes = passes = passes or Passes.of(problem)
        self._inputs = inputs = Inputs(problem, passes.sources, threads, keep=True)
        inputs.check_memory(passes.hessian.tape, threads)
        width = inputs.design.cells / (len(passes.sources.indices) or 1)
        chain_rule = len(passes.hessian.index_pairs) * (width + _PRODUCT_SHARE * width**2)
        chain_rule *= problem.table.rows / problem.table.units
        gradient, hessian = (inputs.work(run.tape) for run in (passes.gradient, passes.hessian))
        self.cost = Cost(gradient, hessian + chain_rule)

    @property
    def builder(self) -> Builder:
        return partial(EngineObjective, passes=self.passes)

    def _pass(self, need: Need) -> Pass:
        return self.passes.hessian if Need.HESSIAN in need else self.passes.gradient

    def block_rows(self, sample: Sample, need: Need) -> int:
        rows, tape = self._inputs.block_rows, self._pass(need).tape
        cells = self._inputs.design.cells + sum(tape.slots.values()) * self.draws(sample)
        return self.for_many_parameters(rows(tape, sample), cells, need)

    def _run(self, run: Pass, theta: Floats, block: Sample, by_draw: bool = False) -> Outputs:
        workspace, x = self._inputs.run(run.tape, block, theta, by_draw)
        return Outputs(run, workspace, x, block.weights)

    def block_values(self, theta: Floats, block: Sample) -> Floats:
        return self._run(self.passes.value, theta, block).values.copy()

    def block_value(self, theta: Floats, block: Sample) -> float:
        return float(self.block_values(theta, block) @ block.weights)

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        outputs = self._run(self.passes.gradient, theta, block)
        return outputs.values.copy(), dense(outputs.scores())

    def block_posterior(self, theta: Floats, block: Sample) -> Posterior:
        outputs = self._run(self.passes.gradient, theta, block, by_draw=True)
        posterior, draws = outputs.by_draw(self.draws(block))
        # A variable may cancel in all the utilities.
        names = self.problem.model.random_variables
        variables = [draws[x] if x in draws else np.zeros_like(posterior) for x in names]
        return outputs.values, dense(outputs.scores()), posterior, variables

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        outputs = self._run(self._pass(need), theta, block)
        return Evaluation(
            float(outputs.values @ block.weights),
            outputs.gradient(),
            outputs.hessian() if Need.HESSIAN in need else None,
            weighted_outer_product(outputs.scores(), block.weights) if Need.BHHH in need else None,
        )
