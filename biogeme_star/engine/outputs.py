"""What a tape puts out, and the chain rule from its linear indices to the parameters."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.design import Design, DesignBlock
from biogeme_star.engine.circuit import DRAW, ROW, UNIT, Source, Value
from biogeme_star.engine.derivatives import Curvature
from biogeme_star.engine.instructions import Space
from biogeme_star.engine.tape import OUTER_PRODUCTS, record
from biogeme_star.engine.translation import Translation
from biogeme_star.engine.workspace import Workspace


class Pass:
    """A tape for the value, the slopes and some curvature, and where it leaves each."""

    def __init__(
        self,
        translation: Translation,
        slopes: Mapping[Value, Value],
        curvature: Curvature,
        posterior: Value | None = None,
    ) -> None:
        circuit, indices = translation.circuit, translation.index_gradients
        outputs: dict[int, list[Value]] = {translation.row_level: []}
        outputs[UNIT] = translation.roots[:1]
        if posterior is not None:
            outputs[DRAW] = [posterior]

        def position(leaf: Value) -> int:
            return circuit.payloads[leaf].key

        def put(level: int, values: Iterable[Value]) -> slice:
            first = len(outputs[level])
            outputs[level] += values
            return slice(first, len(outputs[level]))

        self.row_level = translation.row_level
        parameters = [leaf for leaf in slopes if leaf not in indices]
        self.parameters = list(map(position, parameters))
        self.parameter_slopes = put(UNIT, map(slopes.__getitem__, parameters))
        self.index_slopes = put(self.row_level, (slopes.get(i, circuit.zero) for i in indices))

        plain: dict[int, list[tuple[int, int, Value]]] = defaultdict(list)
        #: An index, another index or a parameter, whether it is an index, and the output.
        self.index_pairs: list[tuple[int, int, bool, int]] = []
        for (i, j, level), terms in curvature.entries.items():
            entry = circuit.add(terms)
            if i in indices or j in indices:
                i, j = (i, j) if i in indices else (j, i)
                output = put(self.row_level, [entry]).start
                self.index_pairs.append((position(i), position(j), j in indices, output))
            else:
                plain[level].append((position(i), position(j), entry))
        #: A level, the two parameters of each of its entries, and their outputs.
        self.parameter_pairs = []
        for level, entries in plain.items():
            first, second, values = zip(*entries, strict=True)
            self.parameter_pairs.append(
                (level, np.array(first), np.array(second), put(level, values))
            )
        #: The parameters on each side of an outer product, and whether the sides are the same.
        self.outer_products = [
            (list(map(position, p.left)), list(map(position, p.right)), p.is_square)
            for p in curvature.outer_products
        ]
        self.tape = record(circuit, outputs, curvature.outer_products)


class Outputs:
    """The results of a pass on one block. They last until the thread's next block."""

    def __init__(
        self, run: Pass, workspace: Workspace, design: Design, x: DesignBlock, weights: Floats
    ) -> None:
        self._pass, self._workspace, self._design, self._x = run, workspace, design, x
        self._weights = {UNIT: weights, ROW: weights[workspace.owners]}
        self._outputs = {
            level: workspace.tables[Space.UNIT if level == UNIT else Space.ROW][slots]
            for level, slots in run.tape.outputs.items()
            if level != DRAW
        }
        self.values = self._outputs[UNIT][0]
        self._parameter_slopes = self._outputs[UNIT][run.parameter_slopes]
        self._index_slopes = self._outputs[run.row_level][run.index_slopes]

    def gradient(self) -> Floats:
        weighted = self._index_slopes * self._weights[self._pass.row_level]
        gradient = self._design.vector(self._x.gradient(weighted))
        gradient[self._pass.parameters] += self._parameter_slopes @ self._weights[UNIT]
        return gradient

    def by_draw(self, count: int) -> tuple[Floats, dict[str, Floats]]:
        """The posterior weights of the draws, and the draws by name."""
        table, tape = self._workspace.tables[Space.DRAWS][:, :, :count], self._pass.tape
        inputs = zip(tape.inputs[Space.DRAWS], table, strict=False)
        draws = {key: lines for (source, key), lines in inputs if source == Source.DRAW}
        return table[tape.outputs[DRAW].start], draws

    def scores(self) -> Floats:
        by_row = self._x.combine(self._index_slopes)
        if self._pass.row_level == ROW:
            by_row = np.add.reduceat(by_row, self._workspace.starts[:-1], axis=1)
        scores = self._design.vector(by_row)
        scores[self._pass.parameters] += self._parameter_slopes
        return scores

    def hessian(self) -> Floats:
        run = self._pass
        # The Hessian is this plus its transpose, so a term on the diagonal goes in halved.
        half = np.zeros((self._design.number_of_parameters,) * 2)
        for level, first, second, outputs in run.parameter_pairs:
            totals = self._outputs[level][outputs] @ self._weights[level]
            half[first, second] += totals / np.where(first == second, 2, 1)
        indices = self._x.by_index() if run.index_pairs else []
        for index, other, is_index, output in run.index_pairs:
            positions, x = indices[index]
            entries = self._outputs[run.row_level][output] * self._weights[run.row_level]
            if is_index:
                others, y = indices[other]
                half[positions[:, None], others] += (
                    (x * entries) @ y.T / (2 if index == other else 1)
                )
            else:
                half[positions, other] += x @ entries
        sums = self._workspace.tables[OUTER_PRODUCTS][:, 0]
        for (left, right, same), slots in zip(
            run.outer_products, run.tape.outer_products, strict=True
        ):
            half[np.ix_(right, left)] += sums[slots].reshape(len(right), -1) / (2 if same else 1)
        return half + half.T
