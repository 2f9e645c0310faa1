"""Biogeme's own draws, number for number, in less time and memory."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, cached_property, partial

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.draws import DrawsManagement
from biogeme.draws.factory import DrawFactory, DrawSpec
from biogeme.draws.management import LOW_NUMBER_OF_DRAWS
from biogeme.model_elements import ModelElements
from joblib import cpu_count

from biogeme_star.arrays import Floats
from biogeme_star.draws.generators import NativeType, stored
from biogeme_star.draws.sobol import SOBOL_TYPES, SobolSequence
from biogeme_star.draws.sources import Draws, StoredDraws
from biogeme_star.errors import ModelError
from biogeme_star.memory import available_memory

logger = logging.getLogger('biogeme.star')

# Draws are kept in memory up to this size and this share of what is free. Beyond, they are made
# again for each block, in a few nanoseconds each.
_MOST_STORED_BYTES, _MOST_STORED_SHARE = 6e8, 0.5
# A user's generator needs about this many more arrays of the size of its result while it works.
_SPARE_ARRAYS = 2


@dataclass(frozen=True, eq=False)
class KeptDraws:
    """Draws that live on the BIOGEME object, as its own do.

    Biogeme's evaluator keeps the first that it gets, for every estimation. Its model elements,
    which simulate and validate, are built anew by each estimation, and then get new draws
    unless the evaluator is built with them.
    """

    values: dict[str, Draws]
    types: dict[str, str]
    shape: tuple[int, int]
    duration: timedelta

    def suit(self, types: dict[str, str], shape: tuple[int, int]) -> bool:
        return (list(self.types.items()), self.shape) == (list(types.items()), shape)


def _sobol_names(factory: DrawFactory, types: dict[str, str]) -> list[str]:
    """A generator of the user's own keeps its name."""
    ours = set(SOBOL_TYPES).difference(factory.user_generators)
    return [name for name, kind in types.items() if kind.upper() in ours]


def distributions(biogeme: BIOGEME, types: dict[str, str]) -> dict[str, str]:
    """NORMAL, UNIFORM or UNIFORMSYM for each name, except for those of a user's own generator."""
    sobol = _sobol_names(DrawFactory(biogeme.random_number_generators), types)
    known = [name for name, kind in types.items() if name in sobol or NativeType.named(kind)]
    return {name: types[name].upper().partition('_')[0] for name in known}


def with_sobol(
    original: Callable[..., list[DrawSpec]],
    self: DrawFactory,
    draw_types: dict[str, str],
    variable_names: list[str],
) -> list[DrawSpec]:
    """Biogeme's generators are not told a variable's name, which the dimension depends on."""
    ours = _sobol_names(self, draw_types)
    sequence = cache(partial(SobolSequence, ours))

    def generate(name: str, units: int, count: int) -> Floats:
        return sequence((units, count)).draws(name, draw_types[name]).of(slice(None))

    return [
        DrawSpec(name, draw_types[name], partial(generate, name))
        if name in ours
        else original(self, draw_types, [name])[0]
        for name in variable_names
    ]


def _from_generator(factory: DrawFactory, name: str, kind: str, shape: tuple[int, int]) -> Draws:
    values = np.asarray(factory.get_generator(kind, name)(*shape), dtype=np.float64)
    if values.shape != shape:
        raise ModelError(
            f'The {kind} draws for {name!r} have the shape {values.shape}, not {shape}.'
        )
    if not np.isfinite(values.sum()):
        raise ModelError(f'The {kind} draws for {name!r} are not all finite numbers.')
    return StoredDraws(values)


def _check_memory(kinds: list[str], shape: tuple[int, int], available: int) -> None:
    """Of the draws that can only be made all at once."""
    natives = {kind: NativeType.named(kind) for kind in kinds}
    whole = [kind for kind in kinds if (own := natives[kind]) is None or not own.is_streamable]
    spare = _SPARE_ARRAYS * (None in natives.values())
    per_draw = 8 * shape[0] * (len(whole) + spare)
    if shape[1] * per_draw > available:
        raise ModelError(
            f'{shape[1]} {whole[0]} draws for {shape[0]} observations or persons must be made all '
            f'at once, in {shape[1] * per_draw / 1e9:.1f} GB, '
            f'and {available / 1e9:.1f} GB are free. '
            f'At most number_of_draws={available // per_draw} would fit. Sobol, Halton and '
            'pseudo-random draws, such as NORMAL_SOBOL, are made block by block in any number.'
        )


def generate_draws(
    biogeme: BIOGEME, types: dict[str, str], shape: tuple[int, int], rotated: bool = False
) -> KeptDraws:
    """Biogeme's draws by name. NumPy's global stream moves on as it does under Biogeme.

    ``rotated`` is for Biogeme's check of the draws, which makes Halton's random.
    """
    available = available_memory()
    factory = DrawFactory(biogeme.random_number_generators)
    sobol_names = _sobol_names(factory, types)
    _check_memory(
        [kind for name, kind in types.items() if name not in sobol_names], shape, available
    )
    if shape[1] <= LOW_NUMBER_OF_DRAWS and not rotated:
        logger.warning(
            'The number of draws (%d) is low. The results may not be meaningful.', shape[1]
        )
    size = 8 * len(types) * shape[0] * shape[1]
    in_memory = size <= min(_MOST_STORED_BYTES, _MOST_STORED_SHARE * available) and not rotated
    began, threads = time.perf_counter(), int(biogeme.number_of_threads) or cpu_count()
    sobol, values = SobolSequence(sobol_names, shape), {}
    for name, kind in types.items():
        if name in sobol_names:
            draws = sobol.draws(name, kind)
            values[name] = stored(draws, threads) if in_memory else draws
        elif (native := NativeType.named(kind)) is not None:
            values[name] = replace(native, is_rotated=rotated).draws(shape, in_memory, threads)
        else:
            values[name] = _from_generator(factory, name, kind, shape)
    return KeptDraws(values, types, shape, timedelta(seconds=time.perf_counter() - began))


def held_by(elements: ModelElements | None) -> KeptDraws | None:
    """The draws that Biogeme has made or been lent, if any."""
    if elements is None or (own := elements._draws_management) is None:
        return None
    if isinstance(own, _LentDraws):
        return own.kept
    if own.draws is None:
        return None
    values: dict[str, Draws] = {
        name: StoredDraws(np.asarray(own.draws[..., k], dtype=np.float64))
        for k, name in enumerate(elements.expressions_registry.draws_names)
    }
    return KeptDraws(values, own.draw_types, own.draws.shape[:2], own.processing_time)


def _shape(biogeme: BIOGEME, units: int) -> tuple[int, int]:
    return units, int(biogeme.number_of_draws)


def _of_the_evaluator(biogeme: BIOGEME, types: dict[str, str], units: int) -> KeptDraws | None:
    evaluator = biogeme._function_evaluator
    candidates = vars(biogeme).get('star_draws'), evaluator and held_by(evaluator.model_elements)
    return next((k for k in candidates if k and k.suit(types, _shape(biogeme, units))), None)


def estimation_draws(biogeme: BIOGEME, types: dict[str, str], units: int) -> dict[str, Draws]:
    if not types:
        return {}
    earlier, shape = _of_the_evaluator(biogeme, types, units), _shape(biogeme, units)
    kept = biogeme.star_draws = earlier or generate_draws(biogeme, types, shape)
    is_new = earlier is None or all('HALTON' in kind.upper() for kind in types.values())
    biogeme.star_simulation_draws = kept if is_new else generate_draws(biogeme, types, shape)
    return kept.values


def simulation_draws(biogeme: BIOGEME, types: dict[str, str], units: int) -> dict[str, Draws]:
    if not types:
        return {}
    shape = _shape(biogeme, units)
    candidates = held_by(biogeme._model_elements), vars(biogeme).get('star_simulation_draws')
    kept = next((k for k in candidates if k and k.suit(types, shape)), None)
    kept = biogeme.star_simulation_draws = kept or generate_draws(biogeme, types, shape)
    return kept.values


def evaluator_draws(biogeme: BIOGEME, types: dict[str, str], units: int) -> dict[str, Draws]:
    """Those of ``calculate_init_likelihood``, which a later estimation then keeps."""
    if not types:
        return {}
    if (kept := _of_the_evaluator(biogeme, types, units)) is None:
        simulation_draws(biogeme, types, units)
        kept = biogeme.star_draws = biogeme.star_simulation_draws
    return kept.values


def with_our_draws(original: Callable[..., ModelElements], biogeme: BIOGEME) -> ModelElements:
    """Let Biogeme simulate with the draws that it would have after its own estimation."""
    elements, kept = original(biogeme), vars(biogeme).get('star_simulation_draws')
    if kept is not None and elements._draws_management is None:
        registry, shape = elements.expressions_registry, _shape(biogeme, elements.sample_size)
        if shape == kept.shape and registry.draw_types() == kept.types:
            lent = elements._draws_management = _LentDraws(*shape, biogeme.random_number_generators)
            lent.kept, lent.names, lent.draw_types = kept, registry.draws_names, kept.types
            del lent.draws
    return elements


class _LentDraws(DrawsManagement):
    """Biogeme's array is built only if it is read: most uses of the elements need none."""

    kept: KeptDraws
    names: list[str]

    @cached_property
    def draws(self) -> Floats:
        return np.stack([self.kept.values[name].of(slice(None)) for name in self.names], axis=-1)
