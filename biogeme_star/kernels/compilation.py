"""Compile JAX functions once each."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

#: For a function that runs on a few rows only, compiling is all the cost.
QUICK = {'xla_backend_optimization_level': 0, 'xla_llvm_disable_expensive_passes': True}

# JAX's caches are not safe for two threads that trace at once ("Store occupied"). Tracing
# holds the interpreter anyway. The compiling that follows runs in parallel.
_tracing = threading.Lock()


def compile_for(
    function: Callable[..., Any], example: tuple[Any, ...], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """``function``, compiled for arguments with the shapes of ``example``."""
    with _tracing:
        lowered = jax.jit(function).lower(*example)
    return lowered.compile(options)


class Compilations:
    """Compiled functions by name and shapes. A thread that needs one under way waits for it."""

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self._options = options
        self._locks: dict[Hashable, threading.Lock] = {}
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = function.__name__, tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._compiled:
                self._compiled[key] = compile_for(function, arguments, self._options)
        return self._compiled[key](*arguments)
