"""Any likelihood on the engine."""

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample, rows_in_block
from biogeme_star.data.problem import Problem
from biogeme_star.kernels.base import Cost, Evaluation, Need, Objective, weighted_outer_product
from biogeme_star.kernels.engine.circuit import BY_DRAW, BY_ROW
from biogeme_star.kernels.engine.derivatives import Curvature, Derivatives
from biogeme_star.kernels.engine.inputs import Inputs
from biogeme_star.kernels.engine.instructions import Space
from biogeme_star.kernels.engine.interpreter import interpreter
from biogeme_star.kernels.engine.outputs import Outputs, Pass
from biogeme_star.kernels.engine.tape import Tape
from biogeme_star.kernels.engine.translation import Translation
from biogeme_star.threads import in_background

# Measured by benchmarks/floor.py: the time of an addition, and of NumPy's on a design cell.
_NANOSECONDS, _DESIGN_NANOSECONDS = 0.2, 2.0
# A block of this many additions takes some milliseconds, so that threads finish together.
_MOST_BLOCK_EFFORT = 6e7
_LEAST_BLOCK_ROWS = 512


class EngineObjective(Objective):
    path = 'vector engine'

    def __init__(self, problem: Problem, threads: int) -> None:
        super().__init__(problem, threads)
        interpreter.assembly()
        in_background(interpreter.compiled, threads)
        translation = self._translation = Translation(problem)
        rows = problem.table.rows / problem.table.units
        self._derivatives = Derivatives(
            translation.circuit, translation.root, translation.index_gradients, rows
        )
        self._inputs = Inputs(problem, translation, threads)
        self._gradient_pass = self._record(Curvature())
        self._hessian_pass = self._record(self._derivatives.curvature)

        full, columns = Sample.from_weights(problem.weights), len(self._inputs.design.columns)
        gradient, hessian = (
            _NANOSECONDS * self._effort(run.tape, full) + _DESIGN_NANOSECONDS * columns
            for run in (self._gradient_pass, self._hessian_pass)
        )
        width = columns / (len(translation.indices) or 1)
        chain_rule = len(self._hessian_pass.index_pairs) * (width + 0.08 * width**2)
        self.cost = Cost(rows * gradient, rows * (hessian + chain_rule))

    def _record(self, curvature: Curvature) -> Pass:
        names, slopes = self.problem.model.names, self._derivatives.slopes
        run = Pass(self._translation, names, slopes, curvature)
        self._inputs.tabulate(run.tape)
        return run

    def _effort(self, tape: Tape, sample: Sample) -> float:
        """For one row."""
        table, draws = self.problem.table, self._inputs.draws(sample)
        return sum(
            effort
            * (draws if level & BY_DRAW else 1)
            * (1 if level & BY_ROW else table.units / table.rows)
            for level, effort in tape.effort.items()
            if level
        )

    def _pass(self, need: Need) -> Pass:
        return self._hessian_pass if Need.HESSIAN in need else self._gradient_pass

    def block_rows(self, sample: Sample, need: Need) -> int:
        tape, table = self._pass(need).tape, self.problem.table
        draws = tape.slots[Space.DRAWS] * self._inputs.draws(sample) * table.units / table.rows
        by_unit = tape.slots[Space.UNIT] * table.units / table.rows
        cells = len(self._inputs.design.columns) + tape.slots[Space.ROW] + by_unit
        rows = max(rows_in_block(cells), _LEAST_BLOCK_ROWS)
        busy = int(_MOST_BLOCK_EFFORT / self._effort(tape, sample))
        return max(1, min(rows, rows_in_block(draws), max(busy, 0 if draws else _LEAST_BLOCK_ROWS)))

    def _run(self, run: Pass, theta: Floats, block: Sample) -> Outputs:
        workspace, x = self._inputs.load(run.tape, theta, block)
        workspace.run()
        return Outputs(run, workspace, self._inputs.design, x, block.weights)

    def block_scores(self, theta: Floats, block: Sample) -> tuple[Floats, Floats]:
        outputs = self._run(self._gradient_pass, theta, block)
        return outputs.values.copy(), outputs.scores()

    def evaluate_block(self, theta: Floats, block: Sample, need: Need) -> Evaluation:
        outputs = self._run(self._pass(need), theta, block)
        return Evaluation(
            float(outputs.values @ block.weights),
            outputs.gradient(),
            outputs.hessian() if Need.HESSIAN in need else None,
            weighted_outer_product(outputs.scores(), block.weights) if Need.BHHH in need else None,
        )
