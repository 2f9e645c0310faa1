"""What is to be estimated: a model, and the model with its data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.audit.relevance import Relevance
from biogeme_star.data.blocks import Sample
from biogeme_star.data.table import Table
from biogeme_star.draws.sources import Draws, StoredDraws
from biogeme_star.graph import Node, Op
from biogeme_star.graph.linear import LinearForms, coefficients
from biogeme_star.graph.numeric import Program
from biogeme_star.traversal import depth_first

# Enough to tell the order of magnitude of a variable.
_SAMPLED_ROWS = 256
_TYPICAL_POINTS = 128


@dataclass(frozen=True, eq=False)
class Model:
    """A log likelihood and its free parameters, in Biogeme's order."""

    log_likelihood: Node
    weight: Node
    names: tuple[str, ...]
    initial: Floats
    lower: Floats
    upper: Floats
    #: Type of draws by name, in the order in which Biogeme generates them.
    draw_types: dict[str, str]
    missing_data: float
    #: Under adaptive integration: the standard normal draws that the log likelihood now has,
    #: which leave none to generate, and the types that the user declared.
    random_variables: tuple[str, ...] = ()
    declared_draws: dict[str, str] | None = None
    #: How many latent classes have points of their own.
    classes: int = 1

    @cached_property
    def variables(self) -> list[str]:
        return [node.payload for node in graph.find([self.log_likelihood, self.weight], Op.COLUMN)]

    @cached_property
    def forms(self) -> LinearForms:
        return LinearForms()


def _largest_linear_parts(root: Node, forms: LinearForms) -> list[Node]:
    """Down to the utilities. A parameter inside one of their terms multiplies no data itself."""

    def parts(node: Node) -> list[Node]:
        terms = [term for term in forms[node] if term is node or term.kinds & graph.CHOICE_MODELS]
        return [arg for term in terms for arg in term.args if arg.parameters]

    return depth_first([root], parts)


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with data that passed the audit."""

    model: Model
    table: Table
    #: One weight for each unit.
    weights: Floats
    draws: dict[str, Draws]
    #: Whether the weights are sampling weights rather than counts.
    sampled: bool = False
    #: Each unit's cluster, numbered from 0, if the errors are clustered.
    clusters: Integers | None = None
    #: The log likelihood as it was read, and the user's own cells, for the run-time check.
    as_written: tuple[Node, Table] | None = None

    def with_root(self, root: Node, **changes: Any) -> 'Problem':
        """With another formula, and these other changes to the model."""
        return replace(self, model=replace(self.model, log_likelihood=root, **changes))

    def part(self, start: int, stop: int) -> 'Problem':
        """Some consecutive units, for a kernel."""
        draws = {name: source.part(start, stop) for name, source in self.draws.items()}
        units = slice(start, stop)
        # A new model leaves its cached forms behind.
        return Problem(replace(self.model), self.table.of_units(units), self.weights[units], draws)

    def on(self, sample: Sample) -> 'Problem':
        """The sample alone, with its weights and its draws."""
        units = sample.selector
        draws: dict[str, Draws] = {
            name: StoredDraws(np.array(source.of(units, sample.draws)))
            for name, source in self.draws.items()
        }
        return Problem(self.model, self.table.of_units(units), sample.weights, draws)

    @property
    def number_of_draws(self) -> int:
        """Under adaptive integration, a typical number, which serves to count work."""
        usual = _TYPICAL_POINTS if self.model.random_variables else 1
        return next((values.shape[1] for values in self.draws.values()), usual)

    @cached_property
    def magnitudes(self) -> Floats:
        """For each parameter, the typical size of the data that it multiplies, or else 0."""
        model, forms, root = self.model, self.model.forms, self.model.log_likelihood
        units = np.flatnonzero(self.weights)
        rows = self.table.first_rows(units[:: max(1, len(units) // _SAMPLED_ROWS)])
        terms = [
            (node, name, data)
            for node in _largest_linear_parts(root, forms)
            for name, data in coefficients(forms[node]).items()
        ]
        relevance = Relevance(
            lambda node: self.table.on_rows(Program([node]), rows)[0], model.missing_data, {}
        )
        counted = relevance.rows(root, {node for node, _, _ in terms}, np.ones(len(rows), bool))
        cells = np.zeros((len(terms), len(rows)))
        columns = self.table.on_rows(Program([data for _, _, data in terms]), rows)
        for target, (node, _, _), values in zip(cells, terms, columns, strict=True):
            np.copyto(target, values, where=counted[node])
        # An outlier is no scale: it may well be a "no path" code that no one chooses.
        typical = np.quantile(np.abs(np.nan_to_num(cells)), 0.5, axis=1, method='lower')
        sizes = dict.fromkeys(model.names, 0.0)
        for (_, name, _), size in zip(terms, typical.tolist(), strict=True):
            sizes[name] = max(sizes[name], size)
        return np.array(list(sizes.values()))
