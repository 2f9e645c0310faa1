"""Data expressions on any rows: kept in memory if they fit, and else worked out block by block."""

from collections.abc import Sequence

import numpy as np

from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.table import Table
from biogeme_star.graph import Node
from biogeme_star.graph.numeric import Program
from biogeme_star.memory import available_memory

# Of what the machine, the container or the job has left. The rest is for draws and the user.
_KEPT_SHARE = 1 / 4
# So little is kept without asking the system.
_NEGLIGIBLE_BYTES = 2**22


class Columns:
    """``keep`` says whether the rows will be read more than once."""

    def __init__(self, table: Table, nodes: Sequence[Node], threads: int, keep: bool) -> None:
        self._table, self._count, self._kept = table, len(nodes), None
        size = 8 * len(nodes) * table.rows
        if keep and (size <= _NEGLIGIBLE_BYTES or size <= _KEPT_SHARE * available_memory()):
            self._kept = table.tabulate(nodes, threads)
        else:
            self._program = Program(nodes)
        #: The line of each node.
        self.positions = {node: position for position, node in enumerate(nodes)}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice | Integers) -> Floats:
        """Of shape (nodes, rows). Do not write to it."""
        if self._kept is not None:
            return self._kept[:, rows] if isinstance(rows, slice) else self._kept.take(rows, axis=1)
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        result = np.empty((self._count, count))
        self._table.fill(result, self._program, rows)
        return result
