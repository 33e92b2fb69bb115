solver:
  rank: 2
  method: auto
  loss: squared
  loss_scale: 0.05
  step_size: auto
  init: landmarks
  init_scale: null
  init_iterations: 300
  iterations: 20000
  tolerance: 1.0e-10
  options: {}
  ridge: null
  floor: false
  coarse: null
seed: 0
data:
  synthetic: null
  files: ../../data/field{agent}.csv
  operator: distances
  dimension: null
  index_base: 0
  holdout: 0.0
  truth: null
  balance: false
  space: 2
  anchors:
    n1:
    - 10.3
    - 23.5
    n9:
    - 6.1
    - 7.9
    n10:
    - 22.5
    - 8.4
    n12:
    - 28.8
    - 21.7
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
  every: 10
  theory: false
checkpoint:
  every: null
  seconds: 300.0
timeout: 600.0
uncertainty: null
on_failure: stop
restarts: 3
