"""From estimation to market shares, elasticities and values of time, on the Swissmetro data."""

import numpy as np
import pandas as pd
from biogeme.biogeme import BIOGEME
from biogeme.data import swissmetro as data
from biogeme.expressions import Beta, Derive, Variable, log
from biogeme.models import logit, loglogit
from matplotlib import pyplot

import biogeme_star

MODES = {1: 'Train', 2: 'Swissmetro', 3: 'Car'}
TIMES = {1: 'TRAIN_TT_SCALED', 2: 'SM_TT_SCALED', 3: 'CAR_TT_SCALED'}
costs = {1: data.TRAIN_COST_SCALED, 2: data.SM_COST_SCALED, 3: data.CAR_CO_SCALED}
available = {1: data.TRAIN_AV_SP, 2: data.SM_AV, 3: data.CAR_AV_SP}

# A person answers nine questions, so their choices are no independent observations.
biogeme_star.enable(biogeme_star.StarNewton(cluster='ID'))

asc_train, asc_car, b_time, b_cost, b_log_cost = (
    Beta(name, 0, None, None, 0)
    for name in ('asc_train', 'asc_car', 'b_time', 'b_cost', 'b_log_cost')
)
utilities = {
    mode: constant
    + b_time * Variable(TIMES[mode])
    + b_cost * costs[mode]
    + b_log_cost * log(1 + costs[mode])
    for mode, constant in zip(MODES, (asc_train, 0, asc_car), strict=True)
}
database = data.read_data()
model = BIOGEME(database, loglogit(utilities, available, data.CHOICE), seed=1)
model.model_name = 'forecast'
results = model.estimate()

formulas = {}
for mode, name in MODES.items():
    formulas[name] = probability = logit(utilities, available, mode)
    # Summed, and divided by the share, this is the share's elasticity to the mode's own time.
    formulas[f'{name} response'] = Derive(probability, TIMES[mode]) * Variable(TIMES[mode])
# Minutes and francs are both scaled by 100.
formulas['Value of time'] = (
    60 * Derive(utilities[2], TIMES[2]) / Derive(utilities[2], 'SM_COST_SCALED')
)
forecast = BIOGEME(database, formulas)
values = forecast.simulate(results.get_beta_values())

shares = values[list(MODES.values())].mean()
responses = [values[f'{name} response'].mean() for name in shares.index]
print(pd.DataFrame({'Share': shares, 'Elasticity to time': responses / shares}).round(3))

vectors = results.get_betas_for_sensitivity_analysis(size=200, use_bootstrap=False)
low, high = (bound['Value of time'] for bound in forecast.confidence_intervals(vectors, 0.9))
fares = 100 * database.dataframe['SM_COST_SCALED']
order = np.argsort(fares.to_numpy())[: int(0.99 * len(fares))]
middle = order[len(order) // 2]
print(
    f'Value of time at the median fare: {values["Value of time"][middle]:.0f} francs an hour '
    f'({low[middle]:.0f} to {high[middle]:.0f})'
)

figure, axes = pyplot.subplots(figsize=(6, 3.5), layout='constrained')
axes.fill_between(fares[order], low[order], high[order], alpha=0.3, label='90% interval')
axes.plot(fares[order], values['Value of time'][order], label='Estimate')
axes.set(xlabel='Swissmetro fare, francs', ylabel='Value of time, francs an hour')
axes.legend()
figure.savefig('value_of_time.png', dpi=110)
