"""Start measurements in fresh processes, and print tables."""

import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

HERE = Path(__file__).parent
Outcome = dict[str, Any]


#: Names a folder in which each run is kept, so that a suite can resume.
KEPT = 'BENCHMARK_RUNS'
_repeats = Counter[str]()


@cache
def code_version() -> str:
    """It changes with any edit of the package."""
    paths = sorted((HERE.parent / 'biogeme_star').rglob('*.py'))
    return hashlib.sha256(b''.join(path.read_bytes() for path in paths)).hexdigest()[:12]


def in_fresh_process(
    module: str,
    *arguments: object,
    python: str = sys.executable,
    limit: float | None = None,
    is_rival: bool = False,
    **environment: str,
) -> Outcome:
    """The module's last line of output, as JSON. Past ``limit`` seconds, only that limit.

    A rival's kept run serves every suite, and every version of the package.
    """
    run = partial(_run, module, *arguments, python=python, limit=limit, **environment)
    if KEPT not in os.environ or 'PYTHONPATH' in environment:
        return run()
    name = ' '.join(map(str, (module, *arguments, limit)))
    if not (is_rival or 'stock' in arguments):
        _repeats[name] += 1
        name += f' {_repeats[name]} {code_version()}'
    path = Path(os.environ[KEPT], quote(name, safe=' ') + '.json')
    if not path.exists():
        path.with_suffix('.draft').write_text(json.dumps(run()), encoding='utf-8')
        path.with_suffix('.draft').replace(path)
    return json.loads(path.read_text(encoding='utf-8'))


def _run(
    module: str,
    *arguments: object,
    python: str = sys.executable,
    limit: float | None = None,
    **environment: str,
) -> Outcome:
    command, began = [python, '-m', module, *map(str, arguments)], time.perf_counter()
    try:
        run = subprocess.run(
            command,
            cwd=HERE,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        return {'unfinished': limit}
    if run.returncode:
        raise SystemExit(f'{" ".join(command)} failed:\n{run.stderr[-2000:]}')
    outcome: Outcome = json.loads(run.stdout.splitlines()[-1])
    return outcome | {'process_seconds': time.perf_counter() - began}


@contextmanager
def checked_out(commit: str) -> Iterator[dict[str, str]]:
    """The environment in which a process imports the package as it was at that commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(
            ['git', 'archive', commit, 'biogeme_star'], cwd=HERE.parent
        )
        subprocess.run(['tar', '-x', '-C', folder], input=archive, check=True)
        yield {'PYTHONPATH': folder}


def median_run(runs: Sequence[Outcome]) -> Outcome:
    return sorted(runs, key=lambda run: run['seconds'])[len(runs) // 2]


def print_machine() -> None:
    packages = ', '.join(
        f'{name} {version(name)}' for name in ('biogeme', 'jax', 'numpy', 'llvmlite')
    )
    machine = f'{os.cpu_count()} cores, {platform.machine()}'
    print(f'{machine}, Python {platform.python_version()}, {packages}')


def print_header(*columns: str) -> None:
    print()
    print_line(*columns)
    print('|---' + '|--:' * (len(columns) - 1) + '|')


def print_line(*cells: object) -> None:
    print('| ' + ' | '.join(map(str, cells)) + ' |', flush=True)
