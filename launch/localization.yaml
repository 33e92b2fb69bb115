# 100 sensors in a plane, from noisy distances of a quarter of their pairs, held by 8 agents.
seed: 0
data:
  operator: distances
  synthetic: {dimension: 100, rank: 2, measurements: 1200, noise: 0.002}
network:
  topology: ../topologies/ring8.yaml
solver:
  method: auto
  rank: 4   # an upper bound: the eigenvalues show that two axes suffice
