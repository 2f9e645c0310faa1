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

from biogeme_star.algorithm import BY_NAME, StarNewton, star_newton
from biogeme_star.errors import OptionError
from biogeme_star.host import watchers
from biogeme_star.host.catalog import estimate_catalog
from biogeme_star.host.estimate import estimate, estimate_or_load, quick_estimate, resume_bootstrap
from biogeme_star.host.results import saved_results, was_refused
from biogeme_star.host.searches import for_a_search, keep_settings, searching
from biogeme_star.host.validation import validate

logger = logging.getLogger('biogeme.star')

# Arguments of ``estimate`` that Biogeme still lets through, and ignores.
_OBSOLETE = ('recycle', 'bootstrap', 'algo_parameters', 'algoParameters')

_enabled: StarNewton | None = None
#: The algorithm of the call in progress, for the calls that Biogeme makes within it.
_inherited: ContextVar[StarNewton | None] = ContextVar('inherited', default=None)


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
    return (saved_results(biogeme) if recycle else None) or estimate(biogeme, algorithm, **rest)


def _route_search(kind: type, name: str) -> None:
    original = getattr(kind, name)

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        algorithm = _take_algorithm(self.biogeme_object, kwargs)
        if algorithm is None:
            return original(self, *args, **kwargs)
        with _setting(_inherited, algorithm), _setting(searching, self.biogeme_object):
            found = original(self, *args, **kwargs)
        return {key: results for key, results in found.items() if not was_refused(results)}

    setattr(kind, name, method)


def _called_by_biogeme(**_: Any) -> NoReturn:
    raise OptionError(
        'optimization_algorithm names STAR, but the call asks for another algorithm. '
        'Remove one of the two.'
    )


def install() -> None:
    # Being listed makes a name valid in the constructor and in biogeme.toml.
    optimization.algorithms.update(dict.fromkeys(BY_NAME, _called_by_biogeme))
    _route('estimate', for_a_search(_estimate))
    _route('quick_estimate', for_a_search(quick_estimate))
    _route('estimate_catalog', estimate_catalog)
    _route('validate', validate)
    _route('_bootstrap', resume_bootstrap)
    if hasattr(BIOGEME, 'estimate_or_load'):  # Since 3.3.3.
        _route('estimate_or_load', for_a_search(estimate_or_load))
    _route_search(AssistedSpecification, 'run')
    _route_search(ParetoPostProcessing, 'reestimate')
    keep_settings()
    watchers.install()
