"""Which algorithm a call gets, in this process and in the worker processes that it starts."""

import pickle
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from biogeme.biogeme import BIOGEME
from biogeme.optimization import algorithms
from biogeme.parameters import DEFAULT_FILE_NAME

from biogeme_star.errors import OptionError
from biogeme_star.options import Method

#: Set by ``enable()``.
enabled: Method | None = None
#: The algorithm of the call in progress, for the calls that Biogeme makes within it.
inherited: ContextVar[Method | None] = ContextVar('inherited', default=None)


def method_of(algorithm: object) -> Method | None:
    """``None`` for someone else's algorithm, or for its name."""
    if isinstance(algorithm, type) and issubclass(algorithm, Method):
        raise OptionError('StarNewton is a class: pass star_newton, or StarNewton(...).')
    algorithm = algorithms.get(algorithm) if isinstance(algorithm, str) else algorithm
    return algorithm if isinstance(algorithm, Method) else None


def _of_the_folder() -> object:
    """Biogeme would not read the file for this call, so a fault in it must not matter."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = tomllib.loads(Path(DEFAULT_FILE_NAME).read_text(encoding='utf-8-sig'))
        return settings['Estimation']['optimization_algorithm']
    return None


def take_algorithm(biogeme: BIOGEME | None, kwargs: dict[str, Any]) -> Method | None:
    """Our algorithm for this call, if any. Someone else's stays in ``kwargs``, for Biogeme.

    A call without a BIOGEME object follows biogeme.toml.
    """
    if (requested := kwargs.pop('algorithm', None)) is None:
        named = _of_the_folder() if biogeme is None else biogeme.optimization_algorithm
        return inherited.get() or enabled or method_of(named)
    if method_of(requested) is None:
        kwargs['algorithm'] = requested
    return method_of(requested)


class _Enabling:
    """Calls ``enable`` where it is unpickled, which is before the worker has our import path."""

    def __reduce__(self) -> tuple[Any, ...]:
        code = 'import pickle, sys; sys.path[:] = path; import biogeme_star; '
        code += 'biogeme_star.enable(pickle.loads(method))'
        return exec, (code, {'path': list(sys.path), 'method': pickle.dumps(enabled)})


def tell_worker(original: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
    """A forked worker inherits the setting. A spawned one is sent it, and ignores the key."""
    return original(*args, **kwargs) | ({'biogeme_star': _Enabling()} if enabled else {})
