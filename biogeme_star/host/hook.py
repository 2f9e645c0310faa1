"""Route Biogeme's entry points to STAR when it is asked for, and leave them alone otherwise."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NoReturn

from biogeme import optimization
from biogeme.assisted import AssistedSpecification, ParetoPostProcessing
from biogeme.biogeme import BIOGEME
from biogeme.jax_calculator import single_formula
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration

from biogeme_star.algorithm import BY_NAME, StarNewton
from biogeme_star.errors import OptionError
from biogeme_star.host import simulation, watchers
from biogeme_star.host.catalog import estimate_catalog
from biogeme_star.host.choice_sets import sample_and_merge
from biogeme_star.host.estimate import estimate, estimate_or_load, quick_estimate, resume_bootstrap
from biogeme_star.host.reports import use_our_tables
from biogeme_star.host.results import saved_results, was_refused
from biogeme_star.host.searches import for_a_search, keep_settings, searching
from biogeme_star.host.stability import on_our_kernels
from biogeme_star.host.switch import inherited, reach_workers, take_algorithm
from biogeme_star.host.validation import validate

logger = logging.getLogger('biogeme.star')

# Arguments of ``estimate`` that Biogeme still lets through, and ignores.
_OBSOLETE = ('recycle', 'bootstrap', 'algo_parameters', 'algoParameters')


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _route(name: str, ours: Callable[..., Any], follows: bool = False) -> None:
    """Give a method an ``algorithm=`` argument. ``ours`` receives the others by name.

    A method that ``follows`` an estimation takes that estimation's algorithm.
    """
    original = getattr(BIOGEME, name)
    signature = inspect.signature(original)

    @wraps(original)
    def method(self: BIOGEME, *args: Any, **kwargs: Any) -> Any:
        if follows:
            kwargs.setdefault('algorithm', vars(self).get('star_algorithm'))
        algorithm = take_algorithm(self, kwargs)
        if algorithm is None:
            if name in ('estimate', 'quick_estimate'):
                self.star_algorithm = None
            return original(self, *args, **kwargs)
        for obsolete in set(_OBSOLETE).intersection(kwargs).difference(signature.parameters):
            logger.warning('The argument %r of %s is obsolete, and is ignored.', obsolete, name)
            del kwargs[obsolete]
        arguments = signature.bind(self, *args, **kwargs).arguments
        del arguments['self']
        return ours(self, algorithm, **arguments.pop('kwargs', {}), **arguments)

    setattr(BIOGEME, name, method)


def _route_function(owner: Any, name: str, ours: Callable[..., Any]) -> None:
    """The same for what has no BIOGEME object. ``ours`` takes the algorithm first."""
    original = getattr(owner, name)

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        algorithm = take_algorithm(None, kwargs)
        return original(*args, **kwargs) if algorithm is None else ours(algorithm, *args, **kwargs)

    setattr(owner, name, function)


def _estimate(biogeme: BIOGEME, algorithm: StarNewton, recycle: bool = False, **rest: Any) -> Any:
    return (saved_results(biogeme) if recycle else None) or estimate(biogeme, algorithm, **rest)


def _route_search(kind: type, name: str) -> None:
    original = getattr(kind, name)

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        algorithm = take_algorithm(self.biogeme_object, kwargs)
        if algorithm is None:
            return original(self, *args, **kwargs)
        with _setting(inherited, algorithm), _setting(searching, self.biogeme_object):
            found = original(self, *args, **kwargs)
        return {key: results for key, results in found.items() if not was_refused(results)}

    setattr(kind, name, method)


def _called_by_biogeme(**_: Any) -> NoReturn:
    raise OptionError(
        'optimization_algorithm names STAR, but the call asks for another algorithm. '
        'Remove one of the two.'
    )


def _estimate_or_load_without_star(
    self: BIOGEME,
    yaml_file_name: str | None = None,
    starting_values: dict[str, float] | None = None,
    run_bootstrap: bool = False,
) -> NoReturn:
    raise OptionError('In Biogeme 3.3.2, estimate_or_load needs algorithm=star_newton.')


def install() -> None:
    # Being listed makes a name valid in the constructor and in biogeme.toml.
    optimization.algorithms.update(dict.fromkeys(BY_NAME, _called_by_biogeme))
    _route('estimate', for_a_search(_estimate))
    _route('quick_estimate', for_a_search(quick_estimate))
    _route('estimate_catalog', estimate_catalog)
    _route('validate', validate, follows=True)
    _route('_bootstrap', resume_bootstrap)
    if not hasattr(BIOGEME, 'estimate_or_load'):  # Since 3.3.3.
        BIOGEME.estimate_or_load = _estimate_or_load_without_star
    _route('estimate_or_load', for_a_search(estimate_or_load))
    _route_search(AssistedSpecification, 'run')
    _route_search(ParetoPostProcessing, 'reestimate')
    keep_settings()
    watchers.install()
    for name in ('simulate', 'confidence_intervals', 'calculate_init_likelihood'):
        _route(name, getattr(simulation, name), follows=True)
    if check := getattr(BIOGEME, 'check_monte_carlo_stability', None):  # Since 3.3.4.
        _route(check.__name__, on_our_kernels(check), follows=True)
    _route_function(
        single_formula, 'calculate_single_formula_from_expression', simulation.single_formula
    )
    _route_function(ChoiceSetsGeneration, 'sample_and_merge', sample_and_merge)
    use_our_tables()
    reach_workers()
