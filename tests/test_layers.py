"""No package imports one above it."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / 'biogeme_star'
#: From the bottom up. Modules beside the packages are below them all, except for algorithm.py.
LAYERS = ['graph', 'native', 'draws', 'data', 'parallel', 'engine', 'likelihood', 'reduction']
LAYERS += ['solver', 'studies', 'host', 'api', 'bayes']


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding='utf-8'))):
        if isinstance(node, ast.ImportFrom):
            yield from (f'{node.module}.{alias.name}'.split('.') for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split('.') for alias in node.names)


def test_every_package_has_its_layer():
    assert {path.parent.name for path in PACKAGE.glob('*/__init__.py')} == set(LAYERS)


@pytest.mark.parametrize('layer', ['', *LAYERS])
def test_no_package_imports_one_above_it(layer):
    paths = (PACKAGE / layer).rglob('*.py') if layer else PACKAGE.glob('[a-z]*.py')
    above = set(LAYERS[LAYERS.index(layer) + 1 :] if layer else LAYERS)
    paths = [path for path in paths if path.name != 'algorithm.py']
    above.add('algorithm')
    used = {parts[1] for path in paths for parts in imports(path) if parts[0] == 'biogeme_star'}
    assert not used & above


def users_of(package):
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob('*.py')
        if any(parts[0] == package for parts in imports(path))
    }


def test_few_modules_below_the_host_know_biogeme_or_jax():
    below = {
        name for name in users_of('biogeme') if not name.startswith(('host/', 'api/', 'bayes/'))
    }
    assert below == {'errors.py', 'likelihood/reference/formulas.py', 'reduction/reducer.py'}
    assert all(name.startswith('likelihood/reference/') for name in users_of('jax'))


def test_the_tests_mirror_the_packages_and_do_not_import_each_other():
    paths = list((ROOT / 'tests').rglob('test_*.py'))
    assert {path.parent.name for path in paths} == {*LAYERS, 'tests'}
    assert not [path for path in paths for parts in imports(path) if parts[0].startswith('test_')]
