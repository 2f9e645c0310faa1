"""Which algorithm a call gets, in this process and in the worker processes that it starts."""

import multiprocessing.spawn
import pickle
import sys
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from biogeme.biogeme import BIOGEME
from biogeme.parameters import DEFAULT_FILE_NAME, Parameters
from joblib.externals.loky.backend import spawn as loky_spawn

from biogeme_star.algorithm import BY_NAME, StarNewton, star_newton
from biogeme_star.errors import OptionError

_enabled: StarNewton | None = None
#: The algorithm of the call in progress, for the calls that Biogeme makes within it.
inherited: ContextVar[StarNewton | None] = ContextVar('inherited', default=None)


def _ours(algorithm: object) -> StarNewton | None:
    if algorithm is StarNewton:
        raise OptionError('StarNewton is a class: pass star_newton, or StarNewton(...).')
    if isinstance(algorithm, str):
        return BY_NAME.get(algorithm)
    return algorithm if isinstance(algorithm, StarNewton) else None


def enable(algorithm: StarNewton = star_newton) -> None:
    """Use STAR for every model in this process and in its new workers, until ``disable()``."""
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


def is_enabled() -> bool:
    return _enabled is not None


def _of_the_folder() -> str:
    parameters = Parameters()
    if Path(DEFAULT_FILE_NAME).is_file():
        parameters.read_file(DEFAULT_FILE_NAME)
    return str(parameters.get_value('optimization_algorithm'))


def take_algorithm(biogeme: BIOGEME | None, kwargs: dict[str, Any]) -> StarNewton | None:
    """Our algorithm for this call, if any. Someone else's stays in ``kwargs``, for Biogeme.

    A call without a BIOGEME object follows biogeme.toml.
    """
    requested = kwargs.pop('algorithm', None)
    if requested is None:
        return (
            inherited.get()
            or _enabled
            or BY_NAME.get(_of_the_folder() if biogeme is None else biogeme.optimization_algorithm)
        )
    if _ours(requested) is None:
        kwargs['algorithm'] = requested
    return _ours(requested)


class _Enabling:
    """Calls ``enable`` where it is unpickled, which is before the worker has our import path."""

    def __reduce__(self) -> tuple[Any, ...]:
        call = pickle.dumps((enable, _enabled))
        code = 'import pickle, sys; sys.path[:] = path; f, x = pickle.loads(call); f(x)'
        return exec, (code, {'path': list(sys.path), 'call': call})


def _tell_workers(spawn: ModuleType) -> None:
    original = spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(*args: Any, **kwargs: Any) -> dict[str, Any]:
        extra = {'biogeme_star': _Enabling()} if is_enabled() else {}
        return {**original(*args, **kwargs), **extra}

    vars(spawn)['get_preparation_data'] = get_preparation_data


def reach_workers() -> None:
    """A forked worker inherits the setting. A spawned one is sent it, and ignores the key."""
    _tell_workers(multiprocessing.spawn)
    _tell_workers(loky_spawn)
