# ADMM on noisy data, on which it reaches the fit of all the data.
seed: 0
data:
  synthetic: {dimension: 20, rank: 2, measurements: 800, noise: 0.05}
  truth: pooled
network:
  topology: ../topologies/ring8.yaml
solver:
  method: admm.py:Admm
  rank: 2
