"""The values of any formulas, unit by unit, for one or many vectors of parameters.

The engine works out choice models, integrals and derivatives, and shares what they have in
common. NumPy does the arithmetic above them, so that 0/0 and 0 × NaN are NaN, as in Biogeme.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.engine.circuit import ROW, UNIT
from biogeme_star.engine.inputs import Inputs, Sources, start_compiling
from biogeme_star.engine.instructions import Space
from biogeme_star.engine.tape import Tape, record
from biogeme_star.engine.translation import Translation, on_one_axis
from biogeme_star.errors import ModelError, NotApplicable
from biogeme_star.graph import Node, Op
from biogeme_star.graph.log_domain import in_log_domain, with_scaled_ratios
from biogeme_star.graph.numeric import Program
from biogeme_star.likelihood.objective import Builder, Cost, Kernel, Need, in_unit_order
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.memory import rows_in_block

_OF_THE_ENGINE = graph.CHOICE_MODELS | graph.OVER_DRAWS | {Op.ORDERED, Op.PANEL_SUM, Op.DERIVE}
# The values that a block holds until its quantiles are taken, in blocks of the usual size.
_KEPT_BLOCKS = 8
#: Reduces the first axis of a block's values, such as to quantiles. It may reorder them.
Summary = Callable[[Floats], Floats]


def _is_core(node: Node) -> bool:
    return node.op in _OF_THE_ENGINE and not node.is_data


@dataclass(frozen=True, eq=False)
class _Compiled:
    formulas: tuple[Node, ...]
    #: The largest parts that NumPy leaves to the engine or, without a tape, to Biogeme's formulas.
    cores: list[Node]
    engine: tuple[Tape, Sources] | None


def _compiled(problem: Problem, shortcuts: bool, by_row: bool) -> _Compiled:
    root, _ = on_one_axis(problem.model.log_likelihood)
    formulas = in_log_domain(with_scaled_ratios(root)).args
    order = graph.postorder(formulas, lambda node: not (_is_core(node) or node.is_data))
    cores = list(filter(_is_core, order))
    if not (cores and (shortcuts or by_row)):
        return _Compiled(formulas, cores, None)
    try:
        translation = Translation(problem.with_root(graph.outputs(cores)))
    except NotApplicable as obstacle:
        if by_row:
            raise ModelError(f'A trajectory cannot be simulated row by row: {obstacle}.') from None
        return _Compiled(formulas, cores, None)
    tape = record(translation.circuit, {ROW if by_row else UNIT: translation.roots})
    return _Compiled(formulas, cores, (tape, Sources.of(translation, [tape])))


def quantiles(values: Floats, shares: Sequence[float]) -> Floats:
    """Along the first axis and without NaN, as pandas takes them. NumPy's would loop in Python."""
    values.sort(axis=0)
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    positions = np.multiply.outer(shares, last)
    below, above = (
        np.take_along_axis(values, rounded(positions).astype(np.intp), 0)
        for rounded in (np.floor, np.ceil)
    )
    return np.where(below == above, below, below + (above - below) * (positions % 1))


def _of_block(
    thetas: Floats, summary: Summary | None, simulator: 'Simulator', block: Sample
) -> list[tuple[Integers, Floats]]:
    values, table = simulator.block_values(thetas, block), simulator.problem.table
    units = block.units if block.points is None else block.points.units
    units = np.repeat(units, table.lengths[block.selector]) if simulator.by_row else units
    return [(units, summary(values) if summary else values)]


class Simulator(Kernel):
    """The problem's ``log_likelihood`` is the ``outputs`` node of the formulas."""

    def __init__(
        self,
        problem: Problem,
        threads: int,
        shortcuts: bool = True,
        by_row: bool = False,
        compiled: _Compiled | None = None,
    ) -> None:
        super().__init__(problem, threads)
        if shortcuts and not problem.model.log_likelihood.kinds.isdisjoint(_OF_THE_ENGINE):
            start_compiling(threads)
        self._compiled = compiled = compiled or _compiled(problem, shortcuts, by_row)
        self.by_row = by_row
        self._parameters = list(map(graph.parameter, problem.model.names))
        self._program = Program(compiled.formulas, compiled.cores)
        self.cost = Cost(0, 0)
        if compiled.engine is None:
            self._general = [
                GeneralObjective(problem.with_root(core), threads, keep=False)
                for core in compiled.cores
            ]
        else:
            self._inputs = Inputs(problem, compiled.engine[1], threads, keep=False)
            self._inputs.check_memory(compiled.engine[0], threads)
            self.cost = Cost(*[self._inputs.work(compiled.engine[0])] * 2)

    @property
    def builder(self) -> Builder | None:
        return self._compiled.engine and partial(
            Simulator, by_row=self.by_row, compiled=self._compiled
        )

    def block_rows(self, sample: Sample, need: Need) -> int:
        if self._compiled.engine is not None:
            return self._inputs.block_rows(self._compiled.engine[0], sample)
        own = rows_in_block(len(self._program.columns) + len(self._program.outputs))
        return min([own, *(general.block_rows(sample, need) for general in self._general)])

    def _cores(self, thetas: Floats, block: Sample) -> Iterator[Sequence[Floats] | Floats]:
        if self._compiled.engine is None:
            for theta in thetas:
                yield [general.block_values(theta, block) for general in self._general]
            return
        tape = self._compiled.engine[0]
        space, level = (Space.ROW, ROW) if self.by_row else (Space.UNIT, UNIT)
        for theta in thetas:
            workspace, _ = self._inputs.run(tape, block, theta)
            yield workspace.tables[space][tape.outputs[level]]

    def block_values(self, thetas: Floats, block: Sample) -> Floats:
        table, program = self.problem.table, self._program
        rows = (table.rows_of if self.by_row else table.first_rows)(block.units)
        known = table.columns_of(program, rows)
        result = np.empty((len(thetas), len(program.outputs), len(rows)))
        for target, theta, cores in zip(result, thetas, self._cores(thetas, block), strict=True):
            known.update(
                zip([*self._parameters, *self._compiled.cores], [*theta, *cores], strict=True)
            )
            for position, values in program.results(known):
                target[position] = values
        return result

    def __call__(self, thetas: Floats, sample: Sample, summary: Summary | None = None) -> Floats:
        """Values by theta, formula and unit. A ``summary`` takes the place of the thetas."""
        room = rows_in_block(len(thetas) * len(self._program.outputs) / _KEPT_BLOCKS)
        rows = min(self.block_rows(sample, Need.GRADIENT), room)
        work = self.cost.gradient * len(sample) * len(thetas)
        function = partial(_of_block, thetas, summary)
        return in_unit_order(self.sum_of(function, sample, rows, work), sample)
