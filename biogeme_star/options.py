"""The options of STAR, checked when they are given."""

from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, get_args

from biogeme_star.errors import OptionError

ScheduleName = Literal['auto', 'published', 'uniform', 'full']
EvaluatorName = Literal['auto', 'biogeme']
CurvatureName = Literal['newton', 'bfgs']
IntegrationName = Literal['adaptive', 'draws']
WeightsName = Literal['auto', 'counts', 'sampling']


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def check_seed(seed: object) -> None:
    if seed is not None and not _is_whole(seed, least=0):
        raise OptionError(f'seed must be None or a whole number from 0, not {seed!r}.')


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
        raise OptionError(f'{name} must be a positive number, not {value!r}.')


def check_whole(name: str, value: object, least: int = 1) -> None:
    if not _is_whole(value, least):
        raise OptionError(f'{name} must be a whole number from {least}, not {value!r}.')


@dataclass(frozen=True, kw_only=True)
class Method:
    """``StarNewton`` explains these."""

    schedule: ScheduleName = 'auto'
    evaluator: EvaluatorName = 'auto'
    curvature: CurvatureName = 'newton'
    seed: int | None = None
    initial_width: float = 1.0
    weights: WeightsName = 'auto'
    starts: int | Literal['auto'] = 'auto'
    cluster: str | None = None
    integration: IntegrationName = 'adaptive'

    def __new__(cls, *values: Any, **options: Any) -> 'Method':
        accepted = [field.name for field in fields(cls)]
        unknown = [*values, *(name for name in options if name not in accepted)]
        if unknown:
            raise OptionError(
                f'Unknown option {unknown[0]!r}. '
                f'StarNewton accepts, by name: {", ".join(accepted)}.'
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, choices in (
            ('schedule', get_args(ScheduleName)),
            ('evaluator', get_args(EvaluatorName)),
            ('curvature', get_args(CurvatureName)),
            ('weights', get_args(WeightsName)),
            ('integration', get_args(IntegrationName)),
        ):
            if getattr(self, name) not in choices:
                accepted = ', '.join(map(repr, choices))
                raise OptionError(f'{name} must be one of {accepted}, not {getattr(self, name)!r}.')
        check_seed(self.seed)
        check_positive('initial_width', self.initial_width)
        if self.starts != 'auto' and not _is_whole(self.starts, least=1):
            raise OptionError(
                f"starts must be 'auto' or a whole number from 1, not {self.starts!r}."
            )
        if not isinstance(self.cluster, str | None):
            raise OptionError(f'cluster must be the name of a column, not {self.cluster!r}.')
