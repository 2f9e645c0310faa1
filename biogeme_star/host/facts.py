"""What our results know beyond Biogeme's fields. A YAML file has it only in its messages."""

from dataclasses import dataclass
from typing import Any

from biogeme_star.solver.records import Status

CAUSE, WEIGHTS, CLUSTERS = 'Cause of termination', 'Weights', 'Clusters'
VALUE_ERROR = 'Integration error of the log likelihood'
SAMPLING, COUNTS = 'sampling weights', 'counts'
_LISTS = {
    'unidentified': 'Parameters not identified',
    'diverging': 'Diverging parameters',
    'without_scores': 'Parameters without a robust error',
}


@dataclass(frozen=True)
class Facts:
    unidentified: tuple[str, ...] = ()
    diverging: tuple[str, ...] = ()
    without_scores: tuple[str, ...] = ()
    is_sampled: bool = False
    #: The column by which the errors are clustered.
    cluster: str | None = None
    was_interrupted: bool = False
    #: Whether a search met a model that cannot be estimated. Such results are never stored.
    was_refused: bool = False
    #: What the integration leaves in the log likelihood.
    value_error: float = 0.0

    @property
    def design(self) -> tuple[bool, str | None]:
        """How the sample departs from independent, equal units."""
        return self.is_sampled, self.cluster

    @property
    def lists(self) -> dict[str, str | None]:
        """The messages that name parameters."""
        return {key: ', '.join(getattr(self, field)) or None for field, key in _LISTS.items()}

    @classmethod
    def stored_in(cls, raw: Any) -> 'Facts':
        messages = raw.optimization_messages or {}
        unidentified, diverging, without_scores = (
            tuple(
                name for name in raw.beta_names if f', {name}, ' in f', {messages.get(key, "")}, '
            )
            for key in _LISTS.values()
        )
        return cls(
            unidentified,
            diverging,
            without_scores,
            is_sampled=messages.get(WEIGHTS) == SAMPLING,
            cluster=str(messages.get(CLUSTERS)).partition(', by ')[2] or None,
            was_interrupted=messages.get(CAUSE) == Status.INTERRUPTED.value,
            value_error=float(messages.get(VALUE_ERROR, 0)),
        )
