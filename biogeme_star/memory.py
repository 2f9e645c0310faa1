"""How much more memory this process may take, and when it collects its garbage."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path('/proc/self/cgroup'), Path('/sys/fs/cgroup')
# By controller, of which version 2 names none: the files of the limit and of the memory in use,
# and the prefix of the entries of memory.stat that count the groups below too.
_FILES = {
    '': ('memory.max', 'memory.current', ''),
    'memory': ('memory.limit_in_bytes', 'memory.usage_in_bytes', 'total_'),
}
# 4 MB of numbers: a core's share of the cache, and enough work to hide Python's own.
_BLOCK_CELLS = 2**19


def rows_in_block(cells_per_row: float) -> int:
    return max(1, int(_BLOCK_CELLS / max(cells_per_row, 1)))


def _in_use(folder: Path, name: str, prefix: str) -> int:
    """By all the processes of a group, less the cache of files, which the kernel gives back."""
    stat = dict(line.split() for line in (folder / 'memory.stat').read_text().splitlines())
    cached = sum(int(stat.get(f'{prefix}{kind}_file', 0)) for kind in ('active', 'inactive'))
    return int((folder / name).read_text()) - cached


def _cgroup_room(own: int) -> Iterator[int]:
    """What is left in the process's group and in every group above it. ``own`` is its own use."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(':', 2)
        group = Path(path.lstrip('/'))
        for level in (group, *group.parents) if controller in _FILES else ():
            folder = _CGROUPS / controller / level
            limit, usage, prefix = _FILES[controller]
            used = own
            # A group may have no such files, or the word "max" for its limit.
            with suppress(OSError, ValueError):
                used = _in_use(folder, usage, prefix)
            with suppress(OSError, ValueError):
                yield int((folder / limit).read_text()) - used


def _slurm_limits() -> Iterator[int]:
    """Slurm gives megabytes, and 0 for all the memory of the node."""
    for name, times in (('NODE', '1'), ('CPU', os.environ.get('SLURM_CPUS_ON_NODE', '1'))):
        with suppress(KeyError, ValueError):
            if megabytes := int(os.environ[f'SLURM_MEM_PER_{name}']) * int(times):
                yield megabytes * 2**20


def available_memory() -> int:
    """In bytes, within the machine's free memory and the limits of a container or a job."""
    used = psutil.Process().memory_info().rss
    allowed = [*_cgroup_room(used), *(limit - used for limit in _slurm_limits())]
    return max(0, min([int(psutil.virtual_memory().available), *allowed]))


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Building code makes objects enough to set off a scan of all the process's, JAX's too.

    That takes a quarter of a second, which is more than the building, and frees next to nothing.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
