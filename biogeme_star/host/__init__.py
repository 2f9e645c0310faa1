"""The adapter: every use of Biogeme's internals is in this package."""

from biogeme_star.host import version as version
