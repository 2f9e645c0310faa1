"""Compile JAX functions once each."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from biogeme_star.errors import StarError
from biogeme_star.threads import once

# JAX's caches are not safe for two threads that trace at once ("Store occupied"). Tracing
# holds the interpreter anyway. The compiling that follows runs in parallel.
_tracing = threading.Lock()
# Biogeme's import starts JAX's threads, which do not survive a fork.
_IMPORTED_BY = os.getpid()


class Compilations:
    """Compiled functions by name and shapes."""

    def __init__(self) -> None:
        self._compilers: dict[Hashable, Callable[[], Callable[..., Any]]] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Tracing holds a lock. Compiling lets other threads run."""
        if os.getpid() != _IMPORTED_BY:
            raise StarError(
                'This model needs JAX, which hangs in a forked process. Start '
                "the workers with joblib, or with multiprocessing.get_context('spawn')."
            )
        key = function.__name__, tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
        if key not in self._compilers:
            with _tracing:
                if key not in self._compilers:
                    lowered = jax.jit(function).lower(*arguments)
                    self._compilers[key] = once(lowered.compile)
        return self._compilers[key]()(*arguments)
