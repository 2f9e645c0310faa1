"""What a tape puts out, and the chain rule from its linear indices to the parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from biogeme_star.arrays import Floats
from biogeme_star.data.design import Pair
from biogeme_star.data.sparse_design import Block
from biogeme_star.engine.circuit import DRAW, ROW, UNIT, Source, Value
from biogeme_star.engine.derivatives import Curvature
from biogeme_star.engine.instructions import Space
from biogeme_star.engine.tape import TOTALS, record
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

        plain, totals = [], []
        self.index_pairs: list[Pair] = []
        pair_entries = []
        for (i, j, level), terms in curvature.entries.items():
            entry = circuit.add(terms)
            if i in indices or j in indices:
                i, j = (i, j) if i in indices else (j, i)
                self.index_pairs.append(Pair(position(i), position(j), j in indices))
                pair_entries.append(entry)
            else:
                plain.append((position(i), position(j)))
                totals.append((level, entry))
        self.index_entries = put(self.row_level, pair_entries)
        #: The two parameters of each of the tape's totals, which may repeat.
        self.parameter_pairs = tuple(np.array(plain, dtype=np.intp).reshape(-1, 2).T)
        #: The parameters on each side of an outer product, and whether the sides are the same.
        self.outer_products = [
            (list(map(position, p.left)), list(map(position, p.right)), p.is_square)
            for p in curvature.outer_products
        ]
        self.tape = record(circuit, outputs, totals, curvature.outer_products)


class Outputs:
    """The results of a pass on one block. They last until the thread's next block."""

    def __init__(self, run: Pass, workspace: Workspace, x: Block, weights: Floats) -> None:
        self._pass, self._workspace, self._x = run, workspace, x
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
        gradient = self._x.gradient(weighted)
        gradient[self._pass.parameters] += self._parameter_slopes @ self._weights[UNIT]
        return gradient

    def by_draw(self, count: int) -> tuple[Floats, dict[str, Floats]]:
        """The posterior weights of the draws, and the draws by name."""
        table, tape = self._workspace.tables[Space.DRAWS][:, :, :count], self._pass.tape
        inputs = zip(tape.inputs[Space.DRAWS], table, strict=False)
        draws = {key: lines for (source, key), lines in inputs if source == Source.DRAW}
        return table[tape.outputs[DRAW].start], draws

    def scores(self) -> Any:
        """By parameter and unit. They are sparse if the design is."""
        starts = self._workspace.starts[:-1] if self._pass.row_level == ROW else None
        scores, own = self._x.scores(self._index_slopes, starts), self._pass.parameters
        if isinstance(scores, np.ndarray):
            scores[own] += self._parameter_slopes
            return scores
        identity = sparse.eye_array(scores.shape[0], format='csc')
        return scores + identity[:, own] @ sparse.csr_array(self._parameter_slopes)

    def hessian(self) -> Floats:
        run = self._pass
        # The Hessian is this plus its transpose, so a term on the diagonal goes in halved.
        entries = self._outputs[run.row_level][run.index_entries]
        half = self._x.half_hessian(entries * self._weights[run.row_level])
        sums, (first, second) = self._workspace.tables[TOTALS][:, 0], run.parameter_pairs
        np.add.at(half, (first, second), sums[run.tape.totals] / np.where(first == second, 2, 1))
        for (left, right, same), slots in zip(
            run.outer_products, run.tape.outer_products, strict=True
        ):
            half[np.ix_(right, left)] += sums[slots].reshape(len(right), -1) / (2 if same else 1)
        return half + half.T
