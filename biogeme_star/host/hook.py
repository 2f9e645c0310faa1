"""Route Biogeme's entry points to STAR when it is asked for, and leave them alone otherwise."""

import copy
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
from biogeme.database import Database

from biogeme_star.algorithm import BY_NAME, StarNewton, star_newton
from biogeme_star.errors import OptionError
from biogeme_star.host.catalog import estimate_catalog
from biogeme_star.host.draws import lend_draws
from biogeme_star.host.estimate import estimate, quick_estimate, resume_bootstrap
from biogeme_star.host.results import as_star_results, saved_results
from biogeme_star.host.specification import remember_labels
from biogeme_star.host.validation import validate
from biogeme_star.solver.records import Status

logger = logging.getLogger('biogeme.star')

# Arguments of ``estimate`` that Biogeme still lets through, and ignores.
_OBSOLETE = ('recycle', 'bootstrap', 'algo_parameters', 'algoParameters')

_enabled: StarNewton | None = None
#: The algorithm of the call in progress, for the calls that Biogeme makes within it.
_inherited: ContextVar[StarNewton | None] = ContextVar('inherited', default=None)
#: The user's object during an assisted search, whose own objects forget its settings.
_searching: ContextVar[BIOGEME | None] = ContextVar('searching', default=None)


def _ours(algorithm: object) -> StarNewton | None:
    if algorithm is StarNewton:
        raise OptionError('StarNewton is a class: pass star_newton, or StarNewton(...).')
    if isinstance(algorithm, str):
        return BY_NAME.get(algorithm)
    return algorithm if isinstance(algorithm, StarNewton) else None


def enable(algorithm: StarNewton = star_newton) -> None:
    """Use STAR for every estimation in this process, until ``disable()``."""
    global _enabled
    if _ours(algorithm) is None:
        raise OptionError(
            f'enable() takes star_newton, star_bfgs or a StarNewton, not {algorithm!r}.'
        )
    _enabled = _ours(algorithm)


def disable() -> None:
    """Undo ``enable()``."""
    global _enabled
    _enabled = None


def _take_algorithm(biogeme: BIOGEME, kwargs: dict[str, Any]) -> StarNewton | None:
    """Our algorithm for this call, if any. Someone else's stays in ``kwargs``, for Biogeme."""
    requested = kwargs.pop('algorithm', None)
    if requested is None:
        return _inherited.get() or _enabled or BY_NAME.get(biogeme.optimization_algorithm)
    if _ours(requested) is None:
        kwargs['algorithm'] = requested
    return _ours(requested)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _route(name: str, ours: Callable[..., Any]) -> None:
    """Give a method an ``algorithm=`` argument. ``ours`` receives the others by name."""
    original = getattr(BIOGEME, name)
    signature = inspect.signature(original)

    @wraps(original)
    def method(self: BIOGEME, *args: Any, **kwargs: Any) -> Any:
        algorithm = _take_algorithm(self, kwargs)
        if algorithm is None:
            return original(self, *args, **kwargs)
        for obsolete in set(_OBSOLETE).intersection(kwargs).difference(signature.parameters):
            logger.warning('The argument %r of %s is obsolete, and is ignored.', obsolete, name)
            del kwargs[obsolete]
        arguments = signature.bind(self, *args, **kwargs).arguments
        del arguments['self']
        return ours(self, algorithm, **arguments.pop('kwargs', {}), **arguments)

    setattr(BIOGEME, name, method)


def _estimate(biogeme: BIOGEME, algorithm: StarNewton, recycle: bool = False, **rest: Any) -> Any:
    saved = saved_results(biogeme) if recycle else None
    return _stopping_a_search(saved or estimate(biogeme, algorithm, **rest))


def _quick_estimate(biogeme: BIOGEME, algorithm: StarNewton) -> Any:
    return _stopping_a_search(quick_estimate(biogeme, algorithm))


def _stopping_a_search(results: Any) -> Any:
    """Ctrl-C in an assisted search is meant for the search, not for one of its models."""
    cause = results.optimization_messages.get('Cause of termination')
    if _searching.get() is not None and cause == Status.INTERRUPTED.value:
        raise KeyboardInterrupt
    return results


def _route_estimate_or_load() -> None:
    original = BIOGEME.estimate_or_load

    def estimate_or_load(biogeme: BIOGEME, algorithm: StarNewton, **arguments: Any) -> Any:
        with _setting(_inherited, algorithm):
            return as_star_results(original(biogeme, **arguments))

    _route('estimate_or_load', estimate_or_load)


def _route_search(kind: type, name: str) -> None:
    original = getattr(kind, name)

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        algorithm = _take_algorithm(self.biogeme_object, kwargs)
        if algorithm is None:
            return original(self, *args, **kwargs)
        with _setting(_inherited, algorithm), _setting(_searching, self.biogeme_object):
            return original(self, *args, **kwargs)

    setattr(kind, name, method)


def _keep_settings_in_searches() -> None:
    original = BIOGEME.from_configuration_and_controller.__func__

    @wraps(original)
    def build(cls: type, *args: Any, **kwargs: Any) -> BIOGEME:
        parent = _searching.get()
        if parent is None:
            return original(cls, *args, **kwargs)
        # A copy, because the search switches the reports off.
        kwargs['parameters'] = copy.deepcopy(parent.biogeme_parameters)
        child = original(cls, *args, **kwargs)
        child.random_number_generators = parent.random_number_generators
        if parent.weight is not None:
            child.formulas[parent.weight_name] = parent.weight.deep_flat_copy()
        return child

    BIOGEME.from_configuration_and_controller = classmethod(build)


def _watch_labels_and_draws() -> None:
    reset_indices, model_elements = Database.reset_indices, BIOGEME.model_elements.fget

    @wraps(reset_indices)
    def reset(database: Database) -> None:
        remember_labels(database)
        reset_indices(database)

    @wraps(model_elements)
    def elements(biogeme: BIOGEME) -> Any:
        result = model_elements(biogeme)
        lend_draws(biogeme, result)
        return result

    Database.reset_indices = reset
    BIOGEME.model_elements = property(elements)


def _called_by_biogeme(**_: Any) -> NoReturn:
    raise OptionError(
        'optimization_algorithm names STAR, but the call asks for another algorithm. '
        'Remove one of the two.'
    )


def install() -> None:
    # Being listed makes a name valid in the constructor and in biogeme.toml.
    optimization.algorithms.update(dict.fromkeys(BY_NAME, _called_by_biogeme))
    _route('estimate', _estimate)
    _route('quick_estimate', _quick_estimate)
    _route('estimate_catalog', estimate_catalog)
    _route('validate', validate)
    _route('_bootstrap', resume_bootstrap)
    if hasattr(BIOGEME, 'estimate_or_load'):  # Since 3.3.3.
        _route_estimate_or_load()
    _route_search(AssistedSpecification, 'run')
    _route_search(ParetoPostProcessing, 'reestimate')
    _keep_settings_in_searches()
    _watch_labels_and_draws()
