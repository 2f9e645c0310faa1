"""Compile JAX functions once each."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax

from biogeme_star.errors import StarError
from biogeme_star.threads import once

#: For a function that runs on a few rows only, compiling is all the cost.
QUICK = {'xla_backend_optimization_level': 0, 'xla_llvm_disable_expensive_passes': True}

# JAX's caches are not safe for two threads that trace at once ("Store occupied"). Tracing
# holds the interpreter anyway. The compiling that follows runs in parallel.
_tracing = threading.Lock()
_IMPORTED_BY = os.getpid()
#: The processes in which we have compiled. A forked child inherits the list.
_compiled_in: set[int] = set()


def is_forked() -> bool:
    """JAX's threads do not survive a fork, so it may wait for them for ever."""
    return os.getpid() != _IMPORTED_BY


class Compilations:
    """Compiled functions by name and shapes."""

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self._options = options
        self._compilers: dict[Hashable, Callable[[], Callable[..., Any]]] = {}

    def compiler(
        self, function: Callable[..., Any], *arguments: Any
    ) -> Callable[[], Callable[..., Any]]:
        """Trace now. The result compiles when it is first called, and lets other threads run."""
        if _compiled_in - {os.getpid()}:
            raise StarError(
                'This model needs JAX, which hangs in a process forked after it has run. Start '
                "the workers with joblib, or with multiprocessing.get_context('spawn')."
            )
        _compiled_in.add(os.getpid())
        key = function.__name__, tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
        if key not in self._compilers:
            with _tracing:
                if key not in self._compilers:
                    lowered = jax.jit(function).lower(*arguments)
                    self._compilers[key] = once(partial(lowered.compile, self._options))
        return self._compilers[key]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.compiler(function, *arguments)()(*arguments)
