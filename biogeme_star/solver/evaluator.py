"""The solver's access to an objective: it counts the work."""

from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Floats
from biogeme_star.data.blocks import Sample
from biogeme_star.kernels.base import Evaluation, Need, Objective
from biogeme_star.sampling.anchor import Anchored
from biogeme_star.sampling.schedules import Population
from biogeme_star.solver.step import parameter_scales

# A scale is at least this share of the data's. Rounding fakes about 1e-8 of it.
_LEAST_EFFECT = 1e-3
# A difference is taken as if a change of this share moved a unit's log likelihood by 1, at least.
_LEAST_SENSITIVITY = 1e-2


class Evaluator:
    """``magnitudes`` are the sizes of the data that the parameters multiply, or 0."""

    def __init__(
        self,
        objective: Objective,
        population: Population,
        bounds: tuple[Floats, Floats],
        magnitudes: Floats,
    ) -> None:
        self.objective, self.full = objective, population.full
        self.lower, self.upper = bounds
        self._least_scales = _LEAST_EFFECT * magnitudes * np.sqrt(self.full.weights.sum())
        self.mean_weight = float(self.full.weights.mean())
        self.epochs = self.hessian_epochs = 0.0
        self.total_row_weight = population.rows_per_unit * float(self.full.weights.sum())

    def scales(self, curvature: Floats) -> Floats:
        """The parameters' scales, each at least a small part of that of its data.

        The curvature of a variable that no alternative differs in is pure rounding. Scaled
        up, it would let the search chase rounding errors at absurd values.
        """
        return parameter_scales(curvature, self._least_scales)

    def count(self, sample: Sample, need: Need) -> None:
        draws = self.objective.draws(sample) / self.objective.problem.number_of_draws
        share = len(sample) / len(self.full) * draws
        self.epochs += share
        self.hessian_epochs += share * (Need.HESSIAN in need)

    def __call__(self, point: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        anchor = sample.anchor if isinstance(sample, Anchored) else None
        if anchor and point is anchor.point and Need.BHHH not in need:
            return anchor.corrected(point, anchor.reduced)
        self.count(sample, need)
        found = self.objective.evaluate(point, sample, need)
        return anchor.corrected(point, found) if anchor else found

    def with_differenced_hessian(self, point: Floats, evaluation: Evaluation) -> Evaluation:
        """Add a Hessian from differences of full-data gradients, taken within the bounds."""
        assert evaluation.bhhh is not None
        # A parameter's typical change is the one that moves a unit's log likelihood by 1.
        deviations = np.sqrt(evaluation.bhhh.diagonal() / self.full.weights.sum())
        widths = self.objective.precision ** (1 / 3) / np.maximum(
            deviations, _LEAST_SENSITIVITY / np.maximum(np.abs(point), 1)
        )
        hessian = np.zeros((len(point), len(point)))
        for k, shift in enumerate(np.diag(widths)):
            above = np.minimum(point + shift, self.upper)
            below = np.maximum(point - shift, self.lower)
            if above[k] > below[k]:
                change = self(above, self.full).gradient - self(below, self.full).gradient
                hessian[k] = change / (above[k] - below[k])
        return replace(evaluation, hessian=(hessian + hessian.T) / 2)
