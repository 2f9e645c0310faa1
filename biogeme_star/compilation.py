"""Compile JAX functions once each, on threads of their own."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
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
    """Compiled functions by key. Several compile at once while the caller works on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[Hashable, Future[Callable[..., Any]]] = {}

    def start(
        self,
        key: Hashable,
        function: Callable[..., Any],
        example: Callable[[], tuple[Any, ...]],
        options: dict[str, Any] | None = None,
    ) -> Future[Callable[..., Any]]:
        """Begin to compile ``function``, unless that is done or under way."""
        with self._lock:
            if key not in self._futures:
                pool = ThreadPoolExecutor(1)
                self._futures[key] = pool.submit(compile_for, function, example(), options)
                pool.shutdown(wait=False)
            return self._futures[key]
