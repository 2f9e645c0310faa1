"""A logit model on the Swissmetro data that ships with Biogeme."""

from biogeme.biogeme import BIOGEME
from biogeme.data import swissmetro as data
from biogeme.expressions import Beta
from biogeme.models import loglogit
from biogeme.results_processing import get_pandas_estimated_parameters

from biogeme_star import star_newton

asc_train = Beta('asc_train', 0, None, None, 0)
asc_car = Beta('asc_car', 0, None, None, 0)
b_time = Beta('b_time', 0, None, None, 0)
b_cost = Beta('b_cost', 0, None, None, 0)

utilities = {
    1: asc_train + b_time * data.TRAIN_TT_SCALED + b_cost * data.TRAIN_COST_SCALED,
    2: b_time * data.SM_TT_SCALED + b_cost * data.SM_COST_SCALED,
    3: asc_car + b_time * data.CAR_TT_SCALED + b_cost * data.CAR_CO_SCALED,
}
availabilities = {1: data.TRAIN_AV_SP, 2: data.SM_AV, 3: data.CAR_AV_SP}

model = BIOGEME(data.read_data(), loglogit(utilities, availabilities, data.CHOICE))
model.model_name = 'swissmetro'
results = model.estimate(algorithm=star_newton)

print(results.short_summary())
print(get_pandas_estimated_parameters(results))
