"""Write Biogeme's HTML report, YAML summary and NetCDF file."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from biogeme.bayesian_estimation import html_output
from biogeme.biogeme import BIOGEME
from biogeme.filenames import get_new_file_name

from biogeme_star.bayes.arrays import groups_of, inference_data
from biogeme_star.bayes.figures import diagnostics
from biogeme_star.bayes.results import StarBayesianResults
from biogeme_star.host.version import INSTALLED
from biogeme_star.host.write.files import draft_of
from biogeme_star.host.write.reports import ShownAs, as_text

_HAS_SUMMARIES = INSTALLED.micro >= 3
# Our findings follow this heading of Biogeme's page.
_HEADING = b'<h1>Bayesian estimation report</h1>'
# ArviZ's limit, and so Biogeme's. A parameter's three panels take 60 ms to draw.
_MOST_PANELS = 40


def _escaped(results: StarBayesianResults) -> StarBayesianResults:
    """A copy for the page, because Biogeme escapes no names."""
    shown, raw = object.__new__(StarBayesianResults), copy.copy(results.raw_bayesian_results)
    groups, notes = groups_of(results.idata), str(raw.user_notes or '')
    raw._idata = inference_data(
        {name: own.rename({x: as_text(x) for x in own.data_vars}) for name, own in groups.items()}
    )
    raw._beta_names, raw._model_name = as_text(raw.beta_names), as_text(raw.model_name)
    # A summary escapes its notes, but takes each letter of a text for a note.
    raw._user_notes = (notes.splitlines() if _HAS_SUMMARIES else as_text(notes)) or None
    parameters = {as_text(k): replace(x, name=as_text(k)) for k, x in results.parameters.items()}
    shown.__dict__.update(
        vars(results),
        raw_bayesian_results=raw,
        _idata=raw.idata,
        parameters=parameters,
        array_metadata=as_text(results.array_metadata),
        model_name=raw.model_name,
        data_name=as_text(results.data_name),
    )
    return shown


def _figures(results: StarBayesianResults, page: Path) -> str:
    """Saves them in the folder that Biogeme would, and returns their part of the page."""
    folder = page.with_name(page.stem + ('' if _HAS_SUMMARIES else '_figs'))
    folder.mkdir(exist_ok=True)
    groups, text = groups_of(results.idata), '<h1>Diagnostics</h1>\n'
    names, betas = results.beta_names, results.parameter_estimates()
    if len(names) > _MOST_PANELS:
        names = sorted(names, key=lambda name: betas[name].effective_sample_size_bulk)
        text += f'<p>These are the {_MOST_PANELS} parameters with the fewest effective draws.</p>\n'
    draws = {name: groups['posterior'][name].to_numpy() for name in names[:_MOST_PANELS]}
    energy = groups['sample_stats'].get('energy')
    for name, caption, figure in diagnostics(draws, None if energy is None else energy.to_numpy()):
        figure.savefig(folder / f'{name}.png', pil_kwargs={'compress_level': 1})
        text += f'<p>{caption}</p>\n<img src="{quote(folder.name)}/{name}.png" alt="{name}">\n'
    return text


def _write_html(biogeme: BIOGEME, results: StarBayesianResults, findings: Sequence[str]) -> None:
    name = biogeme.html_filename = get_new_file_name(biogeme.model_name, 'html')
    shown = _escaped(results)
    with draft_of(Path(name)) as draft:
        if _HAS_SUMMARIES:
            threshold = biogeme.identification_threshold
            shown.identification_diagnostics(identification_threshold=threshold)
            html_output.generate_html_file(shown.to_summary(), ShownAs(draft, name))
        else:
            without = html_output.FigureSize.NONE
            html_output.generate_html_file(shown, ShownAs(draft, name), figure_size=without)
        warnings = ''.join(f'\n<p><strong>{as_text(text)}</strong></p>' for text in findings)
        page = draft.read_bytes().replace(_HEADING, _HEADING + warnings.encode())
        before, end, after = page.rpartition(b'</html>')
        draft.write_bytes(before + _figures(results, Path(name)).encode() + end + after)


def write_reports(biogeme: BIOGEME, results: StarBayesianResults, findings: Sequence[str]) -> None:
    """The draws come first, since they are the dearest to make again."""
    if biogeme.generate_netcdf:
        biogeme.netcdf_filename = get_new_file_name(biogeme.model_name, 'nc')
        results.dump(biogeme.netcdf_filename)
    if biogeme.generate_yaml and _HAS_SUMMARIES:
        biogeme.yaml_filename = get_new_file_name(biogeme.model_name, 'yaml')
        with draft_of(Path(biogeme.yaml_filename)) as draft:
            results.to_summary().dump_yaml(str(draft))
    if biogeme.generate_html:
        _write_html(biogeme, results, findings)
