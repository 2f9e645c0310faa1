"""The published method on MNL-S, beside plain Newton. Both use Biogeme's own formulas.

Usage: python published_method.py [path of lpmc.dat]
"""

import sys

import lpmc
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.models import loglogit
from mnl_s import utilities

from biogeme_star import StarNewton, history, plot_history, step_database

database = Database('lpmc', lpmc.load_or_exit(sys.argv[1:]))

for schedule in ('full', 'published'):
    model = BIOGEME(database, loglogit(utilities(), None, lpmc.travel_mode), save_iterations=False)
    model.model_name = f'mnl_s_{schedule}'
    results = model.estimate(algorithm=StarNewton(schedule=schedule, evaluator='biogeme', seed=1))
    print(f'{schedule}: log likelihood {results.final_log_likelihood:.2f}')
    print(history(results)[['width', 'rows', 'log_likelihood', 'hessian_epochs']])

print('The first step took these weighted trips:')
print(step_database(model, results, 1).dataframe[['travel_mode', 'dur_driving', 'star_weight']])
plot_history(results).savefig('published_method.png')
