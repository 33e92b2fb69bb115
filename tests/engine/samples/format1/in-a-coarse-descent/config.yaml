solver:
  rank: 2
  method: auto
  loss: squared
  loss_scale: null
  step_size: auto
  init: small_random
  init_scale: null
  init_iterations: 300
  iterations: 13
  tolerance: 1.0e-10
  options: {}
  ridge: null
  floor: false
  coarse: true
seed: 0
data:
  synthetic:
    dimension: 8
    rank: 2
    measurements: 120
    condition_number: 1.0
    noise: 0.05
    complex: false
    shots: null
    shares: null
  files: null
  operator: dense
  dimension: null
  index_base: 0
  holdout: 0.0
  truth: null
  balance: false
  space: null
  anchors: null
  readout: null
  shape: null
  predict: null
network:
  topology:
    generator: path
    agents: 2
    weights: metropolis
    probability: null
    degree: null
    radius: null
    rows: null
    seed: null
    directed: false
  rounds: auto
  gossip: relay
  target_rho: null
  link_failure: 0.0
  sequence: null
  compression: null
log:
  every: 1
  theory: false
checkpoint:
  every: null
  seconds: 300.0
timeout: 600.0
uncertainty: null
on_failure: stop
restarts: 3
