"""Biogeme's own draws, number for number, in less time and memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import psutil
from biogeme.biogeme import BIOGEME
from biogeme.draws import DrawsManagement
from biogeme.draws.factory import DrawFactory
from biogeme.draws.generators import (
    get_halton_draws,
    get_latin_hypercube_draws,
    get_normal_wichura_draws,
    get_uniform,
)
from biogeme.model_elements import ModelElements
from joblib import cpu_count

from biogeme_star.arrays import Floats
from biogeme_star.errors import ModelError
from biogeme_star.threads import map_in_threads

Generator = Callable[[int, int], Floats]

# The uniform numbers behind Biogeme's normal draws.
_UNIFORM_SOURCES: dict[str, Generator] = {
    'NORMAL': get_uniform,
    'NORMAL_HALTON2': partial(get_halton_draws, base=2, skip=10),
    'NORMAL_HALTON3': partial(get_halton_draws, base=3, skip=10),
    'NORMAL_HALTON5': partial(get_halton_draws, base=5, skip=10),
    'NORMAL_MLHS': get_latin_hypercube_draws,
}
_CHUNK = 2**16
# Generators need about this many arrays of the size of their result while they work.
_SPARE_ARRAYS = 2


@dataclass(frozen=True, eq=False)
class KeptDraws:
    """The draws of the latest estimation. They live on the BIOGEME object, as its own do."""

    values: dict[str, Floats]
    types: dict[str, str]
    shape: tuple[int, int]
    duration: timedelta


def kept_draws(biogeme: BIOGEME) -> KeptDraws | None:
    kept: KeptDraws | None = vars(biogeme).get('star_draws')
    return kept


def _normal(source: Generator, units: int, count: int) -> Floats:
    """Biogeme's transformation is several times faster on pieces that fit in the cache."""
    numbers = source(units, count).ravel()

    def transform(start: int) -> None:
        piece = numbers[start : start + _CHUNK]
        piece[:] = get_normal_wichura_draws(1, len(piece), uniform_numbers=piece.copy())[0]

    list(map_in_threads(transform, range(0, len(numbers), _CHUNK), cpu_count()))
    return numbers.reshape(units, count)


def _generate(factory: DrawFactory, name: str, kind: str, units: int, count: int) -> Floats:
    plain = kind.upper().removesuffix('_ANTI')
    if kind.upper() in _UNIFORM_SOURCES:
        return _normal(_UNIFORM_SOURCES[plain], units, count)
    if kind.upper() in ('NORMAL_ANTI', 'NORMAL_MLHS_ANTI') and count % 2 == 0:
        half = _normal(_UNIFORM_SOURCES[plain], units, count // 2)
        return np.concatenate([half, -half], axis=1)
    values = np.asarray(factory.get_generator(kind, name)(units, count), dtype=np.float64)
    if values.shape != (units, count):
        raise ModelError(
            f'The {kind} draws for {name!r} have the shape {values.shape}, not {(units, count)}.'
        )
    if not np.isfinite(values.sum()):
        raise ModelError(f'The {kind} draws for {name!r} are not all finite numbers.')
    return np.ascontiguousarray(values)


def _check_memory(variables: int, units: int, count: int) -> None:
    available = psutil.virtual_memory().available
    per_draw = 8 * units * (variables + _SPARE_ARRAYS)
    if count * per_draw > available:
        raise ModelError(
            f'{count} draws of {variables} variables for {units} observations or persons need '
            f'{count * per_draw / 1e9:.1f} GB, and {available / 1e9:.1f} GB are free. '
            f'At most number_of_draws={available // per_draw} would fit.'
        )


def generate_draws(biogeme: BIOGEME, types: dict[str, str], units: int) -> dict[str, Floats]:
    """Draws of shape (units, number of draws) by name, from NumPy's global stream."""
    if not types:
        return {}
    shape = units, int(biogeme.number_of_draws)
    kept = kept_draws(biogeme)
    if kept is None or (list(kept.types.items()), kept.shape) != (list(types.items()), shape):
        _check_memory(len(types), *shape)
        began = time.perf_counter()
        factory = DrawFactory(biogeme.random_number_generators)
        values = {name: _generate(factory, name, kind, *shape) for name, kind in types.items()}
        duration = timedelta(seconds=time.perf_counter() - began)
        kept = biogeme.star_draws = KeptDraws(values, types, shape, duration)
    return kept.values


def lend_draws(biogeme: BIOGEME, elements: ModelElements) -> None:
    """Let Biogeme simulate with the draws of the estimation, as it does after its own."""
    kept = kept_draws(biogeme)
    if kept is None or elements._draws_management is not None:
        return
    if (elements.sample_size, elements.number_of_draws) != kept.shape:
        return
    names = elements.expressions_registry.draws_names
    if elements.expressions_registry.draw_types() == kept.types:
        management = DrawsManagement(*kept.shape, biogeme.random_number_generators)
        management.draws = np.stack([kept.values[name] for name in names], axis=-1)
        management.draw_types = kept.types
        elements._draws_management = management
