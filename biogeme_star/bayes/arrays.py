"""The groups of the results. An array over rows or persons is worked out when it is read."""

import logging
from typing import Any

import arviz as az
import numpy as np
import xarray as xr
from biogeme.bayesian_estimation.bayesian_results import CHOICE_LABEL
from xarray.backends import BackendArray
from xarray.core import indexing

from biogeme_star.arrays import Floats, Integers
from biogeme_star.bayes.chains import Chains
from biogeme_star.bayes.kernels import Draws, Pointwise
from biogeme_star.bayes.posterior import PERSONS, ROWS, Posterior
from biogeme_star.host.version import INSTALLED

logger = logging.getLogger('biogeme.star')
STEPS = 'chain', 'draw'
Groups = dict[str, xr.Dataset]


def inference_data(groups: Groups) -> Any:
    """Biogeme 3.3.3 went over to ArviZ 1, which has no class of its own for this."""
    return az.InferenceData(**groups) if INSTALLED.micro < 3 else xr.DataTree.from_dict(groups)


def groups_of(idata: Any) -> Groups:
    if INSTALLED.micro < 3:
        return dict(idata.items())
    return {name: group.to_dataset() for name, group in idata.children.items()}


class _OnDemand(BackendArray):
    """By chain, draw and place. ``units`` has the unit of each place."""

    def __init__(self, pointwise: Pointwise, draws: Draws, units: Integers) -> None:
        self._pointwise, self._draws, self._units = pointwise, draws, units
        self.shape, self.dtype = (*draws.thetas.shape[1:], len(units)), np.dtype(np.float64)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._values)

    def _values(self, key: tuple[Any, ...]) -> Floats:
        parts = [np.arange(size)[own] for size, own in zip(self.shape, key, strict=True)]
        shape = sum(map(np.shape, parts), ())
        if 0 in shape:
            return np.empty(shape)
        chains, steps = (x.ravel() for x in np.meshgrid(*parts[:2], indexing='ij'))
        units, ranks = np.unique(wanted := np.ravel(self._units[parts[2]]), return_inverse=True)
        values = self._pointwise(self._draws, chains, steps, units)[:, : len(steps)]
        return (values if np.array_equal(units, wanted) else values[ranks]).T.reshape(shape)

    def __deepcopy__(self, _: object) -> '_OnDemand':
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._values((slice(None),) * 3),)


def origin_of(variable: Any) -> _OnDemand | None:
    """What works out a variable's values, unless they have been loaded, changed or sliced."""
    lazy = variable._data
    origin = lazy.array if isinstance(lazy, indexing.LazilyIndexedArray) else None
    is_whole = isinstance(origin, _OnDemand) and all(
        isinstance(x, slice) and x == slice(None) for x in lazy.key.tuple
    )
    return origin if is_whole else None


def _dataset(variables: dict[str, Any]) -> xr.Dataset:
    dataset = xr.Dataset(variables)
    return dataset.assign_coords({name: np.arange(size) for name, size in dataset.sizes.items()})


def _prior_draws(posterior: Posterior, count: int, rng: np.random.Generator) -> Draws:
    thetas = np.array([[prior.draw(count, rng)] for prior in posterior.priors])
    shape = 1, count, len(posterior.latents), posterior.problem.table.units
    return Draws(thetas, rng.standard_normal(shape), np.arange(1))


def groups_from(
    posterior: Posterior, chains: Chains, prior_count: int, rng: np.random.Generator
) -> Groups:
    """Those that Biogeme's results have. The last of the arrays is the log likelihood."""
    model, table = posterior.problem.model, posterior.problem.table
    rows = np.argsort(table.positions(np.arange(table.rows)))
    units = {ROWS: table.units_of(rows), PERSONS: np.arange(table.units)}
    kernels = {x.formula: Pointwise(posterior, x.formula) for x in posterior.arrays.values()}

    def of_draws(draws: Draws) -> xr.Dataset:
        variables: dict[str, Any] = {
            name: (STEPS, x) for name, x in zip(model.names, draws.thetas, strict=True)
        }
        for name, (formula, dimension) in posterior.arrays.items():
            values = _OnDemand(kernels[formula], draws, units[dimension])
            variables[name] = xr.Variable((*STEPS, dimension), indexing.LazilyIndexedArray(values))
        return _dataset(variables)

    assert posterior.problem.as_written is not None
    columns, last = posterior.problem.as_written[1].columns, list(posterior.arrays)[-1]
    groups = {'posterior': of_draws(chains.draws)}
    groups['log_likelihood'] = groups['posterior'][[last]].rename({last: CHOICE_LABEL})
    groups['sample_stats'] = _dataset({name: (STEPS, x) for name, x in chains.statistics.items()})
    groups['constant_data'] = _dataset(
        {name: (ROWS, x[rows]) for name, x in columns.items() if '/' not in name and name != ROWS}
    )
    try:
        groups |= (
            {'prior': of_draws(_prior_draws(posterior, prior_count, rng))} if prior_count else {}
        )
    # PyMC cannot draw from every prior, and Biogeme too then goes on without.
    except Exception as error:
        logger.warning('STAR: the results have no draws of the prior: %s', error)
    return groups
