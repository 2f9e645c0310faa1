"""Notes on Biogeme's objects of what Biogeme forgets. They take effect only when STAR reads."""

from collections.abc import Callable, Iterable

import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import Beta, Expression, MultipleExpression

from biogeme_star.host import switch
from biogeme_star.host.read.trees import walk

_VALUE, _READ = 'star_pending_value', 'star_has_read'
# Half a gigabyte.
_TOO_MANY_CELLS_TO_COPY = 2**26


def note_labels(original: Callable[..., None], self: Database) -> None:
    """Our messages name rows by the labels that ``BIOGEME(...)`` is about to drop."""
    frame = self.dataframe
    if not (is_numbered := frame.index.equals(pd.RangeIndex(len(frame)))):
        self.star_labels = frame.index
    # Biogeme copies the table here, even if its rows are numbered already.
    if not (switch.enabled and is_numbered and frame.size > _TOO_MANY_CELLS_TO_COPY):
        original(self)


def note_values(original: Callable[..., None], self: Expression, betas: dict[str, float]) -> None:
    """In a trajectory, ``change_init_values`` reaches only Biogeme's flat copies of the Betas."""
    original(self, betas)
    for leaf in walk([self]):
        if isinstance(leaf, Beta) and betas.get(leaf.name) is not None:
            vars(leaf)[_VALUE] = leaf.init_value, betas[leaf.name]


def forget_value(original: Callable[..., None], self: Beta, betas: dict[str, float]) -> None:
    """A later change to the Beta itself takes the place of its note."""
    original(self, betas)
    if betas.get(self.name) is not None:
        vars(self).pop(_VALUE, None)


def apply_notes(expressions: Iterable[Expression]) -> None:
    for expression in expressions:
        if isinstance(expression, MultipleExpression):
            vars(expression)[_READ] = True
        elif _VALUE in vars(expression):
            old, new = vars(expression).pop(_VALUE)
            # Otherwise the user has assigned to ``init_value`` since.
            if expression.init_value == old:
                expression.init_value = new


def has_catalog_that_star_read(biogeme: BIOGEME) -> bool:
    return any(_READ in vars(each) for each in walk(biogeme.formulas.values()))
