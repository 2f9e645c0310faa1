"""The errors that we raise. All are ``BiogemeError``s."""

from biogeme.exceptions import BiogemeError


class StarError(BiogemeError):
    """The root of the errors of biogeme_star."""


class OptionError(StarError):
    """An option is unknown or has a value that makes no sense."""


class DataError(StarError):
    """The data cannot give a valid likelihood."""


class ModelError(StarError):
    """The specification cannot be estimated as it is written."""


class ClusterError(StarError):
    """The Dask cluster cannot do the work."""


class NotApplicable(Exception):  # noqa: N818 - an answer, not a fault
    """A fast path does not cover the model. The message ends up in the results."""
