"""A posterior on the engine: formulas at many draws at once, and the gradient at one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.bayes.posterior import Posterior
from biogeme_star.bayes.pymc_graphs import power
from biogeme_star.data.blocks import Sample
from biogeme_star.engine.circuit import BY_DRAW, DRAW, SCALAR, UNIT, Source
from biogeme_star.engine.derivatives import Derivatives
from biogeme_star.engine.inputs import Inputs, Sources
from biogeme_star.engine.instructions import LANES, Space
from biogeme_star.engine.tape import SCALARS, record
from biogeme_star.engine.translation import Translation
from biogeme_star.engine.workspace import Memory
from biogeme_star.graph import Node
from biogeme_star.native.vector_math import WIDTH
from biogeme_star.threads import map_in_threads

# One strip of draws for this many units stays in a core's cache.
_BLOCK_UNITS = 256


class Draws(NamedTuple):
    #: By Beta, chain and draw.
    thetas: Floats
    #: By place, draw, latent and unit, and each chain's place. They are too large to reorder.
    latents: Floats
    places: Integers

    @classmethod
    def without_latents(cls, thetas: Floats, units: int) -> 'Draws':
        return cls(thetas, np.empty((*thetas.shape[1:], 0, units)), np.arange(thetas.shape[1]))


class Pointwise:
    """One formula's value for each unit and draw. The draws lie along the engine's vectors."""

    def __init__(self, posterior: Posterior, formula: Node) -> None:
        problem, self._units = posterior.with_latents(formula), posterior.problem.table.units
        levels = [BY_DRAW] * len(posterior.priors) + [DRAW] * len(posterior.latents)
        translation = Translation(problem, levels)
        self._tape = record(translation.circuit, {DRAW: translation.roots})
        self._inputs = Inputs(problem, Sources.of(translation, [self._tape]), 1, keep=True)

    def __call__(self, draws: Draws, chains: Integers, steps: Integers, units: Integers) -> Floats:
        """By unit and draw. A draw is given by its chain and its step, and units are in order."""
        lanes = min(LANES, -(-len(steps) // WIDTH) * WIDTH)
        result = np.empty((len(units), -(-len(steps) // lanes) * lanes))
        chains, steps = (np.resize(x, result.shape[1]) for x in (chains, steps))
        thetas, slot = draws.thetas[:, chains, steps], self._tape.outputs[DRAW].start
        for first in range(0, len(units), _BLOCK_UNITS):
            own = units[first : first + _BLOCK_UNITS]
            block = Sample(own, np.ones(len(own)), lanes)
            of_block = draws.latents[..., block.selector]
            for start in range(0, len(steps), lanes):
                part = slice(start, start + lanes)
                latents = of_block[draws.places[chains[part]], steps[part]].transpose(1, 2, 0)
                values = [*thetas[:, part], *latents]
                workspace, _ = self._inputs.run(self._tape, block, values, by_draw=True)
                result[first : first + len(own), part] = workspace.tables[Space.DRAWS][slot]
        return result

    def totals(self, thetas: Floats, threads: int) -> Floats:
        """Over the units of a model without latents, for each column of ``thetas``."""
        steps, units = np.arange(thetas.shape[1]), np.arange(self._units)
        draws = Draws.without_latents(thetas[:, None], len(units))

        def total(block: Integers) -> Floats:
            return self(draws, 0 * steps, steps, block).sum(axis=0)

        blocks = np.split(units, units[_BLOCK_UNITS::_BLOCK_UNITS])
        return np.sum(list(map_in_threads(total, blocks, threads)), axis=0)[: len(steps)]


def _placed(latents: Sequence[str]) -> tuple[list[Node], list[Node], Node]:
    """Each latent as mean + root·(standard), the inputs of that, and its log Jacobian."""
    means, log_scales, standard = (
        [graph.parameter(f'{name} {part}') for name in latents]
        for part in ('mean', 'log scale', 'standard')
    )
    pairs = ((i, j) for i in range(len(latents)) for j in range(i))
    slopes = {(i, j): graph.parameter(f'{latents[i]} on {latents[j]}') for i, j in pairs}
    values = [
        graph.add(
            means[i],
            graph.multiply(graph.exp(log_scales[i]), standard[i]),
            *(graph.multiply(slopes[i, j], standard[j]) for j in range(i)),
        )
        for i in range(len(latents))
    ]
    return values, [*means, *log_scales, *slopes.values(), *standard], graph.add(*log_scales)


def placement(means: Floats, roots: Floats) -> Floats:
    """Each unit's mean and lower triangular root, as the lines that ``Scores`` takes."""
    below = roots[:, *np.tril_indices(means.shape[1], -1)]
    return np.hstack([means, np.log(roots.diagonal(0, 1, 2)), below]).T


class Scores:
    """Each unit's part in the log posterior, the slopes of that for each input, and its latents.

    The inputs are the unbounded Betas, and lines: the ``placement``, then the standardised latents.
    """

    def __init__(self, posterior: Posterior) -> None:
        table, names = posterior.problem.table, posterior.problem.model.names
        latents, inputs, log_jacobian = _placed(posterior.latents)
        changes = {prior.parameter: prior.bounded for prior in posterior.priors}
        changes |= dict(zip(map(graph.parameter, posterior.latents), latents, strict=True))
        root = graph.rewrite(posterior.with_prior(posterior.problem.model.log_likelihood), changes)
        squares = graph.add(*(power(x, graph.constant(2)) for x in latents))
        root = graph.add(root, log_jacobian, graph.multiply(graph.constant(-0.5), squares))
        problem = posterior.problem.with_root(
            graph.outputs([root, *latents]), names=(*names, *(x.payload for x in inputs))
        )
        levels = [SCALAR] * len(names) + [UNIT] * len(inputs)
        translation = Translation(problem, levels)
        c, (value, *placed) = translation.circuit, translation.roots
        known = Derivatives(c, value, {}, table.rows / table.units).slopes
        slopes = [known.get(c.input(Source.PARAMETER, x, k), c.zero) for k, x in enumerate(levels)]
        self._tape = record(c, {UNIT: [value, *slopes, *placed]})
        self._inputs = Inputs(problem, Sources.of(translation, [self._tape]), 1, keep=False)
        self._all, slots = Sample.from_weights(problem.weights), self._tape.slots
        self._limits = np.cumsum([1 + len(names), len(inputs) - len(latents), len(latents)])
        #: What each function holds.
        self.bytes = 8 * (slots[Space.UNIT] * table.units + slots[Space.ROW] * table.rows)

    def function(self) -> Callable[[Floats, Floats], 'UnitScores']:
        """It has a workspace of its own, in which its result lasts until its next call."""
        workspace, _ = self._inputs.load(self._tape, self._all, Memory())
        outputs = workspace.tables[Space.UNIT][self._tape.outputs[UNIT]]
        result = UnitScores(*np.split(outputs, self._limits))

        places = np.array([(area, slot, x.key) for area, slot, x in self._tape.varying_inputs]).T
        _, scalar_slots, scalar_keys = places[:, places[0] == SCALARS]
        _, unit_slots, unit_keys = places[:, places[0] == Space.UNIT]
        unit_slots = unit_slots[np.argsort(unit_keys)]

        def at(betas: Floats, lines: Floats) -> UnitScores:
            # One copy for all the lines: NumPy hands the interpreter to another chain at each.
            workspace.tables[SCALARS][scalar_slots, 0] = betas[scalar_keys]
            workspace.tables[Space.UNIT][unit_slots] = lines
            workspace.run()
            return result

        return at


class UnitScores(NamedTuple):
    """The last axis is the units."""

    value_and_betas: Floats
    placement: Floats
    standard: Floats
    latents: Floats
