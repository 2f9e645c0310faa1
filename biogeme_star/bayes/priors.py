"""The priors of Betas and the distributions of Draws, as Biogeme's PyMC model has them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from biogeme.draws import get_distribution
from biogeme.expressions import Beta, Draws
from pymc.distributions.shape_utils import change_dist_size
from scipy.special import logit
from scipy.stats import truncnorm

from biogeme_star import graph
from biogeme_star.arrays import Floats
from biogeme_star.bayes.pymc_graphs import UNCOMPILED, power, read_formula
from biogeme_star.errors import ModelError, NotApplicable
from biogeme_star.graph import Node, Op
from biogeme_star.graph.integrals import distributed


@dataclass(frozen=True)
class Prior:
    """The chains move on an unbounded scale: the log of the gap to a bound, or the log odds."""

    parameter: Node
    #: Up to a constant.
    log_density: Node
    lower: float
    upper: float
    #: Takes the number of draws and a generator.
    draw: Callable[[int, np.random.Generator], Floats]

    @property
    def bounded(self) -> Node:
        """The parameter's own value, where ``parameter`` stands for its unbounded one."""
        lower, upper, x = graph.constant(self.lower), graph.constant(self.upper), self.parameter
        if math.isinf(self.upper):
            return x if math.isinf(self.lower) else graph.add(lower, graph.exp(x))
        if math.isinf(self.lower):
            return graph.subtract(upper, graph.exp(x))
        width = graph.constant(self.upper - self.lower)
        return graph.add(lower, graph.multiply(width, Node(Op.LOGISTIC, (x,))))

    @property
    def log_jacobian(self) -> Node:
        """Of ``bounded``, in the parameter's own value and up to a constant."""
        bounds = ((self.lower, 1), (self.upper, -1))
        gaps = (
            graph.multiply(graph.constant(sign), graph.subtract(self.parameter, graph.constant(x)))
            for x, sign in bounds
            if math.isfinite(x)
        )
        return graph.add(*map(graph.log, gaps))

    def unbounded(self, value: float) -> tuple[float, float]:
        """The inverse of ``bounded``, and the slope of ``bounded`` there."""
        above, below, width = value - self.lower, self.upper - value, self.upper - self.lower
        if math.isinf(self.upper):
            return (value, 1) if math.isinf(self.lower) else (np.log(above), above)
        if math.isinf(self.lower):
            return np.log(below), -below
        return logit(above / width), above * below / width


@contextmanager
def _reading(what: str) -> Iterator[Callable[[Any], Any]]:
    """A PyMC model in which the user's code runs. It gives a check of the variable that it made."""

    def alone(variable: Any) -> Any:
        is_number = variable.ndim == 0 and variable.dtype.startswith('float')
        if model.free_RVs != [variable] or model.potentials or not is_number:
            raise NotImplementedError('it is not one continuous variable')
        return variable

    with pm.Model() as model:
        try:
            yield alone
        # If the code is at fault, Biogeme's own sampler will say so.
        except Exception as error:
            raise NotApplicable(f'we cannot read {what} ({error})') from error


def _drawn(variable: Any, count: int, rng: np.random.Generator) -> Floats:
    return pm.draw(change_dist_size(variable, count), random_seed=rng, mode=UNCOMPILED)


def _given_prior(beta: Beta) -> Prior:
    with _reading(f'the prior of {beta.name!r}') as alone:
        bounds = {'lower_bound': beta.lower_bound, 'upper_bound': beta.upper_bound}
        variable = alone(beta.prior(beta.name, initial_value=beta.init_value, **bounds))
        value, parameter, ends = pt.dscalar(), graph.parameter(beta.name), [-np.inf, np.inf]
        # As in Biogeme, the bounds count only as far as the function has used them.
        if transform := pm.modelcontext(None).rvs_to_transforms[variable]:
            limits = transform.backward(pt.constant(np.array(ends)), *variable.owner.inputs)
            with np.errstate(all='ignore'):
                ends = sorted(limits.eval(mode=UNCOMPILED).tolist())
        density = read_formula(pm.logp(variable, value), {value: parameter})
        return Prior(parameter, density, ends[0], ends[1], partial(_drawn, variable))


def prior_of(beta: Beta, lower: float, upper: float) -> Prior:
    if beta.prior is not None:
        return _given_prior(beta)
    mean, deviation, parameter = beta.init_value, beta.sigma_prior, graph.parameter(beta.name)
    if not (0 < deviation < math.inf and lower < upper):
        raise ModelError(
            f'{beta.name!r} needs a positive sigma_prior and two different bounds. It has '
            f'{deviation:g}, and the bounds {lower:g} and {upper:g}.'
        )

    def draw(count: int, rng: np.random.Generator) -> Floats:
        limits = (np.array([lower, upper]) - mean) / deviation
        return truncnorm.rvs(*limits, mean, deviation, count, random_state=rng)

    square = power(graph.subtract(parameter, graph.constant(mean)), graph.constant(2))
    density = graph.multiply(graph.constant(-0.5 / deviation**2), square)
    return Prior(parameter, density, lower, upper, draw)


def latent_variable(draws: Draws, normal: Node) -> Node:
    """What has the distribution of the draws, if ``normal`` is a standard normal variable."""
    with _reading(f'the distribution of {draws.name!r}') as alone:
        factory = get_distribution(draws.draw_type, draws.dict_of_distributions)
        if factory is pm.Normal:
            return normal
        variable, share = alone(factory(name=draws.name)), pt.dscalar()
        uniform = distributed(normal, 'UNIFORM')
        # PyMC writes a normal quantile with the inverse of erfc.
        inverse = graph.multiply(graph.constant(-math.sqrt(0.5)), normal)
        identities = {('Erfcinv', graph.multiply(graph.constant(2), uniform)): inverse}
        return read_formula(pm.icdf(variable, share), {share: uniform}, identities)
