"""No package imports one above it."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / 'biogeme_star'
#: From the bottom up. Modules beside the packages are below them all.
LAYERS = ['graph', 'data', 'kernels', 'sampling', 'solver', 'studies', 'host']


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
    used = {parts[1] for path in paths for parts in imports(path) if parts[0] == 'biogeme_star'}
    assert not used & above


def test_only_the_host_and_its_formulas_know_biogeme():
    users = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob('*.py')
        if path.parent.name != 'host' and any(parts[0] == 'biogeme' for parts in imports(path))
    }
    assert users == {'errors.py', 'kernels/formulas.py'}
