# File model.yaml has automatically been generated on 2026-12-31 21:49:38.596886
# biogeme 3.3.5 [2026-12-31]

analytical_hessian_mode: null
beta_names:
- b_time
- b_cost
- asc2
- asc3
beta_values:
- -1.2948228453092086e-09
- -0.7516136294107971
- 0.8076057202639598
- 0.848322575224624
bhhh:
- - 6.093169731287562e+19
  - -8276842490.623421
  - 7423872843.668348
  - 6210795926.735955
- - -8276842490.623421
  - 87.84495721899191
  - 5.941009306273901
  - 6.473977787390803
- - 7423872843.668348
  - 5.941009306273901
  - 81.72964936723149
  - -46.02321400641924
- - 6210795926.735955
  - 6.473977787390803
  - -46.02321400641924
  - 74.19534967333402
bootstrap:
- - -1.2677192426924625e-09
  - -0.7481275816085307
  - 1.036665641977419
  - 0.8783824501117786
- - -1.3477560755969244e-09
  - -0.9452526511537442
  - 1.0467346424432276
  - 0.9540903688708006
- - -1.3575519178778874e-09
  - -0.7617631590432242
  - 0.9657214927121284
  - 0.8104440946581767
bootstrap_complete: true
bootstrap_time: '0.048634'
convergence: true
data_name: trips
draws_processing_time: '0.0'
final_log_likelihood: -357.57852901221986
gradient:
- -3.719329833984375e-05
- 7.993605777301127e-15
- -4.440892098500626e-15
- -1.7763568394002505e-15
gradient_bhhh_complete: true
hessian:
- - -6.237059777726631e+19
  - 14297070003.5495
  - -6823193503.427246
  - -7927671100.533661
- - 14297070003.5495
  - -87.28823301634111
  - -5.348770762089998
  - -3.5188185992247725
- - -6823193503.427246
  - -5.348770762089998
  - -76.06160633782657
  - 41.8222877651805
- - -7927671100.533661
  - -3.5188185992247725
  - 41.8222877651805
  - -75.34187934537317
hessian_complete: true
hessian_observation_batch_size: null
hessian_parameter_block_size: null
initial_log_likelihood: -466.6346876026763
lower_bounds:
- null
- null
- null
- null
model_name: model
monte_carlo: false
null_log_likelihood: null
number_of_draws: 10000
number_of_excluded_data: 0
number_of_observations: 400
optimization_complete: true
optimization_messages:
  Algorithm: STAR (Newton trust region, auto schedule)
  Bootstrap replicates: 3 used, 0 left out for not converging
  Cause of termination: The gradient and the Newton step vanish on the full data
  Evaluation path: logit kernel
  Number of iterations: 6
  Optimization time: '0.078953'
  Passes over the data: 8.0
  Relative gradient: 1.0401435019766724e-07
sample_size: 400
types_of_draws: null
upper_bounds:
- null
- null
- null
- null
user_notes: null
