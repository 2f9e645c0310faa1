"""Biogeme's ``check_monte_carlo_stability`` (since 3.3.4), with our draws and kernels.

Biogeme still plans the evaluations, judges them and writes the reports.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME

from biogeme_star.data.blocks import Sample
from biogeme_star.draws.generators import NativeType
from biogeme_star.draws.sobol import SOBOL_TYPES
from biogeme_star.host.read.draws import generate_draws
from biogeme_star.host.read.specification import read_options, read_problem
from biogeme_star.host.routing import routed
from biogeme_star.likelihood.selection import Selection
from biogeme_star.options import Method


def _method(kind: str) -> str:
    """In the words of Biogeme's report."""
    if (native := NativeType.named(kind)) is None:
        return 'fresh_user_defined_design'
    return 'randomized_halton_modulo_one_shift' if native.halton_base else 'fresh_native_design'


class _Elements:
    """What the check reads of Biogeme's model elements, which would flatten a panel."""

    def __init__(self, biogeme: BIOGEME, algorithm: Method) -> None:
        self._biogeme, self._algorithm = biogeme, algorithm
        self._problem = replace(
            read_problem(biogeme, replace(algorithm, integration='draws')), draws={}
        )
        self._selection: Selection | None = None
        model = self._problem.model
        self._draws_management = 'none to lend'
        self.expressions_registry = SimpleNamespace(
            requires_draws=bool(model.draw_types),
            draw_types=model.draw_types.copy,
            draws_names=list(model.draw_types),
            free_betas_names=list(model.names),
        )

    def evaluate(self, values: dict[str, float], task: dict[str, Any]) -> dict[str, Any]:
        problem, types = self._problem, self._problem.model.draw_types
        # Only the draws change between tasks, so one compiled objective serves them all.
        problem.draws.clear()
        state = np.random.get_state()  # noqa: NPY002 - as Biogeme seeds each task
        np.random.seed(task['seed'])  # noqa: NPY002
        try:
            shape = problem.table.units, int(task['draw_count'])
            problem.draws.update(generate_draws(self._biogeme, types, shape, rotated=True).values)
        finally:
            np.random.set_state(state)  # noqa: NPY002
        theta = np.array([values[name] for name in problem.model.names])
        options = read_options(self._biogeme, self._algorithm)
        if self._selection is None:
            self._selection = Selection(
                problem, self._algorithm.evaluator == 'auto', options.threads
            )
            self._selection.confirm(self._selection.objective, theta)
        objective = self._selection.objective
        if (build := objective.builder) is not None:
            objective = build(problem, options.threads)
        found = objective.evaluate(theta, Sample.from_weights(problem.weights))
        own = {kind for kind in types.values() if not NativeType.named(kind)}.difference(
            SOBOL_TYPES
        )
        return {
            'objective': found.value,
            'gradient': found.gradient.tolist(),
            'draw_design_methods': {name: _method(kind) for name, kind in types.items()},
            'limitations': [
                f"{kind} draws are fresh only if they follow NumPy's seed." for kind in sorted(own)
            ],
        }


def evaluator(original: Callable[..., Any], model_elements: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(model_elements, _Elements):
        return partial(model_elements.evaluate, kwargs['estimated_parameters'])
    return original(model_elements, *args, **kwargs)


def check(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def on_our_kernels(biogeme: BIOGEME, algorithm: Method, **arguments: Any) -> Any:
        stand_in = copy.copy(biogeme)
        stand_in.use_flatten_database = True
        stand_in._model_elements = _Elements(biogeme, algorithm)
        return original(stand_in, **arguments)

    return routed(on_our_kernels, follows=True)(original, *args, **kwargs)
