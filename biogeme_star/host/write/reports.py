"""Write the YAML file and the HTML report, in a time that grows no faster than their text."""

import html
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.filenames import get_new_file_name
from biogeme.results_processing import generate_html_file

from biogeme_star.arrays import Floats
from biogeme_star.host.star_results import StarResults, correlations
from biogeme_star.host.write.files import draft_of

_HTML_PAIR = '<tr class=biostyle>' + '<td>{}</td>' * 2 + '<td>{:.3g}</td>' * 4 + '</tr>'
# Biogeme writes the notes of a catalog's entry with these tags, which carry no attribute.
_LIST_TAGS = re.compile('&lt;(/?(?:p|ul|li))&gt;')


def write_yaml(biogeme: BIOGEME, results: StarResults, name: str | None, complete: bool) -> str:
    """Write the YAML file. ``estimate_or_load`` resumes a bootstrap that is not ``complete``."""
    biogeme.yaml_filename = name = name or get_new_file_name(biogeme.model_name, 'yaml')
    results.raw_estimation_results.bootstrap_complete = complete
    results.dump_yaml_file(filename=name)
    return name


def as_text(value: Any) -> Any:
    """Escaped, and in ASCII, because Biogeme writes its page in the machine's code page."""
    if isinstance(value, dict):
        return {as_text(key): as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    if isinstance(value, str):
        return html.escape(value, quote=False).encode('ascii', 'xmlcharrefreplace').decode()
    return value


def write_html(biogeme: BIOGEME, results: StarResults) -> None:
    """Write Biogeme's page from a copy with escaped names, because Biogeme escapes nothing."""
    raw = results.raw_estimation_results
    texts = ('model_name', 'data_name', 'beta_names', 'types_of_draws', 'optimization_messages')
    notes = raw.user_notes and _LIST_TAGS.sub(r'<\1>', as_text(str(raw.user_notes)))
    escaped = results.changed(user_notes=notes, **{k: as_text(getattr(raw, k)) for k in texts})
    # Biogeme 3.3.2 has no groups of parameters.
    groups = getattr(biogeme, 'group_of_parameters', None)
    options = {'group_of_parameters': as_text(groups)} if groups else {}
    name = biogeme.html_filename = get_new_file_name(biogeme.model_name, 'html')
    with draft_of(Path(name)) as draft:
        generate_html_file(filename=ShownAs(draft, name), estimation_results=escaped, **options)


class ShownAs(os.PathLike[str]):
    """Biogeme both opens its file's name and prints it on the page."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name

    def __fspath__(self) -> str:
        return str(self._path)

    def __str__(self) -> str:
        return as_text(self._name)


@cache
def _pandas_columns(kind: object) -> list[str]:
    figures = ('covariance', 'correlation', 't-stat.', 'p-value')
    return ['First parameter', 'Second parameter', *(f'{kind!s} {name}' for name in figures)]


def _one_pair(
    line: Callable[[Any, list[Any]], Any],
    original: Callable[..., Any],
    estimation_results: Any,
    first_parameter_index: int,
    second_parameter_index: int,
    variance_covariance_type: Any,
    first_parameter_name: str | None = None,
    second_parameter_name: str | None = None,
) -> Any:
    """For each pair of parameters, Biogeme works out the whole matrix of correlations again."""
    results, kind = estimation_results, variance_covariance_type
    pair = first_parameter_index, second_parameter_index
    names = first_parameter_name, second_parameter_name
    # Biogeme explains an index that is out of range.
    if not (
        isinstance(results, StarResults) and 0 <= min(pair) <= max(pair) < len(results.beta_names)
    ):
        return original(results, *pair, kind, *names)
    shown = [results.beta_names[k] if x is None else x for k, x in zip(pair, names, strict=True)]
    return line(kind, [*shown, *results.pair_statistics(kind)[pair].tolist()])


html_pair = partial(_one_pair, lambda _, cells: _HTML_PAIR.format(*cells))
pandas_pair = partial(_one_pair, lambda kind, x: dict(zip(_pandas_columns(kind), x, strict=True)))


def known_correlations(original: Callable[[Floats], Floats], covariance: Floats) -> Floats:
    """In an F12 file, one variance of ours that is not known would void all the correlations."""
    if not np.isnan(covariance).any():
        return original(covariance)
    # Biogeme writes its mark for a missing figure in place of infinity.
    return np.nan_to_num(correlations(covariance), nan=np.inf)
