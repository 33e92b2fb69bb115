solver:
  rank: 4
  method: auto
  loss: squared
  loss_scale: null
  step_size: auto
  init: small_random
  init_scale: null
  init_iterations: 300
  iterations: 20000
  tolerance: 1.0e-10
seed: 0
data:
  synthetic: null
  files: null
  operator: entries
  dimension: null
  index_base: 0
  holdout: 0.0
  truth: null
network:
  topology: network.yaml
  rounds: auto
  gossip: chebyshev
  target_rho: null
  link_failure: 0.0
log:
  every: 100
  theory: false
checkpoint:
  every: null
  seconds: 300.0
timeout: 600.0
