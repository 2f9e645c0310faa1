"""Refuse data that would give a wrong estimate, and defuse bad cells that do not count."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from biogeme_star.arrays import Floats, Mask
from biogeme_star.errors import DataError, ModelError
from biogeme_star.model import graph
from biogeme_star.model.graph import Node
from biogeme_star.model.numeric import values_of
from biogeme_star.model.problem import Model, Table
from biogeme_star.model.relevance import relevant_rows, tests_for_missing

_CAN_FAIL = ('log', 'logzero', 'divide', 'exp', 'power', 'power_constant', 'boxcox', 'foreign')


def audit(model: Model, table: Table) -> tuple[Model, Table, Floats]:
    """A model and a table with the same likelihood and no bad cell, and the units' weights."""
    _check_structure(model, table)
    weights = checked_weights(model.weight, table, model.missing_data, model.numerically_safe)
    counted = np.repeat(weights > 0, table.lengths)
    checks = _Checks(
        model.log_likelihood, table, counted, model.missing_data, model.numerically_safe
    )
    checks = checks.without_bad_cells().without_undefined_terms()
    checks.check_codes()
    checks.check_availability()
    checks.check_person_level_variables()
    return replace(model, log_likelihood=checks.root), checks.table, weights


def _outside(root: Node, scope: str) -> list[Node]:
    return graph.postorder([root], lambda node: node.op != scope)


def _check_structure(model: Model, table: Table) -> None:
    root = model.log_likelihood
    if not root.parameters:
        raise ModelError('There is no parameter to estimate in the log likelihood.')
    if 'panel_sum' in root.kinds and table.starts is None:
        raise ModelError(
            'The model uses PanelLikelihoodTrajectory, but the database is not a panel. '
            'Call database.panel(...) with the column that identifies a person.'
        )
    for kind, scope, remedy in (
        ('draw', 'monte_carlo', 'MonteCarlo'),
        ('random_variable', 'integrate', 'IntegrateNormal'),
    ):
        for node in _outside(root, scope) if kind in root.kinds else ():
            if node.op == kind:
                raise ModelError(f'{node.payload!r} is random, but is not inside {remedy}(...).')


def checked_weights(weight: Node, table: Table, missing_data: float, safe: bool) -> Floats:
    if not weight.is_data:
        raise ModelError('The weight must depend on the data alone, not on parameters or draws.')
    if weight is graph.ONE:
        return np.ones(table.units)
    _Checks(weight, table, np.ones(table.rows, dtype=bool), missing_data, safe).without_bad_cells()
    weights = values_of(weight, table, safe)
    for fault, rows in (
        ('is not a finite number', ~np.isfinite(weights)),
        ('is negative', weights < 0),
        ("differs from that of the person's first row", table.varies_within_units(weights)),
    ):
        if rows.any():
            name = graph.describe(weight)
            raise DataError(f'The weight {name} {fault} in {table.locate(rows)}.')
    if not weights.any():
        raise DataError(f'The weight {graph.describe(weight)} is 0 in every row.')
    return np.array(table.per_unit(weights))


def _codes(values: Floats) -> str:
    return ', '.join(f'{code:g}' for code in np.unique(values)[:10])


@dataclass(frozen=True)
class _Checks:
    root: Node
    table: Table
    #: The rows with a positive weight.
    counted: Mask
    missing_data: float
    numerically_safe: bool

    def _values(self, node: Node) -> Floats:
        return values_of(node, self.table, self.numerically_safe)

    def _relevant(self, nodes: set[Node]) -> dict[Node, Mask]:
        return relevant_rows(self.root, nodes, self.counted, self._values, self.missing_data)

    def _changed(self, replacements: dict[Node, Node], columns: dict[str, Floats]) -> '_Checks':
        return replace(
            self,
            root=graph.rewrite(self.root, replacements),
            table=replace(self.table, columns=self.table.columns | columns),
        )

    def without_bad_cells(self) -> '_Checks':
        missing = self.missing_data
        bad = {}
        for node in graph.find([self.root], 'column'):
            values = self._values(node)
            if not -abs(missing) < values.min() <= values.max() < abs(missing):
                rows = ~np.isfinite(values) | (values == missing)
                if rows.any():
                    bad[node] = rows
        if not bad:
            return self
        relevant = self._relevant(set(bad))
        replacements, columns = {}, {}
        for node, rows in bad.items():
            values = self._values(node)
            harmful = rows & relevant[node]
            if harmful.any():
                found = _codes(values[harmful]).replace('nan', 'NaN')
                raise DataError(
                    f'The column {node.payload!r} holds {found} in {self.table.locate(harmful)} '
                    f'where the model needs it ({missing:g} is the code for missing data). '
                    'Correct these cells or remove the rows.'
                )
            usable = values[~rows & relevant[node]]
            name = f'{node.payload} (without missing values)'
            columns[name] = np.where(rows, usable[0] if len(usable) else 1.0, values)
            replacements[node] = graph.column(name)
        for node in graph.postorder([self.root]):
            if tests_for_missing(node, missing):
                replacements[node] = node
            elif node.op in graph.KEYED and missing in node.payload.keys:
                others = [graph.rewrite(arg, replacements) for arg in node.args[1:]]
                replacements[node] = Node(node.op, (node.args[0], *others), node.payload)
        return self._changed(replacements, columns)

    def without_undefined_terms(self) -> '_Checks':
        undefined = {}
        for node in graph.find([self.root], *_CAN_FAIL):
            by_a_number = node.op == 'divide' and node.args[1].op == 'constant'
            if node.is_data and not (by_a_number and node.args[1] is not graph.ZERO):
                rows = ~np.isfinite(self._values(node))
                if rows.any():
                    undefined[node] = rows
        if not undefined:
            return self
        relevant = self._relevant(set(undefined))
        replacements: dict[Node, Node] = {}
        columns = {}
        for number, (node, rows) in enumerate(undefined.items()):
            name = f'term {number} is defined or needed'
            columns[name] = (~rows | relevant[node]).astype(np.float64)
            replacements[node] = graph.when(graph.column(name), graph.rewrite(node, replacements))
        checks = self._changed(replacements, columns)
        # An infinite term is fine if it is absorbed, as in max(log(x), -5).
        spoilt = np.zeros(self.table.rows, dtype=bool)
        for node in graph.data_inputs([checks.root]):
            spoilt |= ~np.isfinite(checks._values(node))
        for node, rows in undefined.items():
            harmful = rows & relevant[node] & spoilt
            if harmful.any():
                raise DataError(
                    f'{graph.describe(node)} is not a finite number in '
                    f'{self.table.locate(harmful)} where the model needs it.'
                )
        return checks

    def check_codes(self) -> None:
        for node in graph.find([self.root], *graph.KEYED):
            key = node.args[0]
            if not key.is_data:
                continue
            values = self._values(key)
            codes = np.trunc(values) if node.op == 'select' else values
            unknown = ~np.isin(codes, node.payload.keys)
            if unknown.any() and (unknown := unknown & self._relevant({node})[node]).any():
                raise DataError(
                    f'{graph.describe(key)} is {_codes(values[unknown])} in '
                    f'{self.table.locate(unknown)}, which is not among the alternatives '
                    f'of the model ({_codes(np.array(node.payload.keys))}).'
                )

    def _unavailable(self, node: Node) -> Mask:
        choices = self._values(node.args[0])
        rows = np.zeros(self.table.rows, dtype=bool)
        for code, available in zip(node.payload.keys, graph.availabilities(node), strict=True):
            if available is not graph.ONE and available.is_data:
                rows |= (choices == code) & (self._values(available) == 0)
        return rows

    def check_availability(self) -> None:
        by_choice = defaultdict(list)
        for node in graph.find([self.root], *graph.CHOICE_MODELS):
            choice = node.args[0]
            # The probability of a fixed alternative, a class share say, may well be 0.
            if choice.is_data and (choice.op != 'constant' or node is self.root):
                by_choice[choice].append(node)
        for choice, nodes in by_choice.items():
            unavailable = {node: self._unavailable(node) for node in nodes}
            if not any(rows.any() for rows in unavailable.values()):
                continue
            # Latent classes may have their own choice sets: one that offers the choice will do.
            relevant = self._relevant(set(nodes))
            offered = np.any([relevant[node] & ~unavailable[node] for node in nodes], axis=0)
            rows = np.any(list(relevant.values()), axis=0) & ~offered
            if rows.any():
                raise DataError(
                    f'The chosen alternative ({graph.describe(choice)} = '
                    f'{_codes(self._values(choice)[rows])}) is not available in '
                    f'{self.table.locate(rows)}.'
                )

    def check_person_level_variables(self) -> None:
        for node in _outside(self.root, 'panel_sum') if self.table.starts is not None else ():
            if node.op == 'column':
                rows = self.table.varies_within_units(np.nan_to_num(self._values(node)))
                if (rows := rows & self.counted).any():
                    raise ModelError(
                        f'The database is a panel and {node.payload!r} is used outside '
                        'PanelLikelihoodTrajectory, but it varies within a person in '
                        f'{self.table.locate(rows)}.'
                    )
