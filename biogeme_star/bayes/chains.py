"""What a sampler is asked for, and what it gives."""

from dataclasses import dataclass, fields

import numpy as np
from biogeme.biogeme import BIOGEME

from biogeme_star.bayes.kernels import Draws
from biogeme_star.errors import OptionError
from biogeme_star.options import check_whole

#: ArviZ gives no diagnostics for a chain with fewer draws.
LEAST_DRAWS = 4


@dataclass(frozen=True)
class Request:
    """Biogeme's parameters of these names."""

    chains: int
    warmup: int
    bayesian_draws: int
    target_accept: float

    @classmethod
    def of(cls, biogeme: BIOGEME) -> 'Request':
        return cls(*(biogeme.biogeme_parameters.get_value(field.name) for field in fields(cls)))

    def __post_init__(self) -> None:
        for name, least in (('chains', 1), ('warmup', 1), ('bayesian_draws', LEAST_DRAWS)):
            check_whole(name, getattr(self, name), least)
        if not 0 < self.target_accept < 1:
            raise OptionError(f'target_accept must be between 0 and 1, not {self.target_accept}.')


@dataclass(frozen=True, eq=False)
class Chains:
    """After Ctrl-C, they are shorter or fewer than was asked for."""

    sampler: str
    draws: Draws
    #: By chain and draw, under the names that Biogeme's sampler gives them.
    statistics: dict[str, np.ndarray]
