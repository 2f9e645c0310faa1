"""Biogeme's YAML file of results. PyYAML would take minutes over large matrices."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from biogeme.tools.yaml import check_for_invalid_yaml_values, contains_python_tags
from biogeme.version import get_version

from biogeme_star.errors import StarError
from biogeme_star.host.write.files import replace_file

_MATRICES = ('hessian', 'bhhh', 'bootstrap')


def _number(value: float | None) -> str:
    """YAML 1.1 takes 1e-05 for text, and 1.0e-05 for a number."""
    if value is None or math.isnan(value):
        return 'null'
    text = repr(float(value))
    return text if '.' in text else text.replace('e', '.0e').replace('inf', '.inf')


def _matrix(name: str, lines: Sequence[Sequence[float | None]]) -> str:
    return f'{name}:\n' + ''.join('- - ' + '\n  - '.join(map(_number, x)) + '\n' for x in lines)


def _entry(name: str, value: Any) -> str:
    if name in _MATRICES and value is not None and len(value) and len(value[0]):
        return _matrix(name, value)
    check_for_invalid_yaml_values(value, name)
    # Biogeme has taught this dumper its durations.
    text: str = yaml.dump({name: value})
    if contains_python_tags(text):
        raise StarError(f'The {name} of these results is no plain data, and cannot be saved.')
    return text


def write_results(filename: str, entries: Mapping[str, Any]) -> None:
    path = Path(filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f'# Written on {datetime.now()} for biogeme {get_version()}, by biogeme_star\n\n'
    replace_file(path, header + ''.join(_entry(*item) for item in sorted(entries.items())))
