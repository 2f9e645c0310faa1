"""Files are written whole or not at all, and open wherever they were written."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from biogeme.results_processing import EstimationResults
from builders import logit_model, merged
from cases.families import random_model, trips
from cases.shops import shops
from helpers import ROOT, errors, star
from numpy.testing import assert_allclose

from biogeme_star import DataError, OptionError, star_newton
from biogeme_star.host.write import reports

pytestmark = pytest.mark.versions


def context(name='sets.csv'):
    found, _ = shops('logit', people=300, sizes=[3, 2])
    found.biogeme_file_name = name
    return found


@pytest.mark.skipif(os.name != 'posix', reason='No limit on the size of a file')
def test_a_full_disk_leaves_the_earlier_choice_sets_whole():
    import resource

    earlier, limits = merged(context()).dataframe, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match='too large'):
            merged(context(), seed=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path().iterdir() if path.suffix != '.toml'] == ['sets.csv']
    pd.testing.assert_frame_equal(merged(context(), recycle=True).dataframe, earlier)


@pytest.mark.parametrize('name', ['sets.csv.gz', 'sets.zip', '~/sets.csv'])
def test_choice_sets_are_written_as_pandas_would(name, tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path))
    first = merged(context(name)).dataframe
    file = pd.read_csv(name, float_precision='round_trip')
    pd.testing.assert_frame_equal(file, first[list(file)])
    pd.testing.assert_frame_equal(merged(context(name), seed=2, recycle=True).dataframe, first)


@pytest.mark.parametrize('name', ['sets.csv', 'sets.csv.gz'])
@pytest.mark.parametrize('kept', [0, 5000, -3])
def test_choice_sets_that_another_program_cut_off_are_refused_and_left_alone(name, kept):
    merged(context(name))
    Path(name).write_bytes(content := Path(name).read_bytes()[:kept])
    with pytest.raises(DataError, match='cut off'):
        merged(context(name), recycle=True)
    assert Path(name).read_bytes() == content


def test_choice_sets_saved_by_a_spreadsheet():
    first, path = merged(context()).dataframe, Path('sets.csv')
    text = path.read_text()
    path.write_bytes(text.replace('\n', '\r\n').encode('utf-8-sig'))
    pd.testing.assert_frame_equal(merged(context(), recycle=True).dataframe, first)
    path.write_text(text.replace(',', ';'))
    with pytest.raises(DataError, match='separated by commas'):
        merged(context(), recycle=True)


def test_the_models_name_and_notes_stay_text():
    model = logit_model(trips(300), generate_html=True, user_notes='<p>a <img src=x> & é</p>')
    model.model_name = 'Zürich & co' + '<b class=x>' * (os.name == 'posix')
    star(model)
    page = Path(model.html_filename).read_text(encoding='ascii')
    assert '<b class' not in page
    assert '<td>Z&#252;rich &amp; co' in page
    assert '<p>a &lt;img src=x&gt; &amp; &#233;</p>' in page


def test_a_report_that_fails_midway_leaves_no_page(monkeypatch):
    def fail(filename, **_):
        Path(filename).write_text('<html>')
        raise OSError('no space left')

    monkeypatch.setattr(reports, 'generate_html_file', fail)
    with pytest.raises(OSError, match='no space'):
        star(logit_model(trips(300), generate_html=True, generate_yaml=True))
    assert [path.name for path in Path().iterdir() if path.suffix != '.toml'] == ['model.yaml']


def test_a_resumed_bootstrap_writes_its_report():
    results = star(logit_model(trips(300)))
    results.raw_estimation_results.bootstrap_complete = False
    results.dump_yaml_file('model.yaml')
    model = logit_model(trips(300), generate_html=True, bootstrap_samples=5)
    assert len(model.estimate_or_load('model.yaml', algorithm=star_newton).bootstrap) == 5
    assert 'Bootstrap std err' in Path('model.html').read_text()


def test_another_models_results_are_not_loaded():
    star(logit_model(trips(300))).dump_yaml_file('saved.yaml')
    model = logit_model(trips(300))
    model.model_name = 'other'
    with pytest.raises(OptionError, match="the model name 'model', and this model has 'other'"):
        model.estimate_or_load('saved.yaml', algorithm=star_newton)


@pytest.mark.parametrize('name', ['trips', 'flat trips'])
def test_a_panels_results_load_under_either_name_of_its_database(name):
    results = star(random_model('panel', 0, 100))
    results.changed(data_name=name).dump_yaml_file('saved.yaml')
    loaded = random_model('panel', 0, 100).estimate_or_load('saved.yaml', algorithm=star_newton)
    assert (loaded.data_name, loaded.beta_values) == (name, results.beta_values)


class Mine(EstimationResults):
    def mine(self):
        return errors(self)


def test_a_subclass_of_the_results_loads_as_itself_with_our_errors():
    name = str(ROOT / 'tests' / 'stored' / 'v1' / 'model.yaml')
    loaded = Mine.from_yaml_file(name)
    for results in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert isinstance(results, Mine)
        assert_allclose(results.mine(), errors(EstimationResults.from_yaml_file(name)))


@pytest.mark.parametrize(
    ('encoding', 'line_end'), [('cp1252', '\r\n'), ('utf-8-sig', '\r\n'), ('utf-8', '\n')]
)
@pytest.mark.parametrize('version', ['v1', 'v2'])
def test_a_file_from_windows_opens_with_the_same_errors(version, encoding, line_end):
    original = shutil.copy(ROOT / 'tests' / 'stored' / version / 'model.yaml', '.')
    text = '# File Genève.yaml has automatically been generated\n' + Path(original).read_text()
    Path('saved.yaml').write_bytes(text.replace('\n', line_end).encode(encoding))
    assert_allclose(
        *(errors(EstimationResults.from_yaml_file(x)) for x in ('saved.yaml', original))
    )


@pytest.mark.parametrize(
    'command',
    [[sys.executable, '-m', 'biogeme_star'], [Path(sys.executable).with_name('biogeme-star')]],
)
def test_the_command_lets_its_script_set_the_environment_first(command):
    Path('script.py').write_text(
        'import os, sys\n'
        "print('jax' in sys.modules)\n"
        "os.environ['BIOGEME_FLOAT_TYPE'] = '32'\n"
        'import biogeme.floating_point\n'
        'print(biogeme.floating_point.NUMPY_FLOAT.__name__)\n'
        "print(sys.modules['biogeme_star.host.switch'].enabled is not None)\n"
    )
    printed = subprocess.check_output([*command, 'script.py'], text=True)
    assert printed.split() == ['False', 'float32', 'True']


@pytest.mark.skipif(os.name != 'posix', reason='No named pipes')
def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo('pipe')
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(Path('pipe').read_text)
        merged(context('pipe'))
    assert len(text.result().splitlines()) == 301
    assert Path('pipe').is_fifo()
