import gc
import importlib
import os

import matplotlib
import pytest

matplotlib.use('Agg')
# The test models are small, so compiling them is most of the time. The examples' tests undo this.
os.environ['XLA_FLAGS'] = '--xla_backend_optimization_level=0'


def pytest_configure():
    """At its first import of a day, ArviZ writes a file. Workers would race to do so."""
    importlib.import_module('biogeme.biogeme')


@pytest.fixture(autouse=True, scope='module')
def without_old_objects():
    """JAX keeps millions of objects, which each full garbage collection would scan again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    """Biogeme reads and writes files in the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope='session')
def lpmc_path():
    path = os.environ.get('LPMC_DATA')
    if not path:
        pytest.skip('LPMC_DATA does not name the London data')
    return path


@pytest.fixture
def calls(monkeypatch):
    """Watch a method: ``calls(cls, name)`` returns a list that receives each call's arguments."""

    def watch(owner, name):
        original, seen = getattr(owner, name), []

        def recording(*args, **kwargs):
            seen.append(args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, recording)
        return seen

    return watch


@pytest.fixture(scope='module')
def client(tmp_path_factory):
    distributed = pytest.importorskip('distributed')
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host='127.0.0.1',
        dashboard_address=None,
        local_directory=tmp_path_factory.mktemp('dask'),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client
