"""Two latent classes on the Swissmetro panel, with a model of who belongs to which."""

from biogeme.biogeme import BIOGEME
from biogeme.data import swissmetro as data
from biogeme.expressions import Beta, Expression, PanelLikelihoodTrajectory, Variable, log
from biogeme.models import logit

from biogeme_star import aggregate, delta_method, star_newton


def beta(name: str) -> Beta:
    return Beta(name, 0, None, None, 0)


def likelihood_in(group: int) -> Expression:
    time, cost = beta(f'b_time_{group}'), beta(f'b_cost_{group}')
    utilities = {
        1: beta('asc_train') + time * data.TRAIN_TT_SCALED + cost * data.TRAIN_COST_SCALED,
        2: time * data.SM_TT_SCALED + cost * data.SM_COST_SCALED,
        3: beta('asc_car') + time * data.CAR_TT_SCALED + cost * data.CAR_CO_SCALED,
    }
    available = {1: data.TRAIN_AV_SP, 2: data.SM_AV, 3: data.CAR_AV_SP}
    return PanelLikelihoodTrajectory(logit(utilities, available, data.CHOICE))


membership = {1: 0, 2: beta('class_constant') + beta('class_first') * Variable('FIRST')}
shares = {group: logit(membership, None, group) for group in membership}

database = data.read_data()
database.panel('ID')
model = BIOGEME(database, log(sum(share * likelihood_in(group) for group, share in shares.items())))
model.model_name = 'latent_classes'
results = model.estimate(algorithm=star_newton)

values_of_time = {f'Class {k}': 60 * beta(f'b_time_{k}') / beta(f'b_cost_{k}') for k in shares}
print('Values of time, in francs an hour', delta_method(results, values_of_time), sep='\n')
print(aggregate(results, database, {'Share of class 2': shares[2]}, by='FIRST'))
