"""The solver's access to an objective: it counts the work."""

from dataclasses import replace

import numpy as np

from biogeme_star.arrays import Bounds, Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.likelihood.objective import Evaluation, Need, Objective
from biogeme_star.reduction.schedules import Population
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
        bounds: Bounds | None = None,
        magnitudes: Floats | None = None,
    ) -> None:
        problem, self.population = objective.problem, population
        magnitudes = problem.magnitudes if magnitudes is None else magnitudes
        self.objective, self.full = objective, population.full
        self.lower, self.upper = self.bounds = bounds or (problem.model.lower, problem.model.upper)
        self._least_scales = _LEAST_EFFECT * magnitudes * np.sqrt(self.full.weights.sum())
        self.mean_weight = float(self.full.weights.mean())
        self.epochs = self.hessian_epochs = 0.0

    def scales(self, curvature: Floats) -> Floats:
        """The parameters' scales, each at least a small part of that of its data.

        The curvature of a variable that no alternative differs in is pure rounding. Scaled
        up, it would let the search chase rounding errors at absurd values.
        """
        return parameter_scales(curvature, self._least_scales)

    def is_unbounded(self, direction: Floats) -> Mask:
        """For each parameter, whether no bound lies that way."""
        return np.isinf(np.where(direction > 0, self.upper, self.lower))

    def __call__(self, theta: Floats, sample: Sample, need: Need = Need.GRADIENT) -> Evaluation:
        draws = self.objective.draws(sample) / self.objective.problem.number_of_draws
        share = len(sample) / len(self.full) * draws
        self.epochs += share
        self.hessian_epochs += share * (Need.HESSIAN in need)
        return self.objective.evaluate(theta, sample, need)

    def with_differenced_hessian(self, theta: Floats, evaluation: Evaluation) -> Evaluation:
        """Add a Hessian from differences of full-data gradients, taken within the bounds."""
        deviations = evaluation.score_deviations(self.full.weights.sum())
        widths = self.objective.precision ** (1 / 3) / np.maximum(
            deviations, _LEAST_SENSITIVITY / np.maximum(np.abs(theta), 1)
        )
        hessian = np.zeros((len(theta), len(theta)))
        for k, shift in enumerate(np.diag(widths)):
            above = np.minimum(theta + shift, self.upper)
            below = np.maximum(theta - shift, self.lower)
            if above[k] > below[k]:
                change = self(above, self.full).gradient - self(below, self.full).gradient
                hessian[k] = change / (above[k] - below[k])
        return replace(evaluation, hessian=(hessian + hessian.T) / 2)
