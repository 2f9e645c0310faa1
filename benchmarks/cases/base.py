"""What the cases have in common."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Beta, Draws, Expression
from biogeme.parameters import Parameters


@dataclass(frozen=True)
class Case:
    database: Database
    log_likelihood: Expression
    #: Keywords for ``BIOGEME``, the same for every algorithm.
    options: dict[str, Any] = field(default_factory=dict)

    def model(self, **options: Any) -> BIOGEME:
        return quiet_model(self.database, self.log_likelihood, **(self.options | options))


def beta(
    name: str, start: float = 0, lower: float | None = None, upper: float | None = None
) -> Beta:
    return Beta(name, start, lower, upper, 0)


def quiet_model(database: Database, formulas: Any, **options: Any) -> BIOGEME:
    """A model that reads and writes no file unless the options say so."""
    quiet = {'generate_html': False, 'generate_yaml': False, 'save_iterations': False, 'seed': 1}
    model = BIOGEME(database, formulas, parameters=Parameters(), **(quiet | options))
    model.model_name = 'model'
    return model


def normal(name: str, base: int) -> Expression:
    return beta(f'b_{name}') + beta(f's_{name}', 1) * Draws(f'xi_{name}', f'NORMAL_HALTON{base}')


def panel_of(frame: pd.DataFrame) -> Database:
    database = Database('panel', frame.astype(float))
    database.panel('ID')
    return database
