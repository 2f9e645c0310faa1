"""What a model's weights mean for its standard errors."""

import logging

from biogeme.database import Database

from biogeme_star import graph
from biogeme_star.data.audit.checks import checked_weights
from biogeme_star.data.problem import Model
from biogeme_star.data.table import Table
from biogeme_star.data.weights import MERGED, REDUCED, shows_merged_units
from biogeme_star.graph import Op
from biogeme_star.options import WeightsName

logger = logging.getLogger('biogeme.star')


def are_sampling_weights(
    database: Database, option: WeightsName, model: Model, table: Table
) -> bool:
    """Under 'auto', they are counts only if the data shows that equal rows were merged."""
    if model.weight is graph.ONE or option != 'auto':
        return model.weight is not graph.ONE and option == 'sampling'
    frame, own = database.dataframe, [n.payload for n in graph.find([model.weight], Op.COLUMN)]
    weights = checked_weights(model.weight, table, model.missing_data)
    if frame.attrs.get(REDUCED) in own or (weights % 1).any():
        return True
    # For weights of 0 and 1, the two readings are the same.
    if weights.max() == 1 or frame.attrs.get(MERGED) in own:
        return False
    keys = [node.args[0] for node in graph.find([model.log_likelihood], *graph.KEYED)]
    choices = {node.payload for node in graph.find(keys, Op.COLUMN)}
    are_counts = any(
        shows_merged_units(
            frame,
            [name for name in names if name not in (*own, database.panel_column)],
            choices,
            table,
            weights > 0,
        )
        for names in (model.variables, frame.columns)
    )
    logger.warning(
        'STAR: the weights are whole numbers. They are read as %s. The standard errors depend on '
        "this: pass StarNewton(weights='counts') if a weight of 2 stands for two observed rows, "
        "and StarNewton(weights='sampling') for survey or expansion weights.",
        'counts, since the data shows that equal rows were merged'
        if are_counts
        else 'sampling weights, since nothing in the data shows that equal rows were merged',
    )
    return not are_counts
