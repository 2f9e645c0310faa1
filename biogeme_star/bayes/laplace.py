"""A normal approximation around the posterior's mode. It only shapes the moves of exact chains."""

from dataclasses import dataclass, replace

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.bayes.kernels import Scores, placement
from biogeme_star.bayes.posterior import Posterior
from biogeme_star.data.blocks import Sample
from biogeme_star.data.problem import Problem
from biogeme_star.errors import NotApplicable
from biogeme_star.graph import Node, Op
from biogeme_star.reduction.points import first_survey
from biogeme_star.solver.fit import Estimator, Options
from biogeme_star.solver.step import definite, parameter_scales
from biogeme_star.studies.resampling import uninterrupted
from biogeme_star.studies.starts import best_fit
from biogeme_star.threads import single_threaded_blas

# A start on a bound moves in by this change of a typical utility, and by this share of the range.
_INSIDE = 0.1
# Another mode within this of the highest log density may hold a hundredth of the posterior.
_RIVAL_GAP = 4.6
# A unit's regression takes this many batches of draws, each with more draws than regressors.
_BATCHES, _EXTRA_DRAWS = 8, 24
# With more latents, the entries below a root's diagonal stay fixed, or moving them would cost more
# than the likelihood does.
_MOST_CORRELATED = 10


@dataclass(frozen=True, eq=False)
class Laplace:
    """The unbounded Betas are about centre + root·v, for a standard normal v."""

    centre: Floats
    root: Floats
    #: Where each unit's latents lie at the centre, and how its first lines move with v.
    placement: Floats
    drift: Floats
    #: How much lower the log density is at another mode that matters, if one was found.
    rival_gap: float | None


def _marginal(posterior: Posterior, start: Floats) -> Problem:
    """The log posterior of the Betas alone, as the log likelihood of a model."""
    draws = {graph.parameter(name): Node(Op.DRAW, payload=name) for name in posterior.latents}

    def integrated(root: Node) -> Node:
        mean = Node(Op.MONTE_CARLO, (graph.exp(graph.rewrite(root, draws)),))
        return posterior.with_prior(graph.log(mean) if draws else root)

    problem, priors = posterior.problem, posterior.priors
    assert problem.as_written is not None
    lower, upper = np.array([(prior.lower, prior.upper) for prior in priors]).T
    magnitudes = posterior.with_latents(problem.model.log_likelihood).magnitudes[: len(priors)]
    margin = _INSIDE * np.minimum(1 / np.maximum(magnitudes, 1), upper - lower)
    start = np.select([start <= lower, start >= upper], [lower + margin, upper - margin], start)
    changes = {'initial': start, 'lower': lower, 'upper': upper}
    root, (written, table) = integrated(problem.model.log_likelihood), problem.as_written
    problem = problem.with_root(root, random_variables=posterior.latents, **changes)
    return replace(problem, as_written=(integrated(written), table))


def _drift(scores: Scores, betas: Floats, placed: Floats, size: int) -> Floats:
    """By line of the placement, unit and Beta: how the posterior of a unit follows the Betas.

    That is minus the regression of the scores for the Betas on those for the placement. With it,
    the standardised latents say next to nothing about the Betas, which can then move freely.
    """
    at, rng, units = scores.function(), np.random.default_rng(0), placed.shape[1]
    lines = len(placed) if size <= _MOST_CORRELATED else 2 * size
    batch = np.empty((lines + _EXTRA_DRAWS, lines + len(betas), units))
    products = np.zeros((units, lines, batch.shape[1]))
    for _ in range(_BATCHES):
        for own in batch:
            found = at(betas, np.vstack([placed, rng.standard_normal((size, units))]))
            own[:lines], own[lines:] = found.placement[:lines], found.value_and_betas[1:]
        centred = np.nan_to_num(batch - batch.mean(axis=0), posinf=0, neginf=0).T.copy()
        products += centred[:, :lines] @ centred.transpose(0, 2, 1)
    slopes = np.linalg.pinv(products[..., :lines], hermitian=True) @ products[..., lines:]
    return -slopes.transpose(1, 0, 2)


def approximate(posterior: Posterior, start: Floats, options: Options) -> Laplace:
    settings = replace(options.settings, second_derivatives='analytical')
    estimator = Estimator(_marginal(posterior, start), replace(options, settings=settings))
    if reason := estimator.selection.reason:
        raise NotApplicable(reason)
    fit, optima = best_fit(estimator, estimator.problem.model.initial)
    if reason := uninterrupted(fit).reason:
        raise NotApplicable(reason)
    theta, hessian = fit.solution.theta, fit.solution.evaluation.hessian
    assert hessian is not None
    pairs = zip(posterior.priors, theta, strict=True)
    centre, slopes = np.array([prior.unbounded(value) for prior, value in pairs]).T
    precision = -hessian * np.outer(slopes, slopes)
    if not np.isfinite(precision).all():
        raise NotApplicable('the posterior has no finite curvature at its mode')
    scales = parameter_scales(precision)
    values, vectors = definite(precision / scales / scales[:, None])
    root = vectors / np.sqrt(values) @ vectors.T / scales[:, None]
    gaps = [fit.value - each.value for each in optima.ranked()[1:]] if optima else []
    rival_gap = min((gap for gap in gaps if gap < _RIVAL_GAP), default=None)
    placed = np.zeros((0, posterior.problem.table.units))
    drift = np.zeros((*placed.shape, len(theta)))
    if size := len(posterior.latents):
        with single_threaded_blas(), np.errstate(all='ignore'):
            everyone = Sample.from_weights(posterior.problem.weights)
            points = first_survey(estimator.selection.objective, theta, everyone).fitted()
            placed = placement(points.means[:, 0], points.roots[:, 0])
            drift = _drift(Scores(posterior), centre, placed, size) @ root
    return Laplace(centre, root, placed, np.ascontiguousarray(drift), rival_gap)
