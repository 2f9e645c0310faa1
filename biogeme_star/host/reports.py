"""Write the YAML file and the HTML report, in a time that grows no faster than their text."""

import html
from collections.abc import Callable
from dataclasses import fields
from functools import cache, wraps
from typing import Any

from biogeme.biogeme import BIOGEME
from biogeme.filenames import get_new_file_name
from biogeme.results_processing import (
    RawEstimationResults,
    generate_html_file,
    html_output,
    pandas_output,
)

from biogeme_star.host.star_results import StarResults

_HTML_PAIR = '<tr class=biostyle>' + '<td>{}</td>' * 2 + '<td>{:.3g}</td>' * 4 + '</tr>'


def write_yaml(biogeme: BIOGEME, results: StarResults, name: str | None, complete: bool) -> str:
    """Write the YAML file. Since 3.3.4, Biogeme resumes a bootstrap that is not ``complete``."""
    biogeme.yaml_filename = name = name or get_new_file_name(biogeme.model_name, 'yaml')
    if 'bootstrap_complete' in {field.name for field in fields(RawEstimationResults)}:
        results.raw_estimation_results.bootstrap_complete = complete
    results.dump_yaml_file(filename=name)
    return name


def write_html(biogeme: BIOGEME, results: StarResults) -> None:
    """Write Biogeme's page from a copy with escaped names, because Biogeme escapes nothing."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {plain(key): plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        return html.escape(value, quote=False) if isinstance(value, str) else value

    raw = results.raw_estimation_results
    texts = ('model_name', 'data_name', 'beta_names', 'types_of_draws', 'optimization_messages')
    escaped = results.changed(**{name: plain(getattr(raw, name)) for name in texts})
    # Biogeme 3.3.2 has no groups of parameters.
    groups = getattr(biogeme, 'group_of_parameters', None)
    options = {'group_of_parameters': plain(groups)} if groups else {}
    biogeme.html_filename = get_new_file_name(biogeme.model_name, 'html')
    generate_html_file(filename=biogeme.html_filename, estimation_results=escaped, **options)


def _html_pair(_: object, names: tuple[str, str], figures: list[float]) -> str:
    return _HTML_PAIR.format(*names, *figures)


def _pandas_pair(kind: object, names: tuple[str, str], figures: list[float]) -> dict[str, Any]:
    return dict(zip(_pandas_columns(kind), (*names, *figures), strict=True))


@cache
def _pandas_columns(kind: object) -> list[str]:
    figures = ('covariance', 'correlation', 't-stat.', 'p-value')
    return ['First parameter', 'Second parameter', *(f'{kind!s} {name}' for name in figures)]


def _from_our_table(original: Callable[..., Any], line: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def one_pair(
        estimation_results: Any,
        first_parameter_index: int,
        second_parameter_index: int,
        variance_covariance_type: Any,
        first_parameter_name: str | None = None,
        second_parameter_name: str | None = None,
    ) -> Any:
        results, kind = estimation_results, variance_covariance_type
        pair = first_parameter_index, second_parameter_index
        names = first_parameter_name, second_parameter_name
        # Biogeme's tables name both parameters. It has the rest to explain or to fill in.
        if None in names or min(pair) < 0 or not isinstance(results, StarResults):
            return original(results, *pair, kind, *names)
        return line(kind, names, results.pair_statistics(kind)[pair].tolist())

    return one_pair


def speed_up_tables() -> None:
    """For each pair of parameters, Biogeme works out the whole matrix of correlations again."""
    html_output.get_html_one_pair_of_parameters = _from_our_table(
        html_output.get_html_one_pair_of_parameters, _html_pair
    )
    pandas_output.get_pandas_one_pair_of_parameters = _from_our_table(
        pandas_output.get_pandas_one_pair_of_parameters, _pandas_pair
    )
