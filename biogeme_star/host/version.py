"""Refuse a Biogeme whose internals we do not know. This runs before any of them is imported."""

from importlib.metadata import version

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from biogeme_star.errors import StarError

SUPPORTED = SpecifierSet('>=3.3.2,<3.4', prereleases=True)

INSTALLED = Version(version('biogeme'))

if INSTALLED not in SUPPORTED:
    raise StarError(
        f'biogeme_star works with Biogeme from 3.3.2 to below 3.4, but {INSTALLED} is installed. '
        f'Run: pip install "biogeme{SUPPORTED}"'
    )
