"""A taste for time that varies between persons, and between the choices of one person."""

from biogeme.biogeme import BIOGEME
from biogeme.data import swissmetro as data
from biogeme.expressions import Beta, Draws, MonteCarlo, PanelLikelihoodTrajectory, exp, log
from biogeme.models import logit

from biogeme_star import delta_method, star_newton

asc_train, asc_car, b_time, b_cost = (
    Beta(name, 0, None, None, 0) for name in ('asc_train', 'asc_car', 'b_time', 'b_cost')
)
between, within = (Beta(name, 1, None, None, 0) for name in ('sigma_between', 'sigma_within'))
person = Draws('person', 'NORMAL')
person.set_draw_per_individual()
time = -exp(b_time + between * person + within * Draws('choice', 'NORMAL'))

utilities = {
    1: asc_train + time * data.TRAIN_TT_SCALED + b_cost * data.TRAIN_COST_SCALED,
    2: time * data.SM_TT_SCALED + b_cost * data.SM_COST_SCALED,
    3: asc_car + time * data.CAR_TT_SCALED + b_cost * data.CAR_CO_SCALED,
}
available = {1: data.TRAIN_AV_SP, 2: data.SM_AV, 3: data.CAR_AV_SP}
one_choice = MonteCarlo(logit(utilities, available, data.CHOICE))

database = data.read_data()
database.panel('ID')
model = BIOGEME(database, log(MonteCarlo(PanelLikelihoodTrajectory(one_choice))))
model.model_name = 'within_persons'
results = model.estimate(algorithm=star_newton)

share = within**2 / (between**2 + within**2)
print(delta_method(results, {'Share of the variance within persons': share}))
