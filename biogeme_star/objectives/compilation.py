"""Compile JAX functions once each, on threads of their own."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

#: For a function that runs on a few rows only, compiling is all the cost.
QUICK = {'xla_backend_optimization_level': 0, 'xla_llvm_disable_expensive_passes': True}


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
        """Compile ``function`` for arguments shaped like ``example()``, unless that is under way."""
        with self._lock:
            if key not in self._futures:
                pool = ThreadPoolExecutor(1)
                self._futures[key] = pool.submit(
                    lambda: jax.jit(function).lower(*example()).compile(options)
                )
                pool.shutdown(wait=False)
            return self._futures[key]
