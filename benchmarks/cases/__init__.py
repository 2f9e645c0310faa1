"""The benchmark models. Each builder returns fresh expressions and a fresh database."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / 'examples'))
import mnl_l
import mnl_m
import mnl_s
import optima_hybrid

from cases import large, london, simulated, swissmetro
from cases.base import Case

CASES: dict[str, Callable[[], Case]] = {
    'mnl_s': partial(london.logit, mnl_s),
    'mnl_m': partial(london.logit, mnl_m),
    'mnl_l': partial(london.logit, mnl_l),
    'mnl_l_x10': partial(london.logit, mnl_l, partial(london.london_times, 10)),
    'nested': london.nested,
    'cross_nested': london.cross_nested,
    'box_cox': london.box_cox,
    'mixed': london.mixed,
    'panel': partial(london.mixed, panel=True),
    'mixed_10000': partial(london.mixed, draws=10_000),
    'mixed_one_10000': partial(london.mixed, draws=10_000, random=1),
    'bootstrap': partial(london.logit, mnl_s),
    'catalog': london.catalog,
    'swissmetro': swissmetro.logit,
    'swissmetro_panel': swissmetro.panel,
    'one_variable_panel': swissmetro.one_variable_panel,
    'nested_panel': swissmetro.nested_panel,
    'wide_panel': swissmetro.wide_panel,
    'wide_panel_x10': partial(swissmetro.wide_panel, tasks=90),
    'hybrid_panel': swissmetro.hybrid_panel,
    'hybrid_panel_x10': partial(swissmetro.hybrid_panel, indicators=30),
    'three_classes': swissmetro.three_classes,
    'optima_hybrid': lambda: Case(*optima_hybrid.specification(), {'number_of_draws': 1000}),
    'optima_hybrid_10000': lambda: Case(
        *optima_hybrid.specification(), {'number_of_draws': 10_000}
    ),
    'destinations': simulated.destinations,
    'size_terms': simulated.size_terms,
    'size_terms_x10': partial(simulated.size_terms, zones=1000),
    'best_worst': simulated.best_worst,
    **{f'tastes_{k}': partial(simulated.tastes_panel, k, 10_000) for k in (1, 3, 12)},
    'correlated': partial(simulated.tastes_panel, 6, 2000, correlated=True),
    'small_nested': large.small_nested,
    'written_out_draws': large.written_out_draws,
    'many_classes': large.many_classes,
    'many_tastes': large.many_tastes,
    'many_dummies': large.many_dummies,
    'many_dummies_x2': partial(large.many_dummies, 3000),
    'locations': large.locations,
    'long_history': large.long_history,
    'long_history_x10': partial(large.long_history, 200),
    'catalog_96': partial(london.wide_catalog, diverging=False),
    'catalog_96_diverging': partial(london.wide_catalog, diverging=True),
    'regret': simulated.regret,
    'willingness_to_pay': simulated.willingness_to_pay,
}
