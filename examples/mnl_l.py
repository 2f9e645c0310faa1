"""MNL-L: segmented by car ownership and licence, 100 parameters, on the London data (Hillel, 2019).

Usage: python mnl_l.py [path of lpmc.dat]
"""

import sys

import lpmc
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import BelongsTo, Expression
from biogeme.models import loglogit
from biogeme.results_processing import get_pandas_estimated_parameters
from lpmc import beta

from biogeme_star import star_newton

# Segments. co: no car (0), a shared car (1), a car each (2). dl: holds a driving licence.
co0 = lpmc.car_ownership == 0
co01 = BelongsTo(lpmc.car_ownership, {0, 1})
co02 = BelongsTo(lpmc.car_ownership, {0, 2})
co1 = lpmc.car_ownership == 1
co12 = BelongsTo(lpmc.car_ownership, {1, 2})
co2 = lpmc.car_ownership == 2
dl0 = lpmc.driving_license == 0
dl1 = lpmc.driving_license == 1


def utilities() -> dict[int, Expression]:
    walk = (
        beta('b_dur_walking_walk_dl0') * lpmc.dur_walking * dl0
        + beta('b_dur_walking_walk_dl1') * lpmc.dur_walking * dl1
    )
    cycle = (
        beta('asc_cycle')
        + beta('b_business_cycle') * lpmc.business
        + beta('b_work_cycle_co01') * lpmc.work * co01
        + beta('b_work_cycle_co2_dl1') * lpmc.work * co2 * dl1
        + beta('b_other_home_cycle_co2') * lpmc.other_home * co2
        + beta('b_female_cycle') * lpmc.female
        + beta('b_jan_feb_cycle_co12_dl1') * lpmc.jan_feb * co12 * dl1
        + beta('b_under_12_cycle_co0_dl0') * lpmc.under_12 * co0 * dl0
        + beta('b_under_32_cycle_dl0') * lpmc.under_32 * dl0
        + beta('b_under_32_cycle_dl1') * lpmc.under_32 * dl1
        + beta('b_under_67_cycle_dl1') * lpmc.under_67 * dl1
        + beta('b_saturday_cycle_co0_dl1') * lpmc.saturday * co0 * dl1
        + beta('b_from_1630_cycle_co01') * lpmc.from_1630 * co01
        + beta('b_distance_km_cycle_co0_dl0') * lpmc.distance_km * co0 * dl0
        + beta('b_distance_km_cycle_dl1') * lpmc.distance_km * dl1
        + beta('b_distance_km_cycle_co12_dl0') * lpmc.distance_km * co12 * dl0
        + beta('b_log_distance_cycle') * lpmc.log_distance
    )
    public_transport = (
        beta('asc_pt_co0') * co0
        + beta('asc_pt_co12') * co12
        + beta('b_cost_transit_pt_co0') * lpmc.cost_transit * co0
        + beta('b_dur_pt_access_pt_co0_dl0') * lpmc.dur_pt_access * co0 * dl0
        + beta('b_dur_pt_access_pt_co0_dl1') * lpmc.dur_pt_access * co0 * dl1
        + beta('b_dur_pt_access_pt_co12') * lpmc.dur_pt_access * co12
        + beta('b_dur_pt_rail_pt') * lpmc.dur_pt_rail
        + beta('b_dur_pt_bus_pt_co01_dl0') * lpmc.dur_pt_bus * co01 * dl0
        + beta('b_dur_pt_bus_pt_co01_dl1') * lpmc.dur_pt_bus * co01 * dl1
        + beta('b_dur_pt_bus_pt_co2_dl0') * lpmc.dur_pt_bus * co2 * dl0
        + beta('b_dur_pt_bus_pt_co2_dl1') * lpmc.dur_pt_bus * co2 * dl1
        + beta('b_dur_pt_int_pt_co0') * lpmc.dur_pt_int * co0
        + beta('b_dur_pt_int_pt_co12') * lpmc.dur_pt_int * co12
        + beta('b_dur_pt_int_pt_co1') * lpmc.dur_pt_int * co1
        + beta('b_business_pt_co12_dl0') * lpmc.business * co12 * dl0
        + beta('b_business_pt_co12_dl1') * lpmc.business * co12 * dl1
        + beta('b_work_pt_co2_dl0') * lpmc.work * co2 * dl0
        + beta('b_work_pt_co2_dl1') * lpmc.work * co2 * dl1
        + beta('b_education_pt_dl0') * lpmc.education * dl0
        + beta('b_education_pt_co2_dl1') * lpmc.education * co2 * dl1
        + beta('b_other_home_pt_co0_dl0') * lpmc.other_home * co0 * dl0
        + beta('b_female_pt_dl0') * lpmc.female * dl0
        + beta('b_female_pt_dl1') * lpmc.female * dl1
        + beta('b_under_12_pt_co1_dl0') * lpmc.under_12 * co1 * dl0
        + beta('b_under_32_pt_co0_dl0') * lpmc.under_32 * co0 * dl0
        + beta('b_under_32_pt_co0_dl1') * lpmc.under_32 * co0 * dl1
        + beta('b_under_67_pt_co0') * lpmc.under_67 * co0
        + beta('b_under_67_pt_co1_dl1') * lpmc.under_67 * co1 * dl1
        + beta('b_weekday_pt_co12') * lpmc.weekday * co12
        + beta('b_saturday_pt_co12') * lpmc.saturday * co12
        + beta('b_from_1630_pt_co12') * lpmc.from_1630 * co12
        + beta('b_distance_km_pt_co0_dl0') * lpmc.distance_km * co0 * dl0
        + beta('b_distance_km_pt_dl1') * lpmc.distance_km * dl1
        + beta('b_distance_km_pt_co12_dl0') * lpmc.distance_km * co12 * dl0
        + beta('b_log_distance_pt_co0') * lpmc.log_distance * co0
        + beta('b_log_distance_pt_co12') * lpmc.log_distance * co12
    )
    drive = (
        beta('asc_drive_dl0') * dl0
        + beta('asc_drive_dl1') * dl1
        + beta('b_dur_driving_drive_co0') * lpmc.dur_driving * co0
        + beta('b_dur_driving_drive_co1_dl0') * lpmc.dur_driving * co1 * dl0
        + beta('b_dur_driving_drive_co1_dl1') * lpmc.dur_driving * co1 * dl1
        + beta('b_dur_driving_drive_co2_dl0') * lpmc.dur_driving * co2 * dl0
        + beta('b_dur_driving_drive_co2_dl1') * lpmc.dur_driving * co2 * dl1
        + beta('b_cost_driving_ccharge_drive_co12') * lpmc.cost_driving_ccharge * co12
        + beta('b_cost_driving_fuel_drive_co0_dl1') * lpmc.cost_driving_fuel * co0 * dl1
        + beta('b_cost_driving_fuel_drive_co2_dl1') * lpmc.cost_driving_fuel * co2 * dl1
        + beta('b_driving_traffic_percent_drive_dl0') * lpmc.driving_traffic_percent * dl0
        + beta('b_driving_traffic_percent_drive_co01_dl1')
        * lpmc.driving_traffic_percent
        * co01
        * dl1
        + beta('b_driving_traffic_percent_drive_co2_dl1') * lpmc.driving_traffic_percent * co2 * dl1
        + beta('b_business_drive_co2') * lpmc.business * co2
        + beta('b_work_drive_co0') * lpmc.work * co0
        + beta('b_work_drive_co1_dl0') * lpmc.work * co1 * dl0
        + beta('b_work_drive_co1_dl1') * lpmc.work * co1 * dl1
        + beta('b_education_drive_co0') * lpmc.education * co0
        + beta('b_education_drive_co12_dl0') * lpmc.education * co12 * dl0
        + beta('b_education_drive_co1_dl1') * lpmc.education * co1 * dl1
        + beta('b_other_home_drive_co12_dl1') * lpmc.other_home * co12 * dl1
        + beta('b_female_drive_dl0') * lpmc.female * dl0
        + beta('b_jan_feb_drive_co12') * lpmc.jan_feb * co12
        + beta('b_under_12_drive_co0_dl0') * lpmc.under_12 * co0 * dl0
        + beta('b_under_12_drive_co1_dl0') * lpmc.under_12 * co1 * dl0
        + beta('b_under_12_drive_co2_dl0') * lpmc.under_12 * co2 * dl0
        + beta('b_under_32_drive_co02_dl1') * lpmc.under_32 * co02 * dl1
        + beta('b_under_32_drive_co1_dl0') * lpmc.under_32 * co1 * dl0
        + beta('b_under_32_drive_co1_dl1') * lpmc.under_32 * co1 * dl1
        + beta('b_under_67_drive_co0_dl0') * lpmc.under_67 * co0 * dl0
        + beta('b_under_67_drive_co0_dl1') * lpmc.under_67 * co0 * dl1
        + beta('b_under_67_drive_co2_dl1') * lpmc.under_67 * co2 * dl1
        + beta('b_weekday_drive_co01_dl0') * lpmc.weekday * co01 * dl0
        + beta('b_weekday_drive_co01_dl1') * lpmc.weekday * co01 * dl1
        + beta('b_from_0930_drive_co2_dl0') * lpmc.from_0930 * co2 * dl0
        + beta('b_from_0930_drive_co2_dl1') * lpmc.from_0930 * co2 * dl1
        + beta('b_from_1630_drive_dl0') * lpmc.from_1630 * dl0
        + beta('b_from_1630_drive_dl1') * lpmc.from_1630 * dl1
        + beta('b_distance_km_drive_co0_dl0') * lpmc.distance_km * co0 * dl0
        + beta('b_distance_km_drive_dl1') * lpmc.distance_km * dl1
        + beta('b_distance_km_drive_co12_dl0') * lpmc.distance_km * co12 * dl0
        + beta('b_log_distance_drive_co0_dl0') * lpmc.log_distance * co0 * dl0
        + beta('b_log_distance_drive_co0_dl1') * lpmc.log_distance * co0 * dl1
        + beta('b_log_distance_drive_co12_dl0') * lpmc.log_distance * co12 * dl0
        + beta('b_log_distance_drive_co12_dl1') * lpmc.log_distance * co12 * dl1
    )
    return {
        lpmc.WALK: walk,
        lpmc.CYCLE: cycle,
        lpmc.PUBLIC_TRANSPORT: public_transport,
        lpmc.DRIVE: drive,
    }


if __name__ == '__main__':
    database = Database('lpmc', lpmc.load_or_exit(sys.argv[1:]))
    model = BIOGEME(database, loglogit(utilities(), None, lpmc.travel_mode))
    model.model_name = 'mnl_l'
    results = model.estimate(algorithm=star_newton)
    print(results.short_summary())
    print(get_pandas_estimated_parameters(results))
    print('Evaluation path:', results.optimization_messages['Evaluation path'])
