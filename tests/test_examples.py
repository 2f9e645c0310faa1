"""The example scripts, and how they get the London data."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import lpmc
import numpy as np
import pandas as pd
import pytest
from biogeme.results_processing import EstimationResults
from helpers import ROOT, errors, path_of
from numpy.testing import assert_allclose
from reference.solve import solve


def run_example(name, *arguments, **environment):
    command = [sys.executable, str(ROOT / 'examples' / name), *arguments]
    return subprocess.run(
        command, env=os.environ | {'XLA_FLAGS': ''} | environment, capture_output=True, text=True
    )


def test_swissmetro():
    run = run_example('swissmetro.py')
    assert '-8670.16' in run.stdout, run.stderr


@pytest.mark.parametrize(
    ('name', 'log_likelihood'),
    [('mnl_s', -67929.361815), ('mnl_m', -55727.910395), ('mnl_l', -52658.545444)],
)
def test_london_models_give_the_exact_estimates(lpmc_path, name, log_likelihood):
    run = run_example(f'{name}.py', lpmc_path, LPMC_DATA='')
    assert run.returncode == 0, run.stderr
    results = EstimationResults.from_yaml_file(filename=f'{name}.yaml')
    exact = pd.read_csv(ROOT / 'benchmarks' / 'reference' / f'{name}_estimates.csv', index_col=0)
    assert set(results.beta_names) == set(exact.index)
    exact = exact.loc[results.beta_names]
    assert path_of(results) == 'logit kernel'
    assert results.final_log_likelihood == pytest.approx(log_likelihood, abs=1e-4)
    assert_allclose((results.beta_values - exact['value']) / exact['std_err'], 0, atol=0.01)
    assert_allclose(errors(results, 'rao_cramer'), exact['std_err'], rtol=1e-3)
    assert_allclose(errors(results), exact['robust_std_err'], rtol=1e-3)


def test_a_script_names_a_file_that_is_not_there():
    run = run_example('mnl_s.py', 'nowhere.dat')
    assert run.returncode == 1
    assert 'Cannot read nowhere.dat' in run.stderr
    assert 'Traceback' not in run.stderr


@pytest.fixture
def table(monkeypatch):
    """Made-up numbers in the layout of the London data."""
    monkeypatch.delenv('LPMC_DATA', raising=False)
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    monkeypatch.setattr(lpmc, 'TRIPS', 40)
    values = np.random.default_rng(0).random((40, len(lpmc.COLUMNS))).round(3)
    return pd.DataFrame(values, columns=lpmc.COLUMNS)


@pytest.mark.parametrize(
    'options',
    [
        {'sep': '\t'},
        {'sep': ','},
        {'sep': ';'},
        {'lineterminator': '\r\n'},
        {'encoding': 'utf-8-sig'},
    ],
)
def test_ordinary_variants_of_the_file_read_alike(table, options, monkeypatch):
    table.to_csv('lpmc.dat', index=False, **options)
    monkeypatch.setenv('LPMC_DATA', 'lpmc.dat')
    pd.testing.assert_frame_equal(lpmc.load(), table)


def test_empty_rows_are_skipped_and_half_empty_ones_are_named(table):
    table.reindex([-1, *range(43)]).to_csv('lpmc.dat', index=False, sep='\t')
    pd.testing.assert_frame_equal(lpmc.load('lpmc.dat'), table)
    pd.concat([table, table.iloc[:1, :3]]).to_csv('lpmc.dat', index=False)
    with pytest.raises(lpmc.LpmcError, match='40 whole rows and 1 with empty cells'):
        lpmc.load('lpmc.dat')


@pytest.mark.parametrize(
    ('options', 'message'),
    [({'sep': ';', 'decimal': ','}, 'Decimals take a point'), ({'encoding': 'utf-16'}, 'utf-8')],
)
def test_other_variants_are_named(table, options, message):
    table.to_csv('lpmc.dat', index=False, **options)
    with pytest.raises(lpmc.LpmcError, match=message):
        lpmc.load('lpmc.dat')


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(('127.0.0.1', 0), Handler) as server:
        server.requests, server.url = 0, f'http://127.0.0.1:{server.server_port}/lpmc.dat'
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_is_cached(table, server, tmp_path):
    server.body = table.to_csv(sep='\t', index=False).encode()
    for _ in range(2):
        pd.testing.assert_frame_equal(lpmc.load(url=server.url, cache=tmp_path), table)
    assert server.requests == 1


@pytest.mark.parametrize(
    ('keep', 'message'), [(2000, 'cut off'), (-30, 'cut off'), (40, 'no column')]
)
def test_a_cut_off_download_is_named_and_not_cached(table, server, tmp_path, keep, message):
    server.body = table.to_csv(sep='\t', index=False).encode()[:keep]
    with pytest.raises(lpmc.LpmcError, match=message):
        lpmc.load(url=server.url, cache=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_damaged_cached_file_is_removed(table, tmp_path):
    table.head(3).to_csv(tmp_path / 'lpmc.dat')
    with pytest.raises(lpmc.LpmcError, match='removed from the cache'):
        lpmc.load(url='http://127.0.0.1/never-asked', cache=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures('table')
def test_offline_it_says_what_to_fetch(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(('127.0.0.1', 0))
        url = f'http://127.0.0.1:{unanswered.getsockname()[1]}/lpmc.dat'
        with pytest.raises(lpmc.LpmcError, match=f'Fetch {url} yourself'):
            lpmc.load(url=url, cache=tmp_path)


def test_the_reference_estimates_come_from_the_reference_solver(lpmc_path):
    found = solve(pd.read_csv(lpmc_path, sep='\t'), 'mnl_m')
    stored = pd.read_csv(ROOT / 'benchmarks' / 'reference' / 'mnl_m_estimates.csv', index_col=0)
    pd.testing.assert_frame_equal(found, stored, check_like=True, rtol=1e-7)


def test_the_hybrid_example():
    run = run_example('optima_hybrid.py')
    results = EstimationResults.from_yaml_file(filename='optima_hybrid.yaml')
    assert 'b_attitude' in run.stdout, run.stderr
    assert results.algorithm_has_converged
    assert path_of(results) == 'vector engine'
    assert results.final_log_likelihood == pytest.approx(-13544.5, abs=0.5)


def test_the_forecast_example():
    run = run_example('forecast.py', MPLBACKEND='Agg')
    assert 'Value of time at the median fare' in run.stdout, run.stderr
    assert os.path.getsize('value_of_time.png') > 10_000


@pytest.mark.parametrize(
    ('name', 'text'),
    [('latent_classes', 'Share of class 2'), ('within_persons', 'variance within')],
)
def test_the_panel_examples(name, text):
    run = run_example(f'{name}.py')
    assert text in run.stdout, run.stderr
    assert 'NaN' not in run.stdout
    assert EstimationResults.from_yaml_file(filename=f'{name}.yaml').algorithm_has_converged


def test_the_published_method_reaches_newtons_optimum(lpmc_path):
    run = run_example('published_method.py', lpmc_path, MPLBACKEND='Agg')
    assert run.stdout.count('log likelihood -67929.36') == 2, run.stderr
    assert os.path.getsize('published_method.png') > 10_000
