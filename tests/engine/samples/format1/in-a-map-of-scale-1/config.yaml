solver:
  rank: 2
  method: auto
  loss: soft_l1
  loss_scale: null
  step_size: auto
  init: landmarks
  init_scale: null
  init_iterations: 300
  iterations: 6
  tolerance: 1.0e-10
  options: {}
  ridge: null
  floor: false
  coarse: null
seed: 0
data:
  synthetic: null
  files: ../../data/blocked{agent}.csv
  operator: distances
  dimension: null
  index_base: 0
  holdout: 0.0
  truth: null
  balance: false
  space: 2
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
