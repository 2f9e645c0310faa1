"""Write Biogeme's NetCDF file without ever holding one of its large arrays whole."""

import copy
import threading
from itertools import product
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
from biogeme.bayesian_estimation import RawBayesianResults

from biogeme_star.bayes.arrays import STEPS, groups_of, inference_data, origin_of
from biogeme_star.engine.instructions import LANES
from biogeme_star.host.write.files import draft_of
from biogeme_star.host.write.reports import ShownAs
from biogeme_star.threads import map_in_threads

# With one strip of draws, this many rows take 16 MB.
_TILE_ROWS = 8192


def _is_large(array: Any) -> bool:
    return array.dims[:-1] == STEPS and array.dtype == np.float64


def _copy(source: Any, targets: list[Any], threads: int) -> None:
    (chains, steps, rows), lock = source.shape, threading.Lock()

    def write(corner: tuple[int, int, int]) -> None:
        chain, step, row = corner
        tile = chain, slice(step, min(step + LANES, steps)), slice(row, min(row + _TILE_ROWS, rows))
        values = np.ascontiguousarray(source[tile])
        with lock:
            for target in targets:
                target[tile] = values

    corners = product(range(chains), range(0, steps, LANES), range(0, rows, _TILE_ROWS))
    list(map_in_threads(write, list(corners), threads))


def write_netcdf(raw: RawBayesianResults, path: Path, threads: int) -> None:
    """Biogeme writes the rest, with its metadata, and the arrays are then added tile by tile."""
    groups, small = groups_of(raw.idata), copy.copy(raw)
    large = {name: [k for k, x in own.items() if _is_large(x)] for name, own in groups.items()}
    rest = {name: own.drop_vars(large[name]) for name, own in groups.items()}
    small._idata = inference_data(rest)
    with draft_of(path) as draft:
        small.save(ShownAs(draft, str(path)))
        # ArviZ 0 leaves out a group that has only coordinates.
        for name in (name for name, own in rest.items() if not own.data_vars):
            rest[name].to_netcdf(draft, mode='a', group=name, engine='h5netcdf')
        with h5netcdf.File(draft, 'a') as file:
            # The log likelihood stands in two groups, and is worked out once for both.
            copies: dict[Any, tuple[Any, list[Any]]] = {}
            for group, name in ((key, x) for key, names in large.items() for x in names):
                source = groups[group][name].variable
                target = file[group].create_variable(name, source.dims, source.dtype)
                target.attrs.update(source.attrs)
                values = origin_of(source) or (group, name)
                copies.setdefault(values, (source, []))[1].append(target)
            for source, targets in copies.values():
                _copy(source, targets, threads)
