"""How much more memory this process may take, and when it collects its garbage."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path('/proc/self/cgroup'), Path('/sys/fs/cgroup')
# By controller: version 2 names none.
_LIMIT_FILES = {'': 'memory.max', 'memory': 'memory.limit_in_bytes'}


def _cgroup_limits() -> Iterator[int]:
    """Those of the process's group and of every group above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(':', 2)
        group = Path(path.lstrip('/'))
        for folder in (group, *group.parents) if controller in _LIMIT_FILES else ():
            # A group may have no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                yield int((_CGROUPS / controller / folder / _LIMIT_FILES[controller]).read_text())


def _slurm_limits() -> Iterator[int]:
    """Slurm gives megabytes, and 0 for all the memory of the node."""
    for name, times in (('NODE', '1'), ('CPU', os.environ.get('SLURM_CPUS_ON_NODE', '1'))):
        with suppress(KeyError, ValueError):
            if megabytes := int(os.environ[f'SLURM_MEM_PER_{name}']) * int(times):
                yield megabytes * 2**20


def available_memory() -> int:
    """In bytes, within the machine's free memory and the limits of a container or a job."""
    used = psutil.Process().memory_info().rss
    allowed = [limit - used for limit in (*_cgroup_limits(), *_slurm_limits())]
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
