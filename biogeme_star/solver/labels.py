"""Give a fit the signs and the class labels of another fit of the same model."""

from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers, Mask, any_of
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node, Op
from biogeme_star.graph.landscape import share_parameters
from biogeme_star.graph.numeric import Program
from biogeme_star.graph.symmetry import latent_classes, sign_symmetries

# A random term is symmetric if its quantiles mirror each other within this share of their range.
_ASYMMETRY, _QUANTILES, _SAMPLED_DRAWS = 0.1, np.linspace(0.05, 0.95, 7), 10_000
# Two classes are one if no parameter differs by this many of its errors, with the others held.
# A search stops within about 0.01 of them, and distinct classes are several apart.
_COINCIDING = 0.1


class Labels:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def _is_symmetric(self, term: Node) -> bool:
        if not term.kinds.isdisjoint(graph.INTEGRALS | {Op.SHIFT, Op.DERIVE, Op.PANEL_SUM}):
            return False
        draws, each = self._problem.draws, min(self._problem.number_of_draws, _SAMPLED_DRAWS)
        units = min(self._problem.table.units, _SAMPLED_DRAWS // each)
        normal = np.random.default_rng(0).standard_normal
        known = {
            leaf: draws[leaf.payload].of(slice(units), each)
            if leaf.payload in draws
            else normal((units, each))
            for leaf in graph.find([term], Op.DRAW, Op.RANDOM_VARIABLE)
        }
        quantiles = np.quantile(Program([term])(known)[0], _QUANTILES)
        return bool(np.abs(quantiles + quantiles[::-1]).max() <= _ASYMMETRY * np.ptp(quantiles))

    @cached_property
    def sign_groups(self) -> list[Mask]:
        model = self._problem.model
        groups = sign_symmetries(model.log_likelihood, self._is_symmetric)
        return [np.isin(model.names, list(names)) for names in groups]

    @cached_property
    def signless(self) -> Mask:
        return any_of(self.sign_groups, len(self._problem.model.names))

    @cached_property
    def classes(self) -> list[Integers]:
        """For each set of interchangeable classes, their parameters by class and by role."""
        model, tables = self._problem.model, []
        for classes in latent_classes(model.log_likelihood):
            for roles in dict.fromkeys(frozenset(own) for own in classes if own):
                alike = [own for own in classes if own.keys() == roles]
                if len(alike) > 1:
                    positions = [
                        [model.names.index(own[role]) for role in alike[0]] for own in alike
                    ]
                    tables.append(np.array(positions))
        return tables

    def coinciding(self, theta: Floats, scales: Floats) -> Mask:
        """The parameters of classes that are really one, and the shares that split it.

        Any split fits as well, and the classes' own errors depend on which one was reached.
        """
        model, found = self._problem.model, np.zeros(len(theta), dtype=bool)
        for one, other in (pair for table in self.classes for pair in combinations(table, 2)):
            gaps = np.abs(theta[one] - theta[other]) * np.maximum(scales[one], scales[other])
            if (gaps < _COINCIDING).all():
                found[one] = found[other] = True
                found |= np.isin(model.names, list(share_parameters(model.log_likelihood)))
        return found

    def with_signs_of(self, reference: Floats, theta: Floats, scales: Floats) -> Floats:
        """The mirror image that is nearest. It is the estimate for mirrored draws."""
        model = self._problem.model
        for group in self.sign_groups:
            mirrored = np.where(group, -theta, theta)
            allowed = ((model.lower <= mirrored) & (mirrored <= model.upper)).all()
            if allowed and (theta * reference * scales**2)[group].sum() < 0:
                theta = mirrored
        return theta

    def with_classes_of(self, reference: Floats, theta: Floats, scales: Floats) -> Floats | None:
        """``reference`` with the point's nearest class in each place, or ``None`` if none moved."""
        result, moved = reference.copy(), False
        ours, theirs = (np.where(self.signless, np.abs(x), x) for x in (reference, theta))
        for table in self.classes:
            gaps = (ours[table][:, None] - theirs[table][None]) * scales[table].mean(axis=0)
            nearest = linear_sum_assignment((gaps**2).sum(axis=2))[1]
            result[table] = theta[table[nearest]]
            moved |= (nearest != np.arange(len(table))).any()
        return result if moved else None
